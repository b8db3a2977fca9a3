"""`KDTree`."""

from typing import Any

import numpy as np

from sprylearn._base.distance.metric_names import METRIC, canonicalize_metric
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.distance.neighbor_index import Index
from sprylearn._base.validation.arrays import SQUARABLE, read_matrix
from sprylearn._base.validation.parameters import N_JOBS, integer
from sprylearn._base.validation.tables import ColumnKeys, as_table
from sprylearn._kernels.system import input_checks
from sprylearn.neighbors._model import TREE_METRICS
from sprylearn.neighbors._radius import collect_radius_neighbors, split_by_query, validate_radii


class KDTree:
    """A kd-tree for exact neighbor and radius queries in low dimensions. Ties go to the lower index.

    The tree stores its own copy of the points, and queries are thread-safe.

    Parameters
    ----------
    X : array or table of shape (n_samples, n_features)
        The points to index.
    leaf_size : int, default=40
        Ignored: the leaf size is fixed to suit SIMD vectors.
    metric : str, default="minkowski"
        "euclidean", "manhattan", "chebyshev", "minkowski" with p >= 1, "sqeuclidean", "seuclidean",
        "mahalanobis" or "haversine".
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.
    **kwargs : dict
        The parameters of the metric, such as `p`.

    Attributes
    ----------
    data : ndarray of shape (n_samples, n_features)
        The points, in their original order.

    Examples
    --------
    >>> from sprylearn.neighbors import KDTree
    >>> KDTree([[0, 0], [0, 1], [3, 4]]).query([[0, 0]], k=2)
    (array([[0., 1.]]), array([[0, 1]]))
    """

    valid_metrics = list(TREE_METRICS)

    def __init__(
        self, X: Any, leaf_size: int = 40, metric: Any = "minkowski", *, n_jobs: int | None = None, **kwargs: Any
    ) -> None:
        integer(1).check(leaf_size, "leaf_size", "KDTree")
        METRIC.check(metric, "metric", "KDTree")
        N_JOBS.check(n_jobs, "n_jobs", "KDTree")
        name, params = canonicalize_metric(metric, kwargs)
        if name not in TREE_METRICS or params.get("p", 1) < 1:
            raise ValueError(f"KDTree needs one of the metrics {TREE_METRICS}, with p >= 1. Got {metric!r}.")
        table = as_table(X)
        X = read_matrix(table or X, limit=SQUARABLE, n_jobs=n_jobs)
        self._settings = {"metric": name, "n_jobs": n_jobs, **params}
        self._names = table.keys if table else None
        self._shape, self._dtype, self._n_jobs = X.shape, X.dtype, n_jobs
        space = MetricTransform(name, params, X)
        self._index = Index(X, space, "kd_tree", n_jobs)
        self._index.prepare(1)
        self._original = None if space.is_identity else X.copy()
        self._index.release_rows()

    @property
    def data(self) -> np.ndarray:
        """A copy of the points, in their original order."""
        return self._index.get_tree_points() if self._original is None else self._original.copy()

    def __getstate__(self) -> tuple[np.ndarray, dict[str, Any], ColumnKeys | None]:
        return self.data, self._settings, self._names

    def __setstate__(self, state: tuple[np.ndarray, dict[str, Any], ColumnKeys | None]) -> None:
        data, settings, names = state
        KDTree.__init__(self, data, **settings)
        self._names = names

    def _read_queries(self, X: Any) -> tuple[np.ndarray, type]:
        if not input_checks.is_small_and_clean(X, self._shape[1], SQUARABLE):
            table = as_table(X)
            if table and self._names:
                table.arrange(self._names)
            X = read_matrix(table or X, limit=SQUARABLE, n_jobs=self._n_jobs)
            if X.shape[1] != self._shape[1]:
                raise ValueError(f"X has {X.shape[1]} columns, but the tree's points have {self._shape[1]}.")
        return X, np.float32 if X.dtype == self._dtype == np.float32 else np.float64

    def query(
        self,
        X: Any,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Find the `k` nearest points to each row of `X`, sorted by distance and then by index.

        Parameters
        ----------
        X : array or table of shape (n_queries, n_features)
            The query points.
        k : int, default=1
            The number of neighbors.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.
        dualtree : bool, default=False
            Ignored: it is only a performance hint.
        breadth_first : bool, default=False
            Ignored: it is only a performance hint.
        sort_results : bool, default=True
            Ignored: the results are always sorted.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
            The distances in increasing order. Only returned if `return_distance` is true.
        indices : ndarray of shape (n_queries, k)
            The indices of the neighbors among the training rows.
        """
        queries, dtype = self._read_queries(X)
        if not (isinstance(k, int | np.integer) and 0 < k <= self._shape[0]):
            raise ValueError(f"k must be an int from 1 to the number of points, {self._shape[0]}. Got {k!r}.")
        distances, indices = self._index.nearest(queries, int(k), dtype, self._n_jobs)
        return (distances, indices) if return_distance else indices

    def query_radius(
        self, X: Any, r: Any, return_distance: bool = False, count_only: bool = False, sort_results: bool = False
    ) -> Any:
        """Find the points within `r` of each row of `X`, including the boundary.

        Parameters
        ----------
        X : array or table of shape (n_queries, n_features)
            The query points.
        r : float or array of shape (n_queries,)
            The largest distance of a neighbor.
        return_distance : bool, default=False
            Whether to return the distances as well as the indices.
        count_only : bool, default=False
            Return only the number of neighbors of each query.
        sort_results : bool, default=False
            Sort each query's neighbors by distance and then by index, instead of by index only.

        Returns
        -------
        indices : ndarray of shape (n_queries,) of ndarrays
            The indices of each query's neighbors. With `count_only`, their number.
        distances : ndarray of shape (n_queries,) of ndarrays
            The distances of each query's neighbors. Only returned if `return_distance` is true.
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true.")
        queries, dtype = self._read_queries(X)
        radii = validate_radii(r, len(queries), "r")
        if count_only:
            parts = self._index.query_radius(queries, radii, False, dtype, self._n_jobs)
            return np.concatenate([counts for _, _, counts in parts])
        distances, indices, indptr = collect_radius_neighbors(
            self._index, queries, radii, sort_results, dtype, self._n_jobs
        )
        return (
            (split_by_query(indices, indptr), split_by_query(distances, indptr))
            if return_distance
            else split_by_query(indices, indptr)
        )
