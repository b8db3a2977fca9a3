import numpy as np

def fill_distances(
    X: np.ndarray,
    Y_transposed: np.ndarray,
    factors: np.ndarray,
    caps: np.ndarray,
    squared: bool,
    disjoint_distance: float,
    out: np.ndarray,
    threads: int,
) -> None: ...
