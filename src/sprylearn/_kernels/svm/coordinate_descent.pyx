"""Coordinate descent for linear SVMs, with one loop for three kinds of coordinate update.

- DUAL: Hsieh et al., "A dual coordinate descent method for large-scale linear SVM" (2008).
- CRAMMER_SINGER: Keerthi et al., "A sequential dual method for large scale multi-class linear SVMs" (2008).
- LASSO: Yuan et al., "A comparison of optimization methods and software for large-scale L1-regularized linear
  classification" (2010). Its coordinates are the weights, and its `Rows` are the columns of X, in sparse form.

A sweep visits the active coordinates in random order, and shrinks those whose gradient holds them at a bound.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport int64_t, uint64_t
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView
from sprylearn._kernels.common.parallel cimport run_tasks
from sprylearn._kernels.common.simd cimport prefetch
from sprylearn._kernels.common.argument_checks cimport doubles, integers
from sprylearn._kernels.common.row_operations cimport add_row, row_dot

import numpy as np

cnp.import_array()

cdef enum Method:
    DUAL_HINGE
    DUAL_SQUARED_HINGE
    CRAMMER_SINGER
    LASSO

cdef enum:
    SHRUNK = -1
    PREFETCH_DISTANCE = 4  # visits by which prefetching leads

ctypedef struct DescentRun:
    Method method
    const RowsView* rows
    const double* squared_norms  # of the rows, with their bias
    double bias, tolerance
    Py_ssize_t class_count
    const double* labels  # signs, or class indices for CRAMMER_SINGER
    const double* costs
    double* weights
    double* state  # the dual coefficients, or for LASSO the slack, 1 - margin, of each row of X
    double* buffer
    int64_t* order
    Py_ssize_t count, active, next  # numbers of coordinates
    uint64_t seed
    # Violations: in this sweep, the last, and the last of all coordinates.
    double violation, previous_violation, full_violation
    bint is_full_sweep, converged
    double visits, max_visits
    double budget  # stored values left to visit in this time slice
    char padding[64]  # prevents false sharing between threads


cdef inline double compute_score(const DescentRun* run, Py_ssize_t i, const double* weights) noexcept nogil:
    return row_dot(run.rows, i, weights, run.buffer) + run.bias * weights[run.rows.d]


cdef inline void add_to_weights(const DescentRun* run, Py_ssize_t i, double* weights, double factor) noexcept nogil:
    add_row(weights, factor, run.rows, i, run.buffer)
    weights[run.rows.d] += factor * run.bias


cdef inline double update_dual_coordinate(DescentRun* run, Py_ssize_t i) noexcept nogil:
    cdef double alpha = run.state[i], upper = run.costs[i], diagonal_shift = 0
    if run.method == DUAL_SQUARED_HINGE:
        upper, diagonal_shift = INFINITY, 0.5 / upper
    cdef double gradient = run.labels[i] * compute_score(run, i, run.weights) - 1 + diagonal_shift * alpha
    if (alpha == 0 and gradient >= 0) or (alpha == upper and gradient <= 0) or gradient == 0:
        return SHRUNK if fabs(gradient) > run.previous_violation else 0
    run.state[i] = min(max(alpha - gradient / (run.squared_norms[i] + diagonal_shift), 0), upper)
    add_to_weights(run, i, run.weights, (run.state[i] - alpha) * run.labels[i])
    return fabs(gradient)


cdef double update_crammer_singer_block(DescentRun* run, Py_ssize_t i) noexcept nogil:
    """Solve for all of a row's coefficients. They sum to 0, and only that of its own class may be positive."""
    cdef Py_ssize_t m, k = run.class_count, size = run.rows.d + 1, label = <Py_ssize_t>run.labels[i]
    cdef double* alpha = run.state + i * k
    cdef double* gradients = run.buffer + size
    cdef double* breakpoints = gradients + k
    cdef double square = run.squared_norms[i], max_gradient = -INFINITY, min_gradient = INFINITY
    cdef double max_other_gradient = -INFINITY, upper, new_alpha
    if square == 0:
        return SHRUNK
    for m in range(k):
        upper = run.costs[i] * (m == label)
        gradients[m] = compute_score(run, i, run.weights + m * size) + (m != label)
        breakpoints[m] = gradients[m] + square * (upper - alpha[m])
        max_gradient = max(max_gradient, gradients[m])
        min_gradient = min(min_gradient, gradients[m]) if alpha[m] < upper else min_gradient
        max_other_gradient = max(max_other_gradient, gradients[m]) if m != label else max_other_gradient
    if not max_gradient > min_gradient:
        return SHRUNK if alpha[label] == 0 and gradients[label] - max_other_gradient > run.previous_violation else 0
    sort(breakpoints, breakpoints + k)
    cdef double total = breakpoints[k - 1] - square * run.costs[i]
    m = 1
    while m < k and total < m * breakpoints[k - 1 - m]:
        total += breakpoints[k - 1 - m]
        m += 1
    total /= m
    for m in range(k):
        new_alpha = min(alpha[m] + (total - gradients[m]) / square, run.costs[i] * (m == label))
        if new_alpha != alpha[m]:
            add_to_weights(run, i, run.weights + m * size, new_alpha - alpha[m])
            alpha[m] = new_alpha
    return max_gradient - min_gradient


cdef inline double positive_part(double x) noexcept nogil:
    return (x + fabs(x)) / 2  # with no branch to mispredict


cdef double update_slacks(DescentRun* run, Py_ssize_t j, double change) noexcept nogil:
    """Update the slacks for a `change` in weight j, and return the change in the loss."""
    cdef const RowsView* columns = run.rows
    cdef double before, after, loss_change = 0
    cdef Py_ssize_t offset, i
    for offset in range(columns.starts[j], columns.starts[j + 1]):
        i = columns.columns[offset]
        before = positive_part(run.state[i])
        run.state[i] -= change * run.labels[i] * (<const double*>columns.values)[offset]
        after = positive_part(run.state[i])
        loss_change += run.costs[i] * (after - before) * (after + before)
    return loss_change


cdef double update_lasso_coordinate(DescentRun* run, Py_ssize_t j) noexcept nogil:
    cdef const RowsView* columns = run.rows
    cdef double x, term, gradient = 0, curvature = 0, max_curvature = 0, weight = run.weights[j]
    cdef Py_ssize_t offset, i
    for offset in range(columns.starts[j], columns.starts[j + 1]):
        i, x = columns.columns[offset], (<const double*>columns.values)[offset]
        term = 2 * run.costs[i] * x
        max_curvature += term * x
        term *= 0.5 + copysign(0.5, run.state[i])
        gradient -= term * run.labels[i] * run.state[i]
        curvature += term * x
    if weight == 0 and fabs(gradient) <= 1:
        return SHRUNK if fabs(gradient) < 1 - run.previous_violation / run.count else 0

    # Backtrack by raising the curvature. A step at its upper bound cannot overshoot, so the loop terminates.
    cdef double change, applied = 0, loss_change = 0
    curvature = max(curvature, 1e-6 * max_curvature)
    while True:
        change = min(max(-weight, -(gradient + 1) / curvature), -(gradient - 1) / curvature)
        loss_change += update_slacks(run, j, change - applied)
        applied = change
        if curvature >= max_curvature or loss_change - gradient * change <= 0.9 * curvature * change * change:
            break
        curvature *= 3
    run.weights[j] = weight + change
    return fabs(gradient) - 1 if weight == 0 else fabs(gradient + (1 if weight > 0 else -1))


cdef void start_sweep(DescentRun* run) noexcept nogil:
    cdef Py_ssize_t k, other
    cdef uint64_t bits
    if run.is_full_sweep:
        if run.method == LASSO and run.full_violation == INFINITY:  # relative to the first violation, which has units
            run.tolerance *= min(run.violation, 100.0)
        run.full_violation, run.converged = run.violation, run.violation <= run.tolerance
    run.is_full_sweep = run.active == run.count or run.violation <= max(run.tolerance, run.full_violation / 30)
    if run.is_full_sweep:
        run.active = run.count
    run.previous_violation, run.violation, run.next = run.violation, 0, 0
    for k in range(run.active - 1, 0, -1):
        run.seed = run.seed * 6364136223846793005ULL + 1442695040888963407ULL  # Knuth's generator
        bits = run.seed >> 11
        other = min(<Py_ssize_t>(<int64_t>bits * 2.0 ** -53 * (k + 1)), k)
        run.order[k], run.order[other] = run.order[other], run.order[k]


cdef inline void prefetch_coordinate(const DescentRun* run) noexcept nogil:
    cdef const RowsView* rows = run.rows
    cdef Py_ssize_t offset, i = run.order[min(run.next + PREFETCH_DISTANCE, run.active - 1)]
    if rows.starts == NULL:
        return
    prefetch(rows.starts + run.order[min(run.next + 2 * PREFETCH_DISTANCE, run.active - 1)])
    for offset in range(rows.starts[i], min(rows.starts[i + 1], rows.starts[i] + 64), 16):
        prefetch(rows.columns + offset)
        prefetch(<const double*>rows.values + offset)
        prefetch(<const double*>rows.values + offset + 8)
    prefetch(run.state + i)
    prefetch(run.labels + i)
    prefetch(run.costs + i)
    prefetch(run.squared_norms + i)


cdef void advance_run(void* runs, Py_ssize_t task, int thread) noexcept nogil:
    cdef DescentRun* run = <DescentRun*>runs + task
    cdef const int64_t* starts = run.rows.starts
    cdef double violation
    cdef int64_t i
    while not run.converged and run.visits < run.max_visits and run.budget > 0:
        if run.next < run.active:
            i = run.order[run.next]
            if run.method == LASSO:
                violation = update_lasso_coordinate(run, i)
            elif run.method == CRAMMER_SINGER:
                violation = update_crammer_singer_block(run, i)
            else:
                prefetch_coordinate(run)
                violation = update_dual_coordinate(run, i)
            run.visits += 1
            run.budget -= 8 + (run.rows.d if starts == NULL else starts[i + 1] - starts[i])
            if violation == SHRUNK:
                run.active -= 1
                run.order[run.next], run.order[run.active] = run.order[run.active], i
            else:
                run.violation = max(run.violation, violation)
                run.next += 1
        if run.next >= run.active:
            start_sweep(run)


@cython.final
cdef class CoordinateDescent:
    """Independent runs on the same rows. Each has a row of `labels`, `costs`, `weights` and `state`.

    `method` is a number from `Method`. Only the `coordinates` are visited, for at most `max_epochs` times their number.
    """

    cdef vector[DescentRun] runs
    cdef tuple owned_arrays

    def __cinit__(
        self, int method, Rows rows not None, squared_norms, double bias, coordinates, Py_ssize_t class_count, labels,
        costs,
        weights, state, double tolerance, double max_epochs, uint64_t seed,
    ):
        cdef Py_ssize_t k, count = len(coordinates), n = rows.view.d if method == LASSO else rows.view.n
        cdef Py_ssize_t size = rows.view.n if method == LASSO else rows.view.d + 1
        orders = np.tile(np.asarray(coordinates, np.int64), (len(labels), 1))
        buffers = np.empty((len(labels), size + 2 * class_count + 8))
        self.owned_arrays = rows, squared_norms, labels, costs, weights, state, orders, buffers
        self.runs.resize(len(labels))
        cdef DescentRun* run
        for k in range(len(labels)):
            run = &self.runs[k]
            run.method, run.rows, run.bias, run.class_count = <Method>method, &rows.view, bias, class_count
            run.squared_norms, run.buffer = doubles(squared_norms, rows.view.n), doubles(buffers[k], 0)
            run.labels, run.costs = doubles(labels[k], n), doubles(costs[k], n)
            run.weights, run.state = doubles(weights[k], class_count * size), doubles(state[k], class_count * n)
            run.order = integers(orders[k], count)
            run.count = run.active = count
            run.tolerance, run.max_visits, run.seed = tolerance, max_epochs * count, seed
            run.violation = run.full_violation = INFINITY
            start_sweep(run)

    def advance(self, double values, int threads):
        """Let each run visit about `values` stored values, and return whether all runs have ended."""
        cdef Py_ssize_t k, count = self.runs.size()
        cdef bint ended = True
        for k in range(count):
            self.runs[k].budget = values
        with nogil:
            run_tasks(advance_run, self.runs.data(), count, threads)
        for k in range(count):
            ended &= self.runs[k].converged or self.runs[k].visits >= self.runs[k].max_visits
        return ended

    def get_results(self):
        """Return, for each run, whether it converged and its number of epochs."""
        return [(run.converged, run.visits / run.count) for run in self.runs]
