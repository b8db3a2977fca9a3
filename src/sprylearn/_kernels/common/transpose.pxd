"""Turn columns into rows, a band at a time. Data frames hold columns, while most kernels read rows."""

from cython cimport floating

cdef enum:
    STRIP = 8  # columns that are read side by side: more would collide in the cache

# Column j starts `pitch` values after column j - 1.
ctypedef struct ByColumn:
    const void* values
    Py_ssize_t pitch
    Py_ssize_t d
    bint single


cdef inline void copy_band(
    const floating* source, Py_ssize_t pitch, Py_ssize_t rows, Py_ssize_t d, floating* out
) noexcept nogil:
    cdef Py_ssize_t i, j, left
    for left from 0 <= left < d by STRIP:
        for i in range(rows):
            if left + STRIP <= d:
                for j in range(STRIP):
                    out[i * d + left + j] = source[(left + j) * pitch + i]
            else:
                for j in range(left, d):
                    out[i * d + j] = source[j * pitch + i]


cdef inline void gather_band(ByColumn X, Py_ssize_t top, Py_ssize_t rows, void* out) noexcept nogil:
    """Write some rows from `top` on to `out`, in C order and in their own dtype."""
    if X.single:
        copy_band(<const float*>X.values + top, X.pitch, rows, X.d, <float*>out)
    else:
        copy_band(<const double*>X.values + top, X.pitch, rows, X.d, <double*>out)
