"""The split scan for many classes: a histogram with a sum for each bucket and slot.

With few distinct keys, each has its own bucket. Otherwise buckets are coarse. The total impurity of a side never
decreases as rows are added, so omitting a bucket from both sides bounds the gain of every split inside it. Only the
buckets whose bound reaches the best gain are sorted.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memset
from sprylearn._kernels.common.parallel cimport round_up
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, FLOAT_LANES, Doubles, first, lane_sum, load, splat, store
from sprylearn._kernels.tree.buckets cimport gather_candidates, get_bucket_shift, get_key_span, make_item_range
from sprylearn._kernels.tree.scan_sorted cimport scan_sorted_range
from sprylearn._kernels.tree.criterion cimport compute_side_scores
from sprylearn._kernels.tree.split_state cimport (
    MAX_BUCKETS, GINI, MAX_TABLE_SIZE, BucketGroup, ItemRange, SplitState, accept_split, is_valid_split, max_double,
)

cdef enum:
    MIN_COARSE_BUCKETS = 48  # with fewer, the items are sorted without a coarse histogram

# Prefix sums: entry b + 1 covers the buckets up to b. The sums themselves are in `state.table`.
ctypedef struct CumulativeHistogram:
    Py_ssize_t n_buckets, stride
    int shift
    int32_t[MAX_BUCKETS + 1] counts
    double[MAX_BUCKETS + 1] weights
    double[MAX_BUCKETS + 1] left_scores
    double[MAX_BUCKETS + 1] right_scores


cdef inline void fill_histogram(
    const SplitState* state, ItemRange items, CumulativeHistogram* histogram, bint is_single_label
) noexcept nogil:
    """Sum the items by bucket. With `is_single_label`, bucket weights are derived later from the class sums."""
    cdef Py_ssize_t i, index, b, item, stride = histogram.stride
    cdef Py_ssize_t n_outputs = 1 if is_single_label else state.problem.n_outputs
    cdef int shift = histogram.shift
    cdef double* table = state.table
    cdef const double* amounts = state.amounts
    cdef const int32_t* slots = state.slots
    memset(table, 0, 8 * stride * (histogram.n_buckets + 1))
    memset(histogram.counts, 0, 4 * (histogram.n_buckets + 1))
    memset(histogram.weights, 0, 8 * (histogram.n_buckets + 1))
    for i in range(items.count):
        b, item = ((items.keys[i] - items.low) >> shift) + 1, items.positions[i]
        histogram.counts[b] += 1
        if not is_single_label:
            histogram.weights[b] += state.weights[item]
        for index in range(item * n_outputs, item * n_outputs + n_outputs):
            table[b * stride + slots[index]] += amounts[index]


cdef inline void fill_histogram_without_counts(
    const SplitState* state, ItemRange items, CumulativeHistogram* histogram
) noexcept nogil:
    """The fast path for a whole single-label node with one key for each bucket and min_samples_leaf=1."""
    cdef Py_ssize_t i
    cdef int32_t stride = histogram.stride, key_offset = items.low - 1
    cdef double* table = state.table
    cdef const double* amounts = state.amounts
    cdef int32_t* cells = state.buckets
    memset(state.table, 0, 8 * stride * (histogram.n_buckets + 1))
    memset(histogram.counts, 0, 4 * (histogram.n_buckets + 1))
    histogram.counts[1] = 1
    histogram.counts[histogram.n_buckets] += items.count - 1
    histogram.weights[0] = 0
    for i from 0 <= i < items.count by FLOAT_LANES:
        store(cells + i, (load(items.keys + i) - splat(key_offset)) * splat(stride) + load(state.slots + i))
    for i in range(items.count):
        table[cells[i]] += amounts[i]


cdef inline double accumulate_histogram(
    const SplitState* state, CumulativeHistogram* histogram, bint is_single_label
) noexcept nogil:
    """Convert the buckets to prefix sums, write the gain of the split after each, and return the best gain."""
    cdef Py_ssize_t b, k
    cdef double best = -INFINITY
    cdef double* sums
    cdef Doubles running, total
    histogram.left_scores[0] = 0
    for b in range(1, histogram.n_buckets + 1):
        sums = state.table + b * histogram.stride
        total = splat(0.0)
        for k from 0 <= k < histogram.stride by DOUBLE_LANES:
            running = load(sums + k) + load(sums + k - histogram.stride)
            store(sums + k, running)
            total = total + running
        histogram.counts[b] += histogram.counts[b - 1]
        histogram.weights[b] = (
            first(lane_sum(total)) if is_single_label else histogram.weights[b] + histogram.weights[b - 1]
        )
        histogram.left_scores[b], histogram.right_scores[b] = compute_side_scores(state, sums, histogram.weights[b])
        state.gains[b - 1] = histogram.left_scores[b] + histogram.right_scores[b] - state.score
        if not is_valid_split(state, histogram.counts[b], histogram.weights[b]):
            state.gains[b - 1] = -INFINITY
        best = max_double(state.gains[b - 1], best)
    return best


cdef inline Py_ssize_t find_groups(
    SplitState* state, ItemRange items, const CumulativeHistogram* histogram, double required_gain
) noexcept nogil:
    """Write the groups of buckets whose bound is `required_gain` or more, and return their number."""
    cdef int32_t[MAX_BUCKETS] offsets
    cdef Py_ssize_t b, size, n_groups = 0, offset = 0
    # For each unit of weight.
    cdef double pure_score = state.problem.n_outputs if state.problem.criterion == GINI else 0
    cdef double bound
    for b in range(histogram.n_buckets):
        size = histogram.counts[b + 1] - histogram.counts[b]
        bound = histogram.left_scores[b] + histogram.right_scores[b + 1] - state.score
        bound += pure_score * (histogram.weights[b + 1] - histogram.weights[b])
        state.is_candidate[b] = bound >= required_gain if size else b and state.is_candidate[b - 1]
        if state.is_candidate[b]:
            if not (b and state.is_candidate[b - 1]):
                state.groups[n_groups].start, state.groups[n_groups].count, state.groups[n_groups].bucket = offset, 0, b
                n_groups += 1
            state.groups[n_groups - 1].count += size
            offsets[b] = offset
            offset += size
    if n_groups:
        gather_candidates(state, items, histogram.shift, offsets)
    return n_groups


cdef inline void scan_multiclass(SplitState* state, ItemRange items) noexcept nogil:
    cdef CumulativeHistogram histogram
    cdef BucketGroup* group
    cdef Py_ssize_t g, n_groups = 1
    cdef double best
    # A bucket costs about as much as sorting and moving this many items.
    cdef Py_ssize_t cost = 2 + state.n_active_slots // (8 if state.problem.criterion == GINI else 2)
    histogram.stride = round_up(state.n_active_slots, DOUBLE_LANES)
    cdef Py_ssize_t max_buckets = min(
        min(items.count // cost, MAX_TABLE_SIZE // round_up(state.n_active_slots, 8) - 1), <Py_ssize_t>MAX_BUCKETS
    )
    cdef bint is_exact = get_key_span(items) <= max_buckets
    cdef bint is_single_label = state.problem.n_outputs == 1 and state.problem.labels != NULL
    if is_exact or (state.problem.labels != NULL and max_buckets >= MIN_COARSE_BUCKETS):
        histogram.shift = 0 if is_exact else get_bucket_shift(items, min(max_buckets, items.count // (3 * cost)))
        histogram.n_buckets = ((get_key_span(items) - 1) >> histogram.shift) + 1
        if is_single_label and is_exact and state.problem.min_samples_leaf == 1 and items.positions == state.identity:
            fill_histogram_without_counts(state, items, &histogram)
        elif is_single_label:
            fill_histogram(state, items, &histogram, True)
        else:
            fill_histogram(state, items, &histogram, False)
        best = accumulate_histogram(state, &histogram, is_single_label)
        if is_exact:
            if best > state.min_gain:
                state.cut_key = items.low + accept_split(state, histogram.n_buckets, best)
            return
        n_groups = find_groups(state, items, &histogram, max_double(state.min_gain, best - 2 * state.tolerance))
    else:
        histogram.n_buckets = histogram.counts[0] = state.groups[0].bucket = 0
        histogram.weights[0] = 0
    for g in range(n_groups):
        group = state.groups + g
        if histogram.n_buckets:
            items = make_item_range(state.keys + group.start, state.items + group.start, group.count)
        scan_sorted_range(
            state, items, state.table + group.bucket * histogram.stride if histogram.n_buckets else NULL,
            histogram.weights[group.bucket], histogram.counts[group.bucket],
        )
