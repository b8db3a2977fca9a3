"""Predict for one block of rows by branch-free tree traversal, with many traversals interleaved.

With enough rows, the rows of a tile descend a tree in lockstep. With few rows, there is one cursor for each row and
tree; each pass advances all cursors and prefetches the nodes of the next pass.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from sprylearn._kernels.common.parallel cimport round_up
from sprylearn._kernels.common.simd cimport from_bits, prefetch
from sprylearn._kernels.tree.node_layout cimport (
    MASK_LEVELS, TILE, TreeLayout, TileColumn, Value, get_node, get_node_index, get_span_count, get_span_start,
    get_next_node,
)
from sprylearn._kernels.tree.primitives cimport select_branchless
from sprylearn._kernels.tree.simd_traversal cimport BLOCK_ROWS, traverse_byte_splits, rank_tile
from sprylearn._kernels.tree.radix_sort cimport to_ordered_bits

cdef enum:
    MAX_CURSORS = 512
    MIN_TILED_ROWS = 16

cdef enum OutputKind:
    SUMS
    ARGMAX
    LEAVES

ctypedef struct Cursor:
    uint32_t node
    uint16_t row, output_index

ctypedef struct PredictQuery:
    const TreeLayout* layout
    OutputKind output_kind
    const char* data
    Py_ssize_t row_stride, column_stride
    bint is_float32
    const int64_t* indptr  # of the rows of a CSR matrix, or NULL
    const int32_t* indices
    Py_ssize_t n_trees  # that are evaluated
    const uint8_t* skipped  # a bit for each tree and row, or NULL
    Py_ssize_t skipped_stride
    double divisor
    void* out

ctypedef struct RowBlock:
    Py_ssize_t count
    Py_ssize_t[BLOCK_ROWS] rows
    uint64_t* keys
    uint8_t* ranks
    double* sums


cdef inline uint64_t* get_row_keys(const PredictQuery* query, const RowBlock* block, size_t i) noexcept nogil:
    return block.keys + (i & -TILE) * query.layout.sources.size() + i % TILE


cdef inline double read_value(const char* cell, bint is_float32) noexcept nogil:
    return (<const float*>cell)[0] if is_float32 else (<const double*>cell)[0]


cdef inline bint copy_tile(
    const PredictQuery* query, RowBlock* block, Py_ssize_t first, Py_ssize_t count, bint is_float32
) noexcept nogil:
    cdef const char* rows[TILE]
    cdef Py_ssize_t i, column, offset
    cdef uint64_t* out = get_row_keys(query, block, first)
    cdef TileColumn source
    cdef double x
    cdef bint any_missing = False
    for i in range(count):
        rows[i], out[i] = query.data + block.rows[first + i] * query.row_stride, 0
    for column in range(1, <Py_ssize_t>query.layout.sources.size()):
        source = query.layout.sources[column]
        offset = source.feature * query.column_stride
        out += TILE
        if not source.levels:
            for i in range(count):
                x = read_value(rows[i] + offset, is_float32)
                out[i] = to_ordered_bits(x) & -<uint64_t>(x == x)
                any_missing |= x != x
            continue
        for i in range(count):
            x = read_value(rows[i] + offset, is_float32)
            out[i] = <int32_t>select_branchless((0 <= x) & (x < source.levels), x, source.levels)
            if source.levels <= MASK_LEVELS:
                out[i] = 1ULL << out[i]
    return any_missing


cdef inline void copy_sparse(const PredictQuery* query, RowBlock* block) noexcept nogil:
    cdef Py_ssize_t i, index
    cdef uint64_t* keys
    for i in range(<Py_ssize_t>query.layout.sources.size() * round_up(block.count, TILE)):
        block.keys[i] = to_ordered_bits(0)
    for i in range(block.count):
        keys = get_row_keys(query, block, i)
        for index in range(query.indptr[block.rows[i]], query.indptr[block.rows[i] + 1]):
            if <size_t>query.indices[index] >= query.layout.tile_columns.size():
                continue
            keys[<Py_ssize_t>query.layout.tile_columns[query.indices[index]] * TILE] = to_ordered_bits(
                read_value(query.data + index * query.row_stride, query.is_float32)
            )
        keys[0] = 0


cdef inline bint copy_block(const PredictQuery* query, RowBlock* block) noexcept nogil:
    """Write the rows' keys, and return whether any is of a missing number."""
    cdef Py_ssize_t first
    cdef bint any_missing = False
    if query.indptr != NULL:
        copy_sparse(query, block)
        return False
    for first from 0 <= first < block.count by TILE:
        if block.count - first < TILE:
            any_missing |= copy_tile(query, block, first, block.count - first, query.is_float32)
        elif query.is_float32:
            any_missing |= copy_tile(query, block, first, TILE, True)
        else:
            any_missing |= copy_tile(query, block, first, TILE, False)
    return any_missing


cdef inline void move_keys(
    const PredictQuery* query, RowBlock* block, Py_ssize_t source, Py_ssize_t target
) noexcept nogil:
    cdef const uint64_t* old = get_row_keys(query, block, source)
    cdef uint64_t* new = get_row_keys(query, block, target)
    cdef Py_ssize_t column
    for column in range(<Py_ssize_t>query.layout.sources.size()):
        new[column * TILE] = old[column * TILE]


cdef inline void traverse_tiles(
    const PredictQuery* query, const RowBlock* block, Py_ssize_t tree, uint32_t* leaves, bint numeric_only
) noexcept nogil:
    cdef const TreeLayout* layout = query.layout
    cdef const uint64_t* words = layout.words
    cdef const uint64_t* keys
    cdef size_t[TILE] nodes
    cdef size_t unfinished
    cdef Py_ssize_t first, i
    for first from 0 <= first < block.count by TILE:
        keys, unfinished = get_row_keys(query, block, first), 1
        for i in range(TILE):
            nodes[i] = layout.roots[tree]
        while unfinished:
            for i in range(TILE):
                nodes[i] = get_next_node(layout, get_node(words, nodes[i]), keys + i, numeric_only)
            unfinished = 0
            for i in range(TILE):
                nodes[i] = get_next_node(layout, get_node(words, nodes[i]), keys + i, numeric_only)
                unfinished |= get_node(words, nodes[i]).column
        for i in range(TILE):
            leaves[first + i] = nodes[i]


cdef inline void traverse_cursors(
    const PredictQuery* query, const RowBlock* block, Py_ssize_t first, Py_ssize_t trees, uint32_t* leaves,
    bint numeric_only
) noexcept nogil:
    cdef const TreeLayout* layout = query.layout
    cdef const uint64_t* words = layout.words
    cdef const uint64_t* keys[MIN_TILED_ROWS]
    cdef Cursor[MAX_CURSORS] cursors
    cdef Py_ssize_t i, tree, n_active, count = trees * block.count
    cdef uint32_t node
    for i in range(block.count):
        keys[i] = get_row_keys(query, block, i)
        for tree in range(trees):
            cursors[tree * block.count + i] = Cursor(layout.roots[first + tree], i, tree * block.count + i)
    while count:
        for _ in range(3):
            for i in range(count):
                node = cursors[i].node = get_next_node(
                    layout, get_node(words, cursors[i].node), keys[cursors[i].row], numeric_only
                )
                prefetch(get_node(words, node))
        n_active = 0
        for i in range(count):
            node = leaves[cursors[i].output_index] = cursors[i].node
            cursors[n_active] = cursors[i]
            n_active += get_node(words, node).column != 0
        count = n_active


cdef inline void add_leaf_values(
    const PredictQuery* query, RowBlock* block, Py_ssize_t tree, const uint32_t* leaves
) noexcept nogil:
    cdef const uint64_t* words = query.layout.words
    cdef const Value* values
    cdef double* sums = block.sums
    cdef Py_ssize_t i, k, n_slots = query.layout.n_slots
    cdef const uint8_t* skipped = query.skipped + tree * query.skipped_stride if query.skipped != NULL else NULL
    cdef uint64_t test
    if query.output_kind == LEAVES:
        for i in range(block.count):
            (<int64_t*>query.out)[block.rows[i] * query.n_trees + tree] = (
                query.layout.node_ids[get_node_index(leaves[i])]
            )
        return
    for i in range(block.count):
        if skipped != NULL and skipped[block.rows[i] >> 3] >> (block.rows[i] & 7) & 1:
            continue
        test = get_node(words, leaves[i]).test
        if n_slots == 1:
            sums[i] += from_bits(test)
            continue
        values = query.layout.values.data() + get_span_start(test)
        if n_slots == 2:
            sums[2 * i] += values[0].amount
            sums[2 * i + 1] += values[1].amount
        else:
            for k in range(get_span_count(test)):
                sums[i * n_slots + values[k].slot] += values[k].amount


cdef inline Py_ssize_t find_argmax(const double* sums, Py_ssize_t n_slots) noexcept nogil:
    cdef Py_ssize_t k, best = 0
    for k in range(1, n_slots):
        best = k if sums[k] > sums[best] else best
    return best


cdef inline void remove_decided_rows(
    const PredictQuery* query, RowBlock* block, double max_margin_change
) noexcept nogil:
    """Output the rows whose argmax the remaining trees cannot change, if that removes a quarter of the block."""
    cdef Py_ssize_t[BLOCK_ROWS] winners
    cdef Py_ssize_t i, k, n_contenders, n_kept = 0, n_slots = query.layout.n_slots
    cdef const double* sums
    for i in range(block.count):
        sums = block.sums + i * n_slots
        winners[i], n_contenders = find_argmax(sums, n_slots), 0
        for k in range(n_slots):
            n_contenders += sums[k] >= sums[winners[i]] - max_margin_change
        winners[i] = winners[i] if n_contenders == 1 else -1
        n_kept += n_contenders != 1
    if 4 * n_kept > 3 * block.count:
        return
    n_kept = 0
    for i in range(block.count):
        if winners[i] >= 0:
            (<int64_t*>query.out)[block.rows[i]] = winners[i]
            continue
        if n_kept < i:
            block.rows[n_kept] = block.rows[i]
            memcpy(block.sums + n_kept * n_slots, block.sums + i * n_slots, 8 * n_slots)
            move_keys(query, block, i, n_kept)
        n_kept += 1
    block.count = n_kept


cdef inline void traverse_block(const PredictQuery* query, RowBlock* block, bint numeric_only) noexcept nogil:
    cdef uint32_t[MAX_CURSORS] leaves
    cdef const double* max_margin_changes = query.layout.max_margin_changes.data()
    cdef Py_ssize_t i, trees, tree = 0, next_check = 0
    if block.count >= MIN_TILED_ROWS:
        for i in range(block.count, round_up(block.count, TILE)):
            move_keys(query, block, 0, i)
    while tree < query.n_trees and block.count:
        trees = 1 if block.count >= MIN_TILED_ROWS else min(MAX_CURSORS // block.count, query.n_trees - tree)
        if block.count >= MIN_TILED_ROWS:
            traverse_tiles(query, block, tree, leaves, numeric_only)
        else:
            traverse_cursors(query, block, tree, trees, leaves, numeric_only)
        for i in range(trees):
            add_leaf_values(query, block, tree + i, leaves + i * block.count)
        tree += trees
        if (
            query.output_kind == ARGMAX and next_check <= tree < query.n_trees
            and 2.05 * max_margin_changes[tree] < max_margin_changes[0]
        ):
            # Which allows for rounding.
            remove_decided_rows(query, block, max_margin_changes[tree] + 1e-9 * max_margin_changes[0])
            next_check = tree + 4 + query.layout.n_slots // 8


cdef inline void traverse_block_simd(const PredictQuery* query, RowBlock* block) noexcept nogil:
    cdef uint32_t[BLOCK_ROWS] leaves
    cdef Py_ssize_t first, tree
    for first from 0 <= first < block.count by TILE:
        rank_tile(<TreeLayout*>query.layout, get_row_keys(query, block, first), block.ranks + first)
    for tree in range(query.n_trees):
        traverse_byte_splits(<TreeLayout*>query.layout, tree, block.ranks, block.count, leaves)
        add_leaf_values(query, block, tree, leaves)


cdef inline void predict_block(const PredictQuery* query, RowBlock* block) noexcept nogil:
    cdef Py_ssize_t i, k, n_slots = query.layout.n_slots
    cdef double* sums
    memset(block.sums, 0, 8 * block.count * n_slots)
    cdef bint any_missing = copy_block(query, block)
    if block.count >= MIN_TILED_ROWS and not query.layout.byte_splits.empty():
        traverse_block_simd(query, block)
    elif any_missing or query.layout.has_sets:
        traverse_block(query, block, False)
    else:
        traverse_block(query, block, True)
    for i in range(block.count if query.output_kind != LEAVES else 0):
        sums = <double*>query.out + block.rows[i] * n_slots if query.output_kind == SUMS else block.sums + i * n_slots
        for k in range(n_slots):
            sums[k] = block.sums[i * n_slots + k] / query.divisor
        if query.output_kind == ARGMAX:
            (<int64_t*>query.out)[block.rows[i]] = find_argmax(sums, n_slots)
