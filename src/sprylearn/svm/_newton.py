"""Newton solvers for the primal problem of a binary linear SVM.

With slack = 1 - y * (x @ w), both losses give the L2-penalized objective the gradient w - X'(y * dual), where

    dual = clip(multiplier + sigma * slack, 0, upper).

For the squared hinge, multiplier = 0, sigma = 2C and upper = inf (Keerthi and DeCoste, 2005). For the hinge, upper = C
and the solver runs the augmented Lagrangian method of Yan and Li, "An efficient augmented Lagrangian method for support
vector machine" (2020): each outer iteration sets the multipliers to the duals and raises the penalty parameter sigma.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._kernels.common.matrix_view import Rows
from sprylearn._kernels.linear import linear_loss
from sprylearn._kernels.svm import newton_step

_SIGMA_GROWTH = 4.0  # per outer iteration of the augmented Lagrangian method
_MAX_SIGMA_GROWTH = 1e7  # in total, because the Hessian's condition number grows with sigma
_MIN_KKT_TOLERANCE = 1e-11  # smaller violations are rounding error
_INNER_TOLERANCE_RATIO = 0.1  # an inner problem is solved to this fraction of the outer KKT violation
_NEGLIGIBLE_DECREASE = 1e-10  # relative to the objective; a stall below it counts as convergence
# A predicted decrease that stops shrinking counts as a stall below this fraction of the objective. Truncated conjugate
# gradients progress unevenly, so their threshold is far lower.
_CHOLESKY_STALL_THRESHOLD = 1e-6
_CG_STALL_THRESHOLD = 1e-24
_MAX_CG_ITERATIONS = 500
_TRUNCATED_CG_TOLERANCE = 1e-2  # on the squared residual norm, relative to its initial value
_REFINEMENT_CG_TOLERANCE = 1e-8
_MIN_STEP_SIZE = 1e-12
_MAX_REMAINDER_RATIO = 0.99  # Armijo's condition with the constant 0.01
_MAX_ACTIVE_SET_SOLVES = 30
_SWEEPS_PER_SOLVE = 15  # of coordinate descent, which cost about as much as one solve
_SCALED_DIAGONAL = 1e11  # the identity that `factorize_shifted` adds is then a relative ridge of 1e-11
_MIN_INCREMENTAL_VALUES = 5000  # for fewer values, recomputing X'WX costs less than finding the changed rows


class LinearSolution(NamedTuple):
    weights: np.ndarray  # the last is that of the bias column
    iterations: int
    converged: bool


class DesignMatrix:
    """The design matrix, X with a last column equal to `bias`, and its products."""

    def __init__(self, rows: Rows, bias: float, n_jobs: int | None) -> None:
        self.rows, self.bias, self.n_jobs = rows, bias, n_jobs
        self._threads = thread_count(n_jobs, rows.n * (rows.row_size + 10) / 2)

    def matvec(self, weights: np.ndarray) -> np.ndarray:
        """Return X @ weights."""
        return newton_step.compute_scores(self.rows, weights, weights[-1:] * self.bias, self._threads).ravel()

    def rmatvec(self, factors: np.ndarray) -> np.ndarray:
        """Return X.T @ factors."""
        ids = (factors != 0).nonzero()[0]
        return newton_step.sum_rows(self.rows, self.bias, ids, factors[ids], self._threads)

    def add_weighted_gram(self, total: np.ndarray, factors: np.ndarray) -> None:
        """Add X.T @ diag(factors) @ X to the lower triangle of `total`."""
        ids = (factors != 0).nonzero()[0]
        row_cycles = (self.rows.row_size + 16) ** 2 / (2 if self.rows.is_sparse else 12)
        threads = thread_count(self.n_jobs, len(ids) * row_cycles)
        # The slices fix the order of summation, so they must not depend on the thread count.
        for start, stop in slices(len(ids), row_cycles, 2):
            total += newton_step.sum_outer_products(
                self.rows, self.bias, ids[start:stop], factors[ids[start:stop]], threads
            )


class Hessian:
    """The generalized Hessian I + X'WX, where W is sigma for the samples whose dual is strictly within its bounds.

    If `explicit`, X'WX is stored and updated incrementally. Otherwise systems are solved by conjugate gradients.
    """

    def __init__(self, design: DesignMatrix, explicit: bool) -> None:
        size = design.rows.d + 1
        self.stall_threshold = _CHOLESKY_STALL_THRESHOLD if explicit else _CG_STALL_THRESHOLD
        self._design = design
        self._gram: np.ndarray | None = np.zeros((size, size)) if explicit else None
        self._row_weights = np.zeros(design.rows.n)
        # The X'WX with the most nonzero weights, which is close to the first Hessian of the next one-vs-rest problem.
        self._densest: Any = self._row_weights, self._gram
        self._densest_count = 0

    def _update_gram(self, last_gram: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        """Return X'WX, starting from whichever of the last matrix, the densest and zero differs in the fewest rows."""
        nonzero_count = int(np.count_nonzero(row_weights != 0))
        if nonzero_count * len(last_gram) < _MIN_INCREMENTAL_VALUES:
            gram = np.zeros(last_gram.shape)
            self._design.add_weighted_gram(gram, row_weights)
            return gram

        base_weights, base_gram = self._row_weights, last_gram
        changed_count = np.count_nonzero(row_weights != base_weights)
        densest_changed_count = np.count_nonzero(row_weights != self._densest[0])
        if densest_changed_count < changed_count:
            base_weights, base_gram = self._densest
            changed_count = densest_changed_count
        if changed_count < nonzero_count:
            gram = base_gram.copy()
        else:
            base_weights, gram = np.zeros(len(row_weights)), np.zeros(base_gram.shape)
        self._design.add_weighted_gram(gram, row_weights - base_weights)

        self._row_weights, self._gram = row_weights, gram
        if nonzero_count > self._densest_count:
            self._densest = row_weights, gram
            self._densest_count = nonzero_count
        return gram

    def compute_gram(self, row_weights: np.ndarray) -> np.ndarray:
        """Return both triangles of X'WX."""
        assert self._gram is not None
        lower = self._update_gram(self._gram, row_weights)
        return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)

    def solve(self, row_weights: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """Solve (I + X'WX) @ x = vector."""
        design = self._design

        def apply_hessian(direction: np.ndarray) -> np.ndarray:
            return direction + design.rmatvec(row_weights * design.matvec(direction))

        if self._gram is None:
            return _run_conjugate_gradient(apply_hessian, np.copy, vector, _TRUNCATED_CG_TOLERANCE)
        factor = self._update_gram(self._gram, row_weights).copy()
        if newton_step.factorize_shifted(factor):
            return newton_step.solve_factorized(factor, vector)
        # X'WX squares the condition number of X. Use its inaccurate factor only to precondition products with X.
        precondition = partial(newton_step.solve_factorized, factor)
        return _run_conjugate_gradient(apply_hessian, precondition, vector, _REFINEMENT_CG_TOLERANCE)


def _run_conjugate_gradient(
    multiply: Callable[[Any], np.ndarray], precondition: Callable[[Any], np.ndarray], vector: np.ndarray, tol: float
) -> np.ndarray:
    """Solve A @ x = vector, until rho, the preconditioned squared residual norm, has fallen by the factor `tol`."""
    solution = np.zeros(len(vector))
    residual = vector
    direction = precondition(vector)
    rho = initial_rho = newton_step.inner_product(residual, direction)
    for _ in range(min(_MAX_CG_ITERATIONS, 2 * len(vector))):
        if not rho > tol * initial_rho:
            break
        product = multiply(direction)
        curvature = newton_step.inner_product(direction, product)
        if not curvature > 0:
            break
        step_size = rho / curvature
        solution += step_size * direction
        residual = residual - step_size * product
        preconditioned = precondition(residual)
        previous_rho = rho
        rho = newton_step.inner_product(residual, preconditioned)
        direction = preconditioned + rho / previous_rho * direction
    return solution


def _compute_gradient(
    design: DesignMatrix, signs: np.ndarray, weights: np.ndarray, unclipped_duals: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dual coefficients and the gradient of the objective."""
    duals = np.minimum(np.maximum(unclipped_duals, 0), upper)
    return duals, weights - design.rmatvec(duals * signs)


def _compute_hinge_violation(duals: np.ndarray, slacks: np.ndarray, costs: np.ndarray) -> float:
    """Return the maximal KKT violation. At the optimum, dual / C is 1 if slack > 0, and 0 if slack < 0."""
    fractions = np.divide(duals, costs, out=np.zeros(len(costs)), where=costs > 0)
    violations = np.abs(np.clip(fractions + slacks, 0, 1) - fractions)
    return violations.max(where=costs > 0, initial=0)


def minimize_l2_newton(
    design: DesignMatrix,
    hessian: Hessian,
    signs: np.ndarray,
    costs: np.ndarray,
    hinge: bool,
    tol: float,
    max_steps: int,
    bar: Any,
    start: tuple[np.ndarray, np.ndarray] | None = None,
) -> LinearSolution:
    """Minimize |w|^2 / 2 + sum(costs * loss(signs * (X @ w))), optionally from the weights and duals in `start`.

    The objective is 1-strongly convex, so |gradient| <= tol * |w| implies |w - optimum| <= tol * |w|.
    """
    weights = np.zeros(design.rows.d + 1) if start is None else start[0]
    slacks = np.ones(len(signs)) if start is None else 1 - signs * design.matvec(weights)
    multipliers: Any = start[1] if start and hinge else 0.0
    upper = costs if hinge else np.full(len(costs), np.inf)
    sigma = 2 * costs
    sigma_growth = 1.0
    kkt_tolerance = max(tol, _MIN_KKT_TOLERANCE)
    last_decrease = np.inf
    last_row_weights = np.empty(0)
    stalled = False
    steps = 0
    while True:
        unclipped_duals = multipliers + sigma * slacks if hinge else sigma * slacks
        duals, gradient = _compute_gradient(design, signs, weights, unclipped_duals, upper)
        gradient_norm_sq = newton_step.inner_product(gradient, gradient)
        weight_norm_sq = newton_step.inner_product(weights, weights)
        objective_scale = weight_norm_sq + duals.sum()
        stalled_at_optimum = stalled and last_decrease <= _NEGLIGIBLE_DECREASE * objective_scale
        converged = gradient_norm_sq <= tol**2 * weight_norm_sq or stalled_at_optimum

        if hinge:
            violation = _compute_hinge_violation(duals, slacks, costs)
            is_accurate = gradient_norm_sq <= (_INNER_TOLERANCE_RATIO * violation) ** 2 * weight_norm_sq
            inner_finished = steps > 0 and (converged or stalled or is_accurate)
            if inner_finished and violation > kkt_tolerance:  # start the next outer iteration
                multipliers = duals
                if sigma_growth < _MAX_SIGMA_GROWTH:
                    sigma = sigma * _SIGMA_GROWTH
                    sigma_growth *= _SIGMA_GROWTH
                last_decrease = np.inf
                stalled = False
                unclipped_duals = multipliers + sigma * slacks
                duals, gradient = _compute_gradient(design, signs, weights, unclipped_duals, upper)
            converged = converged and violation <= kkt_tolerance
        if converged or stalled or steps >= max_steps or not np.isfinite(gradient_norm_sq):
            return LinearSolution(weights, steps, converged)

        row_weights = sigma * ((unclipped_duals > 0) & (unclipped_duals < upper))
        direction = -hessian.solve(row_weights, gradient)
        predicted_decrease = -newton_step.inner_product(gradient, direction)
        if predicted_decrease > 0:
            # A Newton step is exact on one quadratic piece. If the piece is unchanged and the predicted decrease has
            # not shrunk, only rounding error remains.
            is_stagnant = last_decrease / 2 < predicted_decrease < hessian.stall_threshold * objective_scale
            stalled = is_stagnant and np.array_equal(row_weights, last_row_weights)

            rates = signs * design.matvec(direction)  # of the margins along the direction
            penalty_slope = newton_step.inner_product(weights, direction)
            penalty_curvature = newton_step.inner_product(direction, direction)
            step_size = newton_step.find_step_size(
                unclipped_duals, sigma, upper, rates, penalty_slope, penalty_curvature
            )
            weights = weights + step_size * direction
            slacks = slacks - step_size * rates
        else:
            stalled = True
        last_decrease, last_row_weights = predicted_decrease, row_weights
        steps += 1
        bar.update()


def compute_l1_violations(weights: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Return each weight's violation of the L1 optimality conditions. It is negative if 0 is strictly optimal."""
    return np.where(weights == 0, np.abs(gradient) - 1, np.abs(gradient + np.sign(weights)))


def _minimize_l1_quadratic(hessian: np.ndarray, gradient: np.ndarray, weights: np.ndarray, tol: float) -> np.ndarray:
    """Minimize a quadratic plus |weights|_1, updating `weights` and the quadratic's `gradient` in place.

    Coordinate descent finds the signs. A linear solve on the nonzero weights then handles ill-conditioning.
    """
    penalties = np.ones(len(weights))
    for _ in range(_MAX_ACTIVE_SET_SOLVES):
        linear_loss.run_coordinate_descent(hessian, gradient, weights, penalties, _SWEEPS_PER_SOLVE, 1e-12)
        if not compute_l1_violations(weights, gradient).max() > tol:
            break
        active = np.flatnonzero(weights)
        if not len(active):
            break
        active_rows = hessian[active]
        scales = np.sqrt(_SCALED_DIAGONAL / active_rows[np.arange(len(active)), active])
        factor = active_rows.take(active, axis=1) * scales * scales[:, None]
        if not newton_step.factorize_shifted(factor):
            continue
        values = weights[active]
        step = -scales * newton_step.solve_factorized(factor, scales * (gradient[active] + np.sign(values)))
        # Truncate the step where the first weight would change sign, and set that weight to exactly 0.
        zero_crossings = np.divide(-values, step, out=np.full(len(active), np.inf), where=step * values < 0)
        step_size = min(zero_crossings.min(), 1)
        step = np.where(zero_crossings <= step_size, -values, step_size * step)
        weights[active] += step
        gradient += np.einsum("i,ij->j", step, active_rows)
    return weights


def minimize_l1_proximal_newton(
    design: DesignMatrix,
    hessian: Hessian,
    signs: np.ndarray,
    costs: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
    max_steps: int,
    bar: Any,
) -> LinearSolution:
    """Minimize |w|_1 + sum(costs * squared hinge), starting from `weights`, until no violation exceeds `tolerance`."""
    slacks = 1 - signs * design.matvec(weights)
    sigma = 2 * costs
    steps = 0
    while True:
        hinges = np.maximum(slacks, 0)
        duals = sigma * hinges
        gradient = -design.rmatvec(duals * signs)
        violation = compute_l1_violations(weights, gradient).max()
        if not tolerance < violation < np.inf or steps >= max_steps:
            return LinearSolution(weights, steps, bool(violation <= tolerance))

        gram = hessian.compute_gram(sigma * (slacks > 0))
        inner_tolerance = max(violation / 100, tolerance / 2)
        minimizer = _minimize_l1_quadratic(gram, gradient.copy(), weights.copy(), inner_tolerance)
        direction = minimizer - weights
        predicted_decrease = (
            -newton_step.inner_product(gradient, direction) - (np.abs(minimizer) - np.abs(weights)).sum()
        )

        rates = signs * design.matvec(direction)
        step_size = 1.0
        while predicted_decrease > 0 and step_size > _MIN_STEP_SIZE:
            new_slacks = slacks - step_size * rates
            # The loss's change beyond its linear term is computed directly, as a difference of two losses would cancel.
            stays_positive = (slacks > 0) & (new_slacks > 0)
            hinge_changes = np.where(stays_positive, -step_size * rates, np.maximum(new_slacks, 0) - hinges)
            remainder = newton_step.inner_product(costs * hinge_changes, hinge_changes)
            remainder += newton_step.inner_product(duals, hinge_changes + step_size * rates)
            if remainder <= _MAX_REMAINDER_RATIO * step_size * predicted_decrease:
                break
            step_size /= 2
        else:
            return LinearSolution(weights, steps, False)
        weights = minimizer if step_size == 1 else weights + step_size * direction  # the former keeps exact zeros
        slacks = new_slacks
        steps += 1
        bar.update()
