"""`evaluate`, and the report that it returns."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import check_consistent_length

from sprylearn._base.estimator.result_table import Summary, aligned, format_html_table
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.label_pairs import Labels, encode, positions, read_true_labels, unite_classes
from sprylearn._base.validation.targets import label_array
from sprylearn.metrics._registry import (
    METRICS,
    REPORTED_METRICS,
    Kind,
    MetricEvaluator,
    check_known_name,
    find_positive_code,
)
from sprylearn.metrics._validation import align_with_columns, read_scores, sort_named_columns, sums_to_one

_MAX_CLASSES_SHOWN = 30


def evaluate(
    y_true: Any, y_pred: Any, *, pos_label: Any = None, labels: Any = None, sample_weight: Any = None
) -> Report:
    """Measure a classifier's predictions in every way that they allow.

    Parameters
    ----------
    y_true : labels of shape (n_samples,)
    y_pred : array of shape (n_samples,) or (n_samples, n_classes)
        What `predict`, `predict_proba` or `decision_function` returned. A vector of floats is taken for the
        probability of the positive class if it lies in [0, 1], and otherwise for the margin of the greater label.
        A tie goes to the lower class, as in `predict`. A table's columns may be labelled by class.
    pos_label : default=None
        The positive class. None takes the greater of two labels, and averages over the classes if there are more.
        With the lesser of two, a vector that may belong to the greater one is refused.
    labels : list, default=None
        All classes, in the order of the columns. It is needed if `y_true` lacks some and the columns have no labels.
    sample_weight : array of shape (n_samples,), default=None

    Returns
    -------
    report : Report
    """
    truth, predictions = read_true_labels(y_true), label_array(y_pred, "y_pred")
    n = len(truth.codes)
    predictions = predictions[:, 0] if predictions.shape[1:] == (1,) else predictions
    check_consistent_length(truth.codes, predictions)
    weights, classes = read_weights(sample_weight, n), truth.classes if labels is None else np.asarray(labels)
    if _are_labels(predictions, classes):
        predicted = encode(predictions, "y_pred")
        observed_classes = unite_classes(truth.classes, predicted.classes)
        if labels is None and len(classes) == 2 and len(observed_classes) > 4 and predictions.dtype.kind in "iuf":
            raise ValueError(
                f"y_true has two classes, but y_pred has {len(predicted.classes)} different whole numbers. If they "
                "are scores, use roc_auc_score and its like. If they are classes, pass all classes as labels."
            )
        if labels is None:
            classes = observed_classes
        elif (positions(observed_classes, classes) < 0).any():
            raise ValueError(f"labels must have every class that is true or predicted: {observed_classes.tolist()}.")
        truth, positive = Labels(classes, truth.codes_among(classes)), find_positive_code(classes, pos_label)
        return Report(MetricEvaluator(truth, predicted.codes_among(classes), None, "labels", weights, positive))

    scores = read_scores(predictions, n, "y_pred")
    scores, labels = sort_named_columns(y_pred, scores, truth, labels, "y_pred")
    if scores.ndim == 1 and len(classes) != 2:
        raise ValueError(
            f"y_pred is one score for each row, which suits two classes, but y_true has {len(classes)}. Pass "
            + ("both classes as labels." if len(classes) == 1 else "a column for each class, or predicted labels.")
        )
    truth = align_with_columns(truth, labels, scores.shape[1] if scores.ndim == 2 else 2, "y_pred")
    positive = find_positive_code(truth.classes, pos_label)
    is_probability = scores.min() >= 0 and scores.max() <= 1 and (scores.ndim == 1 or sums_to_one(scores, 1e-3))
    kind: Kind = "probabilities" if is_probability else "scores"
    order = np.argsort(truth.classes)  # a tie goes to the lower class, as in `predict`, whatever the order of `labels`
    if scores.ndim == 2:
        is_sorted = (order[1:] > order[:-1]).all()
        predicted_codes = scores.argmax(axis=1) if is_sorted else order[scores[:, order].argmax(axis=1)]
        return Report(MetricEvaluator(truth, predicted_codes, scores, kind, weights, positive))
    is_greater = scores > (0.5 if is_probability else 0) if positive == order[1] else scores < 0.5
    evaluator = MetricEvaluator(truth, (is_greater == bool(order[1])).view(np.int8), scores, kind, weights, positive)
    if positive != order[1]:
        _check_score_orientation(evaluator)
    return Report(evaluator)


def _check_score_orientation(evaluator: MetricEvaluator) -> None:
    """Refuse a vector that may belong to the greater label, although `pos_label` is the lesser one."""
    scores, classes = np.asarray(evaluator.scores), evaluator.truth.classes
    if evaluator.kind == "scores":
        cause = "margins, which decision_function gives for the greater label. Pass numpy.column_stack([-m, m])"
    elif classes.dtype.kind in "iub" and np.isin(scores, classes).all():
        cause = "floats that could be labels or probabilities. Pass integer labels, or all columns of predict_proba"
    else:
        sizes = np.bincount(evaluator.truth.codes, minlength=2)
        pair_count = max(int(sizes.prod()), 1)
        standard_error = math.sqrt((len(scores) + 1) / (12.0 * pair_count))  # of the Mann-Whitney statistic
        if not evaluator.rankings[0].roc_auc() < 0.5 - 2 * standard_error:
            return
        cause = "probabilities that rank the other class first. Pass all columns of predict_proba"
    pos_label = classes.tolist()[evaluator.scored_codes[0]]
    raise ValueError(f"pos_label={pos_label!r} is the lesser label, but y_pred is a vector of {cause}.")


def _are_labels(predictions: np.ndarray, classes: np.ndarray) -> bool:
    if predictions.ndim != 1:
        return False
    if predictions.dtype.kind != "f":
        return not isinstance(predictions[0], float)
    if classes.dtype.kind not in "iufb" or (predictions != np.rint(predictions)).any():
        return False
    if len(classes) > 2 or predictions.min() < 0 or predictions.max() > 1:
        return True
    # Only 0 and 1 occur, as in a tree's probabilities. A classifier's labels would have the dtype of the truth.
    return classes.dtype.kind == "f" and bool(np.isin(predictions, classes).all())


class Report(Mapping[str, float]):
    """The metrics of one set of predictions, as a mapping and as attributes. It prints, and shows in a notebook.

    The names are `error`, `accuracy`, `precision`, `recall`, `specificity` and `f1`; given margins or probabilities,
    `roc_auc`, `average_precision`, `lift` and `break_even`; and given probabilities, `rms`, `log_loss`,
    `calibration_error` and `sar`.

    Attributes
    ----------
    classes : array of shape (n_classes,)
    pos_label
        The positive class, or None if the metrics are means over the classes.
    confusion_matrix : array of shape (n_classes, n_classes)
        True classes run down, and predicted ones across.
    tp, fp, fn, tn
        The weight of each outcome for the positive class. Without one, an array with an item for each class.
    per_class : Summary
        The outcomes and rates of each class against the rest.
    caveats : dict
        For each metric that is undefined in whole or in part, the reason.
    """

    def __init__(self, evaluator: MetricEvaluator) -> None:
        metric_values = {name: evaluator.read(name) for name in REPORTED_METRICS if evaluator.supports(name)}
        self._values = {name: metric_value.value for name, metric_value in metric_values.items()}
        self._kind = evaluator.kind
        self.caveats = {
            name: metric_value.caveat for name, metric_value in metric_values.items() if metric_value.caveat
        }
        self.classes, self.confusion_matrix, outcomes = evaluator.truth.classes, evaluator.confusion, evaluator.outcomes
        self.pos_label = None if evaluator.positive is None else self.classes.tolist()[evaluator.positive]
        counts = (
            outcomes.true_positives,
            outcomes.predicted_totals - outcomes.true_positives,
            outcomes.actual - outcomes.true_positives,
            outcomes.true_negatives,
        )
        self.tp, self.fp, self.fn, self.tn = (
            count if evaluator.positive is None else count[evaluator.positive].item() for count in counts
        )
        self.per_class = Summary({"class": self.classes, **dict(zip(("tp", "fp", "fn", "tn"), counts, strict=True))})
        for name in ("precision", "recall", "specificity", "f1"):
            self.per_class[name] = np.nan_to_num(outcomes.compute_rate("f-score" if name == "f1" else name))
        if self.caveats:
            warn_caller(" ".join(self._list_notes()), UndefinedMetricWarning)

    def __getitem__(self, name: str) -> float:
        if name not in self._values:
            check_known_name(name, REPORTED_METRICS)
            raise ValueError(f"{name} needs {METRICS[name].needs}, but evaluate was given {self._kind}.")
        return self._values[name]

    def __getattr__(self, name: str) -> float:
        if name not in REPORTED_METRICS:
            raise AttributeError(f"A report has no attribute {name!r}. The metrics are: {', '.join(REPORTED_METRICS)}.")
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def _list_notes(self) -> list[str]:
        return [f"{name} is not defined: {caveat}." for name, caveat in self.caveats.items()]

    def _format_heading(self) -> str:
        if self.pos_label is None:
            return f"{len(self.classes)} classes. Rates and ranking metrics are means over the classes."
        counts = f"TP {self.tp:.10g}, FP {self.fp:.10g}, FN {self.fn:.10g}, TN {self.tn:.10g}"
        return f"Positive class: {self.pos_label!r}. {counts}"

    def _build_tables(self) -> list[list[list[str]]]:
        tables, names = [], [str(label) for label in self.classes.tolist()]
        if len(names) <= _MAX_CLASSES_SHOWN:
            rows = zip(names, self.confusion_matrix.tolist(), strict=True)
            tables.append([["true \\ predicted", *names], *([name, *map("{:.10g}".format, row)] for name, row in rows)])
        if 2 < len(names) <= _MAX_CLASSES_SHOWN:
            columns = [
                [title, *map(("{:.4f}" if title in METRICS else "{:.10g}").format, values.tolist())]
                for title, values in list(self.per_class.items())[1:]
            ]
            tables.append([list(row) for row in zip(["class", *names], *columns, strict=True)])
        return [*tables, [["metric", "value"], *([METRICS[name].title, f"{self[name]:.4f}"] for name in self)]]

    def __repr__(self) -> str:
        return "\n\n".join([self._format_heading(), *map(aligned, self._build_tables()), *self._list_notes()])

    def _repr_html_(self) -> str:
        return format_html_table(self._format_heading(), self._build_tables(), self._list_notes())
