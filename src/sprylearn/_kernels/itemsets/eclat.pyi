import numpy as np

class Miner:
    def __init__(
        self,
        cells: np.ndarray,
        baskets: int,
        counts: np.ndarray,
        selected: np.ndarray,
        kind: str,
        min_count: int,
        max_size: int,
        max_sets: float,
        threads: int,
    ) -> None: ...
    def advance(self, budget: int, threads: int) -> tuple[int, float]: ...
    def count_entries(self) -> float: ...
    def write_itemsets(self, threads: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
