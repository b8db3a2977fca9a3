"""The driver that projects dense rows."""

from typing import Any

import numpy as np

from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.matrix_view import make_plain_rows
from sprylearn._kernels.decomposition import projection


def project(
    X: np.ndarray, mean: np.ndarray, matrix: np.ndarray, dtype: Any, n_jobs: int | None, added: np.ndarray | None = None
) -> np.ndarray | None:
    """(X - mean) @ matrix' + added, or None unless it is finite."""
    rows, matrix = make_plain_rows(X), np.ascontiguousarray(matrix, float)
    if matrix.shape[1] != rows.d:
        raise ValueError(f"The fitted attributes are for {matrix.shape[1]} features, but X has {rows.d}.")
    out, row_work = np.empty((rows.n, len(matrix)), dtype), rows.d * (1 + len(matrix) / 8)
    threads = thread_count(n_jobs, rows.n * row_work)
    parts = slices(rows.n, row_work, threads)
    finite = all(projection.project(rows.between(a, b), mean, matrix, added, out[a:b], threads) for a, b in parts)
    return out if finite else None
