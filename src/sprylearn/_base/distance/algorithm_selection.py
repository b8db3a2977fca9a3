"""Choose between the kd-tree and brute force. They give the same results, so only speed is affected.

A tree's efficiency depends on the data's intrinsic dimension, which its shape does not reveal. Where that is
uncertain, brute force is used until it has cost several times a tree's construction, or until a tree on a subsample
predicts a gain. Then the tree is built, and a few queries count the nodes that they visit. All costs are in cycles,
as measured with AVX2.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from sprylearn._base.distance import pca_filter
from sprylearn._base.distance.distance_matrix import build_inverted_index, estimate_sparse_query_cycles
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.distance import brute_force
from sprylearn._kernels.distance.neighbor_collector import Searcher
from sprylearn._kernels.kdtree import construct, query

type Selection = tuple[Searcher, float]  # with its cycles for one query
type TreeArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]

_TREE_KERNELS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski")
_MAX_TREE_ROWS = 2**31 - 100
_ALWAYS_TREE_FEATURES = 4  # up to this many columns, a tree wins on any data
_MAX_TREE_FEATURES = 40  # above this, a tree is almost never faster
# Brute force runs until it has cost this many times the construction of a tree, or of the PCA filter.
_TREE_COST_RATIO = 8
_SKETCH_COST_RATIO = 4
_SUBSAMPLE_STRIDE = 16


def build_tree(rows: Rows, n_jobs: int | None) -> TreeArrays:
    return construct.build_tree(rows, thread_count(n_jobs, _estimate_build_cycles(rows.n, rows.d) / 2))


def _estimate_build_cycles(n: int, d: int) -> float:
    return n * (math.log2(n / 16 + 1) + 2) * (6 + 1.6 * d)


def _can_use_tree(n: int, d: int, is_sparse: bool, metric: Metric, algorithm: str) -> bool:
    is_requested = d <= _MAX_TREE_FEATURES if algorithm == "auto" else algorithm != "brute"
    return is_requested and metric.name in _TREE_KERNELS and not is_sparse and n <= _MAX_TREE_ROWS


def is_tree_certain(points: Matrix, metric: Metric, algorithm: str) -> bool:
    """Return whether the kd-tree will be selected for any queries."""
    n, d = points.shape
    can_use_tree = _can_use_tree(n, d, not isinstance(points, np.ndarray), metric, algorithm)
    return can_use_tree and (algorithm != "auto" or d <= _ALWAYS_TREE_FEATURES)


class FixedSelector:
    def __init__(self, searcher: Searcher, cycles: float) -> None:
        self._selection = searcher, cycles

    def select_searcher(self, k: int, count: int, sample: object) -> Selection:
        return self._selection


class AlgorithmSelector:
    """Selects and caches the searchers. Thread races are harmless: at worst, a searcher is built or timed twice."""

    def __init__(self, rows: Rows, metric: Metric, algorithm: str, n_jobs: int | None) -> None:
        self._rows, self._metric, self._n_jobs = rows, metric, n_jobs
        self._n, self._d, self._is_sparse = rows.n, rows.d, rows.is_sparse
        self._algorithm = algorithm if _can_use_tree(rows.n, rows.d, rows.is_sparse, metric, algorithm) else "brute"
        self._may_sketch = (
            metric.name in ("euclidean", "sqeuclidean")
            and not rows.is_sparse
            and rows.n >= pca_filter.MIN_ROWS
            and pca_filter.MIN_COLUMNS <= rows.d <= pca_filter.MAX_COLUMNS
        )
        self._selections: dict[int, Selection] = {}
        self._brute_force_cycles = 0.0

    @cached_property
    def _tree_arrays(self) -> TreeArrays:
        return build_tree(self._rows, self._n_jobs)

    @cached_property
    def _tree_searcher(self) -> query.TreeSearcher:
        return query.TreeSearcher(self._tree_arrays, self._metric)

    @cached_property
    def _brute_searcher(self) -> Searcher:
        rows = self._rows
        if rows.is_sparse:
            return build_inverted_index(rows, self._metric)
        return brute_force.BruteForceSearcher(rows, self._metric, thread_count(self._n_jobs, rows.n * (rows.d + 20)))

    @cached_property
    def _filtered_searcher(self) -> brute_force.BruteForceSearcher | None:
        return pca_filter.build_filtered_searcher(self._rows, self._metric, self._n_jobs)

    def _evaluate_pca_filter(self, k: int, queries: Rows) -> Selection | None:
        if self._filtered_searcher is None:
            return None
        width, refined_count = (
            pca_filter.get_sketch_width(self._d),
            _count_visits(self._filtered_searcher, queries, min(k, self._n)),
        )
        cycles = (self._n / 30 + self._d / 4) * (width + 4) + refined_count * (150 + self._d)
        return (self._filtered_searcher, cycles) if cycles < self._estimate_brute_cycles(k) else None

    def _estimate_brute_cycles(self, k: int) -> float:
        if self._is_sparse:
            return estimate_sparse_query_cycles(self._rows)
        per_value = {"euclidean": 1 / 30, "sqeuclidean": 1 / 30, "minkowski": 1}.get(self._metric.name, 1 / 14)
        return self._n * (self._d + 4) * per_value + k * (60 * math.log(self._n / k + 2) + self._d) + 500

    def _estimate_tree_cycles(self, k: int, visits: float) -> float:
        return (
            visits * (40 + (7 if self._n * self._d < 50_000 else 15) * self._d)
            + 50 * k * math.log(8 * visits / k + 2)
            + 300
        )

    def select_searcher(self, k: int, count: int, sample: Callable[[], Rows] | None) -> Selection:
        """Return the searcher for `count` queries of `k` neighbors, and its cycles per query. `sample` returns a
        few.
        """
        if k in self._selections:
            return self._selections[k]
        n, d, brute_cycles = self._n, self._d, self._estimate_brute_cycles(k)
        if self._algorithm == "brute" and self._may_sketch:
            self._brute_force_cycles += count * brute_cycles
            if sample is None or self._brute_force_cycles < _SKETCH_COST_RATIO * pca_filter.estimate_sketch_cycles(
                self._rows
            ):
                return self._brute_searcher, brute_cycles
            selection = self._evaluate_pca_filter(k, sample()) or (self._brute_searcher, brute_cycles)
        elif self._algorithm == "brute":
            selection = self._brute_searcher, brute_cycles
        elif d <= _ALWAYS_TREE_FEATURES:
            selection = self._tree_searcher, self._estimate_tree_cycles(k, (6 + k / 8) * 1.3**d)
        elif self._algorithm != "auto" and sample is None:
            return self._tree_searcher, 0
        else:
            self._brute_force_cycles += count * brute_cycles
            assert sample is not None
            if self._algorithm == "auto" and not self._should_build_tree(k, count, sample):
                return self._brute_searcher, brute_cycles
            tree_cycles = self._estimate_tree_cycles(k, _count_visits(self._tree_searcher, sample(), min(k, n)))
            use_tree = self._algorithm != "auto" or tree_cycles < brute_cycles
            selection = (self._tree_searcher, tree_cycles) if use_tree else (self._brute_searcher, brute_cycles)
        self._selections[k] = selection
        return selection

    def release_rows(self) -> None:
        """Release the rows, after an explicitly requested tree has copied them."""
        del self._rows

    def get_tree_points(self) -> np.ndarray:
        columns, rows = self._tree_arrays[:2]
        points = np.empty((self._n, self._d), columns.dtype)
        points[rows] = columns[:, : self._n].T
        return points

    def _should_build_tree(self, k: int, count: int, sample: Callable[[], Rows]) -> bool:
        construction, brute_cycles = _estimate_build_cycles(self._n, self._d), self._estimate_brute_cycles(k)
        # The current batch is discounted, since a tree on a subsample evaluates it more cheaply.
        if self._brute_force_cycles - 0.8 * count * brute_cycles > _TREE_COST_RATIO * construction:
            return True
        if count * brute_cycles < construction or self._n < 2000 + _SUBSAMPLE_STRIDE * k:
            return False
        # A tree on a subsample is cheap. The larger the fraction that a query visits, the faster visits grow with n.
        subsample = Rows(self._rows.values[::_SUBSAMPLE_STRIDE].copy())
        visits = _count_visits(query.TreeSearcher(build_tree(subsample, 1), self._metric), sample(), k)
        growth = 1 + (_SUBSAMPLE_STRIDE - 1) * min(visits / (subsample.n / 20), 1)
        return construction + count * self._estimate_tree_cycles(k, visits * growth) < count * brute_cycles


def _count_visits(searcher: query.TreeSearcher | brute_force.BruteForceSearcher, queries: Rows, k: int) -> float:
    shape = (queries.n, k)
    searcher.query_nearest(queries, np.empty(shape), np.empty(shape, np.int64), -1, 1, 1)
    return searcher.mean_visits
