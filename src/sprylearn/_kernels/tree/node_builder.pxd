"""Evaluate and split one node. The result depends only on the node's rows and seed."""

from libc.float cimport DBL_MAX
from libc.math cimport NAN
from libc.stdint cimport int8_t, int32_t, uint64_t
from libcpp.vector cimport vector
from sprylearn._kernels.common.splitmix cimport draw_below, draw_bits
from sprylearn._kernels.tree.node_export cimport Node, Value
from sprylearn._kernels.tree.split_state cimport TreeProblem, SplitState
from sprylearn._kernels.tree.splitter cimport CONSTANT, RIGHT, SEARCHED, Split, partition_rows, search_column
from sprylearn._kernels.tree.node_statistics cimport prepare_scans, compute_node_statistics

# A node that has not been expanded yet, and its range of the tree's rows.
ctypedef struct FrontierNode:
    double gain, min_value, max_value, middle_value
    uint64_t seed
    int32_t node, depth, start, middle, stop

ctypedef struct PartialTree:
    int32_t* rows
    const double* weights
    Node* nodes
    double weight

ctypedef struct IndexRange:
    int32_t start, stop

ctypedef struct TreeWorker:
    SplitState search
    int index
    PartialTree tree
    Py_ssize_t tree_index  # -1 between trees
    Py_ssize_t n_nodes
    double* bootstrap_weights
    int32_t* features  # a permutation, which is restored after each node
    int32_t* swaps
    IndexRange* constant_ranges  # for each column, the last range of rows in which it did not vary
    vector[FrontierNode] frontier
    vector[Value] values
    vector[int32_t] levels
    char[128] padding  # prevents false sharing between workers


cdef inline int find_split(TreeWorker* worker, FrontierNode* entry, Split* best) except -1 nogil:
    """Try `max_features` columns, and more until one of them varies.

    The first of equal gains wins, and the order of the columns may be related to their relevance, as in a vocabulary
    sorted by frequency. So columns that are not shuffled are tried cyclically from a pseudorandom one, which keeps
    memory access sequential.
    """
    cdef SplitState* state = &worker.search
    cdef const TreeProblem* problem = state.problem
    cdef int32_t* features = worker.features
    cdef Py_ssize_t n_tried = 0, other
    cdef bint any_nonconstant = False
    cdef bint shuffle_features = problem.shuffle_features or problem.max_features < problem.n_features
    cdef uint64_t rng_state = draw_bits(&entry.seed)
    cdef Py_ssize_t feature = 0 if shuffle_features else draw_below(&rng_state, problem.n_features)
    cdef IndexRange* constant
    cdef int status
    state.min_gain = -DBL_MAX
    # No split beats one that leaves both sides pure.
    while (
        n_tried < problem.n_features and (n_tried < problem.max_features or not any_nonconstant)
        and state.min_gain < state.impurity
    ):
        if shuffle_features:
            other = worker.swaps[n_tried] = n_tried + draw_below(&rng_state, problem.n_features - n_tried)
            features[n_tried], features[other] = features[other], features[n_tried]
            feature = features[n_tried]
        else:
            feature = feature + 1 if feature + 1 < problem.n_features else 0
        constant = worker.constant_ranges + feature
        if entry.start < constant.start or entry.stop > constant.stop:
            status = search_column(state, feature, best, &rng_state)
            any_nonconstant |= status == SEARCHED
            if status == CONSTANT:
                constant[0] = IndexRange(entry.start, entry.stop)
        n_tried += 1
    while shuffle_features and n_tried:
        n_tried -= 1
        other = worker.swaps[n_tried]
        features[n_tried], features[other] = features[other], features[n_tried]
    return 0


cdef inline int store_node_values(TreeWorker* worker, const FrontierNode* entry, Node* node) except -1 nogil:
    cdef SplitState* state = &worker.search
    cdef Py_ssize_t k
    cdef double amount, clipped = min(max(state.values[state.n_active_slots - 1], entry.min_value), entry.max_value)
    node.values_offset = worker.values.size()
    for k in range(state.n_active_slots):
        amount = state.values[k]
        if state.problem.monotonic_cst != NULL:  # the bounds only correct rounding errors
            amount = clipped if k == state.n_active_slots - 1 else 1 - clipped
        if amount != 0 or state.problem.labels == NULL:
            worker.values.emplace_back()
            worker.values.back().amount, worker.values.back().slot = amount, state.slot_ids[k]
    node.n_values = worker.values.size() - node.values_offset
    return 0


cdef inline int evaluate_node(TreeWorker* worker, FrontierNode* entry) except -1 nogil:
    """Store a node's statistics. If it has a valid split, store that too, partition its rows and return True."""
    cdef SplitState* state = &worker.search
    cdef const TreeProblem* problem = state.problem
    cdef Node* node = worker.tree.nodes + entry.node
    cdef Split split = Split(-1, 0, RIGHT, NAN, 0, 0)
    cdef Py_ssize_t i
    state.rows, state.count = worker.tree.rows + entry.start, entry.stop - entry.start
    state.min_value, state.max_value = entry.min_value, entry.max_value
    state.min_weight = problem.min_weight_fraction * worker.tree.weight if problem.min_weight_fraction else -DBL_MAX
    cdef bint is_impure = compute_node_statistics(state, worker.tree.weights)
    node.weight, node.impurity, node.count = state.weight, state.impurity * state.gain_scale / state.weight, state.count
    node.child, node.n_levels, node.owner = 0, 0, worker.index
    store_node_values(worker, entry, node)
    if (
        not is_impure or entry.depth >= problem.max_depth or state.count < problem.min_samples_split
        or state.weight < 2 * state.min_weight
    ):
        return False

    prepare_scans(state)
    if problem.columns[0].rows != NULL:
        for i in range(state.count):
            state.row_positions[state.rows[i]] = i
    find_split(worker, entry, &split)
    if split.feature < 0:
        return False
    if (
        problem.min_impurity_decrease
        and (state.gain + state.tolerance) * state.gain_scale < problem.min_impurity_decrease * worker.tree.weight
    ):
        return False
    entry.gain = state.gain
    entry.middle_value = state.middle_value
    entry.middle = entry.start + partition_rows(state, &split)
    node.feature, node.threshold, node.missing = split.feature, split.threshold, split.missing
    node.below, node.above = split.below, split.above
    if problem.columns[split.feature].levels:
        node.levels_offset, node.n_levels = worker.levels.size(), state.subset.size()
        worker.levels.insert(worker.levels.end(), state.subset.begin(), state.subset.end())
    return True


cdef inline void add_children(
    TreeWorker* worker, FrontierNode* entry, int32_t child, FrontierNode* children
) noexcept nogil:
    """Initialize the two children of an evaluated node, at the indices `child` and `child + 1`."""
    cdef Node* node = worker.tree.nodes + entry.node
    cdef const int8_t* monotonic_cst = worker.search.problem.monotonic_cst
    cdef int side
    node.child = child
    for side in range(2):
        children[side] = entry[0]
        children[side].node = child + side
        children[side].depth = entry.depth + 1
        children[side].seed = draw_bits(&entry.seed)
    children[0].stop = children[1].start = entry.middle
    if monotonic_cst != NULL and monotonic_cst[node.feature]:
        side = monotonic_cst[node.feature] > 0
        children[side].min_value = children[1 - side].max_value = entry.middle_value
