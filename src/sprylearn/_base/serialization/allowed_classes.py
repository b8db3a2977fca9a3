"""The closed list of classes that a model file may name, and the state that each may hold."""

from functools import cache
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from sprylearn._base.estimator.model import Model
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn._base.validation.parameters import NONE, real
from sprylearn._catalog import public_estimators

_SCALER_ARRAYS = {
    StandardScaler: ("mean_", "var_", "scale_"),
    MinMaxScaler: ("min_", "scale_", "data_min_", "data_max_", "data_range_"),
}


@cache
def get_savable_classes() -> dict[str, type]:
    return public_estimators() | {
        f"sklearn.{cls.__name__}": cls for cls in (Pipeline, FrozenEstimator, *_SCALER_ARRAYS)
    }


def checked_state(estimator: Any) -> list[str]:
    """Check an estimator's parameters and fitted state, and return the names of that state."""
    check = StateCheck(estimator)
    if isinstance(estimator, Model):
        estimator._check_parameters()
        if estimator.__sklearn_is_fitted__():
            estimator._check_state(check)
    elif isinstance(estimator, Pipeline):
        for name, step in estimator.steps:
            usable = hasattr(step, "fit") or step is None or (isinstance(step, str) and step == "passthrough")
            check.require(isinstance(name, str) and usable, "each step must be a name and an estimator")
    elif "n_features_in_" in vars(estimator):
        _check_scaler(estimator, check)
    if check.has("_sklearn_output_config"):  # what `set_output` chose
        choices = [{"transform": kind} for kind in ("default", "pandas", "polars")]
        check.require(check.take("_sklearn_output_config") in choices, "the output container is unknown")
    return check.names


def _check_scaler(scaler: Any, check: StateCheck) -> None:
    width = check.columns()
    for name in _SCALER_ARRAYS[type(scaler)]:
        switched_off = isinstance(scaler, StandardScaler) and not scaler.with_std
        if not (switched_off and (name != "mean_" or not scaler.with_mean) and NONE.accepts(check.take(name))):
            check.array(name, (width,), FLOATS, allow_nan=True)
    seen = check.take("n_samples_seen_")
    if not real(0).accepts(seen):  # a count for each column, where some had missing values
        check.array("n_samples_seen_", (width,), (*FLOATS, seen.dtype.type if seen.dtype.kind == "i" else float), 0)
