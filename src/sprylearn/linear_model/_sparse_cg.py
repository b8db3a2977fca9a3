"""Passes over the rows for the iterative solvers, and conjugate gradients for large sparse least squares."""

from dataclasses import replace

import numpy as np

from sprylearn._base.runtime.map_reduce import merged_by
from sprylearn._base.stats.moments import Moments, accumulate
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample
from sprylearn._kernels.linear import linear_loss
from sprylearn.linear_model._least_squares import LeastSquaresProblem, LeastSquaresSolution


def estimate_pass_cycles(sample: AnySample, k: int) -> float:
    """Estimate the cycles per row of a pass with k scores."""
    return sample.rows.row_size * (4 if sample.rows.is_sparse else 1.5) * (1 + k / 4) + 30 * k


def compute_loss_and_gradient(
    sample: Sample, origin: np.ndarray, parameters: np.ndarray, probabilities: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """`linear_loss.compute_loss_and_gradient` for a whole sample."""
    loss, gradient, start = 0.0, None, 0
    for rows, target, weights, codes, threads in sample.pieces(estimate_pass_cycles(sample, len(parameters))):
        out = None if probabilities is None else probabilities[start:]
        chunk_loss, chunk_gradient = linear_loss.compute_loss_and_gradient(
            rows, target, weights, codes, origin, parameters, out, threads
        )
        loss, gradient, start = (
            loss + chunk_loss,
            chunk_gradient if gradient is None else gradient + chunk_gradient,
            start + rows.n,
        )
    assert gradient is not None
    return loss, gradient


@merged_by(lambda initial_rho, second: (initial_rho[0].merge(second[0]), initial_rho[1] + second[1]))
def _accumulate_moments_and_target_sums(sample: Sample) -> tuple[Moments, np.ndarray]:
    targets = np.asarray(sample.targets)
    sums = (targets if sample.weights is None else targets * sample.weights[:, None]).sum(axis=0)
    return accumulate(replace(sample, targets=None), "diagonal"), sums


@merged_by(np.add)
def _compute_gradient(sample: Sample, origin: np.ndarray, coef: np.ndarray, j: int | None, center: float) -> np.ndarray:
    """Return the gradient of the squared error from target j minus `center`, or from zeros if j is None."""
    targets = None if j is None else np.asarray(sample.targets)[:, [j]] - center
    return compute_loss_and_gradient(replace(sample, targets=targets), origin, coef[None])[1][0]


def solve_sparse_cg(problem: LeastSquaresProblem, tol: float, max_iter: int) -> LeastSquaresSolution:
    """Solve by conjugate gradients with a Jacobi preconditioner, centering the sparse columns implicitly.

    The last ten decreases of the objective estimate the remaining error (Hestenes and Stiefel, 1952). A target has
    converged when both that error and the gradient are within `tol` of their initial values.
    """
    sample = problem.sample.kept()
    (moments, target_sums), d = _accumulate_moments_and_target_sums(sample), sample.rows.d
    means = moments.means[0] * problem.intercept
    centers = target_sums / sample.weight * problem.intercept
    squares = moments.scatter[0] + (not problem.intercept) * sample.weight * moments.means[0] ** 2
    coefficients, steps = np.zeros((len(centers), d + 1)), np.zeros(len(centers), np.int64)
    converged = True
    for j, (coef, alpha) in enumerate(zip(coefficients, problem.alphas, strict=True)):
        preconditioner = np.append(1 / np.where(squares > 0, squares + alpha, np.inf), 0)
        residual = -_compute_gradient(sample, means, coef, j, centers[j])
        direction = preconditioner * residual
        initial_rho = rho = residual @ direction
        decreases: list[float] = []
        while rho > 1e-30 * initial_rho and (
            rho > tol**2 * initial_rho or sum(decreases[-10:]) > tol**2 * sum(decreases)
        ):
            if len(decreases) == max_iter:
                converged = False
                break
            product = _compute_gradient(sample, means, direction, None, 0.0) + alpha * direction
            step_size = rho / (direction @ product)
            coef += step_size * direction
            residual -= step_size * product
            decreases.append(step_size * rho)
            rho, previous_rho = residual @ (preconditioner * residual), rho
            direction = preconditioner * residual + rho / previous_rho * direction
        steps[j] = len(decreases)
    origin = np.append(means, centers)
    return LeastSquaresSolution(
        "sparse_cg", coefficients[:, :d], origin, np.zeros(len(centers)), steps=steps, converged=converged
    )
