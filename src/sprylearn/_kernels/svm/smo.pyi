from typing import Any

import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

class SmoBatch:
    residual: np.ndarray
    results: np.ndarray
    def __init__(
        self,
        kernel: Any,
        points: Rows,
        squared_norms: np.ndarray,
        norm_bounds: np.ndarray,
        offsets: np.ndarray,
        ids: np.ndarray,
        targets: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        beta: np.ndarray,
        tolerances: np.ndarray,
        epsilon: float,
        max_steps: int,
        shrinking: bool,
        cache_bytes: float,
        threads: int,
    ) -> None: ...
    def advance(self) -> int: ...
