"""`linkage` and `cut_tree`."""

import math
from typing import Any

import numpy as np

from sprylearn._base.distance.linkage_matrix import Hierarchy
from sprylearn._base.distance.metric_names import METRIC, MetricName, canonicalize_metric
from sprylearn._base.distance.pairwise_input import validate_points
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation.arrays import SQUARABLE, check_distances, read_matrix
from sprylearn._base.validation.parameters import N_JOBS, VERBOSE, check_arguments, one_of
from sprylearn._base.validation.tables import as_table
from sprylearn.cluster._linkage_driver import METHODS, LinkageBuilder, check_point_count

METHOD = one_of(*METHODS)


def linkage(
    X: Any,
    method: str = "single",
    metric: MetricName = "euclidean",
    *,
    n_jobs: int | None = None,
    verbose: int = 0,
    **kwds: Any,
) -> np.ndarray:
    """Cluster hierarchically, and return SciPy's linkage matrix.

    Ward, single, centroid and median linkage on points need memory in proportion to the points. All other
    cases need at most one condensed matrix. Where distances tie, the result is one of the valid greedy trees.

    Parameters
    ----------
    X : array, table or sparse matrix of shape (n, d), or array of shape (n * (n - 1) / 2,)
        Points, or their condensed distances. It is not changed.
    method : {"single", "complete", "average", "weighted", "ward", "centroid", "median"}, default="single"
        The definition of the distance between two clusters. The last three need Euclidean distances.
    metric : str or callable, default="euclidean"
        Any metric of `sprylearn.metrics.pairwise_distances`, with its parameters in `kwds`. With
        "precomputed", `X` is a square matrix of distances.
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.
    verbose : int, default=0
        Show a progress bar.
    **kwds : dict
        The parameters of the metric.

    Returns
    -------
    Z : ndarray of shape (n - 1, 4)
        Row i merges two clusters into cluster n + i: their indices, their distance, and their total size.
    """
    check_arguments(
        "linkage",
        ("method", method, METHOD),
        ("metric", metric, METRIC),
        ("n_jobs", n_jobs, N_JOBS),
        ("verbose", verbose, VERBOSE),
    )
    name, params = canonicalize_metric(metric, kwds)
    builder = LinkageBuilder(method, n_jobs, verbose)
    if as_table(X) is None and np.ndim(X) == 1:
        return builder.build_from_condensed(*_validate_condensed(X, n_jobs))
    if name == "precomputed":
        return builder.build_from_square(check_square(read_matrix(X, limit=SQUARABLE, n_jobs=n_jobs)))
    points, _, space = validate_points(X, None, name, params, n_jobs, for_search=True)
    check_point_count(points.shape[0])
    _warn_if_distances(points)
    return builder.build_from_points(points, space)


def _validate_condensed(X: Any, n_jobs: int | None) -> tuple[np.ndarray, int]:
    n = (1 + math.isqrt(1 + 8 * len(X))) // 2
    if n < 2 or n * (n - 1) // 2 != len(X):
        raise ValueError(
            f"A vector is read as the n (n - 1) / 2 distances between n >= 2 points, but its length is {len(X)}. "
            "For points with one column, pass X.reshape(-1, 1)."
        )
    distances = read_matrix(np.asanyarray(X)[None], limit=SQUARABLE, n_jobs=n_jobs).astype(float, copy=False)
    check_distances(distances, len(X))
    return distances[0], n


def check_square(distances: np.ndarray) -> np.ndarray:
    """Return `distances`, or raise if it is not a square, symmetric, non-negative matrix."""
    if distances.shape[0] != distances.shape[1]:
        raise ValueError(f"With metric='precomputed', X must be square; got shape {distances.shape}.")
    check_point_count(len(distances))
    check_distances(distances, len(distances))
    tolerance = 1e-5 * float(distances.max())  # other libraries' matrices are symmetric only to rounding
    for start in range(0, len(distances), 256):
        band = distances[start : start + 256, start:]
        if np.abs(band - distances[start:, start : start + 256].T).max() > tolerance:
            raise ValueError("A precomputed distance matrix must be symmetric.")
    return distances


def _warn_if_distances(X: Any) -> None:
    square = isinstance(X, np.ndarray) and X.shape[0] == X.shape[1] > 2
    if square and not X.diagonal().any() and X.min() >= 0 and X.any() and np.allclose(X, X.T, atol=0):
        message = "X looks like a matrix of distances, but is read as points. Did you mean metric='precomputed'?"
        warn_caller(message)


def cut_tree(Z: Any, n_clusters: Any = None, height: Any = None) -> np.ndarray:
    """Cut a hierarchy into flat clusters, which are numbered in order of first occurrence.

    Parameters
    ----------
    Z : ndarray of shape (n_samples - 1, 4), or AgglomerativeClustering
        A linkage matrix, or a fitted model that has one.
    n_clusters : int or list of int, default=None
        The exact number of clusters, even if heights are tied or inverted.
    height : float or list of float, default=None
        Instead of `n_clusters`: form the largest clusters whose merges are all below this height.

    Returns
    -------
    labels : ndarray of shape (n_samples,) or (n_samples, n_cuts)
        The cluster index of each point, with one column for each cut if a list is given.
    """
    if (n_clusters is None) == (height is None):
        raise ValueError("Pass either n_clusters or height, but not both.")
    hierarchy = Hierarchy(Z)
    cuts, select_merges = (
        (n_clusters, hierarchy.select_merges_by_count) if height is None else (height, hierarchy.select_merges_below)
    )
    columns = [hierarchy.cut(select_merges(cut))[0] for cut in np.ravel(cuts).tolist()]
    return columns[0] if np.ndim(cuts) == 0 else np.array(columns, np.intp).reshape(-1, hierarchy.n).T
