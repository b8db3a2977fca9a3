"""The base class of the neighbor estimators: the training rows, their metric, and k-nearest-neighbor queries."""

from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from sprylearn._base.distance.metric_names import METRIC, POWER, POWERS, TABLE_METRICS, canonicalize_metric
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.distance.neighbor_index import Index
from sprylearn._base.estimator.atomic_state import DRAFT_MARKER
from sprylearn._base.estimator.model import Model
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation.arrays import SQUARABLE, Matrix, check_distances
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.ownership import copy_if_shared, freeze_arrays
from sprylearn._base.validation.parameters import DICT, N_JOBS, NONE, integer, one_of
from sprylearn._base.validation.scaling import column_scaling

_UNSCALED_METRICS = ("precomputed", "haversine", *TABLE_METRICS)
_MAX_DISTINCT_FRACTION, _MIN_IDENTIFIER_LEVELS = 0.7, 20
TREE_METRICS = (*POWERS, "minkowski", "sqeuclidean", "seuclidean", "mahalanobis", "haversine")


def check_graph_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f"mode must be 'connectivity' or 'distance'; got {mode!r}.")


def _mask_identifiers(points: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
    """Return `points` with NaN, which Gower's distance skips, in each category that is distinct for nearly every row.

    Such a column adds a mismatch to every pair, which distorts the means over columns that differ in missing values.
    """
    is_identifier = np.zeros(points.shape[1], bool)
    for index in np.flatnonzero(is_categorical):
        codes = points[~np.isnan(points[:, index]), index]
        is_identifier[index] = len(np.unique(codes)) > max(_MAX_DISTINCT_FRACTION * len(codes), _MIN_IDENTIFIER_LEVELS)
    if is_identifier.all() or not is_identifier.any():
        return points
    return np.where(is_identifier, np.nan, points)


class NeighborsModel(Model):
    _rules = {
        "n_neighbors": integer(1) | NONE,
        "algorithm": one_of("auto", "brute", "kd_tree", "ball_tree"),
        "leaf_size": integer(1),
        "metric": METRIC,
        "p": POWER | NONE,
        "metric_params": DICT | NONE,
        "scale": one_of("standard", "range") | NONE,
        "n_jobs": N_JOBS,
    }
    _private_state = {"_fit_X"}
    _query_parameters = frozenset({"n_neighbors", "radius", "weights", "leaf_size"})
    _largest_value = SQUARABLE
    _accepts_sparse = True

    n_neighbors: int
    algorithm: str
    metric: Any
    p: float
    metric_params: dict[str, Any] | None
    scale: str | None
    n_jobs: int | None
    _fit_X: Matrix

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric in TABLE_METRICS
        tags.input_tags.sparse = self.metric not in TABLE_METRICS
        return tags

    def _takes_categories(self) -> bool:
        return self.metric == "gower"

    def _read_points(self, X: Any, copy: bool = True) -> int:
        """Record the metric and the training rows, and return their number."""
        params = {
            name: deepcopy(value) if isinstance(value, np.ndarray | list) else value
            for name, value in (self.metric_params or {}).items()
        }
        if "p" in params and self.p is not None:
            message = f"metric_params['p']={params['p']!r} overrides p={self.p!r}. Set p=None, or remove that entry."
            warn_caller(message, SyntaxWarning)
        self.effective_metric_, self.effective_metric_params_ = canonicalize_metric(self.metric, params, self.p)
        self._check_algorithm()
        if isinstance(X, NeighborsModel) or hasattr(X, "query_radius"):  # the rows of a model or a tree
            X = X._fit_X if isinstance(X, NeighborsModel) else np.asarray(X.data)
        self._check_graph_format(X)
        if self.scale is not None and self.effective_metric_ in _UNSCALED_METRICS:
            raise ValueError(f"scale does not apply to metric={self.metric!r}. Set scale=None.")
        points = self._read_training_table(X) if self.effective_metric_ in TABLE_METRICS else self._read_training(X)
        if self.effective_metric_ == "gower":
            points = _mask_identifiers(points, self._schema.is_categorical)
        self._fit_X = copy_if_shared(points, X, self.n_jobs) if copy else points
        self.n_samples_fit_: int = self._fit_X.shape[0]
        if self.effective_metric_ == "precomputed":
            check_distances(self._fit_X, self.n_samples_fit_)
        return self.n_samples_fit_

    def _check_algorithm(self) -> None:
        metric, requests_tree = self.effective_metric_, self.algorithm.endswith("tree")
        if metric == "minkowski" and self.effective_metric_params_["p"] < 1:
            p = self.effective_metric_params_["p"]
            if requests_tree:
                raise ValueError(f"algorithm={self.algorithm!r} needs p >= 1; got p={p}. Use algorithm='brute'.")
            warn_caller(f"p={p} is below 1, which violates the triangle inequality, so the search is by brute force.")
        if self.algorithm == "kd_tree" and metric not in TREE_METRICS:
            raise ValueError(f"algorithm='kd_tree' does not support metric={metric!r}. Use algorithm='auto'.")

    def _check_graph_format(self, X: Any) -> None:
        if self.effective_metric_ == "precomputed" and sparse.issparse(X) and X.format in ("bsr", "dia", "dok"):
            raise TypeError(
                f"A precomputed graph in {X.format!r} format can lose distances of 0. Pass X in CSR format."
            )

    def _build_index(self, sample_weight: np.ndarray | None = None) -> None:
        """Learn the scaling, and build any tree now so that the first query is fast."""
        if self.scale is not None:
            included_rows = slice(None) if self._included_rows is None else self._included_rows
            weights = None if sample_weight is None else sample_weight[included_rows]
            self.offset_, self.scale_ = column_scaling(self._fit_X[included_rows], self.scale, weights)
        self._index.prepare(self.n_neighbors or 1)

    @cached_property
    def _included_rows(self) -> np.ndarray | None:
        """The indices of the training rows that can be neighbors, or None if all can."""
        return None

    @cached_property
    def _index(self) -> Index:
        if DRAFT_MARKER not in vars(self):  # the state may have been assigned since the fit
            self._check_state(StateCheck(self))
        freeze_arrays(vars(self).get("offset_"), vars(self).get("scale_"), *self.effective_metric_params_.values())
        X = (
            self._fit_X
            if self._included_rows is None
            else self._drop_excluded_columns(self._fit_X[self._included_rows])
        )
        space = MetricTransform(
            self.effective_metric_,
            self.effective_metric_params_,
            X,
            (self.offset_, self.scale_) if vars(self).get("scale_") is not None else None,
            self._schema.is_categorical if self.effective_metric_ in TABLE_METRICS else None,
        )
        return Index(X, space, self.algorithm, self.n_jobs)

    def _drop_excluded_columns(self, X: Matrix) -> Matrix:
        """Return precomputed distances without the columns of the rows of weight 0."""
        if self._included_rows is None or self.effective_metric_ != "precomputed":
            return X
        return X[:, self._included_rows] if sparse.issparse(X) else X.take(self._included_rows, axis=1)

    def _check_state(self, check: StateCheck) -> None:
        feature_count = check.columns()
        metric = check.value("effective_metric_", METRIC)
        params = check.value("effective_metric_params_", DICT)
        check.require(canonicalize_metric(metric, params)[0] == metric, "the metric is not canonical")
        check.require(check.has("_schema") == (metric in TABLE_METRICS), "the schema does not suit the metric")
        n = check.matrix("_fit_X", feature_count, SQUARABLE, allow_nan=metric in TABLE_METRICS).shape[0]
        check.value("n_samples_fit_", integer(n, n))
        check.require(metric != "precomputed" or n == feature_count, "precomputed distances must be square")
        if check.has("scale_") or check.has("offset_"):
            check.array("scale_", (feature_count,), low=np.nextafter(0, 1))
            check.array("offset_", (feature_count,))

    def _read_queries(self, X: Any) -> Matrix | None:
        metric = vars(self).get("effective_metric_")
        if X is None:
            self._require_fitted()
            return None
        if metric in TABLE_METRICS:
            return self._read_table(X)
        if metric != "precomputed":
            return self._read_rows(X)
        self._check_graph_format(X)
        X = self._read_rows(X)
        check_distances(X, self.n_samples_fit_)
        return X

    def _distance_type(self, queries: Matrix | None) -> type:
        is_float32 = self._fit_X.dtype == np.float32 and (queries is None or queries.dtype == np.float32)
        return np.float32 if is_float32 else np.float64

    def _nearest(self, queries: Matrix | None, k: Any, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        index, included_rows = self._index, self._included_rows
        if type(k) is not int or not 0 < k <= index.n - (queries is None):
            self._check_neighbor_count(k, queries is None)
        if included_rows is None:
            return index.nearest(queries, k, dtype, self.n_jobs)
        if queries is not None:
            distances, indices = index.nearest(self._drop_excluded_columns(queries), k, dtype, self.n_jobs)
            return distances, included_rows[indices]
        distances, indices = self._nearest(self._fit_X, k, dtype)
        distances[included_rows], kept_neighbors = index.nearest(None, k, dtype, self.n_jobs)
        indices[included_rows] = included_rows[kept_neighbors]
        return distances, indices

    def _check_neighbor_count(self, k: Any, excludes_self: bool) -> None:
        if not integer().accepts(k):
            raise TypeError(f"n_neighbors must be an int; got {k!r}.")
        if k <= 0:
            raise ValueError(f"n_neighbors must be at least 1; got {k}.")
        if k > self._index.n - excludes_self:
            raise ValueError(
                f"n_neighbors={k} is too large for n_samples={self._index.n} training rows"
                + ("" if self._included_rows is None else " of positive weight")
                + (", since X=None excludes each row itself" if excludes_self else "")
                + f". Use at most {self._index.n - excludes_self}."
            )

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find the nearest training rows to each row of `X`, sorted by distance and then by index.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_queries, n_features), or None
            The query rows. If None, each training row is a query and is not its own neighbor.
        n_neighbors : int, default=None
            The number of neighbors. None uses the estimator's `n_neighbors`.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            The distances in increasing order. Only returned if `return_distance` is true.
        indices : ndarray of shape (n_queries, n_neighbors)
            The indices of the neighbors among the training rows.
        """
        queries = self._read_queries(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        distances, indices = self._nearest(queries, k, self._distance_type(queries))
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """Return the k-nearest-neighbor graph of `X`.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_queries, n_features), or None
            The query rows. If None, each training row is a query and is not its own neighbor.
        n_neighbors : int, default=None
            The number of neighbors. None uses the estimator's `n_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the stored entries are ones or distances.

        Returns
        -------
        graph : CSR matrix of shape (n_queries, n_samples_fit)
            Row i has an entry for each neighbor of query i.
        """
        check_graph_mode(mode)
        distances, indices = self.kneighbors(X, n_neighbors)
        indptr = np.arange(0, indices.size + 1, indices.shape[1])
        return self._make_graph(distances.ravel(), indices.ravel(), indptr, mode)

    def _make_graph(self, distances: np.ndarray, indices: np.ndarray, indptr: np.ndarray, mode: str) -> Any:
        values = distances if mode == "distance" else np.ones(len(indices))
        container = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
        return container((values, indices, indptr), shape=(len(indptr) - 1, self.n_samples_fit_))
