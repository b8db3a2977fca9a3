import numpy as np

def count(
    columns: np.ndarray,
    chosen: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    cells: int,
    weights: np.ndarray | None,
    threads: int,
) -> np.ndarray: ...
def draw(probabilities: np.ndarray, rows: np.ndarray | None, uniforms: np.ndarray, before: int = 0) -> np.ndarray: ...
