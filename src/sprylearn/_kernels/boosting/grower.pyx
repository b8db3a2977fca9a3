"""Grow the trees of gradient boosting on binned columns, best leaf first: Ke and others, "LightGBM" (2017).

A team of threads shares each stage of one tree. With many classes, each thread grows trees of its own instead.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, ceil, frexp, ldexp
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport lower_bound
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data
from sprylearn._kernels.common.parallel cimport run_tasks
from sprylearn._kernels.boosting.histogram_splits cimport (
    BinnedFeature, NodeStats, is_better, assign_bin_sides, compute_node_score, compute_leaf_value,
)
from sprylearn._kernels.common.splitmix cimport draw_below, draw_bits
from sprylearn._kernels.tree.node_export cimport FittedTree, Node, Value, export_arrays
from sprylearn._kernels.boosting.histograms cimport (
    PREFETCH_ROWS, PackedRows, BinSums, get_count, get_hessian, subtract_sums, add_sums,
)
from sprylearn._kernels.tree.primitives cimport bit_length
from sprylearn._kernels.boosting.quantiles cimport WeightedValue, select_weighted_quantile
from sprylearn._kernels.boosting.grower_tasks cimport (
    MAX_THREADS, BinnedData, GrowerNode, ThreadTeam, build_histogram, partition_rows, search_siblings, get_thread_count,
)

cnp.import_array()

ctypedef struct GrowerJob:
    BinnedData data
    vector[ThreadTeam] teams
    vector[int32_t] rows[2]
    Py_ssize_t max_leaf_nodes, max_depth, min_samples_leaf
    double learning_rate, min_hessian, feature_fraction, max_step
    const double* support  # the number of independent observations that each row stands for, or NULL for 1
    const double* penalties  # the L2 regularization of each slot
    bint has_high_cardinality
    double quantile  # of the residuals that leaves predict, or NaN
    const uint8_t* groups  # of features that may interact on a path, each as a mask
    Py_ssize_t n_groups, max_path_features
    double* raw
    const double* derivatives
    const double* targets
    const double* weights
    const double* totals
    Py_ssize_t first_slot
    uint64_t seed
    FittedTree* fitted
    bint failed

ctypedef struct LeafUpdate:
    GrowerJob* job
    ThreadTeam* team
    double* raw
    double* values


cdef double compute_scale(double total, int bits) noexcept nogil:
    """The power of two that brings `total` just under 2**bits."""
    cdef int exponent
    frexp(total, &exponent)
    return ldexp(1, min(bits - exponent, 1000))


cdef BinSums* acquire_histogram(ThreadTeam* team) except NULL nogil:
    if team.free_histograms.empty():
        team.histograms.emplace_back()
        team.histograms.back().resize(team.data.size)
        return team.histograms.back().data()
    cdef BinSums* histogram = team.free_histograms.back()
    team.free_histograms.pop_back()
    return histogram


cdef int release_histogram(ThreadTeam* team, GrowerNode* leaf) except -1 nogil:
    if leaf.histogram != NULL:
        team.free_histograms.push_back(leaf.histogram)
    leaf.histogram = NULL
    return 0


cdef inline bint may_split(GrowerJob* job, const GrowerNode* leaf) noexcept nogil:
    return leaf.depth < job.max_depth and leaf.stop[0] - leaf.start[0] >= 2 * job.min_samples_leaf


cdef void apply_interaction_constraints(
    GrowerJob* job, ThreadTeam* team, const GrowerNode* leaf, uint8_t* allowed
) noexcept nogil:
    """Allow the features that may interact with those of the splits above."""
    cdef Py_ssize_t g, j, n_distinct = 0, n_features = job.data.features.size()
    cdef int32_t parent = leaf.parent
    memset(allowed, 0, n_features)
    while parent >= 0:
        n_distinct += not allowed[team.leaves[parent].split.feature]
        allowed[team.leaves[parent].split.feature], parent = True, team.leaves[parent].parent
    if job.groups == NULL and n_distinct < job.max_path_features:
        memset(allowed, 1, n_features)
    for g in range(job.n_groups):
        parent = leaf.parent
        while parent >= 0 and job.groups[g * n_features + team.leaves[parent].split.feature]:
            parent = team.leaves[parent].parent
        for j in range(n_features if parent < 0 else 0):
            allowed[j] |= job.groups[g * n_features + j]


cdef void choose_features(GrowerJob* job, ThreadTeam* team, GrowerNode* leaf, uint8_t* allowed) noexcept nogil:
    cdef Py_ssize_t j, remaining = 0, n_features = job.data.features.size()
    cdef uint64_t rng_state = draw_bits(&leaf.seed)
    memset(allowed, may_split(job, leaf), n_features)
    if may_split(job, leaf) and (job.groups != NULL or job.max_path_features < n_features):
        apply_interaction_constraints(job, team, leaf, allowed)
    if job.feature_fraction == 1:
        return
    for j in range(n_features):
        remaining += allowed[j]
    cdef Py_ssize_t n_to_draw = <Py_ssize_t>ceil(job.feature_fraction * remaining)
    for j in range(n_features):
        if allowed[j]:
            allowed[j] = draw_below(&rng_state, remaining) < n_to_draw
            n_to_draw -= allowed[j]
            remaining -= 1


cdef int find_splits(GrowerJob* job, ThreadTeam* team, GrowerNode* leaf, GrowerNode* sibling) except -1 nogil:
    """Search a leaf whose histogram is built, and its sibling. Those with a valid split are added to `team.pending`."""
    cdef Py_ssize_t j, side, n_features = job.data.features.size()
    cdef GrowerNode* node
    cdef const BinnedFeature* feature
    for side in range(1 + (sibling != NULL)):
        node = sibling if side else leaf
        choose_features(job, team, node, team.allowed.data() + side * n_features)
    search_siblings(team, leaf, sibling)
    for side in range((sibling != NULL), -1, -1):
        node = sibling if side else leaf
        node.split.score = -INFINITY
        for j in range(n_features):
            if is_better(team.splits[side * n_features + j].score, node.split.score):
                node.split = team.splits[side * n_features + j]
                node.split.feature = j
        if node.split.score == -INFINITY:
            release_histogram(team, node)
            continue
        feature = &job.data.features[node.split.feature]
        assign_bin_sides(
            &team.limits, &node.stats, feature, node.histogram + feature.start, &node.split, node.goes_left
        )
        team.pending.push_back(node - team.leaves.data())
    return 0


cdef int32_t pop_best_leaf(GrowerJob* job, ThreadTeam* team) noexcept nogil:
    """Pop the leaf with the largest gain. Without a leaf limit, pop the latest, which keeps few histograms alive."""
    cdef Py_ssize_t i, best = team.pending.size() - 1
    cdef double gain, best_gain = 0
    for i in range(<Py_ssize_t>team.pending.size() if job.max_leaf_nodes else 0):
        gain = team.leaves[team.pending[i]].split.score - team.leaves[team.pending[i]].stats.score
        if is_better(gain, best_gain):
            best, best_gain = i, gain
    cdef int32_t node_index = team.pending[best]
    team.pending.erase(team.pending.begin() + best)
    return node_index


cdef double sum_support(GrowerJob* job, ThreadTeam* team, const GrowerNode* leaf) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    if job.support == NULL:
        return leaf.stop[0] - leaf.start[0]
    for i in range(leaf.start[0], leaf.stop[0]):
        total += job.support[team.rows[0][i]]
    return total


cdef double estimate_dispersion(GrowerJob* job, ThreadTeam* team, BinSums root_sums) noexcept nogil:
    """Return the sum of the observations' squared gradients over the sum of their hessians, in the tree's units."""
    cdef double[4] totals = [0, 0, 0, 0]  # independent sums, whose additions overlap
    cdef double gradient, scale = team.limits.scale.gradient
    cdef const double* derivatives = team.derivatives
    cdef Py_ssize_t i, lane
    if job.support == NULL:
        for i from 0 <= i < job.data.n_samples - 3 by 4:
            for lane in range(4):
                gradient = derivatives[2 * (i + lane)] * scale
                totals[lane] += gradient * gradient
    for i in range(job.data.n_samples // 4 * 4 if job.support == NULL else 0, job.data.n_samples):
        gradient = derivatives[2 * i] * scale
        if gradient != 0:
            totals[0] += gradient * gradient / (1 if job.support == NULL else job.support[i])
    return (totals[0] + totals[1] + totals[2] + totals[3]) / max(get_hessian(root_sums, &team.limits.scale), 1.0)


cdef int split_node(GrowerJob* job, ThreadTeam* team, int32_t node_index) except -1 nogil:
    team.leaves.resize(team.leaves.size() + 2)
    cdef GrowerNode* leaf = &team.leaves[node_index]
    cdef GrowerNode* children = &team.leaves[team.leaves.size() - 2]
    cdef int side, subset, direction = job.data.features[leaf.split.feature].direction
    cdef double middle_value = 0
    leaf.child = team.leaves.size() - 2
    for subset in range(2):
        children[0].start[subset], children[1].stop[subset] = leaf.start[subset], leaf.stop[subset]
        children[0].stop[subset] = children[1].start[subset] = partition_rows(team, leaf, subset)
    for side in range(2):
        children[side].parent = node_index
        children[side].depth = leaf.depth + 1
        children[side].seed = draw_bits(&leaf.seed)
        children[side].stats = leaf.stats
        children[side].stats.support = sum_support(job, team, children + side)
        children[side].stats.sums = subtract_sums(leaf.stats.sums, leaf.split.left) if side else leaf.split.left
        middle_value += compute_leaf_value(&team.limits, &leaf.stats, children[side].stats.sums) / 2
    if direction:
        children[direction > 0].stats.min_value = children[direction < 0].stats.max_value = middle_value
    for side in range(2):
        children[side].stats.score = compute_node_score(&team.limits, &children[side].stats, children[side].stats.sums)

    if <Py_ssize_t>team.leaves.size() == 2 * job.max_leaf_nodes - 1 or not (
        may_split(job, children) or may_split(job, children + 1)
    ):
        return release_histogram(team, leaf)
    side = children[1].stop[0] - children[1].start[0] < children[0].stop[0] - children[0].start[0]
    children[1 - side].histogram = leaf.histogram
    leaf.histogram = NULL
    children[side].histogram = acquire_histogram(team)
    build_histogram(team, children + side)
    return find_splits(job, team, children + side, children + 1 - side)


cdef void compute_node_value(void* context, Py_ssize_t node_index, int thread) noexcept nogil:
    cdef LeafUpdate* update = <LeafUpdate*>context
    cdef GrowerJob* job = update.job
    cdef ThreadTeam* team = update.team
    cdef const GrowerNode* leaf = &team.leaves[node_index]
    cdef const int32_t* rows = team.rows[0].data()
    cdef double* raw = update.raw
    cdef double value_scale = team.limits.scale.hessian / team.limits.scale.gradient
    cdef double value = compute_leaf_value(&team.limits, &leaf.stats, leaf.stats.sums) * value_scale
    cdef Py_ssize_t i
    if job.quantile == job.quantile and not leaf.child:
        for i in range(leaf.start[0], leaf.stop[0]):
            team.residuals[i].first = job.targets[rows[i]] - raw[rows[i]]
            team.residuals[i].second = job.weights[rows[i]]
        value = select_weighted_quantile(
            team.residuals.data() + leaf.start[0], leaf.stop[0] - leaf.start[0], job.quantile
        )
    update.values[node_index] = value * job.learning_rate


cdef void update_raw_predictions(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    """Add the leaves' values to one range of the raw predictions, so that threads share no cache line."""
    cdef LeafUpdate* update = <LeafUpdate*>context
    cdef ThreadTeam* team = update.team
    cdef Py_ssize_t node_index, subset, n_samples = team.data.n_samples
    cdef Py_ssize_t n_chunks = get_thread_count(team, 2 * n_samples)
    cdef int32_t* row
    cdef int32_t* stop
    cdef double* raw = update.raw
    cdef double value
    cdef const GrowerNode* leaf
    for node_index in range(<Py_ssize_t>team.leaves.size()):
        leaf, value = &team.leaves[node_index], update.values[node_index]
        for subset in range(0 if leaf.child else 2):
            row, stop = team.rows[subset].data() + leaf.start[subset], team.rows[subset].data() + leaf.stop[subset]
            row = lower_bound(row, stop, <int32_t>(n_samples * chunk // n_chunks))
            stop = lower_bound(row, stop, <int32_t>(n_samples * (chunk + 1) // n_chunks))
            while row < stop:
                raw[row[0]] += value
                row += 1


cdef void enforce_monotonicity(GrowerJob* job, ThreadTeam* team, double* values) noexcept nogil:
    """Clip the leaf values to the monotonic constraints, which the quantile update does not respect."""
    cdef Py_ssize_t node_index, count = team.leaves.size()
    cdef double* low = values + count
    cdef double* high = low + count
    cdef const GrowerNode* leaf
    cdef int side, direction
    for node_index in range(count - 1, -1, -1):
        leaf = &team.leaves[node_index]
        if leaf.child:
            values[node_index] = values[leaf.child] / 2 + values[leaf.child + 1] / 2
    low[0], high[0] = -INFINITY, INFINITY
    for node_index in range(count):
        leaf = &team.leaves[node_index]
        values[node_index] = min(max(values[node_index], low[node_index]), high[node_index])
        for side in range(2 if leaf.child else 0):
            direction = job.data.features[leaf.split.feature].direction * (2 * side - 1)
            low[leaf.child + side] = values[node_index] if direction > 0 else low[node_index]
            high[leaf.child + side] = values[node_index] if direction < 0 else high[node_index]


cdef int write_nodes(
    GrowerJob* job, ThreadTeam* team, const double* values, int32_t slot, FittedTree* fitted
) except -1 nogil:
    """A node's weight is its hessian, and its weighted impurity is minus its score, which a split lowers."""
    cdef vector[int32_t] positions
    cdef const GrowerNode* leaf
    cdef const BinnedFeature* feature
    cdef const double* edges
    cdef Node node
    cdef int32_t b, node_index
    cdef double hessian, value_scale = team.limits.scale.hessian / team.limits.scale.gradient
    positions.resize(team.leaves.size())
    team.pending.assign(1, 0)
    while not team.pending.empty():
        node_index = team.pending.back()
        team.pending.pop_back()
        leaf, positions[node_index] = &team.leaves[node_index], fitted.nodes.size()
        if node_index and node_index == team.leaves[leaf.parent].child + 1:
            fitted.nodes[positions[leaf.parent]].child = positions[node_index] - positions[leaf.parent]
        memset(&node, 0, sizeof(node))
        hessian = max(get_hessian(leaf.stats.sums, &team.limits.scale), 1.0)
        node.weight = hessian / team.limits.scale.hessian
        node.impurity = max(-leaf.stats.score / hessian * value_scale * value_scale, -1e300)
        node.count, node.n_values = get_count(leaf.stats.sums, &team.limits.scale), 1
        fitted.values.push_back(Value(values[node_index], slot))
        if leaf.child:
            feature, edges = &job.data.features[leaf.split.feature], job.data.edges + 256 * leaf.split.feature
            node.feature, node.missing = leaf.split.feature, leaf.goes_left[feature.bins]
            node.threshold = NAN if feature.is_category else edges[leaf.split.last]
            for b in range(feature.bins if feature.is_category else 0):
                if leaf.goes_left[b]:
                    fitted.levels.push_back(<int32_t>edges[b])
                    node.n_levels += 1
            team.pending.push_back(leaf.child + 1)
            team.pending.push_back(leaf.child)
        fitted.nodes.push_back(node)
    return 0


cdef int init_tree(GrowerJob* job, ThreadTeam* team, Py_ssize_t slot) except -1 nogil:
    cdef Py_ssize_t b, subset
    team.limits.scale.gradient = compute_scale(job.totals[2 * slot], 61)
    team.limits.scale.hessian = compute_scale(job.totals[2 * slot + 1], 62 - team.limits.scale.count_bits)
    team.limits.penalty = min(job.penalties[slot] * team.limits.scale.hessian, 1e100)
    team.limits.min_hessian = max(job.min_hessian * team.limits.scale.hessian, 1.0)
    team.limits.max_step = job.max_step * (team.limits.scale.gradient / team.limits.scale.hessian)
    if job.max_step == INFINITY:  # the ratio of the scales may be 0
        team.limits.max_step = INFINITY
    team.derivatives = job.derivatives + 2 * slot * job.data.n_samples
    team.leaves.clear()
    team.leaves.resize(1)
    team.pending.clear()
    cdef GrowerNode* root = team.leaves.data()
    for subset in range(2):
        root.stop[subset] = job.rows[subset].size()
        if root.stop[subset]:
            memcpy(team.rows[subset].data(), job.rows[subset].data(), 4 * root.stop[subset])
    root.parent, root.seed, root.histogram = -1, job.seed + slot, acquire_histogram(team)
    build_histogram(team, root)
    root.stats = NodeStats(BinSums(0, 0), -INFINITY, INFINITY, 0, sum_support(job, team, root))
    for b in range(job.data.packed.offsets[1]):
        root.stats.sums = add_sums(root.stats.sums, root.histogram[b])
    root.stats.score = compute_node_score(&team.limits, &root.stats, root.stats.sums)
    if job.has_high_cardinality:
        team.limits.dispersion = estimate_dispersion(job, team, root.stats.sums)
    return find_splits(job, team, root, NULL)


cdef bint grow_tree(GrowerJob* job, ThreadTeam* team, Py_ssize_t slot, FittedTree* fitted) noexcept nogil:
    """Grow the tree of one slot. Return False if an allocation fails."""
    cdef vector[double] values
    init_tree(job, team, slot)
    while not team.pending.empty() and <Py_ssize_t>team.leaves.size() != 2 * job.max_leaf_nodes - 1:
        split_node(job, team, pop_best_leaf(job, team))
    for node_index in team.pending:
        release_histogram(team, &team.leaves[node_index])
    values.resize(3 * team.leaves.size())
    cdef LeafUpdate update = LeafUpdate(job, team, job.raw + slot * job.data.n_samples, values.data())
    cdef bint by_quantile = job.quantile == job.quantile
    run_tasks(compute_node_value, &update, team.leaves.size(), team.threads if by_quantile else 1)
    if by_quantile and team.limits.bounded:
        enforce_monotonicity(job, team, values.data())
    run_tasks(update_raw_predictions, &update, get_thread_count(team, 2 * job.data.n_samples), team.threads)
    write_nodes(job, team, values.data(), slot, fitted)
    return True


cdef void grow_slot(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef GrowerJob* job = <GrowerJob*>context
    if not grow_tree(job, &job.teams[thread], job.first_slot + task, job.fitted + task):
        job.failed = True


def compute_weighted_quantile(const double[::1] values, const double[::1] weights, double quantile):
    """The weighted quantile that leaves use. Some weight must be positive."""
    cdef vector[WeightedValue] items
    cdef Py_ssize_t i
    if len(values) != len(weights):
        raise ValueError(f"values has {len(values)} items, but weights has {len(weights)}.")
    for i in range(len(values)):
        if weights[i] > 0:
            items.push_back(WeightedValue(values[i], weights[i]))
    if items.empty():
        raise ValueError("weights must have a positive item.")
    return select_weighted_quantile(items.data(), items.size(), quantile)


cdef class TreeGrower:
    """Grows trees on the rows of `binned` that have weight, and adds their values to `raw` for all rows."""

    cdef GrowerJob job
    cdef vector[FittedTree] fitted
    cdef object references
    cdef Py_ssize_t slot_count

    def __init__(self, binned, settings, raw, derivatives, targets, weights, int threads, support=None):
        cdef GrowerJob* job = &self.job
        cdef BinnedData* data = &job.data
        cdef Py_ssize_t i, j, subset, n_features = binned.codes.shape[0]
        cdef Py_ssize_t n_samples = binned.codes.shape[1], n_slots = raw.shape[0]
        cdef const int32_t[:, ::1] bundles = binned.bundles
        cdef const int32_t[::1] n_bins = binned.n_bins, sizes = binned.sizes
        cdef const int8_t* monotonic_cst = <const int8_t*>array_data(settings.monotonic_cst, cnp.NPY_INT8, n_features)
        cdef const uint8_t* is_category = <const uint8_t*>array_data(binned.is_category, cnp.NPY_BOOL, n_features)
        cdef ThreadTeam* team
        self.references = binned, settings, raw, derivatives, targets, weights, support
        if n_slots < 1 or raw.shape != (n_slots, n_samples):
            raise ValueError(f"raw must have at least one row of {n_samples} predictions; got shape {raw.shape}.")
        self.slot_count = n_slots
        job.support, job.max_step = <const double*>array_data(support, cnp.NPY_FLOAT64, n_samples), settings.max_step
        job.has_high_cardinality = binned.is_high_cardinality.any()
        cdef const uint8_t* is_high_cardinality = <const uint8_t*>array_data(
            binned.is_high_cardinality, cnp.NPY_BOOL, n_features
        )
        cdef Py_ssize_t words = binned.packed.shape[1] // 4
        data.packed = PackedRows(
            <const uint32_t*>array_data(binned.packed, cnp.NPY_UINT8, 4 * n_samples * words), words,
            <const int64_t*>array_data(binned.offsets, cnp.NPY_INT64, 4 * words + 1),
        )
        data.codes = <const uint8_t*>array_data(binned.codes, cnp.NPY_UINT8, n_samples * n_features)
        data.edges = <const double*>array_data(binned.edges, cnp.NPY_FLOAT64, 256 * n_features)
        data.n_samples, data.size = n_samples, data.packed.offsets[4 * words]
        for j in range(n_features):
            data.features.push_back(BinnedFeature(
                data.packed.offsets[bundles[j, 0]] + bundles[j, 1], n_bins[j], bundles[j, 2], 0, sizes[j] > n_bins[j],
                is_category[j], is_high_cardinality[j],
            ))
            data.features.back().direction = monotonic_cst[j] if monotonic_cst != NULL else 0
        job.max_leaf_nodes = settings.max_leaf_nodes
        job.max_depth = settings.max_depth
        job.min_samples_leaf = settings.min_samples_leaf
        job.learning_rate, job.quantile = settings.learning_rate, settings.quantile
        job.penalties = <const double*>array_data(settings.penalties, cnp.NPY_FLOAT64, n_slots)
        job.min_hessian, job.feature_fraction = settings.min_hessian, settings.feature_fraction
        job.n_groups = 0 if settings.groups is None else len(settings.groups)
        job.max_path_features = settings.max_path_features
        job.groups = <const uint8_t*>array_data(settings.groups, cnp.NPY_BOOL, job.n_groups * n_features)
        job.raw = <double*>array_data(raw, cnp.NPY_FLOAT64, n_slots * n_samples)
        job.derivatives = <const double*>array_data(derivatives, cnp.NPY_FLOAT64, 2 * n_slots * n_samples)
        job.targets = <const double*>array_data(targets, cnp.NPY_FLOAT64, n_samples)
        job.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, n_samples)
        for i in range(n_samples):
            job.rows[job.weights[i] == 0].push_back(i)

        threads = min(threads, <int>MAX_THREADS)
        job.teams.resize(
            threads if n_slots >= 4 * threads or n_slots % threads == 0 or (n_slots > 1 and n_samples < 5000) else 1
        )
        for i in range(<Py_ssize_t>job.teams.size()):
            team = &job.teams[i]
            team.data, team.threads = data, threads // job.teams.size()
            team.limits.min_samples_leaf, team.limits.bounded = job.min_samples_leaf, monotonic_cst != NULL
            team.limits.scale.count_bits = max(bit_length(job.rows[0].size()), 12)
            for subset in range(2):
                team.rows[subset].resize(job.rows[subset].size() + PREFETCH_ROWS)
            team.row_buffer.resize(n_samples)
            team.partial.resize((team.threads - 1) * data.size if n_samples * team.threads > 2 * data.size else 0)
            team.allowed.resize(2 * n_features)
            team.splits.resize(2 * n_features)
            team.residuals.resize(n_samples if job.quantile == job.quantile else 0)

    def grow(self, Py_ssize_t start, Py_ssize_t stop, totals, uint64_t seed):
        """Grow a tree for each of these slots. `totals` has every slot's sums of |gradient| and of hessian."""
        cdef GrowerJob* job = &self.job
        if not 0 <= start <= stop <= self.slot_count:
            raise ValueError(f"start={start} and stop={stop} must be a range of the {self.slot_count} slots.")
        self.fitted.resize(self.fitted.size() + stop - start)
        job.totals = <const double*>array_data(totals, cnp.NPY_FLOAT64, 2 * stop)
        job.first_slot, job.seed, job.fitted = start, seed, self.fitted.data() + self.fitted.size() - (stop - start)
        with nogil:
            run_tasks(grow_slot, job, stop - start, job.teams.size())
        if job.failed:
            raise MemoryError("Cannot allocate the histograms of a tree. Lower max_leaf_nodes or max_bins.")

    def take_arrays(self):
        """The trees that were grown since the last call, in the node format."""
        arrays = export_arrays(&self.fitted, 1)
        self.fitted.clear()
        return arrays
