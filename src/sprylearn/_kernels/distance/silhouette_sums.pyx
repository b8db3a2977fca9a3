"""Add a block of distances to each sample's per-cluster sums, for Rousseeuw's silhouette (1987).

The samples are sorted into runs that have the same cluster in every labeling. An off-diagonal block is added to the
sums of its columns as well as its rows, so each distance is computed once.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset
from sprylearn._kernels.common.arrays cimport array_data
from sprylearn._kernels.common.parallel cimport ceil_divide, run_tasks
from sprylearn._kernels.distance.exact cimport DensePair, total_of
from sprylearn._kernels.distance.tile cimport ABSOLUTE_DIFFERENCES

cnp.import_array()

cdef enum:
    TASK_ROWS = 32
    TASK_COLUMNS = 512

ctypedef struct SilhouetteJob:
    const double* block
    Py_ssize_t row_start, column_start, row_count, column_count
    const int64_t* run_indices  # by point
    const int64_t* run_ends
    const int64_t* sum_columns  # by run and labeling: a column of the sums
    Py_ssize_t labeling_count
    double* sums  # its row i belongs to point first_row + i
    Py_ssize_t first_row, cluster_count


cdef inline void add_to_cluster_sums(
    const SilhouetteJob* job, Py_ssize_t point, Py_ssize_t run, double total
) noexcept nogil:
    cdef Py_ssize_t labeling
    for labeling in range(job.labeling_count):
        job.sums[
            (point - job.first_row) * job.cluster_count + job.sum_columns[run * job.labeling_count + labeling]
        ] += total


cdef void add_to_rows(void* context, Py_ssize_t band, int thread) noexcept nogil:
    cdef SilhouetteJob job = (<const SilhouetteJob*>context)[0]
    cdef Py_ssize_t i, j, run, size
    cdef double zeros[TASK_COLUMNS]
    memset(zeros, 0, sizeof(zeros))
    for i in range(band * TASK_ROWS, min((band + 1) * TASK_ROWS, job.row_count)):
        j = 0
        while j < job.column_count:
            run = job.run_indices[job.column_start + j]
            size = min(job.run_ends[run] - job.column_start - j, job.column_count - j, <Py_ssize_t>TASK_COLUMNS)
            add_to_cluster_sums(
                &job, job.row_start + i, run,
                total_of(ABSOLUTE_DIFFERENCES, DensePair(job.block + i * job.column_count + j, &zeros[0], size))
            )
            j += size


cdef void add_to_columns(void* context, Py_ssize_t strip, int thread) noexcept nogil:
    cdef SilhouetteJob job = (<const SilhouetteJob*>context)[0]
    cdef double totals[TASK_COLUMNS]
    cdef const double* row
    cdef Py_ssize_t i = 0, j, run, stop, start = strip * TASK_COLUMNS
    cdef Py_ssize_t size = min(job.column_count - start, <Py_ssize_t>TASK_COLUMNS)
    while i < job.row_count:
        run = job.run_indices[job.row_start + i]
        for j in range(size):
            totals[j] = 0
        stop = min(job.run_ends[run] - job.row_start, job.row_count)
        while i + 4 <= stop:
            row = job.block + i * job.column_count + start
            for j in range(size):
                totals[j] += (row[j] + row[job.column_count + j]) + (
                    row[2 * job.column_count + j] + row[3 * job.column_count + j]
                )
            i += 4
        while i < stop:
            for j in range(size):
                totals[j] += job.block[i * job.column_count + start + j]
            i += 1
        for j in range(size):
            add_to_cluster_sums(&job, job.column_start + start + j, run, totals[j])


def add_block(
    block, Py_ssize_t row_start, Py_ssize_t column_start, run_indices, run_ends, sum_columns, sums,
    Py_ssize_t first_row, bint mirrored, int threads,
):
    """Add `block`, whose first entry is the distance between samples `row_start` and `column_start`, to `sums`."""
    cdef Py_ssize_t row_count = block.shape[0], column_count = block.shape[1], cluster_count = sums.shape[1]
    cdef Py_ssize_t points = max(row_start + row_count, column_start + column_count)
    cdef Py_ssize_t rows = (points if mirrored else row_start + row_count) - first_row
    cdef SilhouetteJob job = SilhouetteJob(
        <const double*>array_data(block, cnp.NPY_FLOAT64, 0), row_start, column_start, row_count, column_count,
        <const int64_t*>array_data(run_indices, cnp.NPY_INT64, points),
        <const int64_t*>array_data(run_ends, cnp.NPY_INT64, 0),
        <const int64_t*>array_data(sum_columns, cnp.NPY_INT64, 0), sum_columns.shape[1],
        <double*>array_data(sums, cnp.NPY_FLOAT64, rows * cluster_count), first_row, cluster_count,
    )
    with nogil:
        run_tasks(add_to_rows, &job, ceil_divide(row_count, TASK_ROWS), threads)
        if mirrored:
            run_tasks(add_to_columns, &job, ceil_divide(column_count, TASK_COLUMNS), threads)
