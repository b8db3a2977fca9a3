"""The driver of neighbor queries: select a searcher, and pass it the queries in slices."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from sprylearn._base.distance.algorithm_selection import AlgorithmSelector, FixedSelector, is_tree_certain
from sprylearn._base.distance.metric_names import TABLE_METRICS
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix
from sprylearn._base.validation.matrix_view import densify_if_cheap, like, make_kernel_rows
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.distance.precomputed import PrecomputedSearcher

_IDENTITY_METRIC = Metric("manhattan")
_BLOCK_VALUES = 1 << 21  # in a temporary block of distances or of densified queries
_FIRST_RADIUS_SLICE = 256
_RADIUS_SLICE_GROWTH = 64  # large slices let the kd-tree order its queries for locality
_RADIUS_AS_K = 16
_QUERIES_PER_PROBE = 64
_CYCLES_PER_NEIGHBOR = 200  # cycles to collect and sort one
_SAMPLED_QUERIES = 24


class Index:
    """Exact queries against the rows of `X`. Queries of None are those rows, each without itself."""

    def __init__(self, X: Matrix, space: MetricTransform, algorithm: str, n_jobs: int | None) -> None:
        self.n = X.shape[1] if space.name == "precomputed" else X.shape[0]
        self._space, self._algorithm, self._n_jobs = space, algorithm, n_jobs
        self._X, self._feature_count = X, X.shape[1]
        self._points = space.transform_rows(X if space.kernel is None else densify_if_cheap(X))
        self._takes_arrays = (
            space.kernel is not None
            and space.is_identity
            and not space.kernel.is_angular
            and isinstance(self._points, np.ndarray)
        )

    @cached_property
    def _rows(self) -> Rows:
        return make_kernel_rows(self._points, self._space.kernel or _IDENTITY_METRIC, self._n_jobs)

    @cached_property
    def _selector(self) -> AlgorithmSelector | FixedSelector:
        if self._space.kernel is not None:
            return AlgorithmSelector(self._rows, self._space.kernel, self._algorithm, self._n_jobs)
        name = self._space.name
        per_value = 0 if name == "precomputed" else 1 if name in TABLE_METRICS else 8
        return FixedSelector(
            PrecomputedSearcher(self.n), self.n * ((4000 if callable(name) else 4) + per_value * self._feature_count)
        )

    def prepare(self, k: int) -> None:
        """Build the tree now if it is certain to be used. Other searchers cost the first query only one pass."""
        if self._space.kernel is not None and is_tree_certain(self._points, self._space.kernel, self._algorithm):
            self._selector.select_searcher(k, 0, None)

    def release_rows(self) -> None:
        """Release the rows after a requested tree has been built. `queries=None` is then no longer supported."""
        assert isinstance(self._selector, AlgorithmSelector)
        self._selector.release_rows()
        self._X = self._X[:: self.n // _SAMPLED_QUERIES + 1].copy()
        self._points = self._points[:1].copy()
        del self._rows

    def get_tree_points(self) -> np.ndarray:
        assert isinstance(self._selector, AlgorithmSelector)
        return self._selector.get_tree_points()

    def nearest(self, queries: Matrix | None, k: int, dtype: type, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The distances and indices of each query's `k` nearest rows, ordered by (distance, index)."""
        count = self._X.shape[0] if queries is None else queries.shape[0]
        if count * k > _BLOCK_VALUES:
            require_memory(16 * count * k, f"{k:,} neighbors of {count:,} rows", "Query them in batches.")
        working_dtype = (
            np.float64 if self._space.name == "haversine" else dtype
        )  # converting a float32 chord to an arc is inaccurate
        distances, indices = np.empty((count, k), working_dtype), np.empty((count, k), np.int64)
        searcher, cycles = self._selector.select_searcher(k, count, lambda: self._sample_queries(queries, count))
        threads = thread_count(n_jobs, count * cycles)
        if self._takes_arrays and type(queries) is np.ndarray and count == 1:
            searcher.query_nearest(Rows(queries), distances, indices, -1, 1.0, threads)
            return distances, indices
        for start, stop in self._split_queries(queries, count, cycles, threads):
            rows = self._prepare_queries(queries, start, stop, n_jobs)
            first_excluded = start if queries is None else -1
            if rows.is_sparse and self._space.kernel is None:
                _check_stored_neighbors(rows, k, first_excluded)
            searcher.query_nearest(
                rows, distances[start:stop], indices[start:stop], first_excluded, self._space.unit, threads
            )
        return self._space.convert_distances(distances).astype(dtype, copy=False), indices

    def query_radius(
        self, queries: Matrix | None, radii: np.ndarray, sort_by_distance: bool, dtype: type, n_jobs: int | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield, for each slice of the queries, the concatenated distances and indices and each query's count."""
        searcher, cycles = self._selector.select_searcher(
            _RADIUS_AS_K, len(radii), lambda: self._sample_queries(queries, len(radii))
        )
        is_haversine = self._space.name == "haversine"
        start, size, latest_mean = 0, min(_FIRST_RADIUS_SLICE, _BLOCK_VALUES // self.n + 1), 0.0
        while start < len(radii):
            # The result size is unknown in advance, so it is estimated from the last slice and from a sample.
            stop = min(start + size, len(radii))
            if (stop - start - 1) * self.n > _BLOCK_VALUES and stop - start >= _QUERIES_PER_PROBE:
                latest_mean = max(latest_mean, self.estimate_neighbor_count(queries, radii, start, stop, n_jobs))
            cycles_per_query = cycles + _CYCLES_PER_NEIGHBOR * latest_mean
            threads = thread_count(n_jobs, (stop - start) * cycles_per_query)
            stop = start + self._split_queries(queries, stop - start, cycles_per_query, threads)[0][1]
            distances, indices, counts = searcher.query_radius(
                self._prepare_queries(queries, start, stop, n_jobs),
                self._space.convert_radii(radii[start:stop]),
                dtype is np.float32 and not is_haversine,
                sort_by_distance,
                start if queries is None else -1,
                self._space.unit,
                threads,
            )
            if is_haversine:
                query_indices = np.repeat(np.arange(stop - start), counts)
                inside = self._space.convert_distances(distances) <= radii[start:stop][query_indices]
                counts = np.bincount(query_indices[inside], minlength=stop - start)
                distances, indices = distances[inside].astype(dtype), indices[inside]
            yield distances, indices, counts
            start, size, latest_mean = stop, _RADIUS_SLICE_GROWTH * (stop - start), len(indices) / (stop - start)

    def estimate_neighbor_count(
        self, queries: Matrix | None, radii: np.ndarray, start: int, stop: int, n_jobs: int | None
    ) -> float:
        """Return the mean number of rows within the radius of a few evenly spaced queries from `start` to `stop`."""
        count = min(max(2 * _BLOCK_VALUES // self.n, 4), (stop - start) // _QUERIES_PER_PROBE + 1, _SAMPLED_QUERIES)
        sampled = start + (2 * np.arange(count) + 1) * (stop - start) // (2 * count)
        searcher = self._selector.select_searcher(_RADIUS_AS_K, 0, lambda: self._sample_queries(queries, len(radii)))[0]
        rows = self._prepare_queries((self._X if queries is None else queries)[sampled], 0, count, n_jobs)
        kernel_radii = self._space.convert_radii(radii[sampled])
        _, _, counts = searcher.query_radius(rows, kernel_radii, False, False, -1, self._space.unit, 1)
        return float(counts.mean())

    def _sample_queries(self, queries: Matrix | None, count: int) -> Rows:
        """Return a few of the queries or, if there are too few for an estimate, of the indexed rows."""
        if queries is None or count < _SAMPLED_QUERIES:
            queries, count = self._X, self._X.shape[0]
        return self._prepare_queries(
            queries[np.arange(_SAMPLED_QUERIES) * count // _SAMPLED_QUERIES], 0, _SAMPLED_QUERIES, 1
        )

    def _split_queries(self, queries: Matrix | None, count: int, cycles: float, threads: int) -> list[tuple[int, int]]:
        parts = slices(count, cycles, threads)
        needs_matrix = self._space.kernel is None and self._space.name != "precomputed"
        if needs_matrix or (sparse.issparse(queries) and isinstance(self._points, np.ndarray)):
            size = min(max(_BLOCK_VALUES // self._points.shape[0 if needs_matrix else 1], 1), parts[0][1])
            return [(start, min(start + size, count)) for start in range(0, count, size)]
        return parts

    def _prepare_queries(self, queries: Matrix | None, start: int, stop: int, n_jobs: int | None) -> Rows:
        space = self._space
        if queries is None and space.kernel is not None:
            return self._rows.between(start, stop)
        part = self._X if queries is None else queries
        part = part if stop - start == part.shape[0] else part[start:stop]
        if space.name == "precomputed":
            return make_kernel_rows(part, _IDENTITY_METRIC)
        space.check_sparse_support(part)
        part = space.transform_rows(like(part, self._points))
        if space.kernel is None:
            return Rows(space.compute_distances(part, self._points, n_jobs))
        return make_kernel_rows(part, space.kernel, n_jobs)


def _check_stored_neighbors(graph: Rows, k: int, first_excluded: int) -> None:
    counts = np.diff(graph.starts)
    if first_excluded >= 0:
        query_indices = np.repeat(np.arange(graph.n), counts)
        stored = graph.columns[graph.starts[0] : graph.starts[-1]]
        counts = counts - np.bincount(query_indices[stored == query_indices + first_excluded], minlength=graph.n)
    if counts.min() < k:
        raise ValueError(
            f"n_neighbors={k} needs that many stored entries in each row of the precomputed graph, but one row has "
            f"{counts.min()}. Store more neighbors, or lower n_neighbors."
        )
