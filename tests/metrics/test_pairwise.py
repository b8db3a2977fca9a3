import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics as reference

from sprylearn.metrics import pairwise_distances
from tests.oracles import awkward

X, Y = awkward("normal", 30, 5), awkward("normal", 20, 5, seed=1)
WEIGHTS = np.array([0, 1, 2, 0.5, 3])


@pytest.mark.parametrize(
    ("metric", "params"),
    [(alias, {}) for alias in ["eu", "sqe", "cityblock", "cheb", "cos", "co", "hamm", "canberra", "braycurtis"]]
    + [("minkowski", {"p": p, "w": WEIGHTS}) for p in (1, 2, 3, np.inf)]
    + [("seuclidean", {"V": WEIGHTS + 1}), ("mahalanobis", {"VI": np.cov(X.T)}), (lambda x, y: abs(x - y).max(), {})],
)
def test_equal_to_scipy(metric, params):
    np.testing.assert_allclose(pairwise_distances(X, Y, metric, **params), cdist(X, Y, metric, **params), rtol=1e-12)


def test_haversine():
    coordinates = np.tanh(X[:, :2]) * [1.5, 3]
    expected = reference.pairwise.haversine_distances(coordinates)
    np.testing.assert_allclose(pairwise_distances(coordinates, metric="haversine"), expected, rtol=1e-12)
    opposite = np.array([[0, 0], [0, 3.141]], np.float32)
    assert pairwise_distances(opposite, metric="haversine")[0, 1] == opposite[1, 1]
    with pytest.raises(ValueError, match="degrees"):
        pairwise_distances([[48.9, 2.4]], metric="haversine")


def test_nan_euclidean():
    incomplete = np.where(X > 1, np.nan, X)
    expected = reference.pairwise_distances(incomplete, Y, "nan_euclidean")
    np.testing.assert_allclose(pairwise_distances(incomplete, Y, "nan_euclidean"), expected)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_gower_on_known_values(library):
    table = library({"age": [20, 30, 60, None], "job": ["a", "b", "a", None], "fixed": [7, 7, 7, None]})
    expected = np.array([[0, 1.25 / 3, 1 / 3, 1], [1.25 / 3, 0, 1.75 / 3, 1], [1 / 3, 1.75 / 3, 0, 1], [1, 1, 1, 0]])
    np.testing.assert_allclose(pairwise_distances(table, metric="gower"), expected)
    other = library({"job": ["c"], "fixed": [None], "age": [40]})
    np.testing.assert_allclose(pairwise_distances(table, other, "gower")[:, 0], [0.75, 0.625, 0.75, 1])


def test_gower_on_many_rows():
    incomplete = np.where(awkward("normal", 90, 4, seed=2) > 1.5, np.nan, awkward("uneven", 90, 4))
    differences = np.abs(incomplete[:, None] - incomplete) / (
        np.nanmax(incomplete, axis=0) - np.nanmin(incomplete, axis=0)
    )
    np.testing.assert_allclose(pairwise_distances(incomplete, metric="gower"), np.nanmean(differences, axis=2))


def test_integers_stay_exact_in_the_expansion():
    counts = awkward("grid", 400, 40)
    np.testing.assert_array_equal(
        pairwise_distances(counts, metric="sqeuclidean"), cdist(counts, counts, "sqeuclidean")
    )


def test_columns_of_two_tables_are_matched_by_name():
    left, right = (pd.DataFrame(rows, columns=list("abcde")) for rows in (X, Y))
    np.testing.assert_array_equal(pairwise_distances(left, right[list("edcba")]), pairwise_distances(X, Y))


def test_sparse_matrix_with_repeated_entries_is_summed_and_left_alone():
    repeated = sparse.csr_array(([1.0, 2, 4], [5, 5, 0], [0, 2, 3]), (2, 30))
    assert pairwise_distances(repeated)[0, 1] == 5
    assert repeated.nnz == 3


@pytest.mark.parametrize(
    ("arguments", "params", "cause"),
    [
        ((X, Y[:, :3]), {}, "X has 5 columns and Y has 3"),
        ((X, np.where(Y > 1, np.nan, Y)), {}, "Y contains NaN"),
        ((X,), {"metric": "nearest"}, "'metric' parameter"),
        ((X,), {"p": 3}, r"parameters \['p'\]"),
        ((X,), {"metric": "minkowski", "p": 0}, "'p' parameter"),
        ((sparse.csr_array(X),), {"metric": "chebyshev"}, "sparse"),
        ((np.zeros((2, 2)),), {"metric": "braycurtis"}, "undefined"),
    ],
)
def test_bad_input(arguments, params, cause):
    with pytest.raises(ValueError, match=cause):
        pairwise_distances(*arguments, **params)


def test_output_that_cannot_fit():
    with pytest.raises(MemoryError, match="2,000,000 x 2,000,000"):
        pairwise_distances(np.zeros((2_000_000, 1)))
