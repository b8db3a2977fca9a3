from collections.abc import Iterable
from typing import Any

class Fingerprint:
    layout: Any
    def __init__(self, sources: Iterable[Any]) -> None: ...

def get_current_layout(cache: dict[str, Any], name: str) -> Any: ...
