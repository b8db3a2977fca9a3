"""Cache a model's prediction layout until one of the fitted arrays that it was built from is edited in place.

Callers write `get_current_layout(model._layouts, name) or cache_layout(model, name, ...)`, so that a cache hit costs
one compiled call.
"""

from collections.abc import Callable, Iterable
from typing import Any

from sprylearn._kernels.system.fingerprint import Fingerprint, get_current_layout

__all__ = ["cache_layout", "get_current_layout"]


def cache_layout[Layout](model: Any, name: str, build: Callable[[], Layout], sources: Iterable[str]) -> Layout:
    """Cache and return `build()`, which depends on the attributes of `model` named in `sources`.

    Arrays of more than 8 KiB become read-only, so that the cost of a cache hit does not grow with the model.
    """
    fingerprint = Fingerprint(vars(model).get(source) for source in sources)
    fingerprint.layout = layout = build()
    model._layouts[name] = fingerprint
    return layout
