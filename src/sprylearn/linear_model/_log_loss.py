"""Passes over the data for the log loss and its derivatives. The scores are [x - origin, 1] @ parameters.T."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np

from sprylearn._base.estimator.score_model import SCORES, run_scorer
from sprylearn._base.runtime.map_reduce import add_parts, merged_by
from sprylearn._base.stats.moments import Moments, accumulate, sum_deviations
from sprylearn._base.stats.sample import Sample
from sprylearn._kernels.linear import decision_scores
from sprylearn.linear_model._sparse_cg import compute_loss_and_gradient


@merged_by(Moments.merge)
def compute_column_moments(sample: Sample) -> Moments:
    moments = accumulate(replace(sample, codes=None, groups=1), "diagonal")
    if (moments.weights < (1 - 1e-9) * sample.weight).any() or sample.rows.n > 1e8:
        sample.check()  # diagonal moments skip NaN
    return moments


@merged_by(add_parts)
def evaluate(sample: Sample, origin: np.ndarray, parameters: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the loss and its gradient, and cache the probabilities for a Hessian at the same parameters."""
    _, probabilities = sample.memo.pop("probabilities", None) or (None, np.empty((sample.rows.n, len(parameters))))
    result = compute_loss_and_gradient(sample, origin, parameters, probabilities)
    sample.memo["probabilities"] = parameters, probabilities
    return result


def _get_probabilities(sample: Sample, origin: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    cached_parameters = sample.memo.get("probabilities", (None,))[0]
    if cached_parameters is not parameters and not np.array_equal(cached_parameters, parameters):
        evaluate(sample, origin, parameters)
    return sample.memo["probabilities"][1]


def _compute_weighted_gram(
    sample: Sample, origin: np.ndarray, curvatures: np.ndarray, intercept: bool, diagonal: bool
) -> np.ndarray:
    """Return Z'WZ, or its diagonal, where Z = [X - origin, 1] and W holds the weighted `curvatures`."""
    weights = curvatures if sample.weights is None else curvatures * sample.weights
    weighted_sample = Sample(sample.X, weights, n_jobs=sample.n_jobs)
    total, sums, products = sum_deviations(weighted_sample, origin[None], "diagonal" if diagonal else "full")
    if diagonal:
        return np.append(products, weights.sum() * intercept)
    out = np.zeros((len(origin) + 1, len(origin) + 1))
    out[:-1, :-1] = products[0]
    if intercept:
        out[-1] = out[:, -1] = np.append(sums, total)
    return out


@merged_by(np.add)
def compute_shared_hessian(
    sample: Sample, origin: np.ndarray, parameters: np.ndarray, intercept: bool, diagonal: bool
) -> np.ndarray:
    """Return one Hessian approximation, or its diagonal, for all scores. With one score, it is exact."""
    probabilities = _get_probabilities(sample, origin, parameters)
    curvatures = np.einsum("ij,ij->i", probabilities, 1 - probabilities) / max(len(parameters) - 1, 1)
    return _compute_weighted_gram(sample, origin, curvatures, intercept, diagonal)


@merged_by(np.add)
def compute_hessian(sample: Sample, origin: np.ndarray, parameters: np.ndarray, intercept: bool) -> np.ndarray:
    k, size = parameters.shape
    if k == 1:
        return compute_shared_hessian(sample, origin, parameters, intercept, False)
    blocks, probabilities = np.zeros((k, size, k, size)), _get_probabilities(sample, origin, parameters).T.copy()
    for a, b in combinations(range(k), 2):
        block = _compute_weighted_gram(sample, origin, probabilities[a] * probabilities[b], intercept, False)
        blocks[a, :, b] = blocks[b, :, a] = -block
        blocks[a, :, a] += block
        blocks[b, :, b] += block
    return blocks.reshape(k * size, -1)


@merged_by(lambda first, second: (min(first[0], second[0]), max(first[1], second[1])))
def compute_margin_range(sample: Sample, origin: np.ndarray, parameters: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum margin, the score of a sample's own class minus that of a class."""
    intercepts = parameters[:, -1] - parameters[:, :-1] @ origin
    scores = run_scorer(
        decision_scores.Affine(parameters[:, :-1], intercepts, False, True), sample.X, SCORES, sample.n_jobs
    )
    if scores is None:
        return -math.inf, 0.0
    if len(parameters) == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    margins = np.take_along_axis(scores, np.asarray(sample.codes)[:, None], 1) - scores
    if sample.weights is not None:
        margins = margins[sample.weights > 0]
    return float(margins.min(initial=0)), float(margins.max(initial=0))
