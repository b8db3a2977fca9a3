"""Pictures of classifiers of two columns."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from sprylearn._base.estimator.result_table import column_names
from sprylearn._base.validation.arrays import read_matrix
from sprylearn._base.validation.indexing import match_table_container
from sprylearn._base.validation.label_pairs import encode, positions, unite_classes
from sprylearn._base.validation.parameters import integer
from sprylearn._base.validation.tables import as_table
from sprylearn._base.validation.targets import read_labels
from sprylearn._base.validation.unseen_categories import expect_unseen_categories
from sprylearn.plot._axes import get_or_create_axes, label_axes, truncate_label

_MAX_LEGEND_ENTRIES = 20


def _read_two_columns(X: Any) -> np.ndarray:
    points = read_matrix(X)
    if points.shape[1] != 2:
        raise ValueError(f"plot.neighbors requires a model of two columns, but X has {points.shape[1]}.")
    return points


def _make_colors(k: int) -> np.ndarray:
    from matplotlib import colormaps

    return colormaps["tab10"](np.arange(k)) if k <= 10 else colormaps["turbo"](np.linspace(0, 1, k))


def _scatter(ax: Any, points: np.ndarray, codes: np.ndarray, k: int) -> list[Any]:
    style = {"s": 22, "edgecolors": "w", "linewidths": 0.4}
    return [ax.scatter(*points[codes == code].T, color=color, **style) for code, color in enumerate(_make_colors(k))]


def decision_regions(model: Any, X: Any, y: Any = None, *, resolution: int = 300, ax: Any = None) -> Any:
    """Shade the plane by a model's predictions, and draw the rows on it.

    Parameters
    ----------
    model : estimator
        A fitted classifier or clustering of two columns.
    X : array-like of shape (n_samples, 2)
        The rows to draw.
    y : array-like of shape (n_samples,), default=None
        The labels that color the rows. None uses their predictions.
    resolution : int, default=300
        The number of grid cells on each side.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    integer(2, 4000).check(resolution, "resolution", "decision_regions")
    points = _read_two_columns(X)
    truth, codes = read_labels(model.predict(X) if y is None else y, len(points), model)
    low, high = points.min(axis=0).astype(float), points.max(axis=0).astype(float)
    margin = np.where(high > low, (high - low) / 20, np.maximum(np.abs(low) / 20, 1))
    across, up = np.linspace(low - margin, high + margin, resolution).T
    grid = np.column_stack([np.tile(across, resolution), up.repeat(resolution)])
    with expect_unseen_categories():  # the grid lies between the rows
        predicted = encode(np.ravel(model.predict(match_table_container(grid, X))), "the prediction")
    classes = unite_classes(truth, predicted.classes)

    ax = get_or_create_axes(ax, (5.5, 4.5))
    image = _make_colors(len(classes))[predicted.codes_among(classes).reshape(resolution, resolution)]
    ax.imshow(image, origin="lower", extent=(*across[[0, -1]], *up[[0, -1]]), aspect="auto", alpha=0.22)
    dots = _scatter(ax, points, positions(truth, classes)[codes], len(classes))
    legend = (
        list(zip(dots, map(truncate_label, classes.tolist()), strict=True)) if len(dots) <= _MAX_LEGEND_ENTRIES else []
    )
    names = getattr(as_table(X), "names", None) or ["x0", "x1"]
    return label_axes(ax, truncate_label(names[0]), truncate_label(names[1]), legend)


def neighbors(model: Any, query: Any, *, ax: Any = None) -> Any:
    """Draw one query, its nearest neighbors and their vote.

    Parameters
    ----------
    model : KNeighborsClassifier or Pipeline
        A fitted model of two columns. For a pipeline, the transformed rows are drawn.
    query : array-like
        One row.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if np.ndim(query) == 1:
        query = np.asarray(query)[None]
    if isinstance(model, Pipeline):
        model, query = model[-1], model[:-1].transform(query)
    if not (hasattr(model, "_collect_votes") and hasattr(model, "predict_proba")):
        raise ValueError(f"plot.neighbors requires sprylearn's KNeighborsClassifier, not {type(model).__name__}.")
    model._require_fitted()
    points = _read_two_columns(model._fit_X)
    if isinstance(query, np.ndarray | list) and hasattr(model, "feature_names_in_"):
        model = model._variant()
        names = vars(model).pop("feature_names_in_").tolist()
    else:
        names = column_names(model)
    if len(cells := model._read_rows(query)) != 1 or model.outputs_2d_:
        raise ValueError("plot.neighbors requires one query, and a model of one output.")
    nearest, shares = points[model.kneighbors(query)[1][0]], model.predict_proba(query)[0]

    ax = get_or_create_axes(ax, (5.5, 4.5))
    for point in nearest:
        ax.plot(*np.column_stack([cells[0], point]), color="0.4", linewidth=0.8, zorder=0)
    dots, winner = _scatter(ax, points, model._y, len(shares)), shares.argmax()
    ax.scatter(*nearest.T, s=90, facecolors="none", edgecolors="0.2", linewidths=0.8)
    ax.scatter(*cells[0], s=260, marker="*", color=_make_colors(len(shares))[winner], edgecolors="k")
    labels = [truncate_label(label) for label in model.classes_.tolist()]
    voters = np.flatnonzero(shares) if len(labels) > _MAX_LEGEND_ENTRIES else range(len(labels))
    legend = [(dots[code], f"{labels[code]}: {shares[code]:.0%} of the vote") for code in voters]
    title = f"The {len(nearest)} nearest rows vote for {labels[winner]}"
    return label_axes(ax, truncate_label(names[0]), truncate_label(names[1]), legend, title)
