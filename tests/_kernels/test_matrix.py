"""Distance matrices against long-double arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from sprylearn.metrics import pairwise_distances
from tests.oracles import LAYOUTS, awkward, point_sets, true_distances

METRICS = ["euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation", "hamming", 0.7, 1.5, 3, 100]


def check_distances(X, Y, metric, container=np.asarray):
    name, params = (metric, {}) if isinstance(metric, str) else ("minkowski", {"p": metric})
    expected = true_distances(X, X if Y is None else Y, name, **params)
    arguments = container(X), None if Y is None else container(Y), name
    if expected.max() > np.finfo(X.dtype).max:
        with pytest.raises(ValueError, match="too large"):
            pairwise_distances(*arguments, **params)
        return
    actual = pairwise_distances(*arguments, **params)
    assert actual.dtype == X.dtype
    bound = 1e-10 if X.dtype == np.float64 else 1e-5
    allowed = bound if name in ("cosine", "correlation") else bound * expected + np.finfo(X.dtype).tiny
    assert (np.abs(actual - expected) <= allowed).all()
    assert (actual[(X[:, None] == (X if Y is None else Y)).all(axis=2)] == 0).all()
    swapped = actual if Y is None else pairwise_distances(arguments[1], arguments[0], name, **params)
    np.testing.assert_array_equal(actual, swapped.T)


@pytest.mark.parametrize("metric", METRICS)
@given(X=point_sets(rows=(2, 70)), split_index=st.integers(0, 69))
def test_small_matrices(metric, X, split_index):
    split_index %= len(X)
    check_distances(X[:split_index], X[split_index:], metric) if split_index else check_distances(X, None, metric)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_expanded_square(layout, dtype):
    X = awkward(layout, 270, 131, dtype=dtype)
    check_distances(X[:131], X[131:], "euclidean")
    check_distances(X[:133], None, "cosine")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", 3])
def test_several_tasks_and_depth_blocks(metric):
    X = awkward("normal", 1130, 270)
    check_distances(X[:5], X[5:], metric)
    check_distances(X[5:, :3].copy(), X[:60, :3].copy(), metric)


def test_mirrored_matrix_equals_the_full_one():
    X = awkward("duplicates", 700, 100)
    np.testing.assert_array_equal(pairwise_distances(X), pairwise_distances(X, X.copy()))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "correlation", 3])
@pytest.mark.parametrize("scale", [1e-290, 1e-170, 1e170, 1e290])
@pytest.mark.parametrize("d", [3, 40])
def test_squares_beyond_float64(metric, scale, d):
    X = awkward("duplicates", 130, d)
    X[::2] *= scale
    check_distances(X, None, metric)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
@given(X=point_sets(rows=(2, 40), columns=(1, 9)))
def test_sparse_rows(metric, X):
    X = np.hstack([X, np.zeros((len(X), 40), X.dtype)])[:, np.random.default_rng(0).permutation(X.shape[1] + 40)]
    check_distances(X, None, metric, sparse.csr_array)
    check_distances(X[:1], X[1:], metric, sparse.csr_array)
