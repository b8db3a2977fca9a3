"""The split scan for squared error on one output, and for Gini impurity on two classes, which is equivalent.

With targets centered on the node's mean, a left side of weight w and sum s has the gain s²/w + s²/(W - w). Nothing
is sorted. With few items or few keys, each key has its own bucket. Otherwise buckets are coarse, and only those
whose upper bound reaches the best gain are refined: inside a bucket, s is bounded by the sums of its positive and of
its negative amounts. This follows Alsabti, Ranka and Singh, "CLOUDS" (1998), with an exact bound in place of their
estimate.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport reverse
from sprylearn._kernels.tree.buckets cimport (
    count_smaller, gather_candidates, get_bucket_shift, get_key_span, make_item_range,
)
from sprylearn._kernels.tree.primitives cimport add_double4
from sprylearn._kernels.tree.split_state cimport (
    MAX_BUCKETS, MAX_PAIRWISE_ITEMS, BucketGroup, ItemRange, SplitState, accept_split, is_valid_split, max_double,
    get_right_weight,
)

cdef enum:
    # The four sums of a row or bucket
    WEIGHT = 0
    SUM = 1
    ABS_SUM = 2
    COUNT = 3
    MIN_ROWS_PER_BUCKET = 6  # at least, on average


cdef inline void fill_buckets(
    const SplitState* state, ItemRange items, const int32_t* keys, int32_t low, int shift, Py_ssize_t n_buckets,
    double* table
) noexcept nogil:
    cdef const double* row_stats = state.row_stats
    cdef Py_ssize_t i = 0, copy, n_copies = 4 if 32 * n_buckets <= items.count and 4 * n_buckets <= MAX_BUCKETS else 1
    cdef double* bucket
    memset(table, 0, 32 * n_buckets * n_copies)
    if n_copies == 4:  # independent copies break the dependency chain of a frequent key
        while i + 4 <= items.count:
            for copy in range(4):
                bucket = table + 4 * (copy * n_buckets + ((keys[i + copy] - low) >> shift))
                add_double4(bucket, bucket, row_stats + 4 * <Py_ssize_t>items.positions[i + copy])
            i += 4
        for copy in range(3 * n_buckets - 1, -1, -1):
            add_double4(table + 4 * copy, table + 4 * copy, table + 4 * (copy + n_buckets))
    while i < items.count:
        bucket = table + 4 * <Py_ssize_t>((keys[i] - low) >> shift)
        add_double4(bucket, bucket, row_stats + 4 * <Py_ssize_t>items.positions[i])
        i += 1


cdef inline double compute_bucket_gains(
    const SplitState* state, const double* table, Py_ssize_t n_buckets, const double* prefix_sums, bint has_leaf_limits
) noexcept nogil:
    """Write the gain of the split after each bucket, and return the best. The first bucket is not empty."""
    cdef double weight = prefix_sums[WEIGHT], total = prefix_sums[SUM]
    cdef double count = prefix_sums[COUNT], gain, best = -INFINITY
    cdef double node_weight = state.weight, min_weight = state.weight * 2.0 ** -50, n_rows = state.count
    cdef double* gains = state.gains
    cdef Py_ssize_t b
    for b in range(n_buckets):
        weight += table[4 * b + WEIGHT]
        total += table[4 * b + SUM]
        count += table[4 * b + COUNT]
        if count >= n_rows:
            gains[b] = -INFINITY
            continue
        gain = total * total * node_weight / (weight * max_double(node_weight - weight, min_weight))
        if has_leaf_limits and not is_valid_split(state, count, weight):
            gain = -INFINITY
        gains[b] = gain
        best = max_double(gain, best)
    return best


cdef inline double find_best_gain(
    const SplitState* state, const double* table, Py_ssize_t n_buckets, const double* prefix_sums
) noexcept nogil:
    if state.problem.min_samples_leaf > 1 or state.min_weight > 0:
        return compute_bucket_gains(state, table, n_buckets, prefix_sums, True)
    return compute_bucket_gains(state, table, n_buckets, prefix_sums, False)


cdef inline void scan_each_key(SplitState* state, ItemRange items, const double* prefix_sums) noexcept nogil:
    cdef bint use_ranks = get_key_span(items) > items.count and items.count <= MAX_PAIRWISE_ITEMS
    cdef Py_ssize_t i = 0, index, n_buckets = items.count if use_ranks else get_key_span(items)
    if use_ranks:
        count_smaller(items.keys, items.count, state.buckets)
    fill_buckets(
        state, items, state.buckets if use_ranks else items.keys, 0 if use_ranks else items.low, 0, n_buckets,
        state.table
    )
    cdef double best = find_best_gain(state, state.table, n_buckets, prefix_sums)
    if best > state.min_gain:
        index = accept_split(state, n_buckets, best)
        while state.table[4 * index + COUNT] == 0:
            index -= 1
        while use_ranks and state.buckets[i] != index:
            i += 1
        state.cut_key = items.keys[i] if use_ranks else items.low + index


cdef inline Py_ssize_t scan_coarse_buckets(
    SplitState* state, ItemRange items, const double* prefix_sums, BucketGroup* groups
) noexcept nogil:
    """Write the groups of buckets that may hold the best split, in reverse order, and return their number."""
    cdef int shift = get_bucket_shift(items, min(items.count // MIN_ROWS_PER_BUCKET, <Py_ssize_t>MAX_BUCKETS))
    cdef Py_ssize_t b, size, n_groups = 0, n_buckets = ((get_key_span(items) - 1) >> shift) + 1
    cdef Py_ssize_t offset = items.keys - state.keys
    cdef int32_t[MAX_BUCKETS] offsets
    cdef double[4] sums
    cdef const double* bucket
    cdef double max_abs_sum, left, right, inverse_deviation = 1 / state.max_deviation
    cdef bint is_adjacent = False
    fill_buckets(state, items, items.keys, items.low, shift, n_buckets, state.table)
    cdef double required_gain = max_double(
        state.min_gain, find_best_gain(state, state.table, n_buckets, prefix_sums) - 2 * state.tolerance
    )
    cdef double weight = prefix_sums[WEIGHT], total = prefix_sums[SUM], count = prefix_sums[COUNT]
    memset(state.is_candidate, 0, n_buckets)
    for b in range(n_buckets):
        bucket = state.table + 4 * b
        max_abs_sum = fabs(total + 0.5 * bucket[SUM]) + 0.5 * bucket[ABS_SUM]
        # A side needs some weight to reach that sum, which keeps the bound finite at both ends.
        left = max_double(weight, max_abs_sum * inverse_deviation)
        right = max_double(get_right_weight(state, weight + bucket[WEIGHT]), max_abs_sum * inverse_deviation)
        if (
            max_abs_sum * max_abs_sum * (left + right) >= required_gain * left * right
            and may_hold_valid_split(state, count, bucket[COUNT])
        ):
            size = <Py_ssize_t>bucket[COUNT]
            if size:
                is_adjacent = n_groups and groups[n_groups - 1].prefix_sums[COUNT] + groups[n_groups - 1].count == count
                if not (is_adjacent and groups[n_groups - 1].count + size <= MAX_PAIRWISE_ITEMS):
                    sums[WEIGHT], sums[SUM], sums[ABS_SUM], sums[COUNT] = weight, total, 0, count
                    groups[n_groups].start, groups[n_groups].count = offset, 0
                    memcpy(groups[n_groups].prefix_sums, sums, 32)
                    n_groups += 1
                groups[n_groups - 1].count += size
                state.is_candidate[b], offsets[b] = True, offset
                offset += size
        weight += bucket[WEIGHT]
        total += bucket[SUM]
        count += bucket[COUNT]
    if n_groups:
        gather_candidates(state, items, shift, offsets)
        reverse(groups, groups + n_groups)
    return n_groups


cdef inline bint may_hold_valid_split(const SplitState* state, double count_before, double size) noexcept nogil:
    return (
        count_before + size >= state.problem.min_samples_leaf
        and state.count - count_before > state.problem.min_samples_leaf
    )


cdef inline void scan_squared_error(SplitState* state, ItemRange items) noexcept nogil:
    cdef BucketGroup group
    cdef Py_ssize_t n_pending = 0
    memset(group.prefix_sums, 0, 32)
    while True:
        if items.count <= MAX_PAIRWISE_ITEMS or get_key_span(items) <= min(items.count, <Py_ssize_t>MAX_BUCKETS):
            scan_each_key(state, items, group.prefix_sums)
        else:
            n_pending += scan_coarse_buckets(state, items, group.prefix_sums, state.groups + n_pending)
        if not n_pending:
            return
        n_pending -= 1
        group = state.groups[n_pending]
        items = make_item_range(state.keys + group.start, state.items + group.start, group.count)
