"""The state of a split search: the training problem, the current node and the best split so far.

A slot is one entry of a node's value vector: a class of one output, or a regression output. For each output, a row
adds an amount to one slot: its weight for a classifier, and its weighted target for a regressor. Every criterion
except absolute error is a score of the sums on each side, and the gain of a split (its impurity decrease) is the sum
of the two sides' scores minus the node's score.

A scan takes some rows of a node, called items, each with an integer key. It finds the best split that sends the
items up to some key to the left, and all other rows to the right.
"""

from libc.stdint cimport int8_t, int32_t, uint8_t, uint64_t
from libcpp.vector cimport vector
from sprylearn._kernels.tree.ranks cimport Column

cdef enum Criterion:
    GINI
    ENTROPY
    SQUARED_ERROR
    POISSON
    ABSOLUTE_ERROR

cdef enum:
    MAX_PAIRWISE_ITEMS = 48  # items that are ordered by comparing all pairs
    MAX_BUCKETS = 512  # in one histogram
    MAX_TABLE_SIZE = 1 << 15  # sums in a histogram with a sum for each slot
    MAX_TABULATED = 1 << 16  # integers whose x ln x is looked up
    MAX_EXHAUSTIVE_LEVELS = 10  # levels, excluding "missing", whose subsets are all enumerated

ctypedef struct TreeProblem:
    const Column* columns
    Py_ssize_t n_samples, n_features, n_outputs
    Py_ssize_t n_slots  # the classes of all outputs, or the outputs
    const int32_t* labels  # each row's slot for each output, or NULL
    const double* targets  # or each row's target for each output
    const double* support  # the number of independent observations that each row stands for, or NULL for 1
    const double* reliabilities  # for each column, the fraction of a gain that needs no leave-one-out check, or NULL
    const int8_t* monotonic_cst  # of the monotonic constraints, or NULL
    const double* x_log_x
    Py_ssize_t n_tabulated
    Criterion criterion
    Py_ssize_t max_features, max_depth, max_leaf_nodes, min_samples_split, min_samples_leaf
    double min_weight_fraction, min_impurity_decrease
    bint shuffle_features  # try the columns in random order, even if all are tried
    bint random_splits

ctypedef struct ItemRange:
    int32_t* keys
    const int32_t* positions  # of the items in the node
    Py_ssize_t count
    int32_t low, high  # the minimum and maximum key

# Adjacent buckets that may contain a better split.
ctypedef struct BucketGroup:
    Py_ssize_t start, count
    Py_ssize_t bucket  # the first
    double[4] prefix_sums  # the sums of all rows to its left

ctypedef struct LevelStats:
    int32_t code
    double count, weight

cdef struct SplitState:
    const TreeProblem* problem
    void (*scan)(SplitState*, ItemRange) noexcept nogil
    double min_weight

    # The node
    int32_t* rows
    Py_ssize_t count
    Py_ssize_t n_active_slots  # the slots in use, which are numbered from 0
    double weight
    double impurity  # times the weight, in the units of a gain
    double gain_scale  # converts a gain to weight times the reported impurity
    double score
    double max_deviation  # the largest distance of a target from the mean
    double tolerance  # gains that differ by less are ties
    double min_value, max_value  # of the values that monotonic constraints allow
    double* totals  # for each slot, padded with zeros
    double* values  # the prediction, for each slot
    int32_t* slot_ids  # the global index of each active slot
    double* weights  # for each item
    int32_t* slots  # for each item and output
    double* amounts
    double* row_stats  # for each item: weight, amount, |amount| and 1
    int32_t* target_order  # for each output, the items in order of their targets

    # The best split
    double min_gain  # the gain that a split must exceed
    double gain
    bint found
    bint ties_to_last  # in a scan that runs downwards, so that the lower threshold still wins
    int32_t cut_key  # the greatest key on the left
    int direction  # in which the value must change as the keys grow, or 0
    double middle_value  # the mean of the two children's values

    # Working memory
    const int32_t* identity
    int32_t* keys
    int32_t* items
    int32_t* buckets
    int32_t* row_positions  # for each of the problem's rows, its position if it is in the node
    int32_t* slot_indices  # for each of the problem's slots
    int32_t* level_indices  # for each code, or -1
    uint64_t* pairs
    uint64_t* buffer
    double* table
    double* sums
    double* gains
    double* left_weights
    double* left_values
    double* right_values
    uint8_t* is_candidate
    BucketGroup* groups
    LevelStats* levels
    int32_t* item_levels
    vector[int32_t] subset  # the codes that the best split of a category sends left


cdef inline double max_double(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline bint is_valid_split(const SplitState* state, double count, double weight) noexcept nogil:
    """Return whether both children meet the leaf size limits, given the `count` and `weight` of the left one."""
    cdef double min_count = state.problem.min_samples_leaf
    return (
        (count >= min_count) & (state.count - count >= min_count)
        & (weight >= state.min_weight) & (state.weight - weight >= state.min_weight)
    )


cdef inline double get_right_weight(const SplitState* state, double weight) noexcept nogil:
    """Return the weight of the right child, bounded below by the rounding error of the subtraction."""
    return max_double(state.weight - weight, state.weight * 2.0 ** -50)


cdef inline Py_ssize_t accept_split(SplitState* state, Py_ssize_t n_splits, double best) noexcept nogil:
    """Record the gain `best`, which exceeds `state.min_gain`, and return the winning index among its ties."""
    cdef Py_ssize_t get_next_node = -1 if state.ties_to_last else 1, index = n_splits - 1 if state.ties_to_last else 0
    while state.gains[index] < best - state.tolerance:
        index += get_next_node
    state.gain, state.min_gain, state.found = best, best + get_next_node * state.tolerance, True
    return index
