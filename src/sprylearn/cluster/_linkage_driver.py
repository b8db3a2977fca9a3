"""The driver of hierarchical clustering: select the nearest-neighbor search and the merge algorithm."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from sprylearn._base.distance.algorithm_selection import build_tree
from sprylearn._base.distance.distance_matrix import PairwiseDistances, compute_distance_matrix
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.distance.neighbor_index import Index
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix
from sprylearn._base.validation.scaling import choose_working_unit
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.distance.precomputed import PrecomputedSearcher
from sprylearn._kernels.linkage import (
    agglomerate,
    boruvka,
    centroid_tiles,
    centroid_tree,
    connectivity,
    lance_williams,
    linkage_matrix,
)
from sprylearn._kernels.linkage.clusters import Clusters
from sprylearn.cluster._connectivity import ConnectivityGraph

METHODS = ("single", "complete", "average", "weighted", "ward", "centroid", "median")
CENTROID_METHODS = ("ward", "centroid", "median")  # defined by centroids, so only for Euclidean distances
_INVERTING = ("centroid", "median")  # a merge may lie below an earlier one
_BLOCK_VALUES, _BLOCK_CYCLES = 1 << 20, 5e8
_MIN_NEIGHBOR_LIST_POINTS = 300  # points
_MAX_SQUARE_POINTS, _MAX_SQUARE_POINTS_WITH_TREE = 300, 100  # points, below which a full square matrix is fastest
_MAX_POINTS = 2**30

type Merges = tuple[np.ndarray, np.ndarray]  # a point of each of the two clusters, and the height
type RowFunction = Callable[[np.ndarray, np.ndarray], object]  # writes the rows of distances of some points


class LinkageBuilder:
    """Builds SciPy's linkage matrix by one method."""

    def __init__(self, method: str, n_jobs: int | None, verbose: int = 0, title: str = "linkage") -> None:
        self._method, self._n_jobs, self._verbose, self._title = method, n_jobs, verbose, title
        self._neighbor_count = 8 if method == "single" else 32  # neighbors per point, which replace most searches

    def build_from_points(self, X: Matrix, space: MetricTransform, weights: np.ndarray | None = None) -> np.ndarray:
        self._check_metric(space)
        if sparse.issparse(X):
            if self._method not in CENTROID_METHODS:
                return self._build_matrix(self._merge_points(X.astype(float), space, np.ones(X.shape[0])))
            require_memory(16 * X.shape[0] * X.shape[1], "Dense centroids", "Use average linkage on sparse rows.")
            X = X.toarray()
        X = X.astype(float, copy=False)

        # Equal rows merge first, at height 0. Searches among them would find nothing but ties.
        representatives = (
            np.arange(len(X), dtype=np.int32)
            if callable(space.name)
            else _find_representatives(X, space, weights, self._n_jobs)
        )
        distinct, sizes = (
            representatives == np.arange(len(X)),
            np.bincount(representatives, weights, len(X)).astype(float),
        )
        if distinct.all():
            return self._build_matrix(self._merge_points(X, space, sizes))
        distinct_rows, duplicate_rows = np.flatnonzero(distinct), np.flatnonzero(~distinct)
        pairs, heights = self._merge_points(X.take(distinct_rows, axis=0), space, sizes[distinct_rows])
        pairs = np.vstack(
            [np.column_stack([representatives[duplicate_rows], duplicate_rows]), distinct_rows.take(pairs)],
            dtype=np.int32,
        )
        return self._build_matrix((pairs, np.concatenate([np.zeros(len(duplicate_rows)), heights])))

    def _check_metric(self, space: MetricTransform) -> None:
        if self._method in CENTROID_METHODS and space.name != "euclidean":
            raise ValueError(
                f"{self._method!r} linkage is defined only for metric='euclidean'; got metric={space.name!r}. "
                "For other metrics, use 'average' linkage."
            )

    def build_from_graph(
        self, X: np.ndarray, space: MetricTransform, constraint: ConnectivityGraph, weights: np.ndarray | None
    ) -> np.ndarray:
        """Merge only clusters that an edge links. A merge may then lie below an earlier one."""
        self._check_metric(space)
        edges, geometric = constraint.edges, self._method in CENTROID_METHODS
        if weights is not None and not weights.all():
            raise ValueError("With connectivity, sample_weight must be positive: a row left out would cut the graph.")
        lengths = np.zeros(len(edges)) if geometric else constraint.compute_edge_lengths()
        if self._method == "single":
            order = _argsort_stable(lengths)
            order = order[connectivity.select_spanning_edges(edges[order], len(X))]
            return linkage_matrix.build_linkage_matrix(edges[order], lengths[order])
        points = _center_rows(space.transform_rows(X.astype(float))) if geometric else np.empty((len(X), 0))
        sizes = np.ones(len(X)) if weights is None else weights.copy()
        pairs, heights = self._run_merges(connectivity.GraphClusters(self._method, points, sizes, edges, lengths))
        return linkage_matrix.build_linkage_matrix(pairs, np.sqrt(heights) * space.unit if geometric else heights)

    def build_from_condensed(self, distances: np.ndarray, n: int) -> np.ndarray:
        def compute_rows(points: np.ndarray, out: np.ndarray) -> None:
            lance_williams.gather_rows(distances, points, out, thread_count(self._n_jobs, 4 * out.size))

        return self._build_from_distances(compute_rows, n, distances[None])

    def build_from_square(self, distances: np.ndarray) -> np.ndarray:
        def compute_rows(points: np.ndarray, out: np.ndarray) -> None:
            out[:] = distances[points]

        return self._build_from_distances(compute_rows, len(distances), distances)

    def _build_from_distances(self, compute_rows: RowFunction, n: int, values: np.ndarray) -> np.ndarray:
        if self._method not in CENTROID_METHODS:
            return self._build_matrix(self._merge_rows(compute_rows, np.ones(n), 4 * n))
        unit = choose_working_unit(values)

        def compute_squared_rows(points: np.ndarray, out: np.ndarray) -> None:
            compute_rows(points, out)
            np.square(out if unit == 1 else out / unit, out=out)

        pairs, heights = self._merge_rows(compute_squared_rows, np.ones(n), 5 * n)
        return self._build_matrix((pairs, np.sqrt(heights) * unit))

    def _build_matrix(self, merges: Merges) -> np.ndarray:
        pairs, heights = merges
        if self._method not in _INVERTING:
            order = _argsort_stable(heights)
            pairs, heights = pairs.take(order, axis=0), heights[order]
        return linkage_matrix.build_linkage_matrix(pairs, heights)

    def _merge_points(self, X: Matrix, space: MetricTransform, sizes: np.ndarray) -> Merges:
        n, d = X.shape
        if n == 1:
            return np.empty((0, 2), np.int32), np.empty(0)
        metric, dense = space.kernel, isinstance(X, np.ndarray)
        max_square_points = (
            _MAX_SQUARE_POINTS_WITH_TREE
            if self._method in CENTROID_METHODS and _should_use_tree(n, d)
            else _MAX_SQUARE_POINTS
        )
        if metric is not None and self._method != "single" and n < max_square_points:
            return self._merge_square(X, space, sizes)
        centroid_metrics = ("euclidean", "sqeuclidean", *(("manhattan", "chebyshev") if _should_use_tree(n, d) else ()))
        if (
            dense
            and metric is not None
            and metric.name in centroid_metrics
            and self._method in ("single", *CENTROID_METHODS)
        ):
            pairs, heights = self._merge_centroids(space.transform_rows(X), metric, sizes)
            return pairs, space.convert_distances(heights) * space.unit
        self._check_matrix_memory(n)
        row_pairs = PairwiseDistances(X, None, space, self._n_jobs)
        neighbor_lists = None if metric is None else self._find_neighbors(X, space)
        return self._merge_rows(
            lambda points, out: row_pairs.fill(out, points), sizes, n * row_pairs.work, neighbor_lists
        )

    def _merge_square(self, X: Matrix, space: MetricTransform, sizes: np.ndarray) -> Merges:
        if self._method not in CENTROID_METHODS:
            return self._run_merges(
                lance_williams.SquareMatrixClusters(
                    self._method, sizes, compute_distance_matrix(X, None, space, self._n_jobs)
                )
            )
        points = space.transform_rows(X)
        squared = MetricTransform("sqeuclidean", {}, points, rescale_tiny=False)
        squared_distances = compute_distance_matrix(points, None, squared, self._n_jobs, direct=True)
        weight_scale = self._get_weight_scale(sizes)
        pairs, heights = self._run_merges(
            lance_williams.SquareMatrixClusters(self._method, sizes / weight_scale, squared_distances)
        )
        return pairs, np.sqrt(heights) * (math.sqrt(weight_scale) * space.unit)

    def _get_weight_scale(self, sizes: np.ndarray) -> float:
        return 4.0 ** (math.frexp(sizes.max())[1] // 2) if self._method == "ward" else 1.0

    def _merge_centroids(self, X: np.ndarray, metric: Metric, sizes: np.ndarray) -> Merges:
        points, threads = X if self._method == "single" else _center_rows(X), self._get_thread_count(*X.shape)
        weight_scale = self._get_weight_scale(sizes)
        if _should_use_tree(*X.shape):
            tree = build_tree(Rows(points), self._n_jobs)
            order = tree[1].copy()
            tree[1][:] = np.arange(len(X))  # numbered in the tree's order, near clusters are near in memory
            points, sizes = points.take(order, axis=0), sizes.take(order) / weight_scale
            pairs, heights = self._run_merges(
                centroid_tree.TreeCentroids(self._method, points, sizes, threads, tree, metric)
            )
            pairs = order.take(pairs)
        else:
            neighbor_lists = (
                self._find_neighbors(points, MetricTransform("sqeuclidean", {}, points))
                if self._method == "single"
                else None
            )
            pairs, heights = self._run_merges(
                centroid_tiles.TileCentroids(self._method, points, sizes / weight_scale, threads), neighbor_lists
            )
        if metric.name == "euclidean":
            heights = np.sqrt(heights)
        return pairs, heights * math.sqrt(weight_scale)

    def _merge_rows(
        self, compute_rows: RowFunction, sizes: np.ndarray, row_cycles: float, neighbor_lists: Any = None
    ) -> Merges:
        n = len(sizes)
        self._check_matrix_memory(n)
        if neighbor_lists is None and n >= _MIN_NEIGHBOR_LIST_POINTS and self._method not in CENTROID_METHODS:
            neighbor_lists = self._select_neighbors(compute_rows, n, row_cycles)
        if self._method == "single":
            return self._run_merges(
                lance_williams.StreamingClusters(
                    self._method, sizes, self._get_thread_count(n), compute_rows, row_cycles
                ),
                neighbor_lists,
            )
        return self._run_merges(
            lance_williams.LazyMatrixClusters(
                self._method, sizes, self._get_thread_count(n), compute_rows, row_cycles, *(neighbor_lists or ())
            )
        )

    def _check_matrix_memory(self, n: int) -> None:
        if self._method != "single":
            require_memory(
                4 * n * n,
                f"{self._method.capitalize()} linkage of {n:,} points by their distances",
                "Ward, single, centroid and median linkage on points need no matrix; nor does KMeans.",
            )

    def _find_neighbors(self, X: Matrix, space: MetricTransform) -> tuple[np.ndarray, np.ndarray] | None:
        if X.shape[0] < _MIN_NEIGHBOR_LIST_POINTS:
            return None
        return Index(X, space, "auto", self._n_jobs).nearest(None, self._neighbor_count, np.float64, self._n_jobs)

    def _select_neighbors(self, compute_rows: RowFunction, n: int, row_cycles: float) -> tuple[np.ndarray, np.ndarray]:
        distances, neighbors = np.empty((n, self._neighbor_count)), np.empty((n, self._neighbor_count), np.int64)
        size = int(min(max(_BLOCK_VALUES // n, 16), _BLOCK_CYCLES / row_cycles + 1))
        block, selector, threads = np.empty((size, n)), PrecomputedSearcher(n), self._get_thread_count(n)
        for start in range(0, n, size):
            part = slice(start, min(start + size, n))
            rows = block[: part.stop - start]
            compute_rows(np.arange(start, part.stop, dtype=np.int32), rows)
            selector.query_nearest(Rows(rows), distances[part], neighbors[part], start, 1, threads)
        return distances, neighbors

    def _get_thread_count(self, n: int, d: int = 0) -> int:
        return thread_count(self._n_jobs, n * (1000 + 4 * d))

    def _run_merges(self, clusters: Clusters, neighbor_lists: Any = None) -> Merges:
        is_single_linkage = self._method == "single"
        task = (
            boruvka.SpanningTree(clusters, *(neighbor_lists or ()))
            if is_single_linkage
            else agglomerate.Agglomeration(clusters)
        )
        remaining = clusters.n - 1
        with progress_bar(self._verbose, self._title, remaining, " merges") as progress:
            while remaining:
                before, remaining = remaining, task.advance()
                progress.update(before - remaining)
        return task.pairs, task.heights


def check_point_count(n: int) -> None:
    if not 2 <= n <= _MAX_POINTS:
        raise ValueError(f"A hierarchy needs from 2 to {_MAX_POINTS:,} points, but X has {n} sample(s).")


def _center_rows(X: np.ndarray) -> np.ndarray:
    """Subtract a sample's median, since centroids lose precision far from the origin."""
    sample = np.sort(X[:: max(len(X) // 64 + 1, 8)], axis=0)
    return X - sample[len(sample) // 2]


def _should_use_tree(n: int, d: int) -> bool:
    return d <= 3 or (d < 24 and n >= 48 * 2**d)


def _argsort_stable(heights: np.ndarray) -> np.ndarray:
    """A stable argsort. NumPy's unstable one is vectorized, and a second sort by (rank, index) orders the ties."""
    if len(heights) < 2000:
        return heights.argsort(kind="stable")
    order = np.argsort(heights)
    is_increasing = np.diff(heights[order], prepend=-1) > 0
    return order if is_increasing.all() else np.sort(np.cumsum(is_increasing) << 32 | order) & 0xFFFFFFFF


def _find_representatives(
    X: np.ndarray, space: MetricTransform, weights: np.ndarray | None, n_jobs: int | None
) -> np.ndarray:
    """Return the row that each row merges with at height 0: its first duplicate or, at weight 0, its nearest row."""
    if weights is None or weights.all():
        return linkage_matrix.find_first_duplicates(X)
    weighted_rows, representatives = np.flatnonzero(weights), np.empty(len(X), np.int32)
    representatives[weighted_rows] = weighted_rows[linkage_matrix.find_first_duplicates(X[weighted_rows])]
    index = Index(X[weighted_rows], MetricTransform(space.name, {}, X[weighted_rows]), "auto", n_jobs)
    representatives[weights == 0] = weighted_rows[index.nearest(X[weights == 0], 1, np.float64, n_jobs)[1][:, 0]]
    return representatives
