import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

CHUNK_ROW_COUNT: int

class YinyangAssigner:
    labels: np.ndarray
    def __init__(self, rows: Rows, codes: tuple[object, ...], k: int, group_count: int, threads: int) -> None: ...
    def set_centers(self, centers: Rows) -> None: ...
    def assign(self, start: int, stop: int) -> None: ...
