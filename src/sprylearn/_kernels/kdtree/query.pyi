from sprylearn._kernels.common.matrix_view import Metric
from sprylearn._kernels.distance.neighbor_collector import Searcher

class TreeSearcher(Searcher):
    mean_visits: float
    def __init__(self, tree: tuple[object, ...], metric: Metric) -> None: ...
