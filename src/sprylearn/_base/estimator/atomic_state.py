"""Replace a model's state in one step, so that no thread ever reads a mixture of two fits.

A model's `__dict__` is its state. A writer (a fit, or an assignment to an attribute) changes a *draft*, which is a
shallow copy, and then publishes the draft's dictionary with one assignment. A reader works on a *snapshot*, which is
a second instance that shares the dictionary of the moment. Neither takes a lock, so both are safe across a fork.
"""

import inspect
from collections.abc import Callable, Container
from functools import wraps
from typing import Any, cast

from sprylearn._kernels.system.instances import with_state

DRAFT_MARKER = "_is_draft"


def create_draft[Instance](model: Instance, omitted_names: Container[str]) -> Instance:
    """Return a shallow copy of `model` without `omitted_names`, which no other thread can see."""
    state = {name: value for name, value in vars(model).copy().items() if name not in omitted_names}
    state[DRAFT_MARKER] = True
    state["_layouts"] = {}
    return with_state(model, state)


def publish_draft(model: Any, draft: Any) -> None:
    """Make the state of `draft` that of `model`."""
    state = vars(draft)
    if DRAFT_MARKER not in vars(model):  # a fit that another fit calls publishes into that fit's draft
        del state[DRAFT_MARKER]
    object.__setattr__(model, "__dict__", state)


def on_snapshot[Method: Callable[..., Any]](method: Method) -> Method:
    """Make a method that only reads the model see one state from its start to its end."""

    def call_with_rows(self: Any, X: Any) -> Any:
        return method(with_state(self, self.__dict__), X)  # variadic arguments would slow the prediction of one row

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(with_state(self, self.__dict__), *args, **kwargs)

    code = method.__code__
    takes_only_rows = (
        code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] == ("self", "X")
        and not code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        and not method.__defaults__
    )
    wrapper = wraps(method)(call_with_rows if takes_only_rows else call)
    vars(wrapper)["_uses_snapshot"] = True
    return cast(Method, wrapper)


_WRITER_PREFIXES = ("fit", "partial_fit", "set_", "sparsify", "densify")


def wrap_readers(cls: type) -> None:
    """Apply `on_snapshot` to the public methods and fitted properties that `cls` has from this package."""
    for name in dir(cls):
        if name.startswith(("_", *_WRITER_PREFIXES)):
            continue
        member = inspect.getattr_static(cls, name)
        is_fitted_property = isinstance(member, property) and name.endswith("_")
        function = member.fget if is_fitted_property else member
        if not inspect.isfunction(function) or hasattr(function, "_uses_snapshot"):
            continue
        if function.__module__.startswith("sprylearn."):
            reader = on_snapshot(function)
            setattr(cls, name, member.getter(reader) if is_fitted_property else reader)
