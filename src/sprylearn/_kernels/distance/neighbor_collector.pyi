import numpy as np

from sprylearn._kernels.common.matrix_view import Rows

class Searcher:
    def query_nearest(
        self, queries: Rows, distances: np.ndarray, indices: np.ndarray, first_excluded: int, scale: float, threads: int
    ) -> None: ...
    def query_radius(
        self,
        queries: Rows,
        radii: np.ndarray,
        is_float32: bool,
        sort_by_distance: bool,
        first_excluded: int,
        scale: float,
        threads: int,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
