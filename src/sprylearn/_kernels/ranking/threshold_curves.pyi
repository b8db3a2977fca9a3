import numpy as np

def separate(values: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, int]: ...
def steps(
    positives: np.ndarray,
    positive_weights: np.ndarray | None,
    negatives: np.ndarray,
    negative_weights: np.ndarray | None,
) -> list[np.ndarray]: ...
def areas(
    positives: np.ndarray,
    positive_weights: np.ndarray | None,
    negatives: np.ndarray,
    negative_weights: np.ndarray | None,
    positives_above: float,
    negatives_above: float,
) -> tuple[float, float]: ...
def trapezoids(x: np.ndarray, y: np.ndarray) -> tuple[float, bool, bool]: ...
