import numpy as np

from sprylearn._kernels.common.matrix_view import Metric, Rows

class Seeder:
    def __init__(
        self,
        rows: Rows,
        weights: np.ndarray | None,
        metric: Metric,
        codes: tuple[object, ...] | None,
        k: int,
        trials: int,
        threads: int,
    ) -> None: ...
    def add_seed(self, uniforms: np.ndarray, offset: int) -> int: ...
