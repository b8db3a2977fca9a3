from typing import Any

import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

class Expansion:
    row_cost: float
    def __init__(
        self,
        kernel: Any,
        points: Rows,
        squared_norms: np.ndarray,
        origin: np.ndarray | None,
        ids: np.ndarray,
        coefficients: Any,
        intercepts: np.ndarray,
        class_count: int,
    ) -> None: ...
    def evaluate(self, X: Rows, output_kind: int, threads: int) -> np.ndarray: ...

def center_rows(X: Rows, origin: np.ndarray | None, centered: np.ndarray | None, threads: int) -> np.ndarray: ...
def sparsify_rows(X: Rows, origin: np.ndarray | None) -> Rows: ...
def compute_mean_row(X: Rows, weights: np.ndarray) -> np.ndarray: ...
