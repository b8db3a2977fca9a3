"""The driver of label spreading.

With affinities W and their column sums D, the scores solve F = alpha D^-1/2 W D^-1/2 F + (1 - alpha) Y. Only the
proportions within a row matter, so this solves G = alpha D^-1 W G + D^-1/2 Y, whose rows are multiples of F's.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from sprylearn._base.distance.distance_matrix import PairwiseDistances
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import Matrix
from sprylearn._kernels.neighbors import label_spreading

_BLOCK_VALUES = 1 << 19
_MIN_DEGREE = 1e-290  # below this, weights have lost their precision and their inverse could overflow
_EXP_WORK = 8
_ROWS_PER_BATCH = 128


def _inverse(degrees: np.ndarray) -> np.ndarray:
    return 1 / np.where(degrees > _MIN_DEGREE, degrees, 1)


class SparseSpread:
    """Over a CSR matrix of affinities with no diagonal."""

    def __init__(
        self, graph: tuple[np.ndarray, ...], codes: np.ndarray, classes: int, alpha: float, n_jobs: int | None
    ) -> None:
        weights, sources, starts = graph[0], contiguous(graph[1], np.int64), contiguous(graph[2], np.int64)
        self._shape, inverse = (len(codes), classes), _inverse(np.bincount(sources, weights, len(codes)))
        pulls = np.repeat(alpha * inverse, np.diff(starts))
        pulls *= weights
        self._waves = label_spreading.Waves(starts, sources, pulls, np.sqrt(inverse), codes, classes)
        self._threads = thread_count(n_jobs, len(sources) * (10 + classes))

    def get_reached_mask(self) -> np.ndarray:
        """Return whether the graph leads to each row from a label."""
        is_reached = np.zeros(self._shape[0], bool)
        is_reached[self._waves.order] = True
        return is_reached

    def step(self) -> float:
        """Update each row, and return the greatest relative change."""
        return self._waves.sweep(self._threads)

    def scores(self) -> np.ndarray:
        scores = np.zeros(self._shape)
        scores[self._waves.order] = self._waves.scores[:, : self._shape[1]]
        return scores


class DenseSpread:
    """Over a full matrix of affinities, whose diagonal this clears."""

    def __init__(self, graph: np.ndarray, codes: np.ndarray, classes: int, alpha: float, n_jobs: int | None) -> None:
        np.fill_diagonal(graph, 0)
        inverse = _inverse(graph.sum(axis=0))[:, None]
        self._graph, self._pulls, self._n_jobs = graph, alpha * inverse, n_jobs
        self._seeds = np.sqrt(inverse) * (codes[:, None] == np.arange(classes))
        self._by_class = self._seeds.T.copy()

    def step(self) -> float:
        before = self._by_class.copy()
        for rows in self._split_batches():
            sums = blend(self._graph, self._by_class, self._n_jobs, rows)
            self._by_class[:, rows] = (self._pulls[rows] * sums + self._seeds[rows]).T
        totals = self._by_class.sum(axis=0)
        return float((np.abs(self._by_class - before).sum(axis=0) / np.where(totals > 0, totals, 1)).max())

    def _split_batches(self) -> list[np.ndarray]:
        """Groups of rows from the strongest scores to the faintest, so that each can use the news of the last."""
        n = len(self._graph)
        if n < 2 * _ROWS_PER_BATCH:
            return [np.arange(n, dtype=np.int64)]
        with np.errstate(divide="ignore"):
            faintness = -np.round(np.log(self._by_class.sum(axis=0) / np.sqrt(self._pulls[:, 0])))
        order = np.argsort(faintness).astype(np.int64)
        cuts = np.unique(np.searchsorted(faintness[order], faintness[order[::_ROWS_PER_BATCH]]))
        return np.split(order, cuts[1:])

    def scores(self) -> np.ndarray:
        return self._by_class.T.copy()


def blend(weights: np.ndarray, by_class: np.ndarray, n_jobs: int | None, rows: np.ndarray | None = None) -> np.ndarray:
    """`weights[rows] @ by_class.T`."""
    rows = np.arange(len(weights), dtype=np.int64) if rows is None else rows
    out, work = np.empty((len(rows), len(by_class))), weights.shape[1] * (1 + len(by_class) / 4)
    threads = thread_count(n_jobs, len(rows) * work)
    for start, stop in slices(len(rows), work, threads):
        label_spreading.blend(weights, rows[start:stop], by_class, out[start:stop], threads)
    return out


def iterate_gaussian_blocks(
    X: Matrix, reference: Matrix | None, gamma: float, n_jobs: int | None, out: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """exp(-gamma distance**2) for block after block of rows, within `X` or else relative to a row's nearest."""
    X, Y = X.astype(float, copy=False), None if reference is None else reference.astype(float, copy=False)
    pairs = PairwiseDistances(
        X, Y, MetricTransform("sqeuclidean", {}, X if Y is None else Y, rescale_tiny=False), n_jobs
    )
    n, width = X.shape[0], (X if Y is None else Y).shape[0]
    size = min(max(_BLOCK_VALUES // width, 48), n)
    scratch = np.empty((size, width)) if out is None else out
    for start in range(0, n, size):
        stop = min(start + size, n)
        block = scratch[: stop - start] if out is None else out[start:stop]
        pairs.fill(block, slice(start, stop))
        label_spreading.gaussian(block, gamma, Y is not None, thread_count(n_jobs, _EXP_WORK * block.size))
        yield block


def build_gaussian_graph(X: Matrix, gamma: float, n_jobs: int | None) -> np.ndarray:
    n = X.shape[0]
    require_memory(8 * n * n, f"The rbf kernel of {n:,} rows", "Use kernel='knn'.")
    graph = np.empty((n, n))
    for _ in iterate_gaussian_blocks(X, None, gamma, n_jobs, graph):
        pass
    return graph


def read_affinities(given: Any, shape: tuple[int, int]) -> Matrix:
    """A float64 copy of what a user's kernel returned."""
    W: Matrix = (
        sparse.csr_array(given, dtype=float, copy=True) if sparse.issparse(given) else np.array(given, float, order="C")
    )
    values = W.data if sparse.issparse(W) else W
    if W.shape != shape or not 0 <= values.min(initial=0) <= values.max(initial=0) < np.inf:
        raise ValueError(f"The kernel must return finite, non-negative affinities of shape {shape}. Got {W.shape}.")
    if sparse.issparse(W):
        W.check_format(full_check=True)
    return W


def remove_diagonal(W: sparse.csr_array) -> tuple[np.ndarray, ...]:
    W.data[W.indices == np.repeat(np.arange(W.shape[0]), np.diff(W.indptr))] = 0
    W.eliminate_zeros()
    return W.data, W.indices, W.indptr


def symmetrize_graph(graph: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """Return the CSR parts of the undirected graph in which each link has the greater of its two weights."""
    directed = sparse.csr_array(graph, shape=(len(graph[2]) - 1,) * 2)
    undirected = directed.maximum(directed.T)
    return undirected.data, undirected.indices, undirected.indptr
