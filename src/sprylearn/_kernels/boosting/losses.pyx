"""Gradients, hessians and values of the boosting losses, as functions of raw predictions.

After Friedman, "Greedy function approximation" (2001). Values leave out terms that depend on the targets alone.
"""

cimport numpy as cnp
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data
from sprylearn._kernels.common.vector_math cimport exponential, logarithm
from sprylearn._kernels.common.parallel cimport ceil_divide, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, absolute, first, lane_sum, load, maximum, splat, store, where_equal, where_less,
)

import numpy as np

cnp.import_array()

cdef enum Loss:
    BINOMIAL
    MULTINOMIAL
    SQUARED_ERROR
    ABSOLUTE_ERROR
    QUANTILE
    POISSON
    GAMMA

LOSSES = ("binomial", "multinomial", "squared_error", "absolute_error", "quantile", "poisson", "gamma")
PADDING = 8  # the number of rows is a multiple of this

cdef enum:
    CHUNK = 1024

ctypedef struct LossJob:
    Loss loss
    double quantile
    double residual_scale  # of the term that breaks ties between quantile gradients, or 0 for none
    Py_ssize_t n_samples, n_slots
    const double* raw  # a row of n for each slot
    const double* targets
    const double* weights
    const double* held_out_weights  # or NULL, if the values are not requested
    double* derivatives  # a gradient and a hessian for each slot and row
    double* totals  # for each chunk: the two values, and each slot's sums of |gradient| and hessian

ctypedef struct LossTerms:
    Doubles gradient, hessian, value


cdef inline LossTerms compute_loss_terms(const LossJob* job, Doubles raw, Doubles y, bint needs_value) noexcept nogil:
    cdef Doubles zero = splat(0.0), one = splat(1.0), small, large, mean
    cdef LossTerms terms
    terms.hessian, terms.value = one, zero
    if job.loss == BINOMIAL:
        # The two probabilities, each to full relative precision
        mean = exponential(zero - absolute(raw))
        large = one / (one + mean)
        small = mean * large
        terms.gradient = where_equal(
            y, zero, where_less(raw, zero, small, large), zero - where_less(raw, zero, large, small)
        )
        terms.hessian = small * large
        if needs_value:
            terms.value = logarithm(one + mean) + (maximum(raw, zero) - y * raw)
    elif job.loss == SQUARED_ERROR:
        terms.gradient = raw - y
        terms.value = splat(0.5) * terms.gradient * terms.gradient
    elif job.loss == POISSON:
        mean = exponential(raw)
        terms.gradient, terms.hessian, terms.value = mean - y, mean, mean - y * raw
    elif job.loss == GAMMA:
        mean = y * exponential(zero - raw)
        terms.gradient, terms.hessian, terms.value = one - mean, mean, raw + mean
    else:
        # An exact prediction takes the subgradient 0, which separates it from the rows on both sides.
        terms.gradient = where_less(y, raw, splat(1 - job.quantile), where_less(raw, y, splat(-job.quantile), zero))
        if job.loss == ABSOLUTE_ERROR:
            terms.gradient = terms.gradient + terms.gradient
        terms.value = terms.gradient * (raw - y)
        if job.residual_scale > 0:
            # A prediction approaches tied targets without crossing them, so the sign alone would never separate
            # them from targets further on. This bounded term decides where all signs are equal.
            mean = absolute(raw - y)
            terms.gradient = terms.gradient * (one + splat(2.0 ** -5) * mean / (mean + splat(job.residual_scale)))
    return terms


cdef inline void compute_log_sum_exp(
    const LossJob* job, Py_ssize_t start, Py_ssize_t count, double* log_sums
) noexcept nogil:
    """Write the logarithm of each row's sum of exponentials."""
    cdef Py_ssize_t i, k
    cdef Doubles max_raw, total
    for i from 0 <= i < count by DOUBLE_LANES:
        max_raw, total = load(job.raw + start + i), splat(0.0)
        for k in range(1, job.n_slots):
            max_raw = maximum(max_raw, load(job.raw + k * job.n_samples + start + i))
        for k in range(job.n_slots):
            total = total + exponential(load(job.raw + k * job.n_samples + start + i) - max_raw)
        store(log_sums + i, max_raw + logarithm(total))


cdef void run_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef LossJob* job = <LossJob*>context
    cdef Py_ssize_t i, k, index, start = chunk * CHUNK, count = min(job.n_samples - start, <Py_ssize_t>CHUNK)
    cdef double[CHUNK] log_sums, gradients, hessians
    cdef double* totals = job.totals + chunk * (2 + 2 * job.n_slots)
    cdef double* derivatives
    cdef Doubles zero = splat(0.0), value = zero, held_out_value = zero, gradient_sum
    cdef Doubles hessian_sum, weight, log_probability, probability, is_target
    cdef bint needs_value = job.held_out_weights != NULL
    cdef LossTerms terms
    if job.loss == MULTINOMIAL:
        compute_log_sum_exp(job, start, count, log_sums)
    for k in range(job.n_slots):
        gradient_sum = hessian_sum = zero
        for i from 0 <= i < count by DOUBLE_LANES:
            index = start + i
            if job.loss == MULTINOMIAL:
                log_probability = load(job.raw + k * job.n_samples + index) - load(&log_sums[i])
                probability = exponential(log_probability)
                is_target = where_equal(load(job.targets + index), splat(<double>k), splat(1.0), zero)
                terms.gradient, terms.hessian = probability - is_target, probability * (splat(1.0) - probability)
                terms.value = zero - is_target * log_probability
            else:
                terms = compute_loss_terms(job, load(job.raw + index), load(job.targets + index), needs_value)
            weight = load(job.weights + index)
            store(&gradients[i], apply_weight(weight, terms.gradient))
            store(&hessians[i], apply_weight(weight, terms.hessian))
            gradient_sum, hessian_sum = gradient_sum + absolute(load(&gradients[i])), hessian_sum + load(&hessians[i])
            if needs_value:
                value = value + apply_weight(weight, terms.value)
                held_out_value = held_out_value + apply_weight(load(job.held_out_weights + index), terms.value)
        derivatives = job.derivatives + 2 * (k * job.n_samples + start)
        for i in range(count):
            derivatives[2 * i], derivatives[2 * i + 1] = gradients[i], hessians[i]
        totals[2 + 2 * k], totals[3 + 2 * k] = first(lane_sum(gradient_sum)), first(lane_sum(hessian_sum))
    totals[0], totals[1] = first(lane_sum(value)), first(lane_sum(held_out_value))


cdef inline Doubles apply_weight(Doubles weight, Doubles x) noexcept nogil:
    """A row of weight 0 contributes 0, even where its loss overflows."""
    return where_equal(weight, splat(0.0), weight, weight * x)


def evaluate_loss(
    str loss, double quantile, raw, targets, weights, held_out_weights, derivatives, int threads,
    double residual_scale=0
):
    """Write the weighted `derivatives`, and return sums over the rows in a matrix of two columns.

    Its first row has the loss under `weights` and under `held_out_weights`, unless that is None. Then each slot has
    its sums of |gradient| and of hessian.
    """
    cdef Py_ssize_t i, n_slots = raw.shape[0], n_samples = raw.shape[1]
    cdef Py_ssize_t chunks = ceil_divide(n_samples, CHUNK), size = 2 + 2 * n_slots
    cdef vector[double] totals
    if n_samples % PADDING:
        raise ValueError(f"raw has {n_samples} columns; expected a multiple of {PADDING}.")
    totals.resize(chunks * size)
    cdef LossJob job = LossJob(
        <Loss><int>LOSSES.index(loss), quantile, residual_scale, n_samples, n_slots,
        <const double*>array_data(raw, cnp.NPY_FLOAT64, n_samples * n_slots),
        <const double*>array_data(targets, cnp.NPY_FLOAT64, n_samples),
        <const double*>array_data(weights, cnp.NPY_FLOAT64, n_samples),
        <const double*>array_data(held_out_weights, cnp.NPY_FLOAT64, n_samples),
        <double*>array_data(derivatives, cnp.NPY_FLOAT64, 2 * n_samples * n_slots),
        totals.data(),
    )
    with nogil:
        run_tasks(run_chunk, &job, chunks, threads)
    out = np.zeros((1 + n_slots, 2))
    cdef double* sums = <double*>cnp.PyArray_DATA(out)
    for i in range(chunks * size):
        sums[i % size] += totals[i]
    return out
