"""From baskets of Python objects to integer codes, and from sets of codes back to tuples."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_EQ, PyObject, PyObject_Hash, PyObject_RichCompareBool
from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memset
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_vector
from sprylearn._kernels.common.simd cimport prefetch

cnp.import_array()


cdef extern from "Python.h":
    bint PyObject_GC_IsTracked(object)
    void PyObject_GC_UnTrack(void*)
    object PyType_GenericAlloc(type, Py_ssize_t)

cdef enum:
    TUPLE_CACHE_SIZE = 509

ctypedef struct VocabularySlot:
    Py_hash_t hashed
    PyObject* item  # owned by the list of items, or NULL
    int32_t code
    bint is_small_int  # a small int, which can be compared without dereferencing it


cdef class Vocabulary:
    """Numbers items as they first appear. Unlike a dict, it holds the codes unboxed, beside their hashes."""

    cdef list items
    cdef vector[VocabularySlot] slots
    cdef int shift

    def __cinit__(self):
        self.items, self.shift = [], 64 - 6
        self.slots.resize(1 << 6)


cdef inline size_t get_initial_slot(Vocabulary vocabulary, Py_hash_t hashed) noexcept:
    return (<uint64_t>hashed * 0x9E3779B97F4A7C15ULL) >> vocabulary.shift


cdef int grow_table(Vocabulary vocabulary) except -1:
    cdef vector[VocabularySlot] old
    cdef VocabularySlot slot
    cdef size_t index
    old.resize(4 * vocabulary.slots.size())
    old.swap(vocabulary.slots)
    vocabulary.shift -= 2
    for slot in old:
        if slot.item != NULL:
            index = get_initial_slot(vocabulary, slot.hashed)
            while vocabulary.slots[index].item != NULL:
                index = (index + 1) & (vocabulary.slots.size() - 1)
            vocabulary.slots[index] = slot
    return 0


cdef inline int32_t get_or_add_code(Vocabulary vocabulary, object item) except -1:
    cdef int overflow
    cdef Py_hash_t hashed = PyLong_AsLongLongAndOverflow(item, &overflow) if type(item) is int else -1
    cdef bint small = 0 <= hashed < INT32_MAX
    if not small:
        hashed = PyObject_Hash(item)
    cdef size_t index = get_initial_slot(vocabulary, hashed)
    cdef VocabularySlot* slot = &vocabulary.slots[index]
    while slot.item != NULL:
        if slot.hashed == hashed and (
            (small and slot.is_small_int) or PyObject_RichCompareBool(<object>slot.item, item, Py_EQ)
        ):
            return slot.code
        index = (index + 1) & (vocabulary.slots.size() - 1)
        slot = &vocabulary.slots[index]
    vocabulary.items.append(item)
    slot[0] = VocabularySlot(hashed, <PyObject*>item, len(vocabulary.items) - 1, small)
    if 3 * <size_t>len(vocabulary.items) > vocabulary.slots.size():
        grow_table(vocabulary)
    return len(vocabulary.items) - 1


cdef inline void prefetch_baskets(list baskets, Py_ssize_t i) noexcept:
    """Prefetch a basket, its item array and its items in a pipeline, since each needs the pointer before it."""
    cdef PyObject** ahead = PySequence_Fast_ITEMS(baskets) + i
    cdef Py_ssize_t k
    if i + 8 < len(baskets):
        prefetch(ahead[8])
        if type(<object>ahead[4]) is list:
            prefetch(PySequence_Fast_ITEMS(<object>ahead[4]))
        if type(<object>ahead[2]) is list or type(<object>ahead[2]) is tuple:
            for k in range(PySequence_Fast_GET_SIZE(<object>ahead[2])):
                prefetch(PySequence_Fast_GET_ITEM(<object>ahead[2], k))


cdef inline bint is_plain_vector(object basket) noexcept:
    """Whether it is an array whose `tolist` gives its items. Times could come out as integers."""
    return (
        cnp.PyArray_CheckExact(basket)
        and cnp.PyArray_NDIM(basket) == 1
        and cnp.PyArray_TYPE(basket) not in (cnp.NPY_DATETIME, cnp.NPY_TIMEDELTA)
    )


def encode_baskets(list baskets, as_list):
    """The codes of all items end to end, where each basket starts, and the distinct items.

    `as_list(basket, number)` converts each basket that is no list, tuple, set or plain array.
    """
    cdef Vocabulary vocabulary = Vocabulary()
    cdef Py_ssize_t i, k, n = len(baskets), total = 0
    indptr = new_vector(n + 1, cnp.NPY_INT64)
    cdef int64_t* offsets = <int64_t*>cnp.PyArray_DATA(indptr)
    cdef cnp.ndarray codes = new_vector(8 * n, cnp.NPY_INT32)
    for i in range(n):
        prefetch_baskets(baskets, i)
        basket = baskets[i]
        if is_plain_vector(basket):
            basket = cnp.PyArray_ToList(basket)
        elif type(basket) is not list and type(basket) is not tuple:
            basket = list(basket) if type(basket) is set or type(basket) is frozenset else list(as_list(basket, i))
        offsets[i], k = total, 0
        while k < PySequence_Fast_GET_SIZE(basket):  # an item's own `__eq__` could change the length
            if total == cnp.PyArray_DIM(codes, 0):
                codes.resize(2 * total, refcheck=False)
                PyErr_CheckSignals()
            (<int32_t*>cnp.PyArray_DATA(codes))[total] = get_or_add_code(
                vocabulary, <object>PySequence_Fast_GET_ITEM(basket, k)
            )
            k += 1
            total += 1
    offsets[n] = total
    return codes[:total], indptr, vocabulary.items


def terminate_baskets(const int32_t[::1] codes, const int64_t[::1] indptr, Py_ssize_t items):
    """The baskets without repeats or negative codes and with -1 after each, and the count of each item."""
    cdef Py_ssize_t i, k, n = indptr.shape[0] - 1, length = 0
    cdef cnp.npy_intp width = items
    cells, counts = new_vector(indptr[n] + n, cnp.NPY_INT32), cnp.PyArray_ZEROS(1, &width, cnp.NPY_INT64, 0)
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(cells)
    cdef int64_t* item_counts = <int64_t*>cnp.PyArray_DATA(counts)
    cdef vector[int32_t] last_basket
    cdef int32_t code
    last_basket.resize(items, -1)
    with nogil:
        for i in range(n):
            for k in range(indptr[i], indptr[i + 1]):
                code = codes[k]
                if code >= 0 and last_basket[code] != i:
                    last_basket[code], out[length] = i, code
                    item_counts[code] += 1
                    length += 1
            out[length] = -1
            length += 1
    return cells[:length], counts


cdef inline void set_tuple_item(object row, Py_ssize_t index, object value) noexcept:
    Py_INCREF(value)
    PyTuple_SET_ITEM(row, index, value)


cdef inline bint is_gc_atomic(object value) noexcept:
    """Whether a value can never be part of a cycle. The collector need not scan tuples of such values."""
    kind = type(value)
    return kind is int or kind is str or kind is float


def decode_itemsets(cnp.ndarray codes, cnp.ndarray indptr, cnp.ndarray selected, tuple items):
    """The chosen sets as tuples of their items."""
    cdef const int32_t* item_codes = <const int32_t*>array_data(codes, cnp.NPY_INT32, 0)
    cdef const int64_t* offsets = <const int64_t*>array_data(indptr, cnp.NPY_INT64, 0)
    cdef const int64_t* indices = <const int64_t*>array_data(selected, cnp.NPY_INT64, 0)
    cdef Py_ssize_t i, k, start, size
    cdef bint is_atomic
    cdef list out = []
    cdef Py_ssize_t[TUPLE_CACHE_SIZE] recent  # rules repeat their sides, and can share the tuples
    memset(recent, 0, sizeof(recent))
    for i in range(len(selected)):
        k = recent[indices[i] % TUPLE_CACHE_SIZE]
        if k < i and indices[k] == indices[i]:
            out.append(out[k])
            continue
        recent[indices[i] % TUPLE_CACHE_SIZE] = i
        start = offsets[indices[i]]
        size, is_atomic = offsets[indices[i] + 1] - start, True
        row = PyTuple_New(size)
        for k in range(size):
            item = items[item_codes[start + k]]
            is_atomic &= is_gc_atomic(item)
            set_tuple_item(row, k, item)
        if is_atomic:
            PyObject_GC_UnTrack(<void*>row)
        out.append(row)
    return out


def build_records(type kind, list sets, list measures):
    """Rows of `tuple` or of a named tuple, from lists of sets and then arrays of int64 or float64."""
    cdef Py_ssize_t i, k, n = len(sets[0]), first = len(sets), width = first + len(measures)
    cdef vector[const int64_t*] bits
    cdef vector[int] dtypes
    cdef const int64_t* measure
    cdef bint is_atomic
    cdef list out = []
    for column in measures:
        dtypes.push_back(cnp.NPY_FLOAT64 if cnp.PyArray_ISFLOAT(column) else cnp.NPY_INT64)
        bits.push_back(<const int64_t*>array_data(column, dtypes.back(), n))
    for i in range(n):
        row, is_atomic = PyTuple_New(width) if kind is tuple else PyType_GenericAlloc(kind, width), True
        for k in range(first):
            value = (<list>sets[k])[i]
            is_atomic &= not PyObject_GC_IsTracked(value)
            set_tuple_item(row, k, value)
        for k in range(first, width):
            measure = bits[k - first] + i
            if i and measure[0] == (measure - 1)[0]:  # adjacent entries often have the same count
                set_tuple_item(row, k, <object>PySequence_Fast_GET_ITEM(out[i - 1], k))
            elif dtypes[k - first] == cnp.NPY_INT64:
                set_tuple_item(row, k, measure[0])
            else:
                set_tuple_item(row, k, (<const double*>measure)[0])
        if is_atomic:
            PyObject_GC_UnTrack(<void*>row)
        out.append(row)
    return out
