import copy
import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.covariance import OAS
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge as TheirRidge
from sklearn.pipeline import make_pipeline

from sprylearn import distributed
from sprylearn.cluster import KMeans
from sprylearn.decomposition import PCA
from sprylearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sprylearn.distributed import _blocks
from sprylearn.distributed._tasks import Job
from sprylearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sprylearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sprylearn.mixture import GaussianMixture
from sprylearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB, NaiveBayes
from sprylearn.neighbors import KNeighborsClassifier
from sprylearn.svm import SVC
from tests.distributed.blocks import SIZES, N, assert_fits_alike, assert_same, classes, split, weights

X, y = classes()
COUNTS = np.abs(X).round()
COUNTS[-1, 0] = 12  # a category that one block has
FAMILIES = [
    GaussianNB(),
    NaiveBayes(categorical_features=[0]),
    MultinomialNB(),
    BernoulliNB(),
    CategoricalNB(),
    LinearDiscriminantAnalysis(),
    QuadraticDiscriminantAnalysis(),
    LinearRegression(),
    Ridge(),
    LogisticRegression(),
    PCA(3),
    KMeans(3, random_state=0),
    GaussianMixture(2, random_state=0),
    RandomForestClassifier(5, random_state=0),
]


def mixed_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": X[:, 0], "colour": rng.choice(["red", "blue"], N), "flag": X[:, 1] > 0})
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, N), "D")
    table.loc[N - 5 :, "colour"] = "green"
    table.loc[:130, ["size", "colour"]] = None
    return table


@pytest.mark.parametrize("model", FAMILIES, ids=repr)
def test_each_family_fits_on_a_cluster_as_on_one_machine(client, model):
    found = assert_fits_alike(model, COUNTS, y, weights())
    assert_same(pickle.loads(pickle.dumps(found)), found, 0)


@pytest.mark.parametrize("model", FAMILIES, ids=repr)
def test_frames_of_float32_and_text_labels(model):
    table = pd.DataFrame(COUNTS.astype(np.float32), columns=list("abcd"))
    labels = y if isinstance(model, LinearRegression | Ridge) else np.array(["x", "yy", "zzz"])[y]
    assert_fits_alike(model, table, pd.Series(labels), rtol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        LinearDiscriminantAnalysis("lsqr", shrinkage="auto"),
        LinearDiscriminantAnalysis("eigen", priors=[0.2, 0.3, 0.5]),
        QuadraticDiscriminantAnalysis(shrinkage="auto"),
        LinearRegression(positive=True),
        LinearRegression(fit_intercept=False),
        LogisticRegression(class_weight="balanced"),
        LogisticRegression(class_weight={0: 1, 1: 2, 2: 0}),
        LogisticRegression(l1_ratio=1, C=0.1),
        LogisticRegression(C=np.inf),
        PCA("mle", whiten=True),
        GaussianMixture(3, covariance_type="tied", n_init=2, random_state=0),
        GaussianMixture(3, covariance_type="diag", init_params="random_from_data", random_state=0),
        GaussianMixture(3, covariance_type="spherical", init_params="k-means++", random_state=0),
        KMeans(6, init="random", n_init=3, random_state=0),
        KMeans(6, metric="cosine", random_state=0),
        KMeans(6, relocate=True, random_state=0),
        KMeans(6, init=lambda X, k, random_state: X[:k]),
    ],
    ids=lambda model: repr(model).partition("<")[0],
)
def test_parameters(model):
    assert_fits_alike(model, X, y, weights(), rtol=1e-7)


def test_a_penalised_intercept():
    assert_fits_alike(LogisticRegression(solver="liblinear", class_weight="balanced"), X, y > 0)


@pytest.mark.parametrize("model", [GaussianNB(), QuadraticDiscriminantAnalysis(), Ridge(), KMeans(3, random_state=0)])
def test_a_far_origin_costs_no_digits(model):
    assert_fits_alike(model, X + 1e9, y, rtol=1e-6)


@pytest.mark.parametrize(
    "model", [MultinomialNB(), BernoulliNB(), Ridge(), PCA(3), LogisticRegression(), KMeans(3, n_init=1)]
)
def test_sparse_blocks(model):
    counts = sparse.random_array((N, 30), density=0.1, format="csr", rng=0)
    assert_fits_alike(
        model.set_params(**{"random_state": 0} if "random_state" in vars(model) else {}), counts, y, rtol=1e-7
    )


def test_large_sparse_least_squares_iterates():
    counts = sparse.random_array((N, 3000), density=0.01, format="csr", rng=0)
    found = assert_fits_alike(Ridge(tol=1e-8), counts, X[:, :2], weights(), rtol=1e-6)
    assert found.solver_ == "sparse_cg"


def test_ill_conditioned_least_squares_merges_factors(client):
    t = np.linspace(0, 1, N)
    powers, truth = t[:, None] ** np.arange(1, 11), np.arange(1.0, 11)
    found = assert_fits_alike(Ridge(0.0), powers, 1 + powers @ truth, weights(), rtol=1e-7)
    assert found.solver_ == "qr"
    assert_allclose(found.coef_, truth, rtol=1e-6)


@pytest.mark.parametrize("weak", [1, 3])
def test_pca_keeps_the_digits_of_weak_axes(weak):
    rows = X * np.where(np.arange(4) < weak, 1e-7, 1) @ np.linalg.qr(X[:4])[0]
    found = distributed.fit(PCA(), split(rows))
    assert_allclose(found.singular_values_, np.linalg.svd(rows - rows.mean(axis=0))[1], rtol=1e-7)


def test_pca_by_products_in_float32():
    rows, sizes = (np.random.default_rng(0).normal(size=(10 * N, 30)) * np.arange(1, 31)).astype(np.float32), SIZES * 10
    assert_fits_alike(PCA(3), rows, sizes=sizes, rtol=1e-4)
    rows[900, 2] = np.inf
    with pytest.raises(ValueError, match="infinity, first in row 900, column 2"):
        distributed.fit(PCA(3), split(rows, sizes))


def test_pca_of_many_sparse_columns_iterates():
    rows = sparse.random_array((N, 3000), density=0.01, format="csr", rng=0) * 0.9 ** np.arange(3000.0).clip(0, 50)
    assert_fits_alike(PCA(2), sparse.vstack([rows] * 5, "csr"), sizes=(N,) * 5, rtol=1e-6)


def test_a_mixture_starts_from_a_sample_and_warmly():
    rows = np.random.default_rng(0).normal(size=(70_000, 1)) + 10 * (np.arange(70_000)[:, None] < 14_000)
    model = distributed.fit(GaussianMixture(2, warm_start=True, random_state=0), da.from_array(rows, 9000))
    assert_allclose(np.sort(model.weights_), [0.2, 0.8], atol=1e-4)
    assert distributed.fit(model, da.from_array(rows, 9000)).n_iter_ == 1
    with pytest.raises(ValueError, match="same columns"):
        distributed.fit(model, split(X))


def test_standard_errors_and_further_batches():
    found, expected = distributed.fit(LinearRegression(), split(X), y), LinearRegression().fit(X, y)
    assert_allclose(found.summary()["std_error"], expected.summary()["std_error"])
    assert_same(found.partial_fit(X[:9], y[:9]), expected.partial_fit(X[:9], y[:9]))


@pytest.mark.parametrize("model", [LinearDiscriminantAnalysis(), Ridge(), PCA(3)])
def test_more_columns_than_rows(model):
    assert_fits_alike(model, *classes(N + 20))


@pytest.mark.parametrize("model", [GaussianNB(), BernoulliNB(), CategoricalNB()])
def test_missing_values_in_one_block(model):
    assert_fits_alike(model, np.where(np.arange(N)[:, None] == 200, np.nan, COUNTS), y)


@pytest.mark.parametrize("model", [NaiveBayes(), RandomForestClassifier(4, random_state=0)], ids=repr)
def test_a_category_that_one_block_has(client, model):
    assert "green" in assert_fits_alike(model, mixed_table(), y)._schema.levels[1]


@pytest.mark.filterwarnings("ignore:.*no OOB prediction")
@pytest.mark.parametrize("forest", [RandomForestClassifier, RandomForestRegressor])
def test_forests_are_identical_to_local_ones(client, forest):
    found = assert_fits_alike(forest(7, oob_score=True, ccp_alpha=1e-3, random_state=0), X, y, weights(), rtol=0)
    distributed.fit(found.set_params(warm_start=True, n_estimators=8), split(X), y, weights())
    assert_same(found, clone(found).fit(X, y, weights()), 0)


def test_each_worker_grows_trees_and_warnings_reach_the_user(client):
    with pytest.warns(UserWarning, match="only 4 draws"):
        distributed.fit(RandomForestClassifier(2, max_samples=0.01), split(X), y)
    ran = client.run(lambda dask_worker: [str(entry[0]) for entry in dask_worker.state.log])
    assert all(any(key.startswith("_run") for key in keys) for keys in ran.values())


def test_a_forest_refuses_rows_that_fit_no_worker(client):
    broadcast = da.zeros((10**7, 10), chunks=(10**6, 10))
    with pytest.raises(MemoryError, match="needs all rows on one worker"):
        distributed.fit(RandomForestRegressor(), broadcast, broadcast[:, 0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_empty_clusters_take_far_rows_and_their_copies(metric, form):
    rows = np.pad(X[np.arange(N) % 37], ((0, 0), (0, 20)))
    start = np.vstack([rows[:2], rows[:1], rows[:1], rows[1:2]])
    assert_fits_alike(KMeans(5, init=start, metric=metric, tol=0), form(rows), None, weights())


@pytest.mark.parametrize("unit", [1e-200, 1e100])
def test_kmeans_in_extreme_units(unit):
    rows = np.where(np.arange(N)[:, None] < 130, 0, X) * unit
    assert_fits_alike(KMeans(4, random_state=0), rows, None, weights() * 1e-250)


def test_kmeans_warns_as_on_one_machine():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        distributed.fit(KMeans(9, max_iter=1, random_state=0), split(X))
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        distributed.fit(KMeans(3, random_state=0), split(np.sign(X[:, :1])))


def test_kmeans_seeds_from_a_sample_that_ignores_partitions_and_weightless_rows():
    n = 90_000
    group = np.arange(n) * 6 // n
    rows = np.random.default_rng(0).normal(size=(n, 2)) + 100 * group[:, None]
    fits = [
        distributed.fit(KMeans(5, random_state=0), da.from_array(rows, (size, 2)), sample_weight=group < 5)
        for size in (7000, 40_000)
    ]
    assert_same(*fits)
    assert_allclose(np.sort(fits[0].cluster_centers_[:, 0]), 100 * np.arange(5), atol=0.05)


def test_targets_are_matched_by_position_however_they_are_held():
    expected, table = GaussianNB().fit(X, y, weights()), split(pd.DataFrame(X))
    for rows in (table, table.values, da.from_array(X, (77, 3))):
        for form in (list, pd.Series, lambda v: da.from_array(v, 33), lambda v: split(pd.Series(v), SIZES[::-1])):
            assert_same(distributed.fit(GaussianNB(), rows, form(y), form(weights())), expected)


def test_many_blocks_merge_in_a_fixed_tree(client):
    rows = da.from_array(X, (10, 4))
    found = distributed.fit(QuadraticDiscriminantAnalysis(), rows, y)
    assert_same(found, QuadraticDiscriminantAnalysis().fit(X, y))
    with dask.config.set(scheduler="sync"):
        assert_same(distributed.fit(QuadraticDiscriminantAnalysis(), rows, y), found, 0)


@pytest.mark.parametrize(
    ("model", "room", "more_than_once"),
    [(LinearDiscriminantAnalysis(), 1e9, False), (KMeans(3), 1e9, False), (KMeans(3), 0, True)],
)
def test_blocks_are_made_once_unless_a_local_scheduler_lacks_room(monkeypatch, model, room, more_than_once):
    monkeypatch.setattr(_blocks, "get_available_bytes", lambda: room)
    made = []
    distributed.fit(model, split(X).map_blocks(lambda block: made.append(len(block)) or block, meta=X[:0]), y)
    assert (sum(made) > N) == more_than_once


def test_blocks_and_results_that_come_back_unaligned(monkeypatch):
    """Dask reads spilled blocks and large messages in place."""

    def shifted(value):
        buffers = []
        head = pickle.dumps(value, 5, buffer_callback=buffers.append)
        return pickle.loads(head, buffers=[memoryview(bytearray(b"." + bytes(part.raw())))[1:] for part in buffers])

    call = Job.__call__
    monkeypatch.setattr(Job, "__call__", lambda job, *inputs: shifted(call(shifted(job), *inputs)))
    for model in (KMeans(3, random_state=0), LogisticRegression(), GaussianMixture(2, random_state=0)):
        assert_fits_alike(model, X, y, weights())


def spoilt(data, value, row=200):
    data = data.astype(float if value is not None else object)
    data[row], data[-1] = value, value
    return data


def assert_same_error(model, *data):
    with pytest.raises((ValueError, TypeError)) as expected:
        clone(model).fit(*data)
    with pytest.raises(expected.type) as found:
        distributed.fit(
            model, *(None if part is None else split(part, (len(part),) if len(part) != N else SIZES) for part in data)
        )
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("model", FAMILIES, ids=repr)
def test_bad_values_in_one_block_give_the_local_error(client, model):
    model = clone(model).fit(COUNTS, y)
    before = copy.deepcopy(model)
    assert_same_error(model, pd.DataFrame(spoilt(COUNTS, np.inf), columns=list("abcd")), y)
    assert_same(model, before, 0)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (LinearDiscriminantAnalysis(), (spoilt(X, np.nan), y)),
        (LogisticRegression(), (spoilt(X, np.nan), y)),
        (LinearRegression(positive=True), (spoilt(X, np.nan, 130), y, weights())),
        (PCA(), (spoilt(X, np.nan), None)),
        (PCA(), (spoilt(X, np.nan, 130), None, weights())),
        (GaussianMixture(), (spoilt(X, np.nan), None)),
        (KMeans(), (spoilt(X, 1e200), None)),
        (Ridge(), (X, spoilt(y, np.nan))),
        (GaussianNB(), (X, spoilt(y, np.nan))),
        (GaussianNB(), (X, spoilt(y.astype(str), None))),
        (GaussianNB(), (X, y, spoilt(weights(), -1))),
        (GaussianNB(), (X, y, np.zeros(N))),
        (GaussianNB(), (X, y, np.ones(5))),
        (GaussianNB(), (X, y[1:])),
        (GaussianNB(), (X, None)),
        (GaussianNB(), (X[:0], y[:0])),
        (GaussianNB(var_smoothing=-1), (X, y)),
        (GaussianNB(), (mixed_table()[["size", "colour"]].ffill().bfill(), y)),
        (MultinomialNB(), (spoilt(COUNTS, -1), y)),
        (CategoricalNB(), (spoilt(COUNTS, 0.5), y)),
        (LogisticRegression(), (X, 0 * y)),
        (QuadraticDiscriminantAnalysis(), (X, np.append(y[1:], 7))),
        (KMeans(N + 1), (X, None)),
        (KMeans(metric="cosine"), (0 * X, None)),
    ],
)
def test_other_errors_are_the_local_ones(model, data):
    assert_same_error(model, *data)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (SVC(), "on a sample"),
        (TheirRidge(), "not sklearn's Ridge"),
        (KNeighborsClassifier(), "distributed.kneighbors"),
        (make_pipeline(Ridge()), "last step"),
        (NaiveBayes({0: "kernel"}), 'distribution="normal"'),
        (LinearDiscriminantAnalysis(covariance_estimator=OAS()), 'shrinkage="auto"'),
    ],
)
def test_other_models_are_refused_with_advice(model, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        distributed.fit(model, split(X), y)


def test_data_in_memory_is_refused_with_advice():
    with pytest.raises(TypeError, match="from_array"):
        distributed.fit(Ridge(), X, y)


def test_the_module_imports_without_dask_and_names_the_extra():
    program = "import sys; sys.modules['dask'] = None; from sprylearn import distributed; distributed.predict(0, 0)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install "sprylearn[dask]"' in done.stderr.splitlines()[-1]
