"""`association_rules` and its result."""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation import parameters as rule
from sprylearn.association._baskets import as_items
from sprylearn.association._itemsets import LIMIT, OPTIONAL_SIZE, SUPPORT, Itemsets, frequent_itemsets
from sprylearn.association._mining import MinedItemsets, compute_min_count
from sprylearn.association._result_sequence import ResultSequence, format_itemset

_CONFIDENCE = rule.real(0, 1, "both")
_OPTIONAL_SUPPORT = SUPPORT | rule.NONE
_LOOKUPS_PER_SLICE = 1 << 22
_CYCLES_PER_LOOKUP = 20
_ANTECEDENT, _CONSEQUENT, _UNION = range(3)  # the columns of `Rules._indices`
_MEASURES = ("count", "support", "confidence", "lift", "leverage", "conviction")


class Rule(NamedTuple):
    """One association rule: baskets that contain the antecedent tend to contain the consequent.

    Attributes
    ----------
    antecedent : tuple
        The items on the left-hand side.
    consequent : tuple
        The items on the right-hand side.
    count : int
        The number of baskets that contain both the antecedent A and the consequent C.
    support : float
        P(A, C).
    confidence : float
        P(C given A).
    lift : float
        P(C given A) / P(C).
    leverage : float
        P(A, C) - P(A) P(C).
    conviction : float
        P(not C) / P(not C given A), which is infinite at a confidence of 1.

    Examples
    --------
    >>> from sprylearn.association import association_rules
    >>> baskets = [["bread", "butter"], ["bread", "butter"], ["bread"], ["milk"]]
    >>> rules = association_rules(baskets, min_support=2, min_confidence=0.9)
    >>> print(rules[0])
    {butter} -> {bread} (support 0.5, confidence 1, lift 1.33)
    """

    antecedent: tuple[Any, ...]
    consequent: tuple[Any, ...]
    count: int  # type: ignore[assignment]
    support: float
    confidence: float
    lift: float
    leverage: float
    conviction: float

    def __str__(self) -> str:
        sides = " -> ".join(map(format_itemset, self[:2]))
        return f"{sides} (support {self.support:.3g}, confidence {self.confidence:.3g}, lift {self.lift:.3g})"


class Rules(ResultSequence[Rule]):
    """The result of `association_rules`: a sequence of `Rule`, held as flat arrays.

    An integer index gives one rule. A slice, a mask or an array of positions gives `Rules`.

    Attributes
    ----------
    count : ndarray of shape (n_rules,)
        The number of baskets that contain both the antecedent A and the consequent C.
    support : ndarray of shape (n_rules,)
        P(A, C).
    confidence : ndarray of shape (n_rules,)
        P(C given A).
    lift : ndarray of shape (n_rules,)
        P(C given A) / P(C).
    leverage : ndarray of shape (n_rules,)
        P(A, C) - P(A) P(C).
    conviction : ndarray of shape (n_rules,)
        P(not C) / P(not C given A), which is infinite at a confidence of 1.
    n_baskets : int
        The number of baskets that were mined.

    Examples
    --------
    >>> from sprylearn.association import association_rules
    >>> baskets = [["bread", "butter"], ["bread", "butter"], ["bread"], ["milk"]]
    >>> rules = association_rules(baskets, min_support=2, min_confidence=0.9)
    >>> rules.confidence.tolist()
    [1.0]
    """

    _noun = "rule"
    _entry_type = Rule

    def __init__(self, mined: MinedItemsets, indices: np.ndarray) -> None:
        self._mined, self.n_baskets = mined, mined.n_baskets
        self._indices = indices  # of each rule's antecedent, consequent and their union among the sets

    def __len__(self) -> int:
        return len(self._indices)

    def _get_counts(self, part: int) -> np.ndarray:
        return self._mined.counts.take(self._indices[:, part])

    @property
    def count(self) -> np.ndarray:
        return self._get_counts(_UNION)

    @property
    def support(self) -> np.ndarray:
        return self.count / self.n_baskets

    @property
    def confidence(self) -> np.ndarray:
        return self.count / self._get_counts(_ANTECEDENT)

    # Products of counts are exact, so independent sides get a lift of exactly 1 and a leverage of exactly 0.
    @property
    def lift(self) -> np.ndarray:
        return self.count * self.n_baskets / (self._get_counts(_ANTECEDENT) * self._get_counts(_CONSEQUENT))

    @property
    def leverage(self) -> np.ndarray:
        return (
            self.count * self.n_baskets - self._get_counts(_ANTECEDENT) * self._get_counts(_CONSEQUENT)
        ) / self.n_baskets**2

    @property
    def conviction(self) -> np.ndarray:
        antecedent = self._get_counts(_ANTECEDENT)
        expected, exceptions = antecedent * (self.n_baskets - self._get_counts(_CONSEQUENT)), antecedent - self.count
        return np.divide(expected, exceptions * self.n_baskets, out=np.full(len(self), np.inf), where=exceptions > 0)

    def top(self, n: int, by: str = "lift") -> Self:
        """Select the rules with the highest value of a measure.

        Parameters
        ----------
        n : int
            The maximum number of rules.
        by : {"count", "support", "confidence", "lift", "leverage", "conviction"}, default="lift"
            The measure to rank by.

        Returns
        -------
        rules : Rules
            In descending order of `by`. Ties go to the higher support.
        """
        return self._select_top(n, by)

    def drop_redundant(self) -> Self:
        """Drop each rule that is no more confident than one with its consequent and a subset of its antecedent.

        Returns
        -------
        rules : Rules
            The remaining rules, in their original order.
        """
        lookups = 2.0 ** self._mined.get_sizes(self._indices[:, _ANTECEDENT])
        redundant = [self._mined.index.find_redundant(self._indices[part]) for part, _ in _make_slices(lookups)]
        return self._take(np.flatnonzero(~np.concatenate(redundant)))

    def recommend(self, basket: Any, n: int = 5, by: str = "confidence") -> list[tuple[Any, Rule]]:
        """Recommend items to add to a basket.

        A rule applies if the basket contains all of its antecedent and none of its consequent.

        Parameters
        ----------
        basket : collection
            The items in the basket.
        n : int, default=5
            The maximum number of items to return.
        by : {"count", "support", "confidence", "lift", "leverage", "conviction"}, default="confidence"
            The measure by which rules are ranked.

        Returns
        -------
        recommendations : list of (item, Rule)
            Each item with the best rule that implies it, best first.
        """
        rule.integer(0).check(n, "n", "recommend")
        rule.one_of(*_MEASURES).check(by, "by", "recommend")
        basket_items, mined, antecedents = set(as_items(basket)), self._mined, self._indices[:, _ANTECEDENT]
        rules = self._take(
            np.flatnonzero(mined.count_overlaps(antecedents, basket_items) == mined.get_sizes(antecedents))
        )
        rules = rules._take(np.flatnonzero(mined.count_overlaps(rules._indices[:, _CONSEQUENT], basket_items) == 0))
        best: dict[Any, Rule] = {}
        for candidate in rules._take(rules._rank_entries(by)):
            if len(best) >= n:
                break
            for item in candidate.consequent:
                best.setdefault(item, candidate)
        return list(best.items())[:n]

    def _take(self, positions: np.ndarray) -> Self:
        return type(self)(self._mined, self._indices.take(positions, axis=0))

    def _get_itemset_columns(self) -> dict[str, np.ndarray]:
        return {side: self._indices[:, j] for j, side in enumerate(Rule._fields[:2])}

    def _get_measures(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _MEASURES}


def association_rules(
    baskets: Any,
    min_support: float | None = None,
    min_confidence: float = 0.8,
    *,
    antecedent: Any = None,
    consequent: Any = None,
    max_size: int | None = None,
    max_consequent_size: int | None = None,
    max_rules: int = 10_000_000,
    n_jobs: int | None = None,
    **options: Any,
) -> Rules:
    """Mine the association rules that meet a minimum support and confidence.

    Parameters
    ----------
    baskets : Itemsets, or any input of `frequent_itemsets`
        Itemsets must be of the kind "all". A selection of them gives the rules that split those sets.
    min_support : int or float
        The count or fraction of baskets that must hold both sides. For `Itemsets` it is optional.
    min_confidence : float, default=0.8
        Met when `count / antecedent_count >= min_confidence`.
    antecedent, consequent : an item, or a list or set of items, default=None
        Keep only the rules with exactly this side.
    max_size, max_consequent_size : int, default=None
        The maximum number of items in a rule, and in its consequent.
    max_rules : int, default=10_000_000
        Stop with a `ValueError` as soon as there are more rules than this.
    n_jobs : int, default=None
        The maximum number of threads to use. None means all cores.
    **options
        `basket`, `item`, `item_names`, `max_itemsets` and `verbose`, as in `frequent_itemsets`.

    Returns
    -------
    Rules
        It has a length, yields `Rule`, and has `top`, `drop_redundant`, `recommend` and `to_frame`.
    """
    is_mined = isinstance(baskets, Itemsets)
    rule.check_arguments(
        "association_rules",
        ("min_support", min_support, _OPTIONAL_SUPPORT if is_mined else SUPPORT),
        ("min_confidence", min_confidence, _CONFIDENCE),
        ("max_size", max_size, OPTIONAL_SIZE),
        ("max_consequent_size", max_consequent_size, OPTIONAL_SIZE),
        ("max_rules", max_rules, LIMIT),
        ("n_jobs", n_jobs, rule.N_JOBS),
    )
    if is_mined and options:
        raise TypeError(f"association_rules takes no {sorted(options)} with itemsets that are already mined.")
    if not is_mined:
        assert min_support is not None
        baskets = frequent_itemsets(baskets, min_support, max_size, "all", n_jobs=n_jobs, **options)
    mined, selected = baskets._mined, _select_itemsets(baskets, min_support, max_size)
    max_consequent = min(max_consequent_size or len(mined.items), len(mined.items))
    if antecedent is None and consequent is None:
        parts = _generate_all_rules(mined, selected, float(min_confidence), max_consequent, n_jobs)
    else:
        parts = _generate_constrained_rules(
            mined, selected, float(min_confidence), max_consequent, antecedent, consequent
        )
    result, total = [np.empty((0, 3), np.int64)], 0
    for part in parts:
        result.append(part)
        if (total := total + len(part)) > max_rules:
            raise ValueError(
                f"There are more than {max_rules:,} rules. Raise min_confidence or min_support, fix a side, set "
                "max_size or max_consequent_size, or raise the limit max_rules."
            )
    return Rules(mined, result[1] if len(result) == 2 else np.concatenate(result))


def _select_itemsets(itemsets: Itemsets, min_support: float | None, max_size: int | None) -> np.ndarray:
    if itemsets.kind != "all":
        raise ValueError(f"Rules need the counts of all subsets, which {itemsets.kind} itemsets lack. Use kind='all'.")
    mined_count = itemsets._mined.min_count
    min_count = (
        mined_count
        if min_support is None
        else min(compute_min_count(min_support, itemsets.n_baskets), itemsets.n_baskets + 1)
    )
    if min_count < mined_count:
        raise ValueError(
            f"min_support={min_support!r} means {min_count:,} baskets, but the itemsets were mined at {mined_count:,}. "
            "Pass the baskets instead."
        )
    if min_count > mined_count:
        itemsets = itemsets[itemsets.count >= min_count]
    return (itemsets if max_size is None else itemsets[itemsets.size <= max_size])._indices


def _make_slices(lookups: np.ndarray) -> list[tuple[slice, float]]:
    """Return slices of entries that take a bounded time, with the maximum number of lookups of each."""
    if (total := float(lookups.sum())) <= _LOOKUPS_PER_SLICE:
        return [(slice(None), total)]
    boundaries = np.flatnonzero(np.diff(np.cumsum(lookups) // _LOOKUPS_PER_SLICE)) + 1
    return [(slice(*ends), _LOOKUPS_PER_SLICE) for ends in pairwise([0, *boundaries.tolist(), len(lookups)])]


def _generate_all_rules(
    mined: MinedItemsets, selected: np.ndarray, min_confidence: float, max_consequent: int, n_jobs: int | None
) -> Iterator[np.ndarray]:
    if len(mined.counts) ** 2 <= _LOOKUPS_PER_SLICE:  # no set has more subsets than there are sets
        yield mined.index.generate_rules(selected, min_confidence, max_consequent, 1)
        return
    sizes = mined.get_sizes(selected)
    lookups = np.minimum(1 << sizes, sizes.astype(float) ** max_consequent) if max_consequent < 4 else 1 << sizes
    for part, work in _make_slices(lookups):
        yield mined.index.generate_rules(
            selected[part], min_confidence, max_consequent, thread_count(n_jobs, _CYCLES_PER_LOOKUP * work)
        )


def _generate_constrained_rules(
    mined: MinedItemsets,
    selected: np.ndarray,
    min_confidence: float,
    max_consequent: int,
    antecedent: Any,
    consequent: Any,
) -> Iterator[np.ndarray]:
    left, right = (
        _validate_rule_side(mined, antecedent, "antecedent"),
        _validate_rule_side(mined, consequent, "consequent"),
    )
    if left & right:
        raise ValueError(f"A rule's sides share no item, but antecedent and consequent both have {left & right}.")
    fixed, all_indices = left or right, np.arange(len(mined.counts), dtype=np.int64)
    same_size = all_indices[mined.get_sizes(all_indices) == len(fixed)]
    for index in same_size[mined.count_overlaps(same_size, fixed) == len(fixed)]:  # there is one, if it is frequent
        selected = selected[mined.count_overlaps(selected, left | right) == len(left | right)]
        sizes = mined.get_sizes(selected)
        selected = selected[sizes == len(left | right) if left and right else sizes > len(fixed)]
        sides = np.full(len(selected), index), mined.index.find_complements(selected, index)
        rules = Rules(mined, np.column_stack([*(sides if left else sides[::-1]), selected]))
        yield rules._indices[
            (rules.confidence >= min_confidence) & (mined.get_sizes(rules._indices[:, _CONSEQUENT]) <= max_consequent)
        ]


def _validate_rule_side(mined: MinedItemsets, side: Any, name: str) -> set[Any]:
    if side is None:
        return set()
    all_items = set(mined.all_items)
    is_one = isinstance(side, Hashable) and (side in all_items or not isinstance(side, tuple | frozenset))
    items = {side} if is_one else set(as_items(side))
    if not items or not items <= all_items:
        raise ValueError(f"{name} must be one or more items of the baskets, but none holds {list(items - all_items)}.")
    return items
