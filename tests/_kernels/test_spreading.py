import numpy as np
import pytest
from scipy import sparse

from sprylearn._kernels.neighbors import label_spreading


@pytest.mark.parametrize("classes", [1, 3, 9])
def test_waves_solve_the_linear_system(classes):
    rng = np.random.default_rng(classes)
    W = rng.random((60, 60)) * (rng.random((60, 60)) < 0.03) / 5
    np.fill_diagonal(W, 0)
    graph, seeds, codes = sparse.csr_array(W), rng.random(60), np.where(np.arange(60) < 9, np.arange(60) % classes, -1)
    waves = label_spreading.Waves(
        graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data, seeds, codes, classes
    )
    while waves.sweep(2) > 1e-14:
        pass
    want = np.linalg.solve(np.eye(60) - W, seeds[:, None] * (codes[:, None] == np.arange(classes)))
    assert sorted(waves.order) == np.flatnonzero(want.sum(axis=1) > 1e-14).tolist()
    np.testing.assert_allclose(waves.scores[:, :classes], want[waves.order], atol=1e-13)


@pytest.mark.parametrize("width", [1, 7, 8, 21])
@pytest.mark.parametrize("relative", [False, True])
def test_gaussian_weights_and_their_blend(width, relative):
    rng = np.random.default_rng(0)
    squares, scores, rows = rng.random((5, width)) * 9, rng.random((6, width)), np.array([4, 0, 2], np.int64)
    want, out = np.exp(-3 * (squares - relative * squares.min(axis=1, keepdims=True))), np.empty((3, 6))
    label_spreading.gaussian(squares, 3, relative, 2)
    label_spreading.blend(squares, rows, scores, out, 2)
    np.testing.assert_allclose(squares, want, rtol=1e-14)
    np.testing.assert_allclose(out, want[rows] @ scores.T, rtol=1e-13)
