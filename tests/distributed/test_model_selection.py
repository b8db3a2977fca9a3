import joblib
import numpy as np
from numpy.testing import assert_array_equal

from sprylearn.ensemble import RandomForestClassifier
from sprylearn.linear_model import LogisticRegression
from sprylearn.model_selection import compare, tune
from sprylearn.naive_bayes import GaussianNB
from tests.distributed.blocks import classes

X, y = classes()


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_compare_runs_its_folds_on_the_workers(client):
    models, before = [GaussianNB(), LogisticRegression(), RandomForestClassifier(5, random_state=0)], tasks_run(client)
    with joblib.parallel_config(backend="dask"):
        found = compare(X, y, models)
    expected = compare(X, y, models)
    assert tasks_run(client) > before
    assert found.names == expected.names
    np.testing.assert_equal(found.scores, expected.scores)


def test_tune_runs_its_folds_on_the_workers(client):
    grid, before = {"C": [0.01, 1, 100]}, tasks_run(client)
    with joblib.parallel_config(backend="dask"):
        found = tune(LogisticRegression(), grid, X, y)
    expected = tune(LogisticRegression(), grid, X, y)
    assert tasks_run(client) > before
    assert found.best_params_ == expected.best_params_
    assert_array_equal(found.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
