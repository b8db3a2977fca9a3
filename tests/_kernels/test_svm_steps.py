"""The kernels of the support vector machines, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import brentq

from sprylearn._kernels.svm import expansion, newton_step, smo
from sprylearn.svm._decision_function import CLASS_INDEX, DECISION_VALUES, OVR_SCORES, Coefficients, ExpansionEvaluator
from sprylearn.svm._gram import Gram, Kernel, to_kernel_rows
from tests.oracles import LAYOUTS, awkward
from tests.svm.reference import KERNELS, compute_kernel_matrix, compute_kkt_gap, make_noisy_classes

SEEDS = st.integers(0, 1000)


def make_kernel(params):
    return Kernel(params["kernel"], params.get("gamma", 0.0), params.get("coef0", 0.0), params.get("degree", 1))


def compute_kernel_values(params, points, X):
    count = points.shape[0]
    return ExpansionEvaluator(
        make_kernel(params), points, Coefficients.create_identity(count), np.zeros(count), X.shape[1]
    )(X, DECISION_VALUES, None)


@pytest.mark.parametrize("name", KERNELS)
@given(st.integers(1, 40), st.integers(1, 400), st.sampled_from([1, 3, 8, 17, 40, 1100]), st.booleans(), SEEDS)
def test_kernel_values(name, n, m, d, is_sparse, seed):
    rows = awkward("sparse" if is_sparse else "normal", n + m, d, seed, np.float32 if seed % 2 else np.float64)
    X, points = np.split(rows / rows.dtype.type(d**0.5), [n])
    expected = compute_kernel_matrix(X, points, **KERNELS[name])
    for left, right in (
        (X, points),
        (sparse.csr_array(X), sparse.csr_array(points)),
        (X, sparse.csr_array(points)),
        (sparse.csr_array(X), points),
    ):
        np.testing.assert_allclose(compute_kernel_values(KERNELS[name], right, left), expected, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rbf_on_edge_case_data(layout, container):
    X = awkward(layout, 90, 30)
    nearest = np.sort(np.square(X - X[0]).sum(axis=1))
    params = {"kernel": "rbf", "gamma": 1 / nearest[nearest > 0][0]}
    for rows in (X, X[:1]):
        actual = compute_kernel_values(params, container(X), container(rows))
        np.testing.assert_allclose(actual, compute_kernel_matrix(rows, X, **params), rtol=0, atol=1e-11)


def test_exponential_over_its_whole_range():
    x = np.sqrt(np.linspace(0, 800, 5001))[:, None]
    actual = compute_kernel_values({"kernel": "rbf", "gamma": 1.0}, np.zeros((1, 1)), x)
    np.testing.assert_allclose(actual, np.exp(-x * x), rtol=3e-13, atol=1e-307)
    np.testing.assert_allclose(actual[:10], np.exp(-x * x)[:10], rtol=2e-15)


@given(st.integers(3, 9), st.integers(1, 50), SEEDS)
def test_votes(k, n, seed):
    first, second = np.triu_indices(k, 1)
    sums = np.random.default_rng(seed).integers(-2, 3, (n, len(first))).astype(float)
    ids = np.arange(len(first))
    evaluate = ExpansionEvaluator(
        Kernel("precomputed"), ids, Coefficients.create_identity(len(ids)), np.zeros(len(ids)), len(ids), k
    )
    votes = (sums >= 0) @ np.eye(k)[first] + (sums < 0) @ np.eye(k)[second]
    totals = sums @ (np.eye(k)[first] - np.eye(k)[second])
    np.testing.assert_array_equal(evaluate(sums, CLASS_INDEX, None), votes.argmax(axis=1))
    np.testing.assert_allclose(evaluate(sums, OVR_SCORES, None), votes + totals / (3 * (np.abs(totals) + 1)))


@given(
    st.sampled_from([1, 2, 7, 130, 700]),
    st.sampled_from(["linear", "poly", "rbf"]),
    st.sampled_from([2, 45]),
    st.sampled_from([0.0, 0.2]),
    st.sampled_from([0, 3e4, 1e8]),
    st.booleans(),
    SEEDS,
)
def test_solver_satisfies_kkt_conditions_with_any_cache(n, name, d, epsilon, cache_bytes, shrinking, seed):
    rng = np.random.default_rng(seed)
    X, targets = make_noisy_classes(n, d, 0, seed)
    X = (X * 1.5 / d**0.5)[rng.integers(0, n, n)]
    low, high = -rng.choice([0, 0.5, 3], n), rng.choice([0, 1, 2.0], n)
    start = np.where(rng.random(n) < 0.2, high / 2, 0)
    gram = Gram(X, np.ones(n), make_kernel(KERNELS[name]), None, allow_centering=False)
    results = []
    for threads in (1, 2):
        beta = start.copy()
        problem = np.array([0, n]), np.arange(n), targets, low, high, beta, np.array([1e-6]), epsilon
        batch = smo.SmoBatch(
            gram.kernel,
            gram.rows,
            gram.squared_norms,
            gram.norm_bounds,
            *problem,
            10**8,
            shrinking,
            cache_bytes,
            threads,
        )
        while not batch.advance():
            pass
        results.append(beta)
    K = compute_kernel_matrix(X, X, **KERNELS[name])
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(batch.residual, targets - K @ beta, rtol=0, atol=1e-9)
    assert beta.sum() == pytest.approx(start.sum(), abs=1e-9)
    assert compute_kkt_gap(K, targets, beta, low, high, epsilon) <= 1.01e-6


@given(st.integers(1, 600), st.integers(1, 70), st.sampled_from([np.asarray, sparse.csr_array]), SEEDS)
def test_products_with_rows(n, d, container, seed):
    rng = np.random.default_rng(seed)
    X = awkward("sparse" if seed % 3 else "normal", n, d, seed, np.float32 if seed % 2 else np.float64)
    rows, ids, W = to_kernel_rows(container(X)), np.flatnonzero(rng.random(n) < 0.7), rng.standard_normal((3, d))
    chosen, weights = np.column_stack([X, np.full(n, 2.5)])[ids], rng.standard_normal(len(ids))
    np.testing.assert_allclose(
        newton_step.compute_scores(rows, W, np.arange(3.0), 2), X @ W.T + np.arange(3), atol=1e-12
    )
    np.testing.assert_allclose(newton_step.sum_rows(rows, 2.5, ids, weights, 2), weights @ chosen, atol=1e-11)
    products = newton_step.sum_outer_products(rows, 2.5, ids, weights, 2)
    np.testing.assert_allclose(np.tril(products), np.tril(chosen.T * weights @ chosen), atol=1e-10)


@given(st.integers(1, 70), SEEDS)
def test_cholesky(size, seed):
    A = awkward("normal", size + 3, size, seed)
    matrix, vector = A.T @ A + np.eye(size), A[0]
    factor = np.tril(A.T @ A)
    assert newton_step.factorize_shifted(factor)
    np.testing.assert_allclose(
        newton_step.solve_factorized(factor, vector), np.linalg.solve(matrix, vector), atol=1e-11
    )
    assert not newton_step.factorize_shifted(np.full((size + 1, size + 1), 1e20))


@given(st.integers(1, 50), st.sampled_from([1.0, np.inf]), SEEDS)
def test_line_search(n, bound, seed):
    duals, rates, sigma = awkward("normal", 3, n, seed)
    sigma, upper = sigma**2, np.full(n, bound)
    start = (rates * np.clip(duals, 0, upper)).sum() - 1

    def compute_slope(t):
        return start + 0.1 * t - (rates * np.clip(duals - t * sigma * rates, 0, upper)).sum()

    actual = newton_step.find_step_size(duals, sigma, upper, rates, start, 0.1)
    assert actual == pytest.approx(brentq(compute_slope, 0, 11), rel=1e-5)


def test_rows_without_zeros():
    X = awkward("sparse", 50, 9, dtype=np.float32) + 3
    rows = expansion.sparsify_rows(to_kernel_rows(X), np.full(9, 3.0))
    assert rows.values.all()
    np.testing.assert_array_equal(rows.take(np.arange(50)), X - 3)
