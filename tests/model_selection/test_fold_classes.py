"""Folds that lack a class or a category, imbalanced classes, and the task that a target implies."""

import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier

from sprylearn.calibration import CalibratedClassifierCV
from sprylearn.linear_model import LogisticRegression
from sprylearn.model_selection import compare, tune
from sprylearn.model_selection._compare import _infer_classification
from sprylearn.naive_bayes import GaussianNB, NaiveBayes
from sprylearn.semi_supervised import CoTrainingClassifier

Y = np.repeat(["a", "b", "c", "d"], 30)
X = np.random.default_rng(0).normal(size=(120, 1)) + np.repeat(np.arange(4), 30)[:, None]
TRAIN, TEST = np.arange(30, 120, 2), np.arange(1, 90, 2)  # they lack "a" and "d"


@pytest.mark.filterwarnings("ignore:The classes")
@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score", "roc_auc_ovr", "d2_brier_score"])
def test_probability_columns_are_aligned_by_class(scoring):
    probabilities = np.pad(GaussianNB().fit(X[TRAIN], Y[TRAIN]).predict_proba(X[TEST]), ((0, 0), (1, 0)))
    indicators = Y[TEST, None] == np.unique(Y)
    squared_error = np.square(probabilities - indicators).sum(axis=1).mean()
    expected = {
        "neg_log_loss": np.log(probabilities[indicators].clip(np.finfo(float).eps)).mean(),
        "neg_brier_score": -squared_error,
        "roc_auc_ovr": sklearn_metrics.roc_auc_score(indicators[:, :3], probabilities[:, :3]),
        "d2_brier_score": 1 - squared_error / (2 / 3),
    }
    assert tune(GaussianNB(), {}, X, Y, [(TRAIN, TEST)], scoring=scoring).best_score_ == pytest.approx(
        expected[scoring]
    )


@pytest.mark.filterwarnings("ignore:The classes")
@pytest.mark.parametrize(
    "scoring",
    ["top_k_accuracy", sklearn_metrics.make_scorer(sklearn_metrics.log_loss, response_method="predict_proba")],
)
def test_scorer_without_labels_fails_instead_of_shifting_columns(scoring):
    with pytest.raises(ValueError, match="have no score"):
        tune(GaussianNB(), {}, X, Y, [(TRAIN, TEST)], scoring=scoring)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_baseline_cannot_win_on_imbalanced_classes():
    rng = np.random.default_rng(1)
    y = np.repeat([0, 1, 2], [900, 60, 40])
    features = rng.normal(size=(1000, 2)) + 0.8 * (y[:, None] == [1, 2])
    models = {"constant": DummyClassifier(), "margins": RidgeClassifier(class_weight="balanced")}
    result = compare(features, y, models)
    assert (result.metrics[0], result.best_name) == ("roc_auc", "margins")
    result = compare(features, y, models | {"labels": OutputCodeClassifier(GaussianNB(), random_state=0)})
    assert (result.metrics[0], result.best_name) == ("balanced_accuracy", "margins")
    assert result.scores["constant"]["balanced_accuracy"] == pytest.approx(1 / 3)
    assert compare(X, Y, [GaussianNB()]).metrics[0] == "accuracy"


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (np.tile([3, 70], 50), True),
        (np.arange(200) % 10, True),
        (pd.Series(np.arange(200) % 20, dtype="category"), True),
        (np.arange(200) * 7, False),
        (np.arange(200) / 8, False),
        (np.arange(200) % 12 + 1, None),
        (np.arange(200) % 7 + 18, None),
        (np.random.default_rng(0).poisson(1.5, 300), None),
    ],
)
def test_task_inference(y, expected):
    if expected is None:
        with pytest.raises(ValueError, match='Pass task="classification" or task="regression"'):
            _infer_classification(y, np.asarray(y), None)
    else:
        assert _infer_classification(y, np.asarray(y), None) is expected


def test_small_weights_do_not_strengthen_the_penalty():
    expected, actual = (
        compare(X, Y, [LogisticRegression()], sample_weight=weights, metrics="log_loss").table["log_loss"]
        for weights in (None, np.full(120, 1e-4))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


# Each shop's rows are adjacent, so unshuffled and grouped folds hold out whole categories.
SHOPS = pd.DataFrame({"shop": [f"shop {index // 40}" for index in range(240)], "size": np.linspace(0, 1, 240)})
SALES = np.arange(240) % 2


@pytest.mark.parametrize("backend", ["sequential", "threading"])
def test_held_out_categories_are_not_reported(backend):
    with warnings.catch_warnings(action="error"), joblib.parallel_config(backend=backend):
        tuning = tune(NaiveBayes(), {}, SHOPS, SALES, cv=3, n_jobs=2)
        result = compare(SHOPS, SALES, [NaiveBayes()], cv=3, groups=SHOPS["shop"], n_jobs=2, metrics="accuracy")
    assert not tuning.failures_
    assert result.table["note"].tolist() == [""]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (CalibratedClassifierCV(NaiveBayes(), cv=3), SALES),
        (CoTrainingClassifier(partner=NaiveBayes(), random_state=0), np.where(np.arange(240) < 80, SALES, -1)),
    ],
)
def test_wrappers_report_only_categories_that_no_training_row_has(model, y):
    with warnings.catch_warnings(action="error"):
        model.fit(SHOPS, y).predict_proba(SHOPS)
    with pytest.raises(ValueError, match="shop"):
        model.predict_proba(SHOPS.assign(shop="branch " + SHOPS["shop"]))
