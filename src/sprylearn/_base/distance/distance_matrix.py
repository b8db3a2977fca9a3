"""The driver of full distance matrices: choose the arithmetic, and fill the matrix slice by slice."""

import numpy as np
from scipy import sparse

from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix, magnitudes
from sprylearn._base.validation.matrix_view import densify_if_cheap, like, make_kernel_rows
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.distance import inverted_index as sparse_kernel
from sprylearn._kernels.distance import pairwise

_SUM_OF_SQUARES_METRICS = ("euclidean", "sqeuclidean", "cosine", "correlation")
_MIN_TILE_ROWS = 4  # packing panels for fewer rows than this costs more than the tile saves
_MIN_EXPANSION_FEATURES = 10  # columns
_MIN_EXPANSION_PAIRS = 1 << 15  # to amortize choosing an origin
_MIRROR_CYCLES = 28  # cycles per entry, above which copying from the other triangle is faster
_EXACT = (0, None, True)
_MAX_FLOAT32_FEATURES = 4096  # a longer sum in float32 could miss a relative error of 1e-5
_SAMPLE_SIZE = 16


def compute_distance_matrix(
    X: Matrix, Y: Matrix | None, space: MetricTransform, n_jobs: int | None, direct: bool = False
) -> np.ndarray:
    """Return the distances from the rows of `X` to those of `Y`, or to themselves. Both are validated matrices."""
    dtype = np.float32 if X.dtype == np.float32 and (Y is None or Y.dtype == np.float32) else np.float64
    n, m = X.shape[0], (X if Y is None else Y).shape[0]
    require_memory(
        n * m * np.dtype(dtype).itemsize,
        f"A {n:,} x {m:,} matrix of distances",
        "Work through the rows in batches, or use NearestNeighbors, which needs no matrix.",
    )
    out, pairs = np.empty((n, m), dtype), PairwiseDistances(X, Y, space, n_jobs, dtype, direct)
    is_mirrored = Y is None and pairs.work > _MIRROR_CYCLES and not callable(space.name)
    threads = thread_count(n_jobs, n * m * pairs.work)
    for start, stop in slices(n, m * pairs.work, threads):
        pairs.fill(out[start:stop], slice(start, stop), diagonal=start if is_mirrored else None)
        if is_mirrored:
            pairwise.mirror_triangle(out, start, stop, threads)
    return out


class PairwiseDistances:
    """The distances between two sets of rows, or within one, prepared once and computed block by block."""

    def __init__(
        self,
        X: Matrix,
        Y: Matrix | None,
        space: MetricTransform,
        n_jobs: int | None,
        dtype: type = np.float64,
        direct: bool = False,
    ) -> None:
        """`dtype` is that of the output blocks. `direct` disables the dot-product expansion, for full precision."""
        self._space, self._n_jobs, self._symmetric = space, n_jobs, Y is None
        metric, d = space.kernel, X.shape[1]
        if metric is not None:
            X, Y = densify_if_cheap(X), None if Y is None else densify_if_cheap(Y)
            X = sparse.csr_array(X) if sparse.issparse(Y) else X
        self._X = space.transform_rows(X)
        self._Y = self._X if Y is None else space.transform_rows(like(Y, X))
        self.work: float = 4000 if callable(space.name) else 4 + d  # cycles for an entry
        if metric is None:
            return
        self._rows = make_kernel_rows(self._X, metric, n_jobs)
        self._columns = self._rows if Y is None else make_kernel_rows(self._Y, metric, n_jobs)
        if self._rows.is_sparse:
            self._index: tuple[slice, sparse_kernel.InvertedIndex] | None = None
            self.work = estimate_sparse_query_cycles(self._columns) / self._columns.n
        else:
            self.work = 4 + d * (12 if metric.name == "minkowski" else 0.25)
            self._packed: list[np.ndarray] = []
            self._has_zero_rows = metric.is_angular and not all(
                rows.directions[:, 2].all() for rows in {self._rows, self._columns}
            )
            has_few_rows = min(self._rows.n, self._columns.n) < _MIN_TILE_ROWS
            self._arithmetic = (
                _EXACT if has_few_rows else _choose_arithmetic(self._rows, self._columns, metric, dtype, direct, n_jobs)
            )

    def fill(
        self, out: np.ndarray, rows: slice | np.ndarray, columns: slice | None = None, diagonal: int | None = None
    ) -> None:
        """Write one block. With a `diagonal`, its entries left of column row + diagonal may be left out."""
        space, metric, columns = self._space, self._space.kernel, columns or slice(0, self._Y.shape[0])
        if space.name == "haversine" and out.dtype == np.float32:  # converting a float32 chord to an arc is inaccurate
            self.fill(float64_block := np.empty(out.shape), rows, columns)
            out[:] = float64_block
            return
        if metric is None:
            out[:] = space.compute_distances(self._X[rows], self._Y[columns], self._n_jobs)
            if self._symmetric and not callable(space.name):  # also for a row with nothing to compare
                diagonal_columns = np.arange(self._X.shape[0])[rows] - columns.start
                inside = np.flatnonzero((diagonal_columns >= 0) & (diagonal_columns < out.shape[1]))
                out[inside, diagonal_columns[inside]] = 0
            return
        X = (
            self._rows.between(rows.start, rows.stop)
            if isinstance(rows, slice)
            else make_kernel_rows(self._X[rows], metric)
        )
        Y = self._columns.between(columns.start, columns.stop)
        threads = thread_count(self._n_jobs, out.size * self.work)
        if Y.is_sparse:
            if self._index is None or self._index[0] != columns:
                self._index = columns, build_inverted_index(Y, metric)
            is_in_range = self._index[1].fill_distances(X, out, threads)
        else:
            # Rows selected by index come a few at a time, and packing the columns for each call would dominate.
            panel_cache = self._packed if not isinstance(rows, slice) and Y.n == self._columns.n else None
            is_in_range = pairwise.fill_distances(X, Y, metric, out, threads, *self._arithmetic, diagonal, panel_cache)
            if self._has_zero_rows:  # a zero row is defined as orthogonal to every nonzero row
                zero_rows, zero_columns = (part.directions[:, 2] == 0 for part in (X, Y))
                out[zero_rows], out[:, zero_columns] = ~zero_columns, ~zero_rows[:, None]
        if not is_in_range:
            raise ValueError(f"Some {space.name} distances are too large for {out.dtype}. Rescale X.")
        space.convert_distances(out)
        if space.unit != 1:
            out *= space.unit


def build_inverted_index(rows: Rows, metric: Metric) -> sparse_kernel.InvertedIndex:
    if rows.n >= 2**31:
        raise ValueError(f"Sparse input may have at most {2**31 - 1} rows, but X has {rows.n}.")
    stored = slice(rows.starts[0], rows.starts[-1])
    parts = rows.values[stored], rows.columns[stored], rows.starts - rows.starts[0]
    by_column = sparse.csr_array(parts, shape=(rows.n, rows.d)).tocsc()
    return sparse_kernel.InvertedIndex(rows, make_kernel_rows(by_column.T, Metric("euclidean")), metric)


def estimate_sparse_query_cycles(rows: Rows) -> float:
    """Return the cycles of one query to an inverted index, assuming that it resembles the indexed rows."""
    postings = np.bincount(rows.columns).astype(float)
    return 8 * rows.n + 4 * float(np.square(postings).sum()) / rows.n


def _choose_arithmetic(
    X: Rows, Y: Rows, metric: Metric, dtype: type, direct: bool, n_jobs: int | None
) -> tuple[int, np.ndarray | None, bool]:
    """Return the tile's item size, the origin if the expansion is used, and whether sums may underflow."""
    is_float32 = dtype == X.values.dtype == Y.values.dtype == np.float32 and X.d <= _MAX_FLOAT32_FEATURES
    if metric.name not in _SUM_OF_SQUARES_METRICS:
        return 4 if is_float32 and metric.name != "minkowski" else 8, None, metric.name == "minkowski"
    may_underflow = False
    if not metric.is_angular:
        extremes = [magnitudes(rows.values, n_jobs) for rows in ({X, Y})]
        smallest, largest = min(low for low, _ in extremes), max(high for _, high in extremes)
        is_float32 = is_float32 and smallest > 2.0**-38 and largest < 2.0**55
        may_underflow = smallest < 2.0**-450
    if direct or X.d < _MIN_EXPANSION_FEATURES or X.n * Y.n < max((1 << 21) // X.d, _MIN_EXPANSION_PAIRS):
        return 4 if is_float32 else 8, None, may_underflow

    # Both choices below are symmetric in X and Y, so swapping them gives exactly the transposed result.
    samples = [rows.take(np.arange(_SAMPLE_SIZE) * rows.n // _SAMPLE_SIZE) for rows in {X, Y}]
    with np.errstate(over="ignore", invalid="ignore"):
        # An origin made of the data's own values keeps integers exact.
        origin = np.zeros(X.d) if metric.is_angular else _compute_median(np.vstack(samples))
        close_pair_count = sum(
            _count_close_pairs(sample - origin, pairwise.get_cancellation_threshold(X.d, is_float32, metric.is_angular))
            for sample in samples
        )
    if 2 * close_pair_count > _SAMPLE_SIZE * len(samples):  # too many entries would be recomputed
        return 4 if is_float32 else 8, None, may_underflow
    return 4 if is_float32 else 8, origin, True


def _compute_median(rows: np.ndarray) -> np.ndarray:
    return np.sort(rows, axis=0)[len(rows) // 2].copy()


def _count_close_pairs(sample: np.ndarray, threshold: float) -> int:
    products = np.einsum("ij,kj->ik", sample, sample)
    norms = np.add.outer(products.diagonal(), products.diagonal())
    return int(np.count_nonzero(~(norms - 2 * products > threshold * norms))) - len(sample)
