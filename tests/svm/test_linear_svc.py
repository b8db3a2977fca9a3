"""LinearSVC against LIBLINEAR, and against its own optimality conditions where LIBLINEAR fails."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm as liblinear
from threadpoolctl import threadpool_limits

from sprylearn.svm import LinearSVC
from tests.oracles import EPOCH
from tests.svm.reference import make_indicators, make_noisy_classes

VARIANTS = {
    "squared": {},
    "hinge": {"loss": "hinge"},
    "lasso": {"penalty": "l1"},
    "joint": {"multi_class": "crammer_singer"},
}


def make_data(shape, k):
    if shape == "tall":
        return make_noisy_classes(300, 6, k)
    rng = np.random.default_rng(0)
    if shape == "wide":
        X, y = make_noisy_classes(60, 200, k)
        return X.astype(np.float32) / 8, y
    feature_count = 40 if shape == "thin" else 2000
    return sparse.random_array((200, feature_count), density=6 / feature_count, format="csr", rng=rng), rng.integers(
        0, k, 200
    )


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("shape", ["tall", "wide", "thin", "text"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_optimum_matches_liblinear(variant, shape, k):
    X, y = make_data(shape, k)
    weights = None if variant == "joint" else np.random.default_rng(1).choice([0, 0.5, 2], len(y))
    params = VARIANTS[variant] | {"C": 0.7, "intercept_scaling": 2, "tol": 1e-8, "max_iter": 10**6, "random_state": 0}
    params["class_weight"] = None if variant == "joint" else {1: 2.0}
    ours = LinearSVC(**params).fit(X, y, sample_weight=weights)
    theirs = liblinear.LinearSVC(**params).fit(X, y, sample_weight=weights)
    kept = slice(None) if weights is None else weights > 0  # the lasso's weights need not be unique
    np.testing.assert_allclose(ours.decision_function(X)[kept], theirs.decision_function(X)[kept], atol=2e-5)
    if variant != "lasso":
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=2e-5)


def compute_objective(X, y, weights, intercept, power):
    losses = np.maximum(1 - (2 * y - 1) * (X @ weights + intercept), 0) ** power
    return (weights @ weights + intercept**2) / 2 + losses.sum()


@pytest.mark.parametrize(("loss", "power"), [("hinge", 1), ("squared_hinge", 2)])
def test_converges_on_unscaled_features(loss, power):
    Z, y = make_noisy_classes(1000, 4)
    units, origins = np.array([1e4, 10, 1e5, 1e4]), np.array([EPOCH, 40, 2e5, EPOCH])
    X = np.column_stack([Z * units + origins, np.full(len(Z), EPOCH)])
    model, scaled = LinearSVC(loss=loss, intercept_scaling=1).fit(X, y), LinearSVC(loss=loss).fit(Z, y)
    # The constant column gives the scaled model's intercept almost for free.
    weights = scaled.coef_[0] / units
    bound = compute_objective(X, y, np.r_[weights, (scaled.intercept_[0] - weights @ origins) / EPOCH], 0, power)
    assert compute_objective(X, y, model.coef_[0], model.intercept_[0], power) <= bound


def test_the_lasso_reaches_its_optimum_on_unscaled_and_collinear_columns():
    Z, y = make_noisy_classes(1000, 4)
    X, signs = np.column_stack([Z * [1e3, 1e-2, 1, 50] + [0, 0, 30, 0], Z[:, 0] > 0, Z[:, 0] <= 0]), 2 * y - 1
    model = LinearSVC(penalty="l1", tol=1e-6, intercept_scaling=1).fit(X, y)
    weights = np.append(model.coef_, model.intercept_)
    duals = 2 * signs * np.maximum(1 - signs * model.decision_function(X), 0)
    gradient = np.append(X.T @ duals, duals.sum())
    np.testing.assert_allclose(gradient[weights != 0], np.sign(weights[weights != 0]), atol=1e-4)
    assert (np.abs(gradient) <= 1 + 1e-4).all()


def test_dense_l1_solution_falls_back_to_coordinate_descent():
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((900, 2000), density=0.003, format="csr", rng=rng), rng.integers(0, 3, 900)
    params = {"penalty": "l1", "C": 3, "tol": 1e-8, "max_iter": 10**6, "random_state": 0}
    ours, theirs = LinearSVC(**params).fit(X, y), liblinear.LinearSVC(**params).fit(X, y)
    assert np.count_nonzero(ours.coef_[0]) > 200
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-5)


def test_slow_descent_falls_back_to_newton():
    X, y = make_data("text", 2)
    X = sparse.hstack([X, 1000 + 100 * np.random.default_rng(0).standard_normal((len(y), 2))], format="csr")
    model, signs = LinearSVC(intercept_scaling=1, random_state=0).fit(X, y), 2 * y - 1
    duals = 2 * signs * np.maximum(1 - signs * model.decision_function(X), 0)
    assert model.n_iter_ > 100
    assert np.linalg.norm(model.coef_[0] - X.T @ duals) <= 1e-4 * np.linalg.norm(model.coef_)


@pytest.mark.parametrize("shape", ["indicators", "text"])
def test_same_bits_for_any_thread_count(shape):
    X, y = make_indicators(9000) if shape == "indicators" else make_data(shape, 5)
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(LinearSVC(random_state=0).fit(X, y).coef_)
    np.testing.assert_array_equal(*results)


def test_no_intercept_and_empty_rows():
    X, y = make_data("text", 2)
    X = sparse.csr_array(X.toarray() * (np.arange(len(y)) % 9 > 0)[:, None])
    for params in VARIANTS.values():
        model = LinearSVC(fit_intercept=False, random_state=0, **params).fit(X, y)
        assert model.intercept_ == 0
        assert not model.decision_function(X)[::9].any()
        assert model.score(X, y) > 0.7
