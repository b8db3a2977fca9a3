"""Convert a connectivity constraint to the edges of a connected graph, and compute their lengths."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sprylearn._base.distance.distance_matrix import PairwiseDistances
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation.arrays import read_matrix
from sprylearn._base.validation.matrix_view import make_kernel_rows
from sprylearn._kernels.linkage import connectivity as graph


class ConnectivityGraph:
    """`edges` holds each pair of linked rows once."""

    def __init__(self, connectivity: Any, X: np.ndarray, space: MetricTransform, n_jobs: int | None) -> None:
        self._X, self._space, n = X.astype(float, copy=False), space, len(X)
        self._pairs = None if space.name == "precomputed" else PairwiseDistances(self._X, None, space, n_jobs)
        matrix = connectivity(X) if callable(connectivity) else connectivity
        adjacency = sparse.csr_array(read_matrix(matrix, name="connectivity", accept_sparse=True)) != 0
        if adjacency.shape != (n, n):
            raise ValueError(f"connectivity must have shape {(n, n)} for the {n} rows of X; got {adjacency.shape}.")
        adjacency = sparse.triu(adjacency + adjacency.T, 1)
        self.edges = np.column_stack([adjacency.row, adjacency.col]).astype(np.int32)
        self.n_components, labels = connected_components(adjacency, directed=False)
        if self.n_components > 1:
            warn_caller(
                f"connectivity has {self.n_components} connected components, so an edge was added between the closest "
                "rows of every two. Pass a connected graph to avoid this.",
            )
            self.edges = np.vstack([self.edges, *self._connect_components(labels)], dtype=np.int32)

    def _compute_distance_row(self, i: int) -> np.ndarray:
        if self._pairs is None:
            return self._X[i]
        out = np.empty((1, len(self._X)))
        self._pairs.fill(out, np.array([i]))
        return out[0]

    def _connect_components(self, labels: np.ndarray) -> list[np.ndarray]:
        """Return the closest pair of rows between every two components, searching from the smaller one."""
        require_memory(64 * self.n_components**2, "Linking all components", "Give a better connected graph.")
        ranks = np.argsort(np.argsort(np.bincount(labels), kind="stable"))[labels]
        bridges = []
        for rank in range(self.n_components - 1):
            later = np.flatnonzero(ranks > rank)
            min_distances, sources = np.full(len(later), np.inf), np.zeros(len(later), np.intp)
            for i in np.flatnonzero(ranks == rank).tolist():
                row = self._compute_distance_row(i)[later]
                sources[row < min_distances], min_distances = i, np.minimum(min_distances, row)
            order = np.lexsort((min_distances, ranks[later]))
            closest = order[np.diff(ranks[later][order], prepend=-1) > 0]
            bridges.append(np.column_stack([sources[closest], later[closest]]))
        return bridges

    def compute_edge_lengths(self) -> np.ndarray:
        space, metric = self._space, self._space.kernel
        if metric is not None:
            return (
                space.convert_distances(
                    graph.compute_edge_lengths(
                        make_kernel_rows(space.transform_rows(self._X), metric), metric, self.edges
                    )
                )
                * space.unit
            )
        out, order = np.empty(len(self.edges)), np.argsort(self.edges[:, 0], kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(self.edges[order, 0])) + 1):
            out[group] = self._compute_distance_row(self.edges[group[0], 0])[self.edges[group, 1]]
        return out
