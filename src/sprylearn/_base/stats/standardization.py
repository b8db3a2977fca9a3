"""Measure, shift and rescale columns, for models whose solver or penalty depends on their origin or unit."""

import numpy as np
from scipy import sparse

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.stats.moments import compute_moments_about, sum_deviations
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation.arrays import Matrix

# Beyond this many standard deviations from 0, float32 resolves a value to less than about 1e-5 of one.
MAX_FLOAT32_OFFSET = 100


def compute_column_statistics(
    X: Matrix, weights: np.ndarray | None, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and standard deviation of each column. Both are 0 if its squares overflow."""
    sample = Sample(X, None if weights is None else weights / weights.max(), n_jobs=n_jobs)
    origin = sample.approximate_means()
    with np.errstate(all="ignore"):
        moments = compute_moments_about(origin, *sum_deviations(sample, origin, "diagonal"))
        mean, deviation = moments.means[0], np.sqrt(np.maximum(moments.covariances[0], 0))
    is_finite = np.isfinite(deviation)
    return np.where(is_finite, mean, 0), np.where(is_finite, deviation, 0)


def standardize_columns(X: Matrix, origin: np.ndarray, scale: np.ndarray | None = None) -> Matrix:
    """Return `(X - origin) / scale` in float64. In a sparse `X`, the columns whose `origin` is not 0 become full."""
    row_count, shifted_columns = X.shape[0], np.flatnonzero(origin)
    value_count = X.size + sparse.issparse(X) * row_count * len(shifted_columns)
    require_memory((24 if sparse.issparse(X) else 8) * value_count, "A standardized copy of X", "Use fewer rows.")
    if not sparse.issparse(X):
        result = X - origin
        return result if scale is None else np.divide(result, scale, out=result)
    result = X.astype(float) - sparse.csr_array(np.ones((row_count, 1))) @ sparse.csr_array(origin[None])
    result.sum_duplicates()
    if scale is not None:
        result.data /= scale[result.indices]
    return result
