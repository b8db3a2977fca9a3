"""Draw a Bayesian network."""

import re
from typing import Any

import numpy as np

from sprylearn.plot._axes import get_or_create_axes, truncate_label

_MAX_NODES = 300
_LINE_LENGTH = 16
_PITCH = 1.5  # inches between neighbours, while layers are one apart
_CURVATURES = (0, 0.1, -0.1, 0.2, -0.2, 0.3, -0.3, 0.4, -0.4)
_FONT_SIZE = 9.0


def network(model: Any, *, fontsize: float = _FONT_SIZE, ax: Any = None) -> Any:
    """Draw a Bayesian network in layers, with each edge pointing down from parent to child.

    Parameters
    ----------
    model : BayesianNetwork
        A fitted network of at most 300 variables.
    fontsize : float, default=9.0
        The size of the labels, in points.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    parents = model.parents_
    if len(parents) > _MAX_NODES:
        raise ValueError(f"{len(parents):,} variables are too many to draw: the most is {_MAX_NODES}. Read edges_.")
    positions = _compute_positions(parents, model.order_)
    (left, _), (right, depth) = np.min(list(positions.values()), axis=0), np.max(list(positions.values()), axis=0)
    ax = get_or_create_axes(ax, (min(max(_PITCH * (right - left + 1), 4), 60), min(max(depth + 1, 2.5), 60)))
    ax.set(xlim=(left - 0.6, right + 0.6), ylim=(depth + 0.5, -0.5))
    ax.set_axis_off()
    frame = {"boxstyle": "round", "facecolor": "#e3edf7", "edgecolor": "0.3"}
    style = {"ha": "center", "va": "center", "color": "black", "fontsize": fontsize, "parse_math": False}
    boxes = {
        name: ax.text(*place, _wrap_label(truncate_label(name)), bbox=frame, **style).get_bbox_patch()
        for name, place in positions.items()
    }
    for parent, child in model.edges_:
        bend = _choose_curvature(positions, parent, child)
        arrow = {"arrowstyle": "-|>", "color": "0.35", "connectionstyle": f"arc3,rad={bend}"}
        ends = {"patchA": boxes[parent], "patchB": boxes[child]}
        ax.annotate("", positions[child], positions[parent], arrowprops=arrow | ends, zorder=4)
    return ax


def _choose_curvature(positions: dict[Any, tuple[float, int]], parent: Any, child: Any) -> float:
    """The slightest of Matplotlib's arcs among those that keep clearest of the other boxes."""
    points = {name: complex(_PITCH * x, -depth) for name, (x, depth) in positions.items()}
    tail, head = points.pop(parent), points.pop(child)
    t, boxes = np.linspace(0, 1, 60)[:, None], np.array(list(points.values()))

    def clearance(bend: float) -> float:
        control = (tail + head) / 2 - 1j * bend * (head - tail)
        gaps = (1 - t) ** 2 * tail + 2 * t * (1 - t) * control + t**2 * head - boxes
        return np.maximum(abs(gaps.real) / 0.7, abs(gaps.imag) / 0.22).min(initial=1)

    return max(_CURVATURES, key=clearance)


def _compute_positions(parents: dict[Any, tuple[Any, ...]], order: list[Any]) -> dict[Any, tuple[float, int]]:
    """Each variable is one layer below its lowest parent, and as near its parents as its neighbours allow."""
    depths: dict[Any, int] = {}
    for name in order:
        depths[name] = 1 + max((depths[parent] for parent in parents[name]), default=-1)
    for name in order:  # a root comes down to its highest child
        if not parents[name]:
            depths[name] = min((depths[child] for child in order if name in parents[child]), default=1) - 1
    positions: dict[Any, tuple[float, int]] = {}
    for depth in sorted(set(depths.values())):
        layer = [name for name in order if depths[name] == depth]
        wished = np.array([np.mean([positions[parent][0] for parent in parents[name]] or [0]) for name in layer])
        ranks, steps = np.argsort(wished, kind="stable"), np.arange(len(layer))
        spaced = np.maximum.accumulate(wished[ranks] - steps) + steps
        spaced += wished.mean() - spaced.mean()
        positions |= {layer[rank]: (float(x), depth) for rank, x in zip(ranks, spaced, strict=True)}
    return positions


def _wrap_label(text: str) -> str:
    """Lines end between words where they can, and column names often join their words with underscores."""
    return "\n".join(re.findall(rf".{{1,{_LINE_LENGTH}}}$|.{{0,{_LINE_LENGTH}}}[_ /-]|.{{1,{_LINE_LENGTH}}}", text))
