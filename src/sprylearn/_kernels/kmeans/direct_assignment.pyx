"""The k-means assignment step without bounds, for sparse rows and for few centers.

Lloyd, "Least squares quantization in PCM" (1982). A sparse row estimates all its distances in one pass over its
nonzeros, and dense rows use the register tile. Only near ties are resolved with exact distances.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free
from sprylearn._kernels.common.arrays cimport new_aligned, new_vector
from sprylearn._kernels.common.matrix_view cimport Metric, MetricView, Rows, RowsView, fetch_row
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, less_bits, lowest_bit, maximum, minimum, splat, store_converted, where_less,
)
from sprylearn._kernels.distance.tile cimport FUSED_SQUARES, pack_point, tile
from sprylearn._kernels.kmeans.center_distances cimport (
    CENTER_BLOCK, NORM_PARTS, compute_center_distance, estimate_squared_distances, fetch_dense_row, load_center,
    transpose_centers,
)

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 256
    TILE_CENTERS = 4

ctypedef struct DirectAssignmentJob:
    MetricView metric
    Py_ssize_t k, padded_count
    const RowsView* source
    double* centers
    double* transposed  # NULL for dense rows
    double max_norm
    const RowsView* rows
    int32_t* labels
    Scratch scratch
    Py_ssize_t panel


cdef void load_one_center(void* context, Py_ssize_t c, int thread) noexcept nogil:
    cdef DirectAssignmentJob* job = <DirectAssignmentJob*>context
    load_center(job.source, c, job.centers + c * (job.source.d + NORM_PARTS), job.transposed != NULL)


cdef void transpose_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef DirectAssignmentJob* job = <DirectAssignmentJob*>context
    cdef Py_ssize_t d = job.source.d
    transpose_centers(
        job.centers, job.k, d, chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, d + 1), job.transposed,
        job.padded_count
    )


cdef int32_t find_nearest_center(const DirectAssignmentJob* job, Py_ssize_t i, double* buffer) noexcept nogil:
    cdef const RowsView* rows = job.rows
    cdef const double* x = fetch_dense_row(rows, i, buffer)
    cdef double cutoff = INFINITY, second_best = INFINITY, best = INFINITY, error, distance
    cdef int32_t c, label = 0
    if job.transposed != NULL:
        error = estimate_squared_distances(rows, i, job.transposed, job.padded_count, job.max_norm, buffer)
        for c in range(job.k):
            second_best = min(second_best, max(cutoff, buffer[c]))
            if buffer[c] < cutoff:
                cutoff, label = buffer[c], c
        cutoff += 2 * error
        if second_best > cutoff:
            return label
    for c in range(job.k):
        if job.transposed == NULL or buffer[c] <= cutoff:
            distance = compute_center_distance(job.metric, rows, i, x, job.centers + c * (rows.d + NORM_PARTS))
            if distance < best:
                best, label = distance, c
    return label


cdef inline void assign_panel(
    const DirectAssignmentJob* job, Py_ssize_t start, double* buffer, double* panel
) noexcept nogil:
    """Label one panel of dense rows, with a row in each lane."""
    cdef Doubles totals[2 * TILE_CENTERS]
    cdef Doubles best[2]
    cdef Doubles second[2]
    cdef Doubles label[2]
    cdef const double* centers[TILE_CENTERS]
    cdef Py_ssize_t c, i, d = job.rows.d
    cdef uint32_t near_tie_mask = 0
    cdef int r, v
    for i in range(2 * DOUBLE_LANES):
        pack_point(fetch_row(job.rows, start + i, buffer), d, panel, i)
    for v in range(2):
        best[v] = second[v] = label[v] = splat(<double>INFINITY)
    for c from 0 <= c < job.k by TILE_CENTERS:
        for r in range(TILE_CENTERS):
            centers[r] = job.centers + min(c + r, job.k - 1) * (d + NORM_PARTS)
            totals[2 * r] = totals[2 * r + 1] = splat(0.0 if c + r < job.k else INFINITY)
        tile(FUSED_SQUARES, TILE_CENTERS, centers, <const double*>panel, d, 0.0, totals)
        for r in range(2 * TILE_CENTERS):
            v = r % 2
            second[v] = minimum(second[v], maximum(best[v], totals[r]))
            label[v] = where_less(totals[r], best[v], splat(<double>(c + r // 2)), label[v])
            best[v] = minimum(best[v], totals[r])
    for v in range(2):
        store_converted(&job.labels[start + v * DOUBLE_LANES], label[v])
        best[v] = best[v] * splat(1 + 1e-14 * (d + 8)) + splat(1e-300)
        near_tie_mask |= less_bits(second[v], best[v]) << (v * DOUBLE_LANES)
    while near_tie_mask:
        i = start + lowest_bit(near_tie_mask)
        job.labels[i] = find_nearest_center(job, i, buffer)
        near_tie_mask &= near_tie_mask - 1


cdef void assign_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef DirectAssignmentJob job = (<DirectAssignmentJob*>context)[0]
    cdef RowsView rows = job.rows[0]
    cdef double* buffer = <double*>part(&job.scratch, thread, 0)
    cdef Py_ssize_t i = chunk * CHUNK_ROWS, stop = min(i + CHUNK_ROWS, rows.n)
    job.rows = &rows
    while job.transposed == NULL and i + 2 * DOUBLE_LANES <= stop:
        assign_panel(&job, i, buffer, <double*>part(&job.scratch, thread, job.panel))
        i += 2 * DOUBLE_LANES
    for i in range(i, stop):
        job.labels[i] = find_nearest_center(<DirectAssignmentJob*>context, i, buffer)


@cython.final
cdef class DirectAssigner:
    """Centers packed for dense or for sparse rows. `assign` is thread-safe."""

    cdef DirectAssignmentJob job
    cdef Py_ssize_t d
    cdef object centers, transposed

    def __init__(self, Rows centers not None, Metric metric not None, bint for_sparse, int threads):
        cdef DirectAssignmentJob* job = &self.job
        cdef Py_ssize_t c, k = centers.view.n, d = centers.view.d
        if k == 0:
            raise ValueError("centers must have at least one row.")
        self.d, self.centers = d, new_vector(k * (d + NORM_PARTS), cnp.NPY_FLOAT64)
        job.metric, job.k, job.padded_count, job.source = metric.view, k, round_up(k, CENTER_BLOCK), &centers.view
        job.centers = <double*>cnp.PyArray_DATA(self.centers)
        if for_sparse:
            self.transposed = new_aligned((d + 1) * job.padded_count, cnp.NPY_FLOAT64)
            job.transposed = <double*>cnp.PyArray_DATA(self.transposed)
        with nogil:
            run_tasks(load_one_center, job, k, threads)
            run_tasks(transpose_chunk, job, ceil_divide(d + 1, CHUNK_ROWS) if for_sparse else 0, threads)
        for c in range(k):
            job.max_norm = max(job.max_norm, job.centers[c * (d + NORM_PARTS) + d])

    def assign(self, Rows rows not None, int threads):
        """Return the index of the nearest center of each row."""
        cdef DirectAssignmentJob job = self.job
        if rows.view.d != self.d or (rows.view.starts == NULL) != (job.transposed == NULL):
            raise ValueError("The rows differ from the cluster centers in column count or in sparsity.")
        labels = new_vector(rows.view.n, cnp.NPY_INT32)
        job.rows, job.labels = &rows.view, <int32_t*>cnp.PyArray_DATA(labels)
        reserve(&job.scratch, (self.d if job.transposed == NULL else job.padded_count) * sizeof(double))
        job.panel = reserve(&job.scratch, (job.transposed == NULL) * 2 * DOUBLE_LANES * self.d * sizeof(double))
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(assign_chunk, &job, ceil_divide(rows.view.n, CHUNK_ROWS), threads)
        free(job.scratch.memory)
        return labels
