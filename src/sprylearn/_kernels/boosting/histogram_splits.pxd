"""The best split of one binned column, by the second-order score G²/(H + λ) of Chen and Guestrin, "XGBoost" (2016).

Gradients and hessians stay in the tree's integer units, so the targets' unit does not matter.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset
from libcpp.algorithm cimport sort
from libcpp.utility cimport pair
from sprylearn._kernels.boosting.histograms cimport (
    FixedPointScale, BinSums, get_count, get_hessian, subtract_sums, add_sums,
)

ctypedef pair[double, int32_t] ValueIndexPair

cdef enum:
    LEVEL_SMOOTHING = 10  # observations that always suffice for a level, and that shrink its mean
    LARGE_LEVEL = 50  # observations for each level at which fitting noise costs at most 2% of the variance

ctypedef struct BinnedFeature:
    Py_ssize_t start  # of its bins in a histogram
    int32_t bins  # beside the one for missing values, which follows them if `has_missing`
    int32_t default_bin  # the bin that a feature bundle omits, or -1
    int32_t direction
    bint has_missing, is_category, is_high_cardinality

ctypedef struct SplitLimits:
    FixedPointScale scale
    double penalty, min_hessian  # in the scale's units
    double max_step  # the bound on the magnitude of a value, likewise
    double dispersion  # the expected score of a group of rows whose gradients are noise
    int64_t min_samples_leaf
    bint bounded  # values may have monotonic bounds

# The statistics of the node that is being split
ctypedef struct NodeStats:
    BinSums sums
    double min_value, max_value
    double score  # negative if a monotonic bound forces a step against the gradient
    double support  # the number of independent observations

# What a node's histogram of a category shows beyond noise
ctypedef struct LevelEvidence:
    double min_hessian  # that a level needs to be assigned to a side by its own mean
    double gain_fraction  # the part of a split's gain that noise does not explain

ctypedef struct SplitInfo:
    double score  # of both sides, and -INFINITY if there is no split
    BinSums left
    int32_t feature
    int32_t last  # of the bins on the left, or of the levels in `order_levels`
    bint flipped  # missing numbers go left, or levels are taken from the other end


cdef inline double compute_leaf_value(const SplitLimits* limits, const NodeStats* stats, BinSums sums) noexcept nogil:
    cdef double value = -sums.gradient / max(get_hessian(sums, &limits.scale) + limits.penalty, limits.min_hessian)
    return min(max(min(max(value, -limits.max_step), limits.max_step), stats.min_value), stats.max_value)


cdef inline double compute_node_score(const SplitLimits* limits, const NodeStats* stats, BinSums sums) noexcept nogil:
    """Return the first-order decrease of the loss, which is G²/(H + λ) unless a bound clips the value.

    Under monotonic constraints this gives a lower held-out loss than the second-order decrease does.
    """
    return -compute_leaf_value(limits, stats, sums) * sums.gradient


cdef inline bint is_better(double score, double best) noexcept nogil:
    # Closer scores differ only by the rounding to integers.
    return score > best * (1 + 2.0 ** -33 if best > 0 else 1 - 2.0 ** -33)


cdef inline void scan_bins(
    SplitLimits limits, const NodeStats* stats, const BinSums* bins, Py_ssize_t count, BinSums left, int direction,
    bint flipped, SplitInfo* best,
) noexcept nogil:
    """Move the bins to the left one at a time."""
    cdef BinSums total = stats.sums, right
    cdef double left_gradient, right_gradient, left_hessian, right_hessian
    cdef double score, min_score = max(best.score, stats.score)
    cdef double left_value, right_value
    cdef Py_ssize_t b
    for b in range(count):
        left = add_sums(left, bins[b])
        right = subtract_sums(total, left)
        if get_count(right, &limits.scale) < limits.min_samples_leaf:
            break
        left_gradient, right_gradient = left.gradient, right.gradient
        left_hessian, right_hessian = get_hessian(left, &limits.scale), get_hessian(right, &limits.scale)
        if (
            get_count(left, &limits.scale) < limits.min_samples_leaf
            or min(left_hessian, right_hessian) < limits.min_hessian
        ):
            continue
        left_hessian, right_hessian = left_hessian + limits.penalty, right_hessian + limits.penalty
        score = left_gradient * left_gradient * right_hessian + right_gradient * right_gradient * left_hessian
        # `max_step` can only lower the score.
        if score <= min_score * (left_hessian * right_hessian) and not limits.bounded:
            continue
        score /= left_hessian * right_hessian
        if (
            limits.bounded or fabs(left_gradient) > limits.max_step * left_hessian
            or fabs(right_gradient) > limits.max_step * right_hessian
        ):
            score = compute_node_score(&limits, stats, left) + compute_node_score(&limits, stats, right)
            left_value = compute_leaf_value(&limits, stats, left)
            right_value = compute_leaf_value(&limits, stats, right)
            if (right_value - left_value) * direction < 0 or left_value == right_value:
                continue
        if not is_better(score, min_score):
            continue
        min_score = best.score = score
        best.left, best.last, best.flipped = left, b, flipped


cdef inline double get_unit_hessian(const SplitLimits* limits, const NodeStats* stats) noexcept nogil:
    """Return the mean hessian of one observation."""
    return get_hessian(stats.sums, &limits.scale) / stats.support


cdef inline LevelEvidence assess_levels(
    const SplitLimits* limits, const NodeStats* stats, const BinnedFeature* feature, const BinSums* bins
) noexcept nogil:
    """Compare the variance between the levels with that of noise, as in a one-way random effects model."""
    cdef double unit_hessian = get_unit_hessian(limits, stats)
    if not feature.is_high_cardinality:
        return LevelEvidence(min(limits.min_samples_leaf, <int64_t>LEVEL_SMOOTHING) * unit_hessian, 1)
    cdef double mean = stats.sums.gradient / max(get_hessian(stats.sums, &limits.scale), 1.0)
    cdef double hessian, deviation, between_score = 0, level_hessian = 0, dof = -1
    cdef Py_ssize_t b
    for b in range(feature.bins + feature.has_missing):
        hessian = get_hessian(bins[b], &limits.scale)
        if hessian > 0:
            deviation = bins[b].gradient - mean * hessian
            between_score += deviation * deviation / hessian
            level_hessian += hessian * (b < feature.bins)
            dof += 1
    # For noise, `between_score / dispersion` is chi-squared. Allow for its mean plus three standard deviations.
    cdef double excess = between_score - (dof + 3 * sqrt(2 * max(dof, 0.0))) * limits.dispersion
    cdef LevelEvidence evidence = LevelEvidence(LEVEL_SMOOTHING * unit_hessian, 0)
    if excess > 0 and dof > 0:
        # A level's mean is more signal than noise once its hessian exceeds dispersion / variance between levels.
        evidence.min_hessian = min(evidence.min_hessian, limits.dispersion * level_hessian / excess)
        evidence.gain_fraction = excess / between_score
    if level_hessian >= LARGE_LEVEL * (1 - 2.0 ** -20) * unit_hessian * (dof + 1):
        evidence.gain_fraction = max(evidence.gain_fraction, 0.25)  # the levels may matter only in an interaction
    return evidence


cdef inline Py_ssize_t order_levels(
    const SplitLimits* limits, const NodeStats* stats, const BinnedFeature* feature, const BinSums* bins,
    double min_hessian, ValueIndexPair* order,
) noexcept nogil:
    """Sort the levels that have enough support by their damped mean (Fisher, 1958), and return their number."""
    cdef double damping = LEVEL_SMOOTHING * get_unit_hessian(limits, stats)
    cdef double hessian
    cdef Py_ssize_t b, count = 0
    for b in range(feature.bins + feature.has_missing):
        hessian = get_hessian(bins[b], &limits.scale)
        if hessian >= min_hessian * (1 - 2.0 ** -20) and hessian > 0:
            order[count].first, order[count].second = bins[b].gradient / (hessian + damping), b
            count += 1
    sort(order, order + count)
    return count


cdef inline void scan_levels(
    const SplitLimits* limits, const NodeStats* stats, const BinnedFeature* feature, const BinSums* bins,
    SplitInfo* best
) noexcept nogil:
    cdef BinSums[256] ordered
    cdef ValueIndexPair[256] order  # which C++ clears, at many times the cost of searching a column of two bins
    cdef LevelEvidence evidence = assess_levels(limits, stats, feature, bins)
    if evidence.gain_fraction == 0:
        return
    cdef Py_ssize_t b, side, count = order_levels(limits, stats, feature, bins, evidence.min_hessian, order)
    for side in range(2):
        for b in range(count):
            ordered[b] = bins[order[count - 1 - b if side else b].second]
        scan_bins(limits[0], stats, ordered, count, BinSums(0, 0), 0, side, best)
    if evidence.gain_fraction < 1:
        best.score = stats.score + evidence.gain_fraction * (best.score - stats.score)


cdef inline SplitInfo find_best_split(
    const SplitLimits* limits, const NodeStats* stats, const BinnedFeature* feature, BinSums* bins
) noexcept nogil:
    """Return the best split of one feature. A bundled feature's default bin is first filled in by subtraction."""
    cdef SplitInfo best
    cdef BinSums zero = BinSums(0, 0), rest = stats.sums
    cdef Py_ssize_t b, side
    memset(&best, 0, sizeof(best))
    best.score = -INFINITY
    if feature.default_bin >= 0:
        bins[feature.default_bin] = zero
        for b in range(feature.bins + feature.has_missing):
            rest = subtract_sums(rest, bins[b])
        bins[feature.default_bin] = rest
    if feature.is_category:
        scan_levels(limits, stats, feature, bins, &best)
        return best
    for side in range(2 if feature.has_missing and bins[feature.bins].hessian else 1):
        scan_bins(
            limits[0], stats, bins, feature.bins, bins[feature.bins] if side else zero, feature.direction, side, &best
        )
    return best


cdef inline void assign_bin_sides(
    const SplitLimits* limits, const NodeStats* stats, const BinnedFeature* feature, const BinSums* bins,
    SplitInfo* split, uint8_t* goes_left
) noexcept nogil:
    """Write each bin's side. A category's sides are swapped if need be, so that missing values go right."""
    cdef ValueIndexPair[256] order
    cdef Py_ssize_t b, count
    cdef bint none_missing = not (feature.has_missing and bins[feature.bins].hessian)
    cdef bint left_is_heavier = 2 * get_count(split.left, &limits.scale) > get_count(stats.sums, &limits.scale)
    memset(goes_left, 0, 256)
    if not feature.is_category:
        memset(goes_left, 1, split.last + 1)
        goes_left[feature.bins] = (none_missing and left_is_heavier) or split.flipped
        return
    count = order_levels(limits, stats, feature, bins, assess_levels(limits, stats, feature, bins).min_hessian, order)
    for b in range(split.last + 1):
        goes_left[order[count - 1 - b if split.flipped else b].second] = True
    if (none_missing and left_is_heavier) or goes_left[feature.bins]:
        split.left = subtract_sums(stats.sums, split.left)
        for b in range(feature.bins):
            goes_left[b] = not goes_left[b] and get_count(bins[b], &limits.scale) > 0
        goes_left[feature.bins] = False
