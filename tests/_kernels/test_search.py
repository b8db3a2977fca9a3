"""Every neighbor search against a full sort of the distances, ties included."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from sprylearn._base.distance.pca_filter import build_filtered_searcher
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn.neighbors import NearestNeighbors
from tests.oracles import LAYOUTS, awkward, point_sets, squared_distances, true_distances

ALGORITHMS = ["brute", "kd_tree"]


def compute_reduced_distances(Q, X, metric):
    if metric == "euclidean":
        return squared_distances(Q, X)
    differences = np.abs(Q.astype(float)[:, None] - X)
    return {"manhattan": differences.sum, "chebyshev": differences.max, "hamming": (differences != 0).sum}[metric](
        axis=2
    )


def check_nearest(X, Q, k, algorithm, metric="euclidean"):
    reduced = compute_reduced_distances(X if Q is None else Q, X, metric).astype(float)
    if Q is None:
        np.fill_diagonal(reduced, np.inf)
    expected = np.argsort(reduced, axis=1, kind="stable")[:, :k]
    distances, indices = NearestNeighbors(algorithm=algorithm, metric=metric).fit(X).kneighbors(Q, k)
    np.testing.assert_array_equal(indices, expected)
    finish = {"euclidean": np.sqrt, "hamming": lambda counts: counts / X.shape[1]}.get(metric, np.asarray)
    np.testing.assert_array_equal(distances, finish(np.take_along_axis(reduced, expected, 1)).astype(X.dtype))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@given(X=point_sets(rows=(2, 400), columns=(1, 20)), queries=st.integers(0, 30), k=st.integers(1, 40))
def test_nearest(algorithm, metric, X, queries, k):
    queries = min(queries, len(X) - 1)
    check_nearest(X[queries:], X[:queries] if queries else None, min(k, len(X) - max(queries, 1)), algorithm, metric)


@given(X=point_sets(rows=(2, 200)), k=st.integers(1, 20))
def test_hamming(X, k):
    check_nearest(X, None, min(k, len(X) - 1), "brute", "hamming")


@pytest.mark.parametrize("k", [1, 15, 130, 600, 2100])
@pytest.mark.parametrize("layout", ["normal", "grid", "tight", "outliers", "sorted"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_many_rows(algorithm, layout, k):
    X = awkward(layout, 9000, 3)
    check_nearest(X[:-40], X[-40:], k, algorithm)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sorted_queries_on_a_deep_tree(layout):
    X = awkward(layout, 6000, 2, dtype=np.float32)
    tree, brute = (NearestNeighbors(algorithm=algorithm).fit(X).kneighbors() for algorithm in ALGORITHMS)
    np.testing.assert_array_equal(tree, brute)


@pytest.mark.parametrize("queries", [1, 7])
def test_few_queries_partition_the_rows_between_threads(queries):
    X = awkward("duplicates", 60_000, 70)
    check_nearest(X, X[:queries], 12, "brute")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_queries_far_outside_the_data(algorithm):
    X = awkward("normal", 500, 9)
    check_nearest(X, X[:40] * np.geomspace(1, 1e20, 40)[:, None], 4, algorithm)


@pytest.mark.parametrize(
    ("algorithm", "metric", "p"),
    [("brute", "cosine", 2), ("brute", "correlation", 2)]
    + [(algorithm, "minkowski", p) for algorithm in ALGORITHMS for p in (1.5, 3, 100)],
)
@given(X=point_sets(rows=(12, 150), columns=(1, 20), dtypes=[np.float64]))
def test_other_metrics_to_rounding(algorithm, metric, p, X):
    distances, indices = NearestNeighbors(algorithm=algorithm, metric=metric, p=p).fit(X).kneighbors(X[:10], 7)
    expected = true_distances(X[:10], X, metric, p).astype(float)
    tolerance = {"rtol": 1e-12} if metric == "minkowski" else {"atol": 1e-12}
    np.testing.assert_allclose(distances, np.sort(expected, axis=1)[:, :7], **tolerance)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, indices, 1), **tolerance)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@given(X=point_sets(rows=(2, 300), columns=(1, 12), dtypes=[np.float64]), sort_results=st.booleans())
def test_radius_includes_its_boundary(algorithm, metric, X, sort_results):
    reduced = compute_reduced_distances(X[:20], X, metric)
    expected = np.sqrt(reduced) if metric == "euclidean" else reduced
    radii = np.sort(expected, axis=1)[:, len(X) // 3]
    model = NearestNeighbors(algorithm=algorithm, metric=metric).fit(X)
    for q, (distances, indices) in enumerate(
        zip(*model.radius_neighbors(X[:20], radii, True, sort_results), strict=True)
    ):
        np.testing.assert_array_equal(np.sort(indices), np.flatnonzero(expected[q] <= radii[q]))
        np.testing.assert_array_equal(distances, expected[q, indices])
        if sort_results:
            np.testing.assert_array_equal(np.lexsort((indices, reduced[q, indices])), np.arange(len(indices)))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@given(X=point_sets(rows=(9, 80), columns=(1, 9), dtypes=[np.float64]))
def test_sparse_search_is_bit_identical_to_dense(metric, X):
    X = np.hstack([np.zeros((len(X), 37)), X])
    dense, sparse_model = (NearestNeighbors(n_neighbors=8, metric=metric).fit(A) for A in (X, sparse.csr_array(X)))
    np.testing.assert_array_equal(sparse_model.kneighbors(), dense.kneighbors())
    np.testing.assert_array_equal(sparse_model.kneighbors(X[:3]), dense.kneighbors(sparse.csr_array(X[:3])))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_tight_clusters_switch_to_float64(metric):
    X = awkward("tight", 9003, 11) * [[1e4] + [1] * 10] + awkward("grid", 9003, 11) * 1e-3
    X[:, 0] = np.round(X[:, 0], -5)
    check_nearest(X[60:], X[:60], 5, "brute", metric)


def make_near_subspace_data(n, dtype):
    rng = np.random.default_rng(0)
    return (rng.standard_normal((n, 6)) @ rng.standard_normal((6, 101)) + 0.4 * rng.standard_normal((n, 101))).astype(
        dtype
    )


PCA_FILTER_LAYOUTS = {
    "plain": lambda X: X,
    "ties": lambda X: np.round(X / 4),
    "copies": lambda X: X[np.arange(len(X)) % 37],
    "far": lambda X: X + X.dtype.type(1e5),
    "tiny": lambda X: X * X.dtype.type(1e-17),
    "outliers": lambda X: X * np.where(np.arange(len(X)) % 2100 == 3, 1e9, 1).astype(X.dtype)[:, None],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", PCA_FILTER_LAYOUTS)
def test_pca_filter_is_exact(layout, dtype):
    X = PCA_FILTER_LAYOUTS[layout](make_near_subspace_data(4300, dtype))
    Q, metric = np.vstack([X[:30], X[:6, ::-1] * 50]), Metric("euclidean")
    searcher, reduced = build_filtered_searcher(Rows(X[20:]), metric, None), squared_distances(Q, X[20:]).astype(float)
    for k, count in ((1, 36), (9, 36), (9, 2), (700, 36)):
        distances, indices = np.empty((count, k)), np.empty((count, k), np.int64)
        searcher.query_nearest(Rows(Q[:count]), distances, indices, -1, 1, 2)
        np.testing.assert_array_equal(indices, np.argsort(reduced[:count], axis=1, kind="stable")[:, :k])
        np.testing.assert_array_equal(distances, np.sqrt(np.take_along_axis(reduced[:count], indices, 1)))
    radii = np.sqrt(np.sort(reduced, axis=1)[:, 40])
    indices = searcher.query_radius(Rows(Q), radii, False, False, -1, 1, 2)[1]
    np.testing.assert_array_equal(indices, np.nonzero(np.sqrt(reduced) <= radii[:, None])[1])


def test_pca_filter_is_selected_only_near_a_subspace():
    X = make_near_subspace_data(4300, np.float32)
    model = NearestNeighbors().fit(X)
    few = model.kneighbors(X[:20])
    np.testing.assert_array_equal([part[:20] for part in model.kneighbors(X)], few)
    assert 5 <= model._index._selector._filtered_searcher.mean_visits < 400
    assert build_filtered_searcher(Rows(awkward("normal", 4300, 101)), Metric("euclidean"), None) is None
