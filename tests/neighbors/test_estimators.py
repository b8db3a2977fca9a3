import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neighbors as reference
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from sprylearn.metrics import pairwise_distances
from sprylearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from tests.oracles import awkward

X, Q = awkward("normal", 200, 4), awkward("normal", 50, 4, seed=1)
LABELS, TARGETS = np.digitize(X[:, 0] + X[:, 1], [-0.5, 1]), X[:, 0] * X[:, 1]


@pytest.mark.parametrize("weights", ["uniform", "distance", np.exp])
@pytest.mark.parametrize("multi_output", [False, True])
def test_votes_equal_scikit_learns(weights, multi_output):
    queries = np.vstack([Q, X[:3]])
    for name, y in (("KNeighborsClassifier", LABELS), ("KNeighborsRegressor", TARGETS)):
        y = np.column_stack([y, y[::-1]]) if multi_output else y
        ours, theirs = (cls(6, weights=weights).fit(X, y) for cls in (globals()[name], getattr(reference, name)))
        for rows in (queries, None):
            np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows))
        if hasattr(theirs, "predict_proba"):
            np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))


def test_weights_scale_votes():
    rows, y = [[0], [1], [2], [3]], ["a", "b", "b", "c"]
    model = KNeighborsClassifier(3, class_weight={"b": 0.5}).fit(rows, y, sample_weight=[3, 1, 2, 9])
    np.testing.assert_allclose(model.predict_proba([[0]]), [[3 / 4.5, 1.5 / 4.5, 0]])
    np.testing.assert_allclose(
        KNeighborsClassifier(4, class_weight="balanced").fit(rows, y).predict_proba([[0]]), 1 / 3
    )
    assert KNeighborsRegressor(2).fit(rows, [0, 4, 9, 9], sample_weight=[3, 1, 1, 1]).predict([[0]]) == 1


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_a_row_of_weight_zero_is_no_neighbor(metric):
    weights = np.arange(200) % 3
    D = pairwise_distances(X)
    model = KNeighborsRegressor(metric=metric).fit(D if metric == "precomputed" else X, TARGETS, sample_weight=weights)
    D = np.where((weights == 0) | np.eye(200, dtype=bool), np.inf, D)
    np.testing.assert_array_equal(model.kneighbors()[1], np.argsort(D)[:, :5])


@pytest.mark.parametrize(("scale", "scaler"), [("standard", StandardScaler), ("range", MinMaxScaler)])
def test_scale_equals_a_scaler(scale, scaler):
    def make_sparse_features(rows):
        return np.column_stack([np.where(rows > 0.5, rows, 0) * [1, 1e6, 1e-3, 1], np.zeros((len(rows), 20))])

    rows, queries = make_sparse_features(X + 1), make_sparse_features(Q + 1)
    expected = (
        make_pipeline(scaler(), reference.KNeighborsRegressor(weights="distance")).fit(rows, TARGETS).predict(queries)
    )
    for container in (np.asarray, sparse.csr_array):
        model = KNeighborsRegressor(weights="distance", scale=scale).fit(container(rows), TARGETS)
        np.testing.assert_allclose(model.predict(container(queries)), expected, rtol=1e-6)


def test_gower_takes_a_raw_table():
    table = pd.DataFrame({"x": np.where(X[:, 0] > 1, np.nan, X[:, 0]), "kind": np.array(list("abc"))[LABELS]})
    model = NearestNeighbors(metric="gower").fit(table)
    D = pairwise_distances(table, metric="gower")
    np.testing.assert_array_equal(model.kneighbors(table)[1], np.argsort(D, kind="stable")[:, :5])
    with pytest.warns(UserWarning, match="'z'"):
        unseen, missing = (model.kneighbors(pd.DataFrame({"x": [0.1], "kind": [kind]})) for kind in ("z", None))
    np.testing.assert_array_equal(unseen, missing)


def test_haversine_across_the_date_line():
    coordinates = np.tanh(X[:, :2]) * [1.5, np.pi]
    ours, theirs = (cls(metric="haversine").fit(coordinates) for cls in (NearestNeighbors, reference.NearestNeighbors))
    np.testing.assert_allclose(ours.kneighbors(), theirs.kneighbors())
    graphs = [model.radius_neighbors_graph(coordinates, 0.4, "distance").toarray() for model in (ours, theirs)]
    np.testing.assert_allclose(*graphs)
    with pytest.raises(ValueError, match="degrees"):
        ours.kneighbors([[48.9, 2.4]])


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_graphs_equal_scikit_learns(mode):
    ours, theirs = NearestNeighbors().fit(X), reference.NearestNeighbors().fit(X)
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        for rows in (Q, None):
            np.testing.assert_allclose(*(getattr(m, method)(rows, mode=mode).toarray() for m in (ours, theirs)))


def test_auto_changes_the_algorithm_but_not_the_results():
    rows = awkward("grid", 3000, 2) @ awkward("grid", 2, 12) + np.round(awkward("normal", 3000, 1) * 20)
    auto, expected = NearestNeighbors().fit(rows), NearestNeighbors(algorithm="brute").fit(rows).kneighbors(rows)
    for _ in range(4):
        np.testing.assert_array_equal(auto.kneighbors(rows), expected)


def test_values_whose_squares_underflow_are_rescaled():
    expected, tiny = NearestNeighbors().fit(X), NearestNeighbors().fit(X * 2.0**-700)
    np.testing.assert_array_equal(tiny.kneighbors(Q * 2.0**-700)[0], expected.kneighbors(Q)[0] * 2.0**-700)
    assert (tiny.radius_neighbors_graph(radius=2.0**-700) != expected.radius_neighbors_graph(radius=1)).nnz == 0


def test_bad_queries():
    model = NearestNeighbors().fit(X)
    with pytest.raises(ValueError, match="n_neighbors=201 is too large for n_samples=200"):
        model.kneighbors(Q, 201)
    with pytest.raises(ValueError, match=r"X=None excludes each row itself\. Use at most 199"):
        model.kneighbors(None, 200)
    with pytest.raises(ValueError, match="negative"):
        model.radius_neighbors(Q, -1)


def test_results_that_exceed_memory_are_rejected():
    model = NearestNeighbors().fit(np.arange(300_000.0)[:, None])
    with pytest.raises(MemoryError, match="batches"):
        model.kneighbors(None, 299_000)
    with pytest.raises(MemoryError, match="radius"):
        model.radius_neighbors(None, np.inf)
