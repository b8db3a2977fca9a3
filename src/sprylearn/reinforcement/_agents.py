"""`QLearning` and `Sarsa`."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sprylearn._base.estimator.model import Model, fitting, updating
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._kernels.reinforcement import temporal_difference
from sprylearn.reinforcement._episodes import EpisodeSchedule, run_environment_episodes, run_table_episodes
from sprylearn.reinforcement._spaces import (
    Shape,
    cast_member,
    count_members,
    decode_member,
    describe_dtypes,
    describe_space,
    encode_member,
    flatten_mask,
    is_single,
)
from sprylearn.reinforcement._transition_table import (
    STEP_LIMIT,
    as_transition_table,
    check_table_memory,
    get_time_limit,
    is_environment,
    validate_mask,
)

UNIT_INTERVAL = rule.real(0, 1, "both")
_UNIT_INTERVAL_PAIR = rule.Rule(
    lambda value: isinstance(value, list | tuple) and len(value) == 2 and all(map(UNIT_INTERVAL.accepts, value)),
    "a pair of them",
)
_DEFAULT_MAX_STEPS = 10_000
_MAX_HORIZON = 100


def _select_best_actions(q_values: np.ndarray, action_mask: np.ndarray) -> np.ndarray:
    return np.where(action_mask, q_values, -np.inf).argmax(axis=-1)


class _Agent(Model):
    _rules = {
        "n_episodes": rule.integer(1),
        "discount": UNIT_INTERVAL,
        "learning_rate": rule.real(0, 1, "right") | rule.one_of("auto"),
        "epsilon": UNIT_INTERVAL | _UNIT_INTERVAL_PAIR,
        "initial_value": rule.real(-1e140, 1e140, "both"),
        "max_steps": STEP_LIMIT,
        "self_play": rule.BOOLEAN,
        "random_state": rule.RANDOM_STATE,
        "verbose": rule.VERBOSE,
    }
    _private_state = {"_shapes", "_action_dtypes"}
    _on_policy: ClassVar[bool]

    _shapes: list[Shape]  # of the states and of the actions
    q_values_: np.ndarray
    visits_: np.ndarray
    action_mask_: np.ndarray
    episode_returns_: np.ndarray
    episode_lengths_: np.ndarray

    def __init__(
        self,
        n_episodes: int = 10_000,
        *,
        discount: float = 0.99,
        learning_rate: float | str = "auto",
        epsilon: float | tuple[float, float] = (1.0, 0.01),
        initial_value: float = 0.0,
        max_steps: int | None = None,
        self_play: bool = False,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_episodes = n_episodes
        self.discount = discount
        self.learning_rate = learning_rate
        self.epsilon = epsilon
        self.initial_value = initial_value
        self.max_steps = max_steps
        self.self_play = self_play
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_is_fitted__(self) -> bool:
        return "q_values_" in vars(self)

    @fitting
    def fit(self, env: Any, y: None = None) -> Self:
        """Learn the action values from `n_episodes` episodes.

        Parameters
        ----------
        env : Gymnasium environment, TransitionTable or outcomes
            An environment is stepped from Python. A table, or the outcomes that define one, is sampled in a
            compiled loop.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted agent.
        """
        return self._train(env)

    @updating
    def partial_fit(self, env: Any, y: None = None) -> Self:
        """Run `n_episodes` more episodes from the current values, and extend the learning curve.

        Parameters
        ----------
        env : Gymnasium environment, TransitionTable or outcomes
            An environment is stepped from Python. A table, or the outcomes that define one, is sampled in a
            compiled loop.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted agent.
        """
        return self._train(env)

    def _train(self, env: Any) -> Self:
        table = None if is_environment(env) else as_transition_table(env)
        if table is None:
            self._init_tables(
                [describe_space(env.observation_space, "observation"), describe_space(env.action_space, "action")]
            )
            self.action_mask_[~self.action_mask_.any(axis=1)] = (
                True  # terminal states of an earlier table may have actions
            )
            self._action_dtypes = describe_dtypes(env.action_space)
        else:
            self._init_tables([(0, table.n_states), (0, table.n_actions)])
            self.action_mask_, self._action_dtypes = table.action_mask.copy(), None
        n, turn_sign = self.n_episodes, -1.0 if self.self_play else 1.0
        require_memory(40 * n, f"The learning curve of {n:,} episodes", "Lower n_episodes.")
        first, last = np.broadcast_to(self.epsilon, 2)
        limit = min(
            filter(None, (self.max_steps, table.max_steps if table else get_time_limit(env))),
            default=_DEFAULT_MAX_STEPS,
        )
        schedule = EpisodeSchedule(
            last + (first - last) * np.linspace(1, 0, n) ** 2, np.zeros(n), np.zeros(n, np.int64), limit, turn_sign
        )
        with make_random_state(self.random_state) as rng:
            # The same seed must not replay the same episodes in each call of `partial_fit`.
            seed, env_seed = (rng.randint(2**62, size=2, dtype=np.int64) + len(self.episode_lengths_)).tolist()
        horizon = 1 / max(1 - self.discount, 1 / _MAX_HORIZON)
        rate, rate_horizon = (0.0, horizon) if isinstance(self.learning_rate, str) else (self.learning_rate, 0.0)
        tables = self.q_values_, self.visits_, self.action_mask_.view(np.uint8)
        learner = temporal_difference.Learner(
            *tables, turn_sign * self.discount, rate, rate_horizon, self._on_policy, seed
        )
        with progress_bar(self.verbose, type(self).__name__, n, "episode") as progress:
            if table is None:
                run_environment_episodes(learner, env, self._shapes, self.action_mask_, schedule, env_seed, progress)
            else:
                run_table_episodes(learner, table, schedule, progress)
        self.episode_returns_ = np.concatenate([self.episode_returns_, schedule.returns])
        self.episode_lengths_ = np.concatenate([self.episode_lengths_, schedule.lengths])
        return self

    @property
    def policy_(self) -> np.ndarray:
        policy = _select_best_actions(*self._validated_tables)
        policy.flags.writeable = False  # it follows from `q_values_`, so an edit would have no effect
        return policy

    @cached_property
    def _validated_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """`q_values_` and `action_mask_` themselves, once the state is checked, since they may have been assigned."""
        self._require_fitted()
        self._check_state(StateCheck(self))
        return self.q_values_, self.action_mask_

    def _init_tables(self, shapes: list[Shape]) -> None:
        """Make the tables, or copy them so that a failure leaves the old ones."""
        size = count_members(shapes[0]), count_members(shapes[1])
        check_table_memory(*size)
        if not self.__sklearn_is_fitted__():
            self._shapes = shapes
            self.q_values_ = np.full(size, float(self.initial_value))
            self.visits_ = np.zeros(size, np.int64)
            self.action_mask_ = np.ones(size, bool)
            self.episode_returns_ = np.empty(0)
            self.episode_lengths_ = np.empty(0, np.int64)
        elif shapes == self._shapes:
            self._check_state(StateCheck(self))
            self.q_values_, self.visits_, self.action_mask_ = map(
                np.array, (self.q_values_, self.visits_, self.action_mask_)
            )
        else:
            raise ValueError("partial_fit needs the states and actions of the first fit. Use fit to start over.")

    def predict(self, states: Any, action_mask: Any = None) -> Any:
        """Return the greedy action of each state.

        Parameters
        ----------
        states : state or sequence of states
            One member of the observation space, or several.
        action_mask : array-like, default=None
            The allowed actions of each state, flat or in the form that the action space's `sample` takes. None
            means the state's latest mask from training.

        Returns
        -------
        actions : action, ndarray or list
            One member of the action space for one state, and a sequence of them for a sequence of states.
        """
        q_values, latest_mask = self._validated_tables
        shape, action_space = self._shapes
        is_single_state = type(states) is int or is_single(states, shape)
        indices: Any = encode_member(states, shape) if is_single_state else self._encode_states(states)
        best: Any
        if action_mask is not None:
            if type(action_space) is not tuple:
                action_mask = (
                    flatten_mask(action_mask, action_space)
                    if is_single_state
                    else [flatten_mask(mask, action_space) for mask in action_mask]
                )
            allowed = validate_mask(action_mask, q_values[indices].shape)
            if not allowed.any(axis=-1).all():
                raise ValueError("action_mask allows no action.")
            best = _select_best_actions(q_values[indices], allowed)
        elif is_single_state:
            best = temporal_difference.select_best_action(q_values, latest_mask, indices)
        elif len(indices) < len(q_values):
            best = _select_best_actions(q_values[indices], latest_mask[indices])
        else:
            best = self.policy_[indices]
        if type(action_space) is tuple:
            return action_space[0] + (int(best) if is_single_state else best)
        actions = [
            cast_member(decode_member(index, action_space), self._action_dtypes) for index in np.ravel(best).tolist()
        ]
        return actions[0] if is_single_state else actions

    def _encode_states(self, states: Any) -> np.ndarray:
        shape = self._shapes[0]
        if type(shape) is tuple and (array := np.asarray(states)).dtype.kind in "iu" and array.ndim == 1 and len(array):
            encode_member(array.min(), shape), encode_member(array.max(), shape)  # raises if one is out of range
            return array.astype(np.int64) - shape[0]
        return np.array([encode_member(state, shape) for state in states], np.int64)

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        if state:
            state.pop("policy_", None)
            state["_action_dtypes"] = None

    def _check_state(self, check: StateCheck) -> None:
        size = tuple(map(count_members, check.take("_shapes")))
        check.require(min(size) > 0, "there are no states or no actions")
        check.array("q_values_", size)
        check.array("visits_", size, (np.int64,), low=0)
        check.array("action_mask_", size, (np.bool_,))
        cast_member(decode_member(0, self._shapes[1]), check.take("_action_dtypes"))
        episodes = len(check.array("episode_returns_", (None,)))
        check.array("episode_lengths_", (episodes,), (np.int64,), low=1)


class QLearning(_Agent):
    """Tabular Q-learning: off-policy temporal-difference control, which learns the values of the optimal policy.

    Parameters
    ----------
    n_episodes : int, default=10_000
        The number of episodes of each call to `fit` or `partial_fit`.
    discount : float, default=0.99
        The discount factor of future rewards, from 0 to 1.
    learning_rate : float or "auto", default="auto"
        The step size. "auto" is h / (h + n) for an action that was taken n times before in its state. The
        horizon h is 1 / (1 - discount), and at most 100.
    epsilon : float or pair of floats, default=(1.0, 0.01)
        The probability of a random action. A pair gives it for the first and the last episode, with quadratic
        decay between them.
    initial_value : float, default=0.0
        The initial value of every action. An optimistic value encourages exploration.
    max_steps : int, default=None
        The length at which episodes are truncated. None means the environment's time limit, or else 10,000.
    self_play : bool, default=False
        Two opponents alternate in a zero-sum game and share the values. A reward belongs to the player who
        moved.
    random_state : int or RandomState, default=None
        Seeds the exploration and the environment's first `reset`.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    q_values_ : ndarray of shape (n_states, n_actions)
        The value of each action.
    visits_ : ndarray of shape (n_states, n_actions)
        The number of times that each action was taken.
    action_mask_ : ndarray of shape (n_states, n_actions)
        Whether each action is allowed.
    policy_ : ndarray of shape (n_states,)
        The index of the best allowed action under `q_values_`. Ties go to the lower index.
    episode_returns_ : ndarray of shape (n_episodes,)
        The undiscounted return of each episode, for the first player.
    episode_lengths_ : ndarray of shape (n_episodes,)
        The number of steps of each episode.

    Examples
    --------
    >>> from sprylearn.reinforcement import QLearning
    >>> outcomes = {0: {0: [(1.0, 0, 0.0, True)], 1: [(1.0, 0, 5.0, True)]}}
    >>> QLearning(n_episodes=100, random_state=0).fit(outcomes).predict(0)
    1
    """

    _on_policy = False


class Sarsa(_Agent):
    """Tabular Sarsa: on-policy temporal-difference control, which learns the values of its epsilon-greedy policy.

    Parameters
    ----------
    n_episodes : int, default=10_000
        The number of episodes of each call to `fit` or `partial_fit`.
    discount : float, default=0.99
        The discount factor of future rewards, from 0 to 1.
    learning_rate : float or "auto", default="auto"
        The step size. "auto" is h / (h + n) for an action that was taken n times before in its state. The
        horizon h is 1 / (1 - discount), and at most 100.
    epsilon : float or pair of floats, default=(1.0, 0.01)
        The probability of a random action. A pair gives it for the first and the last episode, with quadratic
        decay between them.
    initial_value : float, default=0.0
        The initial value of every action. An optimistic value encourages exploration.
    max_steps : int, default=None
        The length at which episodes are truncated. None means the environment's time limit, or else 10,000.
    self_play : bool, default=False
        Two opponents alternate in a zero-sum game and share the values. A reward belongs to the player who
        moved.
    random_state : int or RandomState, default=None
        Seeds the exploration and the environment's first `reset`.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    q_values_ : ndarray of shape (n_states, n_actions)
        The value of each action.
    visits_ : ndarray of shape (n_states, n_actions)
        The number of times that each action was taken.
    action_mask_ : ndarray of shape (n_states, n_actions)
        Whether each action is allowed.
    policy_ : ndarray of shape (n_states,)
        The index of the best allowed action under `q_values_`. Ties go to the lower index.
    episode_returns_ : ndarray of shape (n_episodes,)
        The undiscounted return of each episode, for the first player.
    episode_lengths_ : ndarray of shape (n_episodes,)
        The number of steps of each episode.

    Examples
    --------
    >>> from sprylearn.reinforcement import Sarsa
    >>> outcomes = {0: {0: [(1.0, 0, 0.0, True)], 1: [(1.0, 0, 5.0, True)]}}
    >>> Sarsa(n_episodes=100, random_state=0).fit(outcomes).predict(0)
    1
    """

    _on_policy = True
