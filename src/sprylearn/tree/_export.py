"""`export_text`."""

from typing import Any

from sprylearn._base.validation import parameters as rule
from sprylearn.tree._formatting import TreeFormatter


def export_text(
    decision_tree: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """Format the rules of a fitted tree as text.

    Parameters
    ----------
    decision_tree : DecisionTreeClassifier or DecisionTreeRegressor
        The fitted tree.
    feature_names : list of str, default=None
        Replaces the feature names seen in `fit`.
    class_names : list of str, default=None
        Replaces the class labels, in the order of `classes_`.
    max_depth : int or None, default=10
        Deeper branches are summed up in one line.
    spacing : int, default=3
        The number of spaces in each level of indentation.
    decimals : int, default=2
        The number of decimals. A feature gets more if two of its thresholds on one path would be printed alike.
    show_weights : bool, default=False
        Show each class's weight in a leaf.

    Returns
    -------
    text : str
        One line for each branch and leaf.
    """
    (rule.NONE | rule.integer(0)).check(max_depth, "max_depth", "export_text")
    rule.integer(1).check(spacing, "spacing", "export_text")
    rule.integer(0).check(decimals, "decimals", "export_text")
    formatter = TreeFormatter(decision_tree, feature_names, class_names, decimals, max_depth)
    tree, lines = formatter.tree, []
    stack: list[int | str] = [0]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            lines.append(node)
            continue
        depth = formatter.depths.item(node)
        indent = ("|" + " " * spacing) * depth + "|" + "-" * spacing
        if tree.feature[node] < 0:
            lines.append(f"{indent} {_format_leaf(formatter, node, show_weights)}")
        elif max_depth is not None and depth > max_depth:
            lines.append(f"{indent} truncated branch of depth {_compute_height(formatter, node)}")
        else:
            left, right = formatter.format_conditions(node)
            stack += [tree.children_right.item(node), f"{indent} {right}", node + 1, f"{indent} {left}"]
    return "".join(f"{line}\n" for line in lines)


def _format_leaf(formatter: TreeFormatter, node: int, show_weights: bool) -> str:
    if not formatter.is_classifier:
        return f"value: {formatter.format_values(formatter.get_value(node))}"
    if not show_weights:
        return f"class: {formatter.format_label(node)}"
    weights = formatter.get_value(node) * formatter.tree.weighted_n_node_samples[node]
    return f"weights: {formatter.format_values(weights)} class: {formatter.format_label(node)}"


def _compute_height(formatter: TreeFormatter, node: int) -> int:
    last = node
    while formatter.tree.feature[last] >= 0:
        last = formatter.tree.children_right[last]
    return int(formatter.depths[node : last + 1].max() - formatter.depths[node]) + 1
