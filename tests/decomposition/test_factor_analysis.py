import numpy as np
import pytest
from sklearn import decomposition

from sprylearn.decomposition import FactorAnalysis


def factors(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, 3)) @ rng.standard_normal((3, d)) + rng.normal(5, rng.uniform(0.5, 1, d), (n, d))


@pytest.mark.parametrize(("n", "d"), [(300, 10), (100, 60), (20, 70), (50, 300)])
@pytest.mark.parametrize("rotation", [None, "varimax", "quartimax"])
def test_follows_scikit_learn_from_the_same_start(n, d, rotation):
    X, params = factors(n, d), {"rotation": rotation, "noise_variance_init": np.ones(d), "svd_method": "lapack"}
    ours, theirs = FactorAnalysis(3, **params).fit(X), decomposition.FactorAnalysis(3, **params).fit(X)
    signs = np.sign((ours.components_ * theirs.components_).sum(axis=1))
    np.testing.assert_allclose(ours.loglike_, theirs.loglike_, rtol=1e-9)
    np.testing.assert_allclose(ours.noise_variance_, theirs.noise_variance_, rtol=1e-8)
    np.testing.assert_allclose(ours.components_ * signs[:, None], theirs.components_, atol=1e-8)
    np.testing.assert_allclose(ours.transform(X) * signs, theirs.transform(X), atol=1e-8)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-8)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-7)


@pytest.mark.parametrize(("n", "d"), [(400, 300), (330, 700)])
def test_many_columns_go_by_iteration_to_the_same_model(n, d):
    X, params = factors(n, d), {"noise_variance_init": np.ones(d), "svd_method": "lapack"}
    ours, theirs = FactorAnalysis(3, **params).fit(X), decomposition.FactorAnalysis(3, **params).fit(X)
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-4)


def test_likelihood_never_falls_and_ends_as_the_score():
    X = factors(300, 10)
    model = FactorAnalysis(2, tol=1e-5).fit(X)
    assert np.diff(model.loglike_).min() > 0
    assert model.loglike_[-1] == pytest.approx(300 * model.score(X))


@pytest.mark.parametrize("n", [300, 4])
def test_each_column_may_have_its_own_unit(n):
    X = factors(n, 10)
    scaled = X * np.logspace(-20, 25, 10)
    np.testing.assert_allclose(FactorAnalysis(2).fit_transform(scaled), FactorAnalysis(2).fit_transform(X), atol=1e-5)


def test_attributes_may_be_changed_in_place():
    X = factors(100, 8)
    model = FactorAnalysis(2)
    before = model.fit_transform(X)
    model.components_[0] *= -1
    np.testing.assert_allclose(model.transform(X), before * [-1, 1])
