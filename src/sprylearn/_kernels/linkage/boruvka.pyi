import numpy as np

from sprylearn._kernels.linkage.clusters import Clusters

class SpanningTree:
    pairs: np.ndarray
    heights: np.ndarray
    def __init__(
        self, clusters: Clusters, distances: np.ndarray | None = None, neighbors: np.ndarray | None = None
    ) -> None: ...
    def advance(self) -> int: ...
