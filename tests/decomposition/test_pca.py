import numpy as np
import pytest
from scipy import sparse, stats
from sklearn import decomposition

from sprylearn.decomposition import PCA
from tests.oracles import EPOCH


def with_spectrum(n, d, values, seed=0):
    """Centred rows with exactly these singular values, and their axes."""
    rng = np.random.default_rng(seed)
    left = rng.standard_normal((n, len(values)))
    left, axes = np.linalg.qr(left - left.mean(axis=0))[0], np.linalg.qr(rng.standard_normal((d, len(values))))[0].T
    return left * values @ axes, axes


def assert_orthonormal(rows):
    np.testing.assert_allclose(rows @ rows.T, np.eye(len(rows)), atol=1e-9)


def assert_same_model(got, want, atol=1e-8):
    for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_", "noise_variance_"):
        np.testing.assert_allclose(getattr(got, name), getattr(want, name), rtol=1e-8, err_msg=name)
    for name in ("components_", "mean_"):
        np.testing.assert_allclose(getattr(got, name), getattr(want, name), atol=atol, err_msg=name)


# By the scatter, by some of its eigenvectors, by the products of rows, by both of those, and by iteration.
SHAPES = [(200, 12), (400, 300), (20, 50), (60, 400), (900, 800)]
each_route = pytest.mark.parametrize(("n", "d"), SHAPES)


@each_route
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_equals_a_full_svd(n, d, container):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < max(0.03, 5 / n)) * (1 + 6 * 0.8 ** np.arange(d))
    X[:, 3] += 1000
    model, want = PCA(4).fit(container(X)), decomposition.PCA(4, svd_solver="full").fit(X)
    assert_same_model(model, want, 1e-7)
    np.testing.assert_allclose(model.transform(container(X)), want.transform(X), atol=1e-6)
    np.testing.assert_allclose(model.score_samples(container(X)), want.score_samples(X), rtol=1e-7)


@each_route
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_weights_are_repeats(n, d, container):
    rng = np.random.default_rng(0)
    X = rng.random((n, d)) * (rng.random((n, d)) < max(0.03, 5 / n)) * (1 + 6 * 0.8 ** np.arange(d))
    weights = rng.integers(0, 4, n)
    assert_same_model(PCA(3).fit(container(X), sample_weight=weights), PCA(3).fit(X.repeat(weights, axis=0)), 1e-7)


def test_light_weights_only_compare_rows():
    X = np.random.default_rng(0).random((50, 4))
    np.testing.assert_allclose(
        PCA().fit(X, sample_weight=np.full(50, 0.02)).explained_variance_, PCA().fit(X).explained_variance_
    )


@each_route
def test_weak_axes_keep_their_digits(n, d):
    values = np.array([1, 1e-2, 1e-5, 1e-7, 1e-9, 1e-10])
    X, axes = with_spectrum(n, d, values)
    model = PCA(5, whiten=True).fit(X)
    np.testing.assert_allclose(model.singular_values_, values[:5], rtol=1e-5)
    np.testing.assert_allclose(np.abs(model.components_ @ axes[:5].T), np.eye(5), atol=1e-4)
    np.testing.assert_allclose(model.transform(X).var(axis=0, ddof=1), 1, rtol=1e-4)
    assert model.noise_variance_ == pytest.approx(1e-20 / (n - 1) / (min(n, d) - 5), rel=1e-3, abs=0)


@each_route
@pytest.mark.parametrize("rank", [0, 2])
def test_axes_beyond_the_rank_are_orthonormal_and_whiten_to_zero(n, d, rank):
    X = with_spectrum(n, d, np.array([3.0, 1.0]))[0] * (rank > 0)
    model = PCA(5, whiten=True).fit(X)
    assert_orthonormal(model.components_)
    assert not model.explained_variance_[rank:].any()
    assert not model.transform(X)[:, rank:].any()
    assert np.isfinite(model.score(X))


def test_iteration_finds_every_copy_of_a_variance():
    values = np.array([5.0] * 11 + [3, 2, 1])
    model = PCA(12).fit(with_spectrum(1300, 1200, values)[0])
    np.testing.assert_allclose(model.singular_values_, values[:12])
    assert_orthonormal(model.components_)


def test_flat_spectrum_is_exact_unless_randomized_is_asked_for():
    X = np.random.default_rng(0).standard_normal((900, 800))
    want = np.sqrt(np.linalg.eigvalsh(np.cov(X.T) * 899))[:-4:-1]
    np.testing.assert_allclose(PCA(3).fit(X).singular_values_, want, rtol=1e-12)
    np.testing.assert_allclose(PCA(3, svd_solver="randomized").fit(X).singular_values_, want, rtol=0.05)


@pytest.mark.parametrize("copies", [0, 1])
def test_columns_of_very_different_scales(copies):
    X = np.random.default_rng(0).standard_normal((500, 8)) * [1e-5, 1, 1e6, 1, 1, 0, 1, 1]
    X = np.column_stack([X, X[:, 1 : 1 + copies]])
    want = np.linalg.svd((X - X.mean(axis=0))[:, np.argsort(-X.std(axis=0))], compute_uv=False)
    model = PCA().fit(X)
    np.testing.assert_allclose(model.singular_values_[:7], want[:7], rtol=1e-8)
    assert not model.singular_values_[7:].any()


@each_route
def test_origin_and_unit_do_not_matter(n, d):
    X = np.round(with_spectrum(n, d, 100 * 0.7 ** np.arange(10))[0] * 4096) / 4096
    want = PCA(3, whiten=True).fit_transform(X)
    for moved in (X + EPOCH, X * 1e-100, X * 1e100):
        np.testing.assert_allclose(PCA(3, whiten=True).fit_transform(moved), want, atol=1e-5)


@pytest.mark.parametrize("count", [2, 30])
def test_float32_far_from_zero(count):
    X = (np.random.default_rng(0).standard_normal((3000, 40)) * np.linspace(3, 0.3, 40) + 1e5).astype(np.float32)
    got = PCA(count, whiten=True).fit_transform(X)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, PCA(count, whiten=True).fit_transform(X.astype(float)), atol=2e-4)


@pytest.mark.parametrize("least", [0.5, 1e-4])
@pytest.mark.parametrize("unit", [1, 1e-22, 1e22])
def test_float32_products_serve_only_where_they_are_accurate(least, unit):
    X = (with_spectrum(3000, 40, np.geomspace(50, 50 * least, 40))[0] * unit).astype(np.float32)
    got, want = (PCA(30).fit(rows) for rows in (X, X.astype(float)))
    np.testing.assert_allclose(got.explained_variance_, want.explained_variance_, rtol=2e-6)
    np.testing.assert_allclose(got.components_, want.components_, atol=1e-5)
    assert got.noise_variance_ == pytest.approx(want.noise_variance_, rel=1e-5, abs=0)


def test_float32_whose_variance_is_beyond_float32():
    X = np.random.default_rng(0).standard_normal((50, 3), np.float32) * np.float32(1e30)
    np.testing.assert_allclose(PCA(whiten=True).fit_transform(X).std(axis=0, ddof=1), 1, rtol=1e-5)


@pytest.mark.parametrize(("n", "d"), SHAPES[:4])
def test_partial_fit_equals_one_fit(n, d):
    X = with_spectrum(n, d, 0.7 ** np.arange(10))[0] + 50
    weights, model = np.arange(n) % 3 + 1, PCA(4)
    for rows in np.split(np.arange(n), [1, 3, n // 2]):
        model.partial_fit(X[rows], sample_weight=weights[rows])
    assert_same_model(model, PCA(4).fit(X, sample_weight=weights))


def test_partial_fit_goes_on_from_a_narrow_fit():
    X = np.random.default_rng(0).random((90, 300))
    for first in (5, 60):
        assert_same_model(PCA(3).fit(X[:first, :9]).partial_fit(X[first:, :9]), PCA(3).fit(X[:, :9]))
    with pytest.raises(ValueError, match="partial_fit for the first batch"):
        PCA(3).fit(X).partial_fit(X)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("asked", ["mle", 0.8])
def test_chosen_counts_are_those_of_scikit_learn(asked, seed):
    X = np.random.default_rng(seed).standard_normal((80, 12)) * (1 + 2 * 0.7 ** np.arange(12))
    assert PCA(asked).fit(X).n_components_ == decomposition.PCA(asked, svd_solver="full").fit(X).n_components_


@pytest.mark.parametrize("whiten", [False, True])
def test_score_is_the_density_of_the_covariance(whiten):
    X = np.random.default_rng(0).standard_normal((100, 5)) * [5, 3, 1, 1, 1]
    model = PCA(2, whiten=whiten).fit(X)
    np.testing.assert_allclose(model.get_covariance(), decomposition.PCA(2).fit(X).get_covariance(), atol=1e-12)
    np.testing.assert_allclose(
        model.score_samples(X), stats.multivariate_normal(model.mean_, model.get_covariance()).logpdf(X)
    )


def test_components_may_be_flipped_in_place():
    X = np.random.default_rng(0).random((100, 5))
    model = PCA(2)
    before = model.fit_transform(X)
    model.components_[1] *= -1
    np.testing.assert_allclose(model.transform(X), before * [1, -1])


@each_route
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_every_route_refuses_bad_values(n, d, bad):
    X = np.random.default_rng(0).random((n, d))
    X[7, 5] = bad
    for call in (PCA(2).fit, PCA(2).partial_fit, PCA(min(40, n, d)).fit(np.nan_to_num(X, posinf=0)).transform):
        with pytest.raises(ValueError, match="row 7, column 5"):
            call(X)
