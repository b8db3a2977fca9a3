from typing import Any

import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

class Scorer:
    k: int
    d: int
    work: float
    def answer(self, X: Rows | np.ndarray, answer: int, threads: int) -> np.ndarray | None: ...
    def answer_columns(self, columns: Rows, start: int, stop: int, answer: int, threads: int) -> np.ndarray | None: ...

class Affine(Scorer):
    def __init__(
        self,
        coefficients: Any,
        intercepts: Any,
        classify: bool,
        packed: bool,
        origin: np.ndarray | None = None,
        threshold: float = ...,
    ) -> None: ...

class Quadratic(Scorer):
    def __init__(self, means: np.ndarray, precision_cholesky: np.ndarray, constants: np.ndarray) -> None: ...

class Columns(Scorer):
    def __init__(self, d: int, log_priors: np.ndarray, float32_output: bool) -> None: ...
    def add_normal(self, columns: np.ndarray, means: np.ndarray, scales: np.ndarray, constants: np.ndarray) -> None: ...
    def add_categorical(self, columns: np.ndarray, starts: np.ndarray, log_probabilities: np.ndarray) -> None: ...
    def add_pieces(self, offsets: np.ndarray, pieces: np.ndarray) -> None: ...
    def add_kernel(
        self, columns: np.ndarray, pitches: np.ndarray, starts: np.ndarray, segments: np.ndarray, table: np.ndarray
    ) -> None: ...
