"""Ownership of the training data, edits of fitted attributes, and the size of radius queries."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sprylearn._base.runtime import memory
from sprylearn._kernels.neighbors import votes
from sprylearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from sprylearn.semi_supervised import LabelSpreading

X = np.random.default_rng(0).normal(size=(60, 6))
Y = np.arange(60) % 3


@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsRegressor(), LabelSpreading()])
@pytest.mark.parametrize("container", ["array", "read-only view", "frame", "sparse"])
def test_later_edits_of_the_inputs_have_no_effect(model, container):
    values, y, weights = X.copy(), Y.copy(), np.ones(60)
    inputs = {"array": values, "read-only view": np.broadcast_to(values, X.shape)}
    inputs |= {"frame": pd.DataFrame(values, copy=False), "sparse": sparse.csr_array(values * (values > 1))}
    model.fit(inputs[container], y, *([] if isinstance(model, LabelSpreading) else [weights]))
    expected = model.predict(X)
    values[:], y[:], weights[::2], inputs["sparse"].data[:] = values[::-1].copy(), 0, 50, 7
    model.n_jobs = 1  # which rebuilds the index
    np.testing.assert_array_equal(model.predict(X), expected)


def test_read_only_rows_are_not_copied_and_metric_params_are():
    values, column_weights = X.copy(), np.ones(6)
    values.flags.writeable = False
    model = NearestNeighbors(metric_params={"w": column_weights}).fit(values)
    column_weights[0] = 9
    assert model._fit_X is values
    assert model.effective_metric_params_["w"][0] == 1


def test_query_parameters_keep_the_index():
    model = KNeighborsClassifier(scale="range").fit(X, Y)
    index, changes = model._index, {"n_neighbors": 9, "weights": "distance"}
    expected = KNeighborsClassifier(scale="range", **changes).fit(X, Y).predict_proba(X + 1)
    np.testing.assert_array_equal(model.set_params(**changes).predict_proba(X + 1), expected)
    assert model._index is index


def test_scale_can_be_assigned_but_not_edited():
    model = NearestNeighbors(scale="standard").fit(X)
    with pytest.raises(ValueError, match="read-only"):
        model.scale_[0] = 2
    model.scale_ = np.ones(6)
    np.testing.assert_allclose(model.kneighbors(X)[0], NearestNeighbors().fit(X).kneighbors(X)[0])


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (KNeighborsClassifier(), "classes_"),
        (KNeighborsClassifier(scale="range"), "scale_"),
        (KNeighborsRegressor(), "_y"),
        (LabelSpreading(), "label_distributions_"),
        (LabelSpreading("rbf", gamma=1), "label_distributions_"),
        (LabelSpreading("rbf", gamma=1), "X_"),
    ],
)
def test_shortened_attribute_is_refused(model, name):
    model.fit(X, Y).predict(X)
    setattr(model, name, getattr(model, name)[:2])
    with pytest.raises(ValueError, match="not valid"):
        model.predict(X)


def test_vote_kernels_validate_indices():
    neighbors, codes = np.array([[0, 2]]), np.array([0, 1, 5])
    with pytest.raises(ValueError, match="class index 5"):
        votes.count_votes(neighbors, None, None, None, codes, 2, True)
    with pytest.raises(ValueError, match="class index 5"):
        votes.predict_for_each_k(neighbors, None, None, None, codes, 2)
    with pytest.raises(ValueError, match="row weights"):
        votes.count_votes(neighbors, None, None, np.ones(2), codes, 6, True)
    with pytest.raises(ValueError, match="out of range"):
        votes.average(neighbors, None, None, None, np.ones(2))


@pytest.mark.parametrize("scale", ["standard", "range"])
def test_scaling_of_a_sparse_matrix_with_no_values(scale):
    assert NearestNeighbors(scale=scale).fit(sparse.csr_array((6, 2))).scale_.tolist() == [1, 1]


def test_identifier_does_not_change_gower_neighbors():
    table = pd.DataFrame(np.where(X > 1, np.nan, X)).rename(columns=str)
    named = table.assign(name=[f"customer {index}" for index in range(60)])
    expected, actual = (NearestNeighbors(metric="gower").fit(rows).kneighbors(rows) for rows in (table, named))
    np.testing.assert_array_equal(actual, expected)


def test_radius_slices_stay_small_when_late_queries_are_dense():
    points = np.random.default_rng(0).random((20_000, 2))
    queries = np.vstack([points[:3000] + 9, points[:700]])
    slices = NearestNeighbors().fit(points)._index.query_radius(queries, np.full(3700, 2.0), False, np.float64, 1)
    sizes = [len(indices) for _, indices, _ in slices]
    assert sum(sizes) == 700 * 20_000
    assert max(sizes) < 4_000_000


def test_impossible_radius_result_is_refused_early(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10**9)
    points = np.random.default_rng(0).random((50_000, 2))
    with pytest.raises(MemoryError, match="within the radius"):
        NearestNeighbors(radius=2).fit(points).radius_neighbors()


def test_large_training_set_is_copied_whole():
    values = np.random.default_rng(0).random((20_001, 60))
    copy = NearestNeighbors().fit(values)._fit_X
    assert not np.shares_memory(copy, values)
    np.testing.assert_array_equal(copy, values)
