"""Read the `scoring` of a search. The names are scikit-learn's, and a few more."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import d2_brier_score, d2_log_loss_score, get_scorer, get_scorer_names, make_scorer

from sprylearn import metrics
from sprylearn._base.validation.indexing import count_rows
from sprylearn._base.validation.label_pairs import positions, read_true_labels, unite_classes
from sprylearn.metrics._registry import check_known_name
from sprylearn.metrics._validation import read_scores
from sprylearn.model_selection._dataset import Rows

_RANKING_RESPONSES = {"response_method": ("decision_function", "predict_proba")}


class _AlignedClassifier(ClassifierMixin, BaseEstimator):
    """A fitted classifier with a probability of 0 for each class that it never saw, so that no column is shifted."""

    def __init__(self, model: Any, classes: np.ndarray) -> None:
        self.model, self.classes_ = model, classes

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        return predict_aligned_probabilities(self.model, X, self.classes_)


def predict_aligned_probabilities(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Return one column of probabilities for each of `classes`. A class that the model never saw gets 0."""
    given = read_scores(model.predict_proba(X), count_rows(X), "predict_proba")
    probabilities = np.zeros((len(given), len(classes)), given.dtype)
    probabilities[:, positions(np.asarray(model.classes_), classes)] = given.reshape(len(given), -1)
    return probabilities


def _get_joint_classes(model: Any, y: Any) -> np.ndarray | None:
    """Return the sorted classes of the model and of `y`, or None unless this is single-output classification."""
    if np.ndim(y) != 1 or not isinstance(getattr(model, "classes_", None), np.ndarray):
        return None
    return unite_classes(np.sort(model.classes_), read_true_labels(y).classes)


def _make_probability_scorer(name: str, metric: Callable[..., float], sign: int = 1) -> Callable[..., float]:
    """Return a scorer that tells `metric` the class of each column, since a fold may lack a class on either side."""

    def score_probabilities(model: Any, X: Any, y: Any, **weights: Any) -> float:
        if (classes := _get_joint_classes(model, y)) is None:
            return get_scorer(name)(model, X, y, **weights)
        probabilities = predict_aligned_probabilities(model, X, classes)
        return sign * metric(y, probabilities, labels=classes, **weights)

    return score_probabilities


def _compute_one_vs_rest_area(y: Any, probabilities: np.ndarray, labels: np.ndarray, **options: Any) -> float:
    """Return the mean ROC area of the classes that occur in `y`."""
    truth = read_true_labels(y)
    indicators = truth.codes[:, None] == np.arange(len(truth.classes))
    return metrics.roc_auc_score(indicators, probabilities[:, positions(truth.classes, labels)], **options)


def _compute_one_vs_one_area(y: Any, probabilities: np.ndarray, labels: np.ndarray, **options: Any) -> float:
    scores = probabilities[:, 1] if len(labels) == 2 else probabilities
    return metrics.roc_auc_score(y, scores, labels=labels, multi_class="ovo", **options)


def _accuracy(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    return metrics.accuracy_score(y, model.predict(X), sample_weight=sample_weight)


def _call_score_method(model: Any, X: Any, y: Any, **weights: Any) -> float:
    return model.score(X, y, **weights)


@cache
def _build_scorer_registry() -> dict[str, Callable[..., float]]:
    scorers = {
        "accuracy": _accuracy,
        "balanced_accuracy": make_scorer(metrics.balanced_accuracy_score),
        "roc_auc": make_scorer(metrics.roc_auc_score, **_RANKING_RESPONSES),
        "average_precision": make_scorer(metrics.average_precision_score, **_RANKING_RESPONSES),
        "lift": make_scorer(_bind_last_class(metrics.lift_score), **_RANKING_RESPONSES),
        "break_even": make_scorer(_bind_last_class(metrics.break_even_score), **_RANKING_RESPONSES),
        "neg_calibration_error": make_scorer(
            _bind_last_class(metrics.calibration_error), response_method="predict_proba", greater_is_better=False
        ),
    }
    probability_metrics: dict[str, Callable[..., float]] = {
        "neg_log_loss": metrics.log_loss,
        "neg_brier_score": metrics.brier_score_loss,
        "neg_rms": metrics.rms_error,
        "d2_log_loss_score": d2_log_loss_score,
        "d2_brier_score": d2_brier_score,
        "roc_auc_ovr": _compute_one_vs_rest_area,
        "roc_auc_ovr_weighted": partial(_compute_one_vs_rest_area, average="weighted"),
        "roc_auc_ovo": _compute_one_vs_one_area,
        "roc_auc_ovo_weighted": partial(_compute_one_vs_one_area, average="weighted"),
    }
    for name, metric in probability_metrics.items():
        scorers[name] = _make_probability_scorer(name, metric, -1 if name.startswith("neg_") else 1)
    for name in ("precision", "recall", "specificity", "f1"):
        function = getattr(metrics, f"{name}_score")
        scorers[name] = make_scorer(function)
        for average in ("macro", "micro", "weighted"):
            scorers[f"{name}_{average}"] = make_scorer(function, pos_label=None, average=average)
    return scorers


def _bind_last_class(metric: Callable[..., float]) -> Callable[..., float]:
    """A scorer hands over the scores of the greater of two labels."""

    def measure(y_true: Any, scores: Any, sample_weight: Any = None) -> float:
        classes = read_true_labels(y_true).classes
        if len(classes) == 1:
            raise ValueError(f"{metric.__name__} is not defined, since the test rows have only one class.")
        return metric(y_true, scores, pos_label=classes[-1], sample_weight=sample_weight)

    return measure


class Scorer(NamedTuple):
    function: Callable[..., float]
    name: str
    sees_only_predictions: bool
    needs_alignment: bool = False  # whether it may read columns of scores by position

    def __call__(self, model: Any, rows: Rows) -> float:
        weights = {} if rows.weights is None else {"sample_weight": rows.weights}
        classes = _get_joint_classes(model, rows.y) if self.needs_alignment else None
        if classes is not None and len(classes) > len(model.classes_):
            model = _AlignedClassifier(model, classes)
        if not weights or not get_config()["enable_metadata_routing"]:
            return float(self.function(model, rows.X, rows.y, **weights))
        with config_context(enable_metadata_routing=False):  # the weights are for the score, requested or not
            return float(self.function(model, rows.X, rows.y, **weights))


def read_scoring(scoring: Any, is_weighted: bool) -> Scorer:
    if scoring is None:
        return Scorer(_call_score_method, "score", True)
    if isinstance(scoring, str):
        check_known_name(scoring, sorted({*_build_scorer_registry(), *get_scorer_names()}))
        return Scorer(
            _build_scorer_registry().get(scoring) or get_scorer(scoring), scoring, True, scoring != "accuracy"
        )
    if not callable(scoring):
        raise ValueError(f"scoring must be None, one name, or a function of (model, X, y). Got {scoring!r}.")
    is_sklearn_scorer = isinstance(scoring, type(get_scorer("r2")))
    if is_weighted and "sample_weight" not in inspect.signature(scoring).parameters:
        raise ValueError("With sample_weight, the scoring function must take it too.")
    return Scorer(scoring, getattr(scoring, "__name__", "score"), is_sklearn_scorer, is_sklearn_scorer)
