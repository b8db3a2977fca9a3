"""`AgglomerativeClustering`."""

import heapq
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from sprylearn._base.distance.linkage_matrix import Hierarchy
from sprylearn._base.distance.metric_names import METRIC, TABLE_METRICS, canonicalize_metric
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.distance.pairwise_input import estimate_parameters
from sprylearn._base.estimator.model import Model, fitting
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import SQUARABLE, read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn.cluster._connectivity import ConnectivityGraph
from sprylearn.cluster._hierarchy import METHOD, check_square
from sprylearn.cluster._linkage_driver import CENTROID_METHODS, LinkageBuilder, check_point_count


class AgglomerativeClustering(ClusterMixin, Model):
    """Hierarchical clustering, cut at a number of clusters or at a height. See `linkage` for the methods.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters. It must be None if `distance_threshold` is given.
    metric : str or callable, default="euclidean"
        Any metric of `sprylearn.metrics.pairwise_distances`, "gower" and "precomputed" included.
    memory : str or joblib.Memory, default=None
        Ignored: nothing is cached.
    connectivity : array or sparse matrix of shape (n_samples, n_samples), or callable, default=None
        Merge only clusters that a non-zero entry links. A callable makes the matrix from `X`.
    compute_full_tree : "auto" or bool, default="auto"
        Ignored: the tree is always complete.
    linkage : {"ward", "complete", "average", "single", "weighted", "centroid", "median"}, default="ward"
        The definition of the distance between two clusters.
    distance_threshold : float, default=None
        Clusters at this distance or more are not merged.
    compute_distances : bool, default=False
        Ignored: `distances_` is always computed.
    verbose : int, default=0
        Show a progress bar.
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        The cluster index of each row.
    n_clusters_ : int
        The number of clusters.
    linkage_matrix_ : array of shape (n_samples - 1, 4)
        SciPy's linkage matrix, for `cut_tree`, `sprylearn.plot.dendrogram` and SciPy.
    children_ : array of shape (n_samples - 1, 2)
        The two nodes of each merge. Merge i creates node n_samples + i.
    distances_ : array of shape (n_samples - 1,)
        The height of each merge.
    n_leaves_ : int
        The number of training rows.
    n_connected_components_ : int
        The number of connected components of `connectivity`, or 1 without it.
    n_features_in_ : int
        The number of columns in the training data.
    feature_names_in_ : array of shape (n_features,)
        Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.cluster import AgglomerativeClustering
    >>> model = AgglomerativeClustering(n_clusters=2, linkage="single").fit([[0], [1], [10], [12]])
    >>> model.distances_
    array([1., 2., 9.])
    """

    _rules = {
        "n_clusters": rule.integer(1) | rule.NONE,
        "metric": METRIC,
        "memory": rule.NONE | rule.TEXT | rule.Rule(lambda value: hasattr(value, "cache"), "a joblib.Memory"),
        "connectivity": rule.NONE | rule.ARRAY_LIKE | rule.CALLABLE,
        "compute_full_tree": rule.one_of("auto") | rule.BOOLEAN,
        "linkage": METHOD,
        "distance_threshold": rule.real(0) | rule.NONE,
        "compute_distances": rule.BOOLEAN,
        "verbose": rule.VERBOSE,
        "n_jobs": rule.N_JOBS,
    }
    _largest_value = SQUARABLE

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: str | bool = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.verbose = verbose
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric in TABLE_METRICS
        return tags

    @property
    def children_(self) -> np.ndarray:
        """The two nodes of each merge."""
        return self.linkage_matrix_[:, :2].astype(np.intp)

    @property
    def distances_(self) -> np.ndarray:
        """The height of each merge."""
        return self.linkage_matrix_[:, 2]

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the hierarchy and cut it into clusters.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
            The training rows, or their square distance matrix if `metric="precomputed"`.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            Only for `linkage="ward"`. A row of weight 0 merges with its nearest row at height 0.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                f"Got n_clusters={self.n_clusters} and distance_threshold={self.distance_threshold}. "
                "Set one of them, and pass None for the other."
            )
        if self.distance_threshold is not None and self.compute_full_tree is False:
            raise ValueError("compute_full_tree=False conflicts with distance_threshold. Use 'auto' or True.")
        name, params = canonicalize_metric(self.metric, {})
        X = self._read_training_table(X) if name in TABLE_METRICS else self._read_training(X)
        check_point_count(len(X))
        if self.n_clusters is not None and self.n_clusters > len(X):
            raise ValueError(f"n_clusters={self.n_clusters} needs at least that many rows; got n_samples={len(X)}.")
        weights = read_weights(sample_weight, len(X))
        if weights is not None and self.linkage != "ward":
            raise ValueError(f"sample_weight needs linkage='ward', not {self.linkage!r}.")

        builder = LinkageBuilder(self.linkage, self.n_jobs, self.verbose, "AgglomerativeClustering")
        categorical = self._schema.is_categorical if name in TABLE_METRICS else None
        space = MetricTransform(name, params or estimate_parameters(name, X), X, None, categorical)
        is_precomputed = name == "precomputed" and self.linkage not in CENTROID_METHODS
        X = check_square(X) if is_precomputed else X
        self.n_leaves_, self.n_connected_components_ = len(X), 1
        if self.connectivity is not None:
            constraint = ConnectivityGraph(self.connectivity, X, space, self.n_jobs)
            self.n_connected_components_ = constraint.n_components
            self.linkage_matrix_ = builder.build_from_graph(X, space, constraint, weights)
        elif is_precomputed:
            self.linkage_matrix_ = builder.build_from_square(X)
        else:
            self.linkage_matrix_ = builder.build_from_points(X, space, weights)
        self.labels_ = self._compute_labels(Hierarchy(self.linkage_matrix_))
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def _compute_labels(self, hierarchy: Hierarchy) -> np.ndarray:
        """Number the clusters as scikit-learn does: by their indices in a heap that undoes the top merges."""
        k, threshold = self.n_clusters, self.distance_threshold
        if (
            threshold is not None and self.connectivity is not None
        ):  # scikit-learn's rule, although heights are unsorted
            k = 1 + int(np.count_nonzero(hierarchy.heights >= threshold))
        merge_mask = hierarchy.select_merges_below(threshold) if k is None else hierarchy.select_merges_by_count(k)
        labels, nodes = hierarchy.cut(merge_mask)
        heap = [2 - 2 * hierarchy.n]
        undone = np.flatnonzero(~merge_mask)[::-1]
        if len(undone) and undone[-1] != hierarchy.n - 1 - len(
            undone
        ):  # an inversion, which scikit-learn's methods never have
            return labels
        for low, high in hierarchy.children[undone].tolist():
            heapq.heappush(heap, -low)
            heapq.heappushpop(heap, -high)
        label_order = np.empty(len(nodes), np.intp)
        label_order[np.argsort(nodes)] = np.argsort(-np.array(heap))
        return label_order[labels]

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Cluster the rows of `X`, and return `labels_`.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
            The training rows, or their square distance matrix if `metric="precomputed"`.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            Only for `linkage="ward"`. A row of weight 0 merges with its nearest row at height 0.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster index of each row.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def _check_state(self, check: StateCheck) -> None:
        check.columns()
        n = Hierarchy(check.array("linkage_matrix_", (None, 4))).n
        check.value("n_leaves_", rule.integer(n, n))
        check.value("n_connected_components_", rule.integer(1, n))
        check.indices("labels_", (n,), below=check.value("n_clusters_", rule.integer(1, n)))
