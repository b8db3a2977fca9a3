"""NumPy arrays through the C API, for calls too short to afford a memoryview."""

cimport numpy as cnp
from sprylearn._kernels.common.parallel cimport CACHE_LINE


cdef inline void* array_data(object array, int dtype, Py_ssize_t size) except? NULL:
    """The data of a C-ordered array of `dtype` with at least `size` items. None gives NULL."""
    if array is None:
        return NULL
    if not (
        cnp.PyArray_Check(array)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), dtype)
        and cnp.PyArray_SIZE(array) >= size
    ):
        raise TypeError("a kernel was given an array of the wrong layout, dtype or size")
    return cnp.PyArray_DATA(array)


cdef inline cnp.ndarray new_vector(Py_ssize_t size, int dtype):
    cdef cnp.npy_intp length = size
    return cnp.PyArray_EMPTY(1, &length, dtype, 0)


cdef inline cnp.ndarray new_matrix(Py_ssize_t rows, Py_ssize_t columns, int dtype):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_EMPTY(2, shape, dtype, 0)


cdef inline cnp.ndarray new_aligned(Py_ssize_t size, int dtype):
    """A vector of zeros that starts on a cache line, so that no vector load straddles two."""
    cdef cnp.npy_intp length = size + CACHE_LINE
    cdef cnp.ndarray padded = cnp.PyArray_ZEROS(1, &length, dtype, 0)
    cdef size_t skipped_bytes = -<size_t>cnp.PyArray_DATA(padded) & (CACHE_LINE - 1)
    cdef Py_ssize_t skipped = skipped_bytes // cnp.PyArray_ITEMSIZE(padded)
    return padded[skipped:skipped + size]


cdef inline void* owned_zeros(list owners, Py_ssize_t size) except NULL:
    """`size` bytes of zeros that start on a cache line, and live as long as the list."""
    cdef cnp.npy_intp length = size + CACHE_LINE
    owners.append(cnp.PyArray_ZEROS(1, &length, cnp.NPY_UINT8, 0))
    cdef char* start = <char*>cnp.PyArray_DATA(owners[len(owners) - 1])
    return start + (-<size_t>start & (CACHE_LINE - 1))
