import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

def add_sums(
    X: Rows, weights: np.ndarray | None, codes: np.ndarray, threshold: float, out: np.ndarray, threads: int
) -> bool: ...
def add_category_counts(
    X: Rows, weights: np.ndarray | None, codes: np.ndarray, starts: np.ndarray, out: np.ndarray, threads: int
) -> None: ...
def update_max_codes(X: Rows, weights: np.ndarray | None, highest: np.ndarray) -> int: ...
def update_ranges(
    X: Rows, weights: np.ndarray | None, columns: np.ndarray, minima: np.ndarray, maxima: np.ndarray
) -> None: ...
