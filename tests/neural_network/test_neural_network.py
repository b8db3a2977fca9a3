import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network as theirs
from threadpoolctl import threadpool_limits

from sprylearn import neural_network as ours

pytestmark = pytest.mark.filterwarnings("ignore:.*Maximum iterations", "ignore:.*did not converge in max_iter")


def make_data(n=450, d=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, (X[:, :3] + rng.standard_normal((n, 3))).argmax(axis=1), rng.random(n)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"activation": "tanh", "solver": "sgd", "hidden_layer_sizes": (9, 5), "batch_size": 7},
        {"activation": "logistic", "solver": "sgd", "nesterovs_momentum": False, "learning_rate": "adaptive", "tol": 1},
        {"early_stopping": True, "learning_rate_init": 0.05},
    ],
)
def test_follows_scikit_learn_step_for_step(name, params):
    X, y, weights = make_data()
    params = params | {"random_state": 0, "max_iter": 8, "n_iter_no_change": 2}
    actual, expected = (getattr(m, name)(**params).fit(X, y, weights) for m in (ours, theirs))
    assert_allclose(actual.loss_curve_, expected.loss_curve_, rtol=1e-9)
    assert_allclose(actual.coefs_[0], expected.coefs_[0], atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [60, 200])
def test_result_is_independent_of_thread_count(d, dtype):
    X, y, _ = make_data(d=d)
    actual = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            actual.append(ours.MLPClassifier(max_iter=2, random_state=0).fit(X.astype(dtype), y).coefs_[0])
    assert actual[0].dtype == dtype
    assert_array_equal(*actual)


def test_divergence_is_an_error_and_changes_nothing():
    X, y, _ = make_data()
    model = ours.MLPRegressor(activation="identity", solver="sgd", max_iter=20, random_state=0).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(standardize=False).fit(X * 1e6, y)
    assert_array_equal(model.predict(X), before)
