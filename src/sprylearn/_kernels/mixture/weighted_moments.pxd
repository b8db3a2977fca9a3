"""Moments of a transposed block whose rows each belong to several components in part.

The sums are about an origin for each component, as in `moments/scatter.pyx`, where a row has one group.
"""

from libc.math cimport sqrt
from sprylearn._kernels.mixture.log_density cimport BLOCK, PITCH
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, first, lane_sum, less_bits, load, multiply_add, popcount, splat, square_root, store,
)

# The vectors of a block in which a component has any share.
ctypedef struct Active:
    int places[BLOCK]
    int vectors, rows


cdef inline double find_active(const double* shares, Py_ssize_t length, Active* active) noexcept nogil:
    """Returns the sum of the shares."""
    cdef Doubles total = splat(0.0)
    cdef int i, found, vectors = 0, rows = 0
    for i from 0 <= i < length by DOUBLE_LANES:
        total = total + load(shares + i)
        found = popcount(less_bits(splat(0.0), load(shares + i)))
        active.places[vectors] = i
        vectors += found > 0
        rows += found
    active.vectors, active.rows = vectors, rows
    return first(lane_sum(total))


cdef enum:  # what `deviate` does beside summing the weighted deviations
    SQUARE  # adds their squares to `out`
    BLEND  # adds them to the block `out`
    SPREAD  # writes them to the block `out`, without gaps, with the roots of their shares as weights


cdef inline void deviate_columns(
    int columns, int task, const double* x, const double* shares, const Active* active, const double* origin,
    double* sums, double* out,
) noexcept nogil:
    cdef Doubles totals[4]
    cdef Doubles squares[4]
    cdef Doubles share, gap, weighted
    cdef int a, i, t
    for t in range(columns):
        totals[t] = squares[t] = splat(0.0)
    for a in range(active.vectors):
        i = active.places[a]
        share = load(shares + i)
        for t in range(columns):
            gap = load(x + t * PITCH + i) - splat(origin[t])
            weighted = gap * share
            if task == SPREAD:
                store(out + t * PITCH + a * DOUBLE_LANES, weighted)
                totals[t] = multiply_add(weighted, share, totals[t])
                continue
            totals[t] = totals[t] + weighted
            if task == SQUARE:
                squares[t] = multiply_add(weighted, gap, squares[t])
            else:
                store(out + t * PITCH + i, load(<const double*>out + t * PITCH + i) + weighted)
    for t in range(columns):
        sums[t] += first(lane_sum(totals[t]))
        if task == SQUARE:
            out[t] += first(lane_sum(squares[t]))


cdef inline void deviate(
    int task, const double* x, Py_ssize_t d, double* shares, const Active* active, const double* origin,
    double* sums, double* out,
) noexcept nogil:
    """Add one component's weighted deviations to `sums`. SPREAD leaves the roots of the shares in their place."""
    cdef Py_ssize_t whole = d - d % 4, step = 1 if task == SQUARE else PITCH, j
    cdef int a
    if task == SPREAD:
        for a in range(active.vectors):
            store(shares + active.places[a], square_root(load(<const double*>shares + active.places[a])))
    for j in range(0, whole, 4):
        deviate_columns(4, task, x + j * PITCH, shares, active, origin + j, sums + j, out + j * step)
    for j in range(whole, d):
        deviate_columns(1, task, x + j * PITCH, shares, active, origin + j, sums + j, out + j * step)


cdef inline void set_aside(
    const double* x, Py_ssize_t d, double share, const double* origin, double* sums, double* out
) noexcept nogil:
    """SPREAD for one row."""
    cdef double root = sqrt(share), gap
    cdef Py_ssize_t j
    for j in range(d):
        gap = x[j * PITCH] - origin[j]
        sums[j] += gap * share
        out[j * PITCH] = gap * root


cdef inline void product_tile(
    int width, bint diagonal, const double* upper, const double* lower, Py_ssize_t length, double* out,
    Py_ssize_t stride,
) noexcept nogil:
    """Add the products of four columns with `width` others, or with themselves."""
    cdef Doubles totals[16]
    cdef Doubles others[4]
    cdef Py_ssize_t i
    cdef int s, t
    for s in range(16):
        totals[s] = splat(0.0)
    for i from 0 <= i < length by DOUBLE_LANES:
        for t in range(width):
            others[t] = load(lower + t * PITCH + i)
        for s in range(4):
            for t in range(s if diagonal else 0, width):
                totals[4 * s + t] = multiply_add(load(upper + s * PITCH + i), others[t], totals[4 * s + t])
    for s in range(4):
        for t in range(s if diagonal else 0, width):
            out[s * stride + t] += first(lane_sum(totals[4 * s + t]))


cdef inline void add_products(
    const double* block, Py_ssize_t d, Py_ssize_t length, double* out, Py_ssize_t stride
) noexcept nogil:
    """Add the upper triangle of block' block. Both are padded to four columns, and that padding gets junk."""
    cdef Py_ssize_t top, j
    cdef const double* upper
    for top in range(0, d, 4):
        upper, j = block + top * PITCH, top + 4
        product_tile(4, True, upper, upper, length, out + top * stride + top, stride)
        while j < d:
            if d - j == 3 or d - j > 4:
                product_tile(3, False, upper, block + j * PITCH, length, out + top * stride + j, stride)
                j += 3
            else:
                product_tile(2, False, upper, block + j * PITCH, length, out + top * stride + j, stride)
                j += 2
