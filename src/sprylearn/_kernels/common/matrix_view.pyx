"""The two arguments of every distance kernel: rows of numbers, and a metric."""

cimport cython
cimport numpy as cnp
from sprylearn._kernels.common.arrays cimport array_data

cnp.import_array()

cdef dict KINDS = {
    "euclidean": EUCLIDEAN,
    "sqeuclidean": SQEUCLIDEAN,
    "cosine": ANGULAR,
    "correlation": ANGULAR,
    "manhattan": MANHATTAN,
    "chebyshev": CHEBYSHEV,
    "minkowski": MINKOWSKI,
    "hamming": HAMMING,
}


@cython.final
cdef class Metric:
    """A metric by its canonical name. Only Minkowski's reads `p`."""

    def __init__(self, str name, double p=2):
        self.name = name
        self.view = MetricView(KINDS[name], p)

    @property
    def p(self):
        return self.view.p

    @property
    def is_angular(self):
        return self.view.kind == ANGULAR


@cython.final
@cython.no_gc
cdef class Rows:
    """A C-ordered float matrix, or the checked parts of a CSR matrix of `width` columns. Copies nothing."""

    def __init__(self, cnp.ndarray values not None, directions=None, *, starts=None, columns=None, width=0):
        self.values, self.directions, self.starts, self.columns = values, directions, starts, columns
        if starts is None:
            if cnp.PyArray_NDIM(values) != 2:
                raise TypeError("dense rows must be a matrix")
            self.view.n, self.view.d = cnp.PyArray_DIM(values, 0), cnp.PyArray_DIM(values, 1)
            self.view.single = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32
        else:
            self.view.n, self.view.d = len(starts) - 1, width
            self.view.starts = <const int64_t*>array_data(starts, cnp.NPY_INT64, 1)
            self.view.columns = <const int32_t*>array_data(columns, cnp.NPY_INT32, len(values))
        self.view.values = array_data(values, cnp.NPY_FLOAT32 if self.view.single else cnp.NPY_FLOAT64, 0)
        self.view.directions = <const Direction*>array_data(directions, cnp.NPY_FLOAT64, 3 * self.view.n)

    @property
    def n(self):
        return self.view.n

    @property
    def d(self):
        return self.view.d

    @property
    def is_sparse(self):
        return self.view.starts != NULL

    @property
    def row_size(self):
        """The mean number of values stored for a row, at least 1."""
        if self.view.starts == NULL:
            return self.view.d
        return 1 + (self.view.starts[self.view.n] - self.view.starts[0]) // max(self.view.n, 1)

    def between(self, Py_ssize_t start, Py_ssize_t stop):
        """A view of some consecutive rows."""
        if start == 0 and stop == self.view.n:
            return self
        if self.view.starts != NULL:
            return Rows(self.values, starts=self.starts[start:stop + 1], columns=self.columns, width=self.d)
        return Rows(self.values[start:stop], None if self.directions is None else self.directions[start:stop])

    def take(self, const cnp.intp_t[::1] chosen):
        """The chosen rows as the kernels read them: dense, in float64, directions applied."""
        cdef cnp.npy_intp[2] shape = [chosen.shape[0], self.view.d]
        cdef cnp.ndarray out = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
        cdef Py_ssize_t i
        for i in range(chosen.shape[0]):
            if not 0 <= chosen[i] < self.view.n:
                raise IndexError(f"there is no row {chosen[i]}")
            copy_row(&self.view, chosen[i], <double*>cnp.PyArray_DATA(out) + i * self.view.d)
        return out
