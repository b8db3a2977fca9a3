"""Single linkage as a minimum spanning tree: in each round, every component adds its shortest outgoing edge.

Boruvka's algorithm (1926), with the pruning of March, Ram and Gray, "Fast Euclidean minimum spanning tree" (2010):
a point is searched again only if its nearest neighbor has joined its component and its old distance, now a lower
bound, could still be the component's shortest edge.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector
from sprylearn._kernels.common.simd cimport bits_of, from_bits
from sprylearn._kernels.linkage.clusters cimport Clusters, Components, Nearest
from sprylearn._kernels.linkage.linkage_matrix cimport find_root

cnp.import_array()


cdef inline double get_edge_length(Nearest nearest) noexcept:
    """Return infinity if `nearest` is only a bound. Branchless, since that is true of about half the points."""
    cdef int64_t no_neighbor_mask = <int64_t>nearest.neighbor >> 63
    return from_bits((bits_of(nearest.distance) & ~no_neighbor_mask) | (bits_of(INFINITY) & no_neighbor_mask))


@cython.final
cdef class SpanningTree:
    """Call `advance` until it returns 0. Then `pairs` and `heights` list the edges.

    `distances` and `neighbors`, if given, are k-nearest-neighbor lists, which replace the first rounds' searches.
    """

    cdef Clusters clusters
    cdef readonly object pairs, heights
    cdef object neighbor_lists
    cdef const double* neighbor_distances
    cdef const int64_t* neighbor_indices
    cdef Py_ssize_t neighbor_count, component_count, edge_count, searched_count
    cdef vector[Nearest] nearest
    cdef vector[int32_t] labels, batch, sources, parents
    cdef vector[double] bounds

    def __init__(self, Clusters clusters not None, distances=None, neighbors=None):
        cdef Py_ssize_t i, n = clusters.n
        self.clusters, self.component_count, self.neighbor_lists = clusters, n, (distances, neighbors)
        self.neighbor_count = 0 if neighbors is None else neighbors.shape[1]
        self.neighbor_distances = <const double*>array_data(distances, cnp.NPY_FLOAT64, n * self.neighbor_count)
        self.neighbor_indices = <const int64_t*>array_data(neighbors, cnp.NPY_INT64, n * self.neighbor_count)
        self.pairs, self.heights = new_matrix(n - 1, 2, cnp.NPY_INT32), new_vector(n - 1, cnp.NPY_FLOAT64)
        self.nearest.assign(n, Nearest(0, -1))
        self.labels.resize(n)
        self.bounds.resize(n)
        for i in range(n):
            self.labels[i] = i
        clusters.components = Components(self.labels.data(), self.bounds.data())
        self.plan_round()

    cdef void search_neighbor_list(self, Py_ssize_t i) noexcept:
        cdef Py_ssize_t index
        for index in range(i * self.neighbor_count, (i + 1) * self.neighbor_count):
            if self.labels[self.neighbor_indices[index]] != self.labels[i]:
                self.nearest[i] = Nearest(self.neighbor_distances[index], self.neighbor_indices[index])
                return
            self.nearest[i].distance = max(self.nearest[i].distance, self.neighbor_distances[index])

    cdef int plan_round(self) except -1:
        cdef const int32_t* labels = self.labels.data()
        cdef Nearest* nearest = self.nearest.data()
        cdef double* bounds = self.bounds.data()
        cdef Py_ssize_t i, count = 0, n = self.clusters.n
        for i in range(self.component_count):
            bounds[i] = INFINITY
        for i in range(n):
            nearest[i].neighbor |= -<int32_t>(labels[max(nearest[i].neighbor, 0)] == labels[i])
            if self.neighbor_count and nearest[i].neighbor < 0:
                self.search_neighbor_list(i)
            bounds[labels[i]] = min(bounds[labels[i]], get_edge_length(nearest[i]))
        self.batch.resize(n + 1)
        for i in range(n):  # ties are searched too, so the edge chosen does not depend on how bounds were found
            self.batch[count] = i
            count += (nearest[i].neighbor < 0) & (nearest[i].distance <= bounds[labels[i]])
        self.batch.resize(count)
        self.searched_count = 0
        return self.clusters.relabel()

    cdef int join_components(self) except -1:
        cdef int32_t* labels = self.labels.data()
        cdef const Nearest* nearest = self.nearest.data()
        cdef Py_ssize_t i, count = 0
        cdef double* bounds = self.bounds.data()
        cdef int32_t c, source, a, b
        self.sources.assign(self.component_count, -1)
        self.parents.resize(self.component_count)
        for c in range(self.component_count):
            bounds[c] = INFINITY
        for i in range(self.clusters.n):
            if get_edge_length(nearest[i]) < bounds[labels[i]]:
                bounds[labels[i]], self.sources[labels[i]] = nearest[i].distance, i
        for c in range(self.component_count):
            self.parents[c] = c
        for c in range(self.component_count):
            source = self.sources[c]
            if source < 0:
                raise ValueError("Some distances are too large for float64. Rescale X.")
            a, b = find_root(self.parents.data(), c), find_root(self.parents.data(), labels[nearest[source].neighbor])
            if a != b:  # only equal edges can form a cycle, and any of them may be dropped
                self.parents[max(a, b)] = min(a, b)
                (<int32_t*>cnp.PyArray_DATA(self.pairs))[2 * self.edge_count] = source
                (<int32_t*>cnp.PyArray_DATA(self.pairs))[2 * self.edge_count + 1] = nearest[source].neighbor
                (<double*>cnp.PyArray_DATA(self.heights))[self.edge_count] = nearest[source].distance
                self.edge_count += 1
        for c in range(self.component_count):  # a parent is lower than its child, so it has its new label already
            self.sources[c] = count if self.parents[c] == c else self.sources[self.parents[c]]
            count += self.parents[c] == c
        for i in range(self.clusters.n):
            labels[i] = self.sources[labels[i]]
        self.component_count = count
        return 0

    def advance(self):
        """Run for a fraction of a second, and return the number of remaining edges."""
        cdef Py_ssize_t count = min(
            <Py_ssize_t>self.batch.size() - self.searched_count, self.clusters.get_max_batch_size()
        )
        if self.component_count == 1:
            return 0
        if count:
            self.clusters.search(self.batch.data() + self.searched_count, count, self.nearest.data())
            self.searched_count += count
        if self.searched_count == <Py_ssize_t>self.batch.size():
            self.join_components()
            if self.component_count > 1:
                self.plan_round()
        return self.component_count - 1
