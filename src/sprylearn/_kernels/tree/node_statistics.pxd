"""Gather a node's weights and targets, compute its value and impurity, and select the scan for its criterion."""

from libc.math cimport M_LN2, fabs, log
from libc.stdint cimport int32_t
from libc.string cimport memset
from libcpp.algorithm cimport sort
from libcpp.utility cimport pair
from sprylearn._kernels.tree.absolute_error cimport center_on_median
from sprylearn._kernels.tree.scan_squared_error cimport scan_squared_error
from sprylearn._kernels.tree.scan_sorted cimport scan_sorted
from sprylearn._kernels.tree.scan_multiclass cimport scan_multiclass
from sprylearn._kernels.tree.criterion cimport compute_score, sum_score_terms
from sprylearn._kernels.tree.split_state cimport (
    ABSOLUTE_ERROR, ENTROPY, GINI, POISSON, SQUARED_ERROR, SplitState, max_double,
)

ctypedef pair[double, int32_t] ValueIndexPair


cdef inline void sum_binary_weights(SplitState* state, const double* weights) noexcept nogil:
    cdef double weight, negative_total = 0, positive_total = 0, positive_weight
    cdef Py_ssize_t i
    cdef int32_t label
    for i in range(state.count):
        weight, label = weights[state.rows[i]], state.problem.labels[state.rows[i]]
        state.weights[i], state.amounts[i], state.slots[i] = weight, weight, label
        positive_weight = weight * label
        negative_total += weight - positive_weight
        positive_total += positive_weight
    state.totals[0] = negative_total
    state.totals[1] = positive_total
    state.weight = negative_total + positive_total
    state.n_active_slots = 2
    state.slot_ids[0], state.slot_ids[1] = 0, 1


cdef inline void sum_class_weights(SplitState* state, const double* weights, Py_ssize_t n_outputs) noexcept nogil:
    """Sum the weight of each class. Only classes that occur in the node get a slot, so absent ones cost nothing."""
    cdef Py_ssize_t i, k, index, n_active_slots = 0
    cdef int32_t label
    cdef double weight, total = 0
    cdef int32_t* slot_indices = state.slot_indices
    for i in range(state.count):
        weight = state.weights[i] = weights[state.rows[i]]
        total += weight
        for k in range(n_outputs):
            index, label = i * n_outputs + k, state.problem.labels[state.rows[i] * n_outputs + k]
            if slot_indices[label] < 0:
                slot_indices[label] = n_active_slots
                state.slot_ids[n_active_slots] = label
                state.totals[n_active_slots] = 0
                n_active_slots += 1
            state.slots[index], state.amounts[index] = slot_indices[label], weight
            state.totals[slot_indices[label]] += weight
    for k in range(n_active_slots):
        slot_indices[state.slot_ids[k]] = -1
    state.weight, state.n_active_slots = total, n_active_slots


cdef inline bint compute_class_statistics(SplitState* state, const double* weights) noexcept nogil:
    cdef Py_ssize_t k, n_present = 0, n_outputs = state.problem.n_outputs
    cdef double fraction
    if n_outputs > 1:
        sum_class_weights(state, weights, n_outputs)
    elif state.problem.n_slots == 2:
        sum_binary_weights(state, weights)
    else:
        sum_class_weights(state, weights, 1)
    state.impurity = 0
    for k in range(state.n_active_slots):
        fraction = state.values[k] = min(state.totals[k] / state.weight, 1.0)
        if fraction > 0:
            n_present += 1
            state.impurity += state.totals[k] * (-log(fraction) if state.problem.criterion == ENTROPY else 1 - fraction)
    state.tolerance = state.weight * n_outputs
    return n_present > n_outputs


cdef inline double center_on_mean(SplitState* state, Py_ssize_t output, Py_ssize_t n_outputs) noexcept nogil:
    """Store the mean of `output`, replace its targets by the amounts that the scans sum, and return the impurity."""
    cdef double* amounts = state.amounts + output
    cdef double origin = amounts[0], shift = 0, error = 0, max_deviation = 0, total = 0, target, residual
    cdef bint is_poisson = state.problem.criterion == POISSON
    cdef Py_ssize_t i
    for i in range(state.count):
        shift += state.weights[i] * (amounts[i * n_outputs] - origin)
    shift /= state.weight
    state.values[output] = origin + shift
    for i in range(state.count):
        target = amounts[i * n_outputs]
        residual = (target - origin) - shift
        max_deviation = max_double(fabs(residual), max_deviation)
        amounts[i * n_outputs] = state.weights[i] * (target if is_poisson else residual)
        total += amounts[i * n_outputs]
        if not is_poisson:
            error += amounts[i * n_outputs] * residual
        elif target > 0:
            error += amounts[i * n_outputs] * log(target / (origin + shift))
    state.totals[output], state.max_deviation = total, max_deviation
    return max_double(error, 0)


cdef inline void sort_by_target(SplitState* state, Py_ssize_t output) noexcept nogil:
    cdef ValueIndexPair* order = <ValueIndexPair*>state.row_stats
    cdef Py_ssize_t i
    for i in range(state.count):
        order[i].first, order[i].second = state.amounts[i * state.problem.n_outputs + output], i
    sort(order, order + state.count)
    for i in range(state.count):
        state.target_order[output * state.count + i] = order[i].second


cdef inline bint compute_target_statistics(
    SplitState* state, const double* weights, Py_ssize_t n_outputs
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double total = 0
    for i in range(state.count):
        state.weights[i] = weights[state.rows[i]]
        total += state.weights[i]
        for k in range(n_outputs):
            state.slots[i * n_outputs + k] = k
            state.amounts[i * n_outputs + k] = state.problem.targets[state.rows[i] * n_outputs + k]
    state.weight, state.n_active_slots, state.impurity, state.tolerance = total, n_outputs, 0, 0
    for k in range(n_outputs):
        state.slot_ids[k] = k
        if state.problem.criterion == ABSOLUTE_ERROR:
            sort_by_target(state, k)
            state.impurity += center_on_median(state, k)
        else:
            state.impurity += center_on_mean(state, k, n_outputs)
            state.tolerance += state.totals[k]
    if state.problem.criterion != POISSON:
        state.tolerance = state.impurity
    return state.impurity > 0


cdef inline bint compute_node_statistics(SplitState* state, const double* weights) noexcept nogil:
    """Compute the weight, value and impurity of the node of `state.rows`, and return whether it is impure."""
    state.gain_scale = (1 / M_LN2 if state.problem.criterion == ENTROPY else 1.0) / state.problem.n_outputs
    if state.problem.labels != NULL:
        return compute_class_statistics(state, weights)
    if state.problem.n_outputs == 1:
        return compute_target_statistics(state, weights, 1)
    return compute_target_statistics(state, weights, state.problem.n_outputs)


cdef inline void set_row_stats(double* stats, double weight, double amount) noexcept nogil:
    stats[0], stats[1], stats[2], stats[3] = weight, amount, fabs(amount), 1


cdef inline void prepare_scans(SplitState* state) noexcept nogil:
    cdef Py_ssize_t i
    cdef double[2] residuals
    memset(state.totals + state.n_active_slots, 0, 64)
    state.scan = scan_multiclass
    if state.problem.criterion != ABSOLUTE_ERROR:
        state.score = compute_score(
            state, state.totals, sum_score_terms(state, state.totals, state.problem.criterion), state.weight,
            state.problem.criterion
        )
    if state.problem.criterion == ABSOLUTE_ERROR or state.problem.monotonic_cst != NULL:
        state.scan = scan_sorted
    elif state.problem.criterion == SQUARED_ERROR and state.n_active_slots == 1:
        state.scan = scan_squared_error
        for i in range(state.count):
            set_row_stats(state.row_stats + 4 * i, state.weights[i], state.amounts[i])
    elif state.problem.criterion == GINI and state.n_active_slots == 2:
        # Gini impurity is twice the variance of a target of 0 or 1, or the variance of one of 0 or √2.
        state.scan = scan_squared_error
        residuals[0], residuals[1] = -2.0 ** 0.5 * state.values[1], 2.0 ** 0.5 * state.values[0]
        state.max_deviation = max_double(-residuals[0], residuals[1])
        for i in range(state.count):
            set_row_stats(state.row_stats + 4 * i, state.weights[i], state.weights[i] * residuals[state.slots[i]])
    # 2**10 units in the last place cover the rounding error of the sums, so that equal gains compare as ties.
    state.tolerance *= 2.0 ** -42
