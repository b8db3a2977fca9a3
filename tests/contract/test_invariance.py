"""Units, origin, threads and weights change a result only where the mathematics says so."""

import numpy as np
import pytest
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from tests.contract.spec import assert_same, for_cases
from tests.oracles import EPOCH

UNITLESS = ("predict", "predict_proba", "labels_")


def unitless_outputs(case, X, y):
    outputs = case.outputs(case.model().fit(X, y), X)
    assert all(np.isfinite(output).all() for output in outputs.values())
    return {name: output for name, output in outputs.items() if name in UNITLESS}


@pytest.mark.parametrize("unit", [2.0**-30, 2.0**100])
@for_cases(lambda case: case.spec.scale_free)
def test_units_do_not_matter(case, unit):
    X, y = case.data()
    assert_same(unitless_outputs(case, X * unit, y), unitless_outputs(case, X, y), case.spec.tolerance)


@for_cases(lambda case: case.spec.shift_free)
def test_origin_does_not_matter(case):
    X, y = case.data()
    # A mean near EPOCH is itself rounded by 1e-7.
    assert_same(unitless_outputs(case, X + EPOCH, y), unitless_outputs(case, X, y), max(case.spec.tolerance, 1e-5))


@for_cases()
def test_constant_and_duplicate_columns_work(case):
    X, y = case.data()
    X = np.column_stack([X, X[:, 0], np.ones(len(X))])
    assert all(np.isfinite(output).all() for output in case.outputs(case.model().fit(X, y), X).values())


@for_cases()
def test_same_bits_for_any_thread_count(case):
    X, y = case.data(n=case.spec.threaded_rows)
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(case.outputs(case.model().fit(X, y), X))
    assert_same(*results)


def takes_weights(case):
    return has_fit_parameter(case.model(), "sample_weight")


def weighted_and_repeated(case, most):
    X, y = case.data()
    weights = np.random.default_rng(1).integers(0, most + 1, len(X))
    weighted = case.model().fit(X, y, sample_weight=weights)
    repeated = case.model().fit(X.repeat(weights, axis=0), None if y is None else y.repeat(weights))
    results = [case.outputs(model, X) for model in (weighted, repeated)]
    if "labels_" in results[0]:
        results[0]["labels_"] = results[0]["labels_"].repeat(weights)
    return results


@for_cases(takes_weights)
def test_weight_zero_equals_absence(case):
    assert_same(*weighted_and_repeated(case, 1), case.spec.tolerance)


@for_cases(takes_weights)
def test_integer_weights_equal_repeats(case):
    assert_same(*weighted_and_repeated(case, 3), case.spec.tolerance)


@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
@for_cases(takes_weights)
def test_bad_weights_are_refused(case, bad):
    X, y = case.data()
    with pytest.raises(ValueError, match="sample_weight"):
        case.model().fit(X, y, sample_weight=np.where(np.arange(len(X)) == 7, bad, 1))
