"""Measures of how well scores put the positive rows first."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import UndefinedMetricWarning

from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.label_pairs import Labels, encode, read_labels_or_indicators
from sprylearn.metrics._sorted_scores import LIFT_FRACTION, Ranking
from sprylearn.metrics._validation import (
    align_with_columns,
    check_one_column,
    read_scores,
    sort_named_columns,
    sums_to_one,
)

_AVERAGE = rule.one_of("micro", "macro", "weighted", "samples") | rule.NONE
_ONE_CLASS = "y_true has one class, so the ROC area is NaN."


def _average_metric(
    measure: Callable[[Ranking], float], truth: np.ndarray, scores: np.ndarray, weights: np.ndarray | None, average: Any
) -> Any:
    """A measure of each column of an indicator matrix, averaged."""
    if truth.shape != scores.shape:
        raise ValueError(
            f"y_score must have a column for each class of y_true, so shape {truth.shape}; got {scores.shape}."
        )
    if average == "micro":
        return measure(
            Ranking(truth.ravel(), scores.ravel(), None if weights is None else weights.repeat(len(truth.T)))
        )
    if average == "samples":
        average_weights, weights = np.ones(len(truth)) if weights is None else weights, None
    else:
        average_weights, truth, scores = np.ones(len(truth.T)), truth.T, scores.T
        if average == "weighted":
            average_weights = truth.sum(axis=1) if weights is None else truth @ weights
    values = np.array([measure(Ranking(truth[j], scores[j], weights)) for j in np.flatnonzero(average_weights)])
    return (
        values
        if average is None
        else float(np.average(values, weights=average_weights[average_weights > 0]))
        if len(values)
        else 0.0
    )


def _validate_inputs(y_true: Any, y_score: Any, sample_weight: Any) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """`Labels` or a dense indicator matrix, the scores, and the weights."""
    true = read_labels_or_indicators(y_true, "y_true")
    n = true.shape[0]
    truth = encode(true, "y_true") if true.ndim == 1 else true.toarray() if sparse.issparse(true) else true
    return truth, read_scores(y_score, n, "y_score"), read_weights(sample_weight, n)


def _build_indicators(truth: Labels) -> np.ndarray:
    return (truth.codes == np.arange(len(truth.classes))[:, None]).T


def _warn_if_nan(value: float, message: str) -> float:
    if math.isnan(value):
        warn_caller(message, UndefinedMetricWarning)
    return value


def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    sample_weight: Any = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: Any = None,
) -> Any:
    """The area under the ROC curve: the share of the (positive, negative) pairs that are in order. A tie counts half.

    Parameters
    ----------
    y_true : labels of shape (n_samples,), or an indicator matrix
    y_score : array of shape (n_samples,) or (n_samples, n_classes)
        For two classes, the probability or margin of the greater label. For more, the probability of each.
    average : {"macro", "micro", "weighted", "samples"} or None, default="macro"
    sample_weight : array of shape (n_samples,), default=None
    max_fpr : float, default=None
        Measure only up to this false positive rate, rescaled so that chance scores 1/2.
    multi_class : {"raise", "ovr", "ovo"}, default="raise"
        Average each class against the rest, or each pair of classes (Hand and Till 2001).
    labels : list, default=None
        The class of each column, if `y_true` lacks some.

    Returns
    -------
    area : float, or an array if `average` is None
        NaN, with a warning, if only one class is present.
    """
    _AVERAGE.check(average, "average", "roc_auc_score")
    (rule.real(0, 1, "right") | rule.NONE).check(max_fpr, "max_fpr", "roc_auc_score")
    rule.one_of("raise", "ovr", "ovo").check(multi_class, "multi_class", "roc_auc_score")
    truth, scores, weights = _validate_inputs(y_true, y_score, sample_weight)
    limit = max_fpr or 1

    def area(ranking: Ranking) -> float:
        return _warn_if_nan(ranking.roc_auc() if limit == 1 else ranking.partial_roc_auc(limit), _ONE_CLASS)

    if not isinstance(truth, Labels):
        return _average_metric(area, truth, scores, weights, average)
    if len(truth.classes) <= 2 and scores.shape[1:] < (3,):
        return area(Ranking(truth.codes > 0, check_one_column(scores), weights))
    if limit != 1:
        raise ValueError(f"max_fpr={max_fpr} needs two classes, but there are more. Leave max_fpr at None.")
    if multi_class == "raise":
        raise ValueError("multi_class must be in ('ovo', 'ovr'), since there are more than two classes.")
    averages = ("micro",) * (multi_class == "ovr") + ("macro", "weighted", None)
    if average not in averages:
        raise ValueError(f"With multi_class={multi_class!r}, average must be in {averages}; got {average!r}.")
    if average is None and multi_class == "ovo":
        raise NotImplementedError(
            "multi_class='ovo' has no score for each class. Set average to 'macro' or 'weighted'."
        )
    if scores.ndim == 2:
        if not sums_to_one(scores, 1e-5):
            raise ValueError("With more than two classes, each row of y_score must sum to 1. Pass probabilities.")
        scores, labels = sort_named_columns(y_score, scores, truth, labels, "y_score")
        truth = align_with_columns(truth, labels, scores.shape[1], "y_score")
        if multi_class == "ovo":
            return _compute_one_vs_one_auc(truth, scores, weights, average == "weighted")
    return _average_metric(area, _build_indicators(truth), scores, weights, average)


def _compute_one_vs_one_auc(
    truth: Labels, scores: np.ndarray, weights: np.ndarray | None, by_prevalence: bool
) -> float:
    totals, areas, average_weights = np.bincount(truth.codes, weights), [], []
    members = {code: np.flatnonzero(truth.codes == code) for code in np.flatnonzero(totals)}
    for a, b in combinations(members, 2):
        rows = np.append(members[a], members[b])
        own = None if weights is None else weights[rows]
        areas.append(sum(Ranking(truth.codes[rows] == c, scores[rows, c], own).roc_auc() for c in (a, b)) / 2)
        average_weights.append(float(totals[a] + totals[b]) if by_prevalence else 1.0)
    return _warn_if_nan(float(np.average(areas, weights=average_weights)) if areas else math.nan, _ONE_CLASS)


def average_precision_score(
    y_true: Any, y_score: Any, *, average: str | None = "macro", pos_label: Any = 1, sample_weight: Any = None
) -> Any:
    """The mean, over the positive rows, of the precision at their score. It is 0, with a warning, if there are none.

    Parameters
    ----------
    y_true : labels of shape (n_samples,), or an indicator matrix
    y_score : array of shape (n_samples,) for two classes, and otherwise (n_samples, n_classes)
    average : {"macro", "micro", "weighted", "samples"} or None, default="macro"
    pos_label : default=1
        The positive one of two classes.
    sample_weight : array of shape (n_samples,), default=None

    Returns
    -------
    score : float or ndarray of shape (n_classes,)
        An array if `average` is None.
    """
    _AVERAGE.check(average, "average", "average_precision_score")
    truth, scores, weights = _validate_inputs(y_true, y_score, sample_weight)

    def precision(ranking: Ranking) -> float:
        if not ranking.has_positives:
            message = "y_true has no positive row, so the average precision counts as 0."
            warn_caller(message, UndefinedMetricWarning)
        return ranking.average_precision() if ranking.has_positives else 0.0

    has_labels = isinstance(truth, Labels)
    if has_labels and len(truth.classes) <= 2:
        return precision(Ranking(truth.rows_of(pos_label), check_one_column(scores), weights))
    if pos_label != 1:
        raise ValueError(
            f"pos_label={pos_label!r} needs two classes, but y_true is {'multiclass' if has_labels else 'multilabel'}. "
            "Omit pos_label."
        )
    if has_labels and scores.ndim == 2:
        scores, labels = sort_named_columns(y_score, scores, truth, None, "y_score")
        truth = truth if labels is None else align_with_columns(truth, labels, scores.shape[1], "y_score")
    return _average_metric(precision, _build_indicators(truth) if has_labels else truth, scores, weights, average)


def lift_score(
    y_true: Any, y_score: Any, *, share: float = LIFT_FRACTION, pos_label: Any = None, sample_weight: Any = None
) -> float:
    """Return the precision among the highest scores, divided by the precision of all rows.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_score : array-like of shape (n_samples,)
        Probabilities or margins of the positive class.
    share : float, default=0.25
        The fraction of the rows to take from the top.
    pos_label : int, bool or str, default=None
        The positive class. It is required unless the labels are 0 and 1, or -1 and 1.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.

    Returns
    -------
    lift : float
        NaN, with a warning, if no row is positive.
    """
    rule.real(0, 1, "right").check(share, "share", "lift_score")
    ranking = Ranking.of(y_true, y_score, pos_label, sample_weight)
    return _warn_if_nan(ranking.lift(share), "No positive class found in y_true, so the lift is not defined.")


def break_even_score(y_true: Any, y_score: Any, *, pos_label: Any = None, sample_weight: Any = None) -> float:
    """Return the precision at the threshold where it equals the recall.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_score : array-like of shape (n_samples,)
        Probabilities or margins of the positive class.
    pos_label : int, bool or str, default=None
        The positive class. It is required unless the labels are 0 and 1, or -1 and 1.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.

    Returns
    -------
    score : float
        NaN, with a warning, if no row is positive.
    """
    ranking = Ranking.of(y_true, y_score, pos_label, sample_weight)
    return _warn_if_nan(ranking.break_even(), "No positive class found in y_true, so there is no break-even point.")
