"""The scatter matrix of weighted rows times a few vectors, in one pass and without forming the matrix.

This is the step of a block Lanczos iteration (Golub and Underwood, "The block Lanczos method for computing
eigenvalues", 1977). A block of rows is projected, and multiplied by its projections while it is still in cache.
"""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdlib cimport free
from libc.string cimport memset
from sprylearn._kernels.common.linalg cimport add_multiple
from sprylearn._kernels.common.arrays cimport array_data, new_aligned, new_matrix
from sprylearn._kernels.common.matrix_view cimport Rows
from sprylearn._kernels.common.gemm cimport Ahead, Strides, multiply
from sprylearn._kernels.common.sample cimport Sample, centre_row, count_parts, padded, read_sample, weight_of
from sprylearn._kernels.common.parallel cimport Scratch, allocate, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, load, multiply_add, splat, store

cnp.import_array()

cdef enum:
    DEPTH = 16  # rows in a block

ctypedef struct Job:
    Sample sample
    const double* mean
    const double* vectors  # d x width
    const double* shifts  # the projections of the mean
    Py_ssize_t count, width, stride, parts
    Scratch results, scratch


cdef void product(
    double* out, const double* start, const double* left, const double* right, Strides by, Py_ssize_t rows,
    Py_ssize_t columns, Py_ssize_t depth, Ahead* ahead,
) noexcept nogil:
    multiply(out, start, left, right, by, rows, columns, depth, &ahead[0])


cdef void multiply_dense(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """The result has a row for each vector."""
    cdef Job* job = <Job*>context
    cdef Py_ssize_t n = job.sample.X.n, d = job.sample.X.d, stride = job.stride, width = job.width, start, rows, i
    cdef Py_ssize_t stop = (index + 1) * n // job.parts, item = 4 if job.sample.X.single else 8
    cdef double* out = <double*>part(&job.results, index, 0)
    cdef double* block = <double*>part(&job.scratch, thread, 0)
    cdef double* projected = block + DEPTH * stride
    cdef Ahead ahead
    memset(out, 0, job.results.thread_bytes)
    memset(block, 0, job.scratch.thread_bytes)
    for start from index * n // job.parts <= start < stop by DEPTH:
        rows = min(stop - start, <Py_ssize_t>DEPTH)
        for i in range(rows):
            centre_row(
                &job.sample, start + i, 0, job.mean, sqrt(weight_of(&job.sample, start + i)), block + i * stride, NULL
            )
        ahead.place = <const char*>job.sample.X.values + (start + rows) * d * item
        ahead.pace = 5 * DOUBLE_LANES * item // width + 1
        product(projected, NULL, block, job.vectors, Strides(width, 0, stride, 1, width), rows, width, d, &ahead)
        product(out, out, projected, block, Strides(stride, stride, 1, width, stride), job.count, d, rows, &ahead)


cdef inline void multiply_row(int vectors, const Job* job, Py_ssize_t i, Py_ssize_t c, double* out) noexcept nogil:
    cdef const double* values = <const double*>job.sample.X.values
    cdef Py_ssize_t width = job.width, start = job.sample.X.starts[i], stop = job.sample.X.starts[i + 1], j
    cdef Doubles totals[2]
    cdef const double* vector
    cdef double* place
    cdef int v
    for v in range(vectors):
        totals[v] = splat(0.0) - load(job.shifts + c + v * DOUBLE_LANES)
    for j in range(start, stop):
        vector = job.vectors + job.sample.X.columns[j] * width + c
        for v in range(vectors):
            totals[v] = multiply_add(splat(values[j]), load(vector + v * DOUBLE_LANES), totals[v])
    place = out + job.sample.X.d * width + c
    for v in range(vectors):
        totals[v] = totals[v] * splat(weight_of(&job.sample, i))
        store(place + v * DOUBLE_LANES, load(<const double*>place + v * DOUBLE_LANES) + totals[v])
    for j in range(start, stop):
        place = out + job.sample.X.columns[j] * width + c
        for v in range(vectors):
            store(
                place + v * DOUBLE_LANES,
                multiply_add(splat(values[j]), totals[v], load(<const double*>place + v * DOUBLE_LANES)),
            )


cdef void multiply_sparse(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """The result has a row for each column of X, not centred, and a last one for the sums of the projections."""
    cdef Job* job = <Job*>context
    cdef Py_ssize_t n = job.sample.X.n, whole = job.width - job.width % (2 * DOUBLE_LANES), i, c
    cdef double* out = <double*>part(&job.results, index, 0)
    memset(out, 0, job.results.thread_bytes)
    for i in range(index * n // job.parts, (index + 1) * n // job.parts):
        for c from 0 <= c < whole by 2 * DOUBLE_LANES:
            multiply_row(2, job, i, c, out)
        if whole < job.width:
            multiply_row(1, job, i, whole, out)


def scatter_times(Rows X not None, weights, mean, vectors, int threads):
    """For each row v of `vectors`, the weighted sum of ((x - mean) @ v) * (x - mean) over the rows x of X."""
    cdef Job job
    cdef Py_ssize_t d = X.view.d, count = len(vectors), width = round_up(count, DOUBLE_LANES), index, c, j
    cdef const double* given = <const double*>array_data(vectors, cnp.NPY_FLOAT64, count * d)
    cdef cnp.ndarray packed = new_aligned((d + 1) * width, cnp.NPY_FLOAT64)
    cdef cnp.ndarray result = new_matrix(count, d, cnp.NPY_FLOAT64)
    cdef double* columns = <double*>cnp.PyArray_DATA(packed)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef bint sparse = X.view.starts != NULL
    job.sample, job.mean = read_sample(X, None, weights, None), <const double*>array_data(mean, cnp.NPY_FLOAT64, d)
    job.vectors, job.shifts, job.count, job.width, job.stride = columns, columns + d * width, count, width, padded(d)
    job.results, job.scratch = Scratch(NULL, 0), Scratch(NULL, 0)
    cdef Py_ssize_t size = (d + 1) * width if sparse else count * job.stride
    job.parts = count_parts(X.view.n * (X.row_size + 4.0) * count * (2 if sparse else 0.5), size)
    reserve(&job.results, size * sizeof(double))
    reserve(&job.scratch, (not sparse) * DEPTH * (job.stride + width) * sizeof(double))
    cdef double* total
    try:
        allocate(&job.results, job.parts)
        allocate(&job.scratch, threads)
        with nogil:
            for j in range(d):
                for c in range(count):
                    columns[j * width + c] = given[c * d + j]
                    columns[d * width + c] += given[c * d + j] * job.mean[j]
            run_tasks(multiply_sparse if sparse else multiply_dense, &job, job.parts, threads)
            total = <double*>part(&job.results, 0, 0)
            for index in range(1, job.parts):
                add_multiple(total, 1, <const double*>part(&job.results, index, 0), size)
            for c in range(count):
                for j in range(d):
                    if sparse:
                        out[c * d + j] = total[j * width + c] - job.mean[j] * total[d * width + c]
                    else:
                        out[c * d + j] = total[c * job.stride + j]
        return result
    finally:
        free(job.results.memory)
        free(job.scratch.memory)
