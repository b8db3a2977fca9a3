import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import discriminant_analysis as theirs

from sprylearn import discriminant_analysis as ours

LINEAR, QUADRATIC = BOTH = "LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"


def make_groups(n=150, d=4):
    rng = np.random.default_rng(0)
    y = np.arange(n) % 4 % 3
    return (rng.standard_normal((n, d)) * (1 + y[:, None] / 2) + 2 * np.eye(3, d)[y]) @ (np.eye(d) + 0.3), y


@pytest.mark.parametrize(
    ("name", "params"),
    [
        (LINEAR, {"priors": [0.2, 0.3, 0.5]}),
        (LINEAR, {"solver": "eigen", "priors": [0.2, 0.3, 0.5], "shrinkage": 0.3}),
        (LINEAR, {"solver": "lsqr", "shrinkage": "auto"}),
        (QUADRATIC, {"reg_param": 0.2}),
        (QUADRATIC, {"solver": "eigen", "shrinkage": "auto"}),
    ],
)
def test_equals_scikit_learn(name, params):
    X, y = make_groups()
    assert_allclose(*(getattr(m, name)(**params).fit(X, y).predict_proba(X) for m in (ours, theirs)), atol=1e-11)


def test_projection_equals_scikit_learns_up_to_sign():
    X, y = make_groups()
    assert_allclose(*(np.abs(getattr(m, LINEAR)().fit(X, y).transform(X)) for m in (ours, theirs)), atol=1e-11)


@pytest.mark.parametrize("name", BOTH)
def test_redundant_columns_and_units_change_nothing(name):
    X, y = make_groups()
    A = np.column_stack([X * [1e-9, 1, 1e12, 1], X[:, 1] - X[:, 3], np.full(len(X), 0.1)])
    assert_allclose(*(getattr(ours, name)().fit(B, y).predict_proba(B) for B in (A, X)), atol=1e-10)


@pytest.mark.parametrize("name", BOTH)
def test_zero_variance_direction_separates(name):
    noise, y = np.random.default_rng(0).standard_normal(60), np.arange(60) % 2
    for X in (np.column_stack([noise, y]), np.column_stack([noise, noise + y / 10])):
        assert_array_equal(getattr(ours, name)().fit(X, y).predict(X), y)


@pytest.mark.parametrize("name", BOTH)
def test_batches_equal_one_fit(name):
    X, y = make_groups(60)
    model = getattr(ours, name)()
    for i in range(60):
        model.partial_fit(X[i : i + 1], y[i : i + 1], [0, 1, 2])
    assert_allclose(model.predict_proba(X), getattr(ours, name)().fit(X, y).predict_proba(X), atol=1e-11)


def test_wide_solver_equals_the_covariance_solver():
    X, y = make_groups(30, 90)
    wide, square = (getattr(ours, LINEAR)(store_covariance=store).fit(X, y).coef_ for store in (False, True))
    assert_allclose(wide, square, atol=1e-7 * np.abs(square).max())


def test_assigned_priors_change_quadratic_predictions():
    X, y = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) % 3
    model = ours.QuadraticDiscriminantAnalysis().fit(X, y)
    model.predict(X)
    model.priors_ = np.array([0.7, 0.2, 0.1])
    expected = ours.QuadraticDiscriminantAnalysis(priors=[0.7, 0.2, 0.1]).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-12)
