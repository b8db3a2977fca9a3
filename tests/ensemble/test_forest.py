import numpy as np
import pytest
from scipy import sparse
from sklearn import ensemble as reference
from sklearn.metrics import r2_score

import sprylearn
from sprylearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sprylearn.tree import _growth
from tests.tree.oracle import assert_best_splits, find_leaves
from tests.tree.test_decision_tree import make_loan_table, make_numeric_data


def test_each_tree_is_exact_on_the_rows_that_it_drew():
    X, y, w = make_numeric_data(60, 2)
    forest = RandomForestRegressor(3, random_state=0).fit(X, y, w)
    for tree, drawn in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        rows, counts = np.unique(drawn, return_counts=True)
        assert_best_splits(tree, X[rows].astype(float), y[rows], counts.astype(float))


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("rows", [1, 9, 3001])
def test_the_forest_is_the_mean_of_its_trees(classes, rows):
    X, y, _ = make_numeric_data(3001)
    y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    forest = RandomForestClassifier(24, min_samples_leaf=1 + classes // 7, random_state=0).fit(X, y)
    Q = make_numeric_data(rows, seed=1)[0]
    leaves = np.column_stack([find_leaves(tree.tree_, Q) for tree in forest])
    probabilities = (
        sum(tree.tree_.value[tree_leaves, 0] for tree, tree_leaves in zip(forest, leaves.T, strict=True)) / 24
    )
    np.testing.assert_array_equal(forest.apply(Q), leaves)
    np.testing.assert_array_equal(forest.predict_proba(Q), probabilities)
    np.testing.assert_array_equal(forest.predict(Q), probabilities.argmax(axis=1))
    np.testing.assert_array_equal(forest.predict_proba(sparse.csr_array(Q)), probabilities)
    paths, starts = forest.decision_path(Q)
    assert (paths[:, starts[3] : starts[4]] != forest[3].decision_path(Q)).nnz == 0


def test_as_accurate_as_scikit_learn():
    X, y, _ = make_numeric_data(3000, 6)
    actual, expected = (
        cls(40, max_features=2, random_state=0).fit(X[:1000], y[:1000])
        for cls in (RandomForestRegressor, reference.RandomForestRegressor)
    )
    assert actual.score(X[1000:], y[1000:]) == pytest.approx(expected.score(X[1000:], y[1000:]), abs=0.015)
    np.testing.assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=0.03)


def test_equal_columns_are_equally_important():
    X, y, _ = make_numeric_data(d=2)
    importances = RandomForestRegressor(200, random_state=0).fit(X[:, [1, 1]], y).feature_importances_
    np.testing.assert_allclose(importances, 0.5, atol=0.06)


def test_oob_predictions_use_only_out_of_bag_trees():
    X, y, _ = make_numeric_data(203)
    with pytest.warns(UserWarning, match="OOB"):
        forest = RandomForestRegressor(5, oob_score=True, random_state=0).fit(X, y)
    missed = np.array([np.bincount(rows, minlength=203) == 0 for rows in forest.estimators_samples_])
    expected = (missed * [tree.predict(X) for tree in forest]).sum(axis=0) / np.maximum(missed.sum(axis=0), 1)
    np.testing.assert_allclose(forest.oob_prediction_, expected, atol=1e-12)
    assert forest.oob_score_ == pytest.approx(r2_score(y[missed.any(axis=0)], expected[missed.any(axis=0)]))


def test_a_raw_table_with_out_of_bag_scores_is_saved(tmp_path):
    table, y = make_loan_table()
    forest = RandomForestClassifier(40, oob_score=True, class_weight="balanced", ccp_alpha=1e-3, random_state=0)
    sprylearn.save(forest.fit(table, y), tmp_path / "forest")
    loaded = sprylearn.load(tmp_path / "forest")
    assert loaded.oob_score_ == forest.oob_score_ > 0.98
    np.testing.assert_allclose(np.mean([tree.predict_proba(table) for tree in loaded], 0), forest.predict_proba(table))
    np.testing.assert_array_equal(loaded.estimators_samples_, forest.estimators_samples_)


def test_a_tree_depends_only_on_its_index(monkeypatch):
    table, y = make_loan_table()
    expected = RandomForestClassifier(7, random_state=0).fit(table, y).apply(table)
    monkeypatch.setattr(_growth, "_SLICE_SECONDS", 0)
    forest = RandomForestClassifier(1, random_state=0, warm_start=True).fit(table, y)
    np.testing.assert_array_equal(forest.apply(table), expected[:, :1])
    np.testing.assert_array_equal(forest.set_params(n_estimators=7).fit(table, y).apply(table), expected)
    with pytest.raises(ValueError, match="classes"):
        forest.set_params(n_estimators=8).fit(table, y == "good")
    np.testing.assert_array_equal(forest.apply(table), expected)


def test_trees_can_be_dropped_and_added():
    X, y, _ = make_numeric_data()
    first, second = (RandomForestRegressor(4, random_state=seed).fit(X, y) for seed in (0, 1))
    expected = (2 * first.predict(X) + (second[0].predict(X) + second[1].predict(X)) / 2) / 3
    first.estimators_ += second.estimators_[:2]
    np.testing.assert_allclose(first.predict(X), expected, atol=1e-12)
    with pytest.raises(ValueError, match="columns"):
        first.estimators_ = RandomForestRegressor(1).fit(X[:, :2], y).estimators_


def test_balanced_subsample_balances_each_root():
    X, y, _ = make_numeric_data()
    forest = RandomForestClassifier(3, class_weight="balanced_subsample").fit(X, np.digitize(y, [1, 1.5]))
    np.testing.assert_allclose([tree.tree_.value[0, 0] for tree in forest], 1 / 3)
