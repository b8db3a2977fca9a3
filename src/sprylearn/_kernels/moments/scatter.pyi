import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

def products(
    X: Rows,
    targets: np.ndarray | None,
    weights: np.ndarray | None,
    codes: np.ndarray | None,
    origins: np.ndarray,
    pooled: bool,
    threads: int,
    narrow: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def squares(
    X: Rows, weights: np.ndarray | None, codes: np.ndarray | None, origins: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
def locate(
    X: Rows, targets: np.ndarray | None, weights: np.ndarray | None, codes: np.ndarray | None, groups: int
) -> np.ndarray: ...
