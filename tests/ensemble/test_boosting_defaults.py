"""The default booster is stable on rare events, ties, any unit of the target, and aggregated rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble as reference
from sklearn.metrics import log_loss

from sprylearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tests.ensemble.test_boosting import make_coarse_data


@pytest.mark.parametrize("class_probabilities", [[0.99, 0.01], [0.6, 0.39, 0.006, 0.004]], ids=str)
def test_rare_classes_have_a_lower_held_out_loss_than_the_priors(class_probabilities):
    rng = np.random.default_rng(0)
    y = rng.choice(len(class_probabilities), 20_000, p=class_probabilities)
    X = rng.normal(1.5 * np.eye(4)[y])
    probabilities = HistGradientBoostingClassifier().fit(X[:4000], y[:4000]).predict_proba(X[4000:])
    assert log_loss(y[4000:], probabilities) < -0.9 * np.log(class_probabilities)[y[4000:]].mean()


@pytest.mark.parametrize("weight", [1e4, 1e9])
def test_one_large_weight_does_not_prevent_fitting_the_other_rows(weight):
    y = np.arange(450) % 3
    X = np.random.default_rng(1).normal(6 * np.eye(3)[y])
    assert HistGradientBoostingClassifier().fit(X, y, np.append(weight, np.ones(449))).score(X, y) > 0.9


@pytest.mark.parametrize("learning_rate", [0.1, 1.0])
@pytest.mark.parametrize(("loss", "rare_mean"), [("poisson", 1e4), ("gamma", 1e4), ("gamma", 1e-6)])
def test_log_links_converge_to_the_group_means(loss, rare_mean, learning_rate):
    is_rare = np.arange(5000) < 30
    y = np.where(is_rare, rare_mean, 1) * np.random.default_rng(2).gamma(5, 0.2, 5000)
    model = HistGradientBoostingRegressor(loss, learning_rate=learning_rate).fit(is_rare[:, None], y)
    np.testing.assert_allclose(model.predict([[False], [True]]), [y[~is_rare].mean(), y[is_rare].mean()], rtol=0.05)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_tied_targets_are_separated(quantile):
    group_values = np.array([0.0, 10, 20, 50])
    groups = np.repeat(np.arange(4), [600, 200, 100, 50])
    model = HistGradientBoostingRegressor("quantile", quantile=quantile).fit(groups[:, None], group_values[groups])
    np.testing.assert_allclose(model.predict(np.arange(4)[:, None]), group_values, atol=0.05)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson", "gamma"])
def test_early_stopping_does_not_depend_on_the_unit_of_the_target(loss):
    X, y, _ = make_coarse_data()
    model = HistGradientBoostingRegressor(loss, max_iter=30, max_leaf_nodes=5, early_stopping=True, random_state=0)
    expected = model.fit(X, np.exp(y / 3)).predict(X)
    np.testing.assert_allclose(model.fit(X, 2.0**-40 * np.exp(y / 3)).predict(X), 2.0**-40 * expected, rtol=1e-6)


@pytest.mark.parametrize("level_count", [4, 30])
def test_aggregated_rows_give_the_mean_of_each_level(level_count):
    rng = np.random.default_rng(3)
    X, y = pd.DataFrame({"region": pd.Categorical(np.arange(level_count))}), rng.normal(size=level_count)
    model = HistGradientBoostingRegressor().fit(X, y, rng.integers(200, 900, level_count))
    np.testing.assert_allclose(model.predict(X), y, atol=0.05)


def test_more_levels_than_bins_work_with_constraints_and_a_validation_set():
    rng = np.random.default_rng(4)
    X = np.column_stack([rng.normal(size=15_000), rng.permutation(15_000) % 600])
    y = X[:, 0] + rng.normal(size=600)[X[:, 1].astype(int)]
    model = HistGradientBoostingRegressor(categorical_features=[1], monotonic_cst=[1, 0], interaction_cst=[[0], [1]])
    model.fit(X[:12_000], y[:12_000], X_val=X[12_000:], y_val=y[12_000:])
    squared_errors = np.square(model.predict(X[12_000:]) - y[12_000:])
    assert squared_errors.mean() < 0.05
    assert model.validation_score_[-1] == pytest.approx(-squared_errors.mean() / 2)


def test_monotonic_constraints_give_scikit_learns_model():
    X, y, _ = make_coarse_data()
    actual, expected = (
        model_class(max_iter=10, max_leaf_nodes=7, monotonic_cst=[1, 1, -1, 0]).fit(np.nan_to_num(X), y)
        for model_class in (HistGradientBoostingRegressor, reference.HistGradientBoostingRegressor)
    )
    np.testing.assert_allclose(actual.predict(np.nan_to_num(X)), expected.predict(np.nan_to_num(X)), atol=1e-5)


@pytest.mark.parametrize("values", [[-np.inf, 0, 1, np.inf, np.nan], [-np.inf, np.inf]], ids=str)
def test_infinity_is_an_ordered_value(values):
    X, y = np.repeat(values, 30)[:, None], np.arange(len(values)).repeat(30)
    model = HistGradientBoostingRegressor().fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-3)
    np.testing.assert_allclose([model.predict(row[None])[0] for row in X[::30]], y[::30], atol=1e-3)
