"""scikit-learn's splitters and metadata requests as plain data."""

import inspect
import re
from functools import cache
from typing import Any

from sklearn import config_context, model_selection

_SPLITTER_NAMES = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "LeavePGroupsOut",
    "LeavePOut",
    "PredefinedSplit",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)


@cache
def _get_splitter_classes() -> dict[str, type]:
    return {name: getattr(model_selection, name) for name in _SPLITTER_NAMES}


def is_known_splitter(value: Any) -> bool:
    return hasattr(value, "get_n_splits") and type(value) in _get_splitter_classes().values()


def describe_splitter(splitter: Any) -> list[Any]:
    """Return the class name and the constructor's arguments."""
    attributes = vars(splitter) | getattr(splitter, "cvargs", {})  # where the repeated splitters keep n_splits
    parameters = inspect.signature(type(splitter)).parameters
    return [type(splitter).__name__, {name: attributes[name] for name in parameters}]


def build_splitter(description: list[Any]) -> Any:
    name, arguments = description
    return _get_splitter_classes()[name](**arguments)


def get_metadata_requests(estimator: Any) -> dict[str, dict[str, Any]]:
    """Return, by method, the requests of an estimator on which a `set_*_request` method was called."""
    if (request := vars(estimator).get("_metadata_request")) is None:
        return {}
    methods = [match[1] for name in dir(type(estimator)) if (match := re.fullmatch(r"set_(\w+)_request", name))]
    return {method: dict(getattr(request, method).requests) for method in methods}


def set_metadata_requests(estimator: Any, requests: dict[str, dict[str, Any]]) -> None:
    """Restore what `get_metadata_requests` returned, whether or not routing is enabled."""
    with config_context(enable_metadata_routing=True):
        for method, method_requests in requests.items():
            getattr(estimator, f"set_{method}_request")(**method_requests)
