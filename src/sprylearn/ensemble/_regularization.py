"""The limits that keep gradient boosting stable, and their automatic values."""

import math

import numpy as np

_MAX_LOG_STEP = 3.0  # the maximum change of a log odds or a log mean by one tree
_MIN_HESSIAN = 1e-3
_MAX_AUTO_PENALTY = 10.0
_MIN_LEAF_ROWS = 20
_RARE_FREQUENCY = 0.1  # relative to balanced classes; the automatic penalty falls to 0 at twice this


def compute_auto_min_leaf(frequencies: np.ndarray | None, row_count: int) -> int:
    """Return the row count for `min_samples_leaf="auto"`, which is 20 unless a table is too short for that."""
    if frequencies is not None:
        row_count = int(np.count_nonzero(frequencies))
        is_aggregate = np.median(frequencies[frequencies > 0]) >= _MIN_LEAF_ROWS
        if is_aggregate and row_count < 31 * _MIN_LEAF_ROWS:  # too few rows for the default number of leaves
            return 1
    return _MIN_LEAF_ROWS if row_count >= 2 * _MIN_LEAF_ROWS else max(row_count // 5, 1)


def compute_max_step(loss: str, learning_rate: float) -> float:
    """Return the bound on a leaf's value before the learning rate.

    Under a log link the hessian vanishes exponentially, so a Newton step of v overshoots an optimum near log(v).
    """
    return _MAX_LOG_STEP / learning_rate if loss in ("binomial", "multinomial", "poisson", "gamma") else math.inf


def compute_min_hessian(loss: str, targets: np.ndarray, weights: np.ndarray) -> float:
    """Return the smallest sum of hessians that a leaf may have.

    The limit is there to stop the splitting of rows that are already fitted, so it is never above the hessian that one
    row of unit weight has before the first iteration. A class does not lower it by having small weights.
    """
    largest_weight = weights.max()
    weight_unit, weights, limit = min(largest_weight, 1), weights / largest_weight, _MIN_HESSIAN
    if loss == "poisson":  # its hessian has the unit of y
        limit *= np.average(targets, weights=weights)
    elif loss == "gamma":
        limit = min(limit, targets[weights > 0].min() / np.average(targets, weights=weights))
    elif loss in ("binomial", "multinomial"):
        class_weights = np.bincount(
            targets.astype(np.intp), np.maximum(weights, (weights > 0) * weight_unit / largest_weight)
        )
        limit = min(limit, class_weights[class_weights > 0].min() / class_weights.sum())
    return float(limit * weight_unit)


def compute_auto_penalties(
    loss: str, targets: np.ndarray, weights: np.ndarray, slot_count: int, min_samples_leaf: int
) -> np.ndarray:
    """Return the penalty of each slot for `l2_regularization="auto"`, which is 0 unless its events are rare.

    A leaf of `min_samples_leaf` rows with one rare event has a hessian near 0. Without a penalty it takes the largest
    step that is allowed, and the model memorizes the events.
    """
    penalty = min(_MAX_AUTO_PENALTY, min_samples_leaf / 2) * min(weights.max(), 1)
    if loss not in ("binomial", "multinomial", "poisson"):
        return np.zeros(slot_count)
    weights = weights / weights.max()
    if loss == "poisson":
        event_weight = weights[targets > 0].sum()
        if event_weight == 0:
            return np.zeros(1)
        frequencies = np.array([2 * event_weight / weights.sum()])
        penalty *= (weights * targets).sum() / event_weight  # the hessian has the unit of y
    else:
        class_weights = np.bincount(targets.astype(np.intp), weights, max(slot_count, 2))
        frequencies = len(class_weights) * class_weights / class_weights.sum()
        if loss == "binomial":
            frequencies = frequencies.min(keepdims=True)
    return penalty * np.clip(2 - frequencies / _RARE_FREQUENCY, 0, 1)
