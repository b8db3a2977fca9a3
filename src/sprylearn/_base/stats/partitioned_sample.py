"""A `Sample` whose rows are in blocks. It answers what drivers ask between passes, and holds no row itself."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from sprylearn._base.runtime.map_reduce import Blocks
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.stats.sample import Sample, weighed
from sprylearn._base.validation.arrays import Matrix, stored_values
from sprylearn._base.validation.tables import COLUMN_STATE

_MOST_DRAWN_ROWS = 1 << 16
_MOST_DRAWN_VALUES = 1 << 22
_LEAST_DRAWS_FOR_A_GROUP = 32
_WEIGHTS = operator.attrgetter("weights")


class BlockSummary(NamedTuple):
    """The size and kind of some rows."""

    n: int
    d: int
    stored: int  # values
    is_sparse: bool
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, X: Matrix) -> Self:
        return cls(X.shape[0], X.shape[1], stored_values(X).size, sparse.issparse(X), X.dtype)

    @property
    def row_size(self) -> int:
        return 1 + self.stored // self.n if self.is_sparse else self.d

    def merge(self, other: BlockSummary) -> BlockSummary:
        dtype = np.result_type(self.dtype, other.dtype)
        return BlockSummary(
            self.n + other.n, self.d, self.stored + other.stored, self.is_sparse or other.is_sparse, dtype
        )


class PartitionedSample(Blocks):
    """Blocks that are samples. `found` holds the fitted attributes that reading them gave, such as the classes."""

    n_jobs = None

    def __init__(
        self,
        blocks: Blocks,
        rows: BlockSummary,
        found: dict[str, Any],
        counts: np.ndarray,
        target_shape: tuple[int, ...] | None,
        weighted: bool,
    ) -> None:
        self._blocks, self._found, self._scratch = blocks, found, -1.0
        self.rows, self.counts, self.target_shape, self.weighted = rows, counts, target_shape, weighted
        self.groups, self.dtype = len(counts), rows.dtype
        self.width = rows.d + (0 if target_shape is None else int(np.prod(target_shape)))

    def read_by(self, model: Any) -> Self:
        """Record on a model what it would have on reading the rows."""
        if model.__sklearn_is_fitted__():
            for name in COLUMN_STATE:
                if not np.array_equal(before := getattr(model, name, ()), now := self._found.get(name, ())):
                    raise ValueError(f"A warm start needs the same columns, but {name} was {before} and is now {now}.")
        vars(model).update(self._found)
        return self

    def gather(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any], *args: Any, own: Sequence[Any] = ()
    ) -> Any:
        return self._blocks.gather(function, merge, *args, own=own)

    def changed(self, function: Callable[..., Sample], *args: Any) -> PartitionedSample:
        """The sample whose blocks are `function(block, *args)`, which may drop rows but keeps the targets."""
        blocks = self._blocks.map(function, *args)
        outlines, counts, weighted = zip(*blocks.each(_describe), strict=True)
        blocks = blocks.only([outline.n > 0 for outline in outlines])
        if self._scratch >= 0:
            blocks = blocks.persist(self._size, self._scratch)
        rows = reduce(BlockSummary.merge, outlines)
        changed = PartitionedSample(blocks, rows, self._found, np.sum(counts, axis=0), self.target_shape, weighted[0])
        changed._scratch = self._scratch
        return changed

    def kept(self, scratch: float = 0) -> PartitionedSample:
        """The sample, checked and held for many passes that keep up to `scratch` bytes for a row in its `memo`."""
        if self._scratch >= 0:
            return self
        blocks = self._blocks.map(_checked).persist(self._size, scratch)
        kept = PartitionedSample(blocks, self.rows, self._found, self.counts, self.target_shape, self.weighted)
        kept._scratch = scratch
        return kept

    def whole(self) -> Sample:
        """All rows, in memory."""
        require_memory(2 * self._size, f"Collecting {self.rows.n:,} rows", "Use fewer columns.")
        parts = self.each(_checked)
        weights, codes, targets = (
            None if getattr(parts[0], name) is None else np.concatenate([getattr(part, name) for part in parts])
            for name in ("weights", "codes", "targets")
        )
        return Sample(stack_rows([part.X for part in parts]), weights, codes, self.groups, targets)

    def weighed(self) -> PartitionedSample:
        """The sample without its rows of weight 0."""
        return self.changed(weighed) if self.weighted else self

    def drawn(
        self, groups: int, source: np.random.RandomState, weights_of: Callable[[Sample], Any] = _WEIGHTS
    ) -> Sample:
        """Rows to seed some groups from: all if they are few, or else one from each equal share of the weight."""
        count = max(min(_MOST_DRAWN_ROWS, _MOST_DRAWN_VALUES // self.rows.row_size), _LEAST_DRAWS_FOR_A_GROUP * groups)
        if self.rows.n <= count:
            return self.whole()
        bounds = np.cumsum([0, *self.each(_weight, weights_of)])
        places = (np.arange(count) + source.random_sample(count)) * (bounds[-1] / count)
        shares = np.split(places, np.searchsorted(places, bounds[1:-1]))
        own = [share - low for share, low in zip(shares, bounds, strict=False)]
        return Sample(stack_rows(self.each(_rows_at, weights_of, own=own)))

    @property
    def _size(self) -> float:
        return self.rows.stored * (self.dtype.itemsize + 4 * self.rows.is_sparse)

    @cached_property
    def totals(self) -> np.ndarray:
        return self.gather(operator.attrgetter("totals"), operator.add) if self.weighted else self.counts.astype(float)

    @property
    def weight(self) -> float:
        return float(self.totals.sum())

    def check(self) -> None:
        self.each(_check)


type AnySample = Sample | PartitionedSample


def stack_rows(parts: Sequence[Matrix]) -> Matrix:
    if any(map(sparse.issparse, parts)):
        return sparse.csr_array(sparse.vstack([sparse.csr_array(part) for part in parts], "csr"))
    return np.concatenate(parts)


def _check(sample: Sample) -> Any:
    return sample.check()


def _same(value: Any) -> Any:
    return value


def _checked(sample: Sample) -> Sample:
    """The sample without its hold on the table that it was read from."""
    return replace(sample, check=partial(_same, sample.check()))


def _describe(sample: Sample) -> tuple[BlockSummary, np.ndarray, bool]:
    return BlockSummary.of(sample.X), sample.counts, sample.weights is not None


def _weight(sample: Sample, weights_of: Callable[[Sample], Any]) -> float:
    return sample.rows.n if (weights := weights_of(sample)) is None else weights.sum()


def _rows_at(sample: Sample, weights_of: Callable[[Sample], Any], places: np.ndarray) -> Matrix:
    """The rows at some places along their running weight."""
    running = np.arange(1.0, sample.rows.n + 1) if (weights := weights_of(sample)) is None else np.cumsum(weights)
    return sample.X[np.searchsorted(running, np.minimum(places, np.nextafter(running[-1], 0)), "right")]
