"""The interface of a set of clusters that can be searched and merged. A cluster's index is that of one of its
points.
"""

cimport numpy as cnp
from sprylearn._kernels.common.arrays cimport array_data

cnp.import_array()

cdef dict METHODS = {
    "single": SINGLE,
    "complete": COMPLETE,
    "average": AVERAGE,
    "weighted": WEIGHTED,
    "ward": WARD,
    "centroid": CENTROID,
    "median": MEDIAN,
}


cdef class Clusters:
    """Takes ownership of `sizes`. The Ward, centroid and median methods work on squared distances."""

    def __init__(self, str method, sizes, int threads):
        self.method, self.threads, self.owners = METHODS[method], threads, [sizes]
        self.is_reducible = self.method != CENTROID and self.method != MEDIAN
        self.n = self.active_count = len(sizes)
        self.sizes = <double*>array_data(sizes, cnp.NPY_FLOAT64, self.n)

    cdef double estimate_search_cycles(self) noexcept:
        """Return the estimated cycles of one nearest-neighbor search."""
        return self.active_count

    cdef int search(self, const int32_t* batch, Py_ssize_t count, Nearest* nearest) except -1:
        """Set `nearest[c]` for each cluster c of the batch."""
        raise NotImplementedError

    cdef int merge(self, int32_t a, int32_t b, double distance) except -1:
        """Merge b into a."""
        self.sizes[a], self.sizes[b], self.active_count = self.sizes[a] + self.sizes[b], 0, self.active_count - 1
        return 0

    cdef int relabel(self) except -1:
        """Update cached labels after the components have changed."""
        return 0

    cdef double get_merge_coefficient(self, int32_t a, int32_t b) noexcept:
        """Return the Lance-Williams coefficient of cluster `b` in a merge with `a`."""
        if self.method == WEIGHTED or self.method == MEDIAN:
            return 0.5
        return self.sizes[b] / (self.sizes[a] + self.sizes[b])

    cdef Py_ssize_t get_max_batch_size(self) noexcept:
        """Return the most searches between checks for Ctrl-C.

        It affects the order of merges, so it must not depend on the thread count.
        """
        return <Py_ssize_t>(5e8 / self.estimate_search_cycles()) + 1

    cdef int get_thread_count(self, Py_ssize_t count) noexcept:
        return <int>min(<double>self.threads, <double>count, 1 + count * self.estimate_search_cycles() / 5e4)


cdef class Centroids(Clusters):
    """Also takes ownership of `points`, a float64 matrix."""

    def __init__(self, str method, points, sizes, int threads):
        Clusters.__init__(self, method, sizes, threads)
        self.matrix, self.d = points, points.shape[1]
        self.points = <double*>array_data(points, cnp.NPY_FLOAT64, self.n * self.d)

    cdef int merge(self, int32_t a, int32_t b, double distance) except -1:
        cdef double fraction = self.get_merge_coefficient(a, b)
        cdef double* merged = self.points + a * self.d
        cdef const double* heavier = self.points + (b if fraction > 0.5 else a) * self.d
        cdef const double* lighter = self.points + (a if fraction > 0.5 else b) * self.d
        cdef Py_ssize_t j
        if fraction > 0.5:
            fraction = self.get_merge_coefficient(b, a)
        for j in range(self.d):
            merged[j] = heavier[j] + fraction * (lighter[j] - heavier[j])
        return Clusters.merge(self, a, b, distance)

    cdef object get_active_clusters(self):
        return self.owners[0].nonzero()[0].astype("int32")
