"""Evaluate a fitted kernel expansion on new rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix
from sprylearn._base.validation.matrix_view import densify_if_cheap, like
from sprylearn._kernels.common.matrix_view import Rows
from sprylearn._kernels.svm import expansion
from sprylearn.svm._gram import Kernel, call_kernel, prepare_points, to_kernel_rows

DECISION_VALUES, CLASS_INDEX, OVR_SCORES = range(3)
_MAX_DENSE_WEIGHTS = 1 << 22
_MAX_SERIAL_CYCLES = 100_000
_CYCLES_PER_STORED_VALUE = 100  # slices are sized by cycles, so this bounds their memory


class Coefficients(NamedTuple):
    """A matrix in coordinate format, with a row for each output and a column for each point."""

    outputs: np.ndarray
    points: np.ndarray
    values: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> Coefficients:
        if sparse.issparse(matrix):
            return cls(np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr)), matrix.indices, matrix.data)
        outputs, points = matrix.nonzero()
        return cls(outputs, points, matrix[outputs, points])

    @classmethod
    def create_identity(cls, count: int) -> Coefficients:
        return cls(np.arange(count), np.arange(count), np.ones(count))


class ExpansionEvaluator:
    """`coefficients @ K(points, x) + intercepts`, and the one-vs-one votes of `class_count` classes.

    `points` are rows, or column numbers under a precomputed kernel. `function` is a callable kernel.
    """

    def __init__(
        self,
        kernel: Kernel,
        points: Matrix,
        coefficients: Coefficients,
        intercepts: np.ndarray,
        feature_count: int,
        class_count: int = 0,
        function: Any = None,
    ) -> None:
        self._kernel, self._function, self._outputs = kernel, function, len(intercepts)
        self._points = points if kernel.is_precomputed else densify_if_cheap(points)
        if sparse.issparse(self._points):  # the kernel trusts the indices, so no fitted attribute may share them
            self._points = self._points.copy()
        count, self._is_linear = points.shape[0], kernel.name == "linear"
        if self._is_linear and count * feature_count <= _MAX_DENSE_WEIGHTS:
            self._points = like(points, intercepts)
        ids, origin = np.arange(count, dtype=np.int64), None
        # A sparse product skips far more of a linear model's weights than a panel could.
        self._uses_sparse_product = self._is_linear and sparse.issparse(self._points)
        if self._uses_sparse_product:
            self._points, kernel = self._points.T.tocsr().astype(float, copy=False), Kernel("precomputed")
        if kernel.is_precomputed:
            if self._kernel.name == "precomputed":
                ids, count = points, feature_count
            rows, squared_norms = Rows(np.empty((0, count))), np.empty(0)
        else:
            rows = to_kernel_rows(self._points)
            if kernel.name == "rbf" and count and not rows.is_sparse:
                origin = expansion.compute_mean_row(rows, np.full(count, 1 / count))
            kernel, (rows, squared_norms, origin) = prepare_points(
                rows, kernel, origin, allow_sparse=not self._is_linear
            )
        self._expansion = expansion.Expansion(
            kernel, rows, squared_norms, origin, ids, coefficients, intercepts, class_count
        )
        reads_arrays = self._kernel.name == "precomputed" or not (
            kernel.is_precomputed or sparse.issparse(self._points)
        )
        self._max_fast_path_rows = _MAX_SERIAL_CYCLES // self._expansion.row_cost + 1 if reads_arrays else 0

    def __call__(self, X: Matrix, output_kind: int, n_jobs: int | None) -> np.ndarray:
        if type(X) is np.ndarray and len(X) <= self._max_fast_path_rows:
            return self._expansion.evaluate(Rows(X), output_kind, 1)
        n, row_cycles = X.shape[0], self._expansion.row_cost
        if output_kind == DECISION_VALUES:
            require_memory(16 * n * self._outputs, "The decision values", "Pass fewer rows at a time.")
        stays_sparse = self._is_linear and sparse.issparse(X)
        if stays_sparse:
            row_cycles = self._outputs * (X.nnz / n + 20)
        threads = thread_count(n_jobs, n * row_cycles)
        if self._function or self._uses_sparse_product:
            row_cycles += _CYCLES_PER_STORED_VALUE * (
                self._outputs if self._uses_sparse_product else self._points.shape[0]
            )
        elif sparse.issparse(X) != sparse.issparse(self._points) and not stays_sparse:
            row_cycles += _CYCLES_PER_STORED_VALUE * X.shape[1]
        parts = [
            self._expansion.evaluate(
                self._prepare_rows(X if stop - start == n else X[start:stop]), output_kind, threads
            )
            for start, stop in slices(n, row_cycles, threads, 16)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _prepare_rows(self, X: Matrix) -> Rows:
        if self._function and self._points.shape[0]:
            return Rows(call_kernel(self._function, X, self._points))
        if self._function:
            return Rows(np.empty((X.shape[0], 0)))
        if self._uses_sparse_product:
            return Rows(np.ascontiguousarray(like(X @ self._points, np.empty(0))))
        return to_kernel_rows(X if self._is_linear else like(X, self._points))
