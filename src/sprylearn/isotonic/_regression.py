"""`IsotonicRegression` and `isotonic_regression`."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, TransformerMixin

from sprylearn._base.estimator.model import Model, fitting
from sprylearn._base.stats.pava import fit_isotonic_blocks, fit_isotonic_thresholds, interpolate_curve, is_increasing
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_matrix, read_weights
from sprylearn._base.validation.columns import float_type
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn._base.validation.targets import read_targets

_BOUND = rule.NONE | rule.real(closed="both")
_LARGEST = 1e290  # so that sums of differences cannot overflow


def _validate_bounds(y_min: float | None, y_max: float | None) -> tuple[float, float]:
    low, high = -math.inf if y_min is None else y_min, math.inf if y_max is None else y_max
    if not low <= high:
        raise ValueError(f"y_min={y_min} must not exceed y_max={y_max}.")
    return low, high


def _read_column(X: Any, name: str, owner: Any = None) -> np.ndarray:
    X = X if hasattr(X, "shape") else np.asarray(X)
    if len(X.shape) < 2:
        X = np.reshape(X if isinstance(X, np.ndarray) else np.asarray(X), (-1, 1))
    X = read_matrix(X, name=name, owner=owner, limit=_LARGEST)
    if X.shape[1] != 1:
        raise ValueError(f"{name} must be a vector or have one column; got {X.shape[1]} columns.")
    return X[:, 0]


def isotonic_regression(
    y: Any,
    *,
    sample_weight: Any = None,
    y_min: float | None = None,
    y_max: float | None = None,
    increasing: bool = True,
) -> np.ndarray:
    """Return the monotone sequence that is nearest to `y` in weighted least squares.

    An item of weight 0 takes the value of the one before it.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The sequence.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. An integer weight counts as that many copies of the row.
    y_min : float, default=None
        A lower bound on the result.
    y_max : float, default=None
        An upper bound on the result.
    increasing : bool, default=True
        If False, the result is non-increasing.

    Returns
    -------
    y_fitted : ndarray of shape (n_samples,)
        The monotone sequence.
    """
    values = _read_column(y, "y")
    weights, dtype = read_weights(sample_weight, len(values)), values.dtype
    kept = None if weights is None or weights.all() else np.flatnonzero(weights)
    if kept is not None:
        values, weights, n = values[kept], np.asarray(weights)[kept], len(values)
    means, sizes = fit_isotonic_blocks(values.astype(float, copy=False), weights, None, increasing)
    fitted = means.clip(*_validate_bounds(y_min, y_max)).astype(dtype, copy=False).repeat(sizes)
    return fitted if kept is None else fitted.repeat(np.diff(kept[1:], prepend=0, append=n))


class IsotonicRegression(RegressorMixin, TransformerMixin, Model):
    """The monotone function of one variable with the least squared error. It is linear between the fitted points.

    Parameters
    ----------
    y_min, y_max : float, default=None
        Bounds on the predictions.
    increasing : bool or "auto", default=True
        "auto" follows the sign of Spearman's correlation.
    out_of_bounds : {"nan", "clip", "raise"}, default="nan"
        What a value beyond the fitted range gets: NaN, the nearest fitted value, or an error.

    Attributes
    ----------
    X_thresholds_, y_thresholds_ : arrays of shape (n_thresholds,)
        The corners of the function.
    X_min_, X_max_ : float
    f_ : callable
        The function.
    increasing_ : bool

    Examples
    --------
    >>> from sprylearn.isotonic import IsotonicRegression
    >>> IsotonicRegression().fit([1, 2, 3], [1, 3, 2]).predict([1, 2, 3]).tolist()
    [1.0, 2.5, 2.5]
    """

    _rules = {
        "y_min": _BOUND,
        "y_max": _BOUND,
        "increasing": rule.BOOLEAN | rule.one_of("auto"),
        "out_of_bounds": rule.one_of("nan", "clip", "raise"),
    }

    X_thresholds_: np.ndarray
    y_thresholds_: np.ndarray

    def __init__(
        self,
        *,
        y_min: float | None = None,
        y_max: float | None = None,
        increasing: bool | str = True,
        out_of_bounds: str = "nan",
    ) -> None:
        self.y_min = y_min
        self.y_max = y_max
        self.increasing = increasing
        self.out_of_bounds = out_of_bounds

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array, tags.input_tags.two_d_array = True, False
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "X_thresholds_" in vars(self)

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the monotone function.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, 1)
            Values of the one feature.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        column = _read_column(X, "X", self)
        x, targets = column.astype(float, copy=False), _read_column(read_targets(y, len(column), self), "y")
        weights = read_weights(sample_weight, len(x))
        if weights is not None and not weights.all():
            x, targets, weights = (array[weights > 0] for array in (x, targets, weights))
        self.increasing_ = is_increasing(x, targets, weights) if self.increasing == "auto" else bool(self.increasing)
        thresholds = fit_isotonic_thresholds(
            x, targets, weights, self.increasing_, *_validate_bounds(self.y_min, self.y_max)
        )
        target_dtype = np.promote_types(column.dtype, float_type(np.asarray(y).dtype))
        self.X_thresholds_, self.y_thresholds_ = thresholds[0].astype(column.dtype), thresholds[1].astype(target_dtype)
        return self

    def _check_state(self, check: StateCheck) -> None:
        xs = check.array("X_thresholds_", (None,), FLOATS)
        check.require(len(xs) and (xs[1:] > xs[:-1]).all(), "X_thresholds_ must rise")
        check.array("y_thresholds_", xs.shape, FLOATS)
        check.value("increasing_", rule.BOOLEAN)

    @property
    def X_min_(self) -> float:
        return self.X_thresholds_[0]

    @property
    def X_max_(self) -> float:
        return self.X_thresholds_[-1]

    @property
    def f_(self) -> Any:
        self._require_fitted()
        return self.predict

    def predict(self, T: Any) -> np.ndarray:
        """Evaluate the fitted function.

        Parameters
        ----------
        T : array-like of shape (n_samples,) or (n_samples, 1)
            Values of the one feature.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Linear interpolation between the thresholds.
        """
        self._require_fitted()
        x, xs = _read_column(T, "T", self), self.X_thresholds_
        values = interpolate_curve(xs, self.y_thresholds_, x)
        if self.out_of_bounds != "clip" and (x.min() < xs[0] or x.max() > xs[-1]):
            outside = (x < xs[0]) | (x > xs[-1])
            if self.out_of_bounds == "raise":
                raise ValueError(f"{x[outside][0]} is outside the fitted range, from {xs[0]} to {xs[-1]}.")
            values[outside] = np.nan
        return values.astype(self.y_thresholds_.dtype, copy=False)

    def transform(self, T: Any) -> np.ndarray:
        """Evaluate the fitted function as a feature.

        Parameters
        ----------
        T : array-like of shape (n_samples,) or (n_samples, 1)
            Values of the one feature.

        Returns
        -------
        values : ndarray of shape (n_samples,)
            The result of `predict`, in the dtype of the training `X`.
        """
        return self.predict(T).astype(self.X_thresholds_.dtype, copy=False)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the name of the output column.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        names : ndarray of shape (1,)
            One name.
        """
        self._require_fitted()
        return np.array(["isotonicregression0"], object)
