"""Every split is the best by brute force, whichever scan finds it."""

import numpy as np
import pytest
from scipy import sparse

from sprylearn._kernels.tree import tree_builder
from sprylearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sprylearn.tree._growth import rank_columns
from tests.oracles import EPOCH
from tests.tree.oracle import assert_best_splits, compute_min_impurity, compute_split_impurity

# A criterion, the number of classes, and the number of outputs
TASKS = [
    ("gini", 2, 1),
    ("gini", 5, 1),
    ("gini", 3, 2),
    ("entropy", 2, 1),
    ("entropy", 11, 1),
    ("squared_error", 0, 1),
    ("squared_error", 0, 3),
    ("poisson", 0, 1),
    ("absolute_error", 0, 1),
    ("absolute_error", 0, 2),
]
tasks = pytest.mark.parametrize("task", TASKS, ids=lambda task: "-".join(map(str, task)))


def make_model_and_target(task, X, rng, signal=1.0, **params):
    criterion, classes, outputs = task
    y = signal * np.sin(np.nan_to_num(X) @ rng.normal(0, 1, (X.shape[1], outputs))) + rng.normal(
        0, 1, (len(X), outputs)
    )
    if classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    elif criterion == "poisson":
        y = rng.poisson(np.exp(y / 2)).astype(float)
    model = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(criterion=criterion, **params)
    return model, y[:, 0] if outputs == 1 else y


def make_mixed_columns(rng, n):
    X = np.column_stack([rng.normal(0, 1, n), rng.integers(0, 4, n), np.round(rng.exponential(1, n), 1)])
    X[rng.random(n) < 0.2, 2] = np.nan
    return X


@pytest.mark.parametrize("limits", [{}, {"min_samples_leaf": 4}, {"min_weight_fraction_leaf": 0.07}], ids=str)
@tasks
def test_every_split_of_a_full_tree_is_optimal(task, limits):
    rng = np.random.default_rng(0)
    X, w = make_mixed_columns(rng, 70), rng.uniform(0.1, 3, 70)
    model, y = make_model_and_target(task, X, rng, **limits)
    assert_best_splits(model.fit(X, y, w), X, y, w)


@pytest.mark.parametrize(("signal", "min_leaf"), [(0, 1), (2, 1), (0, 150)])
@tasks
def test_coarse_buckets_lose_no_split(task, signal, min_leaf):
    rng = np.random.default_rng(1)
    n = 900
    X = np.column_stack([np.where(rng.random(n) < 0.5, 0, rng.normal(0, 1, n)), make_mixed_columns(rng, n)[:, 2]])
    w = rng.integers(1, 4, n).astype(float)
    model, y = make_model_and_target(task, X, rng, signal, max_depth=2, min_samples_leaf=min_leaf)
    assert_best_splits(model.fit(X, y, w), X, y, w)


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_large_nodes_against_running_sums(classes, seed):
    rng = np.random.default_rng(seed)
    n = 70_000
    X, w = rng.normal(0, 1, (n, 2)), rng.lognormal(0, seed, n)
    model, y = make_model_and_target(
        ("gini" if classes else "squared_error", classes, 1), X, rng, seed % 2 / 4, max_depth=1
    )
    amounts = w[:, None] * (np.eye(classes)[y] if classes else (y - np.average(y, weights=w))[:, None])
    scores = []
    for order in np.argsort(X, axis=0).T:
        sides = [(np.cumsum(amounts[rows], 0) ** 2).sum(1) / np.cumsum(w[rows]) for rows in (order, order[::-1])]
        scores.append(sides[0][:-1] + sides[1][-2::-1])
    feature, place = np.unravel_index(np.argmax(scores), (2, n - 1))
    tree = model.fit(X, y, w).tree_
    assert (tree.feature[0], tree.n_node_samples[1]) == (feature, place + 1)


@pytest.mark.parametrize("min_leaf", [1, 9])
@tasks
def test_few_levels_have_the_best_subset(task, min_leaf):
    rng = np.random.default_rng(2)
    X = np.column_stack([rng.integers(0, 7, 60), rng.integers(0, 3, 60), rng.normal(0, 1, 60)])
    X[rng.random(60) < 0.15, 0] = np.nan
    w = rng.uniform(0.5, 2, 60)
    model, y = make_model_and_target(task, X, rng, categorical_features=[0, 1], min_samples_leaf=min_leaf, max_depth=4)
    assert_best_splits(model.fit(X, y, w), X, y, w, (0, 1))


@pytest.mark.parametrize(
    ("task", "levels"), [(TASKS[0], 12), (TASKS[3], 12), (TASKS[5], 12), (TASKS[1], 10), (TASKS[8], 10)], ids=str
)
def test_subset_search_is_exact_at_the_level_limit(task, levels):
    rng = np.random.default_rng(3)
    X = rng.integers(0, levels, (200, 1)).astype(float)
    X[:9] = np.nan
    model, y = make_model_and_target(task, X, rng, categorical_features=[0], max_depth=1)
    assert_best_splits(model.fit(X, y), X, y, np.ones(200), (0,))


@pytest.mark.parametrize("task", [TASKS[1], TASKS[6], TASKS[8]], ids=str)
def test_many_levels_come_near_the_best_subset(task):
    rng = np.random.default_rng(4)
    X, w = rng.integers(0, 11, (400, 1)).astype(float), np.ones(400)
    model, y = make_model_and_target(task, X, rng, 3, categorical_features=[0], max_depth=1)
    left = model.fit(X, y).apply(X) == 1
    whole, best = 400 * model.tree_.impurity[0], compute_min_impurity(X, y, w, task[0], (0,))
    assert whole - compute_split_impurity(left, y, w, task[0]) >= 0.9 * (whole - best)


@tasks
def test_sparse_columns(task):
    rng = np.random.default_rng(5)
    X = np.round(rng.normal(0, 2, (150, 4)), 1) * (rng.random((150, 4)) < [0.05, 0.3, 1, 0])
    model, y = make_model_and_target(task, X, rng, max_depth=6)
    assert_best_splits(model.fit(sparse.csc_array(X), y), X, y, np.ones(150))


@pytest.mark.parametrize("task", TASKS, ids=str)
@pytest.mark.parametrize("levels", [4, 1000])
def test_sparse_columns_break_ties_as_dense_ones(task, levels):
    rng = np.random.default_rng(7)
    X = rng.integers(-levels // 4, levels, (800, 3)) * (rng.random((800, 3)) < [0.3, 0.7, 1])
    model, y = make_model_and_target(task, X, rng)
    dense, stored = (model.fit(data, y).tree_ for data in (X, sparse.csc_array(X)))
    assert dense.feature.tolist() == stored.feature.tolist()
    assert dense.threshold.tolist() == stored.threshold.tolist()


@pytest.mark.parametrize("task", [TASKS[0], TASKS[1], TASKS[5]], ids=str)
def test_weights_of_very_different_sizes(task):
    rng = np.random.default_rng(6)
    X, w = rng.normal(0, 1, (300, 2)), 10.0 ** rng.uniform(-60, 0, 300)
    model, y = make_model_and_target(task, X, rng, max_depth=1)
    assert_best_splits(model.fit(X, y, w), X, y, w)
    assert model.set_params(max_depth=None).fit(X, y, w * 1e-200).score(X, y) == pytest.approx(1)


COLUMNS = {
    "few": lambda rng, n: rng.integers(-3, 4, n) * 0.5,
    "hundreds": lambda rng, n: rng.integers(0, 400, n) * 1.0,
    "normal": lambda rng, n: rng.normal(0, 1, n),
    "near ties": lambda rng, n: np.append(EPOCH + rng.integers(0, 5000, n - 1) * 2.0**-22, -1e300),
    "both zeros": lambda rng, n: np.round(rng.normal(0, 300, n)) * 5e-324,
    "all missing": lambda rng, n: np.full(n, np.nan),
}


@pytest.mark.parametrize("n", [1, 700, 70_000])
@pytest.mark.parametrize("kind", COLUMNS)
def test_ranks(kind, n):
    rng = np.random.default_rng(7)
    X = np.column_stack([COLUMNS[kind](rng, n) for _ in range(2)])
    X[rng.random(n) < 0.05, 1] = np.nan
    columns = rank_columns(X, np.zeros(2, np.int64), None)
    for j in range(2):
        values, expected = np.unique(X[:, j], return_inverse=True)
        ranks, missing = columns.get_stored_ranks(j)
        np.testing.assert_array_equal(ranks, expected)
        assert missing == np.count_nonzero(~np.isnan(values))
    assert columns.has_missing().tolist() == np.isnan(X).any(axis=0).tolist()


def test_rows_are_drawn_by_weight():
    weights = np.array([0, 1, 0, 3, 4, 0], float)
    counts = np.bincount(tree_builder.draw_bootstrap_rows(1, 6, 80_000, np.cumsum(weights)), minlength=6)
    np.testing.assert_allclose(counts, weights * 10_000, rtol=0.03)
    np.testing.assert_allclose(np.bincount(tree_builder.draw_bootstrap_rows(1, 4, 80_000, None)), 20_000, rtol=0.03)
