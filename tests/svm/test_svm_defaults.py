import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm as sklearn_svm
from sklearn.metrics import log_loss

from sprylearn.svm import SVC, SVDD, SVR, LinearSVC, OneClassSVM, SVDDClassifier


def make_regression(row_count=400):
    rng = np.random.default_rng(5)
    X = rng.uniform(-2, 2, (row_count, 2))
    return X, X[:, 0] * X[:, 1] / 2 + X[:, 0] + 0.1 * rng.normal(size=row_count)


def make_offset_classes(offset, class_count=2, empty_column_count=0):
    rng = np.random.default_rng(2)
    y = np.arange(300) % class_count
    signal = offset + 5 * y + rng.normal(size=300)
    return np.column_stack([signal, rng.normal(size=300), np.zeros((300, empty_column_count))]), y


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("unit", "origin"), [(1e-200, 0), (1e-3, 5), (1e7, -1e12)])
def test_svr_ignores_the_unit_and_origin_of_the_target(kernel, unit, origin):
    X, y = make_regression()
    actual = (SVR(kernel=kernel).fit(X, unit * y + origin).predict(X) - origin) / unit
    assert_allclose(actual, SVR(kernel=kernel).fit(X, y).predict(X), atol=0.01)


def test_svr_equals_sklearn_on_a_standardized_target():
    X, y = make_regression()
    y /= y.std()
    assert_allclose(SVR().fit(X, y).predict(X), sklearn_svm.SVR().fit(X, y).predict(X), atol=0.01)


def test_svr_with_numeric_c_narrows_only_an_epsilon_that_hides_the_target():
    X, y = make_regression()
    assert_array_equal(SVR(C=3).fit(X, 5 * y).dual_coef_, SVR(C=3, epsilon=0.1).fit(X, 5 * y).dual_coef_)
    assert SVR(C=3).fit(X, y / 100).score(X, y / 100) > 0.95


def test_svr_ignores_sentinel_targets():
    X, y = make_regression()
    assert SVR().fit(X, np.where(np.arange(len(y)) < 4, -999_999, y)).score(X, y) > 0.95


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_svr_fits_a_target_that_is_mostly_zero(noise):
    X, y = make_regression()
    y = 1e4 * np.maximum(X[:, 0] - 1.3, 0) + noise * y
    assert SVR().fit(X, y).score(X, y) > 0.5


def test_svr_fits_a_constant_target():
    X, _ = make_regression(20)
    assert_allclose(SVR().fit(X, np.full(20, 7.0)).predict(X), 7)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model_class", [SVC, SVR, OneClassSVM, SVDD, SVDDClassifier])
@pytest.mark.parametrize("offset", [1e3, 1.7e9])
def test_gamma_is_capped_by_the_column_variances(model_class, container, offset):
    X, y = make_offset_classes(offset, empty_column_count=400)
    assert model_class().fit(container(X), y)._gamma == pytest.approx(0.25 / X.var(axis=0).sum())


@pytest.mark.parametrize(("kernel", "offset"), [("rbf", 0), ("poly", 100)])
def test_gamma_is_otherwise_that_of_sklearn(kernel, offset):
    X, y = make_offset_classes(offset)
    assert SVC(kernel=kernel).fit(X, y)._gamma == pytest.approx(0.5 / X.var())


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "parameters", [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer", "max_iter": 100_000}]
)
@pytest.mark.parametrize("offset", [-100, 1.7e9])
def test_linear_svc_centers_distant_columns(container, parameters, offset):
    X, y = make_offset_classes(offset, empty_column_count=40)
    centered = X.copy()
    centered[:, 0] -= X[:, 0].mean()
    expected = LinearSVC(random_state=0, **parameters).fit(centered, y).decision_function(centered)
    actual = LinearSVC(random_state=0, **parameters).fit(container(X), y).decision_function(X)
    assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize(("offset", "intercept_scaling"), [(15, "auto"), (100, 1)])
def test_linear_svc_otherwise_penalizes_the_intercept(offset, intercept_scaling):
    X, y = make_offset_classes(offset)
    actual = LinearSVC(intercept_scaling=intercept_scaling, tol=1e-8).fit(X, y)
    assert_allclose(actual.intercept_, sklearn_svm.LinearSVC(tol=1e-10).fit(X, y).intercept_, rtol=1e-4)


@pytest.mark.parametrize("class_count", [2, 7])
@pytest.mark.parametrize("class_size", [1, 2, 3, 6, 19, 20])
def test_probabilities_keep_the_accuracy_of_small_classes(class_count, class_size):
    rng = np.random.default_rng(class_size)
    y, y_test = np.arange(class_count).repeat(class_size), np.arange(class_count).repeat(60)
    X, X_test = (rng.normal(3.5 * np.eye(7)[labels]) for labels in (y, y_test))
    model = SVC(probability=True, random_state=0).fit(X, y)
    assert model.score(X_test, y_test) > SVC().fit(X, y).score(X_test, y_test) - 0.03
    assert log_loss(y_test, model.predict_proba(X_test)) < np.log(class_count)
