"""Sequential minimal optimization (SMO) on a working set whose kernel matrix is precomputed.

`solve_subproblem` is the loop. It selects pairs by the second-order rule (WSS 2) of Fan, Chen and Lin, "Working set
selection using second order information for training support vector machines" (2005). Where pair steps zigzag, as
with a large C or a low-rank kernel, they alternate with Newton steps on the free variables.

The objective falls at the rate residual + up_offset as a variable increases, and rises at the rate
residual + low_offset as it decreases. The offsets hold the derivative of the epsilon |b| term, or -EXCLUDED and
+EXCLUDED for a variable outside I_up and I_low, so that selection needs no branch. In the paper's notation,

    m = max(residual + up_offset),  M = min(residual + low_offset),  and the KKT gap is m - M.

A variable is free, that is, at neither a bound nor the kink of |b|, exactly if its two offsets are equal.
"""

from libc.float cimport DBL_MIN
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from sprylearn._kernels.common.linalg cimport add_multiple, factorise, substitute
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, first, greatest_lane, keep_bits, load, maximum, minimum, multiply_add, splat,
    store,
)


cdef extern from *:
    const double EXCLUDED "1e300"  # finite, so that sums and tagged scores are never NaN
    const double TAU "1e-15"  # the paper's lower bound on the curvature, here relative to the kernel's diagonal
    const double INDEFINITE_CURVATURE "1e-4"  # relative negative curvature that rounding cannot explain
    const double BOUND_TOLERANCE "1e-14"  # a variable this close to a bound, relatively, is set to it

cdef enum:
    MAX_WORKING_SET = 512  # a power of two, because an index is stored in the low bits of a score
    REFINEMENT_CYCLES = 30000  # cycles for the Newton steps that follow convergence
    NEWTON_INTERVAL = 32  # pair steps between attempts at Newton steps

ctypedef struct Subproblem:
    Py_ssize_t size
    Py_ssize_t stride  # the size rounded up to whole panels; the padding is EXCLUDED
    double epsilon
    bint indefinite  # a step met negative curvature
    double* matrix
    double* factor
    double residual[MAX_WORKING_SET]
    double up_offset[MAX_WORKING_SET]
    double low_offset[MAX_WORKING_SET]
    double diagonal[MAX_WORKING_SET]
    double index_tags[MAX_WORKING_SET]
    double beta[MAX_WORKING_SET]
    double lower[MAX_WORKING_SET]
    double upper[MAX_WORKING_SET]


cdef inline double get_up_offset(double beta, double upper, double epsilon) noexcept nogil:
    return -EXCLUDED if beta >= upper else -epsilon if beta >= 0 else epsilon


cdef inline double get_low_offset(double beta, double lower, double epsilon) noexcept nogil:
    return EXCLUDED if beta <= lower else epsilon if beta <= 0 else -epsilon


cdef inline double bits_to_double(uint64_t bits) noexcept nogil:
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef inline void init_index_tags(Subproblem* subproblem) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(MAX_WORKING_SET):
        subproblem.index_tags[i] = bits_to_double(MAX_WORKING_SET - 1 - i)


cdef inline Doubles tag_scores(const Subproblem* subproblem, Py_ssize_t offset, Doubles scores) noexcept nogil:
    """Store each index in the low bits of its score, so that max also yields argmax. Positive ties go to the first."""
    return keep_bits(
        scores, splat(bits_to_double(~<uint64_t>(MAX_WORKING_SET - 1)))
    ) | load(&subproblem.index_tags[offset])


cdef inline Py_ssize_t decode_argmax(Doubles scores) noexcept nogil:
    cdef double best = first(greatest_lane(scores))
    cdef uint64_t bits
    memcpy(&bits, &best, 8)
    return MAX_WORKING_SET - 1 - (bits & (MAX_WORKING_SET - 1))


cdef inline Py_ssize_t update_and_select_first(
    Subproblem* subproblem, Py_ssize_t i, Py_ssize_t j, double step, double min_low
) noexcept nogil:
    """Update the residuals for beta[i] += step and beta[j] -= step, and return the next i, the argmax over I_up.

    `min_low` is an estimate of M. Subtracting it keeps the scores small, so that tagging loses no significant bits.
    """
    cdef const double* row_i = subproblem.matrix + i * subproblem.stride
    cdef const double* row_j = subproblem.matrix + j * subproblem.stride
    cdef Doubles best = splat(-EXCLUDED), residual
    cdef Py_ssize_t offset, stride = subproblem.stride
    for offset from 0 <= offset < stride by DOUBLE_LANES:
        residual = multiply_add(
            load(row_j + offset) - load(row_i + offset), splat(step), load(&subproblem.residual[offset])
        )
        store(&subproblem.residual[offset], residual)
        best = maximum(
            best, tag_scores(subproblem, offset, residual + load(&subproblem.up_offset[offset]) - splat(min_low))
        )
    return decode_argmax(best)


cdef inline Py_ssize_t select_first_index(Subproblem* subproblem, double min_low) noexcept nogil:
    """Return the i in I_up that attains m."""
    return update_and_select_first(subproblem, 0, 0, 0, min_low)


cdef inline Py_ssize_t select_second_index(
    const Subproblem* subproblem, Py_ssize_t i, double max_up, double* gap
) noexcept nogil:
    """Return the j in I_low that maximizes the objective's decrease, b_ij^2 / a_ij, and write m - M to `gap`."""
    cdef const double* row = subproblem.matrix + i * subproblem.stride
    cdef Doubles best = splat(0.0), max_violation = splat(-EXCLUDED), kernel_ii = splat(subproblem.diagonal[i]), slope
    cdef Doubles curvature
    cdef Doubles min_curvature = splat(TAU * fabs(subproblem.diagonal[i]) + DBL_MIN)
    cdef Py_ssize_t offset
    for offset from 0 <= offset < subproblem.stride by DOUBLE_LANES:
        slope = splat(max_up) - (load(&subproblem.residual[offset]) + load(&subproblem.low_offset[offset]))
        max_violation = maximum(max_violation, slope)
        slope = maximum(slope, splat(0.0))
        curvature = maximum(
            multiply_add(load(row + offset), splat(-2.0), kernel_ii + load(&subproblem.diagonal[offset])), min_curvature
        )
        best = maximum(best, tag_scores(subproblem, offset, minimum(slope * slope / curvature, splat(EXCLUDED))))
    gap[0] = first(greatest_lane(max_violation))
    return decode_argmax(best)


cdef inline double get_step_limit(const Subproblem* subproblem, Py_ssize_t i, double direction) noexcept nogil:
    """Return where a step in this `direction` must stop: at a bound, or at the kink of |b|."""
    if subproblem.epsilon > 0 and subproblem.beta[i] * direction < 0:
        return 0
    return subproblem.upper[i] if direction > 0 else subproblem.lower[i]


cdef inline void update_variable(Subproblem* subproblem, Py_ssize_t i, double delta) noexcept nogil:
    cdef double limit = get_step_limit(subproblem, i, delta), beta = subproblem.beta[i]
    cdef bint reaches_limit = fabs(limit - beta) - fabs(delta) <= BOUND_TOLERANCE * max(fabs(limit), fabs(beta))
    subproblem.beta[i] = limit if reaches_limit else beta + delta
    subproblem.up_offset[i] = get_up_offset(subproblem.beta[i], subproblem.upper[i], subproblem.epsilon)
    subproblem.low_offset[i] = get_low_offset(subproblem.beta[i], subproblem.lower[i], subproblem.epsilon)


cdef inline double optimize_pair(Subproblem* subproblem, Py_ssize_t i, Py_ssize_t j, double slope) noexcept nogil:
    """Solve the two-variable problem, and return the step from j to i. It is 0 if rounding absorbs the step."""
    cdef double kernel_ij = subproblem.matrix[i * subproblem.stride + j], old_beta_i = subproblem.beta[i]
    cdef double old_beta_j = subproblem.beta[j]
    cdef double curvature = subproblem.diagonal[i] + subproblem.diagonal[j] - 2 * kernel_ij
    cdef double diagonal_sum = fabs(subproblem.diagonal[i]) + fabs(subproblem.diagonal[j])
    cdef double step = min(
        get_step_limit(subproblem, i, 1) - old_beta_i, old_beta_j - get_step_limit(subproblem, j, -1)
    )
    if curvature < -INDEFINITE_CURVATURE * diagonal_sum:
        subproblem.indefinite = True
    step = min(step, slope / max(curvature, TAU * diagonal_sum + DBL_MIN))
    update_variable(subproblem, i, step)
    update_variable(subproblem, j, -step)
    return 0 if subproblem.beta[i] == old_beta_i and subproblem.beta[j] == old_beta_j else step


cdef inline double estimate_newton_cost(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    """Estimate the cycles of a Newton step on `count` free variables out of `size`."""
    return count * (count * (count / 20.0 + 8) + size / 2.0 + 60) + 2 * size


cdef inline bint take_newton_step(Subproblem* subproblem, const Py_ssize_t* free, Py_ssize_t count) noexcept nogil:
    """Take a Newton step on the `free` variables, and return whether a bound truncated it.

    The equality constraint is eliminated through the last free variable, which leaves a reduced Hessian of order
    count - 1. A small ridge keeps its Cholesky factorization defined for a singular kernel matrix.
    """
    cdef double direction[MAX_WORKING_SET]
    cdef double kernel_direction[MAX_WORKING_SET]
    cdef Py_ssize_t a, b, i, last = free[count - 1], size = count - 1
    cdef const double* pivot = subproblem.matrix + last * subproblem.stride
    cdef const double* row
    cdef double slope = 0, curvature = 0, step_size = EXCLUDED
    cdef double pivot_gradient = subproblem.residual[last] + subproblem.up_offset[last]
    for a in range(size):
        i = free[a]
        row = subproblem.matrix + i * subproblem.stride
        for b in range(a + 1):
            subproblem.factor[a * size + b] = (row[free[b]] - row[last]) - (pivot[free[b]] - pivot[last])
        subproblem.factor[a * size + a] = fabs(subproblem.factor[a * size + a]) + 1e-14 * (
            fabs(row[i]) + fabs(pivot[last])
        )
        direction[a] = subproblem.residual[i] + subproblem.up_offset[i] - pivot_gradient
    factorise(subproblem.factor, size, size, 1e-13)
    substitute(subproblem.factor, size, size, direction)

    direction[size] = 0
    for a in range(size):
        direction[size] -= direction[a]
    for i in range(subproblem.stride):
        kernel_direction[i] = 0
    for a in range(count):
        add_multiple(kernel_direction, direction[a], subproblem.matrix + free[a] * subproblem.stride, subproblem.stride)
    for a in range(count):
        i = free[a]
        slope += direction[a] * (subproblem.residual[i] + subproblem.up_offset[i] - pivot_gradient)
        curvature += direction[a] * kernel_direction[i]
        if direction[a] != 0:
            step_size = min(
                step_size, (get_step_limit(subproblem, i, direction[a]) - subproblem.beta[i]) / direction[a]
            )
    if not (0 < slope < EXCLUDED and fabs(curvature) < EXCLUDED and step_size < EXCLUDED):
        return False
    cdef bint is_truncated = step_size * curvature <= slope
    if not is_truncated:
        step_size = slope / curvature
    for a in range(count):
        if direction[a] != 0:
            update_variable(subproblem, free[a], step_size * direction[a])
    add_multiple(subproblem.residual, -step_size, kernel_direction, subproblem.stride)
    return is_truncated


cdef inline double run_newton_steps(Subproblem* subproblem, double budget) noexcept nogil:
    """Take Newton steps until one is not truncated or the `budget` of cycles is spent. Return the remaining cycles."""
    cdef Py_ssize_t free[MAX_WORKING_SET]
    cdef Py_ssize_t i, count
    while True:
        count = 0
        for i in range(subproblem.size):
            free[count] = i
            count += subproblem.up_offset[i] == subproblem.low_offset[i]
        if count < 3 or budget < estimate_newton_cost(count, subproblem.size):
            return budget
        budget -= estimate_newton_cost(count, subproblem.size)
        if not take_newton_step(subproblem, free, count):
            return budget


cdef inline int64_t solve_subproblem(
    Subproblem* subproblem, double tolerance, double min_low, int64_t max_steps, bint refine
) noexcept nogil:
    """Run SMO until the KKT gap is at most `tolerance`, and return the number of pair steps.

    `min_low` is an estimate of M. With `refine`, Newton steps follow convergence once, which takes a small problem to
    its exact optimum.
    """
    cdef int64_t steps = 0
    cdef double max_up, gap, slope, step, budget = 0
    cdef Py_ssize_t j, i = select_first_index(subproblem, min_low)
    while steps < max_steps:
        max_up = subproblem.residual[i] + subproblem.up_offset[i]
        j = select_second_index(subproblem, i, max_up, &gap)
        slope = max_up - (subproblem.residual[j] + subproblem.low_offset[j])  # b_ij
        if gap <= tolerance and refine and steps:
            refine = False
            run_newton_steps(subproblem, REFINEMENT_CYCLES)
            i = select_first_index(subproblem, max_up - gap)
            continue
        if gap <= tolerance or not slope > 0:
            break
        step = optimize_pair(subproblem, i, j, slope)
        if step == 0:
            break
        steps += 1
        i = update_and_select_first(subproblem, i, j, step, max_up - gap)
        # More than two steps per variable indicate zigzagging. Newton steps then get as many cycles as pair steps.
        if steps > 2 * subproblem.size and steps % NEWTON_INTERVAL == 0:
            budget = run_newton_steps(subproblem, budget + NEWTON_INTERVAL * (2 * subproblem.stride + 100))
            i = select_first_index(subproblem, max_up - gap)
    return steps
