import numpy as np

from tests.contract.spec import Spec


def make_ring_mdp(model, n=120, seed=0):
    """Rows of outcomes: two actions that mostly lead either way round a ring, and a reward on the way to state 0."""
    states = n // 4
    state, action, slips = np.indices((states, 2, 2)).reshape(3, -1)
    next_state = (state + np.where(action == slips, 1, -1)) % states
    rewards = np.random.default_rng(seed).integers(-4, 0, len(state)) / 4
    return np.column_stack([state, action, 0.75 - 0.5 * slips, next_state, rewards, next_state == 0]), None


def get_outputs(model, X):
    return {"actions": model.predict(np.arange(12)), "values": model.q_values_[:12]}


def make_long_call(model):
    return lambda: model.set_params(n_episodes=1, max_steps=10**12).fit([[0, 0, 1, 0, 1, 0]])


_NO_ROWS = "its input is a transition table, whose columns have fixed meanings, and it predicts from states"
_AGENT = Spec(
    params={"n_episodes": 50, "max_steps": 200},
    data=make_ring_mdp,
    outputs=get_outputs,
    long_call=make_long_call,
    threaded_rows=400,
    scale_free=False,
    shift_free=False,
    sklearn_checks=False,
    failing_points=dict.fromkeys(
        [
            "test_integers_equal_their_floats",
            "test_columns_are_matched_by_name",
            "test_text_in_a_numeric_column_is_named",
            "test_bad_rows_are_refused_and_change_nothing",
            "test_wrong_width_is_refused",
            "test_constant_and_duplicate_columns_work",
        ],
        _NO_ROWS,
    ),
)

SPECS = {"reinforcement.QLearning": _AGENT, "reinforcement.Sarsa": _AGENT}
