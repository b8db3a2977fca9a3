from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from sprylearn._kernels.common.parallel cimport load_shared, store_shared


cdef enum Method:
    SINGLE
    COMPLETE
    AVERAGE
    WEIGHTED
    WARD
    CENTROID
    MEDIAN

# The nearest neighbor of a cluster. If `neighbor` is negative, `distance` is only a lower bound.
ctypedef struct Nearest:
    double distance
    int32_t neighbor

# Under single linkage the clusters are fixed points, and a search skips those of its own component.
ctypedef struct Components:
    const int32_t* labels  # or NULL
    double* bounds  # by label: an upper bound on the component's shortest outgoing edge

cdef class Clusters:
    """Takes ownership of `sizes`. The Ward, centroid and median methods work on squared distances."""
    cdef Method method
    cdef bint is_reducible  # a merged cluster is never nearer to a third than the nearer of its parts
    cdef readonly Py_ssize_t n
    cdef Py_ssize_t active_count
    cdef double* sizes  # 0 once a cluster is merged away
    cdef int threads
    cdef Components components
    cdef list owners
    cdef double estimate_search_cycles(self) noexcept
    cdef int search(self, const int32_t* batch, Py_ssize_t count, Nearest* nearest) except -1
    cdef int merge(self, int32_t a, int32_t b, double distance) except -1
    cdef int relabel(self) except -1
    cdef double get_merge_coefficient(self, int32_t a, int32_t b) noexcept
    cdef Py_ssize_t get_max_batch_size(self) noexcept
    cdef int get_thread_count(self, Py_ssize_t count) noexcept

cdef class Centroids(Clusters):
    """Also takes ownership of `points`, a float64 matrix."""
    cdef object matrix
    cdef double* points
    cdef Py_ssize_t d
    cdef object get_active_clusters(self)


cdef inline double get_inverse_size(Method method, double size) noexcept nogil:
    """Return 1 / `size` for Ward's method, else 1.

    The linkage distance is the squared distance between two centroids divided by the mean of this value for both.
    """
    return 1 / size if method == WARD else 1


cdef inline int32_t get_component(Components components, int32_t cluster) noexcept nogil:
    return cluster if components.labels == NULL else components.labels[cluster]


cdef inline Nearest start_search(Components components, int32_t cluster) noexcept nogil:
    if components.labels == NULL:
        return Nearest(INFINITY, -1)
    return Nearest(load_shared(&components.bounds[components.labels[cluster]]), -1)


cdef inline bint update_nearest(Nearest* nearest, double distance, int32_t cluster) noexcept nogil:
    """Replace `nearest` if `cluster` is closer. Ties go to the lower index, and any cluster replaces a mere bound."""
    if distance > nearest.distance or (distance == nearest.distance and 0 <= nearest.neighbor < cluster):
        return False
    nearest[0] = Nearest(distance, cluster)
    return True


cdef inline void finish_search(Components components, int32_t cluster, Nearest nearest) noexcept nogil:
    """Lower the component's bound. A data race can only leave a looser bound, which costs time but no accuracy."""
    if components.labels != NULL and nearest.distance < load_shared(&components.bounds[components.labels[cluster]]):
        store_shared(&components.bounds[components.labels[cluster]], nearest.distance)
