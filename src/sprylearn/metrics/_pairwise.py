"""`pairwise_distances`."""

from typing import Any

import numpy as np

from sprylearn._base.distance.distance_matrix import compute_distance_matrix
from sprylearn._base.distance.metric_names import METRIC, TABLE_METRICS, MetricName, canonicalize_metric
from sprylearn._base.distance.pairwise_input import validate_points
from sprylearn._base.validation.arrays import check_distances, read_matrix
from sprylearn._base.validation.parameters import N_JOBS, Rule

_ALWAYS_FINITE = Rule(lambda value: value is True, f"True, except for the metrics {TABLE_METRICS}")


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: MetricName = "euclidean",
    *,
    n_jobs: int | None = None,
    ensure_all_finite: bool = True,
    **kwds: Any,
) -> np.ndarray:
    """Compute the distance from each row of `X` to each row of `Y`.

    The result is exactly symmetric, and exactly 0 for equal rows. At any offset, the error is at most
    1e-10 in float64 and 1e-5 in float32: relative, or absolute for cosine and correlation.

    Parameters
    ----------
    X : array, table or sparse matrix of shape (n, d)
        Sparse input works with "euclidean", "sqeuclidean", "manhattan" and "cosine".
    Y : array, table or sparse matrix of shape (m, d), default=None
        `X` if None. The columns of two tables are matched by name.
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "correlation",
        "hamming", "seuclidean", "mahalanobis", "haversine", "gower", "nan_euclidean" or "precomputed", or
        one of SciPy's aliases. SciPy's other metrics and callables run at SciPy's speed.
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.
    ensure_all_finite : bool, default=True
        Must be True: only "gower" and "nan_euclidean" accept missing values.
    **kwds : dict
        `p` for "minkowski", column weights `w` for it and its special cases, `V` for "seuclidean" and `VI`
        for "mahalanobis", or the arguments of a callable.

    Returns
    -------
    distances : ndarray of shape (n, m)
        float32 if both inputs are, and otherwise float64.
    """
    METRIC.check(metric, "metric", "pairwise_distances")
    N_JOBS.check(n_jobs, "n_jobs", "pairwise_distances")
    name, params = canonicalize_metric(metric, kwds)
    if name not in TABLE_METRICS:
        _ALWAYS_FINITE.check(ensure_all_finite, "ensure_all_finite", "pairwise_distances")
    if name == "precomputed":
        return _validate_precomputed(X, Y)
    X, Y, space = validate_points(X, None if Y is X else Y, name, params, n_jobs)
    return compute_distance_matrix(X, Y, space, n_jobs)


def _validate_precomputed(X: Any, Y: Any) -> np.ndarray:
    X = read_matrix(X, accept_sparse=True)
    check_distances(X, X.shape[0] if Y is None else np.shape(Y)[0])
    return X
