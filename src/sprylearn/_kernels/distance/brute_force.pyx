"""Exact brute-force neighbor search on dense rows: filter on 16-bit codes, then refine in float64.

The two phases are those of Weber, Schek and Blott, "A quantitative analysis and performance study for
similarity-search methods in high-dimensional spaces" (1998). The k lowest scores so far bound the k-th distance
from above, so the filter needs no exact distance. Rows within the bound become candidates, and only those that are
still within it at the end get an exact distance. Where quantization cannot separate the rows, as in tight clusters
that are far apart, the filter switches to a float64 tile.

The codes may be those of *sketches*, projections of the rows on a few principal axes, which give lower bounds only.
The candidates with the lowest scores are then refined periodically, to tighten the bound for the rest (Seidl and
Kriegel, "Optimal multi-step k-nearest neighbor search", 1998).
"""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t, uint8_t
from libc.stdlib cimport free
from libcpp.algorithm cimport nth_element
from libcpp.atomic cimport atomic
from libcpp.numeric cimport gcd
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_aligned
from sprylearn._kernels.common.linalg cimport dot
from sprylearn._kernels.common.matrix_view cimport MINKOWSKI, Metric, Rows, RowsView, copy_row, fetch_row, prefetch_row
from sprylearn._kernels.common.parallel cimport (
    CACHE_LINE, Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks,
)
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, FLOAT_LANES, TILE_ROWS, Doubles, Ints, first, lane_sum, less_bits, load, load_doubles, lowest_bit,
    minimum, multiply_add, prefetch, splat, store,
)
from sprylearn._kernels.distance.exact cimport DensePair, compute_reduced_distance
from sprylearn._kernels.distance.neighbor_collector cimport (
    Collector, SearchRequest, Searcher, can_accept, create_collector, get_collector_bytes, merge_collectors,
    push_neighbor, write_result,
)
from sprylearn._kernels.distance.quantization cimport (
    Grid, GridView, QuantizedRow, encode_into_panels, encode_row, get_code_bytes, get_panel_size, length_to_score_bound,
    reduced_to_length, score_tile, score_to_length,
)
from sprylearn._kernels.distance.tile cimport (
    ABSOLUTE_DIFFERENCES, FUSED_SQUARES, MAX_DIFFERENCE, MISMATCHES, PANEL, PRODUCTS, Operation, pack_point, tile,
)
from sprylearn._kernels.distance.top_k cimport MAX_TOP_K, clear_top_k, insert_top_k

cnp.import_array()

cdef enum:
    PACK_ROWS = 16 * PANEL
    L1_BYTES = 1 << 14  # of panels in a block, which all queries of a task scan
    L2_BYTES = 1 << 18  # of queries' codes
    TASK_BYTES = 1 << 23  # of candidate lists
    FLOAT64_TILE_ROWS = 4
    TASK_QUERIES = 32 * TILE_ROWS

ctypedef struct QuantizedIndex:
    RowsView rows
    GridView grid
    int32_t* panels
    uint8_t* is_clipped
    double error  # the largest quantization error of any row
    RowsView filter_rows  # the rows, or their sketches: (row - mean) @ axes'
    const double* mean
    const double* axes  # or NULL
    double rounding  # error of a sketch, relative to its row's distance from the mean

ctypedef struct Candidate:
    int64_t row
    int32_t score

ctypedef struct QueryState:
    Collector collector
    Py_ssize_t query
    int32_t bound  # only rows with a lower score can be neighbors
    int32_t half_norm
    double error  # quantization error of the query plus that of any row
    int32_t* top_k  # the k lowest scores in order, or NULL if scores give no upper bounds
    Candidate* candidates
    Py_ssize_t candidate_count
    Py_ssize_t refine_threshold  # the candidate count that triggers the next refinement
    Py_ssize_t refined_count
    double float64_bound  # the bound of the float64 filter

ctypedef struct SearchJob:
    const QuantizedIndex* index
    const RowsView* queries
    SearchRequest* request
    Py_ssize_t task_queries, partition_count, max_candidates, top_k_size
    atomic[int64_t]* refined_count
    Scratch scratch
    Py_ssize_t x_buffer, y_buffer, codes, states, top_k, candidates, neighbors, float64_queries, float64_panel

ctypedef struct PackingJob:
    QuantizedIndex* index
    double* errors
    Scratch scratch
    Py_ssize_t row_buffer, code_buffer


cdef void pack_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef PackingJob* job = <PackingJob*>context
    cdef QuantizedIndex* index = job.index
    cdef double* buffer = <double*>part(&job.scratch, thread, job.row_buffer)
    cdef int32_t* codes = <int32_t*>part(&job.scratch, thread, job.code_buffer)
    cdef double error = 0
    cdef QuantizedRow quantized
    cdef Py_ssize_t i
    for i in range(chunk * PACK_ROWS, min((chunk + 1) * PACK_ROWS, index.rows.n)):
        quantized = encode_into_panels(&index.grid, fetch_row(&index.filter_rows, i, buffer), index.panels, i, codes)
        index.is_clipped[i] = quantized.is_clipped
        error = max(error, quantized.error)
    job.errors[chunk] = error


cdef inline void tighten_bound(const SearchJob* job, QueryState* state, double length) noexcept nogil:
    state.bound = min(state.bound, length_to_score_bound(&job.index.grid, length + state.error, state.half_norm))


cdef inline void update_float64_bound(const SearchJob* job, QueryState* state) noexcept nogil:
    cdef double length = reduced_to_length(&job.index.grid, state.collector.limit) / job.index.grid.scale
    state.float64_bound = length * length if job.index.grid.operation == PRODUCTS else length


cdef void refine_row(SearchJob* job, int slot, QueryState* state, const double* x, int64_t row) noexcept nogil:
    """Compute the exact distance from the query `x` to `row`, and push it to the collector."""
    cdef const RowsView* rows = &job.index.rows
    cdef const double* y
    if can_accept(&state.collector, 0, row):  # false once k duplicates of the query have been found
        y = fetch_row(rows, row, <double*>part(&job.scratch, slot, job.y_buffer))
        push_neighbor(&state.collector, compute_reduced_distance(job.request.metric, DensePair(x, y, rows.d)), row)


cdef bint has_higher_score(const Candidate& a, const Candidate& b) noexcept nogil:
    return a.score > b.score


cdef inline Py_ssize_t prune_candidates(QueryState* state) noexcept nogil:
    """Remove the candidates that exceed the current bound, and return how many remain."""
    cdef Candidate* candidates = state.candidates
    cdef Py_ssize_t i, count = 0
    for i in range(state.candidate_count):
        candidates[count] = candidates[i]
        count += candidates[i].score < state.bound
    state.candidate_count = count
    return count


cdef inline double bound_squared_distance(
    const double* x, const floating* y, Py_ssize_t d, const floating* next_row
) noexcept nogil:
    """Return a tight lower bound on the squared distance, which is faster than the exact one, and prefetch
    `next_row`.
    """
    cdef Doubles totals[4]
    cdef Doubles difference
    cdef Py_ssize_t j, line
    cdef int v
    for v in range(4):
        totals[v] = splat(0.0)
    for j from 0 <= j <= d - 4 * DOUBLE_LANES by 4 * DOUBLE_LANES:
        for line from 0 <= line < 4 * DOUBLE_LANES by CACHE_LINE // sizeof(floating):
            prefetch(next_row + j + line)
        for v in range(4):
            difference = load(x + j + v * DOUBLE_LANES) - load_doubles(y + j + v * DOUBLE_LANES)
            totals[v] = multiply_add(difference, difference, totals[v])
    return first(lane_sum((totals[0] + totals[1]) + (totals[2] + totals[3]))) * (1 - 1e-10) - 1e-300


cdef inline bint exceeds_limit(
    const RowsView* rows, const double* x, int64_t i, int64_t next_row, double limit
) noexcept nogil:
    cdef const float* float32_values = <const float*>rows.values
    cdef const double* float64_values = <const double*>rows.values
    if rows.single:
        return (
            bound_squared_distance(x, float32_values + i * rows.d, rows.d, float32_values + next_row * rows.d) > limit
        )
    return bound_squared_distance(x, float64_values + i * rows.d, rows.d, float64_values + next_row * rows.d) > limit


cdef void refine_best_candidates(SearchJob* job, int slot, QueryState* state, Py_ssize_t max_count) noexcept nogil:
    """Refine the `max_count` candidates with the lowest scores among those still within the bound."""
    cdef const RowsView* rows = &job.index.rows
    cdef const double* x = fetch_row(job.queries, state.query, <double*>part(&job.scratch, slot, job.x_buffer))
    cdef Candidate* candidates = state.candidates
    cdef Py_ssize_t i, count = prune_candidates(state), deferred_count = max(count - max_count, 0)
    cdef bint is_sketched = job.index.axes != NULL
    cdef Py_ssize_t prefetch_distance = 2 if is_sketched else 4096 // (rows.d + 64) + 2
    if deferred_count:
        nth_element(candidates, candidates + deferred_count, candidates + count, has_higher_score)
    for i in range(deferred_count - prefetch_distance, count):
        if i + prefetch_distance < count:
            prefetch_row(rows, candidates[i + prefetch_distance].row)
        if i >= deferred_count and not (
            is_sketched
            and exceeds_limit(rows, x, candidates[i].row, candidates[min(i + 1, count - 1)].row, state.collector.limit)
        ):
            refine_row(job, slot, state, x, candidates[i].row)
    state.candidate_count, state.refined_count = deferred_count, state.refined_count + count - deferred_count
    tighten_bound(job, state, reduced_to_length(&job.index.grid, state.collector.limit))


cdef void refine_all_candidates(SearchJob* job, int slot, QueryState* state) noexcept nogil:
    """Refine or prune every candidate."""
    cdef Py_ssize_t max_count = 2 * job.request.k + 8 if job.index.axes != NULL else state.candidate_count
    refine_best_candidates(job, slot, state, max_count)
    while state.candidate_count:
        max_count *= 3
        refine_best_candidates(job, slot, state, max_count)


cdef void refine_incrementally(SearchJob* job, int slot, QueryState* state) noexcept nogil:
    """Tighten the bound of a sketch search, and defer the other candidates unless their list is nearly full."""
    refine_best_candidates(job, slot, state, job.request.k + 2)
    if 4 * prune_candidates(state) > 3 * job.max_candidates:
        refine_all_candidates(job, slot, state)
    state.refine_threshold = min(2 * state.candidate_count + 4 * job.request.k + 64, job.max_candidates)


cdef void add_candidates(
    SearchJob* job, int slot, QueryState* state, const int32_t* scores, int64_t first_row
) noexcept nogil:
    """Add the rows of a panel whose scores are within the query's bound to its candidates."""
    cdef const QuantizedIndex* index = job.index
    cdef uint32_t candidate_mask = less_bits(load(scores), splat(state.bound))
    cdef int32_t score
    cdef int64_t row
    candidate_mask |= less_bits(load(scores + FLOAT_LANES), splat(state.bound)) << FLOAT_LANES
    if candidate_mask == 0:
        return
    while candidate_mask:
        row, score = first_row + lowest_bit(candidate_mask), scores[lowest_bit(candidate_mask)]
        candidate_mask &= candidate_mask - 1
        if row >= index.rows.n or row == state.collector.excluded:
            continue
        state.candidates[state.candidate_count] = Candidate(row, score)
        state.candidate_count += 1
        if state.top_k != NULL and not index.is_clipped[row]:
            insert_top_k(state.top_k, job.top_k_size, score)
    if state.top_k != NULL:
        score = state.top_k[job.request.k - 1]
        if score < INT32_MAX:
            tighten_bound(job, state, score_to_length(&index.grid, score, state.half_norm) + state.error)
    if state.candidate_count >= state.refine_threshold:
        if index.axes != NULL and job.request.k:
            refine_incrementally(job, slot, state)
        else:
            refine_all_candidates(job, slot, state)


cdef inline void scan_tiles(
    Operation operation, int query_count, SearchJob* job, int slot, QueryState* states, const int32_t* codes,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """Score `query_count` queries against the panels from `start` to `stop`."""
    cdef Ints scores[2 * TILE_ROWS]
    cdef int32_t spilled[TILE_ROWS * PANEL]
    cdef const int32_t* rows[TILE_ROWS]
    cdef Py_ssize_t panel, words = job.index.grid.words, size = get_panel_size(&job.index.grid)
    cdef const int32_t* panels = job.index.panels
    cdef uint32_t query_mask
    cdef int r
    for r in range(query_count):
        rows[r] = codes + r * words
    for panel in range(start, stop):
        score_tile(operation, query_count, rows, panels + panel * size, words, scores)
        query_mask = 0
        for r in range(query_count):
            query_mask |= <uint32_t>(
                less_bits(minimum(scores[2 * r], scores[2 * r + 1]), splat(states[r].bound)) != 0
            ) << r
        if query_mask:
            for r in range(2 * query_count):
                store(&spilled[r * FLOAT_LANES], scores[r])
            while query_mask:
                r = lowest_bit(query_mask)
                add_candidates(job, slot, &states[r], &spilled[r * PANEL], panel * PANEL)
                query_mask &= query_mask - 1


cdef inline void scan_block(
    Operation operation, SearchJob* job, int slot, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t next_start,
) noexcept nogil:
    """Score a task's queries against a block of panels, and prefetch the block at `next_start`."""
    cdef QueryState* states = <QueryState*>part(&job.scratch, slot, job.states)
    cdef const int32_t* codes = <const int32_t*>part(&job.scratch, slot, job.codes)
    cdef Py_ssize_t words = job.index.grid.words, size = get_panel_size(&job.index.grid), q = 0
    cdef const char* ahead = <const char*>(job.index.panels + next_start * size)
    cdef Py_ssize_t lines = ceil_divide((stop - start) * size * 4 * TILE_ROWS, CACHE_LINE * count)
    while q + TILE_ROWS <= count:
        if count >= 4 * TILE_ROWS:
            for _ in range(lines):
                prefetch(ahead)
                ahead += CACHE_LINE
        scan_tiles(operation, TILE_ROWS, job, slot, states + q, codes + q * words, start, stop)
        q += TILE_ROWS
    while q < count:
        scan_tiles(operation, 1, job, slot, states + q, codes + q * words, start, stop)
        q += 1


cdef inline void scan_float64_panel(
    Operation operation, SearchJob* job, int slot, Py_ssize_t count, Py_ssize_t first_row
) noexcept nogil:
    cdef Doubles totals[2 * FLOAT64_TILE_ROWS]
    cdef const double* rows[FLOAT64_TILE_ROWS]
    cdef const double* queries = <const double*>part(&job.scratch, slot, job.float64_queries)
    cdef const double* panel = <const double*>part(&job.scratch, slot, job.float64_panel)
    cdef QueryState* state
    cdef Py_ssize_t q, row, d = job.index.rows.d
    cdef Doubles bound
    cdef uint32_t rejected_mask
    cdef int r
    for q from 0 <= q < count by FLOAT64_TILE_ROWS:
        for r in range(FLOAT64_TILE_ROWS):
            rows[r] = queries + min(q + r, count - 1) * d
            totals[2 * r] = totals[2 * r + 1] = splat(0.0)
        tile(operation, FLOAT64_TILE_ROWS, rows, panel, d, 0.0, totals)
        for r in range(min(<Py_ssize_t>FLOAT64_TILE_ROWS, count - q)):
            state = <QueryState*>part(&job.scratch, slot, job.states) + q + r
            bound = splat(state.float64_bound)
            rejected_mask = less_bits(bound, totals[2 * r]) | less_bits(bound, totals[2 * r + 1]) << DOUBLE_LANES
            rejected_mask |= ~0u << min(<Py_ssize_t>(2 * DOUBLE_LANES), job.index.rows.n - first_row)
            while ~rejected_mask:
                row = first_row + lowest_bit(~rejected_mask)
                rejected_mask |= rejected_mask + 1
                refine_row(job, slot, state, queries + (q + r) * d, row)
                update_float64_bound(job, state)


cdef void scan_float64_block(
    SearchJob* job, int slot, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Do the work of `scan_block` on the float64 rows, which are packed on the fly."""
    cdef const RowsView* rows = &job.index.rows
    cdef double* buffer = <double*>part(&job.scratch, slot, job.y_buffer)
    cdef double* panel = <double*>part(&job.scratch, slot, job.float64_panel)
    cdef Py_ssize_t first_row, lane
    for first_row from start * PANEL <= first_row < min(stop * PANEL, rows.n) by 2 * DOUBLE_LANES:
        for lane in range(2 * DOUBLE_LANES):
            pack_point(fetch_row(rows, min(first_row + lane, rows.n - 1), buffer), rows.d, panel, lane)
        if job.index.grid.operation == PRODUCTS:
            scan_float64_panel(FUSED_SQUARES, job, slot, count, first_row)
        elif job.index.grid.operation == ABSOLUTE_DIFFERENCES:
            scan_float64_panel(ABSOLUTE_DIFFERENCES, job, slot, count, first_row)
        else:
            scan_float64_panel(MAX_DIFFERENCE, job, slot, count, first_row)


cdef bint switch_to_float64(SearchJob* job, int slot, Py_ssize_t count, Py_ssize_t rows_seen) noexcept nogil:
    """Prepare the float64 filter and return True, if the 16-bit filter has passed too many rows."""
    cdef QueryState* states = <QueryState*>part(&job.scratch, slot, job.states)
    cdef Py_ssize_t q, refined_count = 0
    for q in range(count):
        refined_count += states[q].refined_count
    if refined_count < count * (rows_seen // 16 + 4 * job.request.k + 128):
        return False
    for q in range(count):
        refine_all_candidates(job, slot, &states[q])
        update_float64_bound(job, &states[q])
        copy_row(
            job.queries, states[q].query, <double*>part(&job.scratch, slot, job.float64_queries) + q * job.queries.d
        )
    return True


cdef double sketch_query(const QuantizedIndex* index, const double* x, double* centered, double* sketch) noexcept nogil:
    """Project the query, and return the rounding error, in grid steps, of its sketch plus that of a nearby row."""
    cdef Py_ssize_t j, d = index.rows.d
    for j in range(d):
        centered[j] = x[j] - index.mean[j]
    for j in range(index.filter_rows.d):
        sketch[j] = dot(centered, index.axes + j * d, d)
    return (2 * index.rounding * sqrt(dot(centered, centered, d)) + 1e-35) * index.grid.scale


cdef void init_query_states(SearchJob* job, int slot, Py_ssize_t first_query, Py_ssize_t count) noexcept nogil:
    cdef const GridView* grid = &job.index.grid
    cdef double* buffer = <double*>part(&job.scratch, slot, job.x_buffer)
    cdef int32_t* codes = <int32_t*>part(&job.scratch, slot, job.codes)
    cdef QueryState* state
    cdef QuantizedRow quantized
    cdef Py_ssize_t q
    cdef double* sketch = <double*>part(&job.scratch, slot, job.y_buffer)
    cdef const double* x
    cdef double error = 0
    for q in range(count):
        x = fetch_row(job.queries, first_query + q, buffer)
        if job.index.axes != NULL:
            error, x = sketch_query(job.index, x, buffer, sketch), sketch
        quantized = encode_row(grid, x, 1, codes + q * grid.words)
        state = <QueryState*>part(&job.scratch, slot, job.states) + q
        state[0] = QueryState(
            create_collector(
                job.request, first_query + q,
                <char*>part(&job.scratch, slot, job.neighbors) + q * get_collector_bytes(job.request),
            ),
            first_query + q, INT32_MAX, quantized.half_norm, quantized.error + job.index.error + error, NULL,
            <Candidate*>part(&job.scratch, slot, job.candidates) + q * (job.max_candidates + PANEL),
            0, job.request.k + PANEL, 0, 0,
        )
        tighten_bound(job, state, reduced_to_length(grid, state.collector.limit))
        if job.top_k_size and not quantized.is_clipped:
            state.top_k = <int32_t*>part(&job.scratch, slot, job.top_k) + q * job.top_k_size
            state.refine_threshold = job.max_candidates
            clear_top_k(state.top_k, job.top_k_size)


cdef void run_search_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Search all rows for some queries or, if there are few queries, one partition of the rows for all of them."""
    cdef SearchJob* job = <SearchJob*>context
    cdef int slot = thread if job.partition_count == 1 else task
    cdef Py_ssize_t first_query = task // job.partition_count * job.task_queries
    cdef Py_ssize_t count = min(job.task_queries, job.queries.n - first_query)
    cdef QueryState* states = <QueryState*>part(&job.scratch, slot, job.states)
    cdef Operation operation = job.index.grid.operation
    init_query_states(job, slot, first_query, count)

    # A golden-ratio stride visits the blocks out of order, so sorted data cannot keep improving the bound.
    cdef Py_ssize_t panel_count = ceil_divide(job.index.rows.n, PANEL), partition = task % job.partition_count
    cdef Py_ssize_t begin = panel_count * partition // job.partition_count
    cdef Py_ssize_t end = panel_count * (partition + 1) // job.partition_count
    cdef Py_ssize_t block_size = max(L1_BYTES // (4 * get_panel_size(&job.index.grid)), 1)
    cdef Py_ssize_t block_count = max(ceil_divide(end - begin, block_size), 1)
    cdef Py_ssize_t stride = <Py_ssize_t>(0.618 * block_count) + 1
    cdef Py_ssize_t q, block_index, start, stop, next_start = begin, refined_count = 0
    while gcd(stride, block_count) != 1:
        stride += 1
    cdef bint uses_float64 = False
    cdef bint may_switch = count >= TILE_ROWS and operation != MISMATCHES and job.request.k > 0
    for block_index in range(block_count):
        start, stop = next_start, min(next_start + block_size, end)
        next_start = start + stride * block_size
        while next_start >= begin + block_count * block_size:
            next_start -= block_count * block_size
        uses_float64 = uses_float64 or (
            may_switch and block_index % 2 == 1
            and switch_to_float64(job, slot, count, block_index * block_size * PANEL)
        )
        if uses_float64:
            scan_float64_block(job, slot, count, start, stop)
        elif operation == PRODUCTS:
            scan_block(PRODUCTS, job, slot, count, start, stop, next_start)
        elif operation == ABSOLUTE_DIFFERENCES:
            scan_block(ABSOLUTE_DIFFERENCES, job, slot, count, start, stop, next_start)
        elif operation == MAX_DIFFERENCE:
            scan_block(MAX_DIFFERENCE, job, slot, count, start, stop, next_start)
        else:
            scan_block(MISMATCHES, job, slot, count, start, stop, next_start)
    for q in range(count):
        refine_all_candidates(job, slot, &states[q])
        refined_count += states[q].refined_count
        if job.partition_count == 1:
            write_result(job.request, first_query + q, &states[q].collector)
    job.refined_count.fetch_add(refined_count + uses_float64 * count * (end - begin) * PANEL)


cdef void merge_partitions(SearchJob* job) noexcept nogil:
    cdef QueryState* states = <QueryState*>part(&job.scratch, 0, job.states)
    cdef Py_ssize_t q
    cdef int partition
    for q in range(job.queries.n):
        for partition in range(1, job.partition_count):
            merge_collectors(
                &states[q].collector, &(<QueryState*>part(&job.scratch, partition, job.states))[q].collector
            )
        write_result(job.request, q, &states[q].collector)


@cython.final
cdef class BruteForceSearcher(Searcher):
    """Stores two bytes for each value of the rows, and a reference to the rows themselves."""

    cdef QuantizedIndex index
    cdef tuple owners
    cdef readonly double mean_visits  # mean exact distances per query in the last search

    def __init__(self, Rows rows not None, Metric metric not None, int threads, tuple sketching=None):
        """`sketching` is (sketches, mean, axes, a bound on the axes' spectral norm, relative rounding error)."""
        cdef Rows filter_rows
        filter_rows, mean, axes, stretch, rounding = sketching or (rows, None, None, 1, 0)
        if filter_rows.view.n != rows.view.n or filter_rows.view.d > rows.view.d:
            raise TypeError("The sketches must have as many rows as rows, and no more columns.")
        cdef Grid grid = Grid(filter_rows, metric, 2)
        grid.view.stretch *= stretch + rounding
        cdef Py_ssize_t chunks = ceil_divide(rows.view.n, PACK_ROWS)
        panels = new_aligned(ceil_divide(rows.view.n, PANEL) * get_panel_size(&grid.view), cnp.NPY_INT32)
        is_clipped = new_aligned(rows.view.n, cnp.NPY_UINT8)
        self.metric, self.n, self.d = metric.view, rows.view.n, rows.view.d
        self.owners = rows, grid, panels, is_clipped, mean, axes
        self.index = QuantizedIndex(
            rows.view, grid.view, <int32_t*>cnp.PyArray_DATA(panels), <uint8_t*>cnp.PyArray_DATA(is_clipped), 0,
            filter_rows.view, <const double*>array_data(mean, cnp.NPY_FLOAT64, self.d),
            <const double*>array_data(axes, cnp.NPY_FLOAT64, filter_rows.view.d * self.d), rounding,
        )
        cdef vector[double] errors
        errors.resize(chunks)
        cdef PackingJob job = PackingJob(&self.index, errors.data(), Scratch(NULL, 0), 0, 0)
        job.row_buffer = reserve(&job.scratch, self.d * sizeof(double))
        job.code_buffer = reserve(&job.scratch, get_code_bytes(&grid.view))
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(pack_chunk, &job, chunks, threads)
        free(job.scratch.memory)
        for error in errors:
            self.index.error = max(self.index.error, error)

    cdef int search(self, const RowsView* queries, SearchRequest* request, int threads) except -1:
        cdef SearchJob job
        cdef Py_ssize_t k = request.k, words = self.index.grid.words, tasks
        job.index, job.queries, job.request = &self.index, queries, request
        job.max_candidates = 12 * k + 64 if k <= MAX_TOP_K else k + PANEL
        job.top_k_size = round_up(k, FLOAT_LANES) if k <= MAX_TOP_K and self.metric.kind != MINKOWSKI else 0
        if self.index.axes != NULL:
            job.max_candidates, job.top_k_size = min(64 * k, 8192) + 4 * k + 1024, 0
        cdef atomic[int64_t] refined_count
        refined_count.store(0)
        job.refined_count = &refined_count
        cdef Py_ssize_t candidate_bytes = (job.max_candidates + PANEL) * sizeof(Candidate)
        cdef Py_ssize_t max_task_queries = min(TASK_QUERIES, L2_BYTES // (4 * words), TASK_BYTES // candidate_bytes) + 1

        if queries.n < min(max_task_queries, threads * 4 * TILE_ROWS):
            job.partition_count, job.task_queries, tasks = threads, queries.n, threads
        else:
            tasks = round_up(ceil_divide(queries.n, max_task_queries), threads)
            job.partition_count, job.task_queries = 1, round_up(ceil_divide(queries.n, tasks), TILE_ROWS)
            tasks = ceil_divide(queries.n, job.task_queries)

        job.scratch = Scratch(NULL, 0)
        job.x_buffer = reserve(&job.scratch, self.d * sizeof(double))
        job.y_buffer = reserve(&job.scratch, self.d * sizeof(double))
        job.codes = reserve(&job.scratch, job.task_queries * 4 * words + get_code_bytes(&self.index.grid))
        job.states = reserve(&job.scratch, job.task_queries * sizeof(QueryState))
        job.top_k = reserve(&job.scratch, job.task_queries * 4 * job.top_k_size)
        job.candidates = reserve(&job.scratch, job.task_queries * candidate_bytes)
        job.neighbors = reserve(&job.scratch, job.task_queries * get_collector_bytes(request))
        job.float64_queries = reserve(&job.scratch, job.task_queries * self.d * sizeof(double))
        job.float64_panel = reserve(&job.scratch, 2 * DOUBLE_LANES * self.d * sizeof(double))
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(run_search_task, &job, tasks, threads)
            if job.partition_count > 1:
                merge_partitions(&job)
        free(job.scratch.memory)
        self.mean_visits = refined_count.load() / <double>max(queries.n, 1)
        return 0
