"""Weighted rows, with targets as further columns, as the kernels that sum over them read them."""

cimport numpy as cnp
from libc.stdint cimport int64_t
from sprylearn._kernels.common.arrays cimport array_data
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView, copy_row, fetch_row
from sprylearn._kernels.common.parallel cimport round_up
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, load, multiply_add, splat, store

cdef enum:
    MOST_PARTS = 32

ctypedef struct Sample:
    RowsView X
    const double* targets
    Py_ssize_t width  # the columns of X and of the targets
    const double* weights  # NULL for ones
    const int64_t* codes  # each row's group, or NULL for one group


cdef inline Sample read_sample(Rows X, object targets, object weights, object codes) except *:
    cdef Sample sample
    cdef Py_ssize_t n = X.view.n, extra = 0 if targets is None else targets.shape[1]
    sample.X, sample.width = X.view, X.view.d + extra
    sample.targets = <const double*>array_data(targets, cnp.NPY_FLOAT64, n * extra)
    sample.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, n)
    sample.codes = <const int64_t*>array_data(codes, cnp.NPY_INT64, n)
    return sample


cdef inline double weight_of(const Sample* sample, Py_ssize_t i) noexcept nogil:
    return 1 if sample.weights == NULL else sample.weights[i]


cdef inline Py_ssize_t group_of(const Sample* sample, Py_ssize_t i) noexcept nogil:
    return 0 if sample.codes == NULL else sample.codes[i]


cdef inline Py_ssize_t count_parts(double work, double size) noexcept nogil:
    """How many runs of rows get `size` sums of their own. Threads have no say, so the bits never change."""
    cdef double most = min(work / (100_000 + 40 * size), (1 << 24) / size, <double>MOST_PARTS)
    cdef Py_ssize_t parts = 1
    while 2 * parts <= most:
        parts *= 2
    return parts


cdef inline Py_ssize_t padded(Py_ssize_t width) noexcept nogil:
    """A row length of whole cache lines that spreads a column over the cache's sets."""
    width = round_up(width, 8)
    return width + 8 if width % 32 == 0 and width > 32 else width


cdef inline const double* dense_row(const RowsView* X, Py_ssize_t i, double* buffer) noexcept nogil:
    if X.starts == NULL:
        return fetch_row(X, i, buffer)
    copy_row(X, i, buffer)
    return buffer


cdef inline void centre_row(
    const Sample* sample, Py_ssize_t i, Py_ssize_t j, const double* origin, double root, double* out, double* sums
) noexcept nogil:
    """Write root * (row - origin) from column j on, and add root times that to `sums` unless it is NULL."""
    cdef const double* row = dense_row(&sample.X, i, out)
    cdef Py_ssize_t d = sample.X.d, width = sample.width
    cdef const double* targets = sample.targets + i * (width - d)
    cdef Doubles gaps
    cdef double gap
    while j + DOUBLE_LANES <= d:
        gaps = (load(row + j) - load(origin + j)) * splat(root)
        store(out + j, gaps)
        if sums != NULL:
            store(sums + j, multiply_add(gaps, splat(root), load(<const double*>sums + j)))
        j += DOUBLE_LANES
    while j < width:
        gap = ((row[j] if j < d else targets[j - d]) - origin[j]) * root
        out[j] = gap
        if sums != NULL:
            sums[j] += gap * root
        j += 1
