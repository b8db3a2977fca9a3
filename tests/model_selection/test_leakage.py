"""Groups, weights and the choice of folds, at every level of a nested model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV as SklearnCalibratedClassifierCV
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sprylearn._base.estimator.cross_validation import BalancedGroupKFold
from sprylearn.calibration import CalibratedClassifierCV, MinimumCostClassifier
from sprylearn.linear_model import LogisticRegression
from sprylearn.model_selection import compare, tune
from sprylearn.naive_bayes import GaussianNB
from sprylearn.neighbors import KNeighborsClassifier
from sprylearn.semi_supervised import CoTrainingClassifier
from sprylearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


class GroupSpy(ClassifierMixin, BaseEstimator):
    """Records each prediction for a training group. Column 0 is the group, and column 1 the expected weight."""

    leak_counts = []
    weight_checks = []

    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y, sample_weight=None):
        self.classes_, self.groups_ = np.unique(y), X[:, 0]
        self.weight_checks.append(sample_weight is not None and np.array_equal(sample_weight, X[:, 1]))
        return self

    def predict_proba(self, X):
        self.leak_counts.append(np.isin(X[:, 0], self.groups_).sum())
        return np.full((len(X), 2), 0.5)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


GROUPS = np.tile(np.arange(36), 4)
WEIGHTS = 1.0 + np.arange(144) % 5
SPY_X, SPY_Y = np.column_stack([GROUPS, WEIGHTS, np.linspace(0, 1, 144)]), np.arange(144) // 36 % 2
NESTED_MODELS = {
    "plain": GroupSpy(),
    "calibrated": CalibratedClassifierCV(GroupSpy(), cv=2),
    "calibrated in a pipeline": make_pipeline("passthrough", CalibratedClassifierCV(GroupSpy(), cv=GroupKFold(2))),
    "calibrated by scikit-learn": SklearnCalibratedClassifierCV(GroupSpy(), cv=2),
    "costs": MinimumCostClassifier(CalibratedClassifierCV(GroupSpy(), cv=2)),
    "search": GridSearchCV(GroupSpy(), {"unused": [0]}, cv=2),
    "search of a pipeline": GridSearchCV(make_pipeline(GroupSpy()), {"groupspy__unused": [0]}, cv=GroupKFold(2)),
    "search of a calibration": GridSearchCV(CalibratedClassifierCV(GroupSpy(), cv=2), {}, cv=2, scoring="accuracy"),
    "calibrated search": CalibratedClassifierCV(GridSearchCV(GroupSpy(), {}, cv=2), cv=2),
    "stacking": StackingClassifier([("spy", GroupSpy())], cv=2),
    "voting": VotingClassifier([("spy", GroupSpy())], voting="soft"),
}


@pytest.mark.parametrize("is_routing_enabled", [False, True])
@pytest.mark.parametrize("name", NESTED_MODELS)
def test_groups_and_weights_reach_every_level(name, is_routing_enabled):
    model, options = NESTED_MODELS[name], {"cv": 2, "groups": GROUPS, "sample_weight": WEIGHTS}
    GroupSpy.leak_counts.clear()
    GroupSpy.weight_checks.clear()
    with config_context(enable_metadata_routing=is_routing_enabled):
        refitted = compare(SPY_X, SPY_Y, [model], metrics="accuracy", **options).best_estimator_
        tune(model, {}, SPY_X, SPY_Y, scoring="neg_log_loss", **options)
    assert len(GroupSpy.leak_counts) >= 4
    assert not any(GroupSpy.leak_counts)
    assert all(GroupSpy.weight_checks)
    assert repr(getattr(refitted, "cv", None)) == repr(getattr(model, "cv", None))


def test_routing_respects_a_declined_request_and_shares_pipeline_steps():
    X, y, weights = np.random.default_rng(0).normal(size=(144, 2)), SPY_Y, WEIGHTS
    grid = {"logisticregression__C": [0.1, 1]}
    model = make_pipeline(StandardScaler(), LogisticRegression())
    expected = tune(model, grid, X, y, scoring="neg_log_loss", sample_weight=weights).best_score_
    with config_context(enable_metadata_routing=True):
        assert tune(model, grid, X, y, scoring="neg_log_loss", sample_weight=weights).best_score_ == expected
        model[0].set_fit_request(sample_weight=False)
        refitted = tune(model, grid, X, y, sample_weight=weights).best_estimator_
    np.testing.assert_allclose(refitted[0].mean_, X.mean(axis=0))


def test_calibration_receives_groups_from_scikit_learn_routing():
    GroupSpy.leak_counts.clear()
    with config_context(enable_metadata_routing=True):
        cross_validate(CalibratedClassifierCV(GroupSpy()), SPY_X, SPY_Y, cv=GroupKFold(2), params={"groups": GROUPS})
    assert GroupSpy.leak_counts
    assert not any(GroupSpy.leak_counts)


def test_pruning_folds_keep_groups_together():
    rng = np.random.default_rng(1)
    groups = np.arange(400) // 5
    X, y = rng.normal(size=(80, 3))[groups], rng.integers(2, size=80)[groups]
    tree = DecisionTreeClassifier(ccp_alpha="cv", cv=4, random_state=0)
    grouped = tune(tree, {}, X, y, groups=groups).best_estimator_
    assert grouped.get_n_leaves() < tree.fit(X, y).get_n_leaves() / 2
    assert grouped.cv == 4


def test_co_training_folds_keep_groups_together():
    rng = np.random.default_rng(1)
    groups = np.arange(400) // 5
    X, y = rng.normal(size=(80, 3))[groups], rng.integers(2, size=80)[groups]
    model = CoTrainingClassifier(KNeighborsClassifier(1), random_state=0)
    assert model.fit(X, y, groups)._judgements[0][0][1] < 0.7 < 0.9 < model.fit(X, y)._judgements[0][0][0]


def test_balanced_group_folds_spread_a_rare_class():
    groups = np.arange(900) // 3
    y = (np.arange(900) % 300 == 7).astype(int)
    for train, test in BalancedGroupKFold(3, is_stratified=True).split(y, y, groups):
        assert (len(test), y[test].sum()) == (300, 1)
        assert not np.isin(groups[test], groups[train]).any()


def test_missing_group_is_refused():
    with pytest.raises(ValueError, match="groups has a missing value, first in row 0"):
        tune(GaussianNB(), {}, SPY_X, SPY_Y, groups=np.where(GROUPS, GROUPS, np.nan))


CONTAINERS = {
    "array": lambda values: values,
    "bits": lambda values: (values > 0).astype(int),
    "sparse": sparse.csr_array,
    "pandas with an identifier": lambda values: pd.DataFrame(values).rename(columns=str).assign(key=range(len(values))),
    "polars with text": lambda values: pl.DataFrame(values).with_columns(text=np.where(values[:, 0] > 0, "a", "b")),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_copied_rows_stay_in_one_fold(container):
    rng = np.random.default_rng(2)
    rows = rng.integers(150, size=500)
    X, y = CONTAINERS[container](rng.normal(size=(150, 24))[rows]), rng.integers(2, size=150)[rows]
    result = compare(X, y, [DecisionTreeClassifier(random_state=0)], metrics="accuracy")
    assert "with copied rows kept together" in repr(result)
    assert result.table["accuracy"][0] < 0.65


def test_copies_in_different_groups_stay_in_one_fold():
    rng = np.random.default_rng(2)
    X, y = np.tile(rng.normal(size=(200, 3)), (2, 1)), np.tile(rng.integers(2, size=200), 2)
    result = compare(X, y, [KNeighborsClassifier(1)], groups=np.arange(400) // 2, metrics="accuracy")
    assert "with groups and copied rows kept together" in repr(result)
    assert result.table["accuracy"][0] < 0.65


@pytest.mark.parametrize(("column_count", "row_count"), [(2, 300), (7, 300)])
def test_rows_that_are_equal_by_chance_are_shuffled(column_count, row_count):
    X = np.random.default_rng(3).integers(2, size=(row_count, column_count))
    result = compare(X, X[:, 0] ^ X[:, 1], [DecisionTreeClassifier()], metrics="accuracy")
    assert "Folds: shuffled and stratified." in repr(result)


class TimeSpy(DummyRegressor):
    """Predicts 1 if every training row is earlier than the query, and otherwise 0."""

    def fit(self, X, y):
        self.latest_ = np.max(np.asarray(X["step"]))
        return self

    def predict(self, X):
        return (np.asarray(X["step"]) > self.latest_).astype(float)


STEPS = np.arange(120) // 2
DATES = np.datetime64("2021-03-01", "ms") + STEPS * np.timedelta64(1, "D")
TIME_TABLES = {
    "ascending": pd.DataFrame({"step": STEPS, "day": DATES}),
    "descending": pd.DataFrame({"step": STEPS, "day": DATES})[::-1],
    "index": pd.DataFrame({"step": STEPS}, index=DATES),
    "stacked series": pd.DataFrame({"step": STEPS, "day": DATES}).iloc[np.r_[0:120:2, 1:120:2]],
    "missing dates": pd.DataFrame({"step": STEPS, "day": DATES}).mask(np.arange(240).reshape(120, 2) % 20 == 3),
    "polars": pl.DataFrame({"step": STEPS, "day": DATES}),
}


@pytest.mark.parametrize("name", TIME_TABLES)
def test_dated_rows_are_predicted_from_earlier_ones(name):
    result = compare(TIME_TABLES[name], np.ones(120), [TimeSpy()], encode=False, metrics="mae")
    assert "Folds: forward in time by" in repr(result)
    assert result.table["mae"][0] == 0


def test_unordered_dates_and_given_splitters_are_left_alone():
    X, y, models = TIME_TABLES["ascending"], np.linspace(0, 1, 120), [DecisionTreeRegressor()]
    assert "Folds: shuffled." in repr(compare(X.sample(frac=1, random_state=0), y, models))
    assert "Folds: KFold." in repr(compare(X, y, models, cv=KFold(3)))
    assert "Folds: as listed in cv." in repr(compare(X, y, models, cv=[(np.arange(60), np.arange(60, 120))]))
