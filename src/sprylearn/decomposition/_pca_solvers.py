"""Principal axes by the fastest solver that is accurate for the requested components.

Products of the rows or columns square the condition number, so each solver checks whether a requested variance is below
`WEAK_EIGENVALUE_RATIO` times the largest, and if so recomputes it from the data.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.stats.moments import Moments, accumulate, factorise
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample
from sprylearn.decomposition import _reductions
from sprylearn.decomposition._lanczos import WEAK_EIGENVALUE_RATIO, LanczosSolver

MAX_FULL_SOLVE_WIDTH = 256  # columns, up to which every axis is found, so that `partial_fit` can go on from a fit
_ZERO_SPREAD_RATIO = 1e-12  # of the spreads of the columns that make up an axis


class ComponentRequest(NamedTuple):
    n_components: int | None  # or None if it depends on the eigenvalues
    choose_count: Callable[[np.ndarray], int]  # from all of them
    lanczos: LanczosSolver
    needs_full_accuracy: bool = False  # `choose_count` needs the weak ones too


class Axes(NamedTuple):
    squares: np.ndarray  # the leading eigenvalues of the scatter, of which there may be more than requested
    vectors: np.ndarray  # as rows
    rest: float = 0  # the sum of the other eigenvalues


def compute_principal_axes(sample: AnySample, request: ComponentRequest) -> tuple[Moments, Axes]:
    """The moments give the mean and the squares of each column. Only wide samples are read other than by passes."""
    n, d = sample.rows.n, sample.width
    iterates = _is_lanczos_faster(sample, request)
    if n >= d and not iterates:
        if result := _solve_in_float32(sample, request):
            return result
        moments = _reductions.compute_pooled_moments(sample)
        with serial_blas():
            return moments, _solve_from_scatter(
                moments.scatter[0], request, partial(_compute_accurate_factor, sample, moments)
            )
    sample = sample.kept() if iterates else sample.whole()
    moments = accumulate(sample, "diagonal")
    if moments.weights.min() < sample.rows.n:  # those sums leave NaN out, and have checked any weighted rows
        sample.check()
    with serial_blas():
        solver = _solve_by_lanczos if iterates else _solve_by_gram
        return moments, solver(sample, moments.means[0], moments.squares[0], request)


def _solve_in_float32(sample: AnySample, request: ComponentRequest) -> tuple[Moments, Axes] | None:
    """The axes of dense float32 rows from products in float32, if those give each requested variance to about 1e-6.

    A product errs in proportion to the spreads of its columns, so an axis is accurate unless they nearly cancel in it.
    """
    n, d = sample.rows.n, sample.width
    if sample.dtype != np.float32 or sample.rows.is_sparse or request.needs_full_accuracy or d < 24 or n * d * d < 2e6:
        return None
    moments = _reductions.compute_float32_moments(sample)
    column_squares = moments.squares[0]
    if not (np.isfinite(moments.scatter).all() and column_squares.max() > 1e-15 * n):  # near the limits of float32
        return None
    with serial_blas():
        squares, vectors, rest = axes = _solve_from_scatter(moments.scatter[0], request, lambda: np.zeros((1, d)))
    count = request.choose_count(squares)
    kept, left = squares[:count], squares[count:].sum() + rest
    sizes = np.einsum("ij,ij,j->i", vectors[:count], vectors[:count], column_squares)
    is_accurate = (
        squares[0] > 0 and (kept >= 0.02 * sizes).all() and (count == d or left >= 0.005 * column_squares.sum())
    )
    return (moments, axes) if is_accurate else None


def compute_axes_from_factor(root: np.ndarray, request: ComponentRequest, n_jobs: int | None) -> Axes:
    """The axes of the scatter root' root."""
    with serial_blas():
        if min(root.shape) <= 32 and root.shape[1] <= MAX_FULL_SOLVE_WIDTH:
            return _solve_by_svd(root)
        if len(root) >= root.shape[1]:
            return _solve_from_scatter(root.T @ root, request, lambda: root)
        sample = Sample(np.ascontiguousarray(root), n_jobs=n_jobs)
        solver = _solve_by_lanczos if _is_lanczos_faster(sample, request) else _solve_by_gram
        return solver(sample, np.zeros(sample.width), np.einsum("ij,ij->j", root, root), request)


def _is_lanczos_faster(sample: AnySample, request: ComponentRequest) -> bool:
    n, d, count = sample.rows.n, sample.width, request.n_components
    side = min(n, d)
    if not count or side <= 2 * MAX_FULL_SOLVE_WIDTH or 8 * count + 4 * request.lanczos.block > side:
        return False
    # Rough cycles. Passes are counted for variances that fall off slowly.
    stored, passes = n * sample.rows.row_size, request.lanczos.passes or 14 + count / 2
    if sample.rows.is_sparse:
        one_pass, products = 8.0 * stored, min(n * d * side / 14, 20 * stored * stored / max(n, d))
    else:
        one_pass, products = 3.5 * stored, n * d * side / 14
    return passes * (one_pass + d * 16 * (count + 30)) < products + side**2 * min(side / 3, 30 * passes)


def _solve_by_lanczos(
    sample: AnySample, mean: np.ndarray, column_squares: np.ndarray, request: ComponentRequest
) -> Axes:
    assert request.n_components
    operator = partial(_reductions.scatter_times, sample, mean)
    squares, vectors = request.lanczos.find_leading_eigenpairs(operator, sample.width, request.n_components)
    return _add_residual_variance(sample, mean, column_squares, squares, vectors)


def _add_residual_variance(
    sample: AnySample, mean: np.ndarray, column_squares: np.ndarray, squares: np.ndarray, vectors: np.ndarray
) -> Axes:
    rest = column_squares.sum() - squares.sum()
    if rest < WEAK_EIGENVALUE_RATIO * squares[0]:
        rest = _reductions.compute_residual_squares(sample, mean, vectors)
    return Axes(_zero_rounding_eigenvalues(squares, vectors, column_squares), vectors, rest)


def compute_eigenpairs(matrix: np.ndarray, count: int | None, lanczos: LanczosSolver) -> tuple[np.ndarray, np.ndarray]:
    """At least `count` leading eigenvalues of a positive semi-definite matrix, or all, and their vectors as rows."""
    size = len(matrix)
    if count and size > (600 if lanczos.initial_vectors is None else 200) + 16 * count + 4 * lanczos.block:
        return replace(lanczos, stride=3).find_leading_eigenpairs(lambda vectors: vectors @ matrix, size, count)
    if count and size > 24 + 6 * count:
        values, vectors = linalg.eigh(matrix, subset_by_index=(size - count, size - 1), check_finite=False)
        if len(values) == count:  # LAPACK may return fewer from among equal values
            return values[::-1].clip(0), vectors.T[::-1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1].clip(0), vectors.T[::-1]


def _compute_checked_eigenpairs(matrix: np.ndarray, request: ComponentRequest) -> tuple[np.ndarray, np.ndarray, bool]:
    """Leading eigenvalues and vectors, and whether they and the sum of the rest are accurate. If not, all are."""
    values, vectors = compute_eigenpairs(matrix, request.n_components, request.lanczos)
    count = len(values) if request.needs_full_accuracy else min(request.choose_count(values), len(values))
    min_eigenvalue = values[count - 1] if count else values[0]
    rest = matrix.trace() - values[:count].sum() if count < len(matrix) else min_eigenvalue
    is_accurate = bool(min(min_eigenvalue, rest) > WEAK_EIGENVALUE_RATIO * values[0])
    if not is_accurate and len(values) < len(matrix):
        values, vectors = compute_eigenpairs(matrix, None, request.lanczos)
    return values, vectors, is_accurate


def _solve_from_scatter(
    scatter: np.ndarray, request: ComponentRequest, compute_accurate_factor: Callable[[], np.ndarray]
) -> Axes:
    d, varies = len(scatter), scatter.diagonal() > 0
    varying_count = np.count_nonzero(varies)
    if not varying_count:
        return Axes(np.zeros(d), np.eye(d))
    if d <= MAX_FULL_SOLVE_WIDTH or (request.n_components or 0) > varying_count:
        request = request._replace(n_components=None)
    inner = scatter if varying_count == d else scatter[np.ix_(varies, varies)]
    values, vectors, is_accurate = _compute_checked_eigenpairs(inner, request)
    if not is_accurate:
        return _solve_by_svd(compute_accurate_factor())
    is_complete = len(values) == varying_count
    rest = 0 if is_complete else inner.trace() - values.sum()
    if varying_count == d:
        return Axes(values, vectors, rest)
    # Each constant column is an axis of its own.
    constant = np.flatnonzero(~varies & is_complete)
    padded = np.zeros((len(values) + len(constant), d))
    padded[: len(values), varies], padded[len(values) + np.arange(len(constant)), constant] = vectors, 1
    return Axes(np.append(values, np.zeros(len(constant))), padded, rest)


def _compute_accurate_factor(sample: AnySample, moments: Moments) -> np.ndarray:
    """Unlike scales cost a scatter no digits. Only directions that are weak among the correlations need a pass."""
    spreads = np.sqrt(moments.squares[0])
    scales = 1 / np.where(spreads > 0, spreads, np.inf)
    correlations = moments.scatter[0] * scales * scales[:, None]
    np.fill_diagonal(correlations, 1)
    values, vectors = np.linalg.eigh(correlations)
    weak = np.count_nonzero(values < WEAK_EIGENVALUE_RATIO * values[-1])
    if 3 * weak > len(values):
        return factorise(sample).root
    root = (vectors * np.sqrt(values.clip(0))).T
    if weak:
        factor = _reductions.compute_projected_factor(sample, moments.means[0], vectors[:, :weak] * scales[:, None])
        root[:weak] = factor.root @ vectors[:, :weak].T
    return root * spreads


def _solve_by_svd(root: np.ndarray) -> Axes:
    column_squares = np.einsum("ij,ij->j", root, root)
    order = np.argsort(-column_squares, kind="stable")  # graded so, small values keep their digits
    _, values, vectors = np.linalg.svd(root[:, order], full_matrices=False)
    vectors = vectors[:, np.argsort(order)]
    return Axes(_zero_rounding_eigenvalues(values * values, vectors, column_squares), vectors)


def _zero_rounding_eigenvalues(squares: np.ndarray, vectors: np.ndarray, column_squares: np.ndarray) -> np.ndarray:
    """Exactly 0 from the first axis whose spread is only rounding, which whitening would blow up."""
    weak = np.flatnonzero(squares < 1e-20 * column_squares.sum())
    noise = np.maximum(
        _ZERO_SPREAD_RATIO * (np.abs(vectors[weak]) @ np.sqrt(column_squares)), 1e-16 * np.sqrt(squares[0])
    )
    real = weak[np.sqrt(squares[weak]) > noise]
    squares = squares.copy()
    squares[weak[weak > real.max(initial=-1)]] = 0
    return squares


def _solve_by_gram(sample: AnySample, mean: np.ndarray, column_squares: np.ndarray, request: ComponentRequest) -> Axes:
    """For fewer rows than columns: the axes are mixes of the rows."""
    sample, n, d = sample.whole(), sample.rows.n, sample.width
    if d <= MAX_FULL_SOLVE_WIDTH:
        request = request._replace(n_components=None, choose_count=len)
    values, coefficients, is_accurate = _compute_checked_eigenpairs(_reductions.compute_gram(sample, mean), request)
    if is_accurate:
        count = request.choose_count(values)
        vectors = _reductions.combine_rows(sample, mean, coefficients[:count] / np.sqrt(values[:count, None]))
        rest = column_squares.sum() - values.sum() if len(values) < n else 0
        return Axes(values, vectors, rest)
    strong = np.count_nonzero(values > WEAK_EIGENVALUE_RATIO * values[0])
    vectors = _reductions.combine_rows(
        sample, mean, coefficients / np.sqrt(np.where(np.arange(n) < strong, values, 1))[:, None]
    )
    known, weak = vectors[:strong], vectors[strong:]
    weak -= (weak @ known.T) @ known
    _, spreads, weak = np.linalg.svd(weak, full_matrices=False)
    values[strong:] = spreads * spreads
    vectors[strong:] = weak
    values = _zero_rounding_eigenvalues(values, vectors, column_squares)
    # An axis without spread may point anywhere, even along the others.
    weak[values[strong:] == 0] = request.lanczos.rng.random_sample((np.count_nonzero(values[strong:] == 0), d)) - 0.5
    for _ in range(2):
        weak = np.linalg.qr((weak - (weak @ known.T) @ known).T)[0].T
    vectors[strong:] = weak
    return Axes(values, vectors)
