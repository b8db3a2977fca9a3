"""Give each worker the whole training set, for models whose parts are fitted apart."""

import math
import operator
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sprylearn._base.runtime.map_reduce import Copies
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats.partitioned_sample import stack_rows
from sprylearn.distributed._blocks import get_client
from sprylearn.distributed._partitions import TrainingSet
from sprylearn.distributed._tasks import PersistedBlock, TaskError, merge_final_results, task_context

_PEAK_OVER_SIZE = 3  # the blocks, their concatenation, the ranks, and Dask's own margin


def _size(block: Any) -> int:
    from dask.sizeof import sizeof

    return sum(max(sizeof(part), getattr(part, "nbytes", 0)) for part in block)  # a broadcast array will be filled in


def _concatenate(parts: Sequence[Any]) -> Any:
    if parts[0] is None or len(parts) == 1:
        return parts[0]
    if hasattr(parts[0], "iloc"):
        from dask.dataframe.dispatch import concat

        return concat(list(parts), ignore_index=True)  # which unites the categories
    if any(map(sparse.issparse, parts)):
        return stack_rows(parts)
    return (np.ma if any(map(np.ma.isMaskedArray, parts)) else np).concatenate(parts)


def _concatenate_blocks(blocks: Sequence[Any]) -> list[Any]:
    return [_concatenate(parts) for parts in zip(*blocks, strict=True)]


def _run(function: Callable[..., Any], args: Sequence[Any], threads: int, report: bool, *held: PersistedBlock) -> Any:
    """The function's result and, from the one task that is asked to `report`, its warnings."""
    try:
        with task_context(0, threads), warnings.catch_warnings(record=True) if report else nullcontext([]) as caught:
            result = function(*_concatenate_blocks([block.value for block in held]), *args)
    except (ValueError, TypeError) as error:
        return TaskError(error.with_traceback(None))
    return [(result, [warning.message for warning in caught or ()])]


class _WorkerCopies(Copies):
    def __init__(self, client: Any, blocks: Any) -> None:
        self._client, self._blocks = client, blocks.persist(0, 0)
        needed = _PEAK_OVER_SIZE * self._blocks.gather(_size, operator.add)
        workers = client.run(_get_worker_capacity)
        self._threads = {address: threads for address, (threads, limit) in workers.items() if limit >= needed}
        self.count = len(self._threads)
        if not self.count:
            most = max((limit for _, limit in workers.values()), default=0)
            raise MemoryError(
                f"Each tree of a forest needs all rows on one worker, which would take {needed / 1e9:,.2f} GB, but the "
                f"largest worker has {most / 1e9:,.2f} GB. Fit on a sample, or give the workers more memory."
            )

    def run(self, function: Callable[..., Any], *args: Any, own: Sequence[Any]) -> list[Any]:
        # Left to itself, the scheduler would put every task where most of the blocks already are.
        futures = [
            self._client.submit(
                partial(_run, function, (*args, item), threads, i == 0),
                *self._blocks.held(),
                workers=[address],
                allow_other_workers=True,
                pure=False,
            )
            for i, (item, (address, threads)) in enumerate(zip(own, self._threads.items(), strict=False))
        ]
        results = merge_final_results(operator.add, *self._client.gather(futures))
        for message in results[0][1]:
            warn_caller(message)
        return [result for result, _ in results]


def _get_worker_capacity(dask_worker: Any) -> tuple[int, float]:
    return dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit or math.inf


def fit_on_copies(model: Any, data: TrainingSet) -> Any:
    data.survey(model, None, None, None)
    blocks = data.blocks()
    if (client := get_client(blocks.get)) is not None:
        return model.fit(_WorkerCopies(client, blocks), None)
    size = 4 * data.X.starts[-1] * data.X.collection.shape[1] * (not sparse.issparse(data.X.collection._meta))
    require_memory(_PEAK_OVER_SIZE * size, "Collecting the rows for a forest", "Fit on a sample.")
    return model.fit(*_concatenate_blocks(blocks.each(tuple)))
