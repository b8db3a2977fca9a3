"""`AdaBoostClassifier`: SAMME, after Zhu, Zou, Rosset and Hastie, "Multi-class AdaBoost" (2009)."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.meta_estimator import takes_categories
from sprylearn._base.estimator.model import Model, fitting
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.tables import as_table
from sprylearn._base.validation.targets import read_labels
from sprylearn.tree import DecisionTreeClassifier
from sprylearn.tree._nodes import Trees, normalize_rows
from sprylearn.tree._prediction import ARGMAX, SUMS, Predictor, predict_trees
from sprylearn.tree._pruning import find_majority_classes

# Fits an estimator to the rows under these weights and this seed, and returns it with its class for each row.
type WeakLearnerFit = Callable[[np.ndarray, int], tuple[Any, np.ndarray]]

_MIN_WEIGHT_FACTOR = 2.0**-52  # relative to the largest factor, so that no weight underflows


class AdaBoostClassifier(Classifier, MetaEstimatorMixin, Model):
    """A weighted vote of classifiers, each fitted with more weight on the rows misclassified so far.

    Parameters
    ----------
    estimator : classifier whose `fit` takes `sample_weight`, default=None
        None is `DecisionTreeClassifier(max_depth=1)`. sprylearn's trees take raw tables, and share one ranking
        of the columns. Any other estimator gets `X` as it is given.
    n_estimators : int, default=50
        The maximum number of rounds. Boosting ends at a perfect fit, or at one that is no better than chance.
    learning_rate : float, default=1.0
        The factor by which each estimator's weight is shrunk.
    random_state : int or RandomState, default=None
        Seeds each round's estimator.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    estimators_ : tuple of classifiers
        The fitted estimators.
    estimator_weights_ : ndarray of shape (n_estimators,)
        The weight of each estimator's vote, or 0 for a round that was not run.
    estimator_errors_ : ndarray of shape (n_estimators,)
        The weighted error of each estimator, or 1 for a round that was not run.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_classes_ : int
        The number of classes.
    feature_importances_ : ndarray of shape (n_features,)
        The weighted mean of the estimators' importances.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`. Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.ensemble import AdaBoostClassifier
    >>> X = [[value] for value in range(40)]
    >>> y = ["low"] * 20 + ["high"] * 20
    >>> AdaBoostClassifier().fit(X, y).predict([[3], [35]]).tolist()
    ['low', 'high']
    """

    _rules = {
        "estimator": rule.NONE
        | rule.Rule(lambda value: hasattr(value, "fit") and hasattr(value, "predict"), "a classifier"),
        "n_estimators": rule.integer(1),
        "learning_rate": rule.real(0, 1e100, "right"),
        "random_state": rule.RANDOM_STATE,
        "verbose": rule.VERBOSE,
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = get_tags(self._get_base_estimator()).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags

    def _takes_categories(self) -> bool:
        return takes_categories(self._get_base_estimator())

    def _get_base_estimator(self) -> Any:
        return DecisionTreeClassifier(max_depth=1) if self.estimator is None else self.estimator

    @property
    def estimator_(self) -> Any:
        """The unfitted base estimator."""
        self._require_fitted()
        return self._get_base_estimator()

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the boosted estimators. `X` may be any input that `estimator` accepts.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None means equal weights.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        base_estimator = self._get_base_estimator()
        if not has_fit_parameter(base_estimator, "sample_weight"):
            raise ValueError(
                f"estimator={type(base_estimator).__name__}() has no sample_weight parameter in fit, "
                "which boosting requires."
            )
        prepare = self._prepare_trees if type(base_estimator) is DecisionTreeClassifier else self._prepare_generic
        fit_weak_learner, codes = prepare(base_estimator, X, y, sample_weight)
        self.n_classes_ = len(self.classes_)
        initial_weights = read_weights(sample_weight, len(codes))
        self._run_boosting(
            fit_weak_learner,
            codes,
            np.ones(len(codes)) if initial_weights is None else initial_weights / initial_weights.max(),
        )
        return self

    def _path_parameters(self) -> tuple[str, ...]:
        return ("n_estimators",)

    def _fit_path(self, name: str, values: Sequence[Any], X: Any, y: Any, **fit_params: Any) -> Iterator[Self]:
        self.n_estimators = max(values)
        self.fit(X, y, **fit_params)
        for count in values:
            rounds = {
                name: getattr(self, name)[:count] for name in ("estimators_", "estimator_weights_", "estimator_errors_")
            }
            yield self._variant(n_estimators=count, _layouts={}, **rounds)

    def _prepare_trees(
        self, base_estimator: Any, X: Any, y: Any, sample_weight: Any
    ) -> tuple[WeakLearnerFit, np.ndarray]:
        base = clone(base_estimator)
        base._check_parameters()
        cells = base._read_training_cells(X, base.categorical_features)
        self.classes_, codes = read_labels(y, cells.shape[0], self)
        labels = self.classes_[codes]
        training, _ = base._prepare_training_data(cells, labels, sample_weight)
        self._schema = base._schema
        self._copy_columns(base)

        def fit_weak_learner(weights: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
            tree = base._variant(random_state=seed)
            if tree.class_weight is not None:
                weights = np.asarray(tree._validate_targets(labels, weights, len(labels))[1])
            tree._grow(cells, training, weights)
            predictor = Predictor(tree._trees, self._schema.n_levels, self.n_classes_)
            return tree, predict_trees(predictor, cells, ARGMAX, 1, tree.n_jobs)

        return fit_weak_learner, codes

    def _prepare_generic(
        self, base_estimator: Any, X: Any, y: Any, sample_weight: Any
    ) -> tuple[WeakLearnerFit, np.ndarray]:
        X = X.tocsr() if sparse.issparse(X) and X.format != "csc" else X  # once, and not in every round
        shape = X.shape if hasattr(X, "shape") else np.shape(np.asarray(X, object))
        self.classes_, codes = read_labels(y, shape[0], self)
        self._record_columns(shape[1] if len(shape) > 1 else 1, as_table(X))
        labels = self.classes_[codes]
        seeded = [name for name in clone(base_estimator).get_params() if name.rpartition("__")[2] == "random_state"]

        def fit_weak_learner(weights: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
            estimator = clone(base_estimator).set_params(**dict.fromkeys(seeded, seed))
            estimator.fit(X, labels, sample_weight=weights)
            return estimator, self._predict_codes(estimator, X)

        return fit_weak_learner, codes

    def _predict_codes(self, estimator: Any, X: Any) -> np.ndarray:
        predicted = np.ravel(estimator.predict(X))
        codes = np.searchsorted(self.classes_, predicted).clip(max=len(self.classes_) - 1)
        if (self.classes_[codes] != predicted).any():
            raise ValueError(f"estimator must be a classifier, but {type(estimator).__name__} predicts other values.")
        return codes

    def _run_boosting(self, fit_weak_learner: WeakLearnerFit, codes: np.ndarray, initial_weights: np.ndarray) -> None:
        """Run SAMME. A row's weight is its initial weight times a factor of at most 1, so that it cannot overflow."""
        self.estimator_weights_, self.estimator_errors_ = np.zeros(self.n_estimators), np.ones(self.n_estimators)
        factors, estimators, n_classes = (initial_weights > 0).astype(float), [], self.n_classes_
        with (
            make_random_state(self.random_state) as rng,
            progress_bar(self.verbose, "AdaBoostClassifier", self.n_estimators, " rounds") as progress,
        ):
            for iteration in range(self.n_estimators):
                weights = initial_weights * factors
                weights /= weights.sum()
                estimator, predicted = fit_weak_learner(weights, int(rng.randint(2**31 - 1)))
                is_misclassified = predicted != codes
                error = float((weights * is_misclassified).sum())
                if error > 0 and error >= (1 - 1 / n_classes) * (1 - 1e-12):
                    break
                estimator_weight = (
                    self.learning_rate * (math.log1p(-error) - math.log(error) + math.log(n_classes - 1))
                    if error
                    else 1.0
                )
                estimators.append(estimator)
                self.estimator_weights_[iteration], self.estimator_errors_[iteration] = estimator_weight, error
                progress.update()
                if not error:
                    break
                factors *= np.array([math.exp(-estimator_weight), 1]).take(is_misclassified.view(np.uint8)) * (
                    initial_weights > 0
                )
                factors = np.maximum(factors / factors.max(), _MIN_WEIGHT_FACTOR)
        if not estimators:
            raise ValueError(
                f"The first fit of estimator has a weighted error of {error:.3g}, which is no better than chance. "
                "Use a more flexible estimator."
            )
        self.estimators_ = tuple(estimators)

    def _check_state(self, check: StateCheck) -> None:
        n_features, n_classes = check.columns(), check.labels(check.take("classes_"))
        check.value("n_classes_", rule.integer(n_classes, n_classes))
        rounds = len(check.array("estimator_weights_", (None,), low=0))
        check.array("estimator_errors_", (rounds,), low=0, high=1)
        estimators = check.value("estimators_", rule.instance_of(tuple, "a tuple") | rule.instance_of(list, "a list"))
        check.require(0 < len(estimators) <= rounds and self.estimator_weights_[0] > 0, "an estimator has no weight")
        for estimator in estimators:
            check.require(hasattr(estimator, "predict"), "estimators_ must be classifiers")
            if "_schema" in vars(self):
                is_compatible = (
                    type(estimator) is DecisionTreeClassifier and vars(estimator).get("_schema") == self._schema
                )
                check.require(
                    is_compatible and (estimator.n_features_in_, estimator._n_slots) == (n_features, n_classes),
                    "a tree has other features or classes than the ensemble",
                )

    def _get_estimator_weights(self) -> np.ndarray:
        return self.estimator_weights_[: len(self.estimators_)]

    def _get_vote_predictor(self) -> Predictor:
        """All trees as one model, whose leaves add their tree's weight to their class."""
        key = [tree._state_token for tree in self.estimators_], self._get_estimator_weights().tobytes()
        cached = self._layouts.get("vote_predictor")
        if not cached or cached[0] != key:
            trees = Trees.join([tree._trees for tree in self.estimators_])
            voting = trees._replace(
                value_counts=np.ones(len(trees.right), np.int32),
                value_slots=find_majority_classes(trees, self.n_classes_).astype(np.int32),
                value_amounts=self._get_estimator_weights().repeat(trees.sizes),
            )
            cached = self._layouts["vote_predictor"] = key, Predictor(voting, self._schema.n_levels, self.n_classes_)
        return cached[1]

    def _iter_staged_votes(self, X: Any) -> Iterator[np.ndarray]:
        """Each class's fraction of the vote after each round."""
        self._require_fitted()
        classes, estimator_weights = np.arange(self.n_classes_), self._get_estimator_weights()
        votes = (
            estimator_weight * (self._predict_codes(estimator, X)[:, None] == classes)
            for estimator, estimator_weight in zip(self.estimators_, estimator_weights, strict=True)
        )
        return (
            total / total_weight
            for total, total_weight in zip(accumulate(votes), np.cumsum(estimator_weights), strict=True)
        )

    def _compute_votes(self, X: Any, output_kind: int = SUMS) -> np.ndarray:
        self._require_fitted()
        if "_schema" in vars(self):
            first = self.estimators_[0]
            return predict_trees(
                self._get_vote_predictor(),
                first._read_cells(X),
                output_kind,
                self._get_estimator_weights().cumsum()[-1],
                first.n_jobs,
            )
        for vote_fractions in self._iter_staged_votes(X):  # noqa: B007
            pass
        return vote_fractions if output_kind == SUMS else vote_fractions.argmax(axis=1)

    def _compute_margins(self, vote_fractions: np.ndarray) -> np.ndarray:
        """A vote counts 1 for its class, and -1 / (k - 1) for each other."""
        return (self.n_classes_ * vote_fractions - 1) / max(self.n_classes_ - 1, 1)

    def _compute_decisions(self, vote_fractions: np.ndarray) -> np.ndarray:
        return (
            2 * (vote_fractions[:, 1] - vote_fractions[:, 0])
            if self.n_classes_ == 2
            else self._compute_margins(vote_fractions)
        )

    def _compute_logits(self, vote_fractions: np.ndarray) -> np.ndarray:
        return self._compute_margins(vote_fractions) / max(self.n_classes_ - 1, 1)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The class labels. Ties go to the first class.
        """
        codes = self._compute_votes(X, ARGMAX)
        return self.classes_[codes]

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the decision scores.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The margin of the second of two classes, or a score for each class.
        """
        return self._compute_decisions(self._compute_votes(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the softmax of the margins, as in scikit-learn. It ranks well, but is not calibrated.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return softmax(self._compute_logits(self._compute_votes(X)), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return log_softmax(self._compute_logits(self._compute_votes(X)), axis=1)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the result of `predict` after each iteration.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Yields
        ------
        y : ndarray of shape (n_samples,)
            The class labels. Ties go to the first class.
        """
        return (self.classes_[vote_fractions.argmax(axis=1)] for vote_fractions in self._iter_staged_votes(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the result of `decision_function` after each iteration.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Yields
        ------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The margin of the second of two classes, or a score for each class.
        """
        return map(self._compute_decisions, self._iter_staged_votes(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the result of `predict_proba` after each iteration.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Yields
        ------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return (softmax(self._compute_logits(vote_fractions), axis=1) for vote_fractions in self._iter_staged_votes(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield the accuracy after each round.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None means equal weights.

        Yields
        ------
        accuracy : float
            The weighted fraction of correct predictions.
        """
        return (float(np.average(labels == np.ravel(y), weights=sample_weight)) for labels in self.staged_predict(X))

    @property
    def feature_importances_(self) -> np.ndarray:
        """The estimators' importances, averaged by their weights."""
        self._require_fitted()
        return normalize_rows(self._get_estimator_weights()) @ np.array(
            [estimator.feature_importances_ for estimator in self.estimators_]
        )

    def __len__(self) -> int:
        return len(self.estimators_)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]
