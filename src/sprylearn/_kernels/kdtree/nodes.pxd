"""The memory layout of a kd-tree, and the depth-first traversal that all its searches use.

Friedman, Bentley and Finkel, "An algorithm for finding best matches in logarithmic expected time" (1977). Three
levels of binary splits form one node with up to eight children, whose tight bounding boxes are tested together with
SIMD. The points are stored column by column, in leaf order.
"""

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint32_t
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, bits_of, first, from_bits, keep_bits, least_lane, load, load_doubles, maximum, minimum,
    splat, store, where_equal,
)
from sprylearn._kernels.distance.tile cimport Operation, step

cdef enum:
    FANOUT = 8
    FANOUT_VECTORS = FANOUT // DOUBLE_LANES
    LEAF_SIZE = 32  # a larger leaf holds duplicates of one point, sorted by row index
    LEAF_VECTORS = LEAF_SIZE // DOUBLE_LANES

ctypedef struct TreeView:
    Py_ssize_t n
    Py_ssize_t d
    Py_ssize_t stride  # of a column, which is padded so that a whole leaf can be read at any position
    Py_ssize_t depth
    bint is_float32
    void* columns
    int32_t* rows  # the original row index of each point
    void* boxes  # by node, dimension, low or high, and child. An absent child has an empty box.
    int64_t* children  # by node and child: a later node, or a leaf as a negative number, or 0


cdef inline TreeView view_tree(tuple tree) except *:
    """Return a view of the arrays that `construct.build_tree` returned."""
    columns, rows, boxes, children, depth = tree
    return TreeView(
        len(rows), cnp.PyArray_DIM(columns, 0), cnp.PyArray_DIM(columns, 1), depth, cnp.PyArray_ITEMSIZE(columns) == 4,
        cnp.PyArray_DATA(columns), <int32_t*>cnp.PyArray_DATA(rows), cnp.PyArray_DATA(boxes),
        <int64_t*>cnp.PyArray_DATA(children),
    )


cdef inline int64_t encode_leaf(int64_t start, int64_t size) noexcept nogil:
    return ~(start << 32 | size)


cdef inline Py_ssize_t get_leaf_start(int64_t leaf) noexcept nogil:
    return ~leaf >> 32


cdef inline Py_ssize_t get_leaf_size(int64_t leaf) noexcept nogil:
    return <uint32_t>~leaf


cdef inline void compute_box_distances(
    Operation operation, const floating* boxes, Py_ssize_t d, Py_ssize_t node, const double* low, const double* high,
    Doubles* totals,
) noexcept nogil:
    """Write the reduced distance from the box [`low`, `high`], which may be a point, to each child of `node`.

    The operations are those of a point distance, so rounding cannot make a box farther than a point inside it.
    """
    cdef const floating* box = boxes + node * 2 * FANOUT * d
    cdef Doubles zero = splat(0.0), below, above
    cdef Py_ssize_t j
    cdef int v
    for v in range(FANOUT_VECTORS):
        totals[v] = zero
    for j in range(d):
        for v in range(FANOUT_VECTORS):
            below = load_doubles(box + v * DOUBLE_LANES) - splat(high[j])
            above = splat(low[j]) - load_doubles(box + FANOUT + v * DOUBLE_LANES)
            totals[v] = step(operation, totals[v], maximum(maximum(below, above), zero), zero, 0.0)
        box += 2 * FANOUT


cdef inline void compute_leaf_distances(
    Operation operation, const floating* columns, Py_ssize_t stride, Py_ssize_t d, Py_ssize_t start, const double* x,
    Doubles* totals,
) noexcept nogil:
    """Write the reduced distances from `x` to the `LEAF_SIZE` points at `start`. They are exact for d < 8."""
    cdef Py_ssize_t j
    cdef int v
    for v in range(LEAF_VECTORS):
        totals[v] = splat(0.0)
    for j in range(d):
        for v in range(LEAF_VECTORS):
            totals[v] = step(
                operation, totals[v], splat(x[j]), load_doubles(columns + j * stride + start + v * DOUBLE_LANES), 0.0
            )


# An entry of the traversal stack. A key is a child's distance, with the child's index in its lowest bits.
ctypedef struct StackFrame:
    double keys[FANOUT]
    Py_ssize_t node


cdef inline void init_frame(StackFrame* frame, Py_ssize_t node, const Doubles* distances) noexcept nogil:
    cdef double child_indices[FANOUT]
    cdef Doubles key
    cdef int v
    for v in range(FANOUT):
        child_indices[v] = from_bits(v)
    frame.node = node
    for v in range(FANOUT_VECTORS):
        key = minimum(maximum(distances[v], splat(1e-300)), splat(1e308))  # a normal number, whatever its last bits
        store(
            &frame.keys[v * DOUBLE_LANES],
            keep_bits(key, splat(from_bits(-FANOUT))) | load(&child_indices[v * DOUBLE_LANES])
        )


cdef inline Py_ssize_t pop_nearest(StackFrame* frame, double bound) noexcept nogil:
    """Pop the nearest unvisited child as an index into `children`, or return -1 if all are farther than `bound`."""
    cdef Doubles min_key = load(&frame.keys[0]), keys
    cdef int v
    for v in range(1, FANOUT_VECTORS):
        min_key = minimum(min_key, load(&frame.keys[v * DOUBLE_LANES]))
    min_key = least_lane(min_key)
    cdef int64_t key = bits_of(first(min_key))
    if (key & -FANOUT) > bits_of(min(max(bound, 1e-300), 1e307)):
        return -1
    for v in range(FANOUT_VECTORS):
        keys = load(&frame.keys[v * DOUBLE_LANES])
        store(&frame.keys[v * DOUBLE_LANES], where_equal(keys, min_key, splat(1e308), keys))
    return frame.node * FANOUT + (key & (FANOUT - 1))


# A depth-first traversal, nearest child first, on a stack of `depth + 1` frames. The caller computes the
# distances to the children of each node, and may increase one to prune that child:
#
#     child = start_traversal(&traversal, frames)
#     while child != FINISHED:
#         if child >= 0: push_node(&traversal, child, distances to its children)
#         else: scan the leaf
#         child = pop_next_child(&traversal, tree.children, bound)
ctypedef struct Traversal:
    StackFrame* frames
    Py_ssize_t stack_size
    Py_ssize_t slot  # of the last child, in `children`

cdef enum:
    FINISHED = -1  # no leaf is empty


cdef inline int64_t start_traversal(Traversal* traversal, void* frames) noexcept nogil:
    traversal.frames, traversal.stack_size = <StackFrame*>frames, 0
    return 0


cdef inline void push_node(Traversal* traversal, int64_t node, const Doubles* distances) noexcept nogil:
    init_frame(traversal.frames + traversal.stack_size, node, distances)
    traversal.stack_size += 1


cdef inline int64_t pop_next_child(Traversal* traversal, const int64_t* children, double bound) noexcept nogil:
    """Return the next node or leaf. Only boxes strictly farther than `bound` are pruned, so all ties are visited."""
    while traversal.stack_size:
        traversal.slot = pop_nearest(traversal.frames + traversal.stack_size - 1, bound)
        if traversal.slot >= 0:
            return children[traversal.slot]
        traversal.stack_size -= 1
    return FINISHED
