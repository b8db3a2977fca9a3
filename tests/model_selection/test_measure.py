from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sprylearn.model_selection import measure_function
from sprylearn.tree import DecisionTreeClassifier


def cube(d, n=150):
    return np.vstack([np.zeros(d), np.ones(d), np.random.default_rng(0).random((n, d))])


def test_a_constant_model():
    X = cube(3)
    result = measure_function(SimpleNamespace(predict=lambda X: np.zeros(len(X), int)), X, np.arange(len(X)) % 4)
    assert (result.complexity, result.fit, result.similarity, result.value) == (0, 0.25, -0.25, 0)


@pytest.mark.parametrize("d", [1, 2, 12])
def test_one_threshold_in_any_units(d):
    X = cube(d)
    model, distances = (
        SimpleNamespace(predict=lambda X: np.where(X[:, 0] > 1e9 + 500, "a", "b")),
        np.abs(X[:, 0] - 0.5),
    )
    rows = np.column_stack([1e9 + 1000 * X, np.ones(len(X))])
    result = measure_function(model, rows, model.predict(rows))
    np.testing.assert_allclose(result.distances, distances, atol=1e-6)
    assert result.complexity == pytest.approx(0.5, abs=0.05)  # three standard errors
    assert result.similarity_correct == pytest.approx(np.mean(1 - 2 ** (-np.sqrt(len(X)) * distances)), abs=1e-5)


def test_equal_accuracy_and_unequal_complexity():
    X = cube(3)
    X = X[np.abs(X[:, 0] - 0.5) > 0.2]
    simple = SimpleNamespace(predict=lambda X: X[:, 0] > 0.5)
    striped = SimpleNamespace(predict=lambda X: (X[:, 0] > 0.35) ^ (X[:, 0] > 0.5) ^ (X[:, 0] > 0.65))
    first, second = (measure_function(model, X, X[:, 0] > 0.5) for model in (simple, striped))
    assert first.fit == second.fit == 1
    assert first.complexity < second.complexity / 2
    assert first.value > second.value


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_tables(library):
    X = cube(2)
    y, table = X.sum(axis=1) > 1, library({"a": X[:, 0], "b": X[:, 1]})
    assert measure_function(DecisionTreeClassifier().fit(table, y), table, y) == measure_function(
        DecisionTreeClassifier().fit(X, y), X, y
    )
