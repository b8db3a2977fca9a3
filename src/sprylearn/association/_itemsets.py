"""`frequent_itemsets` and its result."""

from typing import Any, Literal, Self

import numpy as np

from sprylearn._base.validation import parameters as rule
from sprylearn.association._baskets import validate_baskets
from sprylearn.association._mining import MinedItemsets, mine_itemsets
from sprylearn.association._result_sequence import ResultSequence

_COUNT, _FRACTION = rule.integer(1), rule.real(0, 1, "right")
SUPPORT = rule.Rule(
    lambda value: not isinstance(value, bool) and (_COUNT.accepts(value) or _FRACTION.accepts(value)),
    "a count of baskets (an int of at least 1) or a fraction of them (a float in the range (0, 1])",
)
LIMIT = rule.integer(1, 2**31 - 1)
OPTIONAL_SIZE = rule.NONE | rule.integer(1)
_KIND = rule.one_of("all", "closed", "maximal")


class Itemsets(ResultSequence[tuple[tuple[Any, ...], int]]):
    """The result of `frequent_itemsets`: a sequence of `(items, count)`, held as flat arrays.

    An integer index gives one pair. A slice, a mask or an array of positions gives `Itemsets`.

    Attributes
    ----------
    count : ndarray of shape (n_itemsets,)
        The number of baskets that contain each itemset.
    support : ndarray of shape (n_itemsets,)
        The fraction of the baskets that contain each itemset.
    size : ndarray of shape (n_itemsets,)
        The number of items in each itemset.
    n_baskets : int
        The number of baskets that were mined.
    kind : {"all", "closed", "maximal"}
        The kind of itemsets that was mined.

    Examples
    --------
    >>> from sprylearn.association import frequent_itemsets
    >>> baskets = [["bread", "butter"], ["bread", "butter"], ["bread"], ["milk"]]
    >>> list(frequent_itemsets(baskets, min_support=2).top(1))
    [(('bread',), 3)]
    """

    _noun = "itemset"
    _entry_type = tuple

    def __init__(self, mined: MinedItemsets, kind: str, selection: np.ndarray | None = None) -> None:
        self._mined, self._selection = mined, selection
        self.kind, self.n_baskets = kind, mined.n_baskets

    def __len__(self) -> int:
        return len(self._mined.counts if self._selection is None else self._selection)

    @property
    def _indices(self) -> np.ndarray:
        return np.arange(len(self), dtype=np.int64) if self._selection is None else self._selection

    @property
    def count(self) -> np.ndarray:
        return self._mined.counts[self._indices]

    @property
    def support(self) -> np.ndarray:
        return self.count / self.n_baskets

    @property
    def size(self) -> np.ndarray:
        return self._mined.get_sizes(self._indices)

    def top(self, n: int, by: str = "count") -> Self:
        """Select the itemsets with the highest value of a measure.

        Parameters
        ----------
        n : int
            The maximum number of itemsets.
        by : {"count", "support", "size"}, default="count"
            The measure to rank by.

        Returns
        -------
        itemsets : Itemsets
            In descending order of `by`.
        """
        return self._select_top(n, by)

    def _take(self, positions: np.ndarray) -> Self:
        return type(self)(self._mined, self.kind, positions if self._selection is None else self._selection[positions])

    def _get_itemset_columns(self) -> dict[str, np.ndarray]:
        return {"items": self._indices}

    def _get_measures(self) -> dict[str, np.ndarray]:
        return {"count": self.count, "support": self.support, "size": self.size}

    def _get_entry_fields(self) -> list[np.ndarray]:
        return [self.count]


def frequent_itemsets(
    baskets: Any,
    min_support: float,
    max_size: int | None = None,
    kind: Literal["all", "closed", "maximal"] = "all",
    *,
    basket: Any = None,
    item: Any = None,
    item_names: Any = None,
    max_itemsets: int = 10_000_000,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Itemsets:
    """Mine the itemsets that meet a minimum support.

    Parameters
    ----------
    baskets : iterable of collections, DataFrame, array or sparse matrix
        Collections of hashable items; a long table with a row for each basket and item; or a one-hot table,
        array or sparse matrix with a row for each basket. Repeats count once, and missing values are no items.
    min_support : int or float
        An int is a number of baskets. A float is a fraction, met when `count / n_baskets >= min_support`.
    max_size : int, default=None
        Leave out sets of more items.
    kind : {"all", "closed", "maximal"}, default="all"
        A closed set has no superset with the same count. A maximal set has no frequent superset.
    basket, item : column names, default=None
        The columns of a long table. A table of just these two, in this order, needs no names.
    item_names : sequence, default=None
        The items of an array's or sparse matrix's columns. By default they are 0, 1 and so on.
    max_itemsets : int, default=10_000_000
        Stop with a `ValueError` as soon as there are more sets than this.
    n_jobs : int, default=None
        The maximum number of threads to use. None means all cores.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    Itemsets
        It has a length, yields `(items, count)`, and has `top` and `to_frame`.
    """
    rule.check_arguments(
        "frequent_itemsets",
        ("min_support", min_support, SUPPORT),
        ("max_size", max_size, OPTIONAL_SIZE),
        ("kind", kind, _KIND),
        ("max_itemsets", max_itemsets, LIMIT),
        ("n_jobs", n_jobs, rule.N_JOBS),
        ("verbose", verbose, rule.VERBOSE),
    )
    read = validate_baskets(baskets, basket, item, item_names)
    return Itemsets(mine_itemsets(read, min_support, max_size, kind, max_itemsets, n_jobs, verbose), kind)
