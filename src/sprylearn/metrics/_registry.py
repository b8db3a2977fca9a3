"""Every metric of one set of predictions, by name, from one count and one sort for each class."""

import math
from collections.abc import Callable
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from sprylearn._base.validation.label_pairs import Labels
from sprylearn.metrics._confusion import Outcomes, count_confusions
from sprylearn.metrics._probabilities import compute_log_losses, compute_squared_errors, compute_weighted_mean
from sprylearn.metrics._sorted_scores import Ranking

type Kind = Literal["labels", "scores", "probabilities"]
KINDS: tuple[Kind, ...] = ("labels", "scores", "probabilities")  # each serves the metrics of those before it
_NO_ROW = {
    "precision": "no row is predicted to be",
    "recall": "no row is",
    "f-score": "no row is, or is predicted to be,",
    "specificity": "every row is",
}


class MetricValue(NamedTuple):
    value: float
    caveat: str = ""  # why the value is NaN, or what had to stand in for 0 / 0


class MetricEvaluator:
    """`scores` is a matrix with a column for each class or, for two classes, a vector for the `positive` code."""

    def __init__(
        self,
        truth: Labels,
        predicted: np.ndarray,
        scores: np.ndarray | None,
        kind: Kind,
        weights: np.ndarray | None,
        positive: int | None,
    ) -> None:
        self.truth, self.predicted, self.scores, self.kind = truth, predicted, scores, kind
        self.weights, self.positive = weights, positive

    @cached_property
    def confusion(self) -> np.ndarray:
        return count_confusions(self.truth.codes, self.predicted, len(self.truth.classes), self.weights)

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.from_matrix(self.confusion)

    @cached_property
    def scored_codes(self) -> np.ndarray:
        """The positive class, or else all that are true or predicted for some row."""
        occurs = self.outcomes.actual + self.outcomes.predicted_totals > 0
        return np.flatnonzero(occurs) if self.positive is None else np.array([self.positive])

    @cached_property
    def rankings(self) -> list[Ranking]:
        scores, codes = np.asarray(self.scores), self.truth.codes
        columns = (scores if scores.ndim == 1 else scores[:, code] for code in self.scored_codes)
        return [
            Ranking(codes == code, column, self.weights)
            for code, column in zip(self.scored_codes, columns, strict=True)
        ]

    def supports(self, name: str) -> bool:
        return KINDS.index(METRICS[name].needs) <= KINDS.index(self.kind)

    def read(self, name: str) -> MetricValue:
        metric = METRICS[name]
        return metric.read(self) if self.supports(name) else MetricValue(math.nan, f"it needs {metric.needs}")

    def accuracy(self, right: bool = True) -> MetricValue:
        matrix = self.confusion
        return MetricValue(float(matrix[np.eye(len(matrix), dtype=bool) == right].sum() / matrix.sum()))

    def compute_balanced_accuracy(self) -> MetricValue:
        return MetricValue(float(np.nanmean(self.outcomes.compute_rate("recall"))))

    def compute_rate(self, name: str) -> MetricValue:
        values = self.outcomes.compute_rate(name)[self.scored_codes]
        undefined_labels = self._format_labels(np.isnan(values))
        if (
            undefined_labels and self.positive is not None and name != "precision"
        ):  # which is no fault of the predictions
            return MetricValue(math.nan, f"{_NO_ROW[name]} {undefined_labels}")
        return MetricValue(
            float(np.nan_to_num(values).mean()),
            undefined_labels and f"{_NO_ROW[name]} {undefined_labels}, which counts as 0",
        )

    def compute_ranking_metric(self, measure: Callable[[Ranking], float]) -> MetricValue:
        values = np.array([measure(ranking) for ranking in self.rankings])
        undefined = np.isnan(values)
        if not undefined.any():
            return MetricValue(float(values.mean()))
        if not undefined.all():
            return MetricValue(
                float(values[~undefined].mean()), f"no row is {self._format_labels(undefined)}, which is left out"
            )
        present = self.truth.classes[self.outcomes.actual > 0].tolist()
        return MetricValue(
            math.nan,
            f"every row is {present[0]!r}" if len(present) == 1 else f"no row is {self._format_labels(undefined)}",
        )

    def compute_mean_loss(self, losses: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> float:
        scores, codes = np.asarray(self.scores), self.truth.codes
        return compute_weighted_mean(
            losses(codes if scores.ndim == 2 else codes == self.positive, scores), self.weights
        )

    def sar(self) -> MetricValue:
        area, caveat = self.read("roc_auc")
        return MetricValue((self.accuracy().value + area + 1 - self.read("rms").value) / 3, caveat)

    def _format_labels(self, chosen: np.ndarray) -> str:
        labels = self.truth.classes[self.scored_codes[chosen]].tolist()
        return " or ".join(map(repr, labels[:5])) + (f" or {len(labels) - 5} more" if len(labels) > 5 else "")


class Metric(NamedTuple):
    title: str
    needs: Kind
    read: Callable[[Any], MetricValue]
    is_loss: bool = False


METRICS = {
    "error": Metric("error", "labels", lambda evaluator: evaluator.accuracy(right=False), is_loss=True),
    "accuracy": Metric("accuracy", "labels", MetricEvaluator.accuracy),
    "precision": Metric("precision", "labels", lambda evaluator: evaluator.compute_rate("precision")),
    "recall": Metric("recall", "labels", lambda evaluator: evaluator.compute_rate("recall")),
    "specificity": Metric("specificity", "labels", lambda evaluator: evaluator.compute_rate("specificity")),
    "f1": Metric("F-score", "labels", lambda evaluator: evaluator.compute_rate("f-score")),
    "roc_auc": Metric("ROC area", "scores", lambda evaluator: evaluator.compute_ranking_metric(Ranking.roc_auc)),
    "average_precision": Metric(
        "average precision", "scores", lambda evaluator: evaluator.compute_ranking_metric(Ranking.average_precision)
    ),
    "lift": Metric("lift", "scores", lambda evaluator: evaluator.compute_ranking_metric(Ranking.lift)),
    "break_even": Metric(
        "break-even point", "scores", lambda evaluator: evaluator.compute_ranking_metric(Ranking.break_even)
    ),
    "rms": Metric(
        "RMS error",
        "probabilities",
        lambda evaluator: MetricValue(evaluator.compute_mean_loss(compute_squared_errors) ** 0.5),
        True,
    ),
    "log_loss": Metric(
        "cross-entropy",
        "probabilities",
        lambda evaluator: MetricValue(evaluator.compute_mean_loss(compute_log_losses)),
        True,
    ),
    "calibration_error": Metric(
        "calibration error",
        "probabilities",
        lambda evaluator: evaluator.compute_ranking_metric(Ranking.calibration_error),
        True,
    ),
    "sar": Metric("SAR", "probabilities", MetricEvaluator.sar),
    "balanced_accuracy": Metric("balanced accuracy", "labels", MetricEvaluator.compute_balanced_accuracy),
}
REPORTED_METRICS = [name for name in METRICS if name != "balanced_accuracy"]  # which only `compare` offers


def check_known_name(name: Any, known: Any, what: str = "metric") -> None:
    if name not in known:
        close = get_close_matches(str(name), list(known), 1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(known)}.")


def find_positive_code(classes: np.ndarray, pos_label: Any) -> int | None:
    """The class that `pos_label` names, the greater of two, or None to average over more."""
    known = classes.tolist()
    if pos_label is None:
        return known.index(max(known)) if len(known) == 2 else None
    if pos_label not in known:
        raise ValueError(f"pos_label={pos_label!r} is not one of the classes {known}.")
    return known.index(pos_label)
