"""Greedy k-means++: sample a few candidate rows in proportion to their squared distance, and keep the best.

Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding" (2007). One pass scores all the candidates.
It skips a row whose seed is at least twice as far from every candidate as from the row (Raff, "Exact acceleration
of k-means++ and k-means||", 2021), and computes exact distances only where a cheap estimate cannot reject a
candidate. Sampling uses per-chunk sums in place of a cumulative sum over all rows.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, uint32_t
from libc.stdlib cimport free
from sprylearn._kernels.common.arrays cimport array_data, owned_zeros
from sprylearn._kernels.common.matrix_view cimport ANGULAR, Metric, MetricView, Rows, RowsView, prefetch_row
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    FLOAT_LANES, TILE_ROWS, Ints, less_bits, load, look_up, lowest_bit, splat, store_positions,
)
from sprylearn._kernels.distance.exact cimport DensePair, total_of
from sprylearn._kernels.distance.quantization cimport (
    encode_into_panels, get_code_bytes, get_panel_size, length_to_score_bound, reduced_to_length, score_tile,
)
from sprylearn._kernels.distance.tile cimport PANEL, PRODUCTS
from sprylearn._kernels.kmeans.center_distances cimport (
    CENTER_BLOCK, NORM_PARTS, compute_center_distance, compute_dense_distance, estimate_squared_distances,
    fetch_dense_row, load_center, transpose_centers,
)
from sprylearn._kernels.kmeans.quantized_rows cimport CodesView, get_half_norm, view_codes

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 1024
    LIST_CAPACITY = CHUNK_ROWS + 2 * FLOAT_LANES
    MAX_TRIALS = 32
    PREFETCH_DISTANCE = 4

ctypedef struct ChunkState:
    double potential  # the sum of weight times distance
    double gains[MAX_TRIALS]
    Py_ssize_t count
    int32_t positions[LIST_CAPACITY]  # of the rows that some candidate is nearer to
    uint32_t candidates[LIST_CAPACITY]  # which ones, a bit each

ctypedef struct SeedingJob:
    MetricView metric
    RowsView rows
    const double* weights
    const double* ones
    ChunkState* chunks
    double* min_distances  # each row's reduced distance from its seed
    Py_ssize_t seeds, trials, best_trial
    double* candidates
    # For dense rows:
    CodesView codes
    int32_t* panels
    int32_t* nearest_seeds  # each row's seed
    int32_t* bound  # a candidate needs a lower score to be nearer than the seed
    float* length  # to the seed, in grid steps
    float* safe_length  # by seed: no candidate is nearer to a row that is within this distance of the seed
    # For sparse rows:
    double* transposed
    double max_norm
    Scratch scratch
    Py_ssize_t code_buffer


cdef inline const double* get_candidate(const SeedingJob* job, Py_ssize_t trial) noexcept nogil:
    return job.candidates + trial * (job.rows.d + NORM_PARTS)


cdef inline double get_weight(const SeedingJob* job, Py_ssize_t row) noexcept nogil:
    return 1 if job.weights == NULL else job.weights[row]


cdef inline Py_ssize_t get_chunk_size(const SeedingJob* job, Py_ssize_t index) noexcept nogil:
    return min(job.rows.n - index * CHUNK_ROWS, <Py_ssize_t>CHUNK_ROWS)


cdef Py_ssize_t filter_dense(
    const SeedingJob* job, ChunkState* chunk, Py_ssize_t first_row, Py_ssize_t size
) noexcept nogil:
    cdef Ints scores[2 * TILE_ROWS]
    cdef Ints bound
    cdef const int32_t* rows[TILE_ROWS]
    cdef int32_t active_rows[LIST_CAPACITY]
    cdef uint32_t candidate_mask[TILE_ROWS]
    cdef Py_ssize_t i, position, trial, count = 0, kept_count = 0, words = job.codes.grid.words
    cdef int r
    for i from 0 <= i < size by FLOAT_LANES:  # the padding after the last row has length 0
        count += store_positions(
            &active_rows[count],
            less_bits(look_up(job.safe_length, job.nearest_seeds + first_row + i), load(job.length + first_row + i)), i,
        )
    for r in range(TILE_ROWS):
        active_rows[count + r] = 0
    for position from 0 <= position < count by TILE_ROWS:
        for r in range(TILE_ROWS):
            rows[r], candidate_mask[r] = job.codes.words + (first_row + active_rows[position + r]) * words, 0
        for trial from 0 <= trial < job.trials by PANEL:
            score_tile(
                PRODUCTS, TILE_ROWS, rows, job.panels + trial // PANEL * get_panel_size(&job.codes.grid), words, scores
            )
            for r in range(TILE_ROWS):
                bound = splat(job.bound[first_row + active_rows[position + r]])
                candidate_mask[r] |= (
                    less_bits(scores[2 * r], bound) | less_bits(scores[2 * r + 1], bound) << FLOAT_LANES
                ) << trial
        for r in range(TILE_ROWS):
            chunk.positions[kept_count], chunk.candidates[kept_count] = active_rows[position + r], candidate_mask[r]
            kept_count += (candidate_mask[r] != 0) & (position + r < count)
    return kept_count


cdef Py_ssize_t filter_sparse(
    const SeedingJob* job, ChunkState* chunk, Py_ssize_t first_row, Py_ssize_t size
) noexcept nogil:
    cdef double estimates[MAX_TRIALS]
    cdef double limit
    cdef Py_ssize_t i, trial, kept_count = 0, padded_count = round_up(job.trials, CENTER_BLOCK)
    cdef uint32_t candidate_mask
    for i in range(size):
        limit = estimate_squared_distances(
            &job.rows, first_row + i, job.transposed, padded_count, job.max_norm, estimates
        )
        limit += job.min_distances[first_row + i] * (2 if job.metric.kind == ANGULAR else 1)
        candidate_mask = 0
        for trial in range(job.trials):
            candidate_mask |= <uint32_t>(estimates[trial] < limit) << trial
        chunk.positions[kept_count], chunk.candidates[kept_count] = i, candidate_mask
        kept_count += candidate_mask != 0
    return kept_count


cdef void score_chunk(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """Find how much each candidate would lower the chunk's potential."""
    cdef SeedingJob local_job = (<const SeedingJob*>context)[0]  # a local copy, which no store can alias
    cdef const SeedingJob* job = &local_job
    cdef ChunkState* chunk = &job.chunks[index]
    cdef double* buffer = <double*>part(&job.scratch, thread, 0)
    cdef const double* x
    cdef Py_ssize_t first_row = index * CHUNK_ROWS, position, row, trial
    cdef uint32_t candidate_mask
    cdef double gain
    cdef bint is_dense = job.rows.starts == NULL
    chunk.count = (filter_dense if is_dense else filter_sparse)(job, chunk, first_row, get_chunk_size(job, index))
    for trial in range(job.trials):
        chunk.gains[trial] = 0
    for position in range(chunk.count):
        if is_dense and job.rows.n > CHUNK_ROWS and position + PREFETCH_DISTANCE < chunk.count:
            prefetch_row(&job.rows, first_row + chunk.positions[position + PREFETCH_DISTANCE])
        row, candidate_mask = first_row + chunk.positions[position], chunk.candidates[position]
        x = fetch_dense_row(&job.rows, row, buffer)
        while candidate_mask:
            trial = lowest_bit(candidate_mask)
            candidate_mask &= candidate_mask - 1
            gain = (
                job.min_distances[row]
                - compute_center_distance(job.metric, &job.rows, row, x, get_candidate(job, trial))
            )
            chunk.gains[trial] += get_weight(job, row) * max(gain, 0.0)


cdef void sum_potential(const SeedingJob* job, Py_ssize_t index) noexcept nogil:
    cdef const double* weights = job.ones if job.weights == NULL else job.weights + index * CHUNK_ROWS
    job.chunks[index].potential = total_of(
        PRODUCTS, DensePair(job.min_distances + index * CHUNK_ROWS, weights, get_chunk_size(job, index))
    )


cdef void reassign_chunk(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """Assign to the chosen candidate the rows that it is nearest to: all rows, if it is the first seed."""
    cdef SeedingJob local_job = (<const SeedingJob*>context)[0]  # a local copy, which no store can alias
    cdef const SeedingJob* job = &local_job
    cdef ChunkState* chunk = &job.chunks[index]
    cdef double* buffer = <double*>part(&job.scratch, thread, 0)
    cdef Py_ssize_t position, row, count = 0
    cdef double distance, length
    if job.seeds == 0:
        count = get_chunk_size(job, index)
        for position in range(count):
            chunk.positions[position] = position
    for position in range(chunk.count):
        chunk.positions[count] = chunk.positions[position]
        count += chunk.candidates[position] >> job.best_trial & 1
    for position in range(count):
        row = index * CHUNK_ROWS + chunk.positions[position]
        distance = compute_center_distance(
            job.metric, &job.rows, row, fetch_dense_row(&job.rows, row, buffer), get_candidate(job, job.best_trial)
        )
        if job.seeds and distance >= job.min_distances[row]:
            continue
        job.min_distances[row] = distance
        if job.rows.starts == NULL:
            length = reduced_to_length(&job.codes.grid, distance)
            job.nearest_seeds[row], job.length[row] = job.seeds, min(length * (1 + 1e-6) + 1e-30, 1e38)
            job.bound[row] = length_to_score_bound(
                &job.codes.grid, length + 2 * job.codes.error, get_half_norm(&job.codes, row)
            )
    if count:
        sum_potential(job, index)


@cython.final
cdef class Seeder:
    """Chooses up to `k` seeds, one at a time. `codes` is None for sparse rows."""

    cdef SeedingJob job
    cdef list owners
    cdef double* seeds
    cdef Py_ssize_t k, chunks, first_seed
    cdef int threads

    def __init__(
        self, Rows rows not None, weights, Metric metric not None, codes, Py_ssize_t k, Py_ssize_t trials, int threads
    ):
        cdef SeedingJob* job = &self.job
        cdef Py_ssize_t n = rows.view.n, d = rows.view.d, padded_count = round_up(n, FLOAT_LANES), i
        if not 0 < trials <= MAX_TRIALS:
            raise ValueError(f"trials must be from 1 to {MAX_TRIALS}; got {trials}.")
        self.owners, self.k, self.chunks, self.threads = [rows, weights, codes], k, ceil_divide(n, CHUNK_ROWS), threads
        job.metric, job.rows, job.trials = metric.view, rows.view, trials
        job.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, n)
        job.chunks = <ChunkState*>owned_zeros(self.owners, self.chunks * sizeof(ChunkState))
        job.min_distances = <double*>owned_zeros(self.owners, (n + CHUNK_ROWS) * sizeof(double))
        job.ones = job.min_distances + n
        job.candidates = <double*>owned_zeros(self.owners, trials * (d + NORM_PARTS) * sizeof(double))
        reserve(&job.scratch, d * sizeof(double))
        if codes is None:
            job.transposed = <double*>owned_zeros(
                self.owners, (d + 1) * round_up(trials, CENTER_BLOCK) * sizeof(double)
            )
        else:
            job.codes = view_codes(codes)
            job.panels = <int32_t*>owned_zeros(
                self.owners, ceil_divide(trials, PANEL) * get_panel_size(&job.codes.grid) * 4
            )
            job.nearest_seeds = <int32_t*>owned_zeros(self.owners, (3 * padded_count + k) * 4)
            job.bound, job.length = job.nearest_seeds + padded_count, <float*>(job.nearest_seeds + 2 * padded_count)
            job.safe_length = job.length + padded_count
            self.seeds = <double*>owned_zeros(self.owners, k * d * sizeof(double))
            job.code_buffer = reserve(&job.scratch, get_code_bytes(&job.codes.grid))
            for i in range(trials, round_up(trials, PANEL)):
                job.panels[i // PANEL * get_panel_size(&job.codes.grid) + i % PANEL] = INT32_MAX
        allocate(&job.scratch, threads)
        for i in range(n + CHUNK_ROWS):
            job.min_distances[i] = 1  # so the first seed is drawn by weight alone
        for i in range(self.chunks):
            sum_potential(job, i)

    def __dealloc__(self):
        free(self.job.scratch.memory)

    cdef Py_ssize_t sample_row(self, double uniform) noexcept nogil:
        """Return the row at the fraction `uniform` of the total potential, or the first seed if the potential is 0."""
        cdef const SeedingJob* job = &self.job
        cdef Py_ssize_t index, row, chosen = -1
        cdef double remaining = 0, mass
        for index in range(self.chunks):
            remaining += job.chunks[index].potential
        remaining *= uniform
        for index in range(self.chunks):
            if job.chunks[index].potential > 0:
                chosen = index
                if remaining < job.chunks[index].potential:
                    break
                remaining -= job.chunks[index].potential
        if chosen < 0:
            return self.first_seed
        index = chosen
        for row in range(index * CHUNK_ROWS, index * CHUNK_ROWS + get_chunk_size(job, index)):
            mass = get_weight(job, row) * job.min_distances[row]
            if mass > 0:
                chosen, remaining = row, remaining - mass
                if remaining < 0:
                    break
        return chosen

    cdef void prepare_filter(self) noexcept nogil:
        cdef SeedingJob* job = &self.job
        cdef Py_ssize_t d = job.rows.d, trial, seed
        cdef double nearest
        if job.rows.starts != NULL:
            transpose_centers(
                job.candidates, job.trials, d, 0, d + 1, job.transposed, round_up(job.trials, CENTER_BLOCK)
            )
            job.max_norm = 0
            for trial in range(job.trials):
                job.max_norm = max(job.max_norm, get_candidate(job, trial)[d])
            return
        for trial in range(job.trials):
            encode_into_panels(
                &job.codes.grid, get_candidate(job, trial), job.panels, trial, <int32_t*>part(
                    &job.scratch, 0, job.code_buffer
                )
            )
        for seed in range(job.seeds):
            nearest = 0
            # Otherwise the triangle-inequality test costs more than it saves.
            if 16 * job.seeds * job.trials < job.rows.n:
                nearest = INFINITY
                for trial in range(job.trials):
                    nearest = min(
                        nearest, compute_dense_distance(job.metric, self.seeds + seed * d, get_candidate(job, trial), d)
                    )
            job.safe_length[seed] = min(0.5 * (1 - 1e-6) * reduced_to_length(&job.codes.grid, nearest), 1e37)

    def add_seed(self, uniforms, Py_ssize_t offset):
        """Choose the next seed and return its row index. It consumes one of `uniforms` for the first, `trials`
        later.
        """
        cdef SeedingJob* job = &self.job
        cdef Py_ssize_t trials = job.trials if job.seeds else 1, d = job.rows.d, trial, index, j
        cdef const double* draws = <const double*>array_data(uniforms, cnp.NPY_FLOAT64, offset + trials) + offset
        cdef Py_ssize_t sampled_rows[MAX_TRIALS]
        cdef double gain, best_gain = -1
        if job.seeds == self.k:
            raise ValueError("All k seeds have already been chosen.")
        with nogil:
            for trial in range(trials):
                sampled_rows[trial] = self.sample_row(draws[trial])
                load_center(&job.rows, sampled_rows[trial], <double*>get_candidate(job, trial), job.rows.starts != NULL)
            if job.seeds == 0:
                self.first_seed = sampled_rows[0]
            else:
                self.prepare_filter()
                run_tasks(score_chunk, job, self.chunks, self.threads)
                for trial in range(trials):
                    gain = 0
                    for index in range(self.chunks):
                        gain += job.chunks[index].gains[trial]
                    if gain > best_gain:
                        best_gain, job.best_trial = gain, trial
            run_tasks(reassign_chunk, job, self.chunks, self.threads)
            if self.seeds != NULL:
                for j in range(d):
                    self.seeds[job.seeds * d + j] = get_candidate(job, job.best_trial)[j]
            job.seeds += 1
        return sampled_rows[job.best_trial]
