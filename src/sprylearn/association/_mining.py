"""The driver of the search for itemsets."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.columns import is_missing
from sprylearn._kernels.itemsets import eclat, item_encoding, rule_generation
from sprylearn.association._baskets import Baskets

_FIRST_SLICE_CYCLES = 400_000  # on one thread, which is enough for a small search
_SLICE_CYCLES = 100_000_000


class MinedItemsets:
    """Set i holds `items[code]` for the ascending codes from `indptr[i]` to `indptr[i + 1]`."""

    def __init__(
        self,
        arrays: tuple[np.ndarray, ...],
        items: tuple[Any, ...],
        all_items: list[Any],
        n_baskets: int,
        min_count: int,
    ) -> None:
        self.codes, self.indptr, self.counts = arrays
        self.items, self.all_items, self.n_baskets, self.min_count = items, all_items, n_baskets, min_count

    def __reduce__(self) -> tuple[Any, ...]:
        return MinedItemsets, (
            (self.codes, self.indptr, self.counts),
            self.items,
            self.all_items,
            self.n_baskets,
            self.min_count,
        )

    @cached_property
    def index(self) -> rule_generation.ItemsetIndex:
        return rule_generation.ItemsetIndex(self.codes, self.indptr, self.counts, len(self.items))

    @cached_property
    def item_codes(self) -> dict[Any, int]:
        return {item: code for code, item in enumerate(self.items)}

    def get_sizes(self, indices: np.ndarray) -> np.ndarray:
        return self.indptr[indices + 1] - self.indptr[indices]

    def get_tuples(self, indices: np.ndarray) -> list[tuple[Any, ...]]:
        return item_encoding.decode_itemsets(self.codes, self.indptr, np.ascontiguousarray(indices), self.items)

    def count_overlaps(self, indices: np.ndarray, items: set[Any]) -> np.ndarray:
        """How many of `items` each of some sets has."""
        marked = np.zeros(len(self.items), np.uint8)
        marked[[self.item_codes[item] for item in items if item in self.item_codes]] = 1
        return rule_generation.count_overlaps(self.codes, self.indptr, indices, marked)


def compute_min_count(min_support: float, n: int) -> int:
    """Return `min_support` as a count. For a fraction, it is the smallest with `count / n >= min_support`."""
    if isinstance(min_support, int | np.integer):
        return int(min_support)
    estimate = math.ceil(float(min_support) * n)
    return next(count for count in (estimate - 1, estimate, estimate + 1) if count / n >= float(min_support))


def mine_itemsets(
    baskets: Baskets,
    min_support: float,
    max_size: int | None,
    kind: str,
    max_itemsets: int,
    n_jobs: int | None,
    verbose: int,
) -> MinedItemsets:
    n = len(baskets.indptr) - 1
    min_count = min(compute_min_count(min_support, n), n + 1)
    cells, counts = item_encoding.terminate_baskets(baskets.codes, baskets.indptr, len(baskets.items))
    selected = _select_frequent_items(baskets.items, counts, min_count)
    n_items = len(selected)
    threads = thread_count(n_jobs, len(cells) * 2.0 ** min(n_items, 30))
    miner = eclat.Miner(
        cells,
        n,
        counts,
        np.array(selected, np.int64),
        kind,
        min_count,
        min(max_size or n_items, n_items),
        max_itemsets,
        threads,
    )
    with progress_bar(verbose, "frequent_itemsets", n_items, "item") as progress:
        n_finished, sets = miner.advance(_FIRST_SLICE_CYCLES, 1)
        progress.update(n_finished)
        while n_finished < n_items and sets <= max_itemsets:
            n_finished_before = n_finished
            n_finished, sets = miner.advance(_SLICE_CYCLES, threads)
            progress.update(n_finished - n_finished_before)
    if sets > max_itemsets:
        raise ValueError(
            f"More than {max_itemsets:,} itemsets are in at least {min_count:,} of the {n:,} baskets. Raise "
            "min_support, set max_size, ask for closed or maximal sets, or raise the limit max_itemsets."
        )
    entries = miner.count_entries()
    require_memory(4 * entries + 24 * sets, f"{sets:,.0f} itemsets", "Raise min_support, or set max_size.")
    arrays = miner.write_itemsets(thread_count(n_jobs, 3 * entries + 20 * sets))
    return MinedItemsets(arrays, tuple(map(baskets.items.__getitem__, selected)), baskets.items, n, min_count)


def _select_frequent_items(items: list[Any], counts: np.ndarray, min_count: int) -> list[int]:
    """Their codes, in the items' own order if they have one, so that the form of the input does not matter."""
    frequent = (counts >= min_count).nonzero()[0].tolist()
    frequent = [code for code in frequent if type(items[code]) is int or not is_missing(items[code])]
    try:
        return sorted(frequent, key=items.__getitem__)
    except TypeError:
        return frequent
