"""Pictures of how good predictions are."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sprylearn import metrics
from sprylearn._base.validation.label_pairs import read_true_labels
from sprylearn.metrics._registry import find_positive_code
from sprylearn.metrics._validation import align_with_columns, read_scores, sort_named_columns
from sprylearn.plot._axes import get_or_create_axes, label_axes, truncate_label

_SQUARE = (4.6, 4.4)
_GUIDE = {"color": "0.6", "linestyle": "--", "linewidth": 0.9}
_MAX_ANNOTATED_CLASSES = 40


def confusion_matrix(y_true: Any, y_pred: Any = None, *, sample_weight: Any = None, ax: Any = None) -> Any:
    """Draw the weight of each true and predicted class, shaded by its fraction of the true class.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or report
        The true labels, or the result of `metrics.evaluate`.
    y_pred : array-like, default=None
        The second argument of `metrics.evaluate`. Omit it with a report.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    report = y_true if y_pred is None else metrics.evaluate(y_true, y_pred, sample_weight=sample_weight)
    if not isinstance(report, metrics.Report):
        raise ValueError("Pass y_true and y_pred, or a report from metrics.evaluate.")
    matrix, k = report.confusion_matrix, len(report.classes)
    totals = matrix.sum(axis=1, keepdims=True)
    shares = matrix / np.where(totals > 0, totals, 1)
    side = min(3 + 0.3 * k, 13)
    ax = get_or_create_axes(ax, (side, side))
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if k <= _MAX_ANNOTATED_CLASSES:
        names = [truncate_label(label) for label in report.classes.tolist()]
        ax.set_xticks(range(k), names, parse_math=False, rotation=90 if max(map(len, names)) * k > 40 else 0)
        ax.set_yticks(range(k), names, parse_math=False)
        for (i, j), weight in np.ndenumerate(matrix):
            if weight or k <= 4:
                text = f"{weight:,.0f}" if weight >= 100 else f"{weight:.3g}"
                ax.text(j, i, text, ha="center", va="center", color="w" if shares[i, j] > 0.55 else "k")
    return label_axes(ax, "Predicted class", "True class")


def _iterate_curves(y_true: Any, y_score: Any, pos_label: Any) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The name, the positive rows and the scores of each line: one for each model and each class that is drawn."""
    labelled = read_true_labels(y_true)
    for model, given in y_score.items() if isinstance(y_score, Mapping) else [(None, y_score)]:
        scores = read_scores(given, len(labelled.codes), "y_score")
        scores, labels = sort_named_columns(given, scores, labelled, None, "y_score")
        truth = align_with_columns(labelled, labels, scores.shape[1] if scores.ndim == 2 else 2, "y_score")
        positive = find_positive_code(truth.classes, pos_label)
        for code in np.unique(truth.codes) if positive is None else [positive]:
            parts = [truth.classes[code]] if model is None else [model] + [truth.classes[code]] * (positive is None)
            yield (
                ", ".join(map(truncate_label, parts)),
                truth.codes == code,
                scores if scores.ndim == 1 else scores[:, code],
            )


def roc_curve(y_true: Any, y_score: Any, *, pos_label: Any = None, sample_weight: Any = None, ax: Any = None) -> Any:
    """Draw the ROC curve of the positive class, or of each class against the rest.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_score : array-like of shape (n_samples,) or (n_samples, n_classes), or dict
        The scores, or a dict of them by model name.
    pos_label : int, bool or str, default=None
        The positive class. None means the greater of two labels, or each of more against the rest.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    ax, legend = get_or_create_axes(ax, _SQUARE), []
    ax.plot([0, 1], [0, 1], **_GUIDE)
    for name, rows, scores in _iterate_curves(y_true, y_score, pos_label):
        x, y, _ = metrics.roc_curve(rows, scores, sample_weight=sample_weight)
        legend.append((ax.plot(x, y)[0], f"{name}: area {metrics.auc(x, y):.3f}"))
    return label_axes(ax, "False positive rate", "True positive rate", legend)


def precision_recall_curve(
    y_true: Any, y_score: Any, *, pos_label: Any = None, sample_weight: Any = None, ax: Any = None
) -> Any:
    """Draw precision against recall, in steps whose area is the average precision.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_score : array-like of shape (n_samples,) or (n_samples, n_classes), or dict
        The scores, or a dict of them by model name.
    pos_label : int, bool or str, default=None
        The positive class. None means the greater of two labels, or each of more against the rest.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    ax, legend = get_or_create_axes(ax, _SQUARE), []
    for name, rows, scores in _iterate_curves(y_true, y_score, pos_label):
        y, x, _ = metrics.precision_recall_curve(rows, scores, sample_weight=sample_weight, drop_intermediate=True)
        legend.append((ax.step(x, y, where="post")[0], f"{name}: average {-np.diff(x) @ y[:-1]:.3f}"))
    ax.set_ylim(0, 1.03)
    return label_axes(ax, "Recall", "Precision", legend)


def calibration_curve(
    y_true: Any,
    y_prob: Any,
    *,
    n_bins: int | str = 10,
    strategy: str = "quantile",
    pos_label: Any = None,
    sample_weight: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the reliability curve, which follows the diagonal if the probabilities are calibrated.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_prob : array-like of shape (n_samples,) or (n_samples, n_classes), or dict
        The probabilities, or a dict of them by model name.
    n_bins : int or str, default=10
        The number of bins, as in `metrics.calibration_curve`.
    strategy : {"quantile", "uniform"}, default="quantile"
        Whether the bins have equal weights or equal widths.
    pos_label : int, bool or str, default=None
        The positive class. None means the greater of two labels, or each of more against the rest.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    ax, legend = get_or_create_axes(ax, _SQUARE), []
    ax.plot([0, 1], [0, 1], **_GUIDE)
    for name, rows, scores in _iterate_curves(y_true, y_prob, pos_label):
        y, x = metrics.calibration_curve(rows, scores, n_bins=n_bins, strategy=strategy, sample_weight=sample_weight)
        legend.append((ax.plot(x, y, marker=".")[0], name))
    return label_axes(ax, "Predicted probability", "Share of positives", legend)
