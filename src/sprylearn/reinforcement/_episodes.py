"""The drivers that run a learner through episodes, in an environment or on a transition table."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.validation.arrays import SQUARABLE
from sprylearn._kernels.reinforcement import temporal_difference
from sprylearn.reinforcement._spaces import (
    Shape,
    cast_member,
    decode_member,
    describe_dtypes,
    encode_member,
    flatten_mask,
)
from sprylearn.reinforcement._transition_table import TransitionTable, validate_mask, validate_start

_ACTIONS_PER_SLICE = 20_000_000


class EpisodeSchedule(NamedTuple):
    """The episodes to run. Their `returns` and `lengths` are filled in."""

    epsilons: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    max_steps: int
    turn_sign: float  # -1 if players alternate, and otherwise 1


def run_table_episodes(
    learner: temporal_difference.Learner, table: TransitionTable, schedule: EpisodeSchedule, progress: Any
) -> None:
    next_states = np.where(table._terminal, -1, table._next_states)
    outcomes = temporal_difference.AliasTable(table._offsets, table._probabilities, table._rewards, next_states)
    start = validate_start(table.start, table.action_mask.any(axis=1))
    states = np.flatnonzero(start).astype(np.int64)
    first_states = temporal_difference.AliasTable(
        np.array([0, len(states)], np.int64), start[states], np.zeros(len(states)), states
    )
    n_finished, budget = 0, _ACTIONS_PER_SLICE // (table.n_actions + 8) + 1
    while n_finished < len(schedule.epsilons):
        n_finished_before, n_finished = n_finished, learner.run_episodes(outcomes, first_states, *schedule, budget)
        progress.update(n_finished - n_finished_before)


def run_environment_episodes(
    learner: temporal_difference.Learner,
    env: Any,
    shapes: list[Shape],
    allowed: np.ndarray,
    schedule: EpisodeSchedule,
    seed: int,
    progress: Any,
) -> None:
    """Step a Gymnasium environment, and keep each state's latest action mask in `allowed`."""
    dtypes = describe_dtypes(env.action_space)
    actions = [cast_member(decode_member(index, shapes[1]), dtypes) for index in range(allowed.shape[1])]

    def observe_state(observation: Any, info: Any) -> int:
        state = encode_member(observation, shapes[0])
        if isinstance(info, Mapping) and (mask := info.get("action_mask")) is not None:
            allowed[state] = mask = validate_mask(flatten_mask(mask, shapes[1]), allowed.shape[1:])
            if not np.count_nonzero(mask):
                raise ValueError(f"The action_mask of state {observation!r} allows nothing, yet it is not terminal.")
        return state

    for episode, epsilon in enumerate(schedule.epsilons.tolist()):
        action = learner.begin_episode(observe_state(*env.reset(seed=None if episode else seed)), epsilon)
        total, sign, steps, ended = 0.0, 1.0, 0, False
        while not ended:
            observation, reward, terminated, truncated, info = env.step(actions[action])
            if not abs(reward := float(reward)) <= SQUARABLE:
                raise ValueError(
                    f"The environment gave the reward {reward}. It must be finite and below {SQUARABLE:g}."
                )
            action = learner.step(reward, 0 if terminated else observe_state(observation, info), terminated)
            total, sign, steps = total + sign * reward, sign * schedule.turn_sign, steps + 1
            ended = terminated or truncated or steps == schedule.max_steps
        schedule.returns[episode], schedule.lengths[episode] = total, steps
        progress.update()
