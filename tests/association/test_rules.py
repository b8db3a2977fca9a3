import math
import pickle
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest

from sprylearn.association import association_rules, frequent_itemsets

_PRESENT = np.random.default_rng(1).random((40, 7)) < np.linspace(0.4, 1, 7)
BASKETS = [{name for name, is_present in zip("abcdefg", row, strict=True) if is_present} for row in _PRESENT] + [
    {"g", "rare"}
]


def compute_support(items):
    return Fraction(sum(basket >= set(items) for basket in BASKETS), len(BASKETS))


def get_proper_subsets(items):
    return [part for size in range(1, len(items)) for part in combinations(items, size)]


def generate_naive_rules(min_count, min_confidence):
    for items, count in frequent_itemsets(BASKETS, min_count):
        for left in get_proper_subsets(items):
            right = tuple(item for item in items if item not in left)
            both, a, c = compute_support(items), compute_support(left), compute_support(right)
            if float(both / a) >= min_confidence:
                conviction = math.inf if both == a else (1 - c) / (1 - both / a)
                yield left, right, count, *map(float, (both, both / a, both / a / c, both - a * c, conviction))


@pytest.fixture(scope="module")
def rules():
    return association_rules(BASKETS, 4, 0.5)


@pytest.mark.parametrize("min_confidence", [0, 0.6, 1])
def test_rules_and_measures_are_exact(min_confidence):
    assert sorted(association_rules(BASKETS, 4, min_confidence)) == sorted(generate_naive_rules(4, min_confidence))


def test_confidence_on_the_boundary():
    baskets = [["a", "b"]] * 7 + [["a"]] * 93
    assert len(association_rules(baskets, 0.07, 0.07)) == 2
    assert len(association_rules(baskets, 0.07, np.nextafter(0.07, 1))) == 1


def test_rules_from_itemsets(rules):
    itemsets = frequent_itemsets(BASKETS, 2)
    assert sorted(association_rules(itemsets, 4, 0.5)) == sorted(rules)
    assert sorted(association_rules(itemsets[itemsets.count >= 4], min_confidence=0.5)) == sorted(rules)


@pytest.mark.parametrize("mined", [False, True])
@pytest.mark.parametrize(
    ("options", "keep"),
    [
        ({"consequent": "e"}, lambda rule: rule.consequent == ("e",)),
        ({"consequent": ("g", "f")}, lambda rule: rule.consequent == ("f", "g")),
        ({"antecedent": {"a", "d"}}, lambda rule: rule.antecedent == ("a", "d")),
        ({"antecedent": ["d"], "consequent": "f"}, lambda rule: rule[:2] == (("d",), ("f",))),
        ({"antecedent": "d", "max_consequent_size": 1}, lambda rule: rule[0] == ("d",) and len(rule[1]) == 1),
        ({"max_consequent_size": 2}, lambda rule: len(rule.consequent) <= 2),
        ({"max_size": 3}, lambda rule: len(rule.antecedent + rule.consequent) <= 3),
    ],
)
def test_restrictions_equal_filters(rules, options, keep, mined):
    actual = association_rules(frequent_itemsets(BASKETS, 4) if mined else BASKETS, 4, 0.5, **options)
    assert sorted(actual) == sorted(filter(keep, rules)) != []


def test_no_rules():
    for rules in (association_rules(BASKETS, 4, consequent="rare"), association_rules(BASKETS, 999)):
        assert list(rules) == list(rules.drop_redundant()) == list(rules.top(3)) == rules.recommend(["a"]) == []
        assert rules.to_frame().shape == (0, 8)


def test_redundant_rules(rules):
    def is_improvement(rule):
        confidences = [
            compute_support(left + rule.consequent) / compute_support(left)
            for left in (rule.antecedent, *get_proper_subsets(rule.antecedent))
        ]
        return all(other < confidences[0] for other in confidences[1:])

    assert list(rules.drop_redundant()) == list(filter(is_improvement, rules))


@pytest.mark.parametrize("by", ["lift", "conviction", "support"])
def test_top(rules, by):
    assert list(rules.top(25, by)) == sorted(rules, key=lambda rule: (-getattr(rule, by), -rule.count))[:25]


def test_recommend(rules):
    basket, best = {"c", "d", "unheard of"}, {}
    for rule in rules:
        if basket >= set(rule.antecedent) and basket.isdisjoint(rule.consequent):
            best |= {item: max(best.get(item, 0), rule.lift) for item in rule.consequent}
    actual = rules.recommend(basket, 99, by="lift")
    assert {item: rule.lift for item, rule in actual} == best
    assert [rule.lift for _, rule in actual] == sorted(best.values(), reverse=True)
    assert rules.recommend(basket, 2, by="lift") == actual[:2]


def test_frame_text_and_pickle(rules):
    assert list(rules.to_frame().itertuples(index=False, name=None)) == list(rules)
    assert len(rules.to_text().splitlines()) == len(rules) + 1
    assert list(pickle.loads(pickle.dumps(rules.drop_redundant())).drop_redundant()) == list(rules.drop_redundant())


def test_many_slices_and_threads_give_the_same_rules():
    result = [association_rules([range(14)], 1, n_jobs=n)._indices for n in (1, 2)]
    assert len(result[0]) == 3**14 - 2**15 + 1
    np.testing.assert_array_equal(*result)


@pytest.mark.parametrize(
    ("baskets", "options", "message"),
    [
        (BASKETS, {}, "'min_support'"),
        (BASKETS, {"min_support": 4, "min_confidence": 80}, "'min_confidence'"),
        (BASKETS, {"min_support": 4, "consequent": "mlik"}, "none holds .'mlik'"),
        (BASKETS, {"min_support": 4, "consequent": "a", "antecedent": ["a", "b"]}, "share no item"),
        (BASKETS, {"min_support": 4, "max_rules": 5}, "more than 5 rules"),
        (frequent_itemsets(BASKETS, 4), {"min_support": 3}, "mined at 4"),
        (frequent_itemsets(BASKETS, 4), {"basket": "order"}, "already mined"),
        (frequent_itemsets(BASKETS, 4, kind="closed"), {}, "kind='all'"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(baskets, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        association_rules(baskets, **options)
