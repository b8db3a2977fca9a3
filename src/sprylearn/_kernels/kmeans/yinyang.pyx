"""The k-means assignment step for dense rows, which skips the distances that bounds rule out.

Each row has an upper bound on the distance to its center, and a lower bound for each group of the other centers:
Ding, Zhao, Shen, Musuvathi and Mytkowicz, "Yinyang k-means" (2015). With one group, this is Hamerly, "Making
k-means even faster" (2010). `assign_chunk` is the core loop. Rows that pass the global and group filters are
batched for the 16-bit distance tile, and near ties are resolved with exact distances, so the labels equal those of
Lloyd's algorithm.

Distances are in steps of the quantization grid. An upper bound is stored minus, and a lower bound plus, the
cumulative drift of its centers at that time, so an iteration never writes the bounds of a filtered row. Centers are
stored group by group, and a center's index in that order is its *slot*.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy
from libcpp.algorithm cimport nth_element
from libcpp.utility cimport pair
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_aligned, owned_zeros
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView, copy_row, fetch_row, prefetch_row
from sprylearn._kernels.common.parallel cimport (
    CACHE_LINE, Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks,
)
from sprylearn._kernels.common.simd cimport (
    FLOAT_LANES, TILE_ROWS, Floats, Ints, first, keep_bits, lane_numbers, least_lane, less_bits, load, look_up,
    lowest_bit, maximum, minimum, prefetch, splat, square_root, store, store_positions, to_floats, trade_lanes,
    where_less,
)
from sprylearn._kernels.distance.quantization cimport (
    QuantizedRow, encode_into_panels, get_code_bytes, get_panel_size, length_to_score_bound, reduced_to_length,
    score_tile,
)
from sprylearn._kernels.distance.tile cimport PANEL, PRODUCTS
from sprylearn._kernels.kmeans.center_distances cimport compute_dense_distance
from sprylearn._kernels.kmeans.quantized_rows cimport CodesView, get_half_norm, view_codes

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 512
    LIST_CAPACITY = CHUNK_ROWS + 2 * FLOAT_LANES  # lists of a chunk's rows are written a vector at a time
    BLOCK_ROWS = 48  # rows, a whole number of tiles and of vectors
    GATHER_CYCLES = 24  # to gather an active row and scatter its results
    ALL_LANES = (1 << FLOAT_LANES) - 1
    MAX_DISTANCE = 1 << 16  # no two codes are farther apart, and no lower bound is larger

CHUNK_ROW_COUNT = CHUNK_ROWS

ctypedef struct BestCenter:
    int32_t key
    float lower

# The working state of one chunk. Lower bounds include their group's drift, like the stored ones.
ctypedef struct ChunkWorkspace:
    Py_ssize_t first_row
    Py_ssize_t size
    float* lower  # the chunk's stored bounds, group by group
    int32_t active_rows[LIST_CAPACITY]
    int32_t batch[LIST_CAPACITY]
    # Each row's best center so far, by the row's position in the chunk.
    int32_t slot[LIST_CAPACITY]
    float upper_bound[LIST_CAPACITY]  # minus infinity for a row that the global filter removed
    BestCenter best_centers[LIST_CAPACITY]
    # The results of the last scan, by position in its batch.
    int32_t best_key[LIST_CAPACITY]
    int32_t best_slot[LIST_CAPACITY]
    float best_upper[LIST_CAPACITY]
    float best_lower[LIST_CAPACITY]
    float second_lower[LIST_CAPACITY]

ctypedef struct AssignmentJob:
    RowsView rows
    CodesView codes
    Py_ssize_t k, group_count, group_size, first_chunk
    int32_t slot_mask  # a key is a score whose low bits are replaced by the center's index in its group
    int32_t* labels
    float* upper  # by row: an upper bound on the distance to its center
    float* lower  # by chunk, group and row: a lower bound on the distance to the group's other centers
    double* centers
    int32_t* panels
    int32_t* slot_centers  # by slot
    int32_t* center_groups  # by center
    float* penalty  # by slot: infinite for a clipped center, whose codes give no upper bound
    bint has_penalty  # whether any penalty is infinite
    float* center_drift  # by center: the total distance that it has moved
    float* group_drift  # by group: the sum over iterations of the largest move of any of its centers
    float error  # quantization error of a row plus that of a center
    float rounding_margin  # covers the float32 rounding of the stored bounds
    Scratch scratch
    Py_ssize_t workspace, row_buffer, code_buffer, own_groups, own_counts


cdef inline uint32_t apply_global_filter(
    const AssignmentJob* job, const ChunkWorkspace* workspace, Py_ssize_t i, Floats upper_bound
) noexcept nogil:
    """Return the bit mask of the rows of one vector that have a lower bound at or below `upper_bound`."""
    cdef Floats min_lower_bound = load(workspace.lower + i) - splat(job.group_drift[0])
    cdef Py_ssize_t g
    for g in range(1, job.group_count):
        min_lower_bound = minimum(
            min_lower_bound, load(workspace.lower + g * CHUNK_ROWS + i) - splat(job.group_drift[g])
        )
    return less_bits(upper_bound + splat(job.rounding_margin), min_lower_bound) ^ ALL_LANES


cdef Py_ssize_t find_active_rows(const AssignmentJob* job, ChunkWorkspace* workspace) noexcept nogil:
    """List the rows whose bounds no longer prove their label, and return their count."""
    cdef const float* upper = job.upper + workspace.first_row
    cdef const int32_t* labels = job.labels + workspace.first_row
    cdef Py_ssize_t i, g, count = 0
    for i from 0 <= i < workspace.size by FLOAT_LANES:
        for g in range(job.group_count):  # more streams than the hardware prefetcher tracks
            prefetch(workspace.lower + g * CHUNK_ROWS + i + CACHE_LINE)
        count += store_positions(
            &workspace.active_rows[count],
            apply_global_filter(job, workspace, i, load(upper + i) + look_up(job.center_drift, labels + i)), i
        )
        store(&workspace.upper_bound[i], splat(<float>-INFINITY))
        store(&workspace.slot[i], splat(<int32_t>0))
    return count


cdef inline void find_two_lowest_keys(
    int row_count, const AssignmentJob* job, const int32_t* codes, const int32_t* batch, Py_ssize_t g, Ints* best,
    Ints* second
) noexcept nogil:
    """For `row_count` rows, find in each lane the two lowest keys among the centers of group `g`."""
    cdef Ints scores[2 * TILE_ROWS]
    cdef Ints slots = lane_numbers(), high_bits = splat(<int32_t>~job.slot_mask), left, right, lower_key
    cdef const int32_t* rows[TILE_ROWS]
    cdef Py_ssize_t words = job.codes.grid.words, size = get_panel_size(&job.codes.grid), scanned_count = 0
    cdef Py_ssize_t center_count = min(job.group_size, job.k - g * job.group_size)
    cdef const int32_t* panel = job.panels + g * (job.group_size // PANEL) * size
    cdef int r
    for r in range(row_count):
        rows[r] = codes + batch[r] * words
    while True:
        score_tile(PRODUCTS, row_count, rows, panel, words, scores)
        for r in range(row_count):
            left = keep_bits(scores[2 * r], high_bits) | slots
            right = keep_bits(scores[2 * r + 1], high_bits) | (slots + splat(<int32_t>FLOAT_LANES))
            lower_key = minimum(left, right)
            if scanned_count == 0:
                best[r], second[r] = lower_key, maximum(left, right)
            else:
                second[r] = minimum(minimum(second[r], maximum(left, right)), maximum(best[r], lower_key))
                best[r] = minimum(best[r], lower_key)
        scanned_count += PANEL
        if scanned_count >= center_count:
            return
        slots, panel = slots + splat(<int32_t>PANEL), panel + size


cdef inline void merge_pairs(Ints* best, Ints* second, int lane_distance) noexcept nogil:
    cdef Ints lows[2]
    cdef Ints highs[2]
    cdef int r
    for r in range(FLOAT_LANES // (2 * lane_distance)):
        lows[0], lows[1], highs[0], highs[1] = best[2 * r], best[2 * r + 1], second[2 * r], second[2 * r + 1]
        trade_lanes(&lows[0], &lows[1], lane_distance)
        trade_lanes(&highs[0], &highs[1], lane_distance)
        best[r] = minimum(lows[0], lows[1])
        second[r] = minimum(minimum(highs[0], highs[1]), maximum(lows[0], lows[1]))


cdef inline void merge_lanes(Ints* best, Ints* second) noexcept nogil:
    """Reduce one vector for each of `FLOAT_LANES` rows to one vector whose lane r has the two lowest keys of row r."""
    merge_pairs(best, second, 1)
    merge_pairs(best, second, 2)
    merge_pairs(best, second, 4)
    merge_pairs(best, second, 8)


cdef inline Floats key_to_distance(Ints key, Ints half_norm, int32_t margin) noexcept nogil:
    """Return the distance between two quantized rows. `margin` compensates for the bits that `key` drops."""
    cdef Ints half_squared_distance = minimum(key, splat(<int32_t>(INT32_MAX - (1 << 24))) - half_norm) + half_norm
    return square_root(splat(<float>2) * to_floats(maximum(half_squared_distance + splat(margin), splat(<int32_t>0))))


cdef inline void compute_bounds(
    const AssignmentJob* job, ChunkWorkspace* workspace, Py_ssize_t g, Py_ssize_t position, Ints key, Ints second_key,
    Ints flagged_half_norm
) noexcept nogil:
    """Convert the two lowest keys of one vector of rows to bounds on their true distances."""
    cdef Ints half_norm = maximum(flagged_half_norm, splat(<int32_t>-1) - flagged_half_norm)
    cdef Floats error = splat(job.error), drift = splat(job.group_drift[g])
    cdef Floats upper = key_to_distance(key, half_norm, job.slot_mask + 1) + error
    store(&workspace.best_key[position], key)
    store(&workspace.best_slot[position], keep_bits(key, splat(job.slot_mask)) + splat(<int32_t>(g * job.group_size)))
    if job.has_penalty:
        upper = upper + look_up(job.penalty, &workspace.best_slot[position])
    upper = where_less(to_floats(flagged_half_norm), splat(<float>0), splat(<float>INFINITY), upper)
    store(&workspace.best_upper[position], upper)
    store(&workspace.second_lower[position], key_to_distance(second_key, half_norm, -job.slot_mask) - error + drift)
    if job.group_count > 1:
        store(&workspace.best_lower[position], key_to_distance(key, half_norm, -job.slot_mask) - error + drift)


cdef void scan_group(
    const AssignmentJob* job, ChunkWorkspace* workspace, Py_ssize_t g, int32_t* batch, Py_ssize_t count
) noexcept nogil:
    """Bound the distances from a batch of rows to the two nearest centers of group g."""
    cdef Ints best[BLOCK_ROWS]
    cdef Ints second[BLOCK_ROWS]
    cdef const int32_t* codes = job.codes.words + workspace.first_row * job.codes.grid.words
    cdef const int32_t* half_norms = job.codes.half_norms + workspace.first_row
    cdef Py_ssize_t start, size, r
    store(batch + count, splat(batch[count - 1]))
    store(batch + count + FLOAT_LANES, splat(batch[count - 1]))
    for start from 0 <= start < count by BLOCK_ROWS:
        size, r = min(count - start, <Py_ssize_t>BLOCK_ROWS), 0
        while size - r > 2:
            find_two_lowest_keys(TILE_ROWS, job, codes, batch + start + r, g, &best[r], &second[r])
            r += TILE_ROWS
        while r < size:
            find_two_lowest_keys(1, job, codes, batch + start + r, g, &best[r], &second[r])
            r += 1
        while r % FLOAT_LANES and r < round_up(size, FLOAT_LANES):
            best[r], second[r] = best[0], second[0]
            r += 1
        for r from 0 <= r < size by FLOAT_LANES:
            merge_lanes(&best[r], &second[r])
            compute_bounds(job, workspace, g, start + r, best[r], second[r], look_up(half_norms, batch + start + r))


cdef inline void set_best_center(
    ChunkWorkspace* workspace, Py_ssize_t g, Py_ssize_t position, int32_t i
) noexcept nogil:
    """Make the nearest center that the scan of group `g` found the best center of row `i`."""
    workspace.best_centers[i] = BestCenter(workspace.best_key[position], workspace.best_lower[position])
    workspace.slot[i], workspace.upper_bound[i] = workspace.best_slot[position], workspace.best_upper[position]
    workspace.lower[g * CHUNK_ROWS + i] = workspace.second_lower[position]


cdef inline void update_lower_bound(
    const AssignmentJob* job, ChunkWorkspace* workspace, int32_t i, int32_t center, float distance
) noexcept nogil:
    """Lower the bound of the group of `center`, which is not the best center of row `i`, to `distance`."""
    cdef Py_ssize_t g = job.center_groups[center]
    workspace.lower[g * CHUNK_ROWS + i] = min(workspace.lower[g * CHUNK_ROWS + i], distance + job.group_drift[g])


cdef void scan_whole_chunk(const AssignmentJob* job, ChunkWorkspace* workspace) noexcept nogil:
    """Scan every row. With one group and mostly active rows, this is faster than gathering them."""
    cdef Py_ssize_t i
    for i from 0 <= i < workspace.size by FLOAT_LANES:
        store(&workspace.batch[i], lane_numbers() + splat(<int32_t>i))
    scan_group(job, workspace, 0, workspace.batch, workspace.size)
    memcpy(workspace.slot, workspace.best_slot, workspace.size * sizeof(int32_t))
    memcpy(workspace.upper_bound, workspace.best_upper, workspace.size * sizeof(float))
    memcpy(workspace.lower, workspace.second_lower, workspace.size * sizeof(float))


cdef void scan_own_groups(
    const AssignmentJob* job, ChunkWorkspace* workspace, Py_ssize_t count, int thread
) noexcept nogil:
    """Scan, for each active row, the group of its current center, which tightens its upper bound."""
    cdef int32_t* batches = <int32_t*>part(&job.scratch, thread, job.own_groups)
    cdef int32_t* counts = <int32_t*>part(&job.scratch, thread, job.own_counts)
    cdef const int32_t* labels = job.labels + workspace.first_row
    cdef const char* codes = <const char*>(job.codes.words + workspace.first_row * job.codes.grid.words)
    cdef int32_t* batch
    cdef Py_ssize_t g, position, size = 4 * job.codes.grid.words
    if job.group_count == 1:
        batches, counts[0] = workspace.active_rows, count
    else:
        for g in range(job.group_count):
            counts[g] = 0
        for position in range(count):
            prefetch(codes + workspace.active_rows[position] * size)
            prefetch(codes + workspace.active_rows[position] * size + min(size - 1, <Py_ssize_t>CACHE_LINE))
            g = job.center_groups[labels[workspace.active_rows[position]]]
            batches[g * LIST_CAPACITY + counts[g]] = workspace.active_rows[position]
            counts[g] += 1
    for g in range(job.group_count):
        batch, count = batches + g * LIST_CAPACITY, counts[g]
        if count:
            scan_group(job, workspace, g, batch, count)
        for position in range(count):
            set_best_center(workspace, g, position, batch[position])


cdef void scan_other_groups(const AssignmentJob* job, ChunkWorkspace* workspace) noexcept nogil:
    """Apply the group filter: scan each group for the rows whose lower bound for it is below their upper bound."""
    cdef Py_ssize_t g, position, count, size = workspace.size
    cdef float* lower
    cdef float* previous_lower
    cdef Floats drift
    cdef int32_t i
    for g in range(job.group_count):
        count = 0
        lower = workspace.lower + g * CHUNK_ROWS
        drift = splat(job.group_drift[g] + job.rounding_margin)
        for position from 0 <= position < size by FLOAT_LANES:
            count += store_positions(
                &workspace.batch[count],
                less_bits(load(lower + position) - drift, load(&workspace.upper_bound[position])), position
            )
        if count:
            scan_group(job, workspace, g, workspace.batch, count)
        for position in range(count):
            i = workspace.batch[position]
            lower[i] = workspace.best_lower[position]
            if workspace.best_key[position] < workspace.best_centers[i].key:
                # The previous best center is now one of the others, so its group's lower bound must cover it.
                previous_lower = (
                    workspace.lower + job.center_groups[job.slot_centers[workspace.slot[i]]] * CHUNK_ROWS + i
                )
                previous_lower[0] = min(previous_lower[0], workspace.best_centers[i].lower)
                set_best_center(workspace, g, position, i)


cdef Py_ssize_t store_results(const AssignmentJob* job, ChunkWorkspace* workspace) noexcept nogil:
    """Store the new labels and upper bounds. List the near ties, whose bounds still overlap, and return their count."""
    cdef int32_t* labels = job.labels + workspace.first_row
    cdef float* upper = job.upper + workspace.first_row
    cdef Py_ssize_t i, near_tie_count = 0
    cdef Ints new_labels
    cdef Floats upper_bound, filtered = splat(<float>-INFINITY)
    for i from 0 <= i < workspace.size by FLOAT_LANES:
        upper_bound = load(&workspace.upper_bound[i])
        if less_bits(filtered, upper_bound):
            new_labels = (
                look_up(job.slot_centers, &workspace.slot[i]) if job.group_count > 1 else load(&workspace.slot[i])
            )
            store(labels + i, where_less(filtered, upper_bound, new_labels, load(labels + i)))
            store(
                upper + i,
                where_less(filtered, upper_bound, upper_bound - look_up(job.center_drift, labels + i), load(upper + i))
            )
            near_tie_count += store_positions(
                &workspace.batch[near_tie_count], apply_global_filter(job, workspace, i, upper_bound), i
            )
    return near_tie_count


cdef double compute_exact_distance(const AssignmentJob* job, const double* x, int32_t center) noexcept nogil:
    return compute_dense_distance(job.codes.grid.metric, x, job.centers + center * job.rows.d, job.rows.d)


cdef void resolve_near_tie(
    const AssignmentJob* job, ChunkWorkspace* workspace, int32_t i, double* buffer
) noexcept nogil:
    """Label row `i` by the exact distance to every center that its quantized distance cannot rule out."""
    cdef Py_ssize_t row = workspace.first_row + i, panel_size = get_panel_size(&job.codes.grid), g, slot
    cdef const int32_t* words = job.codes.words + row * job.codes.grid.words
    cdef const double* x = fetch_row(&job.rows, row, buffer)
    cdef int32_t best_center = job.slot_centers[workspace.slot[i]], half_norm = get_half_norm(&job.codes, row), center
    cdef double best_distance = compute_exact_distance(job, x, best_center)
    cdef double upper_bound = reduced_to_length(&job.codes.grid, best_distance), distance
    cdef Ints scores[2]
    cdef Ints bound, rejected, no_score = splat(<int32_t>INT32_MAX)
    cdef uint32_t candidate_mask
    for g in range(job.group_count):
        if workspace.lower[g * CHUNK_ROWS + i] - job.group_drift[g] > upper_bound + job.rounding_margin:
            continue
        # Rebuild the group's lower bound, from the exact distances and from the lowest rejected score.
        workspace.lower[g * CHUNK_ROWS + i] = MAX_DISTANCE + job.group_drift[g]
        rejected = no_score
        for slot from g * job.group_size <= slot < min((g + 1) * job.group_size, job.k) by PANEL:
            score_tile(PRODUCTS, 1, &words, job.panels + slot // PANEL * panel_size, job.codes.grid.words, scores)
            bound = splat(length_to_score_bound(&job.codes.grid, upper_bound + job.error, half_norm))
            rejected = minimum(rejected, where_less(scores[0], bound, no_score, scores[0]))
            rejected = minimum(rejected, where_less(scores[1], bound, no_score, scores[1]))
            candidate_mask = less_bits(scores[0], bound) | less_bits(scores[1], bound) << FLOAT_LANES
            while candidate_mask:
                center = job.slot_centers[slot + lowest_bit(candidate_mask)]
                candidate_mask &= candidate_mask - 1
                if center == best_center:
                    continue
                distance = compute_exact_distance(job, x, center)
                if distance < best_distance or (distance == best_distance and center < best_center):
                    # After the swap, `center` is the previous best, which its group's lower bound must cover.
                    best_center, center = center, best_center
                    best_distance, distance = distance, best_distance
                    upper_bound = reduced_to_length(&job.codes.grid, best_distance)
                update_lower_bound(
                    job, workspace, i, center, min(reduced_to_length(&job.codes.grid, distance), <double>MAX_DISTANCE)
                )
        update_lower_bound(
            job, workspace, i, job.slot_centers[g * job.group_size],
            first(key_to_distance(least_lane(rejected), splat(half_norm), 0)) - job.error,
        )
    job.labels[row] = best_center
    job.upper[row] = min(upper_bound, 2.0 * MAX_DISTANCE) - job.center_drift[best_center]


cdef void assign_chunk(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Update the labels and the bounds of one chunk of rows."""
    cdef const AssignmentJob* job = <const AssignmentJob*>context
    cdef ChunkWorkspace* workspace = <ChunkWorkspace*>part(&job.scratch, thread, job.workspace)
    cdef Py_ssize_t chunk = job.first_chunk + task, position, count, near_tie_count
    workspace.first_row, workspace.lower = chunk * CHUNK_ROWS, job.lower + chunk * job.group_count * CHUNK_ROWS
    workspace.size = min(job.rows.n - workspace.first_row, <Py_ssize_t>CHUNK_ROWS)
    count = find_active_rows(job, workspace)
    if count == 0:
        return

    # Find the nearest center of each active row on the quantized data.
    cdef Py_ssize_t scan_cycles = 10 + round_up(job.k, PANEL) * job.rows.d // 24
    if job.group_count == 1 and count * (scan_cycles + GATHER_CYCLES) > workspace.size * scan_cycles:
        scan_whole_chunk(job, workspace)
    else:
        scan_own_groups(job, workspace, count, thread)
    if job.group_count > 1:
        scan_other_groups(job, workspace)

    # Where the quantization error leaves the nearest center in doubt, use exact distances.
    near_tie_count = store_results(job, workspace)
    for position in range(near_tie_count):
        if position + 1 < near_tie_count:
            prefetch_row(&job.rows, workspace.first_row + workspace.batch[position + 1])
        resolve_near_tie(job, workspace, workspace.batch[position], <double*>part(&job.scratch, thread, job.row_buffer))


cdef int group_centers(AssignmentJob* job) except -1:
    """Group the centers: each group is the ungrouped center farthest from the previous group, and its neighbors."""
    cdef vector[pair[double, int32_t]] by_distance
    cdef Py_ssize_t start, position, farthest = 0
    cdef const double* first_center
    by_distance.resize(job.k)
    for position in range(job.k):
        by_distance[position].second = position
    for start from 0 <= start < job.k - job.group_size by job.group_size:
        first_center = job.centers + by_distance[farthest].second * job.rows.d
        for position in range(start, job.k):
            by_distance[position].first = compute_exact_distance(job, first_center, by_distance[position].second)
        farthest = start + job.group_size
        nth_element(by_distance.begin() + start, by_distance.begin() + farthest, by_distance.end())
        for position in range(farthest, job.k):
            if by_distance[position].first > by_distance[farthest].first:
                farthest = position
    for position in range(job.k):
        job.slot_centers[position] = by_distance[position].second
        job.center_groups[by_distance[position].second] = position // job.group_size
    return 0


@cython.final
cdef class YinyangAssigner:
    """The labels of fixed rows under `k` moving centers, with at most `group_count` lower bounds for each row."""

    cdef AssignmentJob job
    cdef readonly object labels
    cdef list owners
    cdef vector[double] center_drift, group_drift
    cdef int threads
    cdef bint has_groups

    def __init__(self, Rows rows not None, tuple codes not None, Py_ssize_t k, Py_ssize_t group_count, int threads):
        cdef AssignmentJob* job = &self.job
        cdef Py_ssize_t padded_rows = round_up(rows.view.n, CHUNK_ROWS), d = rows.view.d, slot
        self.owners, self.threads = [rows, codes], threads
        job.rows, job.codes, job.k = rows.view, view_codes(codes), k
        job.group_size = round_up(min(ceil_divide(k, group_count), 1 << 20), PANEL)
        job.group_count = ceil_divide(k, job.group_size)
        while job.slot_mask < job.group_size - 1:
            job.slot_mask = 2 * job.slot_mask + 1

        # Bounds of zero prove nothing, so every row is active in the first iteration.
        self.labels = new_aligned(padded_rows, cnp.NPY_INT32)[:rows.view.n]
        job.labels = <int32_t*>cnp.PyArray_DATA(self.labels)
        job.upper = <float*>owned_zeros(self.owners, 4 * padded_rows)
        job.lower = <float*>owned_zeros(self.owners, 4 * padded_rows * job.group_count)
        job.centers = <double*>owned_zeros(self.owners, 8 * k * d)
        job.panels = <int32_t*>owned_zeros(self.owners, 4 * ceil_divide(k, PANEL) * get_panel_size(&job.codes.grid))
        job.slot_centers = <int32_t*>owned_zeros(self.owners, 4 * 2 * k)
        job.center_groups = job.slot_centers + k
        job.penalty = <float*>owned_zeros(self.owners, 4 * (2 * k + job.group_count))
        job.center_drift, job.group_drift = job.penalty + k, job.penalty + 2 * k
        self.center_drift.resize(k)
        self.group_drift.resize(job.group_count)
        for slot in range(rows.view.n, padded_rows):
            job.upper[slot] = -INFINITY  # padding rows are never active
        for slot in range(k, round_up(k, PANEL)):
            job.panels[slot // PANEL * get_panel_size(&job.codes.grid) + slot % PANEL] = INT32_MAX

        job.workspace = reserve(&job.scratch, sizeof(ChunkWorkspace))
        job.row_buffer = reserve(&job.scratch, d * sizeof(double))
        job.code_buffer = reserve(&job.scratch, get_code_bytes(&job.codes.grid))
        job.own_groups = reserve(&job.scratch, job.group_count * LIST_CAPACITY * sizeof(int32_t))
        job.own_counts = reserve(&job.scratch, job.group_count * sizeof(int32_t))
        allocate(&job.scratch, threads)

    def __dealloc__(self):
        free(self.job.scratch.memory)

    def set_centers(self, Rows centers not None):
        """Replace the centers, and add the distance that each moved to its drift, which loosens the bounds."""
        cdef AssignmentJob* job = &self.job
        cdef double* buffer = <double*>part(&job.scratch, 0, job.row_buffer)
        cdef int32_t* code_buffer = <int32_t*>part(&job.scratch, 0, job.code_buffer)
        cdef double* center
        cdef double drift, max_drift, error = 0, max_group_drift = 0
        cdef Py_ssize_t g, slot, c, d = job.rows.d
        cdef QuantizedRow quantized
        if centers.view.n != job.k or centers.view.d != d:
            raise TypeError("centers must have the shape given at construction, (k, n_features).")
        if not self.has_groups:
            for c in range(job.k):
                copy_row(&centers.view, c, job.centers + c * d)
            group_centers(job)
            self.has_groups = True
        job.has_penalty = False
        for g in range(job.group_count):
            max_drift = 0
            for slot in range(g * job.group_size, min((g + 1) * job.group_size, job.k)):
                c = job.slot_centers[slot]
                center = job.centers + c * d
                drift = reduced_to_length(
                    &job.codes.grid, compute_exact_distance(job, fetch_row(&centers.view, c, buffer), c)
                )
                # Enough to invalidate any bound, without costing later bounds precision.
                drift = min(drift, 2.0 * MAX_DISTANCE)
                max_drift = max(max_drift, drift)
                self.center_drift[c] += drift
                job.center_drift[c] = self.center_drift[c]
                copy_row(&centers.view, c, center)
                quantized = encode_into_panels(&job.codes.grid, center, job.panels, slot, code_buffer)
                job.penalty[slot] = INFINITY if quantized.is_clipped else 0
                job.has_penalty |= quantized.is_clipped
                error = max(error, quantized.error)
            self.group_drift[g] += max_drift
            job.group_drift[g] = self.group_drift[g]
            max_group_drift = max(max_group_drift, self.group_drift[g])
        job.rounding_margin = (2 * MAX_DISTANCE + max_group_drift) * 2.0 ** -21
        job.error = job.codes.error + error + MAX_DISTANCE * 2.0 ** -21

    def assign(self, Py_ssize_t start, Py_ssize_t stop):
        """Update the labels of rows `start` to `stop`. `start` is a multiple of `CHUNK_ROW_COUNT`."""
        self.job.first_chunk = start // CHUNK_ROWS
        stop = min(stop, self.job.rows.n)
        with nogil:
            run_tasks(assign_chunk, &self.job, ceil_divide(stop, CHUNK_ROWS) - self.job.first_chunk, self.threads)
