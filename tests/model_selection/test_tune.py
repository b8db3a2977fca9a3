import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from sprylearn._base.estimator.model import Model
from sprylearn._base.validation.unseen_categories import expect_unseen_categories
from sprylearn.cluster import KMeans
from sprylearn.ensemble import (
    AdaBoostClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sprylearn.model_selection import tune
from sprylearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sprylearn.preprocessing import TableEncoder
from sprylearn.svm import SVC
from sprylearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

X, y = make_classification(150, 5, n_informative=3, n_classes=3, flip_y=0.1, random_state=0)
X = np.round(X * 2)  # many ties
TABLE = pd.DataFrame({"a": np.where(X[:, 0] > 2, np.nan, X[:, 0]), "b": [f"v{v}" for v in X[:, 1]], "c": X[:, 2]})
KS = [9, 1, 2, 4, 30]
SCALED = Pipeline([("scale", StandardScaler()), ("model", KNeighborsClassifier())])

# A model, its grid, its data, and the fits that each fold needs
SEARCHES = {
    "neighbours": (KNeighborsClassifier(), {"n_neighbors": KS, "weights": ["uniform", "distance"]}, X, 2),
    "weight function": (KNeighborsClassifier(weights=lambda d: 1 / (1 + d)), {"n_neighbors": KS}, X, 1),
    "neighbour means": (KNeighborsRegressor(weights="distance"), {"n_neighbors": np.array(KS)}, X, 1),
    "pruning": (DecisionTreeClassifier(random_state=0), {"ccp_alpha": [0.03, 0, 0.01, "cv"]}, TABLE, 2),
    "depth": (DecisionTreeRegressor(), {"max_depth": [3, None, 1, 5]}, TABLE, 1),
    "random depth": (DecisionTreeClassifier(max_features=2, random_state=0), {"max_depth": [2, 4]}, X, 2),
    "forest": (RandomForestClassifier(random_state=0), {"n_estimators": [7, 1, 3], "max_depth": [2, 6]}, TABLE, 2),
    "boosting": (HistGradientBoostingClassifier(min_samples_leaf=5), {"max_iter": [1, 9, 4]}, TABLE, 1),
    "stopping": (HistGradientBoostingRegressor(early_stopping=True, random_state=0), {"max_iter": [3, 99]}, X, 1),
    "stumps": (AdaBoostClassifier(random_state=0), {"n_estimators": [1, 12, 5]}, TABLE, 1),
    "pipeline": (SCALED, {"model__n_neighbors": KS, "scale__with_std": [True, False]}, X, 2),
    "encoder": (make_pipeline(TableEncoder(), SCALED), {"pipeline__model__n_neighbors": KS}, TABLE, 2),
    "swapped": (SCALED, [{"model__n_neighbors": KS}, {"model": [SVC()], "model__C": [1, 9]}, {}], X, 4),
    "foreign": (RidgeClassifier(), {"alpha": [1, 99]}, X, 0),
    "kernel": (SVC(kernel="precomputed"), {"C": [0.01, 0.1]}, X @ X.T, 2),
    "clusters": (KMeans(random_state=0), {"n_clusters": [2, 3]}, X, 2),
}


def assert_as_grid_search(result, search):
    assert result.cv_results_["params"] == search.cv_results_["params"]
    for name, values in search.cv_results_.items():
        if name.endswith("test_score"):
            np.testing.assert_allclose(result.cv_results_[name], values, rtol=1e-12, err_msg=name)
    assert result.best_params_ == search.best_params_


@pytest.mark.parametrize("name", SEARCHES)
def test_the_scores_of_grid_search_from_fewer_fits(name, monkeypatch):
    model, grid, data, fits = SEARCHES[name]
    with expect_unseen_categories():  # GridSearchCV would warn of held-out categories, and `tune` must not
        search = GridSearchCV(model, grid, cv=3).fit(data, y)
    result = tune(model, grid, data, y, cv=3)
    assert_as_grid_search(result, search)
    np.testing.assert_array_equal(result.best_estimator_.predict(data), search.predict(data))

    calls, check = [], Model._check_parameters
    monkeypatch.setattr(Model, "_check_parameters", lambda self: calls.append(self) or check(self))
    tune(model, grid, data, y, cv=3, refit=False)
    assert len({id(call) for call in calls}) - 3 * (name == "stumps") == 3 * fits


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss", "f1", "recall_macro", "average_precision", "jaccard"])
def test_scorers_with_weights_and_groups(scoring):
    model, grid = KNeighborsClassifier(), {"n_neighbors": KS}
    rows = {"sample_weight": np.arange(len(y)) % 3 + 1, "groups": np.arange(len(y)) // 7}
    search = GridSearchCV(model, grid, cv=GroupKFold(3), scoring=scoring).fit(X, y % 2 + 1, **rows)
    assert_as_grid_search(tune(model, grid, X, y % 2 + 1, cv=GroupKFold(3), scoring=scoring, **rows), search)


@pytest.mark.parametrize("scoring", ["lift", "break_even", "neg_rms", "neg_calibration_error"])
def test_our_own_scorers_take_text_labels(scoring):
    found = [
        tune(KNeighborsClassifier(), {"n_neighbors": KS}, X, labels, scoring=scoring).best_score_
        for labels in (y > 0, np.where(y > 0, "yes", "no"))
    ]
    assert found[0] == found[1]


def test_a_scoring_function_sees_the_whole_pipeline():
    def scoring(model, X, y):
        return model.score(X, y) - model[-1].n_neighbors / 100 + model[0].mean_[0]

    grid = {"model__n_neighbors": KS}
    assert_as_grid_search(
        tune(SCALED, grid, X, y, scoring=scoring, n_jobs=2), GridSearchCV(SCALED, grid, scoring=scoring).fit(X, y)
    )


def test_impact():
    result = tune(KNeighborsClassifier(), {"n_neighbors": KS}, X, y)
    means = pd.DataFrame(result.cv_results_)["mean_test_score"]
    assert result.impact_ == pytest.approx((means.mean(), means.max(), means.var(ddof=0), means.max() - means.min()))
    assert "optimistic" in repr(result)


def test_a_bad_setting_costs_only_its_own_score():
    with pytest.warns(FitFailedWarning, match=r"2 of the 4 settings have no score.*n_neighbors"):
        result = tune(KNeighborsClassifier(), {"n_neighbors": [0, 3, 5, 500]}, X, y)
    assert list(result.failures_) == [0, 3]
    assert result.best_score_ == tune(KNeighborsClassifier(), {"n_neighbors": [3, 5]}, X, y).best_score_


@pytest.mark.parametrize("mark", [None, np.nan, -1])
def test_unlabelled_rows_are_not_scored(mark):
    partly, grid = [mark if row % 3 == 0 else label for row, label in enumerate(y)], {"n_neighbors": KS}
    known = np.arange(len(y)) % 3 > 0
    result = tune(KNeighborsClassifier(), grid, X, partly, unlabelled=-1 if mark == -1 else None)
    assert_as_grid_search(result, GridSearchCV(KNeighborsClassifier(), grid).fit(X[known], y[known]))
    assert result.best_estimator_.classes_.tolist() == [0, 1, 2]


def test_messages():
    model, grid = KNeighborsClassifier(), {"n_neighbors": KS}
    with pytest.raises(ValueError, match=r"Invalid parameter 'model__k'|Invalid parameter 'k'"):
        tune(SCALED, {"model__k": KS}, X, y)
    with pytest.raises(ValueError, match="Unknown metric 'auc'"):
        tune(model, grid, X, y, scoring="auc")
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        tune(model, grid, X, y[1:])
    with pytest.raises(ValueError, match=r"5 of the 5 settings have no score.*multi_class"):
        tune(model, grid, X, y, scoring="roc_auc")
    with pytest.warns(UserWarning, match=r"classes \[2\] are absent from the training rows"):
        tune(model, grid, X, np.arange(len(y)) % 2 + 2 * (np.arange(len(y)) == 0), cv=KFold(3))
