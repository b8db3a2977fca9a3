"""The ROC, precision-recall and reliability curves."""

import math
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import read_weights
from sprylearn._kernels.ranking import threshold_curves
from sprylearn.metrics._sorted_scores import Ranking
from sprylearn.metrics._validation import check_one_column, read_binary, read_scores

type Curve = tuple[np.ndarray, np.ndarray, np.ndarray]


def _select_with_endpoints(arrays: tuple[np.ndarray, ...], inner: np.ndarray) -> list[np.ndarray]:
    kept = np.flatnonzero(np.concatenate([[True], inner, [True]]))
    return [array.take(kept) for array in arrays]


def roc_curve(
    y_true: Any, y_score: Any, *, pos_label: Any = None, sample_weight: Any = None, drop_intermediate: bool = True
) -> Curve:
    """The false and the true positive rate of the rule `score >= threshold`, and the thresholds, from infinity down.

    Parameters
    ----------
    y_true : labels of shape (n_samples,)
    y_score : array of shape (n_samples,)
        Probabilities or margins of the positive class.
    pos_label : default=None
        The positive class. It is needed unless the labels are 0 and 1, or -1 and 1.
    sample_weight : array of shape (n_samples,), default=None
    drop_intermediate : bool, default=True
        Leave out points that lie midway between their neighbours.

    Returns
    -------
    fpr, tpr : ndarray of shape (n_thresholds,)
        The false and true positive rates.
    thresholds : ndarray of shape (n_thresholds,)
        Decreasing from infinity.
    """
    thresholds, true_positives, false_positives, _ = Ranking.of(y_true, y_score, pos_label, sample_weight).steps
    if drop_intermediate and len(true_positives) > 2:
        up, across = np.diff(true_positives), np.diff(false_positives)
        thresholds, true_positives, false_positives = _select_with_endpoints(
            (thresholds, true_positives, false_positives), (up[1:] != up[:-1]) | (across[1:] != across[:-1])
        )
    rates = []
    for counts, kind, rate_name in ((false_positives, "negative", "false"), (true_positives, "positive", "true")):
        if not counts[-1]:
            message = f"y_true has no {kind} row, so the {rate_name} positive rate is NaN."
            warn_caller(message, UndefinedMetricWarning)
        rates.append(np.append(0.0, counts))
        rates[-1] /= counts[-1] or np.nan
    return rates[0], rates[1], np.append(np.inf, thresholds)


def precision_recall_curve(
    y_true: Any, y_score: Any, *, pos_label: Any = None, sample_weight: Any = None, drop_intermediate: bool = False
) -> Curve:
    """Return the precision and recall of the rule `score >= threshold` at each threshold.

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
    drop_intermediate : bool, default=False
        Omit the points inside a run of equal recall.

    Returns
    -------
    precision, recall : ndarray of shape (n_thresholds + 1,)
        They end with a precision of 1 and a recall of 0, which have no threshold.
    thresholds : ndarray of shape (n_thresholds,)
        Increasing.
    """
    thresholds, true_positives, false_positives, _ = Ranking.of(y_true, y_score, pos_label, sample_weight).steps
    if drop_intermediate and len(true_positives) > 2:
        thresholds, true_positives, false_positives = _select_with_endpoints(
            (thresholds, true_positives, false_positives), true_positives[2:] != true_positives[:-2]
        )
    if not true_positives[-1]:
        warn_caller("y_true has no positive row, so the recall counts as 1 at every threshold.")
    recall = true_positives / true_positives[-1] if true_positives[-1] else np.ones(len(true_positives))
    return (
        np.append((true_positives / (true_positives + false_positives))[::-1], 1.0),
        np.append(recall[::-1], 0.0),
        thresholds[::-1],
    )


def calibration_curve(
    y_true: Any,
    y_prob: Any,
    *,
    pos_label: Any = None,
    n_bins: int | str = 5,
    strategy: str = "uniform",
    sample_weight: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The reliability curve: the share of positives, and the mean probability, in each bin that has rows.

    Parameters
    ----------
    y_true, y_prob, pos_label, sample_weight
        As in `roc_curve`, with probabilities for scores.
    n_bins : int or "cube_root", default=5
        "cube_root" is that of the number of rows, rounded up.
    strategy : {"uniform", "quantile"}, default="uniform"
        Bins of equal width, or with equally many rows.

    Returns
    -------
    prob_true, prob_pred : ndarray of shape (n_used_bins,)
        The fraction of positives, and the mean probability.
    """
    (rule.integer(1) | rule.one_of("cube_root")).check(n_bins, "n_bins", "calibration_curve")
    rule.one_of("uniform", "quantile").check(strategy, "strategy", "calibration_curve")
    is_positive, probabilities = read_binary(y_true, y_prob, pos_label, "y_prob")
    if probabilities.min() < 0 or probabilities.max() > 1:
        raise ValueError("y_prob has values outside [0, 1].")
    if isinstance(n_bins, str):
        n_bins = math.ceil(len(probabilities) ** (1 / 3))
    weights, edges = read_weights(sample_weight, len(probabilities)), np.linspace(0, 1, n_bins + 1)
    if strategy == "quantile":
        edges = np.percentile(probabilities if weights is None else probabilities[weights > 0], 100 * edges)
    if n_bins < 32:  # comparing with each edge beats a search that guesses wrongly at every step
        bins: np.ndarray = np.zeros(len(probabilities), np.uint8)
        for edge in edges[1:-1]:
            bins += probabilities > edge
    else:
        bins = np.searchsorted(edges[1:-1], probabilities)
    cells = np.add(bins * 2, is_positive, dtype=np.int64)
    counts, sums = (
        np.bincount(cells, amounts, 2 * n_bins).reshape(n_bins, 2)
        for amounts in (weights, probabilities if weights is None else probabilities * weights)
    )
    totals = counts.sum(axis=1)
    used = totals > 0
    return counts[used, 1] / totals[used], sums[used].sum(axis=1) / totals[used]


def auc(x: Any, y: Any) -> float:
    """Return the area under a piecewise linear curve.

    Parameters
    ----------
    x : array-like of shape (n_points,)
        Monotone x coordinates.
    y : array-like of shape (n_points,)
        The y coordinates.

    Returns
    -------
    area : float
        By the trapezoidal rule.
    """
    if len(x) < 2:
        raise ValueError(f"x must have 2 or more points to enclose an area; got {len(x)}.")
    x, y = check_one_column(read_scores(x, len(x), "x"), "x"), check_one_column(read_scores(y, len(x), "y"), "y")
    dtype = np.promote_types(x.dtype, y.dtype)
    area, rises, falls = threshold_curves.trapezoids(contiguous(x, dtype), contiguous(y, dtype))
    if rises and falls:
        raise ValueError(f"x is neither increasing nor decreasing : {x}.")
    return -area if falls else area
