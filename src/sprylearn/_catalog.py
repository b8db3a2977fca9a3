"""The public modules, and the estimators that they export."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

MODULES = tuple(
    module.name for module in iter_modules(import_module("sprylearn").__path__) if not module.name.startswith("_")
)


@cache
def public_estimators() -> dict[str, type]:
    """Every class with a `fit` in a public module's `__all__`, by a name such as "cluster.KMeans"."""
    found = {}
    for module_name in MODULES:
        module = import_module(f"sprylearn.{module_name}")
        for name in module.__all__:
            member = getattr(module, name)
            if isinstance(member, type) and hasattr(member, "fit"):
                found[f"{module_name}.{name}"] = member
    return found
