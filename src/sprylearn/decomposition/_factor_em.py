"""The driver of factor analysis, which reads the rows once and then works on their correlations.

Given the noise, the best loadings are leading eigenvectors (Barber, "Bayesian Reasoning and Machine Learning",
2012, algorithm 21.1). Steps are taken in units of each column's spread.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sprylearn._base.stats.gaussians import DEFAULT_FLOOR, compute_column_units
from sprylearn._base.stats.moments import accumulate
from sprylearn._base.stats.sample import Sample
from sprylearn.decomposition._lanczos import LanczosSolver
from sprylearn.decomposition._pca_solvers import ComponentRequest, compute_axes_from_factor, compute_eigenpairs
from sprylearn.decomposition._reductions import get_centered_block

_MIN_NOISE_VARIANCE = 100 * DEFAULT_FLOOR  # any less, and rounding would show in the likelihood


class FactorEstimate(NamedTuple):
    loadings: np.ndarray
    noise: np.ndarray  # for which they are the best
    improved: np.ndarray  # the noise for the next step


class FactorEMSteps:
    def __init__(self, sample: Sample, count: int, lanczos: LanczosSolver) -> None:
        self.count, self.lanczos, self.weight, self.n_jobs = count, lanczos, sample.weight, sample.n_jobs
        self.is_wide = 2 * sample.rows.n < sample.width
        if self.is_wide:
            sample.check()
        moments = accumulate(sample, "diagonal" if self.is_wide else "pooled")
        variances = moments.squares[0] / self.weight
        self.mean, self.units = moments.means[0], compute_column_units(variances)
        self.variances, scales = variances / self.units, 1 / np.sqrt(self.units) / math.sqrt(self.weight)
        # The correlations or, if that is smaller, a root of them.
        if self.is_wide:
            self.matrix = get_centered_block(sample, self.mean, slice(None)) * scales
        else:
            self.matrix = moments.scatter[0] * scales * scales[:, None]
        self.constant = np.log(2 * math.pi * self.units).sum()

    def start(self, noise: np.ndarray | None) -> FactorEstimate:
        noise = np.maximum(self.variances if noise is None else noise / self.units, _MIN_NOISE_VARIANCE)
        return FactorEstimate(np.empty((0, len(noise))), noise, noise)

    def step(self, estimate: FactorEstimate) -> tuple[float, FactorEstimate]:
        noise, count = estimate.improved, self.count
        scales = 1 / np.sqrt(noise)
        initial_vectors = estimate.loadings[estimate.loadings.any(axis=1)] * scales
        lanczos = replace(
            self.lanczos, initial_vectors=initial_vectors / np.linalg.norm(initial_vectors, axis=1, keepdims=True)
        )
        if self.is_wide:
            request = ComponentRequest(count, lambda _: count, lanczos)
            values, vectors, _ = compute_axes_from_factor(self.matrix * scales, request, self.n_jobs)
        else:
            values, vectors = compute_eigenpairs(self.matrix * scales * scales[:, None], count, lanczos)
        gains = np.maximum(values[:count] - 1, 0)
        loadings = vectors[:count] * np.sqrt(gains)[:, None] / scales
        deviance = np.log1p(gains).sum() + (self.variances / noise).sum() - gains.sum() + np.log(noise).sum()
        improved = np.maximum(self.variances - np.einsum("ij,ij->j", loadings, loadings), _MIN_NOISE_VARIANCE)
        return float(-self.weight / 2 * (self.constant + deviance)), FactorEstimate(loadings, noise, improved)


def rotate_loadings(loadings: np.ndarray, method: str) -> np.ndarray:
    """Turn the factors so that each column loads on few (Kaiser, "The varimax criterion", 1958)."""
    scale = np.abs(loadings).max(initial=0)
    if not scale:
        return loadings
    scaled = rotated = loadings / scale
    previous_criterion = 0.0
    for _ in range(100):
        squares = rotated * rotated
        if method == "varimax":
            squares -= squares.mean(axis=1, keepdims=True)
        left, values, right = np.linalg.svd((squares * rotated) @ scaled.T)
        rotated = left @ right @ scaled
        if values.sum() < previous_criterion * (1 + 1e-6):
            break
        previous_criterion = values.sum()
    return rotated * scale
