"""Finished trees, and their export in the node format."""

cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_vector
from sprylearn._kernels.common.parallel cimport run_tasks

ctypedef struct Node:
    double threshold, weight, impurity
    Py_ssize_t values_offset, levels_offset  # in the lists of the worker that is its owner
    int32_t feature, count, n_values, n_levels
    int32_t below, above  # the rows between whose values the threshold will lie
    int32_t child  # the left one, which the right one follows; 0 for a leaf
    int16_t owner
    int8_t missing

ctypedef struct Value:
    double amount
    int32_t slot

# Nodes are in preorder, and `child` is the distance to the right one. `missing` is whether missing values go left.
ctypedef struct FittedTree:
    vector[Node] nodes
    vector[Value] values
    vector[int32_t] levels

ctypedef struct ExportJob:
    FittedTree* fitted
    const int64_t* offsets  # for each tree: of its nodes, values, sets and levels
    int32_t* feature
    double* threshold
    int32_t* right
    uint8_t* missing_left
    int32_t* value_counts
    int32_t* value_slots
    double* value_amounts
    int32_t* set_sizes
    int32_t* set_levels
    int32_t* n_rows
    double* weight
    double* impurity


cdef inline void export_tree(void* context, Py_ssize_t tree, int thread) noexcept nogil:
    cdef ExportJob* out = <ExportJob*>context
    cdef FittedTree* fitted = out.fitted + tree
    cdef const int64_t* offsets = out.offsets + 4 * tree
    cdef Py_ssize_t i, index, sets = offsets[2]
    cdef const Node* node
    cdef FittedTree empty
    for i in range(<Py_ssize_t>fitted.nodes.size()):
        node, index = &fitted.nodes[i], offsets[0] + i
        out.feature[index] = node.feature if node.child else -2
        out.threshold[index] = node.threshold if node.child else -2
        out.right[index], out.missing_left[index] = node.child, node.child and node.missing
        out.value_counts[index], out.n_rows[index] = node.n_values, node.count
        out.weight[index], out.impurity[index] = node.weight, node.impurity
        if node.child and node.n_levels:
            out.set_sizes[sets] = node.n_levels
            sets += 1
    for i in range(<Py_ssize_t>fitted.values.size()):
        out.value_slots[offsets[1] + i] = fitted.values[i].slot
        out.value_amounts[offsets[1] + i] = fitted.values[i].amount
    for i in range(<Py_ssize_t>fitted.levels.size()):
        out.set_levels[offsets[3] + i] = fitted.levels[i]
    fitted.nodes.swap(empty.nodes)
    fitted.values.swap(empty.values)


cdef inline void* add_array(dict arrays, str name, Py_ssize_t size, int dtype) except NULL:
    arrays[name] = new_vector(size, dtype)
    return cnp.PyArray_DATA(arrays[name])


cdef inline dict export_arrays(vector[FittedTree]* trees, int threads):
    """The arrays of the node format, by name. This empties each tree."""
    cdef Py_ssize_t tree, n_trees = trees.size()
    cdef FittedTree* fitted
    cdef vector[int64_t] table
    table.resize(4 * n_trees + 4)
    cdef int64_t* offsets = table.data()
    cdef dict arrays = {}
    cdef int64_t* sizes = <int64_t*>add_array(arrays, "sizes", n_trees, cnp.NPY_INT64)
    cdef int64_t* row
    cdef size_t i
    for tree in range(n_trees):
        fitted, row = trees.data() + tree, offsets + 4 * tree
        sizes[tree] = fitted.nodes.size()
        row[4], row[5] = row[0] + fitted.nodes.size(), row[1] + fitted.values.size()
        row[6], row[7] = row[2], row[3] + fitted.levels.size()
        for i in range(fitted.nodes.size() if fitted.levels.size() else 0):
            row[6] += fitted.nodes[i].child > 0 and fitted.nodes[i].n_levels > 0
    row = offsets + 4 * n_trees
    cdef Py_ssize_t nodes = row[0], values = row[1], sets = row[2], levels = row[3]
    cdef ExportJob out = ExportJob(
        trees.data(), offsets,
        <int32_t*>add_array(arrays, "feature", nodes, cnp.NPY_INT32),
        <double*>add_array(arrays, "threshold", nodes, cnp.NPY_FLOAT64),
        <int32_t*>add_array(arrays, "right", nodes, cnp.NPY_INT32),
        <uint8_t*>add_array(arrays, "missing_left", nodes, cnp.NPY_BOOL),
        <int32_t*>add_array(arrays, "value_counts", nodes, cnp.NPY_INT32),
        <int32_t*>add_array(arrays, "value_slots", values, cnp.NPY_INT32),
        <double*>add_array(arrays, "value_amounts", values, cnp.NPY_FLOAT64),
        <int32_t*>add_array(arrays, "set_sizes", sets, cnp.NPY_INT32),
        <int32_t*>add_array(arrays, "set_levels", levels, cnp.NPY_INT32),
        <int32_t*>add_array(arrays, "n_rows", nodes, cnp.NPY_INT32),
        <double*>add_array(arrays, "weight", nodes, cnp.NPY_FLOAT64),
        <double*>add_array(arrays, "impurity", nodes, cnp.NPY_FLOAT64),
    )
    with nogil:
        run_tasks(export_tree, &out, n_trees, threads)
    return arrays
