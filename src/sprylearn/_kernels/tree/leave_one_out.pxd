"""Estimate how much of the gain of a categorical split holds for new rows.

The best of the 2^L subsets of L levels fits noise when levels have few rows (Kononenko, "On biases in estimating
multi-valued attributes", 1995). As in Painsky and Rosset, "Cross-validated variable selection in tree-based methods
improves predictive performance" (2017), the split is therefore scored by leave-one-out: each row is assigned to the
child whose mean is nearer to that of the other rows of its level. Targets are first projected on the difference of
the children's means, so that one pass serves every criterion.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset
from sprylearn._kernels.tree.split_state cimport SplitState

# Sums over the rows of each child. Weights are fractions of the node's weight.
ctypedef struct ChildSums:
    double[2] weights
    double[2] projections


cdef inline double get_weighted_target(const SplitState* state, Py_ssize_t item, Py_ssize_t output) noexcept nogil:
    cdef double weight = state.weights[item] / state.weight
    if state.problem.labels != NULL:
        return weight
    return weight * (state.problem.targets[state.rows[item] * state.problem.n_outputs + output] - state.values[output])


cdef inline ChildSums project_targets(
    SplitState* state, const uint8_t* level_sides, Py_ssize_t level_count, double* projections,
    double* level_projections
) noexcept nogil:
    """Write the weighted projection of each row, and the sum for each level."""
    cdef Py_ssize_t i, k, n_outputs = state.problem.n_outputs
    cdef double* direction = state.sums
    cdef double largest = 0
    cdef ChildSums children
    memset(&children, 0, sizeof(children))
    for i in range(level_count):
        children.weights[level_sides[i]] += state.levels[i].weight / state.weight
        level_projections[i] = 0
    cdef double[2] factors = [-children.weights[1], children.weights[0]]
    memset(direction, 0, 8 * state.n_active_slots)
    for i in range(state.count):
        for k in range(n_outputs):
            direction[state.slots[i * n_outputs + k]] += (
                factors[level_sides[state.item_levels[i]]] * get_weighted_target(state, i, k)
            )
    for k in range(state.n_active_slots):
        largest = max(largest, fabs(direction[k]))
    for k in range(state.n_active_slots if largest > 0 else 0):
        direction[k] /= largest
    for i in range(state.count):
        projections[i] = 0
        for k in range(n_outputs):
            projections[i] += direction[state.slots[i * n_outputs + k]] * get_weighted_target(state, i, k)
        level_projections[state.item_levels[i]] += projections[i]
    for i in range(level_count):
        children.projections[level_sides[i]] += level_projections[i]
    return children


cdef inline double get_mean_difference(const ChildSums* children) noexcept nogil:
    if not (children.weights[0] > 0 and children.weights[1] > 0):
        return 0
    return max(children.projections[1] / children.weights[1] - children.projections[0] / children.weights[0], 0.0)


cdef inline double get_explained_variance(const ChildSums* children) noexcept nogil:
    cdef double difference = get_mean_difference(children)
    return children.weights[0] * children.weights[1] * difference * difference


cdef inline double estimate_retained_fraction(
    SplitState* state, const uint8_t* level_sides, Py_ssize_t level_count, int32_t missing, bint unseen_side
) noexcept nogil:
    """Return the fraction of the split's gain that leave-one-out retains, or -1 if the split lacks support."""
    cdef double* projections = state.left_values
    cdef double* level_projections = state.right_values
    cdef ChildSums fitted = project_targets(state, level_sides, level_count, projections, level_projections), held_out
    cdef double fitted_variance = get_explained_variance(&fitted)
    # The offset from the midpoint sends exact ties to one side, whatever the rounding.
    cdef double boundary = fitted.projections[0] / fitted.weights[0] + (0.5 + 2.0 ** -30) * get_mean_difference(&fitted)
    cdef double mean = fitted.projections[0] + fitted.projections[1]
    cdef double variance = 0, total_support = 0, level_support = 0, support, weight, level_weight, other_weight
    cdef Py_ssize_t i, level
    cdef bint side
    memset(&held_out, 0, sizeof(held_out))
    for i in range(state.count):
        level, weight = state.item_levels[i], state.weights[i] / state.weight
        support = 1 if state.problem.support == NULL else state.problem.support[state.rows[i]]
        level_weight = state.levels[level].weight / state.weight
        other_weight, side = level_weight - weight / support, unseen_side
        if other_weight > level_weight * 2.0 ** -30:
            side = level_projections[level] - projections[i] / support > boundary * other_weight
        held_out.weights[side] += weight
        held_out.projections[side] += projections[i]
        variance += (projections[i] / weight - mean) * (projections[i] - mean * weight)
        total_support += support
        level_support += support * (state.levels[level].code != missing)

    cdef double held_out_variance = get_explained_variance(&held_out), tolerance = 1 - 2.0 ** -30
    cdef double fraction = min(held_out_variance / fitted_variance, 1.0) if fitted_variance > 0 else 0
    # Large levels may interact with other columns even if they have no effect of their own.
    cdef bint has_missing = state.levels[level_count - 1].code == missing
    cdef bint has_large_levels = level_support >= 10 * tolerance * (level_count - has_missing)
    # For noise, the statistic on the left is about twice a chi-squared variable with one degree of freedom.
    cdef bint is_significant = total_support * held_out_variance > 12 * variance
    return fraction if has_large_levels or is_significant or fraction >= 0.5 * tolerance else -1
