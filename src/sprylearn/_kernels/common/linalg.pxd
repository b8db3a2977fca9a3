"""Products of vectors, and a Cholesky factor for solvers that run inside threads, where LAPACK may not."""

from libc.math cimport sqrt
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, first, lane_sum, load, load_first, multiply_add, prefetch, splat, store,
)


cdef inline double dot(const double* x, const double* y, Py_ssize_t size) noexcept nogil:
    return dot_fetching(x, y, size, NULL)


cdef inline double dot_fetching(const double* x, const double* y, Py_ssize_t size, const char* ahead) noexcept nogil:
    """The product, while as many bytes are fetched from `ahead`, unless it is NULL."""
    cdef Doubles even = splat(0.0), odd = splat(0.0)
    cdef Py_ssize_t j = 0
    while j + 2 * DOUBLE_LANES <= size:
        if ahead != NULL:
            prefetch(ahead + j * 8)
        even = multiply_add(load(x + j), load(y + j), even)
        odd = multiply_add(load(x + j + DOUBLE_LANES), load(y + j + DOUBLE_LANES), odd)
        j += 2 * DOUBLE_LANES
    if j + DOUBLE_LANES <= size:
        even = multiply_add(load(x + j), load(y + j), even)
        j += DOUBLE_LANES
    if j < size:
        odd = multiply_add(load_first(x + j, size - j), load_first(y + j, size - j), odd)
    return first(lane_sum(even + odd))


cdef inline void four_dots(
    const double* x, const double* rows, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t size, double* out
) noexcept nogil:
    """The products of x with four rows. If `count` is less, the last row stands in for the rest."""
    cdef Doubles totals[4]
    cdef const double* starts[4]
    cdef Py_ssize_t j, r, whole = size - size % DOUBLE_LANES
    for r in range(4):
        totals[r], starts[r] = splat(0.0), rows + min(r, count - 1) * stride
    for j from 0 <= j < whole by DOUBLE_LANES:
        for r in range(4):
            totals[r] = multiply_add(load(x + j), load(starts[r] + j), totals[r])
    for r in range(4):
        if whole < size:
            totals[r] = multiply_add(
                load_first(x + whole, size - whole), load_first(starts[r] + whole, size - whole), totals[r]
            )
        out[r] = first(lane_sum(totals[r]))


cdef inline void add_multiple(double* total, double factor, const double* x, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j = 0
    while j + DOUBLE_LANES <= size:
        store(total + j, multiply_add(splat(factor), load(x + j), load(total + j)))
        j += DOUBLE_LANES
    while j < size:
        total[j] += factor * x[j]
        j += 1


cdef inline bint factorise(double* matrix, Py_ssize_t size, Py_ssize_t stride, double least_share) noexcept nogil:
    """Replace a lower triangle, whose diagonal is positive, by its Cholesky factor with the diagonal inverted.

    No pivot falls below `least_share` of its diagonal entry. Returns whether none had to be raised to that.
    """
    cdef Py_ssize_t left, i, j, k
    cdef double known[4]
    cdef double* row
    cdef double rest
    cdef bint sound = True
    for left in range(0, size, 4):
        for i in range(left, size):
            row = matrix + i * stride
            four_dots(row, matrix + left * stride, stride, size - left, left, known)
            for j in range(left, min(left + 4, i + 1)):
                rest = row[j] - known[j - left]
                for k in range(left, j):
                    rest -= row[k] * matrix[j * stride + k]
                if j < i:
                    row[j] = rest * matrix[j * stride + j]
                elif rest > least_share * row[j]:
                    row[j] = 1 / sqrt(rest)
                else:
                    row[j], sound = 1 / sqrt(max(-rest, least_share * row[j])), False
    return sound


cdef inline void substitute(const double* factor, Py_ssize_t size, Py_ssize_t stride, double* x) noexcept nogil:
    """Solve the factorised system for the right-hand side `x`, in place."""
    cdef Py_ssize_t i
    for i in range(size):
        x[i] = (x[i] - dot(factor + i * stride, x, i)) * factor[i * stride + i]
    for i in range(size - 1, -1, -1):
        x[i] *= factor[i * stride + i]
        add_multiple(x, -x[i], factor + i * stride, i)
