import numpy as np
import pytest
from scipy.special import expit

from sprylearn._base.stats.platt import fit_platt


def sample(n=300):
    rng = np.random.default_rng(0)
    scores = np.round(rng.standard_normal(n) * 1024) / 512
    return scores, rng.random(n) < expit(1.5 * scores - 1)


def probabilities(scores, positive, weights=None):
    slope, intercept = fit_platt(scores, positive, weights)
    return expit(slope * scores + intercept)


@pytest.mark.parametrize("kind", ["noisy", "separable", "outlier", "one class"])
def test_the_likelihood_is_flat_at_the_fit(kind):
    scores, positive = sample()
    positive = {"separable": scores > 0, "one class": scores > -99}.get(kind, positive)
    scores[np.argmax(positive)] += 1e9 * (kind == "outlier")
    targets = np.where(positive, (positive.sum() + 1) / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    errors = targets - probabilities(scores, positive)
    assert abs(errors.mean()) < 1e-10
    assert abs(errors @ scores) < 1e-8 * np.abs(scores).max()


@pytest.mark.parametrize(("unit", "origin"), [(1e-200, 0), (-1e300, 0), (1, 1e9)])
def test_unit_and_origin_do_not_matter(unit, origin):
    scores, positive = sample()
    want = probabilities(scores, positive)
    np.testing.assert_allclose(probabilities(scores * unit + origin, positive), want, atol=1e-6 if origin else 1e-12)


def test_weights_are_repeats():
    scores, positive = sample()
    weights = np.arange(len(scores)) % 4
    scores[0] = 1e300
    want = fit_platt(scores.repeat(weights), positive.repeat(weights))
    assert fit_platt(scores, positive, weights.astype(float)) == pytest.approx(want, rel=1e-10)


def test_equal_scores_give_the_smoothed_base_rate():
    np.testing.assert_allclose(probabilities(np.full(4, 7.0), np.arange(4) > 0), (3 * 4 / 5 + 1 / 3) / 4)
