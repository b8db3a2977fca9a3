"""Bin ranked columns into bytes, and bundle the columns that are mostly one value.

Columns that never leave their default bin in the same row share a byte, which loses nothing. This is the exclusive
feature bundling of Ke and others, "LightGBM" (2017), with no conflict allowed.
"""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset
from libcpp.algorithm cimport sort
from libcpp.utility cimport pair
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, run_tasks
from sprylearn._kernels.tree.ranks cimport Column, RankedColumns, compute_threshold, get_stored_rank, get_stored_value

import numpy as np

cnp.import_array()

cdef enum:
    MAX_OPEN_BUNDLES = 64  # the latest
    ROWS_PER_TASK = 4096

ctypedef pair[double, int32_t] ValueIndexPair

# The total weight, one row and the bin of a distinct value
ctypedef struct DistinctValue:
    double weight
    int32_t row
    int32_t bin

ctypedef struct BinningJob:
    const Column* columns
    const double* weights
    Py_ssize_t max_bins, stride
    uint8_t* codes
    double* edges
    int32_t* n_bins
    Scratch scratch


cdef int bin_numeric(const Column* column, DistinctValue* values, Py_ssize_t max_bins, double* edges) noexcept nogil:
    """Make bins of about equal weight, write their upper edges, and return their number."""
    cdef Py_ssize_t rank, skipped, last = -1, remaining = 0, bins = 0
    cdef double remaining_weight = 0, filled = 0, bin_weight = 0
    for rank in range(column.missing):
        remaining_weight += values[rank].weight
        remaining += values[rank].weight > 0
    for rank in range(column.missing):
        values[rank].bin = bins
        if values[rank].weight == 0:
            continue
        if last < 0:
            bin_weight = remaining_weight / max_bins
        elif bins + 1 < max_bins and (remaining < max_bins - bins or filled + values[rank].weight / 2 > bin_weight):
            edges[bins] = compute_threshold(
                get_stored_value(column, values[last].row), get_stored_value(column, values[rank].row)
            )
            for skipped in range(last + 1, rank + 1):  # those before `rank` have no weight
                values[skipped].bin = bins + (get_stored_value(column, values[skipped].row) > edges[bins])
            bins += 1
            remaining_weight -= filled
            filled, bin_weight = 0, remaining_weight / (max_bins - bins)
        filled += values[rank].weight
        last = rank
        remaining -= 1
    edges[bins] = INFINITY
    return bins + 1


cdef int bin_categorical(
    const Column* column, DistinctValue* values, Py_ssize_t max_bins, double* codes
) noexcept nogil:
    """Give the heaviest levels a bin each, write their codes, and return their number. The rest count as missing."""
    cdef ValueIndexPair* order = <ValueIndexPair*>(values + column.missing + 1)
    cdef Py_ssize_t level, bins = 0
    for level in range(column.levels):
        order[level].first, order[level].second, values[level].bin = -values[level].weight, level, -1
    sort(order, order + column.levels)
    for level in range(min(<Py_ssize_t>column.levels, max_bins)):
        values[order[level].second].bin = 0 if order[level].first < 0 else -1
    for level in range(column.levels):
        if values[level].bin == 0:
            values[level].bin, codes[bins] = bins, level
            bins += 1
    for level in range(column.levels):
        if values[level].bin < 0:
            values[level].bin = bins
    return bins


cdef void bin_column(void* context, Py_ssize_t j, int thread) noexcept nogil:
    cdef BinningJob* job = <BinningJob*>context
    cdef Column column = job.columns[j]
    cdef DistinctValue* values = <DistinctValue*>part(&job.scratch, thread, 0)
    cdef DistinctValue* value
    cdef uint8_t* codes = job.codes + j * job.stride
    cdef Py_ssize_t i
    memset(values, 0, sizeof(DistinctValue) * (column.missing + 1))
    for i in range(column.count):
        value = values + get_stored_rank(&column, i)
        value.weight += job.weights[i]
        value.row = i
    job.n_bins[j] = values[column.missing].bin = (bin_categorical if column.levels else bin_numeric)(
        &column, values, job.max_bins, job.edges + 256 * j
    )
    for i in range(column.count):
        codes[i] = values[get_stored_rank(&column, i)].bin


def bin_columns(RankedColumns columns, weights, Py_ssize_t max_bins, codes, edges, n_bins, int threads):
    """Write a row of `codes` and of 256 `edges` for each dense column. Bin `n_bins` is for missing values.

    A number's edges are its bins' upper limits, and a category's are its bins' levels. Rows of weight 0 set no edge.
    """
    cdef BinningJob job
    cdef Py_ssize_t j, size = 0
    memset(&job, 0, sizeof(job))
    job.columns = columns.columns.data()
    job.max_bins = min(max_bins, 255)
    job.stride = max(codes.shape[1], columns.n_samples)
    job.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, columns.n_samples)
    job.codes = <uint8_t*>array_data(codes, cnp.NPY_UINT8, columns.n_features * job.stride)
    job.edges = <double*>array_data(edges, cnp.NPY_FLOAT64, columns.n_features * 256)
    job.n_bins = <int32_t*>array_data(n_bins, cnp.NPY_INT32, columns.n_features)
    for j in range(columns.n_features):
        size = max(size, 1 + <Py_ssize_t>job.columns[j].missing + job.columns[j].levels)
    reserve(&job.scratch, sizeof(DistinctValue) * size)
    allocate(&job.scratch, threads)
    with nogil:
        run_tasks(bin_column, &job, columns.n_features, threads)
    free(job.scratch.memory)


cdef inline int find_default_bin(const uint8_t* codes, Py_ssize_t n_samples) noexcept nogil:
    """Return the most frequent bin in a sample of the rows, or -1 if its frequency is below 10%."""
    cdef int[256] counts
    cdef Py_ssize_t i, best = 0, step = n_samples // 512 + 1
    memset(counts, 0, sizeof(counts))
    for i from 0 <= i < n_samples by step:
        counts[codes[i]] += 1
    for i in range(256):
        best = i if counts[i] > counts[best] else best
    return best if 10 * counts[best] * step >= n_samples else -1


def find_bundles(const uint8_t[:, ::1] codes, const int32_t[::1] sizes):
    """For each column of `sizes` bins: its byte, its first value in that byte, and its default bin.

    In a shared byte, 0 says that all are in their default bins. A column with a byte of its own has -1 for that bin.
    """
    cdef Py_ssize_t i, j, k, bundle, n_features = codes.shape[0], n_samples = codes.shape[1]
    cdef Py_ssize_t words = ceil_divide(n_samples, 8), n_bytes = 0
    out = np.zeros((n_features, 3), np.int32)
    cdef int32_t[:, ::1] bundles = out
    cdef vector[vector[uint64_t]] occupied  # for each open bundle, a byte for each row
    cdef vector[Py_ssize_t] byte_indices, filled, first_column
    cdef vector[uint64_t] non_default
    cdef const uint8_t* column
    cdef uint8_t* flags
    cdef uint64_t* used
    cdef int default_bin
    non_default.resize(words)
    for j in range(n_features):
        column, bundle = &codes[j, 0], -1
        default_bin = find_default_bin(column, n_samples) if sizes[j] <= 128 else -1
        if default_bin >= 0:
            flags = <uint8_t*>non_default.data()
            for i in range(n_samples):
                flags[i] = column[i] != <uint8_t>default_bin
            for k in range(
                <Py_ssize_t>occupied.size() - 1, max(<Py_ssize_t>occupied.size() - MAX_OPEN_BUNDLES, 0) - 1, -1
            ):
                i, used = 0 if filled[k] + sizes[j] <= 256 else -1, occupied[k].data()
                while 0 <= i < words and not used[i] & non_default[i]:
                    i += 1
                if i == words:
                    bundle = k
                    break
        if bundle >= 0:
            for i in range(words):
                used[i] |= non_default[i]
            if first_column[bundle] >= 0:
                bundles[first_column[bundle], 1], first_column[bundle] = 1, -1
            bundles[j, 0], bundles[j, 1], bundles[j, 2] = byte_indices[bundle], filled[bundle], default_bin
            filled[bundle] += sizes[j]
            continue
        bundles[j, 0], bundles[j, 2] = n_bytes, default_bin
        if default_bin >= 0:
            occupied.push_back(non_default)
            byte_indices.push_back(n_bytes)
            filled.push_back(1 + sizes[j])
            first_column.push_back(j)
            if occupied.size() > MAX_OPEN_BUNDLES:
                occupied[occupied.size() - MAX_OPEN_BUNDLES - 1].clear()
                occupied[occupied.size() - MAX_OPEN_BUNDLES - 1].shrink_to_fit()
        n_bytes += 1
    out[out[:, 1] == 0, 2] = -1
    return out


ctypedef struct PackingJob:
    const uint8_t* codes
    const int32_t* bundles
    Py_ssize_t n_samples, n_features, row_bytes
    uint8_t* out


cdef void pack_chunk(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef PackingJob job = (<PackingJob*>context)[0]
    cdef Py_ssize_t i, j, start, stop, last = min(job.n_samples, (task + 1) * ROWS_PER_TASK)
    cdef const uint8_t* column
    cdef uint8_t* out
    cdef int first, default_bin
    for start in range(task * ROWS_PER_TASK, last, 256):
        stop = min(start + 256, last)
        for j in range(job.n_features):
            column, out = job.codes + j * job.n_samples, job.out + job.bundles[3 * j]
            first, default_bin = job.bundles[3 * j + 1], job.bundles[3 * j + 2]
            for i in range(start, stop):
                out[i * job.row_bytes] |= (first + column[i]) * (column[i] != default_bin)


def pack_rows(const uint8_t[:, ::1] codes, const int32_t[:, ::1] bundles, int threads):
    """The bytes of `find_bundles`, row by row, padded to a multiple of four."""
    cdef Py_ssize_t n_samples = codes.shape[1], row_bytes = 4 * (np.asarray(bundles)[:, 0].max() // 4 + 1)
    out = np.zeros((n_samples, row_bytes), np.uint8)
    cdef PackingJob job = PackingJob(
        &codes[0, 0], &bundles[0, 0], n_samples, codes.shape[0], row_bytes, <uint8_t*>cnp.PyArray_DATA(out)
    )
    with nogil:
        run_tasks(pack_chunk, &job, ceil_divide(n_samples, ROWS_PER_TASK), threads)
    return out
