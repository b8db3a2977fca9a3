import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics as reference

from sprylearn.metrics import silhouette_samples, silhouette_score
from tests.oracles import EPOCH, awkward


@pytest.mark.parametrize(("n", "k"), [(30, 12), (2300, 5), (2600, 2400)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_equal_to_scikit_learn(n, k, metric):
    X, labels = awkward("normal", n, 12), np.random.default_rng(0).integers(0, k, n)
    expected = reference.silhouette_samples(X, labels, metric=metric)
    np.testing.assert_allclose(silhouette_samples(X, labels, metric=metric), expected, atol=1e-12)


def test_every_form_of_input():
    X = np.hstack([np.round(awkward("normal", 1100, 3) * 64), np.zeros((1100, 20))])
    labels = np.array(["a", "b", "c"])[np.arange(1100) % 3]
    expected = silhouette_samples(X, labels)
    for rows, metric in ((sparse.csr_array(X), "euclidean"), (cdist(X, X), "precomputed"), (X + EPOCH, "euclidean")):
        np.testing.assert_allclose(silhouette_samples(rows, labels, metric=metric), expected, atol=1e-12)
    sampled = {"sample_size": 200, "random_state": 1}
    assert silhouette_score(X, labels, **sampled) == pytest.approx(reference.silhouette_score(X, labels, **sampled))


def test_equal_rows_score_zero():
    assert silhouette_score(np.ones((6, 2)), [0, 1] * 3) == 0


@pytest.mark.parametrize(
    ("labels", "cause"), [([0] * 4, "1 distinct"), (range(4), "4 distinct"), ([0, 1], "inconsistent")]
)
def test_bad_labels(labels, cause):
    with pytest.raises(ValueError, match=cause):
        silhouette_score(np.eye(4), list(labels))


@pytest.mark.parametrize("n", [50, 1500])
def test_float32_rows_are_measured_in_float64(n):
    X = awkward("normal", n, 30).astype(np.float32)
    labels = X[:, 0] > 0
    assert silhouette_score(X, labels) == pytest.approx(reference.silhouette_score(X.astype(float), labels), rel=1e-9)


@pytest.mark.parametrize("k", [4, 1400])
def test_same_bits_for_any_thread_count(k):
    X, labels = awkward("normal", 3100, 12), np.arange(3100) % k
    np.testing.assert_array_equal(silhouette_samples(X, labels, n_jobs=1), silhouette_samples(X, labels))
