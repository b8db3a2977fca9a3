"""Estimators and their values as JSON, with arrays set aside. A tagged value is `{"tag": content}`."""

import math
from collections.abc import Callable, KeysView, ValuesView
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from sprylearn._base.estimator.model import Model
from sprylearn._base.serialization.allowed_classes import checked_state, get_savable_classes
from sprylearn._base.serialization.archive import ARRAY_KINDS
from sprylearn._base.serialization.sklearn_objects import (
    build_splitter,
    describe_splitter,
    get_metadata_requests,
    is_known_splitter,
    set_metadata_requests,
)
from sprylearn._base.validation.arrays import create_csr
from sprylearn._base.validation.schema import ColumnProfile, Schema
from sprylearn._kernels.system.instances import with_state


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def estimator(self, estimator: Any, where: str) -> dict[str, Any]:
        names = {cls: name for name, cls in get_savable_classes().items()}
        cls = type(estimator)
        if cls not in names:
            raise ValueError(
                f"Cannot save {where}: {cls.__module__}.{cls.__qualname__} is not one of sprylearn's estimators, "
                "or a Pipeline, StandardScaler or MinMaxScaler. Replace it, or use pickle."
            )
        estimator = with_state(estimator, vars(estimator))  # another thread may refit it meanwhile
        parameters = estimator.get_params(deep=False)
        entry = {
            "class": names[cls],
            "parameters": {name: self.value(value, f"{where}.{name}") for name, value in parameters.items()},
            "state": {name: self.value(vars(estimator)[name], f"{where}.{name}") for name in checked_state(estimator)},
        }
        if requests := get_metadata_requests(estimator):
            entry["metadata_requests"] = requests
        return entry

    def value(self, value: Any, where: str) -> Any:
        if isinstance(value, np.generic) and not isinstance(value, str):
            return {"scalar": self.value(np.asarray(value), where)}
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, list):
            return [self.value(item, where) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.value(list(value), where)}
        if isinstance(value, dict):
            return {"dict": [[self.value(key, where), self.value(item, where)] for key, item in value.items()]}
        if isinstance(value, set | frozenset):  # sorted, so that one model always gives the same bytes
            return {"set" if isinstance(value, set) else "frozenset": self.value(sorted(value, key=repr), where)}
        if isinstance(value, range | slice):
            return {type(value).__name__: self.value([value.start, value.stop, value.step], where)}
        if isinstance(value, KeysView | ValuesView):
            return self.value(list(value), where)
        if isinstance(value, Schema):
            profiles = {index: profile._asdict() for index, profile in value.profiles.items()}
            return {"schema": self.value([list(value.kinds), list(map(list, value.levels)), profiles], where)}
        if is_known_splitter(value):
            return {"splitter": self.value(describe_splitter(value), where)}
        if is_pandas_dataframe(value):
            return {"frame": self.value([value.to_numpy(), value.index.tolist(), value.columns.tolist()], where)}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.value(value.get_state(legacy=False), where)}
        if sparse.issparse(value):
            X = sparse.csr_array(value)
            return {"csr": self.value([X.data, X.indices, X.indptr, int(X.shape[1])], where)}
        if hasattr(value, "fit"):
            return {"estimator": self.estimator(value, where)}
        if callable(value):
            raise ValueError(f"Cannot save {where}: it is a callable, and a model file holds only data.")
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value), where)
        raise ValueError(f"Cannot save {where}: a model file cannot hold a {type(value).__name__}.")

    def _array(self, array: np.ndarray, where: str) -> dict[str, Any]:
        if array.dtype.kind in ARRAY_KINDS:
            name = f"arrays/{len(self.arrays)}.npy"
            self.arrays[name] = array
            return {"array": name}
        if array.dtype.kind not in "OT":
            raise ValueError(f"Cannot save {where}: a model file cannot hold an array of {array.dtype}.")
        return {"objects": [list(array.shape), self.value(array.ravel().tolist(), where)]}


class Decoder:
    def __init__(self, read_array: Callable[[str], np.ndarray], format_version: int) -> None:
        self._read_array = read_array
        self._format_version = format_version

    def estimator(self, entry: dict[str, Any]) -> Any:
        if entry["class"] not in get_savable_classes():
            raise ValueError(f"this release has no estimator {entry['class']!r}. Upgrade sprylearn.")
        parameters = {name: self.value(value) for name, value in entry["parameters"].items()}
        state = {name: self.value(value) for name, value in entry["state"].items()}
        cls = get_savable_classes()[entry["class"]]
        if self._format_version == 1 and issubclass(cls, Model):
            cls._migrate_version_1(parameters, state)
        estimator = cls(**parameters)
        # A name that the class already has could replace a method or a parameter before the check runs.
        taken = [name for name in state if name in parameters or hasattr(type(estimator), name)]
        if not taken:
            vars(estimator).update(state)
        if unexpected := taken or sorted(state.keys() - checked_state(estimator)):
            raise ValueError(f"a {entry['class']} has no state named {unexpected}.")
        set_metadata_requests(estimator, entry.get("metadata_requests", {}))
        return estimator

    def value(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return [self.value(item) for item in entry]
        if not isinstance(entry, dict):
            return entry
        ((tag, content),) = entry.items()
        if tag == "array":
            return self._read_array(content)
        if tag == "estimator":
            return self.estimator(content)
        return _BUILDERS[tag](self.value(content))


def _objects(content: list[Any]) -> np.ndarray:
    shape, items = content
    return np.fromiter(items, object, len(items)).reshape(shape)


def _csr(content: list[Any]) -> sparse.csr_array:
    data, indices, starts, width = content
    return create_csr(data, indices, starts, (len(starts) - 1, width), "a sparse member")


def _build_schema(content: list[Any]) -> Schema:
    kinds, levels, profiles = content if len(content) == 3 else (*content, {})  # format version 1 has no profiles
    column_profiles = {index: ColumnProfile(**fields) for index, fields in profiles.items()}
    return Schema(tuple(kinds), tuple(map(tuple, levels)), column_profiles)


def _build_frame(content: list[Any]) -> Any:
    """Rebuild a parameter that was a pandas DataFrame. Only a refit reads its labels, so loading needs no pandas."""
    values, index, columns = content
    return import_module("pandas").DataFrame(values, index, columns) if find_spec("pandas") else values


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    if not 0 <= state["state"]["pos"] <= 624:  # NumPy would index its table with it unchecked
        raise ValueError("a random state's position is out of range.")
    source = np.random.RandomState()
    source.set_state(state)
    return source


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "csr": _csr,
    "dict": dict,
    "float": float,
    "frame": _build_frame,
    "frozenset": frozenset,
    "objects": _objects,
    "random_state": _random_state,
    "range": lambda bounds: range(*bounds),
    "scalar": lambda array: array.reshape(())[()],
    "schema": _build_schema,
    "set": set,
    "slice": lambda bounds: slice(*bounds),
    "splitter": build_splitter,
    "tuple": tuple,
}
