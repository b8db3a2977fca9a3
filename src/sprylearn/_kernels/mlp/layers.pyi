from collections.abc import Sequence

import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

class Network:
    def __init__(
        self,
        units: Sequence[int],
        hidden_activation: str,
        output_activation: str,
        is_float32: bool,
        sparse: bool,
        trainable: bool,
    ) -> None: ...
    def get_views(self, kind: int) -> list[np.ndarray]: ...
    def predict(self, X: Rows, threads: int) -> np.ndarray: ...
    def train(
        self,
        X: Rows,
        y: np.ndarray,
        weights: np.ndarray | None,
        order: np.ndarray,
        batch: int,
        rule: str,
        alpha: float,
        rate: float,
        first_decay: float,
        second_decay: float,
        epsilon: float,
        steps: int,
        threads: int,
    ) -> np.ndarray: ...
