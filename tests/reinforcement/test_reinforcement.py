import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning

import sprylearn
from sprylearn.reinforcement import QLearning, Sarsa, TransitionTable, value_iteration

gym = pytest.importorskip("gymnasium")
spaces = gym.spaces

LAKE, CLIFF, TAXI = (
    max(name for name in gym.registry if name.startswith(f"{stem}-")) for stem in ("FrozenLake", "CliffWalking", "Taxi")
)
AGENTS = [QLearning, Sarsa]


def compute_policy_return(env, policy, discount=0.99):
    """A policy's exact expected return, from the environment's own table."""
    P = env.unwrapped.P
    moves, rewards = np.eye(len(P)), np.zeros(len(P))
    for state, action in enumerate(policy):
        for probability, next_state, reward, ended in P[state][action]:
            moves[state, next_state] -= discount * probability * (not ended)
            rewards[state] += probability * reward
    return env.unwrapped.initial_state_distrib @ np.linalg.solve(moves, rewards)


class SingleStateEnvironment(gym.Env):
    """One state, whose every action pays 1. It ends as it is told to, after one step."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1)

    def __init__(self, terminated=False, truncated=False, reward=1, **info):
        self.outcome = 0, reward, terminated, truncated, info

    def reset(self, seed=None):
        return 0, self.outcome[-1]

    def step(self, action):
        return self.outcome


class EchoEnvironment(gym.Env):
    """Pays for an action that equals the observation."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, seed=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space
        return self.shown, self.is_shown(action), True, False, {}

    def is_shown(self, action):
        return np.array_equal(*(spaces.flatten(self.action_space, x) for x in (action, self.shown)))


def test_value_iteration_equals_the_linear_programme():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.full(12, 0.2), (12, 3)), rng.standard_normal((12, 3))
    expected = linprog(np.ones(12), (0.95 * P - np.eye(12)[:, None]).reshape(36, 12), -R.ravel(), bounds=(None, None)).x
    for unit in (1, 1e-30, 1e30):
        values, policy, q_values, _ = value_iteration(TransitionTable.from_arrays(P, R * unit), 0.95)
        np.testing.assert_allclose(values / unit, expected, rtol=1e-8)
        np.testing.assert_allclose(q_values / unit, R + 0.95 * P @ expected, rtol=1e-8)
        assert (policy == q_values.argmax(axis=1)).all()


def test_known_optima():
    assert value_iteration(gym.make(CLIFF), 1).values[36] == -13
    assert value_iteration(gym.make(LAKE), 1).values[0] == pytest.approx(14 / 17)


def test_undiscounted_policy_takes_the_shortest_path():
    env = gym.make(LAKE, is_slippery=False)
    assert compute_policy_return(env, value_iteration(env, 1).policy) == pytest.approx(0.99**5)


def test_endless_rewards_warn():
    with pytest.warns(ConvergenceWarning, match="Lower the discount"):
        value_iteration({0: {0: [(1, 0, 1, False)]}}, 1, max_iter=50)


@pytest.mark.parametrize("name", [LAKE, CLIFF, TAXI])
def test_q_learning_finds_the_optimum_from_a_table(name):
    env = gym.make(name)
    table, best = TransitionTable.from_env(env), value_iteration(env)
    assert compute_policy_return(env, best.policy) == pytest.approx(best.values @ table.start)
    model = QLearning(50_000, random_state=0).fit(table)
    assert compute_policy_return(env, model.policy_) == pytest.approx(best.values @ table.start)
    assert model.episode_returns_[-500:].mean() > model.episode_returns_[:500].mean()
    assert model.episode_lengths_.sum() == model.visits_.sum()
    assert model.episode_lengths_.max() <= (table.max_steps or 10_000)


def test_sarsa_keeps_away_from_the_cliff():
    """Example 6.6 of Sutton and Barto: Q-learning learns the shortest path, but Sarsa earns more on the way."""
    env = gym.make(CLIFF)
    q_learning, sarsa = (
        agent(400, epsilon=0.1, learning_rate=0.5, discount=1, random_state=0).fit(env) for agent in AGENTS
    )
    assert q_learning.q_values_[36].max() == pytest.approx(-13, abs=0.01)
    assert sarsa.episode_returns_[200:].mean() > q_learning.episode_returns_[200:].mean() + 10


@pytest.mark.parametrize("agent", AGENTS)
def test_environment_and_table_give_the_same_q_values(agent):
    env = gym.make(LAKE, is_slippery=False)
    stepped, compiled = (agent(200, random_state=0).fit(source) for source in (env, TransitionTable.from_env(env)))
    for name in ("q_values_", "episode_returns_", "episode_lengths_"):
        np.testing.assert_array_equal(getattr(stepped, name), getattr(compiled, name))


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    ("env", "value"),
    [
        (SingleStateEnvironment(terminated=True), 1),
        (SingleStateEnvironment(terminated=True, truncated=True), 1),
        (SingleStateEnvironment(truncated=True), 2),
        (SingleStateEnvironment(), 2),
        ([[[(1, 0, 1, True)]]], 1),
        ([[[(1, 0, 1, False)]]], 2),
    ],
)
def test_only_termination_ends_the_rewards(agent, env, value):
    assert agent(60, discount=0.5, learning_rate=1, max_steps=1).fit(env).q_values_[0, 0] == pytest.approx(value)


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("compiled", [False, True])
def test_masked_actions_are_never_taken(agent, compiled):
    env = gym.make(TAXI)
    table = TransitionTable.from_env(env)
    model = agent(20, random_state=0).fit(table if compiled else env)
    seen = np.flatnonzero(model.visits_.any(axis=1))
    assert not model.visits_[~table.action_mask].any()
    assert table.action_mask[seen, model.predict(seen)].all()
    assert model.predict(0, action_mask=[0, 0, 0, 0, 0, 1]) == 5


def test_outcomes_and_starts_follow_their_probabilities():
    probabilities = [0.02, 0, 0.45, 0.03, 0.125, 0.05, 0.2, 0.11, 0.015]
    P = {
        0: {0: [(probability, 0, reward, True) for reward, probability in enumerate(probabilities)]},
        1: {0: [(1, 0, 9, True)]},
    }
    returns = QLearning(100_000, random_state=0).fit(TransitionTable(P, start=[0.75, 0.25])).episode_returns_
    np.testing.assert_allclose(
        np.bincount(returns.astype(int)) / 100_000, [*np.multiply(probabilities, 0.75), 0.25], atol=0.005
    )


def test_an_episode_spans_several_slices():
    model = QLearning(2, max_steps=3_000_001, self_play=True).fit([[[(1, 0, 1, False)]]])
    assert (model.episode_lengths_.tolist(), model.episode_returns_.tolist()) == ([3_000_001] * 2, [1, 1])


def test_self_play_solves_nim():
    """Whoever takes the last of the sticks, one to three at a time, wins. A multiple of four is lost."""
    P = {left: {k - 1: [(1, left - k, k == left, False)] for k in (1, 2, 3) if k <= left} for left in range(13)}
    best = value_iteration(P, 1, self_play=True)
    assert best.values.tolist() == [0] + [1, 1, 1, -1] * 3
    agent = QLearning(2000, discount=1, learning_rate=1, self_play=True, random_state=0).fit(P)
    np.testing.assert_array_equal(np.where(agent.action_mask_, agent.q_values_, -np.inf), best.q_values)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[5, 0]),
        spaces.MultiBinary(2),
        spaces.Tuple([spaces.Discrete(2), spaces.MultiDiscrete([2, 1])]),
        spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2, start=7)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_any_discrete_space(space, tmp_path):
    env = EchoEnvironment(space)
    sprylearn.save(QLearning(400, epsilon=1, random_state=0).fit(env), tmp_path / "model")
    model = sprylearn.load(tmp_path / "model")
    for _ in range(10):
        state = env.reset()[0]
        assert env.step(model.predict(state))[1]
        assert all(map(env.is_shown, model.predict([state, state])))


def test_a_seed_fixes_the_environment_too():
    first, second = (Sarsa(50, random_state=3).fit(gym.make(LAKE)).visits_ for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_partial_fit_continues_and_rolls_back_on_error():
    model = (
        QLearning(3, learning_rate=0.5)
        .fit(SingleStateEnvironment(terminated=True))
        .partial_fit(SingleStateEnvironment(terminated=True))
    )
    for env, message in ((gym.make(LAKE), "first fit"), (SingleStateEnvironment(reward=np.nan), "reward nan")):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(env)
    assert (model.q_values_[0, 0], len(model.episode_returns_)) == (1 - 0.5**6, 6)


def test_forms_of_a_table():
    P = gym.make(LAKE).unwrapped.P
    rows = [(state, action, *outcome) for state in P for action in P[state] for outcome in P[state][action]]
    frame = pd.DataFrame(rows, columns=["state", "action", "probability", "next_state", "reward", "terminated"])
    dense, goal = np.zeros((16, 4, 16), np.float32), np.zeros((16, 4, 16))
    np.add.at(dense, (frame["state"], frame["action"], frame["next_state"]), frame["probability"])
    goal[:, :, 15] = 1
    for form in (rows, frame.iloc[::-1, ::-1], TransitionTable.from_arrays(dense, goal, terminal=[5, 7, 11, 12, 15])):
        np.testing.assert_allclose(value_iteration(form).values, value_iteration(P).values)


DETERMINISTIC = {0: {0: [(1, 1, 0, False)]}}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QLearning().fit(gym.make("CartPole-v1")), "discrete observation space.*continuous"),
        (lambda: value_iteration(gym.make("CartPole-v1")), "discrete observation space"),
        (lambda: value_iteration(gym.make("Blackjack-v1")), "no transition table"),
        (lambda: value_iteration(gym.wrappers.TransformReward(gym.make(LAKE), abs)), "does not describe"),
        (lambda: QLearning().fit(LAKE), "gymnasium.make"),
        (lambda: QLearning().fit({0: {1: [(0.9, 0, 0, True)]}}), "state 0 and action 1.*sum to 0.9"),
        (lambda: TransitionTable({0: {0: [(2, 0, 0, True), (-1, 0, 0, True)]}}), "non-negative"),
        (lambda: TransitionTable({0: {0: [(1, 0, np.nan, True)]}}), "NaN"),
        (lambda: TransitionTable({0: {0: [(1, -1, 0, True)]}}), "whole numbers"),
        (lambda: TransitionTable({0: {0: [(1, 0, True, 5)]}}), "terminated"),
        (lambda: TransitionTable({"home": {0: [(1, 0, 0, True)]}}), "numbered states"),
        (lambda: TransitionTable({0: {0: [(1, 0, 0)]}}), "must list tuples"),
        (lambda: TransitionTable(DETERMINISTIC, start=1), "start must"),
        (lambda: TransitionTable(DETERMINISTIC, start=[0.5, 0]), "start must"),
        (lambda: TransitionTable(DETERMINISTIC, action_mask=[1]), "action_mask must"),
        (lambda: TransitionTable.from_arrays(np.zeros((2, 1, 2)), np.zeros((2, 1))), "sum to 0"),
        (lambda: TransitionTable.from_arrays(np.ones((1, 2, 2)), np.zeros((2, 1))), "must have the shape"),
        (lambda: QLearning().fit(SingleStateEnvironment(action_mask=[0])), "allows nothing"),
        (lambda: QLearning(1).fit(DETERMINISTIC).predict([0, -1]), "from 0 to 1"),
        (lambda: QLearning(1).fit(DETERMINISTIC).predict(0.5), "not an integer"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
