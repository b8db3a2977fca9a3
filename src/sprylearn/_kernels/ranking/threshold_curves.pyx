"""Lower a threshold through the sorted scores of the positive and of the negative rows.

Fawcett, "An introduction to ROC analysis" (2006). Sorting the two classes apart needs no labels carried along.
"""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t
from sprylearn._kernels.common.arrays cimport array_data, new_vector

cnp.import_array()

ctypedef struct Side:
    const double* scores  # ascending
    const double* weights  # or NULL
    Py_ssize_t left  # the rows below the threshold
    double above  # the weight of the others


cdef Side read_side(cnp.ndarray scores, weights) except *:
    cdef Py_ssize_t n = cnp.PyArray_SIZE(scores)
    return Side(
        <const double*>array_data(scores, cnp.NPY_FLOAT64, n),
        <const double*>array_data(weights, cnp.NPY_FLOAT64, n), n, 0,
    )


cdef inline double next_score(const Side* side) noexcept nogil:
    return side.scores[side.left - 1] if side.left else -INFINITY


cdef inline void take_if(Side* side, bint taken) noexcept nogil:
    side.left -= taken
    if side.weights == NULL:
        side.above += taken
    elif taken:
        side.above += side.weights[side.left]


cdef inline double lower(Side* positive, Side* negative) noexcept nogil:
    """Pass the rows with the next score, and return it. Which class has it is a coin toss, so that is no branch."""
    cdef double a = next_score(positive), b = next_score(negative)
    cdef double threshold = max(a, b)
    take_if(positive, a >= b)
    take_if(negative, b >= a)
    while next_score(positive) == threshold:
        take_if(positive, True)
    while next_score(negative) == threshold:
        take_if(negative, True)
    return threshold


def separate(const floating[:] values, const uint8_t[::1] chosen):
    """The values with the chosen ones first, in no particular order, and the number of those."""
    cdef Py_ssize_t i, n = values.shape[0], front = 0
    cdef cnp.ndarray out = new_vector(n, cnp.NPY_FLOAT64)
    cdef double* cells = <double*>cnp.PyArray_DATA(out)
    with nogil:
        for i in range(n):
            cells[front] = cells[n - 1 - i + front] = values[i]
            front += chosen[i] != 0
    return out, front


def steps(positives, positive_weights, negatives, negative_weights):
    """Each distinct score from the highest down, with the rows and the weight of each class at or above it."""
    cdef Side positive = read_side(positives, positive_weights), negative = read_side(negatives, negative_weights)
    cdef Py_ssize_t count = 0, n = positive.left + negative.left
    arrays = [new_vector(n, cnp.NPY_FLOAT64) for _ in range(3)] + [new_vector(n, cnp.NPY_INT64)]
    cdef double* thresholds = <double*>cnp.PyArray_DATA(arrays[0])
    cdef double* true_positives = <double*>cnp.PyArray_DATA(arrays[1])
    cdef double* false_positives = <double*>cnp.PyArray_DATA(arrays[2])
    cdef int64_t* rows = <int64_t*>cnp.PyArray_DATA(arrays[3])
    with nogil:
        while positive.left + negative.left:
            thresholds[count] = lower(&positive, &negative)
            true_positives[count], false_positives[count] = positive.above, negative.above
            rows[count] = n - positive.left - negative.left
            count += 1
    return [array[:count] for array in arrays]


def areas(positives, positive_weights, negatives, negative_weights, double positives_above, double negatives_above):
    """For a band of scores: the weight of the pairs in order, with half of the ties, and the positives' precisions."""
    cdef Side positive = read_side(positives, positive_weights), negative = read_side(negatives, negative_weights)
    cdef double pairs = 0, precisions = 0, positive_before, negative_before
    positive.above, negative.above = positives_above, negatives_above
    with nogil:
        while positive.left + negative.left:
            positive_before, negative_before = positive.above, negative.above
            lower(&positive, &negative)
            pairs += (negative.above - negative_before) * (positive.above + positive_before)
            precisions += (positive.above - positive_before) * (positive.above / (positive.above + negative.above))
    return pairs / 2, precisions


def trapezoids(const floating[::1] x, const floating[::1] y):
    """The signed area under a broken line, and whether `x` ever rises and ever falls."""
    cdef Py_ssize_t i, start, n = min(x.shape[0], y.shape[0])
    cdef double area = 0, stretch, step
    cdef bint rises = False, falls = False
    with nogil:
        for start in range(1, n, 1024):  # sums of sums lose few digits
            stretch = 0
            for i in range(start, min(start + 1024, n)):
                step = <double>x[i] - x[i - 1]
                stretch += step * (<double>y[i] + y[i - 1])
                rises, falls = rises | (step > 0), falls | (step < 0)
            area += stretch
    return area / 2, rises, falls
