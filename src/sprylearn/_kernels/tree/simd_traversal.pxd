"""SIMD traversal of small trees with few thresholds, such as those of gradient boosting.

Each key is quantized to a byte: its rank among the thresholds of its column. A tree becomes a list of byte splits,
parents first, and each split is applied to a whole block of rows, one vector of bytes at a time.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int8_t, uint8_t, uint32_t, uint64_t
from libcpp.algorithm cimport lower_bound, sort, unique
from libcpp.vector cimport vector
from sprylearn._kernels.common.simd cimport VECTOR_BYTES, Vec, splat, store, where_equal
from sprylearn._kernels.tree.node_layout cimport (
    MISSING_RIGHT, TILE, TreeLayout, Node, ByteSplit, get_node, get_node_index,
)
from sprylearn._kernels.tree.primitives cimport bit_length, compare_bytes_greater, load_bytes
from sprylearn._kernels.tree.radix_sort cimport to_ordered_bits

cdef enum:
    BLOCK_ROWS = 256  # the maximum
    MAX_MEAN_NODES = 160  # for each tree, beyond which scalar traversal is faster


cdef inline size_t get_word_offset(size_t node_index) noexcept nogil:
    return node_index // 2 * 4 + node_index % 2


cdef inline bint collect_thresholds(TreeLayout* layout, size_t end) except -1:
    """Store each column's thresholds, padded to one less than a power of two, unless there are too many for a byte."""
    cdef const Node* node
    cdef vector[uint64_t]* thresholds
    cdef size_t node_index, column
    layout.thresholds.resize(layout.sources.size())
    for node_index in range(get_node_index(end)):
        node = get_node(layout.words, get_word_offset(node_index))
        if node.column and node.test != to_ordered_bits(INFINITY):
            layout.thresholds[node.column // TILE].push_back(node.test)
    for column in range(layout.thresholds.size()):
        thresholds = layout.thresholds.data() + column
        sort(thresholds.begin(), thresholds.end())
        thresholds.erase(unique(thresholds.begin(), thresholds.end()), thresholds.end())
        if thresholds.size() > 254:
            return False
        while thresholds.size() + 1 < 1ULL << bit_length(thresholds.size()):
            thresholds.push_back(~0ULL)
    return True


cdef inline int build_byte_splits(TreeLayout* layout, size_t end) except -1:
    """Convert the trees, whose words stop at `end`, to byte splits if they are small enough."""
    cdef size_t tree, node_index, root, rank, trees = layout.roots.size()
    cdef const Node* node
    cdef vector[uint64_t]* thresholds
    cdef vector[size_t] sizes
    for tree in range(trees):
        sizes.push_back(get_node_index((layout.roots[tree + 1] if tree + 1 < trees else end) - layout.roots[tree]))
        if sizes.back() > 256:
            return 0
    if layout.has_sets or get_node_index(end) > MAX_MEAN_NODES * trees or trees < layout.sources.size():
        return 0
    if not collect_thresholds(layout, end):
        return 0
    for tree in range(trees):
        root = layout.roots[tree]
        layout.byte_split_offsets.push_back(layout.byte_splits.size())
        for node_index in range(sizes[tree]):
            node = get_node(layout.words, root + get_word_offset(node_index))
            if node.column:
                thresholds = layout.thresholds.data() + node.column // TILE
                rank = lower_bound(thresholds.begin(), thresholds.end(), node.test) - thresholds.begin()
                # As in `get_next_node`, the key 0 of NaN may wrap around. 128 lets bytes be compared as signed.
                layout.byte_splits.push_back(ByteSplit(
                    node.column // TILE, node_index, get_node_index(node.child - root) - node_index,
                    128 - (node.column & MISSING_RIGHT), <int8_t>(rank + 129 - (node.column & MISSING_RIGHT)),
                ))
    layout.byte_split_offsets.push_back(layout.byte_splits.size())
    return 0


cdef inline void rank_tile(TreeLayout* layout, const uint64_t* keys, uint8_t* ranks) noexcept nogil:
    """Write the bytes of one tile's rows, in a row of BLOCK for each column."""
    cdef size_t[TILE] below
    cdef size_t column, half
    cdef Py_ssize_t i
    cdef const uint64_t* thresholds
    for column in range(1, layout.thresholds.size()):
        thresholds, half = layout.thresholds[column].data(), (layout.thresholds[column].size() + 1) // 2
        keys += TILE
        for i in range(TILE):
            below[i] = 0
        while half:
            for i in range(TILE):
                below[i] += half & -<size_t>(thresholds[below[i] + half - 1] < keys[i])
            half //= 2
        for i in range(TILE):
            ranks[column * BLOCK_ROWS + i] = below[i] + (keys[i] != 0)


cdef inline void traverse_byte_splits(
    TreeLayout* layout, Py_ssize_t tree, const uint8_t* ranks, Py_ssize_t count, uint32_t* leaves
) noexcept nogil:
    cdef uint8_t[BLOCK_ROWS] positions
    cdef ByteSplit split
    cdef const uint8_t* column
    cdef size_t q
    cdef Py_ssize_t i, size = (count + 63) // 64 * 64
    cdef uint32_t root = layout.roots[tree]
    cdef Vec[uint8_t] current, move
    for i in range(BLOCK_ROWS):
        positions[i] = 0
    for q in range(layout.byte_split_offsets[tree], layout.byte_split_offsets[tree + 1]):
        split = layout.byte_splits[q]
        column = ranks + <size_t>split.column * BLOCK_ROWS
        for i from 0 <= i < size by VECTOR_BYTES:
            current = load_bytes(&positions[i])
            move = (
                splat(split.left_offset)
                - compare_bytes_greater(load_bytes(column + i) + splat(split.shift), split.test)
            )
            store(&positions[i], current + where_equal(current, splat(split.node_index), move, splat(<uint8_t>0)))
    for i in range(size):
        leaves[i] = root + 2 * positions[i] - positions[i] % 2
