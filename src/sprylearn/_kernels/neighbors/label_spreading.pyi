import numpy as np

class Waves:
    order: np.ndarray
    scores: np.ndarray
    def __init__(
        self,
        indptr: np.ndarray,
        sources: np.ndarray,
        weights: np.ndarray,
        seeds: np.ndarray,
        codes: np.ndarray,
        class_count: int,
    ) -> None: ...
    def sweep(self, threads: int) -> float: ...

def gaussian(squares: np.ndarray, gamma: float, relative: bool, threads: int) -> None: ...
def blend(weights: np.ndarray, rows: np.ndarray, scores: np.ndarray, out: np.ndarray, threads: int) -> None: ...
