"""Check a fitted state that was read back, so that no kernel ever sees a bad shape or index.

A model describes its state by asking a `StateCheck` for each attribute. The names that it asks for are
exactly what a model file holds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import FINITE, as_matrix
from sprylearn._base.validation.parameters import Rule, instance_of, integer
from sprylearn._base.validation.schema import Schema

FLOATS = (np.float64, np.float32)
type Shape = Sequence[int | None]  # None stands for any length


class StateCheck:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.names: list[str] = []

    def require(self, condition: Any, problem: str) -> None:
        if not condition:
            raise ValueError(f"The fitted state of this {type(self._model).__name__} is not valid: {problem}.")

    def has(self, name: str) -> bool:
        """Whether an optional attribute is present and not None."""
        if name in vars(self._model) and name not in self.names:
            self.names.append(name)
        return vars(self._model).get(name) is not None

    def take(self, name: str) -> Any:
        """An attribute that the caller checks."""
        self.has(name)
        self.require(name in vars(self._model), f"{name} is missing")
        return vars(self._model)[name]

    def value(self, name: str, rule: Rule) -> Any:
        value = self.take(name)
        self.require(rule.accepts(value), f"{name} must be {rule.description}")
        return value

    def array(
        self,
        name: str,
        shape: Shape,
        dtypes: Sequence[type] = (np.float64,),
        low: float = -FINITE,
        high: float = FINITE,
        allow_nan: bool = False,
    ) -> np.ndarray:
        """An array attribute, which this leaves C-ordered and in native byte order."""
        array = vars(self._model)[name] = self.numbers(self.take(name), name, shape, dtypes, low, high, allow_nan)
        return array

    def numbers(
        self,
        array: Any,
        name: str,
        shape: Shape,
        dtypes: Sequence[type] = (np.float64,),
        low: float = -FINITE,
        high: float = FINITE,
        allow_nan: bool = False,
    ) -> np.ndarray:
        """Check an array that is part of an attribute, and return it as kernels read it."""
        self._require_shape(array, name, shape)
        self.require(array.dtype.type in dtypes, f"{name} has dtype {array.dtype}")
        array = contiguous(array, array.dtype.newbyteorder("="))
        if array.size:
            least = (np.fmin.reduce(array, None) if allow_nan else array.min()).item()
            most = (np.fmax.reduce(array, None) if allow_nan else array.max()).item()
            inside = low <= least <= most <= high or (allow_nan and least != least)
            self.require(inside, f"{name} has values that are out of range")
        return array

    def indices(self, name: str, shape: Shape, below: int, dtype: type = np.int64) -> np.ndarray:
        return self.array(name, shape, (dtype,), 0, below - 1)

    def matrix(self, name: str, width: int, limit: float = FINITE, allow_nan: bool = False) -> Any:
        """A dense or sparse matrix with at least one row."""
        X = self.take(name)
        if sparse.issparse(X):
            self.require(X.ndim == 2 and X.shape[1] == width, f"{name} has shape {X.shape}")
            X = vars(self._model)[name] = as_matrix(X, name, None, accept_sparse=True)
            self.numbers(X.data, name, (None,), FLOATS, -limit, limit)
        else:
            X = self.array(name, (None, width), FLOATS, -limit, limit, allow_nan)
        self.require(X.shape[0] > 0, f"{name} is empty")
        return X

    def labels(self, labels: Any, name: str = "classes_") -> int:
        """Check a vector of distinct labels, and return their number."""
        self._require_shape(labels, name, (None,))
        self.require(0 < len(set(labels.tolist())) == len(labels), f"{name} must be distinct")
        return len(labels)

    def columns(self) -> int:
        """Check what any fit records about the columns, and return their number."""
        width = self.value("n_features_in_", integer(1))
        if "feature_names_in_" in vars(self._model):
            names = self.take("feature_names_in_")
            self.require(self.labels(names, "feature_names_in_") == width, "feature_names_in_ has the wrong length")
            self.require(all(isinstance(name, str) for name in names), "feature_names_in_ must be strings")
        if "_column_keys" in vars(self._model):
            keys = self.take("_column_keys")
            are_texts = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
            is_valid = keys == range(width) or (are_texts and len(keys) == len(set(keys)) == width)
            self.require(is_valid, "_column_keys must be one distinct text for each column")
        if "_schema" in vars(self._model):
            schema = self.value("_schema", instance_of(Schema, "a schema"))
            self.require(len(schema.kinds) == width, "the schema has the wrong width")
        return width

    def _require_shape(self, array: Any, name: str, shape: Shape) -> None:
        self.require(isinstance(array, np.ndarray), f"{name} must be an array")
        fits = array.ndim == len(shape) and all(
            want in (None, got) for want, got in zip(shape, array.shape, strict=True)
        )
        self.require(fits, f"{name} has shape {array.shape}")
