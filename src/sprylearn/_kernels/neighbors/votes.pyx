"""Combine the targets of each row's neighbors, after Fix and Hodges (1951) and Dudani (1976)."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector

cnp.import_array()

ctypedef struct NeighborVotes:
    Py_ssize_t n
    Py_ssize_t k
    const int64_t* indices
    const double* distances  # NULL unless votes go by inverse distance
    const double* factors  # one for each neighbor, or NULL
    const double* row_weights  # one for each training row, or NULL


cdef NeighborVotes validate_neighbors(
    cnp.ndarray indices, distances, factors, row_weights, Py_ssize_t row_count
) except *:
    """Validate the neighbors against the `row_count` training rows that have a target."""
    cdef Py_ssize_t i, size = cnp.PyArray_SIZE(indices)
    cdef const int64_t* neighbors = <const int64_t*>array_data(indices, cnp.NPY_INT64, size)
    cdef bint is_out_of_range = False
    if cnp.PyArray_NDIM(indices) != 2 or cnp.PyArray_DIM(indices, 1) == 0:
        raise ValueError("indices must be a matrix with at least one column.")
    if row_weights is not None and len(row_weights) != row_count:
        raise ValueError(f"The model has {len(row_weights)} row weights for {row_count} targets.")
    for i in range(size):
        is_out_of_range |= <size_t>neighbors[i] >= <size_t>row_count
    if is_out_of_range:
        raise ValueError(f"A neighbor's index is out of range for the model's {row_count} targets.")
    return NeighborVotes(
        cnp.PyArray_DIM(indices, 0), cnp.PyArray_DIM(indices, 1), neighbors,
        <const double*>array_data(distances, cnp.NPY_FLOAT64, size),
        <const double*>array_data(factors, cnp.NPY_FLOAT64, size),
        <const double*>array_data(row_weights, cnp.NPY_FLOAT64, row_count),
    )


cdef inline Py_ssize_t check_class_index(int64_t index, Py_ssize_t class_count) except -1:
    if not 0 <= index < class_count:
        raise ValueError(f"A training row has the class index {index}, but classes_ has {class_count} entries.")
    return index


cdef double compute_weights(const NeighborVotes* neighborhood, Py_ssize_t i, double* weights) except -1:
    """Write the weights of the neighbors of query `i`, and return their sum."""
    cdef Py_ssize_t j, offset = i * neighborhood.k
    cdef double total = 0, weight, distance
    for j in range(neighborhood.k):
        weight = 1 if neighborhood.factors == NULL else neighborhood.factors[offset + j]
        if neighborhood.distances != NULL:
            # Relative to the nearest, 1 / distance cannot overflow, and exact matches take the whole vote.
            distance = neighborhood.distances[offset + j]
            weight = neighborhood.distances[offset] / distance if distance > 0 else 1
        if neighborhood.row_weights != NULL:
            weight *= neighborhood.row_weights[neighborhood.indices[offset + j]]
        weights[j] = weight
        total += weight
    if not 0 < total < INFINITY:
        raise ValueError(f"The neighbor weights of row {i} sum to {total}; the sum must be finite and positive.")
    return total


cdef inline Py_ssize_t select_majority(const double* votes, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """Return the class with more votes, or the lower class index in a tie."""
    return a if (votes[a] > votes[b]) | ((votes[a] == votes[b]) & (a < b)) else b


def count_votes(
    cnp.ndarray indices not None, distances, factors, row_weights, cnp.ndarray class_indices not None,
    Py_ssize_t class_count, bint as_probabilities,
):
    """Return the class probabilities of each query if `as_probabilities`, and otherwise its majority class."""
    cdef NeighborVotes neighborhood = validate_neighbors(
        indices, distances, factors, row_weights, cnp.PyArray_SIZE(class_indices)
    )
    cdef const int64_t* row_classes = <const int64_t*>array_data(class_indices, cnp.NPY_INT64, 0)
    cdef const int64_t* neighbors
    cdef vector[double] memory
    memory.resize(neighborhood.k + max(class_count, 0))
    cdef double* weights = memory.data()
    cdef double* votes = weights + neighborhood.k
    cdef double* probabilities
    cdef double total
    cdef Py_ssize_t i, j, winner
    out = (
        new_matrix(neighborhood.n, class_count, cnp.NPY_FLOAT64)
        if as_probabilities else new_vector(neighborhood.n, cnp.NPY_INT64)
    )
    for i in range(neighborhood.n):
        total, neighbors = compute_weights(&neighborhood, i, weights), neighborhood.indices + i * neighborhood.k
        for j in range(neighborhood.k):
            votes[check_class_index(row_classes[neighbors[j]], class_count)] += weights[j]
        if as_probabilities:
            probabilities = <double*>cnp.PyArray_DATA(out) + i * class_count
            memset(probabilities, 0, class_count * sizeof(double))
            for j in range(neighborhood.k):
                probabilities[row_classes[neighbors[j]]] = votes[row_classes[neighbors[j]]] / total
        else:
            winner = row_classes[neighbors[0]]
            for j in range(1, neighborhood.k):
                winner = select_majority(votes, row_classes[neighbors[j]], winner)
            (<int64_t*>cnp.PyArray_DATA(out))[i] = winner
        for j in range(neighborhood.k):
            votes[row_classes[neighbors[j]]] = 0
    return out


def predict_for_each_k(
    cnp.ndarray indices not None, distances, factors, row_weights, cnp.ndarray class_indices not None,
    Py_ssize_t class_count
):
    """Return a matrix whose row j has the majority classes among the nearest j + 1 neighbors."""
    cdef NeighborVotes neighborhood = validate_neighbors(
        indices, distances, factors, row_weights, cnp.PyArray_SIZE(class_indices)
    )
    cdef const int64_t* row_classes = <const int64_t*>array_data(class_indices, cnp.NPY_INT64, 0)
    cdef const int64_t* neighbors
    cdef vector[double] weights = vector[double](neighborhood.k), votes = vector[double](class_count)
    cdef cnp.ndarray out = new_matrix(neighborhood.k, neighborhood.n, cnp.NPY_INT32)
    cdef int32_t* winners = <int32_t*>cnp.PyArray_DATA(out)
    cdef Py_ssize_t i, j, class_index, winner
    for i in range(neighborhood.n):
        compute_weights(&neighborhood, i, weights.data())
        neighbors = neighborhood.indices + i * neighborhood.k
        winner = row_classes[neighbors[0]]
        for j in range(neighborhood.k):
            class_index = check_class_index(row_classes[neighbors[j]], class_count)
            votes[class_index] += weights[j]
            winner = winners[j * neighborhood.n + i] = select_majority(votes.data(), class_index, winner)
        for j in range(neighborhood.k):
            votes[row_classes[neighbors[j]]] = 0
    return out


def average(cnp.ndarray indices not None, distances, factors, row_weights, cnp.ndarray targets not None):
    """Return the weighted mean of the neighbors' `targets`, which is a vector or has a column for each output."""
    if not 1 <= cnp.PyArray_NDIM(targets) <= 2:
        raise ValueError(f"targets must have 1 or 2 dimensions; got {cnp.PyArray_NDIM(targets)}.")
    cdef NeighborVotes neighborhood = validate_neighbors(indices, distances, factors, row_weights, len(targets))
    cdef const double* y = <const double*>array_data(targets, cnp.NPY_FLOAT64, 0)
    cdef bint is_single_output = cnp.PyArray_NDIM(targets) == 1
    cdef Py_ssize_t i, j, output, output_count = 1 if is_single_output else cnp.PyArray_DIM(targets, 1)
    cdef const int64_t* neighbors
    cdef vector[double] weights
    cdef double total, nearest, offset
    weights.resize(neighborhood.k)
    out = (
        new_vector(neighborhood.n, cnp.NPY_FLOAT64)
        if is_single_output else new_matrix(neighborhood.n, output_count, cnp.NPY_FLOAT64)
    )
    for i in range(neighborhood.n):
        total, neighbors = compute_weights(&neighborhood, i, weights.data()), neighborhood.indices + i * neighborhood.k
        for output in range(output_count):
            # Measured from the nearest target, equal targets average to themselves.
            nearest, offset = y[neighbors[0] * output_count + output], 0
            for j in range(1, neighborhood.k):
                offset += weights[j] * (y[neighbors[j] * output_count + output] - nearest)
            (<double*>cnp.PyArray_DATA(out))[i * output_count + output] = nearest + offset / total
    return out
