"""The kernel matrix as the solver uses it: subproblem matrices, residual updates, and a cache of kernel rows.

Points are indexed by their position in the solver's order. A cached row covers the active positions.
"""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset
from sprylearn._kernels.common.parallel cimport Scratch, Task, ceil_divide, part, round_up, run_tasks
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, first, lane_sum, load, multiply_add, splat, store
from sprylearn._kernels.svm.subproblem cimport MAX_WORKING_SET, Subproblem
from sprylearn._kernels.svm.gram cimport (
    LINEAR, PANEL_WIDTH, Kernel, Panel, Points, clear_sparse_panel, load_panel, pack_sparse_panel, compute_panel_values,
)
from sprylearn._kernels.common.row_operations cimport add_row, row_dot

cdef enum:
    RESIDUALS_PER_TASK = 1024  # residuals that a task updates from cached rows
    MIN_CYCLES_PER_THREAD = 20000
    EVICTION_THRESHOLD = 1 << 21  # values; a larger cache evicts rows before it faults in new pages
    MAX_PANELS = MAX_WORKING_SET // PANEL_WIDTH

# State shared by the solvers of one batch.
ctypedef struct SharedKernel:
    Kernel kernel
    Points points
    double cost  # estimated cycles per kernel value
    Py_ssize_t strip, panel_size
    Scratch scratch
    Py_ssize_t values, sums, sparse_panel
    int32_t* column_slots  # d for each thread, if the points are sparse

ctypedef struct RowCache:
    double* memory
    Py_ssize_t size  # of the memory
    Py_ssize_t length, capacity, used  # the length of a row, and numbers of rows
    int32_t* slots  # of each position, or -1
    int64_t* slot_positions  # of each slot

ctypedef struct KernelMatrix:
    const SharedKernel* shared
    int threads, first_thread
    int64_t* ids  # the point at each position
    double* residual
    RowCache cache
    double* packed
    double* weight_delta  # d zeros, for the linear kernel
    Panel panels[MAX_PANELS]

    # Arguments of the current parallel loop.
    Py_ssize_t start, stop, uncached_count, cached_count
    int64_t uncached_ids[MAX_WORKING_SET]
    double uncached_deltas[MAX_WORKING_SET]
    double* destination_rows[MAX_WORKING_SET]  # where to cache a newly computed row, or NULL
    double cached_deltas[MAX_WORKING_SET]
    const double* cached_rows[MAX_WORKING_SET]
    const int64_t* positions
    Subproblem* subproblem


cdef inline double* get_cached_row(const RowCache* cache, Py_ssize_t position) noexcept nogil:
    return cache.memory + cache.slots[position] * cache.length


cdef inline void clear_cache(RowCache* cache, Py_ssize_t length, bint enabled) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        cache.slots[i] = -1
    cache.length, cache.used = length, 0
    cache.capacity = cache.size // length if enabled and length else 0


cdef inline double* allocate_row(
    RowCache* cache, Py_ssize_t position, const double* up_offset, const double* low_offset, Py_ssize_t* eviction_cursor
) noexcept nogil:
    """Return memory for a row, or NULL. Once the cache is large, only free variables enter, evicting bounded ones.

    Free variables never evict each other: they are visited cyclically, so LRU would evict the next row needed.
    """
    cdef Py_ssize_t owner, slot = cache.used
    if slot >= cache.capacity or slot * cache.length > EVICTION_THRESHOLD:
        if up_offset[position] != low_offset[position]:
            return NULL
        while eviction_cursor[0] < cache.used:
            owner = cache.slot_positions[eviction_cursor[0]]
            if up_offset[owner] != low_offset[owner]:
                break
            eviction_cursor[0] += 1
        slot = eviction_cursor[0]
    if slot < cache.used:
        cache.slots[cache.slot_positions[slot]] = -1
    elif slot < cache.capacity:
        cache.used += 1
    else:
        return NULL
    cache.slots[position], cache.slot_positions[slot] = slot, position
    return cache.memory + slot * cache.length


cdef inline void shrink_cache(
    RowCache* cache, const int64_t* kept, Py_ssize_t count, int64_t* new_positions, bint enabled
) noexcept nogil:
    """Keep the rows and columns of the `kept` positions, which ascend and become the first `count`."""
    cdef Py_ssize_t slot, i, owner, used = cache.used, length = cache.length
    cdef double* row
    for i in range(length):
        new_positions[i] = -1
    for i in range(count):
        new_positions[kept[i]] = i
    clear_cache(cache, count, enabled)
    for slot in range(used):
        owner = new_positions[cache.slot_positions[slot]]
        if owner >= 0:
            row = cache.memory + cache.used * count
            for i in range(count):
                row[i] = cache.memory[slot * length + kept[i]]
            cache.slots[owner], cache.slot_positions[cache.used] = cache.used, owner
            cache.used += 1


cdef inline void dispatch_tasks(Task run, KernelMatrix* gram, Py_ssize_t tasks, double work) noexcept nogil:
    """Run the tasks, in parallel if their total `work` in cycles justifies it."""
    run_tasks(run, gram, tasks, gram.threads if work > MIN_CYCLES_PER_THREAD * gram.threads else 1)


cdef inline void load_uncached_panel(KernelMatrix* gram, Py_ssize_t p) noexcept nogil:
    cdef const SharedKernel* shared = gram.shared
    gram.panels[p].values = gram.packed + p * shared.panel_size
    load_panel(
        &shared.kernel, &gram.panels[p], shared.points.rows, &gram.uncached_ids[p * PANEL_WIDTH],
        gram.uncached_count - p * PANEL_WIDTH, NULL, NULL,
    )


cdef inline void load_panel_task(void* gram, Py_ssize_t p, int thread) noexcept nogil:
    load_uncached_panel(<KernelMatrix*>gram, p)


cdef inline const double* compute_strip(
    const KernelMatrix* gram, Py_ssize_t p, const int64_t* ids, Py_ssize_t count, int thread
) noexcept nogil:
    cdef const SharedKernel* shared = gram.shared
    cdef double* values = <double*>part(&shared.scratch, gram.first_thread + thread, shared.values)
    cdef Panel panel = gram.panels[p]
    if shared.column_slots != NULL:
        panel.values = <double*>part(&shared.scratch, gram.first_thread + thread, shared.sparse_panel)
        panel.column_slots = shared.column_slots + (gram.first_thread + thread) * shared.points.rows.d
    pack_sparse_panel(&panel)
    compute_panel_values(&shared.kernel, &shared.points, ids, count, &panel, values)
    clear_sparse_panel(&panel)
    return values


cdef inline void fill_uncached_columns(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Compute one panel's columns of the subproblem matrix down to the diagonal, and mirror them."""
    cdef KernelMatrix* gram = <KernelMatrix*>context
    cdef Py_ssize_t p = ceil_divide(gram.uncached_count, PANEL_WIDTH) - 1 - task, stride = gram.subproblem.stride, r
    cdef Py_ssize_t lane
    cdef Py_ssize_t count = min((p + 1) * PANEL_WIDTH, gram.uncached_count)
    cdef double* matrix = gram.subproblem.matrix
    load_uncached_panel(gram, p)
    cdef const double* values = compute_strip(gram, p, gram.uncached_ids, count, thread)
    for r in range(count):
        memcpy(matrix + r * stride + p * PANEL_WIDTH, values + r * PANEL_WIDTH, PANEL_WIDTH * sizeof(double))
    for lane in range(count - p * PANEL_WIDTH):
        for r in range(p * PANEL_WIDTH):
            matrix[(p * PANEL_WIDTH + lane) * stride + r] = values[r * PANEL_WIDTH + lane]


cdef inline void fill_cached_rows(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef KernelMatrix* gram = <KernelMatrix*>context
    cdef Subproblem* subproblem = gram.subproblem
    cdef Py_ssize_t a, b, start = gram.uncached_count + task * PANEL_WIDTH
    cdef Py_ssize_t stop = min(start + PANEL_WIDTH, subproblem.size)
    cdef const double* row
    for a in range(start, stop):
        row = get_cached_row(&gram.cache, gram.positions[a])
        for b in range(subproblem.size):
            subproblem.matrix[a * subproblem.stride + b] = row[gram.positions[b]]
    for b in range(gram.uncached_count):
        for a in range(start, stop):
            subproblem.matrix[b * subproblem.stride + a] = subproblem.matrix[a * subproblem.stride + b]


cdef inline double fill_subproblem_matrix(
    KernelMatrix* gram, Subproblem* subproblem, const int64_t* positions, Py_ssize_t uncached_count
) noexcept nogil:
    """Fill the subproblem matrix, and return the estimated cycles. `positions` lists the uncached rows first."""
    cdef Py_ssize_t a, b
    cdef double compute_cycles = uncached_count * (uncached_count + 32.0) * gram.shared.cost / 2
    cdef double copy_cycles = 3.0 * (subproblem.size - uncached_count) * subproblem.size
    gram.subproblem, gram.positions, gram.uncached_count = subproblem, positions, uncached_count
    for a in range(uncached_count):
        gram.uncached_ids[a] = gram.ids[positions[a]]
    dispatch_tasks(fill_uncached_columns, gram, ceil_divide(uncached_count, PANEL_WIDTH), compute_cycles)
    dispatch_tasks(fill_cached_rows, gram, ceil_divide(subproblem.size - uncached_count, PANEL_WIDTH), copy_cycles)
    for a in range(subproblem.size):
        subproblem.diagonal[a] = subproblem.matrix[a * subproblem.stride + a]
        for b in range(subproblem.size, subproblem.stride):
            subproblem.matrix[a * subproblem.stride + b] = 0
    return compute_cycles + copy_cycles


cdef inline void update_from_uncached(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef KernelMatrix* gram = <KernelMatrix*>context
    cdef const SharedKernel* shared = gram.shared
    cdef Py_ssize_t start = gram.start + task * shared.strip, count = min(shared.strip, gram.stop - start), p, r, lane
    cdef double* sums = <double*>part(&shared.scratch, gram.first_thread + thread, shared.sums)
    cdef const double* values
    cdef double* row
    cdef Doubles left, right, total
    memset(sums, 0, count * sizeof(Doubles))
    for p in range(ceil_divide(gram.uncached_count, PANEL_WIDTH)):
        values = compute_strip(gram, p, gram.ids + start, count, thread)
        left = load(&gram.uncached_deltas[p * PANEL_WIDTH])
        right = load(&gram.uncached_deltas[p * PANEL_WIDTH + DOUBLE_LANES])
        for r in range(count):
            total = multiply_add(load(values + r * PANEL_WIDTH), left, load(sums + r * DOUBLE_LANES))
            store(sums + r * DOUBLE_LANES, multiply_add(load(values + r * PANEL_WIDTH + DOUBLE_LANES), right, total))
        for lane in range(PANEL_WIDTH):
            row = gram.destination_rows[p * PANEL_WIDTH + lane]
            if row != NULL:
                for r in range(count):
                    row[start + r] = values[r * PANEL_WIDTH + lane]
    for r in range(count):
        gram.residual[start + r] -= first(lane_sum(load(sums + r * DOUBLE_LANES)))


cdef inline void update_from_cached(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef KernelMatrix* gram = <KernelMatrix*>context
    cdef Py_ssize_t start = task * RESIDUALS_PER_TASK, stop = min(start + RESIDUALS_PER_TASK, gram.stop), k, i
    cdef double* residual = gram.residual
    cdef const double** rows
    cdef double a, b, c, d
    for k in range(0, gram.cached_count, 4):
        rows = &gram.cached_rows[k]
        a, b = gram.cached_deltas[k], gram.cached_deltas[k + 1]
        c, d = gram.cached_deltas[k + 2], gram.cached_deltas[k + 3]
        for i in range(start, stop):
            residual[i] -= (a * rows[0][i] + b * rows[1][i]) + (c * rows[2][i] + d * rows[3][i])


cdef inline void update_from_weights(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef KernelMatrix* gram = <KernelMatrix*>context
    cdef Py_ssize_t i, start = gram.start + task * RESIDUALS_PER_TASK
    for i in range(start, min(start + RESIDUALS_PER_TASK, gram.stop)):
        gram.residual[i] -= row_dot(gram.shared.points.rows, gram.ids[i], gram.weight_delta, NULL)


cdef inline double update_linear_residuals(KernelMatrix* gram) noexcept nogil:
    """Update the residuals for the linear kernel, where all updates sum to one change of the primal weights."""
    cdef const SharedKernel* shared = gram.shared
    cdef Py_ssize_t k, offset, point, count = gram.stop - gram.start
    cdef double work = 4 * shared.cost * count
    for k in range(gram.uncached_count):
        add_row(gram.weight_delta, gram.uncached_deltas[k], shared.points.rows, gram.uncached_ids[k], NULL)
    dispatch_tasks(update_from_weights, gram, ceil_divide(count, RESIDUALS_PER_TASK), work)
    if shared.points.rows.starts == NULL:
        memset(gram.weight_delta, 0, shared.points.rows.d * sizeof(double))
        return work
    for k in range(gram.uncached_count):
        point = gram.uncached_ids[k]
        for offset in range(shared.points.rows.starts[point], shared.points.rows.starts[point + 1]):
            gram.weight_delta[shared.points.rows.columns[offset]] = 0
    return work


cdef inline double update_residuals(KernelMatrix* gram) noexcept nogil:
    """Subtract delta * kernel row from the residuals in [start, stop) for each update. Return the estimated cycles."""
    cdef const SharedKernel* shared = gram.shared
    cdef Py_ssize_t k, count = gram.stop - gram.start
    cdef double copy_cycles = <double>gram.cached_count * count
    cdef double compute_cycles = shared.cost * gram.uncached_count * count
    if shared.kernel.kind == LINEAR:
        return update_linear_residuals(gram)
    if gram.cached_count:  # first, since a newly computed row may evict one of these
        for k in range(gram.cached_count, round_up(gram.cached_count, 4)):
            gram.cached_rows[k], gram.cached_deltas[k] = gram.cached_rows[0], 0
        dispatch_tasks(update_from_cached, gram, ceil_divide(count, RESIDUALS_PER_TASK), copy_cycles)
    if gram.uncached_count:
        for k in range(gram.uncached_count, round_up(gram.uncached_count, PANEL_WIDTH)):
            gram.destination_rows[k] = NULL
            gram.uncached_deltas[k] = 0
        dispatch_tasks(
            load_panel_task, gram, ceil_divide(gram.uncached_count, PANEL_WIDTH), 16 * shared.cost * gram.uncached_count
        )
        dispatch_tasks(update_from_uncached, gram, ceil_divide(count, shared.strip), compute_cycles)
    return copy_cycles + compute_cycles
