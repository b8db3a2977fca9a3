"""The base class of `Itemsets` and `Rules`: selection, iteration, frames and printing."""

from collections.abc import Iterator
from importlib import import_module
from itertools import chain
from typing import Any, ClassVar, Self, overload

import numpy as np

from sprylearn._base.estimator.result_table import Summary
from sprylearn._base.validation.parameters import integer, one_of
from sprylearn._kernels.itemsets import item_encoding
from sprylearn.association._mining import MinedItemsets

_ITERATION_BLOCK_SIZE = 4096
_MAX_PRINTED = 20


class ResultSequence[Entry]:
    _noun: ClassVar[str]
    _entry_type: ClassVar[type]

    n_baskets: int
    _mined: MinedItemsets

    def __len__(self) -> int:
        raise NotImplementedError

    def _take(self, positions: np.ndarray) -> Self:
        raise NotImplementedError

    def _get_itemset_columns(self) -> dict[str, np.ndarray]:
        """The columns that hold itemsets, as indices into the mined itemsets."""
        raise NotImplementedError

    def _get_measures(self) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def _get_entry_fields(self) -> list[np.ndarray]:
        """The measures that follow the sets in an entry."""
        return list(self._get_measures().values())

    def _get_tuples(self) -> list[list[tuple[Any, ...]]]:
        return [self._mined.get_tuples(indices) for indices in self._get_itemset_columns().values()]

    def _build_entries(self) -> list[Entry]:
        return item_encoding.build_records(self._entry_type, self._get_tuples(), self._get_entry_fields())

    def __iter__(self) -> Iterator[Entry]:
        if len(self) <= _ITERATION_BLOCK_SIZE:
            return iter(self._build_entries() if len(self) else ())
        return chain.from_iterable(
            self[start : start + _ITERATION_BLOCK_SIZE]._build_entries()
            for start in range(0, len(self), _ITERATION_BLOCK_SIZE)
        )

    @overload
    def __getitem__(self, key: int) -> Entry: ...
    @overload
    def __getitem__(self, key: slice | np.ndarray | list[int]) -> Self: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._take(np.arange(*key.indices(len(self))))
        if isinstance(key, int | np.integer):
            return self._take(np.array([range(len(self))[key]]))._build_entries()[0]
        return self._take(np.arange(len(self))[key].ravel())

    def _select_top(self, n: int, by: str) -> Self:
        integer(0).check(n, "n", "top")
        one_of(*self[:0]._get_measures()).check(by, "by", "top")
        values = getattr(self, by)
        candidates = np.arange(len(values))
        if 0 < n < len(values):
            candidates = np.flatnonzero(values >= np.partition(values, -n)[-n])
        return self._take(candidates[self._take(candidates)._rank_entries(by)[:n]])

    def _rank_entries(self, by: str) -> np.ndarray:
        """From best to worst. Ties go to the higher count, and then to the earlier entry."""
        measures = self._get_measures()
        return np.lexsort((-measures["count"], -measures[by]))

    def to_frame(self, library: str = "pandas") -> Any:
        """Convert the entries to a DataFrame.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default="pandas"
            The DataFrame library.

        Returns
        -------
        frame : DataFrame
            One row for each entry. Itemsets are tuples in pandas, and lists in the other libraries.
        """
        one_of("pandas", "polars", "pyarrow").check(library, "library", "to_frame")
        backend, columns = import_module(library), {}
        for name, indices in self._get_itemset_columns().items():
            if library == "polars":
                columns[name] = _to_polars_lists(backend, self._mined, indices)
            else:
                columns[name] = np.fromiter(self._mined.get_tuples(indices), object, len(indices))
        return (backend.table if library == "pyarrow" else backend.DataFrame)(columns | self._get_measures())

    def to_text(self) -> str:
        """Format all entries as a table.

        Returns
        -------
        text : str
            A header, and one line for each entry.
        """
        labels = [" -> ".join(map(format_itemset, sides)) for sides in zip(*self._get_tuples(), strict=True)]
        measures = {name: values.astype(float) for name, values in self._get_measures().items()}
        measures = {name: values if name == "count" else np.round(values, 4) for name, values in measures.items()}
        return repr(Summary({self._noun: np.array(labels, object)} | measures))

    def __repr__(self) -> str:
        title = f"{len(self):,} {self._noun}{'s' * (len(self) != 1)} from {self.n_baskets:,} baskets"
        rest = f"\n... and {len(self) - _MAX_PRINTED:,} more" if len(self) > _MAX_PRINTED else ""
        return f"{title}\n{self[:_MAX_PRINTED].to_text()}{rest}" if len(self) else title


def _to_polars_lists(polars: Any, mined: MinedItemsets, indices: np.ndarray) -> Any:
    """Grouping a flat column is many times quicker than converting tuples."""
    sizes = mined.get_sizes(indices)
    cells = np.arange(sizes.sum()) + np.repeat(mined.indptr[indices + 1] - np.cumsum(sizes), sizes)
    items = polars.Series(mined.items).gather(mined.codes[cells])
    flat = polars.DataFrame({"set": np.repeat(np.arange(len(sizes)), sizes), "item": items})
    return flat.set_sorted("set").group_by("set", maintain_order=True).agg("item")["item"]


def format_itemset(items: tuple[Any, ...]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"
