"""Nearest clusters in high dimensions: filter on the centroids' 16-bit codes, then refine with exact distances.

Ward's distance (1963) is a squared distance between centroids divided by a mean of inverse sizes, so the bound on a
score is linear in the other cluster's inverse size: one multiply-add for a vector of clusters.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport owned_zeros
from sprylearn._kernels.common.matrix_view cimport Metric, Rows
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    FLOAT_LANES, TILE_ROWS, Floats, Ints, less_bits, load, lowest_bit, multiply_add, splat, to_floats, where_equal,
)
from sprylearn._kernels.distance.exact cimport DensePair, total_of
from sprylearn._kernels.distance.quantization cimport (
    Grid, GridView, QuantizedRow, encode_in_ball, encode_into_panels, get_code_bytes, get_panel_size, score_tile,
)
from sprylearn._kernels.distance.tile cimport PANEL, PRODUCTS, SQUARES
from sprylearn._kernels.linkage.clusters cimport (
    Centroids, Components, Method, Nearest, finish_search, get_component, get_inverse_size, start_search,
    update_nearest,
)

cnp.import_array()

cdef enum:
    TASK_QUERIES = 16 * TILE_ROWS
    L1_BYTES = 1 << 14

ctypedef struct TileSearchJob:
    Method method
    GridView grid
    double error  # the largest quantization error of any centroid
    Components components
    const double* points
    const double* sizes
    Py_ssize_t slot_count
    int32_t* panels
    int32_t* slot_clusters  # by slot, like the next two
    int32_t* labels
    float* inverse_sizes  # minus infinity for an empty slot
    int32_t* cluster_slots
    const int32_t* batch
    Py_ssize_t count, task_queries
    Nearest* nearest
    Scratch scratch

ctypedef struct QueryState:
    Nearest nearest
    int32_t cluster
    int32_t label
    int32_t half_norm
    double error
    float slope  # a score must be below slope * inverse + intercept
    float intercept


cdef inline void set_bound(const TileSearchJob* job, QueryState* state) noexcept nogil:
    """The length allowed is a + e, and (a + e)^2 <= a^2 (1 + t) + e^2 (1 + 1 / t) for any t: tight at t = e / a."""
    cdef double inverse = get_inverse_size(job.method, job.sizes[state.cluster]), e = state.error
    cdef double per_inverse = 0.5 * state.nearest.distance * job.grid.stretch * job.grid.stretch
    cdef double t = min(max(e / sqrt(2 * per_inverse * inverse), 1e-6), 1.0)
    cdef double slope = 0.5 * per_inverse * (1 + t) * (1 + 1e-6)
    state.slope = INFINITY if slope > 1e38 else max(slope, 1e-30)
    # Margin for float32 rounding.
    state.intercept = min(slope * inverse + 0.5 * e * e * (1 + 1 / t), 1e38) - state.half_norm + 1024


cdef void refine_candidate(const TileSearchJob* job, QueryState* state, Py_ssize_t slot) noexcept nogil:
    cdef int32_t other = job.slot_clusters[slot]
    cdef Py_ssize_t d = job.grid.d
    cdef double distance = total_of(SQUARES, DensePair(job.points + state.cluster * d, job.points + other * d, d))
    distance = 2 * distance / (
        get_inverse_size(job.method, job.sizes[state.cluster]) + get_inverse_size(job.method, job.sizes[other])
    )
    if update_nearest(&state.nearest, distance, other):
        set_bound(job, state)


cdef inline uint32_t mask_candidates(
    const TileSearchJob* job, const QueryState* state, Ints scores, Py_ssize_t slot
) noexcept nogil:
    cdef Floats bound = multiply_add(splat(state.slope), load(job.inverse_sizes + slot), splat(state.intercept))
    return less_bits(
        to_floats(scores), where_equal(load(job.labels + slot), splat(state.label), splat(<float>-INFINITY), bound)
    )


cdef inline void scan_tiles(
    int query_count, const TileSearchJob* job, QueryState* states, const int32_t* codes, Py_ssize_t start,
    Py_ssize_t stop
) noexcept nogil:
    cdef Ints scores[2 * TILE_ROWS]
    cdef const int32_t* rows[TILE_ROWS]
    cdef uint32_t candidate_masks[TILE_ROWS]
    cdef uint32_t any_candidate
    cdef Py_ssize_t slot
    cdef int r
    for r in range(query_count):
        rows[r] = codes + r * job.grid.words
    for slot from start <= slot < stop by PANEL:
        score_tile(
            PRODUCTS, query_count, rows, job.panels + slot // PANEL * get_panel_size(&job.grid), job.grid.words, scores
        )
        any_candidate = 0
        for r in range(query_count):
            candidate_masks[r] = mask_candidates(job, &states[r], scores[2 * r], slot)
            candidate_masks[r] |= mask_candidates(job, &states[r], scores[2 * r + 1], slot + FLOAT_LANES) << FLOAT_LANES
            any_candidate |= candidate_masks[r]
        for r in range(query_count if any_candidate else 0):
            while candidate_masks[r]:
                refine_candidate(job, &states[r], slot + lowest_bit(candidate_masks[r]))
                candidate_masks[r] &= candidate_masks[r] - 1


cdef void run_search_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef TileSearchJob local_job = (<const TileSearchJob*>context)[0]
    cdef const TileSearchJob* job = &local_job
    cdef QueryState states[TASK_QUERIES]
    cdef int32_t* codes = <int32_t*>part(&job.scratch, thread, 0)
    cdef const int32_t* batch = job.batch + task * job.task_queries
    cdef Py_ssize_t count = min(job.task_queries, job.count - task * job.task_queries), words = job.grid.words
    cdef Py_ssize_t q, start, stop, slot, block = PANEL * max(L1_BYTES // (4 * get_panel_size(&job.grid)), 1)
    cdef QuantizedRow quantized
    for q in range(count):
        quantized = encode_in_ball(&job.grid, job.points + batch[q] * job.grid.d, 1, codes + q * words)
        states[q] = QueryState(
            start_search(job.components, batch[q]), batch[q], get_component(job.components, batch[q]),
            quantized.half_norm, quantized.error + job.error, 0, 0,
        )
        set_bound(job, &states[q])
        # In sorted data the adjacent slots are the nearest. Without them the bound would tighten at every step.
        for slot in range(
            max(job.cluster_slots[batch[q]] - 1, 0), min(job.cluster_slots[batch[q]] + 2, job.slot_count)
        ):
            if job.inverse_sizes[slot] > 0 and job.labels[slot] != states[q].label:
                refine_candidate(job, &states[q], slot)
    for start from 0 <= start < job.slot_count by block:
        q, stop = 0, min(start + block, job.slot_count)
        while q + TILE_ROWS <= count:
            scan_tiles(TILE_ROWS, job, &states[q], codes + q * words, start, stop)
            q += TILE_ROWS
        while q < count:
            scan_tiles(1, job, &states[q], codes + q * words, start, stop)
            q += 1
    for q in range(count):
        job.nearest[batch[q]] = states[q].nearest
        finish_search(job.components, batch[q], states[q].nearest)


@cython.final
cdef class TileCentroids(Centroids):
    """Distances are squared Euclidean ones."""

    cdef TileSearchJob job
    cdef vector[int32_t] code_buffer

    def __init__(self, str method, points, sizes, int threads):
        Centroids.__init__(self, method, points, sizes, threads)
        cdef TileSearchJob* job = &self.job
        cdef Grid grid = Grid(Rows(points), Metric("euclidean"), 1.5)
        cdef Py_ssize_t padded = round_up(self.n, PANEL)
        self.owners.append(grid)
        job.method, job.grid, job.points, job.sizes = self.method, grid.view, self.points, self.sizes
        job.panels = <int32_t*>owned_zeros(self.owners, 4 * padded // PANEL * get_panel_size(&job.grid))
        job.slot_clusters = <int32_t*>owned_zeros(self.owners, 4 * 4 * padded)
        job.labels, job.cluster_slots = job.slot_clusters + padded, job.slot_clusters + 2 * padded
        job.inverse_sizes = <float*>(job.slot_clusters + 3 * padded)
        self.code_buffer.resize(get_code_bytes(&job.grid))
        self.pack_centroids()

    cdef void store_centroid(self, int32_t cluster, Py_ssize_t slot) noexcept:
        cdef TileSearchJob* job = &self.job
        cdef const double* x = self.points + cluster * self.d
        job.error = max(job.error, encode_into_panels(&job.grid, x, job.panels, slot, self.code_buffer.data()).error)
        job.slot_clusters[slot], job.labels[slot], job.cluster_slots[cluster] = cluster, cluster, slot
        job.inverse_sizes[slot] = min(max(get_inverse_size(self.method, self.sizes[cluster]) * (1 + 1e-6), 1e-30), 1e39)

    cdef void pack_centroids(self) noexcept:
        cdef Py_ssize_t cluster, slot
        self.job.slot_count = 0
        for cluster in range(self.n):
            if self.sizes[cluster] > 0:
                self.store_centroid(cluster, self.job.slot_count)
                self.job.slot_count += 1
        for slot in range(self.job.slot_count, round_up(self.job.slot_count, PANEL)):
            self.job.inverse_sizes[slot] = -INFINITY

    cdef int relabel(self) except -1:
        cdef Py_ssize_t slot
        for slot in range(self.job.slot_count):
            self.job.labels[slot] = get_component(self.components, self.job.slot_clusters[slot])
        return 0

    cdef int merge(self, int32_t a, int32_t b, double distance) except -1:
        Centroids.merge(self, a, b, distance)
        self.job.inverse_sizes[self.job.cluster_slots[b]] = -INFINITY
        self.store_centroid(a, self.job.cluster_slots[a])
        return 0

    cdef double estimate_search_cycles(self) noexcept:
        return self.active_count * (self.d + 12) / 24.0 + 500

    cdef int search(self, const int32_t* batch, Py_ssize_t count, Nearest* nearest) except -1:
        cdef TileSearchJob* job = &self.job
        cdef int threads = self.get_thread_count(count)
        cdef Py_ssize_t tasks = round_up(ceil_divide(count, TASK_QUERIES), threads)
        if 8 * self.active_count < 7 * job.slot_count:
            self.pack_centroids()
        job.components, job.batch, job.count, job.nearest = self.components, batch, count, nearest
        job.task_queries, job.scratch = round_up(ceil_divide(count, tasks), TILE_ROWS), Scratch(NULL, 0)
        reserve(&job.scratch, job.task_queries * 4 * job.grid.words + get_code_bytes(&job.grid))
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(run_search_task, job, ceil_divide(count, job.task_queries), threads)
        free(job.scratch.memory)
        return 0
