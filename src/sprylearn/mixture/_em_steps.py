"""The driver of a Gaussian mixture: its initialization, and one EM step."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.distance.lloyd import Problem
from sprylearn._base.distance.standardized_kmeans import improve_partition
from sprylearn._base.stats.gaussians import Components, covariance_shape, expect, from_covariances, widened
from sprylearn._base.stats.moments import Moments, accumulate
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample
from sprylearn._base.stats.variance_floor import ColumnScales
from sprylearn._kernels.common.matrix_view import Metric


class Mixture(NamedTuple):
    weights: np.ndarray
    components: Components


@dataclass(frozen=True)
class EMSteps:
    kind: str
    k: int
    scales: ColumnScales
    added: Any  # to the variances: one number, or one for each column

    @property
    def units(self) -> np.ndarray:
        return self.scales.local_variances

    def step(self, sample: AnySample, mixture: Mixture) -> tuple[float, Mixture]:
        """Return the mean log-likelihood under `mixture`, and the mixture after one EM step."""
        likelihood, moments = expect(sample, mixture.components, mixture.weights, self.units)
        return likelihood / float(moments.weights[:, 0].sum()), self.run_m_step(moments)

    def run_m_step(self, moments: Moments) -> Mixture:
        """Maximize the expected log-likelihood. A component with no responsibility keeps its mean, with weight 0."""
        totals, covariances = moments.weights[:, 0], moments.covariances
        if self.kind == "tied":
            covariances = covariances[0]
        elif self.kind == "spherical":
            covariances = covariances.mean(axis=1)
        return Mixture(totals / totals.sum(), self._build_components(moments.means, covariances))

    def _build_components(self, means: np.ndarray, covariances: np.ndarray) -> Components:
        return from_covariances(self.kind, means, widened(self.kind, covariances, self.added), self.units)

    def start(self, sample: Sample, method: str, rng: np.random.RandomState) -> Mixture:
        """One of the `init_params`. This needs the rows themselves, or a sample of them."""
        n, k = sample.rows.n, self.k
        zero_covariances = np.zeros(covariance_shape(self.kind, k, sample.width))
        if method == "random":
            responsibilities = rng.uniform(size=(n, k))
            responsibilities /= responsibilities.sum(axis=1, keepdims=True)
            placeholder_components = self._build_components(
                sample.approximate_means().repeat(k, axis=0), zero_covariances
            )
            return self.run_m_step(expect(sample, placeholder_components, None, self.units, responsibilities).moments)
        problem = Problem(sample.X, sample.weights, Metric("euclidean"), sample.n_jobs)
        if method == "random_from_data":
            probabilities = None if sample.weights is None else sample.weights / sample.weight
            seeds = sample.X[rng.choice(n, k, replace=False, p=probabilities)]
        else:
            seeds = problem.sample_kmeans_plus_plus(k, rng)
        if method not in ("auto", "kmeans"):
            return Mixture(np.full(k, 1 / k), self._build_components(seeds.astype(float), zero_covariances))
        centers, labels, *_ = problem.lloyd(seeds, 300, 1e-4 * problem.mean_variance())
        if method == "auto":
            centers, labels = improve_partition(sample, centers, labels, self.kind, self.scales, rng)
        groups = replace(sample, codes=labels.astype(np.int64), groups=k)
        moments = accumulate(groups, "full" if self.kind == "full" else "pooled" if self.kind == "tied" else "diagonal")
        return self.run_m_step(moments._replace(origin=np.where(moments.weights > 0, moments.origin, centers)))
