from typing import Any

import numpy as np

class Metric:
    name: str
    p: float
    is_angular: bool
    def __init__(self, name: str, p: float = 2) -> None: ...

class Rows:
    values: np.ndarray
    directions: Any
    starts: Any
    columns: Any
    n: int
    d: int
    is_sparse: bool
    row_size: int
    def __init__(
        self,
        values: np.ndarray,
        directions: np.ndarray | None = None,
        *,
        starts: np.ndarray | None = None,
        columns: np.ndarray | None = None,
        width: int = 0,
    ) -> None: ...
    def between(self, start: int, stop: int) -> Rows: ...
    def take(self, chosen: np.ndarray) -> np.ndarray: ...
