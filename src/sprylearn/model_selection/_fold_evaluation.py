"""Fit one model on one fold, and measure it."""

import math
import pickle
import threading
import time
import warnings
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from sprylearn._base.estimator.cross_validation import Fold
from sprylearn._base.validation.label_pairs import Labels, encode, positions
from sprylearn._base.validation.targets import read_targets
from sprylearn.metrics._probabilities import compute_weighted_mean
from sprylearn.metrics._registry import METRICS, Kind, MetricEvaluator, MetricValue
from sprylearn.metrics._validation import read_scores
from sprylearn.model_selection._dataset import Dataset, Rows
from sprylearn.model_selection._default_models import is_interpretable
from sprylearn.model_selection._scorers import predict_aligned_probabilities

REGRESSION_METRICS = {"rmse": True, "mae": True, "r2": False}  # whether each is a loss


class Candidate(NamedTuple):
    model: Any
    labels_only: bool = False


class FoldResult(NamedTuple):
    metric_values: dict[str, MetricValue]
    fit_seconds: float = math.nan
    predict_seconds: float = math.nan
    size: float = math.nan
    is_interpretable: bool = False
    warning: str = ""
    failure: str = ""


class FoldEvaluator(NamedTuple):
    dataset: Dataset
    metrics: list[str]
    classes: np.ndarray | None
    positive: int | None
    ranking_metrics: tuple[str, ...] = ()  # the first that every model has ranks them, in place of `metrics[0]`

    def run(self, task: tuple[Candidate, Fold, bool]) -> FoldResult:
        """Warnings become notes. Recording them changes the whole process, so only its main thread does."""
        is_main = threading.current_thread() is threading.main_thread()
        with warnings.catch_warnings(record=True) if is_main else nullcontext([]) as caught:
            if is_main:
                warnings.simplefilter("always", UserWarning)
            try:
                fold_result = self._evaluate_fold(*task)
            except Exception as error:
                return FoldResult({}, failure=f"{type(error).__name__}: {error}")
        return fold_result._replace(warning=str(caught[0].message)) if caught else fold_result

    def _evaluate_fold(self, candidate: Candidate, fold: Fold, is_first: bool) -> FoldResult:
        model = clone(candidate.model)
        train, test = self.dataset.split(fold, model, candidate.labels_only)
        start = time.perf_counter()
        train.fit(model)
        fitted = time.perf_counter()
        predicted = np.ravel(model.predict(test.X))
        times = fitted - start, time.perf_counter() - fitted
        if self.classes is None:
            metric_values = _compute_regression_metrics(np.asarray(test.y), predicted, test.weights)
        else:
            evaluator = self._make_metric_evaluator(model, test, predicted, self.classes)
            metric_values = {name: evaluator.read(name) for name in (*self.metrics, *self.ranking_metrics)}
        if not is_first:
            return FoldResult(metric_values, *times)
        size = math.nan
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            size = len(pickle.dumps(model))
        return FoldResult(metric_values, *times, size, is_interpretable(model))

    def _make_metric_evaluator(
        self, model: Any, test: Rows, predicted: np.ndarray, classes: np.ndarray
    ) -> MetricEvaluator:
        truth = Labels(classes, encode(np.asarray(test.y), "y").codes_among(classes))
        codes = encode(predicted, "the prediction").codes_among(classes)
        if codes.min() < 0:
            raise ValueError(f"it predicts {predicted[codes < 0].tolist()[0]!r}, which is not a class of y")
        kind: Kind = "labels"
        scores, needs = None, {METRICS[name].needs for name in self.metrics}
        if needs != {"labels"} and hasattr(model, "predict_proba"):
            kind, scores = "probabilities", predict_aligned_probabilities(model, test.X, classes)
        elif "scores" in needs and hasattr(model, "decision_function") and len(model.classes_) == len(classes):
            kind, scores = "scores", read_scores(model.decision_function(test.X), len(codes), "decision_function")
            if scores.shape[1:] != ((len(classes),) if len(classes) > 2 else ()):
                kind, scores = "labels", None
            elif scores.ndim == 2:
                scores = scores[:, positions(classes, np.asarray(model.classes_))]
            elif model.classes_[1] != classes[self.positive]:
                scores = -scores
        return MetricEvaluator(truth, codes, scores, kind, test.weights, self.positive)


def _compute_regression_metrics(
    y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
) -> dict[str, MetricValue]:
    y = read_targets(y, len(y), None)
    errors = read_scores(predicted, len(y), "the prediction") - y
    squared, spread = (
        compute_weighted_mean(np.square(differences), weights)
        for differences in (errors, y - compute_weighted_mean(y, weights))
    )
    return {
        "rmse": MetricValue(math.sqrt(squared)),
        "mae": MetricValue(compute_weighted_mean(np.abs(errors), weights)),
        "r2": MetricValue(1 - squared / spread)
        if np.ptp(y)
        else MetricValue(math.nan, "every row has the same target"),
    }
