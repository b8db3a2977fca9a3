"""Cut long work into slices, so that Ctrl-C and a progress bar can get in between them."""

from contextlib import AbstractContextManager
from typing import Any

_WORK_IN_A_SLICE = 500_000_000  # cycles for each thread: under a fifth of a second


def slices(count: int, work_each: float, threads: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Ranges of similar size that cover `count` items. Each starts at a multiple of `multiple`."""
    pieces = int(count * work_each / (threads * _WORK_IN_A_SLICE)) + 1
    if pieces == 1:
        return [(0, count)]
    size = -(-count // (pieces * multiple)) * multiple
    return [(start, min(start + size, count)) for start in range(0, count, size)]


class _NoBar:
    def __enter__(self) -> _NoBar:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def update(self, steps: int = 1) -> None:
        pass


def progress_bar(verbose: int, title: str, total: int | None, unit: str) -> AbstractContextManager[Any]:
    """A context whose `update()` advances a bar on standard error, if `verbose`."""
    if not verbose:
        return _NoBar()
    from tqdm import tqdm

    return tqdm(desc=title, total=total, unit=unit)
