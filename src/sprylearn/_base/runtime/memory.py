"""Refuse an allocation that cannot fit, before an overcommitting system grants it and kills us later."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_ALWAYS_FITS = 1 << 26  # reading the limits takes about 1% of the time that filling this many bytes does


class _CgroupFiles(NamedTuple):
    """Where one version of Linux control groups reports memory. psutil reads neither version."""

    mount: str
    limit: str
    usage: str
    cache_keys: tuple[str, ...]  # in memory.stat: file pages, which count as used until they are reclaimed


_CGROUP_V1 = _CgroupFiles(
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)
_CGROUP_V2 = _CgroupFiles("sys/fs/cgroup", "memory.max", "memory.current", ("inactive_file", "active_file"))


def get_available_bytes(root: Path = Path("/")) -> float:
    """Memory that can be filled now. It is infinite on Windows, which refuses allocations by itself."""
    available = math.inf
    if hasattr(os, "sysconf"):
        available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, KeyError):
        kibibytes = _read_counters(root / "proc/meminfo")
        available = 1024 * (kibibytes["MemAvailable:"] + kibibytes["SwapFree:"])
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                files = _CGROUP_V1 if controllers else _CGROUP_V2
                # Each ancestor's limit applies. In a container, the mount itself may be the process's group.
                path = Path(group.lstrip("/"))
                for ancestor in (path, *path.parents):
                    available = min(available, _read_free_bytes(root / files.mount / ancestor, files))
    return available


def _read_free_bytes(directory: Path, files: _CgroupFiles) -> float:
    """Return a control group's limit less its usage, or infinity if it has no limit."""
    free_bytes = math.inf
    with suppress(OSError, ValueError):  # the limit reads "max" if there is none
        limit = free_bytes = int((directory / files.limit).read_text())
        free_bytes -= int((directory / files.usage).read_text())
        counters = _read_counters(directory / "memory.stat")
        free_bytes = min(limit, free_bytes + sum(counters.get(key, 0) for key in files.cache_keys))
    return max(free_bytes, 0)


def _read_counters(path: Path) -> dict[str, int]:
    return {fields[0]: int(fields[1]) for fields in map(str.split, path.read_text().splitlines())}


def require_memory(size: float, what: str, advice: str) -> None:
    """Raise `MemoryError` unless `size` bytes are available."""
    if size > _ALWAYS_FITS and size > (available := get_available_bytes()):
        raise MemoryError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB is available. {advice}"
        )
