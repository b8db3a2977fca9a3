import numpy as np

from ..workload import Workload, find


def make_gridworld(side):
    """Rows of outcomes. Each step costs 1 until the corner is reached, and one in five goes to the side."""
    state, action, slip = np.indices((side * side, 4, 3)).reshape(3, -1)
    heading = (action + slip - 1) % 4
    row = np.clip(state // side + np.array([-1, 0, 1, 0])[heading], 0, side - 1)
    next_state = row * side + np.clip(state % side + np.array([0, 1, 0, -1])[heading], 0, side - 1)
    probabilities = np.where(slip == 1, 0.8, 0.1)
    return (np.column_stack([state, action, probabilities, next_state, -np.ones(len(state)), next_state == 0]),)


def make_agent_workload(name):
    def make_call(library, outcomes):
        model = find(library, f"reinforcement.{name}")(50_000, random_state=0)
        return lambda: model.fit(outcomes)

    def get_final_return(model, outcomes):
        return model.episode_returns_[-1000:].mean()

    return Workload(name, lambda: make_gridworld(20), make_call, get_final_return, "last return", ())


def make_value_iteration_call(library, outcomes):
    solve = find(library, "reinforcement.value_iteration")
    return lambda: solve(outcomes)


WORKLOADS = [
    make_agent_workload("QLearning"),
    make_agent_workload("Sarsa"),
    Workload(
        "value_iteration",
        lambda: make_gridworld(100),
        make_value_iteration_call,
        lambda best, _: best.values.mean(),
        "mean value",
        (),
    ),
]
