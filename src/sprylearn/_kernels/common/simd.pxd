"""The vector primitives of `simd.h`. A `Vec` is as wide as the instruction set being compiled."""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t


cdef extern from "common/simd.h" nogil:
    enum:
        VECTOR_BYTES
        TILE_ROWS


cdef extern from "common/simd.h" namespace "simd" nogil:
    cdef cppclass Vec[T]:
        Vec[T] operator+(Vec[T])
        Vec[T] operator-(Vec[T])
        Vec[T] operator*(Vec[T])
        Vec[T] operator/(Vec[T])
        # The bitwise operators act on the lanes' bits, whatever their type. Shifts fill with zeros.
        Vec[T] operator|(Vec[T])
        Vec[T] operator<<(int)
        Vec[T] operator>>(int)

    int lanes[T](const T*)
    Vec[float] load(const float*)
    Vec[double] load(const double*)
    Vec[int32_t] load(const int32_t*)
    void store[T](T*, Vec[T])
    Vec[T] splat[T](T)
    T first[T](Vec[T])
    Vec[int32_t] lane_numbers()
    Vec[double] load_first(const double*, int count)  # the other lanes are 0, and their memory is not read
    Vec[double] load_doubles(const float*)
    Vec[double] load_doubles(const double*)
    void store_converted[To, From](To*, Vec[From])
    Vec[float] to_floats(Vec[int32_t])
    int64_t bits_of(double)
    double from_bits(int64_t)
    Vec[float] look_up(const float* table, const int32_t* at)
    Vec[int32_t] look_up(const int32_t* table, const int32_t* at)
    void prefetch(const void*)

    Vec[U] where_less[T, U](Vec[T] a, Vec[T] b, Vec[U] yes, Vec[U] no)  # T and U are equally wide
    Vec[U] where_equal[T, U](Vec[T] a, Vec[T] b, Vec[U] yes, Vec[U] no)
    uint32_t less_bits[T](Vec[T], Vec[T])  # bit i is lane i
    int lowest_bit(uint64_t)
    int popcount(uint64_t)
    # Writes base + i for each set bit i and returns their number. It may overwrite a whole vector.
    int store_positions(int32_t* out, uint32_t bits, int32_t base)

    # One step of a transpose, for a constant power of two: lanes i and i + gap of `a` end up in lane i of `a`
    # and `b`, and those of `b` in lane i + gap of both.
    void trade_lanes(Vec[int32_t]* a, Vec[int32_t]* b, int gap)
    Vec[int32_t] shift_in(Vec[int32_t] before, Vec[int32_t])  # lanes move up, and the last of `before` enters
    # These leave their result in every lane. `lane_sum` adds neighbours first, as a balanced tree.
    Vec[T] least_lane[T](Vec[T])
    Vec[T] greatest_lane[T](Vec[T])
    Vec[T] lane_sum[T](Vec[T])

    Vec[T] minimum[T](Vec[T], Vec[T])  # the second, if either is NaN
    Vec[T] maximum[T](Vec[T], Vec[T])
    Vec[T] multiply_add[T](Vec[T] a, Vec[T] b, Vec[T] c)  # a * b + c, fused where the CPU can
    Vec[T] keep_bits[T](Vec[T], Vec[T] mask)  # as an operator, Cython would take it for "address of"
    Vec[T] absolute[T](Vec[T])
    Vec[T] square_root[T](Vec[T])

    # Each lane holds two 16-bit integers. `pair_dot` adds both products to the 32-bit total.
    Vec[int32_t] pair_dot(Vec[int32_t] total, Vec[int32_t], Vec[int32_t])
    Vec[int32_t] pair_gaps(Vec[int32_t], Vec[int32_t])
    Vec[int32_t] pair_maximum(Vec[int32_t], Vec[int32_t])
    Vec[int32_t] pair_mismatches(Vec[int32_t], Vec[int32_t])

ctypedef Vec[float] Floats
ctypedef Vec[double] Doubles
ctypedef Vec[int32_t] Ints

cdef enum:
    FLOAT_LANES = VECTOR_BYTES // 4
    DOUBLE_LANES = VECTOR_BYTES // 8
