"""`KNeighborsClassifier` and `KNeighborsRegressor`."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import DataConversionWarning

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.model import fitting
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.columns import float_type
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.parameters import BOOLEAN, CALLABLE, CLASS_WEIGHT, NONE, one_of
from sprylearn._base.validation.targets import encode_training_labels, read_target_array, read_targets, weigh_classes
from sprylearn._kernels.neighbors import votes
from sprylearn.neighbors._model import NeighborsModel

# The neighbors' indices, their distances if weights="distance", the output of a callable, and the sample weights.
type NeighborVotes = tuple[np.ndarray, np.ndarray | None, np.ndarray | None, np.ndarray | None]


class _SharedSearch:
    """Caches the neighbors of the latest queries, for the models of a path, which all predict the same rows."""

    def __init__(self, max_k_model: Any) -> None:
        self._model, self._queries = max_k_model, object()
        self._predictions: np.ndarray | None = None

    def nearest(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        if X is not self._queries:
            model = self._model
            self._neighbors = model._nearest(model._read_queries(X), model.n_neighbors, np.float64)
            self._queries, self._predictions = X, None
        return self._neighbors

    def predict_for_each_k(self, X: Any) -> np.ndarray:
        """Return the class of each query for each number of neighbors."""
        neighbors, model = self.nearest(X), self._model
        if self._predictions is None:
            neighbor_votes: NeighborVotes = model._make_votes(*neighbors)
            self._predictions = votes.predict_for_each_k(*neighbor_votes, model._y, len(model.classes_))
        return self._predictions


class _VotingModel(NeighborsModel):
    _rules = NeighborsModel._rules | {"weights": one_of("uniform", "distance") | CALLABLE | NONE}
    _private_state = {"_y", "_row_weights"}

    weights: Any
    _y: np.ndarray
    _row_weights: np.ndarray | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @cached_property
    def _included_rows(self) -> np.ndarray | None:
        if self._row_weights is None or self._row_weights.all():
            return None
        return np.flatnonzero(self._row_weights)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        raise NotImplementedError

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        if check.take("_row_weights") is not None:
            check.require(check.array("_row_weights", (self.n_samples_fit_,), low=0).any(), "all weights are 0")

    def _path_parameters(self) -> tuple[str, ...]:
        return ("n_neighbors",)

    def _fit_path(self, name: str, values: Sequence[Any], X: Any, y: Any, **fit_params: Any) -> Iterator[Self]:
        self.n_neighbors = max(values)
        search = _SharedSearch(self.fit(X, y, **fit_params))
        return (self._variant(n_neighbors=k, _layouts={"search": search}) for k in values)

    def _collect_votes(self, X: Any) -> NeighborVotes:
        if search := self._layouts.get("search"):
            distances, indices = (contiguous(neighbors[:, : self.n_neighbors]) for neighbors in search.nearest(X))
        else:
            distances, indices = self._nearest(self._read_queries(X), self.n_neighbors, np.float64)
        return self._make_votes(distances, indices)

    def _make_votes(self, distances: np.ndarray, indices: np.ndarray) -> NeighborVotes:
        if self.weights == "uniform" or self.weights is None:
            return indices, None, None, self._row_weights
        if self.weights == "distance":
            return indices, distances, None, self._row_weights
        self._rules["weights"].check(self.weights, "weights", type(self).__name__)
        factors = contiguous(self.weights(distances), float)
        if factors.shape != distances.shape or not (factors >= 0).all():
            raise ValueError("The weights function must return a non-negative weight for each distance.")
        return indices, None, factors, self._row_weights


class KNeighborsClassifier(Classifier, _VotingModel):
    """Predict the majority class among the k nearest training rows. A tie goes to the first class in `classes_`.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default number of neighbors of a query.
    weights : {"uniform", "distance"} or callable, default="uniform"
        With "distance", a neighbor has weight 1 / distance, and exact matches take all the weight. A callable
        maps the matrix of distances to weights.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        The search algorithm, which affects only the speed. "ball_tree" uses the kd-tree where the metric allows
        one.
    leaf_size : int, default=30
        Ignored: the leaf size is fixed to suit SIMD vectors.
    p : float, default=2
        The exponent of the Minkowski metric.
    metric : str or callable, default="minkowski"
        Any metric of `sprylearn.metrics.pairwise_distances`. "gower" accepts a table with categories and
        missing values. "haversine" takes latitude and longitude in radians.
    metric_params : dict, default=None
        Additional parameters of the metric.
    scale : {"standard", "range"}, default=None
        Divide each column by its standard deviation or its range in the training data, so that no column
        dominates the distance because of its units.
    class_weight : dict or "balanced", default=None
        A factor on the votes for each class. "balanced" gives every class the same total weight.
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, or a list of such arrays if `y` has several columns.
    outputs_2d_ : bool
        Whether `y` has several columns.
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
    >>> from sprylearn.neighbors import KNeighborsClassifier
    >>> model = KNeighborsClassifier(n_neighbors=3).fit([[0], [1], [5], [6]], [0, 0, 1, 1])
    >>> model.predict([[2], [4]])
    array([0, 1])
    """

    _rules = _VotingModel._rules | {"class_weight": CLASS_WEIGHT}

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        scale: str | None = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.scale = scale
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build the search index and store the class labels.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            The class labels.
        sample_weight : array of shape (n_samples,), default=None
            A row's weight scales its vote. A row of weight 0 is never a neighbor.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        n = self._read_points(X)
        y = read_target_array(y, n, self, multi_output=True)
        if y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead."
            warn_caller(message, DataConversionWarning)
        encoded = [encode_training_labels(column) for column in y.reshape(n, -1).T]
        self.outputs_2d_ = len(encoded) > 1
        self.classes_: Any = [classes for classes, _ in encoded] if self.outputs_2d_ else encoded[0][0]
        self._y = np.array([codes for _, codes in encoded]) if self.outputs_2d_ else encoded[0][1]

        self._row_weights = weights = copy(read_weights(sample_weight, n))
        if self.class_weight is not None:
            if self.outputs_2d_:
                raise ValueError("class_weight needs a y of one column. Use sample_weight instead.")
            factors = weigh_classes(self.class_weight, *encoded[0], weights)[self._y]
            self._row_weights = factors if weights is None else factors * weights
        self._build_index(weights)
        return self

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        n, classes = self.n_samples_fit_, check.take("classes_")
        if not check.value("outputs_2d_", BOOLEAN):
            check.indices("_y", (n,), below=check.labels(classes))
            return
        check.require(isinstance(classes, list), "classes_ must be a list")
        for labels, codes in zip(classes, check.array("_y", (len(classes), n), (np.int64,)), strict=True):
            check.numbers(codes, "_y", (n,), (np.int64,), 0, check.labels(labels) - 1)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class labels of the rows of `X`.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_queries, n_features), or None
            The query rows. If None, each training row is a query and is not its own neighbor.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predicted class labels.
        """
        if (search := self._layouts.get("search")) and not self.outputs_2d_ and not callable(self.weights):
            return self.classes_.take(search.predict_for_each_k(X)[self.n_neighbors - 1])
        neighbor_votes = self._collect_votes(X)
        if not self.outputs_2d_:
            return self.classes_[votes.count_votes(*neighbor_votes, self._y, len(self.classes_), False)]
        pairs = zip(self.classes_, self._y, strict=True)
        return np.column_stack(
            [labels[votes.count_votes(*neighbor_votes, y, len(labels), False)] for labels, y in pairs]
        )

    def predict_proba(self, X: Any) -> Any:
        """Return each class's fraction of the weighted votes.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_queries, n_features), or None
            The query rows. If None, each training row is a query and is not its own neighbor.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes)
            In the order of `classes_`. For several outputs, a list of such arrays.
        """
        neighbor_votes = self._collect_votes(X)
        if not self.outputs_2d_:
            return votes.count_votes(*neighbor_votes, self._y, len(self.classes_), True)
        return [
            votes.count_votes(*neighbor_votes, y, len(labels), True)
            for labels, y in zip(self.classes_, self._y, strict=True)
        ]


class KNeighborsRegressor(RegressorMixin, _VotingModel):
    """Predict the weighted mean of the targets of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default number of neighbors of a query.
    weights : {"uniform", "distance"} or callable, default="uniform"
        With "distance", a neighbor has weight 1 / distance, and exact matches take all the weight. A callable
        maps the matrix of distances to weights.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        The search algorithm, which affects only the speed. "ball_tree" uses the kd-tree where the metric allows
        one.
    leaf_size : int, default=30
        Ignored: the leaf size is fixed to suit SIMD vectors.
    p : float, default=2
        The exponent of the Minkowski metric.
    metric : str or callable, default="minkowski"
        Any metric of `sprylearn.metrics.pairwise_distances`. "gower" accepts a table with categories and
        missing values. "haversine" takes latitude and longitude in radians.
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
    >>> from sprylearn.neighbors import KNeighborsRegressor
    >>> model = KNeighborsRegressor(n_neighbors=2).fit([[0], [1], [5]], [0.0, 2.0, 9.0])
    >>> model.predict([[0.4]])
    array([1.])
    """

    _private_state = {"_single_targets"}

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        scale: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.scale = scale
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build the search index and store the targets.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array of shape (n_samples,), default=None
            A row's weight scales its vote. A row of weight 0 is never a neighbor.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        n = self._read_points(X)
        targets = read_targets(y, n, self, multi_output=True)
        self._y, self._single_targets = targets.copy(), float_type(np.asarray(y).dtype) is np.float32
        self._row_weights = copy(read_weights(sample_weight, n))
        self._build_index(self._row_weights)
        return self

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        check.array("_y", (self.n_samples_fit_, None)[: max(np.ndim(check.take("_y")), 1)])
        check.value("_single_targets", BOOLEAN)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets of the rows of `X`.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_queries, n_features), or None
            The query rows. If None, each training row is a query and is not its own neighbor.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predicted targets.
        """
        means = votes.average(*self._collect_votes(X), self._y)
        return means.astype(np.float32) if self._single_targets else means
