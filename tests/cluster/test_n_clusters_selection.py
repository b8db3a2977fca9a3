import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.datasets import make_blobs

from sprylearn.cluster import choose_n_clusters

X = make_blobs(400, centers=[[0, 0], [9, 0], [0, 9], [9, 9]], random_state=0)[0]


@pytest.mark.parametrize("method", ["kmeans", "ward", "average"])
def test_clear_clusters_are_found_by_all_criteria(method):
    choice = choose_n_clusters(X, range(2, 8), method, random_state=0)
    assert (choice.best, choice.agree) == (4, True)
    assert "All three criteria choose 4" in repr(choice)
    for k, silhouette, ratio in zip(choice.n_clusters, choice.silhouette, choice.calinski_harabasz, strict=True):
        assert len(set(choice.labels[k])) == k
        assert silhouette == pytest.approx(reference.silhouette_score(X, choice.labels[k]))
        assert ratio == pytest.approx(reference.calinski_harabasz_score(X, choice.labels[k]))


def test_gap_statistic_selects_one_cluster_for_a_gaussian():
    choice = choose_n_clusters(np.random.default_rng(0).standard_normal((400, 3)), range(1, 7), random_state=0)
    assert choice.best_by["gap"] == 1
    assert "The criteria disagree" in repr(choice)
    assert "nan" not in repr(choice)


def test_units_and_origin_do_not_matter():
    expected, actual = (choose_n_clusters(rows, [3, 4, 5], "ward", random_state=0) for rows in (X, X * 1e-9 + 1e-3))
    np.testing.assert_allclose([actual.gap, actual.silhouette], [expected.gap, expected.silhouette], rtol=1e-6)


def test_a_perfect_fit_wins():
    assert choose_n_clusters(np.eye(3).repeat(9, axis=0), [2, 3], random_state=0).best == 3


@pytest.mark.parametrize("n_clusters", [5, [3], [0, 2], [2, 400], [2, 2.5]])
def test_bad_candidates(n_clusters):
    with pytest.raises(ValueError, match="n_clusters must list"):
        choose_n_clusters(X, n_clusters)


@pytest.mark.parametrize(("separation", "expected"), [(0, 1), (12, 2)])
def test_gap_statistic_alone_decides_whether_there_are_clusters(separation, expected):
    points = np.random.default_rng(5).normal(size=(200, 3)) + separation * (np.arange(200) % 2)[:, None]
    assert choose_n_clusters(points, range(1, 5), random_state=0).best == expected
