"""Binning, bundling, losses, and the histograms and split search behind a tree, against naive oracles."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from sprylearn._base.stats.level_support import measure_level_support
from sprylearn._kernels.boosting import grower, losses
from sprylearn.ensemble import HistGradientBoostingRegressor
from sprylearn.ensemble._binning import bin_table
from sprylearn.ensemble._boosting_rounds import BoostingSettings
from sprylearn.tree._nodes import Trees
from sprylearn.tree._prediction import LEAVES, Predictor, predict_trees
from tests.tree.oracle import iter_left_masks


def bin_data(X, weights=None, max_bins=255, levels=None, X_val=None):
    levels = np.zeros(X.shape[1], np.int64) if levels is None else np.array(levels, np.int64)
    weights = np.ones(len(X)) if weights is None else weights
    support = measure_level_support(X, levels, np.zeros(len(X)), weights[: len(X)])
    return bin_table(X, X_val, levels, weights, support, max_bins, None)


def test_bins_have_equal_weight_and_follow_their_edges():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(0, 1, 8000), rng.integers(0, 16, 8000), rng.normal(0, 1, 8000).clip(0)])
    X[::50, 0] = np.nan
    weights = rng.integers(0, 3, 8000).astype(float)
    result = bin_data(X, np.append(weights, np.zeros(8000)), 16, X_val=X)
    assert result.n_bins.tolist() == [16] * 3
    for column, codes, edges in zip(X.T, result.codes, result.edges, strict=True):
        np.testing.assert_array_equal(codes, np.tile(np.searchsorted(edges[:16], column), 2))
    np.testing.assert_array_equal(result.edges[1, :15], np.arange(15) + 0.5)
    for totals in (np.bincount(result.codes[0, :8000], weights)[:16], np.bincount(result.codes[2, :8000], weights)[1:]):
        np.testing.assert_allclose(totals, totals.mean(), rtol=0.02)
    repeated = bin_data(X.repeat(weights.astype(int), axis=0), max_bins=16)
    np.testing.assert_array_equal(repeated.edges, result.edges)


def test_levels_beyond_max_bins_form_further_columns():
    X = np.array([[0, 1, 1, 2, 3, 3, 3, np.nan]]).T
    result = bin_data(X, np.repeat([1.0, 0], 8), 2, [4], X_val=X)
    assert result.codes[0].tolist() == [2, 0, 0, 2, 1, 1, 1, 2] * 2
    assert result.codes[1].tolist() == [0, 2, 2, 1, 2, 2, 2, 2] * 2
    assert result.source_columns.tolist() == [0, 0]


def make_table(rng, n):
    """Numbers, missing values, a category, and columns that can be bundled."""
    one_hot = np.eye(6)[rng.integers(0, 6, n)] * rng.integers(1, 4, (n, 1))
    X = np.column_stack([rng.integers(0, 6, n), rng.integers(0, 30, (n, 3)), one_hot])
    X[:, :3][rng.random((n, 3)) < [0.1, 0, 0.1]] = np.nan
    return X


def test_feature_bundling_is_lossless():
    result = bin_data(make_table(np.random.default_rng(1), 3000))
    assert len(set(result.bundles[4:, 0])) == 1
    for codes, size, (byte, first, default_bin) in zip(result.codes, result.sizes, result.bundles, strict=True):
        own = result.packed[:, byte].astype(int) - first
        np.testing.assert_array_equal(np.where((own >= 0) & (own < size), own, default_bin), codes)


@pytest.mark.parametrize(("n", "threads"), [(400, 1), (20_000, 2)])
@pytest.mark.parametrize("penalty", [0.0, 5.0])
def test_each_split_is_the_best_and_the_best_leaf_is_split_first(n, threads, penalty):
    rng = np.random.default_rng(2)
    X, weights = make_table(rng, n)[:, 1:], (rng.random(n) < 0.9) * 1.0
    derivatives = np.column_stack([rng.normal(np.sin(np.nan_to_num(X).sum(axis=1) / 4), 1), rng.uniform(0.2, 1, n)])
    derivatives *= weights[:, None]
    settings = BoostingSettings("", math.nan, 0.5, 9, 100, 7, np.array([penalty]), 1e-3, 1.0, None, None, 9)
    raw = np.zeros((1, n))
    booster = grower.TreeGrower(bin_data(X, weights), settings, raw, derivatives, weights, weights, threads)
    booster.grow(0, 1, np.abs(derivatives).sum(axis=0), 0)
    tree = Trees(**booster.take_arrays())
    leaves = predict_trees(Predictor(tree, np.zeros(9, np.int64), 1), X, LEAVES)
    np.testing.assert_array_equal(raw[0], tree.value_amounts[leaves[:, 0]])
    inside = tree.compute_paths(leaves).toarray().astype(bool).T & (weights > 0)

    def compute_score(rows):
        gradient, hessian = rows @ derivatives
        return gradient**2 / (hessian + penalty)

    def compute_best_gain(rows):
        sides = (rows & left for column in X.T for left in iter_left_masks(column, False))
        allowed = (left for left in sides if 7 <= left.sum() <= rows.sum() - 7)
        return max(
            (compute_score(left) + compute_score(rows & ~left) - compute_score(rows) for left in allowed), default=0
        )

    gains, frontier = [compute_best_gain(rows) for rows in inside], [0]
    for _ in range(8):
        node = max(frontier, key=gains.__getitem__)
        children = [node + 1, node + tree.right[node]]
        assert sum(map(compute_score, inside[children])) - compute_score(inside[node]) == pytest.approx(
            gains[node], rel=1e-8
        )
        frontier = [other for other in frontier if other != node] + children
    sums = inside @ derivatives
    np.testing.assert_allclose(tree.value_amounts, -0.5 * sums[:, 0] / (sums[:, 1] + penalty), rtol=1e-8)
    np.testing.assert_array_equal(tree.n_rows, inside.sum(axis=1))


@pytest.mark.parametrize("values", [3, 255])
def test_simd_traversal_equals_scalar_traversal(values):
    rng = np.random.default_rng(4)
    X = rng.integers(0, values, (3000, 2)).astype(float)
    X[rng.random(X.shape) < 0.1] = np.nan
    model = HistGradientBoostingRegressor(max_iter=60, max_leaf_nodes=60, min_samples_leaf=1, learning_rate=1.0)
    model.fit(X, rng.normal(np.isnan(X[:, 0]), 1))
    Q = X[:333] + rng.integers(-2, 3, (333, 2)) / 2
    one_by_one = np.concatenate([predict_trees(model._predictor, row[None], LEAVES) for row in Q])
    np.testing.assert_array_equal(predict_trees(model._predictor, Q, LEAVES), one_by_one)


LOSS_FUNCTIONS = {
    "binomial": lambda raw, y: np.logaddexp(0, raw[0]) - y * raw[0],
    "multinomial": lambda raw, y: logsumexp(raw, axis=0) - raw[y.astype(int), np.arange(len(y))],
    "squared_error": lambda raw, y: (raw[0] - y) ** 2 / 2,
    "absolute_error": lambda raw, y: np.abs(raw[0] - y),
    "quantile": lambda raw, y: np.maximum(0.3 * (y - raw[0]), 0.7 * (raw[0] - y)),
    "poisson": lambda raw, y: np.exp(raw[0]) - y * raw[0],
    "gamma": lambda raw, y: raw[0] + y * np.exp(-raw[0]),
}


@pytest.mark.parametrize("loss", losses.LOSSES)
def test_derivatives_match_finite_differences(loss):
    rng, n, width = np.random.default_rng(3), 2056, 3 if loss == "multinomial" else 1
    raw, y = rng.integers(-40, 40, (width, n)) / 8 + 1 / 16, rng.integers(0, max(width, 2), n).astype(float)
    weights, derivatives, value = rng.random((2, n)), np.empty((width, n, 2)), LOSS_FUNCTIONS[loss]
    totals = losses.evaluate_loss(loss, 0.3 if loss == "quantile" else 0.5, raw, y, *weights, derivatives, 2)
    np.testing.assert_allclose(totals, [weights @ value(raw, y), *np.abs(derivatives).sum(axis=1)], rtol=1e-12)
    for step, (gradient, hessian) in zip(1e-3 * np.eye(width)[..., None], derivatives.transpose(0, 2, 1), strict=True):
        above, below = value(raw + step, y), value(raw - step, y)
        curvature = 1 if loss in ("absolute_error", "quantile") else (above + below - 2 * value(raw, y)) / 1e-6
        np.testing.assert_allclose(gradient, weights[0] * (above - below) / 2e-3, rtol=1e-5, atol=1e-7)
        np.testing.assert_allclose(hessian, weights[0] * curvature, rtol=1e-5, atol=1e-7)


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 4)), min_size=1), st.sampled_from([0.125, 0.5, 0.75]))
def test_weighted_quantile(items, quantile):
    values, weights = np.array(items).T
    expected = np.quantile(values.repeat(weights), quantile, method="averaged_inverted_cdf")
    assert grower.compute_weighted_quantile(values.astype(float), weights.astype(float), quantile) == expected
