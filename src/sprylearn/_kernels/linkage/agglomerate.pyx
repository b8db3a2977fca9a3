"""The order in which clusters merge, for every method but single linkage.

If the linkage is reducible, all reciprocal nearest neighbors may merge at once (Sumengen and others, "Scaling
hierarchical agglomerative clustering to billion-sized datasets", 2021). The centroid and median methods and
connectivity constraints are not reducible, and merge the globally closest pair each time (the generic algorithm of
Muellner, "Modern hierarchical, agglomerative clustering algorithms", 2011).
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t
from libcpp.deque cimport deque
from libcpp.queue cimport priority_queue
from libcpp.utility cimport pair
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_matrix, new_vector
from sprylearn._kernels.linkage.clusters cimport Clusters, Nearest

cnp.import_array()

cdef enum:
    SEARCHES_PER_MERGE = 8
    MIN_BATCH_SIZE = 48

# While a cluster's nearest neighbor is valid, the cluster is in that neighbor's doubly linked list of reverse
# nearest neighbors, so that a merge can invalidate them all.
ctypedef struct ReverseNeighborLinks:
    int32_t first_reverse_neighbor
    int32_t next
    int32_t previous
    bint is_valid
    bint is_queued


@cython.final
cdef class Agglomeration:
    """Call `advance` until it returns 0. Then `pairs` and `heights` list the merges, children before parents."""

    cdef Clusters clusters
    cdef readonly object pairs, heights
    cdef vector[Nearest] nearest
    cdef vector[ReverseNeighborLinks] links
    cdef vector[double] last_height
    cdef vector[int32_t] batch, chain
    cdef deque[int32_t] stale
    cdef priority_queue[pair[double, int32_t]] queue  # both negated
    cdef Py_ssize_t merge_count, search_budget
    cdef bint is_reducible

    def __init__(self, Clusters clusters not None):
        cdef int32_t c
        self.clusters, self.search_budget = clusters, 3 * clusters.n
        self.is_reducible = clusters.is_reducible
        self.pairs = new_matrix(clusters.n - 1, 2, cnp.NPY_INT32)
        self.heights = new_vector(clusters.n - 1, cnp.NPY_FLOAT64)
        self.nearest.resize(clusters.n)
        self.last_height.resize(clusters.n)
        self.links.assign(clusters.n, ReverseNeighborLinks(-1, -1, -1, False, True))
        for c in range(clusters.n):
            self.stale.push_back(c)

    cdef int search_batch(self) except -1:
        cdef ReverseNeighborLinks* links = self.links.data()
        cdef int32_t c, neighbor
        self.clusters.search(self.batch.data(), self.batch.size(), self.nearest.data())
        for c in self.batch:
            neighbor = self.nearest[c].neighbor
            if neighbor < 0:
                raise ValueError("Some distances between clusters are too large for float64. Rescale X.")
            links[c].is_valid = True
            links[c].previous = -1
            links[c].next = links[neighbor].first_reverse_neighbor
            if links[c].next >= 0:
                links[links[c].next].previous = c
            links[neighbor].first_reverse_neighbor = c
            if not self.is_reducible:
                self.queue.push(pair[double, int32_t](-self.nearest[c].distance, -c))
        return 0

    cdef int search_one(self, int32_t c) except -1:
        self.batch.assign(1, c)
        return self.search_batch()

    cdef int search_stale(self, Py_ssize_t max_count) except -1:
        cdef int32_t c
        self.batch.clear()
        while not self.stale.empty() and <Py_ssize_t>self.batch.size() < max_count:
            c = self.stale.front()
            self.stale.pop_front()
            self.links[c].is_queued = False
            if self.clusters.sizes[c] > 0 and not self.links[c].is_valid:
                self.batch.push_back(c)
        return 0 if self.batch.empty() else self.search_batch()

    cdef int invalidate_neighbor(self, int32_t c) except -1:
        """Mark the nearest neighbor of `c` as stale, and unlink `c` from that cluster's reverse neighbors."""
        cdef ReverseNeighborLinks* links = self.links.data()
        if not links[c].is_valid:
            return 0
        if links[c].previous >= 0:
            links[links[c].previous].next = links[c].next
        else:
            links[self.nearest[c].neighbor].first_reverse_neighbor = links[c].next
        if links[c].next >= 0:
            links[links[c].next].previous = links[c].previous
        links[c].is_valid = False
        if self.is_reducible and not links[c].is_queued:
            links[c].is_queued = True
            self.stale.push_back(c)
        return 0

    cdef int32_t merge_with_nearest(self, int32_t c) except -1:
        """Merge `c` with its nearest neighbor, record the merge, and return the index of the new cluster."""
        cdef int32_t a = min(c, self.nearest[c].neighbor), b = max(c, self.nearest[c].neighbor), cluster
        cdef double height = self.nearest[c].distance
        self.clusters.merge(a, b, height)
        for cluster in (a, b):
            self.invalidate_neighbor(cluster)
            while self.links[cluster].first_reverse_neighbor >= 0:
                self.invalidate_neighbor(self.links[cluster].first_reverse_neighbor)
        if self.is_reducible:  # rounding must not put a parent below its child
            height = self.last_height[a] = max(height, self.last_height[a], self.last_height[b])
        (<int32_t*>cnp.PyArray_DATA(self.pairs))[2 * self.merge_count] = a
        (<int32_t*>cnp.PyArray_DATA(self.pairs))[2 * self.merge_count + 1] = b
        (<double*>cnp.PyArray_DATA(self.heights))[self.merge_count] = height
        self.merge_count += 1
        self.search_budget += SEARCHES_PER_MERGE
        return a

    cdef bint is_reciprocal(self, int32_t c) noexcept:
        """Return whether no cluster is nearer than `c` to the nearest neighbor of `c`. Ties count as reciprocal."""
        cdef int32_t neighbor = self.nearest[c].neighbor
        return self.links[neighbor].is_valid and self.nearest[neighbor].distance >= self.nearest[c].distance

    cdef Py_ssize_t merge_reciprocal_pairs(self) except -1:
        """Search a batch of stale clusters and merge the reciprocal pairs. Return the number of searches.

        If one growing cluster is the nearest neighbor of most others, this would take cubic time, so each merge
        adds a constant to `search_budget`. When that is exhausted, the nearest-neighbor chain (Murtagh, 1983) takes
        over, which needs three searches per merge.
        """
        cdef int32_t c
        if (
            not self.stale.empty()
            and self.search_budget >= min(<Py_ssize_t>self.stale.size(), <Py_ssize_t>MIN_BATCH_SIZE)
        ):
            self.search_stale(min(self.search_budget, self.clusters.get_max_batch_size()))
            self.search_budget -= self.batch.size()
            for c in self.batch:
                if self.links[c].is_valid and self.is_reciprocal(c):
                    self.merge_with_nearest(c)
            return self.batch.size()

        # One step of the nearest-neighbor chain.
        if self.chain.empty():
            self.chain.push_back(0)  # a merge keeps the lower index, so cluster 0 is always active
        c = self.chain.back()
        if self.clusters.sizes[c] == 0:
            self.chain.pop_back()
        elif not self.links[c].is_valid:
            self.search_one(c)
            return 1
        elif self.is_reciprocal(c):
            self.merge_with_nearest(c)
            self.chain.pop_back()
        elif self.links[self.nearest[c].neighbor].is_valid:
            self.chain.push_back(self.nearest[c].neighbor)
        else:
            self.search_one(self.nearest[c].neighbor)
            return 1
        return 0

    cdef Py_ssize_t merge_closest_pair(self) except -1:
        """Process the top of the priority queue, and return the number of searches.

        A stale cluster's old distance is a lower bound, so it is searched again only when it reaches the top.
        """
        if not self.stale.empty():
            self.search_stale(self.clusters.get_max_batch_size())
            return self.batch.size()
        cdef double distance = -self.queue.top().first
        cdef int32_t c = -self.queue.top().second
        self.queue.pop()
        if self.clusters.sizes[c] == 0 or distance != self.nearest[c].distance:
            return 0
        if self.links[c].is_valid:
            c = self.merge_with_nearest(c)
        if self.clusters.active_count > 1:
            self.search_one(c)
        return 1

    def advance(self):
        """Run for a fraction of a second, and return the number of remaining merges."""
        cdef Py_ssize_t search_count = 0
        while self.clusters.active_count > 1 and search_count < self.clusters.get_max_batch_size():
            search_count += self.merge_reciprocal_pairs() if self.is_reducible else self.merge_closest_pair()
        return self.clusters.active_count - 1
