"""BLAS limits, forks and the memory guard."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sprylearn._base.runtime import blas, memory
from sprylearn.decomposition import PCA

GIBIBYTE = 2**30


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_a_second_thread_limits_blas_while_the_first_controls_it():
    def count_inside_limit():
        with blas.serial_blas():
            return get_blas_thread_counts()

    X = np.random.default_rng(0).normal(size=(600, 300))
    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        assert pool.submit(count_inside_limit).result() == {1}
        np.testing.assert_array_equal(pool.submit(PCA().fit, X).result().components_, PCA().fit(X).components_)
        assert get_blas_thread_counts() == {2}


def test_the_last_of_overlapping_limits_restores_blas():
    has_entered, may_leave = threading.Event(), threading.Event()

    def hold_limit():
        with blas.serial_blas():
            has_entered.set()
            may_leave.wait(60)

    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        with blas.serial_blas():
            holder = pool.submit(hold_limit)
            has_entered.wait(60)
        counts_while_held = get_blas_thread_counts()
        may_leave.set()
        holder.result()
        assert (counts_while_held, get_blas_thread_counts()) == ({1}, {2})


def test_a_limit_for_each_thread_reaches_every_worker(monkeypatch):
    local = threading.local()
    library = blas.BlasLibrary(lambda: getattr(local, "count", 8), lambda count: setattr(local, "count", count), True)
    monkeypatch.setattr(blas, "_list_libraries", lambda has_limit_per_thread: [library] * has_limit_per_thread)
    barrier = threading.Barrier(2, timeout=60)

    def count_inside_limit(_):
        with blas.serial_blas():
            barrier.wait()
            inside = library.get_thread_count()
        return inside, library.get_thread_count()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(count_inside_limit, range(2))) == [(1, 8)] * 2
    assert set(blas.map_row_blocks(lambda block: library.get_thread_count(), 64, 1, 1e9, None)) == {1}


FORK_SCRIPT = """
import ctypes, os, signal, threading
import numpy as np
{before}
if os.fork() == 0:
    signal.alarm(60)
    from threadpoolctl import threadpool_info
    from sprylearn._base.runtime.threads import count_available_threads
    from sprylearn.decomposition import PCA
    PCA().fit(np.random.default_rng(0).normal(size=(50_000, 8)))
    assert count_available_threads() == {thread_count}
    assert {{library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}} == {{2}}
    os._exit(0)
os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
START_POOL = "ctypes.CDLL('libgomp.so.1').GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(bool), None, 2, 0)"
HOLD_BLAS_LIMIT = """
from sprylearn._base.runtime.blas import serial_blas
limit = serial_blas()
holder = threading.Thread(target=limit.__enter__)
holder.start()
holder.join()
"""


@pytest.mark.skipif(sys.platform != "linux" or os.process_cpu_count() < 2, reason="needs GNU OpenMP and two cores")
@pytest.mark.parametrize(
    ("before", "thread_count"),
    [(f"import sprylearn; {START_POOL}", 2), (START_POOL, 1), (HOLD_BLAS_LIMIT, 2)],
    ids=["pool of another library", "first import in the child", "limit of another thread"],
)
def test_a_forked_child_can_fit(before, thread_count):
    script = FORK_SCRIPT.format(before=before, thread_count=thread_count)
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("files", "expected_gibibytes"),
    [
        ({"proc/self/cgroup": "0::/", "memory.max": "max"}, 64),
        ({"proc/self/cgroup": "0::/", "memory.max": 8, "memory.current": 5, "memory.stat": 2}, 5),
        ({"proc/self/cgroup": "0::/a/b", "a/b/memory.max": "max", "a/memory.max": 4, "a/memory.current": 1}, 3),
        ({"proc/self/cgroup": "0::/a", "a/memory.max": 4, "a/memory.current": 1, "memory.max": 2}, 2),
        (
            {
                "proc/self/cgroup": "5:cpu:/job\n4:memory:/job",
                "memory/job/memory.limit_in_bytes": 6,
                "memory/job/memory.usage_in_bytes": 4,
                "memory/job/memory.stat": 1,
            },
            3,
        ),
        ({"proc/self/cgroup": "4:memory:/docker/abc", "memory/memory.limit_in_bytes": 6}, 6),
    ],
)
def test_available_memory_follows_control_groups(files, expected_gibibytes, tmp_path):
    for name, content in (files | {"proc/meminfo": f"MemAvailable: {64 * 2**20} kB\nSwapFree: 0 kB"}).items():
        if name.endswith("memory.stat"):
            content = f"inactive_file {content * GIBIBYTE}\ntotal_inactive_file {content * GIBIBYTE}\nanon 7"
        path = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(content * GIBIBYTE) if isinstance(content, int) else content)
    assert memory.get_available_bytes(tmp_path) == expected_gibibytes * GIBIBYTE
