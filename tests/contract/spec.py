"""Find every public estimator, and say how the contract is to exercise it.

An estimator gets the defaults of `Spec` unless a file in `specs/` lists it in `SPECS`, so none is left out.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from sprylearn._catalog import public_estimators

METHODS = ("predict", "predict_proba", "decision_function", "transform", "score_samples", "kneighbors")


def blobs(model, n=120, d=5, seed=0):
    """Three overlapping groups, on a binary grid so that shifting and narrowing them lose nothing."""
    rng = np.random.default_rng(seed)
    group = np.arange(n) % 3
    X = np.round((rng.standard_normal((n, d)) + 3 * np.eye(3, d)[group]) * 1024) / 1024
    if get_tags(model).input_tags.positive_only:
        X = np.abs(X)
    if is_regressor(model):
        return X, X[:, 0] - X[:, 1] + np.round(rng.standard_normal(n) * 64) / 256
    return X, group if is_classifier(model) or get_tags(model).target_tags.required else None


def method_outputs(model, X):
    """What each method that the model has returns for `X`, or its labels if it has none."""
    found = {}
    for name in METHODS:
        if hasattr(model, name):
            result = getattr(model, name)(X)
            result = result.toarray() if sparse.issparse(result) else result
            found[name] = np.asarray(result[0] if isinstance(result, tuple) else result)
    return found or {"labels_": model.labels_}


def long_fit(model):
    """A call that would run for seconds at least."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100_000, 40))
    y = rng.standard_normal(len(X)) if is_regressor(model) else rng.integers(0, 3, len(X))
    return lambda: [model.fit(np.abs(X), y) for _ in range(1000)]


@dataclass(frozen=True)
class Spec:
    params: dict = field(default_factory=dict)  # for a quick, seeded, converging fit
    variants: dict = field(default_factory=dict)  # further cases, by name: other parameters or a whole Spec
    data: Callable = blobs
    outputs: Callable = method_outputs
    long_call: Callable = long_fit
    threaded_rows: int = 30_000  # enough for a fit to use threads
    tolerance: float = 1e-9  # of the solver
    scale_free: bool = True  # the mathematics does not depend on a common unit
    shift_free: bool = True  # or on the origin
    sklearn_checks: bool = True  # False for models that take sequences, graphs or environments
    failing_checks: dict = field(default_factory=dict)  # scikit-learn's checks, each with its reason
    failing_points: dict = field(default_factory=dict)  # tests of the contract, each with its reason


@dataclass(frozen=True)
class Case:
    name: str
    cls: type
    spec: Spec

    def takes(self, parameter):
        return parameter in inspect.signature(self.cls).parameters

    def model(self, **params):
        seed = {"random_state": 0} if self.takes("random_state") else {}
        return self.cls(**seed | self.spec.params | params)

    def data(self, **size):
        return self.spec.data(self.model(), **size)

    def fitted(self, **size):
        X, y = self.data(**size)
        return self.model().fit(X, y), X, y

    def outputs(self, model, X):
        return self.spec.outputs(model, X)


def _discover():
    specs = {}
    for path in sorted((Path(__file__).parent / "specs").glob("*.py")):
        specs |= import_module(f"tests.contract.specs.{path.stem}").SPECS
    assert specs.keys() <= public_estimators().keys()
    for name, cls in public_estimators().items():
        spec = specs.get(name, Spec())
        yield Case(cls.__name__, cls, spec)
        for label, change in spec.variants.items():
            variant = change if isinstance(change, Spec) else replace(spec, params=spec.params | change)
            yield Case(f"{cls.__name__}-{label}", cls, variant)


def all_cases():
    return list(_discover())


def for_cases(applies=lambda case: True):
    """Run a test for each case that it applies to."""

    def decorate(test):
        params = []
        for case in filter(applies, all_cases()):
            reason = case.spec.failing_points.get(test.__name__)
            params.append(pytest.param(case, id=case.name, marks=[pytest.mark.xfail(reason=reason)] if reason else []))
        return pytest.mark.parametrize("case", params)(test)

    return decorate


def assert_same(got, want, tolerance=0.0):
    assert got.keys() == want.keys()
    for name, expected in want.items():
        if tolerance and expected.dtype.kind == "f":
            scale = np.abs(expected).max()
            np.testing.assert_allclose(got[name], expected, rtol=0, atol=tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], expected, err_msg=name)
