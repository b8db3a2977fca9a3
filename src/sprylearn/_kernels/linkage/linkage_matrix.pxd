from libc.stdint cimport int32_t


cdef inline int32_t find_root(int32_t* parents, int32_t member) noexcept nogil:
    """Union-find with path halving (Tarjan and van Leeuwen, 1984)."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member
