import gc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sprylearn import distributed
from sprylearn.ensemble import RandomForestClassifier
from sprylearn.linear_model import LogisticRegression
from sprylearn.neighbors import NearestNeighbors
from sprylearn.svm import SVC
from tests.distributed.blocks import SIZES, N, assert_same, classes, split

X, y = classes()
TABLE = pd.DataFrame(X, columns=list("abcd"))
TIED = X.round(1)[np.arange(N) % 150]


@pytest.mark.parametrize("method", ["predict", "decision_function"])
@pytest.mark.parametrize("rows", [X, X.astype(np.float32), TABLE, sparse.csr_array(X)], ids=type)
def test_predictions_on_a_cluster_are_the_local_ones(client, method, rows):
    model = SVC().fit(rows, np.array(["a", "bb", "ccc"])[y])
    lazy, expected = distributed.predict(model, split(rows), method), getattr(model, method)(rows)
    assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
    assert_same(lazy.compute(), expected, 1e-6)


@pytest.mark.parametrize("rows", [X, TABLE], ids=type)
def test_persisted_rows_that_nothing_else_holds(client, rows):
    model = distributed.fit(LogisticRegression(), client.persist(split(rows)), y)
    lazy = distributed.predict(model, client.persist(split(rows) + 0))
    gc.collect()
    found = distributed.kneighbors(client.persist(split(rows)), rows, 1, return_distance=False)
    assert_array_equal(found.ravel(), np.arange(N))
    assert_array_equal(lazy.compute(), model.predict(rows))


def test_a_prediction_is_lazy_and_keeps_the_model_as_it_was():
    made, model = [], LogisticRegression().fit(X, y)
    expected = model.predict_proba(X)
    rows = split(X).map_blocks(lambda block: made.append(1) or block, meta=X[:0])
    lazy = distributed.predict(model, rows, "predict_proba")
    model.fit(X, y > 0)
    assert not made
    assert lazy.chunks == (SIZES, (3,))
    assert_same(lazy.compute(), expected)


def test_results_that_are_frames_lists_or_sparse():
    scaler = StandardScaler().set_output(transform="pandas").fit(TABLE)
    found = distributed.predict(scaler, split(TABLE), "transform").compute()
    pd.testing.assert_frame_equal(found, scaler.transform(TABLE))

    forest = RandomForestClassifier(3).fit(X, np.column_stack([y, y > 0]))
    assert_same(list(dask.compute(*distributed.predict(forest, split(X), "predict_proba"))), forest.predict_proba(X))

    words = pd.DataFrame({"word": np.array(["p", "q", "r"])[y]})
    encoder = make_pipeline(OneHotEncoder()).fit(words)  # which refuses made-up rows
    assert_array_equal(distributed.predict(encoder, split(words), "transform").compute().toarray(), np.eye(3)[y])


def test_errors_of_a_prediction(client):
    model, rows = LogisticRegression().fit(X, y), np.where(np.arange(N)[:, None] == 200, np.nan, X)
    with pytest.raises(ValueError, match="NaN, first in row 200, column 0"):
        distributed.predict(model, split(rows)).compute()
    with pytest.raises(ValueError, match=r"(?s)row 69.*partition 4"):
        distributed.predict(model, split(pd.DataFrame(rows))).compute()
    with pytest.raises(ValueError, match="X has 3 features"):
        distributed.predict(model, split(X[:, :3]))
    with pytest.raises(NotFittedError):
        distributed.predict(SVC(), split(X))
    with pytest.raises(ValueError, match="each row by itself"):
        distributed.predict(model, split(X), "fit_predict")


@pytest.mark.parametrize("k", [1, 60, N])
@pytest.mark.parametrize("rows", [TIED, TIED.astype(np.float32), pd.DataFrame(TIED, columns=list("abcd"))], ids=type)
def test_neighbours_on_a_cluster_are_the_local_ones(client, k, rows):
    expected = NearestNeighbors(n_neighbors=k).fit(rows).kneighbors(rows[:40])
    assert_same(list(distributed.kneighbors(split(rows), rows[:40], k)), list(expected), 0)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (TIED, {"metric": "cosine"}),
        (TIED, {"p": 3}),
        (TIED, {"p": 1}),
        (TIED + 1e6, {"metric": "seuclidean", "metric_params": {"V": [1, 2, 3, 7]}}),
        (TIED, {"metric": "canberra"}),
        (TIED * 1e-200, {}),
        (sparse.csr_array(TIED * (TIED > 1)), {}),
    ],
)
def test_neighbours_under_other_metrics(rows, options):
    expected = NearestNeighbors(n_neighbors=9, **options).fit(rows).kneighbors(rows[:40])
    assert_same(list(distributed.kneighbors(split(rows, (20,) * 20), rows[:40], 9, **options)), list(expected), 0)


def test_partitioned_queries_give_lazy_neighbours(client):
    lazy = distributed.kneighbors(split(TIED), split(X), return_distance=False)
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy.compute(), NearestNeighbors().fit(TIED).kneighbors(X)[1])


def test_errors_of_a_search():
    bad = np.where(np.arange(N)[:, None] == 200, np.nan, X)
    for rows, queries in ((bad, X), (X, bad), (X, split(bad))):
        with pytest.raises(ValueError, match="NaN, first in row 200"):
            dask.compute(distributed.kneighbors(split(rows), queries))
    with pytest.raises(ValueError, match="Ask for fewer"):
        distributed.kneighbors(split(X), X, N + 1)
    with pytest.raises(ValueError, match="needs all rows"):
        distributed.kneighbors(split(X), X, metric="gower")
