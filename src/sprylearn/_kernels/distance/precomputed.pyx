"""Select neighbors from precomputed distances: each query is one row of a dense matrix or a sparse graph."""

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from sprylearn._kernels.common.matrix_view cimport MANHATTAN, MetricView, RowsView
from sprylearn._kernels.common.parallel cimport Scratch, allocate, part, reserve, run_tasks
from sprylearn._kernels.distance.neighbor_collector cimport (
    Collector, SearchRequest, Searcher, create_collector, get_collector_bytes, push_neighbor, write_result,
)

ctypedef struct SelectionJob:
    const RowsView* queries
    SearchRequest* request
    Scratch scratch


cdef void select_neighbors(void* context, Py_ssize_t query, int thread) noexcept nogil:
    cdef SelectionJob* job = <SelectionJob*>context
    cdef RowsView rows = job.queries[0]
    cdef Collector collector = create_collector(job.request, query, part(&job.scratch, thread, 0))
    cdef int64_t j
    if rows.starts != NULL:
        for j in range(rows.starts[query], rows.starts[query + 1]):
            push_neighbor(&collector, (<const double*>rows.values)[j], rows.columns[j])
    elif rows.single:
        for j in range(rows.d):
            push_neighbor(&collector, (<const float*>rows.values)[query * rows.d + j], j)
    else:
        for j in range(rows.d):
            push_neighbor(&collector, (<const double*>rows.values)[query * rows.d + j], j)
    write_result(job.request, query, &collector)


@cython.final
cdef class PrecomputedSearcher(Searcher):
    def __init__(self, Py_ssize_t n):
        self.metric, self.n, self.d = MetricView(MANHATTAN, 1), n, n  # a metric with no reduced form

    cdef int search(self, const RowsView* queries, SearchRequest* request, int threads) except -1:
        cdef SelectionJob job = SelectionJob(queries, request, Scratch(NULL, 0))
        reserve(&job.scratch, get_collector_bytes(request))
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(select_neighbors, &job, queries.n, threads)
        free(job.scratch.memory)
        return 0
