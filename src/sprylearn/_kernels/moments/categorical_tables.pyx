"""Tables of discrete variables: counts of their combinations, and random draws from their rows."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector
from sprylearn._kernels.common.parallel cimport run_tasks

import numpy as np

cnp.import_array()

ctypedef struct TableJob:
    const void* columns
    bint is_uint8
    Py_ssize_t n, cells
    const int64_t* rows
    const double* weights
    const int64_t* chosen
    const int64_t* starts
    double* out

ctypedef fused code_t:
    uint8_t
    int32_t


cdef inline void count_column(const TableJob* job, const code_t* codes, double* out) noexcept nogil:
    cdef const int64_t* rows = job.rows
    cdef const double* weights = job.weights
    cdef Py_ssize_t cells = job.cells, i
    for i in range(job.n):
        out[codes[i] * cells + rows[i]] += 1 if weights == NULL else weights[i]


cdef void count_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const TableJob* job = <const TableJob*>context
    cdef Py_ssize_t j = job.chosen[task]
    cdef double* out = job.out + job.starts[task] * job.cells
    memset(out, 0, (job.starts[task + 1] - job.starts[task]) * job.cells * sizeof(double))
    if job.is_uint8:
        count_column(job, <const uint8_t*>job.columns + j * job.n, out)
    else:
        count_column(job, <const int32_t*>job.columns + j * job.n, out)


def count(cnp.ndarray columns not None, chosen, starts, rows, Py_ssize_t cells, weights, int threads):
    """Return weighted counts, with a column per cell. Rows from starts[i] are the categories of chosen[i].

    `columns` has a row of uint8 or int32 codes for each variable, and `rows` gives each observation's cell.
    """
    cdef TableJob job
    cdef Py_ssize_t tasks = len(chosen)
    job.is_uint8, job.n, job.cells = cnp.PyArray_ITEMSIZE(columns) == 1, columns.shape[1], cells
    job.columns = array_data(columns, cnp.NPY_UINT8 if job.is_uint8 else cnp.NPY_INT32, 0)
    job.chosen = <const int64_t*>array_data(chosen, cnp.NPY_INT64, tasks)
    job.rows = <const int64_t*>array_data(rows, cnp.NPY_INT64, job.n)
    job.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, job.n)
    job.starts = <const int64_t*>array_data(starts, cnp.NPY_INT64, tasks + 1)
    cdef cnp.ndarray result = new_matrix(job.starts[tasks], cells, cnp.NPY_FLOAT64)
    job.out = <double*>cnp.PyArray_DATA(result)
    with nogil:
        run_tasks(count_task, &job, tasks, threads)
    return result


def draw(probabilities, rows, uniforms, Py_ssize_t before=0):
    """For each uniform number, sample a column by inverse CDF from one row of `probabilities`.

    `rows` selects the row. If it is None, the previous draw does, as in a Markov chain. A column of probability 0 is
    never drawn.
    """
    cdef cnp.ndarray cumulative = np.cumsum(probabilities, axis=1, dtype=float).copy()
    cdef Py_ssize_t n = len(uniforms), width = cumulative.shape[1], i, low, remaining, half
    cdef const double* table = <const double*>cnp.PyArray_DATA(cumulative)
    cdef const int64_t* row_indices = <const int64_t*>array_data(rows, cnp.NPY_INT64, n)
    cdef const double* numbers = <const double*>array_data(uniforms, cnp.NPY_FLOAT64, n)
    cdef cnp.ndarray result = new_vector(n, cnp.NPY_INT64)
    cdef int64_t* out = <int64_t*>cnp.PyArray_DATA(result)
    cdef const double* row
    cdef double target
    with nogil:
        for i in range(n):
            row, low, remaining = table + (before if row_indices == NULL else row_indices[i]) * width, 0, width
            target = numbers[i] * row[width - 1]
            while remaining > 1:
                half = remaining // 2
                low += half * (row[low + half - 1] <= target)
                remaining -= half
            out[i] = before = low
    return result
