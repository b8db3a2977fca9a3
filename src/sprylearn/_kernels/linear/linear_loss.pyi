from collections.abc import Sequence

import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

def compute_loss_and_gradient(
    X: Rows,
    target: np.ndarray | None,
    weights: np.ndarray | None,
    codes: np.ndarray | None,
    origin: np.ndarray,
    parameters: np.ndarray,
    probabilities: np.ndarray | None,
    threads: int,
) -> tuple[float, np.ndarray]: ...
def run_lbfgs_first_loop(step: np.ndarray, history: Sequence[tuple[np.ndarray, np.ndarray, float]]) -> list[float]: ...
def run_lbfgs_second_loop(
    step: np.ndarray, history: Sequence[tuple[np.ndarray, np.ndarray, float]], alphas: list[float]
) -> None: ...
def run_coordinate_descent(
    hessian: np.ndarray, gradient: np.ndarray, point: np.ndarray, penalties: np.ndarray, max_sweeps: int, tol: float
) -> bool: ...
