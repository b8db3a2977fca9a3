import numpy as np

LOSSES: tuple[str, ...]
PADDING: int

def evaluate_loss(
    loss: str,
    quantile: float,
    raw: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    held_out_weights: np.ndarray | None,
    derivatives: np.ndarray,
    threads: int,
    residual_scale: float = 0,
) -> np.ndarray: ...
