import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster as reference
from sklearn.neighbors import kneighbors_graph

from sprylearn.cluster import AgglomerativeClustering, cut_tree, linkage
from sprylearn.metrics import pairwise_distances
from tests.oracles import awkward

X = awkward("normal", 80, 4)


def test_scipy_accepts_the_matrix():
    Z = linkage(X, "ward")
    assert len(set(hierarchy.fcluster(Z, 5, "maxclust"))) == 5
    assert sorted(hierarchy.dendrogram(Z, no_plot=True)["leaves"]) == list(range(80))


def test_cuts_equal_scipys():
    Z = linkage(X, "average")
    np.testing.assert_array_equal(cut_tree(Z, [2, 7, 30]), hierarchy.cut_tree(Z, [2, 7, 30]))
    heights = [0.5, Z[60, 2], 2.0]
    np.testing.assert_array_equal(cut_tree(Z, height=heights), hierarchy.cut_tree(Z, height=heights))
    np.testing.assert_array_equal(cut_tree(Z, 7), cut_tree(Z, [7])[:, 0])


@pytest.mark.parametrize(("layout", "method"), [("grid", "single"), ("duplicates", "ward"), ("normal", "centroid")])
def test_cuts_give_exactly_n_clusters(layout, method):
    cuts = cut_tree(linkage(awkward(layout, 60, 8), method), range(1, 61))
    assert [len(set(labels)) for labels in cuts.T] == list(range(1, 61))


def test_no_cluster_below_a_height_holds_a_higher_merge():
    Z = linkage([[0, 0], [1, 0], [0.5, 0.9]], "centroid")
    assert Z[1, 2] < 0.95 < Z[0, 2]
    assert cut_tree(Z, height=0.95).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "Z", [[[0, 1, 1]], [[0, 2, 1, 2]], [[0, 1, 1, 2], [0, 2, 1, 2]], [[0, 1, np.nan, 2]], [[0, 0.5, 1, 2]]]
)
def test_bad_matrices_are_refused(Z):
    with pytest.raises(ValueError, match="linkage matrix"):
        cut_tree(Z, 1)


@pytest.mark.parametrize("method", ["ward", "single", "average", "complete"])
@pytest.mark.parametrize("cut", [{"n_clusters": 6}, {"n_clusters": None, "distance_threshold": 1.2}])
def test_estimator_equals_scikit_learns(method, cut):
    ours = AgglomerativeClustering(linkage=method, **cut).fit(X)
    theirs = reference.AgglomerativeClustering(linkage=method, compute_distances=True, **cut).fit(X)
    np.testing.assert_allclose(ours.distances_, theirs.distances_)
    np.testing.assert_array_equal(ours.children_, np.sort(theirs.children_, axis=1))
    assert ours.n_clusters_ == theirs.n_clusters_ == len(set(zip(ours.labels_, theirs.labels_, strict=True)))
    if method != "single":  # there, scikit-learn's numbers follow the order in which it happens to list children
        np.testing.assert_array_equal(ours.labels_, theirs.labels_)


@pytest.mark.parametrize("d", [2, 9])
def test_ward_weights_equal_repeats(d):
    X, counts = awkward("normal", 70, d), np.random.default_rng(0).integers(0, 5, 70)
    weighted = AgglomerativeClustering(5).fit(X, sample_weight=counts)
    repeated = hierarchy.linkage(X.repeat(counts, axis=0), "ward")
    np.testing.assert_allclose(weighted.distances_[weighted.distances_ > 0], repeated[repeated[:, 2] > 0, 2])
    scaled = AgglomerativeClustering(5).fit(X, sample_weight=counts * 1e-100)
    np.testing.assert_allclose(scaled.distances_, weighted.distances_ * 1e-50)


@pytest.mark.parametrize("method", ["single", "average", "ward"])
@pytest.mark.parametrize("scale", [2.0**-700, 2.0**300])
def test_extreme_units(method, scale):
    expected = linkage(X, method)
    for data in (X * scale, pdist(X) * scale):
        np.testing.assert_allclose(linkage(data, method), expected * [1, 1, scale, 1])


@pytest.mark.parametrize("method", ["single", "complete"])
def test_tables_sparse_rows_and_square_matrices(method):
    table = pd.DataFrame(
        {"a": X[:, 0], "b": np.where(X[:, 1] > 1, np.nan, X[:, 1]), "c": np.where(X[:, 2] > 0, "x", "y")}
    )
    coordinates = np.tanh(X[:, :2])
    texts = sparse.csr_array(np.hstack([X, np.zeros((80, 30))]))
    for rows, metric in ((table, "gower"), (coordinates, "haversine"), (texts, "cosine"), (texts, "euclidean")):
        D = pairwise_distances(rows, metric=metric)
        expected = hierarchy.linkage(squareform(D), method)
        np.testing.assert_allclose(linkage(rows, method, metric), expected)
        np.testing.assert_allclose(linkage(D, method, "precomputed"), expected)


def test_matrix_that_cannot_fit_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"4,000\.0 GB.*Ward"):
        linkage(np.arange(1e6)[:, None], "average")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: linkage(np.ones(4)), "length is 4"),
        (lambda: linkage([1, -1, 1]), "Negative"),
        (lambda: linkage([1, np.nan, 1]), "NaN"),
        (lambda: linkage([[1, 2]]), "1 sample"),
        (lambda: linkage(X, "ward", "cosine"), "euclidean"),
        (lambda: linkage(X, "nearest"), "'method' parameter"),
        (lambda: linkage(np.abs(X[:4]), metric="precomputed"), "symmetric"),
        (lambda: cut_tree(linkage(X), 81), "n_clusters"),
        (lambda: cut_tree(linkage(X)), "either"),
        (lambda: AgglomerativeClustering(linkage="single").fit(X, sample_weight=np.ones(80)), "ward"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_distances_passed_as_points_get_a_warning():
    with pytest.warns(UserWarning, match="precomputed"):
        linkage(squareform(pdist(X)))


@pytest.mark.filterwarnings("ignore:.*connected components")
@pytest.mark.parametrize(
    ("method", "metric"),
    [
        ("ward", "euclidean"),
        ("average", "manhattan"),
        ("complete", "cosine"),
        ("single", "euclidean"),
        ("average", "precomputed"),
    ],
)
@pytest.mark.parametrize("neighbors", [1, 6])
def test_connectivity_equals_scikit_learns(method, metric, neighbors):
    rows = squareform(pdist(X)) if metric == "precomputed" else X
    params = {"linkage": method, "metric": metric, "connectivity": kneighbors_graph(X[:, :2], neighbors)}
    ours = AgglomerativeClustering(5, **params).fit(rows)
    theirs = reference.AgglomerativeClustering(5, compute_distances=True, **params).fit(rows)
    np.testing.assert_allclose(ours.distances_, theirs.distances_)
    assert len(set(zip(ours.labels_, theirs.labels_, strict=True))) == 5
    assert ours.n_connected_components_ == theirs.n_connected_components_
