"""Distances between rows of numbers, categories and missing values.

Gower, "A general coefficient of similarity and some of its properties" (1971): the mean, over the columns that both
rows have, of the absolute difference divided by the column's range, or of 0 or 1 for a category. Rows with no
column in common are at distance 1. The same mean of squared differences gives Dixon's Euclidean distance with
missing values ("Pattern recognition with partly missing data", 1979).
"""

cimport numpy as cnp
from libc.string cimport memcpy
from sprylearn._kernels.common.arrays cimport array_data
from sprylearn._kernels.common.parallel cimport ceil_divide, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, absolute, load, load_first, minimum, splat, store, where_equal,
)

cnp.import_array()

cdef enum:
    STRIP_VECTORS = 4
    STRIP_COLUMNS = STRIP_VECTORS * DOUBLE_LANES
    TASK_ROWS = 32
    TASK_COLUMNS = 2048

ctypedef struct GowerJob:
    Py_ssize_t n, m, d
    const double* X
    const double* Y  # column by column
    const double* factors
    const double* caps
    bint squared
    double disjoint_distance  # the result for rows with no column in common
    double* out


cdef inline void fill_strip(const GowerJob* job, Py_ssize_t i, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef Doubles totals[STRIP_VECTORS]
    cdef Doubles common_counts[STRIP_VECTORS]
    cdef Doubles zero = splat(0.0), one = splat(1.0), y, difference
    cdef double distances[STRIP_COLUMNS]
    cdef const double* column
    cdef Py_ssize_t j
    cdef int v
    for v in range(STRIP_VECTORS):
        totals[v] = common_counts[v] = zero
    for j in range(job.d):
        column = job.Y + j * job.m + start
        for v in range(STRIP_VECTORS):
            if count == STRIP_COLUMNS:
                y = load(column + v * DOUBLE_LANES)
            else:
                y = load_first(
                    column + v * DOUBLE_LANES, min(max(count - v * DOUBLE_LANES, 0), <Py_ssize_t>DOUBLE_LANES)
                )
            difference = absolute(splat(job.X[i * job.d + j]) - y) * splat(job.factors[j])
            if job.squared:
                difference = difference * difference
            totals[v] = totals[v] + where_equal(difference, difference, minimum(difference, splat(job.caps[j])), zero)
            common_counts[v] = common_counts[v] + where_equal(difference, difference, one, zero)
    for v in range(STRIP_VECTORS):
        store(
            &distances[v * DOUBLE_LANES],
            where_equal(common_counts[v], zero, splat(job.disjoint_distance), totals[v] / common_counts[v])
        )
    memcpy(job.out + i * job.m + start, distances, count * sizeof(double))


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const GowerJob* job = <const GowerJob*>context
    cdef Py_ssize_t row_tasks = ceil_divide(job.n, TASK_ROWS), i, start
    cdef Py_ssize_t row_start = task % row_tasks * TASK_ROWS, column_start = task // row_tasks * TASK_COLUMNS
    for i in range(row_start, min(row_start + TASK_ROWS, job.n)):
        for start from column_start <= start < min(column_start + TASK_COLUMNS, job.m) by STRIP_COLUMNS:
            if start + STRIP_COLUMNS <= job.m:
                fill_strip(job, i, start, STRIP_COLUMNS)
            else:
                fill_strip(job, i, start, job.m - start)


def fill_distances(X, Y_transposed, factors, caps, bint squared, double disjoint_distance, out, int threads):
    """Write the means to `out`. Each difference is multiplied by `factors`, then clipped to `caps`. NaN is missing."""
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], m = Y_transposed.shape[1]
    cdef GowerJob job = GowerJob(
        n, m, d, <const double*>array_data(X, cnp.NPY_FLOAT64, n * d),
        <const double*>array_data(Y_transposed, cnp.NPY_FLOAT64, d * m),
        <const double*>array_data(factors, cnp.NPY_FLOAT64, d), <const double*>array_data(caps, cnp.NPY_FLOAT64, d),
        squared, disjoint_distance, <double*>array_data(out, cnp.NPY_FLOAT64, n * m),
    )
    with nogil:
        run_tasks(run_task, &job, ceil_divide(n, TASK_ROWS) * ceil_divide(m, TASK_COLUMNS), threads)
