import gc
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import neighbors as reference

from sprylearn._kernels.common.matrix_view import Rows
from sprylearn._kernels.kdtree import construct
from sprylearn.neighbors import KDTree
from tests.oracles import awkward, point_sets, true_distances

X, Q = awkward("normal", 500, 3), awkward("normal", 40, 3, seed=1)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "minkowski"])
@given(points=point_sets(rows=(20, 300), columns=(1, 10)), k=st.integers(1, 20))
def test_query_against_long_double(metric, points, k):
    distances, indices = KDTree(points, metric=metric, **({"p": 3} if metric == "minkowski" else {})).query(
        points[:15], k
    )
    expected = true_distances(points[:15], points, metric, 3).astype(float)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :k], rtol=20 * np.finfo(points.dtype).eps)
    np.testing.assert_allclose(np.take_along_axis(expected, indices, 1), np.sort(expected)[:, :k], rtol=1e-14)
    assert all(len(set(row)) == k for row in indices)


def test_radius_queries_equal_scikit_learns():
    ours, theirs, radii = KDTree(X), reference.KDTree(X), np.linspace(0, 2, 40)
    np.testing.assert_array_equal(*(tree.query_radius(Q, radii, count_only=True) for tree in (ours, theirs)))
    for actual, expected in zip(
        *(tree.query_radius(Q, 0.8, True, sort_results=True) for tree in (ours, theirs)), strict=True
    ):
        np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected))


@pytest.mark.parametrize("params", [{}, {"p": 3}, {"metric": "seuclidean", "V": [1, 2, 3]}])
def test_pickle(params):
    tree = KDTree(X.astype(np.float32), **params)
    loaded = pickle.loads(pickle.dumps(tree))
    np.testing.assert_array_equal(loaded.data, X.astype(np.float32))
    np.testing.assert_array_equal(loaded.query(Q, 4), tree.query(Q, 4))


def test_tree_releases_its_input():
    points = X.copy()
    tree, reference_to_points = KDTree(points), weakref.ref(points)
    del points
    gc.collect()
    assert reference_to_points() is None
    np.testing.assert_array_equal(tree.query(X, 1)[1][:, 0], np.arange(500))


@pytest.mark.parametrize("layout", ["normal", "grid", "duplicates", "sorted", "outliers"])
@pytest.mark.parametrize(("n", "d"), [(13_400, 1), (20_000, 2), (107_000, 3), (5000, 9)])
def test_the_tree_is_small_and_shallow(layout, n, d):
    points = awkward(layout, n, d, dtype=np.float32)
    columns, rows, boxes, children, depth = construct.build_tree(Rows(points), 2)
    assert columns.nbytes + boxes.nbytes + children.nbytes <= 1.5 * points.nbytes + 4 * n  # indices of 4 bytes, not 8
    assert depth <= np.log(n / 26) / np.log(8) + 3
    np.testing.assert_array_equal(columns[:, :n].T, points[rows])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: KDTree([[0, np.nan]]), "NaN"),
        (lambda: KDTree(np.empty((0, 2))), "0 sample"),
        (lambda: KDTree(X, metric="cosine"), "metrics"),
        (lambda: KDTree(X).query(Q, 501), "number of points, 500"),
        (lambda: KDTree(X).query(Q[:, :2]), "2 columns"),
        (lambda: KDTree(X).query_radius(Q, -1), "negative"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
