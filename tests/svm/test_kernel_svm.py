"""SVC, SVR and OneClassSVM against LIBSVM and the optimality conditions."""

import pickle
import warnings
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm as libsvm
from sklearn.exceptions import ConvergenceWarning

import sprylearn
from sprylearn import svm
from sprylearn.svm._pairwise_coupling import couple_probabilities
from tests.oracles import EPOCH
from tests.svm.reference import (
    KERNELS,
    compute_kernel_matrix,
    compute_kkt_gap,
    expand_coefficients,
    make_indicators,
    make_noisy_classes,
)

pytestmark = pytest.mark.filterwarnings("ignore:The kernel is not positive")
MODELS = {"SVC": 2, "SVR": 0, "OneClassSVM": 0}


def build_dual_problem(name, y, weights, C):
    zeros = np.zeros(len(y))
    if name == "SVC":
        return 2.0 * y - 1, -C * weights * (y == 0), C * weights * (y == 1), 0.0
    return (y, -C * weights, C * weights, 0.1) if name == "SVR" else (zeros, zeros, weights, 0.0)


def compute_output(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", MODELS)
def test_optimum_matches_libsvm(name, kernel):
    X, y = make_noisy_classes(700, k=MODELS[name])
    X += 1
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    params = KERNELS[kernel] | {"tol": 2e-4} | ({"nu": 0.3} if name == "OneClassSVM" else {"C": 2.0})
    ours, theirs = (getattr(lib, name)(**params).fit(X, y, sample_weight=weights) for lib in (svm, libsvm))
    K, (targets, low, high, epsilon) = (
        compute_kernel_matrix(X, X, **KERNELS[kernel]),
        build_dual_problem(name, y, weights, 2),
    )
    beta, reference = expand_coefficients(ours, len(X)), expand_coefficients(theirs, len(X))
    assert compute_kkt_gap(K, targets, beta, low, high, epsilon) <= 2e-4
    assert beta.sum() == pytest.approx(reference.sum(), abs=1e-9)
    objectives = [b @ K @ b / 2 - targets @ b + epsilon * np.abs(b).sum() for b in (beta, reference)]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-5)
    np.testing.assert_allclose(compute_output(ours, X), K @ beta + ours.intercept_, atol=1e-9)
    np.testing.assert_allclose(compute_output(ours, X), compute_output(theirs, X), atol=0.02)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("shape", ["ovo", "ovr"])
def test_several_classes_have_scikit_learns_attributes(kernel, shape):
    X, y = make_noisy_classes(300, k=5)
    params = {"kernel": kernel, "tol": 1e-6, "decision_function_shape": shape, "class_weight": {1: 1.2}}
    ours, theirs = svm.SVC(**params).fit(X, y), libsvm.SVC(**params).fit(X, y)
    for name in ("support_", "n_support_", "support_vectors_", "class_weight_", "shape_fit_"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    for name in ("dual_coef_", "intercept_", "coef_")[: 3 if kernel == "linear" else 2]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("form", ["indicators", "narrow", "wide"])
def test_mostly_constant_columns(kernel, form, tmp_path):
    X, y = make_indicators(400)
    params = KERNELS[kernel] | {"gamma": 0.01}
    if form != "indicators":
        X = np.hstack([np.where(np.abs(X) > 1, X, 0), np.zeros((len(X), 1100 * (form == "wide")))])
    inputs = X if form == "indicators" else sparse.csr_array(X)
    sprylearn.save(svm.SVC(**params, C=0.1, tol=1e-8).fit(inputs, y), tmp_path / "model")
    model, K = sprylearn.load(tmp_path / "model"), compute_kernel_matrix(X, X, **params)
    expected = svm.SVC(kernel="precomputed", C=0.1, tol=1e-8).fit(K, y).decision_function(K)
    for rows in (X, sparse.csr_array(X), X[:1]):
        np.testing.assert_allclose(model.decision_function(rows), expected[: rows.shape[0]], atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_precomputed_and_callable_kernels(name):
    X, y = make_noisy_classes(150, k=MODELS[name])
    function, make = partial(compute_kernel_matrix, **KERNELS["rbf"]), partial(getattr(svm, name), tol=1e-9)
    expected = compute_output(make(**KERNELS["rbf"]).fit(X, y), X[:40] + 0.1)
    np.testing.assert_allclose(compute_output(make(kernel=function).fit(X, y), X[:40] + 0.1), expected, atol=1e-7)
    for dtype, error in ((np.float64, 1e-7), (np.float32, 1e-4)):
        model = make(kernel="precomputed").fit(function(X, X).astype(dtype), y)
        np.testing.assert_allclose(compute_output(model, function(X[:40] + 0.1, X).astype(dtype)), expected, atol=error)


def count_shared_letters(left, right):
    return np.array([[len(set(a) & set(b)) for b in right] for a in left])


def test_callable_kernel_on_texts():
    model = svm.SVC(kernel=count_shared_letters, C=10).fit(["ab", "abc", "b", "xy", "xyz", "z"], [0, 0, 0, 1, 1, 1])
    assert pickle.loads(pickle.dumps(model)).predict(["cab", "zy"]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="not numbers"):
        model.predict(np.ones((2, 1)))


def test_gamma_scale_is_weighted():
    X, y = make_indicators(60)
    X, weights = X * (X > 1), np.arange(60) % 3
    expected = 1 / (X.shape[1] * X.repeat(weights, axis=0).var())
    for inputs in (X, sparse.csr_array(X)):
        assert svm.SVC().fit(inputs, y, sample_weight=weights)._gamma == pytest.approx(expected, rel=1e-12)


def test_large_c_satisfies_kkt_conditions():
    X, y = make_noisy_classes(500)
    for params, C in ((KERNELS["linear"], 1e4), (KERNELS["rbf"], 1e6)):
        beta = expand_coefficients(svm.SVC(**params, C=C).fit(X, y), len(X))
        assert compute_kkt_gap(compute_kernel_matrix(X, X, **params), beta=beta, **build_svc_problem(y, C)) <= 1.01e-3


def build_svc_problem(y, C):
    return {"targets": 2.0 * y - 1, "low": -C * (y == 0), "high": C * (y == 1)}


def test_unscaled_columns_reach_the_optimum():
    Z, y = make_noisy_classes(150, 2)
    X = Z * [12, 40_000] + [45, EPOCH]
    model = svm.SVC(kernel="linear").fit(X, y)
    primal = np.square(model.coef_).sum() / 2 + np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0).sum()
    dual = np.abs(model.dual_coef_).sum() - np.square(model.coef_).sum() / 2
    assert primal == pytest.approx(dual, rel=1e-3)


@pytest.mark.parametrize("params", [{"C": np.inf, "kernel": "linear"}, {"C": 1e30}])
def test_an_unreachable_optimum_warns(params):
    X, y = make_noisy_classes(40)
    with pytest.warns(ConvergenceWarning, match="lower C"):
        model = svm.SVC(**params).fit(np.vstack([X, X]), np.r_[y, 1 - y])
    assert model.fit_status_ == 1
    assert np.isfinite(model.decision_function(X)).all()


def test_an_indefinite_kernel_warns():
    X, y = make_noisy_classes(100)
    with warnings.catch_warnings():
        warnings.resetwarnings()
        with pytest.warns(ConvergenceWarning, match="not positive semi-definite"):
            svm.SVC(kernel="sigmoid", gamma=2.0).fit(X, y)


@pytest.mark.parametrize(
    ("params", "X", "y", "cause"),
    [
        ({}, np.eye(3), [1, 1, 1], "got 1 class"),
        ({"kernel": "precomputed"}, np.ones((3, 2)), [0, 1, 1], "square"),
        ({"kernel": "precomputed"}, np.tri(3), [0, 1, 1], "symmetric"),
        ({"kernel": "poly", "gamma": 1.0}, 1e60 * np.eye(3), [0, 1, 1], "would exceed"),
        ({}, 1e-200 * np.eye(3), [0, 1, 1], "underflows"),
        ({"kernel": lambda X, Y: X @ Y.T * np.nan}, np.eye(3), [0, 1, 1], "kernel's result contains NaN"),
    ],
)
def test_invalid_input_raises(params, X, y, cause):
    with pytest.raises(ValueError, match=cause):
        svm.SVC(**params).fit(X, y)


def test_overflow_in_prediction_is_refused():
    X, y = make_noisy_classes(30)
    with pytest.raises(ValueError, match="too large"):
        svm.SVC(kernel="poly").fit(X, y).predict(X * 1e130)


def test_regression_does_not_depend_on_the_targets_unit_or_origin():
    X, y = make_noisy_classes(200, k=0)
    expected = svm.SVR(C=1, epsilon=0.1).fit(X, y).predict(X)
    np.testing.assert_allclose(svm.SVR(C=1e-9, epsilon=1e-10).fit(X, y * 1e-9).predict(X) * 1e9, expected, atol=0.01)
    np.testing.assert_allclose(svm.SVR(C=1, epsilon=0.1).fit(X, y + 1e12).predict(X) - 1e12, expected, atol=0.01)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed", partial(compute_kernel_matrix, kernel="linear")])
def test_no_support_vectors(kernel):
    model = svm.SVR(kernel=kernel, epsilon=9).fit(np.eye(3), [1, 2, 3])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(np.eye(3)), 2)


def test_at_most_nu_of_the_rows_are_outliers():
    X, _ = make_noisy_classes(400, 12)
    for nu in (0.001, 0.05, 0.5):
        model = svm.OneClassSVM(nu=nu).fit(X)
        assert np.mean(model.predict(X) == -1) <= nu <= len(model.support_) / len(X)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("k", [2, 4])
def test_probabilities_are_close_to_libsvms(k):
    X, y = make_noisy_classes(600, k=k)
    ours, theirs = (lib.SVC(probability=True, random_state=0).fit(X, y) for lib in (svm, libsvm))
    probabilities = ours.predict_proba(X)
    assert np.abs(probabilities - theirs.predict_proba(X)).mean() < 0.02
    np.testing.assert_allclose(ours.probA_, theirs.probA_, rtol=0.3)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(ours.predict(X), probabilities.argmax(axis=1))
    np.testing.assert_allclose(ours.decision_function(X), svm.SVC().fit(X, y).decision_function(X))


def test_coupling_recovers_consistent_probabilities():
    truth = np.random.default_rng(0).dirichlet(np.full(5, 3), 20)
    pair_probabilities = np.column_stack(
        [truth[:, a] / (truth[:, a] + truth[:, b]) for a, b in combinations(range(5), 2)]
    )
    np.testing.assert_allclose(couple_probabilities(pair_probabilities, 5), truth)


def test_a_class_of_weight_zero_is_never_predicted():
    X, y = make_noisy_classes(120, k=4)
    kept = y % 2 == 1
    for probability in (False, True):
        make = partial(svm.SVC, probability=probability, random_state=0, tol=1e-9)
        weighted, absent = make().fit(X, y, sample_weight=kept), make().fit(X[kept], y[kept])
        np.testing.assert_array_equal(weighted.predict(X), absent.predict(X))
    np.testing.assert_allclose(weighted.predict_proba(X)[:, 1::2], absent.predict_proba(X), atol=1e-6)
