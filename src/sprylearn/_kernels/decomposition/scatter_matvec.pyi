import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

def scatter_times(
    X: Rows, weights: np.ndarray | None, mean: np.ndarray, vectors: np.ndarray, threads: int
) -> np.ndarray: ...
