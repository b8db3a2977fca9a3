"""Hold BLAS to one thread, since the way it shares out work changes the last bits of its results.

MKL, BLIS and an OpenBLAS that uses OpenMP have a limit for each thread. Other builds have one for the process, which
the first thread to enter `serial_blas` sets and the last to leave restores.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock, get_ident
from typing import Any, NamedTuple

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

from sprylearn._base.runtime.threads import thread_count
from sprylearn._kernels.system.python_tasks import call_each


class BlasLibrary(NamedTuple):
    get_thread_count: Callable[[], int]
    set_thread_count: Callable[[int], Any]
    has_limit_per_thread: bool


def _describe_library(controller: Any) -> BlasLibrary:
    is_openblas = controller.internal_api == "openblas"
    if controller.internal_api in ("mkl", "blis") or (is_openblas and controller.threading_layer == "openmp"):
        return BlasLibrary(controller.get_num_threads, controller.set_num_threads, True)
    if not is_openblas:
        return BlasLibrary(controller.get_num_threads, controller.set_num_threads, False)
    # threadpoolctl gives OpenBLAS to the first thread that limits it, and ignores the others. Calling the library
    # itself works from any thread, and leaves that ownership to the user's `threadpool_limits`.
    getter_name = next(name for name in controller.check_symbols if hasattr(controller.dynlib, name))
    setter = getattr(controller.dynlib, getter_name.replace("_get_", "_set_"))
    return BlasLibrary(getattr(controller.dynlib, getter_name), setter, False)


@cache
def _list_libraries(has_limit_per_thread: bool) -> list[BlasLibrary]:
    controllers = ThreadpoolController().select(user_api="blas").lib_controllers
    libraries = map(_describe_library, controllers)
    return [library for library in libraries if library.has_limit_per_thread == has_limit_per_thread]


def _apply_limits(has_limit_per_thread: bool) -> list[tuple[BlasLibrary, int]]:
    """Limit the libraries to one thread, and return those that had more with their thread counts."""
    counts = [(library, library.get_thread_count()) for library in _list_libraries(has_limit_per_thread)]
    previous_counts = [(library, count) for library, count in counts if count != 1]
    for library, _ in previous_counts:
        library.set_thread_count(1)
    return previous_counts


def _restore_limits(previous_counts: list[tuple[BlasLibrary, int]]) -> None:
    for library, count in previous_counts:
        if library.get_thread_count() == 1:  # otherwise the user has set another limit meanwhile
            library.set_thread_count(count)


class _ProcessLimit:
    """Counts the threads that hold the process-wide limit."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._holder_ids: list[int] = []
        self._previous_counts: list[tuple[BlasLibrary, int]] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._drop_other_threads
            )

    def acquire(self) -> None:
        with self._lock:
            self._holder_ids.append(get_ident())
            self._previous_counts = _apply_limits(has_limit_per_thread=False) + self._previous_counts

    def release(self, holder_id: int) -> None:
        with self._lock:
            if holder_id in self._holder_ids:
                self._holder_ids.remove(holder_id)
            self._restore_if_unused()

    def _drop_other_threads(self) -> None:
        """A forked child has only the thread that called fork."""
        self._holder_ids = [holder_id for holder_id in self._holder_ids if holder_id == get_ident()]
        self._restore_if_unused()
        self._lock.release()

    def _restore_if_unused(self) -> None:
        if not self._holder_ids:
            _restore_limits(self._previous_counts)
            self._previous_counts = []


_process_limit = _ProcessLimit()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Make the BLAS calls of this thread run on one thread."""
    holder_id = get_ident()
    previous_counts = _apply_limits(has_limit_per_thread=True)
    try:
        _process_limit.acquire()
        yield
    finally:
        _process_limit.release(holder_id)
        _restore_limits(previous_counts)


def map_row_blocks[Result](
    task: Callable[[slice], Result], count: int, size: int, work_each: float, n_jobs: int | None
) -> Iterator[Result]:
    """The results of a NumPy task on even blocks of at most `size` items, in order. Threads take whole blocks."""

    def run_task(block: slice) -> Result:
        previous_counts = _apply_limits(has_limit_per_thread=True)
        try:
            return task(block)
        finally:
            _restore_limits(previous_counts)

    pieces = -(-count // size)
    blocks = [slice(count * at // pieces, count * (at + 1) // pieces) for at in range(pieces)]
    threads = thread_count(n_jobs, count * work_each / 10)  # the threads take turns at the interpreter
    with serial_blas():
        for start in range(0, pieces, 8 * threads):  # so that results cannot pile up, and Ctrl-C gets in
            yield from call_each(run_task, blocks[start : start + 8 * threads], threads)
