import numpy as np

from sprylearn._kernels.linkage.clusters import Clusters

class TileCentroids(Clusters):
    def __init__(self, method: str, points: np.ndarray, sizes: np.ndarray, threads: int) -> None: ...
