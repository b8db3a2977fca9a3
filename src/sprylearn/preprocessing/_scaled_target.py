"""`ScaledTargetRegressor`."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, clone

from sprylearn._base.estimator.meta_estimator import ESTIMATOR, Wrapper
from sprylearn._base.estimator.model import fitting
from sprylearn._base.estimator.routing import route_sample_weight
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.scaling import column_scaling
from sprylearn._base.validation.targets import read_targets


class ScaledTargetRegressor(RegressorMixin, Wrapper):
    """Fit a regressor to the standardised target, and predict in the target's own units.

    The estimator's parameters, such as the `epsilon` of `SVR`, are then in standard deviations of the target.

    Parameters
    ----------
    estimator : regressor, default=None
        None is `SVR()`.

    Attributes
    ----------
    estimator_ : regressor
    offset_, scale_ : float
        The mean and the standard deviation of the target.

    Examples
    --------
    >>> from sprylearn.linear_model import LinearRegression
    >>> from sprylearn.preprocessing import ScaledTargetRegressor
    >>> ScaledTargetRegressor(LinearRegression()).fit([[0], [1]], [1000, 3000]).predict([[2]]).round().tolist()
    [5000.0]
    """

    _rules = {"estimator": ESTIMATOR}

    def __init__(self, estimator: Any = None) -> None:
        self.estimator = estimator

    def _default_estimator(self) -> Any:
        from sprylearn.svm import SVR

        return SVR()

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the estimator to the standardized target.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        targets = read_targets(y, self._count_rows(X), self)
        weights, model = read_weights(sample_weight, len(targets)), clone(self._template())
        kept = slice(None) if weights is None else weights > 0
        offset, scale = column_scaling(targets[kept, None], "standard", None if weights is None else weights[kept])
        self.offset_, self.scale_ = offset.item(), scale.item()
        self.estimator_ = model.fit(X, (targets - self.offset_) / self.scale_, **route_sample_weight(model, weights))
        self._copy_inner_columns(model)
        return self

    def _check_state(self, check: StateCheck) -> None:
        self._check_inner(check, check.take("estimator_"))
        check.value("offset_", rule.real(closed="neither"))
        check.value("scale_", rule.real(0, closed="neither"))

    def predict(self, X: Any) -> np.ndarray:
        """Predict in the units of the target.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The predictions.
        """
        self._require_fitted()
        return self.estimator_.predict(X) * np.float64(self.scale_) + self.offset_
