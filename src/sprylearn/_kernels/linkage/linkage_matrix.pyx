"""Find duplicate rows, convert merges to SciPy's linkage matrix, and cut such a matrix into flat clusters."""

cimport numpy as cnp
from libc.stdint cimport uint64_t
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_matrix, new_vector
from sprylearn._kernels.common.simd cimport bits_of, prefetch

cnp.import_array()

cdef enum:
    PREFETCH_DISTANCE = 12

ctypedef struct Root:
    int32_t size
    int32_t node


def find_first_duplicates(const double[:, ::1] X):
    """Return, for each row, the index of the first row that equals it. NaN equals NaN."""
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], i, j, size = 2, slot
    cdef vector[int32_t] table
    cdef uint64_t row_hash, term
    cdef int32_t other
    out = new_vector(n, cnp.NPY_INT32)
    cdef int32_t[::1] first = out
    while size < min(2 * n, 1 << 31):
        size *= 2
    table.assign(size, -1)
    with nogil:
        for i in range(n):
            row_hash = 0
            for j in range(d):  # the terms are independent, so they pipeline
                term = <uint64_t>bits_of(X[i, j] + 0.0) + j * 0xD6E8FEB86659FD93ULL
                term = (term ^ (term >> 32)) * 0x9E3779B97F4A7C15ULL
                row_hash += term ^ (term >> 29)
            first[i] = ((row_hash ^ (row_hash >> 32)) * 0xD6E8FEB86659FD93ULL >> 32) & (size - 1)
        for i in range(n):
            prefetch(&table[first[min(i + PREFETCH_DISTANCE, n - 1)]])
            slot = first[i]
            while table[slot] >= 0:
                other, j = table[slot], 0
                while j < d and (X[i, j] == X[other, j] or (X[i, j] != X[i, j] and X[other, j] != X[other, j])):
                    j += 1
                if j == d:
                    break
                slot = (slot + 1) & (size - 1)
            if table[slot] < 0:
                table[slot] = i
            first[i] = table[slot]
    return out


def build_linkage_matrix(const int32_t[:, ::1] pairs, const double[::1] heights):
    """Return SciPy's linkage matrix for ordered merges, each given by one point of each of its two clusters."""
    cdef Py_ssize_t n = heights.shape[0] + 1, i
    cdef vector[int32_t] parents
    cdef vector[Root] roots
    cdef int32_t a, b, larger
    out = new_matrix(n - 1, 4, cnp.NPY_FLOAT64)
    cdef double[:, ::1] Z = out
    parents.resize(n)
    roots.resize(n)
    for i in range(n):
        parents[i], roots[i] = i, Root(1, i)
    with nogil:
        for i in range(n - 1):
            for a in range(2):
                b = pairs[min(i + PREFETCH_DISTANCE, n - 2), a]
                prefetch(&parents[b])
                prefetch(&roots[b])
            a, b = find_root(parents.data(), pairs[i, 0]), find_root(parents.data(), pairs[i, 1])
            larger = a if roots[a].size >= roots[b].size else b
            Z[i, 0], Z[i, 1] = min(roots[a].node, roots[b].node), max(roots[a].node, roots[b].node)
            parents[a ^ b ^ larger], roots[larger] = larger, Root(roots[a].size + roots[b].size, n + i)
            Z[i, 2], Z[i, 3] = heights[i], roots[larger].size
    return out


def compute_subtree_heights(const cnp.intp_t[:, ::1] children, const double[:] heights):
    """Return the maximum height in each merge's subtree, which exceeds its own height only above an inversion."""
    cdef Py_ssize_t n = heights.shape[0] + 1, i, side
    out = new_vector(n - 1, cnp.NPY_FLOAT64)
    cdef double[::1] max_heights = out
    for i in range(n - 1):
        max_heights[i] = heights[i]
        for side in range(2):
            if children[i, side] >= n:
                max_heights[i] = max(max_heights[i], max_heights[children[i, side] - n])
    return out


def cut_hierarchy(const cnp.intp_t[:, ::1] children, const cnp.uint8_t[::1] merge_mask):
    """Apply the merges in `merge_mask`. Return the labels, numbered by first occurrence, and each label's node."""
    cdef Py_ssize_t n = children.shape[0] + 1, i, count = 0
    cdef vector[cnp.intp_t] roots, root_labels
    out, root_nodes = new_vector(n, cnp.NPY_INTP), new_vector(n, cnp.NPY_INTP)
    cdef cnp.intp_t[::1] labels = out, nodes = root_nodes
    for i in range(2 * n - 1):
        roots.push_back(i)
    for i in range(n - 2, -1, -1):
        if merge_mask[i]:
            roots[children[i, 0]] = roots[children[i, 1]] = roots[n + i]
    root_labels.assign(2 * n - 1, -1)
    for i in range(n):
        if root_labels[roots[i]] < 0:
            root_labels[roots[i]], nodes[count] = count, roots[i]
            count += 1
        labels[i] = root_labels[roots[i]]
    return out, root_nodes[:count]
