import numpy as np
import pytest

from sprylearn._kernels.reinforcement import temporal_difference


def make_learner(values, allowed, *settings):
    return temporal_difference.Learner(values, np.zeros(values.shape, np.int64), allowed.view(np.uint8), *settings, 7)


@pytest.mark.parametrize("on_policy", [False, True])
@pytest.mark.parametrize(("discount", "rate", "horizon"), [(0.9, 0.3, 0), (-1, 0, 5)])
def test_the_update_is_the_textbook_one(on_policy, discount, rate, horizon):
    rng = np.random.default_rng(0)
    values, allowed, visits = rng.random((5, 3)), np.eye(5, 3, -1) == 0, np.zeros((5, 3))
    expected, learner = values.copy(), make_learner(values, allowed, discount, rate, horizon, on_policy)
    state, action = 0, learner.begin_episode(0, 0.5)
    for next_state, reward, terminated in zip(
        rng.integers(0, 5, 500), rng.random(500), rng.random(500) < 0.1, strict=True
    ):
        assert allowed[state, action]
        chosen = learner.step(reward, next_state, terminated)
        future = expected[next_state, chosen] if on_policy else expected[next_state, allowed[next_state]].max()
        size = rate or horizon / (horizon + visits[state, action])
        expected[state, action] += size * (reward + discount * future * (not terminated) - expected[state, action])
        visits[state, action] += 1
        state, action = next_state, learner.begin_episode(next_state, 0.5) if terminated else chosen
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize(("epsilon", "expected"), [(0, [0, 0.5, 0, 0.5]), (0.6, [0.2, 0.4, 0, 0.4])])
def test_ties_and_exploration_are_uniform(epsilon, expected):
    learner = make_learner(np.array([[0.0, 1, 9, 1]]), np.array([[True, True, False, True]]), 1, 1, 0, False)
    np.testing.assert_allclose(
        np.bincount([learner.begin_episode(0, epsilon) for _ in range(20_000)]) / 20_000, expected, atol=0.01
    )
