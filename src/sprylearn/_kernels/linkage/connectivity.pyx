"""Clusters that may merge only along the edges of a graph.

Murtagh, "A survey of algorithms for contiguity-constrained clustering" (1985). The centroid-based methods recompute
the distances to adjacent clusters. The others store a length for each edge, and combine the two lengths where a
cluster is adjacent to both parts of a merge.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libcpp.unordered_map cimport unordered_map
from libcpp.utility cimport pair
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_vector
from sprylearn._kernels.common.matrix_view cimport Metric, Rows, fetch_row
from sprylearn._kernels.distance.exact cimport DensePair, compute_distance, total_of
from sprylearn._kernels.distance.tile cimport SQUARES
from sprylearn._kernels.linkage.clusters cimport COMPLETE, Centroids, Nearest, get_inverse_size, update_nearest
from sprylearn._kernels.linkage.linkage_matrix cimport find_root

cnp.import_array()

ctypedef unordered_map[int32_t, double] Edges


def compute_edge_lengths(Rows rows not None, Metric metric not None, const int32_t[:, ::1] edges):
    cdef vector[double] buffer
    cdef Py_ssize_t e, d = rows.view.d
    cdef DensePair endpoints = DensePair(NULL, NULL, d)
    out = new_vector(edges.shape[0], cnp.NPY_FLOAT64)
    cdef double[::1] lengths = out
    buffer.resize(2 * d)
    with nogil:
        for e in range(edges.shape[0]):
            endpoints.x = fetch_row(&rows.view, edges[e, 0], &buffer[0])
            endpoints.y = fetch_row(&rows.view, edges[e, 1], &buffer[d])
            lengths[e] = compute_distance(metric.view, endpoints, d)
    return out


def select_spanning_edges(const int32_t[:, ::1] edges, Py_ssize_t n):
    """Return the mask of the edges that, in order, join two components: Kruskal's algorithm (1956) if they are
    sorted.
    """
    cdef vector[int32_t] parents
    cdef Py_ssize_t e
    cdef int32_t a, b
    out = new_vector(edges.shape[0], cnp.NPY_UINT8)
    cdef cnp.uint8_t[::1] joins = out
    for a in range(n):
        parents.push_back(a)
    for e in range(edges.shape[0]):
        a, b = find_root(parents.data(), edges[e, 0]), find_root(parents.data(), edges[e, 1])
        joins[e], parents[max(a, b)] = a != b, min(a, b)
    return out.view(bool)


@cython.final
cdef class GraphClusters(Centroids):
    """The centroid-based methods use `points` and ignore `lengths`. For the others, `points` has no columns."""

    cdef vector[Edges] edges

    def __init__(self, str method, points, sizes, const int32_t[:, ::1] edges, const double[::1] lengths):
        Centroids.__init__(self, method, points, sizes, 1)
        cdef Py_ssize_t e
        self.is_reducible = False
        self.edges.resize(self.n)
        for e in range(edges.shape[0]):
            self.edges[edges[e, 0]][edges[e, 1]] = lengths[e]
            self.edges[edges[e, 1]][edges[e, 0]] = lengths[e]

    cdef double estimate_search_cycles(self) noexcept:
        return 100 * (self.d + 200)

    cdef int search(self, const int32_t* batch, Py_ssize_t count, Nearest* nearest) except -1:
        cdef pair[int32_t, double] edge
        cdef int32_t c
        for c in batch[:count]:
            nearest[c] = Nearest(INFINITY, -1)
            for edge in self.edges[c]:
                if self.d:
                    edge.second = 2 * total_of(
                        SQUARES, DensePair(self.points + c * self.d, self.points + edge.first * self.d, self.d)
                    )
                    edge.second /= get_inverse_size(self.method, self.sizes[c]) + get_inverse_size(
                        self.method, self.sizes[edge.first]
                    )
                update_nearest(&nearest[c], edge.second, edge.first)
        return 0

    cdef int merge(self, int32_t a, int32_t b, double distance) except -1:
        cdef pair[int32_t, double] edge
        cdef Edges absorbed
        cdef double length, alpha_b = self.get_merge_coefficient(a, b)
        absorbed.swap(self.edges[b])
        for edge in absorbed:
            self.edges[edge.first].erase(b)
            if edge.first == a:
                continue
            length = edge.second
            if self.edges[a].count(edge.first):
                length = self.edges[a][edge.first]
                if self.method == COMPLETE:
                    length = max(length, edge.second)
                else:
                    length = length + alpha_b * (edge.second - length)
            self.edges[a][edge.first] = length
            self.edges[edge.first][a] = length
        return Centroids.merge(self, a, b, distance)
