import numpy as np

from sprylearn._kernels.tree.ranks import RankedColumns

def bin_columns(
    columns: RankedColumns,
    weights: np.ndarray,
    max_bins: int,
    codes: np.ndarray,
    edges: np.ndarray,
    n_bins: np.ndarray,
    threads: int,
) -> None: ...
def find_bundles(codes: np.ndarray, sizes: np.ndarray) -> np.ndarray: ...
def pack_rows(codes: np.ndarray, bundles: np.ndarray, threads: int) -> np.ndarray: ...
