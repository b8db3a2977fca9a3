"""Assign items to buckets by key, and gather the items of the buckets that may contain the best split."""

from libc.stdint cimport int32_t, uint8_t, uint64_t
from sprylearn._kernels.common.simd cimport (
    FLOAT_LANES, Ints, first, greatest_lane, lane_numbers, least_lane, load, maximum, minimum, splat, store, where_less,
)
from sprylearn._kernels.tree.primitives cimport bit_length
from sprylearn._kernels.tree.split_state cimport ItemRange, SplitState
from sprylearn._kernels.tree.radix_sort cimport get_item, get_key, pack_pair


cdef inline ItemRange make_item_range(int32_t* keys, const int32_t* items, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i = max(count - FLOAT_LANES, 0)
    cdef Ints low = where_less(lane_numbers(), splat(<int32_t>count), load(keys + i), splat(keys[0])), high = low
    for i from 0 <= i < count - FLOAT_LANES by FLOAT_LANES:
        low, high = minimum(low, load(keys + i)), maximum(high, load(keys + i))
    return ItemRange(keys, items, count, first(least_lane(low)), first(greatest_lane(high)))


cdef inline Py_ssize_t get_key_span(ItemRange items) noexcept nogil:
    return <Py_ssize_t>items.high - items.low + 1


cdef inline int get_bucket_shift(ItemRange items, Py_ssize_t buckets) noexcept nogil:
    """Return the minimum number of low bits to drop from the keys so that they fit in `buckets`."""
    return bit_length((get_key_span(items) - 1) // buckets)


cdef inline void count_smaller(const int32_t* keys, Py_ssize_t count, int32_t* out) noexcept nogil:
    """For each key, the number of smaller ones. Comparing all pairs has no branch to mispredict."""
    cdef Ints zero = splat(<int32_t>0), minus_one = splat(<int32_t>-1), keys_0, keys_1, counts_0, counts_1, key
    cdef Py_ssize_t i, j
    for i from 0 <= i < count by 2 * FLOAT_LANES:
        keys_0, keys_1 = load(keys + i), load(keys + i + FLOAT_LANES)
        counts_0 = counts_1 = zero
        for j in range(count):
            key = splat(keys[j])
            counts_0 = counts_0 - where_less(key, keys_0, minus_one, zero)
            counts_1 = counts_1 - where_less(key, keys_1, minus_one, zero)
        store(out + i, counts_0)
        store(out + i + FLOAT_LANES, counts_1)


cdef inline void gather_candidates(SplitState* state, ItemRange items, int shift, int32_t* offsets) noexcept nogil:
    """Move the items of each bucket in `state.is_candidate` to its offset in `state.keys` and `state.items`."""
    cdef const uint8_t* is_candidate = state.is_candidate
    cdef int32_t* selected = state.buckets
    cdef uint64_t* pairs = state.pairs
    cdef Py_ssize_t i, bucket, count = 0
    for i in range(items.count):
        selected[count] = i
        count += is_candidate[(items.keys[i] - items.low) >> shift]
    for i in range(count):
        pairs[i] = pack_pair(items.keys[selected[i]], items.positions[selected[i]])
    for i in range(count):
        bucket = (get_key(pairs[i]) - items.low) >> shift
        state.keys[offsets[bucket]], state.items[offsets[bucket]] = get_key(pairs[i]), get_item(pairs[i])
        offsets[bucket] += 1
