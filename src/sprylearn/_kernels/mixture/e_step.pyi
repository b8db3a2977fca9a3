from typing import Any

import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

class Gaussians:
    k: int
    work: float
    def __init__(self, kind: int, means: np.ndarray, whiteners: np.ndarray, weights: np.ndarray | None) -> None: ...
    def answer(self, X: Rows | np.ndarray, answer: int, threads: int) -> np.ndarray | None: ...
    def fill(
        self, X: Rows | np.ndarray, answer: int, threads: int, out: np.ndarray | None
    ) -> tuple[np.ndarray, float]: ...
    def sums(
        self, X: Rows, weights: np.ndarray | None, shares: np.ndarray | None, origins: np.ndarray, threads: int
    ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, Any]: ...

def whiten(covariances: np.ndarray, least: np.ndarray, least_share: float) -> tuple[np.ndarray, bool]: ...
