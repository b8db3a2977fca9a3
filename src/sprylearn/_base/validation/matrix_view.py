"""Convert a dense or sparse matrix to the other format, or to the view that kernels read."""

import numpy as np
from scipy import sparse

from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import Matrix
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.distance import row_normalization


def make_kernel_rows(X: Matrix, metric: Metric, n_jobs: int | None = None) -> Rows:
    """`X` as the kernels of `metric` read it."""
    if isinstance(X, np.ndarray):
        rows = Rows(X)
    else:
        columns, starts = contiguous(X.indices, np.int32), contiguous(X.indptr, np.int64)
        rows = Rows(X.data.astype(float, copy=False), starts=starts, columns=columns, width=X.shape[1])
    if not metric.is_angular:
        return rows
    found = row_normalization.measure(rows, metric.name == "correlation", thread_count(n_jobs, rows.n * rows.row_size))
    if not np.isfinite(found).all():
        raise ValueError(f"X has a row too close to the limits of float64 for the {metric.name} metric. Rescale it.")
    if not rows.is_sparse:
        return Rows(X, found)
    values = rows.values * np.repeat(found[:, 2], np.diff(X.indptr))
    return Rows(values, starts=rows.starts, columns=rows.columns, width=rows.d)


def densify_if_cheap(X: Matrix) -> Matrix:
    """Tiles beat an inverted index on a sparse matrix that is mostly full, at little cost in memory."""
    return X.toarray() if sparse.issparse(X) and 4 * X.nnz >= X.shape[0] * X.shape[1] else X


def like(X: Matrix, reference: Matrix) -> Matrix:
    """`X` in the reference's format, dense or sparse."""
    return as_dense(X) if isinstance(reference, np.ndarray) else sparse.csr_array(X)


def as_dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


_PLAIN = Metric("euclidean")


def make_plain_rows(X: Matrix) -> Rows:
    return make_kernel_rows(X, _PLAIN)
