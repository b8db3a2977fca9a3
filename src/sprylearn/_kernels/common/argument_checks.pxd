"""The data of array arguments, checked for layout and size. None gives NULL."""

cimport numpy as cnp
from libc.stdint cimport int64_t
from sprylearn._kernels.common.arrays cimport array_data


cdef inline double* doubles(object array, Py_ssize_t size) except? NULL:
    return <double*>array_data(array, cnp.NPY_FLOAT64, size)


cdef inline int64_t* integers(object array, Py_ssize_t size) except? NULL:
    return <int64_t*>array_data(array, cnp.NPY_INT64, size)
