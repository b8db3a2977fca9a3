from collections.abc import Callable, Iterable
from typing import Any

def call_each[Result](function: Callable[[Any], Result], items: Iterable[Any], threads: int) -> list[Result]: ...
