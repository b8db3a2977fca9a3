"""Grow CART trees on ranked columns: Breiman, Friedman, Olshen and Stone (1984), and Breiman's forests (2001).

Threads take a tree each or, if there is only one, share its branches. `advance` returns after a given time, and the
trees do not depend on where it paused or on which thread grew what.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, log
from libc.stdint cimport int8_t, int32_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport pop_heap, push_heap, upper_bound
from libcpp.atomic cimport atomic
from libcpp.mutex cimport mutex
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data
from sprylearn._kernels.common.parallel cimport CACHE_LINE, Scratch, run_tasks, seconds_now
from sprylearn._kernels.tree.node_builder cimport FrontierNode, IndexRange, TreeWorker, evaluate_node, add_children
from sprylearn._kernels.common.splitmix cimport draw_below, draw_fraction
from sprylearn._kernels.tree.node_export cimport FittedTree, Node, export_arrays
from sprylearn._kernels.tree.primitives cimport yield_thread
from sprylearn._kernels.tree.ranks cimport Column, RankedColumns, compute_threshold, get_value
from sprylearn._kernels.tree.split_state cimport ENTROPY, MAX_TABULATED, Criterion, TreeProblem
from sprylearn._kernels.tree.splitter cimport HEAVIER_CHILD
from sprylearn._kernels.tree.workspace cimport reserve_buffer, init_split_state

import numpy as np

cnp.import_array()

CRITERIA = ("gini", "entropy", "squared_error", "poisson", "absolute_error")

cdef enum:
    MIN_SHARED_ROWS = 256  # rows in a branch
    ROWS_PER_CLOCK_CHECK = 2048

ctypedef struct Bootstrap:
    Py_ssize_t n_samples
    Py_ssize_t n_draws  # 0 to take each row as it is
    const double* cumulative_weights  # or NULL for equal probabilities

ctypedef struct BuildJob:
    TreeProblem problem
    Bootstrap bootstrap
    const double* weights
    bint balance
    const uint64_t* seeds
    Py_ssize_t n_trees
    vector[TreeWorker] workers
    vector[FittedTree] fitted
    double deadline
    bint failed
    atomic[Py_ssize_t] n_started, n_finished
    # For threads that share one tree
    mutex lock
    vector[FrontierNode] shared_frontier
    Py_ssize_t n_busy
    atomic[Py_ssize_t] n_shared_nodes


cdef inline Py_ssize_t draw_row(const Bootstrap* bootstrap, uint64_t* rng_state) noexcept nogil:
    cdef double* cumulative = <double*>bootstrap.cumulative_weights
    if cumulative == NULL:
        return draw_below(rng_state, bootstrap.n_samples)
    return (
        upper_bound(
            cumulative, cumulative + bootstrap.n_samples - 1,
            draw_fraction(rng_state) * cumulative[bootstrap.n_samples - 1]
        )
        - cumulative
    )


cdef void balance_classes(TreeWorker* worker) noexcept nogil:
    """Give each class of each output the same fraction of the drawn weight."""
    cdef const TreeProblem* problem = worker.search.problem
    cdef double* totals = worker.search.totals
    cdef double* weights = worker.bootstrap_weights
    cdef double* drawn = worker.search.weights
    cdef double total, n_classes
    cdef Py_ssize_t i, k
    for i in range(problem.n_samples):
        drawn[i] = weights[i]
    for k in range(problem.n_outputs):
        memset(totals, 0, 8 * problem.n_slots)
        total = n_classes = 0
        for i in range(problem.n_samples):
            n_classes += drawn[i] > 0 and totals[problem.labels[i * problem.n_outputs + k]] == 0
            totals[problem.labels[i * problem.n_outputs + k]] += drawn[i]
            total += drawn[i]
        for i in range(problem.n_samples):
            if drawn[i] > 0:
                weights[i] *= total / (n_classes * totals[problem.labels[i * problem.n_outputs + k]])


cdef FrontierNode init_tree(BuildJob* job, TreeWorker* worker, Py_ssize_t tree_index) noexcept nogil:
    """Select a tree's rows and weights, and return its root."""
    cdef uint64_t rng_state = ~job.seeds[tree_index]  # independent of the nodes' random streams
    cdef Py_ssize_t i, count = 0
    cdef double total = 0
    worker.tree_index, worker.n_nodes, worker.tree.weights = tree_index, 1, job.weights
    if job.bootstrap.n_draws:
        memset(worker.bootstrap_weights, 0, 8 * job.problem.n_samples)
        for _ in range(job.bootstrap.n_draws):
            worker.bootstrap_weights[draw_row(&job.bootstrap, &rng_state)] += 1
        if job.balance:
            balance_classes(worker)
        worker.tree.weights = worker.bootstrap_weights
    for i in range(job.problem.n_samples):
        worker.tree.rows[count] = i
        count += worker.tree.weights[i] > 0
        total += worker.tree.weights[i]
    worker.tree.weight = total
    memset(worker.constant_ranges, 0, sizeof(IndexRange) * job.problem.n_features)
    return FrontierNode(0, -INFINITY, INFINITY, 0, job.seeds[tree_index], 0, 0, 0, 0, count)


cdef void compute_thresholds(const TreeProblem* problem, Node* nodes, Py_ssize_t count) noexcept nogil:
    """Convert rank splits to thresholds. The feature values are not in cache, so they are loaded in batches."""
    cdef Node* pending[64]
    cdef double[64] below, above
    cdef const Column* column
    cdef Py_ssize_t k, size, i = 0
    while i < count:
        size = 0
        while i < count and size < 64:
            pending[size] = nodes + i
            size += (nodes[i].child != 0) & (nodes[i].n_levels == 0) & (nodes[i].threshold != nodes[i].threshold)
            i += 1
        for k in range(size):
            column = problem.columns + pending[k].feature
            below[k], above[k] = get_value(column, pending[k].below), get_value(column, pending[k].above)
        for k in range(size):
            pending[k].threshold = compute_threshold(below[k], above[k])


cdef int finalize_tree(BuildJob* job, TreeWorker* worker) except -1 nogil:
    """Put a tree's nodes in preorder, with their values and levels."""
    cdef FittedTree* fitted = &job.fitted[worker.tree_index]
    cdef const Node* nodes = worker.tree.nodes
    cdef vector[IndexRange] pending  # a node, and the index of the parent whose right child it is
    cdef IndexRange current = IndexRange(0, -1)
    cdef Node node
    cdef TreeWorker* owner
    cdef Py_ssize_t i
    compute_thresholds(&job.problem, worker.tree.nodes, worker.n_nodes)
    fitted.nodes.reserve(worker.n_nodes)
    fitted.values.reserve(worker.values.size())
    pending.push_back(current)
    while not pending.empty():
        current = pending.back()
        pending.pop_back()
        node = nodes[current.start]
        if current.stop >= 0:
            fitted.nodes[current.stop].child = fitted.nodes.size() - current.stop
        owner = &job.workers[node.owner]
        for i in range(node.n_values):
            fitted.values.push_back(owner.values[node.values_offset + i])
        if node.child:
            for i in range(node.n_levels):
                fitted.levels.push_back(owner.levels[node.levels_offset + i])
            if node.missing == HEAVIER_CHILD:
                node.missing = nodes[node.child].weight > nodes[node.child + 1].weight
            pending.push_back(IndexRange(node.child + 1, fitted.nodes.size()))
            pending.push_back(IndexRange(node.child, -1))
        fitted.nodes.push_back(node)
    worker.values.clear()
    worker.levels.clear()
    worker.tree_index = -1
    job.n_finished.fetch_add(1)
    return 0


cdef int evaluate_node_noinline(TreeWorker* worker, FrontierNode* entry) except -1 nogil:
    return evaluate_node(worker, entry)  # so that the inlined split search is compiled once


cdef bint has_lower_gain(const FrontierNode& a, const FrontierNode& b) noexcept nogil:
    return a.gain < b.gain or (a.gain == b.gain and a.start > b.start)


cdef int push_frontier(BuildJob* job, TreeWorker* worker, FrontierNode entry) except -1 nogil:
    """Evaluate a node and, if it can be split, add it to the frontier: a stack, or a heap with max_leaf_nodes."""
    if evaluate_node_noinline(worker, &entry):
        worker.frontier.push_back(entry)
        if job.problem.max_leaf_nodes:
            push_heap(worker.frontier.begin(), worker.frontier.end(), has_lower_gain)
    return 0


cdef inline bint is_past_deadline(const BuildJob* job, Py_ssize_t* rows, const FrontierNode* entry) noexcept nogil:
    rows[0] += 16 + entry.stop - entry.start
    if rows[0] < ROWS_PER_CLOCK_CHECK:
        return False
    rows[0] = 0
    return seconds_now() > job.deadline


cdef bint grow_own_trees(BuildJob* job, TreeWorker* worker) noexcept nogil:
    """Grow whole trees until none is left or the deadline passes. Return False if an allocation fails."""
    cdef Py_ssize_t index, rows = 0
    cdef FrontierNode entry
    cdef FrontierNode[2] children
    while True:
        if worker.tree_index < 0:
            index = job.n_started.fetch_add(1)
            if index >= job.n_trees:
                return True
            entry = init_tree(job, worker, index)
            push_frontier(job, worker, entry)
        elif worker.frontier.empty() or worker.n_nodes == 2 * job.problem.max_leaf_nodes - 1:
            worker.frontier.clear()
            finalize_tree(job, worker)
            continue
        else:
            if job.problem.max_leaf_nodes:
                pop_heap(worker.frontier.begin(), worker.frontier.end(), has_lower_gain)
            entry = worker.frontier.back()
            worker.frontier.pop_back()
            add_children(worker, &entry, worker.n_nodes, children)
            worker.n_nodes += 2
            push_frontier(job, worker, children[0])
            push_frontier(job, worker, children[1])
        if is_past_deadline(job, &rows, &entry):
            return True


cdef int push_shared_frontier(BuildJob* job, FrontierNode entry) except -1 nogil:
    job.lock.lock()
    try:
        job.shared_frontier.push_back(entry)
    finally:
        job.lock.unlock()
    return 0


cdef bint grow_shared_tree(BuildJob* job, TreeWorker* worker) noexcept nogil:
    """Grow subtrees of the one shared tree, whose frontier is not yet evaluated. Return False if an allocation
    fails.
    """
    cdef Py_ssize_t rows = 0
    cdef FrontierNode entry
    cdef FrontierNode[2] children
    cdef bint has_entry, is_idle, should_stop = False
    while not should_stop:
        job.lock.lock()
        has_entry, is_idle = not job.shared_frontier.empty(), job.n_busy == 0
        if has_entry:
            entry = job.shared_frontier.back()
            job.shared_frontier.pop_back()
            job.n_busy += 1
        job.lock.unlock()
        if not has_entry:
            yield_thread()
            should_stop = is_idle or seconds_now() > job.deadline
            continue
        worker.frontier.push_back(entry)
        while not worker.frontier.empty():
            entry = worker.frontier.back()
            worker.frontier.pop_back()
            if should_stop:
                push_shared_frontier(job, entry)
                continue
            if evaluate_node_noinline(worker, &entry):
                add_children(worker, &entry, job.n_shared_nodes.fetch_add(2), children)
                if children[1].stop - children[1].start >= MIN_SHARED_ROWS <= children[0].stop - children[0].start:
                    push_shared_frontier(job, children[1])
                else:
                    worker.frontier.push_back(children[1])
                worker.frontier.push_back(children[0])
            should_stop = is_past_deadline(job, &rows, &entry)
        job.lock.lock()
        job.n_busy -= 1
        job.lock.unlock()
    return True


cdef inline bint is_shared(const BuildJob* job) noexcept nogil:
    return job.n_trees == 1 and job.workers.size() > 1 and not job.problem.max_leaf_nodes


cdef void run_worker(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef BuildJob* job = <BuildJob*>context
    if not (grow_shared_tree if is_shared(job) else grow_own_trees)(job, &job.workers[task]):
        job.failed = True


cdef Bootstrap make_bootstrap(Py_ssize_t n_samples, Py_ssize_t n_draws, cumulative_weights) except *:
    if not (0 < n_samples < 1LL << 31 and n_draws >= 0):
        raise ValueError(f"A bootstrap needs 0 < n_samples < 2**31 and n_draws >= 0; got {n_samples} and {n_draws}.")
    if cumulative_weights is not None and np.shape(cumulative_weights) != (n_samples,):
        raise ValueError(f"cumulative_weights must have shape ({n_samples},); got {np.shape(cumulative_weights)}.")
    return Bootstrap(n_samples, n_draws, <const double*>array_data(cumulative_weights, cnp.NPY_FLOAT64, n_samples))


def draw_bootstrap_rows(uint64_t seed, Py_ssize_t n_samples, Py_ssize_t n_draws, cumulative_weights):
    """Return the bootstrap sample of the tree with this `seed`."""
    cdef Bootstrap bootstrap = make_bootstrap(n_samples, n_draws, cumulative_weights)
    rows = np.empty(n_draws, np.int32)
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(rows)
    cdef Py_ssize_t i
    cdef uint64_t rng_state = ~seed
    for i in range(n_draws):
        out[i] = draw_row(&bootstrap, &rng_state)
    return rows


cdef class TreeBuilder:
    """A tree for each seed. `targets` has a column for each output: int32 slots of classes, or float64.

    With `n_draws`, each tree weighs a row by how often it drew it. Otherwise all trees use `weights`.
    `support` is positive wherever a row has weight, and is read only for the columns whose `reliabilities` are below 1.
    """

    cdef BuildJob job
    cdef Scratch scratch
    cdef vector[double] x_log_x
    cdef vector[int32_t] identity
    cdef object references, memory

    def __init__(
        self, RankedColumns columns, targets, Py_ssize_t n_slots, weights, seeds, settings, int threads,
        Py_ssize_t n_draws=0, cumulative_weights=None, bint balance=False, support=None, reliabilities=None,
    ):
        cdef BuildJob* job = &self.job
        cdef TreeProblem* problem = &job.problem
        cdef Py_ssize_t i, n_samples = columns.n_samples
        self.references = columns, targets, weights, seeds, settings, cumulative_weights, support, reliabilities
        problem.support = <const double*>array_data(support, cnp.NPY_FLOAT64, n_samples)
        problem.reliabilities = <const double*>array_data(reliabilities, cnp.NPY_FLOAT64, columns.n_features)
        problem.columns, problem.n_samples, problem.n_features = columns.columns.data(), n_samples, columns.n_features
        problem.n_outputs, problem.n_slots = targets.shape[1], n_slots
        problem.criterion = <Criterion><int>CRITERIA.index(settings.criterion)
        if problem.criterion <= ENTROPY:
            problem.labels = <const int32_t*>array_data(targets, cnp.NPY_INT32, n_samples * problem.n_outputs)
            if targets.min() < 0 or targets.max() >= n_slots:
                raise ValueError(f"targets must be class indices below n_slots={n_slots}.")
        else:
            if n_slots != problem.n_outputs:
                raise ValueError(f"n_slots={n_slots} must equal the {problem.n_outputs} columns of targets.")
            problem.targets = <const double*>array_data(targets, cnp.NPY_FLOAT64, n_samples * problem.n_outputs)
        problem.monotonic_cst = <const int8_t*>array_data(settings.monotonic_cst, cnp.NPY_INT8, columns.n_features)
        problem.max_features, problem.max_depth = settings.max_features, settings.max_depth
        problem.max_leaf_nodes, problem.min_samples_split = settings.max_leaf_nodes, settings.min_samples_split
        problem.min_samples_leaf, problem.min_weight_fraction = settings.min_samples_leaf, settings.min_weight_fraction
        problem.min_impurity_decrease = settings.min_impurity_decrease
        problem.shuffle_features = settings.shuffle_features
        problem.random_splits = settings.random_splits
        if problem.criterion == ENTROPY:
            problem.n_tabulated = min(max(n_samples, n_draws) + 1, <Py_ssize_t>MAX_TABULATED)
            self.x_log_x.resize(problem.n_tabulated)
            for i in range(1, problem.n_tabulated):
                self.x_log_x[i] = i * log(i)
            problem.x_log_x = self.x_log_x.data()
        job.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, n_samples)
        job.bootstrap, job.balance = make_bootstrap(n_samples, n_draws, cumulative_weights), balance
        job.n_trees = len(seeds)
        job.seeds = <const uint64_t*>array_data(seeds, cnp.NPY_UINT64, job.n_trees)
        job.fitted.resize(job.n_trees)
        job.workers.resize(threads)
        self.identity.resize(n_samples)
        for i in range(n_samples):
            self.identity[i] = i

        self.init_worker(0, &self.scratch)
        self.memory = np.empty(threads * self.scratch.thread_bytes + CACHE_LINE, np.uint8)  # for its large pages
        self.scratch.memory = cnp.PyArray_DATA(self.memory)
        cdef Scratch layout
        for i in range(threads):
            layout.thread_bytes = 0
            self.init_worker(i, &layout)
        if is_shared(job):
            job.shared_frontier.push_back(init_tree(job, &job.workers[0], 0))
            job.n_shared_nodes.store(1)
            for i in range(1, threads):
                job.workers[i].tree = job.workers[0].tree

    cdef void init_worker(self, int index, Scratch* layout) noexcept:
        cdef TreeWorker* worker = &self.job.workers[index]
        cdef const TreeProblem* problem = &self.job.problem
        cdef Py_ssize_t j, max_levels = 0
        cdef Py_ssize_t max_leaves = min(problem.n_samples, <Py_ssize_t>1 << min(problem.max_depth, 30))
        for j in range(problem.n_features):
            max_levels = max(max_levels, problem.columns[j].levels)
        init_split_state(&worker.search, problem, max_levels, layout, &self.scratch, index)
        worker.search.identity, worker.index, worker.tree_index = self.identity.data(), index, -1
        worker.features = <int32_t*>reserve_buffer(layout, &self.scratch, index, 4 * problem.n_features)
        worker.swaps = <int32_t*>reserve_buffer(layout, &self.scratch, index, 4 * problem.n_features)
        worker.constant_ranges = <IndexRange*>reserve_buffer(
            layout, &self.scratch, index, sizeof(IndexRange) * problem.n_features
        )
        worker.bootstrap_weights = <double*>reserve_buffer(layout, &self.scratch, index, 8 * problem.n_samples)
        worker.tree.rows = <int32_t*>reserve_buffer(layout, &self.scratch, index, 4 * problem.n_samples)
        worker.tree.nodes = <Node*>reserve_buffer(layout, &self.scratch, index, sizeof(Node) * 2 * max_leaves)
        for j in range(problem.n_features if self.scratch.memory != NULL else 0):
            worker.features[j], worker.constant_ranges[j] = j, IndexRange(0, 0)

    def advance(self, double seconds):
        """Grow for about `seconds`, and return the number of trees that are finished."""
        cdef BuildJob* job = &self.job
        job.deadline = seconds_now() + seconds
        with nogil:
            run_tasks(run_worker, job, job.workers.size(), job.workers.size())
        if job.failed:
            raise MemoryError("Cannot allocate the nodes of a tree. Lower max_depth or max_leaf_nodes.")
        if is_shared(job) and job.shared_frontier.empty() and job.workers[0].tree_index == 0:
            job.workers[0].n_nodes = job.n_shared_nodes.load()
            finalize_tree(job, &job.workers[0])
        return job.n_finished.load()

    def take_arrays(self):
        """The finished trees in the node format, by name. This can be called once."""
        return export_arrays(&self.job.fitted, self.job.workers.size())
