"""Nearest clusters under any distance matrix, by the update formula of Lance and Williams (1967).

After clusters a and b merge, the distance to a third cluster k is alpha_a d(a, k) + alpha_b d(b, k) + beta d(a, b),
or the maximum for complete linkage. `make_update` computes the coefficients and `apply_lance_williams` is the
formula. `SquareMatrixClusters.merge` is the textbook update of a row and a column.

Column updates miss the cache in a large matrix, so `LazyMatrixClusters` only appends each merge to a log, and
`replay_updates` applies the log to a row when that row is next needed. The row of a single point is computed on
demand, and is stored only if that leaves capacity for all future rows, so memory never exceeds one condensed
matrix. A cluster is no nearer to a point than its nearest member, so the point's k-nearest-neighbor list usually
makes its row unnecessary.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector
from sprylearn._kernels.common.parallel cimport ceil_divide, run_tasks
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, first, least_lane, load, minimum, prefetch, splat
from sprylearn._kernels.linkage.clusters cimport (
    CENTROID, COMPLETE, MEDIAN, WARD, Clusters, Components, Method, Nearest, get_inverse_size, update_nearest,
)
from sprylearn._kernels.linkage.linkage_matrix cimport find_root

cnp.import_array()

cdef enum:
    BLOCK_VALUES = 1 << 20
    MIN_BLOCK_ROWS = 48
    SCAN_COLUMNS = 8 * DOUBLE_LANES
    MAX_PRECOMPUTED_ROWS = 32
    GATHERED_ROWS = 16

# The merge of column b into column a or, if a < 0, the removal of merged columns that starts the next layout.
ctypedef struct Update:
    int32_t a
    int32_t b
    double alpha_a
    double alpha_b
    double offset  # -beta d(a, b)

ctypedef struct DistanceRow:
    double* values  # NULL for a point whose row is not stored
    Py_ssize_t applied_count  # how many updates of the log the row reflects
    Py_ssize_t layout  # how many times its merged columns have been removed
    bint is_full_width

ctypedef double* RowMemory

# The task of one cluster: update its row, or those of its two parts, and find its nearest neighbor.
ctypedef struct RowTask:
    int32_t cluster
    DistanceRow parts[2]
    Update merge_update
    double* out

ctypedef struct RowUpdateJob:
    Method method
    const Update* log
    Py_ssize_t update_count
    const vector[int32_t]* retained_columns  # by layout: the columns that it retains from the previous layout
    Py_ssize_t n, column_count
    const int32_t* column_clusters
    const int32_t* cluster_columns
    const double* inverse_sizes  # by column
    const RowTask* tasks
    Nearest* nearest


cdef inline double apply_lance_williams(
    bint is_complete, const Update* update, double distance_a, double distance_b
) noexcept nogil:
    """Return the distance from a third cluster to the merged one, given its distances to the two parts."""
    if is_complete:
        return max(distance_a, distance_b)
    return (update.alpha_a * distance_a + update.alpha_b * distance_b) - update.offset


cdef inline Py_ssize_t get_column_count(const RowUpdateJob* job, Py_ssize_t layout) noexcept nogil:
    return job.retained_columns[layout - 1].size() if layout else job.n


cdef inline void replay_updates(
    bint is_complete, const RowUpdateJob* job, DistanceRow* row, Py_ssize_t stop
) noexcept nogil:
    """Apply the logged updates that `row` has not seen yet, up to index `stop`."""
    cdef double* values = row.values
    cdef const Update* update
    cdef const int32_t* retained
    cdef Py_ssize_t index, j, column_count = get_column_count(job, row.layout)
    # Updates access the row at random, and a sequential prefetch is much faster.
    if 64 * (stop - row.applied_count) > column_count:
        for j in range(0, column_count, 8):
            prefetch(values + j)
    for index in range(row.applied_count, stop):
        update = job.log + index
        if update.a >= 0:
            values[update.a] = apply_lance_williams(is_complete, update, values[update.a], values[update.b])
            values[update.b] = INFINITY
        else:
            retained = job.retained_columns[row.layout].const_data()
            row.layout += 1
            for j in range(get_column_count(job, row.layout)):
                values[j] = values[retained[j]]
    row.applied_count = max(row.applied_count, stop)


cdef inline Py_ssize_t find_min_column(
    bint is_ward, const RowUpdateJob* job, const double* row, double inverse
) noexcept nogil:
    """Return the first column of minimum distance. Only the block that contains it is read without SIMD."""
    cdef Py_ssize_t pass_index, start, j, best_start = 0, column = 0
    cdef Py_ssize_t vectorized_count = job.column_count - job.column_count % SCAN_COLUMNS
    cdef double best = INFINITY, value
    cdef Doubles minima, values
    for start from 0 <= start < vectorized_count by SCAN_COLUMNS:
        minima = splat(<double>INFINITY)
        for j from start <= j < start + SCAN_COLUMNS by DOUBLE_LANES:
            values = load(row + j)
            minima = minimum(minima, values / (load(job.inverse_sizes + j) + splat(inverse)) if is_ward else values)
        value = first(least_lane(minima))
        if value < best:
            best, best_start = value, start
    best = INFINITY
    for pass_index in range(2):
        start = vectorized_count if pass_index else best_start
        for j in range(start, min(start + SCAN_COLUMNS, job.column_count)):
            value = row[j] / (job.inverse_sizes[j] + inverse) if is_ward else row[j]
            if value < best:
                best, column = value, j
    return column


cdef inline void update_row(bint is_complete, const RowUpdateJob* job, const RowTask* task) noexcept nogil:
    """Bring the row of the task's cluster up to date, first combining the rows of its two parts if it is new.

    Combining two rows commutes with the column updates, so they are combined as early as possible and the rest of
    the log is replayed only once.
    """
    cdef DistanceRow row = task.parts[0], other = task.parts[1]
    cdef Update merge_update = task.merge_update
    cdef Py_ssize_t j
    if other.values != NULL:
        replay_updates(is_complete, job, &row, other.applied_count)
        replay_updates(is_complete, job, &other, row.applied_count)
        for j in range(get_column_count(job, row.layout)):
            row.values[j] = apply_lance_williams(is_complete, &merge_update, row.values[j], other.values[j])
    replay_updates(is_complete, job, &row, job.update_count)
    if task.out != row.values:
        memcpy(task.out, row.values, job.column_count * sizeof(double))


cdef inline void find_nearest(const RowUpdateJob* job, int32_t cluster, double* row) noexcept nogil:
    cdef Py_ssize_t own_column = job.cluster_columns[cluster], column
    cdef double distance
    row[own_column] = INFINITY
    if job.method == WARD:
        column = find_min_column(True, job, row, job.inverse_sizes[own_column])
        distance = 2 * row[column] / (job.inverse_sizes[own_column] + job.inverse_sizes[column])
    else:
        column = find_min_column(False, job, row, 1)
        distance = row[column]
    job.nearest[cluster] = Nearest(max(distance, 0.0), job.column_clusters[column] if distance < INFINITY else -1)


cdef void run_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef RowUpdateJob job = (<const RowUpdateJob*>context)[0]
    cdef RowTask task = job.tasks[index]
    if job.method == COMPLETE:
        update_row(True, &job, &task)
    else:
        update_row(False, &job, &task)
    find_nearest(&job, task.cluster, task.out)


cdef Update make_update(Clusters clusters, int32_t a, int32_t b, double distance) noexcept:
    """Return the Lance-Williams coefficients for merging clusters `a` and `b`, which are `distance` apart."""
    cdef Method method = clusters.method
    cdef Update update = Update(a, b, clusters.get_merge_coefficient(b, a), clusters.get_merge_coefficient(a, b), 0)
    if method == WARD:  # rows hold squared distances between centroids
        distance *= (get_inverse_size(method, clusters.sizes[a]) + get_inverse_size(method, clusters.sizes[b])) / 2
    if method == WARD or method == CENTROID or method == MEDIAN:
        update.offset = update.alpha_a * update.alpha_b * distance
    return update


@cython.final
cdef class SquareMatrixClusters(Clusters):
    """For few points, whose square distance matrix fits in cache. Takes ownership of `square`."""

    cdef double* values
    cdef vector[double] inverse_sizes
    cdef vector[int32_t] indices

    def __init__(self, str method, sizes, square):
        Clusters.__init__(self, method, sizes, 1)
        self.owners.append(square)
        self.values = <double*>array_data(square, cnp.NPY_FLOAT64, self.n * self.n)
        for c in range(self.n):
            self.indices.push_back(c)
            self.inverse_sizes.push_back(get_inverse_size(self.method, self.sizes[c]))

    cdef int merge(self, int32_t a, int32_t b, double distance) except -1:
        cdef Update update = make_update(self, a, b, distance)
        cdef Py_ssize_t n = self.n, j
        cdef double* row = self.values + a * n
        # Row a becomes that of the merged cluster.
        for j in range(n):
            row[j] = apply_lance_williams(self.method == COMPLETE, &update, row[j], self.values[b * n + j])
        # Copy it to column a, and remove column b from all searches.
        for j in range(n):
            self.values[j * n + a] = row[j]
            self.values[j * n + b] = INFINITY
        Clusters.merge(self, a, b, distance)
        self.inverse_sizes[a] = get_inverse_size(self.method, self.sizes[a])
        return 0

    cdef int search(self, const int32_t* batch, Py_ssize_t count, Nearest* nearest) except -1:
        cdef RowUpdateJob job = RowUpdateJob(
            self.method, NULL, 0, NULL, self.n, self.n, self.indices.data(), self.indices.data(),
            self.inverse_sizes.data(), NULL, nearest,
        )
        for index in range(count):
            find_nearest(&job, batch[index], self.values + batch[index] * self.n)
        return 0


cdef class OnDemandClusters(Clusters):
    """`compute_rows(points, out)` writes the distances from `points` to all points, in `row_cycles` cycles a row."""

    cdef object compute_rows
    cdef double row_cycles
    cdef cnp.ndarray block

    def __init__(self, str method, sizes, int threads, compute_rows, double row_cycles):
        Clusters.__init__(self, method, sizes, threads)
        self.compute_rows, self.row_cycles = compute_rows, row_cycles
        self.block = new_matrix(min(max(BLOCK_VALUES // self.n, MIN_BLOCK_ROWS), self.n + 2), self.n, cnp.NPY_FLOAT64)

    cdef double estimate_search_cycles(self) noexcept:
        return self.row_cycles + 4 * self.n

    cdef double* get_block_row(self, Py_ssize_t i) noexcept:
        return <double*>cnp.PyArray_DATA(self.block) + i * self.n

    cdef int fill_block(self, const int32_t* points, Py_ssize_t count) except -1:
        if count:
            chosen = new_vector(count, cnp.NPY_INT32)
            memcpy(cnp.PyArray_DATA(chosen), points, count * sizeof(int32_t))
            self.compute_rows(chosen, self.block[:count])
        return 0


@cython.final
cdef class LazyMatrixClusters(OnDemandClusters):
    """One row of distances for each cluster, updated from a log of merges when it is read."""
    cdef vector[Update] log
    cdef vector[vector[int32_t]] retained_columns
    cdef vector[DistanceRow] rows
    # The cluster whose row is still to be combined, or -1.
    cdef vector[int32_t] column_clusters, cluster_columns, absorbed
    cdef vector[Update] merge_updates
    cdef vector[double] inverse_sizes
    cdef vector[RowTask] tasks
    cdef vector[int32_t] pending_points, unresolved_points
    cdef object arena
    cdef double* arena_top
    cdef Py_ssize_t free_capacity, uncached_count, cursor
    cdef vector[RowMemory] free_rows, free_narrow_rows  # reused to avoid page faults
    cdef vector[int32_t] parents
    cdef vector[vector[int32_t]] earlier_columns  # `cluster_columns` in each past layout
    cdef const double* neighbor_distances
    cdef const int64_t* neighbor_indices
    cdef Py_ssize_t neighbor_count

    def __init__(self, str method, sizes, int threads, compute_rows, double row_cycles, distances=None, neighbors=None):
        """`distances` and `neighbors` are the k-nearest-neighbor lists. The centroid-based methods take none."""
        OnDemandClusters.__init__(self, method, sizes, threads, compute_rows, row_cycles)
        cdef int32_t c
        self.owners += [distances, neighbors]
        self.neighbor_count = 0 if neighbors is None else neighbors.shape[1]
        self.neighbor_distances = <const double*>array_data(distances, cnp.NPY_FLOAT64, self.n * self.neighbor_count)
        self.neighbor_indices = <const int64_t*>array_data(neighbors, cnp.NPY_INT64, self.n * self.neighbor_count)
        self.free_capacity, self.uncached_count = (self.n // 2 + MAX_PRECOMPUTED_ROWS) * self.n, self.n
        self.arena = new_vector(self.free_capacity, cnp.NPY_FLOAT64)
        self.arena_top = <double*>cnp.PyArray_DATA(self.arena)
        self.rows.assign(self.n, DistanceRow(NULL, 0, 0, False))
        self.absorbed.assign(self.n, -1)
        self.merge_updates.resize(self.n)
        for c in range(self.n):
            self.column_clusters.push_back(c)
            self.inverse_sizes.push_back(get_inverse_size(self.method, self.sizes[c]))
        self.cluster_columns = self.column_clusters
        self.parents = self.column_clusters

    cdef int merge(self, int32_t a, int32_t b, double distance) except -1:
        cdef Update update = make_update(self, a, b, distance)
        update.a, update.b = self.cluster_columns[a], self.cluster_columns[b]
        Clusters.merge(self, a, b, distance)
        self.log.push_back(update)
        self.absorbed[a] = b
        self.merge_updates[a] = update
        self.parents[b] = a
        self.inverse_sizes[update.a] = get_inverse_size(self.method, self.sizes[a])
        return 0

    cdef double estimate_search_cycles(self) noexcept:
        return (self.row_cycles + 4 * self.n) / (3 if self.neighbor_count else 1)

    cdef int compact_columns(self) except -1:
        cdef Py_ssize_t column, column_count = 0
        self.log.push_back(Update(-1, -1, 0, 0, 0))
        if self.neighbor_count:
            self.earlier_columns.push_back(self.cluster_columns)
        self.retained_columns.resize(self.retained_columns.size() + 1)
        for column in range(<Py_ssize_t>self.column_clusters.size()):
            if self.sizes[self.column_clusters[column]] > 0:
                self.retained_columns.back().push_back(column)
                self.column_clusters[column_count] = self.column_clusters[column]
                self.inverse_sizes[column_count] = self.inverse_sizes[column]
                self.cluster_columns[self.column_clusters[column_count]] = column_count
                column_count += 1
        self.column_clusters.resize(column_count)
        return 0

    cdef bint has_capacity(self, Py_ssize_t size) noexcept:
        """Return whether a point may store its row. Every two points without a row need a new one when they merge."""
        return self.free_capacity - size >= (self.uncached_count - 1) // 2 * <Py_ssize_t>self.column_clusters.size()

    cdef double* allocate_row(self, Py_ssize_t size) noexcept:
        self.arena_top, self.free_capacity = self.arena_top + size, self.free_capacity - size
        return self.arena_top - size

    cdef int queue_task(self, int32_t cluster, Nearest* nearest) except -1:
        """Queue the update and the search of the row of `cluster`, and choose where to store that row."""
        cdef Py_ssize_t column_count = self.column_clusters.size(), part_index
        cdef int32_t member
        cdef RowTask task
        cdef double* destination = NULL
        if <Py_ssize_t>self.pending_points.size() + 2 > len(self.block):
            self.run_queued_tasks(nearest)
        task.cluster, task.merge_update = cluster, self.merge_updates[cluster]
        task.parts[1].values = NULL
        cdef Py_ssize_t part_count = 1 + (self.absorbed[cluster] >= 0), computed_count = 0
        for part_index in range(part_count):
            member = self.absorbed[cluster] if part_index else cluster
            task.parts[part_index] = self.rows[member]
            if self.rows[member].values != NULL and destination == NULL:
                destination = self.rows[member].values
            elif self.rows[member].values == NULL:
                task.parts[part_index].values = self.get_block_row(self.pending_points.size())
                computed_count = computed_count + 1
                self.pending_points.push_back(member)
        if destination == NULL and not self.free_narrow_rows.empty():  # rows only ever get narrower
            destination = self.free_narrow_rows.back()
            self.free_narrow_rows.pop_back()
        elif destination == NULL and (part_count == 2 or self.has_capacity(column_count)):
            destination = self.allocate_row(column_count)
        task.out = task.parts[0].values if destination == NULL else destination
        if destination != NULL:
            self.rows[cluster] = DistanceRow(destination, self.log.size(), self.retained_columns.size(), False)
            self.uncached_count -= computed_count
        self.absorbed[cluster] = -1
        self.tasks.push_back(task)
        return 0

    cdef int run_queued_tasks(self, Nearest* nearest) except -1:
        cdef RowUpdateJob job = RowUpdateJob(
            self.method, self.log.data(), self.log.size(), self.retained_columns.data(), self.n,
            self.column_clusters.size(), self.column_clusters.data(), self.cluster_columns.data(),
            self.inverse_sizes.data(), self.tasks.data(), nearest,
        )
        cdef int threads = min(<Py_ssize_t>self.threads, 1 + <Py_ssize_t>self.tasks.size() * self.n // 20000)
        self.fill_block(self.pending_points.data(), self.pending_points.size())
        with nogil:
            run_tasks(run_task, &job, self.tasks.size(), threads)
        for task in self.tasks:
            released_row = task.parts[1].values
            if (
                released_row != NULL and released_row != task.out
                and not self.get_block_row(0) <= released_row < self.get_block_row(len(self.block))
            ):
                if task.parts[1].is_full_width:
                    self.free_rows.push_back(released_row)
                else:
                    self.free_narrow_rows.push_back(released_row)
        self.tasks.clear()
        self.pending_points.clear()
        return 0

    cdef void reserve_row(self, int32_t point) noexcept:
        """Queue `point` for `precompute_rows`, if there is capacity for its row."""
        cdef bint is_combined = self.parents[point] != point and self.absorbed[self.parents[point]] != point
        if is_combined or self.rows[point].values != NULL or self.pending_points.size() == MAX_PRECOMPUTED_ROWS:
            return
        if not self.free_rows.empty():
            self.rows[point] = DistanceRow(self.free_rows.back(), 0, 0, True)
            self.free_rows.pop_back()
        elif self.has_capacity(self.n):
            self.rows[point] = DistanceRow(self.allocate_row(self.n), 0, 0, True)
        else:
            return
        self.pending_points.push_back(point)
        self.uncached_count -= 1

    cdef int precompute_rows(self, int32_t point) except -1:
        """Compute the row of `point` in a batch, which is cheaper per row: with its neighbors', or near the end any."""
        cdef Py_ssize_t index
        self.reserve_row(point)
        for index in range(point * self.neighbor_count, (point + 1) * self.neighbor_count):
            self.reserve_row(self.neighbor_indices[index])
        while (
            8 * self.uncached_count < self.n > self.cursor and self.pending_points.size() < MAX_PRECOMPUTED_ROWS
            and self.has_capacity(self.n)
        ):
            self.reserve_row(self.cursor)
            self.cursor += 1
        self.fill_block(self.pending_points.data(), self.pending_points.size())
        for index in range(<Py_ssize_t>self.pending_points.size()):
            memcpy(self.rows[self.pending_points[index]].values, self.get_block_row(index), self.n * sizeof(double))
        self.pending_points.clear()
        return 0

    cdef bint search_neighbor_list(self, int32_t point, Nearest* nearest) noexcept:
        """Find the nearest cluster of an unmerged point from its neighbor list. Return False if that is
        inconclusive.
        """
        cdef Nearest best = Nearest(INFINITY, -1)
        cdef Py_ssize_t index
        cdef int32_t other
        cdef double distance
        cdef DistanceRow row
        for index in range(point * self.neighbor_count, (point + 1) * self.neighbor_count):
            distance = self.neighbor_distances[index]
            other = find_root(self.parents.data(), self.neighbor_indices[index])
            if distance >= best.distance:
                nearest[point] = best
                return True
            if self.absorbed[other] >= 0:
                return False
            row = self.rows[other]
            if row.values != NULL:  # no update changes the column of an unmerged point
                has_old_layout = row.layout < <Py_ssize_t>self.retained_columns.size()
                distance = (
                    row.values[
                        self.earlier_columns[row.layout][point] if has_old_layout else self.cluster_columns[point]
                    ]
                )
            update_nearest(&best, distance, other)
        return False

    cdef int search(self, const int32_t* batch, Py_ssize_t count, Nearest* nearest) except -1:
        cdef Py_ssize_t index
        cdef int32_t cluster
        cdef vector[int32_t] points
        if 3 * self.active_count < 2 * <Py_ssize_t>self.column_clusters.size():
            self.compact_columns()
        for index in range(count if count < MAX_PRECOMPUTED_ROWS // 2 else 0):
            for cluster in (batch[index], self.absorbed[batch[index]]):
                if self.absorbed[batch[index]] >= 0 and self.rows[cluster].values == NULL:
                    self.precompute_rows(cluster)
        for index in range(count):
            if self.rows[batch[index]].applied_count == 0 and self.absorbed[batch[index]] < 0:
                points.push_back(batch[index])
            else:
                self.queue_task(batch[index], nearest)
        self.run_queued_tasks(nearest)
        self.unresolved_points.clear()
        for cluster in points:
            if not self.search_neighbor_list(cluster, nearest):
                self.unresolved_points.push_back(cluster)
        for cluster in self.unresolved_points:
            self.queue_task(cluster, nearest)
        return self.run_queued_tasks(nearest)


ctypedef struct ComponentSearchJob:
    Components components
    const int32_t* batch
    const double* rows
    Py_ssize_t n
    Nearest* nearest


cdef void find_nearest_outside_component(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef ComponentSearchJob job = (<const ComponentSearchJob*>context)[0]
    cdef const double* row = job.rows + index * job.n
    cdef int32_t point = job.batch[index], label = job.components.labels[point], j
    cdef Nearest nearest = Nearest(INFINITY, -1)
    for j in range(job.n):
        if (row[j] < nearest.distance) & (job.components.labels[j] != label):
            nearest = Nearest(row[j], j)
    job.nearest[point] = nearest


@cython.final
cdef class StreamingClusters(OnDemandClusters):
    """For single linkage, which stores no rows."""

    cdef int search(self, const int32_t* batch, Py_ssize_t count, Nearest* nearest) except -1:
        cdef ComponentSearchJob job = ComponentSearchJob(self.components, batch, self.get_block_row(0), self.n, nearest)
        cdef Py_ssize_t size
        cdef int threads
        while count:
            size = min(count, len(self.block))
            threads = self.get_thread_count(size)
            self.fill_block(job.batch, size)
            with nogil:
                run_tasks(find_nearest_outside_component, &job, size, threads)
            job.batch, count = job.batch + size, count - size
        return 0


ctypedef struct GatherJob:
    const double* condensed
    const int32_t* points
    Py_ssize_t count, n
    double* out


cdef void gather_row_block(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Read the columns of several points together, since nearby indices share cache lines there."""
    cdef GatherJob job = (<const GatherJob*>context)[0]
    cdef Py_ssize_t start = task * GATHERED_ROWS, stop = min(start + GATHERED_ROWS, job.count), n = job.n
    cdef Py_ssize_t r, i, j, ahead, last = 0
    cdef const double* row_ahead
    cdef const double* row_j = job.condensed - 1
    for r in range(start, stop):
        last = max(last, job.points[r])
    for j in range(last):
        ahead = min(j + 8, last - 1)
        row_ahead = job.condensed + ahead * (2 * n - ahead - 3) // 2 - 1
        for r in range(start, stop):
            prefetch(row_ahead + max(job.points[r], ahead + 1))
            job.out[r * n + j] = row_j[max(job.points[r], j + 1)]
        row_j += n - j - 2
    for r in range(start, stop):
        i = job.points[r]
        job.out[r * n + i] = 0
        memcpy(job.out + r * n + i + 1, job.condensed + i * (2 * n - i - 1) // 2, (n - i - 1) * sizeof(double))


def gather_rows(condensed, points, out, int threads):
    """Write the full rows of `points` from a condensed distance matrix to `out`."""
    cdef Py_ssize_t count = len(points), n = out.shape[1]
    cdef GatherJob job = GatherJob(
        <const double*>array_data(condensed, cnp.NPY_FLOAT64, n * (n - 1) // 2),
        <const int32_t*>array_data(points, cnp.NPY_INT32, count), count, n,
        <double*>array_data(out, cnp.NPY_FLOAT64, count * n),
    )
    with nogil:
        run_tasks(gather_row_block, &job, ceil_divide(count, GATHERED_ROWS), threads)
