"""One dense or sparse row against a dense vector."""

from sprylearn._kernels.common.linalg cimport add_multiple, dot
from sprylearn._kernels.common.matrix_view cimport RowsView, fetch_row


cdef inline double row_dot(const RowsView* rows, Py_ssize_t i, const double* vector, double* buffer) noexcept nogil:
    """`buffer` has room for a row, and is only used for float32."""
    if rows.starts == NULL:
        return dot(fetch_row(rows, i, buffer), vector, rows.d)
    cdef const double* values = <const double*>rows.values
    cdef Py_ssize_t at = rows.starts[i], stop = rows.starts[i + 1]
    cdef double even = 0, odd = 0
    while at + 1 < stop:
        even += values[at] * vector[rows.columns[at]]
        odd += values[at + 1] * vector[rows.columns[at + 1]]
        at += 2
    if at < stop:
        even += values[at] * vector[rows.columns[at]]
    return even + odd


cdef inline void add_row(
    double* total, double factor, const RowsView* rows, Py_ssize_t i, double* buffer
) noexcept nogil:
    cdef const double* values = <const double*>rows.values
    cdef Py_ssize_t at
    if rows.starts == NULL:
        add_multiple(total, factor, fetch_row(rows, i, buffer), rows.d)
    else:
        for at in range(rows.starts[i], rows.starts[i + 1]):
            total[rows.columns[at]] += factor * values[at]


cdef inline double sparse_square(const RowsView* rows, Py_ssize_t i) noexcept nogil:
    cdef const double* values = <const double*>rows.values + rows.starts[i]
    return dot(values, values, rows.starts[i + 1] - rows.starts[i])


cdef inline const double* shifted_row(
    const RowsView* rows, Py_ssize_t i, const double* origin, double* buffer
) noexcept nogil:
    """A dense row in float64, less the `origin` unless that is NULL."""
    cdef const double* row = fetch_row(rows, i, buffer)
    cdef Py_ssize_t j
    if origin == NULL:
        return row
    for j in range(rows.d):
        buffer[j] = row[j] - origin[j]
    return buffer
