"""Fit and apply the maps from a classifier's scores to probabilities.

A map is a list of curves, each a small matrix: one for the second of two classes, and otherwise one for each class.
A sigmoid's curve is [[slope], [intercept]], an isotonic one is its corners [xs, ys], and a temperature's is
[[1 / T], [0]], which all classes share. Zadrozny and Elkan, "Transforming classifier scores into accurate multiclass
probability estimates" (2002); Guo, Pleiss, Sun and Weinberger, "On calibration of modern neural networks" (2017).
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, softmax

from sprylearn._base.stats.pava import fit_isotonic_thresholds, interpolate_curve
from sprylearn._base.stats.platt import fit_platt
from sprylearn._base.validation.scaling import scale_up_weights

type Calibrator = list[np.ndarray]
_MIN_PROBABILITY = 2.0**-50  # probability, such that 1 minus it is still below 1 after a few roundings
_SMOOTHING_CANDIDATES = (1e-12, 1e-8, 1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
_SATURATION = 1e-6
_MIN_LIKELIHOOD_GAIN = 2.0  # in nats, which one more parameter gains by chance about once in twenty times
_BINS_PER_LOGIT = 4


def convert_to_scores(method: str, probabilities: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
    """The scores from which this method's curves can give these probabilities back, after additive `smoothing`."""
    epsilon = np.finfo(np.float32 if probabilities.dtype == np.float32 else float).eps
    scores = np.asarray(probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities, float)
    if method == "isotonic":
        return scores
    scores = np.clip(scores, float(epsilon), 1 - float(epsilon))
    if method == "temperature" and scores.shape[1] > 1:
        return np.log(scores + smoothing)
    logits = np.log((scores + smoothing) / (1 + smoothing - scores))
    return logits / 2 if method == "temperature" else logits


def select_smoothing(probabilities: np.ndarray, codes: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the additive smoothing under which a logistic curve of the logits best fits held-out probabilities.

    A probability of 0 or 1 has a logit of about 36, so the few such rows that are wrong would flatten the curve for all
    others. Smoothing draws those logits in, and keeps their order. It is 0 unless it fits significantly better, and
    some probabilities are 0 or are so saturated that the unsmoothed curve worsens the Brier score. The classes are
    pooled, and the logits are binned.
    """
    logits = convert_to_scores("sigmoid", probabilities)
    is_positive = codes[:, None] == (1 if logits.shape[1] == 1 else np.arange(logits.shape[1]))
    bins = np.rint(logits * _BINS_PER_LOGIT).astype(np.int64)
    first_bin = bins.min()
    cell_weights = None if weights is None else scale_up_weights(weights).repeat(logits.shape[1])
    totals = np.bincount((2 * (bins - first_bin) + is_positive).ravel(), cell_weights).astype(float)
    cells = np.flatnonzero(totals)
    totals, is_positive, logits = totals[cells], cells % 2 == 1, (cells // 2 + first_bin) / _BINS_PER_LOGIT
    min_probability = expit(-np.abs(logits).max())
    if min_probability > _SATURATION:
        return 0.0
    signs = np.where(is_positive, -1, 1)

    def fit_error_logits(smoothing: float) -> np.ndarray:
        """Return the logit that the fitted curve gives to the wrong outcome of each cell."""
        scores = np.log((expit(logits) + smoothing) / (expit(-logits) + smoothing))
        slope, intercept = fit_platt(scores, is_positive, totals)
        return signs * (slope * scores + intercept)

    def compute_log_loss(error_logits: np.ndarray) -> float:
        return float((totals * np.logaddexp(0, error_logits)).sum())

    unsmoothed = fit_error_logits(0.0)
    brier_change = (totals * (expit(unsmoothed) ** 2 - expit(signs * logits) ** 2)).sum()
    if brier_change <= 0 and probabilities.min() > np.finfo(float).eps:
        return 0.0
    loss, smoothing = min((compute_log_loss(fit_error_logits(value)), value) for value in _SMOOTHING_CANDIDATES)
    return smoothing if loss < compute_log_loss(unsmoothed) - _MIN_LIKELIHOOD_GAIN else 0.0


def fit_calibrator(method: str, scores: np.ndarray, codes: np.ndarray, weights: np.ndarray | None) -> Calibrator:
    """`scores` has a column for each class, or one for code 1 against code 0."""
    if weights is not None:
        scores, codes, weights = scores[weights > 0], codes[weights > 0], weights[weights > 0]
        if not len(codes):
            raise ValueError("A fold has no held-out row with a positive sample_weight. Use fewer folds.")
        weights = scale_up_weights(weights)
    if method == "temperature":
        return [np.array([[_fit_inverse_temperature(_shift_logits(scores), codes, weights)], [0.0]])]
    positives = [codes == 1] if scores.shape[1] == 1 else (codes == code for code in range(scores.shape[1]))
    fit = _fit_isotonic if method == "isotonic" else lambda *arguments: np.array(fit_platt(*arguments))[:, None]
    return [fit(np.ascontiguousarray(column), rows, weights) for column, rows in zip(scores.T, positives, strict=True)]


def _fit_isotonic(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    # Platt's targets: n rows that all agree warrant a probability of (n + 1) / (n + 2), and no more.
    negatives, positives = np.bincount(positive, weights, 2)
    low, high = 1 / (negatives + 2), (positives + 1) / (positives + 2)
    if not (negatives and positives):
        low = high = high if positives else low
    return np.array(fit_isotonic_thresholds(scores, positive.astype(float), weights, True, low, high))


def _shift_logits(scores: np.ndarray) -> np.ndarray:
    logits = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
    return logits - logits.max(axis=1, keepdims=True)


def _fit_inverse_temperature(logits: np.ndarray, codes: np.ndarray, weights: np.ndarray | None) -> float:
    scale = -np.average(logits.mean(axis=1), weights=weights)
    if not scale:
        return 1.0
    logits = logits / scale
    true = np.average(logits[np.arange(len(codes)), codes], weights=weights)

    def compute_gradient(exponent: float) -> float:  # of the cross-entropy, which is convex in 1 / T
        expected = (softmax(np.exp(exponent) * logits, axis=1) * logits).sum(axis=1)
        return np.average(expected, weights=weights) - true

    exponent = (
        -10 if compute_gradient(-10) >= 0 else 10 if compute_gradient(10) <= 0 else brentq(compute_gradient, -10, 10)
    )
    return float(np.exp(exponent) / scale)


def apply_calibrator(method: str, curves: Calibrator, scores: np.ndarray) -> np.ndarray:
    """The probability of each class, or of the second of two. It is never 0 or 1."""
    if method == "temperature":
        calibrated = softmax(curves[0][0, 0] * _shift_logits(scores), axis=1)[:, -scores.shape[1] :]
    elif method == "isotonic":
        calibrated = np.column_stack(
            [interpolate_curve(xs, ys, column) for (xs, ys), column in zip(curves, scores.T, strict=True)]
        )
    else:
        slopes, intercepts = np.concatenate(curves, axis=1)
        calibrated = scores * -slopes
        calibrated -= intercepts
        np.exp(np.minimum(calibrated, 700, out=calibrated), out=calibrated)  # several times as quick as SciPy's expit
        calibrated += 1
        np.reciprocal(calibrated, out=calibrated)
    np.minimum(np.maximum(calibrated, _MIN_PROBABILITY, out=calibrated), 1 - _MIN_PROBABILITY, out=calibrated)
    return calibrated if calibrated.shape[1] == 1 else calibrated / calibrated.sum(axis=1, keepdims=True)


def add_negative_class(calibrated: np.ndarray) -> np.ndarray:
    return np.concatenate([1 - calibrated, calibrated], axis=1) if calibrated.shape[1] == 1 else calibrated
