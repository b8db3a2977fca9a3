"""Vector logarithm, exponential and power in float64, to a few units in the last place.

Range reduction after Cody and Waite, "Software Manual for the Elementary Functions" (1980), then a
truncated series. They use no FMA, so every instruction set gives the same bits.
"""

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, M_LN2, M_SQRT2
from sprylearn._kernels.common.simd cimport Doubles, maximum, minimum, splat, where_less


cdef inline Doubles round_to_integer(Doubles x) noexcept nogil:
    """The nearest integer, for |x| < 2**51: adding 1.5 * 2**52 leaves no bits for a fraction."""
    return (x + splat(1.5 * 2.0 ** 52)) - splat(1.5 * 2.0 ** 52)


cdef inline Doubles logarithm(Doubles x) noexcept nogil:
    """ln x for positive, normal x."""
    cdef Doubles one = splat(1.0)
    cdef Doubles exponent = ((x >> 52) | splat(2.0 ** 52)) - splat(2.0 ** 52 + 1023)
    cdef Doubles mantissa = ((x << 12) >> 12) | one
    exponent = where_less(mantissa, splat(M_SQRT2), exponent, exponent + one)
    mantissa = where_less(mantissa, splat(M_SQRT2), mantissa, mantissa * splat(0.5))

    # ln m = 2 atanh(t), with t = (m - 1) / (m + 1) and |t| < 0.172.
    cdef Doubles t = (mantissa - one) / (mantissa + one)
    cdef Doubles series = splat(2.0 / 19)
    cdef int term
    for term in range(17, 0, -2):
        series = series * (t * t) + splat(2.0 / term)
    return exponent * splat(M_LN2) + series * t


cdef inline Doubles exponential(Doubles x) noexcept nogil:
    """e**x. It is 0 below -708 and infinite above 709."""
    cdef Doubles clamped = minimum(maximum(x, splat(-708.0)), splat(709.0))
    cdef Doubles n = round_to_integer(clamped * splat(1 / M_LN2))
    # ln 2 in two parts, of which the first has so few bits that its product with n is exact.
    cdef Doubles r = (clamped - n * splat(0.693145751953125)) - n * splat(1.4286068203094173e-06)
    cdef double coefficient = 1.0 / 479001600  # 1 / 12!
    cdef Doubles series = splat(coefficient)
    cdef int term
    for term in range(12, 0, -1):
        coefficient *= term
        series = series * r + splat(coefficient)
    series = series * ((n + splat(2.0 ** 52 + 1023)) << 52)
    return where_less(x, clamped, splat(0.0), where_less(clamped, x, splat(<double>INFINITY), series))


cdef inline Doubles power(Doubles x, double p) noexcept nogil:
    """x**p for x >= 0 and p > 0. Small whole powers are products, so they are exact on small integers."""
    cdef int whole = <int>p if p <= 64 else 0
    cdef Doubles result = splat(1.0)
    if whole != p:
        result = where_less(x, splat(DBL_MIN), splat(0.0), exponential(splat(p) * logarithm(x)))
        return where_less(splat(DBL_MAX), x, x, result)
    while whole > 1:
        if whole & 1:
            result = result * x
        x = x * x
        whole >>= 1
    return result * x
