"""Fast, exact classical machine learning with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sprylearn._base.runtime import fork_safety as _fork_safety  # noqa: F401  (registers the fork handlers)
from sprylearn._catalog import MODULES

if TYPE_CHECKING:
    from sprylearn._base.serialization import load, save
    from sprylearn._config import show_config

__all__ = ["load", "save", "show_config"]

_HOMES = {"load": "_base.serialization", "save": "_base.serialization", "show_config": "_config"}


def __getattr__(name: str) -> Any:
    if name in MODULES:
        return import_module(f"sprylearn.{name}")
    if name in _HOMES:
        return getattr(import_module(f"sprylearn.{_HOMES[name]}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("sprylearn")
    raise AttributeError(f"module 'sprylearn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *MODULES, "__version__"]
