import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture as sklearn_mixture
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import adjusted_rand_score

from sprylearn.hmm import GaussianHMM
from sprylearn.mixture import GaussianMixture


def get_variances(model):
    return (model.covars_ if isinstance(model, GaussianHMM) else model.covariances_).ravel()


@pytest.mark.parametrize("model_class", [GaussianMixture, GaussianHMM])
@pytest.mark.parametrize("sentinel", [-9999, 1e12, 1e30])
@pytest.mark.parametrize("row_count", [600, 5000])
def test_sentinels_do_not_widen_other_components(model_class, sentinel, row_count):
    states = np.arange(row_count) // 50 % 2
    X = np.random.default_rng(0).normal(3.0 * states, 0.3)[:, None]
    X[100:105] = sentinel
    model = model_class(3, covariance_type="full", random_state=0).fit(X)
    assert_allclose(np.sort(get_variances(model))[1:], 0.09, rtol=0.2)


@pytest.mark.parametrize("model_class", [GaussianMixture, GaussianHMM])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("noise_unit", [8, 1e6])
@pytest.mark.parametrize("row_count", [400, 2000])
def test_noise_in_large_units_does_not_decide_the_start(model_class, covariance_type, noise_unit, row_count):
    rng = np.random.default_rng(3)
    y = np.arange(row_count) % 2
    X = np.column_stack([rng.normal(7.0 * y), noise_unit * rng.normal(size=(row_count, 2))])
    model = model_class(2, covariance_type=covariance_type, random_state=0).fit(X)
    assert adjusted_rand_score(y, model.predict(X)) > 0.97


def test_a_sound_kmeans_start_is_kept():
    X = load_iris().data
    expected = GaussianMixture(3, init_params="kmeans", random_state=0).fit(X)
    assert_array_equal(GaussianMixture(3, random_state=0).fit(X).means_, expected.means_)


def test_an_indicator_column_does_not_decide_the_start():
    rng = np.random.default_rng(0)
    y = np.arange(500) % 2
    X = np.column_stack([rng.normal(6.0 * y), rng.integers(2, size=500)])
    assert adjusted_rand_score(y, GaussianMixture(2, random_state=0).fit_predict(X)) > 0.95


def test_held_out_likelihood_of_digits_reaches_sklearn():
    X = load_digits().data
    parameters = {"n_components": 10, "covariance_type": "diag", "means_init": X[:10], "random_state": 0}
    expected = sklearn_mixture.GaussianMixture(**parameters).fit(X[:600]).score(X[600:])
    assert GaussianMixture(**parameters).fit(X[:600]).score(X[600:]) > expected


@pytest.mark.parametrize("row_count", [100, 5000])
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_floor_of_a_rare_indicator_follows_its_step(row_count, unit):
    X = unit * (np.arange(row_count) == 1)[:, None]
    assert_allclose(GaussianMixture(2, random_state=0).fit(X).covariances_, 1e-6 * unit**2)
    assert_allclose(GaussianMixture(2, reg_covar="variance", random_state=0).fit(X).covariances_, 1e-10 * X.var())


def test_default_hmm_fit_converges():
    X = np.random.default_rng(2).normal(0, 1 + 1.5 * (np.arange(2000) // 40 % 2))[:, None]
    model = GaussianHMM(2, random_state=0).fit(X)
    assert model.monitor_.converged
    assert_allclose(np.sort(get_variances(model)), [1, 6.25], rtol=0.15)
