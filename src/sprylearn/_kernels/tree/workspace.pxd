"""The per-thread buffers of a split search. Pages that a criterion never touches are never committed."""

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memset
from sprylearn._kernels.common.parallel cimport Scratch, part, reserve
from sprylearn._kernels.tree.split_state cimport (
    MAX_EXHAUSTIVE_LEVELS, MAX_BUCKETS, MAX_TABLE_SIZE, BucketGroup, LevelStats, TreeProblem, SplitState,
)


cdef inline void* reserve_buffer(Scratch* layout, const Scratch* memory, int thread, Py_ssize_t size) noexcept nogil:
    """Return the next buffer in a thread's memory. Before `memory` is allocated, only add `size` to `layout`."""
    cdef Py_ssize_t offset = reserve(layout, size + 128)  # vector loads run past the end
    return part(memory, thread, offset) if memory.memory != NULL else NULL


cdef inline void init_split_state(
    SplitState* state, const TreeProblem* problem, Py_ssize_t max_levels, Scratch* layout, const Scratch* memory,
    int thread
) noexcept nogil:
    cdef Py_ssize_t n_samples = problem.n_samples, n_amounts = n_samples * problem.n_outputs
    cdef Py_ssize_t n_slots = problem.n_slots + 16
    cdef Py_ssize_t n_levels = min(max_levels + 1, n_samples)
    cdef Py_ssize_t table_size = max(2 * (MAX_EXHAUSTIVE_LEVELS + 1) * n_slots, <Py_ssize_t>MAX_TABLE_SIZE)
    state.problem = problem
    state.totals = <double*>reserve_buffer(layout, memory, thread, 8 * n_slots)
    state.values = <double*>reserve_buffer(layout, memory, thread, 8 * n_slots)
    state.sums = <double*>reserve_buffer(layout, memory, thread, 8 * n_slots)
    state.slot_ids = <int32_t*>reserve_buffer(layout, memory, thread, 4 * n_slots)
    state.slot_indices = <int32_t*>reserve_buffer(layout, memory, thread, 4 * n_slots)
    state.level_indices = <int32_t*>reserve_buffer(layout, memory, thread, 4 * (max_levels + 1))
    state.is_candidate = <uint8_t*>reserve_buffer(layout, memory, thread, MAX_BUCKETS)
    state.table = <double*>reserve_buffer(layout, memory, thread, 8 * table_size)
    state.groups = <BucketGroup*>reserve_buffer(
        layout, memory, thread, sizeof(BucketGroup) * min(n_samples, 32 * MAX_BUCKETS)
    )
    state.weights = <double*>reserve_buffer(layout, memory, thread, 8 * n_samples)
    state.amounts = <double*>reserve_buffer(layout, memory, thread, 8 * n_amounts)
    state.slots = <int32_t*>reserve_buffer(layout, memory, thread, 4 * n_amounts)
    state.row_stats = <double*>reserve_buffer(layout, memory, thread, 32 * n_samples)
    state.keys = <int32_t*>reserve_buffer(layout, memory, thread, 4 * n_samples)
    state.items = <int32_t*>reserve_buffer(layout, memory, thread, 4 * n_samples)
    state.buckets = <int32_t*>reserve_buffer(layout, memory, thread, 4 * n_samples)
    state.pairs = <uint64_t*>reserve_buffer(layout, memory, thread, 8 * n_samples)
    state.buffer = <uint64_t*>reserve_buffer(layout, memory, thread, max(8 * n_samples, 16 * n_levels))
    state.gains = <double*>reserve_buffer(layout, memory, thread, 8 * n_samples)
    state.left_weights = <double*>reserve_buffer(layout, memory, thread, 8 * n_samples)
    state.left_values = <double*>reserve_buffer(layout, memory, thread, 8 * n_samples)
    state.right_values = <double*>reserve_buffer(layout, memory, thread, 8 * n_samples)
    state.target_order = <int32_t*>reserve_buffer(layout, memory, thread, 4 * n_amounts)
    state.row_positions = <int32_t*>reserve_buffer(layout, memory, thread, 4 * n_samples)
    state.levels = <LevelStats*>reserve_buffer(layout, memory, thread, sizeof(LevelStats) * n_levels)
    # Then each level's rank and side.
    state.item_levels = <int32_t*>reserve_buffer(layout, memory, thread, 4 * n_samples + 5 * n_levels)
    if memory.memory != NULL:
        memset(state.slot_indices, -1, 4 * n_slots)
        memset(state.level_indices, -1, 4 * (max_levels + 1))
        if problem.columns[0].rows != NULL:
            memset(state.row_positions, 0, 4 * n_samples)
