"""The absolute error criterion, whose optimal prediction is a weighted median.

The rows of a node form a doubly linked list in target order. Removing one row moves the median by about one
position, which gives the error of every candidate child in one pass. An item's amount is its target minus the node's
median.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset
from sprylearn._kernels.tree.split_state cimport SplitState
from sprylearn._kernels.tree.radix_sort cimport get_item

ctypedef struct ListNode:
    double target, weight
    int32_t previous, next  # -1 at the ends


cdef inline void subtract_side_errors(
    SplitState* state, const uint64_t* order, Py_ssize_t output, bint left
) noexcept nogil:
    """Subtract one side's error from the gain of each split, and write that side's median."""
    cdef ListNode* links = <ListNode*>state.row_stats
    cdef int32_t* link_indices = state.buckets
    cdef double* medians = state.left_values if left else state.right_values
    cdef Py_ssize_t i, item, cut, cursor = 0, removed, count = state.count, n_outputs = state.problem.n_outputs
    cdef double weight = state.weight, total = 0, weight_below = 0, total_below = 0, median
    cdef ListNode link
    for i in range(count):
        item = state.target_order[output * count + i]
        links[i] = ListNode(state.amounts[item * n_outputs + output], state.weights[item], i - 1, i + 1)
        link_indices[item] = i
        total += links[i].weight * links[i].target
    links[count - 1].next = -1

    for i in range(count - 1):
        cut = count - 2 - i if left else i
        removed = link_indices[get_item(order[cut + left])]
        link = links[removed]
        if removed == cursor:
            cursor = link.next if link.next >= 0 else link.previous
            if link.next < 0:
                weight_below -= links[cursor].weight
                total_below -= links[cursor].weight * links[cursor].target
        else:
            weight_below -= link.weight * (removed < cursor)
            total_below -= link.weight * link.target * (removed < cursor)
        weight -= link.weight
        total -= link.weight * link.target
        if link.previous >= 0:
            links[link.previous].next = link.next
        if link.next >= 0:
            links[link.next].previous = link.previous

        while 2 * (weight_below + links[cursor].weight) < weight and links[cursor].next >= 0:
            weight_below += links[cursor].weight
            total_below += links[cursor].weight * links[cursor].target
            cursor = links[cursor].next
        while 2 * weight_below >= weight and links[cursor].previous >= 0:
            cursor = links[cursor].previous
            weight_below -= links[cursor].weight
            total_below -= links[cursor].weight * links[cursor].target
        median = links[cursor].target
        state.gains[cut] -= median * (2 * weight_below - weight) + total - 2 * total_below
        if state.problem.monotonic_cst != NULL:
            if 2 * (weight_below + links[cursor].weight) == weight and links[cursor].next >= 0:
                median = (median + links[links[cursor].next].target) / 2
            medians[cut] = state.values[0] + median


cdef inline void compute_median_gains(SplitState* state, const uint64_t* order) noexcept nogil:
    """Write the gain and the left weight of the split after each of the node's rows."""
    cdef Py_ssize_t i, side
    cdef double weight = 0
    for i in range(state.count):
        weight += state.weights[get_item(order[i])]
        state.gains[i], state.left_weights[i] = state.impurity, weight
    for side in range(2 * state.problem.n_outputs):
        subtract_side_errors(state, order, side // 2, side % 2)


cdef inline double compute_subset_gain(const SplitState* state, int subset_mask, double weight) noexcept nogil:
    """Return the gain of separating the levels in `subset_mask`, whose total is `weight`, from the others."""
    cdef double[2] below, half
    cdef double gain = state.impurity, lower_weight
    cdef Py_ssize_t output, i, item, side, n_outputs = state.problem.n_outputs
    half[0], half[1] = (state.weight - weight) / 2, weight / 2
    for output in range(n_outputs):
        below[0] = below[1] = 0
        # A side's error is the sum of its upper half of weight less that of its lower half.
        for i in range(state.count):
            item = state.target_order[output * state.count + i]
            side = subset_mask >> state.item_levels[item] & 1
            lower_weight = min(max(half[side] - below[side], 0.0), state.weights[item])
            gain -= (state.weights[item] - 2 * lower_weight) * state.amounts[item * n_outputs + output]
            below[side] += state.weights[item]
    return gain


cdef inline void compute_level_medians(
    const SplitState* state, Py_ssize_t output, Py_ssize_t levels, double* medians
) noexcept nogil:
    cdef double* below = state.left_weights
    cdef Py_ssize_t i, item, level
    memset(below, 0, 8 * levels)
    for i in range(state.count):
        item = state.target_order[output * state.count + i]
        level = state.item_levels[item]
        if 2 * below[level] < state.levels[level].weight:
            medians[level] = state.amounts[item * state.problem.n_outputs + output]
        below[level] += state.weights[item]


cdef inline double center_on_median(SplitState* state, Py_ssize_t output) noexcept nogil:
    """Store an output's median, subtract it from the amounts, and return the error."""
    cdef const int32_t* order = state.target_order + output * state.count
    cdef double* amounts = state.amounts + output
    cdef Py_ssize_t i = 0, n_outputs = state.problem.n_outputs
    cdef double below = state.weights[order[0]], error = 0, tolerance = state.weight * 2.0 ** -48
    while 2 * below < state.weight - tolerance and i + 1 < state.count:
        i += 1
        below += state.weights[order[i]]
    cdef double median = amounts[order[i] * n_outputs]
    if 2 * below <= state.weight + tolerance and i + 1 < state.count:
        median = (median + amounts[order[i + 1] * n_outputs]) / 2
    state.values[output] = median
    for i in range(state.count):
        amounts[i * n_outputs] -= median
        error += state.weights[i] * fabs(amounts[i * n_outputs])
    return error
