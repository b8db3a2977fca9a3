"""Give a numeric matrix the dtype and memory order that kernels read."""

from typing import Any, Literal

import numpy as np

from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.columns import float_type
from sprylearn._kernels.system import input_checks, matrix_transpose
from sprylearn._kernels.system.python_tasks import call_each

_VALUES_IN_A_BAND = 1 << 16


def with_layout(X: Any, order: Literal["C", "F"]) -> np.ndarray:
    """`X` in native float32 or float64, copied only if need be."""
    if order == "F":
        return with_layout(X.T, "C").T
    if input_checks.is_plain(X):
        return X
    if input_checks.is_plain(X.T):
        return matrix_transpose.transposed(X.T, thread_count(None, X.size))
    dtype, threads = float_type(X.dtype), thread_count(None, X.size)
    if threads == 1 or X.ndim != 2:
        return np.array(X, dtype, order="C")
    out, size = np.empty(X.shape, dtype), _VALUES_IN_A_BAND // X.shape[1] + 1
    call_each(
        lambda top: np.copyto(out[top : top + size], X[top : top + size], "unsafe"), range(0, len(X), size), threads
    )
    return out


def contiguous(array: Any, dtype: Any = None) -> np.ndarray:
    """A plain, aligned, C-ordered array of any shape, copied only if need be."""
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def narrowed(arrays: list[np.ndarray], dtype: Any) -> list[np.ndarray]:
    """Fitted float64 arrays in the dtype of the data, unless one is beyond the range of that."""
    if dtype == np.float64:
        return arrays
    sizes = [float(np.abs(array).max(initial=0)) for array in arrays]
    fits = all(size == 0 or 1e-25 < size < 1e35 for size in sizes)
    return [array.astype(dtype) for array in arrays] if fits else arrays
