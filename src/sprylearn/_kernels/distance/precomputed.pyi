from sprylearn._kernels.distance.neighbor_collector import Searcher

class PrecomputedSearcher(Searcher):
    def __init__(self, n: int) -> None: ...
