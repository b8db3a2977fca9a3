from typing import Any

import numpy as np

OUTPUT_KINDS: dict[str, int]

class Predictor:
    n_trees: int
    n_nodes: int
    cycles_per_row: float
    def __init__(self, trees: Any, levels: np.ndarray, n_slots: int) -> None: ...
    def allocate_output(self, n_samples: int, output_kind: int) -> np.ndarray: ...
    def predict(
        self,
        X: Any,
        output_kind: int,
        divisor: float,
        out: np.ndarray,
        start: int,
        stop: int,
        threads: int,
        order: np.ndarray | None = None,
        skipped: np.ndarray | None = None,
        n_trees: int = 0,
    ) -> None: ...
