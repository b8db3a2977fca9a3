import numpy as np

from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.distance.neighbor_collector import Searcher

class InvertedIndex(Searcher):
    def __init__(self, rows: Rows, columns: Rows, metric: Metric) -> None: ...
    def fill_distances(self, queries: Rows, out: np.ndarray, threads: int) -> bool: ...
