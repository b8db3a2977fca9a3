import itertools
import pickle
import signal
import time

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import sprylearn
from sprylearn.hmm import CategoricalHMM, GaussianHMM
from tests.oracles import EPOCH

pytestmark = pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:hmmlearn")
each_kind = pytest.mark.parametrize("kind", ["diag", "spherical", "tied", "full"])
STEPS = {"init_params": "", "n_iter": 6, "tol": -np.inf}


def with_chain(model, rng):
    k = model.n_components
    model.startprob_, model.transmat_ = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    return model


def categorical(cls=CategoricalHMM, k=3, seed=0, **params):
    rng = np.random.default_rng(seed)
    model = with_chain(cls(k, **params), rng)
    model.emissionprob_ = rng.dirichlet(np.ones(4), k)
    return model


def gaussian(kind, cls=GaussianHMM, k=3, seed=0, **params):
    rng = np.random.default_rng(seed)
    model = with_chain(cls(k, kind, **params), rng)
    full = np.array([np.cov(rng.standard_normal((2, 9))) for _ in range(k)])
    model.means_ = rng.normal(0, 2, (k, 2))
    model.covars_ = {"full": full, "tied": full[0], "diag": full.diagonal(0, 1, 2), "spherical": full[:, 0, 0]}[kind]
    return model


def log_emissions(model, X):
    if isinstance(model, CategoricalHMM):
        return np.log(model.emissionprob_[:, X[:, 0]].T)
    return np.array(
        [stats.multivariate_normal(*pair).logpdf(X) for pair in zip(model.means_, model.covars_, strict=True)]
    ).T


def enumerate_paths(model, X):
    """Every path, and its log-probability together with the observations."""
    paths = np.array(list(itertools.product(range(len(model.startprob_)), repeat=len(X))))
    with np.errstate(divide="ignore"):
        moves = np.log(model.startprob_[paths[:, 0]]) + np.log(model.transmat_[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
        return paths, moves + log_emissions(model, X)[np.arange(len(X)), paths].sum(axis=1)


def assert_equals_enumeration(model, X):
    paths, logs = enumerate_paths(model, X)
    total = special.logsumexp(logs)
    posteriors = [np.bincount(states, np.exp(logs - total), len(model.startprob_)) for states in paths.T]
    assert model.score(X) == pytest.approx(total, rel=1e-12)
    np.testing.assert_allclose(model.predict_proba(X), posteriors, atol=1e-11)
    for algorithm, want in (("viterbi", paths[logs.argmax()]), ("map", np.argmax(posteriors, axis=1))):
        log_probability, path = model.decode(X, algorithm=algorithm)
        np.testing.assert_array_equal(path, want)
        assert log_probability == pytest.approx(logs[(paths == want).all(axis=1)][0])


@pytest.mark.parametrize(("k", "n"), [(1, 3), (2, 1), (3, 6), (7, 4), (19, 3)])
def test_symbols_equal_enumeration(k, n):
    model = categorical(k=k)
    assert_equals_enumeration(model, model.sample(n, 0)[0])


@each_kind
def test_normals_equal_enumeration(kind):
    model = gaussian(kind)
    assert_equals_enumeration(model, model.sample(6, 0)[0])


def one_way(cls=GaussianHMM, **params):
    model = cls(3, **params)
    model.startprob_, model.transmat_ = np.array([1.0, 0, 0]), np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    model.means_, model.covars_ = np.array([[0.0], [50], [100]]), np.ones((3, 1))
    return model


BACK_AGAIN = np.array([[0.0], [50], [0], [1], [0], [51], [99]])


def test_a_state_that_underflows_may_still_be_the_way():
    assert_equals_enumeration(one_way(), BACK_AGAIN)
    assert_equals_enumeration(one_way(), BACK_AGAIN[::-1])


def test_doubtful_and_trusted_sequences_train_together():
    X, lengths = np.vstack([[[1], [48], [52], [101], [98]], BACK_AGAIN, [[-1], [49], [100]]]), [5, 7, 3]
    params = STEPS | {"n_iter": 2, "covars_prior": 0.01}
    ours, theirs = one_way(**params).fit(X, lengths), one_way(hmm.GaussianHMM, **params).fit(X, lengths)
    assert_same_fit(ours, theirs, X, lengths, "means_", "covars_")


def test_an_outlier_does_not_blur_what_follows():
    model = gaussian("diag")
    X = model.sample(200, 0)[0]
    near, far = X.copy(), X.copy()
    near[5], far[5] = 1e3, 1e15
    np.testing.assert_array_equal(model.predict(far), model.predict(near))
    np.testing.assert_allclose(model.predict_proba(far), model.predict_proba(near), atol=1e-9)


def assert_same_fit(ours, theirs, X, lengths, *names):
    for name in ("startprob_", "transmat_", *names):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-9, err_msg=name)
    np.testing.assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=1e-9)
    assert ours.decode(X, lengths)[0] == pytest.approx(theirs.decode(X, lengths)[0])  # the best paths may tie
    for name in ("score", "aic", "bic", "predict_proba"):
        got, want = (getattr(model, name)(X, lengths) for model in (ours, theirs))
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9, err_msg=name)


CHAIN_PRIORS = {"startprob_prior": 2.0, "transmat_prior": np.array([1.5, 2, 3])}


@each_kind
@pytest.mark.parametrize(
    "params",
    [
        {"covars_prior": 0},
        {"covars_prior": 0.01, "params": "tmc"},
        {"covars_prior": 0.01, "params": "sm"},
        {"covars_prior": 0.5, "covars_weight": 6, "means_prior": np.array([1, -1]), "means_weight": 3} | CHAIN_PRIORS,
    ],
)
def test_normals_follow_hmmlearn(kind, params):
    X, lengths = gaussian(kind, seed=1).sample(400, 0)[0], [100, 1, 299]
    ours, theirs = (gaussian(kind, cls, **STEPS, **params).fit(X, lengths) for cls in (GaussianHMM, hmm.GaussianHMM))
    assert_same_fit(ours, theirs, X, lengths, "means_", *["covars_"] * (kind != "spherical"))


@pytest.mark.parametrize(
    "params", [{}, {"params": "e"}, {"emissionprob_prior": 2.5} | CHAIN_PRIORS, {"init_params": "ste"}, {"k": 21}]
)
def test_symbols_follow_hmmlearn(params):
    X, lengths = categorical(seed=1).sample(400, 0)[0], [100, 1, 299]
    ours, theirs = (
        categorical(cls, **STEPS | params, random_state=3).fit(X, lengths)
        for cls in (CategoricalHMM, hmm.CategoricalHMM)
    )
    assert_same_fit(ours, theirs, X, lengths, "emissionprob_")


def test_covariances_alone_are_taken_about_the_fixed_means():
    model = gaussian("full", k=1, **STEPS, params="c").set_params(covars_prior=0)
    X = gaussian("full", seed=1).sample(50, 0)[0]
    np.testing.assert_allclose(model.fit(X).covars_[0], (X - model.means_).T @ (X - model.means_) / 50)


@each_kind
def test_likelihood_never_falls(kind):
    X = gaussian(kind).sample(500, 0)[0]
    model = GaussianHMM(4, kind, covars_prior=0, n_iter=40, tol=-np.inf, random_state=0).fit(X, [250, 250])
    assert np.diff(model.monitor_.history).min() > -1e-9


def test_a_million_steps():
    model = categorical()
    X, states = model.sample(1_000_000, 0)
    total, posteriors = model.score_samples(X)
    assert total / 1e6 == pytest.approx(model.score(X[:50_000]) / 50_000, rel=0.01)
    assert np.abs(posteriors.sum(axis=1) - 1).max() < 1e-9
    assert -np.inf < model.decode(X)[0] < total
    np.testing.assert_allclose(np.bincount(states) / 1e6, model.get_stationary_distribution(), atol=0.005)
    np.testing.assert_allclose(np.bincount(X[states == 1, 0]) / (states == 1).sum(), model.emissionprob_[1], atol=0.01)


def test_recovers_a_model_in_any_units():
    truth = gaussian("diag")
    truth.means_ = truth.means_ * 4
    X, states = truth.sample(3000, 0)
    for moved in (X, X * 1e-9, X + EPOCH):
        model = GaussianHMM(3, n_iter=50, random_state=0).fit(moved)
        assert model.monitor_.converged
        assert pd.crosstab(states, model.predict(moved)).max().sum() > 2950


@each_kind
def test_collapse_and_unreached_states_give_no_nan(kind):
    X = np.eye(2).repeat(10, axis=0)
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        model = GaussianHMM(3, kind, covars_prior=0, n_iter=40, tol=-np.inf, random_state=0).fit(X)
    assert np.isfinite(model.score(X))
    model = gaussian(kind, **STEPS)
    model.means_[2] = 1e6
    row = model.transmat_[2].copy()
    assert np.isfinite(model.fit(gaussian(kind).sample(50, 0)[0]).covars_).all()
    np.testing.assert_array_equal(model.transmat_[2], row)


@each_kind
def test_preset_models_copy_save_and_pickle(kind, tmp_path):
    model, copy = gaussian(kind), gaussian(kind, seed=1)
    X = model.sample(20, 0)[0]
    for name in ("startprob_", "transmat_", "means_", "covars_"):
        setattr(copy, name, getattr(model, name).tolist())
    sprylearn.save(copy, tmp_path / "model")
    for other in (copy, sprylearn.load(tmp_path / "model"), pickle.loads(pickle.dumps(copy))):
        assert other.score(X) == model.score(X)


def test_stationary_distribution_of_periodic_and_absorbing_chains():
    model = one_way()
    np.testing.assert_allclose(model.get_stationary_distribution(), [0, 0, 1], atol=1e-12)
    model.transmat_ = np.roll(np.eye(3), 1, axis=1)
    np.testing.assert_allclose(model.get_stationary_distribution(), 1 / 3)
    assert model.sample(4, currstate=2)[1].tolist() == [2, 0, 1, 2]


def test_an_unfinished_fit_warns():
    with pytest.warns(ConvergenceWarning, match="n_iter=2"):
        assert not CategoricalHMM(2, n_iter=2, tol=0).fit(categorical().sample(99, 0)[0]).monitor_.converged


def test_an_impossible_sequence():
    model = categorical()
    model.emissionprob_ = np.tile([0.5, 0.5, 0, 0], (3, 1))
    X = [[0], [1], [0], [3]]
    assert model.score(X, [2, 2]) == -np.inf
    for method in (model.predict, model.predict_proba, model.set_params(init_params="").fit):
        with pytest.raises(ValueError, match="rows 2 to 3 has probability 0"):
            method(X, [2, 2])


@pytest.mark.parametrize(
    ("X", "lengths", "cause"),
    [
        ([[0], [1]], [1, 2], "sum to 3"),
        ([[0], [1]], [3, -1], "lengths must list"),
        ([[0], [1.5]], None, "row 1 of X holds 1.5"),
        ([[0], [-1]], None, "non-negative"),
        ([[0], [4]], None, "symbol 4"),
        ([[0, 1]], None, "expecting 1 features"),
    ],
)
def test_bad_sequences_are_refused(X, lengths, cause):
    with pytest.raises(ValueError, match=cause):
        categorical().score(X, lengths)


def test_bad_attributes_are_refused():
    model = gaussian("full")
    with pytest.raises(ValueError, match="positive-definite"):
        model.covars_ = -model.covars_
    model.transmat_[0, 0] += 0.1
    with pytest.raises(ValueError, match=r"transmat_.*sum to 1"):
        model.sample()
    del model.transmat_
    with pytest.raises(NotFittedError, match="assign transmat_"):
        model.sample()
    with pytest.raises(MemoryError, match="without gaps"):
        CategoricalHMM().fit([[0], [10**14]])


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_ctrl_c_gets_into_one_long_sequence():
    model, previous_log_likelihood = categorical(k=1500), signal.signal(signal.SIGALRM, signal.default_int_handler)
    X, start = np.zeros((20_000, 1)), time.thread_time()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            model.predict_proba(X)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_log_likelihood)
    assert time.thread_time() - start < 1.3
