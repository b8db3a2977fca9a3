import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

from sprylearn.feature_selection import InformationGainSelector, information_gain

# Quinlan, "Induction of decision trees" (1986), table 1
WEATHER = {
    "outlook": list("ssorrrossrsoor"),
    "temperature": list("hhhmcccmcmmmhm"),
    "humidity": list("hhhhnnnhnnnhnh"),
    "windy": [c == "t" for c in "ftfffttfffttft"],
}
PLAY = list("nnpppnpnpppppn")


def compute_entropy(y):
    return entropy(np.bincount(y), base=2)


def compute_remaining_entropy(x, y):
    """Fayyad and Irani's recursion, as they state it."""
    n, sides = len(y), [x <= value for value in np.unique(x)[:-1]]
    costs = [left.sum() * compute_entropy(y[left]) + (~left).sum() * compute_entropy(y[~left]) for left in sides]
    if sides:
        left = sides[np.argmin(np.round(costs, 8))]
        (k, h), (k1, h1), (k2, h2) = ((len(set(part)), compute_entropy(part)) for part in (y, y[left], y[~left]))
        if n * h - min(costs) > max(np.log2(n - 1) + np.log2(3**k - 2) - k * h + k1 * h1 + k2 * h2, 1e-9):
            return compute_remaining_entropy(x[left], y[left]) + compute_remaining_entropy(x[~left], y[~left])
    return n * compute_entropy(y)


@given(st.integers(0, 999), st.integers(2, 4), st.sampled_from([0.1, 0.6, 5]))
def test_numbers_equal_the_recursion(seed, k, noise):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, k, 60)
    x = np.round(rng.normal(y, noise) * 3) - 3
    expected = [compute_entropy(y) - compute_remaining_entropy(x, y) / len(y)]
    assert information_gain(x[:, None], y) == pytest.approx(expected)
    assert information_gain(sparse.csr_array(x[:, None]), y) == pytest.approx(expected)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_quinlans_weather(library):
    table = library(WEATHER)
    assert information_gain(table, PLAY) == pytest.approx([0.246, 0.029, 0.151, 0.048], abs=1e-3)
    assert list(InformationGainSelector().fit_transform(table, PLAY).columns) == ["outlook", "humidity"]


def test_missing_values_are_a_group():
    y = np.arange(90) % 3
    table = pd.DataFrame({"number": np.where(y == 0, np.nan, 1), "text": np.where(y == 0, None, "a"), "none": np.nan})
    expected = mutual_info_score(y, y == 0) / np.log(2)
    assert information_gain(table, y) == pytest.approx([expected, expected, 0])


@pytest.mark.parametrize(("t", "kept"), [(-9, "ohtw"), (-0.8, "ohw"), (0, "oh"), (1, "o"), (9, "o")])
def test_t_sets_the_selection_threshold(t, kept):
    names = InformationGainSelector(t).fit(pd.DataFrame(WEATHER), PLAY).get_feature_names_out()
    assert {name[0] for name in names} == set(kept)
