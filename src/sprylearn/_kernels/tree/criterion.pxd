"""The score of one side of a split, from its weight and its sum in each slot.

It is Σ S²/w for Gini and squared error, and Σ S ln(S/w) for entropy and Poisson deviance.
"""

from libc.math cimport INFINITY, log
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, first, lane_sum, load, splat
from sprylearn._kernels.tree.split_state cimport ENTROPY, POISSON, Criterion, SplitState, get_right_weight


cdef inline double x_log_x(const SplitState* state, double x) noexcept nogil:
    if 0 <= x < state.problem.n_tabulated and <Py_ssize_t>x == x:
        return state.problem.x_log_x[<Py_ssize_t>x]
    return x * log(x) if x > 0 else 0


cdef inline double sum_score_terms(const SplitState* state, const double* sums, Criterion criterion) noexcept nogil:
    """Return the part of a score that is a sum over the slots and does not depend on the weight."""
    cdef double terms = 0
    cdef Py_ssize_t k
    for k in range(state.n_active_slots):
        terms += x_log_x(state, sums[k]) if criterion == ENTROPY else sums[k] * sums[k]
    return terms


cdef inline double compute_score(
    const SplitState* state, const double* sums, double terms, double weight, Criterion criterion
) noexcept nogil:
    cdef Py_ssize_t k
    cdef double score = 0
    if criterion == ENTROPY:
        return terms - state.problem.n_outputs * x_log_x(state, weight)
    if criterion != POISSON:
        return terms / weight
    for k in range(state.n_active_slots):
        if sums[k] <= state.totals[k] * 2.0 ** -46:  # it would predict 0, whose deviance is infinite
            return -INFINITY
        score += sums[k] * log(sums[k] / weight)
    return score


cdef inline (double, double) compute_side_scores(
    const SplitState* state, const double* left, double weight
) noexcept nogil:
    """Return the scores of both sides, given the sums of the left one, padded with zeros."""
    cdef Criterion criterion = state.problem.criterion
    cdef Doubles left_squares = splat(0.0), right_squares = splat(0.0), x
    cdef double* right = state.sums
    cdef Py_ssize_t k
    if criterion == ENTROPY or criterion == POISSON:
        for k in range(state.n_active_slots):
            right[k] = state.totals[k] - left[k]
        return (
            compute_score(state, left, sum_score_terms(state, left, criterion), weight, criterion),
            compute_score(
                state, right, sum_score_terms(state, right, criterion), get_right_weight(state, weight), criterion
            ),
        )
    for k from 0 <= k < state.n_active_slots by DOUBLE_LANES:
        x = load(left + k)
        left_squares = left_squares + x * x
        x = load(state.totals + k) - x
        right_squares = right_squares + x * x
    return first(lane_sum(left_squares)) / weight, first(lane_sum(right_squares)) / get_right_weight(state, weight)
