"""Run Python calls on OpenMP's threads, so that no second pool competes with them for the cores."""

from sprylearn._kernels.common.parallel cimport run_tasks


cdef void call_one(void* job, Py_ssize_t task, int thread) noexcept with gil:
    function, cells, errors = <tuple>job
    try:
        if not errors:
            cells[task] = function(cells[task])
    except BaseException as error:
        errors.append(error)


def call_each(function, items, int threads):
    """`function` of each item, in order. The first error stops the items that have not begun."""
    cdef list cells = list(items), errors = []
    cdef tuple job = (function, cells, errors)
    cdef Py_ssize_t count = len(cells)
    with nogil:
        run_tasks(call_one, <void*>job, count, threads)
    if errors:
        raise errors[0]
    return cells
