"""`Blocks` as Dask graphs."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from sprylearn._base.runtime.map_reduce import Blocks
from sprylearn._base.runtime.memory import get_available_bytes
from sprylearn.distributed._tasks import Job, PersistedBlock, Step, fold, merge_final_results

_FAN_IN = 16


class Source(NamedTuple):
    """Where a block comes from."""

    keys: tuple[Any, ...]
    opening: Step  # makes the block from their values
    first_row: int
    n: int


def get_client(get: Any) -> Any:
    """The client whose scheduler this is, or None for a local one."""
    owner = getattr(get, "__self__", None)
    return owner if hasattr(owner, "submit") else None


def _make_task_name(function: Any) -> str:
    """Dask learns how long tasks take by the first part of their names."""
    return f"sprylearn_{getattr(function, '__name__', 'pass').strip('_')}-{uuid.uuid4().hex}"


def _task(key: Any, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    from dask.task_spec import Task, TaskRef

    return Task(key, function, *map(TaskRef, inputs))


def _persist_block(value: Any, scratch: float) -> PersistedBlock:
    from dask.sizeof import sizeof

    return PersistedBlock(
        value, int(scratch) + sum(map(sizeof, value if isinstance(value, tuple) else vars(value).values()))
    )


def _get_persisted_value(inputs: tuple[PersistedBlock]) -> Any:
    return inputs[0].value


@dataclass(frozen=True)
class DaskBlocks(Blocks):
    get: Any  # the scheduler
    parents: Sequence[Any]  # collections whose graphs have the sources' keys
    sources: Sequence[Source]
    steps: tuple[Step, ...] = ()

    def map(self, function: Callable[..., Any], *args: Any) -> DaskBlocks:
        return replace(self, steps=(*self.steps, (function, args)))

    def only(self, chosen: Sequence[bool]) -> DaskBlocks:
        return replace(self, sources=list(compress(self.sources, chosen)))

    def _tasks(self, name: str, last_steps: Sequence[Step], *shared: Any) -> dict[Any, Any]:
        # Dask runs a block on each core, so the kernels need no threads of their own.
        threads = 1 if len(self.sources) > 1 else None
        return {
            (name, i): _task(
                (name, i),
                Job((source.opening, *self.steps, last), source.first_row, threads, bool(shared)),
                (*source.keys, *shared),
            )
            for i, (source, last) in enumerate(zip(self.sources, last_steps, strict=True))
        }

    def _graph(self, name: str, tasks: dict[Any, Any], *more_parents: Any) -> Any:
        from dask.highlevelgraph import HighLevelGraph

        return HighLevelGraph.from_collections(name, tasks, [*self.parents, *more_parents])

    def gather(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any], *args: Any, own: Sequence[Any] = ()
    ) -> Any:
        name = _make_task_name(function)
        tasks = self._tasks(name, [(function, (*args, item)) for item in own] or [(function, args)] * len(self.sources))
        keys = _add_merges(tasks, name, merge)
        return merge_final_results(merge, *self.get(self._graph(name, tasks), keys))

    def gather_lazily(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any], shared: Any, *args: Any
    ) -> Any:
        """A `Delayed` of what `gather` would give, with the value of the `Delayed` `shared` as the first argument."""
        from dask.delayed import Delayed

        name = _make_task_name(function)
        tasks = self._tasks(name, [(function, args)] * len(self.sources), shared.key)
        tasks[name] = _task(name, partial(merge_final_results, merge), _add_merges(tasks, name, merge))
        return Delayed(name, self._graph(name, tasks, shared))

    def persist(self, size: float, scratch: float) -> DaskBlocks:
        """Workers spill what they cannot hold. A local scheduler cannot, so it makes large blocks anew each time."""
        from dask.delayed import Delayed
        from dask.highlevelgraph import HighLevelGraph

        client = get_client(self.get)
        if client is None and 2 * (size + scratch * sum(source.n for source in self.sources)) > get_available_bytes():
            return self
        name = _make_task_name(_persist_block)
        tasks = self._tasks(name, [(_persist_block, (scratch * source.n,)) for source in self.sources])
        keys = list(tasks)
        held = self.get(self._graph(name, tasks), keys, **({} if client is None else {"sync": False}))
        graph = HighLevelGraph.from_collections(name, dict(zip(keys, held, strict=True)))
        sources = [
            source._replace(keys=(key,), opening=(_get_persisted_value, ()))
            for source, key in zip(self.sources, keys, strict=True)
        ]
        return DaskBlocks(self.get, [Delayed(keys[0], graph, layer=name)], sources)

    def held(self) -> list[Any]:
        """The futures of persisted blocks."""
        return [self.parents[0].dask[source.keys[0]] for source in self.sources]


def _add_merges(tasks: dict[Any, Any], name: str, merge: Callable[[Any, Any], Any]) -> list[Any]:
    """Add levels of merges until a few results are left, and return their keys. The tree depends on the count alone."""
    keys = list(tasks)
    while len(keys) > _FAN_IN:
        groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
        keys = [(f"merge_{name}", len(tasks) + i) for i in range(len(groups))]
        tasks.update({key: _task(key, partial(fold, merge), group) for key, group in zip(keys, groups, strict=True)})
    return keys
