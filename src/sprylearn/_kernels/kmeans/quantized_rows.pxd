cimport numpy as cnp
from libc.stdint cimport int32_t
from sprylearn._kernels.distance.quantization cimport Grid, GridView

ctypedef struct CodesView:
    GridView grid
    int32_t* words  # row by row
    int32_t* half_norms  # with all bits flipped for a row whose codes give lower bounds only
    double error  # the largest quantization error of any row


cdef inline CodesView view_codes(tuple codes) except *:
    """Read what `encode_rows` returned."""
    grid, words, half_norms, error = codes
    return CodesView(
        (<Grid?>grid).view, <int32_t*>cnp.PyArray_DATA(words), <int32_t*>cnp.PyArray_DATA(half_norms), error
    )


cdef inline int32_t get_half_norm(const CodesView* codes, Py_ssize_t row) noexcept nogil:
    return max(codes.half_norms[row], ~codes.half_norms[row])
