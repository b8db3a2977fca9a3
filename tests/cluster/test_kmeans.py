import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster as reference
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score

from sprylearn.cluster import KMeans
from tests.oracles import EPOCH, awkward, squared_distances, true_distances


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("seed", range(3))
def test_same_seed_gives_scikit_learns_clusters(init, seed):
    X, weights = awkward("normal", 900, 7), np.random.default_rng(0).random(900)
    ours, theirs = (
        cls(9, init=init, n_init=2, random_state=seed).fit(X, sample_weight=weights)
        for cls in (KMeans, reference.KMeans)
    )
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X))
    assert ours.score(X[:99]) == pytest.approx(theirs.score(X[:99]))


@pytest.mark.parametrize("layout", ["tight", "far", "grid", "outliers", "huge"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_labels_and_inertia_belong_to_the_reported_centers(layout, dtype):
    X = awkward(layout, 3000, 5, dtype=dtype)
    model = KMeans(40, random_state=0).fit(X)
    squares = squared_distances(X, model.cluster_centers_)
    assert model.cluster_centers_.dtype == dtype
    np.testing.assert_array_equal(model.labels_, squares.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == pytest.approx(squares.min(axis=1).sum(), rel=1e-12)


def test_values_whose_squares_underflow_are_rescaled():
    X = awkward("normal", 300, 3)
    expected, tiny = KMeans(4, random_state=0).fit(X), KMeans(4, random_state=0).fit(X * 2.0**-700)
    np.testing.assert_array_equal(tiny.cluster_centers_, expected.cluster_centers_ * 2.0**-700)
    np.testing.assert_array_equal(tiny.predict(X * 2.0**-700), expected.labels_)


def test_values_whose_squares_overflow_are_refused():
    with pytest.raises(ValueError, match=r"row 0, column 1.*Rescale"):
        KMeans(1).fit([[0, 1e200]])


def test_empty_clusters_take_far_rows_whether_weighted_or_repeated():
    X, counts = np.array([[0.0], [1], [2], [10], [30], [31]]), np.array([1, 2, 1, 3, 2, 2])
    model = KMeans(4, init=[[1], [100], [200], [300]])
    weighted = model.fit(X, sample_weight=counts).cluster_centers_
    assert len(set(model.labels_)) == 4
    np.testing.assert_array_equal(model.fit(X.repeat(counts, axis=0)).cluster_centers_, weighted)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fewer_distinct_rows_than_clusters(metric, dtype):
    X = np.repeat([[0.1, 1.0], [4.3, 4.0], [9.7, 2.0]], 7, axis=0).astype(dtype)
    with pytest.warns(ConvergenceWarning, match="n_clusters=5 gave only 3 distinct"):
        model = KMeans(5, metric=metric, random_state=0).fit(X)
    assert model.n_iter_ < 5
    assert model.inertia_ < 1e-12


def test_relocation_finds_fifty_separate_clusters():
    success_counts = {False: 0, True: 0}
    for seed in range(20):
        X, truth = make_blobs(2500, 12, centers=50, center_box=(-7, 7), random_state=seed)
        for relocate in success_counts:
            labels = KMeans(50, relocate=relocate, random_state=seed).fit_predict(X)
            success_counts[relocate] += adjusted_rand_score(truth, labels) > 0.995
    assert success_counts[False] < 10
    assert success_counts[True] >= 19


def test_relocation_lowers_the_inertia():
    X = load_digits().data
    default, relocated = (KMeans(30, relocate=flag, random_state=0).fit(X).inertia_ for flag in (False, True))
    assert relocated < default


def test_sparse_rows_with_a_timestamp_column():
    X = np.hstack([awkward("sparse", 400, 60), np.round(awkward("normal", 400, 1) * 64) / 16])
    expected = KMeans(5, init=X[:5] + 0.01).fit(X)
    X[:, -1] += EPOCH
    actual = KMeans(5, init=X[:5] + 0.01).fit(sparse.csr_array(X))
    np.testing.assert_array_equal(actual.labels_, expected.labels_)
    assert actual.inertia_ == pytest.approx(expected.inertia_, rel=1e-9)


def test_cosine_clusters_texts_and_tolerates_empty_ones():
    rng = np.random.default_rng(0)
    topics = np.arange(90) % 3
    texts = [" ".join(f"w{40 * topic + word}" for word in rng.integers(0, 40, 12)) for topic in topics]
    X = TfidfVectorizer().fit_transform([*texts, ""])
    model = KMeans(3, metric="cosine", n_init=5, random_state=0).fit(X)
    assert adjusted_rand_score(topics, model.labels_[:-1]) == 1
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    expected = true_distances(X.toarray(), model.cluster_centers_, "cosine").astype(float)
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-12)
    assert model.inertia_ == pytest.approx(expected.min(axis=1).sum()) == -model.score(X)


def test_cosine_ignores_the_length_of_rows():
    X = awkward("normal", 500, 6)
    lengths = 2.0 ** np.random.default_rng(0).integers(-30, 30, (500, 1))
    expected, actual = (KMeans(6, metric="cosine", random_state=0).fit(rows).labels_ for rows in (X, X * lengths))
    np.testing.assert_array_equal(actual, expected)


def test_centers_that_a_user_reorders_are_used():
    X = awkward("normal", 100, 2)
    model = KMeans(3, random_state=0).fit(X)
    model.cluster_centers_ = model.cluster_centers_[::-1]
    np.testing.assert_array_equal(model.predict(X), 2 - model.labels_)


def test_more_clusters_than_rows():
    with pytest.raises(ValueError, match="n_clusters=3 needs at least that many rows; got n_samples=2"):
        KMeans(3).fit([[0], [1]])
