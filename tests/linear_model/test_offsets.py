import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import r2_score

from sprylearn.discriminant_analysis import LinearDiscriminantAnalysis
from sprylearn.linear_model import LinearRegression, LogisticRegression, Ridge


def make_float32_regression(shape=(300, 4)):
    rng = np.random.default_rng(7)
    X = rng.normal(size=shape).astype(np.float32)
    return X, X[:, 1].astype(float) + rng.normal(size=len(X))


@pytest.mark.parametrize("model_class", [LinearRegression, Ridge])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("shape", [(300, 4), (20, 300)])
@pytest.mark.parametrize(("unit", "origin"), [(1, 3e8), (1e-60, 0), (1e60, 0)])
def test_float32_features_do_not_round_the_target(model_class, method, shape, unit, origin):
    X, y = make_float32_regression(shape)
    model = getattr(model_class(), method)(X, unit * y + origin)
    expected = model_class().fit(X.astype(float), y).predict(X)
    assert_allclose((model.predict(X) - origin) / unit, expected, atol=1e-4)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_ordinary_float32_stays_float32_and_is_scored_in_float64(container):
    X, y = make_float32_regression()
    model = Ridge().fit(container(X), y)
    assert model.coef_.dtype == model.predict(X).dtype == np.float32
    assert model.score(X, y + 1e9) == r2_score(y + 1e9, model.predict(X).astype(float))


@pytest.mark.parametrize("model_class", [LogisticRegression, LinearDiscriminantAnalysis])
def test_a_float32_intercept_does_not_round_the_log_odds(model_class):
    X, y = make_float32_regression()
    X += 4e6
    expected = model_class().fit(X.astype(float), y > 0).predict_proba(X)
    assert_allclose(model_class().fit(X, y > 0).predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0.3, 1])
@pytest.mark.parametrize("offset", [30, 3000])
def test_l1_penalty_reaches_its_optimum_without_an_intercept(class_count, l1_ratio, offset):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(250, 10))
    y = (X[:, :class_count] + rng.gumbel(size=(250, class_count))).argmax(axis=1)
    X += offset * rng.uniform(0.2, 1, 10)
    model = LogisticRegression(C=10, l1_ratio=l1_ratio, fit_intercept=False, tol=1e-7).fit(X, y)
    residuals = (model.predict_proba(X) - np.eye(class_count)[y])[:, -len(model.coef_) :]
    gradient = 10 * residuals.T @ X + (1 - l1_ratio) * model.coef_
    is_active = model.coef_ != 0
    assert model.n_iter_[0] < 30
    assert_allclose(gradient[is_active], -l1_ratio * np.sign(model.coef_[is_active]), atol=1e-3)
    assert (np.abs(gradient) <= l1_ratio + 1e-3).all()
