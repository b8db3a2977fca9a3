"""SVDD and SVDDClassifier against geometry, the one-class SVM and the optimality conditions."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import OneClassSVM

import sprylearn
from sprylearn.svm import SVDD, SVDDClassifier
from tests.oracles import EPOCH
from tests.svm.reference import (
    KERNELS,
    compute_kernel_matrix,
    compute_kkt_gap,
    expand_coefficients,
    make_indicators,
    make_noisy_classes,
)


def make_clusters(n=150):
    y = np.arange(n) % 3
    return np.random.default_rng(0).standard_normal((n, 3)) + 7 * np.eye(3)[y], np.array(["ant", "bee", "cow"])[y]


def test_rbf_sphere_matches_one_class_svm():
    X, _ = make_noisy_classes(300)
    expected = 2 * OneClassSVM(nu=0.2, tol=1e-8).fit(X).decision_function(X + 0.3) / (0.2 * 300)
    np.testing.assert_allclose(SVDD(nu=0.2, tol=1e-8).fit(X).decision_function(X + 0.3), expected, atol=1e-7)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-9, 0), (1, EPOCH)])
def test_smallest_enclosing_ball(unit, origin):
    X = np.array([[-3.0, 0], [3, 0], [0, 1], [1, -2], [0, 0]]) * unit + origin
    model = SVDD(nu=0.01, kernel="linear").fit(X)
    assert model.radius_ == pytest.approx(3 * unit)
    np.testing.assert_allclose(model.score_samples(X) / unit**2, [-9, -9, -1, -5, 0], atol=1e-5)
    assert (model.predict(X) == 1).all()


def test_nu_of_one_is_the_mean():
    X, _ = make_noisy_classes(30)
    model = SVDD(nu=1, kernel="linear").fit(X)
    assert model.radius_ == 0
    np.testing.assert_allclose(model.decision_function(X), -np.square(X - X.mean(axis=0)).sum(axis=1))


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_negative_examples(kernel):
    X, _ = make_noisy_classes(400)
    y = np.where((X[:, 0] > 0.8) & (X[:, 1] > 0), -1, 1)
    model = SVDD(nu=0.1, negative_nu=0.3, tol=1e-6, **KERNELS[kernel]).fit(X, y)
    K, beta = compute_kernel_matrix(X, X, **KERNELS[kernel]), expand_coefficients(model, len(X))
    low, high = (y < 0) / (-0.3 * np.sum(y < 0)), (y > 0) / (0.1 * np.sum(y > 0))
    assert beta.sum() == pytest.approx(1)
    assert beta.min() < 0
    assert compute_kkt_gap(K, K.diagonal() / 2, beta, low, high) < 1e-7
    squares = K.diagonal() - 2 * K @ beta + beta @ K @ beta
    np.testing.assert_allclose(model.score_samples(X), -squares, atol=1e-9)
    np.testing.assert_allclose(squares[(low + 1e-9 < beta) & (beta < high - 1e-9)], model.radius_**2, atol=1e-6)
    assert np.mean(model.predict(X)[y < 0] == 1) < np.mean(SVDD(**KERNELS[kernel]).fit_predict(X)[y < 0] == 1)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_every_form_of_kernel_and_rows_agrees(kernel):
    X = np.maximum(make_indicators(200)[0], 0) / 4
    function, make = partial(compute_kernel_matrix, **KERNELS[kernel]), partial(SVDD, tol=1e-9)
    K, X_sparse = function(X, X), sparse.csr_array(X)
    expected = make(kernel="precomputed").fit(K).decision_function(K, K.diagonal())
    for model in (make(kernel=function).fit(X), make(**KERNELS[kernel]).fit(X), make(**KERNELS[kernel]).fit(X_sparse)):
        for rows in (X,) if callable(model.kernel) else (X, X_sparse):
            np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-7)


def test_a_precomputed_diagonal_is_needed_unless_constant():
    X, _ = make_noisy_classes(50)
    K = compute_kernel_matrix(X, X, **KERNELS["rbf"])
    np.testing.assert_array_equal(SVDD(kernel="precomputed").fit(K).predict(K), SVDD(gamma=0.3).fit_predict(X))
    with pytest.raises(ValueError, match="diagonal="):
        SVDD(kernel="precomputed").fit(X @ X.T).predict(X @ X.T)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_tight_classes_far_apart_get_their_own_tolerance(kernel):
    X, y = make_clusters()
    tight = (X - 7 * np.eye(3)[np.arange(150) % 3]) * 1e-3 + 7 * np.eye(3)[np.arange(150) % 3]
    expected = SVDDClassifier(kernel=kernel, tol=1e-11).fit(tight, y).radii_
    np.testing.assert_allclose(SVDDClassifier(kernel=kernel).fit(tight, y).radii_, expected, rtol=2e-3)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_add_classes_preserves_existing_spheres(kernel, container, tmp_path):
    X, y = make_clusters()
    model = SVDDClassifier(kernel=kernel, tol=1e-9).fit(container(X[y != "bee"]), y[y != "bee"])
    before = model.memberships(X)
    sprylearn.save(model.add_classes(X[y == "bee"], y[y == "bee"]), tmp_path / "model")
    model = sprylearn.load(tmp_path / "model")
    together = SVDDClassifier(kernel=kernel, gamma=model._gamma, tol=1e-9).fit(X, y)
    np.testing.assert_allclose(model.memberships(X)[:, ::2], before, atol=1e-12)
    np.testing.assert_allclose(model.memberships(X), together.memberships(X), atol=1e-6)
    np.testing.assert_array_equal(model.predict(X), y)
    for labels, cause in ((["ant"], "already have spheres"), ([4], "all text or all numbers")):
        with pytest.raises(ValueError, match=cause):
            model.add_classes(X[:1], labels)
    assert model.classes_.tolist() == ["ant", "bee", "cow"]


def test_outliers_get_outlier_label():
    X, y = make_clusters()
    model = SVDDClassifier(nu=0.001, outlier_label="neither").fit(X, y).add_classes([[9.0, 9, 9]], ["dog"])
    assert model.predict(np.vstack([X, [[9, 9, 9], [-20, 0, 0]]])).tolist() == [*y, "dog", "neither"]
    for label in (-1, "ant"):
        with pytest.raises(ValueError, match="outlier_label"):
            SVDDClassifier(outlier_label=label).fit(X, y)


def test_other_classes_as_negative_examples():
    X, y = make_noisy_classes(200)
    expected = SVDD(negative_nu=0.2, gamma=0.3, tol=1e-9).fit(X, 2 * y - 1)
    actual = SVDDClassifier(negative_nu=0.2, gamma=0.3, tol=1e-9).fit(X, y).memberships(X)[:, 1]
    np.testing.assert_allclose(actual, expected.decision_function(X) / expected.radius_**2, atol=1e-7)
