"""Top-k selection: the lowest scores of a stream of integers, kept sorted by a branchless insertion."""

from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t
from sprylearn._kernels.common.simd cimport FLOAT_LANES, Ints, load, maximum, minimum, shift_in, splat, store

cdef enum:
    MAX_TOP_K = 2048  # above this size, sorted insertion costs more than it saves


cdef inline void clear_top_k(int32_t* top_k, Py_ssize_t size) noexcept nogil:
    """Fill `top_k` with INT32_MAX. `size` is a multiple of the lane count."""
    cdef Py_ssize_t i
    for i from 0 <= i < size by FLOAT_LANES:
        store(top_k + i, splat(<int32_t>INT32_MAX))


cdef inline void insert_top_k(int32_t* top_k, Py_ssize_t size, int32_t score) noexcept nogil:
    """Insert a score. Each entry becomes the median of itself, its predecessor and the score."""
    cdef Ints previous = splat(<int32_t>INT32_MIN), entries
    cdef Py_ssize_t i
    for i from 0 <= i < size by FLOAT_LANES:
        entries = load(top_k + i)
        store(top_k + i, minimum(entries, maximum(shift_in(previous, entries), splat(score))))
        previous = entries
