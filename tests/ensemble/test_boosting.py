import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import ensemble as reference
from sklearn import tree as reference_tree
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB

import sprylearn
from sprylearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sprylearn.tree import DecisionTreeClassifier
from tests.oracles import EPOCH
from tests.tree.test_decision_tree import make_loan_table, make_numeric_data


def make_coarse_data(n=1500):
    """Few enough values for each to have a bin."""
    X, y, w = make_numeric_data(n)
    X = np.round(X.astype(float) * 8)
    X[::11, 1] = np.nan
    return X, y, w


@pytest.mark.parametrize("options", [{}, {"l2_regularization": 3.0, "max_depth": 3}], ids=str)
@pytest.mark.parametrize("task", ["squared_error", "poisson", "gamma", 2, 4])
def test_the_same_model_as_scikit_learns(task, options):
    X, y, w = make_coarse_data()
    if isinstance(task, int):
        name, method, y = "HistGradientBoostingClassifier", "predict_proba", np.digitize(y, [0, 1, 1.5][: task - 1])
    else:
        name, method, y, options = "HistGradientBoostingRegressor", "predict", np.exp(y / 3), options | {"loss": task}
    actual, expected = (
        getattr(module, name)(max_iter=8, max_leaf_nodes=7, **options).fit(X, y, w)
        for module in (sprylearn.ensemble, reference)
    )
    np.testing.assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), rtol=1e-5)
    *_, last = getattr(actual, f"staged_{method}")(X)
    np.testing.assert_array_equal(last, getattr(actual, method)(X))


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_quantile_coverage(quantile):
    X, y, _ = make_numeric_data(6000)
    model = HistGradientBoostingRegressor("quantile", quantile=quantile, max_leaf_nodes=6).fit(X[:4000], y[:4000])
    assert np.mean(y[4000:] < model.predict(X[4000:])) == pytest.approx(quantile, abs=0.03)


@pytest.mark.parametrize(("unit", "origin"), [(2.0**-600, 0), (2.0**400, 0), (1, EPOCH)])
def test_the_targets_unit_and_origin_do_not_matter(unit, origin):
    X, y, _ = make_coarse_data()
    model = HistGradientBoostingRegressor(max_iter=5, max_leaf_nodes=6)
    np.testing.assert_allclose(
        (model.fit(X, y * unit + origin).predict(X) - origin) / unit, model.fit(X, y).predict(X), atol=1e-5
    )


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    "scoring", ["loss", "neg_log_loss", lambda model, X, y: -log_loss(y, model.predict_proba(X[:]))]
)
@pytest.mark.filterwarnings("ignore:In column 'Job', categories not seen")
def test_scores_of_a_raw_table_are_those_of_the_stages(library, scoring):
    (table, y), (other, other_y) = make_loan_table(), make_loan_table(200, 1)
    other.loc[:5, "Job"] = "astronaut"
    model = HistGradientBoostingClassifier(max_iter=6, scoring=scoring)
    model.fit(library(table), y, X_val=library(other), y_val=other_y)
    for X, labels, scores in ((table, y, model.train_score_), (other, other_y, model.validation_score_)):
        np.testing.assert_allclose(
            scores[1:], [-log_loss(labels, probabilities) for probabilities in model.staged_predict_proba(X)]
        )
    assert model.score(table, y) > 0.98
    assert model.feature_importances_.argsort().tolist() == [2, 1, 0]


def test_many_levels_with_missing_values_are_learned_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 101, 6000), rng.normal(0, 1, 101)
    X = np.where(codes < 100, codes, np.nan)[:, None]
    sprylearn.save(HistGradientBoostingRegressor(categorical_features=[0]).fit(X, effects[codes]), tmp_path / "model")
    model = sprylearn.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(X), effects[codes], atol=0.01)
    with pytest.warns(UserWarning, match="1000"):
        assert model.predict([[1000]]) == model.predict([[np.nan]])


def test_early_stopping_ends_on_noise_and_keeps_a_class_of_one_row():
    X, y, _ = make_numeric_data(12_000)
    y = (np.random.default_rng(1).random(12_000) < 0.5) * 1
    y[5] = 2
    model = HistGradientBoostingClassifier(random_state=0).fit(X, y)
    assert len(model.validation_score_) == model.n_iter_ + 1 < 25


def test_warm_start_equals_one_fit():
    X, y, _ = make_coarse_data()
    model = HistGradientBoostingRegressor(max_iter=9, max_features=0.5, random_state=0)
    expected = model.fit(X, y).predict(X)
    model.set_params(max_iter=4).fit(X, y).set_params(max_iter=9, warm_start=True)
    np.testing.assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-12)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_constraints_hold(loss):
    X, y, _ = make_coarse_data()
    model = HistGradientBoostingRegressor(loss, max_iter=20, monotonic_cst=[1, 0, 0, 0]).fit(X, y)

    def predict_curves():
        return np.array([model.predict(np.column_stack([np.full(50, x), X[:50, 1:]])) for x in range(-25, 25)])

    assert (np.diff(predict_curves(), axis=0) >= 0).all()
    assert np.ptp(np.diff(predict_curves(), axis=0), axis=1).max() > 1e-3
    for constraint in ("no_interactions", [[1, 2, 3]]):
        model.set_params(interaction_cst=constraint).fit(X, y)
        assert np.ptp(np.diff(predict_curves(), axis=0), axis=1).max() < 1e-12


def test_extreme_steps_stay_finite():
    X, y, _ = make_coarse_data()
    for labels in (y > 0, np.digitize(y, [0, 1])):
        model = HistGradientBoostingClassifier(learning_rate=50, max_iter=30).fit(X, labels)
        np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    model = AdaBoostClassifier(learning_rate=1e6).fit(X, y > 0)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("base", ["stump", "tree", "other"])
def test_adaboost_is_scikit_learns(base, classes):
    X, y, w = make_numeric_data(1000)
    y = np.array(["a", "b", "c"])[np.digitize(y, [0, 1][: classes - 1])]
    bases = {
        "stump": (None, None),
        "tree": [
            cls(max_depth=2, class_weight={"a": 2})
            for cls in (DecisionTreeClassifier, reference_tree.DecisionTreeClassifier)
        ],
        "other": (GaussianNB(), GaussianNB()),
    }[base]
    actual, expected = (
        cls(estimator, n_estimators=12, learning_rate=0.7).fit(X, y, w)
        for cls, estimator in zip((AdaBoostClassifier, reference.AdaBoostClassifier), bases, strict=True)
    )
    np.testing.assert_allclose(actual.estimator_weights_, expected.estimator_weights_, atol=1e-9)
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))
    for method in ("decision_function", "predict_proba"):
        np.testing.assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), atol=1e-9)
        staged = [list(getattr(model, f"staged_{method}")(X)) for model in (actual, expected)]
        np.testing.assert_allclose(*staged, atol=1e-9)


def test_adaboost_takes_a_raw_table():
    table, y = make_loan_table()
    assert AdaBoostClassifier().fit(table, y).score(table, y) == 1
