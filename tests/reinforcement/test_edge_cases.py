"""Undiscounted loops, composite action spaces, and edited state."""

from itertools import product

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import CliffWalkingEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

import sprylearn
from sprylearn._kernels.reinforcement import temporal_difference
from sprylearn.reinforcement import QLearning, TransitionTable, value_iteration


def compute_return(next_states, rewards, policy, state):
    total = 0
    for _ in range(200):
        if state < 0:
            break
        total, state = total + rewards[state, policy[state]], next_states[state, policy[state]]
    return total


@pytest.mark.parametrize("seed", range(20))
def test_undiscounted_values_equal_those_of_the_best_policy(seed):
    """Action 0 waits for free in some states, and the others move along a chain."""
    rng = np.random.default_rng(seed)
    next_states = np.array([[0, 1, 2], [2, 2, 3], [2, 3, -1], [-1, -1, -1]])
    rewards = np.where(next_states == np.arange(4)[:, None], 0, rng.integers(-9, 6, (4, 3)))
    outcomes = [
        [[(1, max(target, 0), reward, target < 0)] for target, reward in zip(*pair, strict=True)]
        for pair in zip(next_states, rewards, strict=True)
    ]
    solution = value_iteration(outcomes, discount=1)
    for state in range(4):
        expected = max(compute_return(next_states, rewards, policy, state) for policy in product(range(3), repeat=4))
        assert solution.values[state] == compute_return(next_states, rewards, solution.policy, state) == expected


def test_least_time_limit_of_the_wrappers_applies():
    env = TimeLimit(OrderEnforcing(TimeLimit(CliffWalkingEnv(), 11)), 30)
    assert TransitionTable.from_env(env).max_steps == 11


class MaskedEnvironment(gymnasium.Env):
    def __init__(self, action_space, mask):
        self.observation_space, self.action_space = spaces.Discrete(2), action_space
        self.info, self.actions = {"action_mask": mask}, []

    def reset(self, seed=None, options=None):
        return 1, self.info

    def step(self, action):
        self.actions.append(action)
        return 0, 0.0, True, False, {}


def make_mask(*entries):
    return np.array(entries, np.int8)


PAIR, PAIR_MASK = spaces.MultiDiscrete([2, 2], np.int16, start=[3, 0]), (make_mask(0, 1), make_mask(1, 0))


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (PAIR, PAIR_MASK),
        (spaces.MultiBinary(3), make_mask(1, 0, 1)),
        (spaces.Tuple([spaces.Discrete(3), PAIR]), (make_mask(0, 0, 1), PAIR_MASK)),
        (spaces.Dict(move=PAIR, fire=spaces.MultiBinary(2)), {"move": PAIR_MASK, "fire": make_mask(1, 1)}),
    ],
)
def test_composite_masks_and_actions_follow_the_space(space, mask, tmp_path):
    env, expected = MaskedEnvironment(space, mask), spaces.flatten(space, space.sample(mask))
    sprylearn.save(QLearning(6, random_state=0).fit(env), tmp_path / "agent.spry")
    agent = sprylearn.load(tmp_path / "agent.spry")
    for action in [*env.actions, agent.predict(1), agent.predict(0, mask), *agent.predict([0, 1], [mask, mask])]:
        assert space.contains(action)
        np.testing.assert_array_equal(spaces.flatten(space, action), expected)


def make_table():
    return TransitionTable({0: {0: [(1, 1, 1, False)], 1: [(1, 1, 0, False)]}, 1: {0: [(1, 0, 0, True)]}}, start=0)


def test_edited_q_values_change_the_policy():
    agent = QLearning(50, random_state=0).fit(make_table())
    assert agent.predict(0) == 0
    agent.q_values_[0, 1] = 9
    assert (agent.predict(0), agent.predict([0]).tolist(), agent.policy_.tolist()) == (1, [1], [1, 0])


@pytest.mark.parametrize("name", ["q_values_", "visits_", "action_mask_"])
def test_shortened_table_is_refused(name):
    agent = QLearning(5, random_state=0).fit(make_table())
    setattr(agent, name, getattr(agent, name)[:1])
    with pytest.raises(ValueError, match=name):
        agent.partial_fit(make_table())
    with pytest.raises(ValueError, match=name):
        agent.predict(1)


@pytest.mark.parametrize(
    ("name", "value"), [("action_mask", np.ones((2, 2), bool)), ("start", np.ones(5) / 5), ("n_states", 1)]
)
def test_inconsistent_transition_table_is_refused(name, value):
    table = make_table()
    setattr(table, name, value)
    with pytest.raises(ValueError, match=r"action_mask|start"):
        QLearning(5).fit(table)


def test_kernel_validates_sizes_and_states():
    with pytest.raises(ValueError, match="offsets"):
        temporal_difference.AliasTable(np.array([0, 2]), np.ones(1), np.ones(1), np.zeros(1, np.int64))
    learner = temporal_difference.Learner(
        np.zeros((1, 1)), np.zeros((1, 1), np.int64), np.ones((1, 1), np.uint8), 1, 1, 0, 0, 0
    )
    with pytest.raises(ValueError, match="out of range"):
        learner.begin_episode(1, 0)
    outcomes = temporal_difference.AliasTable(np.array([0, 1]), np.ones(1), np.ones(1), np.array([4]))
    with pytest.raises(ValueError, match="does not have 1 states"):
        learner.run_episodes(outcomes, outcomes, np.ones(1), np.zeros(1), np.zeros(1, np.int64), 5, 1, 5)
