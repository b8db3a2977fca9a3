import numpy as np

from sprylearn._kernels.common.matrix_view import Metric
from sprylearn._kernels.linkage.clusters import Clusters

class TreeCentroids(Clusters):
    def __init__(
        self, method: str, points: np.ndarray, sizes: np.ndarray, threads: int, tree: tuple[object, ...], metric: Metric
    ) -> None: ...
