import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import naive_bayes as sklearn_naive_bayes
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

from sprylearn.naive_bayes import GaussianNB, NaiveBayes

KERNEL_FUNCTIONS = {
    "box": lambda z: (np.abs(z) <= 3**0.5) / 12**0.5,
    "triangle": lambda z: np.maximum(6**0.5 - np.abs(z), 0) / 6,
    "epanechnikov": lambda z: np.maximum(5 - z * z, 0) * 0.75 / 5**1.5,
}


def make_rare_indicators(row_count):
    rng = np.random.default_rng(3)
    y = rng.random(row_count) < 0.2
    return np.column_stack([rng.normal(3.0 * y), rng.random((row_count, 30)) < 0.01]), y


@pytest.mark.parametrize("model_class", [GaussianNB, NaiveBayes])
def test_digits_accuracy_reaches_sklearn_in_any_units(model_class):
    X, y = load_digits(return_X_y=True)
    expected = sklearn_naive_bayes.GaussianNB().fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    model = model_class().fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) >= expected
    rescaled = X * np.geomspace(1e-6, 1e6, 64)
    actual = model_class().fit(rescaled[::2], y[::2]).predict_proba(rescaled)
    assert_allclose(actual, model.predict_proba(X), atol=1e-8)


def test_rare_indicators_do_not_outweigh_the_signal():
    X, y = make_rare_indicators(3000)
    assert GaussianNB().fit(X[:250], y[:250]).score(X[250:], y[250:]) > 0.83


@pytest.mark.parametrize("weight", [1, 1e-3])
def test_rare_counts_do_not_favor_a_small_class(weight):
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.05
    X = np.column_stack([rng.normal(3.0 * y), rng.integers(1, 6, (3000, 30)) * (rng.random((3000, 30)) < 0.01)])
    model = GaussianNB().fit(X[:500], y[:500], sample_weight=np.full(500, weight))
    assert model.score(X[500:], y[500:]) > 0.9
    assert_allclose(model.var_, GaussianNB().fit(X[:500], y[:500]).var_)


@pytest.mark.parametrize("weight", [1, 1e-3])
def test_a_point_mass_at_the_minimum_of_a_skewed_column_is_evidence(weight):
    y = np.arange(2000) % 2
    X = (y * np.random.default_rng(0).lognormal(0, 1.5, 2000))[:, None]
    assert GaussianNB().fit(X, y, sample_weight=np.full(2000, weight)).score(X, y) > 0.97


def test_point_mass_remains_evidence():
    y = np.arange(2000) % 2
    X = (y * np.random.default_rng(0).normal(size=2000))[:, None]
    assert GaussianNB().fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize("model_class", [GaussianNB, NaiveBayes])
def test_batches_give_the_variances_of_one_fit(model_class):
    X, y = make_rare_indicators(200)
    X = 7 * X + 0.1
    model = model_class()
    for rows in np.array_split(np.argsort(y), 40):
        model.partial_fit(X[rows], y[rows], classes=[False, True])
    assert_allclose(model.var_, model_class().fit(X, y).var_)


def test_numeric_smoothing_is_that_of_sklearn_unless_relative():
    X, y = make_rare_indicators(2000)
    expected = sklearn_naive_bayes.GaussianNB(var_smoothing=0.01).fit(X, y)
    assert_allclose(GaussianNB(var_smoothing=0.01).fit(X, y).var_, expected.var_)
    assert_allclose(GaussianNB(var_smoothing=0.01, relative_smoothing=True).fit(X, y).epsilon_, 0.01 * X.var(axis=0))


@pytest.mark.parametrize("kernel", KERNEL_FUNCTIONS)
@pytest.mark.parametrize("origin", [0, 1e6])
def test_compact_kernels_equal_the_direct_sum(kernel, origin):
    rng = np.random.default_rng(1)
    values = origin + np.append(rng.standard_t(2, 299).round(2), -1e9)
    y, weights, queries = np.arange(300) % 3, rng.random(300), origin + rng.uniform(-8, 8, 500)
    model = NaiveBayes("kernel", kernel=kernel, bandwidth=0.2).fit(values[:, None], y, weights)
    expected = KERNEL_FUNCTIONS[kernel]((queries[:, None] - values) / 0.2) @ (weights[:, None] * np.eye(3)[y])
    actual = np.exp(model.predict_joint_log_proba(queries[:, None]))
    assert_allclose(actual, expected / 0.2 / weights.sum(), atol=1e-8)


@pytest.mark.parametrize("weight", [0.5, 1e-9])
def test_small_equal_weights_keep_the_bandwidth(weight):
    X, y = np.random.default_rng(0).exponential(size=(90, 2)), np.arange(90) % 2
    actual = NaiveBayes("kernel").fit(X, y, np.full(90, weight)).predict_proba(X)
    assert_allclose(actual, NaiveBayes("kernel").fit(X, y).predict_proba(X), atol=0.02)


@pytest.mark.parametrize("name_count", [60, 200, 600])
@pytest.mark.parametrize("threshold", [0, 1.8])
def test_random_names_do_not_change_probabilities(name_count, threshold):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=600), "name": [f"n{index % name_count}" for index in range(600)]})
    y = table.x + rng.normal(size=600) > threshold
    expected = NaiveBayes().fit(table[["x"]], y).predict_proba(table[["x"]])
    assert_allclose(NaiveBayes().fit(table, y).predict_proba(table), expected)
    assert not np.allclose(NaiveBayes(ignore_identifiers=False).fit(table, y).predict_proba(table), expected)


def test_informative_rare_categories_are_kept():
    table, y = pd.DataFrame({"code": [f"c{index % 100}" for index in range(500)]}), np.arange(500) % 2
    assert log_loss(y, NaiveBayes().fit(table, y).predict_proba(table)) < 0.2
