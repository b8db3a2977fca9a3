from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t
from libcpp.utility cimport pair
from sprylearn._kernels.common.matrix_view cimport MetricView, Rows, RowsView
from sprylearn._kernels.common.simd cimport prefetch

ctypedef pair[double, int64_t] Neighbor  # (reduced distance, row), which is also their order

cdef enum:
    MAX_INSERTION_SORT_K = 128  # up to this k, insertion into a sorted array beats selection from a buffer

# The neighbors found so far for one query: the k nearest, or all within a radius if k is 0.
ctypedef struct Collector:
    double limit  # the largest reduced distance that is accepted
    int64_t limit_row  # at exactly `limit`, only lower row indices are accepted
    Neighbor* items
    Py_ssize_t count
    Py_ssize_t capacity
    Py_ssize_t k
    int64_t excluded
    bint out_of_memory

# The parameters and output buffers that all queries of a search share.
ctypedef struct SearchRequest:
    MetricView metric
    Py_ssize_t d
    Py_ssize_t k
    const double* radii
    int64_t first_excluded  # query q excludes row first_excluded + q; negative if no row is excluded
    double scale  # multiplies the output distances
    void* distances
    bint is_float32
    int64_t* indices
    Collector* collectors  # for radius queries, the final collector of each query
    bint sort_by_distance  # if false, radius results are sorted by row index
    bint overflowed

cdef class Searcher:
    cdef MetricView metric
    cdef Py_ssize_t n
    cdef Py_ssize_t d
    cdef int search(self, const RowsView* queries, SearchRequest* request, int threads) except -1
    cdef SearchRequest create_request(self, Rows queries, int64_t first_excluded, double scale) except *

cdef void compact_or_grow(Collector* collector) noexcept nogil
cdef void write_result(SearchRequest* request, Py_ssize_t query, Collector* collector) noexcept nogil
cdef void merge_collectors(Collector* collector, Collector* other) noexcept nogil


cdef inline Py_ssize_t get_collector_bytes(const SearchRequest* request) noexcept nogil:
    return (request.k if request.k <= MAX_INSERTION_SORT_K else 2 * request.k) * sizeof(Neighbor)


cdef inline Collector create_collector(const SearchRequest* request, Py_ssize_t query, void* memory) noexcept nogil:
    """Create an empty collector in `memory`. Pass it to `write_result` or `merge_collectors`, or it may leak."""
    cdef Collector collector = Collector(
        INFINITY, INT64_MAX, NULL, 0, get_collector_bytes(request) // sizeof(Neighbor), request.k, -1, False,
    )
    if request.k:
        collector.items = <Neighbor*>memory
    else:
        collector.limit = get_radius_limit(request, query)
    if request.first_excluded >= 0:
        collector.excluded = request.first_excluded + query
    return collector


cdef double get_radius_limit(const SearchRequest* request, Py_ssize_t query) noexcept nogil


cdef inline bint can_accept(const Collector* collector, double reduced, int64_t row) noexcept nogil:
    return reduced < collector.limit or (reduced == collector.limit and row < collector.limit_row)


cdef inline void push_neighbor(Collector* collector, double reduced, int64_t row) noexcept nogil:
    """Add `row` to the collector if it is among the nearest so far."""
    cdef Neighbor* items = collector.items
    cdef Py_ssize_t offset, k = collector.k
    if not can_accept(collector, reduced, row) or row == collector.excluded:
        return
    if 0 < k <= MAX_INSERTION_SORT_K:
        offset = min(collector.count, k - 1)
        collector.count = offset + 1
        while offset and items[offset - 1].first > reduced:
            items[offset] = items[offset - 1]
            offset -= 1
        while offset and items[offset - 1].first == reduced and items[offset - 1].second > row:
            items[offset] = items[offset - 1]
            offset -= 1
        items[offset] = Neighbor(reduced, row)
        if collector.count == k:
            collector.limit, collector.limit_row = items[k - 1].first, items[k - 1].second
        return
    if collector.count == collector.capacity:
        compact_or_grow(collector)
        if collector.out_of_memory:
            return
    collector.items[collector.count] = Neighbor(reduced, row)
    collector.count += 1
    if collector.count == k and collector.limit_row == INT64_MAX:
        compact_or_grow(collector)


cdef inline void prefetch_result(const SearchRequest* request, Py_ssize_t query) noexcept nogil:
    """Prefetch the output row of `query`, for searches that process the queries out of order."""
    cdef Py_ssize_t end, offset
    for end in range(2 if request.k else 0):
        offset = query * request.k + end * (request.k - 1)
        prefetch(request.indices + offset)
        prefetch(<const char*>request.distances + offset * (4 if request.is_float32 else 8))
