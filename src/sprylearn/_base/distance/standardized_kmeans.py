"""Keep a column in large units from deciding the k-means start of a Gaussian model."""

from dataclasses import replace

import numpy as np

from sprylearn._base.distance.lloyd import Problem
from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.stats.gaussians import compute_column_units, widened
from sprylearn._base.stats.moments import accumulate
from sprylearn._base.stats.sample import Sample
from sprylearn._base.stats.standardization import standardize_columns
from sprylearn._base.stats.variance_floor import ColumnScales
from sprylearn._kernels.common.matrix_view import Metric

_MAX_COMPARABLE_VARIANCE_RATIO = 2
_MAX_SAMPLED_ROWS = 1000
_RESTART_COUNT = 5
_MIN_GAIN = 0.05  # in mean log-likelihood, below which the start in the units of the data is kept


def improve_partition(
    sample: Sample, centers: np.ndarray, labels: np.ndarray, kind: str, scales: ColumnScales, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centers and labels of k-means on standardized columns if they are clearly likelier, else those given.

    The partitions are compared on a subsample, by their likelihood under one pooled covariance of the given `kind`.
    """
    cluster_count, variances = len(centers), compute_column_units(scales.variances)
    if cluster_count == 1 or kind == "spherical" or variances.max() <= _MAX_COMPARABLE_VARIANCE_RATIO * variances.min():
        return centers, labels
    row_count, max_row_count = len(labels), max(_MAX_SAMPLED_ROWS, 20 * cluster_count)
    rows = np.arange(row_count) if row_count <= max_row_count else np.sort(rng.randint(row_count, size=max_row_count))
    origin, scale = centers[0].astype(float), np.sqrt(variances)
    weights = None if sample.weights is None else sample.weights[rows]
    subsample = Sample(standardize_columns(sample.X[rows], origin, scale), weights, n_jobs=sample.n_jobs)
    # Without its quantization variance, a split along a discrete column would have an unbounded likelihood.
    added = np.square(scales.resolutions / scale) / 12 + 1e-10
    is_diagonal = kind == "diag" or 5 * sample.width > subsample.rows.n

    def score_partition(codes: np.ndarray) -> float:
        groups = replace(subsample, codes=codes.astype(np.int64), groups=cluster_count)
        moments = accumulate(groups, "diagonal" if is_diagonal else "pooled")
        covariance = moments.scatter.sum(axis=0) / subsample.weight
        with serial_blas():
            log_determinant = (
                np.log(covariance + added).sum()
                if is_diagonal
                else np.linalg.slogdet(widened("tied", covariance, added))[1]
            )
        fractions = moments.weights[moments.weights[:, 0] > 0, 0] / subsample.weight
        return float((fractions * np.log(fractions)).sum() - log_determinant / 2)

    problem = Problem(subsample.X, weights, Metric("euclidean"), sample.n_jobs)
    runs = (problem.lloyd(problem.sample_kmeans_plus_plus(cluster_count, rng), 30, 1e-4) for _ in range(_RESTART_COUNT))
    best_run = min(runs, key=lambda run: run.inertia)
    if score_partition(best_run.labels) <= score_partition(labels[rows]) + _MIN_GAIN:
        return centers, labels
    problem = Problem(standardize_columns(sample.X, origin, scale), sample.weights, Metric("euclidean"), sample.n_jobs)
    run = problem.lloyd(best_run.centers, 300, 1e-4)
    return origin + run.centers * scale, run.labels
