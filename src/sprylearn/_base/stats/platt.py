"""Platt scaling: the logistic curve that turns a classifier's scores into probabilities.

Platt, "Probabilistic outputs for support vector machines" (1999), by the damped Newton steps of Lin, Lin and Weng,
"A note on Platt's probabilistic outputs for support vector machines" (2007).
"""

import numpy as np
from scipy.special import expit

_MAX_STEPS = 200
_MAX_HALVINGS = 60


def fit_platt(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The slope and intercept for which `expit(slope * score + intercept)` best predicts `positive`.

    The targets are drawn in from 0 and 1 by one made-up row of each class, so separable scores still give a finite
    curve. Weights count as repeats. The probabilities do not depend on the unit or the origin of the finite `scores`,
    and scores that are all equal get a slope of 0.
    """
    scores, positive = np.asarray(scores, float), np.asarray(positive, bool)
    if weights is None:
        weights = np.ones(len(scores))
    else:
        scores, positive, weights = scores[weights > 0], positive[weights > 0], weights[weights > 0]
    positives, negatives = weights[positive].sum(), weights[~positive].sum()
    targets = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    normalized_weights = weights / (positives + negatives)
    base_rate = float(np.log((normalized_weights * targets).sum() / (normalized_weights * (1 - targets)).sum()))

    # Halves cannot overflow, and the median keeps the digits of the bulk when a few scores lie far out.
    origin = float(np.partition(scores, len(scores) // 2)[len(scores) // 2]) / 2
    offsets = scores / 2 - origin
    scale = float(np.abs(offsets).max())
    if scale < 1e-290:
        return 0.0, base_rate
    slope, intercept = _run_newton(offsets / scale, targets, normalized_weights, base_rate)
    return slope / scale / 2, intercept - slope * (origin / scale)


def _run_newton(
    x: np.ndarray, targets: np.ndarray, normalized_weights: np.ndarray, intercept: float
) -> tuple[float, float]:
    def compute_loss(logits: np.ndarray) -> float:
        return (
            normalized_weights * (np.maximum(logits, 0) - targets * logits + np.log1p(np.exp(-np.abs(logits))))
        ).sum()

    slope, logits = 0.0, np.full(len(x), intercept)
    current_loss = compute_loss(logits)
    for _ in range(_MAX_STEPS):
        fitted = expit(logits)
        errors, curvature = normalized_weights * (targets - fitted), normalized_weights * fitted * (1 - fitted)
        # About the curvature's own mean, the two parameters separate.
        total = curvature.sum()
        mean = (curvature * x).sum() / total
        centered = x - mean
        slope_hessian, slope_gradient, intercept_gradient = (
            (curvature * centered * centered).sum(),
            (errors * centered).sum(),
            errors.sum(),
        )
        slope_step, intercept_step = (
            slope_gradient / slope_hessian if slope_hessian > 0 else 0.0,
            intercept_gradient / total,
        )
        predicted_decrease = slope_step * slope_gradient + intercept_step * intercept_gradient
        has_converged = predicted_decrease <= 1e-14 * current_loss
        for _ in range(_MAX_HALVINGS):
            trial = logits + (slope_step * centered + intercept_step)
            if has_converged or (trial_loss := compute_loss(trial)) <= current_loss - 1e-4 * predicted_decrease:
                break
            slope_step, intercept_step, predicted_decrease = slope_step / 2, intercept_step / 2, predicted_decrease / 2
        else:
            break
        slope, intercept = slope + slope_step, intercept + intercept_step - slope_step * mean
        if has_converged:
            break
        logits, current_loss = trial, trial_loss
    return float(slope), float(intercept)
