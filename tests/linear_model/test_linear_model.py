import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import linear_model as theirs
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from sprylearn.linear_model import LinearRegression, LogisticRegression, Ridge


def make_data(n=300, d=5, density=1.0):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((n, d)) + 1) * (rng.random((n, d)) < density)
    return X, X @ rng.standard_normal(d) + rng.standard_normal(n), rng.random(n)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(300, 5), (4, 9), (30, 100)])
def test_least_squares_equals_scikit_learn(shape, intercept):
    X, y, weights = make_data(*shape)
    X[:, 0], Y = 3 * X[:, 1], np.column_stack([y, y * y])
    for cls, params in ((LinearRegression, {}), (Ridge, {"alpha": np.array([0.1, 5])})):
        actual, expected = (
            c(fit_intercept=intercept, **params).fit(X, Y, weights) for c in (cls, getattr(theirs, cls.__name__))
        )
        assert_allclose(actual.coef_, expected.coef_, atol=1e-8)
        assert_allclose(actual.intercept_, expected.intercept_, atol=1e-8)


def test_polynomial_with_a_large_residual_keeps_its_digits():
    x = np.arange(21.0)
    X = x[:, None] ** np.arange(1, 10)
    residual = np.pad(np.poly(np.ones(10)), 5) * 1e6  # tenth differences are orthogonal to every column
    model = LinearRegression().fit(X, 1 + X.sum(axis=1) + residual)
    assert model.rank_ == 9
    assert_allclose(model.coef_, 1, rtol=1e-6)


def test_no_column_is_dropped_for_its_unit():
    X, y, _ = make_data()
    units = 10.0 ** np.array([-12, 0, 15, 3, 0])
    A = np.column_stack([X * units, X[:, 2] * 1e15])
    assert_allclose(LinearRegression().fit(A, y).predict(A), LinearRegression().fit(X, y).predict(X), atol=1e-9)


@pytest.mark.parametrize("cls", [LinearRegression, Ridge])
def test_batches_equal_one_fit(cls):
    X, y, weights = make_data(60)
    model = cls().fit(X[:2], y[:2], weights[:2])
    for rows in np.array_split(np.arange(2, 60), 40):
        model.partial_fit(X[rows], y[rows], weights[rows])
    assert_allclose(model.predict(X), cls().fit(X, y, weights).predict(X), atol=1e-11)


def test_bounds_and_many_targets():
    X, y, _ = make_data(40)
    assert_allclose(*(cls(positive=True).fit(X, y).coef_ for cls in (LinearRegression, theirs.LinearRegression)))
    Y = np.random.default_rng(1).standard_normal((40, 90))
    assert_allclose(Ridge().fit(X, Y).coef_, theirs.Ridge().fit(X, Y).coef_, atol=1e-12)


def test_large_sparse_equals_dense():
    X, y, weights = make_data(3000, 300, 0.03)
    X *= 10.0 ** (np.arange(300) % 7 - 3)
    model = Ridge(tol=1e-10).fit(sparse.csr_array(X), y, weights)
    assert model.solver_ == "sparse_cg"
    assert_allclose(model.predict(X), Ridge().fit(X, y, weights).predict(X), atol=1e-7)


def test_summary_of_a_line():
    X, y, _ = make_data(40, 1)
    table, expected = LinearRegression().fit(X, y).summary(), stats.linregress(X[:, 0], y)
    assert_allclose(table["std_error"], [expected.intercept_stderr, expected.stderr])
    assert_allclose(table["high"][1], expected.slope + stats.t.ppf(0.975, 38) * expected.stderr)
    assert_allclose(table["p_value"][1], expected.pvalue)
    assert list(Ridge().fit(X, y).summary()) == ["term", "coef"]


@pytest.mark.parametrize("model", [LinearRegression(), LogisticRegression(C=np.inf)])
@pytest.mark.parametrize("classes", [2, 3])
def test_duplicate_columns_have_infinite_errors(model, classes):
    X, _, _ = make_data(300, 2)
    errors = model.fit(X[:, [0, 0, 1]], np.arange(300) % classes).summary()["std_error"]
    assert (np.isinf(errors).reshape(-1, 4) == [False, True, True, False]).all()


def test_summary_of_a_two_by_two_table():
    table = LogisticRegression(C=np.inf).fit([[0], [0], [1], [1]], [0, 1, 0, 1], [10, 20, 40, 5]).summary()
    assert_allclose(table["coef"], np.log([2, 1 / 16]), rtol=1e-6)
    assert_allclose(table["std_error"] ** 2, [1 / 10 + 1 / 20, 1 / 10 + 1 / 20 + 1 / 40 + 1 / 5], rtol=1e-6)


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("wide", [False, True])
def test_logistic_optimum_on_unscaled_columns(wide, classes, ratio):
    X, target, weights = make_data(1500, 400, 0.03) if wide else make_data()
    y = np.searchsorted(np.quantile(target, np.arange(1, classes) / classes), target)
    X *= 10.0 ** (np.arange(X.shape[1]) % 5 - 2)
    inputs = sparse.csr_array(X) if wide else X + 1e6
    model = LogisticRegression(C=0.05, l1_ratio=ratio, tol=1e-7).fit(inputs, y, weights)
    residuals = ((model.predict_proba(inputs) - np.eye(classes)[y]) * weights[:, None])[:, -len(model.coef_) :]
    coef = 0.05 * residuals.T @ X + (1 - ratio) * model.coef_
    excess = np.where(model.coef_ == 0, np.maximum(np.abs(coef) - ratio, 0), coef + ratio * np.sign(model.coef_))
    assert np.abs(excess / np.maximum(X.std(axis=0), 1)).max() < 1e-4
    assert np.abs(residuals.sum(axis=0)).max() < 1e-3


@pytest.mark.parametrize("partly", [False, True])
def test_separable_classes_are_reported(partly):
    X, target, _ = make_data()
    y = np.arange(300) % 2 if partly else (X[:, 0] > 1).astype(int)
    X[:, 1] = (y == 1) & (target > 1)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = LogisticRegression(penalty=None).fit(X, y)
    assert np.isfinite(model.predict_log_proba(X)).all()


def test_zero_weight_class_is_absent():
    X, y = make_data()[0], np.arange(300) % 3
    actual = LogisticRegression().fit(X, y, y > 0).predict_proba(X)
    assert_allclose(actual[:, 1:], LogisticRegression().fit(X[y > 0], y[y > 0]).predict_proba(X))


@pytest.mark.parametrize("cls", [Ridge, LogisticRegression])
def test_blas_threads_change_no_bit(cls):
    X, y, _ = make_data(1200, 280)
    actual = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            actual.append(cls().fit(X, y > np.median(y)).coef_)
    assert_array_equal(*actual)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("row_similarity", [1, 3e-2, 1e-5, 0])
def test_wide_least_squares_has_minimum_norm(intercept, row_similarity):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(20, 90)), rng.normal(size=20), rng.uniform(0.5, 2, 20)
    X[1] = X[0] + row_similarity * X[1]
    rows, targets = (np.sqrt(weights) * (v - intercept * np.average(v, 0, weights)).T for v in (X, y))
    expected, _, rank, values = np.linalg.lstsq(rows.T, targets, rcond=1e-12)
    model = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    np.testing.assert_allclose(model.coef_, expected, rtol=0, atol=1e-9 * np.abs(expected).max())
    np.testing.assert_allclose(model.singular_[:rank], values[:rank], rtol=1e-9)
    assert model.rank_ == rank


@pytest.mark.parametrize("k", [2, 3])
def test_sparsified_coefficients_predict_the_same_and_persist(k):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((90, 6)), np.arange(90) % k
    model = LogisticRegression(l1_ratio=1, C=0.3, warm_start=True).fit(X + np.eye(k, 6)[y], y)
    expected, weights = model.predict_proba(X), model.coef_
    model = pickle.loads(pickle.dumps(model.sparsify()))
    assert model.coef_.nnz == np.count_nonzero(weights) < weights.size
    np.testing.assert_allclose(model.predict_proba(X), expected)
    np.testing.assert_array_equal(model.predict(X), expected.argmax(axis=1))
    np.testing.assert_array_equal(model.densify().coef_, weights)
    np.testing.assert_allclose(model.sparsify().fit(X + np.eye(k, 6)[y], y).coef_, weights, atol=1e-3)


def test_rounding_error_does_not_increase_the_rank():
    rng = np.random.RandomState(42)
    X, y, weights = rng.rand(100, 100), rng.rand(100), rng.uniform(0.01, 2, 100)
    shortest = np.linalg.lstsq(X[1:] - X[0], y[1:] - y[0])[0]  # every row is fitted exactly, whatever its weight
    assert_allclose(LinearRegression().fit(X, y, weights).coef_, shortest, atol=1e-9)
    assert LinearRegression().fit(rng.rand(2000, 3) @ rng.rand(3, 700), rng.rand(2000)).rank_ == 3


def test_alpha_is_the_inverse_of_c():
    X, y, _ = make_data()
    labels = y > np.median(y)
    ours = LogisticRegression(alpha=4, tol=1e-8).fit(X, labels)
    assert_allclose(ours.coef_, theirs.LogisticRegression(alpha=4, tol=1e-10).fit(X, labels).coef_, rtol=1e-5)
    assert_array_equal(ours.coef_, LogisticRegression(C=0.25, tol=1e-8).fit(X, labels).coef_)
    with pytest.raises(ValueError, match="not both"):
        LogisticRegression(alpha=4, C=2).fit(X, labels)
