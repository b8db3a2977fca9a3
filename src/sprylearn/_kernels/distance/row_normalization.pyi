import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

def measure(rows: Rows, centered: bool, threads: int) -> np.ndarray: ...
