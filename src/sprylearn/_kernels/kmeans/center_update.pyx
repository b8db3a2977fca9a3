"""The k-means update step, the inertia, and the variance that scales the convergence tolerance.

Only rows that changed cluster are added and subtracted. The sums are compensated (Ogita, Rump and Oishi, "Accurate
sum and dot product", 2005), so they do not drift, and lose no precision to a distant origin or to an outlier that
enters and leaves a cluster. Each cluster is updated by one thread, in row order.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport fma, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_aligned, new_matrix, new_vector
from sprylearn._kernels.common.matrix_view cimport ANGULAR, Metric, MetricView, Rows, RowsView, fetch_row, prefetch_row
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, FLOAT_LANES, Doubles, Ints, less_bits, load, load_first, splat, store, store_positions,
)
from sprylearn._kernels.distance.exact cimport DensePair, total_of
from sprylearn._kernels.distance.tile cimport PRODUCTS, SQUARES
from sprylearn._kernels.kmeans.center_distances cimport (
    NORM_PARTS, add_exactly, compute_center_distance, fetch_dense_row, load_center,
)

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 2048
    CHANGE_BATCH = 512
    PREFETCH_DISTANCE = 24  # rows, at most
    VARIANCE_STRIPES = 32

ctypedef struct Cluster:
    double weight_high
    double weight_low
    double shift  # squared, in the last update
    int64_t member_count  # rows of positive weight
    bint changed

ctypedef struct Move:
    int32_t position  # in its chunk
    int32_t old_cluster
    int32_t new_cluster

ctypedef struct Change:
    int64_t row
    int32_t cluster
    int32_t sign

ctypedef struct UpdateJob:
    RowsView rows
    const double* weights
    bint spherical
    bint is_float32  # centers are rounded to float32
    Py_ssize_t k, stride, task_count
    char* records  # for each cluster: a `Cluster`, the sums' high parts, and their low parts
    Py_ssize_t record_bytes
    double* centers
    const int32_t* labels
    int32_t* previous_labels  # each row's cluster in the sums, plus 1
    Move* moves  # a list for each chunk
    int32_t* move_counts
    Scratch scratch
    Py_ssize_t row_buffer, changes


cdef inline Cluster* get_cluster(const UpdateJob* job, Py_ssize_t c) noexcept nogil:
    return <Cluster*>(job.records + c * job.record_bytes)


cdef inline double* get_sums(const UpdateJob* job, Py_ssize_t c) noexcept nogil:
    return <double*>(job.records + c * job.record_bytes + 64)


cdef void find_moves(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef UpdateJob* job = <UpdateJob*>context
    cdef const int32_t* labels = job.labels + chunk * CHUNK_ROWS
    cdef int32_t* previous_labels = job.previous_labels + chunk * CHUNK_ROWS
    cdef int32_t changed[CHUNK_ROWS + FLOAT_LANES]
    cdef Move* moves = job.moves + chunk * CHUNK_ROWS
    cdef Py_ssize_t size = min(job.rows.n - chunk * CHUNK_ROWS, <Py_ssize_t>CHUNK_ROWS), i, index, count = 0
    cdef Py_ssize_t kept_count = 0
    cdef Ints new, old
    for i from 0 <= i < size - FLOAT_LANES + 1 by FLOAT_LANES:
        new, old = load(labels + i) + splat(<int32_t>1), load(previous_labels + i)
        count += store_positions(&changed[count], less_bits(new, old) | less_bits(old, new), i)
    for i in range(size - size % FLOAT_LANES, size):
        changed[count] = i
        count += labels[i] + 1 != previous_labels[i]
    for index in range(count):
        i = changed[index]
        moves[kept_count] = Move(i, previous_labels[i] - 1, labels[i])
        previous_labels[i] = labels[i] + 1
        kept_count += job.weights == NULL or job.weights[chunk * CHUNK_ROWS + i] > 0
    job.move_counts[chunk] = kept_count


cdef inline void add_row(const UpdateJob* job, Py_ssize_t i, Py_ssize_t c, int sign, double* buffer) noexcept nogil:
    cdef const RowsView* rows = &job.rows
    cdef Cluster* cluster = get_cluster(job, c)
    cdef double* highs = get_sums(job, c)
    cdef double* lows = highs + job.stride
    cdef double weight = sign if job.weights == NULL else sign * job.weights[i]
    cdef const double* x
    cdef Doubles high, low, values
    cdef Py_ssize_t j, d = rows.d
    cluster.changed = True
    cluster.member_count += sign
    if job.weights != NULL:
        add_exactly(&cluster.weight_high, &cluster.weight_low, weight)
    if rows.starts != NULL:
        for j in range(rows.starts[i], rows.starts[i + 1]):
            add_exactly(&highs[rows.columns[j]], &lows[rows.columns[j]], weight * (<const double*>rows.values)[j])
        return
    x = fetch_row(rows, i, buffer)
    for j from 0 <= j < d by DOUBLE_LANES:
        values = load(x + j) if j + DOUBLE_LANES <= d else load_first(x + j, d - j)
        high, low = load(highs + j), load(lows + j)
        add_exactly(&high, &low, splat(weight) * values)
        store(highs + j, high)
        store(lows + j, low)


cdef inline double get_weight(const UpdateJob* job, const Cluster* cluster) noexcept nogil:
    return cluster.member_count if job.weights == NULL else cluster.weight_high + cluster.weight_low


cdef double move_to_mean(
    double* center, const double* highs, const double* lows, double weight, Py_ssize_t d, bint spherical,
    bint is_float32, double* mean,
) noexcept nogil:
    """Set `center` to the mean of its cluster, and return its squared shift."""
    cdef double inverse = 1 / weight, estimate, length, shift
    cdef Py_ssize_t j
    for j in range(d):
        estimate = (highs[j] + lows[j]) * inverse
        mean[j] = estimate + (fma(-estimate, weight, highs[j]) + lows[j]) * inverse  # equal rows average to themselves
    if spherical:
        length = sqrt(total_of(PRODUCTS, DensePair(mean, mean, d)))
        if length == 0:
            return 0
        for j in range(d):
            mean[j] /= length
    if is_float32:
        for j in range(d):
            mean[j] = <float>mean[j]
    shift = total_of(SQUARES, DensePair(mean, center, d))
    for j in range(d):
        center[j] = mean[j]
    return shift


cdef void apply_changes(
    const UpdateJob* shared, const Change* changes, Py_ssize_t count, double* buffer
) noexcept nogil:
    cdef UpdateJob job = shared[0]  # a copy, which stores to the sums cannot alias
    cdef Py_ssize_t index, prefetch_distance = max(4, min(PREFETCH_DISTANCE, 2048 // job.rows.d))
    for index in range(-prefetch_distance, count):
        if index + prefetch_distance < count and job.rows.starts == NULL:
            prefetch_row(&job.rows, changes[index + prefetch_distance].row)
        if index >= 0:
            add_row(&job, changes[index].row, changes[index].cluster, changes[index].sign, buffer)


cdef void update_clusters(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const UpdateJob* job = <const UpdateJob*>context
    cdef double* buffer = <double*>part(&job.scratch, thread, job.row_buffer)
    cdef Change* changes = <Change*>part(&job.scratch, thread, job.changes)
    cdef Py_ssize_t low = job.k * task // job.task_count, high = job.k * (task + 1) // job.task_count
    cdef Py_ssize_t chunks = ceil_divide(job.rows.n, CHUNK_ROWS), chunk, index, count = 0, row, c
    cdef const Move* moves
    cdef Cluster* cluster
    for chunk in range(chunks):
        moves = job.moves + chunk * CHUNK_ROWS
        for index in range(job.move_counts[chunk]):
            row = chunk * CHUNK_ROWS + moves[index].position
            changes[count] = Change(row, moves[index].new_cluster, 1)
            count += <size_t>(moves[index].new_cluster - low) < <size_t>(high - low)
            changes[count] = Change(row, moves[index].old_cluster, -1)
            count += <size_t>(moves[index].old_cluster - low) < <size_t>(high - low)
        if count >= CHANGE_BATCH or chunk == chunks - 1:
            apply_changes(job, changes, count, buffer)
            count = 0
    for c in range(low, high):
        cluster = get_cluster(job, c)
        cluster.shift = 0
        if cluster.member_count == 0:
            memset(cluster, 0, job.record_bytes)
        elif cluster.changed and get_weight(job, cluster) > 0:
            cluster.shift = move_to_mean(
                job.centers + c * job.rows.d, get_sums(job, c), get_sums(job, c) + job.stride, get_weight(job, cluster),
                job.rows.d, job.spherical, job.is_float32, buffer,
            )
        cluster.changed = False


@cython.final
cdef class CenterUpdater:
    """Keeps `centers`, a float64 matrix, at the weighted means of the clusters."""

    cdef UpdateJob job
    cdef tuple owners
    cdef int threads

    def __init__(self, Rows rows not None, weights, Metric metric not None, centers, bint is_float32, int threads):
        cdef UpdateJob* job = &self.job
        cdef Py_ssize_t chunks = ceil_divide(rows.view.n, CHUNK_ROWS), d = rows.view.d
        job.rows = rows.view
        job.k = len(centers)
        job.spherical = metric.view.kind == ANGULAR
        job.is_float32 = is_float32
        job.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, rows.view.n)
        job.centers = <double*>array_data(centers, cnp.NPY_FLOAT64, job.k * d)
        job.stride = round_up(d, DOUBLE_LANES)
        job.record_bytes = round_up(64 + 2 * job.stride * sizeof(double), 64)
        records = new_aligned(job.k * job.record_bytes, cnp.NPY_UINT8)
        previous_labels = new_aligned(rows.view.n, cnp.NPY_INT32)
        lists = new_vector(chunks + 3 * rows.view.n, cnp.NPY_INT32)
        self.owners, self.threads = (rows, weights, centers, records, previous_labels, lists), threads
        job.records, job.previous_labels = <char*>cnp.PyArray_DATA(records), <int32_t*>cnp.PyArray_DATA(previous_labels)
        job.move_counts = <int32_t*>cnp.PyArray_DATA(lists)
        job.moves = <Move*>(job.move_counts + chunks)
        job.row_buffer = reserve(&job.scratch, d * sizeof(double))
        job.changes = reserve(&job.scratch, (CHANGE_BATCH + 2 * CHUNK_ROWS) * sizeof(Change))
        allocate(&job.scratch, threads)

    def __dealloc__(self):
        free(self.job.scratch.memory)

    def update(self, labels):
        """Update the centers. Return the reassigned row count, the centers' total squared shift, and the empty
        clusters.
        """
        cdef UpdateJob* job = &self.job
        cdef Py_ssize_t chunks = ceil_divide(job.rows.n, CHUNK_ROWS), chunk, c, moved_count = 0
        cdef double shift = 0
        job.labels = <const int32_t*>array_data(labels, cnp.NPY_INT32, job.rows.n)
        with nogil:
            run_tasks(find_moves, job, chunks, self.threads if chunks > 8 else 1)
            for chunk in range(chunks):
                moved_count += job.move_counts[chunk]
            job.task_count = min(self.threads, job.k, 1 + (moved_count + job.k) * (job.rows.d + 16) // 8192)
            run_tasks(update_clusters, job, job.task_count, self.threads)
        empty_clusters = []
        for c in range(job.k):
            shift += get_cluster(job, c).shift
            if get_cluster(job, c).member_count == 0:
                empty_clusters.append(c)
        return moved_count, shift, empty_clusters

    def has_same_labels(self, labels):
        """Return whether `labels` equals the labels of the last update on all rows of positive weight."""
        cdef const int32_t* label_data = <const int32_t*>array_data(labels, cnp.NPY_INT32, self.job.rows.n)
        cdef Py_ssize_t i
        for i in range(self.job.rows.n):
            if (
                label_data[i] + 1 != self.job.previous_labels[i]
                and (self.job.weights == NULL or self.job.weights[i] > 0)
            ):
                return False
        return True

    def get_totals(self):
        """Return two rows for each cluster: the high and the low parts of its sums, its weight and its member count."""
        cdef UpdateJob* job = &self.job
        cdef Py_ssize_t c, d = job.rows.d
        cdef cnp.ndarray totals = new_matrix(2 * job.k, d + 2, cnp.NPY_FLOAT64)
        cdef double* highs
        cdef double* lows
        cdef const Cluster* cluster
        for c in range(job.k):
            highs, cluster = <double*>cnp.PyArray_GETPTR2(totals, 2 * c, 0), get_cluster(job, c)
            lows = highs + d + 2
            memcpy(highs, get_sums(job, c), d * sizeof(double))
            memcpy(lows, get_sums(job, c) + job.stride, d * sizeof(double))
            highs[d], lows[d] = cluster.member_count if job.weights == NULL else cluster.weight_high, cluster.weight_low
            highs[d + 1], lows[d + 1] = cluster.member_count, 0
        return totals


def add_totals(first, second):
    """Return the sum of two results of `CenterUpdater.get_totals`."""
    totals = first.copy()
    cdef Py_ssize_t k = len(totals) // 2, width = totals.shape[1], c, index
    cdef double* sums = <double*>array_data(totals, cnp.NPY_FLOAT64, 2 * k * width)
    cdef const double* addends = <const double*>array_data(second, cnp.NPY_FLOAT64, 2 * k * width)
    for c in range(k):
        for index in range(2 * c * width, (2 * c + 1) * width):
            sums[index + width] += addends[index + width]
            add_exactly(&sums[index], &sums[index + width], addends[index])
    return totals


def move_centers(centers, totals, Metric metric not None, bint is_float32):
    """Set `centers` to the means of `totals`. Return their total squared shift, and the empty clusters."""
    cdef Py_ssize_t k = len(centers), d = centers.shape[1], c
    cdef double* center_data = <double*>array_data(centers, cnp.NPY_FLOAT64, k * d)
    cdef const double* highs = <const double*>array_data(totals, cnp.NPY_FLOAT64, 2 * k * (d + 2))
    cdef const double* lows
    cdef double shift = 0
    cdef vector[double] mean
    mean.resize(d)
    empty_clusters = []
    for c in range(k):
        lows = highs + d + 2
        if highs[d + 1] == 0:
            empty_clusters.append(c)
        elif highs[d] + lows[d] > 0:
            shift += move_to_mean(
                center_data + c * d, highs, lows, highs[d] + lows[d], d, metric.view.kind == ANGULAR, is_float32,
                mean.data()
            )
        highs = lows + d + 2
    return shift, empty_clusters


ctypedef struct ReductionJob:
    MetricView metric
    const RowsView* rows
    const double* weights
    const double* centers
    const int32_t* labels
    double* errors
    double* totals
    Scratch scratch


cdef void accumulate_chunk_inertia(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef ReductionJob job = (<ReductionJob*>context)[0]
    cdef RowsView rows = job.rows[0]
    cdef double* buffer = <double*>part(&job.scratch, thread, 0)
    cdef double error, total = 0
    cdef Py_ssize_t i
    for i in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, rows.n)):
        error = compute_center_distance(
            job.metric, &rows, i, fetch_dense_row(&rows, i, buffer), job.centers + job.labels[i] * (rows.d + NORM_PARTS)
        )
        total += error if job.weights == NULL else job.weights[i] * error
        if job.errors != NULL:
            job.errors[i] = error
    job.totals[chunk] = total


def compute_inertia(
    Rows rows not None, weights, Metric metric not None, Rows centers not None, labels, errors, int threads
):
    """Return the weighted sum of the rows' reduced distances to their centers. `errors`, if given, receives each."""
    cdef Py_ssize_t n = rows.view.n, stride = rows.view.d + NORM_PARTS, c
    cdef vector[double] loaded, totals
    cdef double total = 0
    loaded.resize(centers.view.n * stride)
    totals.resize(ceil_divide(n, CHUNK_ROWS))
    cdef ReductionJob job = ReductionJob(
        metric.view, &rows.view, <const double*>array_data(weights, cnp.NPY_FLOAT64, n), loaded.data(),
        <const int32_t*>array_data(labels, cnp.NPY_INT32, n), <double*>array_data(errors, cnp.NPY_FLOAT64, n),
        totals.data(), Scratch(NULL, 0),
    )
    reserve(&job.scratch, stride * sizeof(double))
    allocate(&job.scratch, threads)
    with nogil:
        for c in range(centers.view.n):
            load_center(&centers.view, c, &loaded[c * stride], rows.view.starts != NULL)
        run_tasks(accumulate_chunk_inertia, &job, totals.size(), threads)
    free(job.scratch.memory)
    for part_total in totals:
        total += part_total
    return total


cdef void accumulate_variance_stripe(void* context, Py_ssize_t stripe, int thread) noexcept nogil:
    """Sum w (x - origin), w |x - origin|^2 and w over one fixed range of the rows."""
    cdef ReductionJob job = (<ReductionJob*>context)[0]
    cdef RowsView rows = job.rows[0]
    cdef Py_ssize_t i, j, d = rows.d
    cdef double* buffer = <double*>part(&job.scratch, thread, 0)
    cdef double* sums = buffer + d
    cdef const double* x
    cdef double weight = 1, squares = 0, total_weight = 0
    memset(sums, 0, d * sizeof(double))
    for i in range(rows.n * stripe // VARIANCE_STRIPES, rows.n * (stripe + 1) // VARIANCE_STRIPES):
        x = fetch_row(&rows, i, buffer)
        if job.weights != NULL:
            weight = job.weights[i]
        for j in range(d):
            sums[j] += weight * (x[j] - job.centers[j])
        squares += weight * total_of(SQUARES, DensePair(x, job.centers, d))
        total_weight += weight
    for j in range(d):
        job.totals[stripe * (d + 2) + j] = sums[j]
    job.totals[stripe * (d + 2) + d], job.totals[stripe * (d + 2) + d + 1] = squares, total_weight


def compute_mean_variance(Rows rows not None, weights, Py_ssize_t max_weight_row, int threads):
    """Return the mean of the weighted column variances of dense rows, in one pass centered on `max_weight_row`."""
    cdef Py_ssize_t d = rows.view.d, index
    cdef vector[double] origin, totals
    origin.resize(d)
    totals.resize(VARIANCE_STRIPES * (d + 2))
    cdef ReductionJob job
    job.rows, job.totals, job.scratch = &rows.view, totals.data(), Scratch(NULL, 0)
    job.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, rows.view.n)
    job.centers = fetch_row(&rows.view, max_weight_row, origin.data())
    reserve(&job.scratch, 2 * d * sizeof(double))
    allocate(&job.scratch, threads)
    with nogil:
        run_tasks(accumulate_variance_stripe, &job, VARIANCE_STRIPES, threads)
    free(job.scratch.memory)
    for index in range(d + 2, VARIANCE_STRIPES * (d + 2)):
        totals[index % (d + 2)] += totals[index]
    for index in range(d + 1):
        totals[index] /= totals[d + 1]
    return max(totals[d] - total_of(PRODUCTS, DensePair(totals.data(), totals.data(), d)), 0.0) / d
