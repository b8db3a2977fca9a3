"""Recognise well-formed input, and find its range of magnitudes, in one pass."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector
from sprylearn._kernels.common.parallel cimport ceil_divide, run_tasks
from sprylearn._kernels.common.simd cimport (
    Vec, absolute, first, greatest_lane, lane_sum, lanes, least_lane, load, maximum, minimum, splat,
    where_equal,
)

cnp.import_array()

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    CHUNK = 1 << 16

ctypedef struct Range:
    double smallest  # that is not 0
    double largest  # infinite if any value is not finite

ctypedef struct Job:
    const void* values
    Py_ssize_t size
    bint single
    Range* ranges


cdef inline Range range_of(const floating* values, Py_ssize_t size) noexcept nogil:
    cdef Vec[floating] zero = splat(<floating>0), infinity = splat(<floating>INFINITY)
    cdef Vec[floating] smallest = infinity, largest = zero, poison = zero, x
    cdef Py_ssize_t i = 0, width = lanes(values)
    while i < size:
        if size >= width:
            x = absolute(load(values + min(i, size - width)))
            i += width
        else:
            x = absolute(splat(values[i]))
            i += 1
        smallest = minimum(smallest, where_equal(x, zero, infinity, x))
        largest = maximum(largest, x)
        poison = poison | (x - x)  # NaN unless x is finite
    return Range(
        first(least_lane(smallest)),
        first(greatest_lane(largest)) if first(lane_sum(poison)) == 0 else INFINITY,
    )


cdef void scan_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t start = chunk * CHUNK, size = min(job.size - start, <Py_ssize_t>CHUNK)
    if job.single:
        job.ranges[chunk] = range_of(<const float*>job.values + start, size)
    else:
        job.ranges[chunk] = range_of(<const double*>job.values + start, size)


cdef inline bint is_float_array(object X) noexcept:
    return (
        cnp.PyArray_CheckExact(X)
        and (cnp.PyArray_TYPE(X) == cnp.NPY_FLOAT64 or cnp.PyArray_TYPE(X) == cnp.NPY_FLOAT32)
        and cnp.PyArray_ISCARRAY_RO(X)
    )


cdef inline bint is_index_array(object X) noexcept:
    if not (cnp.PyArray_CheckExact(X) and cnp.PyArray_ISCARRAY_RO(X)):
        return False
    return cnp.PyArray_ISSIGNED(X) and cnp.PyArray_ITEMSIZE(X) >= 4


cdef Range scan(object X, int threads) except *:
    cdef Range total = Range(INFINITY, 0)
    cdef Job job = Job(cnp.PyArray_DATA(X), cnp.PyArray_SIZE(X), cnp.PyArray_ITEMSIZE(X) == 4, &total)
    if job.size <= CHUNK:
        scan_chunk(&job, 0, 0)
        return total
    cdef vector[Range] ranges
    ranges.resize(ceil_divide(job.size, CHUNK))
    job.ranges = ranges.data()
    with nogil:
        run_tasks(scan_chunk, &job, ranges.size(), threads)
    for found in ranges:
        total = Range(min(total.smallest, found.smallest), max(total.largest, found.largest))
    return total


cpdef bint is_plain(X) noexcept:
    """Whether `X` is a non-empty, C-ordered, native float matrix."""
    return is_float_array(X) and cnp.PyArray_NDIM(X) == 2 and cnp.PyArray_SIZE(X) > 0


def is_small_and_clean(X, Py_ssize_t width, double limit):
    """Whether `X` is plain, within `limit` and too small for threads: the whole check for a quick prediction."""
    return (
        is_plain(X)
        and cnp.PyArray_DIM(X, 1) == width
        and cnp.PyArray_SIZE(X) <= CHUNK
        and scan(X, 1).largest <= limit
    )


cdef inline bint has_ordered_rows(const index* starts, const index* columns, Py_ssize_t n, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t i, at
    cdef bint ordered = starts[0] == 0
    for i in range(n):
        ordered &= starts[i] <= starts[i + 1]
    for i in range(n if ordered else 0):
        if starts[i] < starts[i + 1]:
            ordered &= columns[starts[i]] >= 0 and columns[starts[i + 1] - 1] < d
        for at in range(starts[i] + 1, starts[i + 1]):
            ordered &= columns[at - 1] < columns[at]
    return ordered


def is_plain_csr(values, columns, starts, Py_ssize_t n, Py_ssize_t d):
    """Whether these are the parts of a non-empty float CSR matrix, with sorted, distinct columns in each row."""
    if not (is_float_array(values) and n > 0 and d > 0 and is_index_array(columns) and is_index_array(starts)):
        return False
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(starts)
    if cnp.PyArray_ITEMSIZE(columns) != size or len(starts) != n + 1 or not len(values) == len(columns) == starts[n]:
        return False
    if size == 4:
        return has_ordered_rows(
            <const int32_t*>cnp.PyArray_DATA(starts), <const int32_t*>cnp.PyArray_DATA(columns), n, d
        )
    return has_ordered_rows(<const int64_t*>cnp.PyArray_DATA(starts), <const int64_t*>cnp.PyArray_DATA(columns), n, d)


def magnitudes(X, int threads):
    """The smallest non-zero and the largest |x|. The largest is infinite if any value is not finite."""
    if not is_float_array(X):
        raise TypeError("expected a C-ordered, native float array")
    cdef Range found = scan(X, threads)
    return found.smallest, found.largest
