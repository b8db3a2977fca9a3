"""Weighted sums of deviations from an origin, and of their squares or products, for each group of rows.

With the origin near the mean, one pass loses nothing to cancellation (Chan, Golub and LeVeque, "Algorithms
for computing the sample variance", 1983). Rows are buffered in a block for each group, and a full block is
multiplied by its own transpose while the next rows are being fetched.
"""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport sqrt
from libc.stdlib cimport free
from libc.string cimport memset
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector
from sprylearn._kernels.common.matrix_view cimport Rows, fetch_row
from sprylearn._kernels.common.gemm cimport Ahead, Strides, multiply
from sprylearn._kernels.common.sample cimport (
    Sample, centre_row, count_parts, dense_row, group_of, padded, read_sample, weight_of,
)
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, lanes, load, load_first, multiply_add, prefetch, splat, store, store_converted, where_equal,
)

import numpy as np

cnp.import_array()

cdef enum:
    BAND_ROWS = 192  # rows of the product matrix in one task
    STRIP_ROWS = 48  # rows of it whose operands stay in cache together

ctypedef struct ScatterJob:
    Sample sample
    const double* origins
    Py_ssize_t groups, matrices, chunk_count, bands, stride, depth
    Scratch results  # one for each chunk
    Py_ssize_t totals, present, sums, products
    Scratch scratch
    Py_ssize_t blocks, filled, scratch_sums
    bint narrow
    Py_ssize_t float32_products, scratch_row


cdef void add_product(
    floating* out, const floating* block, Py_ssize_t stride, Py_ssize_t depth, Py_ssize_t row_start,
    Py_ssize_t row_stop,
    Py_ssize_t left, Py_ssize_t right, Ahead* ahead,
) noexcept nogil:
    out += row_start * stride + left
    multiply(
        out, <const floating*>out, block + row_start, block + left, Strides(stride, stride, 1, stride, stride),
        row_stop - row_start, right - left, depth, &ahead[0],
    )


cdef void add_block(
    const ScatterJob* job, floating* out, const floating* block, Py_ssize_t depth, Py_ssize_t row_start,
    Py_ssize_t next_row,
) noexcept nogil:
    """Add a band of the upper triangle of block' block."""
    cdef Py_ssize_t width = job.sample.width, row_stop = min(row_start + BAND_ROWS, round_up(width, 4)), end, a
    cdef Py_ssize_t row_bytes = job.sample.X.d * (4 if job.sample.X.single else 8)
    cdef Ahead ahead = Ahead(<const char*>job.sample.X.values, 0)
    if job.bands == 1 and job.sample.X.starts == NULL:
        ahead.place += next_row * row_bytes
        ahead.pace = min(row_bytes * 24 * lanes(block) // (width * (width + 16)) + 1, <Py_ssize_t>64)
    while row_start < row_stop:
        end = row_stop if row_stop - row_start < STRIP_ROWS + STRIP_ROWS // 2 else row_start + STRIP_ROWS
        for a from row_start <= a < end by 4:
            add_product(out, block, job.stride, depth, a, a + 4, a - a % lanes(block), end, &ahead)
        if end < width:
            add_product(out, block, job.stride, depth, row_start, end, end, width, &ahead)
        row_start = end


cdef void flush_block(
    const ScatterJob* job, int thread, double* out, const double* block, Py_ssize_t depth, Py_ssize_t row_start,
    Py_ssize_t next_row,
) noexcept nogil:
    """Add block' block to `out`. With `narrow`, the block is float32, and only the sum over blocks is float64."""
    if not job.narrow:
        add_block(job, out, block, depth, row_start, next_row)
        return
    cdef float* block_products = <float*>part(&job.scratch, thread, job.float32_products) - row_start * job.stride
    cdef Py_ssize_t width = job.sample.width, stride = job.stride, i, j
    add_block(job, block_products, <const float*>block, depth, row_start, next_row)
    for i in range(row_start, min(row_start + BAND_ROWS, width)):
        for j in range(i * stride + i, i * stride + width):
            out[j] += block_products[j]
            block_products[j] = 0


cdef void sum_products(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>context
    cdef Sample sample = job.sample
    cdef int index = task % job.chunk_count
    cdef Py_ssize_t row_start = task // job.chunk_count * BAND_ROWS, stride = job.stride, depth = job.depth
    cdef Py_ssize_t n = sample.X.n
    cdef Py_ssize_t height = round_up(sample.width, 4), i, j, group, m
    cdef double* row = <double*>part(&job.scratch, thread, job.scratch_row)
    cdef double* blocks = <double*>part(&job.scratch, thread, job.blocks)
    cdef Py_ssize_t* filled = <Py_ssize_t*>part(&job.scratch, thread, job.filled)
    cdef double* totals = <double*>part(&job.results, index, job.totals)
    cdef double* products = <double*>part(&job.results, index, job.products)
    cdef double* sums = <double*>part(&job.results, index, job.sums)
    cdef double weight
    if row_start == 0:
        memset(totals, 0, job.products - job.totals)
    else:
        sums = <double*>part(&job.scratch, thread, job.scratch_sums)
    memset(blocks, 0, job.scratch.thread_bytes - job.blocks)
    for m in range(job.matrices):
        memset(
            products + (m * height + row_start) * stride, 0, min(height - row_start, <Py_ssize_t>BAND_ROWS) * stride * 8
        )
    for i in range(index * n // job.chunk_count, (index + 1) * n // job.chunk_count):
        weight = weight_of(&sample, i)
        if weight == 0:
            continue
        group = group_of(&sample, i)
        m = group if job.matrices > 1 else 0
        if row_start == 0:
            totals[group] += weight
        centre_row(
            &sample, i, row_start, job.origins + group * sample.width, 1 if weight == 1 else sqrt(weight),
            row if job.narrow else blocks + (m * depth + filled[m]) * stride, &sums[group * stride],
        )
        if job.narrow:
            for j from row_start <= j < sample.width by DOUBLE_LANES:
                store_converted(<float*>blocks + filled[0] * stride + j, load(<const double*>row + j))
        filled[m] += 1
        if filled[m] == depth:
            flush_block(
                job, thread, products + m * height * stride, blocks + m * depth * stride, depth, row_start, i + 1
            )
            filled[m] = 0
    for m in range(job.matrices):
        flush_block(job, thread, products + m * height * stride, blocks + m * depth * stride, filled[m], row_start, 0)


cdef inline void add_squares(
    Doubles deviations, double weight, double* present, double* sums, double* squares
) noexcept nogil:
    cdef Doubles zero = splat(0.0), weights = where_equal(deviations, deviations, splat(weight), zero)
    deviations = where_equal(deviations, deviations, deviations, zero)
    store(present, load(<const double*>present) + weights)
    store(sums, multiply_add(deviations, weights, load(<const double*>sums)))
    store(squares, multiply_add(deviations * weights, deviations, load(<const double*>squares)))


cdef void sum_squares(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>context
    cdef Sample sample = job.sample
    cdef Py_ssize_t n = sample.X.n, d = sample.X.d, vector_end = d - d % DOUBLE_LANES, i, j, offset, group
    cdef Py_ssize_t item_size = 4 if sample.X.single else 8
    cdef double* totals = <double*>part(&job.results, index, job.totals)
    cdef double* present = <double*>part(&job.results, index, job.present)
    cdef double* sums = <double*>part(&job.results, index, job.sums)
    cdef double* squares = <double*>part(&job.results, index, job.products)
    cdef const double* origin
    cdef const double* row
    cdef double weight, deviation
    memset(totals, 0, job.results.thread_bytes - job.totals)
    for i in range(index * n // job.chunk_count, (index + 1) * n // job.chunk_count):
        weight = weight_of(&sample, i)
        if weight == 0:
            continue
        group = group_of(&sample, i)
        totals[group] += weight
        origin, offset = job.origins + group * d, group * job.stride
        if sample.X.starts != NULL:
            for j in range(sample.X.starts[i], sample.X.starts[i + 1]):
                deviation = (<const double*>sample.X.values)[j] - origin[sample.X.columns[j]]
                present[offset + sample.X.columns[j]] += weight
                sums[offset + sample.X.columns[j]] += weight * deviation
                squares[offset + sample.X.columns[j]] += weight * deviation * deviation
            continue
        row = fetch_row(&sample.X, i, <double*>part(&job.scratch, thread, job.blocks))
        present, sums, squares = present + offset, sums + offset, squares + offset
        for j from 0 <= j < vector_end by DOUBLE_LANES:
            prefetch(<const char*>sample.X.values + (i * d + j) * item_size + 2048)
            add_squares(load(row + j) - load(origin + j), weight, present + j, sums + j, squares + j)
        if vector_end < d:
            add_squares(
                load_first(row + vector_end, d - vector_end) - load_first(origin + vector_end, d - vector_end), weight,
                present + vector_end, sums + vector_end, squares + vector_end,
            )
        present, sums, squares = present - offset, sums - offset, squares - offset


cdef cnp.ndarray sum_chunks(const ScatterJob* job, Py_ssize_t offset, Py_ssize_t rows, Py_ssize_t columns):
    """Return the sum of the chunks' results at `offset`, added in a fixed order."""
    cdef cnp.ndarray result = new_matrix(rows, columns, cnp.NPY_FLOAT64)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef const double* values
    cdef Py_ssize_t index, i, j
    memset(out, 0, rows * columns * sizeof(double))
    for index in range(job.chunk_count):
        values = <const double*>part(&job.results, index, offset)
        for i in range(rows):
            for j in range(columns):
                out[i * columns + j] += values[i * job.stride + j]
    return result


cdef cnp.ndarray mirror_upper_triangle(cnp.ndarray square):
    cdef double* values = <double*>cnp.PyArray_DATA(square)
    cdef Py_ssize_t width = len(square), left, i, j
    for left from 0 <= left < width by 16:
        for i in range(left, width):
            for j in range(left, min(left + 16, i)):
                values[i * width + j] = values[j * width + i]
    return square


cdef ScatterJob create_job(Rows X, targets, weights, codes, origins, bint narrow):
    cdef ScatterJob job
    job.sample = read_sample(X, targets, weights, codes)
    job.groups, job.stride = len(origins), padded(job.sample.width)
    job.narrow, job.stride = narrow, 2 * padded(ceil_divide(job.sample.width, 2)) if narrow else job.stride
    job.origins = <const double*>array_data(origins, cnp.NPY_FLOAT64, job.groups * job.sample.width)
    job.results, job.scratch = Scratch(NULL, 0), Scratch(NULL, 0)
    job.totals = reserve(&job.results, job.groups * sizeof(double))
    job.sums = reserve(&job.results, job.groups * job.stride * sizeof(double))
    return job


def products(Rows X not None, targets, weights, codes, origins, bint pooled, int threads, bint narrow=False):
    """Return each group's weight, sum of deviations and scatter matrix. `pooled` sums the scatter matrices.

    `narrow` takes pooled products in float32, at twice the speed.
    """
    cdef ScatterJob job = create_job(X, targets, weights, codes, origins, narrow and pooled)
    cdef Py_ssize_t width = job.sample.width, size = round_up(width, 4) * job.stride, m
    job.matrices, job.bands = 1 if pooled else job.groups, ceil_divide(width, BAND_ROWS)
    job.depth = min(192 if job.narrow else 128 if job.matrices <= 8 else 64, X.view.n)
    job.chunk_count = count_parts(X.view.n * (size / 16.0 + 20), job.matrices * size + job.groups * job.stride)
    job.chunk_count = ceil_divide(job.chunk_count, job.bands)
    job.products = reserve(&job.results, job.matrices * size * sizeof(double))
    job.blocks = reserve(&job.scratch, job.matrices * job.depth * job.stride * sizeof(double))
    job.filled = reserve(&job.scratch, job.matrices * sizeof(Py_ssize_t))
    job.scratch_sums = reserve(&job.scratch, job.groups * job.stride * sizeof(double))
    job.scratch_row = reserve(&job.scratch, job.narrow * job.stride * sizeof(double))
    job.float32_products = reserve(
        &job.scratch, job.narrow * min(width + 4, <Py_ssize_t>BAND_ROWS) * job.stride * sizeof(float)
    )
    try:
        allocate(&job.results, job.chunk_count)
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(sum_products, &job, job.chunk_count * job.bands, threads)
        matrices = [
            mirror_upper_triangle(sum_chunks(&job, job.products + m * size * 8, width, width))
            for m in range(job.matrices)
        ]
        return (
            sum_chunks(&job, job.totals, 1, job.groups)[0], sum_chunks(&job, job.sums, job.groups, width),
            matrices[0].reshape(1, width, width) if job.matrices == 1 else np.array(matrices),
        )
    finally:
        free(job.results.memory)
        free(job.scratch.memory)


def squares(Rows X not None, weights, codes, origins, int threads):
    """Return each group's weight and, per column, the weight, sum and sum of squares of stored non-NaN deviations."""
    cdef ScatterJob job = create_job(X, None, weights, codes, origins, False)
    cdef Py_ssize_t size = job.groups * job.stride, d = X.view.d
    job.chunk_count = count_parts(X.view.n * (X.row_size + 10.0), 3 * size)
    job.present = reserve(&job.results, size * sizeof(double))
    job.products = reserve(&job.results, size * sizeof(double))
    job.blocks = reserve(&job.scratch, d * sizeof(double))
    try:
        allocate(&job.results, job.chunk_count)
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(sum_squares, &job, job.chunk_count, threads)
        return (
            sum_chunks(&job, job.totals, 1, job.groups)[0], sum_chunks(&job, job.present, job.groups, d),
            sum_chunks(&job, job.sums, job.groups, d), sum_chunks(&job, job.products, job.groups, d),
        )
    finally:
        free(job.results.memory)
        free(job.scratch.memory)


def locate(Rows X not None, targets, weights, codes, Py_ssize_t groups):
    """Estimate each group's mean from a few evenly spaced rows, skipping NaN. It is exact for a constant column."""
    cdef Sample sample = read_sample(X, targets, weights, codes)
    cdef Py_ssize_t width = sample.width, d = X.view.d, row_step = X.view.n // (96 + 32 * groups) | 1, i = 0, j, offset
    cdef cnp.ndarray result = np.zeros((groups, width)), seen_weights = np.zeros((groups, width))
    cdef cnp.ndarray buffer = new_vector(d, cnp.NPY_FLOAT64)
    cdef double* means = <double*>cnp.PyArray_DATA(result)
    cdef double* totals = <double*>cnp.PyArray_DATA(seen_weights)
    cdef const double* row
    cdef double weight, x
    while i < X.view.n:
        weight = weight_of(&sample, i)
        if weight == 0:
            i += 1
            continue
        row, offset = dense_row(&sample.X, i, <double*>cnp.PyArray_DATA(buffer)), group_of(&sample, i) * width
        for j in range(width):
            x = row[j] if j < d else sample.targets[i * (width - d) + j - d]
            if x == x:
                totals[offset + j] += weight
                means[offset + j] += (x - means[offset + j]) * (weight / totals[offset + j])
        i += row_step
    return result
