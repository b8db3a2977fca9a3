from typing import Any

import numpy as np

from sprylearn._kernels.tree.ranks import RankedColumns

CRITERIA: tuple[str, ...]

def draw_bootstrap_rows(
    seed: int, n_samples: int, n_draws: int, cumulative_weights: np.ndarray | None
) -> np.ndarray: ...

class TreeBuilder:
    def __init__(
        self,
        columns: RankedColumns,
        targets: np.ndarray,
        n_slots: int,
        weights: np.ndarray,
        seeds: np.ndarray,
        settings: Any,
        threads: int,
        n_draws: int = 0,
        cumulative_weights: np.ndarray | None = None,
        balance: bool = False,
        support: np.ndarray | None = None,
        reliabilities: np.ndarray | None = None,
    ) -> None: ...
    def advance(self, seconds: float) -> int: ...
    def take_arrays(self) -> dict[str, np.ndarray]: ...
