"""The miner against a search that tries every item, on baskets that reach each of its layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sprylearn._kernels.itemsets import eclat, item_encoding
from sprylearn.association import frequent_itemsets

KINDS = ("all", "closed", "maximal")


def mine_naively(present, min_count):
    """Each kind of itemsets with their counts. Python's integers serve as sets of baskets."""
    columns = [int.from_bytes(np.packbits(column).tobytes(), "big") for column in present.T]
    result, pending = {kind: {} for kind in KINDS}, [((j,), column) for j, column in enumerate(columns)]
    while pending:
        items, baskets = pending.pop()
        if (count := baskets.bit_count()) >= min_count:
            others = {j: baskets & column for j, column in enumerate(columns) if j not in items}
            max_count = max((common.bit_count() for common in others.values()), default=0)
            for kind, belongs in zip(KINDS, (True, max_count < count, max_count < min_count), strict=True):
                if belongs:
                    result[kind][items] = count
            pending += [((*items, j), common) for j, common in others.items() if j > items[-1]]
    return result


def assert_matches_oracle(present, min_count, sizes):
    for kind, expected in mine_naively(present, min_count).items():
        for max_size in sizes:
            actual = list(frequent_itemsets(present, min_count, max_size, kind))
            assert sorted(actual) == sorted(pair for pair in expected.items() if len(pair[0]) <= (max_size or np.inf))


def make_planted_baskets(n, width, density, patterns, seed=0):
    rng = np.random.default_rng(seed)
    present = rng.random((n, width)) < density
    for _ in range(patterns):
        rows, columns = rng.choice(n, n // 40), rng.choice(width, 6)
        present[np.ix_(rows, columns)] |= rng.random((len(rows), 6)) < 0.9
    return present


def add_common_items(present):
    present[:, 0], present[:, 1], present[:, 2] = True, present[:, 3], present[:, 4] | present[:, 5]
    return present


CASES = {
    "one word": (make_planted_baskets(60, 12, 0.6, 0), 3),
    "two words": (make_planted_baskets(128, 12, 0.6, 0), 9),
    "vectors": (add_common_items(make_planted_baskets(1000, 12, 0.8, 0)), 200),
    "shrinking bitsets": (make_planted_baskets(4096, 24, 0.2, 3), 12),
    "lists, then bitsets": (add_common_items(make_planted_baskets(3000, 150, 0.01, 10)), 5),
    "lists, then lists": (make_planted_baskets(6000, 260, np.r_[0.3, 0.5, np.full(258, 0.003)], 4), 3),
}


@pytest.mark.parametrize("case", CASES)
def test_every_layout(case):
    assert_matches_oracle(*CASES[case], sizes=(None, 1, 2, 3))


def test_lists_within_lists():
    """The rarest item's baskets hold hundreds of others, a few at a time."""
    rng = np.random.default_rng(0)
    partners = [[0, 1 + i % 400, 1 + (i // 400 + i % 400 * 7) % 400] for i in rng.integers(0, 1200, 800)]
    present = np.zeros((800 + 400 * 801, 401), bool)
    present[np.arange(800)[:, None], partners] = True
    present[np.arange(800, len(present)), 1 + np.arange(400 * 801) % 400] = True
    for kind, expected in mine_naively(present[:800], 2).items():
        actual = {items: count for items, count in frequent_itemsets(present, 2, kind=kind) if 0 in items}
        assert actual == {items: count for items, count in expected.items() if 0 in items}


@given(st.lists(st.integers(0, 255), min_size=1, max_size=20), st.integers(1, 4), st.integers(1, 8))
def test_small_baskets(rows, min_count, max_size):
    assert_matches_oracle(np.unpackbits(np.array(rows, np.uint8)[:, None], axis=1), min_count, (max_size,))


@pytest.mark.parametrize("kind", KINDS)
def test_result_is_independent_of_slices_and_threads(kind):
    present, min_count = CASES["lists, then bitsets"]
    codes, indptr, items = item_encoding.encode_baskets([np.flatnonzero(row).tolist() for row in present], None)
    cells, counts = item_encoding.terminate_baskets(codes, indptr, len(items))
    selected, results = np.flatnonzero(counts >= min_count), []
    for budget, threads in ((10**12, 1), (3000, 1), (10**5, 3)):
        miner = eclat.Miner(cells, len(present), counts, selected, kind, min_count, 99, 1e9, threads)
        while miner.advance(budget, threads)[0] < len(selected):
            pass
        results.append([array.tolist() for array in miner.write_itemsets(threads)])
    assert results[0] == results[1] == results[2]


def test_codes_follow_equality_not_hashes():
    items = [-1, -2, 2**61 - 1, 0, "a", ("a", 1), *range(1, 500)]  # the first two pairs share their hashes
    codes, indptr, distinct = item_encoding.encode_baskets([items, [], (1.0, "a")], None)
    assert distinct == items
    assert codes.tolist() == [*range(len(items)), 6, 4]
    assert indptr.tolist() == [0, len(items), len(items), len(items) + 2]
