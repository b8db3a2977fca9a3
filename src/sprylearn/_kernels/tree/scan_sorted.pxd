"""The general split scan, for every criterion: sort the items, and move them to the left child one at a time."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t
from sprylearn._kernels.tree.buckets cimport count_smaller, get_key_span
from sprylearn._kernels.tree.absolute_error cimport compute_median_gains
from sprylearn._kernels.tree.primitives cimport bit_length, select_branchless
from sprylearn._kernels.tree.criterion cimport compute_score, sum_score_terms, x_log_x
from sprylearn._kernels.tree.split_state cimport (
    ABSOLUTE_ERROR, ENTROPY, GINI, POISSON, MAX_PAIRWISE_ITEMS, Criterion, ItemRange, SplitState, accept_split,
    is_valid_split, max_double, get_right_weight,
)
from sprylearn._kernels.tree.radix_sort cimport get_item, get_key, pack_pair, sort_pairs


cdef inline const uint64_t* sort_items(SplitState* state, ItemRange items) noexcept nogil:
    """Return the sorted (key - items.low, item) pairs."""
    cdef int32_t[MAX_PAIRWISE_ITEMS] ties
    cdef Py_ssize_t i, offset
    if items.count > MAX_PAIRWISE_ITEMS:
        for i in range(items.count):
            state.pairs[i] = pack_pair(items.keys[i] - items.low, items.positions[i])
        return sort_pairs(state.pairs, state.buffer, items.count, bit_length(get_key_span(items) - 1))
    count_smaller(items.keys, items.count, state.buckets)
    for i in range(MAX_PAIRWISE_ITEMS):
        ties[i] = 0
    for i in range(items.count):
        offset = state.buckets[i]
        state.pairs[offset + ties[offset]] = pack_pair(items.keys[i] - items.low, items.positions[i])
        ties[offset] += 1
    return state.pairs


cdef inline double add_item(
    const SplitState* state, Py_ssize_t item, double* sums, Criterion criterion, Py_ssize_t n_outputs
) noexcept nogil:
    """Add an item to a side's sums, and return the change in their terms."""
    cdef Py_ssize_t index
    cdef double old, new, change = 0
    for index in range(item * n_outputs, item * n_outputs + n_outputs):
        old = sums[state.slots[index]]
        new = old + state.amounts[index]
        sums[state.slots[index]] = new
        change += (
            x_log_x(state, new) - x_log_x(state, old) if criterion == ENTROPY else state.amounts[index] * (old + new)
        )
    return change


cdef inline void compute_slot_gains(
    SplitState* state, const uint64_t* order, Py_ssize_t count, const double* prefix_sums, double weight,
    Criterion criterion, Py_ssize_t n_outputs,
) noexcept nogil:
    """Write the gain and the left weight of the split after each item.

    Each side is accumulated in its own pass, because subtracting from a running score would cause cancellation.
    """
    cdef double* sums = state.sums
    cdef double* gains = state.gains
    cdef double node_score = state.score
    cdef Py_ssize_t i, k
    for k in range(state.n_active_slots):
        sums[k] = prefix_sums[k] if prefix_sums != NULL else 0
    cdef double terms = sum_score_terms(state, sums, criterion) if prefix_sums != NULL else 0
    for i in range(count):
        terms += add_item(state, get_item(order[i]), sums, criterion, n_outputs)
        weight += state.weights[get_item(order[i])]
        gains[i], state.left_weights[i] = compute_score(state, sums, terms, weight, criterion) - node_score, weight
    for k in range(state.n_active_slots):
        sums[k] = state.totals[k] - sums[k]
    terms = sum_score_terms(state, sums, criterion)
    for i in range(count - 1, -1, -1):
        gains[i] += compute_score(state, sums, terms, get_right_weight(state, state.left_weights[i]), criterion)
        terms += add_item(state, get_item(order[i]), sums, criterion, n_outputs)


cdef inline void compute_side_means(SplitState* state, const uint64_t* order) noexcept nogil:
    """Write both children's mean target, or positive class fraction, for the split after each row of the node."""
    cdef Py_ssize_t i, item, last = state.n_active_slots - 1
    cdef double total = 0, offset = state.values[last] - state.totals[last] / state.weight
    for i in range(state.count):
        item = get_item(order[i])
        total += state.amounts[item] * (state.slots[item] == last)
        state.left_values[i] = offset + total / state.left_weights[i]
        state.right_values[i] = offset + (state.totals[last] - total) / get_right_weight(state, state.left_weights[i])


cdef inline void reject_monotonic_violations(SplitState* state) noexcept nogil:
    cdef Py_ssize_t i
    cdef double left, right
    for i in range(state.count):
        left, right = state.left_values[i], state.right_values[i]
        if (
            min(left, right) < state.min_value or max(left, right) > state.max_value
            or (right - left) * state.direction < 0
        ):
            state.gains[i] = -INFINITY


cdef inline void scan_sorted_range(
    SplitState* state, ItemRange items, const double* prefix_sums, double weight_before, double count_before
) noexcept nogil:
    """Scan `items`, given the sums of the rows to their left. Absolute error and constraints need the whole node."""
    cdef const uint64_t* order = sort_items(state, items)
    cdef Criterion criterion = state.problem.criterion
    cdef Py_ssize_t i, n_outputs = state.problem.n_outputs
    cdef double best = -INFINITY
    cdef bint is_valid, has_leaf_limits = state.problem.min_samples_leaf > 1 or state.min_weight > 0
    if criterion == ABSOLUTE_ERROR:
        compute_median_gains(state, order)
    elif criterion == ENTROPY:
        compute_slot_gains(state, order, items.count, prefix_sums, weight_before, ENTROPY, n_outputs)
    elif criterion == POISSON:
        compute_slot_gains(state, order, items.count, prefix_sums, weight_before, POISSON, n_outputs)
    elif n_outputs == 1:
        compute_slot_gains(state, order, items.count, prefix_sums, weight_before, GINI, 1)
    else:
        compute_slot_gains(state, order, items.count, prefix_sums, weight_before, GINI, n_outputs)
    if state.problem.monotonic_cst != NULL:
        if criterion != ABSOLUTE_ERROR:
            compute_side_means(state, order)
        reject_monotonic_violations(state)

    for i in range(items.count):
        is_valid = (
            get_key(order[i]) != get_key(order[i + 1]) if i + 1 < items.count else count_before + i + 1 < state.count
        )
        if has_leaf_limits:
            is_valid &= is_valid_split(state, count_before + i + 1, state.left_weights[i])
        state.gains[i] = select_branchless(is_valid, state.gains[i], -INFINITY)
        best = max_double(state.gains[i], best)
    if best > state.min_gain:
        i = accept_split(state, items.count, best)
        state.cut_key = items.low + get_key(order[i])
        if state.problem.monotonic_cst != NULL:
            state.middle_value = state.left_values[i] / 2 + state.right_values[i] / 2


cdef inline void scan_sorted(SplitState* state, ItemRange items) noexcept nogil:
    scan_sorted_range(state, items, NULL, 0, 0)
