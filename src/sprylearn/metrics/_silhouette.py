"""`silhouette_samples` and `silhouette_score`."""

from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d

from sprylearn._base.distance.metric_names import METRIC, MetricName, canonicalize_metric
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.distance.pairwise_input import validate_points
from sprylearn._base.distance.silhouette import compute_silhouettes
from sprylearn._base.runtime.randomness import Seed
from sprylearn._base.validation.arrays import Matrix, check_distances, read_matrix
from sprylearn._base.validation.matrix_view import as_dense
from sprylearn._base.validation.parameters import N_JOBS, NONE, RANDOM_STATE, integer
from sprylearn._base.validation.targets import encode_labels


def silhouette_samples(
    X: Any, labels: Any, *, metric: MetricName = "euclidean", n_jobs: int | None = None, **kwds: Any
) -> np.ndarray:
    """Compute each row's silhouette coefficient (b - a) / max(a, b), without storing the distance matrix.

    a is the row's mean distance to the other rows of its cluster, and b is its smallest mean distance to another
    cluster. A row that is alone in its cluster has silhouette 0.

    Parameters
    ----------
    X : array, table or sparse matrix of shape (n_samples, n_features)
        The rows, or their square distance matrix if `metric="precomputed"`.
    labels : array of shape (n_samples,)
        The cluster of each row, with from 2 to n_samples - 1 distinct values.
    metric : str or callable, default="euclidean"
        Any metric of `pairwise_distances`.
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.
    **kwds : dict
        The parameters of the metric.

    Returns
    -------
    silhouettes : ndarray of shape (n_samples,)
        The coefficient of each row, from -1 to 1.
    """
    X, codes, space = _validate_inputs(X, labels, metric, n_jobs, kwds)
    return compute_silhouettes(X, codes[None], space, n_jobs)[0].astype(X.dtype, copy=False)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: MetricName = "euclidean",
    sample_size: int | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    **kwds: Any,
) -> float:
    """Compute the mean of `silhouette_samples`.

    Parameters
    ----------
    X : array, table or sparse matrix of shape (n_samples, n_features)
        The rows, or their square distance matrix if `metric="precomputed"`.
    labels : array of shape (n_samples,)
        The cluster of each row, with from 2 to n_samples - 1 distinct values.
    metric : str or callable, default="euclidean"
        Any metric of `pairwise_distances`.
    sample_size : int, default=None
        Score a random subset of this many rows. None uses all rows.
    random_state : int or RandomState, default=None
        The seed of the subset.
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.
    **kwds : dict
        The parameters of the metric.

    Returns
    -------
    score : float
        The mean silhouette coefficient, from -1 to 1. Higher is better.
    """
    (integer(1) | NONE).check(sample_size, "sample_size", "silhouette_score")
    RANDOM_STATE.check(random_state, "random_state", "silhouette_score")
    X, codes, space = _validate_inputs(X, labels, metric, n_jobs, kwds)
    if sample_size is not None:
        chosen = check_random_state(random_state).permutation(len(codes))[:sample_size]
        X = X[chosen].take(chosen, axis=1) if space.name == "precomputed" else X[chosen]
        codes = encode_labels(codes[chosen])[1]
    return float(compute_silhouettes(X, codes[None], space, n_jobs).mean())


def _validate_inputs(
    X: Any, labels: Any, metric: MetricName, n_jobs: int | None, kwds: dict[str, Any]
) -> tuple[Matrix, np.ndarray, MetricTransform]:
    METRIC.check(metric, "metric", "the silhouette")
    N_JOBS.check(n_jobs, "n_jobs", "the silhouette")
    name, params = canonicalize_metric(metric, kwds)
    if name == "precomputed":
        X = read_matrix(X, accept_sparse=True, n_jobs=n_jobs)
        X, space = as_dense(X), MetricTransform(name, params, X)
        check_distances(X, len(X))
        if X.diagonal().max() > 100 * np.finfo(X.dtype).eps * X.max():
            raise ValueError("With metric='precomputed', X must have a zero diagonal. Use numpy.fill_diagonal(X, 0).")
    else:
        X, _, space = validate_points(X, None, name, params, n_jobs)
    labels = column_or_1d(labels)
    check_consistent_length(X, labels)
    codes = np.unique(labels, return_inverse=True)[1] if labels.dtype.kind == "f" else encode_labels(labels)[1]
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise ValueError("labels contains NaN. Drop the rows that have no cluster.")
    return X, codes, space
