"""Choose the instruction set, and load the kernels that were built for it."""

import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def available_instruction_sets() -> list[str]:
    """The builds that are installed and that this CPU can run, best last."""
    cpu = import_module("sprylearn._kernels.system.cpu")
    return [isa for isa in cpu.instruction_sets() if find_spec(f"sprylearn._kernels.system.input_checks_{isa}")]


@cache
def instruction_set() -> str:
    """The build in use: the one that `SPRYLEARN_ISA` names, or the best."""
    available = available_instruction_sets()
    if not available:
        raise ImportError("This build of sprylearn has no kernels that this CPU can run. Reinstall it.")
    chosen = os.environ.get("SPRYLEARN_ISA") or available[-1]
    if chosen not in available:
        raise ImportError(f"SPRYLEARN_ISA is {chosen!r}, but this CPU and build offer only {available}.")
    return chosen


def kernel_loader(package: str) -> Callable[[str], ModuleType]:
    """A module `__getattr__` for a package of kernels."""

    def load(name: str) -> ModuleType:
        # A scalar kernel has no suffix. It is tried first, since choosing the suffix needs one.
        path = f"{package}.{name}"
        if not find_spec(path):
            path = f"{path}_{instruction_set()}"
        if not find_spec(path):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        kernel = import_module(path)
        setattr(sys.modules[package], name, kernel)
        return kernel

    return load
