"""The non-decreasing sequence nearest to a given one in weighted least squares, and lines through its corners.

Pool adjacent violators: Ayer, Brunk, Ewing, Reid and Silverman, "An empirical distribution function for sampling with
incomplete information" (1955).
"""

cimport numpy as cnp
from libc.stdint cimport int64_t
from sprylearn._kernels.common.arrays cimport array_data, new_vector
from sprylearn._kernels.common.parallel cimport ceil_divide, run_tasks

cnp.import_array()

cdef enum:
    ROWS_IN_A_TASK = 4096
    SEARCHES_AT_ONCE = 8


def pool(cnp.ndarray values, weights, keys):
    """The mean of each block of the fit, and where it ends. Weights are positive. Equal `keys` share a block."""
    cdef Py_ssize_t i = 0, blocks = 0, n = cnp.PyArray_SIZE(values)
    cdef const double* y = <const double*>array_data(values, cnp.NPY_FLOAT64, n)
    cdef const double* w = <const double*>array_data(weights, cnp.NPY_FLOAT64, n)
    cdef const double* x = <const double*>array_data(keys, cnp.NPY_FLOAT64, n)
    arrays = new_vector(n, cnp.NPY_FLOAT64), new_vector(n, cnp.NPY_FLOAT64), new_vector(n, cnp.NPY_INT64)
    cdef double* means = <double*>cnp.PyArray_DATA(arrays[0])
    cdef double* masses = <double*>cnp.PyArray_DATA(arrays[1])
    cdef int64_t* ends = <int64_t*>cnp.PyArray_DATA(arrays[2])
    cdef double origin, excess, mass, weight
    with nogil:
        while i < n:
            # Sums run from the block's first value, so equal values average to themselves.
            origin, excess, mass = y[i], 0, 1 if w == NULL else w[i]
            i += 1
            while i < n and (x[i] == x[i - 1] if x != NULL else (y[i] - origin) * mass <= excess):
                weight = 1 if w == NULL else w[i]
                excess += weight * (y[i] - origin)
                mass += weight
                i += 1
            while blocks and (means[blocks - 1] - origin) * mass >= excess:
                blocks -= 1
                excess += masses[blocks] * (means[blocks] - origin)
                mass += masses[blocks]
            means[blocks], masses[blocks], ends[blocks] = origin + excess / mass, mass, i
            if blocks:  # rounding must not undo the order
                means[blocks] = max(means[blocks], means[blocks - 1])
            blocks += 1
    return arrays[0][:blocks], arrays[2][:blocks]


ctypedef struct Lines:
    const double* xs
    const double* ys
    Py_ssize_t corners
    const double* queries
    double* out
    Py_ssize_t n


cdef void interpolate_rows(void* job, Py_ssize_t task, int thread) noexcept nogil:
    cdef Lines lines = (<Lines*>job)[0]
    cdef Py_ssize_t start, j, span, half, at, after, stop = min((task + 1) * ROWS_IN_A_TASK, lines.n)
    cdef Py_ssize_t[SEARCHES_AT_ONCE] below
    cdef double[SEARCHES_AT_ONCE] x
    cdef double gap, share
    for start from task * ROWS_IN_A_TASK <= start < stop by SEARCHES_AT_ONCE:
        for j in range(SEARCHES_AT_ONCE):
            below[j], x[j] = 0, max(lines.queries[min(start + j, stop - 1)], lines.xs[0])
        span = lines.corners
        while span > 1:
            half = span // 2
            for j in range(SEARCHES_AT_ONCE):
                below[j] += half & -<Py_ssize_t>(lines.xs[below[j] + half] <= x[j])
            span -= half
        for j in range(min(<Py_ssize_t>SEARCHES_AT_ONCE, stop - start)):
            at = below[j]
            after = min(at + 1, lines.corners - 1)
            gap = lines.xs[after] - lines.xs[at]
            share = (x[j] - lines.xs[at]) / gap if gap > 0 else 0
            lines.out[start + j] = lines.ys[at] + share * (lines.ys[after] - lines.ys[at])


def interpolate(cnp.ndarray xs, ys, cnp.ndarray queries, int threads):
    """The broken line through at least one corner, with ascending `xs`, at each query. It is level beyond its ends."""
    cdef Py_ssize_t corners = max(cnp.PyArray_SIZE(xs), 1), n = cnp.PyArray_SIZE(queries)
    cdef cnp.ndarray out = new_vector(n, cnp.NPY_FLOAT64)
    cdef Lines lines = Lines(
        <const double*>array_data(xs, cnp.NPY_FLOAT64, corners),
        <const double*>array_data(ys, cnp.NPY_FLOAT64, corners), corners,
        <const double*>array_data(queries, cnp.NPY_FLOAT64, n), <double*>cnp.PyArray_DATA(out), n,
    )
    with nogil:
        run_tasks(interpolate_rows, &lines, ceil_divide(n, ROWS_IN_A_TASK), threads)
    return out
