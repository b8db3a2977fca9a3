import numpy as np

from sprylearn._kernels.common.matrix_view import Metric, Rows

def get_cancellation_threshold(d: int, is_float32: bool, angular: bool) -> float: ...
def fill_distances(
    X: Rows,
    Y: Rows,
    metric: Metric,
    out: np.ndarray,
    threads: int,
    arithmetic_bytes: int,
    origin: np.ndarray | None,
    may_underflow: bool,
    diagonal: int | None,
    panel_cache: list[np.ndarray] | None = None,
) -> bool: ...
def mirror_triangle(out: np.ndarray, start: int, stop: int, threads: int) -> None: ...
