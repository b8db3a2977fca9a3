// Primitives for tree kernels. Algorithms live in Cython; see primitives.pxd.
#pragma once
#include <thread>

#include "../common/simd.h"

namespace simd {

PRIMITIVE void add_double4(double* out, const double* a, const double* b) {
    using Four = Storage<double, 32>::unaligned;
    *(Four*)out = *(const Four*)a + *(const Four*)b;
}

// Adds two 64-bit integers to two others.
PRIMITIVE void add_int64x2(void* total, const void* x) {
    using Two = long long __attribute__((vector_size(16), aligned(8), may_alias));
    *(Two*)total += *(const Two*)x;
}

PRIMITIVE Vec<uint8_t> compare_bytes_greater(Vec<uint8_t> x, int8_t limit) {
    return {Raw<uint8_t>(Raw<int8_t>(x.v) > limit)};
}

PRIMITIVE int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

// Compilers turn `?:` on doubles into a branch, which unordered data would mispredict.
PRIMITIVE double select_branchless(bool condition, double if_true, double if_false) {
    uint64_t mask = -uint64_t(condition);
    return from_bits((bits_of(if_true) & mask) | (bits_of(if_false) & ~mask));
}

inline void yield_thread() { std::this_thread::yield(); }

}  // namespace simd
