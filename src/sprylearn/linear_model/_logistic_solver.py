"""Minimize the penalized log loss, independently of the scales and offsets of the features.

Each outer iteration computes a preconditioner, and takes L-BFGS steps (Nocedal, 1980) with it as the initial Hessian
for about as long as computing it took. The preconditioner is the exact Hessian, one matrix shared by the classes, or
that matrix's diagonal: the best one that costs no more than the passes over the data made so far.

An L1 penalty takes proximal Newton steps if the Hessian is cheap, and otherwise orthant-wise steps (OWL-QN; Andrew and
Gao, 2007). The caller must limit BLAS to one thread.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._kernels.linear import linear_loss
from sprylearn.linear_model import _log_loss as log_loss
from sprylearn.linear_model._inference import compute_error_norms
from sprylearn.linear_model._sparse_cg import estimate_pass_cycles

_INITIAL_BUDGET = 25  # the budget for the first preconditioner, in passes over the data
_MAX_FACTORIZED_SIZE = 3000  # the order of the largest matrix to factorize
_LBFGS_MEMORY = 10  # correction pairs, as in SciPy's L-BFGS-B
_FIRST_ITERATION_STEPS = 5  # few, because the curvature at the starting point is soon outdated
_MIN_SHARED_STEPS = 20
_DIAGONAL_STEPS = 50
_MAX_ACTIVE_SET_ROUNDS = 10
_MAX_BACKTRACKS = 60
_ARMIJO_CONSTANT = 1e-4
_DAMPINGS = 1e-12, 1e-9, 1e-6, 1e-3  # added to a unit diagonal, in order, until the factorization succeeds
# Decreases of the objective, relative to its value.
_LINE_SEARCH_RESOLUTION = 1e-10  # a failed line search below this counts as convergence
_ROUNDING_DECREASE = 1e-14  # below this, a predicted decrease that does not shrink is rounding error
_NEGLIGIBLE_DECREASE = 1e-28
_SEPARATED_LOSS = 1e-9  # a mean unpenalized loss below this means that the classes are separated

type LinearSolver = Callable[[np.ndarray], np.ndarray]


class Preconditioner(NamedTuple):
    solve: LinearSolver  # applies the inverse
    max_steps: int  # before it is recomputed
    is_exact: bool  # whether it is the Hessian


class Iterate(NamedTuple):
    parameters: np.ndarray  # one row per score: the coefficients, then the intercept for centered features
    loss: float
    gradient: np.ndarray  # without the L1 penalty


class LogLoss:
    """The penalized objective. Features are centered at `origin`, which decouples the intercept from them."""

    def __init__(self, sample: AnySample, l1: float, l2: float, intercept: bool) -> None:
        self.sample = sample
        self.intercept = intercept
        self.k = 1 if sample.groups == 2 else sample.groups
        self.origin = log_loss.compute_column_moments(sample).means[0] * intercept
        d = sample.width
        self.l1 = np.append(np.full(d, l1), 0)
        self.l2 = np.append(np.full(d, l2), 0)
        self.has_l1 = l1 > 0
        self.is_penalized = l1 + l2 > 0
        self.pass_count = 0
        self.last_step = np.zeros((self.k, d + 1))
        self._last_parameters = self.last_step  # the last evaluated parameters, at which Hessians are computed
        self.exact_cost = self._estimate_cost(max(math.comb(self.k, 2), 1), self.k * (d + 1))
        self.shared_cost = self._estimate_cost(1, d + 1)

    def _estimate_cost(self, gram_count: int, size: int) -> float:
        """Return the cost, in passes over the data, of `gram_count` X'WX and one factorization of order `size`."""
        if size > _MAX_FACTORIZED_SIZE:
            return math.inf
        d = self.sample.width
        gram_cycles = gram_count * (d * (d / 14 + 2) + 30)
        factorization_cycles = size**3 / 20 / self.sample.rows.n
        return (gram_cycles + factorization_cycles) / estimate_pass_cycles(self.sample, self.k)

    def evaluate(self, parameters: np.ndarray) -> Iterate:
        self.pass_count += 1
        self._last_parameters = parameters
        loss, gradient = log_loss.evaluate(self.sample, self.origin, parameters)
        l2_gradient = self.l2 * parameters
        gradient += l2_gradient
        gradient[:, -1] *= self.intercept
        l1_penalty = float(np.abs(parameters).sum(axis=0) @ self.l1) if self.has_l1 else 0.0
        return Iterate(parameters, loss + np.vdot(l2_gradient, parameters) / 2 + l1_penalty, gradient)

    def _compute_shared_hessian(self, diagonal: bool) -> np.ndarray:
        return log_loss.compute_shared_hessian(
            self.sample, self.origin, self._last_parameters, self.intercept, diagonal
        )

    def compute_hessian(self) -> np.ndarray:
        matrix = log_loss.compute_hessian(self.sample, self.origin, self._last_parameters, self.intercept)
        matrix.flat[:: len(matrix) + 1] += np.tile(self.l2, self.k)
        return matrix

    def build_preconditioner(self) -> Preconditioner:
        """Return the best preconditioner that costs no more than the passes made so far."""
        budget = 0 if self.has_l1 else max(self.pass_count, _INITIAL_BUDGET)
        is_first = self.pass_count == 1
        if self.exact_cost <= budget and (self.k == 1 or not is_first):
            solve = _build_cholesky_solver(self.compute_hessian())
            max_steps = int(self.exact_cost / 1.5) + 1
            return Preconditioner(lambda g: solve(g.reshape(1, -1)).reshape(g.shape), max_steps, True)
        if self.shared_cost <= budget:
            solve = _build_cholesky_solver(self._compute_shared_hessian(diagonal=False) + np.diag(self.l2))
            max_steps = _FIRST_ITERATION_STEPS if is_first else int(max(self.shared_cost, _MIN_SHARED_STEPS))
            return Preconditioner(solve, max_steps, False)
        diagonal = self._compute_shared_hessian(diagonal=True) + self.l2
        inverse = 1 / np.where(diagonal > 0, diagonal, np.inf)
        return Preconditioner(lambda g: g * inverse, _FIRST_ITERATION_STEPS if is_first else _DIAGONAL_STEPS, False)

    def compute_pseudo_gradient(self, point: Iterate) -> np.ndarray:
        """Return the subgradient of minimum norm."""
        if not self.has_l1:
            return point.gradient
        at_zero = point.gradient - np.clip(point.gradient, -self.l1, self.l1)
        return np.where(point.parameters == 0, at_zero, point.gradient + self.l1 * np.sign(point.parameters))

    def compute_proximal_step(self, point: Iterate) -> tuple[np.ndarray, float]:
        """Return the step to the minimizer of the L1-penalized quadratic model, and its predicted decrease."""
        hessian = self.compute_hessian()
        gradient, minimizer = point.gradient.flatten(), point.parameters.flatten()
        penalties = np.tile(self.l1, self.k)
        max_sweeps = min(10**8 // hessian.size, 500)  # bounds the time between two checks for Ctrl-C
        for _ in range(_MAX_ACTIVE_SET_ROUNDS):
            has_converged = linear_loss.run_coordinate_descent(
                hessian, gradient, minimizer, penalties, max_sweeps, 1e-9
            )
            if has_converged or _solve_active_set(hessian, gradient, minimizer, penalties):
                break
        target = minimizer.reshape(point.parameters.shape)
        step = target - point.parameters
        l1_change = ((np.abs(target) - np.abs(point.parameters)) * self.l1).sum()
        return step, -np.vdot(point.gradient, step) - l1_change

    def search_line(
        self, point: Iterate, step: np.ndarray, predicted_decrease: float, orthant: np.ndarray | None
    ) -> Iterate | None:
        """Backtrack until Armijo's condition holds up to rounding error. Return None if no step size satisfies it."""
        # A multinomial loss is a difference of scores, so its error does not vanish with the loss.
        rounding_error = 1e-13 * point.loss + 1e-16 * self.sample.weight * (self.k > 1)
        step_size = 1.0
        for _ in range(_MAX_BACKTRACKS):
            parameters = point.parameters + step_size * step
            if orthant is not None:  # project: a coefficient that would change sign becomes 0
                parameters[:, :-1] *= (parameters * orthant > 0)[:, :-1]
            trial = self.evaluate(parameters)
            if trial.loss <= point.loss - _ARMIJO_CONSTANT * step_size * predicted_decrease + rounding_error:
                self.last_step = step
                return trial
            # Move to the minimum of the interpolating parabola, safeguarded to [0.1, 0.5] times the step size.
            remainder = trial.loss - point.loss + step_size * predicted_decrease
            if 0 < remainder < math.inf:
                step_size *= min(max(step_size * predicted_decrease / (2 * remainder), 0.1), 0.5)
            else:
                step_size *= 0.1
        self.evaluate(point.parameters)  # so that the next Hessian is computed at `point`
        return None

    def is_separating(self, direction: np.ndarray, tolerance: float) -> bool:
        """Return whether `direction` raises some margin, and lowers none by more than `tolerance` times the largest."""
        min_margin, max_margin = log_loss.compute_margin_range(self.sample, self.origin, direction)
        return max_margin > 0.2 and min_margin >= -tolerance * max_margin

    def compute_standard_errors(self, point: Iterate) -> np.ndarray:
        """Return the Wald standard errors of the reported parameters, and set `last_step` to the Newton step."""
        hessian = self.compute_hessian()
        scales = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
        eigenvalues, eigenvectors = np.linalg.eigh(hessian / scales / scales[:, None])
        in_range = eigenvalues > 1e-13 * len(eigenvalues)
        covariance_root = eigenvectors[:, in_range] / np.sqrt(eigenvalues[in_range]) / scales[:, None]
        self.last_step = -(covariance_root @ (point.gradient.ravel() @ covariance_root)).reshape(point.gradient.shape)

        def transform_to_reported(columns: np.ndarray, sign: int = -1) -> np.ndarray:
            """Undo the centering, and make the classes sum to 0. With sign=1, add the terms' magnitudes instead."""
            columns = columns.reshape(self.k, len(self.l2), -1).copy()
            columns[:, -1] += sign * (self.origin if sign < 0 else np.abs(self.origin)) @ columns[:, :-1]
            return columns + sign * columns.mean(axis=0) * (self.k > 1)

        # A parameter is unidentifiable if a null vector changes it by more than cancellation error would.
        null_vectors = eigenvectors[:, ~in_range]
        null_space = np.where(np.abs(null_vectors) > 1e-7, null_vectors, 0) / scales[:, None]
        magnitude_floor = 1e-2 * null_space.any(axis=1, keepdims=True) / scales[:, None]
        magnitudes = transform_to_reported(np.abs(null_space) + magnitude_floor, 1)
        is_unidentifiable = (np.abs(transform_to_reported(null_space)) > 1e-4 * magnitudes).any(axis=-1)
        return compute_error_norms(transform_to_reported(covariance_root), is_unidentifiable)


def _build_cholesky_solver(matrix: np.ndarray) -> LinearSolver:
    """Return a function that solves for each row of its argument, with the least damping that permits factorization."""
    inverse_scales = 1 / np.sqrt(np.where(matrix.diagonal() > 1e-290, matrix.diagonal(), np.inf))
    equilibrated = matrix * inverse_scales
    equilibrated *= inverse_scales[:, None]
    for damping in (*_DAMPINGS, len(matrix)):  # the last makes the matrix diagonally dominant
        np.fill_diagonal(equilibrated, 1 + damping)
        R, failed = lapack.dpotrf(equilibrated.T)
        if not failed:
            break
    return lambda rows: lapack.dpotrs(R, (rows * inverse_scales).T)[0].T * inverse_scales


def _solve_active_set(hessian: np.ndarray, gradient: np.ndarray, point: np.ndarray, penalties: np.ndarray) -> bool:
    """Minimize a quadratic plus an L1 penalty over the nonzero coordinates, updating `point` and `gradient` in place.

    Coordinate descent finds the signs, but stalls on correlated columns. Each Newton step here ends where the first
    coordinate reaches 0. Returns whether the result satisfies the optimality conditions.
    """
    for _ in range(min(len(point), 10**9 // len(point) ** 3 + 1)):
        active = np.flatnonzero((point != 0) | (penalties == 0))
        rows, values = hessian[active], point[active]
        subgradient = gradient[active] + penalties[active] * np.sign(values)
        step = -_build_cholesky_solver(rows[:, active])(subgradient[None])[0]
        approaches_zero = (step * values < 0) & (penalties[active] > 0)
        limits = np.divide(-values, step, out=np.full(len(active), np.inf), where=approaches_zero)
        step_size = min(limits.min(), 1)
        step = np.where(limits <= step_size, -values, step_size * step)
        point[active] += step
        gradient += step @ rows
        if step_size == 1:
            return bool((np.abs(gradient) <= penalties * (1 + 1e-9))[(point == 0) & (penalties > 0)].all())
    return False


def _apply_lbfgs(gradient: np.ndarray, preconditioner: Preconditioner, history: Any) -> np.ndarray:
    """Return -H @ gradient by the two-loop recursion, with the preconditioner as the initial Hessian."""
    step = -gradient
    alphas = linear_loss.run_lbfgs_first_loop(step, history)
    step = np.ascontiguousarray(preconditioner.solve(step))
    if history and not preconditioner.is_exact:  # scale the initial inverse Hessian by s'y / y'Hy
        _, y, sy = history[-1]
        step *= sy / max(np.vdot(y, preconditioner.solve(y)), 1e-300)
    linear_loss.run_lbfgs_second_loop(step, history, alphas)
    return step


def _compute_quasi_newton_step(
    objective: LogLoss, point: Iterate, preconditioner: Preconditioner, history: Any
) -> tuple[np.ndarray, float, np.ndarray | None]:
    """Return the L-BFGS or OWL-QN step, its predicted decrease, and the orthant that confines it, if any."""
    gradient = objective.compute_pseudo_gradient(point)
    step = _apply_lbfgs(gradient, preconditioner, history)
    orthant = None
    if objective.has_l1:
        orthant = np.where(point.parameters == 0, -np.sign(gradient), np.sign(point.parameters))
        step[:, :-1] *= ((point.parameters != 0) | (step * gradient < 0))[:, :-1]
    elif objective.k > 1:  # a shift of all scores changes only the penalty
        step -= step.sum(axis=0) / objective.k
    return step, -float(np.vdot(gradient, step)), orthant


def _update_history(history: Any, old: Iterate, new: Iterate, has_l1: bool) -> None:
    """Append the correction pair (s, y, s'y), if it satisfies the curvature condition s'y > 0."""
    s = new.parameters - old.parameters
    y = new.gradient - old.gradient
    if has_l1:  # coefficients that stay at 0 are not part of the smooth subproblem
        y *= (new.parameters != 0) | (s != 0)
    sy = float(np.vdot(s, y))
    if sy > 0:
        history.append((s, y, sy))


class _StoppingRule:
    """Detect convergence from the sequence of predicted decreases."""

    def __init__(self, tol: float) -> None:
        self._tol = tol
        self._min_decrease = math.inf
        self._small_step_count = 0
        self._stalled_step_count = 0

    def record_step(self, predicted_decrease: float, loss: float, is_exact: bool) -> bool:
        """Record an accepted step, and return whether to stop."""
        is_small = predicted_decrease <= self._tol * self._tol * loss
        is_progress = predicted_decrease < self._min_decrease or predicted_decrease > _ROUNDING_DECREASE * loss
        self._small_step_count = self._small_step_count + 1 if is_small else 0
        self._stalled_step_count = 0 if is_progress else self._stalled_step_count + 1
        self._min_decrease = min(predicted_decrease, self._min_decrease)
        # Only the exact Hessian predicts the remaining decrease reliably, so other steps need repeated evidence.
        required_small_steps, max_stalled_steps = (1, 3) if is_exact else (3, 20)
        return (
            self._small_step_count >= required_small_steps
            or self._stalled_step_count > max_stalled_steps
            or predicted_decrease < _NEGLIGIBLE_DECREASE * loss
        )


def minimize_log_loss(
    objective: LogLoss, start: np.ndarray, tol: float, max_iter: int, bar: Any
) -> tuple[Iterate, int, bool]:
    """Return the last iterate, the number of outer iterations, and whether the solver converged.

    It converges when the predicted decrease is at most tol**2 times the objective.
    """
    point = objective.evaluate(start)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_LBFGS_MEMORY)
    stopping_rule = _StoppingRule(tol)
    for iteration in range(1, max_iter + 1):
        bar.update()
        use_proximal = objective.has_l1 and objective.exact_cost <= max(4 * _INITIAL_BUDGET, objective.pass_count / 5)
        preconditioner = None if use_proximal else objective.build_preconditioner()
        is_exact = preconditioner is None or preconditioner.is_exact
        if is_exact:
            history.clear()
        for _ in range(1 if preconditioner is None else preconditioner.max_steps):
            if preconditioner is None:
                step, decrease = objective.compute_proximal_step(point)
                orthant = None
            else:
                step, decrease, orthant = _compute_quasi_newton_step(objective, point, preconditioner, history)
            new_point = objective.search_line(point, step, decrease, orthant) if decrease > 0 else None
            if new_point is None:
                if not history:
                    return point, iteration, abs(decrease) <= max(tol * tol, _LINE_SEARCH_RESOLUTION) * point.loss
                history.clear()  # retry with a new preconditioner and no correction pairs
                break
            _update_history(history, point, new_point, objective.has_l1)
            point = new_point
            is_separated = not objective.is_penalized and point.loss < _SEPARATED_LOSS * objective.sample.weight
            if stopping_rule.record_step(decrease, point.loss, is_exact) or is_separated:
                return point, iteration, True
    return point, max_iter, False
