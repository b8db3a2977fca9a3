"""The base class of all neighbor searches, and the collector of one query's result.

A subclass visits rows in any order and pushes their exact reduced distances to a collector. The collector orders
them by (distance, row), so every search algorithm gives the same result, ties included.
"""

cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX
from libc.stdlib cimport free, realloc
from libc.string cimport memset
from libcpp.algorithm cimport nth_element, sort
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_vector
from sprylearn._kernels.distance.exact cimport distance_to_reduced, reduced_to_distance

cnp.import_array()


cdef double get_radius_limit(const SearchRequest* request, Py_ssize_t query) noexcept nogil:
    return distance_to_reduced(request.metric, request.radii[query] / request.scale, request.d)


cdef void compact_or_grow(Collector* collector) noexcept nogil:
    """Keep only the k nearest neighbors in the buffer, or grow the buffer of a radius query."""
    cdef Neighbor* items = collector.items
    cdef Py_ssize_t k = collector.k, capacity = max(4 * collector.capacity, 32)
    if k:
        nth_element(items, items + k - 1, items + collector.count)
        collector.count, collector.limit, collector.limit_row = k, items[k - 1].first, items[k - 1].second
        return
    items = <Neighbor*>realloc(<void*>items, capacity * sizeof(Neighbor))
    if items == NULL:
        collector.out_of_memory, collector.limit = True, -1
    else:
        collector.items, collector.capacity = items, capacity


cdef void merge_collectors(Collector* collector, Collector* other) noexcept nogil:
    """Move the neighbors that `other` found for the same query into `collector`."""
    cdef Py_ssize_t i
    for i in range(other.count):
        push_neighbor(collector, other.items[i].first, other.items[i].second)
    collector.out_of_memory |= other.out_of_memory
    if other.k == 0:
        free(other.items)


cdef inline void write_neighbor(SearchRequest* request, Py_ssize_t offset, double distance, int64_t row) noexcept nogil:
    request.indices[offset] = row
    if not distance <= (FLT_MAX if request.is_float32 else DBL_MAX):
        request.overflowed = True
    elif request.is_float32:
        (<float*>request.distances)[offset] = <float>distance
    else:
        (<double*>request.distances)[offset] = distance


cdef inline double get_output_distance(const SearchRequest* request, double reduced) noexcept nogil:
    return reduced_to_distance(request.metric, reduced, request.d) * request.scale


cdef bint has_lower_row(const Neighbor& a, const Neighbor& b) noexcept nogil:
    return a.second < b.second


cdef void write_result(SearchRequest* request, Py_ssize_t query, Collector* collector) noexcept nogil:
    """Sort the neighbors of `query` and store them in the output buffers of `request`."""
    cdef Neighbor* items = collector.items
    cdef Py_ssize_t i, kept_count = 0, k = request.k
    if k:
        if collector.count < k:  # the remaining distances were NaN
            request.overflowed = True
            return
        if k > MAX_INSERTION_SORT_K:
            compact_or_grow(collector)
            sort(items, items + k)
        for i in range(k):
            write_neighbor(request, query * k + i, get_output_distance(request, items[i].first), items[i].second)
        return
    for i in range(collector.count):
        items[kept_count] = items[i]
        kept_count += get_output_distance(request, items[i].first) <= request.radii[query]
    collector.count = kept_count
    if request.sort_by_distance:
        sort(items, items + kept_count)
    else:
        sort(items, items + kept_count, has_lower_row)
    request.collectors[query] = collector[0]


cdef check_overflow(const SearchRequest* request):
    if request.overflowed:
        name = "float32" if request.is_float32 else "float64"
        raise ValueError(f"Some distances are too large for {name}. Rescale X.")


cdef class Searcher:
    """An index over `n` rows. Queries may run at the same time from several threads."""

    cdef int search(self, const RowsView* queries, SearchRequest* request, int threads) except -1:
        """For each query, create a collector, push the candidate rows and write the result."""
        raise NotImplementedError

    cdef SearchRequest create_request(self, Rows queries, int64_t first_excluded, double scale) except *:
        cdef SearchRequest request
        if queries.view.d != self.d:
            raise ValueError(f"The queries have {queries.view.d} columns, but the index has {self.d}.")
        memset(&request, 0, sizeof(SearchRequest))
        request.metric, request.d, request.first_excluded, request.scale = self.metric, self.d, first_excluded, scale
        return request

    def query_nearest(
        self, Rows queries not None, cnp.ndarray distances not None, cnp.ndarray indices not None,
        int64_t first_excluded, double scale, int threads,
    ):
        """Fill each row of `distances` and `indices` with the nearest neighbors of one query."""
        cdef SearchRequest request = self.create_request(queries, first_excluded, scale)
        request.k = cnp.PyArray_DIM(indices, 1) if cnp.PyArray_NDIM(indices) == 2 else 0
        if not 0 < request.k <= self.n - (first_excluded >= 0):
            raise ValueError(f"Cannot find k={request.k} neighbors among {self.n} rows.")
        cdef Py_ssize_t size = queries.view.n * request.k
        request.is_float32 = cnp.PyArray_TYPE(distances) == cnp.NPY_FLOAT32
        request.distances = array_data(distances, cnp.NPY_FLOAT32 if request.is_float32 else cnp.NPY_FLOAT64, size)
        request.indices = <int64_t*>array_data(indices, cnp.NPY_INT64, size)
        self.search(&queries.view, &request, threads)
        check_overflow(&request)

    def query_radius(
        self, Rows queries not None, radii, bint is_float32, bint sort_by_distance, int64_t first_excluded,
        double scale, int threads,
    ):
        """Return the concatenated distances and indices within each query's radius, and the count for each query."""
        cdef SearchRequest request = self.create_request(queries, first_excluded, scale)
        cdef Py_ssize_t query, i, offset = 0, n = queries.view.n
        cdef vector[Collector] collectors
        collectors.resize(n)
        counts = new_vector(n, cnp.NPY_INT64)
        request.radii = <const double*>array_data(radii, cnp.NPY_FLOAT64, n)
        request.is_float32 = is_float32
        request.sort_by_distance = sort_by_distance
        request.collectors = collectors.data()
        try:
            self.search(&queries.view, &request, threads)
            for query in range(n):
                if collectors[query].out_of_memory:
                    raise MemoryError("The neighbors within radius do not fit in memory. Use a smaller radius.")
                (<int64_t*>cnp.PyArray_DATA(counts))[query] = collectors[query].count
                offset += collectors[query].count
            distances = new_vector(offset, cnp.NPY_FLOAT32 if is_float32 else cnp.NPY_FLOAT64)
            indices = new_vector(offset, cnp.NPY_INT64)
            request.distances, request.indices = cnp.PyArray_DATA(distances), <int64_t*>cnp.PyArray_DATA(indices)
            offset = 0
            for query in range(n):
                for i in range(collectors[query].count):
                    write_neighbor(
                        &request, offset, get_output_distance(&request, collectors[query].items[i].first),
                        collectors[query].items[i].second
                    )
                    offset += 1
        finally:
            for query in range(n):
                free(collectors[query].items)
        check_overflow(&request)
        return distances, indices, counts
