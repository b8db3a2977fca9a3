import numpy as np

def count_votes(
    indices: np.ndarray,
    distances: np.ndarray | None,
    factors: np.ndarray | None,
    row_weights: np.ndarray | None,
    class_indices: np.ndarray,
    class_count: int,
    as_probabilities: bool,
) -> np.ndarray: ...
def predict_for_each_k(
    indices: np.ndarray,
    distances: np.ndarray | None,
    factors: np.ndarray | None,
    row_weights: np.ndarray | None,
    class_indices: np.ndarray,
    class_count: int,
) -> np.ndarray: ...
def average(
    indices: np.ndarray,
    distances: np.ndarray | None,
    factors: np.ndarray | None,
    row_weights: np.ndarray | None,
    targets: np.ndarray,
) -> np.ndarray: ...
