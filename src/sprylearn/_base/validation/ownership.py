"""Keep the arrays that an index is built on from changing beneath it."""

from typing import Any

import numpy as np
from scipy import sparse

from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix
from sprylearn._kernels.system.python_tasks import call_each


def _copy_in_parallel(X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Copy the rows on several threads, since page faults dominate the time of a large copy."""
    threads = thread_count(n_jobs, X.size)
    if threads == 1:
        return X.copy()
    copy = np.empty(X.shape, X.dtype)
    blocks = zip(np.array_split(copy, threads), np.array_split(X, threads), strict=True)
    call_each(lambda pair: np.copyto(*pair), list(blocks), threads)
    return copy


def copy_if_shared(X: Matrix, source: Any, n_jobs: int | None) -> Matrix:
    """Return `X`, which was read from the caller's `source`, or a copy if the caller could still write to it."""
    if sparse.issparse(X):
        return X.copy()
    if isinstance(source, np.ndarray):
        owner = source
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        is_shared = (source.flags.writeable or owner.flags.writeable) and np.may_share_memory(X, source)
        return _copy_in_parallel(X, n_jobs) if is_shared else X
    is_converted = isinstance(source, list | tuple) or (X.flags.owndata and hasattr(source, "columns"))
    return X if is_converted else _copy_in_parallel(X, n_jobs)


def freeze_arrays(*values: Any) -> None:
    """Make the arrays and sparse matrices among `values` read-only, so that an edit raises instead of being ignored."""
    for value in values:
        for array in (value.data, value.indices, value.indptr) if sparse.issparse(value) else (value,):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
