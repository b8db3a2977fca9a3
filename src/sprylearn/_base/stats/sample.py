"""Weighted, grouped rows in memory: the input of each pass that accumulates statistics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import Matrix, as_matrix
from sprylearn._base.validation.matrix_view import make_plain_rows
from sprylearn._kernels.common.matrix_view import Rows
from sprylearn._kernels.moments import scatter


def _trust() -> None:
    """The check of values that need none."""


@dataclass(frozen=True)
class Sample:
    """Weighted rows in groups, with C-ordered float64 `targets` as further columns.

    The values of `X` need not have been checked: `check` is called, to raise, only if the sums look wrong.
    """

    X: Matrix
    weights: np.ndarray | None = None
    codes: np.ndarray | None = None
    groups: int = 1
    targets: np.ndarray | None = None
    n_jobs: int | None = None
    check: Callable[[], Any] = _trust

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.X, self.weights, self.codes, self.groups, self.targets, self.n_jobs, self.check)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """What one pass leaves to speed up the next. It may be empty at any pass, since a block can move."""
        return {}

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.X.dtype

    @cached_property
    def rows(self) -> Rows:
        return make_plain_rows(self.X)

    @property
    def width(self) -> int:
        return self.rows.d + (0 if self.targets is None else self.targets.shape[1])

    @property
    def weight(self) -> float:
        return float(self.rows.n if self.weights is None else self.weights.sum())

    @property
    def counts(self) -> np.ndarray:
        """Each group's number of rows."""
        return np.array([self.rows.n]) if self.codes is None else np.bincount(self.codes, None, self.groups)

    @property
    def totals(self) -> np.ndarray:
        """Each group's weight."""
        if self.codes is None:
            return np.array([self.weight])
        return np.bincount(self.codes, self.weights, self.groups).astype(float)

    # These three mean more for a `PartitionedSample` sample.
    def whole(self) -> Self:
        return self

    def kept(self, scratch: float = 0) -> Self:
        return self

    def changed(self, function: Callable[..., Sample], *args: Any) -> Sample:
        return function(self, *args)

    def approximate_means(self) -> np.ndarray:
        return scatter.locate(self.rows, self.targets, self.weights, self.codes, self.groups)

    def pieces(self, row_work: float) -> Iterator[tuple[Rows, Any, Any, Any, int]]:
        """The rows, targets, weights, codes and threads of slices whose bounds do not depend on the threads."""
        for start, stop in slices(self.rows.n, row_work, 2):
            targets, weights, codes = (
                None if array is None else array[start:stop] for array in (self.targets, self.weights, self.codes)
            )
            threads = thread_count(self.n_jobs, (stop - start) * row_work)
            yield self.rows.between(start, stop), targets, weights, codes, threads


def weighed(sample: Sample) -> Sample:
    """A sample of one group without its rows of weight 0."""
    if sample.weights is None or sample.weights.all():
        return sample
    sample.check()
    kept = sample.weights > 0
    return Sample(sample.X[kept], sample.weights[kept], n_jobs=sample.n_jobs)


def _unpickled(X: Matrix, *fields: Any) -> Sample:
    """Arrays that are read in place from a message or a file need not be aligned."""
    aligned: list[Any] = [contiguous(field) if isinstance(field, np.ndarray) else field for field in fields]
    return Sample(as_matrix(X, "X", None, accept_sparse=True), *aligned)
