"""The base classes of single trees and forests: growth limits, target validation and prediction."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.stats.level_support import get_frequencies, measure_level_support
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import SQUARABLE, Matrix, read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.targets import encode_training_labels, read_target_array, read_targets, weigh_classes
from sprylearn.tree._growth import MAX_SAMPLES, GrowthSettings, TrainingData, rank_columns
from sprylearn.tree._model import CATEGORICAL_FEATURES, TreeModel
from sprylearn.tree._nodes import compute_offsets, normalize_rows
from sprylearn.tree._prediction import ARGMAX, SUMS, predict_trees

_INTEGER_TYPES = (int, np.integer)


def make_fraction_constraint(closed: Any, high: float = 1) -> rule.Rule:
    """Return the constraint for a float above 0. An integer denotes a count, so it is rejected."""
    interval = rule.real(0.0, float(high), closed)
    return rule.Rule(
        lambda value: not isinstance(value, _INTEGER_TYPES) and interval.accepts(value), interval.description
    )


GROWTH_CONSTRAINTS = {
    "max_depth": rule.NONE | rule.integer(1),
    "min_samples_split": rule.integer(2) | make_fraction_constraint("right"),
    "min_samples_leaf": rule.integer(1) | make_fraction_constraint("neither"),
    "min_weight_fraction_leaf": rule.real(0, 0.5, "both"),
    "max_features": rule.NONE | rule.integer(1) | make_fraction_constraint("right") | rule.one_of("sqrt", "log2"),
    "max_leaf_nodes": rule.NONE | rule.integer(2),
    "min_impurity_decrease": rule.real(0),
    "ccp_alpha": rule.real(0),
    "monotonic_cst": rule.NONE | rule.ARRAY_LIKE | rule.DICT,
    "categorical_features": CATEGORICAL_FEATURES,
    "random_state": rule.RANDOM_STATE,
    "n_jobs": rule.N_JOBS,
}
CLASSIFICATION_CRITERIA = rule.one_of("gini", "entropy", "log_loss")
REGRESSION_CRITERIA = rule.one_of("squared_error", "absolute_error", "poisson", "friedman_mse")
CLASS_WEIGHTS = rule.CLASS_WEIGHT | rule.Rule(
    lambda value: isinstance(value, list) and all(isinstance(item, dict) for item in value), "a list of dicts"
)
_CRITERION_ALIASES = {"log_loss": "entropy", "friedman_mse": "squared_error"}


class Cart(MultiOutputMixin, TreeModel):
    """The mean of one or more CART trees."""

    _private_state = {"_had_missing"}

    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_features: Any
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    monotonic_cst: Any
    n_outputs_: int
    _tree_sizes: np.ndarray

    def _validate_targets(
        self, y: Any, weights: np.ndarray | None, n_samples: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the targets for `TrainingData` and the final sample weights, and set the target attributes."""
        raise NotImplementedError

    def _get_slot_offsets(self) -> np.ndarray:
        """Return the index of each output's first slot in a node's value, followed by the slot count."""
        raise NotImplementedError

    def _check_targets(self, check: StateCheck) -> None:
        raise NotImplementedError

    @property
    def _n_slots(self) -> int:
        return int(self._get_slot_offsets()[-1])

    def _prepare_training_data(self, X: Matrix, y: Any, sample_weight: Any) -> tuple[TrainingData, np.ndarray | None]:
        if sparse.issparse(y):
            raise rule.ParameterError("y must be dense; got a sparse matrix. Pass y.toarray().")
        sample_weight = read_weights(sample_weight, X.shape[0])
        targets, weights = self._validate_targets(y, sample_weight, X.shape[0])
        frequencies = get_frequencies(sample_weight, weights)
        support = measure_level_support(X, self._schema.n_levels, targets, frequencies)
        columns = rank_columns(X, self._schema.n_levels, self.n_jobs)
        self._had_missing = columns.has_missing()
        return TrainingData(columns, targets, self._n_slots, support, self.n_jobs), weights

    def _make_settings(
        self, n_rows: int, shuffle_features: bool = False, random_splits: bool = False
    ) -> GrowthSettings:
        """Return the growth limits, with fractions resolved against the `n_rows` of positive weight."""

        def resolve_count(limit: float) -> int:
            return min(int(limit) if isinstance(limit, _INTEGER_TYPES) else math.ceil(limit * n_rows), MAX_SAMPLES + 1)

        if self.monotonic_cst is not None and self.n_outputs_ > 1:
            raise ValueError(f"monotonic_cst requires one output; y has {self.n_outputs_}. Set monotonic_cst=None.")
        if self.monotonic_cst is not None and self._n_slots > 2:
            raise ValueError(
                f"monotonic_cst requires at most 2 classes; y has {self._n_slots}. Set monotonic_cst=None."
            )
        monotonic_cst, min_samples_leaf = (
            self._validate_monotonic_cst(self.monotonic_cst),
            resolve_count(self.min_samples_leaf),
        )
        return GrowthSettings(
            _CRITERION_ALIASES.get(self.criterion, self.criterion),
            self._resolve_max_features(),
            resolve_count(self.max_depth or MAX_SAMPLES),
            resolve_count(self.max_leaf_nodes or 0),
            max(resolve_count(self.min_samples_split), 2 * min_samples_leaf),
            min_samples_leaf,
            float(self.min_weight_fraction_leaf),
            float(self.min_impurity_decrease),
            monotonic_cst if monotonic_cst is not None and monotonic_cst.any() else None,
            shuffle_features,
            random_splits,
        )

    def _resolve_max_features(self) -> int:
        n_features, requested = self.n_features_in_, self.max_features
        if isinstance(requested, str):
            return max(1, math.isqrt(n_features) if requested == "sqrt" else n_features.bit_length() - 1)
        if requested is None or isinstance(requested, _INTEGER_TYPES):
            return min(int(requested or n_features), n_features)
        return max(1, int(requested * n_features))

    def _check_state(self, check: StateCheck) -> None:
        check.array("_had_missing", (self._check_columns(check),), (np.bool_,))
        check.value("n_outputs_", rule.integer(1, 2**28))
        self._check_targets(check)
        self._check_trees(check)

    def _predict_output(self, X: Any, output_kind: int) -> np.ndarray:
        X = self._read_cells(X)
        return predict_trees(self._predictor, X, output_kind, len(self._tree_sizes), self.n_jobs)

    @property
    def feature_importances_(self) -> np.ndarray:
        """The normalized impurity decrease of each feature, averaged over the trees."""
        return normalize_rows(normalize_rows(self._trees.compute_impurity_decreases(self.n_features_in_)).sum(axis=0))


class CartClassifier(Classifier, Cart):
    class_weight: Any
    classes_: Any
    n_classes_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _get_classes_per_output(self) -> list[np.ndarray]:
        return [self.classes_] if self.n_outputs_ == 1 else self.classes_

    def _get_slot_offsets(self) -> np.ndarray:
        return compute_offsets(np.array([len(classes) for classes in self._get_classes_per_output()]))

    def _get_class_weights(self) -> list[Any]:
        """The `class_weight` of each output."""
        class_weight = self.class_weight
        if isinstance(class_weight, dict) and self.n_outputs_ > 1:
            raise ValueError(
                f"class_weight is one dict, but y has {self.n_outputs_} outputs. "
                "Pass one dict for each output in a list, or 'balanced'."
            )
        if isinstance(class_weight, list) and len(class_weight) != self.n_outputs_:
            raise ValueError(
                f"class_weight has {len(class_weight)} items, but y has {self.n_outputs_} outputs. "
                "Pass one dict for each output."
            )
        return class_weight if isinstance(class_weight, list) else [class_weight] * self.n_outputs_

    def _validate_targets(
        self, y: Any, weights: np.ndarray | None, n_samples: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        labels = read_target_array(y, n_samples, self, multi_output=True).reshape(n_samples, -1)
        classes, codes = zip(*map(encode_training_labels, labels.T), strict=True)
        self.n_outputs_ = len(classes)
        self.classes_ = classes[0] if len(classes) == 1 else list(classes)
        self.n_classes_ = len(classes[0]) if len(classes) == 1 else np.diff(self._get_slot_offsets())
        sample_weight = weights
        for class_weight, output_classes, output_codes in zip(self._get_class_weights(), classes, codes, strict=True):
            if class_weight is not None:
                factors = weigh_classes(class_weight, output_classes, output_codes, sample_weight)[output_codes]
                weights = read_weights(factors if weights is None else weights * factors, n_samples)
        return (np.column_stack(codes) + self._get_slot_offsets()[:-1]).astype(np.int32), weights

    def _check_targets(self, check: StateCheck) -> None:
        classes = check.take("classes_")
        is_per_output = self.n_outputs_ == 1 or (isinstance(classes, list) and len(classes) == self.n_outputs_)
        check.require(is_per_output, "classes_ must have an array for each output")
        counts = [check.labels(output_classes) for output_classes in self._get_classes_per_output()]
        check.require(np.ravel(check.take("n_classes_")).tolist() == counts, "n_classes_ does not match classes_")

    def _split_by_output(self, probabilities: np.ndarray) -> list[np.ndarray]:
        return [probabilities[:, start:stop] for start, stop in pairwise(self._get_slot_offsets())]

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The class labels. Ties go to the first class.
        """
        if vars(self).get("n_outputs_") == 1:
            return self.classes_[self._predict_output(X, ARGMAX)]
        pairs = zip(self.predict_proba(X), self.classes_, strict=True)
        return np.column_stack([classes[probabilities.argmax(axis=1)] for probabilities, classes in pairs])

    def predict_proba(self, X: Any) -> Any:
        """Predict the weighted class fractions in each sample's leaf, averaged over the trees.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes) or list of ndarray
            In the order of `classes_`. Several outputs give a list.
        """
        probabilities = self._predict_output(X, SUMS)
        return probabilities if self.n_outputs_ == 1 else self._split_by_output(probabilities)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes) or list of ndarray
            In the order of `classes_`. Several outputs give a list.
        """
        with np.errstate(divide="ignore"):
            log_probabilities = np.log(self._predict_output(X, SUMS))
        return log_probabilities if self.n_outputs_ == 1 else self._split_by_output(log_probabilities)


class CartRegressor(RegressorMixin, Cart):
    def _get_slot_offsets(self) -> np.ndarray:
        return np.arange(self.n_outputs_ + 1)

    def _validate_targets(
        self, y: Any, weights: np.ndarray | None, n_samples: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        targets = read_targets(y, n_samples, self, multi_output=True).reshape(n_samples, -1)
        self.n_outputs_ = targets.shape[1]
        check_target_magnitude(targets)
        if self.criterion == "poisson":
            if targets.min() < 0:
                raise ValueError(f"criterion='poisson' requires y >= 0; the minimum of y is {targets.min()}.")
            if not (targets if weights is None else targets[weights > 0]).any(axis=0).all():
                raise ValueError("criterion='poisson' requires a positive y of positive weight in each output.")
        return targets, weights

    def _check_targets(self, check: StateCheck) -> None:
        counts = check.array("_tree_value_counts", (None,), (np.int32,), self.n_outputs_, self.n_outputs_)
        check.require(len(counts), "there are no nodes")

    def predict(self, X: Any) -> np.ndarray:
        """Predict the value of each sample's leaf, averaged over the trees.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The predictions.
        """
        values = self._predict_output(X, SUMS)
        return values.ravel() if self.n_outputs_ == 1 else values


def check_target_magnitude(targets: np.ndarray) -> None:
    if np.abs(targets).max() > SQUARABLE:
        raise ValueError(f"Input y has values beyond {SQUARABLE:.0e}, whose squares would overflow. Rescale it.")


def count_weighted_rows(weights: np.ndarray | None, n_samples: int) -> int:
    return n_samples if weights is None else int(np.count_nonzero(weights))
