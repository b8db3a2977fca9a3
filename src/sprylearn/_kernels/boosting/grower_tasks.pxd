"""The parallel stages of growing one boosted tree: histograms, split search and partitioning."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector
from sprylearn._kernels.common.parallel cimport run_tasks
from sprylearn._kernels.boosting.histogram_splits cimport (
    SplitInfo, BinnedFeature, SplitLimits, NodeStats, find_best_split,
)
from sprylearn._kernels.boosting.histograms cimport PackedRows, BinSums, accumulate_rows, subtract_sums, add_sums
from sprylearn._kernels.boosting.quantiles cimport WeightedValue

cdef enum:
    MIN_CYCLES_PER_THREAD = 12_000  # cycles; the threads are still spinning from the last stage
    MAX_THREADS = 256

ctypedef struct BinnedData:
    PackedRows packed
    const uint8_t* codes  # a row of `n_samples` for each feature
    const double* edges  # 256 for each feature
    vector[BinnedFeature] features
    Py_ssize_t n_samples, size  # rows, and the bins of a histogram

ctypedef struct GrowerNode:
    NodeStats stats
    SplitInfo split
    uint64_t seed
    BinSums* histogram  # or NULL
    int32_t parent, child, depth  # the parent or -1, and the left child or 0
    int32_t[2] start, stop  # in the training rows, and in the rows of weight 0
    uint8_t[256] goes_left

ctypedef struct ThreadTeam:
    BinnedData* data
    int threads
    SplitLimits limits
    const double* derivatives
    vector[int32_t] rows[2]  # the training rows, and the rows of weight 0
    vector[int32_t] row_buffer
    vector[GrowerNode] leaves
    vector[int32_t] pending
    vector[vector[BinSums]] histograms
    vector[BinSums*] free_histograms
    vector[BinSums] partial  # histograms for the threads but the first
    vector[uint8_t] allowed  # for two siblings and each feature
    vector[SplitInfo] splits  # likewise
    vector[WeightedValue] residuals

ctypedef struct TaskContext:
    ThreadTeam* team
    GrowerNode* leaf
    GrowerNode* sibling  # whose histogram is still the parent's, or NULL
    Py_ssize_t n_chunks
    int32_t* rows
    Py_ssize_t count
    Py_ssize_t[MAX_THREADS + 1] n_left


cdef inline int get_thread_count(ThreadTeam* team, Py_ssize_t cycles) noexcept nogil:
    return max(min(cycles // MIN_CYCLES_PER_THREAD, <Py_ssize_t>team.threads), 1)


cdef inline Py_ssize_t get_chunk_start(const TaskContext* task, Py_ssize_t count, Py_ssize_t chunk) noexcept nogil:
    return count * chunk // task.n_chunks


cdef inline void accumulate_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    """A chunk is a range of the rows or, if `task.rows` is NULL, some of the columns."""
    cdef TaskContext* task = <TaskContext*>context
    cdef ThreadTeam* team = task.team
    cdef const PackedRows* packed = &team.data.packed
    cdef Py_ssize_t start = 0, stop = task.count, first = 0, last = packed.words
    cdef BinSums* histogram = task.leaf.histogram
    if task.rows == NULL:
        first, last = get_chunk_start(task, last, chunk), get_chunk_start(task, last, chunk + 1)
    else:
        start, stop = get_chunk_start(task, stop, chunk), get_chunk_start(task, stop, chunk + 1)
        histogram = team.partial.data() + (chunk - 1) * team.data.size if chunk else histogram
    memset(
        histogram + packed.offsets[4 * first], 0,
        sizeof(BinSums) * (packed.offsets[4 * last] - packed.offsets[4 * first])
    )
    accumulate_rows(
        packed, team.derivatives, team.limits.scale, team.rows[0].data() + task.leaf.start[0] + start, stop - start,
        first, last, histogram,
    )


cdef inline void merge_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef TaskContext* task = <TaskContext*>context
    cdef Py_ssize_t b, other, size = task.team.data.size
    cdef BinSums* histogram = task.leaf.histogram
    cdef const BinSums* partial
    for other in range(task.n_chunks - 1):
        partial = task.team.partial.data() + other * size
        for b in range(get_chunk_start(task, size, chunk), get_chunk_start(task, size, chunk + 1)):
            histogram[b] = add_sums(histogram[b], partial[b])


cdef inline void build_histogram(ThreadTeam* team, GrowerNode* leaf) noexcept nogil:
    cdef TaskContext task
    cdef Py_ssize_t words = team.data.packed.words
    task.team, task.leaf, task.count = team, leaf, leaf.stop[0] - leaf.start[0]
    task.rows = NULL
    task.n_chunks = get_thread_count(team, task.count * (6 * words + 4))
    # Sharing the rows spares each thread fetching them all, but costs a histogram each.
    if task.n_chunks > 1 and task.count * task.n_chunks > 2 * team.data.size:
        task.rows = team.rows[0].data()
    else:
        task.n_chunks = min(task.n_chunks, words)
    run_tasks(accumulate_chunk, &task, task.n_chunks, team.threads)
    if task.rows != NULL:
        run_tasks(merge_chunk, &task, task.n_chunks, team.threads if team.data.size > 2000 else 1)


cdef inline void search_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef TaskContext* task = <TaskContext*>context
    cdef ThreadTeam* team = task.team
    cdef Py_ssize_t j, b, side, n_features = team.data.features.size()
    cdef const BinnedFeature* feature
    cdef GrowerNode* leaf
    cdef BinSums* histogram = task.leaf.histogram
    cdef BinSums* sibling_histogram = task.sibling.histogram if task.sibling != NULL else NULL
    for j in range(get_chunk_start(task, n_features, chunk), get_chunk_start(task, n_features, chunk + 1)):
        feature = &team.data.features[j]
        for b in range(
            feature.start, feature.start + feature.bins + feature.has_missing if sibling_histogram != NULL else 0
        ):
            sibling_histogram[b] = subtract_sums(sibling_histogram[b], histogram[b])
        for side in range(1 + (sibling_histogram != NULL)):
            leaf = task.sibling if side else task.leaf
            team.splits[side * n_features + j].score = -INFINITY
            if team.allowed[side * n_features + j]:
                team.splits[side * n_features + j] = find_best_split(
                    &team.limits, &leaf.stats, feature, leaf.histogram + feature.start
                )


cdef inline void search_siblings(ThreadTeam* team, GrowerNode* leaf, GrowerNode* sibling) noexcept nogil:
    """Subtract for the sibling's histogram, and write both leaves' best splits of the features that are allowed."""
    cdef TaskContext task
    cdef Py_ssize_t n_features = team.data.features.size()
    task.team, task.leaf, task.sibling = team, leaf, sibling
    task.n_chunks = min(<Py_ssize_t>get_thread_count(team, 16 * team.data.size + 100 * n_features), n_features)
    run_tasks(search_chunk, &task, task.n_chunks, team.threads)


cdef inline void partition_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    """Copy a chunk of rows to the buffer: left rows forwards from its start, right rows backwards from its end."""
    cdef TaskContext* task = <TaskContext*>context
    cdef Py_ssize_t i, start = get_chunk_start(task, task.count, chunk)
    cdef Py_ssize_t stop = get_chunk_start(task, task.count, chunk + 1)
    cdef const uint8_t* codes = task.team.data.codes + task.leaf.split.feature * task.team.data.n_samples
    cdef const uint8_t* goes_left = task.leaf.goes_left
    cdef const int32_t* rows = task.rows
    cdef int32_t* row_buffer = task.team.row_buffer.data()
    cdef Py_ssize_t left = start
    cdef int32_t row
    for i in range(start, stop):
        row = rows[i]
        row_buffer[left] = row_buffer[stop - 1 - i + left] = row
        left += goes_left[codes[row]]
    task.n_left[chunk + 1] = left - start


cdef inline void scatter_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef TaskContext* task = <TaskContext*>context
    cdef Py_ssize_t i, start = get_chunk_start(task, task.count, chunk)
    cdef Py_ssize_t stop = get_chunk_start(task, task.count, chunk + 1)
    cdef Py_ssize_t n_left = task.n_left[chunk + 1] - task.n_left[chunk]
    cdef const int32_t* row_buffer = task.team.row_buffer.data()
    cdef int32_t* right = task.rows + task.n_left[task.n_chunks] + start - task.n_left[chunk]
    memcpy(task.rows + task.n_left[chunk], row_buffer + start, 4 * n_left)
    for i in range(stop - start - n_left):
        right[i] = row_buffer[stop - 1 - i]


cdef inline Py_ssize_t partition_rows(ThreadTeam* team, GrowerNode* leaf, int subset) noexcept nogil:
    """Stably partition the training rows (subset=0) or the others, and return the start of the right child."""
    cdef TaskContext task
    cdef Py_ssize_t chunk
    task.team, task.leaf, task.n_left[0] = team, leaf, 0
    task.rows, task.count = team.rows[subset].data() + leaf.start[subset], leaf.stop[subset] - leaf.start[subset]
    task.n_chunks = get_thread_count(team, 2 * task.count)
    run_tasks(partition_chunk, &task, task.n_chunks, team.threads)
    for chunk in range(task.n_chunks):
        task.n_left[chunk + 1] += task.n_left[chunk]
    run_tasks(scatter_chunk, &task, task.n_chunks, team.threads)
    return leaf.start[subset] + task.n_left[task.n_chunks]
