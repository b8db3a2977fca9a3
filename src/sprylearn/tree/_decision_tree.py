"""`DecisionTreeClassifier` and `DecisionTreeRegressor`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Bunch

from sprylearn._base.estimator.model import fitting
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn.tree._cart import (
    CLASS_WEIGHTS,
    CLASSIFICATION_CRITERIA,
    GROWTH_CONSTRAINTS,
    REGRESSION_CRITERIA,
    Cart,
    CartClassifier,
    CartRegressor,
    count_weighted_rows,
)
from sprylearn.tree._growth import TrainingData
from sprylearn.tree._nodes import Trees
from sprylearn.tree._prediction import LEAVES
from sprylearn.tree._pruning import compute_pruning_path, prune_trees, select_alpha_by_cv, truncate_tree
from sprylearn.tree._view import Tree

_CONSTRAINTS = GROWTH_CONSTRAINTS | {
    "splitter": rule.one_of("best", "random"),
    "ccp_alpha": rule.real(0) | rule.one_of("cv"),
    "cv": rule.integer(2)
    | rule.Rule(lambda value: hasattr(value, "get_n_splits"), "a splitter")
    | rule.instance_of(list, "a list of (train, test) rows"),
}


class DecisionTree(Cart):
    splitter: str
    ccp_alpha: Any
    cv: Any
    random_state: Seed
    max_features_: int
    ccp_alpha_: float

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree, and prune it by `ccp_alpha`.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None means equal weights.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        X = self._read_training_cells(X, self.categorical_features)
        return self._grow(X, *self._prepare_training_data(X, y, sample_weight))

    def _grow(self, X: Any, training: TrainingData, weights: np.ndarray | None) -> Self:
        n_samples = X.shape[0]
        settings = self._make_settings(count_weighted_rows(weights, n_samples), random_splits=self.splitter == "random")
        is_randomized = settings.random_splits or settings.max_features < self.n_features_in_
        seed = 0
        if isinstance(self.random_state, int | np.integer):
            seed = int(self.random_state)
        elif is_randomized or self.ccp_alpha == "cv":
            with make_random_state(self.random_state) as rng:
                seed = rng.randint(2**31 - 1)
        growth_seed = seed if is_randomized else 0  # otherwise it only breaks ties, and the tree should need no seed
        tree, alpha = training.grow(settings, weights, [growth_seed]), self.ccp_alpha
        if alpha == "cv":
            weights = np.ones(n_samples) if weights is None else weights
            folds = self._make_folds(X, training.targets, weights, seed)
            alpha = select_alpha_by_cv(tree, training, settings, X, self._schema.n_levels, weights, folds, growth_seed)
        self.max_features_, self.ccp_alpha_ = settings.max_features, float(alpha)
        self._set_trees(prune_trees(tree, alpha))
        return self

    def _path_parameters(self) -> tuple[str, ...]:
        # Random draws and best-first growth make a node's split depend on what grows below other nodes.
        is_nested = (self.splitter, self.max_features, self.max_leaf_nodes, self.ccp_alpha) == ("best", None, None, 0)
        return ("ccp_alpha", "max_depth") if is_nested and self.monotonic_cst is None else ("ccp_alpha",)

    def _fit_path(self, name: str, values: Sequence[Any], X: Any, y: Any, **fit_params: Any) -> Iterator[Self]:
        if name == "max_depth":
            self.max_depth = None if None in values else max(values)
            unpruned = self.fit(X, y, **fit_params)._trees
            yield from (self._copy_with_trees(truncate_tree(unpruned, depth), max_depth=depth) for depth in values)
            return
        unpruned = self._variant(ccp_alpha=0.0).fit(X, y, **fit_params)
        for alpha in values:
            if alpha == "cv":
                yield self._variant(ccp_alpha=alpha).fit(X, y, **fit_params)
            else:
                yield unpruned._copy_with_trees(
                    prune_trees(unpruned._trees, alpha), ccp_alpha=alpha, ccp_alpha_=float(alpha)
                )

    def _make_folds(self, X: Any, targets: np.ndarray, weights: np.ndarray, seed: int) -> Iterable[Any]:
        if hasattr(self.cv, "split"):
            return self.cv.split(X, targets[:, 0])
        if isinstance(self.cv, list):
            return [[np.arange(len(targets))[rows] for rows in fold] for fold in self.cv]
        # Round-robin assignment in target order stratifies the folds, for classes and for numbers.
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
        rows = rows[np.argsort(targets[rows, 0], kind="stable")]
        n_folds = min(self.cv, len(rows))
        return ((np.delete(rows, np.s_[fold::n_folds]), rows[fold::n_folds]) for fold in range(n_folds))

    def _init_from_ensemble(self, ensemble: Cart, tree: Trees, alpha: float) -> Self:
        """Set the fitted state of this estimator to one `tree` of `ensemble`."""
        shared = ("n_features_in_", "_schema", "_had_missing", "n_outputs_", "classes_", "n_classes_")
        self.__dict__.update((name, vars(ensemble)[name]) for name in shared if name in vars(ensemble))
        if not self._schema.is_all_numbers:
            self._copy_columns(ensemble)
        self.max_features_, self.ccp_alpha_ = self._resolve_max_features(), float(alpha)
        self._set_trees(tree)
        return self

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        check.require(len(self._tree_sizes) == 1, "there must be one tree")
        check.value("max_features_", rule.integer(1))
        check.value("ccp_alpha_", rule.real(0))

    @cached_property
    def _tree_view(self) -> Tree:
        return Tree(self._trees, self._schema, self._get_slot_offsets())

    @property
    def tree_(self) -> Tree:
        """The nodes, under the names of scikit-learn's `Tree`. Another model's `tree_` may be assigned."""
        return self._tree_view

    @tree_.setter
    def tree_(self, tree: Tree) -> None:
        self._require_fitted()
        has_same_columns = isinstance(tree, Tree) and tree._schema == self._schema
        if not (has_same_columns and np.array_equal(tree._slot_offsets, self._get_slot_offsets())):
            raise ValueError("tree_ must come from a sprylearn tree with the same columns, categories and class count.")
        self._set_trees(tree._nodes)

    def get_depth(self) -> int:
        """Return the depth of the tree.

        Returns
        -------
        depth : int
            The maximum number of splits between the root and a leaf.
        """
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves.

        Returns
        -------
        n_leaves : int
            The number of leaves.
        """
        return self.tree_.n_leaves

    def apply(self, X: Any) -> np.ndarray:
        """Return the leaf of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        leaves : ndarray of shape (n_samples,)
            Node indices into the arrays of `tree_`.
        """
        return self._predict_output(X, LEAVES).ravel()

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """Return the nodes that each sample visits.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        indicator : CSR matrix of shape (n_samples, n_nodes)
            It is 1 where a sample visits a node.
        """
        return self._trees.compute_paths(self._predict_output(X, LEAVES))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Grow an unpruned tree and compute its pruning path. This estimator is not modified.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None means equal weights.

        Returns
        -------
        path : Bunch
            `ccp_alphas` has the alpha of each pruning step, and `impurities` the total leaf impurity after it.
        """
        alphas, impurities = compute_pruning_path(clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._trees)
        return Bunch(ccp_alphas=alphas, impurities=impurities)


class DecisionTreeClassifier(CartClassifier, DecisionTree):
    """A classification tree with exact CART splits on numeric, categorical and date features, with missing values.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss"}, default="gini"
        The impurity measure. "log_loss" is an alias of "entropy".
    splitter : {"best", "random"}, default="best"
        "best" searches every threshold, and "random" draws one split for each feature.
    max_depth : int, default=None
        The maximum depth of a tree. None means no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of the samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float or {"sqrt", "log2"}, default=None
        The number of features, drawn at random, to search in each node. A float is a fraction. None means all.
    random_state : int or RandomState, default=None
        Used only with `max_features`, `splitter="random"` or `ccp_alpha="cv"`. Ties between features are broken
        in a fixed pseudorandom order.
    max_leaf_nodes : int, default=None
        Grow best first, up to this many leaves. None means no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, weighted by the node's fraction of the total weight.
    class_weight : dict, list of dicts or "balanced", default=None
        The weight of each class, with one dict for each output. "balanced" gives all classes the same total
        weight.
    ccp_alpha : float or "cv", default=0.0
        The cost of a leaf in cost-complexity pruning. "cv" selects the value with the lowest held-out Brier
        score.
    monotonic_cst : array-like of {-1, 0, 1} or dict by column name, default=None
        Whether the probability of the second of two classes must decrease (-1) or increase (1) with each
        feature.
    categorical_features : list of names or indices, boolean mask or "from_dtype", default=None
        Numeric columns to treat as categorical. Text, boolean and categorical dtypes always are.
    cv : int, splitter or list of (train, test) indices, default=10
        The folds for `ccp_alpha="cv"`. An integer gives shuffled, stratified folds.
    n_jobs : int, default=None
        The maximum number of threads. None means all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or list of ndarray
        The class labels, with one array for each output if there are several.
    n_classes_ : int or ndarray of shape (n_outputs,)
        The number of classes.
    n_outputs_ : int
        The number of outputs.
    tree_ : Tree
        The nodes, with the attribute names of scikit-learn's `Tree`.
    ccp_alpha_ : float
        The alpha with which the tree was pruned.
    max_features_ : int
        The resolved value of `max_features`.
    feature_importances_ : ndarray of shape (n_features,)
        The normalized total gain of the splits on each feature.
    is_categorical_ : ndarray of shape (n_features,) or None
        The mask of the categorical features, or None if there are none.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`. Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.tree import DecisionTreeClassifier
    >>> X = [[value] for value in range(40)]
    >>> y = ["low"] * 20 + ["high"] * 20
    >>> DecisionTreeClassifier().fit(X, y).predict([[3], [35]]).tolist()
    ['low', 'high']
    """

    _rules = _CONSTRAINTS | {"criterion": CLASSIFICATION_CRITERIA, "class_weight": CLASS_WEIGHTS}

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Seed = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float | str = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        cv: Any = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.cv = cv
        self.n_jobs = n_jobs


class DecisionTreeRegressor(CartRegressor, DecisionTree):
    """A regression tree with exact CART splits on numeric, categorical and date features, with missing values.

    Parameters
    ----------
    criterion : {"squared_error", "absolute_error", "poisson", "friedman_mse"}, default="squared_error"
        The loss. A leaf predicts its median under "absolute_error", and otherwise its mean. "friedman_mse" is
        an alias of "squared_error".
    splitter : {"best", "random"}, default="best"
        "best" searches every threshold, and "random" draws one split for each feature.
    max_depth : int, default=None
        The maximum depth of a tree. None means no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of the samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float or {"sqrt", "log2"}, default=None
        The number of features, drawn at random, to search in each node. A float is a fraction. None means all.
    random_state : int or RandomState, default=None
        Used only with `max_features`, `splitter="random"` or `ccp_alpha="cv"`. Ties between features are broken
        in a fixed pseudorandom order.
    max_leaf_nodes : int, default=None
        Grow best first, up to this many leaves. None means no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, weighted by the node's fraction of the total weight.
    ccp_alpha : float or "cv", default=0.0
        The cost of a leaf in cost-complexity pruning. "cv" selects the value with the lowest held-out
        `criterion`.
    monotonic_cst : array-like of {-1, 0, 1} or dict by column name, default=None
        Whether the prediction must decrease (-1) or increase (1) with each feature.
    categorical_features : list of names or indices, boolean mask or "from_dtype", default=None
        Numeric columns to treat as categorical. Text, boolean and categorical dtypes always are.
    cv : int, splitter or list of (train, test) indices, default=10
        The folds for `ccp_alpha="cv"`. An integer gives shuffled, stratified folds.
    n_jobs : int, default=None
        The maximum number of threads. None means all cores.

    Attributes
    ----------
    n_outputs_ : int
        The number of outputs.
    tree_ : Tree
        The nodes, with the attribute names of scikit-learn's `Tree`.
    ccp_alpha_ : float
        The alpha with which the tree was pruned.
    max_features_ : int
        The resolved value of `max_features`.
    feature_importances_ : ndarray of shape (n_features,)
        The normalized total gain of the splits on each feature.
    is_categorical_ : ndarray of shape (n_features,) or None
        The mask of the categorical features, or None if there are none.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`. Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.tree import DecisionTreeRegressor
    >>> X = [[value] for value in range(40)]
    >>> y = [1.0] * 20 + [5.0] * 20
    >>> DecisionTreeRegressor().fit(X, y).predict([[3], [35]]).round(2).tolist()
    [1.0, 5.0]
    """

    _rules = _CONSTRAINTS | {"criterion": REGRESSION_CRITERIA}

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Seed = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float | str = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        cv: Any = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.cv = cv
        self.n_jobs = n_jobs
