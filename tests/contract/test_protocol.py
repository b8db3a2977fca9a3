"""Every estimator is a scikit-learn estimator."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from sprylearn._base.estimator.model import Model
from tests.contract.spec import all_cases, assert_same, for_cases

CHECKED = [(case.model(), case.spec) for case in all_cases() if case.spec.sklearn_checks]
FAILING = {repr(model): spec.failing_checks for model, spec in CHECKED}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [model for model, _ in CHECKED], expected_failed_checks=lambda model: FAILING[repr(model)], xfail_strict=True
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@for_cases()
def test_every_parameter_has_a_rule(case):
    assert issubclass(case.cls, Model)
    assert case.cls._rules.keys() == inspect.signature(case.cls).parameters.keys()


@for_cases()
def test_clone_is_unfitted_and_fits_alike(case):
    model, X, y = case.fitted()
    copy = clone(model)
    assert not copy.__sklearn_is_fitted__()
    assert_same(case.outputs(copy.fit(X, y), X), case.outputs(model, X))


@for_cases(lambda case: hasattr(case.cls, "predict") or hasattr(case.cls, "transform"))
def test_use_before_fit_is_refused(case):
    with pytest.raises(NotFittedError):
        case.outputs(case.model(), case.data()[0])


@for_cases(lambda case: case.spec.sklearn_checks)
def test_pipeline_gives_the_same_model(case):
    model, X, y = case.fitted()
    pipeline = make_pipeline(FunctionTransformer(), case.model()).fit(X, y)
    assert_same(case.outputs(pipeline[-1], X), case.outputs(model, X))


@for_cases(lambda case: case.spec.sklearn_checks)
def test_grid_search_in_two_processes(case):
    X, y = case.data()
    name, value = next(iter(case.model().get_params(deep=False).items()))

    def total(model, X, y=None):
        return sum(float(np.sum(output)) for output in case.outputs(model, X).values())

    searches = [
        GridSearchCV(case.model(), {name: [value]}, scoring=total, cv=2, n_jobs=n, error_score="raise") for n in (1, 2)
    ]
    assert searches[0].fit(X, y).best_score_ == searches[1].fit(X, y).best_score_


def test_import_loads_no_family():
    code = "import sys, sprylearn; assert 'sklearn' not in sys.modules; assert sprylearn.cluster.KMeans"
    subprocess.run([sys.executable, "-c", code], check=True)
