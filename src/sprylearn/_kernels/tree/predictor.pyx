"""Predict with any number of trees, after Asadi, Lin and de Vries, "Runtime optimizations for tree-based machine
learning models" (2014). `node_layout.pxd` has the format, and `traversal.pxd` the inner loops.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_aligned, new_matrix, new_vector
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport bits_of
from sprylearn._kernels.tree.traversal cimport LEAVES, SUMS, ARGMAX, OutputKind, RowBlock, PredictQuery, predict_block
from sprylearn._kernels.tree.node_layout cimport (
    IN_LIST, IN_MASK, MASK_LEVELS, MISSING_RIGHT, TILE, TreeLayout, Node, TileColumn, Value, get_node, get_node_index,
    pack_span,
)
from sprylearn._kernels.tree.node_checks cimport check_leaf_values, check_splits, check_structure
from sprylearn._kernels.tree.simd_traversal cimport BLOCK_ROWS, build_byte_splits
from sprylearn._kernels.tree.radix_sort cimport to_ordered_bits

import numpy as np

cnp.import_array()

OUTPUT_KINDS = {"sums": SUMS, "argmax": ARGMAX, "leaves": LEAVES}

cdef enum:
    BLOCK_BYTES = 1 << 18

ctypedef struct PredictJob:
    PredictQuery query
    const int64_t* order  # in which the rows are taken, or NULL
    Py_ssize_t start, stop, block
    Scratch scratch
    Py_ssize_t keys, ranks, sums


cdef void run_block(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef PredictJob* job = <PredictJob*>context
    cdef RowBlock block
    cdef Py_ssize_t i, start = job.start + task * job.block
    block.count = min(job.block, job.stop - start)
    block.keys = <uint64_t*>part(&job.scratch, thread, job.keys)
    block.ranks = <uint8_t*>part(&job.scratch, thread, job.ranks)
    block.sums = <double*>part(&job.scratch, thread, job.sums)
    for i in range(block.count):
        block.rows[i] = start + i if job.order == NULL else job.order[start + i]
    predict_block(&job.query, &block)


cdef class Predictor:
    """Trees in the prediction layout. Each leaf adds its amounts to some of `n_slots` sums.

    `levels` is each feature's number of levels, or 0 for a number. Invalid trees raise ValueError.
    """

    cdef TreeLayout layout
    cdef object memory
    cdef readonly Py_ssize_t n_trees, n_nodes, n_features
    cdef readonly double cycles_per_row  # an estimate

    def __init__(self, trees, const int64_t[::1] levels, Py_ssize_t n_slots):
        cdef const int64_t[::1] sizes = trees.sizes
        cdef const int32_t[::1] feature = trees.feature, right = trees.right, value_counts = trees.value_counts
        cdef const int32_t[::1] slots = trees.value_slots, set_sizes = trees.set_sizes, set_levels = trees.set_levels
        cdef const double[::1] threshold = trees.threshold, amounts = trees.value_amounts
        cdef const uint8_t[::1] missing_left = trees.missing_left.view(np.uint8)
        cdef TreeLayout* layout = &self.layout
        cdef Py_ssize_t tree, i, k, index = 0, value = 0, sets = 0, level = 0
        cdef int32_t slot
        cdef double one = 1, min_amount, max_amount
        cdef uint32_t next_offset = 0
        cdef vector[uint32_t] offsets
        cdef Node* node
        if len(feature) + len(sizes) >= 1LL << 31 or max(len(levels), n_slots) >= 1 << 28:
            raise ValueError("A model may have at most 2**31 nodes, and 2**28 columns or classes.")
        check_structure(sizes, right)
        check_splits(feature, right, set_sizes, set_levels, levels)
        check_leaf_values(value_counts, slots, len(amounts), n_slots)
        if not len(right) == len(threshold) == len(missing_left) == len(value_counts):
            raise ValueError(f"threshold, missing_left and value_counts must each have {len(right)} items.")
        layout.n_slots = n_slots
        self.n_trees, self.n_nodes, self.n_features = len(sizes), len(feature), len(levels)
        cdef Py_ssize_t capacity = self.n_nodes + self.n_trees  # a root has no sibling
        # NumPy requests huge pages, which reduce the TLB misses of a large forest.
        self.memory = new_aligned(2 * capacity, cnp.NPY_UINT64), new_vector(capacity, cnp.NPY_INT32)
        layout.words = <uint64_t*>cnp.PyArray_DATA(self.memory[0])
        layout.node_ids = <int32_t*>cnp.PyArray_DATA(self.memory[1])
        layout.max_margin_changes.resize(self.n_trees + 1)
        layout.tile_columns.resize(len(levels))
        layout.sources.push_back(TileColumn(0, 0))
        for slot in range(n_slots):  # pure leaves share these
            self.add_values(&slot, &one, 1)

        for tree in range(len(sizes)):
            offsets.resize(sizes[tree])
            offsets[0], min_amount, max_amount = next_offset, 0, 0
            layout.roots.push_back(next_offset)
            next_offset += 4
            for i in range(sizes[tree]):
                node, layout.node_ids[get_node_index(offsets[i])] = get_node(layout.words, offsets[i]), i
                if not right[index]:
                    node.child = offsets[i]
                    node.test = self.encode_leaf(&slots[value], &amounts[value], value_counts[index])
                    for k in range(value, value + value_counts[index]):
                        min_amount, max_amount = min(min_amount, amounts[k]), max(max_amount, amounts[k])
                else:
                    node.child = offsets[i + 1] = next_offset
                    offsets[i + right[index]] = next_offset + 1
                    next_offset += 4
                    node.column = self.get_tile_column(feature[index], levels[feature[index]]) * TILE
                    if levels[feature[index]]:
                        self.set_levels(node, &set_levels[level], set_sizes[sets], levels[feature[index]])
                        level += set_sizes[sets]
                        sets += 1
                    else:
                        node.test = to_ordered_bits(threshold[index])
                        node.column |= 0 if missing_left[index] else MISSING_RIGHT
                value += value_counts[index]
                index += 1
            layout.max_margin_changes[tree] = max_amount - min_amount
        for tree in range(self.n_trees - 1, -1, -1):
            layout.max_margin_changes[tree] += layout.max_margin_changes[tree + 1]
        build_byte_splits(layout, next_offset)
        self.cycles_per_row = 4 * layout.sources.size() + n_slots + len(sizes) * 6 * np.log2(2 + index / len(sizes))

    cdef uint32_t get_tile_column(self, int32_t feature, int32_t levels) except 0:
        if not self.layout.tile_columns[feature]:
            self.layout.tile_columns[feature] = self.layout.sources.size()
            self.layout.sources.push_back(TileColumn(feature, levels))
        return self.layout.tile_columns[feature]

    cdef int set_levels(self, Node* node, const int32_t* left, Py_ssize_t count, Py_ssize_t levels) except -1:
        cdef Py_ssize_t i
        self.layout.has_sets = True
        node.column |= IN_MASK if levels <= MASK_LEVELS else IN_LIST
        node.test = ~0ULL if levels <= MASK_LEVELS else pack_span(self.layout.levels.size(), count)
        for i in range(count):
            if levels <= MASK_LEVELS:
                node.test &= ~(1ULL << left[i])
            else:
                self.layout.levels.push_back(left[i])
        return 0

    cdef uint64_t encode_leaf(self, const int32_t* slots, const double* amounts, Py_ssize_t count) except? 0:
        if self.layout.n_slots == 1:
            return bits_of(amounts[0])
        if count == 1 and amounts[0] == 1:
            return pack_span(slots[0] * (2 if self.layout.n_slots == 2 else 1), 1)
        return self.add_values(slots, amounts, count)

    cdef uint64_t add_values(self, const int32_t* slots, const double* amounts, Py_ssize_t count) except? 0:
        """Where there are two sums, a leaf has an amount for both, so that adding them needs no loop."""
        cdef Py_ssize_t k, start = self.layout.values.size()
        if self.layout.n_slots == 2:
            self.layout.values.resize(start + 2)
        for k in range(count):
            if self.layout.n_slots == 2:
                self.layout.values[start + slots[k]].amount = amounts[k]
            else:
                self.layout.values.push_back(Value(amounts[k], slots[k]))
        return pack_span(start, count)

    def allocate_output(self, Py_ssize_t n_samples, OutputKind output_kind):
        if output_kind == ARGMAX:
            return new_vector(n_samples, cnp.NPY_INT64)
        if output_kind == SUMS:
            return new_matrix(n_samples, self.layout.n_slots, cnp.NPY_FLOAT64)
        return new_matrix(n_samples, self.n_trees, cnp.NPY_INT64)

    cdef Py_ssize_t count_rows(self, X, cnp.ndarray data) except -1:
        """Check the dtype and shape of `X`, whose values are `data`, and return its number of rows."""
        cdef bint is_sparse = type(X) is tuple
        if not (
            data is not None and cnp.PyArray_NDIM(data) == 2 - is_sparse and cnp.PyArray_ISBEHAVED_RO(data)
            and cnp.PyArray_TYPE(data) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)
        ):
            raise ValueError("X must be a matrix of aligned, native float32 or float64 values.")
        if is_sparse and self.layout.has_sets:
            raise ValueError("X is sparse, but the trees split categorical columns.")
        cdef Py_ssize_t column_count = X[3] if is_sparse else cnp.PyArray_DIM(data, 1)
        if column_count != self.n_features:
            raise ValueError(f"X has {column_count} columns, but the trees were grown on {self.n_features}.")
        return len(X[2]) - 1 if is_sparse else cnp.PyArray_DIM(data, 0)

    def predict(
        self, X, OutputKind output_kind, double divisor, out, Py_ssize_t start, Py_ssize_t stop, int threads,
        order=None, skipped=None, Py_ssize_t n_trees=0,
    ):
        """Write the output for some rows of `X`, a float matrix or CSR (data, int32 indices, indptr, column count).

        It is the sums divided by `divisor`, the first slot with the largest sum, or the leaf in each tree. The rows
        are those from `start` to `stop`, in `order` if it is given. `skipped` has a row of bits for each tree, which
        adds nothing to the rows whose bits are set. `n_trees` limits the trees that are used.
        """
        cdef PredictJob job
        cdef PredictQuery* query = &job.query
        cdef cnp.ndarray data = X[0] if type(X) is tuple else X
        cdef Py_ssize_t columns = self.layout.sources.size(), n_slots = self.layout.n_slots
        cdef Py_ssize_t i, row, row_count = self.count_rows(X, data)
        if not (0 <= start < stop <= row_count and 0 <= n_trees <= self.n_trees and threads > 0):
            raise ValueError(
                f"start={start}, stop={stop}, n_trees={n_trees} or threads={threads} is out of range for "
                f"{row_count} rows and {self.n_trees} trees."
            )
        memset(&job, 0, sizeof(job))
        query.layout, query.output_kind, query.divisor = &self.layout, output_kind, divisor
        query.n_trees = n_trees or self.n_trees
        query.data, query.row_stride = <const char*>cnp.PyArray_DATA(data), cnp.PyArray_STRIDE(data, 0)
        query.is_float32 = cnp.PyArray_TYPE(data) == cnp.NPY_FLOAT32
        if type(X) is tuple:
            query.indices = <const int32_t*>array_data(X[1], cnp.NPY_INT32, cnp.PyArray_SIZE(data))
            query.indptr = <const int64_t*>array_data(X[2], cnp.NPY_INT64, row_count + 1)
        else:
            query.column_stride = cnp.PyArray_STRIDE(data, 1)
        query.skipped_stride = ceil_divide(row_count, 8)
        if skipped is not None and skipped.shape != (query.n_trees, query.skipped_stride):
            raise ValueError(f"skipped must have shape {(query.n_trees, query.skipped_stride)}; got {skipped.shape}.")
        query.skipped = <const uint8_t*>array_data(skipped, cnp.NPY_UINT8, query.n_trees * query.skipped_stride)
        cdef Py_ssize_t output_width = n_slots if output_kind == SUMS else 1 if output_kind == ARGMAX else query.n_trees
        query.out = array_data(out, cnp.NPY_FLOAT64 if output_kind == SUMS else cnp.NPY_INT64, row_count * output_width)

        job.order, job.start, job.stop = <const int64_t*>array_data(order, cnp.NPY_INT64, stop), start, stop
        for i in range(start, stop if job.order != NULL or query.indptr != NULL else start):
            row = i if job.order == NULL else job.order[i]
            if not 0 <= row < row_count:
                raise ValueError(f"order[{i}]={row} is out of range for {row_count} rows.")
            if query.indptr != NULL and not 0 <= query.indptr[row] <= query.indptr[row + 1] <= cnp.PyArray_SIZE(data):
                raise ValueError(f"The indptr of X is out of range at row {row}.")
        job.block = min(max(BLOCK_BYTES // (8 * (columns + n_slots)), 4 * TILE), <Py_ssize_t>BLOCK_ROWS)
        job.block = round_up(min(job.block, ceil_divide(stop - start, threads)), TILE)
        job.keys = reserve(&job.scratch, 8 * columns * job.block)
        job.ranks = reserve(&job.scratch, 0 if self.layout.byte_splits.empty() else columns * BLOCK_ROWS)
        job.sums = reserve(&job.scratch, 8 * job.block * n_slots)
        allocate(&job.scratch, threads)
        with nogil:
            run_tasks(run_block, &job, ceil_divide(stop - start, job.block), threads)
        free(job.scratch.memory)
