"""`TransitionTable`."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.validation.arrays import SQUARABLE, read_matrix
from sprylearn._base.validation.parameters import NONE, integer
from sprylearn._base.validation.tables import as_table
from sprylearn.reinforcement._spaces import describe_space

COLUMNS = ["state", "action", "probability", "next_state", "reward", "terminated"]
STEP_LIMIT = NONE | integer(1, 2**62)
_ROUNDING = 1e-6  # float32 probabilities must pass
_TRANSPARENT_WRAPPERS = {"OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "TimeLimit"}


def check_table_memory(states: int, actions: int) -> None:
    require_memory(40 * states * actions, f"A table of {states:,} states and {actions:,} actions", "Use fewer.")


class TransitionTable:
    """A finite Markov decision process with known transitions. States and actions are numbered from 0.

    Parameters
    ----------
    outcomes : nested dicts or lists, or a table
        Either `outcomes[state][action] = [(probability, next_state, reward, terminated), ...]`, as in
        Gymnasium, or rows of state, action, probability, next_state, reward and terminated. An action with no
        outcomes is not allowed, and a state with no actions ends the episode.
    start : int or array-like of shape (n_states,), default=None
        The initial state, or its distribution. None means uniform over the states that have an action.
    action_mask : array of shape (n_states, n_actions), default=None
        Which actions are allowed.
    max_steps : int, default=None
        Truncate episodes after this many steps.

    Attributes
    ----------
    n_states : int
        The number of states.
    n_actions : int
        The number of actions.
    start : ndarray of shape (n_states,)
        The distribution of the initial state.
    action_mask : ndarray of shape (n_states, n_actions)
        Whether each action is allowed.
    max_steps : int or None
        The length at which episodes are truncated.

    Examples
    --------
    >>> from sprylearn.reinforcement import TransitionTable
    >>> outcomes = {0: {0: [(1.0, 0, 0.0, True)], 1: [(1.0, 0, 5.0, True)]}}
    >>> TransitionTable(outcomes)
    <TransitionTable of 1 states and 2 actions>
    """

    def __init__(self, outcomes: Any, start: Any = None, action_mask: Any = None, max_steps: int | None = None) -> None:
        STEP_LIMIT.check(max_steps, "max_steps", "TransitionTable")
        rows, n_listed_states = _read_outcomes(outcomes)
        indices = rows[:, [0, 1, 3]]
        if indices.min() < 0 or indices.max() > 2**53 or (indices % 1).any():
            raise ValueError("States and actions must be whole numbers from 0 on.")
        if not np.isin(rows[:, 5], (0, 1)).all():
            raise ValueError(f"terminated must be true or false. An outcome has the fields {COLUMNS[2:]}, in order.")
        states, actions, next_states = indices.T.astype(np.int64, order="C")
        self.n_states, self.n_actions = max(int(indices[:, ::2].max()) + 1, n_listed_states), int(actions.max()) + 1
        check_table_memory(self.n_states, self.n_actions)
        pairs, shape = states * self.n_actions + actions, (self.n_states, self.n_actions)
        totals = np.bincount(pairs, rows[:, 2], shape[0] * shape[1])
        self.action_mask = np.bincount(pairs, minlength=len(totals)).reshape(shape) > 0
        if action_mask is not None:
            self.action_mask &= validate_mask(action_mask, shape)
        kept = self.action_mask.ravel()[pairs]
        if (is_invalid := kept & ((rows[:, 2] < 0) | (np.abs(totals[pairs] - 1) > _ROUNDING))).any():
            index = is_invalid.argmax()
            raise ValueError(
                f"The probabilities of state {states[index]} and action {actions[index]} must be non-negative "
                f"and sum to 1, but they include {rows[index, 2]:.7g} and sum to {totals[pairs[index]]:.7g}."
            )
        order = np.flatnonzero(kept & (rows[:, 2] > 0))
        order = order[np.argsort(pairs[order], kind="stable")]
        has_actions = self.action_mask.sum(axis=1) > 0
        self._offsets = np.searchsorted(pairs[order], np.arange(len(totals) + 1)).astype(np.int64)
        self._probabilities = rows[order, 2] / totals[pairs[order]]
        self._next_states, self._rewards = next_states[order], rows[order, 4]
        self._terminal = (rows[order, 5] == 1) | ~has_actions[self._next_states]
        self.start, self.max_steps = validate_start(start, has_actions), max_steps

    @classmethod
    def from_env(cls, env: Any) -> Self:
        """Read the transition table of a Gymnasium environment.

        Parameters
        ----------
        env : Gymnasium environment
            It must expose its transitions as `P`, and have no wrapper that could change them.

        Returns
        -------
        table : TransitionTable
            With the environment's start distribution, action masks and time limit.
        """
        shapes = describe_space(env.observation_space, "observation"), describe_space(env.action_space, "action")
        base_env = getattr(env, "unwrapped", env)
        if not hasattr(base_env, "P") or any(type(shape) is not tuple or shape[0] for shape in shapes):
            raise ValueError(f"{env} has no transition table P of numbered states. QLearning and Sarsa need none.")
        layer = env
        while layer is not base_env and type(layer).__name__ in _TRANSPARENT_WRAPPERS:
            layer = layer.env
        if layer is not base_env or getattr(base_env, "fickle_passenger", False):
            raise ValueError(f"The table P does not describe all that {layer} does. To use it anyway, pass the table.")
        masks = getattr(base_env, "action_mask", None)
        return cls(
            base_env.P,
            getattr(base_env, "initial_state_distrib", None),
            [masks(state) for state in range(len(base_env.P))] if callable(masks) else None,
            get_time_limit(env),
        )

    @classmethod
    def from_arrays(cls, transitions: Any, rewards: Any, terminal: Any = None, **options: Any) -> Self:
        """Build a table from dense transition probabilities and rewards.

        Parameters
        ----------
        transitions : array-like of shape (n_states, n_actions, n_states)
            The probability of each next state.
        rewards : array-like of shape (n_states, n_actions) or (n_states, n_actions, n_states)
            The reward of each action or transition.
        terminal : array-like of int or bool, default=None
            The indices or the mask of the states that end an episode.
        **options
            `start`, `action_mask` and `max_steps`, as in the constructor.

        Returns
        -------
        table : TransitionTable
            The equivalent table.
        """
        P, R = np.asarray(transitions, float), np.asarray(rewards, float)
        if P.ndim != 3 or len(P) != P.shape[2] or R.shape not in (P.shape, P.shape[:2]):
            raise ValueError(
                "transitions must have the shape (n_states, n_actions, n_states), and rewards that or "
                f"(n_states, n_actions). Got {P.shape} and {R.shape}."
            )
        listed = P != 0
        listed[:, :, -1] = True  # so that no state is lost, and a row of zeros is refused
        if terminal is not None and len(terminal):
            listed[np.asarray(terminal)] = False
        index = np.nonzero(listed)
        return cls(
            np.column_stack([*index[:2], P[index], index[2], R[index[: R.ndim]], np.zeros(len(index[0]))]), **options
        )

    def _check_attributes(self) -> None:
        """Reject public attributes that were changed so that they no longer agree with the outcomes."""
        shape, outcome_counts = (self.n_states, self.n_actions), np.diff(self._offsets)
        self.action_mask = np.ascontiguousarray(validate_mask(self.action_mask, shape))
        has_actions = self.action_mask.any(axis=1)
        if (
            len(outcome_counts) != self.action_mask.size
            or not outcome_counts[self.action_mask.ravel()].all()
            or not has_actions[self._next_states[~self._terminal]].all()
        ):
            raise ValueError("action_mask does not agree with the outcomes. Pass it to a new TransitionTable instead.")
        STEP_LIMIT.check(self.max_steps, "max_steps", "TransitionTable")

    def __repr__(self) -> str:
        return f"<TransitionTable of {self.n_states:,} states and {self.n_actions:,} actions>"


def is_environment(source: Any) -> bool:
    return hasattr(source, "observation_space") and hasattr(source, "step")


def get_time_limit(env: Any) -> int | None:
    """Return the smallest limit of the environment's spec and of its `TimeLimit` wrappers, which may lack a spec."""
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    while env is not getattr(env, "unwrapped", env):
        limits.append(getattr(env, "__dict__", {}).get("_max_episode_steps"))
        env = env.env
    return min(filter(None, limits), default=None)


def as_transition_table(source: Any) -> TransitionTable:
    if isinstance(source, TransitionTable):
        source._check_attributes()
        return source
    return TransitionTable.from_env(source) if is_environment(source) else TransitionTable(source)


def validate_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    allowed = np.asarray(mask, bool)
    if allowed.shape != shape:
        raise ValueError(
            f"action_mask must have the shape {shape}, with an entry for each action. Got {allowed.shape}."
        )
    return allowed


def _iter_entries(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def _read_outcomes(outcomes: Any) -> tuple[np.ndarray, int]:
    """Rows of `COLUMNS`, and the number of states that nested outcomes list."""
    if isinstance(outcomes, str):
        raise TypeError(f"Pass an environment or a transition table, not a name: gymnasium.make({outcomes!r}).")
    listed = 0
    if isinstance(outcomes, Mapping) or (isinstance(outcomes, list) and not _is_flat(outcomes)):
        try:
            listed, outcomes = (
                len(outcomes),
                [
                    [state, action, float(probability), next_state, float(reward), float(ended)]
                    for state, actions in _iter_entries(outcomes)
                    for action, results in _iter_entries(actions)
                    for probability, next_state, reward, ended in results
                ],
            )
            outcomes = np.array(outcomes, float).reshape(-1, len(COLUMNS))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"outcomes[state][action] must list tuples of {COLUMNS[2:]}, with numbered states and actions: {error}"
            ) from None
    if (table := as_table(outcomes)) is not None and set(COLUMNS) & set(table.names or ()):
        table.arrange(COLUMNS)
    rows = read_matrix(table or outcomes, name="outcomes", limit=SQUARABLE)
    if rows.shape[1] != len(COLUMNS):
        raise ValueError(f"A table of outcomes needs the columns {COLUMNS}, but this has {rows.shape[1]}.")
    return rows.astype(float, copy=False), listed


def _is_flat(rows: list[Any]) -> bool:
    return bool(rows) and isinstance(rows[0], list | tuple | np.ndarray) and any(map(np.isscalar, rows[0]))


def validate_start(start: Any, has_actions: np.ndarray) -> np.ndarray:
    if start is None:
        probabilities = has_actions / max(np.count_nonzero(has_actions), 1)
    else:
        probabilities = np.asarray(np.arange(len(has_actions)) == start if np.ndim(start) == 0 else start, float)
    if (
        not (
            probabilities.shape == has_actions.shape
            and probabilities.min() >= 0
            and abs(probabilities[has_actions].sum() - 1) <= _ROUNDING
        )
        or probabilities[~has_actions].any()
    ):
        raise ValueError(
            f"start must be a state that has an action, or {len(has_actions)} probabilities that sum to 1 "
            "over such states."
        )
    return probabilities / probabilities.sum()
