"""Scalar quantization to a grid of 16-bit integers, on which distances are cheap and have a known error bound.

A row is clipped to a box (and, for Euclidean distances, a ball), then rounded to its integer *codes*. Neither
projection increases a distance, so by the triangle inequality

distance(x, y) >= distance(codes of x, codes of y) - error(x) - error(y),

and the matching upper bound holds for rows that were not clipped. This is the filter of Weber, Schek and Blott's
VA-file (1998). The bounds hold for any grid, so it is chosen from a small sample: a poor choice only costs time.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport M_SQRT2, floor, pow
from libcpp.algorithm cimport nth_element
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_aligned
from sprylearn._kernels.common.matrix_view cimport (
    CHEBYSHEV, MANHATTAN, MINKOWSKI, Metric, Rows, RowsView, copy_row, fetch_row,
)
from sprylearn._kernels.common.simd cimport store
from sprylearn._kernels.distance.exact cimport DensePair, total_of
from sprylearn._kernels.distance.tile cimport ABSOLUTE_DIFFERENCES, MISMATCHES, SQUARES

cnp.import_array()

cdef enum:
    ORIGIN_SAMPLE = 15
    RADIUS_SAMPLE = 128
    MAX_DOUBLE_LANES = 8  # doubles


cdef inline Py_ssize_t get_sample_index(Py_ssize_t sample_index, Py_ssize_t sample_size, Py_ssize_t n) noexcept nogil:
    """Return a row index from the golden-ratio sequence, which is evenly spread and does not alias periodic data."""
    cdef double position = sample_index * 0.6180339887498949
    return sample_index if sample_size == n else <Py_ssize_t>((position - floor(position)) * n)


cdef int find_origin(const RowsView* rows, double* origin) except -1:
    """Write the column medians of a sample, which are robust to outliers, to `origin`."""
    cdef Py_ssize_t sample_size = min(rows.n, <Py_ssize_t>ORIGIN_SAMPLE), stride = rows.d + MAX_DOUBLE_LANES, i, j, k
    cdef Doubles smallest = splat(0.0), other
    cdef vector[double] sample
    sample.resize(sample_size * stride)
    for i in range(sample_size):
        copy_row(rows, get_sample_index(i, sample_size, rows.n), &sample[i * stride])
    for i in range(sample_size // 2 + 1):  # a selection sort of all columns at once, which needs no branch
        for j from 0 <= j < rows.d by DOUBLE_LANES:
            smallest = load(<const double*>&sample[i * stride + j])
            for k in range(i + 1, sample_size):
                other = load(<const double*>&sample[k * stride + j])
                store(&sample[k * stride + j], maximum(smallest, other))
                smallest = minimum(smallest, other)
            store(origin + j, smallest)
    return 0


cdef double find_extent(const RowsView* rows, const double* origin, bint in_ball, double headroom) except -1:
    """Return the grid's radius in data units: `headroom` times that of a sample, ignoring extreme outliers."""
    cdef Py_ssize_t sample_size = min(rows.n, <Py_ssize_t>RADIUS_SAMPLE), i
    cdef double extents[RADIUS_SAMPLE]
    cdef double extent, largest = 0
    cdef DensePair pair
    cdef vector[double] row
    row.resize(rows.d)
    for i in range(sample_size):
        pair = DensePair(fetch_row(rows, get_sample_index(i, sample_size, rows.n), row.data()), origin, rows.d)
        extents[i] = sqrt(total_of(SQUARES, pair)) if in_ball else total_of(MAX_DIFFERENCE, pair)
        largest = max(largest, extents[i])
    nth_element(&extents[0], &extents[9 * sample_size // 10], &extents[0] + sample_size)
    extent = extents[9 * sample_size // 10]
    return min(headroom * largest, 32 * extent) if extent > 0 else headroom * largest


@cython.final
cdef class Grid:
    """A quantization grid for `rows`, whose radius is `headroom` times that of a sample of them."""

    def __init__(self, Rows rows not None, Metric metric not None, double headroom):
        cdef GridView* grid = &self.view
        cdef Py_ssize_t d = rows.view.d
        self.origin = new_aligned(d + MAX_DOUBLE_LANES, cnp.NPY_FLOAT64)
        cdef double* origin = <double*>cnp.PyArray_DATA(self.origin)
        grid.metric, grid.d, grid.words, grid.origin = metric.view, d, (d + 1) // 2, origin

        # The radius keeps every difference within 16 bits, and every score within 32.
        if metric.view.kind == HAMMING:
            grid.operation, grid.stretch = MISMATCHES, 1
            return
        if metric.view.kind == MANHATTAN:
            grid.operation, grid.radius = ABSOLUTE_DIFFERENCES, min(16383, 2.0 ** 29 / d)
        elif metric.view.kind == CHEBYSHEV:
            grid.operation, grid.radius = MAX_DIFFERENCE, 16383
        else:
            grid.operation, grid.radius = PRODUCTS, 32000 - sqrt(d) / 2

        find_origin(&rows.view, origin)
        cdef double extent = find_extent(&rows.view, origin, grid.operation == PRODUCTS, headroom)
        grid.scale = grid.radius / extent if 1e-150 < extent < 1e300 else 1
        grid.stretch = grid.scale * (1 + 1e-9)
        if metric.view.kind == ANGULAR:
            grid.stretch *= M_SQRT2
        elif metric.view.kind == MINKOWSKI and metric.view.p > 2:
            grid.stretch *= pow(d, 0.5 - 1 / metric.view.p)  # Hoelder's inequality
