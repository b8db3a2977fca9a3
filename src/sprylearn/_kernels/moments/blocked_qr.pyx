"""The R factor of weighted rows, and least-squares residuals in twice the working precision.

Blocks of rows are folded into R by Householder reflections, and so are the factors of other blocks (Demmel,
Grigori, Hoemmen and Langou, "Communication-optimal parallel and sequential QR and LU factorizations", 2012).
The compensated sums are after Ogita, Rump and Oishi, "Accurate sum and dot product" (2005).
"""

cimport numpy as cnp
from libc.math cimport copysign, sqrt
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector
from sprylearn._kernels.common.matrix_view cimport Rows
from sprylearn._kernels.common.sample cimport (
    Sample, centre_row, count_parts, dense_row, padded, read_sample, weight_of,
)
from sprylearn._kernels.common.parallel cimport Scratch, allocate, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, first, load, load_first, multiply_add, splat, store

cnp.import_array()

cdef enum:
    BLOCK_ROWS = 64

ctypedef struct QrJob:
    Sample sample
    const double* origin
    const double* coefficients
    Py_ssize_t chunk_count, stride
    Scratch results, scratch


cdef inline void apply_reflector(
    int vectors, double* top, double* block, const double* reflector, double head, double scale, Py_ssize_t stride,
    Py_ssize_t depth,
) noexcept nogil:
    """Apply I + scale * u u', with u = (head, normal), to some columns of a row of R and of the block."""
    cdef Doubles even[4]
    cdef Doubles odd[4]
    cdef double* row
    cdef Py_ssize_t i
    cdef int v
    for v in range(vectors):
        even[v], odd[v] = load(top + v * DOUBLE_LANES) * splat(head), splat(0.0)
    for i in range(0, depth, 2):
        row = block + i * stride
        for v in range(vectors):
            even[v] = multiply_add(splat(reflector[i]), load(row + v * DOUBLE_LANES), even[v])
            odd[v] = multiply_add(splat(reflector[i + 1]), load(row + stride + v * DOUBLE_LANES), odd[v])
    for v in range(vectors):
        even[v] = (even[v] + odd[v]) * splat(scale)
        store(top + v * DOUBLE_LANES, multiply_add(even[v], splat(head), load(top + v * DOUBLE_LANES)))
    for i in range(depth):
        row = block + i * stride
        odd[0] = splat(reflector[i])
        for v in range(vectors):
            store(row + v * DOUBLE_LANES, multiply_add(even[v], odd[0], load(row + v * DOUBLE_LANES)))


cdef void update_qr(double* R, double* block, Py_ssize_t depth, Py_ssize_t width, Py_ssize_t stride) noexcept nogil:
    """Replace R by the R factor of R stacked on the block. Entries below its diagonal are undefined."""
    cdef double reflector[BLOCK_ROWS]
    cdef double norm_sq, odd_norm_sq, diagonal, pivot, scale
    cdef Py_ssize_t i, j, c
    if depth % 2:
        memset(block + depth * stride, 0, stride * sizeof(double))
        depth += 1
    for j in range(width):
        norm_sq = odd_norm_sq = 0
        for i in range(0, depth, 2):
            reflector[i], reflector[i + 1] = block[i * stride + j], block[(i + 1) * stride + j]
            norm_sq += reflector[i] * reflector[i]
            odd_norm_sq += reflector[i + 1] * reflector[i + 1]
        norm_sq += odd_norm_sq
        if norm_sq < 1e-305:  # the rounding of a dependent column, whose reciprocal would overflow
            continue
        diagonal = R[j * stride + j]
        pivot = -copysign(sqrt(diagonal * diagonal + norm_sq), diagonal)
        scale = 1 / (pivot * (diagonal - pivot))
        c = j + 1 - (j + 1) % DOUBLE_LANES
        while c < width:
            if width - c > 3 * DOUBLE_LANES:
                apply_reflector(4, R + j * stride + c, block + c, reflector, diagonal - pivot, scale, stride, depth)
                c += 4 * DOUBLE_LANES
            elif width - c > DOUBLE_LANES:
                apply_reflector(2, R + j * stride + c, block + c, reflector, diagonal - pivot, scale, stride, depth)
                c += 2 * DOUBLE_LANES
            else:
                apply_reflector(1, R + j * stride + c, block + c, reflector, diagonal - pivot, scale, stride, depth)
                c += DOUBLE_LANES
        R[j * stride + j] = pivot


cdef void factorize_chunk(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef QrJob* job = <QrJob*>context
    cdef double* R = <double*>part(&job.results, index, 0)
    cdef double* block = <double*>part(&job.scratch, thread, 0)
    cdef Py_ssize_t n = job.sample.X.n, width = job.sample.width + 1, filled = 0, i
    cdef double sqrt_weight
    memset(R, 0, width * job.stride * sizeof(double))
    memset(block, 0, BLOCK_ROWS * job.stride * sizeof(double))
    for i in range(index * n // job.chunk_count, (index + 1) * n // job.chunk_count):
        sqrt_weight = sqrt(weight_of(&job.sample, i))
        if sqrt_weight == 0:
            continue
        block[filled * job.stride] = sqrt_weight
        centre_row(&job.sample, i, 0, job.origin, sqrt_weight, block + filled * job.stride + 1, NULL)
        filled += 1
        if filled == BLOCK_ROWS:
            update_qr(R, block, filled, width, job.stride)
            filled = 0
    update_qr(R, block, filled, width, job.stride)
    for i in range(width):
        memset(R + i * job.stride, 0, i * sizeof(double))


cdef void merge_chunks(QrJob* job) noexcept nogil:
    cdef double* block = <double*>part(&job.scratch, 0, 0)
    cdef Py_ssize_t width = job.sample.width + 1, index, top, depth
    for index in range(1, job.chunk_count):
        for top from 0 <= top < width by BLOCK_ROWS:
            depth = min(width - top, <Py_ssize_t>BLOCK_ROWS)
            memcpy(block, <double*>part(&job.results, index, 0) + top * job.stride, depth * job.stride * 8)
            update_qr(<double*>part(&job.results, 0, 0), block, depth, width, job.stride)


def factor(Rows X not None, targets, weights, origin, int threads):
    """The R factor of sqrt(weights) * [1, [X, targets] - origin]."""
    cdef QrJob job
    job.sample = read_sample(X, targets, weights, None)
    cdef Py_ssize_t width = job.sample.width + 1, i, j
    cdef cnp.ndarray result = new_matrix(width, width, cnp.NPY_FLOAT64)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    job.origin, job.stride = <const double*>array_data(origin, cnp.NPY_FLOAT64, width - 1), padded(width)
    job.chunk_count = count_parts(X.view.n * (width * (width / 4.0 + 4)), width * job.stride * (1 + width / 16.0))
    job.chunk_count = max(job.chunk_count, 2 if X.view.n > 4 * width > 400 else 1)
    job.results, job.scratch = Scratch(NULL, 0), Scratch(NULL, 0)
    reserve(&job.results, width * job.stride * sizeof(double))
    reserve(&job.scratch, BLOCK_ROWS * job.stride * sizeof(double))
    try:
        allocate(&job.results, job.chunk_count)
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(factorize_chunk, &job, job.chunk_count, threads)
            merge_chunks(&job)
        for i in range(width):
            for j in range(width):
                out[i * width + j] = (<double*>part(&job.results, 0, 0))[i * job.stride + j] if j >= i else 0
        return result
    finally:
        free(job.results.memory)
        free(job.scratch.memory)


# A double-double number: the unevaluated sum of two doubles.
ctypedef struct DoubleDouble:
    Doubles high
    Doubles low


cdef inline DoubleDouble two_sum(Doubles a, Doubles b) noexcept nogil:
    cdef DoubleDouble total
    total.high = a + b
    cdef Doubles b_virtual = total.high - a
    total.low = (a - (total.high - b_virtual)) + (b - b_virtual)
    return total


cdef inline Doubles split_high(Doubles a) noexcept nogil:
    """Return the leading 26 bits by Veltkamp's splitting, because not every instruction set has FMA."""
    cdef Doubles spread = a * splat(2.0 ** 27 + 1)
    return spread - (spread - a)


cdef inline DoubleDouble add_product(DoubleDouble total, DoubleDouble a, Doubles b) noexcept nogil:
    cdef Doubles product = a.high * b, a1 = split_high(a.high), b1 = split_high(b), a2 = a.high - a1, b2 = b - b1
    cdef DoubleDouble result = two_sum(total.high, product)
    result.low = total.low + (result.low + (((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2 + a.low * b))
    return result


cdef inline DoubleDouble broadcast_pair(double high, double low) noexcept nogil:
    cdef DoubleDouble pair
    pair.high, pair.low = splat(high), splat(low)
    return pair


cdef inline DoubleDouble read_pair(const double* values, Py_ssize_t stride) noexcept nogil:
    cdef DoubleDouble pair
    pair.high, pair.low = load(values), load(values + stride)
    return pair


cdef inline void write_pair(double* values, Py_ssize_t stride, DoubleDouble pair) noexcept nogil:
    store(values, pair.high)
    store(values + stride, pair.low)


cdef inline double sum_pairs(const double* values, Py_ssize_t count, Py_ssize_t step, Py_ssize_t stride) noexcept nogil:
    """Sum double-double numbers that are `step` apart, each with its low part at an offset of `stride`."""
    cdef DoubleDouble total = broadcast_pair(0, 0)
    cdef double low = 0
    cdef Py_ssize_t i
    for i in range(count):
        total = two_sum(total.high, splat(values[i * step]))
        low += first(total.low) + values[i * step + stride]
    return first(total.high) + low


cdef void correlate_chunk(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef QrJob* job = <QrJob*>context
    cdef Py_ssize_t n = job.sample.X.n, d = job.sample.X.d, stride = job.stride, i, j
    cdef double* sums = <double*>part(&job.results, index, 0)
    cdef double* deviations = <double*>part(&job.scratch, thread, 0)
    cdef double* row = deviations + 2 * stride
    cdef const double* values
    cdef double lane_sums[2 * DOUBLE_LANES]
    cdef double weight, residual
    cdef DoubleDouble total, deviation
    memset(sums, 0, (2 * stride + 1) * sizeof(double))
    memset(row, 0, stride * sizeof(double))
    for i in range(index * n // job.chunk_count, (index + 1) * n // job.chunk_count):
        weight = weight_of(&job.sample, i)
        values = dense_row(&job.sample.X, i, row)
        if values != row:
            memcpy(row, values, d * sizeof(double))
        row[d], row[d + 1] = job.sample.targets[i], 1
        total = broadcast_pair(0, 0)
        for j from 0 <= j < d + 2 by DOUBLE_LANES:
            deviation = two_sum(load(row + j), splat(0.0) - load_first(job.origin + j, min(d + 2 - j, DOUBLE_LANES)))
            write_pair(deviations + j, stride, deviation)
            total = add_product(total, deviation, load_first(job.coefficients + j, min(d + 2 - j, DOUBLE_LANES)))
        write_pair(lane_sums, DOUBLE_LANES, total)
        residual = -sum_pairs(lane_sums, DOUBLE_LANES, 1, DOUBLE_LANES)
        sums[2 * stride] += weight * residual * residual
        for j from 0 <= j < d + 2 by DOUBLE_LANES:
            total = add_product(
                read_pair(sums + j, stride), read_pair(deviations + j, stride), splat(weight * residual)
            )
            write_pair(sums + j, stride, total)


def correlate_residuals(Rows X not None, target, weights, origin, coefficients, int threads):
    """With A = [X, target, 1] - origin and r = -A @ coefficients: A' (weights * r), and the weighted sum of r^2."""
    cdef QrJob job
    cdef Py_ssize_t width = X.view.d + 2, j
    cdef cnp.ndarray result = new_vector(width, cnp.NPY_FLOAT64)
    cdef double squares = 0
    job.sample = read_sample(X, target, weights, None)
    job.origin = <const double*>array_data(origin, cnp.NPY_FLOAT64, width)
    job.coefficients = <const double*>array_data(coefficients, cnp.NPY_FLOAT64, width)
    job.stride, job.chunk_count = round_up(width, 8), count_parts(X.view.n * (8.0 * width + 50), 2 * width)
    job.results, job.scratch = Scratch(NULL, 0), Scratch(NULL, 0)
    reserve(&job.results, (2 * job.stride + 1) * sizeof(double))
    reserve(&job.scratch, 3 * job.stride * sizeof(double))
    try:
        allocate(&job.results, job.chunk_count)
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(correlate_chunk, &job, job.chunk_count, threads)
        for j in range(width):
            (<double*>cnp.PyArray_DATA(result))[j] = sum_pairs(
                <double*>part(&job.results, 0, 0) + j, job.chunk_count, job.results.thread_bytes // 8, job.stride
            )
        for j in range(job.chunk_count):
            squares += (<double*>part(&job.results, j, 0))[2 * job.stride]
        return result, squares
    finally:
        free(job.results.memory)
        free(job.scratch.memory)
