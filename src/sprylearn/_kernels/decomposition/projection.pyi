import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

def project(
    X: Rows, mean: np.ndarray, matrix: np.ndarray, added: np.ndarray | None, out: np.ndarray, threads: int
) -> bool: ...
