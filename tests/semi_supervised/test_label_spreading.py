import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import semi_supervised
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics.pairwise import rbf_kernel

from sprylearn.semi_supervised import CoTrainingClassifier, LabelSpreading

X, TRUTH = make_blobs(400, 4, centers=3, cluster_std=4, random_state=0)
HIDDEN = np.arange(400) >= 60
Y = np.where(HIDDEN, -1, TRUTH)
MODELS = [LabelSpreading, lambda **params: CoTrainingClassifier(cv=2, random_state=0, **params)]


def lopsided(A, B):
    return rbf_kernel(A, B, gamma=0.1) * (1 + (A[:, :1] > 0))


@pytest.mark.parametrize(
    "params",
    [
        {"kernel": "knn"},
        {"kernel": "knn", "n_neighbors": 12, "alpha": 0.9},
        {"kernel": "rbf", "gamma": 0.2},
        {"kernel": lopsided},
        {"kernel": lambda A, B: sparse.csr_matrix(lopsided(A, B))},
    ],
)
def test_equals_scikit_learn_at_convergence(params):
    ours = LabelSpreading(tol=1e-13, max_iter=2000, **params).fit(X, Y)
    theirs = semi_supervised.LabelSpreading(tol=1e-15, max_iter=5000, **params).fit(X, Y)
    np.testing.assert_allclose(ours.label_distributions_, theirs.label_distributions_, atol=1e-7)
    np.testing.assert_allclose(ours.predict_proba(X + 0.5), theirs.predict_proba(X + 0.5), atol=1e-7)
    quick = LabelSpreading(max_iter=200, **params).fit(X, Y)
    np.testing.assert_allclose(quick.label_distributions_, ours.label_distributions_, atol=5e-3)


def test_one_label_for_each_moon_is_enough():
    X, truth = make_moons(3000, noise=0.05, random_state=0)
    y = np.full(len(X), -1)
    y[[truth.argmin(), truth.argmax()]] = 0, 1
    assert (LabelSpreading().fit(X, y).transduction_ == truth).all()


def test_labels_travel_beyond_the_range_of_floats():
    """Scores fade tenfold with each of the 1,000 hops."""
    y = np.r_[0, np.full(2000, -1), 1]
    model = LabelSpreading(n_neighbors=3, max_iter=100).fit(np.arange(2002)[:, None], y)
    assert model.reached_.all()
    assert model.transduction_.tolist() == [0] * 1001 + [1] * 1001


@pytest.mark.parametrize("params", [{"n_neighbors": 2}, {"n_neighbors": 1}, {"kernel": "rbf"}])
def test_an_island_takes_the_nearest_label(params):
    model = LabelSpreading(**params).fit([[0], [0.1], [50], [50.1], [70], [70.1]], [0, 0, 1, 1, -1, -1])
    assert model.reached_.tolist() == [True] * 4 + [False] * 2
    assert model.transduction_.tolist() == [0, 0, 1, 1, 1, 1]
    assert model.predict_proba([[-1e4], [1e4]]).tolist() == [[1, 0], [0, 1]]


def test_an_island_under_a_callable_kernel_warns():
    with pytest.warns(UserWarning, match="links 1 rows to no label"):
        model = LabelSpreading(lambda A, B: A == B.T).fit([[0], [1], [2], [3]], [0, 1, 1, -1])
    np.testing.assert_allclose(model.label_distributions_[3], [1 / 3, 2 / 3])


def test_the_order_of_rows_does_not_matter():
    got, want = (LabelSpreading().fit(X[::step], Y[::step]).label_distributions_[::step] for step in (1, -1))
    np.testing.assert_allclose(got, want, rtol=1e-12)


def test_gamma_without_its_kernel_warns():
    with pytest.warns(UserWarning, match="kernel='rbf'"):
        LabelSpreading(gamma=0.25).fit(X, Y)


@pytest.mark.parametrize("kernel", [lambda A, B: -lopsided(A, B), lambda A, B: lopsided(A, B)[1:]])
def test_bad_affinities_are_refused(kernel):
    with pytest.raises(ValueError, match="non-negative affinities of shape"):
        LabelSpreading(kernel).fit(X, Y)


NUMBERS = [None if hidden else int(label) for label, hidden in zip(TRUTH, HIDDEN, strict=True)]
WORDS = [None if label is None else "abc"[label] for label in NUMBERS]
MARKED = {
    "None": (NUMBERS, [0, 1, 2]),
    "NaN": (np.array(NUMBERS, float), [0, 1, 2]),
    "nullable": (pd.Series(NUMBERS, dtype="Int64"), [0, 1, 2]),
    "polars numbers": (pl.Series(NUMBERS), [0, 1, 2]),
    "words": (WORDS, "abc"),
    "words and NaN": ([word or np.nan for word in WORDS], "abc"),
    "words and -1": ([word or -1 for word in WORDS], "abc"),
    "-1 as text": (np.array([word or -1 for word in WORDS]), "abc"),
    "categories": (pd.Series(WORDS, dtype="category"), "abc"),
    "pandas words": (pd.Series(WORDS, dtype="string"), "abc"),
    "polars words": (pl.Series(WORDS), "abc"),
}


@pytest.mark.parametrize("new", MODELS)
@pytest.mark.parametrize("mark", MARKED)
def test_any_mark_gives_the_same_model(new, mark):
    y, classes = MARKED[mark]
    assert new().fit(X, y).transduction_.tolist() == [classes[code] for code in new().fit(X, Y).transduction_]


@pytest.mark.parametrize("new", MODELS)
def test_minus_one_as_a_class(new):
    signs, three = np.where(TRUTH > 0, 1, -1), np.where(HIDDEN, np.nan, TRUTH - 1)
    assert new().fit(X, signs).classes_.tolist() == [-1, 1]
    assert new().fit(X, np.where(HIDDEN, np.nan, signs)).classes_.tolist() == [-1, 1]
    assert new(minus_one="class").fit(X, three).classes_.tolist() == [-1, 0, 1]
    assert new(minus_one="unlabelled").fit(X, three).classes_.tolist() == [0, 1]
    with pytest.raises(ValueError, match="Set minus_one"):
        new().fit(X, three)


@pytest.mark.parametrize("new", MODELS)
@pytest.mark.parametrize("mark", [-1, None])
def test_some_label_is_needed(new, mark):
    with pytest.raises(ValueError, match="No row of y has a label"):
        new().fit(X, [mark] * len(X))


@pytest.mark.parametrize("spacing", [0, 30])
def test_labelled_outlier_reaches_its_cluster(spacing):
    """No row has either labelled row as a neighbor. With `spacing=0`, the two clusters are connected."""
    positions = np.r_[-20, np.arange(80.0) + spacing * (np.arange(80) >= 40), 120 + spacing][:, None]
    labels = np.r_[0, np.full(80, -1), 1]
    model = LabelSpreading(max_iter=200).fit(positions, labels)
    assert model.reached_.all()
    assert model.transduction_[:35].tolist() == [0] * 35
    assert model.transduction_[-35:].tolist() == [1] * 35


def test_labelled_outlier_reaches_its_cluster_although_its_class_has_another():
    positions = np.r_[-20, np.arange(40.0), 70 + np.arange(40.0), 200 + np.arange(40.0)][:, None]
    labels = np.full(121, -1)
    labels[[0, 60, 100]] = 0, 1, 0
    model = LabelSpreading(max_iter=200).fit(positions, labels)
    assert model.transduction_.tolist() == [0] * 41 + [1] * 40 + [0] * 40
