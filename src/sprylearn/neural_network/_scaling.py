"""Train a network on standardized features and targets, and report its weights in the units of the data."""

from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.stats.standardization import MAX_FLOAT32_OFFSET, compute_column_statistics, standardize_columns
from sprylearn._base.validation.arrays import Matrix
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.parameters import DICT

type Weights = tuple[list[np.ndarray], list[np.ndarray]]

# The initial weights, the learning rate and `tol` suit data within these bounds, which "auto" leaves unchanged.
_FEATURE_MAGNITUDE_RANGE = 0.02, 20
_TARGET_DEVIATION_RANGE = 1 / 3, 3
_MAX_TARGET_OFFSET = 2
_POISSON_MEAN_RANGE = 0.1, 10


class Scaling(NamedTuple):
    """The network reads (X - feature_origin) / feature_scale. Its last scores are scaled, and then shifted."""

    feature_origin: np.ndarray
    feature_scale: np.ndarray
    output_origin: np.ndarray  # under the Poisson loss, the logarithm of the unit of the target
    output_scale: np.ndarray

    @classmethod
    def validate_state(cls, check: StateCheck, name: str, feature_count: int, output_count: int) -> None:
        """Validate an attribute that holds `_asdict()`."""
        fields = check.value(name, DICT)
        check.require(fields.keys() == set(cls._fields), f"{name} has the wrong fields")
        for prefix, size in (("feature", feature_count), ("output", output_count)):
            check.numbers(fields[f"{prefix}_origin"], name, (size,))
            check.numbers(fields[f"{prefix}_scale"], name, (size,), low=5e-324)

    def choose_dtype(self, dtype: Any) -> Any:
        """Return `dtype`, or float64 if float32 weights in the units of the data would round the predictions."""
        origins = np.append(self.feature_origin, self.output_origin)
        scales = np.append(self.feature_scale, self.output_scale)
        is_resolved = (np.abs(origins) <= MAX_FLOAT32_OFFSET * scales) & (scales > 1e-20) & (scales < 1e20)
        return dtype if is_resolved.all() else np.float64

    def transform_features(self, X: Matrix) -> Matrix:
        if not self.feature_origin.any() and (self.feature_scale == 1).all():
            return X
        return standardize_columns(X, self.feature_origin, self.feature_scale).astype(X.dtype, copy=False)

    def transform_targets(self, y: np.ndarray, activation: str) -> np.ndarray:
        if activation == "identity":
            return (y - self.output_origin) / self.output_scale
        return y / np.exp(self.output_origin) if activation == "exp" else y

    def to_data_units(self, weights: Weights) -> Weights:
        coefs, intercepts = _cast_weights(weights, float)
        coefs[0] /= self.feature_scale[:, None]
        intercepts[0] -= np.einsum("i,ij->j", self.feature_origin, coefs[0])
        coefs[-1] *= self.output_scale
        intercepts[-1] = intercepts[-1] * self.output_scale + self.output_origin
        return _cast_weights((coefs, intercepts), weights[0][0].dtype)

    def to_standard_units(self, weights: Weights) -> Weights:
        coefs, intercepts = _cast_weights(weights, float)
        coefs[-1] /= self.output_scale
        intercepts[-1] = (intercepts[-1] - self.output_origin) / self.output_scale
        intercepts[0] += np.einsum("i,ij->j", self.feature_origin, coefs[0])
        coefs[0] *= self.feature_scale[:, None]
        return _cast_weights((coefs, intercepts), np.asarray(weights[0][0]).dtype)


def _cast_weights(weights: Weights, dtype: Any) -> Weights:
    return [np.array(layer, dtype) for layer in weights[0]], [np.array(layer, dtype) for layer in weights[1]]


def estimate_scaling(
    X: Matrix, y: np.ndarray, weights: np.ndarray | None, output_count: int, activation: str, always: bool, n_jobs: Any
) -> Scaling | None:
    """Return the scaling of the features and targets that need one, or `always` of both. None is the identity."""
    feature_origin, feature_scale = np.zeros(X.shape[1]), np.ones(X.shape[1])
    output_origin, output_scale = np.zeros(output_count), np.ones(output_count)

    mean, deviation = compute_column_statistics(X, weights, n_jobs)
    low, high = _FEATURE_MAGNITUDE_RANGE
    if always or np.maximum(np.abs(mean), deviation).max() > high or 0 < deviation.max() < low:
        # A column within one standard deviation of 0 may be mostly zeros, and centering would fill a sparse one.
        feature_origin = mean * (np.abs(mean) > deviation)
        feature_scale = np.where(deviation > 0, deviation, np.maximum(np.abs(mean), 1))

    if activation in ("identity", "exp"):
        mean, deviation = compute_column_statistics(y, weights, n_jobs)
        if activation == "exp":
            low, high = _POISSON_MEAN_RANGE
            np.log(mean, out=output_origin, where=(mean > 0) & (always | (mean < low) | (mean > high)))
        else:
            low, high = _TARGET_DEVIATION_RANGE
            is_scaled = always | (deviation < low) | (deviation > high) | (np.abs(mean) > _MAX_TARGET_OFFSET)
            output_origin, output_scale = mean * is_scaled, np.where(is_scaled & (deviation > 0), deviation, 1)

    is_identity = (
        not (feature_origin.any() or output_origin.any()) and (np.append(feature_scale, output_scale) == 1).all()
    )
    return None if is_identity else Scaling(feature_origin, feature_scale, output_origin, output_scale)
