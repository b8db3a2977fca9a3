"""`value_iteration`."""

import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn.reinforcement._agents import UNIT_INTERVAL
from sprylearn.reinforcement._transition_table import TransitionTable, as_transition_table

_ROUNDING = 8 * sys.float_info.epsilon


class Solution(NamedTuple):
    """The result of `value_iteration`.

    Attributes
    ----------
    values : ndarray of shape (n_states,)
        The optimal value of each state.
    policy : ndarray of shape (n_states,)
        An optimal action for each state.
    q_values : ndarray of shape (n_states, n_actions)
        The value of each action, or -inf if it is not allowed.
    n_iter : int
        The number of sweeps.

    Examples
    --------
    >>> from sprylearn.reinforcement import value_iteration
    >>> outcomes = {0: {0: [(1.0, 0, 0.0, True)], 1: [(1.0, 0, 5.0, True)]}}
    >>> solution = value_iteration(outcomes)
    >>> solution.values.tolist(), solution.policy.tolist()
    ([5.0], [1])
    """

    values: np.ndarray
    policy: np.ndarray
    q_values: np.ndarray
    n_iter: int


def value_iteration(
    env: Any,
    discount: float = 0.99,
    *,
    tol: float = 1e-10,
    max_iter: int = 100_000,
    self_play: bool = False,
    verbose: int = 0,
) -> Solution:
    """Compute the optimal values and policy of a known environment. Time limits are ignored.

    Parameters
    ----------
    env : TransitionTable, outcomes or Gymnasium environment
        The Markov decision process. An environment must expose its transitions as `P`.
    discount : float, default=0.99
        The discount factor of future rewards, from 0 to 1.
    tol : float, default=1e-10
        The error allowed, as a fraction of the largest value. With a discount of 1, it bounds the last change.
    max_iter : int, default=100_000
        The maximum number of sweeps.
    self_play : bool, default=False
        Two opponents take turns, as in `QLearning`. The values are then those of minimax, for the one to move.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    solution : Solution
        With `values`, `policy`, `q_values` and `n_iter`.
    """
    rule.check_arguments(
        "value_iteration",
        ("discount", discount, UNIT_INTERVAL),
        ("tol", tol, rule.real(0)),
        ("max_iter", max_iter, rule.integer(1)),
        ("self_play", self_play, rule.BOOLEAN),
        ("verbose", verbose, rule.VERBOSE),
    )
    table = as_transition_table(env)
    transitions, rewards = _build_bellman_terms(table, -discount if self_play else discount)
    tolerance = max(tol * (1 - discount) if discount < 1 else tol, _ROUNDING)
    has_actions = table.action_mask.any(axis=1)
    solution = Solution(np.zeros(table.n_states), rewards.argmax(axis=0), rewards, 0)
    # Undiscounted, a loop with no reward would keep a gain forever, even one whose cost comes a step later. So the
    # iteration starts from a lower bound: the optimal values of the costs alone.
    needs_lower_bound = discount == 1 and not self_play and rewards.max() > 0 > rewards[np.isfinite(rewards)].min()
    with progress_bar(verbose, "value_iteration", None, "sweep") as progress:
        run_sweeps = partial(_run_sweeps, transitions, has_actions, tolerance, discount == 1, progress)
        if needs_lower_bound:
            solution, _ = run_sweeps(np.minimum(rewards, 0), solution, max_iter // 2)
        solution, has_converged = run_sweeps(rewards, solution, max_iter)
    if not has_converged:
        advice = "Lower the discount, since some rewards may never end." if discount == 1 else "Raise it."
        warn_caller(f"max_iter={max_iter} was reached without convergence. {advice}", ConvergenceWarning)
    return solution._replace(q_values=solution.q_values.T.copy())


def _run_sweeps(
    transitions: sparse.csr_array,
    has_actions: np.ndarray,
    tolerance: float,
    is_undiscounted: bool,
    progress: Any,
    rewards: np.ndarray,
    initial: Solution,
    max_iter: int,
) -> tuple[Solution, bool]:
    """Continue from `initial`, with `q_values` by action and then state. Also return whether the values converged."""
    (values, policy, q_values, n_iter), has_converged = initial, False
    states = np.arange(len(values))
    while n_iter < max_iter and not has_converged:
        n_iter += 1
        q_values = rewards + (transitions @ values).reshape(rewards.shape)
        previous_values, values = values, np.where(has_actions, q_values.max(axis=0), 0)
        # Undiscounted, an action that leads into a cycle ties with the optimal one, so ties keep the old action.
        if is_undiscounted:
            is_beaten = q_values[policy, states] < values - _ROUNDING * np.abs(values)
            policy[is_beaten] = q_values[:, is_beaten].argmax(axis=0)
        progress.update()
        has_converged = bool(np.abs(values - previous_values).max() <= tolerance * np.abs(values).max())
    return Solution(values, policy if is_undiscounted else q_values.argmax(axis=0), q_values, n_iter), has_converged


def _build_bellman_terms(table: TransitionTable, discount: float) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the discounted transition probabilities, and the mean rewards, both by action and then state."""
    n, shape = table.n_states * table.n_actions, table.action_mask.shape
    pairs = np.repeat(np.arange(n), np.diff(table._offsets))
    rewards = np.where(
        table.action_mask, np.bincount(pairs, table._probabilities * table._rewards, n).reshape(shape), -np.inf
    )
    parts = discount * table._probabilities * ~table._terminal, table._next_states, table._offsets
    return sparse.csr_array(parts, shape=(n, shape[0]))[np.arange(n).reshape(shape).T.ravel()], rewards.T.copy()
