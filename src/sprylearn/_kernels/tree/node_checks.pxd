"""Validate the arrays of the node format, whose sizes and indices the predictor trusts afterwards."""

from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector


cdef inline int check_preorder(const int32_t* right, Py_ssize_t start, Py_ssize_t stop) except -1:
    """Check that the nodes from `start` to `stop` are complete trees in preorder, and return their number."""
    cdef vector[Py_ssize_t] pending  # right children that are still to come
    cdef Py_ssize_t node
    cdef int tree_count = 0
    for node in range(start, stop):
        if right[node]:
            if not 2 <= right[node] < stop - node:
                raise ValueError(f"right[{node}]={right[node]} is not the distance to a child in the same tree.")
            pending.push_back(node + right[node])
        elif pending.empty():
            tree_count += 1
        elif pending.back() == node + 1:
            pending.pop_back()
        else:
            raise ValueError(f"right does not describe trees in preorder at node {node}.")
    return tree_count


cdef inline int check_structure(const int64_t[::1] sizes, const int32_t[::1] right) except -1:
    cdef Py_ssize_t tree, start = 0, node_count = right.shape[0]
    for tree in range(sizes.shape[0]):
        if not 0 < sizes[tree] <= node_count - start or check_preorder(&right[0], start, start + sizes[tree]) != 1:
            raise ValueError(f"sizes[{tree}]={sizes[tree]} is not the node count of one tree.")
        start += sizes[tree]
    if not 0 < start == node_count:
        raise ValueError(f"sizes must have a positive sum that equals the {node_count} nodes; got {start}.")
    return 0


cdef inline int check_splits(
    const int32_t[::1] feature, const int32_t[::1] right, const int32_t[::1] set_sizes, const int32_t[::1] set_levels,
    const int64_t[::1] level_counts,
) except -1:
    cdef Py_ssize_t i, node, set_index = 0, offset = 0
    if feature.shape[0] != right.shape[0]:
        raise ValueError(f"feature has {feature.shape[0]} items for {right.shape[0]} nodes.")
    for i in range(level_counts.shape[0]):
        if not 0 <= level_counts[i] < 1 << 28:
            raise ValueError(f"Column {i} has {level_counts[i]} levels; expected fewer than 2**28.")
    for node in range(right.shape[0]):
        if not right[node]:
            continue
        if not 0 <= feature[node] < level_counts.shape[0]:
            raise ValueError(f"feature[{node}]={feature[node]} is out of range for {level_counts.shape[0]} columns.")
        if not level_counts[feature[node]]:
            continue
        if set_index == set_sizes.shape[0] or not 0 <= set_sizes[set_index] <= set_levels.shape[0] - offset:
            raise ValueError(f"set_sizes and set_levels have no set for the categorical split at node {node}.")
        for i in range(offset, offset + set_sizes[set_index]):
            if not 0 <= set_levels[i] < level_counts[feature[node]]:
                raise ValueError(f"set_levels[{i}]={set_levels[i]} is not a level of column {feature[node]}.")
        offset += set_sizes[set_index]
        set_index += 1
    if set_index != set_sizes.shape[0]:
        raise ValueError(f"set_sizes has {set_sizes.shape[0]} items for {set_index} categorical splits.")
    return 0


cdef inline int check_leaf_values(
    const int32_t[::1] value_counts, const int32_t[::1] slots, Py_ssize_t amount_count, Py_ssize_t n_slots
) except -1:
    cdef Py_ssize_t i, total = 0
    cdef bint is_valid = n_slots > 0
    for i in range(value_counts.shape[0]):
        is_valid &= (value_counts[i] > 0) & (value_counts[i] <= n_slots)
        total += value_counts[i]
    for i in range(slots.shape[0]):
        is_valid &= (slots[i] >= 0) & (slots[i] < n_slots)
    if not (is_valid and total == slots.shape[0] == amount_count):
        raise ValueError(f"value_counts, value_slots and value_amounts do not describe {n_slots} classes or outputs.")
    return 0
