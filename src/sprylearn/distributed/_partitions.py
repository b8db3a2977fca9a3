"""Cut Dask collections into blocks of whole rows, and line up the targets and weights with those of `X`."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array, check_consistent_length

from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.targets import read_target_array
from sprylearn.distributed._blocks import DaskBlocks, Source
from sprylearn.distributed._row_order import IndexSummary, check_row_order, has_index, summarize_index

type Describer = Callable[[Any], Any]


def is_dask(value: Any) -> bool:
    try:
        import dask
    except ImportError as error:
        message = 'sprylearn.distributed needs Dask. Install it with: pip install "sprylearn[dask]"'
        raise ImportError(message) from error
    return dask.is_dask_collection(value)


class Partitions:
    """A Dask array, data frame or series, as `Delayed` runs of rows."""

    def __init__(self, collection: Any, name: str = "X", alone: bool = True) -> None:
        """Collections that are not `alone` keep their graphs as they are, so that what they share runs once."""
        if not (is_dask(collection) and hasattr(collection, "ndim") and collection.ndim):
            raise TypeError(
                f"{name} must be a Dask array or data frame, not {type(collection).__name__}. For data in memory, use "
                "the model's own methods, or dask.array.from_array."
            )
        self.is_array = hasattr(collection, "chunks")
        self.lengths: list[int] | None = None
        if self.is_array:
            if collection.ndim > 2 or (name == "X" and collection.ndim == 1):
                raise ValueError(f"Expected a 2D array as {name}, got {collection.ndim}D. Reshape your data.")
            if collection.ndim == 2 and collection.numblocks[1] > 1:
                collection = collection.rechunk({1: -1})
            if not np.isnan(collection.shape[0]):
                self.lengths = list(collection.chunks[0])
        elif name == "X" and collection.ndim == 1:
            raise ValueError("Expected a data frame as X, got a series. Convert it with to_frame().")
        self.collection = collection
        # Optimising a frame spares it the columns that are not used, but an array would let go of persisted blocks.
        parts = collection.to_delayed(optimize_graph=alone and not self.is_array)
        self.parts = list(parts.ravel() if self.is_array else parts)
        self.findings: list[Any] = []  # of a survey, for the parts that have rows
        self.needs_index_summary = False
        self.index_summary: IndexSummary | None = None  # from a survey, if it is needed

    @property
    def get(self) -> Any:
        from dask.base import get_scheduler

        return get_scheduler(collections=[self.collection])

    @property
    def starts(self) -> list[int]:
        assert self.lengths is not None
        return np.cumsum([0, *self.lengths]).tolist()

    def source(self, i: int, first_row: int = 0, n: int = 0) -> Source:
        return Source((self.parts[i].key,), (_only, ()), first_row, n)

    def blocks(self, owner: Any = None) -> DaskBlocks:
        """The parts that have rows. Their lengths must be known."""
        bounds = enumerate(pairwise(self.starts))
        sources = [self.source(i, start, stop - start) for i, (start, stop) in bounds if stop > start]
        if not sources:
            check_array(np.empty((0, self.collection.shape[1])), estimator=owner, input_name="X")
        return DaskBlocks(self.get, self.parts[:1], sources)

    def first_rows(self, count: int) -> Any:
        """Some rows of the first part that has any, or None."""
        for i in range(len(self.parts)):
            (rows,) = DaskBlocks(self.get, self.parts[:1], [self.source(i)]).each(_head, count)
            if rows.shape[0]:
                return rows
        return None


def _only(inputs: tuple[Any]) -> Any:
    return inputs[0]


def _head(part: Any, count: int) -> Any:
    return (part.iloc if hasattr(part, "iloc") else part)[:count].copy()


class _PartitionSummary(NamedTuple):
    n: int
    value: Any = None
    failed: bool = False
    index_summary: Any = None


def _summarize_partition(part: Any, request: tuple[Describer | None, bool]) -> _PartitionSummary:
    describe, needs_index_summary = request
    finding = _PartitionSummary(part.shape[0], index_summary=summarize_index(part) if needs_index_summary else None)
    try:
        return finding._replace(value=describe(part) if describe and part.shape[0] else None)
    except ValueError, TypeError:
        return finding._replace(failed=True)


def survey(*asked: tuple[Partitions, Describer | None]) -> None:
    """In one pass, find the `lengths` that are not known, and the `findings` of each collection that has a function."""
    asked = tuple((whole, describe) for whole, describe in asked if describe or whole.lengths is None)
    if not asked:
        return
    sources = [whole.source(i) for whole, _ in asked for i in range(len(whole.parts))]
    blocks = DaskBlocks(asked[0][0].get, [whole.parts[0] for whole, _ in asked], sources)
    requests = [(describe, whole.needs_index_summary) for whole, describe in asked for _ in whole.parts]
    results = iter(blocks.each(_summarize_partition, own=requests))
    for whole, describe in asked:
        found = [next(results) for _ in whole.parts]
        whole.lengths, whole.findings = [part.n for part in found], [part.value for part in found if part.n]
        if whole.needs_index_summary:
            whole.index_summary = reduce(IndexSummary.merge, (part.index_summary for part in found))
        if describe and any(part.failed for part in found):
            whole.findings = whole.blocks().each(describe)  # this time, the error can name its row


class _RowRanges(NamedTuple):
    """The rows that a block takes from each of some parts."""

    slices: Sequence[slice]


def _assemble(inputs: Sequence[Any], *fields: Any) -> tuple[Any, ...]:
    """A block of `X`, and of each further field: its `_RowRanges` of the next inputs, or else the field as it is."""
    block, parts = [inputs[0]], iter(inputs[1:])
    for field in fields:
        if isinstance(field, _RowRanges):
            pieces = [np.asanyarray(next(parts))[cut] for cut in field.slices]
            masked = any(map(np.ma.isMaskedArray, pieces))
            field = pieces[0] if len(pieces) == 1 else (np.ma if masked else np).concatenate(pieces)
        block.append(field)
    return tuple(block)


class TrainingSet:
    """`X`, with targets and weights that may be in memory, or partitioned in any way. Rows match by position."""

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        self.X = Partitions(X, alone=not (is_dask(y) or is_dask(sample_weight)))
        self.y = Partitions(y, "y", alone=False) if is_dask(y) else y
        self.weights = Partitions(sample_weight, "sample_weight", False) if is_dask(sample_weight) else sample_weight
        self._inputs = {"X": X, "y": y, "sample_weight": sample_weight}
        self._compares_indexes = sum(map(has_index, self._inputs.values())) > 1
        for whole in (self.X, self.y, self.weights):
            if isinstance(whole, Partitions):
                whole.needs_index_summary = self._compares_indexes and not whole.is_array

    def survey(self, owner: Any, *describers: Describer | None) -> None:
        """Take a function or None for each of the three, and check that they have the same rows."""
        pairs = zip((self.X, self.y, self.weights), describers, strict=True)
        survey(*((whole, describe) for whole, describe in pairs if isinstance(whole, Partitions)))
        n = sum(source.n for source in self.X.blocks(owner).sources)
        if isinstance(self.y, Partitions):
            check_consistent_length(range(n), range(self.y.starts[-1]))
        elif self.y is not None:
            self.y = read_target_array(self.y, n, owner, multi_output=True)
        if not isinstance(self.weights, Partitions):
            self.weights = read_weights(self.weights, n)
        elif (shape := (self.weights.starts[-1], *self.weights.collection.shape[1:])) != (n,):
            raise ValueError(f"sample_weight.shape == {shape}, expected {(n,)}: give one weight for each row.")
        self._check_row_order()

    def _check_row_order(self) -> None:
        names, values, summaries = [], [], []
        for (name, value), whole in zip(self._inputs.items(), (self.X, self.y, self.weights), strict=True):
            if value is None or np.isscalar(value):
                continue
            names.append(name)
            values.append(value)
            if isinstance(whole, Partitions):
                summaries.append(whole.index_summary)
            else:
                summaries.append(summarize_index(value) if self._compares_indexes and has_index(value) else None)
        check_row_order(names, values, summaries)

    def blocks(self) -> DaskBlocks:
        """Tuples of the three, after a survey."""
        of_X, sources = self.X.blocks(), []
        others = [(other, other.starts if isinstance(other, Partitions) else []) for other in (self.y, self.weights)]
        for source in of_X.sources:
            start, stop, keys = source.first_row, source.first_row + source.n, list(source.keys)
            fields: list[Any] = []
            for other, starts in others:
                if isinstance(other, Partitions):
                    touched = range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
                    used = [i for i in touched if starts[i + 1] > starts[i]]
                    keys += [other.parts[i].key for i in used]
                    fields.append(_RowRanges([slice(max(start - starts[i], 0), stop - starts[i]) for i in used]))
                else:
                    fields.append(None if other is None else other[start:stop])
            sources.append(source._replace(keys=tuple(keys), opening=(_assemble, fields)))
        parents = [*of_X.parents, *(other.parts[0] for other, starts in others if starts)]
        return DaskBlocks(of_X.get, parents, sources)
