// Vector primitives over GCC/Clang vector types. Algorithms live in Cython; see simd.pxd.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

// TILE_ROWS rows of two vectors, with their operands, fill the register file.
#if defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define TILE_ROWS 8
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define TILE_ROWS 6
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
#include <emmintrin.h>
#define VECTOR_BYTES 16
#define TILE_ROWS 6
#define X86(name) _mm_##name
#elif defined(__aarch64__)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#define TILE_ROWS 8
#else
#error "sprylearn supports x86-64 and 64-bit ARM"
#endif

#define PRIMITIVE inline __attribute__((always_inline))

namespace simd {

template <class T, int Bytes = VECTOR_BYTES> struct Storage {
    typedef T type __attribute__((vector_size(Bytes)));
    typedef T unaligned __attribute__((vector_size(Bytes), aligned(1), may_alias));
};
template <class T, int Bytes = VECTOR_BYTES> using Raw = typename Storage<T, Bytes>::type;
template <class T> constexpr int lane_count = VECTOR_BYTES / sizeof(T);
template <class T> using Bits = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

template <class T> struct Vec {
    Raw<T> v;
    PRIMITIVE Vec operator+(Vec b) const { return {v + b.v}; }
    PRIMITIVE Vec operator-(Vec b) const { return {v - b.v}; }
    PRIMITIVE Vec operator*(Vec b) const { return {v * b.v}; }
    PRIMITIVE Vec operator/(Vec b) const { return {v / b.v}; }
    PRIMITIVE Vec operator|(Vec b) const { return {Raw<T>(Raw<Bits<T>>(v) | Raw<Bits<T>>(b.v))}; }
    PRIMITIVE Vec operator<<(int n) const { return {Raw<T>(Raw<std::make_unsigned_t<Bits<T>>>(v) << n)}; }
    PRIMITIVE Vec operator>>(int n) const { return {Raw<T>(Raw<std::make_unsigned_t<Bits<T>>>(v) >> n)}; }
};
using Floats = Vec<float>;
using Doubles = Vec<double>;
using Ints = Vec<int32_t>;
using Shorts = Raw<int16_t>;
#ifdef X86
using IntRegister = Raw<long long>;
#endif

// Memory

template <class T> PRIMITIVE int lanes(const T*) { return lane_count<T>; }
template <class T> PRIMITIVE Vec<T> load(const T* p) { return {*(const typename Storage<T>::unaligned*)p}; }
template <class T> PRIMITIVE void store(T* p, Vec<T> a) { *(typename Storage<T>::unaligned*)p = a.v; }
template <class T> PRIMITIVE Vec<T> splat(T x) { return {x - Raw<T>{}}; }
template <class T> PRIMITIVE T first(Vec<T> a) { return a.v[0]; }

PRIMITIVE Ints lane_numbers() {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers);
}

PRIMITIVE Doubles load_first(const double* p, int count) {
#if VECTOR_BYTES == 64
    return {_mm512_maskz_loadu_pd((1u << count) - 1, p)};
#elif VECTOR_BYTES == 32
    return {_mm256_maskload_pd(p, IntRegister(IntRegister{0, 1, 2, 3} < (long long)count))};
#else
    return {Raw<double>{count > 0 ? p[0] : 0.0, count > 1 ? p[1] : 0.0}};
#endif
}

PRIMITIVE Doubles load_doubles(const double* p) { return load(p); }
PRIMITIVE Doubles load_doubles(const float* p) {
#if VECTOR_BYTES == 64
    return {_mm512_cvtps_pd(_mm256_loadu_ps(p))};
#elif VECTOR_BYTES == 32
    return {_mm256_cvtps_pd(_mm_loadu_ps(p))};
#else
    return {Raw<double>{p[0], p[1]}};
#endif
}

template <class To, class From> PRIMITIVE void store_converted(To* p, Vec<From> a) {
    constexpr int bytes = lane_count<From> * sizeof(To);
    using Step = std::conditional_t<std::is_integral_v<To>, int32_t, To>;  // no instruction skips this step
    auto stepped = __builtin_convertvector(a.v, Raw<Step, lane_count<From> * sizeof(Step)>);
    *(typename Storage<To, bytes>::unaligned*)p = __builtin_convertvector(stepped, Raw<To, bytes>);
}

PRIMITIVE Floats to_floats(Ints a) { return {__builtin_convertvector(a.v, Raw<float>)}; }

PRIMITIVE int64_t bits_of(double x) { return __builtin_bit_cast(int64_t, x); }
PRIMITIVE double from_bits(int64_t bits) { return __builtin_bit_cast(double, bits); }

template <class T> PRIMITIVE Vec<T> look_up(const T* table, const int32_t* at) {
    Vec<T> out{};
    for (int i = 0; i < lane_count<T>; i++) out.v[i] = table[at[i]];
    return out;
}

PRIMITIVE void prefetch(const void* p) { __builtin_prefetch(p); }

// Compare and select

template <class T, class U> PRIMITIVE Vec<U> where_less(Vec<T> a, Vec<T> b, Vec<U> yes, Vec<U> no) {
    return {a.v < b.v ? yes.v : no.v};
}
template <class T, class U> PRIMITIVE Vec<U> where_equal(Vec<T> a, Vec<T> b, Vec<U> yes, Vec<U> no) {
    return {a.v == b.v ? yes.v : no.v};
}
template <class T> PRIMITIVE Vec<T> minimum(Vec<T> a, Vec<T> b) { return {a.v < b.v ? a.v : b.v}; }
template <class T> PRIMITIVE Vec<T> maximum(Vec<T> a, Vec<T> b) { return {a.v > b.v ? a.v : b.v}; }
#ifdef X86  // without -ffast-math GCC may turn the forms above into a compare and a blend
template <> PRIMITIVE Floats minimum(Floats a, Floats b) { return {X86(min_ps)(a.v, b.v)}; }
template <> PRIMITIVE Floats maximum(Floats a, Floats b) { return {X86(max_ps)(a.v, b.v)}; }
template <> PRIMITIVE Doubles minimum(Doubles a, Doubles b) { return {X86(min_pd)(a.v, b.v)}; }
template <> PRIMITIVE Doubles maximum(Doubles a, Doubles b) { return {X86(max_pd)(a.v, b.v)}; }
#endif

template <class T> PRIMITIVE uint32_t less_bits(Vec<T> a, Vec<T> b) {
#if VECTOR_BYTES == 64
    if constexpr (std::is_same_v<T, double>) return _mm512_cmp_pd_mask(a.v, b.v, _CMP_LT_OQ);
    else if constexpr (std::is_same_v<T, float>) return _mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ);
    else return _mm512_cmplt_epi32_mask(IntRegister(a.v), IntRegister(b.v));
#elif defined(X86)
    if constexpr (sizeof(T) == 8) return X86(movemask_pd)(Raw<double>(a.v < b.v));
    else return X86(movemask_ps)(Raw<float>(a.v < b.v));
#else
    if constexpr (sizeof(T) == 8) return vaddvq_u64(uint64x2_t(a.v < b.v) & uint64x2_t{1, 2});
    else return vaddvq_u32(uint32x4_t(a.v < b.v) & uint32x4_t{1, 2, 4, 8});
#endif
}

PRIMITIVE int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
PRIMITIVE int popcount(uint64_t bits) { return __builtin_popcountll(bits); }

struct BitPositions {
    uint8_t of[256][8] = {};
    uint8_t count[256] = {};
    constexpr BitPositions() {
        for (int bits = 0; bits < 256; bits++)
            for (int i = 0; i < 8; i++)
                if (bits >> i & 1) of[bits][count[bits]++] = i;
    }
};

PRIMITIVE int store_positions(int32_t* out, uint32_t bits, int32_t base) {
#if VECTOR_BYTES == 64
    IntRegister all = IntRegister(lane_numbers().v + base);
    store(out, Ints{Raw<int32_t>(_mm512_mask_compress_epi32(all, bits, all))});
    return popcount(bits);
#else
    static constexpr BitPositions positions;
    auto packed = *(const Storage<uint8_t, lane_count<int32_t>>::unaligned*)positions.of[bits];
#if VECTOR_BYTES == 32
    store(out, Ints{Raw<int32_t>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)packed))) + base});
#else
    store(out, Ints{__builtin_convertvector(packed, Raw<int32_t>) + base});
#endif
    return positions.count[bits];
#endif
}

// Across lanes

template <int Gap, class T> PRIMITIVE Vec<T> swap_lanes(Vec<T> a) {
    Vec<T> out{};
#ifdef __clang__
    for (int i = 0; i < lane_count<T>; i++) out.v[i] = a.v[i ^ Gap];
#else
    Raw<Bits<T>> order{};
    for (int i = 0; i < lane_count<T>; i++) order[i] = i ^ Gap;
    out.v = __builtin_shuffle(a.v, order);
#endif
    return out;
}
template <int Gap> PRIMITIVE Ints mix_lanes(Ints a, Ints b) {
#if VECTOR_BYTES == 64
    constexpr __mmask16 from_b = Gap == 1 ? 0xAAAA : Gap == 2 ? 0xCCCC : Gap == 4 ? 0xF0F0 : 0xFF00;
    return {Raw<int32_t>(_mm512_mask_blend_epi32(from_b, IntRegister(a.v), IntRegister(b.v)))};
#elif VECTOR_BYTES == 32
    return {Raw<int32_t>(_mm256_blend_epi32(IntRegister(a.v), IntRegister(b.v), Gap == 1 ? 0xAA : Gap == 2 ? 0xCC : 0xF0))};
#else
    return {(lane_numbers().v & Gap) != 0 ? b.v : a.v};
#endif
}
template <int Gap = 1> PRIMITIVE void trade_lanes(Ints* a, Ints* b, int gap) {
    if constexpr (Gap < lane_count<int32_t>) {
        if (gap != Gap) return trade_lanes<2 * Gap>(a, b, gap);
        Ints kept = mix_lanes<Gap>(*a, *b);
        *b = swap_lanes<Gap>(mix_lanes<Gap>(*b, *a));
        *a = kept;
    }
}
PRIMITIVE Ints shift_in(Ints before, Ints a) {
#if VECTOR_BYTES == 64
    return {Raw<int32_t>(_mm512_alignr_epi32(IntRegister(a.v), IntRegister(before.v), 15))};
#elif VECTOR_BYTES == 32
    IntRegister middle = _mm256_permute2x128_si256(IntRegister(before.v), IntRegister(a.v), 0x21);
    return {Raw<int32_t>(_mm256_alignr_epi8(IntRegister(a.v), middle, 12))};
#else
    return {Raw<int32_t>{before.v[3], a.v[0], a.v[1], a.v[2]}};
#endif
}
template <class T, int Gap = 1> PRIMITIVE Vec<T> least_lane(Vec<T> a) {
    if constexpr (Gap == lane_count<T>) return a;
    else return least_lane<T, 2 * Gap>(minimum(a, swap_lanes<Gap>(a)));
}
template <class T, int Gap = 1> PRIMITIVE Vec<T> greatest_lane(Vec<T> a) {
    if constexpr (Gap == lane_count<T>) return a;
    else return greatest_lane<T, 2 * Gap>(maximum(a, swap_lanes<Gap>(a)));
}
template <class T, int Gap = 1> PRIMITIVE Vec<T> lane_sum(Vec<T> a) {
    if constexpr (Gap == lane_count<T>) return a;
    else return lane_sum<T, 2 * Gap>(a + swap_lanes<Gap>(a));
}

// Arithmetic

template <class T> PRIMITIVE Vec<T> multiply_add(Vec<T> a, Vec<T> b, Vec<T> c) { return a * b + c; }
#if defined(__FMA__) && VECTOR_BYTES > 16
template <> PRIMITIVE Floats multiply_add(Floats a, Floats b, Floats c) { return {X86(fmadd_ps)(a.v, b.v, c.v)}; }
template <> PRIMITIVE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return {X86(fmadd_pd)(a.v, b.v, c.v)}; }
#elif !defined(X86)
template <> PRIMITIVE Floats multiply_add(Floats a, Floats b, Floats c) { return {vfmaq_f32(c.v, a.v, b.v)}; }
template <> PRIMITIVE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return {vfmaq_f64(c.v, a.v, b.v)}; }
#endif

template <class T> PRIMITIVE Vec<T> keep_bits(Vec<T> a, Vec<T> mask) {
    return {Raw<T>(Raw<Bits<T>>(a.v) & Raw<Bits<T>>(mask.v))};
}
template <class T> PRIMITIVE Vec<T> absolute(Vec<T> a) {
    return {Raw<T>(Raw<Bits<T>>(a.v) & ~Raw<Bits<T>>(splat(T(-0.0)).v))};
}

template <class T> Vec<T> square_root(Vec<T>);
#ifdef X86
template <> PRIMITIVE Floats square_root(Floats a) { return {X86(sqrt_ps)(a.v)}; }
template <> PRIMITIVE Doubles square_root(Doubles a) { return {X86(sqrt_pd)(a.v)}; }
#else
template <> PRIMITIVE Floats square_root(Floats a) { return {vsqrtq_f32(a.v)}; }
template <> PRIMITIVE Doubles square_root(Doubles a) { return {vsqrtq_f64(a.v)}; }
#endif

// Pairs: each 32-bit lane holds two 16-bit integers

PRIMITIVE Ints pair_dot(Ints total, Ints a, Ints b) {
#if VECTOR_BYTES == 64
    return {Raw<int32_t>(_mm512_dpwssd_epi32(IntRegister(total.v), IntRegister(a.v), IntRegister(b.v)))};
#elif defined(X86)
    return {total.v + Raw<int32_t>(X86(madd_epi16)(IntRegister(a.v), IntRegister(b.v)))};
#else
    int16x8_t x = int16x8_t(a.v), y = int16x8_t(b.v);
    return {total.v + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y))};
#endif
}
PRIMITIVE Ints pair_gaps(Ints a, Ints b) {
    Shorts gap = Shorts(a.v) - Shorts(b.v);
    return {Raw<int32_t>(gap < 0 ? -gap : gap)};
}
PRIMITIVE Ints pair_maximum(Ints a, Ints b) {
    Shorts x = Shorts(a.v), y = Shorts(b.v);
    return {Raw<int32_t>(x > y ? x : y)};
}
PRIMITIVE Ints pair_mismatches(Ints a, Ints b) { return {Raw<int32_t>((Shorts(a.v) != Shorts(b.v)) & 1)}; }

}  // namespace simd
