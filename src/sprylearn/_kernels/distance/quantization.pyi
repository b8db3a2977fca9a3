from sprylearn._kernels.common.matrix_view import Metric, Rows

class Grid:
    def __init__(self, rows: Rows, metric: Metric, headroom: float) -> None: ...
