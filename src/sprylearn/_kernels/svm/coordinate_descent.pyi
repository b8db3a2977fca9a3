import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

class CoordinateDescent:
    def __init__(
        self,
        method: int,
        rows: Rows,
        squared_norms: np.ndarray | None,
        bias: float,
        coordinates: np.ndarray,
        class_count: int,
        labels: np.ndarray,
        costs: np.ndarray,
        weights: np.ndarray,
        state: np.ndarray,
        tolerance: float,
        max_epochs: float,
        seed: int,
    ) -> None: ...
    def advance(self, values: float, threads: int) -> bool: ...
    def get_results(self) -> list[tuple[bool, float]]: ...
