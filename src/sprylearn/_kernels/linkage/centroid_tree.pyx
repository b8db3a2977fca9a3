"""Nearest clusters in low dimensions, on a kd-tree of their centroids.

After Yu, Wang, Gu, Dhulipala and Shun, "ParChain" (2021): a box is pruned by its distance and the smallest cluster
in it, or because all its points are in the query's component. A merge updates the tree in place, and the tree is
rebuilt when half its points have been merged.
"""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, log2
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memset
from libcpp.vector cimport vector

from sprylearn._kernels.common.matrix_view import Rows
from sprylearn._kernels.kdtree import construct

from sprylearn._kernels.common.matrix_view cimport CHEBYSHEV, MANHATTAN, Metric
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, run_tasks
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, first, least_lane, less_bits, load, lowest_bit, maximum, minimum, splat, where_equal,
    where_less,
)
from sprylearn._kernels.distance.tile cimport ABSOLUTE_DIFFERENCES, MAX_DIFFERENCE, SQUARES, Operation, step
from sprylearn._kernels.kdtree.nodes cimport (
    FANOUT, FANOUT_VECTORS, FINISHED, LEAF_SIZE, LEAF_VECTORS, StackFrame, Traversal, TreeView, compute_box_distances,
    compute_leaf_distances, get_leaf_size, get_leaf_start, pop_next_child, push_node, start_traversal, view_tree,
)
from sprylearn._kernels.linkage.clusters cimport (
    WARD, Centroids, Components, Nearest, finish_search, get_component, get_inverse_size, start_search, update_nearest,
)

cnp.import_array()

cdef enum:
    CHUNK_QUERIES = 512
    MIXED = -1  # the label of a box that contains several components
    NO_LABEL = -2  # the label of such a query group
    MAX_GROUP_DIMENSIONS = 5  # in more dimensions, a group's bounding box prunes too little

# Labels are doubles so that they share lanes with distances. Slots are those of the tree's `children`.
ctypedef struct TreeSearchJob:
    TreeView tree  # its rows are clusters
    Operation operation
    bint is_ward
    Components components
    const double* points
    const int32_t* positions  # by cluster
    const int32_t* slots  # by position
    const double* labels  # by position
    const double* inverse_sizes
    const double* slot_labels
    const double* slot_inverse_sizes  # the maximum in the subtree
    const int32_t* batch
    Py_ssize_t count, chunk
    Nearest* nearest
    Scratch scratch
    Py_ssize_t box, group_columns
    double lane_indices[LEAF_SIZE]  # 0, 1, 2 and so on

ctypedef struct QueryGroup:
    const int32_t* clusters
    Py_ssize_t size
    double* columns
    double labels[LEAF_SIZE]
    double inverse_sizes[LEAF_SIZE]
    double bounds[LEAF_SIZE]
    Nearest nearest[LEAF_SIZE]


cdef inline Doubles to_linkage_distances(
    const TreeSearchJob* job, Doubles distances, const double* labels, const double* inverse_sizes, double label,
    double inverse
) noexcept nogil:
    if job.is_ward:
        distances = (distances + distances) / (load(inverse_sizes) + splat(inverse))
    return where_equal(load(labels), splat(label), splat(<double>INFINITY), distances)


cdef inline void enter_node(
    Operation operation, const TreeSearchJob* job, Traversal* traversal, int64_t node, const double* low,
    const double* high, double label, double inverse,
) noexcept nogil:
    cdef Doubles box_distances[FANOUT_VECTORS]
    cdef Py_ssize_t v, slot
    compute_box_distances(operation, <const double*>job.tree.boxes, job.tree.d, node, low, high, box_distances)
    for v in range(FANOUT_VECTORS):
        slot = node * FANOUT + v * DOUBLE_LANES
        box_distances[v] = to_linkage_distances(
            job, box_distances[v], job.slot_labels + slot, job.slot_inverse_sizes + slot, label, inverse
        )
    push_node(traversal, node, box_distances)


cdef inline void scan_leaf(
    Operation operation, const TreeSearchJob* job, Py_ssize_t start, Py_ssize_t size, const double* x, double label,
    double inverse, Nearest* nearest,
) noexcept nogil:
    cdef Doubles distances[LEAF_VECTORS]
    cdef Doubles minima = splat(<double>INFINITY)
    cdef uint32_t tied = 0
    cdef Py_ssize_t v, index
    compute_leaf_distances(operation, <const double*>job.tree.columns, job.tree.stride, job.tree.d, start, x, distances)
    for v in range(LEAF_VECTORS):
        index = start + v * DOUBLE_LANES
        distances[v] = to_linkage_distances(
            job, distances[v], job.labels + index, job.inverse_sizes + index, label, inverse
        )
        distances[v] = where_less(
            load(&job.lane_indices[v * DOUBLE_LANES]), splat(<double>size), distances[v], splat(<double>INFINITY)
        )
        minima = minimum(minima, distances[v])
    minima = least_lane(minima)
    if first(minima) > min(nearest.distance, DBL_MAX):
        return
    for v in range(LEAF_VECTORS):
        tied |= less_bits(minima, distances[v]) << (v * DOUBLE_LANES)
    tied = ~tied
    cdef int32_t cluster = job.tree.rows[start + lowest_bit(tied)]
    while tied & (tied - 1):
        tied &= tied - 1
        cluster = min(cluster, job.tree.rows[start + lowest_bit(tied)])
    update_nearest(nearest, first(minima), cluster)


cdef inline uint32_t mask_unpruned_queries(
    Operation operation, const TreeSearchJob* job, const QueryGroup* group, Py_ssize_t slot
) noexcept nogil:
    """Return the bit mask of the group's queries whose bounds do not prune the leaf at `slot`."""
    cdef const double* box = <const double*>job.tree.boxes + slot // FANOUT * 2 * FANOUT * job.tree.d + slot % FANOUT
    cdef Doubles zero = splat(0.0), total, x
    cdef Py_ssize_t index, j
    cdef uint32_t pruned_mask = 0
    for index from 0 <= index < group.size by DOUBLE_LANES:
        total = zero
        for j in range(job.tree.d):
            x = load(group.columns + j * LEAF_SIZE + index)
            x = maximum(maximum(splat(box[2 * j * FANOUT]) - x, x - splat(box[(2 * j + 1) * FANOUT])), zero)
            total = step(operation, total, x, zero, 0.0)
        total = to_linkage_distances(
            job, total, &group.labels[index], &group.inverse_sizes[index], job.slot_labels[slot],
            job.slot_inverse_sizes[slot]
        )
        pruned_mask |= less_bits(load(&group.bounds[index]), total) << index
    return ~pruned_mask & <uint32_t>((1ULL << group.size) - 1)


cdef inline double update_bounds(const TreeSearchJob* job, QueryGroup* group) noexcept nogil:
    """Update the bound of each query of the group, and return the largest."""
    cdef double max_bound = 0
    cdef Py_ssize_t i
    for i in range(group.size):
        group.bounds[i] = min(group.nearest[i].distance, start_search(job.components, group.clusters[i]).distance)
        max_bound = max(max_bound, group.bounds[i])
    return max_bound


cdef inline void search_group(
    Operation operation, const TreeSearchJob* job, QueryGroup* group, double* box, void* frames
) noexcept nogil:
    """Search for a group of clusters from the same leaf in one traversal."""
    cdef Py_ssize_t i, j, start, stop, position, d = job.tree.d
    cdef double label = job.labels[job.positions[group.clusters[0]]], inverse = 0, bound
    cdef const double* x
    cdef uint32_t query_mask
    cdef bint improved
    for j in range(d):
        box[j], box[d + j] = INFINITY, -INFINITY
    for i in range(group.size):
        position, x = job.positions[group.clusters[i]], job.points + group.clusters[i] * d
        group.labels[i], group.inverse_sizes[i] = job.labels[position], job.inverse_sizes[position]
        group.nearest[i] = Nearest(INFINITY, -1)
        label, inverse = label if group.labels[i] == label else NO_LABEL, max(inverse, group.inverse_sizes[i])
        for j in range(d):
            group.columns[j * LEAF_SIZE + i], box[j], box[d + j] = x[j], min(box[j], x[j]), max(box[d + j], x[j])
    bound = update_bounds(job, group)

    cdef Traversal traversal
    cdef int64_t child = start_traversal(&traversal, frames)
    while child != FINISHED:
        if child >= 0:
            enter_node(operation, job, &traversal, child, box, box + d, label, inverse)
        else:
            query_mask, improved = mask_unpruned_queries(operation, job, group, traversal.slot), False
            stop = get_leaf_start(child) + get_leaf_size(child)
            while query_mask:
                i, query_mask = lowest_bit(query_mask), query_mask & (query_mask - 1)
                for start from get_leaf_start(child) <= start < stop by LEAF_SIZE:
                    scan_leaf(
                        operation, job, start, stop - start, job.points + group.clusters[i] * d, group.labels[i],
                        group.inverse_sizes[i], &group.nearest[i],
                    )
                finish_search(job.components, group.clusters[i], group.nearest[i])
                improved |= group.nearest[i].distance < group.bounds[i]
            if improved:
                bound = update_bounds(job, group)
        child = pop_next_child(&traversal, job.tree.children, bound)
    for i in range(group.size):
        if group.nearest[i].distance > group.bounds[i]:  # its component's bound ended the search early
            group.nearest[i] = Nearest(group.bounds[i], -1)
        job.nearest[group.clusters[i]] = group.nearest[i]


cdef inline void search_range(
    Operation operation, const TreeSearchJob* job, Py_ssize_t start, Py_ssize_t stop, int thread
) noexcept nogil:
    cdef QueryGroup group
    cdef Py_ssize_t slot, max_group_size = LEAF_SIZE if job.tree.d <= MAX_GROUP_DIMENSIONS else 1
    memset(&group, 0, sizeof(QueryGroup))
    group.columns = <double*>part(&job.scratch, thread, job.group_columns)
    memset(group.columns, 0, job.tree.d * LEAF_SIZE * sizeof(double))
    while start < stop:
        group.clusters, group.size, slot = job.batch + start, 1, job.slots[job.positions[job.batch[start]]]
        while (
            group.size < min(max_group_size, stop - start)
            and job.slots[job.positions[group.clusters[group.size]]] == slot
        ):
            group.size += 1
        search_group(
            operation, job, &group, <double*>part(&job.scratch, thread, job.box), part(&job.scratch, thread, 0)
        )
        start += group.size


cdef void search_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef TreeSearchJob job = (<const TreeSearchJob*>context)[0]
    cdef Py_ssize_t start = chunk * job.chunk, stop = min(start + job.chunk, job.count)
    if job.operation == SQUARES:
        search_range(SQUARES, &job, start, stop, thread)
    elif job.operation == ABSOLUTE_DIFFERENCES:
        search_range(ABSOLUTE_DIFFERENCES, &job, start, stop, thread)
    else:
        search_range(MAX_DIFFERENCE, &job, start, stop, thread)


@cython.final
cdef class TreeCentroids(Centroids):
    """Takes ownership of `tree`. Euclidean distances are squared. Only single linkage supports other metrics."""

    cdef TreeSearchJob job
    cdef tuple tree
    cdef vector[int32_t] positions, slots, parents, counts
    cdef vector[double] labels, inverse_sizes, slot_labels, slot_inverse_sizes

    def __init__(self, str method, points, sizes, int threads, tuple tree not None, Metric metric not None):
        Centroids.__init__(self, method, points, sizes, threads)
        self.job.operation = {MANHATTAN: ABSOLUTE_DIFFERENCES, CHEBYSHEV: MAX_DIFFERENCE}.get(metric.view.kind, SQUARES)
        self.job.is_ward, self.job.points = self.method == WARD, self.points
        self.positions.resize(self.n)
        for lane in range(LEAF_SIZE):
            self.job.lane_indices[lane] = lane
        self.set_tree(tree)

    cdef int set_tree(self, tuple tree) except -1:
        cdef TreeSearchJob* job = &self.job
        cdef Py_ssize_t slots = len(tree[3]), slot, index
        cdef int64_t child
        self.tree, job.tree = tree, view_tree(tree)
        self.slots.resize(job.tree.n)
        self.labels.assign(job.tree.n + LEAF_SIZE, MIXED)
        self.inverse_sizes.assign(job.tree.n + LEAF_SIZE, 1)
        self.slot_labels.assign(slots, MIXED)
        self.slot_inverse_sizes.assign(slots, 0)
        self.counts.assign(slots, 0)
        self.parents.assign(slots // FANOUT, -1)
        for slot in range(slots - 1, -1, -1):  # children come after their parents
            child = job.tree.children[slot]
            if child > 0:
                self.parents[child] = slot
                for index in range(child * FANOUT, (child + 1) * FANOUT):
                    self.counts[slot] += self.counts[index]
                    self.slot_inverse_sizes[slot] = max(self.slot_inverse_sizes[slot], self.slot_inverse_sizes[index])
            elif child < 0:
                self.counts[slot] = get_leaf_size(child)
                for index in range(get_leaf_start(child), get_leaf_start(child) + get_leaf_size(child)):
                    self.positions[job.tree.rows[index]] = index
                    self.slots[index] = slot
                    self.labels[index] = job.tree.rows[index]
                    self.inverse_sizes[index] = get_inverse_size(self.method, self.sizes[job.tree.rows[index]])
                    self.slot_inverse_sizes[slot] = max(self.slot_inverse_sizes[slot], self.inverse_sizes[index])
        job.positions, job.slots, job.labels = self.positions.data(), self.slots.data(), self.labels.data()
        job.inverse_sizes, job.slot_labels = self.inverse_sizes.data(), self.slot_labels.data()
        job.slot_inverse_sizes = self.slot_inverse_sizes.data()
        return 0

    cdef int relabel(self) except -1:
        cdef const TreeView* tree = &self.job.tree
        cdef double* labels = self.labels.data()
        cdef Py_ssize_t slot, index
        cdef int64_t child
        cdef double label
        cdef bint is_uniform
        for index in range(tree.n):
            labels[index] = get_component(self.components, tree.rows[index])
        for slot in range(<Py_ssize_t>self.slot_labels.size() - 1, -1, -1):
            child, is_uniform, label = tree.children[slot], True, MIXED
            if child > 0:
                label = self.slot_labels[child * FANOUT]
                for index in range(child * FANOUT, (child + 1) * FANOUT):
                    is_uniform &= tree.children[index] == 0 or self.slot_labels[index] == label
            elif child < 0:
                label = labels[get_leaf_start(child)]
                for index in range(get_leaf_start(child), get_leaf_start(child) + get_leaf_size(child)):
                    is_uniform &= labels[index] == label
            self.slot_labels[slot] = label if is_uniform else MIXED
        return 0

    cdef double* get_box_bound(self, Py_ssize_t slot, Py_ssize_t j) noexcept:
        """Return a pointer to the lower bound of a box in dimension `j`. The upper bound is `FANOUT` entries later."""
        return <double*>self.job.tree.boxes + (slot // FANOUT * self.d + j) * 2 * FANOUT + slot % FANOUT

    cdef int merge(self, int32_t a, int32_t b, double distance) except -1:
        Centroids.merge(self, a, b, distance)
        cdef double* columns = <double*>self.job.tree.columns
        cdef const double* x = self.points + a * self.d
        cdef Py_ssize_t j, slot = self.slots[self.positions[b]], stride = self.job.tree.stride
        cdef double* box_bound
        cdef bint has_grown = True
        columns[self.positions[b]] = INFINITY
        while slot >= 0:
            self.counts[slot] -= 1
            if self.counts[slot] == 0:
                self.get_box_bound(slot, 0)[0] = INFINITY
            slot = self.parents[slot // FANOUT]
        self.inverse_sizes[self.positions[a]] = get_inverse_size(self.method, self.sizes[a])
        for j in range(self.d):
            columns[j * stride + self.positions[a]] = x[j]
        slot = self.slots[self.positions[a]]
        while slot >= 0 and has_grown:
            has_grown = False
            for j in range(self.d):
                box_bound = self.get_box_bound(slot, j)
                has_grown |= x[j] < box_bound[0] or x[j] > box_bound[FANOUT]
                box_bound[0], box_bound[FANOUT] = min(box_bound[0], x[j]), max(box_bound[FANOUT], x[j])
            slot = self.parents[slot // FANOUT]
        return 0

    cdef double estimate_search_cycles(self) noexcept:
        return min(<double>self.active_count * self.d + 300, 60 * log2(self.active_count) * 1.6 ** self.d)

    cdef int search(self, const int32_t* batch, Py_ssize_t count, Nearest* nearest) except -1:
        cdef TreeSearchJob* job = &self.job
        cdef int threads = self.get_thread_count(count)
        if 2 * self.active_count < job.tree.n and job.tree.n > LEAF_SIZE:
            active = self.get_active_clusters()
            tree = construct.build_tree(Rows(self.matrix[active]), self.threads if self.active_count > 4096 else 1)
            tree[1][:] = active[tree[1]]
            self.set_tree(tree)
        job.components, job.batch, job.count, job.nearest = self.components, batch, count, nearest
        job.chunk, job.scratch = min(ceil_divide(count, 4 * threads), <Py_ssize_t>CHUNK_QUERIES), Scratch(NULL, 0)
        reserve(&job.scratch, (job.tree.depth + 1) * sizeof(StackFrame))
        job.box = reserve(&job.scratch, 2 * self.d * sizeof(double))
        job.group_columns = reserve(&job.scratch, self.d * LEAF_SIZE * sizeof(double))
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(search_chunk, job, ceil_divide(count, job.chunk), threads)
        free(job.scratch.memory)
        return 0
