"""Floats as integers in the same order, and a radix sort of (key, item) pairs packed in 64 bits."""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset
from sprylearn._kernels.common.simd cimport bits_of
from sprylearn._kernels.tree.primitives cimport bit_length

cdef enum:
    DIGIT_BITS = 11


cdef inline uint64_t to_ordered_bits(double x) noexcept nogil:
    """Map `x` to an integer with the same order. Both zeros are equal, and only NaN maps to 0 or the maximum."""
    cdef uint64_t bits = bits_of(x + 0.0)
    return bits ^ (<uint64_t>(<int64_t>bits >> 63) | (1ULL << 63))


cdef inline uint64_t pack_pair(uint32_t key, uint32_t item) noexcept nogil:
    return <uint64_t>key << 32 | item


cdef inline int32_t get_key(uint64_t pair) noexcept nogil:
    return <int32_t>(pair >> 32)


cdef inline int32_t get_item(uint64_t pair) noexcept nogil:
    return <int32_t>pair


cdef inline uint64_t* sort_pairs(uint64_t* pairs, uint64_t* buffer, Py_ssize_t count, int key_bits) noexcept nogil:
    """Sort stably by key, and return whichever of the two arrays holds the result."""
    cdef uint32_t[1 << DIGIT_BITS] offsets
    cdef int max_digit_bits = min(bit_length(count) + 1, <int>DIGIT_BITS)
    cdef int n_passes = (key_bits + max_digit_bits - 1) // max_digit_bits
    cdef int bits = (key_bits + n_passes - 1) // n_passes if n_passes else 0, shift = 32
    cdef uint32_t total, size, mask = (1 << bits) - 1
    cdef Py_ssize_t i, digit
    cdef uint64_t pair
    for _ in range(n_passes):
        memset(offsets, 0, sizeof(uint32_t) << bits)
        for i in range(count):
            offsets[pairs[i] >> shift & mask] += 1
        total = 0
        for digit in range(1 << bits):
            size = offsets[digit]
            offsets[digit] = total
            total += size
        for i in range(count):
            pair = pairs[i]
            digit = pair >> shift & mask
            buffer[offsets[digit]] = pair
            offsets[digit] += 1
        pairs, buffer = buffer, pairs
        shift += bits
    return pairs
