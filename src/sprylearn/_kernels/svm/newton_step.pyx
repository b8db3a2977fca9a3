"""The parts of a Newton step for a linear SVM: products with the rows, their outer products, and a line search.

After Keerthi and DeCoste, "A modified finite Newton method for fast solution of large scale linear SVMs" (2005).
Every row has an implicit last column equal to `bias`. Sums over rows use chunks that depend only on the data.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from sprylearn._kernels.common.linalg cimport add_multiple, dot, factorise, substitute
from sprylearn._kernels.common.arrays cimport new_matrix
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView, copy_row, fetch_row, prefetch_row
from sprylearn._kernels.distance.tile cimport FUSED_PRODUCTS, tile
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, TILE_ROWS, Doubles, first, lane_sum, load, load_first, maximum, minimum, multiply_add, splat, store,
    where_equal,
)
from sprylearn._kernels.common.argument_checks cimport doubles, integers
from sprylearn._kernels.common.row_operations cimport add_row, row_dot

import numpy as np

cnp.import_array()

cdef enum:
    ROWS_PER_TASK = 512  # rows in a task
    ROWS_PER_PANEL = 96  # rows whose outer products are summed in registers
    PANEL_WIDTH = 2 * DOUBLE_LANES
    TILE_MULTIPLE = 48  # whole tiles on every instruction set
    MAX_CHUNKS = 16
    MAX_PARTIAL_VALUES = 1 << 21

ctypedef struct RowJob:
    const RowsView* X
    double bias
    const double* weights
    const double* intercepts
    const int64_t* ids
    Py_ssize_t count, chunk_count, size, stride
    double* out
    Scratch scratch
    Py_ssize_t buffer, panels, columns


cdef int run_job(
    RowJob* job, void (*task)(void*, Py_ssize_t, int) noexcept nogil, Py_ssize_t tasks, int threads
) except -1:
    job.buffer = reserve(&job.scratch, 8 * (job.stride + job.X.d * (job.X.starts == NULL)))
    allocate(&job.scratch, threads)
    with nogil:
        run_tasks(task, job, tasks, threads)
    free(job.scratch.memory)
    return 0


cdef RowJob create_job(Rows X) noexcept:
    cdef RowJob job
    memset(&job, 0, sizeof(RowJob))
    job.X = &X.view
    return job


cdef void score_block(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef RowJob* job = <RowJob*>context
    cdef Py_ssize_t i, k, d = job.X.d, first_row = task * ROWS_PER_TASK
    cdef Py_ssize_t stop_row = min(first_row + ROWS_PER_TASK, job.X.n)
    cdef double* buffer = <double*>part(&job.scratch, thread, job.buffer)
    cdef const double* row
    if job.X.starts != NULL:
        for k in range(job.count):  # one output at a time keeps its weights in cache
            for i in range(first_row, stop_row):
                job.out[i * job.count + k] = row_dot(job.X, i, job.weights + k * d, NULL) + job.intercepts[k]
        return
    for i in range(first_row, stop_row):
        row = fetch_row(job.X, i, buffer)
        for k in range(job.count):
            job.out[i * job.count + k] = dot(row, job.weights + k * d, d) + job.intercepts[k]


def compute_scores(Rows X not None, weights, intercepts, int threads):
    """X @ weights.T + intercepts."""
    cdef RowJob job = create_job(X)
    job.count = len(intercepts)
    job.weights, job.intercepts = doubles(weights, job.count * X.view.d), doubles(intercepts, job.count)
    cdef cnp.ndarray out = new_matrix(X.view.n, job.count, cnp.NPY_FLOAT64)
    job.out = <double*>cnp.PyArray_DATA(out)
    run_job(&job, score_block, ceil_divide(X.view.n, ROWS_PER_TASK), threads)
    return out


cdef void sum_rows_chunk(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef RowJob* job = <RowJob*>context
    cdef double* total = job.out + task * job.size
    cdef double* buffer = <double*>part(&job.scratch, thread, job.buffer)
    cdef double weight_sum = 0
    cdef Py_ssize_t k
    for k in range(task * job.count // job.chunk_count, (task + 1) * job.count // job.chunk_count):
        if job.X.starts == NULL:
            prefetch_row(job.X, job.ids[min(k + 4, job.count - 1)])
        add_row(total, job.weights[k], job.X, job.ids[k], buffer)
        weight_sum += job.weights[k]
    total[job.X.d] = weight_sum * job.bias


cdef sum_over_rows(
    RowJob* job, void (*task)(void*, Py_ssize_t, int) noexcept nogil, ids, weights, double work, int threads
):
    """Run `task` on each chunk of the rows `ids`, and sum the resulting vectors of length `job.size`."""
    job.count = len(ids)
    job.ids, job.weights = integers(ids, job.count), doubles(weights, job.count)
    cdef double max_chunks = min(work / (100_000 + 16 * job.size), MAX_PARTIAL_VALUES / <double>job.size + 2)
    job.chunk_count = 1
    while 2 * job.chunk_count <= min(max_chunks, <double>MAX_CHUNKS):
        job.chunk_count *= 2
    totals = np.zeros((job.chunk_count, job.size))
    job.out = <double*>cnp.PyArray_DATA(totals)
    run_job(job, task, job.chunk_count, threads)
    cdef Py_ssize_t k
    for k in range(1, job.chunk_count):
        add_multiple(job.out, 1, job.out + k * job.size, job.size)
    return totals[0]


def sum_rows(Rows X not None, double bias, ids, weights, int threads):
    """Return the weighted sum of the rows `ids`."""
    cdef RowJob job = create_job(X)
    job.bias, job.size = bias, round_up(X.view.d + 1, 8)
    return sum_over_rows(&job, sum_rows_chunk, ids, weights, len(ids) * (X.row_size + 10), threads)[:X.view.d + 1]


cdef void add_sparse_products(const RowJob* job, Py_ssize_t k, double* total) noexcept nogil:
    cdef const RowsView* X = job.X
    cdef const double* values = <const double*>X.values
    cdef Py_ssize_t a, b, start = X.starts[job.ids[k]]
    cdef double factor
    cdef double* row
    for a in range(start, X.starts[job.ids[k] + 1]):
        factor, row = job.weights[k] * values[a], total + X.columns[a] * job.stride
        for b in range(start, a + 1):
            row[X.columns[b]] += factor * values[b]
    add_row(total + X.d * job.stride, job.weights[k] * job.bias, X, job.ids[k], NULL)
    total[X.d * job.stride + X.d] += job.weights[k] * job.bias * job.bias


cdef void add_dense_products(
    const RowJob* job, int thread, Py_ssize_t first_row, Py_ssize_t depth, double* total
) noexcept nogil:
    cdef Doubles sums[2 * TILE_ROWS]
    cdef const double* rows[TILE_ROWS]
    cdef double* row = <double*>part(&job.scratch, thread, job.buffer)
    cdef double* panels = <double*>part(&job.scratch, thread, job.panels)
    cdef double* columns = <double*>part(&job.scratch, thread, job.columns)
    cdef Py_ssize_t k, i, j, r, size = job.X.d + 1
    cdef double* out
    memset(row, 0, 8 * job.stride)
    row[size - 1] = job.bias
    for k in range(depth):
        prefetch_row(job.X, job.ids[min(first_row + k + 2, job.count - 1)])
        copy_row(job.X, job.ids[first_row + k], row)
        for j from 0 <= j < size by PANEL_WIDTH:
            memcpy(panels + j * ROWS_PER_PANEL + k * PANEL_WIDTH, row + j, 8 * PANEL_WIDTH)
        for j in range(size):
            columns[j * (ROWS_PER_PANEL + 8) + k] = job.weights[first_row + k] * row[j]
    for j from 0 <= j < size by PANEL_WIDTH:
        for i from j - j % TILE_ROWS <= i < size by TILE_ROWS:
            for r in range(TILE_ROWS):
                rows[r] = columns + min(i + r, size - 1) * (ROWS_PER_PANEL + 8)
                sums[2 * r] = sums[2 * r + 1] = splat(0.0)
            tile(FUSED_PRODUCTS, TILE_ROWS, rows, <const double*>panels + j * ROWS_PER_PANEL, depth, 0.0, &sums[0])
            for r in range(2 * TILE_ROWS):
                out = total + (i + r // 2) * job.stride + j + r % 2 * DOUBLE_LANES
                store(out, load(out) + sums[r])


cdef void sum_outer_products_chunk(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef RowJob* job = <RowJob*>context
    cdef Py_ssize_t k, start = task * job.count // job.chunk_count, stop = (task + 1) * job.count // job.chunk_count
    if job.X.starts != NULL:
        for k in range(start, stop):
            add_sparse_products(job, k, job.out + task * job.size)
    else:
        for k from start <= k < stop by ROWS_PER_PANEL:
            add_dense_products(job, thread, k, min(stop - k, <Py_ssize_t>ROWS_PER_PANEL), job.out + task * job.size)


def sum_outer_products(Rows X not None, double bias, ids, weights, int threads):
    """Return X'WX for the rows `ids`. Only the lower triangle is valid."""
    cdef RowJob job = create_job(X)
    cdef Py_ssize_t size = X.view.d + 1
    job.bias, job.stride = bias, round_up(size, 16)
    job.size = round_up(size, TILE_MULTIPLE) * job.stride
    job.panels = reserve(&job.scratch, 8 * ROWS_PER_PANEL * job.stride)
    job.columns = reserve(&job.scratch, 8 * (ROWS_PER_PANEL + 8) * size)
    total = sum_over_rows(
        &job, sum_outer_products_chunk, ids, weights, len(ids) * (X.row_size + 16.0) ** 2 / 12, threads
    )
    return total.reshape(-1, job.stride)[:size, :size]


def inner_product(x, y):
    """Return x'y. BLAS is avoided, because its rounding depends on its thread count."""
    return dot(doubles(x, len(x)), doubles(y, len(x)), len(x))


def factorize_shifted(double[:, ::1] matrix not None):
    """Factorize I + `matrix` in place, from its lower triangle. Return whether it is numerically positive definite."""
    cdef bint is_positive_definite
    cdef Py_ssize_t j
    with nogil:
        for j in range(matrix.shape[0]):
            matrix[j, j] = max(matrix[j, j], 0) + 1
        is_positive_definite = factorise(&matrix[0, 0], matrix.shape[0], matrix.shape[1], 1e-13)
    return is_positive_definite


def solve_factorized(factor, vector):
    """Solve a linear system, given its `factor` from `factorize_shifted`."""
    cdef Py_ssize_t size = len(vector)
    solution = np.array(vector)
    substitute(doubles(factor, size * size), size, size, <double*>doubles(solution, size))
    return solution


ctypedef struct LineSearch:
    const double* unclipped_duals
    const double* sigma
    const double* upper
    const double* rates
    Py_ssize_t n


cdef inline void add_derivatives(
    const LineSearch* line, Py_ssize_t i, int count, double step_size, Doubles* slope, Doubles* curvature
) noexcept nogil:
    cdef Doubles rate = load_first(line.rates + i, count), dual_rate = rate * load_first(line.sigma + i, count)
    cdef Doubles unclipped_dual = multiply_add(
        dual_rate, splat(-step_size), load_first(line.unclipped_duals + i, count)
    )
    cdef Doubles dual = minimum(maximum(unclipped_dual, splat(0.0)), load_first(line.upper + i, count))
    slope[0] = slope[0] - dual * rate
    curvature[0] = curvature[0] + where_equal(dual, unclipped_dual, dual_rate * rate, splat(0.0))


def find_step_size(unclipped_duals, sigma, upper, rates, double penalty_slope, double penalty_curvature):
    """Return the step size t that minimizes the objective along a direction. It is the root of the derivative,

        penalty_slope + t * penalty_curvature - sum(rates * clip(unclipped_duals - t * sigma * rates, 0, upper)),

    which is increasing and piecewise linear, so that Newton's method with a bisection safeguard finds it.
    """
    cdef Py_ssize_t i, n = len(unclipped_duals)
    cdef LineSearch line = LineSearch(
        doubles(unclipped_duals, n), doubles(sigma, n), doubles(upper, n), doubles(rates, n), n
    )
    cdef double low = 0, high = INFINITY, step_size = 1, slope, step
    cdef Doubles slopes, curvatures
    with nogil:
        for _ in range(100):
            slopes = curvatures = splat(0.0)
            for i from 0 <= i < n - n % DOUBLE_LANES by DOUBLE_LANES:
                add_derivatives(&line, i, DOUBLE_LANES, step_size, &slopes, &curvatures)
            add_derivatives(&line, n - n % DOUBLE_LANES, n % DOUBLE_LANES, step_size, &slopes, &curvatures)
            slope = penalty_slope + step_size * penalty_curvature + first(lane_sum(slopes))
            step = -slope / (penalty_curvature + first(lane_sum(curvatures)))
            if not fabs(step) > 1e-6 * step_size:
                break
            if slope < 0:
                low = step_size
            else:
                high = step_size
            step_size = step_size + step if low < step_size + step < high else (low + high) / 2
    return step_size
