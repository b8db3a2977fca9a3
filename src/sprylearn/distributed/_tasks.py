"""What runs in a Dask task. Nothing here imports Dask."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from sprylearn._base.runtime.map_reduce import FIRST_ROW
from sprylearn._base.validation.array_layout import contiguous

type Step = tuple[Callable[..., Any], Sequence[Any]]  # a function, and its further arguments


@dataclass
class TaskError:
    """An error about the data, passed on as a result, so that the first block's is raised whichever ran first."""

    error: Exception


@dataclass
class PersistedBlock:
    """A persisted block. Its size includes the room that it may yet take, since Dask asks only once."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def task_context(first_row: int, threads: int | None) -> Iterator[None]:
    """Number the rows of messages from `first_row`, and set the kernels' threads. Both hold for this thread alone."""
    token = FIRST_ROW.set(first_row)
    try:
        with _openmp().limit(limits=threads):
            yield
    finally:
        FIRST_ROW.reset(token)


def _aligned(value: Any) -> Any:
    """An array that is read in place from a message need not be aligned."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_aligned, value))
    return contiguous(value) if type(value) is np.ndarray else value


@dataclass(eq=False, repr=False)
class Job:
    """Steps of which each takes the last one's result. The first takes the task's inputs, as a tuple."""

    steps: Sequence[Step]
    first_row: int
    threads: int | None
    shares_input: bool = False  # the task's last input is an argument of the last step

    def __call__(self, *inputs: Any) -> Any:
        steps = list(self.steps)
        if self.shares_input:
            steps[-1], inputs = (steps[-1][0], (inputs[-1], *steps[-1][1])), inputs[:-1]
        value: Any = inputs
        if isinstance(inputs[0], TaskError):
            return inputs[0]
        try:
            with task_context(self.first_row, self.threads):
                for function, args in steps:
                    value = function(value, *map(_aligned, args))
        except (ValueError, TypeError) as error:
            return TaskError(error.with_traceback(None))
        return value


def fold(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    refusals = [result for result in results if isinstance(result, TaskError)]
    return refusals[0] if refusals else reduce(merge, map(_aligned, results))


def merge_final_results(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    if isinstance(result := fold(merge, *results), TaskError):
        raise result.error
    return result
