"""The best split of a node by brute force, and a traversal of a fitted tree in plain Python."""

from itertools import combinations

import numpy as np
from scipy.special import xlogy


def compute_impurity(y, w, criterion):
    """A node's weight times its impurity, averaged over the outputs."""
    if y.ndim == 2:
        return np.mean([compute_impurity(column, w, criterion) for column in y.T])
    if criterion in ("gini", "entropy"):
        totals = np.bincount(y, w)
        probabilities = totals / w.sum()
        return totals @ (1 - probabilities) if criterion == "gini" else -xlogy(totals, probabilities).sum() / np.log(2)
    if criterion == "absolute_error":
        order = np.argsort(y)
        return w @ np.abs(y - y[order][np.searchsorted(np.cumsum(w[order]), w.sum() / 2)])
    mean = w @ y / w.sum()
    if criterion == "poisson":
        return w @ xlogy(y, y / mean) if mean else np.inf
    return w @ (y - mean) ** 2


def iter_left_masks(column, is_category):
    """Every left side that a column allows."""
    missing = np.isnan(column)
    values = np.unique(column[~missing])
    if is_category:
        subsets = (subset for size in range(1, len(values) + 1) for subset in combinations(values, size))
        yield from (np.isin(column, subset) for subset in subsets)
        return
    for value in values:
        yield column <= value
        if missing.any():
            yield (column <= value) | missing


def compute_split_impurity(left, y, w, criterion):
    return compute_impurity(y[left], w[left], criterion) + compute_impurity(y[~left], w[~left], criterion)


def compute_min_impurity(X, y, w, criterion, categories=(), min_leaf=1, min_weight=0):
    return min(
        (
            compute_split_impurity(left, y, w, criterion)
            for j, column in enumerate(X.T)
            for left in iter_left_masks(column, j in categories)
            if min_leaf <= left.sum() <= len(y) - min_leaf and min(w[left].sum(), w[~left].sum()) >= min_weight
        ),
        default=np.inf,
    )


def goes_left(tree, node, column):
    if node in tree.left_categories:
        return np.isin(column, tree.left_categories[node])
    return np.where(np.isnan(column), tree.missing_go_to_left[node], column <= tree.threshold[node]).astype(bool)


def get_rows_by_node(tree, X):
    rows = {0: np.arange(len(X))}
    for node in np.flatnonzero(tree.feature >= 0):
        left = goes_left(tree, node, X[rows[node], tree.feature[node]].astype(float))
        rows[tree.children_left[node]], rows[tree.children_right[node]] = rows[node][left], rows[node][~left]
    return rows


def find_leaves(tree, X):
    leaves = np.empty(len(X), int)
    for node, rows in get_rows_by_node(tree, X).items():
        leaves[rows] = node
    return leaves


def assert_best_splits(model, X, y, w, categories=()):
    tree, criterion = model.tree_, model.criterion
    limits = model.min_samples_leaf, model.min_weight_fraction_leaf * w.sum()
    depths = tree.compute_node_depths()
    for node, rows in get_rows_by_node(tree, X).items():
        own = compute_impurity(y[rows], w[rows], criterion)
        tolerance = 1e-10 * (own + w[rows].sum() * (criterion != "squared_error"))
        assert tree.n_node_samples[node] == len(rows)
        assert abs(tree.impurity[node] * tree.weighted_n_node_samples[node] - own) <= tolerance + 1e-25
        if depths[node] > (model.max_depth or np.inf) or (y[rows] == y[rows[0]]).all():
            assert tree.feature[node] < 0
            continue
        best = compute_min_impurity(X[rows], y[rows], w[rows], criterion, categories, *limits)
        if tree.feature[node] < 0:
            assert best == np.inf
        else:
            left = goes_left(tree, node, X[rows, tree.feature[node]])
            assert abs(compute_split_impurity(left, y[rows], w[rows], criterion) - best) <= tolerance
