"""The kernels of mixtures, hidden Markov models, principal axes and networks, against plain NumPy."""

import numpy as np
import pytest
from scipy import sparse, special

from sprylearn._base.estimator.score_model import BEST, PROBABILITIES, SCORES
from sprylearn._base.stats.gaussians import KINDS, LOG_DENSITY, Components, expect
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation.matrix_view import make_plain_rows
from sprylearn._kernels.decomposition import projection, scatter_matvec
from sprylearn._kernels.hmm import hmm_inference
from sprylearn._kernels.mixture import e_step
from sprylearn._kernels.moments import categorical_tables
from sprylearn._kernels.moments import scatter as scatters
from sprylearn.hmm._sequences import COUNTS, LIKELIHOOD, PATH


def close(got, want, tolerance=1e-11):
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def whiteners_of(kind, k, d, rng):
    """As the kernel takes them, and as whole matrices."""
    full = np.triu(rng.normal(0, 0.2, (k, d, d)), 1) + rng.uniform(0.5, 2, (k, 1, d)) * np.eye(d)
    if kind in ("full", "tied"):
        return (full, full) if kind == "full" else (full[0], full[[0] * k])
    given = (full.diagonal(0, 1, 2) if kind == "diag" else full[:, 0, 0]).copy()
    return given, given.reshape(k, 1, -1) * np.eye(d)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"),
    [(1, 1, 1, float), (97, 3, 2, np.float32), (2001, 6, 9, float), (50, 8, 5, float), (900, 29, 7, np.float32)],
)
def test_gaussian_scores_and_moments(kind, n, d, k, dtype):
    rng = np.random.default_rng(n)
    means, mixing, weights = (
        rng.normal(0, 2, (k, d)),
        rng.dirichlet(np.ones(k)),
        rng.integers(0, 4, n) + np.eye(1, n)[0],
    )
    X = (means[np.arange(n) % k] + rng.standard_normal((n, d))).astype(dtype)
    given, full = whiteners_of(kind, k, d, rng)
    constants = np.log(mixing) + np.linalg.slogdet(full)[1] - d / 2 * np.log(2 * np.pi)
    scores = constants - np.square((X - means[:, None]) @ full).sum(axis=2).T / 2
    densities, posteriors = special.logsumexp(scores, axis=1), special.softmax(scores, axis=1)
    components = Components(kind, means, given, given)
    answers = {SCORES: scores, BEST: scores.argmax(axis=1), PROBABILITIES: posteriors, LOG_DENSITY: densities}
    for answer, want in answers.items():
        close(components.kernel(mixing).answer(X, answer, 2), want, 1e-11 if dtype is float else 1e-6)

    shares = posteriors * weights[:, None]
    centres = shares.T @ X / shares.sum(axis=0)[:, None]
    scatter = np.einsum("nk,kni,knj->kij", shares, X - centres[:, None], X - centres[:, None])
    scatter = {"full": scatter, "tied": scatter.sum(axis=0)[None]}.get(kind, scatter.diagonal(0, 1, 2))
    for given_shares in (None, np.pad(posteriors, [(0, 0), (0, 3)]).copy()):
        likelihood, moments = expect(Sample(X, weights), components, mixing, np.ones(d), given_shares)
        close(likelihood, weights @ densities if given_shares is None else 0)
        close(moments.weights[:, 0], shares.sum(axis=0))
        close(moments.means, centres)
        close(moments.scatter, scatter, 1e-9)


@pytest.mark.parametrize("d", [1, 5, 18])
def test_whiten_inverts_and_widens_only_the_singular(d):
    rows = np.random.default_rng(d).standard_normal((2, 3 * d, d))
    covariances = rows.swapaxes(1, 2) @ rows
    whiteners, widened = e_step.whiten(covariances, np.full(d, 1e-20), 1e-12)
    assert not widened
    close(whiteners, np.linalg.inv(np.linalg.cholesky(covariances)).swapaxes(1, 2))
    below_singular = np.ones((1, d + 1, d + 1)) - 1e-11 * np.eye(d + 1)
    whiteners, widened = e_step.whiten(below_singular, np.zeros(d + 1), 1e-12)
    assert widened
    assert np.isfinite(whiteners).all()
    assert 0 < np.linalg.eigvalsh(below_singular).min() < 1e-10


def recursions(start, transitions, emitted):
    """Unscaled, which a short sequence allows: the likelihood, the posteriors, the counts and the best path's."""
    forward, backward, best = [start * emitted[0]], [np.ones(len(start))], start * emitted[0]
    for row, mirrored in zip(emitted[1:], emitted[:0:-1], strict=True):
        forward.append(forward[-1] @ transitions * row)
        backward.insert(0, transitions @ (mirrored * backward[0]))
        best = (best[:, None] * transitions).max(axis=0) * row
    forward, backward, total = np.array(forward), np.array(backward), forward[-1].sum()
    counts = transitions * (forward[:-1].T @ (emitted * backward)[1:]) / total
    posteriors = forward * backward / total
    return np.log(total), posteriors, np.vstack([counts, posteriors[0]]), np.log(best.max())


@pytest.mark.parametrize("k", [1, 2, 3, 5, 8, 13, 37])
@pytest.mark.parametrize("in_logs", [False, True])
def test_chain(k, in_logs):
    rng = np.random.default_rng(k)
    start, transitions = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    transitions[-1, : k // 2] = 0
    spans, emitted = np.array([[0, 70], [70, 71], [71, 104]]), rng.random((104, k))
    table = np.pad(np.log(emitted) if in_logs else emitted, [(0, 0), (0, hmm_inference.row_length(k) - k)])
    likelihoods, posteriors, counts, best = zip(
        *(recursions(start, transitions, emitted[a:b]) for a, b in spans), strict=True
    )
    lattice, path = np.empty_like(table), np.empty(104, np.int64)
    arguments = start, transitions, table, None, in_logs, spans, lattice, np.empty(104), path, 2
    close(hmm_inference.run(LIKELIHOOD, *arguments)[0], likelihoods)
    close(hmm_inference.run(COUNTS, *arguments)[1], sum(counts))
    close(lattice[:, :k], np.vstack(posteriors))
    close(hmm_inference.tally(lattice, np.arange(104) % 2, 2)[1], lattice[1::2].sum(axis=0))
    if in_logs:
        close(hmm_inference.run(PATH, *arguments)[0], best)
        moves = start[path[0]] * transitions[path[:69], path[1:70]].prod()
        close(np.log(moves * emitted[np.arange(70), path[:70]].prod()), best[0])


@pytest.mark.parametrize(("n", "d", "count"), [(1, 1, 1), (37, 13, 8), (3000, 70, 19)])
@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
def test_scatter_times(n, d, count, container):
    rng = np.random.default_rng(n)
    X = rng.integers(0, 9, (n, d)) * (rng.random((n, d)) < 0.5) / 4
    weights, mean, vectors = rng.random(n), rng.random(d), rng.random((count, d))
    want = vectors @ ((X - mean).T * weights) @ (X - mean)
    close(scatter_matvec.scatter_times(make_plain_rows(container(X)), weights, mean, vectors, 2), want, 1e-9)


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (50, 7, 3), (333, 600, 10), (101, 30, 77)])
@pytest.mark.parametrize(("given", "wanted"), [(float, float), (np.float32, float), (np.float32, np.float32)])
def test_project(n, d, k, given, wanted):
    rng = np.random.default_rng(n)
    X, mean, matrix, added = (
        rng.normal(999, 1, (n, d)).astype(given),
        rng.normal(999, 1, d),
        rng.random((k, d)),
        rng.random(k),
    )
    out = np.zeros((n + 1, k), wanted)
    assert projection.project(make_plain_rows(X), mean, matrix, added, out[:n], 2)
    close(out[:n], (X - mean) @ matrix.T + added, 1e-11 if wanted is float else 1e-4)
    assert not out[n].any()
    X[-1, -1] = np.inf
    assert not projection.project(make_plain_rows(X), mean, matrix, None, out[:n], 2)


@pytest.mark.parametrize(("n", "d"), [(3, 1), (5000, 37), (500, 128), (400, 421)])
def test_products_in_float32(n, d):
    rng = np.random.default_rng(n)
    X, weights, origin = rng.normal(999, 1, (n, d)).astype(np.float32), rng.random(n), np.full((1, d), 999.1)
    products = scatters.products(make_plain_rows(X), None, weights, None, origin, True, 2, narrow=True)[2]
    close(products[0] / n, (X - origin).T * weights @ (X - origin) / n, 1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_count(dtype):
    rng = np.random.default_rng(0)
    columns, cells, weights = rng.integers(0, 3, (4, 99), dtype), rng.integers(0, 5, 99), rng.random(99)
    want = np.vstack([np.histogram2d(columns[j], cells, [range(4), range(6)], weights=weights)[0] for j in (3, 1)])
    close(categorical_tables.count(columns, np.array([3, 1]), np.array([0, 3, 6]), cells, 5, weights, 2), want)


def test_draw_never_picks_probability_zero():
    uniforms = np.array([0, 0.249, 0.25, 1 - 2.0**-53])
    assert categorical_tables.draw(np.array([[0, 0.25, 0, 0.75, 0]]), np.zeros(4, int), uniforms).tolist() == [
        1,
        1,
        3,
        3,
    ]
