"""Scores to probabilities, in either precision."""

from cython cimport floating
from libc.math cimport INFINITY, M_LN2
from sprylearn._kernels.common.simd cimport (
    FLOAT_LANES, Vec, absolute, first, greatest_lane, lane_sum, lanes, load, maximum, multiply_add, splat, store,
    where_less,
)


cdef inline Vec[floating] decay(Vec[floating] x) noexcept nogil:
    """e**x for x <= 0, and 0 where that would be subnormal. NaN stays NaN.

    Unlike `vector_math.exponential` it takes floats and uses FMA, at the price of bits that depend on the CPU.
    """
    cdef bint single = sizeof(floating) == 4
    cdef Vec[floating] least = splat(<floating>(-87 if single else -708)), clamped = maximum(least, x)
    # Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
    cdef Vec[floating] shift = splat(<floating>(1.5 * 2.0 ** 23 + 127 if single else 1.5 * 2.0 ** 52 + 1023))
    cdef Vec[floating] biased = multiply_add(clamped, splat(<floating>(1 / M_LN2)), shift), n = biased - shift
    cdef Vec[floating] r = multiply_add(n, splat(<floating>-0.693145751953125), clamped)
    r = multiply_add(n, splat(<floating>-1.4286068203094173e-06), r)
    cdef double coefficient = 1.0 / 5040 if single else 1.0 / 6227020800.0  # 1 / 7! or 1 / 13!
    cdef int term, degree = 7 if single else 13
    cdef Vec[floating] odd = splat(<floating>coefficient), even = splat(<floating>(coefficient * degree))
    for term in range(degree, 1, -2):
        coefficient *= term * (term - 1)
        odd = multiply_add(odd, r * r, splat(<floating>coefficient))
        even = multiply_add(even, r * r, splat(<floating>(coefficient * (term - 2))))
    return where_less(x, least, splat(<floating>0), multiply_add(odd, r, even) * (biased << (23 if single else 52)))


cdef inline Vec[floating] sigmoid(Vec[floating] x) noexcept nogil:
    cdef Vec[floating] zero = splat(<floating>0), one = splat(<floating>1), small = decay(zero - absolute(x))
    return where_less(x, zero, small, one) / (one + small)


cdef inline void softmax(
    floating* scores, Py_ssize_t count, Py_ssize_t k, Py_ssize_t stride, floating* tops, floating* totals
) noexcept nogil:
    """Turn padded rows of k scores into probabilities. A row's log-sum-exp is its top + log(its total)."""
    cdef floating padding[FLOAT_LANES]
    cdef Py_ssize_t width = lanes(<const floating*>scores), last = (k - 1) // width * width, i, j
    cdef Vec[floating] found, tail
    cdef floating* row
    for j in range(width):
        padding[j] = 0 if last + j < k else -INFINITY
    for i in range(count):
        row = scores + i * stride
        found = tail = load(row + last) + load(&padding[0])
        for j from 0 <= j < last by width:
            found = maximum(found, load(row + j))
        found = greatest_lane(found)
        tops[i] = first(found)
        for j from 0 <= j < last by width:
            store(row + j, load(row + j) - found)
        store(row + last, tail - found)
    for i in range(count):
        row, found = scores + i * stride, splat(<floating>0)
        for j from 0 <= j <= last by width:
            tail = decay(load(row + j))
            store(row + j, tail)
            found = found + tail
        totals[i] = first(lane_sum(found))
    for i in range(count):
        row, found = scores + i * stride, splat(<floating>1 / totals[i])
        for j from 0 <= j <= last by width:
            store(row + j, load(row + j) * found)
