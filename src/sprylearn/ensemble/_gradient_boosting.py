"""`HistGradientBoostingClassifier` and `HistGradientBoostingRegressor`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import RegressorMixin

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.runtime.randomness import Seed
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.targets import read_labels, read_targets, weigh_classes
from sprylearn.ensemble._boosting_model import BOOSTING_CONSTRAINTS, Boosting
from sprylearn.tree._cart import check_target_magnitude

_REGRESSION_LOSSES = rule.one_of("squared_error", "absolute_error", "quantile", "poisson", "gamma")
_SIGNS = np.array([-1.0, 1.0])


class HistGradientBoostingClassifier(Classifier, Boosting):
    """Histogram-based gradient boosting on numeric, categorical and date features, with missing values.

    Parameters
    ----------
    loss : {"log_loss"}, default="log_loss"
        The binomial or multinomial negative log-likelihood.
    learning_rate : float, default=0.1
        The factor by which each tree's values are shrunk.
    max_iter : int, default=100
        Each iteration grows one tree or, for more than two classes, one for each class.
    max_leaf_nodes : int or None, default=31
        The maximum number of leaves of a tree. None means no limit.
    max_depth : int, default=None
        The maximum depth of a tree. None means no limit.
    min_samples_leaf : int or "auto", default="auto"
        The minimum number of samples in a leaf. "auto" is 20, or less for a table of fewer than 40 rows and for
        a short table of counts in `sample_weight`.
    l2_regularization : float or "auto", default="auto"
        The L2 penalty on the leaf values. "auto" is 0, except for the trees of a rare class or of a Poisson
        target that is nearly always 0.
    max_features : float, default=1.0
        The fraction of the columns, drawn at random, to try in each node.
    max_bins : int, default=255
        The maximum number of bins of a feature, excluding the bin for missing values. A categorical feature
        with more levels is binned in groups of this size.
    categorical_features : list of names or positions, boolean mask or "from_dtype", default="from_dtype"
        Columns of numbers to treat as categories. Text, booleans and categorical dtypes always are.
    monotonic_cst : array-like of {-1, 0, 1} or dict by column name, default=None
        Whether the probability of the second of two classes must decrease (-1) or increase (1) with each
        feature.
    interaction_cst : {"pairwise", "no_interactions"} or list of lists of positions, default=None
        The groups of columns that may interact. The columns that no group has form one more.
    warm_start : bool, default=False
        Keep the fitted trees, and add iterations up to `max_iter`.
    early_stopping : "auto" or bool, default="auto"
        Whether to stop once the score no longer improves. "auto" stops early with more than 10,000 rows, or if
        `fit` is given `X_val`.
    scoring : str, callable or None, default="loss"
        The score that early stopping monitors. None is the model's own `score`.
    validation_fraction : float, int or None, default=0.1
        The rows to hold out for early stopping. None scores the training rows.
    n_iter_no_change : int, default=10
        The number of iterations without an improvement after which early stopping ends the fit.
    tol : float or "auto", default="auto"
        Stop when none of the last `n_iter_no_change` scores beats the one before them by more than this. "auto"
        is 1e-7 times the improvement since the first score, which does not depend on the unit of y.
    verbose : int, default=0
        Show a progress bar.
    random_state : int or RandomState, default=None
        Seeds the validation split and the feature draws.
    class_weight : dict or "balanced", default=None
        The weight of each class. "balanced" gives all classes the same total weight.
    n_jobs : int, default=None
        The maximum number of threads. None means all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_iter_ : int
        The number of iterations that were run.
    n_trees_per_iteration_ : int
        The number of classes if there are more than two, and otherwise 1.
    do_early_stopping_ : bool
        Whether early stopping was enabled.
    train_score_ : ndarray of shape (n_iter_ + 1,)
        The training score before the first iteration and after each. It is empty without early stopping.
    validation_score_ : ndarray of shape (n_iter_ + 1,)
        The same scores on the validation set. It is empty if there is none.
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
    >>> from sprylearn.ensemble import HistGradientBoostingClassifier
    >>> X = [[value] for value in range(40)]
    >>> y = ["low"] * 20 + ["high"] * 20
    >>> HistGradientBoostingClassifier().fit(X, y).predict([[3], [35]]).tolist()
    ['low', 'high']
    """

    _rules = BOOSTING_CONSTRAINTS | {"loss": rule.one_of("log_loss"), "class_weight": rule.CLASS_WEIGHT}

    class_weight: Any
    classes_: np.ndarray

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        l2_regularization: float | str = "auto",
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float | str = "auto",
        verbose: int = 0,
        random_state: Seed = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.loss = loss
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.max_features = max_features
        self.max_bins = max_bins
        self.categorical_features = categorical_features
        self.monotonic_cst = monotonic_cst
        self.interaction_cst = interaction_cst
        self.warm_start = warm_start
        self.early_stopping = early_stopping
        self.scoring = scoring
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    def _validate_targets(
        self, y: Any, weights: np.ndarray | None, n_samples: int, is_first_fit: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        classes, codes = read_labels(y, n_samples, self)
        if is_first_fit:
            self.classes_ = classes
            self.n_trees_per_iteration_, self._loss_name = _select_tree_count_and_loss(len(classes))
        else:
            class_indices = {label: code for code, label in enumerate(self.classes_.tolist())}
            if unseen := [label for label in classes.tolist() if label not in class_indices]:
                raise ValueError(
                    f"y has the previously unseen labels {unseen}, but the classes are {list(class_indices)}."
                )
            codes = np.array([class_indices[label] for label in classes.tolist()])[codes]
        factors = weigh_classes(self.class_weight, self.classes_, codes, weights)[codes]
        return codes, factors if weights is None else np.asarray(read_weights(factors * weights, n_samples))

    def _decode_targets(self, targets: np.ndarray) -> np.ndarray:
        return self.classes_[targets]

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        expected = _select_tree_count_and_loss(check.labels(check.take("classes_")))
        check.require((self._n_slots, check.take("_loss_name")) == expected, "the trees do not match the classes")

    def _compute_labels(self, raw: np.ndarray) -> np.ndarray:
        if self._n_slots > 1:
            return self.classes_[raw.argmax(axis=1)]
        return self.classes_.take((raw[:, 0] > 0).view(np.uint8), mode="clip")

    def _compute_probabilities(self, raw: np.ndarray) -> np.ndarray:
        return expit(raw * _SIGNS) if len(self.classes_) == 2 else softmax(raw, axis=1)

    def _compute_decisions(self, raw: np.ndarray) -> np.ndarray:
        return raw if self._n_slots > 1 else raw[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each sample.

        Parameters
        ----------
        X : {array-like, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The class labels. Ties go to the first class.
        """
        return self._compute_labels(self._raw_predict(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the class probabilities.

        Parameters
        ----------
        X : {array-like, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._compute_probabilities(self._raw_predict(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the decision scores.

        Parameters
        ----------
        X : {array-like, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The log odds of the second of two classes, or a score for each class.
        """
        return self._compute_decisions(self._raw_predict(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the result of `predict` after each iteration.

        Parameters
        ----------
        X : {array-like, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Yields
        ------
        y : ndarray of shape (n_samples,)
            The class labels. Ties go to the first class.
        """
        return map(self._compute_labels, self._staged_raw_predict(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the result of `predict_proba` after each iteration.

        Parameters
        ----------
        X : {array-like, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Yields
        ------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return map(self._compute_probabilities, self._staged_raw_predict(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the result of `decision_function` after each iteration.

        Parameters
        ----------
        X : {array-like, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Yields
        ------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The log odds of the second of two classes, or a score for each class.
        """
        return map(self._compute_decisions, self._staged_raw_predict(X))


def _select_tree_count_and_loss(n_classes: int) -> tuple[int, str]:
    return (n_classes, "multinomial") if n_classes > 2 else (1, "binomial")


class HistGradientBoostingRegressor(RegressorMixin, Boosting):
    """Histogram-based gradient boosting for regression on numeric, categorical and date features, with missing values.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "quantile", "poisson", "gamma"}, default="squared_error"
        "poisson" and "gamma" model the logarithm of the mean.
    quantile : float, default=None
        Which quantile the "quantile" loss estimates.
    learning_rate : float, default=0.1
        The factor by which each tree's values are shrunk.
    max_iter : int, default=100
        The maximum number of iterations, each of which grows one tree.
    max_leaf_nodes : int or None, default=31
        The maximum number of leaves of a tree. None means no limit.
    max_depth : int, default=None
        The maximum depth of a tree. None means no limit.
    min_samples_leaf : int or "auto", default="auto"
        The minimum number of samples in a leaf. "auto" is 20, or less for a table of fewer than 40 rows and for
        a short table of counts in `sample_weight`.
    l2_regularization : float or "auto", default="auto"
        The L2 penalty on the leaf values. "auto" is 0, except for the trees of a rare class or of a Poisson
        target that is nearly always 0.
    max_features : float, default=1.0
        The fraction of the columns, drawn at random, to try in each node.
    max_bins : int, default=255
        The maximum number of bins of a feature, excluding the bin for missing values. A categorical feature
        with more levels is binned in groups of this size.
    categorical_features : list of names or positions, boolean mask or "from_dtype", default="from_dtype"
        Columns of numbers to treat as categories. Text, booleans and categorical dtypes always are.
    monotonic_cst : array-like of {-1, 0, 1} or dict by column name, default=None
        Whether the prediction must decrease (-1) or increase (1) with each feature.
    interaction_cst : {"pairwise", "no_interactions"} or list of lists of positions, default=None
        The groups of columns that may interact. The columns that no group has form one more.
    warm_start : bool, default=False
        Keep the fitted trees, and add iterations up to `max_iter`.
    early_stopping : "auto" or bool, default="auto"
        Whether to stop once the score no longer improves. "auto" stops early with more than 10,000 rows, or if
        `fit` is given `X_val`.
    scoring : str, callable or None, default="loss"
        The score that early stopping monitors. None is the model's own `score`.
    validation_fraction : float, int or None, default=0.1
        The rows to hold out for early stopping. None scores the training rows.
    n_iter_no_change : int, default=10
        The number of iterations without an improvement after which early stopping ends the fit.
    tol : float or "auto", default="auto"
        Stop when none of the last `n_iter_no_change` scores beats the one before them by more than this. "auto"
        is 1e-7 times the improvement since the first score, which does not depend on the unit of y.
    verbose : int, default=0
        Show a progress bar.
    random_state : int or RandomState, default=None
        Seeds the validation split and the feature draws.
    n_jobs : int, default=None
        The maximum number of threads. None means all cores.

    Attributes
    ----------
    n_iter_ : int
        The number of iterations that were run.
    n_trees_per_iteration_ : int
        The number of classes if there are more than two, and otherwise 1.
    do_early_stopping_ : bool
        Whether early stopping was enabled.
    train_score_ : ndarray of shape (n_iter_ + 1,)
        The training score before the first iteration and after each. It is empty without early stopping.
    validation_score_ : ndarray of shape (n_iter_ + 1,)
        The same scores on the validation set. It is empty if there is none.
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
    >>> from sprylearn.ensemble import HistGradientBoostingRegressor
    >>> X = [[value] for value in range(40)]
    >>> y = [1.0] * 20 + [5.0] * 20
    >>> HistGradientBoostingRegressor().fit(X, y).predict([[3], [35]]).round(2).tolist()
    [1.0, 5.0]
    """

    _rules = BOOSTING_CONSTRAINTS | {"loss": _REGRESSION_LOSSES, "quantile": rule.NONE | rule.real(0, 1, "neither")}

    loss: str
    quantile: Any

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        l2_regularization: float | str = "auto",
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float | str = "auto",
        verbose: int = 0,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.loss = loss
        self.quantile = quantile
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.max_features = max_features
        self.max_bins = max_bins
        self.categorical_features = categorical_features
        self.monotonic_cst = monotonic_cst
        self.interaction_cst = interaction_cst
        self.warm_start = warm_start
        self.early_stopping = early_stopping
        self.scoring = scoring
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _validate_targets(
        self, y: Any, weights: np.ndarray | None, n_samples: int, is_first_fit: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        targets = read_targets(y, n_samples, self)
        check_target_magnitude(targets)
        if not is_first_fit and self.loss != self._loss_name:
            raise ValueError(
                f"warm_start=True requires loss={self._loss_name!r}, as in the previous fit; got loss={self.loss!r}."
            )
        self.n_trees_per_iteration_, self._loss_name = 1, self.loss
        if self.loss == "gamma" and targets.min() <= 0:
            raise ValueError(f"loss='gamma' requires y > 0; the minimum of y is {targets.min()}.")
        if self.loss == "poisson" and (targets.min() < 0 or (is_first_fit and targets.max() == 0)):
            raise ValueError(
                f"loss='poisson' requires y >= 0 and not all 0; y is in [{targets.min()}, {targets.max()}]."
            )
        return targets, np.ones(n_samples) if weights is None else weights

    def _get_leaf_quantile(self) -> float:
        if self.loss == "quantile" and self.quantile is None:
            raise rule.ParameterError("loss='quantile' needs the parameter quantile, between 0 and 1.")
        return {"absolute_error": 0.5, "quantile": self.quantile}.get(self.loss, math.nan)

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        check.value("_loss_name", _REGRESSION_LOSSES)
        check.require(self._n_slots == 1, "there must be one tree for each iteration")

    def _apply_inverse_link(self, raw: np.ndarray) -> np.ndarray:
        return np.exp(raw[:, 0]) if self._loss_name in ("poisson", "gamma") else raw[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        """Predict the target of each sample.

        Parameters
        ----------
        X : {array-like, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predictions.
        """
        return self._apply_inverse_link(self._raw_predict(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the result of `predict` after each iteration.

        Parameters
        ----------
        X : {array-like, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Yields
        ------
        y : ndarray of shape (n_samples,)
            The predictions.
        """
        return map(self._apply_inverse_link, self._staged_raw_predict(X))
