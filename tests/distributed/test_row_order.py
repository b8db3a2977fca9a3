"""Rows are never paired with the wrong targets, and a sequence is never cut."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.pipeline import make_pipeline

from sprylearn import distributed
from sprylearn.decomposition import PCA
from sprylearn.ensemble import RandomForestRegressor
from sprylearn.hmm import GaussianHMM
from sprylearn.linear_model import LinearRegression

VALUES = np.random.default_rng(0).normal(size=(90, 2))
X = pd.DataFrame(VALUES, np.random.default_rng(1).permutation(90), ["a", "b"])
Y = 2 * X["a"]


def restart_index(part):
    return part.reset_index(drop=True)


SORTED_X, ORDERED_X = dd.from_pandas(X, 3), dd.from_pandas(X, 3, sort=False)
MISALIGNED_INPUTS = {
    "series": (SORTED_X, Y),
    "series with a reset index": (dd.from_pandas(X.set_axis(X.index * 2), 3), restart_index(Y)),
    "array": (SORTED_X, Y.to_numpy()),
    "Dask array": (SORTED_X, da.from_array(Y.to_numpy(), 30)),
    "Dask series": (ORDERED_X, dd.from_pandas(Y, 2)),
    "sorted targets": (da.from_array(VALUES, (30, 2)), dd.from_pandas(Y, 2)),
    "other labels": (ORDERED_X, Y.set_axis(Y.index + 1)),
    "weights": (SORTED_X, dd.from_pandas(Y, 2), Y.abs()),
}
ALIGNED_INPUTS = {
    "series": (ORDERED_X, Y),
    "array": (ORDERED_X, Y.to_numpy()),
    "series with a reset index": (dd.from_pandas(X.set_axis(X.index * 2), 3, sort=False), restart_index(Y)),
    "both sorted by Dask": (SORTED_X, dd.from_pandas(Y, 4), 2.0),
    "series sorted by the user": (SORTED_X, Y.sort_index()),
    "column as a Dask array": (SORTED_X, (2 * SORTED_X["a"]).to_dask_array()),
    "index that restarts in each partition": (ORDERED_X.map_partitions(restart_index), restart_index(Y)),
}


@pytest.mark.parametrize("model", [LinearRegression(), RandomForestRegressor(2)])
@pytest.mark.parametrize("name", MISALIGNED_INPUTS)
def test_inputs_in_different_orders_are_refused(name, model):
    with pytest.raises(ValueError, match="sort=False"):
        distributed.fit(model, *MISALIGNED_INPUTS[name])


@pytest.mark.parametrize("name", ALIGNED_INPUTS)
def test_inputs_in_the_same_order_are_fitted(name):
    np.testing.assert_allclose(distributed.fit(LinearRegression(), *ALIGNED_INPUTS[name]).coef_, [2, 0], atol=1e-12)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_sequence_model_needs_one_block(method):
    model = GaussianHMM(2, n_iter=500, random_state=0).fit(VALUES + np.arange(90)[:, None] // 45 * 9)
    for wrapped in (model, make_pipeline(model)):
        with pytest.raises(ValueError, match="as a sequence"):
            distributed.predict(wrapped, da.from_array(VALUES, (30, 2)), method)
    actual = distributed.predict(model, da.from_array(VALUES, (90, 2)), method).compute()
    np.testing.assert_array_equal(actual, getattr(model, method)(VALUES))


def test_tasks_use_the_configuration_of_the_call():
    model, blocks = PCA(1).fit(VALUES), da.from_array(VALUES, (30, 2))
    with config_context(transform_output="pandas"):
        result = distributed.predict(model, blocks, "transform")
    np.testing.assert_allclose(result.compute()["pca0"], model.transform(VALUES)[:, 0])
    with config_context(transform_output="polars"), pytest.raises(TypeError, match="polars DataFrame"):
        distributed.predict(model, blocks, "transform")
