import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

def factor(
    X: Rows, targets: np.ndarray | None, weights: np.ndarray | None, origin: np.ndarray, threads: int
) -> np.ndarray: ...
def correlate_residuals(
    X: Rows, target: np.ndarray, weights: np.ndarray | None, origin: np.ndarray, coefficients: np.ndarray, threads: int
) -> tuple[np.ndarray, float]: ...
