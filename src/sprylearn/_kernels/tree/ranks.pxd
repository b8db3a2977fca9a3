"""Columns whose values are replaced by their ranks among the column's distinct values."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint16_t
from libcpp.algorithm cimport lower_bound
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

ctypedef struct Column:
    void* ranks  # one for each stored value, in the narrowest type that holds `missing`
    int32_t missing  # the rank of NaN, which is one above all others
    bint has_missing
    int32_t levels  # of a category, whose codes are its ranks; otherwise 0
    const char* values
    Py_ssize_t stride
    bint is_float32
    Py_ssize_t count  # of stored values
    const int32_t* rows  # the rows of a sparse column's values, ascending; otherwise NULL
    int32_t zero  # the rank of the implicit zeros of a sparse column


cdef class RankedColumns:
    cdef vector[Column] columns
    cdef object references
    cdef char* rank_storage
    cdef atomic[Py_ssize_t] stored_bytes
    cdef readonly Py_ssize_t n_samples, n_features
    cdef readonly bint is_sparse


cdef inline int get_rank_size(const Column* column) noexcept nogil:
    """Return the size in bytes of one rank of `column`."""
    return 1 if column.missing < 1 << 8 else 2 if column.missing < 1 << 16 else 4


cdef inline int32_t get_stored_rank(const Column* column, Py_ssize_t index) noexcept nogil:
    if get_rank_size(column) == 1:
        return (<const uint8_t*>column.ranks)[index]
    if get_rank_size(column) == 2:
        return (<const uint16_t*>column.ranks)[index]
    return (<const int32_t*>column.ranks)[index]


cdef inline double get_stored_value(const Column* column, Py_ssize_t index) noexcept nogil:
    cdef const char* cell = column.values + index * column.stride
    return (<const float*>cell)[0] if column.is_float32 else (<const double*>cell)[0]


cdef inline Py_ssize_t find_stored_index(const Column* column, int32_t row) noexcept nogil:
    """Return the index at which a sparse column stores the value of `row`, or -1."""
    cdef int32_t* rows = <int32_t*>column.rows
    cdef Py_ssize_t index = lower_bound(rows, rows + column.count, row) - rows
    return index if index < column.count and rows[index] == row else -1


cdef inline double get_value(const Column* column, int32_t row) noexcept nogil:
    cdef Py_ssize_t index = row if column.rows == NULL else find_stored_index(column, row)
    return get_stored_value(column, index) if index >= 0 else 0


cdef inline double compute_threshold(double below, double above) noexcept nogil:
    """Return a threshold t with below <= t < above. NaN stands for a side that holds only missing values."""
    cdef double middle = below / 2 + above / 2
    if below != below or above != above:
        return INFINITY if below == below else -INFINITY
    return middle if below <= middle < above else below
