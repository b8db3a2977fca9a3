import numpy as np

from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.linkage.clusters import Clusters

def compute_edge_lengths(rows: Rows, metric: Metric, edges: np.ndarray) -> np.ndarray: ...
def select_spanning_edges(edges: np.ndarray, n: int) -> np.ndarray: ...

class GraphClusters(Clusters):
    def __init__(
        self, method: str, points: np.ndarray, sizes: np.ndarray, edges: np.ndarray, lengths: np.ndarray
    ) -> None: ...
