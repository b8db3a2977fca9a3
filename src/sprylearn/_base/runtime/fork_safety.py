"""Keep OpenMP usable across a fork.

GNU OpenMP hangs in a forked child if the forking thread had a thread pool, since the child waits for threads that it
does not have. So the pool is released before each fork, and both processes start a new one when they need it.
`import sprylearn` registers this, because other libraries share the runtime and may start the pool.
"""

import os
from contextlib import suppress
from pathlib import Path

from sprylearn._kernels.system import cpu

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, in the ninth field of /proc/self/stat


def _may_have_inherited_pool() -> bool:
    """Whether this process was forked, before this import, from one that had loaded the system's GNU OpenMP."""
    with suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        return bool(flags & _FORKED_WITHOUT_EXEC) and b"/libgomp.so" in Path(f"/proc/{os.getppid()}/maps").read_bytes()
    return False


_has_stale_pool = _may_have_inherited_pool()
_is_pool_released = False


def has_stale_pool() -> bool:
    """Whether a parallel region could hang, so that kernels must use one thread."""
    return _has_stale_pool


def _release_pool() -> None:
    global _is_pool_released
    _is_pool_released = not _has_stale_pool and cpu.release_thread_pool()


def _record_fork() -> None:
    global _has_stale_pool
    _has_stale_pool = not _is_pool_released


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_pool, after_in_child=_record_fork)
