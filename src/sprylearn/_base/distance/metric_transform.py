"""Reduce each metric to a transform of the rows followed by one of the few metrics that the kernels implement."""

import math
import sys
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from sprylearn._base.distance.metric_names import BOOLEAN_METRICS, POWERS, SCIPY_METRICS, TABLE_METRICS, MetricName
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation.arrays import SQUARABLE, Matrix, check_values
from sprylearn._base.validation.parameters import ParameterError
from sprylearn._base.validation.scaling import choose_working_unit, column_ranges, rescale_to_unit
from sprylearn._kernels.common.matrix_view import Metric
from sprylearn._kernels.distance import gower

SPARSE_METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine")
_EUCLIDEAN_AFTER_TRANSFORM = ("seuclidean", "mahalanobis", "haversine")
_SCALE_INVARIANT_METRICS = ("cosine", "correlation", "hamming")


class MetricTransform:
    """A canonical metric, with the parameters that it learns from the reference rows.

    If `kernel` is set, a distance is that metric's between transformed rows, passed through `convert_distances`.
    Otherwise it comes from `compute_distances`.
    """

    def __init__(
        self,
        name: MetricName,
        params: dict[str, Any],
        reference: Matrix,
        scaling: tuple[np.ndarray, np.ndarray] | None = None,
        is_categorical: np.ndarray | None = None,
        rescale_tiny: bool = True,
    ) -> None:
        self.name, self._params, self._scaling = name, params, scaling
        self.kernel: Metric | None = None
        self._origin: np.ndarray | float = 0.0
        self._factors: np.ndarray | None = None  # a vector, or for Mahalanobis a matrix
        self._divisor = self.unit = 1.0  # of the embedded rows, and of their distances
        self.check_sparse_support(reference)
        if name == "gower":
            categorical = np.zeros(reference.shape[1], bool) if is_categorical is None else is_categorical
            ranges = np.where(categorical, 1, column_ranges(reference)[1])
            self._gower_factors = np.divide(1, ranges, out=np.zeros(len(ranges)), where=ranges >= sys.float_info.min)
            self._gower_caps = np.where(categorical, 1, np.inf)
        elif name == "nan_euclidean":
            if is_categorical is not None and is_categorical.any():
                raise ValueError("The metric 'nan_euclidean' needs numbers. For categories, use metric='gower'.")
            self._gower_factors, self._gower_caps = np.ones(reference.shape[1]), np.full(reference.shape[1], np.inf)
        elif isinstance(name, str) and name not in (*SCIPY_METRICS, "precomputed"):
            self.kernel = Metric("euclidean" if name in _EUCLIDEAN_AFTER_TRANSFORM else name, params.get("p", 2))
            self._factors = _make_linear_transform(name, params, reference.shape[1])
            if self._factors is not None and scaling is None and not sparse.issparse(reference):
                self._origin = reference[0].astype(float)
            if rescale_tiny and name not in _SCALE_INVARIANT_METRICS and self.is_identity:
                self._divisor = choose_working_unit(reference)
                self.unit = self._divisor ** (2 if name == "sqeuclidean" else 1)
            if self.unit == 0:
                raise ValueError("X is so small that its squared distances underflow. Rescale it, or use 'euclidean'.")

    @property
    def is_identity(self) -> bool:
        """Whether `transform_rows` returns its argument."""
        return self._scaling is None and self._factors is None and self._divisor == 1 and self.name != "haversine"

    def check_sparse_support(self, X: Matrix) -> None:
        """Raise if `X` is sparse and the metric needs dense rows."""
        if isinstance(X, np.ndarray) or callable(self.name) or self.name == "precomputed":
            return
        if self.name not in SPARSE_METRICS or (self.name == "cosine" and self._scaling is not None):
            raise ParameterError(
                f"metric={self.name!r} does not support sparse X{' with scale' * (self.name == 'cosine')}. "
                f"Use X.toarray(), or one of {SPARSE_METRICS}."
            )

    def transform_rows(self, X: Matrix) -> Matrix:
        if self.is_identity:
            return X
        if self.name == "haversine":
            return _to_unit_sphere(X)
        with np.errstate(over="ignore", invalid="ignore"):
            if self._scaling is not None:
                X = _apply_affine_transform(X, self._scaling[0], 1 / self._scaling[1])
            if self._factors is not None:
                X = _apply_affine_transform(X, self._origin, self._factors)
        if self._divisor != 1:
            return rescale_to_unit(X, self._divisor)
        check_values(X, "X, once scaled,", limit=SQUARABLE)
        return X

    def convert_distances(self, distances: np.ndarray) -> np.ndarray:
        """Convert the kernel's distances to the metric's, in place."""
        if self.name == "haversine":  # from a chord to its arc
            np.minimum(np.multiply(distances, 0.5, out=distances), 1, out=distances)
            np.multiply(np.arcsin(distances, out=distances), 2, out=distances)
        return distances

    def convert_radii(self, radii: np.ndarray) -> np.ndarray:
        """Convert `radii` to the kernel's metric, rounding up so that no neighbor is missed."""
        if self.name != "haversine":
            return radii
        return 2 * np.sin(np.minimum(radii, math.pi) / 2) * (1 + 1e-14)

    def compute_distances(self, X: Matrix, Y: Matrix, n_jobs: int | None) -> np.ndarray:
        """The float64 matrix of distances between embedded rows, for a metric with no `kernel`."""
        if self.name in TABLE_METRICS:
            out, squared = np.empty((len(X), len(Y))), self.name == "nan_euclidean"
            X, columns = np.ascontiguousarray(X, float), np.ascontiguousarray(Y.T, float)
            threads = thread_count(n_jobs, out.size * X.shape[1])
            gower.fill_distances(
                X, columns, self._gower_factors, self._gower_caps, squared, np.inf if squared else 1, out, threads
            )
            if squared:
                np.sqrt(out, out=out)
                out *= math.sqrt(X.shape[1])
            return out
        if sparse.issparse(X) or sparse.issparse(Y):
            assert callable(self.name)
            X, Y = sparse.csr_matrix(X), sparse.csr_matrix(Y)
            out = np.array([[self.name(x, y, **self._params) for y in Y] for x in X], float)
        else:
            from scipy.spatial.distance import cdist

            if self.name in BOOLEAN_METRICS:
                X, Y = _to_boolean(X, self.name), _to_boolean(Y, self.name)
            out = cdist(X, Y, self.name, **self._params)
        if np.isnan(out).any():
            raise ValueError(f"The metric {self.name!r} is undefined for some rows, such as two rows of zeros.")
        return out


def _make_linear_transform(name: str, params: dict[str, Any], feature_count: int) -> np.ndarray | None:
    key = {"seuclidean": "V", "mahalanobis": "VI"}.get(name, "w")
    if key not in params:
        if key != "w":
            raise ValueError(f"metric={name!r} needs {key!r}. Pass it as a keyword argument or in metric_params.")
        return None
    parameter = np.asarray(params[key], float)
    shape = (feature_count, feature_count) if key == "VI" else (feature_count,)
    if parameter.shape != shape or not np.isfinite(parameter).all():
        raise ValueError(
            f"The metric's {key!r} must be finite and have shape {shape}, but has shape {parameter.shape}."
        )
    if key == "VI":
        # On the correlation form, the factorization does not depend on the columns' units.
        sizes = np.sqrt(np.abs(np.diag(parameter)) + (np.diag(parameter) == 0))
        values, vectors = np.linalg.eigh((parameter + parameter.T) / 2 / np.outer(sizes, sizes))
        if values.min() < -1e-10 * values.max():
            raise ValueError("The metric's 'VI' must be positive semi-definite.")
        return sizes[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    if parameter.min() < 0 or (key == "V" and parameter.min() == 0):
        raise ValueError(f"The metric's {key!r} must be {'positive' if key == 'V' else 'non-negative'}.")
    if key == "V":
        return 1 / np.sqrt(parameter)
    return np.where(parameter > 0, parameter ** (1 / POWERS.get(name, params.get("p", 2))), 0)


def _apply_affine_transform(X: Matrix, origin: np.ndarray | float, factors: np.ndarray) -> Matrix:
    """(X - origin) times the factors, in float64. Sparse rows stay unshifted, which no distance notices."""
    if sparse.issparse(X):
        return sparse.csr_array((X.data * factors[X.indices], X.indices, X.indptr), shape=X.shape)
    shifted = np.subtract(X, origin, dtype=float)
    if factors.ndim == 2:
        return np.einsum("ij,jk->ik", shifted, factors, order="C")  # unlike BLAS, it treats all rows alike
    shifted *= factors
    return shifted


def _to_unit_sphere(X: np.ndarray) -> np.ndarray:
    if X.shape[1] != 2:
        raise ValueError(f"The haversine metric needs 2 columns, latitude and longitude, but X has {X.shape[1]}.")
    latitude, longitude = X.T.astype(float)
    if np.abs(latitude).max() > math.pi / 2 * (1 + 1e-6) or np.abs(longitude).max() > 2 * math.pi * (1 + 1e-6):
        raise ValueError(
            "The haversine metric takes latitude, then longitude, in radians, but X has a latitude beyond pi/2 or "
            "a longitude beyond 2 pi. If it is in degrees, use numpy.radians(X)."
        )
    cos_latitude = np.cos(latitude)
    return np.column_stack([cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude), np.sin(latitude)])


def _to_boolean(X: np.ndarray, name: Any) -> np.ndarray:
    is_nonzero = X != 0
    if (is_nonzero != X).any():
        warn_caller(f"metric={name!r} is boolean, so nonzero values count as True. Pass X != 0.", DataConversionWarning)
    return is_nonzero
