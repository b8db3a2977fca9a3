from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset
from sprylearn._kernels.common.parallel cimport CACHE_LINE
from sprylearn._kernels.common.simd cimport prefetch


cdef enum MetricKind:
    EUCLIDEAN
    SQEUCLIDEAN
    ANGULAR  # cosine and correlation, on rows that carry their directions
    MANHATTAN
    CHEBYSHEV
    MINKOWSKI
    HAMMING

ctypedef struct MetricView:
    MetricKind kind
    double p

cdef class Metric:
    cdef MetricView view
    cdef readonly str name


# A row is read as ((x - origin) - offset) * scale. Two steps keep the mean of a far-away row exact.
ctypedef struct Direction:
    double origin
    double offset
    double scale

ctypedef struct RowsView:
    Py_ssize_t n
    Py_ssize_t d
    const void* values
    bint single  # float32
    const Direction* directions  # or NULL
    const int64_t* starts  # NULL for dense rows. Sparse rows are CSR, in float64, with sorted columns.
    const int32_t* columns

cdef class Rows:
    cdef RowsView view
    cdef readonly object values
    cdef readonly object directions
    cdef readonly object starts
    cdef readonly object columns


cdef inline const double* fetch_row(const RowsView* rows, Py_ssize_t i, double* buffer) noexcept nogil:
    """A dense row in float64: the row itself where possible, or else its image in `buffer`."""
    cdef Py_ssize_t j, d = rows.d
    cdef const double* row = <const double*>rows.values + i * d
    cdef const float* narrow = <const float*>rows.values + i * d
    cdef Direction direction
    if rows.single:
        for j in range(d):
            buffer[j] = narrow[j]
        row = buffer
    if rows.directions != NULL:
        direction = rows.directions[i]
        for j in range(d):
            buffer[j] = ((row[j] - direction.origin) - direction.offset) * direction.scale
        row = buffer
    return row


cdef inline void copy_row(const RowsView* rows, Py_ssize_t i, double* out) noexcept nogil:
    """Write a dense or sparse row to `out` in full."""
    cdef Py_ssize_t j
    cdef const double* row
    if rows.starts != NULL:
        memset(out, 0, rows.d * sizeof(double))
        for j in range(rows.starts[i], rows.starts[i + 1]):
            out[rows.columns[j]] = (<const double*>rows.values)[j]
    else:
        row = fetch_row(rows, i, out)
        if row != out:
            for j in range(rows.d):
                out[j] = row[j]


cdef inline void prefetch_row(const RowsView* rows, Py_ssize_t i) noexcept nogil:
    """Start loading a dense row. Past its first lines, the hardware follows by itself."""
    cdef Py_ssize_t offset = 0, size = rows.d * (4 if rows.single else 8)
    cdef const char* row = <const char*>rows.values + i * size
    while offset < min(size, <Py_ssize_t>(8 * CACHE_LINE)):
        prefetch(row + offset)
        offset += CACHE_LINE
    prefetch(row + size - 1)
