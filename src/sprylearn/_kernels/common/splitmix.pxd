"""Random numbers by SplitMix64: Steele, Lea and Flood, "Fast splittable pseudorandom number generators" (2014).

Its whole state is one integer, so each node has a stream of its own, whichever thread grows it.
"""

from libc.stdint cimport uint64_t


cdef inline uint64_t draw_bits(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline double draw_fraction(uint64_t* state) noexcept nogil:
    """A number in [0, 1)."""
    return <Py_ssize_t>(draw_bits(state) >> 11) * (1.0 / 9007199254740992.0)


cdef inline Py_ssize_t draw_below(uint64_t* state, Py_ssize_t limit) noexcept nogil:
    return <Py_ssize_t>(draw_fraction(state) * limit)
