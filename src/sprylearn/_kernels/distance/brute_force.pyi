from typing import Any

from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.distance.neighbor_collector import Searcher

class BruteForceSearcher(Searcher):
    mean_visits: float
    def __init__(self, rows: Rows, metric: Metric, threads: int, sketching: tuple[Any, ...] | None = None) -> None: ...
