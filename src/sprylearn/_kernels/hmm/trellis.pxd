"""One sequence of a hidden Markov model, as each of the recursions over it reads it. States lie in lanes."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

ctypedef struct Trellis:
    Py_ssize_t k
    Py_ssize_t stride  # of every row: whole vectors
    # Probabilities padded with 0, or their logarithms padded with -inf:
    const double* start
    const double* onward  # the transitions
    const double* back  # their transpose
    const double* padding  # a row of 0, and then the padding
    const double* table  # the emissions, with any finite padding if they are logarithms
    const int64_t* codes  # each step's row of the table, or NULL for its own
    double* lattice  # a row for each step
    double* scales  # and a number
    Py_ssize_t pauses  # a mask of the steps at which to look for Ctrl-C, or 0


cdef inline const double* emissions(const Trellis* trellis, Py_ssize_t t) noexcept nogil:
    return trellis.table + (t if trellis.codes == NULL else trellis.codes[t]) * trellis.stride


cdef inline int pause(const Trellis* trellis, Py_ssize_t t) except -1 nogil:
    """One sequence cannot be cut into slices, so a long one looks for signals itself."""
    if trellis.pauses and not (t + 1) & trellis.pauses:
        with gil:
            PyErr_CheckSignals()
    return 0
