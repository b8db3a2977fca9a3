import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn import naive_bayes as theirs

from sprylearn import naive_bayes as ours
from sprylearn.naive_bayes import CategoricalNB, GaussianNB, NaiveBayes

SHARED = ["GaussianNB", "MultinomialNB", "BernoulliNB", "CategoricalNB"]


def make_counts(n=200):
    rng = np.random.default_rng(0)
    y = np.arange(n) % 3
    return rng.poisson(0.5 + np.eye(3, 6)[y]).astype(float), y, rng.random(n)


@pytest.mark.parametrize("name", SHARED)
def test_equals_scikit_learn(name):
    X, y, weights = make_counts()
    actual, expected = (getattr(m, name)().fit(X, y, weights).predict_joint_log_proba(X) for m in (ours, theirs))
    assert_allclose(actual, expected, rtol=1e-7)


@pytest.mark.parametrize("name", [*SHARED, "NaiveBayes"])
def test_batches_equal_one_fit(name):
    X, y, weights = make_counts(40)
    X[::7, 2], model = np.nan, getattr(ours, name)()
    for i in range(40):
        model.partial_fit(X[i : i + 1], y[i : i + 1], [0, 1, 2], weights[i : i + 1])
    assert_allclose(model.predict_proba(X), getattr(ours, name)().fit(X, y, weights).predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("name", ["GaussianNB", "BernoulliNB", "CategoricalNB", "NaiveBayes"])
def test_missing_value_is_marginalized(name):
    X, y, _ = make_counts()
    holed = np.where(np.arange(6) == 0, np.nan, X)
    expected = getattr(ours, name)().fit(X[:, 1:], y).predict_proba(X[:, 1:])
    assert_allclose(getattr(ours, name)().fit(X, y).predict_proba(holed), expected)
    assert_allclose(getattr(ours, name)().fit(holed, y).predict_proba(X), expected)


@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB"])
def test_sparse_rows_with_missing_values(name):
    X, y, _ = make_counts()
    X[::5, 1] = np.nan
    actual, expected = (getattr(ours, name)().fit(A, y).predict_proba(A) for A in (sparse.csr_array(X), X))
    assert_allclose(actual, expected)


def test_unseen_and_impossible_categories():
    model = CategoricalNB(alpha=0).fit([[0, 0], [1, 1]], [0, 1])
    assert_allclose(model.predict_proba([[0, 9], [0, 1]]), [[1, 0], [0.5, 0.5]], atol=1e-12)
    with pytest.raises(ValueError, match="not category codes"):
        model.predict([[0.5, 1]])


def test_each_column_has_its_own_unit():
    X, y, _ = make_counts()
    scaled = np.column_stack([X * 10.0 ** np.arange(-9, 21, 5), np.full(200, 0.1)])
    assert_allclose(GaussianNB().fit(scaled, y).predict_proba(scaled), GaussianNB().fit(X, y).predict_proba(X))


def test_mixed_table_matches_closed_form_and_batches():
    table = pd.DataFrame({"job": ["b", "b", "c", None, "a", "c"], "age": [1.0, 3, np.nan, 4, 6, 8]})
    y = [0, 0, 0, 1, 1, 1]
    batched = NaiveBayes(var_smoothing=0).partial_fit(table[:2], y[:2], [0, 1]).partial_fit(table[2:], y[2:])
    densities = 0.5 * stats.norm.pdf(3, [2, 6], [1, np.sqrt(8 / 3)])
    for model in (NaiveBayes(var_smoothing=0).fit(table, y), batched):
        with pytest.warns(UserWarning, match="'new'"):
            joint = np.exp(model.predict_joint_log_proba(pd.DataFrame({"job": ["b", "new"], "age": [3.0, 3]})))
        assert_allclose(joint, [densities * [3 / 6, 1 / 5], densities])
        assert_allclose(pd.DataFrame(model.summary())["y=0"], [0.5, 1 / 6, 3 / 6, 2 / 6, 2, 1])


@pytest.mark.parametrize("kernel", ["normal", "box", "triangle", "epanechnikov"])
def test_kernel_density_follows_the_exact_sum(kernel):
    values = np.random.default_rng(0).standard_cauchy(3000)
    model = NaiveBayes("kernel", kernel=kernel).fit(values[:, None], np.zeros(3000))
    width = stats.median_abs_deviation(values) / 0.6745 * (4 / 9000) ** 0.2
    z = np.abs(values[:300, None] - values) / width
    shapes = {
        "normal": stats.norm.pdf(z),
        "box": (z < 3**0.5) / 12**0.5,
        "triangle": np.maximum(6**0.5 - z, 0) / 6,
        "epanechnikov": np.maximum(5 - z * z, 0) * 0.15 / 5**0.5,
    }
    errors = np.abs(model.predict_joint_log_proba(values[:300, None])[:, 0] - np.log(shapes[kernel].mean(1) / width))
    assert errors.max() < 0.003 if kernel == "normal" else np.median(errors) < 0.01


def test_beyond_all_data_the_nearer_class_wins():
    model = NaiveBayes("kernel", bandwidth=1).fit([[0], [1], [50], [51]], [0, 0, 1, 1])
    assert model.predict([[-1e6], [24], [27], [1e6]]).tolist() == [0, 0, 1, 1]
