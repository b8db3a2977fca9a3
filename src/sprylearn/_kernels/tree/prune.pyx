"""Minimal cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984, chapter 3), and other passes over
nodes.

The whole path takes O(n log n). From the leaves up, each subtree keeps its remaining pruning steps in a skew heap
(Sleator and Tarjan, 1986). Pruning a node subsumes the steps below it whose alpha is at least its own.
"""

from libc.stdint cimport int32_t, int64_t
from sprylearn._kernels.tree.node_checks cimport check_preorder

import numpy as np


cdef Py_ssize_t merge_heaps(Py_ssize_t a, Py_ssize_t b, const double* alphas, int64_t* heaps) noexcept nogil:
    """Merge two heaps with the largest alpha on top. A heap's children are `heaps[2 * a]` and the next, or -1."""
    cdef int64_t top
    cdef int64_t* link = &top
    cdef Py_ssize_t right_heap
    while a >= 0 and b >= 0:
        if alphas[a] < alphas[b]:
            a, b = b, a
        link[0], right_heap = a, heaps[2 * a + 1]
        heaps[2 * a + 1] = heaps[2 * a]
        link, a = heaps + 2 * a, right_heap
    link[0] = max(a, b)
    return top


def compute_weakest_links(const int32_t[::1] right, const double[::1] risks):
    """Return, for each node, the minimum alpha that prunes it and the increase in risk from pruning it.

    The increase is NaN for a leaf, and for a node that is pruned together with an ancestor.
    """
    cdef Py_ssize_t node, top, n_nodes = len(right)
    check_preorder(&right[0], 0, len(right))
    if len(risks) != n_nodes:
        raise ValueError(f"risks has {len(risks)} items for {n_nodes} nodes.")
    alpha_array, risk_increase_array = np.zeros(n_nodes), np.full(n_nodes, np.nan)
    cdef double[::1] alphas = alpha_array, risk_increases = risk_increase_array, n_removed = np.zeros(n_nodes)
    cdef int64_t[::1] heaps = np.full(2 * n_nodes, -1, np.int64), heap_roots = np.full(n_nodes, -1, np.int64)
    cdef double absorbed = np.nan
    with nogil:
        for node in range(n_nodes - 1, -1, -1):
            if not right[node]:
                continue
            risk_increases[node] = max(risks[node] - risks[node + 1] - risks[node + right[node]], 0.0)
            n_removed[node] = 1
            top = merge_heaps(heap_roots[node + 1], heap_roots[node + right[node]], &alphas[0], &heaps[0])
            while top >= 0 and alphas[top] >= risk_increases[node] / n_removed[node]:
                risk_increases[node] += risk_increases[top]
                n_removed[node] += n_removed[top]
                risk_increases[top] = absorbed
                top = merge_heaps(heaps[2 * top], heaps[2 * top + 1], &alphas[0], &heaps[0])
            alphas[node] = risk_increases[node] / n_removed[node]
            heap_roots[node] = merge_heaps(top, node, &alphas[0], &heaps[0])
        for node in range(n_nodes):
            if right[node]:
                alphas[node + 1] = min(alphas[node + 1], alphas[node])
                alphas[node + right[node]] = min(alphas[node + right[node]], alphas[node])
    return alpha_array, risk_increase_array


def compute_depths(const int32_t[::1] right):
    """Each node's distance from its root."""
    check_preorder(&right[0], 0, len(right))
    out = np.zeros(len(right), np.int64)
    cdef int64_t[::1] depth = out
    cdef Py_ssize_t node
    for node in range(len(right)):
        if right[node]:
            depth[node + 1] = depth[node + right[node]] = depth[node] + 1
    return out


def compute_paths(const int64_t[::1] parents, const int64_t[::1] leaves, const int64_t[::1] ends):
    """The nodes from the root to each leaf, one path after the other. Each ends at its offset in `ends`."""
    if not 0 < len(leaves) == len(ends):
        raise ValueError(f"leaves has {len(leaves)} items and ends has {len(ends)}; expected equal, positive counts.")
    out = np.empty(ends[len(ends) - 1], np.int64)
    cdef int64_t[::1] nodes = out
    cdef Py_ssize_t i, node, offset
    for i in range(leaves.shape[0]):
        node, offset = leaves[i], ends[i]
        while node >= 0:
            offset -= 1
            if node >= parents.shape[0] or not 0 <= offset < nodes.shape[0]:
                raise ValueError(f"The path to leaves[{i}]={leaves[i]} does not match parents and ends.")
            nodes[offset], node = node, parents[node]
    return out
