"""Distances and neighbors between sparse rows, through an inverted index.

A reduced distance is the sum of the two rows' norms minus a term for each shared column, and one pass over the
postings of a query's columns gives those terms for all rows (Gustavson, "Two fast algorithms for sparse matrices",
1978). That estimate suffers from cancellation for close rows, which are recomputed with the exact distance.
"""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON, DBL_MAX, FLT_MAX
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memset
from sprylearn._kernels.common.arrays cimport array_data, new_vector
from sprylearn._kernels.common.matrix_view cimport ANGULAR, MANHATTAN, Metric, MetricView, Rows, RowsView
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, run_tasks
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, less_bits, load, splat
from sprylearn._kernels.distance.exact cimport (
    SparsePair, compute_distance, compute_reduced_distance, is_well_scaled, reduced_to_distance,
)
from sprylearn._kernels.distance.neighbor_collector cimport (
    Collector, SearchRequest, Searcher, can_accept, create_collector, get_collector_bytes, push_neighbor, write_result,
)

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 8

ctypedef struct IndexView:
    MetricView metric
    RowsView rows
    RowsView columns  # the transpose
    const double* norms
    double max_norm
    Py_ssize_t max_nonzeros

ctypedef struct SparseDistanceJob:
    const IndexView* index
    const RowsView* queries
    SearchRequest* request  # for a search
    void* out  # for a matrix
    bint is_float32
    bint overflowed
    Scratch scratch
    Py_ssize_t neighbors


cdef double compute_row_norm(MetricView metric, const RowsView* rows, Py_ssize_t i) noexcept nogil:
    """Return the contribution of row `i` to its reduced distance from a row with no shared column."""
    cdef const double* values = <const double*>rows.values
    cdef double total = 0
    cdef int64_t offset
    for offset in range(rows.starts[i], rows.starts[i + 1]):
        total += fabs(values[offset]) if metric.kind == MANHATTAN else values[offset] * values[offset]
    return 0.5 * (total > 0) if metric.kind == ANGULAR else total


cdef double estimate_distances(const SparseDistanceJob* job, Py_ssize_t query, double* out) noexcept nogil:
    """Estimate a query's reduced distance from every row, and return the query's norm."""
    cdef const IndexView* index = job.index
    cdef const RowsView* columns = &index.columns
    cdef const double* values = <const double*>columns.values
    cdef const double* norms = index.norms
    cdef double x, norm = compute_row_norm(index.metric, job.queries, query)
    cdef int64_t offset, posting
    cdef Py_ssize_t j, column, n = index.rows.n
    memset(out, 0, n * sizeof(double))
    for offset in range(job.queries.starts[query], job.queries.starts[query + 1]):
        column, x = job.queries.columns[offset], (<const double*>job.queries.values)[offset]
        if index.metric.kind == MANHATTAN:
            for posting in range(columns.starts[column], columns.starts[column + 1]):
                out[columns.columns[posting]] += (fabs(x) + fabs(values[posting])) - fabs(x - values[posting])
        else:
            x *= 1 if index.metric.kind == ANGULAR else 2
            for posting in range(columns.starts[column], columns.starts[column + 1]):
                out[columns.columns[posting]] += x * values[posting]
    if index.metric.kind != ANGULAR:
        for j in range(n):
            out[j] = (norm + norms[j]) - out[j]
    elif norm > 0:
        for j in range(n):
            out[j] = min(1 - out[j], 2.0)
    else:
        for j in range(n):
            out[j] = 2 * norms[j]
    return norm


cdef inline Py_ssize_t count_nonzeros(const RowsView* rows, Py_ssize_t i) noexcept nogil:
    return rows.starts[i + 1] - rows.starts[i]


cdef inline double get_error_bound(Py_ssize_t terms) noexcept nogil:
    """Return a bound on the error of an estimate, relative to the sum of the two norms."""
    return 2 * (terms + 8) * DBL_EPSILON


cdef void fill_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef SparseDistanceJob* job = <SparseDistanceJob*>context
    cdef const IndexView* index = job.index
    cdef double* estimates
    cdef double norm, distance, cancellation_threshold
    cdef Py_ssize_t i, j, n = index.rows.n, d = index.rows.d
    for i in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, job.queries.n)):
        estimates = <double*>part(&job.scratch, thread, 0) if job.is_float32 else <double*>job.out + i * n
        norm = estimate_distances(job, i, estimates)
        for j in range(n):
            cancellation_threshold = (
                1e10 * get_error_bound(count_nonzeros(job.queries, i) + count_nonzeros(&index.rows, j))
                * (norm + index.norms[j])
            )
            if estimates[j] > cancellation_threshold and is_well_scaled(estimates[j]):
                distance = reduced_to_distance(index.metric, estimates[j], d)
            else:
                distance = compute_distance(index.metric, SparsePair(job.queries, i, &index.rows, j), d)
            if not distance <= (FLT_MAX if job.is_float32 else DBL_MAX):
                job.overflowed = True
            elif job.is_float32:
                (<float*>job.out)[i * n + j] = <float>distance
            else:
                estimates[j] = distance


cdef void search_row(SparseDistanceJob* job, Py_ssize_t query, int thread) noexcept nogil:
    cdef const IndexView* index = job.index
    cdef double* estimates = <double*>part(&job.scratch, thread, 0)
    cdef Collector collector = create_collector(job.request, query, part(&job.scratch, thread, job.neighbors))
    cdef double norm = estimate_distances(job, query, estimates), reduced, lower_bound
    cdef double relative_error = get_error_bound(count_nonzeros(job.queries, query) + index.max_nonzeros)
    cdef double margin = relative_error * (norm + index.max_norm)
    cdef Py_ssize_t start, j, n = index.rows.n
    for j in range(n, n + DOUBLE_LANES):
        estimates[j] = INFINITY
    for start from 0 <= start < n by DOUBLE_LANES:
        if less_bits(splat(collector.limit + margin), load(estimates + start)) == (1u << DOUBLE_LANES) - 1:
            continue
        for j in range(start, min(start + DOUBLE_LANES, n)):
            if index.metric.kind == ANGULAR and estimates[j] == 1:  # no shared column, as for most texts
                reduced = 1
            else:
                lower_bound = estimates[j] - relative_error * (norm + index.norms[j])
                if not can_accept(&collector, lower_bound if lower_bound > 0 else 0, j):
                    continue
                reduced = compute_reduced_distance(index.metric, SparsePair(job.queries, query, &index.rows, j))
            push_neighbor(&collector, reduced, j)
    write_result(job.request, query, &collector)


cdef void search_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Py_ssize_t query
    for query in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, (<SparseDistanceJob*>context).queries.n)):
        search_row(<SparseDistanceJob*>context, query, thread)


@cython.final
cdef class InvertedIndex(Searcher):
    """Sparse rows and their transpose, for Euclidean, Manhattan and cosine distances."""

    cdef IndexView index
    cdef tuple owners

    def __init__(self, Rows rows not None, Rows columns not None, Metric metric not None):
        owner = new_vector(rows.view.n, cnp.NPY_FLOAT64)
        cdef double* norms = <double*>cnp.PyArray_DATA(owner)
        cdef Py_ssize_t i
        self.metric, self.n, self.d, self.owners = metric.view, rows.view.n, rows.view.d, (rows, columns, owner)
        self.index = IndexView(metric.view, rows.view, columns.view, norms, 0, 0)
        for i in range(self.n):
            norms[i] = compute_row_norm(metric.view, &rows.view, i)
            self.index.max_norm = max(self.index.max_norm, norms[i])
            self.index.max_nonzeros = max(self.index.max_nonzeros, count_nonzeros(&rows.view, i))

    cdef int search(self, const RowsView* queries, SearchRequest* request, int threads) except -1:
        cdef SparseDistanceJob job = SparseDistanceJob(
            &self.index, queries, request, NULL, False, False, Scratch(NULL, 0), 0
        )
        reserve(&job.scratch, (self.n + DOUBLE_LANES) * sizeof(double))
        job.neighbors = reserve(&job.scratch, get_collector_bytes(request))
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(search_chunk, &job, ceil_divide(queries.n, CHUNK_ROWS), threads)
        free(job.scratch.memory)
        return 0

    def fill_distances(self, Rows queries not None, cnp.ndarray out not None, int threads):
        """Write the distance from each query to every row to `out`, and return False if any overflows its dtype."""
        cdef bint is_float32 = cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT32
        cdef void* values = array_data(out, cnp.NPY_FLOAT32 if is_float32 else cnp.NPY_FLOAT64, queries.view.n * self.n)
        cdef SparseDistanceJob job = SparseDistanceJob(
            &self.index, &queries.view, NULL, values, is_float32, False, Scratch(NULL, 0), 0
        )
        if queries.view.d != self.d:
            raise TypeError("queries must have as many columns as the index.")
        reserve(&job.scratch, self.n * sizeof(double) * is_float32)
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(fill_chunk, &job, ceil_divide(queries.view.n, CHUNK_ROWS), threads)
        free(job.scratch.memory)
        return not job.overflowed
