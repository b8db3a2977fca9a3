"""Exact neighbor search on a kd-tree (see `nodes.pxd` for the layout and the paper).

`search_tree` is the core loop: a depth-first branch-and-bound search that visits the nearest child first and prunes
boxes farther than the k-th nearest point so far.

A point within the bound becomes a candidate with a 32-bit key: the leading bits of its distance, then its index in
the candidate list. The lowest keys are kept sorted without branches, in place of a heap, and give the bound. Only
the final candidates are pushed to the collector. Queries are sorted by their nearest leaf, for cache locality.
"""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t
from libc.stdlib cimport free
from libcpp.vector cimport vector
from sprylearn._kernels.common.matrix_view cimport (
    CHEBYSHEV, MANHATTAN, MINKOWSKI, Metric, RowsView, fetch_row, prefetch_row,
)
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, FLOAT_LANES, Doubles, bits_of, from_bits, less_bits, load, lowest_bit, splat, store,
)
from sprylearn._kernels.distance.exact cimport STRIPES, DensePair, compute_reduced_distance
from sprylearn._kernels.distance.neighbor_collector cimport (
    Collector, SearchRequest, Searcher, can_accept, create_collector, get_collector_bytes, prefetch_result,
    push_neighbor, write_result,
)
from sprylearn._kernels.distance.tile cimport ABSOLUTE_DIFFERENCES, MAX_DIFFERENCE, SQUARES, Operation
from sprylearn._kernels.distance.top_k cimport MAX_TOP_K, clear_top_k, insert_top_k
from sprylearn._kernels.kdtree.nodes cimport (
    FANOUT_VECTORS, FINISHED, LEAF_SIZE, LEAF_VECTORS, StackFrame, Traversal, TreeView, compute_box_distances,
    compute_leaf_distances, get_leaf_size, get_leaf_start, init_frame, pop_nearest, pop_next_child, push_node,
    start_traversal, view_tree,
)

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 256
    INTERLEAVED_QUERIES = 32
    PREFETCH_DISTANCE = 4
    REGISTER_TOP_K = 16  # a top-k list of this size fits in vector registers

ctypedef struct Candidate:
    double distance
    int64_t position

ctypedef struct QueryJob:
    TreeView tree
    Operation operation
    bint has_exact_leaves  # leaf distances equal the exact ones, so they are not recomputed
    const RowsView* queries
    SearchRequest* request
    Py_ssize_t chunk
    int32_t* nearest_leaves  # each query's nearest leaf
    int32_t* order  # or NULL
    int64_t* visits  # for each chunk
    Py_ssize_t top_k_size  # 0 if points are pushed directly to the collector
    int32_t index_mask
    Scratch scratch
    Py_ssize_t x_buffer, y_buffer, frames, top_k, candidates, neighbors

ctypedef struct QueryState:
    const QueryJob* job
    const double* x
    double* y_buffer
    Collector collector
    double bound  # pruning bound, as a reduced distance of `job.operation`
    int32_t* top_k
    Candidate* candidates
    int32_t candidate_count


cdef inline double add_rounding_margin(const QueryJob* job, double bound) noexcept nogil:
    """Enlarge `bound` to cover a summation order that differs from that of the exact distance."""
    return bound if job.has_exact_leaves else bound * (1 + 1e-15 * (job.tree.d + 64))


cdef inline double get_collector_bound(const QueryState* state) noexcept nogil:
    """Convert the collector's limit to a bound on the distance that the tree computes.

    A Minkowski distance is at least the Euclidean one for p <= 2, and at least the Chebyshev one for every p.
    """
    cdef double limit = state.collector.limit
    cdef bint squared = state.job.request.metric.kind == MINKOWSKI and state.job.operation == SQUARES
    return add_rounding_margin(state.job, limit * limit if squared else limit)


cdef double compute_exact_distance(const QueryState* state, Py_ssize_t position) noexcept nogil:
    cdef const TreeView* tree = &state.job.tree
    cdef Py_ssize_t j, offset
    for j in range(tree.d):
        offset = j * tree.stride + position
        state.y_buffer[j] = (
            (<const float*>tree.columns)[offset] if tree.is_float32 else (<const double*>tree.columns)[offset]
        )
    return compute_reduced_distance(state.job.request.metric, DensePair(state.x, state.y_buffer, tree.d))


cdef inline void collect_point(QueryState* state, double distance, Py_ssize_t position) noexcept nogil:
    push_neighbor(
        &state.collector, distance if state.job.has_exact_leaves else compute_exact_distance(state, position),
        state.job.tree.rows[position]
    )


cdef inline int32_t make_key(double distance, int32_t index, int32_t index_mask) noexcept nogil:
    """Pack the leading bits of `distance`, which sort as the distance does, with the candidate's `index`."""
    return (<int32_t>(bits_of(distance) >> 32) & ~index_mask) | index


cdef inline double key_to_bound(const QueryJob* job, int32_t key) noexcept nogil:
    """Return an upper bound on the distance that `key` encodes."""
    return (
        INFINITY
        if key == INT32_MAX else add_rounding_margin(job, from_bits(<int64_t>((key | job.index_mask) + 1) << 32))
    )


cdef void flush_candidates(QueryState* state) noexcept nogil:
    """Push the candidates that can be among the k nearest to the collector, and empty the list."""
    cdef const QueryJob* job = state.job
    cdef Py_ssize_t required_count = job.request.k + (state.collector.excluded >= 0), i
    cdef Candidate* entry
    for i in range(min(required_count, <Py_ssize_t>state.candidate_count)):
        entry = state.candidates + (state.top_k[i] & job.index_mask)
        collect_point(state, entry.distance, entry.position)
    if state.candidate_count > required_count:
        if from_bits(<int64_t>(state.top_k[required_count] & ~job.index_mask) << 32) <= state.bound:  # a near tie
            for i in range(state.candidate_count):
                entry = state.candidates + i
                if (
                    entry.distance <= state.bound
                    and make_key(entry.distance, i, job.index_mask) >= state.top_k[required_count]
                ):
                    collect_point(state, entry.distance, entry.position)
    state.candidate_count = 0
    state.bound = min(state.bound, get_collector_bound(state))


cdef void collect_duplicates(QueryState* state, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
    """Collect a leaf of duplicates. They are sorted by row index, so the first rejection ends the scan."""
    cdef double distance = compute_exact_distance(state, start)
    cdef const int32_t* rows = state.job.tree.rows
    cdef Py_ssize_t position
    for position in range(start, start + size):
        if not can_accept(&state.collector, distance, rows[position]):
            break
        push_neighbor(&state.collector, distance, rows[position])
    state.bound = min(state.bound, get_collector_bound(state))


cdef void collect_leaf_points(
    QueryState* state, const double* distances, Py_ssize_t start, uint32_t candidate_mask
) noexcept nogil:
    """Push the points in `candidate_mask` to the collector without ranking them first."""
    while candidate_mask:
        if distances[lowest_bit(candidate_mask)] <= state.bound:
            collect_point(state, distances[lowest_bit(candidate_mask)], start + lowest_bit(candidate_mask))
            state.bound = min(state.bound, get_collector_bound(state))
        candidate_mask &= candidate_mask - 1


cdef inline void insert_candidates(
    QueryState* state, int32_t* top_k, Py_ssize_t size, const double* distances, Py_ssize_t start,
    uint32_t candidate_mask
) noexcept nogil:
    cdef int32_t index = state.candidate_count, index_mask = state.job.index_mask
    cdef Candidate* candidates = state.candidates
    cdef double distance
    while candidate_mask:
        distance = distances[lowest_bit(candidate_mask)]
        candidates[index] = Candidate(distance, start + lowest_bit(candidate_mask))
        insert_top_k(top_k, size, make_key(distance, index, index_mask))
        index += 1
        candidate_mask &= candidate_mask - 1
    state.candidate_count = index


cdef void add_candidates(
    QueryState* state, const double* distances, Py_ssize_t start, uint32_t candidate_mask
) noexcept nogil:
    """Add the points of a leaf that are set in `candidate_mask`, and tighten the bound."""
    cdef const QueryJob* job = state.job
    cdef int32_t local_top_k[REGISTER_TOP_K]  # a local copy, which the compiler keeps in registers
    cdef Py_ssize_t i
    if job.top_k_size == 0:
        collect_leaf_points(state, distances, start, candidate_mask)
        return
    if state.candidate_count + LEAF_SIZE > job.index_mask:
        flush_candidates(state)
        clear_top_k(state.top_k, job.top_k_size)
    if job.top_k_size == REGISTER_TOP_K:
        for i from 0 <= i < REGISTER_TOP_K by FLOAT_LANES:
            store(&local_top_k[i], load(state.top_k + i))
        insert_candidates(state, local_top_k, REGISTER_TOP_K, distances, start, candidate_mask)
        for i from 0 <= i < REGISTER_TOP_K by FLOAT_LANES:
            store(state.top_k + i, load(&local_top_k[i]))
    else:
        insert_candidates(state, state.top_k, job.top_k_size, distances, start, candidate_mask)
    # The excluded row may be among the keys, in which case the bound is the (k + 1)-th key.
    cdef int32_t kth_key = state.top_k[job.request.k - (state.collector.excluded < 0)]
    state.bound = min(state.bound, key_to_bound(job, kth_key))


cdef inline Py_ssize_t search_tree(
    Operation operation, QueryState* state, const floating* columns, void* frames
) noexcept nogil:
    """Run the branch-and-bound search for one query, and return the number of nodes and leaves visited."""
    cdef TreeView tree = state.job.tree
    cdef Doubles box_distances[FANOUT_VECTORS]
    cdef Doubles point_distances[LEAF_VECTORS]
    cdef double distances[LEAF_SIZE]
    cdef const double* x = state.x
    cdef Traversal traversal
    cdef int64_t child = start_traversal(&traversal, frames)
    cdef Py_ssize_t visits = 0
    cdef uint32_t pruned_mask
    cdef int v
    while child != FINISHED:
        visits += 1
        if child >= 0:  # an internal node
            compute_box_distances(operation, <const floating*>tree.boxes, tree.d, child, x, x, box_distances)
            push_node(&traversal, child, box_distances)
        elif get_leaf_size(child) > LEAF_SIZE:
            collect_duplicates(state, get_leaf_start(child), get_leaf_size(child))
        else:
            compute_leaf_distances(operation, columns, tree.stride, tree.d, get_leaf_start(child), x, point_distances)
            pruned_mask = <uint32_t>-(<int64_t>1 << get_leaf_size(child))  # the lanes past the end of the leaf
            for v in range(LEAF_VECTORS):
                pruned_mask |= less_bits(splat(state.bound), point_distances[v]) << (v * DOUBLE_LANES)
                store(&distances[v * DOUBLE_LANES], point_distances[v])
            if ~pruned_mask:
                add_candidates(state, distances, get_leaf_start(child), ~pruned_mask)
        child = pop_next_child(&traversal, tree.children, state.bound)
    return visits


cdef inline Py_ssize_t search_by_metric(QueryState* state, const floating* columns, void* frames) noexcept nogil:
    if state.job.operation == SQUARES:
        return search_tree(SQUARES, state, columns, frames)
    if state.job.operation == ABSOLUTE_DIFFERENCES:
        return search_tree(ABSOLUTE_DIFFERENCES, state, columns, frames)
    return search_tree(MAX_DIFFERENCE, state, columns, frames)


cdef void search_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef const QueryJob* job = <const QueryJob*>context
    cdef void* frames = part(&job.scratch, thread, job.frames)
    cdef Py_ssize_t offset, query, visits = 0, stop = min((chunk + 1) * job.chunk, job.queries.n)
    cdef QueryState state
    state.job, state.candidate_count = job, 0
    state.y_buffer = <double*>part(&job.scratch, thread, job.y_buffer)
    state.top_k = <int32_t*>part(&job.scratch, thread, job.top_k)
    state.candidates = <Candidate*>part(&job.scratch, thread, job.candidates)
    for offset in range(chunk * job.chunk, stop):
        query = offset
        if job.order != NULL:
            query = job.order[offset]
            if offset + PREFETCH_DISTANCE < stop:
                prefetch_row(job.queries, job.order[offset + PREFETCH_DISTANCE])
                prefetch_result(job.request, job.order[offset + PREFETCH_DISTANCE])
        state.x = fetch_row(job.queries, query, <double*>part(&job.scratch, thread, job.x_buffer))
        state.collector = create_collector(job.request, query, part(&job.scratch, thread, job.neighbors))
        state.bound = get_collector_bound(&state)
        clear_top_k(state.top_k, job.top_k_size)
        if job.tree.is_float32:
            visits += search_by_metric(&state, <const float*>job.tree.columns, frames)
        else:
            visits += search_by_metric(&state, <const double*>job.tree.columns, frames)
        flush_candidates(&state)
        write_result(job.request, query, &state.collector)
    if job.visits != NULL:
        job.visits[chunk] = visits


cdef inline void find_nearest_leaves(
    const QueryJob* job, const floating* boxes, Py_ssize_t start, Py_ssize_t count, double* buffer
) noexcept nogil:
    """Descend greedily to a leaf for several queries, interleaved so that their cache misses overlap."""
    cdef int64_t children[INTERLEAVED_QUERIES]
    cdef Doubles box_distances[FANOUT_VECTORS]
    cdef StackFrame frame
    cdef const double* x
    cdef Py_ssize_t q
    for q in range(count):
        children[q] = 0
    for _ in range(job.tree.depth):
        for q in range(count):
            if children[q] >= 0:
                x = fetch_row(job.queries, start + q, buffer)
                compute_box_distances(ABSOLUTE_DIFFERENCES, boxes, job.tree.d, children[q], x, x, box_distances)
                init_frame(&frame, children[q], box_distances)
                children[q] = job.tree.children[pop_nearest(&frame, INFINITY)]
    for q in range(count):
        job.nearest_leaves[start + q] = get_leaf_start(children[q])


cdef void find_chunk_leaves(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef const QueryJob* job = <const QueryJob*>context
    cdef double* buffer = <double*>part(&job.scratch, thread, job.x_buffer)
    cdef Py_ssize_t start, count, stop = min((chunk + 1) * CHUNK_ROWS, job.queries.n)
    for start from chunk * CHUNK_ROWS <= start < stop by INTERLEAVED_QUERIES:
        count = min(stop - start, <Py_ssize_t>INTERLEAVED_QUERIES)
        if job.tree.is_float32:
            find_nearest_leaves(job, <const float*>job.tree.boxes, start, count, buffer)
        else:
            find_nearest_leaves(job, <const double*>job.tree.boxes, start, count, buffer)


cdef void sort_queries_by_leaf(QueryJob* job, int32_t* counts, Py_ssize_t bucket_count, int shift) noexcept nogil:
    """Fill `job.order` by a counting sort on the leading bits of each query's leaf position."""
    cdef Py_ssize_t i
    for i in range(job.queries.n):
        counts[(job.nearest_leaves[i] >> shift) + 1] += 1
    for i in range(bucket_count):
        counts[i + 1] += counts[i]
    for i in range(job.queries.n):
        job.order[counts[job.nearest_leaves[i] >> shift]] = i
        counts[job.nearest_leaves[i] >> shift] += 1


@cython.final
cdef class TreeSearcher(Searcher):
    """Searches the result of `construct.build_tree` under a Minkowski metric or one of its special cases."""

    cdef TreeView tree
    cdef tuple owner
    cdef readonly double mean_visits  # nodes and leaves per query, in the last search of several queries

    def __init__(self, tuple tree not None, Metric metric not None):
        self.owner, self.tree, self.metric = tree, view_tree(tree), metric.view
        self.n, self.d = self.tree.n, self.tree.d

    cdef int search(self, const RowsView* queries, SearchRequest* request, int threads) except -1:
        cdef QueryJob job
        cdef vector[int32_t] sort_buffer
        cdef vector[int64_t] visits
        cdef Py_ssize_t n = queries.n, bucket_count = 0
        cdef int shift = 4
        job.tree, job.queries, job.request = self.tree, queries, request
        job.order = NULL
        job.visits = NULL
        job.chunk = min(ceil_divide(n, 4 * threads), <Py_ssize_t>CHUNK_ROWS)
        job.has_exact_leaves = self.metric.kind == CHEBYSHEV or (self.d < STRIPES and self.metric.kind != MINKOWSKI)
        job.operation = ABSOLUTE_DIFFERENCES if self.metric.kind == MANHATTAN else SQUARES
        if self.metric.kind == CHEBYSHEV or (self.metric.kind == MINKOWSKI and self.metric.p > 2):
            job.operation = MAX_DIFFERENCE
        job.top_k_size, job.index_mask = 0, 255
        if 0 < request.k <= MAX_TOP_K // 4 and self.metric.kind != MINKOWSKI:
            job.top_k_size = round_up(request.k + 1 + (request.first_excluded >= 0), REGISTER_TOP_K)
            while job.index_mask < 5 * job.top_k_size:
                job.index_mask = 2 * job.index_mask + 1
        if n > 1:
            visits.resize(ceil_divide(n, job.chunk))
            job.visits = visits.data()
        if 2 * CHUNK_ROWS <= n <= INT32_MAX and self.tree.depth > 2:
            while self.n >> shift > n:
                shift += 1
            bucket_count = (self.n >> shift) + 1
            sort_buffer.resize(2 * n + bucket_count + 1)
            job.nearest_leaves, job.order = sort_buffer.data(), sort_buffer.data() + n

        job.scratch = Scratch(NULL, 0)
        job.x_buffer = reserve(&job.scratch, self.d * sizeof(double))
        job.y_buffer = reserve(&job.scratch, self.d * sizeof(double))
        job.frames = reserve(&job.scratch, (self.tree.depth + 1) * sizeof(StackFrame))
        job.top_k = reserve(&job.scratch, job.top_k_size * sizeof(int32_t))
        job.candidates = reserve(&job.scratch, (job.index_mask + 1) * sizeof(Candidate))
        job.neighbors = reserve(&job.scratch, get_collector_bytes(request))
        allocate(&job.scratch, threads)
        with nogil:
            if bucket_count:
                run_tasks(find_chunk_leaves, &job, ceil_divide(n, CHUNK_ROWS), threads)
                sort_queries_by_leaf(&job, job.order + n, bucket_count, shift)
            run_tasks(search_chunk, &job, ceil_divide(n, job.chunk), threads)
        free(job.scratch.memory)
        cdef double total = 0
        for count in visits:
            total += count
        if n > 1:
            self.mean_visits = total / n
        return 0
