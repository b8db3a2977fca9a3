"""High-cardinality columns are used as far as their levels have support, in every tree model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier

from sprylearn.ensemble import (
    AdaBoostClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sprylearn.feature_selection import information_gain
from sprylearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.feature_selection.test_information_gain import PLAY, WEATHER

DETERMINISTIC_MODELS = [
    DecisionTreeClassifier(),
    DecisionTreeClassifier(criterion="entropy"),
    DecisionTreeRegressor(),
    DecisionTreeRegressor(criterion="absolute_error"),
    AdaBoostClassifier(n_estimators=20),
    HistGradientBoostingClassifier(max_iter=40),
    HistGradientBoostingRegressor(max_iter=40),
]
MODELS = [*DETERMINISTIC_MODELS, RandomForestClassifier(20, random_state=0), RandomForestRegressor(20, random_state=0)]
TRAIN_COUNT, ROW_COUNT = 800, 2400


def make_table(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
    return X, (X.a - X.b).to_numpy() + rng.normal(0, 0.4, ROW_COUNT), rng


def convert_target(model, y):
    return y > np.median(y) if is_classifier(model) else y


def score_held_out(model, X, y, weights=None):
    y = convert_target(model, y)
    model = clone(model).fit(X[:TRAIN_COUNT], y[:TRAIN_COUNT], sample_weight=weights)
    return model.score(X[TRAIN_COUNT:], y[TRAIN_COUNT:])


@pytest.mark.filterwarnings("ignore::UserWarning")  # new rows have unseen levels
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("level_count", [60, 400, ROW_COUNT])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_noise_levels_do_not_lower_the_score(model, level_count, is_weighted):
    X, y, rng = make_table(1)
    weights = rng.integers(1, 5, TRAIN_COUNT) if is_weighted else None
    noisy = X.assign(code=pd.Categorical(rng.permutation(ROW_COUNT) % level_count))
    assert score_held_out(model, noisy, y, weights) > score_held_out(model, X, y, weights) - 0.03


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_informative_levels_are_learned(model):
    X, y, rng = make_table(2)
    codes = rng.permutation(ROW_COUNT) % 80
    y = y + rng.normal(0, 4, 80)[codes]
    assert score_held_out(model, X.assign(code=pd.Categorical(codes)), y) > 0.8


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_an_identifier_has_no_importance_even_in_copied_rows(model):
    X, y, _ = make_table(3)
    rows = np.tile(np.arange(300), 3)
    X = X.assign(name=[f"person {index}" for index in range(ROW_COUNT)]).iloc[rows]
    assert clone(model).fit(X, convert_target(model, y[rows])).feature_importances_[-1] == 0


@pytest.mark.parametrize("has_numbers", [False, True])
@pytest.mark.parametrize("model", DETERMINISTIC_MODELS, ids=str)
def test_integer_weights_equal_repeats(model, has_numbers):
    X, y, rng = make_table(4)
    codes, weights = rng.integers(0, 40, 300), rng.integers(0, 4, 300)
    X = X[:300].assign(code=pd.Categorical(codes))[["code", "a"][: 1 + has_numbers]]
    y = convert_target(model, y[:300] + rng.normal(0, 1, 40)[codes])
    if "max_iter" in model.get_params():  # its default counts rows
        model = clone(model).set_params(min_samples_leaf=1, max_leaf_nodes=5, max_iter=10)
    rows = np.arange(300).repeat(weights)
    method = "predict_proba" if is_classifier(model) else "predict"
    weighted, repeated = clone(model).fit(X, y, sample_weight=weights), clone(model).fit(X.iloc[rows], y[rows])
    np.testing.assert_allclose(*(getattr(fit, method)(X.iloc[rows]) for fit in (weighted, repeated)), atol=1e-9)
    labels = y > np.median(y) if y.dtype.kind == "f" else y
    expected = information_gain(X.iloc[rows], labels[rows])
    np.testing.assert_allclose(information_gain(X, labels, sample_weight=weights), expected, atol=1e-12)


@pytest.mark.parametrize(
    "model", [DecisionTreeClassifier(), RandomForestClassifier(random_state=0), HistGradientBoostingClassifier()]
)
def test_the_weather_table_is_learned_beside_its_day_column(model):
    X = pd.DataFrame(WEATHER).assign(day=[f"day {index}" for index in range(14)])
    assert model.fit(X, PLAY).score(X, PLAY) == 1
    assert model.feature_importances_[-1] == 0


def test_a_lookup_table_and_an_interaction_are_learned():
    first, second = np.divmod(np.tile(np.arange(196), 6), 14)
    X = pd.DataFrame({"first": pd.Categorical(first), "second": pd.Categorical(second)})
    assert DecisionTreeClassifier().fit(X, (first + second) % 2).score(X, (first + second) % 2) == 1
    lookup = pd.DataFrame({"code": pd.Categorical(np.arange(100) % 50)})
    assert DecisionTreeRegressor().fit(lookup, np.arange(100) % 50).score(lookup, np.arange(100) % 50) == 1


@pytest.mark.parametrize("class_count", [2, 7])
def test_information_gain_is_adjusted_for_chance(class_count):
    rng = np.random.default_rng(5)
    codes = rng.permutation(840) % 140
    columns = {"identifier": np.arange(840), "noise": rng.integers(0, 200, 840), "exact": codes}
    gains = information_gain(pd.DataFrame(columns).astype("category"), codes % class_count)
    np.testing.assert_allclose(gains, [0, 0, np.log2(class_count)])
