"""Working set selection: find the variables that most violate the KKT conditions. See subproblem.pxd for notation."""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libcpp.algorithm cimport nth_element
from libcpp.utility cimport pair
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, first, greatest_lane, least_lane, less_bits, load, lowest_bit, maximum, minimum, splat,
)
from sprylearn._kernels.svm.subproblem cimport EXCLUDED, MAX_WORKING_SET

ctypedef pair[double, int64_t] Candidate

# The KKT gap is max_up - min_low.
ctypedef struct KktBounds:
    double max_up  # m, the maximum over I_up
    double min_low  # M, the minimum over I_low


cdef inline KktBounds find_kkt_bounds(
    const double* residual, const double* up_offset, const double* low_offset, Py_ssize_t count
) noexcept nogil:
    cdef Doubles max_up = splat(-EXCLUDED), min_low = splat(EXCLUDED)
    cdef Py_ssize_t i = 0
    while i + DOUBLE_LANES <= count:
        max_up = maximum(max_up, load(residual + i) + load(up_offset + i))
        min_low = minimum(min_low, load(residual + i) + load(low_offset + i))
        i += DOUBLE_LANES
    cdef KktBounds bounds = KktBounds(first(greatest_lane(max_up)), first(least_lane(min_low)))
    for i in range(i, count):
        bounds = KktBounds(
            max(bounds.max_up, residual[i] + up_offset[i]), min(bounds.min_low, residual[i] + low_offset[i])
        )
    return bounds


cdef inline Py_ssize_t select_most_violating(
    const double* residual, const double* offsets, double sign, Py_ssize_t count, uint8_t* is_selected,
    Py_ssize_t requested,
    double threshold, int64_t* selected,
) noexcept nogil:
    """Select up to `requested` positions with the smallest sign * (residual + offset) below `threshold`.

    Skip the positions marked in `is_selected`, mark the new ones, and return their number. The arrays must be readable
    for one vector past `count`.
    """
    cdef Candidate candidates[2 * MAX_WORKING_SET]
    cdef Py_ssize_t start, i, candidate_count = 0
    cdef uint32_t lane_mask
    for start from 0 <= start < count by DOUBLE_LANES:
        lane_mask = less_bits((load(residual + start) + load(offsets + start)) * splat(sign), splat(threshold))
        while lane_mask:
            i = start + lowest_bit(lane_mask)
            lane_mask &= lane_mask - 1
            if i < count and not is_selected[i]:
                candidates[candidate_count].first = sign * (residual[i] + offsets[i])
                candidates[candidate_count].second = i
                candidate_count += 1
        if candidate_count >= 3 * requested + 32 or candidate_count > 2 * MAX_WORKING_SET - DOUBLE_LANES:
            nth_element(&candidates[0], &candidates[requested - 1], &candidates[candidate_count])
            candidate_count, threshold = requested, candidates[requested - 1].first
    if candidate_count > requested:
        nth_element(&candidates[0], &candidates[requested - 1], &candidates[candidate_count])
    for i in range(min(candidate_count, requested)):
        selected[i] = candidates[i].second
        is_selected[selected[i]] = True
    return min(candidate_count, requested)
