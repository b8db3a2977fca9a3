"""Find the best split of one column in a node, and partition the node's rows by a split."""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy
from sprylearn._kernels.tree.buckets cimport make_item_range
from sprylearn._kernels.common.splitmix cimport draw_bits, draw_fraction
from sprylearn._kernels.tree.primitives cimport bit_length
from sprylearn._kernels.tree.ranks cimport Column, find_stored_index, get_rank_size, get_stored_rank, get_value
from sprylearn._kernels.tree.split_state cimport ABSOLUTE_ERROR, ItemRange, SplitState
from sprylearn._kernels.tree.radix_sort cimport get_item, pack_pair
from sprylearn._kernels.tree.categorical_splits cimport search_categorical

ctypedef fused Rank:
    uint8_t
    uint16_t
    int32_t

cdef enum Side:
    RIGHT
    LEFT
    HEAVIER_CHILD  # no row of the node is missing

cdef enum ColumnStatus:
    CONSTANT
    SEARCHED
    UNSUPPORTED  # it varies, but its levels have too few rows for a split

ctypedef struct Split:
    Py_ssize_t feature
    int32_t cut_key  # the greatest rank that goes left
    Side missing
    double threshold  # if it was drawn, and otherwise NaN
    int32_t below, above  # once the rows are partitioned, the two rows adjacent to the threshold


cdef inline void gather_ranks(SplitState* state, const Rank* ranks) noexcept nogil:
    cdef const int32_t* rows = state.rows
    cdef int32_t* keys = state.keys
    cdef Py_ssize_t i
    for i in range(state.count):
        keys[i] = ranks[rows[i]]


cdef inline Py_ssize_t gather_stored(SplitState* state, const Column* column) noexcept nogil:
    """Write the node's stored values of a sparse column as packed ranks and items, and return their number."""
    cdef Py_ssize_t i, index, count = 0
    if 4 * state.count * bit_length(column.count) < column.count:
        for i in range(state.count):
            index = find_stored_index(column, state.rows[i])
            if index >= 0:
                state.buffer[count] = pack_pair(get_stored_rank(column, index), i)
                count += 1
        return count
    for index in range(column.count):
        i = min(<Py_ssize_t>state.row_positions[column.rows[index]], state.count - 1)
        state.buffer[count] = pack_pair(index, i)
        count += state.rows[i] == column.rows[index]
    for i in range(count):
        state.buffer[i] = pack_pair(get_stored_rank(column, state.buffer[i] >> 32), get_item(state.buffer[i]))
    return count


cdef inline void gather_keys(SplitState* state, const Column* column) noexcept nogil:
    """Write the ranks of all the node's rows as keys."""
    cdef Py_ssize_t i
    if column.rows != NULL:
        for i in range(state.count):
            state.keys[i] = column.zero
        for i in range(gather_stored(state, column)):
            state.keys[get_item(state.buffer[i])] = state.buffer[i] >> 32
    elif get_rank_size(column) == 1:
        gather_ranks(state, <const uint8_t*>column.ranks)
    elif get_rank_size(column) == 2:
        gather_ranks(state, <const uint16_t*>column.ranks)
    else:
        gather_ranks(state, <const int32_t*>column.ranks)


cdef inline bint scan_in_direction(
    SplitState* state, ItemRange items, int sign, Side missing, Split* split
) noexcept nogil:
    """Scan keys that are ranks times `sign`. With sign=-1, the scan's left side is the split's right child."""
    state.found = False
    state.direction = sign * state.problem.monotonic_cst[split.feature] if state.problem.monotonic_cst != NULL else 0
    state.scan(state, items)
    if state.found:
        split.cut_key, split.missing = state.cut_key if sign > 0 else -state.cut_key - 1, missing
    return state.found


cdef inline bint search_sparse(SplitState* state, const Column* column, Split* split) noexcept nogil:
    """Scan the negative and the positive values separately, skipping the zeros. Return False for a constant column."""
    cdef Py_ssize_t i, count, n_stored = gather_stored(state, column)
    cdef int sign
    cdef bint found = False, is_nonconstant = False
    for sign in range(1, -2, -2):
        if is_nonconstant:  # the scan has overwritten the buffer
            gather_stored(state, column)
        count = 0
        for i in range(n_stored):
            state.keys[count], state.items[count] = sign * <int32_t>(state.buffer[i] >> 32), get_item(state.buffer[i])
            count += state.keys[count] < sign * column.zero
        if count:
            items = make_item_range(state.keys, state.items, count)
            if count == state.count and items.low == items.high:
                return False
            is_nonconstant, state.ties_to_last = True, sign < 0
            found |= scan_in_direction(state, items, sign, HEAVIER_CHILD, split)
    state.found = found
    if found:
        state.min_gain = state.gain + state.tolerance
    return is_nonconstant


cdef inline void search_with_missing(SplitState* state, const Column* column, Split* split) noexcept nogil:
    """Scan upwards and then downwards, each time with the missing values last."""
    cdef int32_t last
    cdef Py_ssize_t i
    cdef int sign
    cdef bint found = False
    for sign in range(1, -2, -2):
        if sign < 0:
            gather_keys(state, column)
        last = -column.missing
        for i in range(state.count):
            last = max(last, sign * state.keys[i] + 1 if state.keys[i] != column.missing else last)
        for i in range(state.count):
            state.keys[i] = sign * state.keys[i] if state.keys[i] != column.missing else last
        found |= scan_in_direction(
            state, make_item_range(state.keys, state.identity, state.count), sign, RIGHT if sign > 0 else LEFT, split
        )
    state.found = found


cdef inline void search_random_threshold(
    SplitState* state, const Column* column, bint has_missing, Split* split, uint64_t* rng_state
) noexcept nogil:
    """Try one threshold, drawn uniformly from the node's range: Geurts, Ernst and Wehenkel (2006)."""
    cdef double low = INFINITY, high = -INFINITY, fraction = draw_fraction(rng_state)
    cdef double* values = state.gains
    cdef Py_ssize_t i
    cdef int32_t cut_key = -1
    for i in range(state.count):
        values[i] = get_value(column, state.rows[i])
        if values[i] == values[i]:
            low, high = min(low, values[i]), max(high, values[i])
    cdef double threshold = low * (1 - fraction) + high * fraction
    if not low <= threshold < high:
        threshold = low if low < high else INFINITY
    cdef Side missing = (
        HEAVIER_CHILD if not has_missing else LEFT if low < high and draw_bits(rng_state) >> 63 else RIGHT
    )
    for i in range(state.count):
        if values[i] <= threshold:
            cut_key = max(cut_key, state.keys[i])
        state.keys[i] = values[i] > threshold if values[i] == values[i] else missing == RIGHT
    if scan_in_direction(state, ItemRange(state.keys, state.identity, state.count, 0, 1), 1, missing, split):
        split.cut_key, split.threshold = cut_key, threshold


cdef inline int search_column(SplitState* state, Py_ssize_t feature, Split* best, uint64_t* rng_state) except -1 nogil:
    """Replace `best` if the column has a better split, and return its `ColumnStatus` in the node."""
    cdef const Column* column = state.problem.columns + feature
    cdef Split split = Split(feature, 0, RIGHT, NAN, 0, 0)
    cdef bint needs_all_rows = (
        state.problem.criterion == ABSOLUTE_ERROR or state.problem.monotonic_cst != NULL or state.problem.random_splits
    )
    cdef ItemRange items
    cdef double reliability
    state.ties_to_last = False
    if column.rows != NULL and not needs_all_rows:
        if not search_sparse(state, column, &split):
            return CONSTANT
    else:
        gather_keys(state, column)
        items = make_item_range(state.keys, state.identity, state.count)
        if items.low == items.high:
            return CONSTANT
        if column.levels:
            state.found, state.direction = False, 0
            reliability = state.problem.reliabilities[feature] if state.problem.reliabilities != NULL else 1
            if not search_categorical(state, column.missing, reliability, rng_state):
                return UNSUPPORTED
        elif state.problem.random_splits:
            search_random_threshold(state, column, items.high == column.missing, &split, rng_state)
        elif items.high == column.missing:
            search_with_missing(state, column, &split)
        else:
            scan_in_direction(state, items, 1, HEAVIER_CHILD, &split)
    if state.found:
        best[0] = split
    return SEARCHED


cdef inline Py_ssize_t partition_rows(SplitState* state, Split* split) noexcept nogil:
    """Put the left side's rows first, keeping their order, and return their number."""
    cdef const Column* column = state.problem.columns + split.feature
    cdef int32_t* rows = state.rows
    cdef int32_t* keys = state.keys
    cdef int32_t* row_buffer = state.items
    cdef int32_t row, cut_key = split.cut_key
    cdef Py_ssize_t i, left = 0, right = 0
    cdef uint64_t distance, nearest_above = ~0ULL, nearest_below = 0
    cdef bint goes_left
    gather_keys(state, column)
    if column.levels:
        cut_key = 0
        for row in state.subset:
            state.level_indices[row] = 0
        for i in range(state.count):
            keys[i] = -state.level_indices[keys[i]]
        for row in state.subset:
            state.level_indices[row] = -1
    elif split.missing == LEFT:
        for i in range(state.count):
            keys[i] = -1 if keys[i] == column.missing else keys[i]
    for i in range(state.count):
        row, goes_left = rows[i], keys[i] <= cut_key
        distance = pack_pair(<uint32_t>(keys[i] - cut_key - 1), row)  # the left side wraps around to the top
        nearest_above, nearest_below = min(nearest_above, distance), max(nearest_below, distance)
        rows[left] = row_buffer[right] = row
        left += goes_left
        right += 1 - goes_left
    memcpy(rows + left, row_buffer, 4 * right)
    split.below, split.above = get_item(nearest_below), get_item(nearest_above)
    return left
