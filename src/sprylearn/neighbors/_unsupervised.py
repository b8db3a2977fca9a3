"""`NearestNeighbors`."""

import math
from typing import Any, Self

import numpy as np

from sprylearn._base.estimator.model import fitting
from sprylearn._base.validation.parameters import NONE, real
from sprylearn.neighbors._model import NeighborsModel, check_graph_mode
from sprylearn.neighbors._radius import collect_radius_neighbors, split_by_query, validate_radii


class NearestNeighbors(NeighborsModel):
    """Exact neighbor search. Every algorithm gives the same result, and ties go to the lower index.

    The estimator stores a copy of `X`, unless that is a read-only array.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default number of neighbors of a query.
    radius : float, default=1.0
        The default radius of `radius_neighbors`.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        The search algorithm, which affects only the speed. "ball_tree" uses the kd-tree where the metric allows
        one.
    leaf_size : int, default=30
        Ignored: the leaf size is fixed to suit SIMD vectors.
    metric : str or callable, default="minkowski"
        Any metric of `sprylearn.metrics.pairwise_distances`. "gower" accepts a table with categories and
        missing values. "haversine" takes latitude and longitude in radians.
    p : float, default=2
        The exponent of the Minkowski metric.
    metric_params : dict, default=None
        Additional parameters of the metric.
    scale : {"standard", "range"}, default=None
        Divide each column by its standard deviation or its range in the training data, so that no column
        dominates the distance because of its units.
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.

    Attributes
    ----------
    effective_metric_ : str or callable
        The canonical name of the metric, such as "euclidean" for "minkowski" with `p=2`.
    effective_metric_params_ : dict
        The parameters of `effective_metric_`.
    offset_ : ndarray of shape (n_features,)
        Only with `scale`: distances are computed on `(X - offset_) / scale_`.
    scale_ : ndarray of shape (n_features,)
        Only with `scale`: the divisor of each column.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of columns in the training data.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if the training data had them.

    Examples
    --------
    >>> from sprylearn.neighbors import NearestNeighbors
    >>> model = NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
    >>> model.kneighbors([[4]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    _rules = NeighborsModel._rules | {"radius": real(0, math.inf, closed="both") | NONE}

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        scale: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.scale = scale
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the search index.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._read_points(X)
        self._build_index()
        return self

    def _query_radius(self, X: Any, radius: Any, sort_by_distance: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        queries = self._read_queries(X)
        count = self.n_samples_fit_ if queries is None else queries.shape[0]
        radii = validate_radii(self.radius if radius is None else radius, count)
        return collect_radius_neighbors(
            self._index, queries, radii, sort_by_distance, self._distance_type(queries), self.n_jobs
        )

    def radius_neighbors(
        self, X: Any = None, radius: Any = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find the training rows within `radius` of each row of `X`, including the boundary.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_queries, n_features), or None
            The query rows. If None, each training row is a query and is not its own neighbor.
        radius : float or array of shape (n_queries,), default=None
            The largest distance of a neighbor. None uses the estimator's `radius`.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.
        sort_results : bool, default=False
            Sort each query's neighbors by distance and then by index, instead of by index only.

        Returns
        -------
        distances : ndarray of shape (n_queries,) of ndarrays
            The distances of each query's neighbors. Only returned if `return_distance` is true.
        indices : ndarray of shape (n_queries,) of ndarrays
            The indices of each query's neighbors.
        """
        distances, indices, indptr = self._query_radius(X, radius, sort_results)
        return (
            (split_by_query(distances, indptr), split_by_query(indices, indptr))
            if return_distance
            else split_by_query(indices, indptr)
        )

    def radius_neighbors_graph(
        self, X: Any = None, radius: Any = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """Return the graph of the neighbors within `radius` of each row of `X`.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_queries, n_features), or None
            The query rows. If None, each training row is a query and is not its own neighbor.
        radius : float or array of shape (n_queries,), default=None
            The largest distance of a neighbor. None uses the estimator's `radius`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the stored entries are ones or distances.
        sort_results : bool, default=False
            Sort each query's neighbors by distance and then by index, instead of by index only.

        Returns
        -------
        graph : CSR matrix of shape (n_queries, n_samples_fit)
            Row i has an entry for each neighbor of query i.
        """
        check_graph_mode(mode)
        return self._make_graph(*self._query_radius(X, radius, sort_results), mode)
