"""Rank each column once, so that every later comparison is between small integers.

A column with few distinct values is ranked through a hash table. Any other is radix-sorted on the leading bits
in which its values differ, and then by comparison where those bits tie.
"""

cimport numpy as cnp
from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset
from libcpp.algorithm cimport sort
from libcpp.atomic cimport atomic
from sprylearn._kernels.common.arrays cimport array_data
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.splitmix cimport draw_bits
from sprylearn._kernels.tree.primitives cimport bit_length
from sprylearn._kernels.tree.radix_sort cimport get_item, get_key, to_ordered_bits, pack_pair, sort_pairs

import numpy as np

cnp.import_array()

cdef enum:
    MAX_HASHED_VALUES = 512  # distinct values
    TABLE_BITS = 12

cdef uint64_t NAN_KEY = ~0ULL

ctypedef struct RankJob:
    Column* columns
    Py_ssize_t n_features
    Py_ssize_t group_size  # adjacent columns that are read together, since they share cache lines
    Py_ssize_t key_capacity  # for one column's keys
    char* rank_storage
    atomic[Py_ssize_t]* stored_bytes
    Scratch scratch
    Py_ssize_t keys, pairs, buffer, ranks


cdef int32_t rank_by_hashing(const uint64_t* keys, Py_ssize_t count, int32_t* ranks) noexcept nogil:
    """Write the ranks and return the rank of NaN, or -1 if there are more than MAX_HASHED_VALUES distinct keys."""
    cdef uint64_t[1 << TABLE_BITS] table
    cdef int32_t[1 << TABLE_BITS] slot_ranks
    cdef uint64_t[MAX_HASHED_VALUES] distinct
    cdef int bits = min(bit_length(count) + 1, <int>TABLE_BITS)
    cdef Py_ssize_t i, index, n_distinct = 0
    memset(table, 0, sizeof(uint64_t) << bits)
    for i in range(count):
        index = find_hash_slot(table, bits, keys[i])
        if table[index] == 0:
            if n_distinct == MAX_HASHED_VALUES:
                return -1
            table[index] = distinct[n_distinct] = keys[i]
            n_distinct += 1
        ranks[i] = index
    sort(&distinct[0], &distinct[0] + n_distinct)
    for i in range(n_distinct):
        slot_ranks[find_hash_slot(table, bits, distinct[i])] = i
    for i in range(count):
        ranks[i] = slot_ranks[ranks[i]]
    return n_distinct - (distinct[n_distinct - 1] == NAN_KEY)


cdef inline Py_ssize_t find_hash_slot(const uint64_t* table, int bits, uint64_t key) noexcept nogil:
    cdef Py_ssize_t index = ((key ^ key >> 32) * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
    while table[index] != key and table[index] != 0:
        index = (index + 1) & ((1 << bits) - 1)
    return index


cdef int32_t rank_by_sorting(
    const uint64_t* keys, Py_ssize_t count, int32_t* ranks, uint64_t* pairs, uint64_t* buffer
) noexcept nogil:
    """Write the ranks, and return that of NaN."""
    cdef uint64_t low = NAN_KEY, high = 0, previous = 0, key
    cdef Py_ssize_t i, stop, start = 0, n_non_missing = 0
    cdef int32_t rank = -1
    for i in range(count):
        low, high = min(low, keys[i]), max(high, keys[i] + 1)  # NaN wraps to 0
    cdef int shift = max(bit_length(high - low) - 32, 0)
    for i in range(count):
        pairs[n_non_missing] = pack_pair((keys[i] - low) >> shift, i)
        n_non_missing += keys[i] != NAN_KEY
    pairs = sort_pairs(pairs, buffer, n_non_missing, bit_length(high - low) - shift)

    while start < n_non_missing:
        stop = start + 1
        while stop < n_non_missing and get_key(pairs[stop]) == get_key(pairs[start]):
            stop += 1
        if stop == start + 1:
            rank += 1
            ranks[get_item(pairs[start])] = rank
        else:
            sort_ties(keys, low, shift, pairs + start, stop - start)
            for i in range(start, stop):
                key = keys[get_item(pairs[i])]
                rank += key != previous
                ranks[get_item(pairs[i])] = rank
                previous = key
        start = stop
    if n_non_missing < count:
        for i in range(count):
            if keys[i] == NAN_KEY:
                ranks[i] = rank + 1
    return rank + 1


cdef inline void sort_ties(
    const uint64_t* keys, uint64_t low, int shift, uint64_t* pairs, Py_ssize_t count
) noexcept nogil:
    """Sort pairs whose leading bits tie by the `shift` bits that remain."""
    cdef Py_ssize_t i
    cdef bint differ = False
    for i in range(count):
        pairs[i] = pack_pair((keys[get_item(pairs[i])] - low) & ((1ULL << shift) - 1), get_item(pairs[i]))
        differ |= get_key(pairs[i]) != get_key(pairs[0])
    if differ:
        sort(pairs, pairs + count)


cdef inline void store_rank(void* ranks, int byte_count, Py_ssize_t index, int32_t rank) noexcept nogil:
    if byte_count == 1:
        (<uint8_t*>ranks)[index] = rank
    elif byte_count == 2:
        (<uint16_t*>ranks)[index] = rank
    else:
        (<int32_t*>ranks)[index] = rank


cdef void store_ranks(RankJob* job, Column* column, const int32_t* ranks) noexcept nogil:
    cdef Py_ssize_t i, count = column.count
    cdef int size = get_rank_size(column)
    cdef void* storage = job.rank_storage + job.stored_bytes.fetch_add(round_up(count * size, 4))
    column.ranks = storage
    for i in range(count):
        store_rank(storage, size, i, ranks[i])


cdef void rank_group(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef RankJob* job = <RankJob*>context
    cdef Column* columns = job.columns + task * job.group_size
    cdef Column* column
    cdef Py_ssize_t i, j, start, size, count = columns.count
    cdef Py_ssize_t group_size = min(job.group_size, job.n_features - task * job.group_size)
    cdef uint64_t* keys = <uint64_t*>part(&job.scratch, thread, job.keys)
    cdef int32_t* ranks = <int32_t*>part(&job.scratch, thread, job.ranks)
    cdef double x
    for start in range(0, count, 64):
        for j in range(group_size):
            for i in range(start, min(start + 64, count)):
                x = get_stored_value(columns + j, i)
                if x != x:
                    keys[j * job.key_capacity + i], columns[j].has_missing = NAN_KEY, True
                else:
                    keys[j * job.key_capacity + i] = <uint64_t>x if columns[j].levels else to_ordered_bits(x)
    for j in range(group_size):
        column = columns + j
        if column.levels:
            column.missing = column.levels
            for i in range(count):
                ranks[i] = min(keys[i], <uint64_t>column.levels)
        else:
            keys[count] = to_ordered_bits(0)
            size = count + (column.rows != NULL)
            column.missing = rank_by_hashing(keys, size, ranks)
            if column.missing < 0:
                column.missing = rank_by_sorting(
                    keys, size, ranks,
                    <uint64_t*>part(&job.scratch, thread, job.pairs), <uint64_t*>part(&job.scratch, thread, job.buffer),
                )
            column.zero = ranks[size - 1]
        store_ranks(job, column, ranks)
        keys += job.key_capacity


def update_row_hashes(uint64_t[::1] hashes, const floating[:] column):
    """Mix each row's value into its hash. All NaNs are equal, and so are both zeros."""
    cdef Py_ssize_t i
    cdef uint64_t state
    if len(hashes) != len(column):
        raise ValueError(f"hashes has {len(hashes)} rows, but column has {len(column)}.")
    for i in range(len(column)):
        state = hashes[i] ^ (to_ordered_bits(column[i]) if column[i] == column[i] else NAN_KEY)
        hashes[i] = draw_bits(&state)


cdef class RankedColumns:
    """The columns of a float matrix with any strides, or of a CSC matrix. Rank each column exactly once."""

    def __init__(self, X, const int64_t[::1] levels):
        self.n_samples, self.n_features = X.shape
        self.is_sparse = not isinstance(X, np.ndarray)
        cdef cnp.ndarray values = X.data if self.is_sparse else X
        cdef const int64_t[::1] indptr
        cdef const int32_t* rows = NULL
        cdef Column* column
        cdef Py_ssize_t j
        if values.dtype not in (np.float32, np.float64) or not values.flags.aligned or len(levels) != self.n_features:
            raise TypeError(f"X must hold aligned, native floats, and levels must have {self.n_features} items.")
        # Only the pages that the ranks fill are ever touched, and NumPy requests huge pages.
        self.references = [values, np.empty(values.size + 1, np.int32)]
        self.rank_storage = <char*>cnp.PyArray_DATA(self.references[1])
        if self.is_sparse:
            indptr = X.indptr.astype(np.int64)
            self.references.append(X.indices.astype(np.int32, copy=False))
            rows = <const int32_t*>array_data(self.references[2], cnp.NPY_INT32, indptr[self.n_features])
        self.columns.resize(self.n_features)
        for j in range(self.n_features):
            column = &self.columns[j]
            column.levels, column.is_float32 = levels[j], cnp.PyArray_ITEMSIZE(values) == 4
            column.values, column.stride = <const char*>cnp.PyArray_DATA(values), cnp.PyArray_STRIDE(values, 0)
            if self.is_sparse:
                column.values += indptr[j] * column.stride
                column.rows, column.count = rows + indptr[j], indptr[j + 1] - indptr[j]
            else:
                column.values += j * cnp.PyArray_STRIDE(values, 1)
                column.count = self.n_samples

    def rank_columns(self, Py_ssize_t start, Py_ssize_t stop, int threads):
        """Rank the columns from `start` up to `stop`."""
        cdef RankJob job
        memset(&job, 0, sizeof(job))
        job.columns, job.n_features, job.key_capacity = self.columns.data() + start, stop - start, self.n_samples + 8
        job.rank_storage, job.stored_bytes = self.rank_storage, &self.stored_bytes
        job.group_size = 1 if self.is_sparse else min(max(job.n_features // (4 * threads), 1), 8)
        job.keys = reserve(&job.scratch, 8 * job.key_capacity * job.group_size)
        job.pairs, job.buffer = reserve(&job.scratch, 8 * job.key_capacity), reserve(&job.scratch, 8 * job.key_capacity)
        job.ranks = reserve(&job.scratch, 4 * job.key_capacity)
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(rank_group, &job, ceil_divide(job.n_features, job.group_size), threads)
        free(job.scratch.memory)

    def mask_levels(self, Py_ssize_t j, const uint8_t[::1] is_masked):
        """Give the levels of ranked column `j` that are set in `is_masked` the rank of a missing value."""
        cdef Column* column = &self.columns.at(j)
        cdef Py_ssize_t i
        cdef int32_t level
        if column.ranks == NULL or not 0 < len(is_masked) == column.levels:
            raise ValueError(f"Column {j} must be a ranked category with the {len(is_masked)} levels of is_masked.")
        for i in range(column.count):
            level = get_stored_rank(column, i)
            if level < column.levels and is_masked[level]:
                store_rank(column.ranks, get_rank_size(column), i, column.missing)

    def has_missing(self):
        return np.array([self.columns[j].has_missing for j in range(self.n_features)], bool)

    def get_stored_ranks(self, Py_ssize_t j):
        """The rank of each stored value of a column, and the rank of NaN."""
        cdef Column* column = &self.columns.at(j)
        return np.array([get_stored_rank(column, i) for i in range(column.count)], np.int32), column.missing
