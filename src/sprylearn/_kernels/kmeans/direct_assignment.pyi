import numpy as np

from sprylearn._kernels.common.matrix_view import Metric, Rows

class DirectAssigner:
    def __init__(self, centers: Rows, metric: Metric, for_sparse: bool, threads: int) -> None: ...
    def assign(self, rows: Rows, threads: int) -> np.ndarray: ...
