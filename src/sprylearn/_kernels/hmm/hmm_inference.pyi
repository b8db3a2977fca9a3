import numpy as np

def row_length(k: int) -> int: ...
def run(
    task: int,
    start: np.ndarray,
    transitions: np.ndarray,
    table: np.ndarray,
    codes: np.ndarray | None,
    in_logs: bool,
    spans: np.ndarray,
    lattice: np.ndarray,
    scales: np.ndarray,
    path: np.ndarray | None,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]: ...
def tally(lattice: np.ndarray, codes: np.ndarray, symbols: int) -> np.ndarray: ...
