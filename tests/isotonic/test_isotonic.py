import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import isotonic

from sprylearn.isotonic import IsotonicRegression, isotonic_regression


@given(st.integers(0, 999), st.integers(2, 80), st.booleans(), st.sampled_from([None, 0.2]))
def test_as_scikit_learn(seed, n, increasing, y_max):
    rng = np.random.default_rng(seed)
    x, y, weights = rng.integers(0, 30, n) * 1.0, rng.normal(size=n), rng.random(n) + 0.1
    options, queries = {"increasing": increasing, "y_max": y_max}, np.linspace(-2, 32, 200)
    ours, theirs = (
        cls(out_of_bounds="clip", **options).fit(x, y, weights)
        for cls in (IsotonicRegression, isotonic.IsotonicRegression)
    )
    np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries), atol=1e-12)
    np.testing.assert_array_equal(ours.X_thresholds_, theirs.X_thresholds_)
    np.testing.assert_allclose(
        isotonic_regression(y, sample_weight=weights, **options),
        isotonic.isotonic_regression(y, sample_weight=weights, **options),
        atol=1e-12,
    )


def test_tiny_gaps_are_not_ties():
    x = np.arange(5) * 1e-20
    np.testing.assert_array_equal(IsotonicRegression().fit_transform(x, np.arange(5)), np.arange(5))


def test_an_item_of_weight_zero_follows_its_neighbour():
    assert isotonic_regression([9, 1, 7, 3, 2], sample_weight=[0, 1, 0, 1, 1]).tolist() == [1, 1, 1, 2.5, 2.5]


def test_beyond_the_range():
    assert np.isnan(IsotonicRegression().fit([1, 2], [1, 2]).predict([0, 1])).tolist() == [True, False]
    with pytest.raises(ValueError, match="outside the fitted range"):
        IsotonicRegression(out_of_bounds="raise").fit([1, 2], [1, 2]).predict([3])


def test_float32_feature_does_not_round_a_float64_target():
    feature, target = np.arange(20, dtype=np.float32), 2e9 + np.arange(20)
    np.testing.assert_array_equal(IsotonicRegression().fit(feature, target).predict(feature), target)
    assert IsotonicRegression().fit(feature, feature).predict(feature).dtype == np.float32
