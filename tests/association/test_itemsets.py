import pickle
import signal
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from sprylearn.association import frequent_itemsets

NAMES = list("abcdefg")
PRESENT = np.random.default_rng(0).random((50, 7)) < 0.5
PRESENT[:, 0] |= ~PRESENT.any(axis=1)
LISTS = [[name for name, is_present in zip(NAMES, row, strict=True) if is_present] for row in PRESENT]
ONE_HOT = pd.DataFrame(PRESENT, columns=NAMES)
LONG = pd.DataFrame([(2**60 + i, x) for i, row in enumerate(LISTS) for x in row], columns=["order", "product"])
LONG = LONG.sample(frac=1, random_state=0)
LONG_COLUMNS = LONG.to_dict("list")

FORMS = {
    "sets": lambda: [set(row) for row in LISTS],
    "generators": lambda: (iter(row) for row in LISTS),
    "repeats": lambda: [row[::-1] + row for row in LISTS],
    "arrays": lambda: [np.array(row) for row in LISTS],
    "dict": lambda: dict(enumerate(LISTS)),
    "padded": lambda: np.array([row + [None, np.nan, "", pd.NA, None, " "][: 7 - len(row)] for row in LISTS], object),
    "pandas series": lambda: pd.Series(LISTS),
    "polars series": lambda: pl.Series(LISTS),
    "arrow lists": lambda: pa.array(LISTS),
    "long": lambda: LONG,
    "long with repeats and gaps": lambda: pd.concat([LONG, LONG, LONG.assign(product=None)]),
    "long categories": lambda: LONG.astype("category"),
    "long polars": lambda: pl.DataFrame(LONG_COLUMNS),
    "long polars categories": lambda: pl.DataFrame(LONG_COLUMNS).cast({"product": pl.Categorical}),
    "long arrow": lambda: pa.table(LONG_COLUMNS),
    "one-hot": lambda: ONE_HOT,
    "one-hot mixed": lambda: ONE_HOT.astype({"a": int, "b": "boolean", "c": object}),
    "one-hot pivot": lambda: ONE_HOT.astype(float).where(ONE_HOT),
    "one-hot sparse": lambda: ONE_HOT.astype(pd.SparseDtype(bool, False)),
    "one-hot polars": lambda: pl.DataFrame(ONE_HOT.to_dict("list")),
    "one-hot polars nulls": lambda: pl.DataFrame(
        {k: [x or None for x in v] for k, v in ONE_HOT.to_dict("list").items()}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_all_input_formats_agree(form):
    assert list(frequent_itemsets(FORMS[form](), 0.1)) == list(frequent_itemsets(LISTS, 5))


def add_stored_zeros(X):
    full = sparse.csr_array(np.ones(X.shape))
    full.data[:] = 3 * X.ravel()
    return full


@pytest.mark.parametrize(
    "form", [np.array, np.asfortranarray, np.float32, sparse.csr_matrix, sparse.csc_array, add_stored_zeros]
)
def test_matrices(form):
    assert list(frequent_itemsets(form(PRESENT), 5, item_names=NAMES)) == list(frequent_itemsets(LISTS, 5))


def test_named_columns_of_a_long_table():
    table = LONG.assign(price=1.5)[["price", "product", "order"]]
    assert list(frequent_itemsets(table, 5, basket="order", item="product")) == list(frequent_itemsets(LISTS, 5))


def test_items_need_no_order():
    result = dict(frequent_itemsets([["a", 1, (2, 3)], [(2, 3), 1.0]], 2))
    assert result == {(1,): 2, ((2, 3),): 2, (1, (2, 3)): 2}


def test_fractional_support_is_inclusive():
    for n in (3, 49, 100):
        nested = np.tri(n, dtype=bool)
        for count in range(1, n + 1):
            assert frequent_itemsets(nested, count / n, 1).count.min() == count
            if count < n:
                assert frequent_itemsets(nested, np.nextafter(count / n, 1), 1).count.min() == count + 1


def test_integer_support_is_a_count_and_float_a_fraction():
    baskets = [["a"], ["a", "b"], ["a"]]
    assert len(frequent_itemsets(baskets, 1)) == 3
    assert list(frequent_itemsets(baskets, 1.0)) == [(("a",), 3)]
    assert list(frequent_itemsets([*baskets, []], 1.0)) == []


@pytest.mark.parametrize("baskets", [LISTS, [[], []]])
def test_empty_result(baskets):
    result = frequent_itemsets(baskets, 10**30)
    assert (len(result), list(result), list(result.top(3)), len(result.to_frame())) == (0, [], [], 0)
    assert len(result.to_frame("polars")) == len(result.to_frame("pyarrow")) == 0
    assert repr(result).startswith("0 itemsets")


def test_the_result_is_a_sequence():
    result = frequent_itemsets(np.ones((2, 13)), 1)
    pairs = list(result)
    assert len(set(pairs)) == len(result) == 2**13 - 1
    assert (result[0], result[-1], list(result[5:99:7][1:])) == (pairs[0], pairs[-1], pairs[12:99:7])
    assert list(result[result.size == 2]) == [pair for pair in pairs if len(pair[0]) == 2]
    assert list(pickle.loads(pickle.dumps(result))) == pairs
    with pytest.raises(IndexError):
        result[len(result)]


def test_top_keeps_the_order_of_ties():
    result = frequent_itemsets(LISTS, 2)
    for n in (0, 20, 1000):
        assert list(result.top(n)) == sorted(result, key=lambda pair: -pair[1])[:n]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames(library):
    result = frequent_itemsets(LISTS, 5)
    frame = result.to_frame(library)
    rows = (frame if library == "pandas" else frame.to_pandas()).itertuples(index=False)
    assert [(tuple(row[0]), *row[1:]) for row in rows] == [(s, count, count / 50, len(s)) for s, count in result]


def test_max_itemsets_is_enforced():
    for baskets in ([range(2000)], np.random.default_rng(0).random((300, 80)) < 0.8):
        with pytest.raises(ValueError, match=r"More than 10,000,000 itemsets.*max_itemsets"):
            frequent_itemsets(baskets, 1)
    assert len(frequent_itemsets([range(2000)], 1, kind="closed")) == 1
    assert len(frequent_itemsets([range(200)], 1, max_size=2)) == 200 * 201 // 2
    assert len(frequent_itemsets([range(4)], 1, max_itemsets=15)) == 15
    with pytest.raises(ValueError, match="More than 14"):
        frequent_itemsets([range(4)], 1, max_itemsets=14)


@pytest.mark.parametrize(
    ("baskets", "options", "message"),
    [
        ([], {}, "no baskets"),
        ("abc", {}, "must be a list of baskets"),
        ([["a"], "milk,bread"], {}, "Basket 1 is 'milk,bread'"),
        ([["a"], None], {}, "Basket 1 is None"),
        ([{"a": False}], {}, "Basket 0"),
        ([[["a"]]], {}, "must be hashable"),
        (PRESENT.tolist(), {}, "look like a one-hot"),
        (PRESENT * 2, {}, "only 0 and 1"),
        (sparse.csr_array(PRESENT * -1), {}, "negative"),
        (PRESENT, {"item_names": "ab"}, "2 item names"),
        (PRESENT, {"item_names": "aabcdef"}, "distinct"),
        (LISTS, {"item_names": NAMES}, "item_names"),
        (LISTS, {"basket": "order"}, "not a DataFrame"),
        (LONG.assign(price=2), {}, "basket= and item="),
        (LONG, {"basket": "order", "item": "thing"}, "item='thing'"),
        (LONG.assign(order=[None, *LONG["order"][1:]]), {}, "'order' has missing"),
        (pl.DataFrame({"order": [1, None], "product": [7, 8]}), {}, "'order' has missing"),
        (pl.LazyFrame(LONG_COLUMNS), {}, "lazy"),
        *((LISTS, {"min_support": bad}, "'min_support'") for bad in (0, 0.0, 5.0, np.nan, True, None)),
        (LISTS, {"max_size": 0}, "'max_size'"),
        (LISTS, {"kind": "open"}, "'kind'"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(baskets, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        frequent_itemsets(baskets, **{"min_support": 2} | options)


def test_verbose_shows_a_bar(capsys):
    frequent_itemsets(LISTS, 5, verbose=True)
    assert "7/7" in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_keyboard_interrupt_stops_the_search():
    baskets = np.random.default_rng(0).random((20_000, 60)) < 0.9
    previous, start = signal.signal(signal.SIGALRM, signal.default_int_handler), time.thread_time()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            frequent_itemsets(baskets, 0.2, kind="maximal")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert time.thread_time() - start < 1.1
