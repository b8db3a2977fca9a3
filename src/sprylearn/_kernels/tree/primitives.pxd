"""The primitives of `primitives.h`."""

from libc.stdint cimport int8_t, uint8_t, uint64_t
from sprylearn._kernels.common.simd cimport Vec


cdef extern from "tree/primitives.h" namespace "simd" nogil:
    void add_double4(double* out, const double* a, const double* b)
    void add_int64x2(void* total, const void* x)  # two 64-bit integers each
    Vec[uint8_t] load_bytes "simd::load"(const uint8_t*)
    # All ones where the byte, as a signed one, is above the limit.
    Vec[uint8_t] compare_bytes_greater(Vec[uint8_t], int8_t limit)
    int bit_length(uint64_t)
    double select_branchless(bint condition, double if_true, double if_false)
    void yield_thread()
