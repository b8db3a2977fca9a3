"""Distances from dense or sparse rows to dense centers.

A center is stored as d values followed by its squared norm as a compensated sum (Knuth's TwoSum). A sparse row then
costs only its nonzeros: the center's norm over the other columns is a difference of two compensated sums, which is
accurate despite cancellation.
"""

from libc.float cimport DBL_EPSILON
from libc.stdint cimport int64_t
from sprylearn._kernels.common.matrix_view cimport ANGULAR, MetricView, RowsView, copy_row, fetch_row
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, load, multiply_add, splat, store
from sprylearn._kernels.distance.exact cimport DensePair, angular_distance, total_of
from sprylearn._kernels.distance.tile cimport PRODUCTS, SQUARES

ctypedef fused summand:
    double
    Doubles

cdef enum:
    NORM_PARTS = 2
    CENTER_BLOCK = 2 * DOUBLE_LANES  # transposed centers are padded to a multiple of this


cdef inline void add_exactly(summand* high, summand* low, summand x) noexcept nogil:
    """Add `x` to the compensated sum `high + low` (TwoSum)."""
    cdef summand total = high[0] + x
    cdef summand rounded_x = total - high[0]
    low[0] = low[0] + ((high[0] - (total - rounded_x)) + (x - rounded_x))
    high[0] = total


cdef inline void load_center(const RowsView* source, Py_ssize_t i, double* center, bint for_sparse) noexcept nogil:
    cdef double high = 0, low = 0
    cdef Py_ssize_t j
    copy_row(source, i, center)
    if for_sparse:
        for j in range(source.d):
            add_exactly(&high, &low, center[j] * center[j])
    center[source.d], center[source.d + 1] = high, low


cdef inline const double* fetch_dense_row(const RowsView* rows, Py_ssize_t i, double* buffer) noexcept nogil:
    """Return the argument `x` of `compute_center_distance`: the row if it is dense, else NULL."""
    return fetch_row(rows, i, buffer) if rows.starts == NULL else NULL


cdef inline double compute_dense_distance(
    MetricView metric, const double* x, const double* y, Py_ssize_t d
) noexcept nogil:
    return angular_distance(DensePair(x, y, d)) if metric.kind == ANGULAR else total_of(SQUARES, DensePair(x, y, d))


cdef inline double compute_center_distance(
    MetricView metric, const RowsView* rows, Py_ssize_t i, const double* x, const double* center
) noexcept nogil:
    """Return the squared Euclidean or the cosine distance from row `i` to `center`."""
    if rows.starts == NULL:
        return compute_dense_distance(metric, x, center, rows.d)
    cdef double squared_distance = 0, product = 0, high = 0, low = 0, value, c
    cdef int64_t offset
    for offset in range(rows.starts[i], rows.starts[i + 1]):
        value, c = (<const double*>rows.values)[offset], center[rows.columns[offset]]
        squared_distance += (value - c) * (value - c)
        product += value * c
        add_exactly(&high, &low, c * c)
    squared_distance += max((center[rows.d] - high) + (center[rows.d + 1] - low), 0.0)
    if metric.kind != ANGULAR:
        return squared_distance
    return 0.5 * squared_distance if squared_distance < 0.5 else min(1 - product, 2.0)


cdef inline void transpose_centers(
    const double* centers, Py_ssize_t k, Py_ssize_t d, Py_ssize_t start, Py_ssize_t stop, double* out,
    Py_ssize_t padded_count,
) noexcept nogil:
    """Write dimensions `start` to `stop` of the centers as lines of `padded_count` values. Line d is the norms."""
    cdef Py_ssize_t j, c
    for j in range(start, stop):
        for c in range(k):
            out[j * padded_count + c] = centers[c * (d + NORM_PARTS) + j]


cdef inline void estimate_center_block(
    int vector_count, const RowsView* rows, Py_ssize_t i, double norm, const double* transposed,
    Py_ssize_t padded_count, double* out,
) noexcept nogil:
    cdef Doubles products[6]
    cdef const double* line
    cdef int64_t offset
    cdef int v
    for v in range(vector_count):
        products[v] = splat(0.0)
    for offset in range(rows.starts[i], rows.starts[i + 1]):
        line = transposed + rows.columns[offset] * padded_count
        for v in range(vector_count):
            products[v] = multiply_add(
                splat((<const double*>rows.values)[offset]), load(line + v * DOUBLE_LANES), products[v]
            )
    line = transposed + rows.d * padded_count
    for v in range(vector_count):
        store(
            out + v * DOUBLE_LANES, multiply_add(products[v], splat(-2.0), load(line + v * DOUBLE_LANES) + splat(norm))
        )


cdef inline double estimate_squared_distances(
    const RowsView* rows, Py_ssize_t i, const double* transposed, Py_ssize_t padded_count, double max_norm, double* out
) noexcept nogil:
    """Estimate a sparse row's squared distance from each center, and return a bound on the error."""
    cdef const double* values = <const double*>rows.values + rows.starts[i]
    cdef Py_ssize_t c = 0, size = rows.starts[i + 1] - rows.starts[i]
    cdef double norm = total_of(PRODUCTS, DensePair(values, values, size))
    while padded_count - c >= 3 * CENTER_BLOCK:
        estimate_center_block(6, rows, i, norm, transposed + c, padded_count, out + c)
        c += 3 * CENTER_BLOCK
    if padded_count - c == 2 * CENTER_BLOCK:
        estimate_center_block(4, rows, i, norm, transposed + c, padded_count, out + c)
    elif padded_count > c:
        estimate_center_block(2, rows, i, norm, transposed + c, padded_count, out + c)
    return (2 * size + rows.d + 16) * DBL_EPSILON * (norm + max_norm)
