import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator

from sprylearn.calibration import CalibratedClassifierCV, MinimumCostClassifier
from sprylearn.ensemble import RandomForestClassifier
from sprylearn.linear_model import LogisticRegression
from sprylearn.metrics import brier_score_loss
from sprylearn.neighbors import KNeighborsClassifier


def make_data(class_count):
    rng = np.random.default_rng(4)
    y = rng.integers(class_count, size=6000)
    return rng.normal(size=(6000, class_count)) + 2.5 * np.eye(class_count)[y], y


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("method", ["sigmoid", "temperature"])
@pytest.mark.parametrize("model", [KNeighborsClassifier(8), RandomForestClassifier(15, random_state=0)])
def test_probabilities_of_zero_and_one_are_not_made_worse(model, method, class_count):
    X, y = make_data(class_count)
    uncalibrated = brier_score_loss(y[3000:], model.fit(X[:1500], y[:1500]).predict_proba(X[3000:]))
    calibrated = CalibratedClassifierCV(FrozenEstimator(model), method=method).fit(X[1500:3000], y[1500:3000])
    assert brier_score_loss(y[3000:], calibrated.predict_proba(X[3000:])) < 1.01 * uncalibrated


@pytest.mark.parametrize("penalty_inverse", [1e-3, 1e3])
def test_sound_probabilities_are_not_smoothed(penalty_inverse):
    model = CalibratedClassifierCV(LogisticRegression(C=penalty_inverse)).fit(*make_data(2))
    assert model.calibrated_classifiers_[0].smoothing == 0


def test_cost_table_with_boolean_labels():
    X, y = make_data(2)
    costs = pd.DataFrame({True: {False: 3, True: 0}, False: {False: 0, True: 7}})
    assert MinimumCostClassifier(cost_matrix=costs).fit(X, y == 1).cost_matrix_.tolist() == [[0, 3], [7, 0]]
