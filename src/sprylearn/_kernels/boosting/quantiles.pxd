"""A weighted quantile in linear time, by quickselect."""

from libcpp.algorithm cimport nth_element
from libcpp.utility cimport pair

ctypedef pair[double, double] WeightedValue  # a value and its weight


cdef inline double find_min_value(const WeightedValue* items, Py_ssize_t count) noexcept nogil:
    cdef double smallest = items[0].first
    cdef Py_ssize_t i
    for i in range(count):
        smallest = min(smallest, items[i].first)
    return smallest


cdef inline double select_weighted_quantile(WeightedValue* items, Py_ssize_t count, double quantile) noexcept nogil:
    """Return the smallest value whose cumulative weight reaches `quantile`; on an exact tie, average it with the
    next.
    """
    cdef Py_ssize_t i, middle, low = 0, high = count
    cdef double total = 0, lower
    for i in range(count):
        total += items[i].second
    cdef double target_weight = quantile * total, tolerance = total * 2.0 ** -46
    while high - low > 1:
        middle, lower = (low + high) // 2, 0
        nth_element(items + low, items + middle, items + high)
        for i in range(low, middle):
            lower += items[i].second
        if lower >= target_weight - tolerance:
            high = middle
        else:
            low, target_weight = middle, target_weight - lower
    if high < count and items[low].second <= target_weight + tolerance:
        return items[low].first / 2 + find_min_value(items + high, count - high) / 2
    return items[low].first
