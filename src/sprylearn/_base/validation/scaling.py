"""The origin and unit of each column, and of a whole matrix."""

import math

import numpy as np
from scipy import sparse

from sprylearn._base.validation.arrays import Matrix, magnitudes, stored_values

_TINY = 1e-100


def column_ranges(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least value and range in float64, ignoring NaN. Both are 0 for an empty column."""
    low, high = (np.nan_to_num(pick.reduce(X, axis=0).astype(float)) for pick in (np.fmin, np.fmax))
    return low, high - low


def column_scaling(X: Matrix, kind: str, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation ("standard") or the least value and range ("range") of each column.

    A constant column gets a spread of 1. All weights must be positive.
    """
    if sparse.issparse(X):
        low, high = (np.ravel(extreme(axis=0).toarray()).astype(float) for extreme in (X.min, X.max))
        span = high - low
    else:
        low, span = column_ranges(X)
    constant = span == 0
    span[constant] = 1
    if kind == "range":
        return low, span

    # Measured from the least value in units of the range, nothing can cancel, overflow or underflow.
    shares = np.full(X.shape[0], 1 / X.shape[0]) if weights is None else weights / weights.sum()
    if sparse.issparse(X):
        share = np.repeat(shares, np.diff(X.indptr))
        stored, zero = (X.data - low[X.indices]) / span[X.indices], -low / span
        has_zeros = np.bincount(X.indices, minlength=len(low)) < X.shape[0]
        zero_share = has_zeros * np.maximum(1 - np.bincount(X.indices, share, len(low)), 0)
        mean = np.bincount(X.indices, share * stored, len(low)) + zero_share * zero
        variance = np.bincount(X.indices, share * (stored - mean[X.indices]) ** 2, len(low))
        variance = variance + zero_share * (zero - mean) ** 2  # a bincount of no values has an integer dtype
    else:
        unit = (X - low) / span
        mean = np.einsum("i,ij->j", shares, unit)
        unit -= mean
        variance = np.einsum("i,ij,ij->j", shares, unit, unit)
    return low + span * mean, np.where(constant | (variance == 0), 1, span * np.sqrt(variance))


def choose_working_unit(X: Matrix) -> float:
    """1, or a power of two to divide by if the values are so small that their squares would underflow."""
    values = stored_values(X)
    if values.dtype == np.float32 or not values.size or abs(values.item(0)) > _TINY:
        return 1.0
    if magnitudes(values.reshape(-1)[:4096])[1] > _TINY:
        return 1.0
    largest = magnitudes(values)[1]
    return 2.0 ** math.frexp(largest)[1] if 0 < largest < _TINY else 1.0


def rescale_to_unit(X: Matrix, unit: float) -> Matrix:
    """`X` divided by a `choose_working_unit`, which is exact."""
    if unit == 1:
        return X
    if magnitudes(X)[1] > unit / _TINY:
        raise ValueError("X is too large beside the tiny values that the model was fitted on. Use the same units.")
    X = X.astype(float)
    stored_values(X)[:] /= unit
    return X


def scale_up_weights(weights: np.ndarray) -> np.ndarray:
    """Scale the positive weights up to a mean of 1, since weights that sum to 1 are not one row's worth of evidence."""
    return weights / min(weights[weights > 0].mean(), 1)
