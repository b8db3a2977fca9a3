"""Spread labels over a graph.

Zhou, Bousquet, Lal, Weston and Schölkopf, "Learning with local and global consistency" (2004). Scores decay by a
constant factor with each hop from a labeled row. In a sparse graph, rows are therefore updated level by level in
breadth-first order from the labeled rows, and each row has its own exponent, so that no score underflows.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, ldexp
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_matrix, new_vector
from sprylearn._kernels.common.linalg cimport four_dots
from sprylearn._kernels.common.parallel cimport ceil_divide, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, absolute, first, lane_sum, least_lane, load, load_first, minimum, splat, store,
)
from sprylearn._kernels.common.vector_math cimport exponential

cnp.import_array()

cdef enum:
    EXPONENT_STEP = 256  # a row's true scores are its stored ones divided by 2 ** (EXPONENT_STEP * its exponent)
    TASK_ROWS = 64

ctypedef struct SweepJob:
    const int64_t* indptr
    const int64_t* sources
    const double* weights
    const double* seeds
    const int64_t* codes
    Py_ssize_t class_count  # padded to whole vectors
    Py_ssize_t level_start
    Py_ssize_t level_end
    double* scores
    int32_t* exponents
    double* new_scores
    int32_t* new_exponents
    double* changes


cdef inline double scale_by_exponent(double x, int32_t steps) noexcept nogil:
    return x if steps == 0 else 0 if steps > 8 else ldexp(x, -EXPONENT_STEP * max(steps, -3))


cdef void update_rows(void* job, Py_ssize_t task, int thread) noexcept nogil:
    cdef const SweepJob* s = <const SweepJob*>job
    cdef Py_ssize_t i, offset, c, class_count = s.class_count, start = s.level_start + task * TASK_ROWS
    cdef int32_t exponents
    cdef double total, change
    cdef double* row
    cdef Doubles sums, totals, changes
    for i in range(start, min(start + TASK_ROWS, s.level_end)):
        row, exponents = s.new_scores + i * class_count, 0 if s.codes[i] >= 0 else INT32_MAX
        for offset in range(s.indptr[i], s.indptr[i + 1]):
            exponents = min(exponents, s.exponents[s.sources[offset]])
        totals = changes = splat(0.0)
        for c from 0 <= c < class_count by DOUBLE_LANES:
            sums = splat(0.0)
            for offset in range(s.indptr[i], s.indptr[i + 1]):
                sums = sums + load(s.scores + s.sources[offset] * class_count + c) * splat(
                    scale_by_exponent(s.weights[offset], s.exponents[s.sources[offset]] - exponents)
                )
            store(row + c, sums)
        if s.codes[i] >= 0:
            row[s.codes[i]] += s.seeds[i]
        for c from 0 <= c < class_count by DOUBLE_LANES:
            sums = load(s.scores + i * class_count + c) * splat(scale_by_exponent(1, s.exponents[i] - exponents))
            totals, changes = totals + load(row + c), changes + absolute(load(row + c) - sums)
        total, change = first(lane_sum(totals)), first(lane_sum(changes))
        if 0 < total < 2.0 ** -EXPONENT_STEP:
            exponents += 1
            for c in range(class_count):
                row[c] = scale_by_exponent(row[c], -1)
        s.new_exponents[i], s.changes[i] = exponents if total else INT32_MAX, change / total if total else 0


cdef check_graph(
    const int64_t[::1] indptr, const int64_t[::1] sources, const int64_t[::1] codes, Py_ssize_t class_count
):
    cdef Py_ssize_t i, row_count = codes.shape[0]
    cdef bint is_valid = indptr.shape[0] == row_count + 1 and indptr[0] == 0 and indptr[row_count] == sources.shape[0]
    for i in range(row_count if is_valid else 0):
        is_valid &= (indptr[i] <= indptr[i + 1]) & (codes[i] < class_count)
    for i in range(sources.shape[0]):
        is_valid &= <size_t>sources[i] < <size_t>row_count
    if not is_valid:
        raise ValueError(f"The graph must be a CSR matrix of {row_count} rows, with class indices below {class_count}.")


cdef class Waves:
    """The rows that are reachable from a labeled row, renumbered in breadth-first order.

    Row i sums the scores of the rows in row i of a CSR matrix, with those weights, and adds `seeds[i]` to the class
    `codes[i]` unless that is negative. `scores` is padded with columns of zeros.
    """

    cdef readonly object order, scores
    cdef vector[int64_t] indptr, sources, codes, level_ends
    cdef vector[double] weights, seeds, new_scores, changes
    cdef vector[int32_t] exponents, new_exponents

    def __init__(
        self, const int64_t[::1] indptr, const int64_t[::1] sources, const double[::1] weights, const double[::1] seeds,
        const int64_t[::1] codes, Py_ssize_t class_count,
    ):
        cdef Py_ssize_t i, k, offset, kept_count = 0, n = codes.shape[0]
        cdef int64_t[::1] order = new_vector(n, cnp.NPY_INT64)
        cdef vector[int64_t] positions
        check_graph(indptr, sources, codes, class_count)
        if weights.shape[0] != sources.shape[0] or seeds.shape[0] != n:
            raise ValueError("weights must have the length of sources, and seeds that of codes.")
        positions.resize(n, -1)
        n = self.search_breadth_first(indptr, sources, codes, order, positions.data())
        self.indptr.resize(n + 1)
        self.sources.resize(sources.shape[0])
        self.weights.resize(sources.shape[0])
        for k in range(n):
            i = order[k]
            self.seeds.push_back(seeds[i])
            self.codes.push_back(codes[i])
            for offset in range(indptr[i], indptr[i + 1]):
                self.sources[kept_count], self.weights[kept_count] = positions[sources[offset]], weights[offset]
                kept_count += positions[sources[offset]] >= 0
            self.indptr[k + 1] = kept_count
        class_count = round_up(class_count, DOUBLE_LANES)
        self.order, self.scores = order.base[:n], new_matrix(n, class_count, cnp.NPY_FLOAT64)
        self.scores[:] = 0
        self.new_scores.resize(n * class_count)
        self.changes.resize(n)
        self.exponents.resize(n, INT32_MAX)
        self.new_exponents.resize(n)

    cdef Py_ssize_t search_breadth_first(
        self, const int64_t[::1] indptr, const int64_t[::1] sources, const int64_t[::1] codes, int64_t[::1] order,
        int64_t* positions,
    ) except -1:
        cdef Py_ssize_t i, k = 0, offset, n = codes.shape[0], reached = 0
        cdef vector[int64_t] reverse_indptr, reverse_indices
        reverse_indptr.resize(n + 2)
        reverse_indices.resize(sources.shape[0])
        for offset in range(sources.shape[0]):
            reverse_indptr[sources[offset] + 2] += 1
        for i in range(n):
            reverse_indptr[i + 2] += reverse_indptr[i + 1]
        for i in range(n):
            for offset in range(indptr[i], indptr[i + 1]):
                reverse_indices[reverse_indptr[sources[offset] + 1]] = i
                reverse_indptr[sources[offset] + 1] += 1
            if codes[i] >= 0:
                order[reached], positions[i] = i, reached
                reached += 1
        while k < reached:
            self.level_ends.push_back(reached)
            while k < self.level_ends.back():
                for offset in range(reverse_indptr[order[k]], reverse_indptr[order[k] + 1]):
                    if positions[reverse_indices[offset]] < 0:
                        order[reached], positions[reverse_indices[offset]] = reverse_indices[offset], reached
                        reached += 1
                k += 1
        return reached

    def sweep(self, int threads):
        """Update every row once, and return the largest relative change. The order within a level does not matter."""
        cdef double[:, ::1] scores = self.scores
        cdef Py_ssize_t i, level, size, class_count = scores.shape[1]
        cdef double change = 0
        cdef SweepJob s = SweepJob(
            self.indptr.data(), self.sources.data(), self.weights.data(), self.seeds.data(), self.codes.data(),
            class_count, 0, 0, &scores[0, 0], self.exponents.data(), self.new_scores.data(), self.new_exponents.data(),
            self.changes.data(),
        )
        with nogil:
            for level in range(<Py_ssize_t>self.level_ends.size()):
                s.level_start, s.level_end = s.level_end, self.level_ends[level]
                size = s.level_end - s.level_start
                run_tasks(update_rows, &s, ceil_divide(size, TASK_ROWS), threads if size > 1000 else 1)
                memcpy(
                    s.scores + s.level_start * class_count, s.new_scores + s.level_start * class_count,
                    8 * size * class_count
                )
                memcpy(s.exponents + s.level_start, s.new_exponents + s.level_start, 4 * size)
            for i in range(scores.shape[0]):
                change = max(change, s.changes[i])
        return change


ctypedef struct DenseJob:
    double* matrix
    Py_ssize_t column_count
    double gamma
    bint relative
    const double* scores
    Py_ssize_t class_count
    const int64_t* rows
    double* out


cdef void apply_rbf_to_row(void* job, Py_ssize_t i, int thread) noexcept nogil:
    cdef const DenseJob* d = <const DenseJob*>job
    cdef double* row = d.matrix + i * d.column_count
    cdef Py_ssize_t j, vectorized_count = d.column_count - d.column_count % DOUBLE_LANES
    cdef Doubles nearest = splat(<double>(INFINITY if d.relative else 0)), factor = splat(d.gamma)
    cdef double[8] remainder
    if d.relative:
        for j from 0 <= j < vectorized_count by DOUBLE_LANES:
            nearest = minimum(nearest, load(row + j))
        for j in range(vectorized_count, d.column_count):
            nearest = minimum(nearest, splat(row[j]))
        nearest = splat(first(least_lane(nearest)))
    for j from 0 <= j < vectorized_count by DOUBLE_LANES:
        store(row + j, exponential((nearest - load(row + j)) * factor))
    store(
        &remainder[0],
        exponential((nearest - load_first(row + vectorized_count, d.column_count - vectorized_count)) * factor)
    )
    memcpy(row + vectorized_count, remainder, 8 * (d.column_count - vectorized_count))


def gaussian(double[:, ::1] squares, double gamma, bint relative, int threads):
    """Turn squared distances into weights in place. If `relative`, each row's nearest has the weight 1."""
    cdef DenseJob d = DenseJob(&squares[0, 0], squares.shape[1], gamma, relative, NULL, 0, NULL, NULL)
    with nogil:
        run_tasks(apply_rbf_to_row, &d, squares.shape[0], threads)


cdef void multiply_row(void* job, Py_ssize_t i, int thread) noexcept nogil:
    cdef const DenseJob* d = <const DenseJob*>job
    cdef Py_ssize_t c
    cdef double[4] sums
    for c in range(0, d.class_count, 4):
        four_dots(
            d.matrix + d.rows[i] * d.column_count, d.scores + c * d.column_count, d.column_count, d.class_count - c,
            d.column_count, sums
        )
        memcpy(d.out + i * d.class_count + c, sums, 8 * min(4, d.class_count - c))


def blend(
    const double[:, ::1] weights, const int64_t[::1] rows, const double[:, ::1] scores, double[:, ::1] out, int threads
):
    """Write `weights[rows] @ scores.T`, with the same bits for any batch of rows and any number of threads."""
    cdef Py_ssize_t i
    if scores.shape[1] != weights.shape[1] or out.shape[0] != rows.shape[0] or out.shape[1] != scores.shape[0]:
        raise ValueError("The shapes of weights, rows, scores and out do not match.")
    for i in range(rows.shape[0]):
        if not 0 <= rows[i] < weights.shape[0]:
            raise ValueError(f"rows has the index {rows[i]}, but weights has {weights.shape[0]} rows.")
    cdef DenseJob d = DenseJob(
        <double*>&weights[0, 0], weights.shape[1], 0, False, &scores[0, 0], scores.shape[0], &rows[0], &out[0, 0]
    )
    with nogil:
        run_tasks(multiply_row, &d, rows.shape[0], threads)
