import warnings

import numpy as np
import pytest
from scipy import stats
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

from sprylearn.mixture import GaussianMixture
from tests.oracles import EPOCH

KINDS = ["full", "tied", "diag", "spherical"]
each_kind = pytest.mark.parametrize("kind", KINDS)
unfinished = pytest.mark.filterwarnings("ignore:.*did not converge")


def groups(n=600, d=4, k=3, apart=2.5, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % k
    return rng.normal(0, apart, (k, d))[labels] + rng.standard_normal((n, d)) * rng.uniform(0.5, 1.5, (k, d))[labels]


def start(X, k, kind, scales=1.0):
    precisions = np.ones(X.shape[1]) / scales**2
    shaped = {"full": [np.diag(precisions)] * k, "tied": np.diag(precisions), "diag": [precisions] * k}
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k],
        "precisions_init": np.array(shaped.get(kind, [precisions[0]] * k)),
    }


@unfinished
@each_kind
@pytest.mark.parametrize(("d", "k"), [(1, 2), (4, 3), (23, 5)])
def test_follows_scikit_learn_from_the_same_start(kind, d, k):
    X = groups(d=d, k=k, apart=4 / d**0.5)
    params = start(X, k, kind) | {"reg_covar": 1e-3, "max_iter": 15}
    ours, theirs = GaussianMixture(**params).fit(X), mixture.GaussianMixture(**params).fit(X)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bounds_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-9, err_msg=name)
    for name in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), rtol=1e-7, atol=1e-9, err_msg=name)


@unfinished
@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_starts_are_those_of_scikit_learn(method):
    X = groups()
    params = {"n_components": 3, "init_params": method, "reg_covar": 1e-6, "random_state": 1, "max_iter": 3, "tol": 0}
    ours, theirs = GaussianMixture(**params).fit(X), mixture.GaussianMixture(**params).fit(X)
    np.testing.assert_allclose(ours.means_, theirs.means_, atol=1e-8)


@unfinished
@each_kind
def test_likelihood_never_falls(kind):
    model = GaussianMixture(4, covariance_type=kind, reg_covar=0, tol=0, max_iter=60, random_state=0).fit(groups())
    assert np.diff(model.lower_bounds_).min() > -1e-13


@pytest.mark.parametrize("kind", KINDS[:3])
def test_each_column_may_have_its_own_unit_and_origin(kind):
    X, scales = groups(), np.array([1e-9, 1, 1e30, 1e3])
    moved = X * scales + [0, EPOCH, 0, 0]
    plain, model = GaussianMixture(**start(X, 3, kind)).fit(X), GaussianMixture(**start(moved, 3, kind, scales))
    np.testing.assert_allclose(model.fit(moved).predict_proba(moved), plain.predict_proba(X), atol=1e-5)


@each_kind
def test_tight_groups_far_apart_keep_their_own_spread(kind):
    X = groups(apart=3000)
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    exact = GaussianMixture(3, covariance_type=kind, random_state=0, reg_covar=0).fit(X)
    np.testing.assert_allclose(model.covariances_, exact.covariances_, atol=0.01)


@unfinished
@each_kind
def test_a_start_far_from_the_rows_loses_no_digits(kind):
    X = groups(k=1)
    model = GaussianMixture(**start(X + 1e9, 1, kind), reg_covar=0, max_iter=1).fit(X)
    expected = GaussianMixture(covariance_type=kind, reg_covar=0).fit(X)
    np.testing.assert_allclose(model.covariances_, expected.covariances_, atol=1e-8)


@each_kind
@pytest.mark.parametrize("reg_covar", ["auto", 0, 1e-30])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_collapse_gives_no_nan(kind, reg_covar, dtype):
    X = (np.eye(3).repeat(20, axis=0) * 1e6 + 5).astype(dtype)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = GaussianMixture(5, covariance_type=kind, reg_covar=reg_covar, random_state=0).fit(X)
    assert ["collapsed" in str(warning.message) for warning in caught] == [True] * (reg_covar == 0)
    assert np.isfinite(model.score_samples(X + 1)).all()
    assert np.isfinite(model.sample(10)[0]).all()
    assert len(set(model.predict(X))) == 3
    np.testing.assert_allclose(np.sort(model.weights_)[2:], 1 / 3, rtol=1e-6)


@each_kind
def test_samples_follow_the_model(kind):
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(groups(d=2) @ [[1, 0.8], [0, 1]])
    rows, labels = model.sample(40_000)
    covariance = model.covariances_ if kind == "tied" else model.covariances_[1]
    np.testing.assert_allclose(np.bincount(labels) / 40_000, model.weights_, atol=0.01)
    np.testing.assert_allclose(rows[labels == 1].mean(axis=0), model.means_[1], atol=0.06)
    want = covariance if np.ndim(covariance) == 2 else np.eye(2) * covariance
    np.testing.assert_allclose(np.cov(rows[labels == 1].T), want, atol=0.05 * want.max())


def test_assigned_attributes_count_with_either_triangle():
    X = groups(d=2)
    model, covariance = GaussianMixture().fit(X), np.array([[2, 1], [1, 3.0]])
    model.score(X)
    model.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv(covariance))[None]
    np.testing.assert_allclose(model.score_samples(X), stats.multivariate_normal(model.means_[0], covariance).logpdf(X))


def test_criteria_take_weights_as_repeats():
    X, weights = groups(), np.arange(600) % 4
    model = GaussianMixture(3, random_state=0).fit(X)
    assert model.bic(X, weights) == pytest.approx(model.bic(X.repeat(weights, axis=0)))


def test_refusals():
    X = groups()
    with pytest.raises(ValueError, match="warm_start cannot change"):
        GaussianMixture(2, warm_start=True).fit(X).set_params(n_components=3).fit(X)
    with pytest.raises(MemoryError, match="covariance_type='diag'"):
        GaussianMixture(2).fit(np.zeros((2, 1_000_000)))
    with pytest.raises(ValueError, match="too far"):
        GaussianMixture().fit(X * 1e-100).score_samples(X * 1e100)
