import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from sprylearn._kernels.neighbors import votes
from sprylearn._kernels.ranking import entropy_discretization, pava, threshold_curves
from sprylearn._kernels.system.python_tasks import call_each


@st.composite
def rows(draw, classes=2):
    """Values with many ties, class codes, and weights or None."""
    rng, n = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(1, 40))
    values = rng.integers(-3, draw(st.sampled_from([0, 5, 100])), n).astype(float)
    return values, rng.integers(0, classes, n), rng.integers(1, 5, n).astype(float) if draw(st.booleans()) else None


def ones_for(weights, n):
    return np.ones(n) if weights is None else weights


def sides(scores, codes, weights):
    for code in (1, 0):
        own = np.flatnonzero(codes == code)
        own = own[np.argsort(scores[own])]
        yield from (scores[own], None if weights is None else weights[own])


@given(rows(), st.sampled_from([np.float32, np.float64]))
def test_separate(data, dtype):
    values, codes, _ = data
    parted, count = threshold_curves.separate(values.astype(dtype), codes.astype(np.uint8))
    assert sorted(parted[:count]) == sorted(values[codes == 1])
    assert sorted(parted[count:]) == sorted(values[codes == 0])


@given(rows())
def test_steps_and_areas_equal_counting(data):
    scores, codes, weights = data
    w = ones_for(weights, len(scores))
    levels = np.unique(scores)[::-1]
    above = scores >= levels[:, None]
    want = levels, above @ (w * codes), above @ (w * (1 - codes)), above.sum(axis=1)
    np.testing.assert_array_equal(threshold_curves.steps(*sides(*data)), want)

    in_order = (np.sign(scores[:, None] - scores) + 1) / 2
    at_least = scores >= scores[:, None]
    precisions = (w * codes) @ (at_least @ (w * codes) / (at_least @ w))
    assert threshold_curves.areas(*sides(*data), 0, 0) == pytest.approx(
        ((w * codes) @ in_order @ (w * (1 - codes)), precisions)
    )


@given(rows(classes=7), st.booleans())
def test_pooling_equals_the_min_max_formula(data, has_keys):
    keys, values, weights = np.sort(data[0]), data[1].astype(float), data[2]
    n, w = len(keys), ones_for(weights, len(keys))
    cuts = np.flatnonzero(np.diff(keys, prepend=-9, append=999)) if has_keys else np.arange(n + 1)
    want = [
        max(min(np.average(values[a:b], weights=w[a:b]) for b in cuts[cuts > i]) for a in cuts[cuts <= i])
        for i in range(0, n, 3)
    ]
    means, ends = pava.pool(values, weights, keys if has_keys else None)
    np.testing.assert_allclose(means.repeat(np.diff(ends, prepend=0))[::3], want, atol=1e-12)
    assert (np.diff(means) >= 0).all()


@given(rows(), st.integers(1, 9000))
def test_interpolate(data, n):
    xs = np.unique(data[0])
    ys, queries = np.cos(xs), np.append(xs, np.linspace(-5, 105, n))
    np.testing.assert_allclose(pava.interpolate(xs, ys, queries, 2), np.interp(queries, xs, ys), atol=1e-14)


@given(rows(classes=3))
def test_best_cut_has_the_least_entropy(data):
    order = np.argsort(data[0])
    values, codes, w = data[0][order], data[1][order], ones_for(data[2], len(order))[order]

    def bits(chosen):
        return sum(w[side].sum() * entropy(np.bincount(codes[side], w[side])) for side in (chosen, ~chosen))

    run_codes, masses, may_cut = entropy_discretization.encode_runs(values, codes, None if data[2] is None else w, 3)
    cut = entropy_discretization.find_best_cut(run_codes, masses, may_cut, np.bincount(codes, w, 3))
    if np.ptp(values) == 0 or np.ptp(codes) == 0:
        assert cut == 0
    else:
        least = min(bits(values <= value) for value in np.unique(values)[:-1])
        assert bits(np.cumsum(w) <= masses[:cut].sum()) == pytest.approx(least)


@given(st.integers(0, 999), st.booleans())
def test_running_winners_equal_each_tally(seed, by_distance):
    rng = np.random.default_rng(seed)
    indices, codes, weights = rng.integers(0, 20, (9, 7)), rng.integers(0, 3, 20), rng.integers(1, 3, 20) * 1.0
    distances = np.sort(rng.integers(0, 4, (9, 7))) * 1.0 if by_distance else None
    for k, winners in enumerate(votes.predict_for_each_k(indices, distances, None, weights, codes, 3), 1):
        nearest = indices[:, :k].copy(), distances[:, :k].copy() if by_distance else None
        np.testing.assert_array_equal(winners, votes.count_votes(*nearest, None, weights, codes, 3, False))


@pytest.mark.parametrize("threads", [1, 2])
def test_calls_keep_their_order_and_their_errors(threads):
    assert call_each(str, range(99), threads) == list(map(str, range(99)))
    with pytest.raises(ZeroDivisionError):
        call_each(lambda x: 1 / (x - 70), range(99), threads)
