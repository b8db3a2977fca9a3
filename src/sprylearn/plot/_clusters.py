"""Pictures of clusterings."""

from typing import Any

import numpy as np

from sprylearn._base.distance.linkage_matrix import Hierarchy
from sprylearn._base.validation.parameters import integer
from sprylearn.plot._axes import get_or_create_axes, truncate_label

_ABOVE_CUT_COLOR = "0.35"
_COLORS = tuple(f"C{number}" for number in (0, 1, 2, 3, 4, 5, 6, 8, 9))  # the cycle without its grey
_CRITERIA = {  # with the sign that makes higher better
    "silhouette": ("Silhouette", 1),
    "calinski_harabasz": ("Calinski-Harabasz", 1),
    "gap": ("Gap", 1),
    "bic": ("BIC", -1),
    "aic": ("AIC", -1),
}


def dendrogram(
    Z: Any,
    *,
    labels: Any = None,
    n_clusters: int | None = None,
    height: float | None = None,
    max_leaves: int = 50,
    ax: Any = None,
) -> Any:
    """Draw a hierarchy, with a line at its cut and a color for each cluster below the line.

    Parameters
    ----------
    Z : ndarray of shape (n_samples - 1, 4) or AgglomerativeClustering
        A linkage matrix, or a fitted model.
    labels : sequence of length n_samples, default=None
        The names of the rows. None shows their indices.
    n_clusters : int, default=None
        The number of clusters to cut into, as in `cut_tree`. If neither this nor `height` is given, a model is cut
        where it was fitted.
    height : float, default=None
        The height of the cut.
    max_leaves : int, default=50
        Only the last merges are drawn. A leaf that represents several rows shows their count in brackets.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    integer(2).check(max_leaves, "max_leaves", "dendrogram")
    hierarchy = Hierarchy(Z)
    n = hierarchy.n
    names = range(n) if labels is None else list(labels)
    if len(names) != n:
        raise ValueError(f"labels has {len(names)} names, but the hierarchy has {n} points.")
    if n_clusters is not None and height is not None:
        raise ValueError("Give n_clusters or height, not both.")
    if hasattr(Z, "fit") and n_clusters is None and height is None:
        n_clusters, height = Z.n_clusters, Z.distance_threshold
    made, height = _cut(hierarchy, n_clusters, height)

    first = max(n - max_leaves, 0)  # of the merges that are drawn
    leaves, node_colors = _walk(hierarchy, n + first, made)
    heights = np.concatenate([np.zeros(n + first), hierarchy.heights[first:]])
    x = {leaf: float(place) for place, leaf in enumerate(leaves)}
    lines, colors = [], []
    for node, (a, b) in enumerate(hierarchy.children[first:].tolist(), n + first):
        x[node] = (x[a] + x[b]) / 2
        for child in (a, b):
            lines.append([(x[child], heights[child]), (x[child], heights[node]), (x[node], heights[node])])
            colors.append(node_colors[node])

    ax = get_or_create_axes(ax, (min(max(0.17 * len(leaves) + 1.5, 6), 24), 4.5))
    from matplotlib.collections import LineCollection

    ax.add_collection(LineCollection(lines, colors=colors, linewidths=1.2))
    texts = [truncate_label(names[leaf]) if leaf < n else f"({hierarchy.sizes[leaf]:,.0f})" for leaf in leaves]
    ax.set_xticks(range(len(leaves)), texts, rotation=90, fontsize=8, parse_math=False)
    for text, leaf in zip(ax.get_xticklabels(), leaves, strict=True):
        text.set_color(node_colors[leaf])
    if height is not None and np.isfinite(height):
        ax.axhline(height, color=_ABOVE_CUT_COLOR, linestyle="--", linewidth=0.9)
    ax.set(xlim=(-1, len(leaves)), ylim=(0, 1.05 * heights.max() or 1), ylabel="Distance")
    ax.tick_params(axis="x", length=0)
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    return ax


def _cut(hierarchy: Hierarchy, n_clusters: int | None, height: float | None) -> tuple[np.ndarray, float | None]:
    """The merges below the cut, and the height of its line."""
    if height is not None:
        return hierarchy.select_merges_below(height), height
    if n_clusters is None:
        return np.zeros(hierarchy.n - 1, bool), None
    made = hierarchy.select_merges_by_count(n_clusters)
    return made, None if made.all() else (hierarchy.heights[made].max(initial=0) + hierarchy.heights[~made].min()) / 2


def _walk(hierarchy: Hierarchy, first_node: int, made: np.ndarray) -> tuple[list[int], dict[int, str]]:
    """The leaves from left to right when nodes before `first_node` are not opened, and each node's colour."""
    n, is_cut = hierarchy.n, made.any()
    leaves, node_colors, clusters, pending = [], {}, 0, [(2 * n - 2, _ABOVE_CUT_COLOR)]
    while pending:
        node, color = pending.pop()
        if is_cut and color == _ABOVE_CUT_COLOR and (node < n or made[node - n]):
            color, clusters = _COLORS[clusters % len(_COLORS)], clusters + 1
        node_colors[node] = color
        if node < first_node:
            leaves.append(node)
        else:
            pending += [(child, color) for child in hierarchy.children[node - n, ::-1].tolist()]
    return leaves, node_colors


def n_clusters_curve(choice: Any, *, ax: Any = None) -> Any:
    """Draw the criteria for the number of clusters, each scaled from its worst value to its best, and mark their
    optima.

    Parameters
    ----------
    choice : object
        The result of `choose_n_clusters`.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    ax = get_or_create_axes(ax, (6.5, 4))
    ks = choice.n_clusters
    for name in choice.best_by:
        title, sign = _CRITERIA[name]
        scores = sign * getattr(choice, name)
        finite = scores[np.isfinite(scores)]
        low, span = (finite.min(), np.ptp(finite) or 1) if len(finite) else (0, 1)
        scaled, best = np.minimum((scores - low) / span, 1.1), choice.best_by[name]
        errors = choice.gap_error / span if name == "gap" else None
        line = ax.errorbar(ks, scaled, errors, marker=".", label=f"{title}: k = {best}")[0]
        ax.plot(best, scaled[ks == best], "o", markersize=12, markerfacecolor="none", color=line.get_color())
    ax.set(
        xlabel="Number of clusters", ylabel="Score, from worst to best", yticks=[0, 1], yticklabels=["worst", "best"]
    )
    ax.locator_params(axis="x", integer=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return ax
