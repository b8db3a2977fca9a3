"""Fitted state survives pickle and model files whole, and is checked when it comes back."""

import contextlib
import copy
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest

import sprylearn
from tests.contract.save_reference_models import SAVED
from tests.contract.saved_scenarios import SCENARIOS, compute_scenario_results
from tests.contract.spec import assert_same, for_cases
from tests.contract.test_input import named


def through_file(model, path):
    sprylearn.save(model, path)
    return sprylearn.load(path)


def through_memory_map(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


ROUTES = {
    "file": through_file,
    "pickle": lambda model, path: pickle.loads(pickle.dumps(model)),
    "memory map": through_memory_map,
}


@pytest.mark.parametrize("route", ROUTES)
@for_cases()
def test_round_trip_keeps_every_bit(case, route, tmp_path):
    X, y = case.data()
    table = pd.DataFrame(named(X))
    model = case.model().fit(table, y)
    want = case.outputs(model, table)
    loaded = ROUTES[route](model, tmp_path / "model")
    assert loaded.__getstate__().keys() == model.__getstate__().keys()
    assert repr(loaded) == repr(model)
    assert_same(case.outputs(loaded, table), want)


@for_cases()
def test_unfitted_model_round_trips(case, tmp_path):
    assert repr(through_file(case.model(), tmp_path / "model")) == repr(case.model())


@for_cases()
def test_file_from_an_earlier_release_opens(case):
    path = SAVED / f"{case.name}.spry"
    assert path.exists(), "run python -m tests.contract.save_reference_models"
    with np.load(path.with_suffix(".npz")) as file:
        want = dict(file)
    X = want.pop("X")
    assert_same(case.outputs(sprylearn.load(path), X), want, 1e-9)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_from_an_earlier_release_gives_its_results(name, tmp_path):
    path = SAVED / "scenarios" / f"{name}.spry"
    with np.load(path.with_suffix(".npz")) as file:
        expected = dict(file)
    assert_same(compute_scenario_results(name, sprylearn.load(path)), expected, 1e-9)
    saved_again = through_file(sprylearn.load(path), tmp_path / "model")
    assert_same(compute_scenario_results(name, saved_again), expected, 1e-9)


def spoilt_versions(array):
    yield from (array[:0], array[:-1], array[None], array.astype(np.float16) if array.dtype.kind == "i" else None)
    if array.dtype.kind == "i" and array.size:
        for value in (-7, np.iinfo(array.dtype).max):
            yield np.full_like(array, value)


@pytest.mark.filterwarnings("ignore")
@for_cases()
def test_spoilt_state_is_refused_or_harmless(case):
    model, X, _ = case.fitted()
    refused = 0
    for name, value in model.__getstate__().items():
        if isinstance(value, np.ndarray) and value.ndim and name not in model.get_params():
            for spoilt in spoilt_versions(value):
                altered = copy.copy(model)
                setattr(altered, name, spoilt)
                try:
                    loaded = pickle.loads(pickle.dumps(altered))
                except ValueError:
                    refused += 1
                else:
                    with contextlib.suppress(ValueError):
                        case.outputs(loaded, X)
    assert refused or not any(isinstance(value, np.ndarray) for value in vars(model).values())
