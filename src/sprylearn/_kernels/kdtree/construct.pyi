import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

def build_tree(source: Rows, threads: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]: ...
