"""The one parallel loop, and scratch memory for its threads."""

from cython.parallel cimport prange, threadid
from libc.stdlib cimport malloc

ctypedef void (*Task)(void* job, Py_ssize_t task, int thread) noexcept nogil

cdef enum:
    CACHE_LINE = 64


# A value that threads may read and write at once, where any recent value will do.
cdef extern from * nogil:
    """
    #include <chrono>
    static inline double load_shared(const double* p) { double x; __atomic_load(p, &x, __ATOMIC_RELAXED); return x; }
    static inline void store_shared(double* p, double x) { __atomic_store(p, &x, __ATOMIC_RELAXED); }
    static inline double* pacing() { static double values[4]; return values; }
    """
    double load_shared(const double*)
    void store_shared(double*, double)
    double* pacing()
    double seconds_now "std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count"()

cdef enum:  # the values of `pacing`, which a module's loops share
    DEBT, HALVINGS, HALVED_FOR, HALVED_UNTIL


cdef inline void run_tasks(Task run, void* job, Py_ssize_t tasks, int threads) noexcept nogil:
    """Call `run` for each task, in no fixed order. Results must not depend on which thread does which."""
    cdef Py_ssize_t task
    cdef double start = 0
    cdef int halvings = 0
    if threads > 1 and tasks > 1:
        start = seconds_now()
        if start < load_shared(pacing() + HALVED_UNTIL):
            halvings = <int>load_shared(pacing() + HALVINGS)
    if threads >> halvings > 1 and tasks > 1:
        pace(start, run_together(run, job, tasks, threads >> halvings), threads >> halvings, halvings)
    else:
        for task in range(tasks):
            run(job, task, 0)


cdef inline double run_together(Task run, void* job, Py_ssize_t tasks, int threads) noexcept nogil:
    """Returns the seconds from the start of the first task to the end of the last."""
    cdef Py_ssize_t task
    # Neighbouring tasks tend to read neighbouring memory, so a thread takes them in runs if there are plenty.
    cdef Py_ssize_t run_length = 1 + tasks // (32 * threads)
    cdef double[2] span
    cdef double* times = span
    for task in prange(tasks, num_threads=threads, schedule="dynamic", chunksize=run_length):
        if task == 0:
            store_shared(times, seconds_now())
        run(job, task, threadid())
        if (task + 1) % run_length == 0 or task == tasks - 1:
            store_shared(times + 1, seconds_now())
    return max(span[1] - span[0], 0.0)


cdef inline void pace(double start, double busy, int threads, int halvings) noexcept nogil:
    """Halve the team for a span if waiting for it has cost more than it saved.

    Every thread must turn up as a loop starts and ends, which takes a time slice if another program holds its core.
    A lone delay is more likely a fresh page or a sleeping thread, so it takes three slices to exceed the allowance.
    The span starts short, since BLAS's threads hold the cores only briefly, and doubles if the trouble goes on.
    """
    cdef double now = seconds_now(), waited = now - start - busy, allowance = 0.01
    cdef double debt = load_shared(pacing() + DEBT) + min(waited, 0.004) - busy * (threads - 1) / 2
    store_shared(pacing() + DEBT, min(max(debt, 0.0), allowance))
    if debt <= allowance:
        return
    cdef double last = load_shared(pacing() + HALVED_FOR), span = 10 * waited
    if start < load_shared(pacing() + HALVED_UNTIL) + 2 * last:
        span = max(span, 2 * last)
    span = min(span, 0.5)
    store_shared(pacing() + HALVINGS, halvings + 1)
    store_shared(pacing() + HALVED_FOR, span)
    store_shared(pacing() + HALVED_UNTIL, now + span)


cdef inline Py_ssize_t ceil_divide(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t multiple) noexcept nogil:
    return ceil_divide(a, multiple) * multiple


# One block of memory for each thread. `reserve` the parts, `allocate`, and `free(scratch.memory)` after use.
ctypedef struct Scratch:
    void* memory
    Py_ssize_t thread_bytes


cdef inline Py_ssize_t reserve(Scratch* scratch, Py_ssize_t size) noexcept nogil:
    """Add a part of `size` bytes, on cache lines of its own, and return its offset."""
    cdef Py_ssize_t offset = scratch.thread_bytes
    scratch.thread_bytes += round_up(size, CACHE_LINE)
    return offset


cdef inline int allocate(Scratch* scratch, int threads) except -1:
    scratch.thread_bytes += 4 * CACHE_LINE  # prefetchers reach past the lines that a thread writes
    scratch.memory = malloc(threads * scratch.thread_bytes + CACHE_LINE)
    if scratch.memory == NULL:
        raise MemoryError(f"cannot allocate {threads * scratch.thread_bytes} bytes of working memory")
    return 0


cdef inline void* part(const Scratch* scratch, int thread, Py_ssize_t offset) noexcept nogil:
    cdef char* start = <char*>scratch.memory
    return start + (-<size_t>start & (CACHE_LINE - 1)) + thread * scratch.thread_bytes + offset
