"""Hierarchies against SciPy where distances are distinct, and against the greedy rule itself where they tie."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from sprylearn.cluster import _linkage_driver, linkage
from tests.oracles import awkward, point_sets

METHODS = ["single", "complete", "average", "weighted", "ward", "centroid", "median"]


def update_distances(method, a, b, distance, size_a, size_b, sizes):
    """Lance and Williams's update of the distances from a merged cluster to all others."""
    if method in ("single", "complete"):
        return np.minimum(a, b) if method == "single" else np.maximum(a, b)
    alpha = 0.5 if method in ("weighted", "median") else size_a / (size_a + size_b)
    if method in ("average", "weighted"):
        return alpha * a + (1 - alpha) * b
    if method == "ward":
        squares = ((size_a + sizes) * a**2 + (size_b + sizes) * b**2 - sizes * distance**2) / (size_a + size_b + sizes)
    else:
        squares = alpha * a**2 + (1 - alpha) * b**2 - alpha * (1 - alpha) * distance**2
    return np.sqrt(np.maximum(squares, 0))


def assert_greedy(Z, distances, method, atol=0.0):
    """Each merge joins two live clusters at their true distance, and no pair is closer."""
    assert hierarchy.is_valid_linkage(Z)
    n = len(Z) + 1
    D = np.full((2 * n, 2 * n), np.inf, np.longdouble)
    D[:n, :n], sizes = squareform(distances), np.ones(2 * n, np.longdouble)
    np.fill_diagonal(D, np.inf)
    for node, (a, b, height, size) in enumerate(Z, n):
        a, b = int(a), int(b)
        assert size == sizes[a] + sizes[b]
        np.testing.assert_allclose([float(D[a, b]), float(D.min())], height, rtol=1e-9, atol=atol)
        D[node] = D[:, node] = update_distances(method, D[a], D[b], D[a, b], sizes[a], sizes[b], sizes)
        D[[a, b]] = D[:, [a, b]] = D[node, node] = np.inf
        sizes[node] = size


@pytest.fixture(params=["square matrix", "large input"])
def select_algorithm(request, monkeypatch):
    """Force the large-input algorithms on small inputs too, since the naive check is too slow for large ones."""
    if request.param == "large input":
        monkeypatch.setattr(_linkage_driver, "_MAX_SQUARE_POINTS", 0)
        monkeypatch.setattr(_linkage_driver, "_MAX_SQUARE_POINTS_WITH_TREE", 0)


@pytest.mark.usefixtures("select_algorithm")
@pytest.mark.parametrize("method", METHODS)
@given(X=point_sets(rows=(2, 45), columns=(1, 9), dtypes=[np.float64]), condensed=st.booleans())
def test_every_merge_is_greedy(method, X, condensed):
    distances = pdist(X)
    Z = linkage(distances if condensed else np.column_stack([X, X[:, 0] * 0 + 1]), method)
    # A centroid is rounded to the data's extent, and updated squares cancel to the root of that.
    rounding = 1e-7 if method in ("centroid", "median") else 1e-15
    assert_greedy(Z, distances, method, rounding * distances.max())


@pytest.mark.usefixtures("select_algorithm")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("d", [2, 6])
def test_ties_in_many_leaves(method, d):
    X = np.random.default_rng(0).integers(0, 16 if d == 2 else 3, (170, d)).astype(float)
    assert_greedy(linkage(X, method), pdist(X), method, 1e-7)


def assert_equal_to_scipy(Z, expected):
    np.testing.assert_array_equal(Z[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    np.testing.assert_allclose(Z[:, 2], expected[:, 2], rtol=1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("layout", "d"), [("normal", 2), ("sorted", 3), ("far", 4), ("normal", 37), ("uneven", 8)])
def test_equal_to_scipy(method, layout, d):
    X = awkward(layout, 1300, d)
    assert_equal_to_scipy(linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", METHODS)
def test_condensed_equal_to_scipy(method):
    distances = pdist(awkward("normal", 1300, 5))
    condensed = distances.copy()
    assert_equal_to_scipy(linkage(condensed, method), hierarchy.linkage(distances, method))
    np.testing.assert_array_equal(condensed, distances)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("d", [1, 12])
def test_geometrically_growing_distances(method, d):
    X = np.cumsum(1.01 ** np.arange(600))[:, None] * np.ones(d)
    assert_equal_to_scipy(linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", ["average", "centroid", "ward", "single"])
def test_one_cluster_is_nearest_to_all(method):
    X = np.vstack([np.zeros(300), np.diag(1 + np.arange(300) / 3000)])
    assert_equal_to_scipy(linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", ["single", "average"])
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "sqeuclidean", "cosine", "seuclidean", "canberra"])
@pytest.mark.parametrize("d", [3, 20])
def test_other_metrics(method, metric, d):
    X = awkward("normal", 400, d) + 1
    Z, expected = linkage(X, method, metric), hierarchy.linkage(X, method, metric)
    np.testing.assert_allclose(Z[:, 2], expected[:, 2], rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(hierarchy.cophenet(Z), hierarchy.cophenet(expected), rtol=1e-9, atol=1e-14)
