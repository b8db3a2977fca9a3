"""The register tile (micro-kernel) of all distance computations: a few rows against a packed panel of points.

After Goto and van de Geijn, "Anatomy of high-performance matrix multiplication" (2008). A panel stores two SIMD
vectors of points, dimension by dimension and with one point in each lane, so no sum crosses lanes. A lane is a
float, a double, or a pair of 16-bit integers. Pass `operation` and `row_count` as compile-time constants.
"""

from libc.stdint cimport int32_t
from sprylearn._kernels.common.simd cimport (
    FLOAT_LANES, TILE_ROWS, Vec, absolute, lanes, load, maximum, multiply_add, pair_dot, pair_gaps, pair_maximum,
    pair_mismatches, splat, where_equal,
)
from sprylearn._kernels.common.vector_math cimport power

ctypedef fused lane:
    float
    double
    int32_t

cdef enum Operation:
    PRODUCTS
    SQUARES
    FUSED_PRODUCTS  # the FMA variants are faster, but their last bits depend on the instruction set
    FUSED_SQUARES
    ABSOLUTE_DIFFERENCES
    MAX_DIFFERENCE
    MISMATCHES
    POWERS  # doubles only

cdef enum:
    PANEL = 2 * FLOAT_LANES  # points in a panel of floats or integers; half as many for doubles


cdef inline Vec[lane] step(
    Operation operation, Vec[lane] total, Vec[lane] x, Vec[lane] y, lane p
) noexcept nogil:
    """Add the term of one dimension to `total`."""
    if lane is int32_t:
        if operation == ABSOLUTE_DIFFERENCES:
            return pair_dot(total, pair_gaps(x, y), splat(<int32_t>0x10001))
        if operation == MAX_DIFFERENCE:
            return pair_maximum(total, pair_gaps(x, y))
        if operation == MISMATCHES:
            return pair_dot(total, pair_mismatches(x, y), splat(<int32_t>0x10001))
        return pair_dot(total, x, y)
    else:
        if operation == PRODUCTS:
            return total + x * y
        if operation == SQUARES:
            return total + (x - y) * (x - y)
        if operation == FUSED_PRODUCTS:
            return multiply_add(x, y, total)
        if operation == FUSED_SQUARES:
            return multiply_add(x - y, x - y, total)
        if operation == ABSOLUTE_DIFFERENCES:
            return total + absolute(x - y)
        if operation == MAX_DIFFERENCE:
            return maximum(total, absolute(x - y))
        if lane is double:
            if operation == POWERS:
                return total + power(absolute(x - y), p)
        return total + where_equal(x, y, splat(<lane>0), splat(<lane>1))


cdef inline void tile(
    Operation operation, int row_count, const lane** rows, const lane* panel, Py_ssize_t depth, lane p,
    Vec[lane]* totals,
) noexcept nogil:
    """Accumulate `depth` dimensions into `totals`, which has two vectors for each of the `row_count` rows."""
    cdef Vec[lane] accumulators[2 * TILE_ROWS]
    cdef Vec[lane] left, right, x
    cdef Py_ssize_t j
    cdef int r, lane_count = lanes(panel)
    for r in range(2 * row_count):
        accumulators[r] = totals[r]
    for j in range(depth):
        left = load(panel + 2 * j * lane_count)
        right = load(panel + (2 * j + 1) * lane_count)
        for r in range(row_count):
            x = splat(rows[r][j])
            accumulators[2 * r] = step(operation, accumulators[2 * r], x, left, p)
            accumulators[2 * r + 1] = step(operation, accumulators[2 * r + 1], x, right, p)
    for r in range(2 * row_count):
        totals[r] = accumulators[r]


cdef inline void pack_point(
    const lane* point, Py_ssize_t depth, lane* panel, Py_ssize_t index
) noexcept nogil:
    """Write `point` into lane `index` of `panel`."""
    cdef Py_ssize_t j
    for j in range(depth):
        panel[j * 2 * lanes(point) + index] = point[j]
