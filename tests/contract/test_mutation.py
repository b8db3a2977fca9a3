"""A refit, an assignment or an edited model file never corrupts memory or leaves a stale cache.

A test here passes if the process survives. Out-of-bounds reads show reliably only under AddressSanitizer
(`.ci/sanitize`).
"""

import contextlib
import io
import json
import pickle
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import sprylearn
from tests.contract.corruption import copy_without_caches, list_corrupted_arrays, list_corrupted_values
from tests.contract.spec import assert_same, for_cases
from tests.contract.test_input import named, predicts, tags

pytestmark = pytest.mark.filterwarnings("ignore")


def fit_on_each_input(case):
    """Yield a fitted model with its data, for each kind of input that gives it a different state."""
    X, y = case.data(n=60)
    inputs = [X]
    if tags(case).input_tags.sparse:
        inputs.append(sparse.csr_array(np.column_stack([X, np.zeros((len(X), 30))])))
    if case.model()._takes_categories():
        inputs.append(pd.DataFrame(named(X)).assign(job=np.resize(["a", "b", "c", None], len(X))))
    for rows in inputs:
        yield case.model().fit(rows, y), rows, y


def call_every_reader(case, model, X, y):
    """Call whatever passes fitted state to a kernel. Any Python exception is an acceptable answer."""
    calls = [lambda: case.outputs(model, X), lambda: case.outputs(model, X[:1])]
    calls += [lambda name=name: getattr(model, name)(X) for name in ("predict_proba", "apply", "decision_path")]
    calls.append(lambda: copy_without_caches(model).partial_fit(X, y))
    for call in calls:
        with contextlib.suppress(Exception):
            call()


@for_cases(predicts)
def test_a_prediction_during_a_refit_is_that_of_one_fit(case):
    datasets = [case.data(n=120), case.data(n=60, seed=1)]
    query = datasets[1][0][:20]
    expected = [case.outputs(case.model().fit(*dataset), query) for dataset in datasets]
    model, is_done = case.model().fit(*datasets[0]), threading.Event()

    def predict_until_done():
        results = [case.outputs(model, query)]
        while not is_done.is_set() and len(results) < 300:
            results.append(case.outputs(model, query))
        return results

    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            predictions = pool.submit(predict_until_done)
            try:
                for dataset in datasets[::-1] * 3:
                    model.fit(*dataset)
            finally:
                is_done.set()
    finally:
        sys.setswitchinterval(switch_interval)
    if case.spec.sklearn_checks:  # the outputs of the other models take several calls each
        for outputs in predictions.result():
            for name, actual in outputs.items():
                assert any(np.array_equal(actual, fit_outputs[name]) for fit_outputs in expected), name
    assert_same(case.outputs(model, query), expected[0])


@for_cases(predicts)
def test_no_assignment_crashes_or_changes_another_model(case):
    for model, X, y in fit_on_each_input(case):
        expected = case.outputs(model, X)
        for name, value in model.__getstate__().items():
            for corrupted in list_corrupted_values(value):
                if name.startswith("_") or (name in model._rules and isinstance(corrupted, int) and corrupted > 1000):
                    continue  # private state is not for assignment, and a large count is only slow
                altered = model._variant()
                with contextlib.suppress(AttributeError, ValueError):
                    setattr(altered, name, corrupted)
                call_every_reader(case, altered, X, y)
        assert_same(case.outputs(model, X), expected)


def list_public_arrays(model):
    state = model.__getstate__()
    return [name for name in state if name[-1] == "_" and isinstance(state[name], np.ndarray) and state[name].size]


@pytest.mark.parametrize("is_in_place", [False, True], ids=["assigned", "in place"])
@for_cases(predicts)
def test_an_edited_attribute_leaves_no_stale_cache(case, is_in_place):
    fitted, X, _ = case.fitted()
    for name in list_public_arrays(fitted):
        model = pickle.loads(pickle.dumps(fitted))
        case.outputs(model, X)
        array = getattr(model, name)
        edited = array * 1.5 if array.dtype.kind == "f" else np.roll(array, 1, axis=-1)
        try:
            if is_in_place:
                array[...] = edited
            else:
                setattr(model, name, edited)
            expected = case.outputs(copy_without_caches(model), X)
        except ValueError, IndexError:  # the array is read-only, or the edit is not valid
            continue
        assert_same(case.outputs(model, X), expected)


@for_cases(predicts)
def test_no_edit_in_place_crashes(case):
    for fitted, X, y in fit_on_each_input(case):
        expected = case.outputs(fitted, X)
        for name in list_public_arrays(fitted):
            for corrupted in list_corrupted_arrays(getattr(fitted, name)):
                model = pickle.loads(pickle.dumps(fitted))
                if corrupted.shape == getattr(model, name).shape:
                    case.outputs(model, X[:1])
                    with contextlib.suppress(ValueError):
                        getattr(model, name)[...] = corrupted
                    call_every_reader(case, model, X, y)
        assert_same(case.outputs(fitted, X), expected)


def list_nodes(node):
    """Yield the container and the key of every value in a JSON document."""
    items = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in items:
        yield node, key
        yield from list_nodes(child)


def edit_member(data, members):
    """Replace one array, or one value of the manifest, by an invalid one."""
    name = data.draw(st.sampled_from(["manifest.json"] * len(members) + list(members)))
    if name == "manifest.json":
        manifest = json.loads(members[name])
        container, key = data.draw(st.sampled_from(list(list_nodes(manifest["model"]))))
        replacements = [None, True, -1, 0, 3, 2**70, 0.5, "", [], {}, *list_corrupted_values(container[key])]
        container[key] = data.draw(st.sampled_from(replacements))
        members[name] = json.dumps(manifest)
    else:
        array = np.atleast_1d(np.load(io.BytesIO(members[name])))
        np.save(buffer := io.BytesIO(), data.draw(st.sampled_from(list(list_corrupted_arrays(array)))).copy())
        members[name] = buffer.getvalue()


@for_cases()
def test_an_edited_file_with_valid_checksums_is_refused_or_harmless(case, tmp_path):
    path, originals, refusals = tmp_path / "model", [], []
    for model, X, y in fit_on_each_input(case):
        sprylearn.save(model, path)
        with zipfile.ZipFile(path) as archive:
            originals.append(({name: archive.read(name) for name in archive.namelist()}, X, y))

    @settings(max_examples=settings().max_examples // 2)
    @given(st.data())
    def load_edited_file(data):
        members, X, y = originals[data.draw(st.integers(0, len(originals) - 1))]
        members = dict(members)
        edit_member(data, members)
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        try:
            model = sprylearn.load(path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            call_every_reader(case, model, X, y)

    load_edited_file()
    assert refusals
    assert all(message.startswith("Cannot load") for message in refusals)


@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
@for_cases(lambda case: tags(case).input_tags.sparse)
def test_an_invalid_sparse_member_is_refused(case, part, tmp_path):
    model = list(fit_on_each_input(case))[1][0]
    sprylearn.save(model, tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    matrices = [node[key] for node, key in list_nodes(json.loads(members["manifest.json"])) if key == "csr"]
    for matrix in matrices:
        name = matrix[("data", "indices", "indptr").index(part)]["array"]
        array = np.load(io.BytesIO(members[name]))
        invalid_arrays = [array[:-1]] if part == "data" else [np.append(array[:-1], last) for last in (-1, 10**9)]
        for invalid in invalid_arrays:
            np.save(buffer := io.BytesIO(), invalid.astype(array.dtype))
            with zipfile.ZipFile(tmp_path / "edited", "w") as archive:
                for member, content in (members | {name: buffer.getvalue()}).items():
                    archive.writestr(member, content)
            with pytest.raises(ValueError, match="Cannot load"):
                sprylearn.load(tmp_path / "edited")
