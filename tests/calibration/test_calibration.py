import numpy as np
import pandas as pd
import pytest
from sklearn import calibration
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import sprylearn
from sprylearn.calibration import CalibratedClassifierCV, MinimumCostClassifier
from sprylearn.linear_model import LogisticRegression
from sprylearn.naive_bayes import GaussianNB
from sprylearn.preprocessing import TableEncoder
from sprylearn.svm import SVC, LinearSVC

METHODS = ["sigmoid", "isotonic", "temperature"]


def data(k=2, n=600):
    return make_classification(n, 6, n_informative=4, n_classes=k, flip_y=0.1, random_state=0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("ensemble", [True, False])
@pytest.mark.parametrize("model", [LogisticRegression(), GaussianNB()], ids=["margins", "probabilities"])
def test_as_scikit_learn(method, k, ensemble, model):
    X, y = data(k)
    weights = np.arange(len(y)) % 3 + 1
    ours, theirs = (
        cls(model, method=method, cv=3, ensemble=ensemble).fit(X, y, sample_weight=weights).predict_proba(X)
        for cls in (CalibratedClassifierCV, calibration.CalibratedClassifierCV)
    )
    # Isotonic curves stop 1 / (rows of the class + 2) short of 0 and 1. A fold has a weight of over 100 in each class.
    np.testing.assert_allclose(ours, theirs, atol=0.01 if method == "isotonic" else 1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [2, 3])
def test_a_probability_is_never_0_or_1(method, k):
    y = np.arange(90) % k
    X = 50 * np.eye(k)[y] + np.random.default_rng(0).normal(size=(90, k))
    shares = CalibratedClassifierCV(method=method).fit(X, y).predict_proba(np.vstack([X, 1e9 * X]))
    assert shares.min() > 0
    assert shares.max() < 1
    np.testing.assert_allclose(shares.sum(axis=1), 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_unit_of_the_scores_does_not_matter(method, unit):
    class Scaled(LogisticRegression):
        def decision_function(self, X):
            return unit * super().decision_function(X)

    X, y = data()
    got, want = (
        CalibratedClassifierCV(cls(), method=method).fit(X, y).predict_proba(X) for cls in (Scaled, LogisticRegression)
    )
    np.testing.assert_allclose(got, want, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_frozen_model_with_weights_that_sum_to_one(method, tmp_path):
    X, y = data()
    model = CalibratedClassifierCV(FrozenEstimator(LinearSVC().fit(X[:300], y[:300])), method=method)
    want = model.fit(X[300:], y[300:]).predict_proba(X)
    sprylearn.save(model.fit(X[300:], y[300:], np.full(300, 1 / 300)), tmp_path / "model")
    np.testing.assert_allclose(sprylearn.load(tmp_path / "model").predict_proba(X), want, atol=1e-9)


def test_weights_reach_the_steps_of_a_pipeline():
    X, y = data()
    weights, folds = np.arange(len(y)) % 2, list(KFold(3).split(X))
    model = CalibratedClassifierCV(make_pipeline(TableEncoder(), GaussianNB()), cv=folds)
    want = model.fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(model.fit(np.where(weights[:, None], X, 99), y, weights).predict_proba(X), want)


def test_a_class_that_a_fold_lacks_is_named():
    X, y = data()
    y = np.array(["a", "b"])[y]
    y[0] = "c"
    with pytest.raises(ValueError, match="class 'c' has 1"):
        CalibratedClassifierCV(cv=5).fit(X, y)
    with pytest.raises(ValueError, match="Class 'c' is absent from the training rows"):
        CalibratedClassifierCV(cv=KFold(3)).fit(X, y)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("ensemble", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_default_folds_accept_a_class_with_fewer_rows_than_folds(method, ensemble):
    X, y = data()
    y[:3] = 2
    options = {"estimator": LogisticRegression(), "method": method, "ensemble": ensemble}
    probabilities = CalibratedClassifierCV(**options).fit(X, y).predict_proba(X)
    expected = calibration.CalibratedClassifierCV(**options).fit(X, y).predict_proba(X)
    # The isotonic curves of two other classes each stop 1 / (60 + 2) short of 0, with 60 rows of a class in a fold.
    np.testing.assert_allclose(probabilities, expected, atol=2 / 62 if method == "isotonic" else 1e-5)


@pytest.mark.parametrize(
    "costs",
    [
        [[0, 5], [1, 0]],
        {("bad", "good"): 5},
        pd.DataFrame([[0, 1], [5, 0]], index=["good", "bad"], columns=["good", "bad"]),
    ],
)
def test_costs_move_the_threshold(costs):
    X, y = data()
    model = MinimumCostClassifier(GaussianNB(), costs).fit(X, np.array(["bad", "good"])[y])
    np.testing.assert_array_equal(model.predict(X) == "bad", model.predict_proba(X)[:, 0] >= 1 / 6)


def test_costs_for_a_model_without_probabilities():
    X, y = data(3)
    costs = np.array([[0, 1, 1], [1, 0, 1], [9, 9, 0]])
    paid = [costs[y, model.fit(X, y).predict(X)].mean() for model in (MinimumCostClassifier(SVC(), costs), SVC())]
    assert paid[0] < paid[1]


@pytest.mark.parametrize("costs", [np.ones((3, 3)), [[0, np.nan], [1, 0]], {(0, 2): 1}, pd.DataFrame({"a": [1]})])
def test_bad_costs_are_refused(costs):
    with pytest.raises(ValueError, match="cost_matrix"):
        MinimumCostClassifier(cost_matrix=costs).fit(*data())
