"""Measures of predicted probabilities."""

import math
from typing import Any

import numpy as np

from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.label_pairs import encode, read_labels_or_indicators
from sprylearn.metrics._sorted_scores import Ranking
from sprylearn.metrics._validation import (
    align_with_columns,
    check_probabilities,
    check_probability_range,
    read_binary,
    read_scores,
    sort_named_columns,
)


def compute_weighted_mean(values: np.ndarray, weights: np.ndarray | None) -> float:
    return float(values.mean() if weights is None else (values * weights).sum() / weights.sum())


def compute_log_losses(codes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """-ln of the probability of each row's class. A vector is the probability of code 1."""
    if probabilities.ndim == 1:
        true_probabilities = np.abs(np.subtract(codes == 0, probabilities, dtype=float))
    else:
        true_probabilities = probabilities[np.arange(len(codes)), codes].astype(float, copy=False)
    epsilon = float(np.finfo(probabilities.dtype).eps)
    return np.negative(
        np.log(true_probabilities.clip(epsilon, 1 - epsilon, out=true_probabilities), out=true_probabilities),
        out=true_probabilities,
    )


def compute_squared_errors(codes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Half the squared distance of each row's probabilities from certainty in its class."""
    if probabilities.ndim == 1:
        return np.square(np.subtract(codes, probabilities, dtype=float))
    errors = probabilities.astype(float)
    errors[np.arange(len(codes)), codes] -= 1
    return np.einsum("ij,ij->i", errors, errors) / 2


def _validate_inputs(y_true: Any, y_proba: Any, labels: Any, pos_label: Any = None) -> tuple[np.ndarray, np.ndarray]:
    true = read_labels_or_indicators(y_true, "y_true")
    probabilities = read_scores(y_proba, true.shape[0], "y_proba")
    check_probabilities(probabilities, "y_prob")
    width = probabilities.shape[1] if probabilities.ndim == 2 else 2
    if true.ndim == 2:
        if true.shape[1] != width or (true.sum(axis=1) != 1).any():
            raise ValueError(f"As a matrix, y_true needs {width} columns and exactly one 1 in each row.")
        return np.ravel(true.argmax(axis=1)), probabilities
    truth = encode(true, "y_true")
    if pos_label is not None and probabilities.ndim == 1 and len(truth.classes) <= 2:
        return truth.rows_of(pos_label).view(np.int8), probabilities
    named_probabilities, named_labels = sort_named_columns(y_proba, probabilities, truth, labels, "y_proba")
    if named_probabilities is not probabilities:
        probabilities, labels = named_probabilities, named_labels
    elif labels is not None and list(labels) != sorted(labels):
        if probabilities.ndim == 2:
            raise ValueError(
                f"labels={np.asarray(labels).tolist()} is not sorted, so the columns of y_proba could be in that order "
                "or in sorted order. Sort labels and order the columns to match, or label the columns of a table."
            )
        labels = sorted(labels)
    return align_with_columns(truth, labels, width, "y_proba").codes, probabilities


def log_loss(
    y_true: Any,
    y_proba: Any = None,
    *,
    normalize: bool = True,
    sample_weight: Any = None,
    labels: Any = None,
    y_pred: Any = None,
) -> float:
    """The cross-entropy: the mean of -ln(the probability given to the true class).

    Parameters
    ----------
    y_true : labels of shape (n_samples,), or a one-hot matrix
    y_proba : array of shape (n_samples, n_classes), or (n_samples,) for the greater of two labels
        It is clipped to its dtype's epsilon from 0 and 1.
    normalize : bool, default=True
        False gives the sum.
    sample_weight : array of shape (n_samples,), default=None
    labels : sorted list, default=None
        The class of each column, if `y_true` lacks some. A table's columns may instead be labelled by class.
    y_pred
        scikit-learn's other name for `y_proba`.

    Returns
    -------
    loss : float
        Lower is better.
    """
    if (y_proba is None) == (y_pred is None):
        raise ValueError("Pass the probabilities once: as y_proba, or as y_pred.")
    losses = compute_log_losses(*_validate_inputs(y_true, y_pred if y_proba is None else y_proba, labels))
    weights = read_weights(sample_weight, len(losses))
    return compute_weighted_mean(losses, weights) * (
        1 if normalize else len(losses) if weights is None else float(weights.sum())
    )


def brier_score_loss(
    y_true: Any,
    y_proba: Any,
    *,
    sample_weight: Any = None,
    pos_label: Any = None,
    labels: Any = None,
    scale_by_half: bool | str = "auto",
) -> float:
    """The mean squared distance between the probabilities and the truth.

    Parameters
    ----------
    y_true, y_proba, sample_weight, labels
        As in `log_loss`.
    pos_label : default=None
        The class of a vector of probabilities. None is the greater label, and text labels need one.
    scale_by_half : bool or "auto", default="auto"
        Halve the sum over the classes, so that it lies between 0 and 1. "auto" does so for two classes.

    Returns
    -------
    loss : float
        Lower is better.
    """
    (rule.BOOLEAN | rule.one_of("auto")).check(scale_by_half, "scale_by_half", "brier_score_loss")
    if pos_label is None and np.shape(y_proba)[1:] < (2,):
        true = read_labels_or_indicators(y_true, "y_true")
        if true.dtype.kind not in "iufb":
            read_binary(true, y_proba, None)  # which asks for pos_label
        pos_label = 1 if true.min() == true.max() in (0, -1) else true.max()
    codes, probabilities = _validate_inputs(y_true, y_proba, labels, pos_label)
    half = compute_weighted_mean(compute_squared_errors(codes, probabilities), read_weights(sample_weight, len(codes)))
    return half if (probabilities.shape[1:] < (3,) if scale_by_half == "auto" else scale_by_half) else 2 * half


def rms_error(
    y_true: Any, y_proba: Any, *, sample_weight: Any = None, pos_label: Any = None, labels: Any = None
) -> float:
    """Return the square root of `brier_score_loss` with `scale_by_half=True`.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_proba : array-like of shape (n_samples,) or (n_samples, n_classes)
        The probability of the positive class, or of each class.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    pos_label : int, bool or str, default=None
        The class of a vector of probabilities. None means the greater label; text labels need a value.
    labels : sorted list, default=None
        The class of each column, if `y_true` lacks some.

    Returns
    -------
    error : float
        Lower is better.
    """
    options = {"sample_weight": sample_weight, "pos_label": pos_label, "labels": labels}
    return math.sqrt(brier_score_loss(y_true, y_proba, scale_by_half=True, **options))


def calibration_error(
    y_true: Any, y_proba: Any, *, window: int | None = None, pos_label: Any = None, sample_weight: Any = None
) -> float:
    """Return the mean absolute difference between the fraction of positives and the probability in a sliding window.

    The rows are sorted by probability. This is the CAL metric of Caruana and Niculescu-Mizil (2004).

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_proba : array-like of shape (n_samples,)
        The probability of the positive class.
    window : int, default=None
        The rows in a window. None means 100, or a quarter of the rows if that is fewer, since opposite errors cancel
        within a window.
    pos_label : int, bool or str, default=None
        The positive class. It is required unless the labels are 0 and 1, or -1 and 1.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.

    Returns
    -------
    error : float
        Lower is better.
    """
    (rule.integer(1) | rule.NONE).check(window, "window", "calibration_error")
    is_positive, probabilities = read_binary(y_true, y_proba, pos_label, "y_proba")
    check_probability_range(probabilities, "y_proba")
    weights = read_weights(sample_weight, len(probabilities))
    return Ranking(is_positive, probabilities, weights).calibration_error(window)
