"""Log-densities of a block of rows under several Gaussians, and the shares that follow from them.

A block is transposed so that rows lie in lanes: vectors are then full however few the columns and components.
Each distance is taken from direct differences, so nothing cancels far from the origin.
"""

from libc.math cimport INFINITY
from sprylearn._kernels.common.matrix_view cimport RowsView
from sprylearn._kernels.common.vector_math cimport logarithm
from sprylearn._kernels.common.softmax cimport decay
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, load, maximum, multiply_add, prefetch, splat, store, where_less,
)

cdef enum:
    BLOCK = 96  # rows
    PITCH = 104  # from one column of a block to the next: an odd number of cache lines

cdef enum:  # as `_base.stats.gaussians` numbers them
    SPHERICAL, DIAGONAL, TIED, FULL

ctypedef struct Components:
    int kind
    Py_ssize_t k, d
    Py_ssize_t packed_size  # of one triangular whitener
    const double* means  # if tied, whitened about `centre`
    const double* whiteners
    const double* constants
    const double* centre


cdef inline void transpose_block(
    const RowsView* X, Py_ssize_t start, Py_ssize_t count, Py_ssize_t length, double* x
) noexcept nogil:
    """The last row stands in for those from `count` to `length`."""
    cdef Py_ssize_t d = X.d, item = 4 if X.single else 8, i, j
    cdef Py_ssize_t at[DOUBLE_LANES]
    cdef int r
    for i from 0 <= i < length by DOUBLE_LANES:
        for r in range(DOUBLE_LANES):
            at[r] = (start + min(i + r, count - 1)) * d
        for j in range(d):
            prefetch(<const char*>X.values + (at[0] + (2 * d + j) * DOUBLE_LANES) * item)
            for r in range(DOUBLE_LANES):
                if X.single:
                    x[j * PITCH + i + r] = (<const float*>X.values)[at[r] + j]
                else:
                    x[j * PITCH + i + r] = (<const double*>X.values)[at[r] + j]


cdef inline Py_ssize_t pack_whitener(const double* upper, Py_ssize_t d, double* out) noexcept nogil:
    """Lay out panels of four columns as `whiten_tile` reads them, unless `out` is NULL, and return the size.

    The panel that is not full comes first, where the triangle is shortest.
    """
    cdef Py_ssize_t size = 0, left, i, j
    for left in range((d - 1) % 4 - 3, d, 4):
        for i in range(left + 4):
            for j in range(left, left + 4):
                if out != NULL:
                    out[size] = upper[i * d + j] if j >= i else 0
                size += 1
    return size


cdef inline void whiten_tile(
    int vectors, bint keep, const double* x, const double* mean, const double* packed, Py_ssize_t d,
    double constant, double* out,
) noexcept nogil:
    """With y = (x - mean) @ whitener, write the columns of y if `keep`, or else constant - |y|^2 / 2."""
    cdef Doubles y[12]
    cdef Doubles gaps[3]
    cdef Doubles squares[3]
    cdef Py_ssize_t left, i
    cdef int v, s, t
    for v in range(vectors):
        squares[v] = splat(0.0)
    for left in range((d - 1) % 4 - 3, d, 4):
        for t in range(4 * vectors):
            y[t] = splat(0.0)
        for i in range(left):
            for v in range(vectors):
                gaps[v] = load(x + i * PITCH + v * DOUBLE_LANES) - splat(mean[i])
            for t in range(4):
                for v in range(vectors):
                    y[t * vectors + v] = multiply_add(gaps[v], splat(packed[t]), y[t * vectors + v])
            packed += 4
        for s in range(4):
            i = left + s
            if i >= 0:
                for v in range(vectors):
                    gaps[v] = load(x + i * PITCH + v * DOUBLE_LANES) - splat(mean[i])
                for t in range(s, 4):
                    for v in range(vectors):
                        y[t * vectors + v] = multiply_add(gaps[v], splat(packed[t]), y[t * vectors + v])
                packed += 4
                for v in range(vectors):
                    if keep:
                        store(out + i * PITCH + v * DOUBLE_LANES, y[s * vectors + v])
                    else:
                        squares[v] = multiply_add(y[s * vectors + v], y[s * vectors + v], squares[v])
    if not keep:
        for v in range(vectors):
            store(out + v * DOUBLE_LANES, multiply_add(squares[v], splat(-0.5), splat(constant)))


cdef inline void axis_tile(
    int vectors, bint scaled, const Components* model, const double* x, Py_ssize_t c, double* scores
) noexcept nogil:
    """The scores of components c and c + 1 under diagonal covariances if `scaled`, or else spherical ones."""
    cdef Doubles squares[8]
    cdef Doubles gap
    cdef Py_ssize_t[2] pair = [c, min(c + 1, model.k - 1)]
    cdef Py_ssize_t d = model.d, j
    cdef double scale = 1
    cdef int v, t
    for t in range(2 * vectors):
        squares[t] = splat(0.0)
    for j in range(d):
        for t in range(2):
            for v in range(vectors):
                gap = load(x + j * PITCH + v * DOUBLE_LANES) - splat(model.means[pair[t] * d + j])
                if scaled:
                    gap = gap * splat(model.whiteners[pair[t] * d + j])
                squares[t * vectors + v] = multiply_add(gap, gap, squares[t * vectors + v])
    for t in range(2):
        if model.kind == SPHERICAL:
            scale = model.whiteners[pair[t]]
        for v in range(vectors):
            gap = squares[t * vectors + v] * splat(scale)
            store(
                scores + pair[t] * PITCH + v * DOUBLE_LANES,
                multiply_add(gap, splat(-0.5 * scale), splat(model.constants[pair[t]])),
            )


cdef inline void score_tile(
    int vectors, const Components* model, const double* x, double* spare, double* scores
) noexcept nogil:
    cdef Py_ssize_t c
    if model.kind == DIAGONAL:
        for c in range(0, model.k, 2):
            axis_tile(vectors, True, model, x, c, scores)
        return
    if model.kind == TIED:
        whiten_tile(vectors, True, x, model.centre, model.whiteners, model.d, 0, spare)
        x = spare
    for c in range(0, model.k, 2):
        axis_tile(vectors, False, model, x, c, scores)


cdef inline void score_block(
    const Components* model, const double* x, Py_ssize_t length, double* spare, double* scores
) noexcept nogil:
    """Each component's log-weight plus log-density, as a column of `scores`."""
    cdef Py_ssize_t d = model.d, whole = length - length % (3 * DOUBLE_LANES), i, c
    cdef const double* packed
    if model.kind != FULL:
        for i from 0 <= i < whole by 3 * DOUBLE_LANES:
            score_tile(3, model, x + i, spare + i, scores + i)
        for i from whole <= i < length by DOUBLE_LANES:
            score_tile(1, model, x + i, spare + i, scores + i)
        return
    for c in range(model.k):
        packed = model.whiteners + c * model.packed_size
        for i from 0 <= i < whole by 3 * DOUBLE_LANES:
            whiten_tile(3, False, x + i, model.means + c * d, packed, d, model.constants[c], scores + c * PITCH + i)
        for i from whole <= i < length by DOUBLE_LANES:
            whiten_tile(1, False, x + i, model.means + c * d, packed, d, model.constants[c], scores + c * PITCH + i)


cdef inline void share_out(
    double* scores, Py_ssize_t k, Py_ssize_t length, double cutoff, const double* weights, double* log_totals
) noexcept nogil:
    """Turn each row's scores into shares of its weight, with 0 for those `cutoff` below its best.

    A row's log-sum-exp is NaN unless it is finite.
    """
    cdef Doubles top, total, gap, share
    cdef Py_ssize_t i, c
    for i from 0 <= i < length by DOUBLE_LANES:
        top = splat(<double>-INFINITY)
        for c in range(k):
            top = maximum(top, load(scores + c * PITCH + i))
        store(log_totals + i, top)
    for i from 0 <= i < length by DOUBLE_LANES:
        top, total = load(log_totals + i), splat(0.0)
        for c in range(k):
            gap = load(scores + c * PITCH + i) - top
            share = where_less(gap, splat(-cutoff), splat(0.0), decay(gap))
            store(scores + c * PITCH + i, share)
            total = total + share
        store(scores + k * PITCH + i, total)
    for i from 0 <= i < length by DOUBLE_LANES:
        total = load(scores + k * PITCH + i)
        store(log_totals + i, load(log_totals + i) + logarithm(total) + (total - total))
        share = load(weights + i) / total
        for c in range(k):
            store(scores + c * PITCH + i, load(scores + c * PITCH + i) * share)
