from collections.abc import Callable

import numpy as np

from sprylearn._kernels.linkage.clusters import Clusters

class OnDemandClusters(Clusters):
    def __init__(
        self,
        method: str,
        sizes: np.ndarray,
        threads: int,
        compute_rows: Callable[[np.ndarray, np.ndarray], object],
        row_cycles: float,
    ) -> None: ...

class SquareMatrixClusters(Clusters):
    def __init__(self, method: str, sizes: np.ndarray, square: np.ndarray) -> None: ...

class LazyMatrixClusters(OnDemandClusters):
    def __init__(
        self,
        method: str,
        sizes: np.ndarray,
        threads: int,
        compute_rows: Callable[[np.ndarray, np.ndarray], object],
        row_cycles: float,
        distances: np.ndarray | None = None,
        neighbors: np.ndarray | None = None,
    ) -> None: ...

class StreamingClusters(OnDemandClusters): ...

def gather_rows(condensed: np.ndarray, points: np.ndarray, out: np.ndarray, threads: int) -> None: ...
