"""Measures of predicted labels."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.label_pairs import encode_pair, positions, read_pair, require_label, sum_row_weights
from sprylearn.metrics._confusion import UNDEFINED_RATE_CAUSES, Outcomes, count_confusions

_AVERAGE = rule.one_of("binary", "micro", "macro", "weighted", "samples") | rule.NONE
_ZERO_DIVISION = rule.Rule(lambda value: value in ("warn", 0, 1) or value != value, '"warn", 0, 1 or NaN')
_RATES = ("precision", "recall", "f-score")


def confusion_matrix(
    y_true: Any, y_pred: Any, *, labels: Any = None, sample_weight: Any = None, normalize: str | None = None
) -> np.ndarray:
    """The weight of the rows with each true class (down) and predicted class (across).

    Parameters
    ----------
    y_true, y_pred : labels of shape (n_samples,)
    labels : list, default=None
        The classes to show, in order. None shows all, sorted.
    sample_weight : array of shape (n_samples,), default=None
    normalize : {"true", "pred", "all"}, default=None
        Divide by the sums of the rows, of the columns, or of the whole.

    Returns
    -------
    matrix : ndarray of shape (n_classes, n_classes)
        True classes index the rows, and predicted classes the columns.
    """
    (rule.one_of("true", "pred", "all") | rule.NONE).check(normalize, "normalize", "confusion_matrix")
    (classes, true), predicted = encode_pair(*read_pair(y_true, y_pred))
    weights, k = read_weights(sample_weight, len(true)), len(classes)
    if labels is None:
        matrix = count_confusions(true, predicted, k, weights)
    else:
        if not (k := len(labels)):
            raise ValueError("labels is empty. List the classes to show, or pass None.")
        indices = positions(classes, np.asarray(labels)) % (k + 1)
        if (indices[true] == k).all():
            raise ValueError(f"None of labels={labels!r} occurs in y_true. Check their type and spelling.")
        matrix = count_confusions(indices[true], indices[predicted], k + 1, weights)[:k, :k].copy()
    if labels is None and k == 1:
        warn_caller(
            "y_true and y_pred have one class, so the matrix is 1 x 1. List every class in labels.",
        )
    if normalize is None:
        return matrix.astype(np.int64) if np.asarray(sample_weight).dtype.kind in "iub" else matrix
    totals = matrix.sum(axis={"true": 1, "pred": 0, "all": None}[normalize], keepdims=True)
    return np.divide(matrix, totals, out=np.zeros(matrix.shape), where=totals > 0)


def accuracy_score(y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None) -> float:
    """Return the fraction of the rows that are predicted correctly.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true labels, or an indicator matrix.
    y_pred : array-like of the shape of `y_true`
        The predicted labels.
    normalize : bool, default=True
        If False, return the total weight of those rows, not their fraction.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.

    Returns
    -------
    accuracy : float
        Higher is better.
    """
    return sum_row_weights(y_true, y_pred, True, normalize, sample_weight)


def zero_one_loss(y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None) -> float:
    """Return the fraction of the rows that are predicted incorrectly.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true labels, or an indicator matrix.
    y_pred : array-like of the shape of `y_true`
        The predicted labels.
    normalize : bool, default=True
        If False, return the total weight of those rows, not their fraction.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.

    Returns
    -------
    loss : float
        Lower is better.
    """
    return sum_row_weights(y_true, y_pred, False, normalize, sample_weight)


def balanced_accuracy_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None, adjusted: bool = False) -> float:
    """Return the mean recall over the true classes.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_pred : array-like of shape (n_samples,)
        The predicted labels.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    adjusted : bool, default=False
        Rescale the score so that random predictions get 0.

    Returns
    -------
    score : float
        Higher is better.
    """
    (classes, true), predicted = encode_pair(*read_pair(y_true, y_pred))
    recalls = Outcomes.from_codes(true, predicted, len(classes), read_weights(sample_weight, len(true))).compute_rate(
        "recall"
    )
    if np.isnan(recalls).any():
        warn_caller("y_pred has classes that y_true lacks. They have no recall, and are left out of the mean.")
        recalls = recalls[~np.isnan(recalls)]
    chance_score = 1 / len(recalls) if adjusted else 0
    if chance_score == 1:
        raise ValueError("The adjusted balanced accuracy is not defined, since y_true has only one class.")
    return float((recalls.mean() - chance_score) / (1 - chance_score))


def _count_outcomes(y_true: Any, y_pred: Any, labels: Any, pos_label: Any, average: Any, sample_weight: Any) -> Any:
    """The outcomes of the classes or rows to average over, and their weights in the average."""
    true, predicted = read_pair(y_true, y_pred)
    weights, is_multilabel = read_weights(sample_weight, true.shape[0]), true.ndim == 2
    if is_multilabel:
        classes = np.arange(true.shape[1])
    else:
        (classes, true), predicted = encode_pair(true, predicted)
    if average == "binary":
        if is_multilabel or len(classes) > 2:
            others = [None, "micro", "macro", "weighted"] + ["samples"] * is_multilabel
            raise ValueError(
                f"average='binary' needs two classes, but y_true is {'multilabel' if is_multilabel else 'multiclass'}. "
                f"Set average to one of {others}."
            )
        require_label(pos_label, classes.tolist())
        labels = [pos_label]
    elif pos_label not in (None, 1):
        warn_caller(
            f"pos_label={pos_label!r} has no effect with average={average!r}. "
            f"To score that class alone, pass labels=[{pos_label!r}].",
        )
    indices = np.arange(len(classes)) if labels is None else positions(np.asarray(labels), classes)
    if is_multilabel and (indices < 0).any():
        raise ValueError(f"For indicator matrices, labels must be column indices below {len(classes)}; got {labels}.")
    if average == "samples":
        if not is_multilabel:
            raise ValueError("average='samples' needs indicator matrices, but y_true is a vector of labels.")
        return Outcomes.from_indicators(true[:, indices].T, predicted[:, indices].T, None), weights
    if is_multilabel:
        outcomes = Outcomes.from_indicators(true, predicted, weights).select(indices)
    else:
        outcomes = Outcomes.from_codes(true, predicted, len(classes), weights).select(indices)
    return (
        outcomes.pool_classes() if average == "micro" else outcomes,
        outcomes.actual if average == "weighted" else None,
    )


def _compute_rates(
    names: tuple[str, ...],
    y_true: Any,
    y_pred: Any,
    labels: Any,
    pos_label: Any,
    average: str | None,
    sample_weight: Any,
    zero_division: Any,
    beta: float = 1,
    warn_for: Collection[str] = tuple(UNDEFINED_RATE_CAUSES),
) -> tuple[Any, ...]:
    """Each of the named rates, and then the support."""
    _AVERAGE.check(average, "average", "this metric")
    _ZERO_DIVISION.check(zero_division, "zero_division", "this metric")
    rule.real(0, math.inf, "both").check(beta, "beta", "this metric")
    outcomes, average_weights = _count_outcomes(y_true, y_pred, labels, pos_label, average, sample_weight)
    results = []
    for name in names:
        values = outcomes.compute_rate(name, beta)
        if (undefined := np.isnan(values)).any():
            values[undefined] = 0 if zero_division == "warn" else zero_division
            if zero_division == "warn" and name in warn_for:
                _warn_undefined(name, average, len(values))
        results.append(values if average is None else _average_defined(values, average_weights))
    return *results, outcomes.actual if average is None else None


def _warn_undefined(name: str, average: str | None, count: int) -> None:
    items, members = ("samples", "labels") if average == "samples" else ("labels", "samples")
    where = "due to" if count == 1 else f"in {items} with"
    warn_caller(
        f"{name.capitalize()} is 0 / 0 {where} no {UNDEFINED_RATE_CAUSES[name]} {members}, and counts as 0. "
        "Set zero_division to choose the value.",
        UndefinedMetricWarning,
    )


def _average_defined(values: np.ndarray, average_weights: np.ndarray | None) -> float:
    defined = ~np.isnan(values)
    if average_weights is not None and average_weights[defined].any():
        return float(np.average(values[defined], weights=average_weights[defined]))
    return float(values[defined].mean()) if defined.any() else math.nan


def precision_recall_fscore_support(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = None,
    warn_for: Collection[str] = _RATES,
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> tuple[Any, ...]:
    """Precision, recall, F-score and the weight of each true class, from one count.

    Parameters
    ----------
    y_true, y_pred : labels of shape (n_samples,), or indicator matrices of shape (n_samples, n_labels)
    beta : float, default=1.0
        How many times as much recall matters as precision in the F-score.
    labels : list, default=None
        The classes to score, in order. None scores all, sorted.
    pos_label : default=1
        The class to score under `average="binary"`.
    average : {"binary", "micro", "macro", "weighted", "samples"}, default=None
        None gives a value for each class. "micro" pools the counts, "macro" averages over the classes, "weighted"
        weighs them by their support, and "samples" averages over the rows of indicator matrices.
    warn_for : collection of {"precision", "recall", "f-score"}
    sample_weight : array of shape (n_samples,), default=None
    zero_division : {"warn", 0, 1, nan}, default="warn"
        What stands for 0 / 0. "warn" is 0 with a warning, and NaN is left out of averages.

    Returns
    -------
    precision, recall, f_score : float or ndarray of shape (n_labels,)
        Arrays if `average` is None.
    support : ndarray of shape (n_labels,) or None
        The weight of each true class, if `average` is None.
    """
    return _compute_rates(
        _RATES, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division, beta, warn_for
    )


def fbeta_score(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the F-beta score, (1 + beta²) P R / (beta² P + R).

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true labels, or an indicator matrix.
    y_pred : array-like of the shape of `y_true`
        The predicted labels.
    beta : float
        The weight of recall relative to precision.
    labels : list, default=None
        The classes to score, in order. None scores all of them, sorted.
    pos_label : int, bool or str, default=1
        The class to score if `average` is "binary".
    average : {"binary", "micro", "macro", "weighted", "samples"} or None, default="binary"
        How to combine the classes, as in `precision_recall_fscore_support`.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    zero_division : {"warn", 0, 1, nan}, default="warn"
        The value of 0 / 0. "warn" gives 0 with a warning, and NaN is left out of averages.

    Returns
    -------
    score : float or ndarray of shape (n_labels,)
        An array if `average` is None.
    """
    return _compute_rates(("f-score",), y_true, y_pred, labels, pos_label, average, sample_weight, zero_division, beta)[
        0
    ]


def precision_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the precision, TP / (TP + FP).

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true labels, or an indicator matrix.
    y_pred : array-like of the shape of `y_true`
        The predicted labels.
    labels : list, default=None
        The classes to score, in order. None scores all of them, sorted.
    pos_label : int, bool or str, default=1
        The class to score if `average` is "binary".
    average : {"binary", "micro", "macro", "weighted", "samples"} or None, default="binary"
        How to combine the classes, as in `precision_recall_fscore_support`.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    zero_division : {"warn", 0, 1, nan}, default="warn"
        The value of 0 / 0. "warn" gives 0 with a warning, and NaN is left out of averages.

    Returns
    -------
    score : float or ndarray of shape (n_labels,)
        An array if `average` is None.
    """
    return _compute_rates(("precision",), y_true, y_pred, labels, pos_label, average, sample_weight, zero_division)[0]


def recall_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the recall, TP / (TP + FN).

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true labels, or an indicator matrix.
    y_pred : array-like of the shape of `y_true`
        The predicted labels.
    labels : list, default=None
        The classes to score, in order. None scores all of them, sorted.
    pos_label : int, bool or str, default=1
        The class to score if `average` is "binary".
    average : {"binary", "micro", "macro", "weighted", "samples"} or None, default="binary"
        How to combine the classes, as in `precision_recall_fscore_support`.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    zero_division : {"warn", 0, 1, nan}, default="warn"
        The value of 0 / 0. "warn" gives 0 with a warning, and NaN is left out of averages.

    Returns
    -------
    score : float or ndarray of shape (n_labels,)
        An array if `average` is None.
    """
    return _compute_rates(("recall",), y_true, y_pred, labels, pos_label, average, sample_weight, zero_division)[0]


def specificity_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the specificity, TN / (TN + FP).

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true labels, or an indicator matrix.
    y_pred : array-like of the shape of `y_true`
        The predicted labels.
    labels : list, default=None
        The classes to score, in order. None scores all of them, sorted.
    pos_label : int, bool or str, default=1
        The class to score if `average` is "binary".
    average : {"binary", "micro", "macro", "weighted", "samples"} or None, default="binary"
        How to combine the classes, as in `precision_recall_fscore_support`.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    zero_division : {"warn", 0, 1, nan}, default="warn"
        The value of 0 / 0. "warn" gives 0 with a warning, and NaN is left out of averages.

    Returns
    -------
    score : float or ndarray of shape (n_labels,)
        An array if `average` is None.
    """
    return _compute_rates(("specificity",), y_true, y_pred, labels, pos_label, average, sample_weight, zero_division)[0]


def f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the F1 score, 2 TP / (2 TP + FP + FN).

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or (n_samples, n_labels)
        The true labels, or an indicator matrix.
    y_pred : array-like of the shape of `y_true`
        The predicted labels.
    labels : list, default=None
        The classes to score, in order. None scores all of them, sorted.
    pos_label : int, bool or str, default=1
        The class to score if `average` is "binary".
    average : {"binary", "micro", "macro", "weighted", "samples"} or None, default="binary"
        How to combine the classes, as in `precision_recall_fscore_support`.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    zero_division : {"warn", 0, 1, nan}, default="warn"
        The value of 0 / 0. "warn" gives 0 with a warning, and NaN is left out of averages.

    Returns
    -------
    score : float or ndarray of shape (n_labels,)
        An array if `average` is None.
    """
    return _compute_rates(("f-score",), y_true, y_pred, labels, pos_label, average, sample_weight, zero_division)[0]
