"""Kernel functions, and the data layout from which their values are computed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.stats.standardization import compute_column_statistics
from sprylearn._base.validation.arrays import Matrix, magnitudes, read_matrix
from sprylearn._base.validation.matrix_view import densify_if_cheap, make_kernel_rows
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.svm import expansion

MAX_KERNEL_VALUE = 1e150
# Up to this value of gamma * |x|^2, expanding the square loses fewer than four digits of an RBF value.
_MAX_EXPANDED_EXPONENT = 4096
_MIN_SPARSIFIED_COLUMNS = 24
_SAMPLED_ROWS = 32
_MAX_POOLED_VARIANCE_RATIO = 4
_EUCLIDEAN = Metric("euclidean")


class Kernel(NamedTuple):
    name: str  # "callable" is computed by the caller, and then treated as "precomputed"
    gamma: float = 0.0
    coef0: float = 0.0
    degree: int = 1
    direct: bool = False  # compute RBF distances from differences, not from the expanded square

    @property
    def is_precomputed(self) -> bool:
        return self.name in ("precomputed", "callable")

    def adapt_to_norms(self, squared_norms: np.ndarray) -> Kernel:
        """Return this kernel with `direct` set as points with these squared norms require."""
        return self._replace(
            direct=self.name == "rbf" and self.gamma * float(squared_norms.max(initial=0)) > _MAX_EXPANDED_EXPONENT
        )

    def compute_diagonal(self, squared_norms: np.ndarray) -> np.ndarray:
        """Return K(x, x), given |x|^2."""
        with np.errstate(over="ignore"):
            if self.name == "poly":
                return (self.gamma * squared_norms + self.coef0) ** self.degree
            if self.name == "sigmoid":
                return np.tanh(self.gamma * squared_norms + self.coef0)
        return np.ones(len(squared_norms)) if self.name == "rbf" else squared_norms


def to_kernel_rows(X: Matrix) -> Rows:
    return make_kernel_rows(X, _EUCLIDEAN)


def compute_squared_norms(rows: Rows, origin: np.ndarray | None = None, n_jobs: int | None = None) -> np.ndarray:
    return expansion.center_rows(rows, origin, None, thread_count(n_jobs, rows.n * rows.row_size))


class Points(NamedTuple):
    """Rows in float64, minus `origin` if it is not None, and their squared norms."""

    rows: Rows
    squared_norms: np.ndarray
    origin: np.ndarray | None


def prepare_points(
    rows: Rows, kernel: Kernel, mean: np.ndarray | None, n_jobs: int | None = None, allow_sparse: bool = True
) -> tuple[Kernel, Points]:
    """Choose the fastest accurate layout for the kernel. Pass `mean` only if the rows may be translated."""
    if allow_sparse and not rows.is_sparse and rows.d >= _MIN_SPARSIFIED_COLUMNS and rows.n:
        # Indicator columns, scaled or not, are mostly one value. Subtracting it makes them sparse.
        sample = rows.values[:: rows.n // _SAMPLED_ROWS + 1]
        origin = None if mean is None else np.sort(sample, axis=0)[len(sample) // 2].astype(float)
        if 3 * np.count_nonzero(sample != (0 if origin is None else origin)) <= sample.size:
            sparsified = expansion.sparsify_rows(rows, origin)
            squared_norms = compute_squared_norms(sparsified)
            if not kernel.adapt_to_norms(squared_norms).direct:
                return kernel, Points(sparsified, squared_norms, origin)
    centered, squared_norms = _center_rows(rows, mean, n_jobs)
    kernel = kernel.adapt_to_norms(squared_norms)
    if kernel.direct and mean is not None:  # differences need no origin, which would only round them
        return kernel, Points(_center_rows(rows, None, n_jobs)[0], squared_norms, None)
    return kernel, Points(centered, squared_norms, mean)


def _center_rows(rows: Rows, origin: np.ndarray | None, n_jobs: int | None) -> tuple[Rows, np.ndarray]:
    if rows.is_sparse or (origin is None and rows.values.dtype == np.float64):
        return rows, compute_squared_norms(rows, None, n_jobs)
    require_memory(8 * rows.n * rows.d, "A float64 copy of X", "Use fewer rows or columns.")
    centered = np.empty((rows.n, rows.d))
    return Rows(centered), expansion.center_rows(rows, origin, centered, thread_count(n_jobs, 2 * centered.size))


def call_kernel(function: Any, X: Matrix, Y: Matrix) -> np.ndarray:
    values = read_matrix(function(X, Y), name="the kernel's result", accept_sparse=True, limit=MAX_KERNEL_VALUE)
    if values.shape != (X.shape[0], Y.shape[0]):
        raise ValueError(f"The kernel callable returned shape {values.shape}; expected {(X.shape[0], Y.shape[0])}.")
    return values.toarray() if sparse.issparse(values) else values


class Gram:
    """The kernel matrix of the training samples. Samples of weight 0 do not affect `gamma` or `origin`.

    `allow_centering` says that the problem is translation-invariant under the linear kernel.
    `origin` is the point subtracted.
    """

    origin: np.ndarray | None = None

    def __init__(
        self, X: Matrix, weights: np.ndarray, settings: Sequence[Any], n_jobs: int | None, allow_centering: bool = True
    ) -> None:
        """`settings` begin with the parameters kernel, gamma, coef0 and degree."""
        function, gamma, coef0, degree = settings[:4]
        name = "callable" if callable(function) else str(function)
        self.kernel = Kernel(name)
        if self.kernel.is_precomputed:
            self._validate_precomputed(call_kernel(function, X, X) if name == "callable" else X)
            return
        X = densify_if_cheap(X)
        rows, normalized_weights = to_kernel_rows(X), weights / weights.max()
        normalized_weights /= normalized_weights.sum()
        mean = None if rows.is_sparse else expansion.compute_mean_row(rows, normalized_weights)
        if name != "linear":
            if gamma == "scale":
                gamma = _compute_scale_gamma(
                    X, normalized_weights, mean, compute_squared_norms(rows, mean, n_jobs), name == "rbf"
                )
            self.kernel = Kernel(name, 1 / rows.d if gamma == "auto" else float(gamma), float(coef0), int(degree))
        allow_centering = name == "rbf" or (name == "linear" and allow_centering)
        self.kernel, (self.rows, self.squared_norms, self.origin) = prepare_points(
            rows, self.kernel, mean if allow_centering else None, n_jobs
        )
        self.diagonal = self.kernel.compute_diagonal(self.squared_norms)
        bounding = self.kernel._replace(coef0=abs(self.kernel.coef0))
        self.norm_bounds = (
            np.ones(rows.n) if name == "sigmoid" else np.sqrt(bounding.compute_diagonal(self.squared_norms))
        )
        if not self.norm_bounds.max() ** 2 <= MAX_KERNEL_VALUE:
            raise ValueError(
                f"The {name} kernel's values would exceed {MAX_KERNEL_VALUE:.0e}. Scale X, for example with "
                "StandardScaler, or lower gamma or degree."
            )

    def _validate_precomputed(self, K: Matrix) -> None:
        if sparse.issparse(K):
            raise TypeError("kernel='precomputed' requires a dense X; got a sparse matrix. Pass X.toarray().")
        if K.shape[0] != K.shape[1]:
            raise ValueError(
                f"kernel='precomputed' requires a square X, with a column per sample; got shape {K.shape}."
            )
        probed = slice(None, None, len(K) // 16 + 1)
        sampled_rows, sampled_columns = K[probed], K[:, probed].T
        if np.abs(sampled_rows - sampled_columns).max() > 1e-3 * np.abs(sampled_rows).max():
            raise ValueError("The kernel matrix of the training rows must be symmetric. Pass (K + K.T) / 2.")
        self.rows, self.diagonal = Rows(K), K.diagonal().astype(float)
        self.squared_norms, self.norm_bounds = self.diagonal, np.sqrt(np.abs(self.diagonal))


def _compute_scale_gamma(
    X: Matrix,
    normalized_weights: np.ndarray,
    mean: np.ndarray | None,
    row_norms_sq: np.ndarray,
    is_shift_invariant: bool,
) -> float:
    """Return 1 / (d * the variance of X). `row_norms_sq` are the rows' squared norms, centered if X is dense.

    That variance includes the differences between the column means, which a shift-invariant kernel does not see. For
    such a kernel it is capped at a multiple of the mean column variance.
    """
    d = X.shape[1]
    if mean is not None:
        offsets = mean - mean[0]
        total = (normalized_weights * row_norms_sq).sum() + np.square(offsets - offsets.sum() / d).sum()
    else:  # most values are 0, so the mean square cannot cancel
        total = (normalized_weights * row_norms_sq).sum() - (
            normalized_weights * X.sum(axis=1, dtype=float)
        ).sum() ** 2 / d
    if is_shift_invariant:
        column_total = (
            (normalized_weights * row_norms_sq).sum()
            if mean is not None
            else _sum_sparse_variances(X, normalized_weights, row_norms_sq)
        )
        if column_total > 1e-280:
            total = min(total, _MAX_POOLED_VARIANCE_RATIO * column_total)
    if total > 1e-280:
        return 1 / float(total)
    if 0 < magnitudes(X)[1] < 1e-120:
        raise ValueError("The values of X are so small that their variance underflows. Rescale X.")
    return 1.0


def _sum_sparse_variances(X: Matrix, weights: np.ndarray, squared_row_norms: np.ndarray) -> float:
    """Return the sum of the column variances, under `weights` that sum to 1."""
    if X.shape[1] > X.nnz:  # memory must not grow with the number of empty columns
        used_columns, indices = np.unique(X.indices, return_inverse=True)
        X = sparse.csr_array((X.data, indices, X.indptr), shape=(X.shape[0], len(used_columns) + 1))
    mean_square = (weights * squared_row_norms).sum()
    total = mean_square - np.square(X.T @ weights).sum()
    if total > 1e-4 * mean_square:
        return float(total)
    return float(np.square(compute_column_statistics(X, weights, 1)[1]).sum())  # the difference has cancelled
