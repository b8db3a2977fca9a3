"""Covariance shrinkage, and whitening by possibly singular covariances. The caller must limit BLAS to one thread."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sprylearn._base.runtime.map_reduce import merged_by
from sprylearn._base.stats.moments import Moments
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample

_EPSILON = np.finfo(float).eps
_VALUES_PER_BLOCK = 1 << 16  # values


def shrink_covariances(covariances: np.ndarray, intensity: float) -> np.ndarray:
    """Shrink each covariance towards the multiple of the identity that has the same trace."""
    d = covariances.shape[-1]
    return (1 - intensity) * covariances + intensity * covariances.trace(0, -2, -1)[..., None, None] / d * np.eye(d)


@merged_by(np.add)
def _sum_fourth_powers(sample: Sample, means: np.ndarray, inverse_scales: np.ndarray) -> np.ndarray:
    """Return each class's sum of the fourth powers of the norms of its standardized rows."""
    fourth, step, codes = np.zeros(sample.groups), _VALUES_PER_BLOCK // sample.width + 1, np.asarray(sample.codes)
    for start in range(0, len(codes), step):
        rows = slice(start, start + step)
        z = (sample.X[rows] - means[codes[rows]]) * inverse_scales[codes[rows]]
        weights = 1 if sample.weights is None else sample.weights[rows]
        fourth += np.bincount(codes[rows], weights * np.einsum("ij,ij->i", z, z) ** 2, sample.groups)
    return fourth


def shrink_ledoit_wolf(sample: AnySample, moments: Moments) -> np.ndarray:
    """Shrink each class's correlation matrix after Ledoit and Wolf (2004). The fourth moments take a second pass."""
    covariances = moments.covariances
    variances = covariances.diagonal(0, 1, 2)
    # A feature that is constant in a class is scaled by its pooled standard deviation.
    scales = np.sqrt(np.where(variances > 0, variances, moments.squares.sum(axis=0) / moments.weights.sum()))
    inverse = 1 / np.where(scales > 0, scales, np.inf)
    fourth = _sum_fourth_powers(sample, moments.means, inverse)
    for c in np.flatnonzero(moments.weights):
        n, correlations = moments.weights[c, 0], covariances[c] * np.outer(inverse[c], inverse[c])
        distance = np.square(correlations - shrink_covariances(correlations, 1)).sum()
        noise = (fourth[c] / n - np.square(correlations).sum()) / n
        intensity = np.clip(noise / distance, 0, 1) if distance > 0 else 0
        covariances[c] = shrink_covariances(correlations, intensity) * np.outer(scales[c], scales[c])
    return covariances


class Whitening(NamedTuple):
    matrix: np.ndarray  # x @ matrix has unit covariance
    log_determinant: float  # of the covariance, over the directions that were kept
    rank: int  # of the covariance. Any further columns are the directions that separate with zero variance.
    triangular: bool = False
    is_undersampled: bool = False


def compute_variance_floor(variances: np.ndarray, tol: float) -> float:
    """Return the floor for the eigenvalues of a standardized covariance."""
    return max(tol * tol, 4 * variances.shape[-1] * _EPSILON * variances.max(initial=1))


def _is_undersampled(rank: int, dimension: int, row_count: float) -> bool:
    """Return whether a covariance is singular for lack of rows, and not because of a relation between the columns.

    `row_count` is a sum of weights, and may count each distinct row several times.
    """
    return rank < dimension and row_count < math.inf and (row_count <= 4 * max(rank, 1) or dimension > 2 * rank + 8)


def _try_precision_cholesky(covariance: np.ndarray, tol: float) -> np.ndarray | None:
    """Return the precision Cholesky factor, or None unless every eigenvalue is clearly above the floor."""
    if not covariance.size:
        return None
    root, failed = lapack.dpotrf(covariance.T)
    if failed:
        return None
    whitener = lapack.dtrtri(root, overwrite_c=True)[0]
    # Traces bound the extreme eigenvalues.
    floor = max(tol * tol, 4 * len(covariance) * _EPSILON * max(covariance.trace(), 1))
    return whitener if 2 * floor * np.einsum("ij,ij->", whitener, whitener) < 1 else None


def _compute_inverse_scales(variances: np.ndarray, between: np.ndarray) -> np.ndarray:
    scales = np.sqrt(np.where(variances > 0, variances, np.square(between).sum(axis=0)))
    return 1 / np.where(scales > 0, scales, np.inf)


def whiten(covariance: np.ndarray, between: np.ndarray, tol: float, row_count: float) -> Whitening:
    """Whiten by a covariance within classes. between' between is the covariance of the classes' means.

    A direction with zero within-class variance is dropped, unless the means differ along it: then it separates
    them, and gets the smallest variance that `tol` allows. If that is only for lack of rows, no variance is less than
    the mean of the observed ones (Thomaz, Kitani and Gillies, 2006). An infinite `row_count` turns this off.
    """
    inverse = _compute_inverse_scales(covariance.diagonal(), between)
    standardized = covariance * inverse * inverse[:, None]
    if (cholesky := _try_precision_cholesky(standardized, tol)) is not None:
        cholesky *= inverse[:, None]
        return Whitening(cholesky, -2 * np.log(cholesky.diagonal()).sum(), len(cholesky), triangular=True)
    variances, directions = np.linalg.eigh(standardized)
    return _build_whitening(variances, directions, inverse, covariance.diagonal() > 0, between, tol, row_count)


def whiten_wide(root: np.ndarray, between: np.ndarray, tol: float, row_count: float) -> Whitening:
    """Like `whiten`, for the covariance root' root, which is never formed."""
    column_variances = np.einsum("ij,ij->j", root, root)
    inverse = _compute_inverse_scales(column_variances, between)
    root = root * inverse
    variances, dual_vectors = np.linalg.eigh(root @ root.T)
    kept = variances > compute_variance_floor(variances, tol)
    directions = root.T @ (dual_vectors[:, kept] / np.sqrt(variances[kept]))
    return _build_whitening(variances[kept], directions, inverse, column_variances > 0, between, tol, row_count)


def _build_whitening(
    variances: np.ndarray,
    directions: np.ndarray,
    inverse: np.ndarray,
    has_variance: np.ndarray,
    between: np.ndarray,
    tol: float,
    row_count: float,
) -> Whitening:
    floor = compute_variance_floor(variances, tol)
    variances, directions = variances[variances > floor], directions[:, variances > floor]
    rank, is_undersampled, mean_offsets = len(variances), False, between * inverse
    if rank and _is_undersampled(rank, int(has_variance.sum()), row_count):
        unobserved = _find_separating_axes(mean_offsets * has_variance, directions, floor)
        if is_undersampled := len(unobserved) > 0:
            variances = np.maximum(np.append(variances, np.zeros(len(unobserved))), variances.mean())
            directions = np.hstack([directions, unobserved.T])
    if rank < np.count_nonzero(inverse):
        separating = _find_separating_axes(mean_offsets, directions, floor)
        variances, directions = np.append(variances, [floor] * len(separating)), np.hstack([directions, separating.T])
    log_determinant = np.log(variances).sum() - 2 * np.log(inverse[inverse > 0]).sum()
    return Whitening(directions * inverse[:, None] / np.sqrt(variances), log_determinant, rank, False, is_undersampled)


def _find_separating_axes(mean_offsets: np.ndarray, directions: np.ndarray, min_variance: float) -> np.ndarray:
    """Return, as rows, the axes orthogonal to the columns of `directions` along which the class means differ."""
    for _ in range(2):  # the second round removes the rounding of the first
        mean_offsets = mean_offsets - (mean_offsets @ directions) @ directions.T
    _, deviations, axes = np.linalg.svd(mean_offsets, full_matrices=False)
    return axes[deviations**2 > min_variance]


def compute_class_whiteners(
    covariances: np.ndarray, common: Whitening, tol: float, row_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's upper triangular whitener and log-determinant, with variances floored relative to `common`.

    A class with too few rows for a covariance of its own takes the common one.
    """
    k, d, _ = covariances.shape
    relative = np.tile(np.eye(common.matrix.shape[1]), (k, 1, 1))
    varying = common.matrix[:, : common.rank]
    if not common.is_undersampled:
        relative[:, : common.rank, : common.rank] = varying.T @ covariances @ varying
    cholesky = [_try_precision_cholesky(own, tol) for own in relative] if common.triangular else [None]
    if all(whitener is not None for whitener in cholesky):
        whiteners = common.matrix @ np.array(cholesky)
        return whiteners, -2 * np.log(whiteners.diagonal(0, 1, 2)).sum(axis=1)
    variances, directions = np.linalg.eigh(relative)
    floor = compute_variance_floor(variances, tol)
    for class_variances, row_count in zip(variances, row_counts, strict=True):
        rank = common.rank - np.count_nonzero(class_variances <= floor)
        if (rank or row_count <= common.rank) and _is_undersampled(int(rank), common.rank, row_count):
            class_variances[:] = 1
    variances = np.maximum(variances, floor)
    whiteners = np.zeros((k, d, d))
    whiteners[..., : variances.shape[1]] = common.matrix @ (directions / np.sqrt(variances)[:, None])
    triangles = np.asarray(np.linalg.qr(whiteners[:, ::-1].transpose(0, 2, 1), "r"))
    return triangles.transpose(0, 2, 1)[:, ::-1, ::-1].copy(), np.log(variances).sum(axis=1) + common.log_determinant
