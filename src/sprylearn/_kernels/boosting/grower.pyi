from typing import Any

import numpy as np

def compute_weighted_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float: ...

class TreeGrower:
    def __init__(
        self,
        binned: Any,
        settings: Any,
        raw: np.ndarray,
        derivatives: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        threads: int,
        support: np.ndarray | None = None,
    ) -> None: ...
    def grow(self, start: int, stop: int, totals: np.ndarray, seed: int) -> None: ...
    def take_arrays(self) -> dict[str, np.ndarray]: ...
