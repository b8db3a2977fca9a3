"""Passes over rows that may be held elsewhere, in blocks. `sprylearn.distributed` supplies the blocks.

A driver marks a pass with `merged_by`, and then calls it alike on rows in memory and on `Blocks`.
"""

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, Self

FIRST_ROW = ContextVar("FIRST_ROW", default=0)  # of the block that this thread is working on


def row_number(row: Any) -> int:
    """A row's position among all rows, for a message."""
    return FIRST_ROW.get() + int(row)


class Blocks:
    """A value for each run of consecutive rows. Any block may be lost and made again at any time."""

    def gather(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any], *args: Any, own: Sequence[Any] = ()
    ) -> Any:
        """`function(block, *args)` of all blocks, merged in a fixed tree that keeps their order.

        `own` gives each block a last argument of its own. Of several errors, the first block's is raised.
        """
        raise NotImplementedError

    def map(self, function: Callable[..., Any], *args: Any) -> Self:
        """The blocks `function(block, *args)`."""
        raise NotImplementedError

    def only(self, chosen: Sequence[bool]) -> Self:
        raise NotImplementedError

    def persist(self, size: float, scratch: float) -> Self:
        """The same blocks, made once for many passes. They take about `size` bytes, and `scratch` more for a row."""
        raise NotImplementedError

    def each(self, function: Callable[..., Any], *args: Any, own: Sequence[Any] = ()) -> list[Any]:
        """`function(block, *args)` of each block."""
        return self.gather(_listed, operator.add, function, *args, own=own)


class Copies:
    """A whole training set, of which each of `count` workers can hold a copy."""

    count: int

    def run(self, function: Callable[..., Any], *args: Any, own: Sequence[Any]) -> list[Any]:
        """`function(X, y, sample_weight, *args, item)` for each item of `own`, each on a worker of its own."""
        raise NotImplementedError


def _listed(block: Any, function: Callable[..., Any], *args: Any) -> list[Any]:
    return [function(block, *args)]


def add_parts(first: Any, second: Any) -> Any:
    """Merge two tuples of sums."""
    return tuple(map(operator.add, first, second, strict=True))


def merged_by[Block, **Arguments, Result](
    merge: Callable[[Any, Any], Any],
) -> Callable[
    [Callable[Concatenate[Block, Arguments], Result]], Callable[Concatenate[Block | Blocks, Arguments], Result]
]:
    """Let a module's function of some rows take `Blocks` too. Its other arguments are small, and positional."""

    def decorate(function: Any) -> Any:
        @wraps(function)
        def run(rows: Any, *args: Any) -> Any:
            return rows.gather(run, merge, *args) if isinstance(rows, Blocks) else function(rows, *args)

        return run

    return decorate
