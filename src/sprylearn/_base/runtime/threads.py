"""The one place that decides how many threads a kernel gets."""

import os
from functools import cache

from joblib import cpu_count

from sprylearn._base.runtime.fork_safety import has_stale_pool
from sprylearn._kernels.system import cpu

# Work is counted in rough CPU cycles. Below this much, waking a thread costs more than it saves.
_WORK_FOR_A_THREAD = 60_000


@cache
def _count_usable_cores() -> int:
    """The cores that affinity and a container's quota allow, unless the user has named a number."""
    return 1 << 16 if os.environ.get("OMP_NUM_THREADS") else cpu_count()


def count_available_threads() -> int:
    return 1 if has_stale_pool() else min(cpu.openmp_threads(), _count_usable_cores())


def thread_count(n_jobs: int | None, work: float) -> int:
    """The threads for about `work` cycles. None and -1 allow all that are available, -2 all but one."""
    if work < 2 * _WORK_FOR_A_THREAD:
        return 1
    allowed = count_available_threads()
    if n_jobs is not None:
        allowed = min(allowed, n_jobs) if n_jobs > 0 else max(allowed + 1 + n_jobs, 1)
    return int(min(allowed, work // _WORK_FOR_A_THREAD))
