"""`MinimumCostClassifier`, after Elkan, "The foundations of cost-sensitive learning" (2001)."""

from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from sklearn.base import clone

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.cross_validation import read_groups
from sprylearn._base.estimator.meta_estimator import ESTIMATOR, Wrapper
from sprylearn._base.estimator.model import fitting
from sprylearn._base.estimator.routing import fit_with_metadata
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.indexing import count_rows
from sprylearn.calibration._calibrated import CalibratedClassifierCV


class MinimumCostClassifier(Classifier, Wrapper):
    """Predict the class with the least expected cost under a classifier's probabilities.

    Parameters
    ----------
    estimator : classifier, default=None
        None is `LogisticRegression()`. One without `predict_proba` is put in a `CalibratedClassifierCV`, which
        also suits any whose probabilities are poor.
    cost_matrix : array of shape (n_classes, n_classes), pandas DataFrame or dict, default=None
        The cost of predicting class j (across) when the truth is class i (down), with the classes sorted. A
        DataFrame is read by its labels. A dict maps (truth, prediction) to a cost. What it leaves out, like all of
        None, costs 1 if it is wrong and 0 if it is right.

    Attributes
    ----------
    estimator_ : classifier
    classes_ : array of shape (n_classes,)
    cost_matrix_ : array of shape (n_classes, n_classes)
    n_features_in_, feature_names_in_
        Those of the estimator, if it has them.

    Examples
    --------
    >>> from sprylearn.calibration import MinimumCostClassifier
    >>> X, y = [[0], [1], [2], [3]], ["good", "good", "bad", "bad"]
    >>> MinimumCostClassifier(cost_matrix={("bad", "good"): 20}).fit(X, y).predict([[1]]).tolist()
    ['bad']
    """

    _rules = {"estimator": ESTIMATOR, "cost_matrix": rule.NONE | rule.DICT | rule.ARRAY_LIKE}
    __metadata_request__fit = {"groups": True}  # as a group splitter requests them

    def __init__(self, estimator: Any = None, cost_matrix: Any = None) -> None:
        self.estimator = estimator
        self.cost_matrix = cost_matrix

    def _default_estimator(self) -> Any:
        from sprylearn.linear_model import LogisticRegression

        return LogisticRegression()

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the estimator, which does not see the costs.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.
        groups : array-like of shape (n_samples,), default=None
            The group of each row. Every splitter keeps a group in one fold.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        model = clone(self._template())
        if not hasattr(model, "predict_proba"):
            model = CalibratedClassifierCV(model, ensemble=False)
        weights, groups = read_weights(sample_weight, count_rows(X)), read_groups(groups, count_rows(X))
        self.estimator_ = fit_with_metadata(model, X, y, weights, groups)
        self.classes_ = np.asarray(self.estimator_.classes_)
        self.cost_matrix_ = _read_costs(self.cost_matrix, self.classes_.tolist())
        self._copy_inner_columns(self.estimator_)
        return self

    def _check_state(self, check: StateCheck) -> None:
        self._check_inner(check, check.take("estimator_"))
        check.array("cost_matrix_", (check.labels(check.take("classes_")),) * 2)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the estimator's probabilities, which the costs do not change.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        self._require_fitted()
        return self.estimator_.predict_proba(X)

    def expected_costs(self, X: Any) -> np.ndarray:
        """Return the expected cost of predicting each class.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        costs : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return np.einsum("ik,kj->ij", self.predict_proba(X), self.cost_matrix_)

    def predict(self, X: Any) -> np.ndarray:
        """Return the class of least expected cost. A tie goes to the first.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        cheapest = self.expected_costs(X).argmin(axis=1)
        return self.classes_[cheapest]


def _read_costs(cost_matrix: Any, classes: list[Any]) -> np.ndarray:
    k = len(classes)
    if is_pandas_dataframe(cost_matrix):
        if missing_labels := [
            label for label in classes if label not in cost_matrix.index or label not in cost_matrix.columns
        ]:
            raise ValueError(
                f"cost_matrix needs a row and a column labelled with each class, but lacks {missing_labels}."
            )
        cost_matrix = cost_matrix.reindex(index=classes, columns=classes)  # loc would read boolean labels as a mask
    if cost_matrix is None or isinstance(cost_matrix, dict):
        costs = 1 - np.eye(k)
        for pair, cost in (cost_matrix or {}).items():
            if not (isinstance(pair, tuple) and len(pair) == 2 and all(label in classes for label in pair)):
                raise ValueError(f"cost_matrix has the key {pair!r}, which is no (truth, prediction) among {classes}.")
            costs[classes.index(pair[0]), classes.index(pair[1])] = cost
    else:
        costs = np.array(cost_matrix, float)
    if costs.shape != (k, k) or not np.isfinite(costs).all():
        raise ValueError(
            f"cost_matrix must be {k} x {k} finite numbers, for the classes {classes}. Got {cost_matrix!r}."
        )
    return costs
