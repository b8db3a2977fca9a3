"""Refuse inputs whose rows, which are matched by position, are evidently in different orders."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_MODULUS = 2**64


class IndexSummary(NamedTuple):
    """Hashes of a run of index labels, which combine to the same value however the rows are partitioned."""

    row_count: int
    label_hash: int  # independent of the order
    order_hash: int  # the sum of each label's hash times its position
    is_positional: bool  # every partition counts from 0, so the labels identify no row

    def merge(self, other: IndexSummary) -> IndexSummary:
        return IndexSummary(
            self.row_count + other.row_count,
            (self.label_hash + other.label_hash) % _MODULUS,
            (self.order_hash + other.order_hash + self.row_count * other.label_hash) % _MODULUS,
            self.is_positional and other.is_positional,
        )


def summarize_index(part: Any) -> IndexSummary:
    """Summarize the index of a pandas frame or series."""
    import pandas

    hashes = pandas.util.hash_pandas_object(part.index).to_numpy()
    order_hash = int(hashes @ np.arange(len(hashes), dtype=np.uint64))
    return IndexSummary(len(hashes), int(hashes.sum()), order_hash, part.index.equals(pandas.RangeIndex(len(hashes))))


def has_index(value: Any) -> bool:
    """Return whether this is a pandas or Dask frame or series."""
    return hasattr(value, "loc")


def was_sorted_by_dask(value: Any) -> bool:
    """Return whether `dask.dataframe.from_pandas` has changed the order of the rows, as it does by default."""
    if not (has_index(value) and hasattr(value, "expr")):
        return False
    sources = (node for node in value.expr.walk() if type(node).__name__ == "FromPandas")
    return any(source.sort and not source.operand("frame").index.is_monotonic_increasing for source in sources)


def _has_original_order(value: Any, summary: IndexSummary | None) -> bool:
    """Return whether the rows have no labels to compare, and come straight from memory."""
    if hasattr(value, "chunks") and hasattr(value, "dask"):
        return any(str(layer).startswith("array-") for layer in value.dask.layers)  # from `dask.array.from_array`
    return summary is None or (summary.is_positional and not hasattr(value, "dask"))


def check_row_order(names: Sequence[str], values: Sequence[Any], summaries: Sequence[IndexSummary | None]) -> None:
    """Raise `ValueError` if two of the inputs list their rows in different orders.

    `summaries` has None for an input with no index, and for the only one that has an index.
    """
    inputs = list(zip(names, values, summaries, strict=True))
    for name, value, summary in inputs:
        if not (hasattr(value, "dask") and has_index(value)):
            continue
        for other_name, other_value, other in inputs:
            if other_value is value:
                continue
            if summary and other and _are_indexes_inconsistent(summary, other):
                raise ValueError(
                    f"The indexes of {name} and {other_name} differ in order or in labels, so matching their rows by "
                    "position would pair the wrong ones. dask.dataframe.from_pandas sorts by the index unless it is "
                    "given sort=False. Take both from one Dask frame, or give both the same index."
                )
            is_same_index = summary and other and summary.order_hash == other.order_hash
            if not is_same_index and _has_original_order(other_value, other) and was_sorted_by_dask(value):
                raise ValueError(
                    f"dask.dataframe.from_pandas has sorted the rows of {name} by their index, but {other_name} has no "
                    "index that shows its order. Pass sort=False to from_pandas, or take both from one Dask frame."
                )


def _are_indexes_inconsistent(first: IndexSummary, second: IndexSummary) -> bool:
    if first.order_hash == second.order_hash or (first.is_positional and second.is_positional):
        return False
    return first.label_hash == second.label_hash or not (first.is_positional or second.is_positional)
