import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import roc_auc_score

from sprylearn.neural_network import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SMALL_NETWORK = {"hidden_layer_sizes": (16,), "learning_rate_init": 0.01, "max_iter": 60, "random_state": 0}


def make_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    return X, X[:, 0] + np.abs(X[:, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize(("unit", "origin"), [(1e-4, 0), (1e5, 0), (1, 2e9), (1e60, 0), (0.5, 20)])
def test_target_may_have_any_unit_and_origin(dtype, solver, unit, origin):
    X, y = make_regression()
    X, y = X.astype(dtype), unit * y + origin
    assert MLPRegressor(solver=solver, **SMALL_NETWORK).fit(X, y).score(X, y) > 0.9


def test_each_target_has_its_own_unit():
    X, y = make_regression()
    targets = np.column_stack([1e-5 * y, 1e5 * X[:, 2], X[:, 0]])
    assert MLPRegressor(**SMALL_NETWORK).fit(X, targets).score(X, targets) > 0.9


@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_poisson_target_may_have_any_unit(unit):
    X, y = make_regression()
    y = unit * np.exp(y / 2)
    assert MLPRegressor(loss="poisson", **SMALL_NETWORK).fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_features_may_have_any_unit_and_origin(container):
    X, y = make_regression()
    X = container(np.column_stack([X * [1, 1e-3, 1e6] + [1990, 0, 0], np.full(400, 1e9), np.zeros((400, 60))]))
    assert MLPRegressor(**SMALL_NETWORK).fit(X, y).score(X, y) > 0.9
    assert MLPClassifier(**SMALL_NETWORK).fit(X, y > 1).score(X, y > 1) > 0.9


def test_ordinary_data_is_not_standardized():
    X, y = make_regression()
    expected = MLPRegressor(standardize=False, **SMALL_NETWORK).fit(X, y)
    assert_array_equal(MLPRegressor(**SMALL_NETWORK).fit(X, y).predict(X), expected.predict(X))


@pytest.mark.parametrize("hidden_layer_sizes", [(), (8,)])
def test_partial_fit_continues_in_standardized_units(hidden_layer_sizes):
    X, y = make_regression()
    X, y = 50 * X + 300, 1e4 * y + 1e6
    parameters = {"hidden_layer_sizes": hidden_layer_sizes, "shuffle": False, "random_state": 0}
    model = MLPRegressor(**parameters)
    for _ in range(5):
        model.partial_fit(X, y)
    assert_allclose(model.predict(X), MLPRegressor(max_iter=5, **parameters).fit(X, y).predict(X), rtol=1e-9)


@pytest.mark.parametrize("class_count", [2, 3])
def test_early_stopping_learns_a_rare_class(class_count):
    rng = np.random.default_rng(1)
    y = np.where(rng.random(4000) < 0.025, class_count - 1, rng.integers(class_count - 1, size=4000))
    is_rare = y == class_count - 1
    X = rng.normal(size=(4000, 5)) + np.outer(is_rare, [1, 1, 0, 0, 0])
    model = MLPClassifier(early_stopping=True, random_state=0).fit(X[:3000], y[:3000])
    assert roc_auc_score(is_rare[3000:], model.predict_proba(X[3000:])[:, -1]) > 0.7
    assert len(model.validation_loss_curve_) == len(model.validation_scores_) == model.n_iter_
