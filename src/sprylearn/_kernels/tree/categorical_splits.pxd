"""Split a categorical column: choose the subset of its levels that goes left. "Missing" counts as a level.

For two classes or one mean, the best subset is a prefix of the levels in the order of their means (Breiman,
Friedman, Olshen and Stone, "Classification and Regression Trees", 1984). Otherwise, or where a limit on the size
of leaves may rule that prefix out, few levels have all their subsets tried. Many are ordered by each slot in turn.
"""

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport sort
from sprylearn._kernels.common.parallel cimport round_up
from sprylearn._kernels.common.simd cimport lowest_bit
from sprylearn._kernels.common.splitmix cimport draw_bits
from sprylearn._kernels.tree.leave_one_out cimport estimate_retained_fraction
from sprylearn._kernels.tree.absolute_error cimport compute_level_medians, compute_subset_gain
from sprylearn._kernels.tree.criterion cimport compute_side_scores
from sprylearn._kernels.tree.split_state cimport (
    ABSOLUTE_ERROR, MAX_EXHAUSTIVE_LEVELS, ItemRange, LevelStats, SplitState, is_valid_split,
)
from sprylearn._kernels.tree.node_statistics cimport ValueIndexPair

cdef enum:
    MAX_ORDERINGS = 8  # slots by which the levels are ordered in turn


cdef inline Py_ssize_t index_levels(SplitState* state) noexcept nogil:
    """Number the codes in `state.keys` in ascending order, and return how many there are."""
    cdef Py_ssize_t i, count = 0
    cdef int32_t* level_indices = state.level_indices
    cdef int32_t* codes = state.buckets
    cdef LevelStats* level
    for i in range(state.count):
        if level_indices[state.keys[i]] < 0:
            level_indices[state.keys[i]], codes[count] = 0, state.keys[i]
            count += 1
    sort(codes, codes + count)
    for i in range(count):
        level_indices[codes[i]], state.levels[i] = i, LevelStats(codes[i], 0, 0)
    for i in range(state.count):
        state.item_levels[i] = level_indices[state.keys[i]]
        level = state.levels + state.item_levels[i]
        level.count += 1
        level.weight += state.weights[i]
    for i in range(count):
        level_indices[codes[i]] = -1
    return count


cdef inline bint choose_left_side(
    SplitState* state, const uint8_t* level_sides, Py_ssize_t n_levels, int32_t missing
) noexcept nogil:
    """Return the side without missing values, or else the lighter one: unseen levels join the other."""
    cdef double[2] weights = [0, 0]
    cdef Py_ssize_t level
    for level in range(n_levels):
        weights[level_sides[level]] += state.levels[level].weight
    if state.levels[n_levels - 1].code == missing:
        return not level_sides[n_levels - 1]
    return level_sides[0] if weights[0] == weights[1] else weights[1] < weights[0]


cdef inline int store_subset(
    SplitState* state, const uint8_t* level_sides, Py_ssize_t n_levels, bint left
) except -1 nogil:
    cdef Py_ssize_t level
    state.subset.clear()
    for level in range(n_levels):
        if level_sides[level] == left:
            state.subset.push_back(state.levels[level].code)
    return 0


cdef inline void try_all_subsets(SplitState* state, Py_ssize_t n_levels, uint8_t* level_sides) noexcept nogil:
    """Each subset's sums are those of a smaller one plus a level's. The last level stays on the right."""
    cdef Py_ssize_t i, k, level, size, n_outputs = state.problem.n_outputs
    cdef Py_ssize_t stride = round_up(state.n_active_slots, 8) + 8
    cdef double* level_sums = state.table
    cdef double* stack = state.table + n_levels * stride  # by the subset's lowest level
    cdef double* sums
    cdef const double* smaller
    cdef double gain, left, right
    cdef int subset, rest
    memset(state.table, 0, 8 * stride * 2 * n_levels)
    for i in range(state.count):
        for k in range(i * n_outputs, i * n_outputs + n_outputs):
            level_sums[state.item_levels[i] * stride + state.slots[k]] += state.amounts[k]
    size = stride - 2
    for level in range(n_levels):
        level_sums[level * stride + size], level_sums[level * stride + size + 1] = (
            state.levels[level].count, state.levels[level].weight
        )
    for subset in range(1, 1 << (n_levels - 1)):
        level, rest = lowest_bit(subset), subset & (subset - 1)
        sums, smaller = stack + level * stride, stack + (lowest_bit(rest) if rest else n_levels - 1) * stride
        for k in range(stride):
            sums[k] = smaller[k] + level_sums[level * stride + k]
        if not is_valid_split(state, sums[size], sums[size + 1]):
            continue
        if state.problem.criterion == ABSOLUTE_ERROR:
            gain = compute_subset_gain(state, subset, sums[size + 1])
        else:
            left, right = compute_side_scores(state, sums, sums[size + 1])
            gain = left + right - state.score
        if gain > state.min_gain:
            state.gain, state.min_gain, state.found = gain, gain + state.tolerance, True
            for level in range(n_levels):
                level_sides[level] = subset >> level & 1


cdef inline void compute_level_means(
    SplitState* state, Py_ssize_t slot, Py_ssize_t n_levels, double* means
) noexcept nogil:
    cdef Py_ssize_t i, k, n_outputs = state.problem.n_outputs
    if state.problem.criterion == ABSOLUTE_ERROR:
        compute_level_medians(state, slot, n_levels, means)
        return
    memset(means, 0, 8 * n_levels)
    for i in range(state.count):
        for k in range(i * n_outputs, i * n_outputs + n_outputs):
            means[state.item_levels[i]] += state.amounts[k] * (state.slots[k] == slot)
    for i in range(n_levels):
        means[i] /= state.levels[i].weight


cdef inline bint try_ordering(
    SplitState* state, const int32_t* level_ranks, Py_ssize_t n_levels, uint8_t* level_sides
) noexcept nogil:
    """Scan the levels by their `level_ranks`, and return whether that found a better split."""
    cdef Py_ssize_t i
    cdef int32_t high = 0
    for i in range(state.count):
        state.keys[i] = level_ranks[state.item_levels[i]]
        high = max(high, state.keys[i])
    state.found = False
    state.scan(state, ItemRange(state.keys, state.identity, state.count, 0, high))
    for i in range(n_levels if state.found else 0):
        level_sides[i] = level_ranks[i] <= state.cut_key
    return state.found


cdef inline Py_ssize_t select_ordering_slots(const SplitState* state, int32_t* slots) noexcept nogil:
    """Write the slots to order the levels by, and return their number."""
    cdef ValueIndexPair* order = <ValueIndexPair*>state.table
    cdef Py_ssize_t k
    cdef bint is_classification = state.problem.labels != NULL
    for k in range(state.n_active_slots):
        order[k].first, order[k].second = -state.totals[k] if is_classification else 0, state.slot_ids[k]
    sort(order, order + state.n_active_slots)
    cdef Py_ssize_t count = (
        1 if is_classification and state.n_active_slots == 2 else min(state.n_active_slots, <Py_ssize_t>MAX_ORDERINGS)
    )
    for k in range(count):
        slots[k] = 0
        while state.slot_ids[slots[k]] != order[k].second:
            slots[k] += 1
    return count


cdef inline bint is_one_ordering_exact(const SplitState* state, Py_ssize_t n_levels) noexcept nogil:
    cdef Py_ssize_t level
    for level in range(n_levels):
        if state.levels[level].count < state.problem.min_samples_leaf or state.levels[level].weight < state.min_weight:
            return False
    return state.n_active_slots == 1 + (state.problem.labels != NULL) and state.problem.criterion != ABSOLUTE_ERROR


cdef inline int search_categorical(
    SplitState* state, int32_t missing, double reliability, uint64_t* rng_state
) except -1 nogil:
    """Search the category whose codes are in `state.keys`, of which at least two differ.

    A split competes by the fraction of its gain that leave-one-out retains, or by `reliability` if that is larger.
    Return False if the best split has no support from either.
    """
    cdef double previous_gain = state.gain, previous_min_gain = state.min_gain
    cdef double previous_middle = state.middle_value, fraction
    cdef Py_ssize_t k, level, n_levels = index_levels(state)
    cdef int32_t* level_ranks = state.item_levels + state.count
    cdef uint8_t* level_sides = <uint8_t*>(level_ranks + n_levels)
    cdef ValueIndexPair* order = <ValueIndexPair*>state.buffer
    cdef int32_t[MAX_ORDERINGS] slots
    cdef bint found = False
    cdef bint is_enumerable = n_levels - (state.levels[n_levels - 1].code == missing) <= MAX_EXHAUSTIVE_LEVELS
    if state.problem.random_splits:
        for level in range(n_levels):
            level_ranks[level] = draw_bits(rng_state) >> 63 if level != 1 else 1 - level_ranks[0]
        found = try_ordering(state, level_ranks, n_levels, level_sides)
    elif is_enumerable and state.problem.monotonic_cst == NULL and not is_one_ordering_exact(state, n_levels):
        try_all_subsets(state, n_levels, level_sides)
        found = state.found
    else:
        for k in range(select_ordering_slots(state, slots)):
            compute_level_means(state, slots[k], n_levels, state.gains)
            for level in range(n_levels):
                order[level].first, order[level].second = state.gains[level], level
            sort(order, order + n_levels)
            for level in range(n_levels):
                level_ranks[order[level].second] = level
            found |= try_ordering(state, level_ranks, n_levels, level_sides)
    state.found = found
    if not found:
        return True
    cdef bint left = choose_left_side(state, level_sides, n_levels, missing)
    if reliability < 1 and not state.problem.random_splits:
        fraction = estimate_retained_fraction(state, level_sides, n_levels, missing, not left)
        if reliability > 0:
            fraction = max(fraction, reliability)
        if fraction < 0 or fraction * state.gain <= previous_min_gain:
            state.gain = previous_gain
            state.min_gain = previous_min_gain
            state.middle_value = previous_middle
            state.found = False
            return fraction >= 0
        state.min_gain = fraction * state.gain + state.tolerance
    store_subset(state, level_sides, n_levels, left)
    return True
