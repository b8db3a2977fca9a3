"""Sums of gradients, hessians and rows in each bin of each column.

They are fixed-point integers, scaled for each tree so that the root's just fit. So they are exact in any order, on any
number of threads, and a sibling's follow by subtraction. The count takes the low bits of the hessian's word, which
makes a bin 16 bytes and one addition.
"""

from libc.math cimport llrint
from libc.stdint cimport int32_t, int64_t, uint32_t
from sprylearn._kernels.common.simd cimport prefetch
from sprylearn._kernels.tree.primitives cimport add_int64x2

cdef enum:
    CHUNK = 2048  # rows that are gathered at a time
    WORDS = 8  # of four bytes each, that are gathered at a time
    PREFETCH_ROWS = 32  # rows

ctypedef struct BinSums:
    int64_t gradient
    int64_t hessian  # and the count

ctypedef struct FixedPointScale:
    double gradient, hessian  # the factors that make them integers
    int count_bits

ctypedef struct PackedRows:
    const uint32_t* rows
    Py_ssize_t words  # in a row
    const int64_t* offsets  # of each byte's bins in a histogram, and their end


cdef inline BinSums add_sums(BinSums bins_0, BinSums bins_1) noexcept nogil:
    return BinSums(bins_0.gradient + bins_1.gradient, bins_0.hessian + bins_1.hessian)


cdef inline BinSums subtract_sums(BinSums bins_0, BinSums bins_1) noexcept nogil:
    return BinSums(bins_0.gradient - bins_1.gradient, bins_0.hessian - bins_1.hessian)


cdef inline int64_t get_count(BinSums sums, const FixedPointScale* scale) noexcept nogil:
    return sums.hessian & ((1LL << scale.count_bits) - 1)


cdef inline double get_hessian(BinSums sums, const FixedPointScale* scale) noexcept nogil:
    """In the scale's units."""
    return sums.hessian >> scale.count_bits


cdef inline void accumulate_word(
    const uint32_t* words, const BinSums* derivatives, Py_ssize_t count, BinSums* histogram, const int64_t* offsets
) noexcept nogil:
    """Add rows to the histograms of the four columns in one word, which fit in the L1 cache together."""
    cdef char* bins_0 = <char*>(histogram + offsets[0])
    cdef char* bins_1 = <char*>(histogram + offsets[1])
    cdef char* bins_2 = <char*>(histogram + offsets[2])
    cdef char* bins_3 = <char*>(histogram + offsets[3])
    cdef BinSums derivative
    cdef size_t word
    cdef Py_ssize_t i
    for i in range(count):
        word, derivative = words[i], derivatives[i]
        add_int64x2(bins_0 + (word << 4 & 0xFF0), &derivative)
        add_int64x2(bins_1 + (word >> 4 & 0xFF0), &derivative)
        add_int64x2(bins_2 + (word >> 12 & 0xFF0), &derivative)
        add_int64x2(bins_3 + (word >> 20 & 0xFF0), &derivative)


cdef inline void accumulate_rows(
    const PackedRows* packed, const double* derivatives, FixedPointScale scale, const int32_t* rows, Py_ssize_t count,
    Py_ssize_t first_word, Py_ssize_t last_word, BinSums* histogram,
) noexcept nogil:
    """Add some rows to the bins of some words. `rows` must be readable for AHEAD more."""
    cdef BinSums[CHUNK] gathered
    cdef uint32_t[WORDS * (CHUNK + 16)] words
    cdef const uint32_t* cells = packed.rows
    cdef const uint32_t* source
    cdef Py_ssize_t start, size, i, row, prefetch_row, word, block, n_words, stride = packed.words
    for start from 0 <= start < count by CHUNK:
        size = min(count - start, <Py_ssize_t>CHUNK)
        for block from first_word <= block < last_word by WORDS:
            n_words = min(last_word - block, <Py_ssize_t>WORDS)
            for i in range(size):
                prefetch_row, row = rows[start + i + PREFETCH_ROWS], rows[start + i]
                prefetch(cells + prefetch_row * stride + block)
                prefetch(cells + prefetch_row * stride + block + n_words - 1)
                source = cells + row * stride + block
                for word in range(WORDS):
                    if word < n_words:
                        words[word * (CHUNK + 16) + i] = source[word]
                if block == first_word:
                    prefetch(derivatives + 2 * prefetch_row)
                    gathered[i].gradient = llrint(derivatives[2 * row] * scale.gradient)
                    gathered[i].hessian = (llrint(derivatives[2 * row + 1] * scale.hessian) << scale.count_bits) + 1
            for word in range(n_words):
                accumulate_word(
                    &words[word * (CHUNK + 16)], gathered, size, histogram, packed.offsets + 4 * (block + word)
                )
