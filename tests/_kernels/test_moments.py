"""The moments engine and its kernels, against sums in NumPy."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

from sprylearn._base.stats.moments import accumulate, factorise
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation.matrix_view import make_plain_rows
from sprylearn._kernels.moments import blocked_qr


def make_weighted_groups(n, d, dtype=float):
    rng = np.random.default_rng(d)
    X = (rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.7) + np.arange(d) % 2 * 5).astype(dtype)
    return X, rng.integers(0, 4, n) / 2, np.arange(n) % 3


def compute_naive_moments(X, weights, codes):
    means = np.array([np.average(X.astype(float), 0, weights * (codes == c)) for c in range(3)])
    gaps = X - means[codes]
    return means, np.array([(gaps.T * weights * (codes == c)) @ gaps for c in range(3)])


@pytest.mark.parametrize("form", [np.float64, np.float32, sparse.csr_array])
@pytest.mark.parametrize("d", [1, 3, 4, 7, 8, 17, 50, 75, 193, 260])
def test_moments_equal_their_definition(d, form):
    X, weights, codes = make_weighted_groups(701, d, np.float32)
    means, scatter = compute_naive_moments(X, weights, codes)
    expected_by_kind = {"full": scatter, "pooled": scatter.sum(axis=0)[None], "diagonal": scatter.diagonal(0, 1, 2)}
    for kind, expected in expected_by_kind.items():
        moments = accumulate(Sample(form(X), weights, codes, 3), kind)
        assert_allclose(moments.means, means, atol=1e-13)
        assert_allclose(moments.scatter, expected, atol=1e-10)


@pytest.mark.parametrize("kind", ["diagonal", "full", "pooled"])
def test_merging_far_from_zero_loses_no_digits(kind):
    X, weights, codes = make_weighted_groups(600, 5)
    X, codes = np.round(X * 1024) / 1024, np.sort(codes)
    first, second = (accumulate(Sample(X[s] + 2.0**40, weights[s], codes[s], 3), kind) for s in np.s_[:250, 250:])
    assert_allclose(first.merge(second).scatter, accumulate(Sample(X, weights, codes, 3), kind).scatter, atol=1e-10)


def test_a_misleading_first_guess_is_corrected():
    X, weights = np.random.default_rng(0).standard_normal((5000, 2)), np.ones(5000)
    X[:, 1], X[0, 0], weights[0] = 0.1, 1e9, 1e-30
    weights[::39] = 1e-30  # the rows that the guess reads
    moments = accumulate(Sample(X, weights), "full")
    assert_allclose(moments.covariances[0, 0, 0], np.cov(X[:, 0], aweights=weights, bias=True), rtol=1e-12)
    assert moments.scatter[0, 1, 1] == 0


def test_diagonals_leave_out_missing_values():
    X = make_weighted_groups(400, 6)[0]
    X[np.random.default_rng(0).random(X.shape) < 0.3] = np.nan
    assert_allclose(accumulate(Sample(X), "diagonal").covariances[0], np.nanvar(X, axis=0))


def test_underflow_is_refused():
    with pytest.raises(ValueError, match="column 1 of X are so small"):
        accumulate(Sample(make_weighted_groups(50, 2)[0] * [1, 1e-200]), "full")


@pytest.mark.parametrize(("n", "d"), [(1, 3), (65, 2), (9000, 13), (700, 130)])
def test_factors_merge_into_the_scatter(n, d):
    X, weights, _ = make_weighted_groups(2 * n, d)
    X[:, 0], weights[::n] = X[:, -1], 1
    halves = [factorise(Sample(X[s, 1:].copy(), weights[s], targets=X[s, :1].copy())) for s in np.s_[:n, n:]]
    factor, X = halves[0].merge(halves[1]), np.roll(X, -1, axis=1)
    assert_allclose(factor.mean, np.average(X, 0, weights), atol=1e-12)
    assert_allclose(factor.root.T @ factor.root / factor.weight, np.cov(X.T, aweights=weights, bias=True), atol=1e-12)


def test_result_is_independent_of_thread_count():
    X, weights, codes = make_weighted_groups(20_000, 21)
    actual = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            actual.append((accumulate(Sample(X, weights, codes, 3), "full").scatter, factorise(Sample(X)).root))
    for one, two in zip(*actual, strict=True):
        assert_array_equal(one, two)


def test_residuals_survive_cancellation():
    rng = np.random.default_rng(0)
    X, slopes = rng.standard_normal((30, 9)) * 1e8, rng.standard_normal(9)
    y, origin, point = (X @ slopes)[:, None], np.append(rng.standard_normal(10), 0), np.append(slopes, [-1, 0.0])
    point[-1] = origin @ point
    exact = np.vectorize(Fraction, [object])
    A = exact(np.hstack([X, y, np.ones((30, 1))])) - exact(origin)
    sums, _ = blocked_qr.correlate_residuals(make_plain_rows(X), y, None, origin, point, 1)
    assert_allclose(sums, (-(A @ exact(point)) @ A).astype(float), rtol=1e-11)
