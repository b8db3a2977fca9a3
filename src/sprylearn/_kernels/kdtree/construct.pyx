"""Build a kd-tree (Bentley, "Multidimensional binary search trees", 1975), one level of nodes at a time.

A node splits its points along the dimension of largest spread, near the quantiles that fill the bottom-level nodes.
Partitioning lists the misplaced points with vector comparisons and then swaps them, without data-dependent branches
(Edelkamp and Weiss, "BlockQuicksort", 2016).
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cython cimport floating
from libc.math cimport INFINITY, nextafter, nextafterf
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t
from libc.stdlib cimport free, llabs
from libc.string cimport memcpy
from libcpp.algorithm cimport nth_element
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_aligned, new_vector
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    FLOAT_LANES, Vec, first, greatest_lane, lanes, least_lane, less_bits, load, maximum, minimum, popcount, splat,
    store_positions,
)
from sprylearn._kernels.kdtree.nodes cimport FANOUT, LEAF_SIZE, TreeView, encode_leaf, get_leaf_size, get_leaf_start

cnp.import_array()

cdef enum:
    LEAF_FILL = 26  # target size, so that an uneven split seldom overfills a leaf
    BOTTOM_NODE_FILL = 7 * LEAF_FILL  # the same for a node of leaves
    MAX_BOTTOM_NODE_SIZE = 9 * LEAF_FILL
    SAMPLE_SIZE = 127
    SWAP_BATCH = 256
    COPY_CHUNK = 4096
    TASK_POINTS = 4096

ctypedef struct BuildJob:
    const RowsView* source
    TreeView tree
    Py_ssize_t first_node, end_node, nodes_in_task
    const int64_t* parents  # each node's slot in `children`
    const int64_t* spans  # each node's points, as a leaf
    Scratch scratch


cdef inline void copy_points(const BuildJob* job, floating* columns, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const floating* values = <const floating*>job.source.values
    cdef Py_ssize_t i, j, d = job.tree.d, stride = job.tree.stride
    for j in range(d):
        for i in range(start, stop):
            columns[j * stride + i] = values[i * d + j]
    for i in range(start, stop):
        job.tree.rows[i] = i


cdef void copy_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef const BuildJob* job = <const BuildJob*>context
    cdef Py_ssize_t start = chunk * COPY_CHUNK, stop = min(start + COPY_CHUNK, job.tree.n)
    if job.tree.is_float32:
        copy_points(job, <float*>job.tree.columns, start, stop)
    else:
        copy_points(job, <double*>job.tree.columns, start, stop)


cdef void compute_bounding_box(const TreeView* tree, Py_ssize_t start, Py_ssize_t stop, floating* box) noexcept nogil:
    """Write the minimum and the maximum of each dimension to `box`."""
    cdef const floating* column
    cdef Vec[floating] low, high
    cdef Py_ssize_t i, j, lane_count = lanes(box)
    for j in range(tree.d):
        column = <const floating*>tree.columns + j * tree.stride
        if stop - start < lane_count:
            low = high = splat(column[start])
            for i in range(start + 1, stop):
                low, high = minimum(low, splat(column[i])), maximum(high, splat(column[i]))
        else:
            low = high = load(column + stop - lane_count)
            for i from start <= i < stop - lane_count by lane_count:
                low, high = minimum(low, load(column + i)), maximum(high, load(column + i))
        box[2 * j], box[2 * j + 1] = first(least_lane(low)), first(greatest_lane(high))


cdef inline uint32_t mask_below(const floating* values, floating threshold) noexcept nogil:
    """Return the bit mask of the `FLOAT_LANES` values that are below `threshold`."""
    cdef uint32_t bits = less_bits(load(values), splat(threshold))
    if floating is double:
        bits |= less_bits(load(values + lanes(values)), splat(threshold)) << lanes(values)
    return bits


cdef inline uint32_t mask_first_lanes(Py_ssize_t count) noexcept nogil:
    return (1u << min(count, <Py_ssize_t>FLOAT_LANES)) - 1


cdef Py_ssize_t count_below(const floating* values, Py_ssize_t size, floating threshold) noexcept nogil:
    cdef Py_ssize_t i = 0, count = 0
    while i + FLOAT_LANES <= size:
        count += popcount(mask_below(values + i, threshold))
        i += FLOAT_LANES
    return count + popcount(mask_below(values + i, threshold) & mask_first_lanes(size - i))


cdef Py_ssize_t choose_threshold(
    const floating* values, Py_ssize_t size, Py_ssize_t target, const floating* bounds, floating* threshold
) noexcept nogil:
    """Find a threshold with about `target` values below it, and return their count, which is 0 if all are equal."""
    cdef floating sample[SAMPLE_SIZE]
    cdef floating low = bounds[0], high = bounds[1]
    cdef Py_ssize_t below_low = 0, below_high = size, count, i, sample_size = min(size, <Py_ssize_t>SAMPLE_SIZE)
    if size < 32 * SAMPLE_SIZE:  # a count is cheaper than a sample here, so interpolate between counts
        for _ in range(4):
            threshold[0] = low + (high - low) * <floating>((target - below_low) / <double>(below_high - below_low))
            count = count_below(values, size, threshold[0])
            if llabs(count - target) <= size // 20:
                return count
            if count < target:
                low, below_low = threshold[0], count
            else:
                high, below_high = threshold[0], count
    for i in range(sample_size):  # a stratified sample, with hashed offsets against periodic data
        sample[i] = values[i * size // sample_size + <uint32_t>(i * 2654435761u) % (size // sample_size)]
    i = target * sample_size // size
    nth_element(&sample[0], &sample[i], &sample[0] + sample_size)
    threshold[0] = sample[i]
    count = count_below(values, size, threshold[0])
    if llabs(count - target) <= size // 8:
        return count

    # Many values equal the threshold. Put them on the side that gives the more even split.
    high = nextafterf(<float>threshold[0], INFINITY) if sizeof(floating) == 4 else nextafter(threshold[0], INFINITY)
    below_high = count_below(values, size, high)
    if below_high < size and (count == 0 or llabs(below_high - target) < llabs(count - target)):
        threshold[0], count = high, below_high
    return count


cdef void partition_points(
    const TreeView* tree, const floating* values, Py_ssize_t start, Py_ssize_t middle, Py_ssize_t stop,
    floating threshold
) noexcept nogil:
    cdef int32_t lefts[SWAP_BATCH + FLOAT_LANES]
    cdef int32_t rights[SWAP_BATCH + FLOAT_LANES]
    cdef Py_ssize_t left = start, right = middle, left_offset = 0, right_offset = 0, left_end = 0, right_end = 0, count
    cdef Py_ssize_t i
    cdef floating* column
    cdef int32_t* rows = tree.rows
    cdef int32_t a, b
    while True:
        if left_offset == left_end:
            left_offset = left_end = 0
            while left < middle and left_end < SWAP_BATCH:
                left_end += store_positions(
                    &lefts[left_end], ~mask_below(values + left, threshold) & mask_first_lanes(middle - left), left
                )
                left += FLOAT_LANES
        if right_offset == right_end:
            right_offset = right_end = 0
            while right < stop and right_end < SWAP_BATCH:
                right_end += store_positions(
                    &rights[right_end], mask_below(values + right, threshold) & mask_first_lanes(stop - right), right
                )
                right += FLOAT_LANES
        count = min(left_end - left_offset, right_end - right_offset)
        if count == 0:
            return
        for i in range(count):
            a, b = lefts[left_offset + i], rights[right_offset + i]
            rows[a], rows[b] = rows[b], rows[a]
            column = <floating*>tree.columns
            for _ in range(tree.d):
                column[a], column[b] = column[b], column[a]
                column += tree.stride
        left_offset, right_offset = left_offset + count, right_offset + count


cdef Py_ssize_t split_points(
    const TreeView* tree, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t target, floating* box, floating* right_box
) noexcept nogil:
    """Split the points in `box` in two. Return the position of the split, or `start` if all points are equal."""
    cdef const floating* values
    cdef floating threshold = 0
    cdef Py_ssize_t j, split_dimension, count
    for _ in range(2):
        split_dimension = 0
        for j in range(1, tree.d):
            if <double>box[2 * j + 1] - box[2 * j] > <double>box[2 * split_dimension + 1] - box[2 * split_dimension]:
                split_dimension = j
        if box[2 * split_dimension] == box[2 * split_dimension + 1]:
            break
        values = <const floating*>tree.columns + split_dimension * tree.stride
        count = choose_threshold(
            values + start, stop - start, target, <const floating*>box + 2 * split_dimension, &threshold
        )
        if 0 < count < stop - start:
            partition_points(tree, values, start, start + count, stop, threshold)
            memcpy(right_box, box, 2 * tree.d * sizeof(floating))
            box[2 * split_dimension + 1] = right_box[2 * split_dimension] = threshold
            return start + count
        compute_bounding_box(tree, start, stop, box)  # the box was loose
    return start


cdef void split_node(const BuildJob* job, Py_ssize_t node, floating* part_boxes) noexcept nogil:
    """Fill a node with up to FAN leaves. The large ones among them become nodes of the next level."""
    cdef const TreeView* tree = &job.tree
    cdef floating* boxes = <floating*>tree.boxes
    cdef Py_ssize_t starts[FANOUT]
    cdef Py_ssize_t sizes[FANOUT]
    cdef Py_ssize_t child_counts[FANOUT]  # how many of the node's children each part may use
    cdef Py_ssize_t box_size = 2 * tree.d, part_count = 1, p = 0, j, middle, half, slot = job.parents[node]
    starts[0], sizes[0] = get_leaf_start(job.spans[node]), get_leaf_size(job.spans[node])
    child_counts[0] = min(
        ceil_divide(sizes[0], LEAF_FILL if sizes[0] <= MAX_BOTTOM_NODE_SIZE else BOTTOM_NODE_FILL), <Py_ssize_t>FANOUT
    )
    if node == 0:
        compute_bounding_box(tree, 0, tree.n, part_boxes)
    else:
        for j in range(box_size):
            part_boxes[j] = boxes[(slot // FANOUT * box_size + j) * FANOUT + slot % FANOUT]

    cdef Py_ssize_t unused_children = FANOUT - child_counts[0]
    while p < part_count:
        if child_counts[p] == 1 and LEAF_SIZE < sizes[p] <= 2 * LEAF_SIZE and unused_children:
            child_counts[p], unused_children = 2, unused_children - 1
        if child_counts[p] == 1 or sizes[p] <= LEAF_SIZE:
            p += 1
            continue
        half = child_counts[p] // 2
        middle = split_points(
            tree, starts[p], starts[p] + sizes[p], sizes[p] * half // child_counts[p], part_boxes + p * box_size,
            part_boxes + part_count * box_size,
        )
        if middle == starts[p]:
            p += 1
            continue
        starts[part_count] = middle
        sizes[part_count] = starts[p] + sizes[p] - middle
        child_counts[part_count] = child_counts[p] - half
        sizes[p], child_counts[p] = middle - starts[p], half
        part_count += 1

    for p in range(FANOUT):
        tree.children[node * FANOUT + p] = encode_leaf(starts[p], sizes[p]) if p < part_count else 0
        if p < part_count:
            compute_bounding_box(tree, starts[p], starts[p] + sizes[p], part_boxes)
        for j in range(box_size):
            boxes[
                (node * box_size + j) * FANOUT + p
            ] = part_boxes[j] if p < part_count else -INFINITY if j & 1 else INFINITY


cdef void split_nodes(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const BuildJob* job = <const BuildJob*>context
    cdef Py_ssize_t node, start = job.first_node + task * job.nodes_in_task
    for node in range(start, min(start + job.nodes_in_task, job.end_node)):
        if job.tree.is_float32:
            split_node(job, node, <float*>part(&job.scratch, thread, 0))
        else:
            split_node(job, node, <double*>part(&job.scratch, thread, 0))


cdef bint has_only_duplicates(const TreeView* tree, Py_ssize_t slot) noexcept nogil:
    cdef Py_ssize_t j, offset
    for j in range(tree.d):
        offset = (slot // FANOUT * tree.d + j) * 2 * FANOUT + slot % FANOUT
        if (
            (<float*>tree.boxes)[offset] != (<float*>tree.boxes)[offset + FANOUT] if tree.is_float32
            else (<double*>tree.boxes)[offset] != (<double*>tree.boxes)[offset + FANOUT]
        ):
            return False
    return True


cdef int sort_duplicates(const TreeView* tree, const vector[int64_t]& leaves) except -1:
    """Sort the row indices in each leaf of duplicates, with one counting pass over all rows."""
    cdef vector[int32_t] row_leaves, cursors
    cdef Py_ssize_t leaf, i
    row_leaves.assign(tree.n, -1)
    for leaf in range(<Py_ssize_t>leaves.size()):
        cursors.push_back(get_leaf_start(leaves[leaf]))
        for i in range(cursors[leaf], cursors[leaf] + get_leaf_size(leaves[leaf])):
            row_leaves[tree.rows[i]] = leaf
    for i in range(tree.n):
        if row_leaves[i] >= 0:
            tree.rows[cursors[row_leaves[i]]] = i
            cursors[row_leaves[i]] += 1
    return 0


def build_tree(Rows source not None, int threads):
    """Build a tree on dense, unnormalized rows. Return (columns, rows, boxes, children, depth) as in `nodes.pxd`."""
    cdef Py_ssize_t n = source.view.n, d = source.view.d, size = 4 if source.view.single else 8, slot, points = n
    cdef int dtype = cnp.NPY_FLOAT32 if source.view.single else cnp.NPY_FLOAT64
    if not 0 < n <= INT32_MAX - 2 * LEAF_SIZE:
        raise ValueError(f"A kd-tree holds from 1 to {INT32_MAX - 2 * LEAF_SIZE} points, not {n}.")
    # No power of two, so that columns do not collide in cache.
    cdef Py_ssize_t stride = round_up(n + LEAF_SIZE, 32) + 16
    columns, rows = new_aligned(d * stride, dtype).reshape(d, stride), new_vector(n, cnp.NPY_INT32)
    cdef vector[char] boxes
    cdef vector[int64_t] children, parents, spans, duplicate_leaves
    cdef BuildJob job
    job.source, job.scratch, job.end_node = &source.view, Scratch(NULL, 0), 0
    job.tree = TreeView(
        n, d, stride, 0, source.view.single, cnp.PyArray_DATA(columns), <int32_t*>cnp.PyArray_DATA(rows), NULL, NULL
    )
    parents.push_back(-1)
    spans.push_back(encode_leaf(0, n))
    reserve(&job.scratch, FANOUT * 2 * d * size)
    allocate(&job.scratch, threads)
    try:
        with nogil:
            run_tasks(copy_chunk, &job, ceil_divide(n, COPY_CHUNK), threads)
        while job.end_node < <Py_ssize_t>spans.size():
            PyErr_CheckSignals()
            job.first_node, job.end_node = job.end_node, spans.size()
            boxes.resize(job.end_node * FANOUT * 2 * d * size)
            children.resize(job.end_node * FANOUT)
            job.tree.boxes, job.tree.children = boxes.data(), children.data()
            job.parents, job.spans = parents.data(), spans.data()
            job.nodes_in_task = 1 + TASK_POINTS * (job.end_node - job.first_node) // points
            with nogil:
                run_tasks(split_nodes, &job, ceil_divide(job.end_node - job.first_node, job.nodes_in_task), threads)
            job.tree.depth, points = job.tree.depth + 1, 0
            for slot in range(job.first_node * FANOUT, job.end_node * FANOUT):
                if children[slot] == 0 or get_leaf_size(children[slot]) <= LEAF_SIZE:
                    continue
                if has_only_duplicates(&job.tree, slot):
                    duplicate_leaves.push_back(children[slot])
                    continue
                points += get_leaf_size(children[slot])
                parents.push_back(slot)
                spans.push_back(children[slot])
                children[slot] = spans.size() - 1
    finally:
        free(job.scratch.memory)
    if not duplicate_leaves.empty():
        sort_duplicates(&job.tree, duplicate_leaves)
    box_array, child_array = new_aligned(boxes.size() // size, dtype), new_aligned(children.size(), cnp.NPY_INT64)
    memcpy(cnp.PyArray_DATA(box_array), boxes.data(), boxes.size())
    memcpy(cnp.PyArray_DATA(child_array), children.data(), children.size() * sizeof(int64_t))
    return columns, rows, box_array, child_array, job.tree.depth
