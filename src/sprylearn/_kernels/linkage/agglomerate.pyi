import numpy as np

from sprylearn._kernels.linkage.clusters import Clusters

class Agglomeration:
    pairs: np.ndarray
    heights: np.ndarray
    def __init__(self, clusters: Clusters) -> None: ...
    def advance(self) -> int: ...
