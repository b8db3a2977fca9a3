"""Transpose a matrix in bands that fit the cache."""

cimport numpy as cnp
from sprylearn._kernels.common.arrays cimport array_data, new_matrix
from sprylearn._kernels.common.parallel cimport ceil_divide, run_tasks
from sprylearn._kernels.common.transpose cimport ByColumn, gather_band

cnp.import_array()

cdef enum:
    BAND = 256  # rows of the result in a task

ctypedef struct Job:
    ByColumn source
    char* out


cdef void transpose_band(void* context, Py_ssize_t band, int thread) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t top = band * BAND, row_bytes = job.source.d * (4 if job.source.single else 8)
    gather_band(job.source, top, min(job.source.pitch - top, <Py_ssize_t>BAND), job.out + top * row_bytes)


def transposed(cnp.ndarray X not None, int threads):
    """A C-ordered copy of the transpose of a C-ordered float matrix."""
    cdef bint single = cnp.PyArray_TYPE(X) == cnp.NPY_FLOAT32
    cdef int dtype = cnp.NPY_FLOAT32 if single else cnp.NPY_FLOAT64
    cdef Py_ssize_t n = cnp.PyArray_DIM(X, 1), d = cnp.PyArray_DIM(X, 0)
    out = new_matrix(n, d, dtype)
    cdef Job job = Job(ByColumn(array_data(X, dtype, 0), n, d, single), <char*>cnp.PyArray_DATA(out))
    with nogil:
        run_tasks(transpose_band, &job, ceil_divide(n, BAND), threads)
    return out
