"""Detect in-place edits of the fitted arrays that a cached layout was built from, within tens of nanoseconds.

A small array is compared with a copy of its bytes. A comparison of a large one would slow one-row prediction, so it is
made read-only instead.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING
from libc.string cimport memcmp

from scipy.sparse import issparse

cnp.import_array()

cdef enum:
    MAX_COMPARED_BYTES = 8192


@cython.final
cdef class Fingerprint:
    """The contents of the `sources` of a `layout`: arrays, CSR matrices and lists. Other values count as immutable."""

    cdef public object layout
    cdef list compared_arrays, copies, read_only_arrays, lists, sparse_parts

    def __cinit__(self, sources):
        self.compared_arrays, self.copies, self.read_only_arrays, self.lists, self.sparse_parts = [], [], [], [], []
        for source in sources:
            self.add_source(source, 0)

    cdef add_source(self, source, int depth):
        if cnp.PyArray_Check(source):
            if source.nbytes <= MAX_COMPARED_BYTES:
                self.compared_arrays.append(source)
                self.copies.append(cnp.PyArray_ToString(source, cnp.NPY_CORDER))
            else:
                source.flags.writeable = False
                self.read_only_arrays.append(source)
        elif type(source) is list and depth < cnp.NPY_MAXDIMS:
            self.lists.append((source, tuple(source)))
            for item in source:
                self.add_source(item, depth + 1)
        elif issparse(source) and source.format == "csr":
            for name in ("data", "indices", "indptr"):
                self.sparse_parts.append((source, name, getattr(source, name)))
                self.add_source(getattr(source, name), depth + 1)

    cdef bint is_current(self) except -1:
        """Return whether no source has changed since construction."""
        cdef Py_ssize_t index
        cdef cnp.ndarray array
        cdef bytes copy
        cdef list items
        cdef tuple original_items
        for index in range(len(self.copies)):
            array, copy = <cnp.ndarray>self.compared_arrays[index], <bytes>self.copies[index]
            if not cnp.PyArray_IS_C_CONTIGUOUS(array):
                if cnp.PyArray_ToString(array, cnp.NPY_CORDER) != copy:
                    return False
            elif cnp.PyArray_NBYTES(array) != len(copy):
                return False
            elif memcmp(cnp.PyArray_DATA(array), PyBytes_AS_STRING(copy), len(copy)):
                return False
        for array in self.read_only_arrays:
            if cnp.PyArray_ISWRITEABLE(array):
                return False
        for items, original_items in self.lists:
            if len(items) != len(original_items):
                return False
            for index in range(len(items)):
                if items[index] is not original_items[index]:
                    return False
        for matrix, name, original_array in self.sparse_parts:
            if getattr(matrix, name) is not original_array:
                return False
        return True


def get_current_layout(dict cache not None, str name):
    """Return the layout of the fingerprint `cache[name]`, or None if there is none or its sources have changed."""
    cdef Fingerprint fingerprint = cache.get(name)
    return fingerprint.layout if fingerprint is not None and fingerprint.is_current() else None
