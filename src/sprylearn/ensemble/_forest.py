"""`RandomForestClassifier` and `RandomForestRegressor`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d

from sprylearn._base.estimator.model import fitting, updating
from sprylearn._base.runtime.map_reduce import Copies
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import Matrix, read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._kernels.tree import tree_builder
from sprylearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sprylearn.tree._cart import (
    CLASS_WEIGHTS,
    CLASSIFICATION_CRITERIA,
    GROWTH_CONSTRAINTS,
    REGRESSION_CRITERIA,
    Cart,
    CartClassifier,
    CartRegressor,
    count_weighted_rows,
    make_fraction_constraint,
)
from sprylearn.tree._growth import MAX_SAMPLES, Bootstrap, compute_scale
from sprylearn.tree._nodes import STATE_NAMES, Trees, compute_offsets
from sprylearn.tree._prediction import LEAVES, SUMS, predict_trees
from sprylearn.tree._pruning import prune_trees

_CONSTRAINTS = GROWTH_CONSTRAINTS | {
    "n_estimators": rule.integer(1, 2**31 - 1),
    "bootstrap": rule.BOOLEAN,
    "oob_score": rule.BOOLEAN | rule.CALLABLE,
    "verbose": rule.VERBOSE,
    "warm_start": rule.BOOLEAN,
    "max_samples": rule.NONE | rule.integer(1) | make_fraction_constraint("neither", math.inf),
}


class Forest(Cart):
    _private_state = {"_seeds", "_n_samples", "_n_samples_bootstrap", "_running_weights"}
    _tree_class: ClassVar[Any]
    _oob_name: ClassVar[str]

    n_estimators: int
    bootstrap: bool
    oob_score: Any
    verbose: int
    warm_start: bool
    max_samples: float | None
    ccp_alpha: float
    random_state: Seed
    _seeds: np.ndarray

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. With `warm_start`, add them to the fitted ones.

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
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        return (self._fit_warm_start if is_warm_start else self._fit_from_scratch)(X, y, sample_weight)

    @fitting
    def _fit_from_scratch(self, X: Any, y: Any, sample_weight: Any) -> Self:
        return self._add_trees(X, y, sample_weight)

    @updating
    def _fit_warm_start(self, X: Any, y: Any, sample_weight: Any) -> Self:
        if self.n_estimators < len(self._seeds):
            raise ValueError(
                f"warm_start=True cannot remove trees: n_estimators={self.n_estimators} is below the "
                f"{len(self._seeds)} fitted trees."
            )
        if self.n_estimators == len(self._seeds):
            warn_caller(f"warm_start=True added no tree: the forest has n_estimators={self.n_estimators} already.")
        return self._add_trees(X, y, sample_weight)

    def _add_trees(self, X: Any, y: Any, sample_weight: Any) -> Self:
        previous_trees = [self._trees] if self.__sklearn_is_fitted__() else []
        old_seeds = self._seeds if previous_trees else np.empty(0, np.int64)
        with make_random_state(self.random_state) as rng:
            seeds = rng.randint(2**31 - 1, size=self.n_estimators, dtype=np.int64)[len(old_seeds) :]
        if isinstance(X, Copies):
            seed_partitions = np.array_split(seeds, max(min(X.count, len(seeds)), 1))
            parts, attributes = zip(
                *X.run(_grow_on_worker, self._get_state_without_trees(), own=seed_partitions), strict=True
            )
            self.__dict__.update(attributes[0])
        else:
            X, targets, weights, trees = self._grow(X, y, sample_weight, seeds)
            parts = (trees,)
        if len(seeds):
            self._set_trees(
                parts[0] if len(parts) == 1 and not previous_trees else Trees.join([*previous_trees, *parts])
            )
            self._seeds = np.append(old_seeds, seeds)
            self._clear_oob()
        if self.oob_score and "oob_score_" not in vars(self):
            if isinstance(X, Copies):
                self.__dict__.update(X.run(_score_on_worker, own=[self])[0])
            else:
                self._score_out_of_bag(X, targets, weights)
        return self

    def _grow(self, X: Any, y: Any, sample_weight: Any, seeds: np.ndarray) -> tuple[Matrix, np.ndarray, Any, Any]:
        """Return the validated X, targets and weights, and one tree for each seed. Set all other fitted attributes."""
        previous_signature = _get_target_signature(self) if self.__sklearn_is_fitted__() else None
        X = (
            self._read_training_cells(X, self.categorical_features)
            if previous_signature is None
            else self._read_cells(X)
        )
        if not sparse.issparse(y) and getattr(y, "shape", ())[1:] == (1,):
            y = column_or_1d(y, warn=True)
        training, weights = self._prepare_training_data(X, y, sample_weight)
        if previous_signature not in (None, _get_target_signature(self)):
            raise ValueError("With warm_start, y must have the classes and outputs of the first fit.")
        n_samples, trees = X.shape[0], None
        settings = self._make_settings(count_weighted_rows(weights, n_samples), shuffle_features=True)
        bootstrap = self._make_bootstrap(weights, n_samples)
        if len(seeds):
            with progress_bar(self.verbose, type(self).__name__, len(seeds), " trees") as progress:
                trees = prune_trees(training.grow(settings, weights, seeds, bootstrap, progress), self.ccp_alpha)
            self._n_samples, self._n_samples_bootstrap, self._running_weights = n_samples, *bootstrap[:2]
        return X, training.targets, weights, trees

    def _get_state_without_trees(self) -> tuple[type, dict[str, Any]]:
        """The class and the state, without any trees."""
        return type(self), {name: value for name, value in self.__getstate__().items() if name not in STATE_NAMES}

    def _path_parameters(self) -> tuple[str, ...]:
        return () if self.oob_score else ("n_estimators",)

    def _fit_path(self, name: str, values: Sequence[Any], X: Any, y: Any, **fit_params: Any) -> Iterator[Self]:
        self.n_estimators = max(values)
        trees = self.fit(X, y, **fit_params)._trees
        return (
            self._copy_with_trees(trees.take_first(count), n_estimators=count, _seeds=self._seeds[:count])
            for count in values
        )

    def _make_bootstrap(self, weights: np.ndarray | None, n_samples: int) -> Bootstrap:
        """Rows are drawn in proportion to their weights."""
        if not self.bootstrap:
            if self.max_samples is not None:
                raise ValueError(
                    f"max_samples={self.max_samples} requires bootstrap=True. Set that, or max_samples=None."
                )
            if self.oob_score:
                raise ValueError("oob_score requires bootstrap=True. Set that, or oob_score=False.")
            return Bootstrap()
        n_draws = count_weighted_rows(weights, n_samples) if self.max_samples is None else self.max_samples
        if not isinstance(n_draws, int | np.integer):
            n_draws = max(n_draws * (n_samples if weights is None else weights.sum()), 1)
            if n_draws < min(max(10, n_samples ** (1 / 3)), n_samples):
                warn_caller(
                    f"max_samples={self.max_samples} times the total sample weight is only {int(n_draws)} draws for "
                    "each tree. Pass max_samples as an integer."
                )
        if n_draws > MAX_SAMPLES:
            raise ValueError(f"max_samples asks for {n_draws:.3g} draws, but a tree may make at most {MAX_SAMPLES:,}.")
        cumulative_weights = None if weights is None else np.cumsum(weights / compute_scale(weights.max()))
        return Bootstrap(int(n_draws), cumulative_weights, getattr(self, "class_weight", None) == "balanced_subsample")

    def _draw_bootstrap_rows(self, seed: int) -> np.ndarray:
        if not self._n_samples_bootstrap:
            return np.arange(self._n_samples, dtype=np.int32)
        return tree_builder.draw_bootstrap_rows(seed, self._n_samples, self._n_samples_bootstrap, self._running_weights)

    def _clear_oob(self) -> None:
        for name in ("oob_score_", self._oob_name):
            self.__dict__.pop(name, None)

    def _score_out_of_bag(self, X: Matrix, targets: np.ndarray, weights: np.ndarray | None) -> None:
        n_samples = X.shape[0]
        if n_samples != self._n_samples:
            raise ValueError("Out-of-bag scores need the rows that the trees were grown on.")
        in_bag_bits, oob_counts = np.empty((len(self._seeds), -(-n_samples // 8)), np.uint8), np.zeros(n_samples)
        for bits, seed in zip(in_bag_bits, self._seeds.tolist(), strict=True):
            in_bag = np.zeros(n_samples, bool)
            in_bag[self._draw_bootstrap_rows(seed)] = True
            bits[:] = np.packbits(in_bag, bitorder="little")
            oob_counts += ~in_bag
        means = (
            predict_trees(self._predictor, X, SUMS, 1, self.n_jobs, in_bag_bits) / np.maximum(oob_counts, 1)[:, None]
        )
        if not oob_counts.all():
            warn_caller(
                f"{np.sum(oob_counts == 0)} rows are in every tree's bootstrap sample, so they have no OOB "
                "prediction and are excluded from oob_score_. Increase n_estimators."
            )
        scored = (oob_counts > 0) if weights is None else (oob_counts > 0) & (weights > 0)
        y_true, y_pred = self._store_oob_predictions(targets, means)
        score = self.oob_score if callable(self.oob_score) else self._compute_default_score
        self.oob_score_ = float(score(y_true[scored], y_pred[scored])) if scored.any() else math.nan

    def _store_oob_predictions(self, targets: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Keep the out-of-bag predictions, and return the two arguments of a score."""
        raise NotImplementedError

    @staticmethod
    def _compute_default_score(y_true: np.ndarray, y_pred: np.ndarray) -> float:
        raise NotImplementedError

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        check.array("_seeds", self._tree_sizes.shape, (np.int64,), 0, 2**32 - 1)
        n_samples = check.value("_n_samples", rule.integer(1, MAX_SAMPLES))
        check.value("_n_samples_bootstrap", rule.integer(0, MAX_SAMPLES))
        if check.take("_running_weights") is not None:
            check.array("_running_weights", (n_samples,), low=0)
        if check.has("oob_score_"):
            check.value("oob_score_", rule.instance_of(float, "a float"))
            check.array(self._oob_name, (n_samples, *[None] * (np.ndim(check.take(self._oob_name)) - 1)))

    def _make_tree(self, seed: int | None) -> Any:
        names = self._tree_class._rules.keys() & self._rules.keys() - {"class_weight"}
        return self._tree_class(**{name: getattr(self, name) for name in names} | {"random_state": seed})

    @property
    def estimator(self) -> Any:
        """An unfitted tree with the forest's parameters."""
        return self._make_tree(None)

    @property
    def estimator_(self) -> Any:
        """An unfitted tree with the parameters of the fitted forest."""
        self._require_fitted()
        return self.estimator

    @cached_property
    def _members(self) -> tuple[Any, ...]:
        pairs = zip(self._trees.split_trees(), self._seeds.tolist(), strict=True)
        return tuple(self._make_tree(seed)._init_from_ensemble(self, tree, self.ccp_alpha) for tree, seed in pairs)

    @property
    def estimators_(self) -> tuple[Any, ...]:
        """The trees. Assign to it to drop some, or to add those of a forest with the same columns and classes."""
        return self._members

    @estimators_.setter
    def estimators_(self, trees: Iterable[Any]) -> None:
        self._require_fitted()
        trees = list(trees)
        signature = self._schema, _get_target_signature(self)
        if not trees or not all(
            isinstance(tree, self._tree_class) and (tree._schema, _get_target_signature(tree)) == signature
            for tree in trees
        ):
            raise ValueError("estimators_ must be fitted trees with the forest's columns, categories and classes.")
        self._set_trees(Trees.join([tree._trees for tree in trees]))
        seeds = (tree.random_state if isinstance(tree.random_state, int) else 0 for tree in trees)
        self._seeds = np.fromiter(seeds, np.int64)
        self._clear_oob()

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew."""
        self._require_fitted()
        return [self._draw_bootstrap_rows(seed) for seed in self._seeds.tolist()]

    def __len__(self) -> int:
        return len(self._trees.sizes)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def apply(self, X: Any) -> np.ndarray:
        """Return the leaf of each sample in each tree.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        leaves : ndarray of shape (n_samples, n_estimators)
            Node indices within each tree.
        """
        return self._predict_output(X, LEAVES)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """Return the nodes that each sample visits in all trees.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        indicator : CSR matrix of shape (n_samples, n_nodes)
            It is 1 where a sample visits a node.
        n_nodes_ptr : ndarray of shape (n_estimators + 1,)
            The offsets of each tree's columns in `indicator`.
        """
        return self._trees.compute_paths(self.apply(X)), compute_offsets(self._tree_sizes)


def _grow_on_worker(
    X: Any, y: Any, sample_weight: Any, class_and_state: tuple[Any, dict[str, Any]], seeds: np.ndarray
) -> tuple[Trees | None, dict[str, Any]]:
    """Some of a forest's trees, and the attributes that growing them set."""
    cls, state = class_and_state
    forest = object.__new__(cls)
    vars(forest).update(state)
    trees = forest._grow(X, y, sample_weight, seeds)[-1]
    return trees, {name: value for name, value in forest.__getstate__().items() if name not in cls._rules}


def _score_on_worker(X: Any, y: Any, sample_weight: Any, forest: Forest) -> dict[str, Any]:
    X = forest._read_cells(X)
    forest._score_out_of_bag(X, *forest._validate_targets(y, read_weights(sample_weight, X.shape[0]), X.shape[0]))
    return {name: getattr(forest, name) for name in ("oob_score_", forest._oob_name)}


def _get_target_signature(model: Cart) -> Any:
    return (
        [classes.tolist() for classes in model._get_classes_per_output()]
        if isinstance(model, CartClassifier)
        else model._n_slots
    )


class RandomForestClassifier(CartClassifier, Forest):
    """A random forest of exact CART trees on numeric, categorical and date features, with missing values.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"gini", "entropy", "log_loss"}, default="gini"
        The impurity measure. "log_loss" is an alias of "entropy".
    max_depth : int, default=None
        The maximum depth of a tree. None means no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of the samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        The number of features, drawn at random, to search in each node. A float is a fraction. None means all,
        which gives bagged trees.
    max_leaf_nodes : int, default=None
        Grow best first, up to this many leaves. None means no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, weighted by the node's fraction of the total weight.
    bootstrap : bool, default=True
        Grow each tree on samples drawn with replacement, in proportion to their weights.
    oob_score : bool or callable, default=False
        Score each sample with the trees that did not draw it, by accuracy or by `oob_score(y_true, y_pred)`.
    n_jobs : int, default=None
        The maximum number of threads. None means all cores.
    random_state : int or RandomState, default=None
        Seeds the bootstrap samples and the feature draws.
    verbose : int, default=0
        Show a progress bar.
    warm_start : bool, default=False
        Keep the fitted trees, and add more up to `n_estimators`.
    class_weight : dict, list of dicts, "balanced" or "balanced_subsample", default=None
        The weight of each class, with one dict for each output. "balanced" gives all classes the same total
        weight, and "balanced_subsample" does so within each bootstrap sample.
    ccp_alpha : float, default=0.0
        The cost of a leaf in the cost-complexity pruning of each tree.
    max_samples : int or float, default=None
        The size of a bootstrap sample. A float is a fraction of the total weight. None means the number of
        samples of positive weight.
    monotonic_cst : array-like of {-1, 0, 1} or dict by column name, default=None
        Whether the probability of the second of two classes must decrease (-1) or increase (1) with each
        feature.
    categorical_features : list of names or indices, boolean mask or "from_dtype", default=None
        Numeric columns to treat as categorical. Text, boolean and categorical dtypes always are.

    Attributes
    ----------
    estimators_ : tuple of decision trees
        The fitted trees.
    estimators_samples_ : list of ndarray
        The sample indices that each tree drew.
    classes_ : ndarray of shape (n_classes,) or list of ndarray
        The class labels, with one array for each output if there are several.
    n_classes_ : int or ndarray of shape (n_outputs,)
        The number of classes.
    n_outputs_ : int
        The number of outputs.
    oob_score_ : float
        The out-of-bag score. Only with `oob_score`.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes) or (n_samples, n_classes, n_outputs)
        The out-of-bag probabilities, or zeros for a sample that every tree drew. Only with `oob_score`.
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
    >>> from sprylearn.ensemble import RandomForestClassifier
    >>> X = [[value] for value in range(40)]
    >>> y = ["low"] * 20 + ["high"] * 20
    >>> RandomForestClassifier(10, random_state=0).fit(X, y).predict([[3], [35]]).tolist()
    ['low', 'high']
    """

    _rules = _CONSTRAINTS | {
        "criterion": CLASSIFICATION_CRITERIA,
        "class_weight": CLASS_WEIGHTS | rule.one_of("balanced_subsample"),
    }
    _tree_class = DecisionTreeClassifier
    _oob_name = "oob_decision_function_"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features

    def _get_class_weights(self) -> list[Any]:
        if self.class_weight == "balanced_subsample":
            return [None if self.bootstrap else "balanced"] * self.n_outputs_
        return super()._get_class_weights()

    def _store_oob_predictions(self, targets: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = self._split_by_output(means)
        probabilities = np.zeros((len(means), np.max(self.n_classes_), len(parts)))
        for output, part in enumerate(parts):
            probabilities[:, : part.shape[1], output] = part
        labels = np.concatenate(self._get_classes_per_output())
        y_true, y_pred = labels[targets], labels[probabilities.argmax(axis=1) + self._get_slot_offsets()[:-1]]
        self.oob_decision_function_ = probabilities if len(parts) > 1 else means
        return (y_true, y_pred) if len(parts) > 1 else (y_true[:, 0], y_pred[:, 0])

    @staticmethod
    def _compute_default_score(y_true: np.ndarray, y_pred: np.ndarray) -> float:
        return (y_true == y_pred).reshape(len(y_true), -1).all(axis=1).mean()


class RandomForestRegressor(CartRegressor, Forest):
    """A random forest of exact regression trees on numeric, categorical and date features, with missing values.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"squared_error", "absolute_error", "poisson", "friedman_mse"}, default="squared_error"
        The loss. A leaf predicts its median under "absolute_error", and otherwise its mean. "friedman_mse" is
        an alias of "squared_error".
    max_depth : int, default=None
        The maximum depth of a tree. None means no limit.
    min_samples_split : int or float, default=2
        The minimum number of samples in a node that is split. A float is a fraction of the samples.
    min_samples_leaf : int or float, default=1
        The minimum number of samples in a leaf. A float is a fraction of the samples.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        The number of features, drawn at random, to search in each node. A float is a fraction. None means all,
        which gives bagged trees.
    max_leaf_nodes : int, default=None
        Grow best first, up to this many leaves. None means no limit.
    min_impurity_decrease : float, default=0.0
        The minimum impurity decrease of a split, weighted by the node's fraction of the total weight.
    bootstrap : bool, default=True
        Grow each tree on samples drawn with replacement, in proportion to their weights.
    oob_score : bool or callable, default=False
        Score each sample with the trees that did not draw it, by R² or by `oob_score(y_true, y_pred)`.
    n_jobs : int, default=None
        The maximum number of threads. None means all cores.
    random_state : int or RandomState, default=None
        Seeds the bootstrap samples and the feature draws.
    verbose : int, default=0
        Show a progress bar.
    warm_start : bool, default=False
        Keep the fitted trees, and add more up to `n_estimators`.
    ccp_alpha : float, default=0.0
        The cost of a leaf in the cost-complexity pruning of each tree.
    max_samples : int or float, default=None
        The size of a bootstrap sample. A float is a fraction of the total weight. None means the number of
        samples of positive weight.
    monotonic_cst : array-like of {-1, 0, 1} or dict by column name, default=None
        Whether the prediction must decrease (-1) or increase (1) with each feature.
    categorical_features : list of names or indices, boolean mask or "from_dtype", default=None
        Numeric columns to treat as categorical. Text, boolean and categorical dtypes always are.

    Attributes
    ----------
    estimators_ : tuple of decision trees
        The fitted trees.
    estimators_samples_ : list of ndarray
        The sample indices that each tree drew.
    n_outputs_ : int
        The number of outputs.
    oob_score_ : float
        The out-of-bag score. Only with `oob_score`.
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The out-of-bag predictions. Only with `oob_score`.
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
    >>> from sprylearn.ensemble import RandomForestRegressor
    >>> X = [[value] for value in range(40)]
    >>> y = [1.0] * 20 + [5.0] * 20
    >>> RandomForestRegressor(10, random_state=0).fit(X, y).predict([[3], [35]]).round(2).tolist()
    [1.0, 5.0]
    """

    _rules = _CONSTRAINTS | {"criterion": REGRESSION_CRITERIA}
    _tree_class = DecisionTreeRegressor
    _oob_name = "oob_prediction_"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features

    def _store_oob_predictions(self, targets: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.oob_prediction_ = means if self.n_outputs_ > 1 else means[:, 0]
        return targets.reshape(self.oob_prediction_.shape), self.oob_prediction_

    @staticmethod
    def _compute_default_score(y_true: np.ndarray, y_pred: np.ndarray) -> float:
        errors, variances = np.square(y_true - y_pred).sum(axis=0), np.square(y_true - y_true.mean(axis=0)).sum(axis=0)
        return np.mean(np.where(variances > 0, 1 - errors / np.where(variances > 0, variances, 1), errors == 0))
