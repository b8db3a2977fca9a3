import numpy as np

def add_block(
    block: np.ndarray,
    row_start: int,
    column_start: int,
    run_indices: np.ndarray,
    run_ends: np.ndarray,
    sum_columns: np.ndarray,
    sums: np.ndarray,
    first_row: int,
    mirrored: bool,
    threads: int,
) -> None: ...
