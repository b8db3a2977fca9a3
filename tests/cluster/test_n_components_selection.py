import numpy as np
import pytest
from sklearn.datasets import load_iris, make_blobs

from sprylearn.cluster import choose_n_clusters
from sprylearn.mixture import GaussianMixture


@pytest.mark.parametrize("method", ["mixture", GaussianMixture(covariance_type="diag")])
def test_bic_finds_the_groups_beside_a_constant_column(method):
    X = np.column_stack([make_blobs(600, 3, centers=4, random_state=2)[0], np.ones(600)])
    choice = choose_n_clusters(X, range(1, 8), method, random_state=0)
    assert choice.best == 4
    assert choice.bic[3] == choice.models[4].bic(X)
    assert len(set(choice.labels[4])) == 4
    assert repr(choice).endswith("BIC chooses 4.")


def test_a_collapsed_component_cannot_win():
    choice = choose_n_clusters(load_iris().data, range(1, 13), "mixture", random_state=0)
    assert choice.best == 2
    assert np.isnan(choice.bic[-1])
    assert "collapsed" in repr(choice)
