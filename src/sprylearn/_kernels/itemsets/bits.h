// Primitives for bitsets. Algorithms live in Cython; see bitsets.pxd.
#pragma once
#include "../common/simd.h"

namespace simd {

// Lanes that add up to the number of set bits.
PRIMITIVE Ints count_bits(Ints a) {
#if VECTOR_BYTES == 64
    return {Raw<int32_t>(_mm512_popcnt_epi32(IntRegister(a.v)))};
#elif VECTOR_BYTES == 32
    IntRegister table = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    IntRegister low = _mm256_shuffle_epi8(table, IntRegister(a.v & 0x0F0F0F0F));
    IntRegister high = _mm256_shuffle_epi8(table, IntRegister((a >> 4).v & 0x0F0F0F0F));
    return {Raw<int32_t>(_mm256_sad_epu8(_mm256_add_epi8(low, high), IntRegister{}))};
#elif defined(X86)
    Raw<uint32_t> x = Raw<uint32_t>(a.v);
    x -= x >> 1 & 0x55555555;
    x = (x & 0x33333333) + (x >> 2 & 0x33333333);
    return {Raw<int32_t>(_mm_sad_epu8(IntRegister((x + (x >> 4)) & 0x0F0F0F0F), IntRegister{}))};
#else
    return {Raw<int32_t>(vpaddlq_u16(vpaddlq_u8(vcntq_u8(uint8x16_t(a.v)))))};
#endif
}

// The bits of `x` that `mask` selects, side by side.
PRIMITIVE uint64_t extract_bits(uint64_t x, uint64_t mask) {
#ifdef __BMI2__
    return _pext_u64(x, mask);
#else
    uint64_t out = 0;
    for (int i = 0; mask; mask &= mask - 1, i++) out |= uint64_t((x & mask & -mask) != 0) << i;
    return out;
#endif
}

PRIMITIVE int32_t fetch_and_increment(int32_t* counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }

}  // namespace simd
