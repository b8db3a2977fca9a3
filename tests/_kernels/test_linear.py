"""Scorers, losses and back-propagation, against NumPy and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

from sprylearn._base.estimator.score_model import BEST, LOG_PROBABILITIES, PROBABILITIES, SCORES
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation.matrix_view import make_plain_rows
from sprylearn._kernels.linear import decision_scores, linear_loss
from sprylearn.linear_model._sparse_cg import compute_loss_and_gradient
from sprylearn.neural_network._training import WEIGHTS, NetworkTrainer, PackedNetwork

CONTAINERS = [np.float64, np.float32, sparse.csr_array]


def make_rows(n, d):
    rng = np.random.default_rng(d)
    return rng, (rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.7)).astype(np.float32).astype(float)


def compute_central_differences(function, point):
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape([(function(point + step) - function(point - step)) / 2e-6 for step in steps], point.shape)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("d", "k"), [(1, 1), (5, 2), (8, 5), (19, 1), (70, 17), (9, 33)])
def test_affine_outputs(d, k, packed, container):
    rng, X = make_rows(77, d)
    coef, intercepts = 30 * rng.standard_normal((k, d)), rng.standard_normal(k)
    scores, scorer = X @ coef.T + intercepts, decision_scores.Affine(coef, intercepts, True, packed)
    inputs, both = make_plain_rows(container(X)), np.hstack([0 * scores, scores]) if k == 1 else scores
    assert_allclose(scorer.answer(inputs, SCORES, 2), scores, atol=1e-11)
    assert_array_equal(scorer.answer(inputs, BEST, 2), both.argmax(axis=1))
    assert_allclose(scorer.answer(inputs, PROBABILITIES, 2), special.softmax(both, 1), rtol=1e-11, atol=1e-300)
    assert_allclose(scorer.answer(inputs, LOG_PROBABILITIES, 2), special.log_softmax(both, 1), atol=1e-11)


@pytest.mark.parametrize("d", [1, 4, 13, 27])
def test_quadratic_scores(d):
    rng, X = make_rows(41, d)
    means, whiteners, constants = rng.normal(size=(3, d)), np.triu(rng.normal(size=(3, d, d))), rng.normal(size=3)
    expected = constants - np.square((X - means[:, None]) @ whiteners).sum(axis=2).T / 2
    assert_allclose(decision_scores.Quadratic(means, whiteners, constants).answer(X, SCORES, 1), expected, rtol=1e-12)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("classes", [0, 2, 3, 9])
def test_linear_loss_and_gradient(classes, container):
    rng, X = make_rows(90, 7)
    k, weights, origin = classes if classes > 2 else 1, rng.random(90), rng.normal(size=7)
    codes, target = (rng.integers(0, classes, 90), None) if classes else (None, rng.normal(size=(90, 1)))

    def compute_naive_loss(parameters):
        scores = (X - origin) @ parameters[:, :-1].T + parameters[:, -1]
        if not classes:
            return weights @ np.square(scores - target)[:, 0] / 2
        return (
            -weights @ special.log_softmax(np.hstack([0 * scores, scores]) if k == 1 else scores, 1)[range(90), codes]
        )

    point = rng.normal(size=(k, 8))
    loss, gradient = compute_loss_and_gradient(
        Sample(container(X), weights, codes, 1, target), origin, point, np.empty((90, k))
    )
    assert loss == pytest.approx(compute_naive_loss(point), rel=1e-13)
    assert_allclose(gradient, compute_central_differences(compute_naive_loss, point), atol=1e-6)


@pytest.mark.parametrize("container", [np.float64, sparse.csr_array])
@pytest.mark.parametrize(
    ("hidden", "last"), [("relu", "softmax"), ("tanh", "logistic"), ("logistic", "identity"), ("identity", "exp")]
)
def test_network_gradient(hidden, last, container):
    rng, X = make_rows(61, 3)
    outputs = 1 if last == "identity" else 3
    shapes = [(3, 9), (9, 5), (5, outputs)]
    coefs, intercepts = [rng.normal(0, 0.4, s) for s in shapes], [rng.normal(0, 0.4, s[1]) for s in shapes]
    y = rng.integers(0, 3, 61) if last == "softmax" else rng.integers(0, 2, (61, outputs)).astype(float)
    network = PackedNetwork(container(X), coefs, intercepts, hidden, last, trainable=True)
    trainer = NetworkTrainer(network, container(X), y, rng.random(61), 0.3, None)

    def evaluate(flat):
        network.write_flat_vector(WEIGHTS, flat)
        return trainer.compute_loss_and_gradient(np.arange(61))

    point = network.read_flat_vector(WEIGHTS)
    assert_allclose(evaluate(point)[1], compute_central_differences(lambda flat: evaluate(flat)[0], point), atol=1e-8)


def test_the_two_loops_apply_the_bfgs_updates():
    rng = np.random.default_rng(0)
    moves = rng.normal(size=(4, 11))
    history = [(move, change, move @ change) for move, change in zip(moves, moves * rng.uniform(1, 5, 11), strict=True)]
    inverse, step = np.eye(11), rng.normal(size=11)
    for move, change, product in history:
        away = np.eye(11) - np.outer(move, change) / product
        inverse = away @ inverse @ away.T + np.outer(move, move) / product
    expected = inverse @ step
    linear_loss.run_lbfgs_second_loop(step, history, linear_loss.run_lbfgs_first_loop(step, history))
    assert_allclose(step, expected)
