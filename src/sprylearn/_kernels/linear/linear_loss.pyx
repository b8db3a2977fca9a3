"""A linear model's loss and gradient in one pass over the rows, and the inner loops of its solvers.

Coordinate descent minimizes the quadratic model of a proximal Newton step (Friedman, Hastie and Tibshirani,
"Regularization paths for generalized linear models via coordinate descent", 2010).
"""

cimport numpy as cnp
from libc.math cimport NAN, copysign, fabs
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from sprylearn._kernels.common.linalg cimport add_multiple, dot
from sprylearn._kernels.common.arrays cimport array_data, new_aligned
from sprylearn._kernels.common.matrix_view cimport Rows
from sprylearn._kernels.common.vector_math cimport logarithm
from sprylearn._kernels.linear.affine cimport BLOCK_ROWS, AffineView, get_block_rows, score_block, get_score_stride
from sprylearn._kernels.common.softmax cimport decay, softmax
from sprylearn._kernels.common.gemm cimport Strides, multiply
from sprylearn._kernels.common.sample cimport Sample, count_parts, read_sample, weight_of
from sprylearn._kernels.common.parallel cimport Scratch, allocate, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, absolute, load, maximum, multiply_add, splat, store, where_less,
)

import numpy as np

cnp.import_array()

ctypedef struct LossJob:
    Sample sample
    AffineView model
    double* probabilities
    Py_ssize_t chunk_count, size  # a chunk yields `size` coefficient gradients, k intercept gradients and the loss
    Scratch results, scratch
    Py_ssize_t block


cdef void multiply_matrices(
    double* out, const double* start, const double* left, const double* right, Strides by, Py_ssize_t rows,
    Py_ssize_t columns, Py_ssize_t depth,
) noexcept nogil:
    multiply(out, start, left, right, by, rows, columns, depth, NULL)


# Each of the three losses returns its sum over a block, and replaces the scores with its derivatives.

cdef double compute_squared_loss(const LossJob* job, Py_ssize_t start, Py_ssize_t count, double* scores) noexcept nogil:
    cdef double loss = 0, residual
    cdef Py_ssize_t i
    for i in range(count):
        residual = scores[i] - (0 if job.sample.targets == NULL else job.sample.targets[start + i])
        scores[i] = residual * weight_of(&job.sample, start + i)
        loss += residual * scores[i]
    return loss / 2


cdef double compute_binary_loss(const LossJob* job, Py_ssize_t start, Py_ssize_t count, double* scores) noexcept nogil:
    cdef double losses[BLOCK_ROWS]
    cdef double loss = 0, weight
    cdef Doubles zero = splat(0.0), one = splat(1.0), negated_margin, exp_term
    cdef Py_ssize_t i
    for i in range(count):
        scores[i] *= 1 - 2 * job.sample.codes[start + i]
    for i from 0 <= i < count by DOUBLE_LANES:
        negated_margin = load(scores + i)
        exp_term = decay(zero - absolute(negated_margin))
        # The last term restores what 1 + small rounds away.
        store(
            &losses[i],
            maximum(zero, negated_margin) + logarithm(one + exp_term) + (exp_term - ((one + exp_term) - one)),
        )
        store(scores + i, where_less(negated_margin, zero, exp_term, one) / (one + exp_term))
    memcpy(job.probabilities + start, scores, count * sizeof(double))
    for i in range(count):
        weight = weight_of(&job.sample, start + i)
        loss += weight * losses[i]
        scores[i] *= weight * (1 - 2 * job.sample.codes[start + i])
    return loss


cdef double compute_multinomial_loss(
    const LossJob* job, Py_ssize_t start, Py_ssize_t count, double* scores
) noexcept nogil:
    cdef double label_scores[BLOCK_ROWS]
    cdef double max_scores[BLOCK_ROWS]
    cdef double totals[BLOCK_ROWS]
    cdef Py_ssize_t k = job.model.k, stride = job.model.stride, i, c
    cdef double loss = 0, weight
    cdef double* row
    for i in range(BLOCK_ROWS):
        label_scores[i], totals[i] = scores[i * stride + job.sample.codes[start + i]] if i < count else 0, 1
    softmax(scores, count, k, stride, &max_scores[0], &totals[0])
    for i from 0 <= i < count by DOUBLE_LANES:
        store(&totals[i], logarithm(load(&totals[i])))
    for i in range(count):
        weight, row = weight_of(&job.sample, start + i), scores + i * stride
        loss += weight * ((max_scores[i] - label_scores[i]) + totals[i])
        for c in range(k):
            job.probabilities[(start + i) * k + c] = row[c]
        for c from 0 <= c < k by DOUBLE_LANES:
            store(row + c, load(row + c) * splat(weight))
        row[job.sample.codes[start + i]] -= weight
    return loss


cdef inline void scatter_row(
    const LossJob* job, Py_ssize_t i, const double* derivatives, double* gradient
) noexcept nogil:
    cdef const double* values = <const double*>job.sample.X.values
    cdef Py_ssize_t stride = job.model.stride, j, c
    cdef double derivative = derivatives[0]
    cdef double* out
    for j in range(job.sample.X.starts[i], job.sample.X.starts[i + 1]):
        out = gradient + job.sample.X.columns[j] * stride
        if stride == 1:
            out[0] += values[j] * derivative
        else:
            for c from 0 <= c < stride by DOUBLE_LANES:
                store(out + c, multiply_add(splat(values[j]), load(derivatives + c), load(out + c)))


cdef void process_chunk(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef LossJob* job = <LossJob*>context
    cdef Py_ssize_t n = job.sample.X.n, d = job.sample.X.d, k = job.model.k, stride = job.model.stride
    cdef Py_ssize_t start = index * n // job.chunk_count, stop = (index + 1) * n // job.chunk_count, count, i, c
    cdef Py_ssize_t step = round_up(d, DOUBLE_LANES)
    cdef double* gradient = <double*>part(&job.results, index, 0)
    cdef double* scores = <double*>part(&job.scratch, thread, 0)
    cdef double* block = <double*>part(&job.scratch, thread, job.block)
    cdef double loss = 0, total
    memset(gradient, 0, (job.size + k) * sizeof(double))
    memset(scores, 0, BLOCK_ROWS * stride * sizeof(double))
    while start < stop:
        count = min(get_block_rows(&job.sample.X), stop - start)
        score_block(&job.model, &job.sample.X, start, count, block, scores, multiply_matrices)
        if job.sample.codes == NULL:
            loss += compute_squared_loss(job, start, count, scores)
        elif k == 1:
            loss += compute_binary_loss(job, start, count, scores)
        else:
            loss += compute_multinomial_loss(job, start, count, scores)
        for c in range(k):
            total = 0
            for i in range(count):
                total += scores[i * stride + c]
            gradient[job.size + c] += total
        if job.sample.X.starts == NULL:
            multiply_matrices(gradient, gradient, scores, block, Strides(step, step, 1, stride, step), k, d, count)
        else:
            for i in range(count):
                scatter_row(job, start + i, scores + i * stride, gradient)
        start += count
    gradient[job.size + k] = loss


def compute_loss_and_gradient(Rows X not None, target, weights, codes, origin, parameters, probabilities, int threads):
    """Return the weighted loss of the scores (x - origin) @ parameters[:, :-1]' + parameters[:, -1], and its gradient.

    With `codes`, it is the log loss, and `probabilities` receives each row's class probabilities or, for one row of
    parameters, the probability of the wrong class. Otherwise it is half the squared error from `target`, or from 0.
    """
    cdef LossJob job
    cdef Py_ssize_t k = len(parameters), d = X.view.d, stride = get_score_stride(k), step = round_up(d, DOUBLE_LANES)
    cdef Py_ssize_t index, c, j
    cdef bint sparse = X.view.starts != NULL
    cdef const double* source = <const double*>array_data(parameters, cnp.NPY_FLOAT64, k * (d + 1))
    cdef const double* center = <const double*>array_data(origin, cnp.NPY_FLOAT64, d)
    cdef cnp.ndarray transposed = new_aligned((d + 1) * stride, cnp.NPY_FLOAT64), result = np.empty((k, d + 1))
    cdef double* packed = <double*>cnp.PyArray_DATA(transposed)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef double* total
    for j in range(d + 1):
        for c in range(k):
            packed[j * stride + c] = source[c * (d + 1) + j]
    if sparse:  # centering would densify the rows, so it is folded into the intercepts
        for j in range(d):
            for c in range(k):
                packed[d * stride + c] -= center[j] * packed[j * stride + c]
    job.sample = read_sample(X, target, weights, codes)
    job.model = AffineView(k, stride, packed, packed, packed + d * stride, center, NAN)
    if k == 1:
        job.model.packed = NULL
    job.probabilities = <double*>array_data(probabilities, cnp.NPY_FLOAT64, X.view.n * k)
    job.size = d * stride if sparse else k * step
    job.chunk_count = count_parts(
        X.view.n * (X.row_size * (4 if sparse else 1) * (1 + k / 4.0) + 30 * k), job.size / 2 + 1
    )
    job.results, job.scratch = Scratch(NULL, 0), Scratch(NULL, 0)
    reserve(&job.results, (job.size + k + 1) * sizeof(double))
    reserve(&job.scratch, BLOCK_ROWS * stride * sizeof(double))
    job.block = reserve(&job.scratch, 0 if sparse else get_block_rows(&X.view) * step * sizeof(double))
    try:
        allocate(&job.results, job.chunk_count)
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(process_chunk, &job, job.chunk_count, threads)
        total = <double*>part(&job.results, 0, 0)
        for index in range(1, job.chunk_count):
            source = <const double*>part(&job.results, index, 0)
            for j in range(job.size + k + 1):
                total[j] += source[j]
        for j in range(d):
            for c in range(k):
                if sparse:
                    out[c * (d + 1) + j] = total[j * stride + c] - center[j] * total[job.size + c]
                else:
                    out[c * (d + 1) + j] = total[c * step + j]
        for c in range(k):
            out[c * (d + 1) + d] = total[job.size + c]
        return total[job.size + k], result
    finally:
        free(job.results.memory)
        free(job.scratch.memory)


def run_lbfgs_first_loop(step, history):
    """Run the first loop of the L-BFGS two-loop recursion on `step`, in place, and return its alphas.

    `history` holds (s, y, s'y), oldest first, where s is a change in the parameters and y that in the gradient.
    """
    cdef Py_ssize_t size = step.size
    cdef double* values = <double*>array_data(step, cnp.NPY_FLOAT64, size)
    cdef double alpha
    alphas = []
    for s, y, sy in reversed(history):
        alpha = dot(<const double*>array_data(s, cnp.NPY_FLOAT64, size), values, size) / <double>sy
        add_multiple(values, -alpha, <const double*>array_data(y, cnp.NPY_FLOAT64, size), size)
        alphas.append(alpha)
    return alphas[::-1]


def run_lbfgs_second_loop(step, history, list alphas):
    """Run the second loop of the L-BFGS two-loop recursion on `step`, in place."""
    cdef Py_ssize_t size = step.size
    cdef double* values = <double*>array_data(step, cnp.NPY_FLOAT64, size)
    cdef double alpha, beta
    for (s, y, sy), alpha in zip(history, alphas):
        beta = dot(<const double*>array_data(y, cnp.NPY_FLOAT64, size), values, size) / <double>sy
        add_multiple(values, alpha - beta, <const double*>array_data(s, cnp.NPY_FLOAT64, size), size)


def run_coordinate_descent(
    const double[:, ::1] hessian, double[::1] gradient, double[::1] point, const double[::1] penalties,
    Py_ssize_t max_sweeps, double tol,
):
    """Minimize a quadratic plus sum(penalties * |point|) by cyclic coordinate descent, updating `gradient` too.

    Stop after `max_sweeps` sweeps, or when one sweep's decrease is at most `tol` times the total decrease. Return
    whether the latter happened.
    """
    cdef Py_ssize_t size = point.shape[0], i, j
    cdef bint has_converged = False
    if not size == gradient.shape[0] == penalties.shape[0] == hessian.shape[0] == hessian.shape[1]:
        raise ValueError(f"hessian, gradient and penalties must match the {size} coordinates of point.")
    cdef double curvature, target, delta, decrease, total = 0
    with nogil:
        for _ in range(max_sweeps):
            decrease = 0
            for j in range(size):
                curvature = hessian[j, j]
                target = 0
                if curvature > 0:
                    target = point[j] - gradient[j] / curvature
                    target = copysign(max(fabs(target) - penalties[j] / curvature, 0.0), target)
                delta = target - point[j]
                if delta != 0:
                    point[j] = target
                    decrease += curvature * delta * delta
                    for i in range(size):
                        gradient[i] += delta * hessian[j, i]
            total += decrease
            if decrease <= tol * total:
                has_converged = True
                break
    return has_converged
