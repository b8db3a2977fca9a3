"""Least squares with a ridge penalty, by the cheapest solver that conditioning allows.

Well-conditioned problems take the Cholesky factor of their moments, and the others a QR factor. Either is then
refined with residuals in twice the precision (Björck, "Numerical Methods for Least Squares Problems", 1996,
section 6.6.5). The caller must limit BLAS to one thread.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sprylearn._base.runtime.map_reduce import add_parts, merged_by
from sprylearn._base.stats.moments import Factor, Moments, accumulate, factorise, sum_deviations
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample
from sprylearn._kernels.moments import blocked_qr

_EPSILON = np.finfo(float).eps
_MAX_CHOLESKY_CONDITION = 1e9  # of the standardized moments, beyond which they are not used
_MAX_UNREFINED_CONDITION = 1e7  # beyond which their solution is refined
_MAX_DUAL_CONDITION = 1e5  # of the products of rows, whose eigenvalues then keep ten digits
_MIN_TRACE = 1e-250
_ALWAYS_REFINE_SIZE = 2000  # up to this size, refinement is cheap enough to run always
MAX_CHEAP_COLUMNS = 64  # up to this many columns, the scatter matrix is cheap for any number of rows


class LeastSquaresProblem(NamedTuple):
    sample: AnySample
    alphas: np.ndarray  # one for each target
    intercept: bool
    positive: bool


@dataclass
class LeastSquaresSolution:
    solver: str
    coefficients: np.ndarray  # (targets, columns)
    origin: np.ndarray  # of the columns and the targets
    centered_intercepts: np.ndarray  # the intercepts in coordinates relative to `origin`
    residual_squares: np.ndarray | None = None
    inverse_root: np.ndarray | None = None  # times its transpose, the inverse of the last target's penalised scatter
    null_space: np.ndarray | None = None  # a basis of the null space, as columns
    factor: Factor | None = None
    singular_values: np.ndarray | None = None
    steps: np.ndarray | None = None
    converged: bool = True


class _Inverse(NamedTuple):
    root: np.ndarray
    null_space: np.ndarray
    coefficients: np.ndarray  # (columns, targets)
    needs_refinement: bool


def compute_inverse_cholesky(scatter: np.ndarray) -> tuple[np.ndarray, float]:
    """Return K with K K' = inverse(scatter), and the equilibrated condition number. Zero columns get zero rows."""
    empty = scatter.diagonal() <= 0
    inverse_scales = 1 / np.sqrt(np.where(empty, np.inf, scatter.diagonal()))
    equilibrated = scatter * inverse_scales * inverse_scales[:, None]
    np.fill_diagonal(equilibrated, 1)
    R, failed = lapack.dpotrf(equilibrated.T)
    if failed:
        return R, math.inf
    condition = 1 / max(lapack.dpocon(R, np.abs(equilibrated).sum(axis=0).max())[0], 1e-300)
    return (lapack.dtrtri(R, overwrite_c=True)[0] * inverse_scales[:, None])[:, ~empty], condition


def _factorize_moments(moments: Moments, count: int) -> Factor:
    scales = np.sqrt(moments.squares[0])
    inverse_scales = 1 / np.where(scales > 0, scales, np.inf)
    R, pivots, rank, _ = lapack.dpstrf(moments.scatter[0] * inverse_scales * inverse_scales[:, None])
    root = np.triu(R[:rank])[:, np.argsort(pivots)] * scales
    return Factor(count, moments.weights.item(), moments.origin[0], moments.offset[0], root)


def get_scatter_root(factor: Factor, intercept: bool) -> np.ndarray:
    """Return R such that R'R is the scatter matrix: about the mean, or about 0 without an intercept."""
    return factor.root if intercept else np.vstack([factor.root, math.sqrt(factor.weight) * factor.mean])


def solve_least_squares(problem: LeastSquaresProblem, keep_factor: bool) -> LeastSquaresSolution:
    sample, d = problem.sample, problem.sample.rows.d
    if sample.width > max(sample.rows.n, MAX_CHEAP_COLUMNS):
        sample = sample.whole()  # smaller than its moments
        problem, factor = problem._replace(sample=sample), _build_row_factor(sample)
        if d > max(sample.rows.n, MAX_CHEAP_COLUMNS) and not problem.positive:
            return _solve_wide(problem, factor)
        # The model keeps this factor, so it must not be the rows themselves.
        return solve_factor(problem, factor._replace(root=np.asarray(np.linalg.qr(factor.root, "r"))), refine=True)
    if not problem.positive and (solution := _solve_moments(problem, keep_factor)):
        return solution
    return solve_factor(problem, factorise(sample), refine=True)


def _solve_moments(problem: LeastSquaresProblem, keep_factor: bool) -> LeastSquaresSolution | None:
    sample, d = problem.sample, problem.sample.rows.d
    moments = accumulate(sample, "full")
    scatter, weight = moments.scatter[0], moments.weights.item()
    if not problem.intercept:
        scatter = scatter + weight * moments.means.T * moments.means

    def invert(alpha: float, targets: np.ndarray) -> _Inverse | None:
        root, condition = compute_inverse_cholesky(scatter[:d, :d] + alpha * np.eye(d))
        if condition > _MAX_CHOLESKY_CONDITION:
            return None
        projected = root.T @ scatter[:d, d + targets]
        totals = scatter.diagonal()[d + targets]
        squares[targets] = totals - np.square(projected).sum(axis=0)
        cancelled = not alpha and (squares[targets] < 1e-8 * totals).any()
        null_space = np.eye(d)[:, ~root.any(axis=1)]
        return _Inverse(root, null_space, root @ projected, condition > _MAX_UNREFINED_CONDITION or cancelled)

    squares = np.zeros(sample.width - d)
    solution = _solve_each_alpha(
        problem, "cholesky", moments.origin[0], moments.offset[0], invert, squares, refine=True
    )
    if solution and keep_factor:
        solution.factor = _factorize_moments(moments, sample.rows.n)
    return solution


def solve_factor(problem: LeastSquaresProblem, factor: Factor, refine: bool) -> LeastSquaresSolution:
    """Only refinement reads the sample, so without it the factor may hold earlier batches too."""
    d, root = problem.sample.rows.d, get_scatter_root(factor, problem.intercept)
    norms = np.sqrt(np.einsum("ij,ij->j", root[:, :d], root[:, :d]))
    raw_norms = np.hypot(norms, math.sqrt(factor.weight) * factor.mean[:d])

    def invert(alpha: float, targets: np.ndarray) -> _Inverse:
        # In units of each column's rounding, in the data and in the factorization, a singular value below 1 is noise.
        precision = _EPSILON if alpha else np.finfo(problem.sample.dtype).eps
        rounding_error = precision / 2 * raw_norms * (norms > 0)
        rounding_error += _EPSILON * (16 + math.sqrt(factor.rows + d)) * np.sqrt(norms * norms + alpha)
        rounding_error[rounding_error == 0] = 1
        A = np.vstack([root[:, :d], math.sqrt(alpha) * np.eye(d)]) if alpha or len(root) < d else root[:, :d]
        B = np.pad(root[:, d + targets], ((0, len(A) - len(root)), (0, 0)))
        inverse = _solve_nonnegative(A, B) if problem.positive else _solve_by_pseudoinverse(A, B, rounding_error)
        squares[targets] = np.square(root[:, d + targets] - root[:, :d] @ inverse.coefficients).sum(axis=0)
        return inverse

    squares = np.zeros(len(factor.origin) - d)
    solution = _solve_each_alpha(
        problem, "qr", factor.origin, factor.offset, invert, squares, refine and not problem.positive
    )
    assert solution
    solution.factor = factor
    return solution


def _solve_nonnegative(A: np.ndarray, B: np.ndarray) -> _Inverse:
    from scipy.optimize import nnls

    scales = np.linalg.norm(A, axis=0)
    scales[scales == 0] = 1
    result = [nnls(A / scales, b / (size := np.linalg.norm(b) or 1), maxiter=30 * len(scales))[0] * size for b in B.T]
    return _Inverse(np.empty((len(scales), 0)), np.eye(len(scales)), (result / scales).T, False)


def _estimate_svd_error(values: np.ndarray, d: int) -> float:
    """Return a bound on the computed value of a zero singular value, in a matrix of d columns."""
    return values[0] * _EPSILON * (32 + math.sqrt(d))


def _solve_by_pseudoinverse(A: np.ndarray, B: np.ndarray, rounding_error: np.ndarray) -> _Inverse:
    left, values, right = np.linalg.svd(A / rounding_error, full_matrices=False)
    rank = np.count_nonzero(values > max(1, _estimate_svd_error(values, len(rounding_error))))
    root = right[:rank].T / values[:rank] / rounding_error[:, None]
    null_space = np.where(np.abs(right[rank:]) > 1e-9, right[rank:], 0).T / rounding_error[:, None]
    if 0 < rank < len(values):
        # Take the minimum-norm solution, unless the scales are so uneven that projecting would degrade the fit.
        basis = np.linalg.qr(null_space)[0]
        change = basis @ (basis.T @ root)
        if np.abs(A @ change).max() < max(1e-7, 10 * values[rank] / values[rank - 1]):
            root = root - change
    needs_refinement = rank > 0 and values[0] > math.sqrt(_MAX_UNREFINED_CONDITION) * values[rank - 1]
    return _Inverse(root, null_space, root @ (left[:, :rank].T @ B), bool(needs_refinement))


def _solve_each_alpha(
    problem: LeastSquaresProblem,
    solver: str,
    origin: np.ndarray,
    offset: np.ndarray,
    invert: Callable[[float, np.ndarray], _Inverse | None],
    squares: np.ndarray,
    refine: bool,
) -> LeastSquaresSolution | None:
    """Solve for each distinct penalty. `invert` also fills in its targets' residual `squares`."""
    rows, t = problem.sample.rows, len(problem.alphas)
    if not problem.intercept:
        origin = offset = np.zeros_like(origin)
    solution = LeastSquaresSolution(solver, np.empty((t, rows.d)), origin, np.empty(t), squares)
    for alpha in sorted(set(problem.alphas.tolist())):
        targets = np.flatnonzero(problem.alphas == alpha)
        if (inverse := invert(alpha, targets)) is None:
            return None
        solution.inverse_root, solution.null_space = inverse.root, inverse.null_space
        solution.coefficients[targets] = inverse.coefficients.T
        solution.centered_intercepts[targets] = offset[rows.d + targets] - offset[: rows.d] @ inverse.coefficients
        if refine and (inverse.needs_refinement or (not alpha and rows.n * rows.d * t <= _ALWAYS_REFINE_SIZE)):
            for j in targets.tolist():
                squares[j] = _refine_solution(problem, solution, j, inverse.root, offset[: rows.d])
    return solution


@merged_by(add_parts)
def _correlate_residuals(sample: Sample, j: int, origin: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, float]:
    sample = replace(sample, targets=np.ascontiguousarray(np.asarray(sample.targets)[:, j : j + 1]))
    result = (
        blocked_qr.correlate_residuals(rows, target, weights, origin, point, threads)
        for rows, target, weights, _, threads in sample.pieces(8 * sample.rows.d + 50)
    )
    return reduce(add_parts, result)


def _refine_solution(
    problem: LeastSquaresProblem, solution: LeastSquaresSolution, j: int, root: np.ndarray, offset: np.ndarray
) -> float:
    """Iteratively refine target j's solution while the corrections shrink. Return its residual sum of squares."""
    d, coef, last_norm_sq = len(offset), solution.coefficients[j], math.inf
    origin = np.append(solution.origin[:d], [solution.origin[d + j], 0])
    for _ in range(6):
        sums, squares = _correlate_residuals(
            problem.sample, j, origin, np.append(coef, [-1, solution.centered_intercepts[j]])
        )
        whitened = root.T @ (sums[:d] - offset * sums[-1] - problem.alphas[j] * coef)
        if not whitened @ whitened < last_norm_sq / 4:
            break
        step, last_norm_sq = root @ whitened, whitened @ whitened
        coef += step
        solution.centered_intercepts[j] += problem.intercept * sums[-1] / problem.sample.weight - offset @ step
        if (np.abs(step) <= 1e-6 * np.abs(coef)).all() and last_norm_sq <= 1e-10 * squares:
            break
    return squares


def _build_row_factor(sample: Sample) -> Factor:
    """Use the centered rows as the scatter matrix's square root, which is smallest if rows are fewer than columns."""
    sample.check()
    root = np.hstack([sample.X.toarray() if sample.rows.is_sparse else sample.X, np.asarray(sample.targets)])
    moments = accumulate(Sample(root, sample.weights, n_jobs=sample.n_jobs), "diagonal")
    root -= moments.origin
    root -= moments.offset
    if sample.weights is not None:
        root *= np.sqrt(sample.weights)[:, None]
    return Factor(len(root), sample.weight, moments.origin[0], moments.offset[0], root)


def _solve_wide(problem: LeastSquaresProblem, factor: Factor) -> LeastSquaresSolution:
    """Solve the dual problem, which factorizes XX' instead of X'X."""
    sample, d = problem.sample, problem.sample.rows.d
    root = get_scatter_root(factor, problem.intercept)
    A, B, solver, values, singular = root[:, :d], root[:, d:], "cholesky", None, None
    coefficients = np.empty((B.shape[1], d))
    products = sum_deviations(Sample(A.T.copy(), n_jobs=sample.n_jobs), np.zeros((1, len(A))), "full")[2][0]
    for alpha in sorted(set(problem.alphas.tolist())):
        targets = problem.alphas == alpha
        inverse, condition = compute_inverse_cholesky(products + alpha * np.eye(len(A))) if alpha else (A, math.inf)
        if condition < _MAX_UNREFINED_CONDITION:
            coefficients[targets] = (B[:, targets].T @ inverse) @ inverse.T @ A
            continue
        if not alpha and (result := _solve_independent_rows(problem, products, A, B[:, targets])):
            coefficients[targets], singular, solver = *result, "svd"
            continue
        if values is None:
            right, values, left = np.linalg.svd(A.T, full_matrices=False)
            values[values < _estimate_svd_error(values, d)] = 0
            singular = values
        filter_factors = values / np.where(values > 0, values * values + alpha, 1)
        coefficients[targets], solver = ((left @ B[:, targets]).T * filter_factors) @ right.T, "svd"
    origin, offset = factor.origin * problem.intercept, factor.offset * problem.intercept
    return LeastSquaresSolution(
        solver, coefficients, origin, offset[d:] - coefficients @ offset[:d], singular_values=singular
    )


def _solve_independent_rows(
    problem: LeastSquaresProblem, products: np.ndarray, A: np.ndarray, B: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the minimum-norm interpolant and the singular values, or None unless the rows' rank is clearly n - 1."""
    sample = problem.sample.whole()
    if len(A) < 2 or not _MIN_TRACE < products.trace() < math.inf:
        return None
    # The centered rows sum to 0 under these weights. A rank-one term in that direction makes XX' definite.
    null_vector = np.zeros(len(A))
    null_vector[: sample.rows.n] = np.sqrt((1 if sample.weights is None else sample.weights) / sample.weight)
    squares = np.linalg.eigvalsh(products)[::-1]
    if not squares[-2] > squares[0] / _MAX_DUAL_CONDITION:
        return None
    squares[-1] = 0
    inverse, _ = compute_inverse_cholesky(products + squares[0] * np.outer(null_vector, null_vector))
    coef = (B.T @ inverse) @ inverse.T @ A
    coef += ((B.T - coef @ A.T) @ inverse) @ inverse.T @ A  # one step of iterative refinement
    return coef, np.sqrt(squares)
