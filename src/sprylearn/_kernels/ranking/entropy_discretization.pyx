"""Cut a sorted column where the classes on the two sides have the least entropy.

Fayyad and Irani, "Multi-interval discretization of continuous-valued attributes for classification learning" (1993).
They prove that the best cut never lies between two values that have one and the same class.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, log2
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_vector

cnp.import_array()


cdef int check_codes(const int64_t[::1] codes, Py_ssize_t row_count, Py_ssize_t class_count) except -1:
    cdef Py_ssize_t i
    cdef bint is_valid = codes.shape[0] == row_count
    for i in range(codes.shape[0]):
        is_valid &= (codes[i] >= 0) & (codes[i] < class_count)
    if not is_valid:
        raise ValueError(f"codes must be {row_count} class indices below {class_count}.")
    return 0


def encode_runs(const double[::1] values, const int64_t[::1] codes, weights, Py_ssize_t n_classes):
    """Run-length encode sorted rows. Return each run's class and weight, and whether a cut point may follow it."""
    cdef Py_ssize_t i = 0, first, run, count = 0, n = values.shape[0]
    check_codes(codes, n, n_classes)
    cdef const double* w = <const double*>array_data(weights, cnp.NPY_FLOAT64, n)
    arrays = new_vector(n, cnp.NPY_INT64), new_vector(n, cnp.NPY_FLOAT64), new_vector(n, cnp.NPY_UINT8)
    cdef int64_t* run_codes = <int64_t*>cnp.PyArray_DATA(arrays[0])
    cdef double* run_weights = <double*>cnp.PyArray_DATA(arrays[1])
    cdef uint8_t* may_cut = <uint8_t*>cnp.PyArray_DATA(arrays[2])
    cdef vector[Py_ssize_t] latest_run = vector[Py_ssize_t](n_classes, -1)
    cdef bint was_pure = False, is_pure
    with nogil:
        while i < n:
            first = count
            while count == first or (i < n and values[i] == values[i - 1]):
                run = latest_run[codes[i]]
                if run < first:
                    run = latest_run[codes[i]] = count
                    run_codes[run], run_weights[run], may_cut[run] = codes[i], 0, False
                    count += 1
                run_weights[run] += 1 if w == NULL else w[i]
                i += 1
            is_pure = count == first + 1
            if is_pure and was_pure and run_codes[first - 1] == run_codes[first]:
                count -= 1
                run_weights[first - 1] += run_weights[first]
                latest_run[run_codes[first]] = first - 1
            may_cut[count - 1], was_pure = True, is_pure
    return [array[:count] for array in arrays]


cdef inline double x_log2_x(double weight) noexcept nogil:
    return weight * log2(weight) if weight > 0 else 0


def find_best_cut(
    const int64_t[::1] codes, const double[::1] run_weights, const uint8_t[::1] may_cut, const double[::1] totals
):
    """The number of runs before the first best cut, or 0 if there is none. `totals` is each class's weight."""
    cdef Py_ssize_t i, code, best = 0
    cdef vector[double] left = vector[double](totals.shape[0]), terms = vector[double](totals.shape[0])
    cdef double total = 0, left_total = 0, within = 0, min_entropy = INFINITY, term, entropy, tolerance
    check_codes(codes, run_weights.shape[0], totals.shape[0])
    if may_cut.shape[0] != run_weights.shape[0]:
        raise ValueError(f"may_cut has {may_cut.shape[0]} items for {run_weights.shape[0]} runs.")
    with nogil:
        for code in range(totals.shape[0]):
            terms[code] = x_log2_x(totals[code])
            total += totals[code]
            within += terms[code]
        tolerance = 1e-11 * total  # equal cuts differ by rounding
        for i in range(codes.shape[0] - 1):
            code = codes[i]
            left[code] += run_weights[i]
            left_total += run_weights[i]
            term = x_log2_x(left[code]) + x_log2_x(totals[code] - left[code])
            within += term - terms[code]
            terms[code] = term
            if may_cut[i]:
                entropy = x_log2_x(left_total) + x_log2_x(total - left_total) - within
                if entropy < min_entropy - tolerance:
                    min_entropy, best = entropy, i + 1
    return best
