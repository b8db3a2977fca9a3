"""Cost-complexity pruning, and the choice of its alpha by cross-validation."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.special import xlogy

from sprylearn._kernels.tree import prune
from sprylearn.tree._growth import GrowthSettings, TrainingData, compute_scale
from sprylearn.tree._nodes import Trees
from sprylearn.tree._prediction import LEAVES, Predictor, predict_trees

_MAX_CHUNK_SIZE = 1 << 20

# Takes a node and a row of targets for each sample, and returns the loss of each sample.
type NodeLoss = Callable[[np.ndarray, np.ndarray], np.ndarray]


def prune_trees(trees: Trees, alpha: float) -> Trees:
    """Return the smallest subtrees that minimize the impurity plus `alpha` for each leaf. alpha=0 prunes nothing."""
    return (
        trees.keep_splits(prune.compute_weakest_links(trees.right, trees.compute_risks())[0] > alpha)
        if alpha
        else trees
    )


def truncate_tree(tree: Trees, depth: int | None) -> Trees:
    """The tree without the nodes below a depth."""
    return tree if depth is None else tree.keep_splits((tree.right > 0) & (prune.compute_depths(tree.right) < depth))


def compute_pruning_path(tree: Trees) -> tuple[np.ndarray, np.ndarray]:
    """Return the alpha of each pruning step and the total leaf impurity after it, starting with the full tree."""
    risks = tree.compute_risks()
    alphas, risk_increases = prune.compute_weakest_links(tree.right, risks)
    steps = np.flatnonzero(~np.isnan(risk_increases))
    steps = steps[np.argsort(alphas[steps], kind="stable")]
    return np.append(0, alphas[steps]), np.cumsum(np.append(risks[tree.right == 0].sum(), risk_increases[steps]))


def select_alpha_by_cv(
    tree: Trees,
    training: TrainingData,
    settings: GrowthSettings,
    X: Any,
    n_levels: np.ndarray,
    weights: np.ndarray,
    folds: Iterable[tuple[np.ndarray, np.ndarray]],
    seed: int,
) -> float:
    """Return the alpha with the lowest held-out loss, among those that give different subtrees of `tree`.

    Each fold grows one tree, and scores all its subtrees at once. Ties go to the smaller subtree.
    """
    steps = np.unique(compute_pruning_path(tree)[0])
    # The geometric mean of the range in which each subtree is the best
    candidates = np.append(np.sqrt(steps[:-1]) * np.sqrt(steps[1:]), np.inf)
    weights = weights / compute_scale(weights.max())
    losses = np.zeros(len(candidates))
    for train, test in folds:
        train_weights = weights * np.bincount(train, minlength=len(weights))
        if len(test) and train_weights.any():
            fold_tree = training.grow(settings, train_weights, [seed])
            predictor = Predictor(fold_tree, n_levels, training.n_slots)
            leaves = predict_trees(predictor, X, LEAVES, n_jobs=training.n_jobs)[test, 0]
            compute_loss = _make_node_loss(fold_tree, training, settings.criterion)
            node_losses = _compute_node_losses(fold_tree, leaves, compute_loss, training.targets[test], weights[test])
            losses += _compute_subtree_losses(fold_tree, node_losses, candidates)
    best = np.flatnonzero(losses <= losses.min() + 1e-12 * abs(losses[-1]))[-1]
    return float(min(candidates[best], 2 * steps[-1]))


def find_majority_classes(trees: Trees, class_count: int) -> np.ndarray:
    """Return the index of each node's most probable class."""
    values, step = trees.get_values(class_count), _MAX_CHUNK_SIZE // class_count + 1
    blocks = (values[start : start + step].toarray() for start in range(0, values.shape[0], step))
    return np.concatenate([block.argmax(axis=1) for block in blocks])


def _make_node_loss(tree: Trees, training: TrainingData, criterion: str) -> NodeLoss:
    """Return the criterion for a regressor, and the Brier score for a classifier.

    The Brier score is proper, so it rewards a split that changes no majority class. Unlike the log loss, it is finite
    for a pure leaf. Targets are divided by their scale, so that squares cannot underflow.
    """
    values = tree.get_values(training.n_slots)
    if training.targets.dtype.kind == "f":
        predictions, target_scale = values.toarray() / training.target_scale, training.target_scale
        return lambda nodes, targets: _compute_loss(predictions[nodes], targets / target_scale, criterion).sum(axis=1)
    values.sort_indices()
    squared_norms = values.power(2).sum(axis=1)
    return lambda nodes, targets: squared_norms[nodes] + sum(1 - 2 * values[nodes, column] for column in targets.T)


def _compute_node_losses(
    tree: Trees, nodes: np.ndarray, compute_loss: NodeLoss, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The loss that each node would have as a leaf, on the rows that end at `nodes`."""
    parents, losses = tree.get_parents(), np.zeros(len(tree.right))
    while len(nodes):
        np.add.at(losses, nodes, weights * compute_loss(nodes, targets))
        has_parent = parents[nodes] >= 0
        nodes, targets, weights = parents[nodes[has_parent]], targets[has_parent], weights[has_parent]
    return losses


def _compute_loss(predicted: np.ndarray, targets: np.ndarray, criterion: str) -> np.ndarray:
    if criterion == "squared_error":
        return np.square(predicted - targets)
    if criterion == "absolute_error":
        return np.abs(predicted - targets)
    return predicted - targets + xlogy(targets, targets / np.maximum(predicted, 1e-16 * targets + 1e-300))


def _compute_subtree_losses(tree: Trees, node_losses: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """The loss of the subtree that each of some ascending alphas leaves."""
    nodes, left, right = tree.get_splits()
    first_pruned = np.searchsorted(alphas, prune.compute_weakest_links(tree.right, tree.compute_risks())[0][nodes])
    changes = np.bincount(first_pruned, node_losses[left] + node_losses[right] - node_losses[nodes], len(alphas) + 1)
    return node_losses[0] + np.cumsum(changes[::-1])[::-1][1:]
