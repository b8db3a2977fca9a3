"""The node layout for prediction: 16 bytes for each node, siblings adjacent, and rows as tiles of integer keys."""

from libc.stdint cimport int8_t, int32_t, uint8_t, uint32_t, uint64_t
from libcpp.algorithm cimport binary_search
from libcpp.vector cimport vector

cdef enum:
    TILE = 8  # rows whose keys lie side by side, column after column
    MASK_LEVELS = 63  # a category with no more has a bit for each level, and one for "missing"

cdef enum:
    MISSING_RIGHT = 1
    IN_MASK = 2
    IN_LIST = 4

# Two siblings share four 8-byte words, interleaved, and a node's offset is its first word. A row goes to `child`, plus
# 1
# if its key is above `test`, so a step needs no arithmetic on addresses. A missing number's key is 0.
# A leaf is its own child and reads column 0, whose keys are 0, so its `test` is free to hold its value.
ctypedef struct Node:
    uint64_t test  # a key, the bits of the levels that go right, or a span of the levels that go left
    uint64_t sibling_test
    uint32_t column  # times TILE, plus the flags
    uint32_t child

ctypedef struct Value:
    double amount
    Py_ssize_t slot

ctypedef struct TileColumn:
    int32_t feature, levels

# A split of a small tree, for `simd_traversal.pxd`
ctypedef struct ByteSplit:
    uint32_t column
    uint8_t node_index, left_offset, shift
    int8_t test

ctypedef struct TreeLayout:
    uint64_t* words
    int32_t* node_ids  # each node's number in its tree, by `get_node_index`
    vector[uint32_t] roots
    vector[double] max_margin_changes  # for each tree, a bound on how much it and later trees change a margin
    vector[Value] values
    vector[int32_t] levels
    vector[TileColumn] sources  # for each column of a tile
    vector[int32_t] tile_columns  # each feature's, or 0
    vector[vector[uint64_t]] thresholds  # these three are empty unless the trees suit `simd_traversal.pxd`
    vector[ByteSplit] byte_splits
    vector[size_t] byte_split_offsets
    Py_ssize_t n_slots
    bint has_sets


cdef inline Node* get_node(const uint64_t* words, size_t offset) noexcept nogil:
    return <Node*>(words + offset)


cdef inline size_t get_node_index(size_t offset) noexcept nogil:
    return offset // 4 * 2 + offset % 2


cdef inline uint64_t pack_span(uint64_t start, uint64_t count) noexcept nogil:
    return start << 28 | count


cdef inline Py_ssize_t get_span_start(uint64_t packed) noexcept nogil:
    return packed >> 28


cdef inline Py_ssize_t get_span_count(uint64_t packed) noexcept nogil:
    return packed & ((1 << 28) - 1)


cdef inline size_t get_next_node(
    const TreeLayout* layout, const Node* node, const uint64_t* keys, bint numeric_only
) noexcept nogil:
    """Return the next node for the row at `keys`. With `numeric_only`, there is no category or missing value."""
    cdef uint64_t key = keys[<size_t>node.column & -TILE], numeric_mask
    cdef int32_t* levels
    if numeric_only:
        return <size_t>node.child + (node.test < key)
    if node.column & IN_LIST:
        levels = <int32_t*>layout.levels.data() + get_span_start(node.test)
        return <size_t>node.child + (not binary_search(levels, levels + get_span_count(node.test), <int32_t>key))
    # Subtracting 1 wraps a missing value's key around to the top.
    key -= node.column & MISSING_RIGHT
    numeric_mask = <uint64_t>(node.column >> 1 & 1) - 1
    return <size_t>node.child + (
        ((node.test - (node.column & MISSING_RIGHT)) & numeric_mask) < (key & (node.test | numeric_mask))
    )
