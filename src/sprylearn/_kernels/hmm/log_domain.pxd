"""Recursions in logarithms, which nothing can underflow: Viterbi's (1967), and forward and backward.

Each row is kept relative to its best entry, so that neither a long sequence nor a far outlier costs digits.
"""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, log
from libc.stdint cimport int64_t
from libc.string cimport memset
from sprylearn._kernels.common.vector_math cimport logarithm
from sprylearn._kernels.hmm.trellis cimport Trellis, emissions, pause
from sprylearn._kernels.common.softmax cimport decay
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, first, greatest_lane, lane_sum, less_bits, load, lowest_bit, maximum, splat, store,
    where_less,
)


cdef inline Doubles greatest_sum(const double* a, const double* b, Py_ssize_t stride) noexcept nogil:
    """The greatest entry of a + b in every lane, and never -inf, so that it can be subtracted."""
    cdef Doubles top = splat(-DBL_MAX)
    cdef Py_ssize_t j
    for j from 0 <= j < stride by DOUBLE_LANES:
        top = maximum(top, load(a + j) + load(b + j))
    return greatest_lane(top)


cdef inline double log_sum(const double* a, const double* b, Py_ssize_t stride) noexcept nogil:
    """The logarithm of the sum of exp(a + b)."""
    cdef Doubles top = greatest_sum(a, b, stride), total = splat(0.0)
    cdef Py_ssize_t j
    for j from 0 <= j < stride by DOUBLE_LANES:
        total = total + decay(load(a + j) + load(b + j) - top)
    return first(top) + log(first(lane_sum(total)))


cdef inline Doubles reach(bint summed, const Trellis* trellis, const double* row, const double* matrix) noexcept nogil:
    """For one vector of columns, the greatest of row[i] + matrix[i], or the logarithm of the sum of their exps."""
    cdef Py_ssize_t stride = trellis.stride, i
    cdef Doubles top = splat(row[0]) + load(matrix), odd = splat(row[1]) + load(matrix + stride), total = splat(0.0)
    for i in range(2, trellis.k, 2):
        top = maximum(top, splat(row[i]) + load(matrix + i * stride))
        odd = maximum(odd, splat(row[i + 1]) + load(matrix + (i + 1) * stride))
    top = maximum(top, odd)
    if not summed:
        return top
    odd = maximum(top, splat(-DBL_MAX))
    for i in range(trellis.k):
        total = total + decay(splat(row[i]) + load(matrix + i * stride) - odd)
    return where_less(splat(0.0), total, top + logarithm(total), top)


cdef inline double log_forward(
    bint summed, const Trellis* trellis, Py_ssize_t start, Py_ssize_t stop
) except? -1 nogil:
    """The log-probability of the observations if `summed`, or else of them with the best path."""
    cdef Py_ssize_t stride = trellis.stride, t, j
    cdef double* row = trellis.lattice + start * stride
    cdef const double* emitted
    cdef Doubles best = splat(0.0), top, peak, found
    cdef double total = 0
    for t in range(start, stop):
        emitted, top = emissions(trellis, t), splat(-DBL_MAX)
        peak = greatest_sum(emitted, trellis.padding, stride)
        for j from 0 <= j < stride by DOUBLE_LANES:
            found = load(trellis.start + j) if t == start else reach(summed, trellis, row - stride, trellis.onward + j)
            found = (found - best) + (load(emitted + j) + load(trellis.padding + j) - peak)
            store(row + j, found)
            top = maximum(top, found)
        total += first(best) + first(peak)
        best, row = greatest_lane(top), row + stride
        if first(best) == -DBL_MAX:
            return -INFINITY
        pause(trellis, t)
    return total + (log_sum(row - stride, trellis.padding, stride) if summed else first(best))


cdef inline void trace_back(const Trellis* trellis, Py_ssize_t start, Py_ssize_t stop, int64_t* path) noexcept nogil:
    """Ties go to the lower state, from the last step back."""
    cdef Py_ssize_t stride = trellis.stride, t, j
    cdef const double* into = trellis.padding
    cdef const double* row
    cdef Doubles top
    cdef Py_ssize_t state
    cdef unsigned int best
    for t in range(stop - 1, start - 1, -1):
        row, state = trellis.lattice + t * stride, 0
        top = greatest_sum(row, into, stride)
        for j from stride - DOUBLE_LANES >= j >= 0 by DOUBLE_LANES:
            best = ~less_bits(load(row + j) + load(into + j), top) & ((1 << DOUBLE_LANES) - 1)
            state = j + lowest_bit(best) if best else state
        path[t], into = state, trellis.back + state * stride


cdef inline int log_backward(
    const Trellis* trellis, Py_ssize_t start, Py_ssize_t stop, double* spare, double* counts
) except -1 nogil:
    """Turn the lattice into posteriors. `counts` gets the expected transitions, unless it is NULL."""
    cdef Py_ssize_t stride = trellis.stride, t, i, j
    cdef double* backward = spare
    cdef double* pulls = spare + stride
    cdef double* row
    cdef double* place
    cdef const double* emitted
    cdef Doubles total, top, peak, share
    if counts != NULL:
        memset(counts, 0, trellis.k * stride * sizeof(double))
    for t in range(stop - 1, start - 1, -1):
        row, emitted = trellis.lattice + t * stride, emissions(trellis, t)
        for j from 0 <= j < stride by DOUBLE_LANES:
            store(
                backward + j,
                load(trellis.padding + j) if t == stop - 1 else reach(True, trellis, pulls, trellis.back + j)
            )
        total = splat(log_sum(row, backward, stride))
        for i in range(trellis.k if counts != NULL and t < stop - 1 else 0):
            for j from 0 <= j < stride by DOUBLE_LANES:
                place = counts + i * stride + j
                share = splat(row[i]) + load(trellis.onward + i * stride + j) + load(<const double*>pulls + j) - total
                store(place, load(<const double*>place) + decay(share))
        top, peak = greatest_sum(backward, trellis.padding, stride), greatest_sum(emitted, trellis.padding, stride)
        for j from 0 <= j < stride by DOUBLE_LANES:
            share = load(<const double*>backward + j)
            store(row + j, decay(load(<const double*>row + j) + share - total))
            store(pulls + j, (share - top) + (load(emitted + j) + load(trellis.padding + j) - peak))
        pause(trellis, t)
    return 0
