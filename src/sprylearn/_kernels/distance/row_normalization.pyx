"""Normalize rows to unit length, which reduces cosine and correlation distances to Euclidean ones."""

cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdlib cimport free
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_matrix
from sprylearn._kernels.common.matrix_view cimport Direction, Rows, RowsView, fetch_row
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, run_tasks
from sprylearn._kernels.distance.exact cimport DensePair, SparsePair, is_well_scaled, total_of
from sprylearn._kernels.distance.tile cimport PRODUCTS

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 256

ctypedef struct NormalizationJob:
    const RowsView* rows
    const double* ones  # NULL unless the rows are centered
    Direction* out
    Scratch scratch


cdef double compute_inverse_norm(const double* x, Py_ssize_t size, double squared_norm) noexcept nogil:
    """Return 1 / |x|, or 0 for a row of zeros."""
    cdef double largest = 0, total = 0
    cdef Py_ssize_t j
    if is_well_scaled(squared_norm):
        return 1 / sqrt(squared_norm)
    for j in range(size):
        largest = max(largest, abs(x[j]))
    if largest == 0:
        return 0
    if largest == INFINITY:
        return INFINITY
    for j in range(size):
        total += (x[j] / largest) * (x[j] / largest)
    return 1 / largest / sqrt(total)


cdef void normalize_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef NormalizationJob* job = <NormalizationJob*>context
    cdef const RowsView* rows = job.rows
    cdef double* buffer = <double*>part(&job.scratch, thread, 0)
    cdef const double* x
    cdef double origin = 0, offset = 0, squared_norm
    cdef Py_ssize_t i, j, size = rows.d
    for i in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, rows.n)):
        if rows.starts != NULL:
            x, size = <const double*>rows.values + rows.starts[i], rows.starts[i + 1] - rows.starts[i]
            squared_norm = total_of(PRODUCTS, SparsePair(rows, i, rows, i))
        else:
            x = fetch_row(rows, i, buffer)
            if job.ones != NULL:
                origin = x[0]
                for j in range(size):
                    buffer[j] = x[j] - origin
                x = buffer
                offset = total_of(PRODUCTS, DensePair(x, job.ones, size)) / size
                for j in range(size):
                    buffer[j] -= offset
            squared_norm = total_of(PRODUCTS, DensePair(x, x, size))
        job.out[i] = Direction(origin, offset, compute_inverse_norm(x, size, squared_norm))


def measure(Rows rows not None, bint centered, int threads):
    """An (origin, offset, scale) for each row. Only dense rows can be centered."""
    out = new_matrix(rows.view.n, 3, cnp.NPY_FLOAT64)
    cdef NormalizationJob job = NormalizationJob(&rows.view, NULL, <Direction*>cnp.PyArray_DATA(out), Scratch(NULL, 0))
    cdef vector[double] ones
    if centered:
        ones.assign(rows.view.d, 1.0)
        job.ones = ones.data()
    reserve(&job.scratch, 0 if rows.is_sparse else rows.view.d * sizeof(double))
    allocate(&job.scratch, threads)
    with nogil:
        run_tasks(normalize_chunk, &job, ceil_divide(rows.view.n, CHUNK_ROWS), threads)
    free(job.scratch.memory)
    return out
