import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import discriminant_analysis as sklearn_discriminants
from sklearn.metrics import log_loss

from sprylearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

each_model = pytest.mark.parametrize("model_class", [LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis])


def make_wide_classes(feature_count):
    rng = np.random.default_rng(4)
    y = np.arange(440) % 2
    return rng.normal(size=(440, feature_count)) + y[:, None] * 4 / feature_count**0.5, y


@each_model
@pytest.mark.parametrize("feature_count", [39, 64, 65, 300])
def test_wide_probabilities_beat_sklearn_and_a_uniform_guess(model_class, feature_count):
    X, y = make_wide_classes(feature_count)
    reference = sklearn_discriminants.LinearDiscriminantAnalysis().fit(X[:40], y[:40])
    actual = log_loss(y[40:], model_class().fit(X[:40], y[:40]).predict_proba(X[40:]))
    assert actual < min(np.log(2), log_loss(y[40:], reference.predict_proba(X[40:])))


@each_model
def test_wide_fit_ignores_units_and_repeats(model_class):
    X, y = make_wide_classes(90)
    expected = model_class().fit(X[:40], y[:40]).predict_proba(X)
    rescaled = X * np.geomspace(1e-4, 1e4, 90)
    actual = model_class().fit(rescaled[:40].repeat(3, axis=0), y[:40].repeat(3)).predict_proba(rescaled)
    assert_allclose(actual, expected, atol=1e-8)


@each_model
def test_a_separating_column_decides_a_wide_fit(model_class):
    X, y = make_wide_classes(300)
    X[:, 0] = y
    assert model_class().fit(X[:40], y[:40]).score(X, y) == 1


def test_zero_shrinkage_disables_the_regularization():
    X, y = make_wide_classes(300)
    model = LinearDiscriminantAnalysis(shrinkage=0).fit(X[:40], y[:40])
    assert np.abs(model.decision_function(X[:40])).min() > 1e6


def test_a_class_with_fewer_rows_than_columns_is_predicted():
    rng = np.random.default_rng(0)
    y = np.arange(300) < 6
    model = QuadraticDiscriminantAnalysis().fit(rng.normal(size=(300, 10)) + 3 * y[:, None], y)
    assert model.predict(rng.normal(size=(100, 10)) + 3).mean() > 0.95
