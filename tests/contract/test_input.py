"""Any ordinary input gives the result of a clean array, and bad input gets an error that names the cause."""

import contextlib
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from sprylearn._base.estimator.score_model import ScoringModel
from tests.contract.spec import assert_same, for_cases


def named(X):
    return {f"x{j}": column for j, column in enumerate(X.T)}


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def misaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "read-only": read_only,
    "misaligned": misaligned,
    "big-endian": lambda X: X.astype(">f8"),
    "objects": lambda X: X.astype(object),
    "pandas": lambda X: pd.DataFrame(named(X)),
    "nullable": lambda X: pd.DataFrame(named(X), dtype="Float64"),
    "polars": lambda X: pl.DataFrame(named(X)),
    "arrow": lambda X: pa.table(named(X)),
}


def tags(case):
    return get_tags(case.model())


def predicts(case):
    return "labels_" not in case.outputs(*case.fitted()[:2])


@pytest.mark.parametrize("form", FORMS)
@for_cases()
def test_form_does_not_matter(case, form):
    model, X, y = case.fitted()
    given = FORMS[form](X)
    assert_same(case.outputs(case.model().fit(given, y), given), case.outputs(model, X))


@pytest.mark.parametrize("form", [np.asfortranarray, lambda X: np.asfortranarray(X, np.float32), FORMS["strided"]])
@for_cases(lambda case: issubclass(case.cls, ScoringModel))
def test_form_does_not_matter_to_many_rows(case, form):
    model, X, _ = case.fitted()
    given = form(np.tile(X, (251, 1))[7:])
    assert_same(case.outputs(model, given), case.outputs(model, np.ascontiguousarray(given)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
@for_cases()
def test_integers_equal_their_floats(case, dtype):
    X, y = case.data()
    X = np.round((X - X.min()) * 8)
    given = X.astype(dtype)
    assert_same(case.outputs(case.model().fit(given, y), given), case.outputs(case.model().fit(X, y), X))


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@for_cases(lambda case: tags(case).input_tags.sparse)
def test_sparse_equals_dense(case, container):
    X, y = case.data()
    X = np.column_stack([X, np.zeros((len(X), 30))])
    given = container(X)
    want = case.outputs(case.model().fit(X, y), X)
    assert_same(case.outputs(case.model().fit(given, y), given), want, case.spec.tolerance)


@for_cases(lambda case: hasattr(case.model(), "transform") or hasattr(case.cls, "kneighbors"))
def test_float32_stays_float32(case):
    X, y = case.data()
    X = X.astype(">f4")
    outputs = case.outputs(case.model().fit(X, y), X)
    assert outputs.get("transform", outputs.get("kneighbors")).dtype == np.float32


@for_cases()
def test_float32_gives_nearly_the_answer_of_float64(case):
    X, y = case.data()
    narrow = X.astype(np.float32)
    wide = narrow.astype(float)
    assert_same(case.outputs(case.model().fit(narrow, y), narrow), case.outputs(case.model().fit(wide, y), wide), 1e-3)


@for_cases()
def test_input_is_not_modified(case):
    X, y = case.data()
    before = pickle.dumps((X, y))
    case.outputs(case.model().fit(X, y), X)
    assert pickle.dumps((X, y)) == before


@pytest.mark.parametrize("container", [np.array, list, pd.Series, pd.Categorical, pl.Series])
@for_cases(lambda case: is_classifier(case.model()))
def test_string_labels(case, container):
    model, X, y = case.fitted()
    words = np.array(["a", "bb", "c c"])
    assert case.model().fit(X, container(words[y].tolist())).predict(X).tolist() == words[model.predict(X)].tolist()


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@for_cases(predicts)
def test_columns_are_matched_by_name(case, library):
    X, y = case.data()
    columns = named(X)
    model = case.model().fit(pd.DataFrame(columns), y)
    shuffled = {"id": ["text"] * len(X)} | dict(reversed(columns.items()))
    assert_same(case.outputs(model, library(shuffled)), case.outputs(model, pd.DataFrame(columns)))
    with pytest.raises(ValueError, match=r"missing.*'x0'"):
        case.outputs(model, library({name: column for name, column in shuffled.items() if name != "x0"}))


@for_cases(lambda case: predicts(case) and "test_columns_are_matched_by_name" not in case.spec.failing_points)
def test_columns_are_matched_by_integer_label(case):
    X, y = case.data()
    table = pd.DataFrame(X, columns=range(2020, 2020 + X.shape[1]))
    model = pickle.loads(pickle.dumps(case.model().fit(table, y)))
    assert_same(case.outputs(model, table.iloc[:, ::-1]), case.outputs(model, table))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@for_cases(lambda case: is_classifier(case.model()) and not case.takes("cv") and not case.takes("minus_one"))
def test_labels_that_are_mostly_distinct_warn(case):
    X, _ = case.data(n=24)
    with pytest.warns(UserWarning, match="13 classes in 24 rows"), contextlib.suppress(ValueError):
        case.model().fit(X, np.arange(24) % 13)


@for_cases(predicts)
def test_editing_the_training_data_does_not_change_the_model(case):
    X, y = case.data()
    arrays = {"X": X.copy(), "y": None if y is None else y.copy()}
    weights = {"sample_weight": np.ones(len(X))} if has_fit_parameter(case.cls, "sample_weight") else {}
    expected = case.outputs(case.model().fit(X, y, **weights), X)
    model = case.model().fit(*arrays.values(), **weights)
    for array in (arrays | weights).values():
        if array is not None:
            array[: len(X) // 2] = 0
    assert_same(case.outputs(model, X), expected)


@for_cases(lambda case: predicts(case) and not tags(case).input_tags.categorical)
def test_text_in_a_numeric_column_is_named(case):
    X, y = case.data()
    table = pd.DataFrame(named(X))
    model = case.model().fit(table, y)
    with pytest.raises(ValueError, match=r"'x0'.*'n/a'"):
        case.outputs(model, table.assign(x0="n/a"))


@for_cases(lambda case: "_schema" not in vars(case.fitted()[0]))
def test_text_column_points_to_the_encoder(case):
    X, y = case.data()
    with pytest.raises(ValueError, match=r"'job'.*TableEncoder"):
        case.model().fit(pd.DataFrame(named(X)).assign(job="clerk"), y)


def with_cell(X, value):
    X = X.astype(float)
    X[3, 0] = value
    return X


BAD_ROWS = {
    "infinity": (lambda X: with_cell(X, np.inf), "infinity"),
    "NaN": (lambda X: with_cell(X, np.nan), "NaN"),
    "masked": (lambda X: np.ma.masked_invalid(with_cell(X, np.nan)), "NaN"),
    "no rows": (lambda X: X[:0], "0 sample"),
    "no columns": (lambda X: X[:, :0], "0 feature"),
    "ragged": (lambda X: [*X.tolist()[1:], [1.0] * 99], "inhomogeneous"),
    "one axis too many": (lambda X: X[..., None], "dim 3"),
    "complex": (lambda X: X + 1j, "Complex"),
}


@for_cases()
def test_bad_rows_are_refused_and_change_nothing(case):
    model, X, y = case.fitted()
    want = case.outputs(model, X)
    accepts_infinity = model._largest_value == np.inf
    for spoil, cause in BAD_ROWS.values():
        if (cause == "NaN" and tags(case).input_tags.allow_nan) or (cause == "infinity" and accepts_infinity):
            continue
        with pytest.raises(ValueError, match=cause):
            model.fit(spoil(X), y)
        if "labels_" not in want:
            with pytest.raises(ValueError, match=cause):
                case.outputs(model, spoil(X))
    assert_same(case.outputs(model, X), want)


@for_cases(lambda case: tags(case).target_tags.required)
def test_bad_targets_are_refused_and_change_nothing(case):
    model, X, y = case.fitted()
    want = case.outputs(model, X)
    for bad, cause in ((y[1:], "inconsistent"), (np.where(np.arange(len(y)) == 5, np.inf, y), "infinity")):
        with pytest.raises(ValueError, match=cause):
            model.fit(X[:, :1], bad)
    assert_same(case.outputs(model, X), want)


@for_cases(predicts)
def test_wrong_width_is_refused(case):
    model, X, _ = case.fitted()
    with pytest.raises(ValueError, match=f"expecting {X.shape[1]} features"):
        case.outputs(model, np.hstack([X, X]))


@for_cases()
def test_bad_parameters_are_named(case):
    X, y = case.data()
    for name in case.cls._rules:
        with pytest.raises(ValueError, match=f"'{name}' parameter of {case.cls.__name__}"):
            case.model(**{name: object()}).fit(X, y)
