"""Draw a decision tree."""

import textwrap
from typing import Any

import numpy as np

from sprylearn._base.validation import parameters as rule
from sprylearn.plot._axes import get_or_create_axes
from sprylearn.tree._formatting import TreeFormatter, format_number

_MAX_NODES = 511
_LINE_LENGTH = 24
_MAX_LEVELS = 6
_FONT_SIZE = 9.0


def tree(
    decision_tree: Any,
    *,
    max_depth: int | None = 4,
    feature_names: Any = None,
    class_names: Any = None,
    filled: bool = True,
    impurity: bool = False,
    node_ids: bool = False,
    precision: int = 2,
    fontsize: float | None = None,
    ax: Any = None,
) -> Any:
    """Draw a fitted tree. Samples that satisfy the condition of a node go to its left child.

    Parameters
    ----------
    decision_tree : DecisionTreeClassifier or DecisionTreeRegressor
        The fitted tree.
    max_depth : int or None, default=4
        Deeper nodes are left out, and their parents have dashed borders. At most 511 nodes are drawn.
    feature_names : list of str, default=None
        Replaces the feature names seen in `fit`.
    class_names : list of str, default=None
        Replaces the class labels, in the order of `classes_`.
    filled : bool, default=True
        Color each node by its class and purity, or by its value.
    impurity : bool, default=False
        Show each node's impurity.
    node_ids : bool, default=False
        Show each node's index.
    precision : int, default=2
        The decimals of numbers.
    fontsize : float, default=None
        None takes the largest, up to 9 points, at which no boxes overlap.
    ax : Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    ax : Axes
        The axes that were drawn on.
    """
    (rule.NONE | rule.integer(0)).check(max_depth, "max_depth", "plot.tree")
    rule.integer(0).check(precision, "precision", "plot.tree")
    formatter = TreeFormatter(decision_tree, feature_names, class_names, precision, max_depth)
    nodes = formatter.visible_nodes
    if len(nodes) > _MAX_NODES:
        raise ValueError(f"max_depth={max_depth} shows {len(nodes):,} nodes, but the limit is {_MAX_NODES}. Lower it.")
    positions = _compute_positions(formatter)
    columns, rows = max(positions.values()) + 1, formatter.depths[nodes].max() + 1
    ax = get_or_create_axes(ax, (min(max(1.7 * columns, 4), 60), min(max(1.3 * rows, 2.5), 60)))
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    ax.set_axis_off()

    boxes, branch_labels = [], []
    colors = _compute_colors(formatter) if filled else np.ones((len(nodes), 3))
    for node, color in zip(nodes, colors, strict=True):
        x, y = positions[node], formatter.depths[node]
        children = formatter.tree.children_left[node], formatter.tree.children_right[node]
        is_truncated = children[0] >= 0 and children[0] not in positions
        for child, branch_label in zip(children, ("yes", "no"), strict=True):
            if child in positions:
                ax.plot([x, positions[child]], [y, y + 1], color="0.55", linewidth=0.8, zorder=1)
                if node == 0:
                    blank = {"facecolor": "white", "edgecolor": "none", "pad": 1}
                    branch_labels.append(
                        ax.text((x + positions[child]) / 2, 0.5, branch_label, ha="center", va="center", bbox=blank)
                    )
        frame = {
            "boxstyle": "round",
            "facecolor": color,
            "edgecolor": "0.3",
            "linestyle": "--" if is_truncated else "-",
        }
        label = _format_node(formatter, node, not is_truncated and children[0] >= 0, impurity, node_ids, precision)
        style = {"ha": "center", "va": "center", "color": "black", "fontsize": _FONT_SIZE, "in_layout": False}
        boxes.append(ax.text(x, y, label, bbox=frame, parse_math=False, **style))
    size = fontsize or _compute_font_size(ax, boxes, columns, rows)
    for text in boxes + branch_labels:
        text.set_fontsize(size)
    return ax


def _compute_positions(formatter: TreeFormatter) -> dict[int, float]:
    """Leaves stand in order, one unit apart, and each parent midway between its children."""
    left, right, visible_nodes = (
        formatter.tree.children_left,
        formatter.tree.children_right,
        set(formatter.visible_nodes),
    )
    positions = {
        node: float(x)
        for x, node in enumerate(node for node in formatter.visible_nodes if left[node] not in visible_nodes)
    }
    for node in reversed(formatter.visible_nodes):
        if node not in positions:
            positions[node] = (positions[left[node]] + positions[right[node]]) / 2
    return positions


def _format_node(
    formatter: TreeFormatter, node: int, show_split: bool, impurity: bool, node_ids: bool, precision: int
) -> str:
    value, rows = formatter.get_value(node), formatter.tree.n_node_samples[node]
    lines = [f"node {node}"] if node_ids else []
    if show_split:
        lines.append(formatter.format_conditions(node, _MAX_LEVELS)[0])
    if impurity:
        lines.append(f"impurity {format_number(formatter.tree.impurity[node], precision)}")
    lines.append(f"{rows:,} row{'s' * bool(rows > 1)}")
    if formatter.is_classifier:
        lines.append(formatter.format_label(node) + f" ({value.max():.0%})" * (formatter.tree.n_outputs == 1))
    else:
        lines.append(formatter.format_values(value)[1:-1])
    return "\n".join(textwrap.fill(line, _LINE_LENGTH, break_on_hyphens=False) for line in lines)


def _compute_colors(formatter: TreeFormatter) -> np.ndarray:
    from matplotlib import colormaps

    values = np.array([formatter.get_value(node) for node in formatter.visible_nodes])[:, : formatter.tree.n_classes[0]]
    if formatter.is_classifier:
        classes = values.shape[1]
        hues = (
            colormaps["tab10"](np.arange(classes)) if classes <= 10 else colormaps["hsv"](np.arange(classes) / classes)
        )
        strength = (values.max(axis=1) * classes - 1) / max(classes - 1, 1)
        colors = hues[values.argmax(axis=1), :3]
    else:
        strength = (values[:, 0] - values.min()) / (np.ptp(values) or 1)
        colors = np.array(colormaps["tab10"](1)[:3])
    return 1 - 0.65 * strength.clip(0, 1)[:, None] * (1 - colors)


def _compute_font_size(ax: Any, boxes: list[Any], columns: float, rows: int) -> float:
    """Nodes of one depth are at least a unit apart, so a box must fit in one cell of the grid."""
    width, height = np.max([box.get_window_extent().size for box in boxes], axis=0) + _FONT_SIZE * ax.figure.dpi / 72
    extent = ax.get_window_extent()
    return _FONT_SIZE * min(1, extent.width / columns / width, 0.85 * extent.height / rows / height)
