"""The forward and backward recursions on scaled probabilities, which know when they cannot be trusted.

After Rabiner, "A tutorial on hidden Markov models" (1989). Scaling alone is silently wrong when a state underflows
and later proves to be the only way on. Here every state gains FLOOR at every step, more than underflow can take
from it, so the likelihood is an upper bound. Its excess is FLOOR times the backward values over the scales: if those
stay below LIMIT, the result is exact to rounding.
"""

from libc.math cimport NAN
from libc.string cimport memset
from sprylearn._kernels.common.vector_math cimport logarithm
from sprylearn._kernels.hmm.trellis cimport Trellis, emissions, pause
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, first, greatest_lane, lane_sum, load, load_first, maximum, multiply_add, splat, store,
    where_less,
)

cdef extern from *:
    """
    constexpr double FLOOR = 1e-150, LIMIT = 1e125;
    constexpr double NEGLIGIBLE = 1e-100;  // a posterior that counts as 0, since it may be only the floor
    """
    const double FLOOR, LIMIT, NEGLIGIBLE

cdef enum:
    CHUNK = 32  # steps whose transitions are counted in one product

# out += left' right, for `depth` rows of each
ctypedef void (*Count)(
    const Trellis* trellis, double* out, const double* left, const double* right, Py_ssize_t depth
) noexcept nogil


cdef inline void propagate(
    int vectors, const Trellis* trellis, const double* weights, const double* matrix, Doubles* out
) noexcept nogil:
    """Some columns of weights @ matrix. Even and odd rows are summed apart, since each step waits for the last."""
    cdef Doubles odd[4]
    cdef Py_ssize_t stride = trellis.stride, i
    cdef int v
    for v in range(vectors):
        out[v] = splat(weights[0]) * load(matrix + v * DOUBLE_LANES)
        odd[v] = splat(weights[1]) * load(matrix + stride + v * DOUBLE_LANES)
    for i in range(2, trellis.k, 2):
        matrix += 2 * stride
        for v in range(vectors):
            out[v] = multiply_add(splat(weights[i]), load(matrix + v * DOUBLE_LANES), out[v])
            odd[v] = multiply_add(splat(weights[i + 1]), load(matrix + stride + v * DOUBLE_LANES), odd[v])
    for v in range(vectors):
        out[v] = out[v] + odd[v]


cdef inline Doubles advance(
    int vectors, const Trellis* trellis, Py_ssize_t j, const double* emitted, Doubles scale, double* row
) noexcept nogil:
    """Some columns of a row of the lattice, from the row before. Returns their sum by lane."""
    cdef Doubles reached[4]
    cdef int v
    propagate(vectors, trellis, row - trellis.stride, trellis.onward + j, reached)
    for v in range(vectors):
        reached[v] = multiply_add(reached[v] * load(emitted + j + v * DOUBLE_LANES), scale, splat(FLOOR))
        store(row + j + v * DOUBLE_LANES, reached[v])
        if v:
            reached[0] = reached[0] + reached[v]
    return reached[0]


cdef inline int forward(int vectors, const Trellis* trellis, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    """`vectors` is those of a whole row, or 0 for any number. A row's scale is applied only in the next."""
    cdef Py_ssize_t stride = trellis.stride, whole = stride - stride % (4 * DOUBLE_LANES), t, j
    cdef double* row = trellis.lattice + start * stride
    cdef const double* emitted = emissions(trellis, start)
    cdef Doubles total = splat(0.0), scale
    for j from 0 <= j < stride by DOUBLE_LANES:
        store(row + j, multiply_add(load(trellis.start + j), load(emitted + j), splat(FLOOR)))
        total = total + load(<const double*>row + j)
    for t in range(start + 1, stop):
        scale = splat(1.0) / lane_sum(total)
        trellis.scales[t - 1] = first(scale)
        row, emitted = row + stride, emissions(trellis, t)
        if vectors:
            total = advance(vectors, trellis, 0, emitted, scale, row)
        else:
            total = splat(0.0)
            for j from 0 <= j < whole by 4 * DOUBLE_LANES:
                total = total + advance(4, trellis, j, emitted, scale, row)
            for j from whole <= j < stride by DOUBLE_LANES:
                total = total + advance(1, trellis, j, emitted, scale, row)
        pause(trellis, t)
    trellis.scales[stop - 1] = 1 / first(lane_sum(total))
    return 0


cdef inline double log_likelihood(const double* scales, Py_ssize_t count, double* greatest) noexcept nogil:
    cdef Doubles total = splat(0.0), top = splat(0.0), found
    cdef Py_ssize_t t
    for t from 0 <= t < count by DOUBLE_LANES:
        found = load_first(scales + t, min(count - t, <Py_ssize_t>DOUBLE_LANES))
        top, total = maximum(top, found), total - where_less(splat(0.0), found, logarithm(found), found)
    greatest[0] = first(greatest_lane(top))
    return first(lane_sum(total))


cdef inline Doubles retreat(
    int vectors, const Trellis* trellis, Py_ssize_t j, Py_ssize_t t, const double* later, double* pulls,
    double* filtered,
) noexcept nogil:
    """Turn some columns of row t into posteriors, from the pulls of the next step, or NULL at the last.

    A pull is a state's emission times its backward value over the scale. Returns the greatest of those ratios.
    """
    cdef Doubles backward[4]
    cdef Doubles scale = splat(trellis.scales[t]), top = splat(0.0), ahead, posterior
    cdef double* row = trellis.lattice + t * trellis.stride + j
    cdef const double* emitted = emissions(trellis, t) + j
    cdef int v
    if later != NULL:
        propagate(vectors, trellis, later, trellis.back + j, backward)
    for v in range(vectors):
        backward[v] = scale if later == NULL else multiply_add(backward[v], scale, splat(FLOOR))
        store(pulls + j + v * DOUBLE_LANES, backward[v] * load(emitted + v * DOUBLE_LANES))
        ahead = load(<const double*>row + v * DOUBLE_LANES)
        posterior, top = ahead * backward[v], maximum(backward[v], top)
        store(filtered + j + v * DOUBLE_LANES, where_less(posterior, splat(NEGLIGIBLE), splat(0.0), ahead * scale))
        store(row + v * DOUBLE_LANES, where_less(posterior, splat(NEGLIGIBLE), splat(0.0), posterior))
    return top


cdef inline double backward(
    int vectors, const Trellis* trellis, Py_ssize_t start, Py_ssize_t stop, double* spare, double* counts, Count count
) except? -1 nogil:
    """Turn the lattice into posteriors, and return 0, or NaN if they are in doubt.

    Unless it is NULL, `counts` gets the expected transitions over their probabilities. `spare` holds
    2 * CHUNK + 1 rows.
    """
    cdef Py_ssize_t stride = trellis.stride, whole = stride - stride % (4 * DOUBLE_LANES), held = 0, t, j
    cdef double* pulls = spare
    cdef double* filtered = spare + (CHUNK + 1) * stride
    cdef const double* later
    cdef double* now
    cdef Doubles top = splat(0.0)
    if counts != NULL:
        memset(counts, 0, trellis.k * stride * sizeof(double))
    for j from 0 <= j < stride by DOUBLE_LANES:
        top = maximum(retreat(1, trellis, j, stop - 1, NULL, pulls, filtered), top)
    for t in range(stop - 2, start - 1, -1):
        later, now = pulls + held * stride, pulls + (held + 1) * stride
        if vectors:
            top = maximum(retreat(vectors, trellis, 0, t, later, now, filtered + held * stride), top)
        else:
            for j from 0 <= j < whole by 4 * DOUBLE_LANES:
                top = maximum(retreat(4, trellis, j, t, later, now, filtered + held * stride), top)
            for j from whole <= j < stride by DOUBLE_LANES:
                top = maximum(retreat(1, trellis, j, t, later, now, filtered + held * stride), top)
        held += 1
        if held == CHUNK or t == start:
            if counts != NULL:
                count(trellis, counts, filtered, pulls, held)
            for j from 0 <= j < stride by DOUBLE_LANES:
                store(pulls + j, load(<const double*>now + j))
            held = 0
        pause(trellis, t)
    return 0 if first(greatest_lane(top)) <= LIMIT else NAN
