"""Weighted counts for each group of rows: sums of columns, and occurrences of category codes.

Fixed chunks of rows have their own counts, which are added in order. If the counts are too large to replicate, each
task owns some groups and visits their rows in order. Either way, the result does not depend on the thread count.
"""

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset
from sprylearn._kernels.common.arrays cimport array_data, new_vector
from sprylearn._kernels.common.matrix_view cimport Rows, fetch_row
from sprylearn._kernels.common.sample cimport Sample, count_parts, read_sample, weight_of
from sprylearn._kernels.common.parallel cimport Scratch, Task, allocate, part, reserve, run_tasks
from sprylearn._kernels.common.simd cimport bits_of

cnp.import_array()

ctypedef struct CountJob:
    Sample sample
    double* out
    Py_ssize_t size, width  # of `out`, and of one of its rows
    Py_ssize_t chunk_count, owners
    bint negative
    double threshold
    const int64_t* starts
    Scratch scratch, results


cdef inline double binarize(double x, double threshold) noexcept nogil:
    """Binarize x, unless `threshold` is NaN."""
    return x if threshold != threshold else (1.0 if x > threshold else 0.0)


cdef inline uint64_t get_sign_bits(double x) noexcept nogil:
    return bits_of(x + 0.0)  # adding 0 turns -0 into 0


cdef inline double* get_chunk_counts(const CountJob* job, Py_ssize_t task) noexcept nogil:
    if job.chunk_count == 1:
        return job.out
    return <double*>memset(part(&job.results, task, 0), 0, job.size * sizeof(double))


cdef inline Py_ssize_t get_chunk_start(const CountJob* job, Py_ssize_t chunk) noexcept nogil:
    return chunk * job.sample.X.n // job.chunk_count


cdef inline bint owns_group(const CountJob* job, Py_ssize_t task, int64_t group) noexcept nogil:
    return job.owners == 1 or <uint32_t>group % <uint32_t>job.owners == task


cdef int run_count_job(Task count, CountJob* job, Rows X, out, int threads) except -1:
    cdef Py_ssize_t index, j
    cdef const double* chunk_counts
    job.size, job.scratch, job.results = len(out) * job.width, Scratch(NULL, 0), Scratch(NULL, 0)
    job.out = <double*>array_data(out, cnp.NPY_FLOAT64, job.size)
    job.chunk_count = count_parts(X.view.n * (X.row_size + 10.0), job.size + 1)
    job.owners = min(threads, len(out)) if job.chunk_count == 1 else 1
    reserve(&job.scratch, (X.view.starts == NULL) * X.view.d * sizeof(double))
    reserve(&job.results, (job.chunk_count > 1) * job.size * sizeof(double))
    try:
        allocate(&job.scratch, threads)
        allocate(&job.results, job.chunk_count)
        with nogil:
            run_tasks(count, job, job.chunk_count * job.owners, threads)
        for index in range(job.chunk_count if job.chunk_count > 1 else 0):
            chunk_counts = <const double*>part(&job.results, index, 0)
            for j in range(job.size):
                job.out[j] += chunk_counts[j]
    finally:
        free(job.scratch.memory)
        free(job.results.memory)
    return 0


cdef inline uint64_t add_row(
    double* out, const floating* row, Py_ssize_t d, double weight, double threshold
) noexcept nogil:
    """Add a weighted row to `out`. The result's highest bit is set if a summed value is negative."""
    cdef uint64_t signs = 0
    cdef Py_ssize_t j
    if threshold != threshold:
        for j in range(d):
            out[j] += weight * row[j]
            signs |= get_sign_bits(row[j])
    else:
        for j in range(d):
            out[j] += weight if row[j] > threshold else 0.0
    return signs


cdef void sum_groups(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef CountJob* job = <CountJob*>context
    cdef Sample sample = job.sample
    cdef const double* values = <const double*>sample.X.values
    cdef Py_ssize_t d = sample.X.d, i, j
    cdef double weight, threshold = job.threshold
    cdef uint64_t signs = 0
    cdef double* out
    cdef double* counts = get_chunk_counts(job, task)
    for i in range(get_chunk_start(job, task // job.owners), get_chunk_start(job, task // job.owners + 1)):
        if not owns_group(job, task, sample.codes[i]):
            continue
        weight, out = weight_of(&sample, i), counts + sample.codes[i] * d
        if sample.X.starts != NULL:
            for j in range(sample.X.starts[i], sample.X.starts[i + 1]):
                out[sample.X.columns[j]] += weight * binarize(values[j], threshold)
                signs |= get_sign_bits(binarize(values[j], threshold))
        elif sample.X.single:
            signs |= add_row(out, <const float*>sample.X.values + i * d, d, weight, threshold)
        else:
            signs |= add_row(out, values + i * d, d, weight, threshold)
    if signs >> 63:
        job.negative = True


def add_sums(Rows X not None, weights, codes not None, double threshold, out, int threads):
    """Add each row to its group's row of `out`, and return whether any value was negative.

    Unless `threshold` is NaN, a value counts as 1 above it, or else 0.
    """
    cdef CountJob job
    job.sample, job.threshold = read_sample(X, None, weights, codes), threshold
    job.width, job.negative = X.view.d, False
    run_count_job(sum_groups, &job, X, out, threads)
    return job.negative


cdef void count_groups(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef CountJob* job = <CountJob*>context
    cdef Sample sample = job.sample
    cdef const int64_t* starts = job.starts
    cdef const double* row
    cdef double* out
    cdef double weight
    cdef Py_ssize_t i, j
    cdef double* counts = get_chunk_counts(job, task)
    for i in range(get_chunk_start(job, task // job.owners), get_chunk_start(job, task // job.owners + 1)):
        if not owns_group(job, task, sample.codes[i]):
            continue
        row = fetch_row(&sample.X, i, <double*>part(&job.scratch, thread, 0))
        weight, out = weight_of(&sample, i), counts + sample.codes[i] * job.width
        for j in range(sample.X.d):
            if 0 <= row[j] < starts[j + 1] - starts[j]:
                out[starts[j] + <Py_ssize_t>row[j]] += weight


def add_category_counts(Rows X not None, weights, codes not None, starts, out, int threads):
    """Count code c of dense column j in column starts[j] + c of `out`, unless it is NaN or out of range."""
    cdef CountJob job
    job.sample = read_sample(X, None, weights, codes)
    job.starts = <const int64_t*>array_data(starts, cnp.NPY_INT64, X.view.d + 1)
    job.width = job.starts[X.view.d]
    run_count_job(count_groups, &job, X, out, threads)


def update_max_codes(Rows X not None, weights, double[::1] highest):
    """Raise `highest` to each dense column's maximum. Return the flat index of an invalid category code, or -1."""
    cdef Sample sample = read_sample(X, None, weights, None)
    cdef double[::1] buffer = highest.copy()
    cdef const double* row
    cdef Py_ssize_t i, j
    for i in range(X.view.n):
        if weight_of(&sample, i) > 0:
            row = fetch_row(&sample.X, i, &buffer[0])
            for j in range(X.view.d):
                if 0 <= row[j] < 2.0 ** 53 and row[j] == <int64_t>row[j]:
                    highest[j] = max(highest[j], row[j])
                elif row[j] == row[j]:
                    return i * X.view.d + j
    return -1


def update_ranges(Rows X not None, weights, const int64_t[::1] columns, double[::1] minima, double[::1] maxima):
    """Extend `minima` and `maxima` by the values of the dense `columns`, except NaN and rows of weight 0."""
    cdef Sample sample = read_sample(X, None, weights, None)
    cdef Py_ssize_t row_index, index, count = columns.shape[0]
    cdef double[::1] buffer = new_vector(X.view.d, cnp.NPY_FLOAT64)
    cdef const double* row
    cdef double value
    if X.view.starts != NULL or minima.shape[0] != count or maxima.shape[0] != count:
        raise ValueError("X must be dense, and minima and maxima must have one value for each of columns.")
    for index in range(count):
        if not 0 <= columns[index] < X.view.d:
            raise ValueError(f"columns contains {columns[index]}, but X has {X.view.d} columns.")
    with nogil:
        for row_index in range(X.view.n):
            if weight_of(&sample, row_index) > 0:
                row = fetch_row(&sample.X, row_index, &buffer[0])
                for index in range(count):
                    value = row[columns[index]]
                    if value < minima[index]:
                        minima[index] = value
                    if value > maxima[index]:
                        maxima[index] = value
