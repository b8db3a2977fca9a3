import numpy as np

from sprylearn._kernels.common.matrix_view import Metric, Rows

class CenterUpdater:
    def __init__(
        self,
        rows: Rows,
        weights: np.ndarray | None,
        metric: Metric,
        centers: np.ndarray,
        is_float32: bool,
        threads: int,
    ) -> None: ...
    def update(self, labels: np.ndarray) -> tuple[int, float, list[int]]: ...
    def has_same_labels(self, labels: np.ndarray) -> bool: ...
    def get_totals(self) -> np.ndarray: ...

def add_totals(first: np.ndarray, second: np.ndarray) -> np.ndarray: ...
def move_centers(
    centers: np.ndarray, totals: np.ndarray, metric: Metric, is_float32: bool
) -> tuple[float, list[int]]: ...
def compute_inertia(
    rows: Rows,
    weights: np.ndarray | None,
    metric: Metric,
    centers: Rows,
    labels: np.ndarray,
    errors: np.ndarray | None,
    threads: int,
) -> float: ...
def compute_mean_variance(rows: Rows, weights: np.ndarray | None, max_weight_row: int, threads: int) -> float: ...
