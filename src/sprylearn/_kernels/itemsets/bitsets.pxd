"""Tidsets (sets of baskets) as bitsets. One of more than MAX_SCALAR_WORDS words is zero-padded to whole vectors."""

from libc.stdint cimport int32_t, uint64_t
from sprylearn._kernels.common.parallel cimport ceil_divide, round_up
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Ints, first, keep_bits, lane_sum, load, popcount, splat, store


cdef extern from "itemsets/bits.h" namespace "simd" nogil:
    Ints count_bits(Ints)
    uint64_t extract_bits(uint64_t x, uint64_t mask)
    int32_t fetch_and_increment(int32_t* counter)

cdef enum:
    MAX_SCALAR_WORDS = 2


cdef inline Py_ssize_t get_word_count(Py_ssize_t baskets) noexcept nogil:
    cdef Py_ssize_t words = ceil_divide(baskets, 64)
    return words if words <= MAX_SCALAR_WORDS else round_up(words, DOUBLE_LANES)


cdef inline int32_t intersect(uint64_t* out, const uint64_t* a, const uint64_t* b, Py_ssize_t words) noexcept nogil:
    """Write the baskets that are in both sets, and return their number."""
    cdef Py_ssize_t w
    cdef Ints both, total = splat(<int32_t>0)
    if words <= MAX_SCALAR_WORDS:
        out[0] = a[0] & b[0]
        if words == 1:
            return popcount(out[0])
        out[1] = a[1] & b[1]
        return popcount(out[0]) + popcount(out[1])
    for w from 0 <= w < words by DOUBLE_LANES:
        both = keep_bits(load(<const int32_t*>(a + w)), load(<const int32_t*>(b + w)))
        store(<int32_t*>(out + w), both)
        total = total + count_bits(both)
    return first(lane_sum(total))


cdef inline bint is_subset(const uint64_t* a, const uint64_t* b, Py_ssize_t words) noexcept nogil:
    cdef Py_ssize_t w
    for w in range(words):
        if a[w] & ~b[w]:
            return False
    return True


cdef inline void compress_bitset(
    uint64_t* out, Py_ssize_t out_words, const uint64_t* subset, const uint64_t* superset, Py_ssize_t words
) noexcept nogil:
    """Keep only the bits of `subset` at the positions set in `superset`. `out` may start at or before `subset`."""
    cdef Py_ssize_t w, n_written = 0
    cdef uint64_t bits, pending = 0
    cdef int filled = 0
    cdef bint is_full
    for w in range(words):
        bits = extract_bits(subset[w], superset[w])
        pending |= bits << filled
        out[n_written] = pending
        is_full = filled + popcount(superset[w]) >= 64
        pending = (bits >> 1) >> (63 - filled) if is_full else pending
        filled = (filled + popcount(superset[w])) & 63
        n_written += is_full
    for w in range(n_written, out_words):
        out[w], pending = pending, 0
