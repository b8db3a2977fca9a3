"""`KMeans`."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.distance.distance_matrix import compute_distance_matrix
from sprylearn._base.distance.lloyd import (
    BaseKMeansProblem,
    KMeansSolution,
    Problem,
    Scales,
    assign_labels,
    check_center_memory,
    get_weight_scale,
)
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.estimator.model import Model, fitting
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats.partitioned_sample import PartitionedSample
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import SQUARABLE, Matrix, read_matrix, read_weights
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn._base.validation.matrix_view import densify_if_cheap, make_kernel_rows
from sprylearn._base.validation.scaling import choose_working_unit, rescale_to_unit
from sprylearn._base.validation.tables import as_table
from sprylearn._kernels.common.matrix_view import Metric
from sprylearn._kernels.system import input_checks
from sprylearn.cluster._partitioned_lloyd import PartitionedProblem
from sprylearn.cluster._relocation import relocate_centers

_METRICS = {name: Metric(name) for name in ("euclidean", "cosine")}


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Model):
    """k-means clustering, with the result of Lloyd's algorithm in exact arithmetic.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        The initial centers. A callable receives `(X, n_clusters, random_state=)`. Default "k-means++".
    n_init : "auto" or int, default="auto"
        The number of runs, of which the best is kept. "auto" is 10 for "random" or a callable,
        and otherwise 1.
    max_iter : int, default=300
        The maximum number of iterations of one run.
    tol : float, default=1e-4
        A run stops when no label changes, or when the squared shift of the centers is at most `tol`
        times the mean variance of the columns.
    verbose : int, default=0
        Show a progress bar.
    random_state : int or RandomState, default=None
        The seed of the initialization and of `relocate`.
    copy_x : bool, default=True
        Ignored: `X` is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Ignored: dense rows always use Yinyang bounds.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: only a row's direction counts, and the centers have unit length.
    relocate : bool, default=False
        Escape local optima by moving redundant centers to the clusters with the largest
        error. It finds better optima than `n_init` in the same time.
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The cluster centers.
    labels_ : array of shape (n_samples,)
        Each row's nearest center, with ties to the lower index.
    inertia_ : float
        The weighted sum of squared distances, or of cosine distances, from the rows to their centers.
    n_iter_ : int
        The number of iterations of the best run.
    effective_metric_ : str
        The metric of the fit.
    n_features_in_ : int
        The number of columns in the training data.
    feature_names_in_ : array of shape (n_features,)
        Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.cluster import KMeans
    >>> model = KMeans(n_clusters=2, init=[[0], [9]]).fit([[0], [2], [10], [12]])
    >>> model.labels_.tolist(), model.cluster_centers_.ravel().tolist()
    ([0, 0, 1, 1], [1.0, 11.0])
    """

    _rules = {
        "n_clusters": rule.integer(1, 2**31 - 2),
        "init": rule.one_of("k-means++", "random") | rule.CALLABLE | rule.ARRAY_LIKE,
        "n_init": rule.one_of("auto") | rule.integer(1),
        "max_iter": rule.integer(1),
        "tol": rule.real(0),
        "verbose": rule.VERBOSE,
        "random_state": rule.RANDOM_STATE,
        "copy_x": rule.BOOLEAN,
        "algorithm": rule.one_of("lloyd", "elkan"),
        "metric": rule.one_of(*_METRICS),
        "relocate": rule.BOOLEAN,
        "n_jobs": rule.N_JOBS,
    }
    _largest_value = SQUARABLE
    _accepts_sparse = True

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        relocate: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.relocate = relocate
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            Non-negative row weights.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        problem = self._make_problem(X, sample_weight)
        if not problem.has_weight:
            raise ValueError("Every row of X is zero, so none has a direction under the cosine metric.")
        best = self._find_best_run(problem)
        unit, weight_scale = problem.units
        centers = best.centers if unit == 1 else best.centers * unit
        self.cluster_centers_ = centers.astype(np.float32) if problem.is_float32 else centers
        self.labels_, self.n_iter_, self.effective_metric_ = best.labels, best.n_iter, self.metric
        self.inertia_ = _check_inertia((best.inertia + problem.zero_row_weight) * weight_scale * unit * unit)
        self._warn_if_not_converged(best)
        return self

    def _make_problem(self, X: Any, sample_weight: Any) -> BaseKMeansProblem:
        metric = _METRICS[self.metric]
        if isinstance(X, PartitionedSample):
            self._check_size(X.rows.n, X.rows.d)
            return PartitionedProblem(X.read_by(self), metric, int(self.n_clusters))
        X = self._read_training(X)
        self._check_size(*X.shape)
        weights = read_weights(sample_weight, X.shape[0])
        length = 1.0 if metric.is_angular else choose_working_unit(X)
        units = Scales(length, 1.0 if weights is None else get_weight_scale(weights.max()))
        return Problem(X, weights, metric, self.n_jobs, units)

    def _check_size(self, n: int, d: int) -> None:
        if n < self.n_clusters:
            raise ValueError(f"n_clusters={self.n_clusters} needs at least that many rows; got n_samples={n}.")
        check_center_memory(d, self.n_clusters)

    def _find_best_run(self, problem: BaseKMeansProblem) -> KMeansSolution:
        tolerance = self.tol and self.tol * problem.mean_variance()
        with (
            make_random_state(self.random_state) as rng,
            progress_bar(self.verbose, "KMeans", None, " iterations") as progress,
        ):
            runs = (
                problem.lloyd(self._initialize_centers(problem, rng), self.max_iter, tolerance, progress)
                for _ in range(self._count_runs())
            )
            best = min(runs, key=lambda run: run.inertia)
            return relocate_centers(problem, best, rng, self.max_iter, tolerance, progress) if self.relocate else best

    def _count_runs(self) -> int:
        if isinstance(self.init, str) or callable(self.init):
            if self.n_init != "auto":
                return int(self.n_init)
            return 1 if self.init == "k-means++" else 10
        if self.n_init not in ("auto", 1):
            warn_caller(
                f"n_init={self.n_init} is ignored because init is an array, so KMeans runs once. Set n_init=1.",
                RuntimeWarning,
            )
        return 1

    def _initialize_centers(self, problem: BaseKMeansProblem, rng: np.random.RandomState) -> np.ndarray:
        k = int(self.n_clusters)
        if isinstance(self.init, str):
            sample = problem.get_sample(rng)
            return (
                sample.sample_kmeans_plus_plus(k, rng)
                if self.init == "k-means++"
                else sample.sample_random_seeds(k, rng)
            )
        init = self.init(problem.get_sample(rng).original_X, k, random_state=rng) if callable(self.init) else self.init
        table = as_table(init)
        self._reorder_columns(table)
        limit = float(np.finfo(np.float32).max) if problem.is_float32 else SQUARABLE
        centers = read_matrix(table or init, name="init", accept_sparse=True, limit=limit)
        if centers.shape != (k, problem.rows.d):
            raise ValueError(
                f"init must have shape (n_clusters, n_features) = {(k, problem.rows.d)}; got {centers.shape}."
            )
        centers = make_kernel_rows(rescale_to_unit(centers, problem.units.length), problem.metric).take(np.arange(k))
        if self.metric == "cosine" and not centers.any(axis=1).all():
            raise ValueError("init has a row of zeros, which has no direction under the cosine metric.")
        return centers

    def _warn_if_not_converged(self, best: KMeansSolution) -> None:
        if not best.converged:
            message = f"KMeans did not converge in max_iter={self.max_iter} iterations. Raise max_iter or tol."
            warn_caller(message, ConvergenceWarning)
        elif best.empty_count:
            warn_caller(
                f"n_clusters={self.n_clusters} gave only {self.n_clusters - best.empty_count} distinct clusters. "
                "X may have too few distinct rows; lower n_clusters.",
                ConvergenceWarning,
            )

    def _check_state(self, check: StateCheck) -> None:
        k = len(check.array("cluster_centers_", (None, check.columns()), FLOATS, -SQUARABLE, SQUARABLE))
        check.require(k > 0, "there are no centers")
        check.indices("labels_", (None,), below=k, dtype=np.int32)
        check.value("inertia_", rule.real(0))
        check.value("n_iter_", rule.integer(1))
        check.value("effective_metric_", rule.one_of(*_METRICS))

    def _validate_centers(self) -> np.ndarray:
        """Return `cluster_centers_`, validated on each call because users assign and reorder them."""
        centers = self.cluster_centers_
        if not input_checks.is_small_and_clean(centers, self.n_features_in_, SQUARABLE):
            centers = read_matrix(centers, name="cluster_centers_", limit=SQUARABLE)
        if centers.shape[1] != self.n_features_in_:
            raise ValueError(
                f"cluster_centers_ has {centers.shape[1]} columns, but the model has {self.n_features_in_}."
            )
        return centers

    def _rescale_with_centers(self, X: Any) -> tuple[Matrix, np.ndarray, float]:
        X, centers = self._read_rows(X), self._validate_centers()
        unit = choose_working_unit(centers) if self.effective_metric_ == "euclidean" else 1.0
        return rescale_to_unit(densify_if_cheap(X), unit), rescale_to_unit(centers, unit), unit

    def predict(self, X: Any) -> np.ndarray:
        """Return the index of the nearest center to each row.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The rows to compare with the fitted centers.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster index of each row.
        """
        X, centers, _ = self._rescale_with_centers(X)
        metric = _METRICS[self.effective_metric_]
        return assign_labels(make_kernel_rows(X, metric, self.n_jobs), centers, metric, self.n_jobs)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Cluster the rows of `X`, and return `labels_`.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            Non-negative row weights.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster index of each row.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def transform(self, X: Any) -> np.ndarray:
        """Return the distance from each row to each center.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The rows to compare with the fitted centers.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            The distance from each row to each center.
        """
        X, centers = self._read_rows(X), self._validate_centers()
        space = MetricTransform(self.effective_metric_, {}, centers, rescale_tiny=False)
        return compute_distance_matrix(X, centers, space, self.n_jobs)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Cluster the rows of `X`, and return their distances to the centers.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            Non-negative row weights.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            The distance from each row to each center.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of `X` under the fitted centers.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The rows to compare with the fitted centers.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            Non-negative row weights.

        Returns
        -------
        score : float
            The negative inertia. Higher is better.
        """
        X, centers, unit = self._rescale_with_centers(X)
        problem = Problem(X, read_weights(sample_weight, X.shape[0]), _METRICS[self.effective_metric_], self.n_jobs)
        labels = assign_labels(problem.rows, centers, problem.metric, self.n_jobs)
        return -_check_inertia(problem.compute_inertia(centers, labels) * unit * unit)


def _check_inertia(inertia: float) -> float:
    if inertia == math.inf:
        raise ValueError("The inertia is too large for float64. Rescale X or sample_weight.")
    return inertia
