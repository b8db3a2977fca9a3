"""A description of this installation, for bug reports and benchmarks."""

import platform
from importlib.metadata import version

from sprylearn._base.runtime.threads import count_available_threads
from sprylearn._kernels.dispatch import available_instruction_sets, instruction_set
from sprylearn._kernels.system import cpu


def show_config() -> None:
    """Print the instruction set in use, the number of threads, and the versions of what sprylearn needs."""
    facts = {
        "sprylearn": version("sprylearn"),
        "instruction set": f"{instruction_set()} (available: {', '.join(available_instruction_sets())})",
        "threads": count_available_threads(),
        "OpenMP": cpu.openmp_version() or "not built in",
        "platform": platform.platform(),
        "Python": platform.python_version(),
    }
    facts |= {name: version(name) for name in ("numpy", "scipy", "scikit-learn", "narwhals", "threadpoolctl")}
    for name, value in facts.items():
        print(f"{name:16} {value}")
