"""One logical table gives one result, whatever its library, dtypes, spelling and size."""

import datetime
import uuid
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from sprylearn import load, save
from sprylearn._base.validation import arrays
from sprylearn._base.validation.unseen_categories import expect_unseen_categories
from sprylearn.linear_model import LinearRegression, LogisticRegression
from sprylearn.naive_bayes import NaiveBayes
from sprylearn.neighbors import KDTree, KNeighborsRegressor
from sprylearn.preprocessing import TableEncoder
from sprylearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]
ROW_COUNTS = [1, 63, 64, 100, 101, 1000, 1001]  # both sides of each size threshold of the readers


def convert_to_decimals(cells, format_spec):
    return [None if cell is None else Decimal(format(cell, format_spec)) for cell in cells]


def convert_to_iso(cells):
    return [None if cell is None else cell.isoformat() for cell in cells]


def split_into_dictionaries(cells):
    """An Arrow column whose chunks have different dictionaries."""
    middle = len(cells) // 2
    return pa.chunked_array(
        [pa.array(part, pa.string()).dictionary_encode() for part in (cells[:middle], cells[middle:])]
    )


def list_forms(pandas_dtypes, polars_dtypes, arrow_dtypes, *converters):
    """For each library, the functions that store a list of cells in one of several equivalent dtypes."""
    pandas_forms = [lambda cells, dtype=dtype: pd.Series(cells, dtype=dtype) for dtype in pandas_dtypes]
    polars_forms = [lambda cells, dtype=dtype: pl.Series(cells, dtype=dtype) for dtype in polars_dtypes]
    arrow_forms = [lambda cells, dtype=dtype: pa.array(cells, dtype) for dtype in arrow_dtypes]
    pandas_forms += [lambda cells, form=form: pd.arrays.ArrowExtensionArray(form(cells)) for form in arrow_forms]
    return {
        pd.DataFrame: [*pandas_forms, *converters],
        pl.DataFrame: [*polars_forms, *converters],
        pa.table: [*arrow_forms, *converters],
    }


COLORS = ["blue", "green", "red"]
FORMS = {
    "count": list_forms(
        [float, object, "Int16", "UInt64", "Float64", pd.SparseDtype(float, 0.0)],
        [pl.Int8, pl.UInt32, pl.Int128, pl.Float64],
        [pa.int16(), pa.uint64(), pa.float64()],
        lambda cells: convert_to_decimals(cells, "d"),
    ),
    "price": list_forms(
        [float, object, "Float64"], [pl.Float64], [pa.float64()], lambda cells: convert_to_decimals(cells, ".2f")
    ),
    "color": list_forms(
        [object, "str", "string", "category", pd.CategoricalDtype(["unused", *COLORS[::-1]])],
        [pl.String, pl.Categorical, pl.Enum([*COLORS[::-1], "unused"])],
        [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())],
    ),
    "account": list_forms([object, "Int64", "UInt64", "category"], [pl.Int64, pl.Int128], [pa.int64(), pa.uint64()]),
    "owner": list_forms([object, "boolean"], [pl.Boolean], [pa.bool_()]),
    "opened": list_forms(
        [object, "M8[ms]", "M8[ns]"],
        [pl.Datetime("ms"), pl.Datetime("ns")],
        [pa.timestamp("us"), pa.timestamp("ns")],
        convert_to_iso,
    ),
    "waited": list_forms([object, "m8[ms]", "m8[ns]"], [pl.Duration("ms")], [pa.duration("ms"), pa.duration("ns")]),
}
FORMS["color"][pa.table].append(split_into_dictionaries)


def draw_cells(row_count, seed):
    """A logical table with missing values. Its first three rows have every level."""
    rng = np.random.default_rng(seed)
    codes = np.concatenate([np.arange(3), rng.integers(3, size=row_count)])[:row_count].tolist()
    numbers = rng.integers(100, size=row_count).tolist()
    columns = {
        "count": numbers,
        "price": [number * 7 / 100 for number in numbers],
        "color": [COLORS[code] for code in codes],
        "account": [2**60 + code for code in codes],
        "owner": [code == 1 for code in codes],
        "opened": [datetime.datetime(2024, 1, 1) + datetime.timedelta(number, 0, 0, number) for number in numbers],
        "waited": [datetime.timedelta(milliseconds=1001 * number) for number in numbers],
    }
    for cells in columns.values():
        for row in np.flatnonzero(rng.random(row_count) < 0.1):
            cells[row] = None if row >= 3 else cells[row]
    return columns


def draw_table(data, columns):
    library = data.draw(st.sampled_from(LIBRARIES))
    return library({name: data.draw(st.sampled_from(FORMS[name][library]))(cells) for name, cells in columns.items()})


@settings(max_examples=120)
@given(
    data=st.data(),
    training_count=st.sampled_from(ROW_COUNTS[1:]),
    query_count=st.sampled_from(ROW_COUNTS),
    names=st.lists(st.sampled_from(list(FORMS)), min_size=1, unique=True),
)
def test_one_logical_table_gives_one_prediction(data, training_count, query_count, names):
    training, query = draw_cells(training_count, 0), draw_cells(query_count, 1)
    training, query = ({name: columns[name] for name in names} for columns in (training, query))
    y = np.arange(training_count) % 3
    categorical = ["account"] if "account" in names else None

    def compute_outputs(training_table, query_table):
        encoder = TableEncoder(categorical_features=categorical).fit(training_table)
        tree = DecisionTreeRegressor(categorical_features=categorical, random_state=0).fit(training_table, y)
        return encoder.transform(query_table), tree.predict(query_table)

    expected = compute_outputs(pd.DataFrame(training, dtype=object), pd.DataFrame(query, dtype=object))
    actual = compute_outputs(draw_table(data, training), draw_table(data, query))
    for actual_output, expected_output in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_output, expected_output)


def fit_encoder(cells, **parameters):
    return TableEncoder(scale=None, **parameters).fit(pd.DataFrame({"a": cells}))


def encode_cells(encoder, cells):
    return encoder.transform(pd.DataFrame({"a": cells}))


@pytest.mark.parametrize("row_count", ROW_COUNTS[1:])
@pytest.mark.parametrize(
    "levels", [[10, 20, 30], [0.5, 1.5, 2.5], pd.date_range("2020", periods=3), pd.interval_range(0, 3)]
)
def test_a_categorical_is_a_category_at_any_size(levels, row_count):
    cells = pd.Categorical.from_codes(np.arange(row_count) % 3, levels)
    np.testing.assert_array_equal(encode_cells(fit_encoder(cells), cells), np.eye(3)[cells.codes])


def test_a_few_rows_of_a_large_categorical_dtype():
    dtype = pd.CategoricalDtype([f"shop {index}" for index in range(500)])
    encoder = fit_encoder(pd.Series(["shop 7", "shop 400", None], dtype=dtype))
    assert encode_cells(encoder, pd.Series([None, "shop 7"], dtype=dtype)).tolist() == [[0, 0], [0, 1]]


def test_further_dtypes():
    keys = [uuid.UUID(int=index) for index in range(2)]
    assert encode_cells(fit_encoder(keys), [str(keys[1]).upper()]).tolist() == [[0, 1]]
    months = pd.period_range("1970-01", periods=2, freq="M")
    assert encode_cells(fit_encoder(months), months).ravel().tolist() == [0, 31 * 86400]
    times = pl.DataFrame({"a": [datetime.time(0, 1), datetime.time(2)]})
    assert TableEncoder(scale=None).fit_transform(times).ravel().tolist() == [60, 7200]
    bins = fit_encoder(pd.Series(pd.cut([1, 15], [0, 10, 20])).astype(object))
    assert encode_cells(bins, pd.arrays.IntervalArray([pd.Interval(10, 20), None])).tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("row_count", [100, 101])
@pytest.mark.parametrize(("other", "expected"), [("f4", "f4"), ("i1", "f8"), ("i8", "f8"), ("?", "f8")])
def test_a_table_is_float32_only_if_every_column_is(library, row_count, other, expected):
    table = library({"a": np.ones(row_count, "f4"), "b": np.ones(row_count, other)})
    assert arrays.read_matrix(table).dtype == expected


def test_a_large_table_of_sparse_columns_stays_sparse(monkeypatch):
    X = sparse.random_array((200, 6), density=0.3, rng=0).toarray()
    table, y = pd.DataFrame(X).astype(pd.SparseDtype(float, 0.0)), X[:, 0] > 0
    expected = LogisticRegression(tol=1e-10).fit(X, y).predict_proba(X)
    for limit, is_sparse in ((X.size, False), (X.size - 1, True)):
        monkeypatch.setattr(arrays, "_MAX_DENSIFIED_CELLS", limit)
        assert sparse.issparse(arrays.read_matrix(table, accept_sparse=True)) == is_sparse
        np.testing.assert_allclose(LogisticRegression(tol=1e-10).fit(table, y).predict_proba(table), expected, 1e-7)


@pytest.mark.parametrize(
    ("fitted", "actual"),
    [
        (["clerk", "part time"], ["CLERK", " Part\N{NO-BREAK SPACE} time "]),
        (["Gen\u00e8ve", "stra\u00dfe"], ["Gene\u0300ve", "STRASSE"]),
        (["00501", "10001"], [501, 10001]),
        ([7, 8], ["7", "8.0"]),
        ([7, 8], [Decimal(7), 8.0]),
        ([False, True], ["false", "TRUE"]),
        (["False", "True"], [False, True]),
        ([False, True], [0, 1]),
        ([0.1, 0.7], np.array([0.1, 0.7], np.float32)),
        (np.array([0.1, 0.7], np.float32), [0.1, 0.7]),
        ([2**60 + 1, 2**61 + 1], [2.0**60, 2.0**61]),
        (["2020-01-31", "2020-02-29"], pd.to_datetime(["2020-01-31", "2020-02-29"])),
        (["AB", "Ab"], ["AB ", " Ab"]),
    ],
)
def test_another_spelling_of_a_level_is_that_level(fitted, actual):
    assert encode_cells(fit_encoder(fitted, categorical_features=["a"]), actual).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("fitted", "actual"),
    [
        (["AB", "ab"], ["Ab"]),
        (["01", "001"], [1]),
        ([2**60, 2**60 + 1], [2.0**60]),
        ([2**24, 2**24 + 1], np.float32([2**24])),
    ],
)
def test_a_value_that_matches_several_levels_is_refused(fitted, actual):
    with pytest.raises(ValueError, match=r"column 'a'.*could be any of"):
        encode_cells(fit_encoder(fitted, categorical_features=["a"]), actual)


def test_whitespace_and_unicode_form_never_separate_levels():
    encoder = fit_encoder([" z", "z ", "\u00e9", "e\u0301", "Z"])
    assert encoder.categories_[0].tolist() == ["Z", "z", "\u00e9"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1970-01-02", 86400),
        (" 1970-01-02T00:01 ", 86460),
        ("1970-01-02 00:00:01.25", 86401.25),
        ("19700102", 86400),
        ("19700102T0001", 86460),
        ("1970-02", 31 * 86400),
        ("1970-W02-1", 4 * 86400),
        ("1970-01-01T09:00:05+09:00", 5),
        ("1970-01-01T00:00:05Z", 5),
        ("1970-01-01 00:00:05 UTC", 5),
    ],
)
def test_iso_8601_text_is_a_date(text, seconds):
    assert encode_cells(fit_encoder([text, None]), [text]).tolist() == [[seconds]]


@pytest.mark.parametrize(
    ("cells", "kind", "example"),
    [
        (["$1,234.50", "$99"], "numbers", r"\$1,234.50"),
        (["1.234,50 €", "12,00 €"], "numbers", "1.234,50 €"),
        (["1,234", "12"], "numbers", "1,234"),
        ([f"{index},5" for index in range(6)], "numbers", "0,5"),
        ([f"{index}%" for index in range(21)] * 3, "numbers", "0%"),
        ([str(index**3) for index in range(21)] * 3, "numbers", "0"),
        ([*map(str, range(30)), "?"], "numbers", r"\?"),
        ([1.5, "?", 2], "numbers", r"\?"),
        (["03/04/2020", "05/04/2020"], "dates", "03/04/2020"),
        (["3.4.2020 10:30"], "dates", "3.4.2020 10:30"),
        (["Apr 3, 2020", "3-Apr-20", "03APR2020"], "dates", "03APR2020"),
        (["2020-04-03", "2020/04/05"], "dates", "2020/04/05"),
        (["2020-04-03", "2020-02-30"], "dates", "2020-02-30"),
        (["2020-04-03", "N/A"], "dates", "N/A"),
    ],
)
def test_numbers_and_dates_in_other_text_are_refused(cells, kind, example):
    with pytest.raises(ValueError, match=f"column 'a'.*look like {kind}.*'{example}'.*Convert"):
        fit_encoder(cells)
    assert len(fit_encoder(cells, categorical_features=["a"]).categories_[0]) == len(set(cells))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{index * 37:05}" for index in range(30)],
        [str(index) for index in range(30)],
        [f"{index}.5" for index in range(20)] * 3,
        ["1.2.3", "1.10.20"],
        ["2011-12", "2012-13"],
        ["$0 - $999", "$1,000 or more"],
        ["May", "June"],
        ["1", "2", "3+", "?"],
    ],
)
def test_codes_and_labels_with_digits_are_categories(cells):
    assert len(fit_encoder(cells).categories_[0]) == len(set(cells))


def test_zoned_and_naive_times_do_not_mix():
    naive = pd.date_range("2020", periods=3, freq="h")
    zoned = naive.tz_localize("Asia/Tokyo")
    np.testing.assert_array_equal(
        encode_cells(fit_encoder(zoned), zoned.tz_convert("America/Lima")), encode_cells(fit_encoder(zoned), zoned)
    )
    for fitted, actual in ((zoned, naive), (naive, zoned), (naive, ["2020-01-01T00:00Z"])):
        with pytest.raises(ValueError, match=r"column 'a'.*time zone.*such as 20\d\d-.*Convert"):
            encode_cells(fit_encoder(fitted), actual)
    with pytest.raises(ValueError, match=r"column 'a'.*with a time zone.*without"):
        fit_encoder(["2020-01-01T00:00Z", "2020-01-01T00:00"])


@pytest.mark.parametrize("dtype", [object, float, "str", "category", "M8[s]", "Int8"])
@pytest.mark.parametrize("later", ["text", 5.0, pd.Timestamp("2020")])
@pytest.mark.parametrize("model", [DecisionTreeClassifier(), NaiveBayes(), KNeighborsRegressor(metric="gower")])
def test_a_column_that_was_empty_is_ignored(model, later, dtype):
    x = np.arange(70.0)
    table = pd.DataFrame({"x": x, "empty": pd.Series([None] * 70, dtype=dtype)})
    model.fit(table, x > 30)
    np.testing.assert_array_equal(model.predict(table.assign(empty=later)), model.predict(table))


YES_NO = ["yes"] * 170 + ["no"] * 830


def test_a_rare_unseen_category_is_missing_with_a_warning():
    with pytest.warns(UserWarning, match="column 'a'.*missing: 'maybe'") as caught:
        encoded = encode_cells(fit_encoder(YES_NO), ["maybe"] * 5 + YES_NO)
    assert not encoded[:5].any()
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="'maybe'"):
        encode_cells(fit_encoder(YES_NO), ["maybe"])


def test_new_identifiers_are_explained_by_chance():
    with pytest.warns(UserWarning, match="'id 500'.* and 495 more"):
        encode_cells(
            fit_encoder([f"id {index}" for index in range(500)]), [f"id {index}" for index in range(500, 1000)]
        )


@pytest.mark.parametrize(
    ("fitted", "actual"),
    [
        (YES_NO, [cell.replace("yes", "Y") for cell in YES_NO]),
        (YES_NO, pd.Categorical([cell.replace("yes", "Y") for cell in YES_NO])),
        (YES_NO, ["Y"] * 300 + YES_NO),
        (["yes"] * 50 + ["no"] * 20_000, ["Y"] * 50 + ["no"] * 20_000),
        (YES_NO, [True]),
        ([True, False], ["Y"]),
    ],
)
def test_a_recoded_column_is_refused(fitted, actual):
    encoder = fit_encoder(fitted)
    with pytest.raises(ValueError, match=r"column 'a'.*not seen at fit \(('Y'|True)\).*Recode"):
        encode_cells(encoder, actual)
    with expect_unseen_categories():
        assert not encode_cells(encoder, actual)[0].any()


def test_a_small_new_category_in_a_large_batch_is_no_recoding():
    with pytest.warns(UserWarning, match="'maybe'"):
        encode_cells(fit_encoder(YES_NO * 50), ["maybe"] * 100 + YES_NO * 50)


def test_a_categorical_dtype_explains_its_levels(tmp_path):
    dtype = pd.CategoricalDtype(["no", "yes", "maybe"])
    save(fit_encoder(pd.Series(YES_NO, dtype=dtype)), tmp_path / "model")
    with pytest.warns(UserWarning, match="'maybe'"):
        encode_cells(load(tmp_path / "model"), ["maybe"] * 500)
    with pytest.raises(ValueError, match="'Y'"):
        encode_cells(load(tmp_path / "model"), ["Y"] * 500)
    with pytest.warns(UserWarning, match="'maybe'"):
        encode_cells(fit_encoder(YES_NO), pd.Series(["maybe"] * 500, dtype=dtype))


@pytest.mark.parametrize("exponent", [1.1, 1.5, 3.0])
def test_samples_of_one_distribution_are_never_refused(exponent):
    rng = np.random.default_rng(0)
    for training_count, query_count in [(20, 5000), (5000, 20), (300, 300), (5000, 5000)] * 3:
        cells = [f"word {rank}" for rank in rng.zipf(exponent, training_count + query_count)]
        with warnings.catch_warnings(action="ignore"):
            assert len(encode_cells(fit_encoder(cells[:training_count]), cells[training_count:])) == query_count


def test_partial_fit_learns_levels_and_empty_columns():
    table = pd.DataFrame(
        {"job": ["b", "b ", "a", " b"], "note": [None, None, "x", "y"], "rank": pd.Categorical([1, 2, 1, 2])}
    )
    y = [0, 1, 0, 1]
    model = NaiveBayes().partial_fit(table[:2], y[:2], classes=[0, 1])
    model.partial_fit(table[2:].assign(rank=["1", "2"]), y[2:])
    np.testing.assert_allclose(model.predict_proba(table), NaiveBayes().fit(table, y).predict_proba(table))


LABEL_SETS = [
    [2020, 2021],
    [0, 1],
    [1, 0],
    [0.5, 1.5],
    ["a", 1],
    [("a", 1), ("a", 2)],
    pd.date_range("2020", periods=2),
]


@pytest.mark.parametrize("labels", LABEL_SETS)
def test_columns_are_matched_by_labels_of_any_type(labels, tmp_path):
    X = np.array([[0.0, 5], [1, 3], [2, 9]])
    table = pd.DataFrame(X, columns=pd.Index(labels))
    save(LinearRegression().fit(table, X[:, 0]), tmp_path / "model")
    model, reordered = load(tmp_path / "model"), table.iloc[:, ::-1]
    for query in (reordered, reordered.set_axis(list(map(str, reordered)), axis=1), X):
        np.testing.assert_allclose(model.predict(query), X[:, 0], atol=1e-12)
    assert not KDTree(table).query(reordered)[0].any()


def test_tables_without_labels_are_matched_by_position():
    X = np.array([[0.0, 5], [1, 3], [2, 9]])
    for fitted, actual in (([3, 7], None), (None, [3, 7]), ([0, 0], [1, 1])):
        model = LinearRegression().fit(pd.DataFrame(X, columns=fitted), X[:, 0])
        np.testing.assert_allclose(model.predict(pd.DataFrame(X, columns=actual)), X[:, 0], atol=1e-12)
    with pytest.raises(ValueError, match=r"missing: \['7'\]"):
        LinearRegression().fit(pd.DataFrame(X, columns=[3, 7]), X[:, 0]).predict(pd.DataFrame(X, columns=[3, 8]))


def test_names_match_apart_from_case_unless_that_is_ambiguous():
    table = pd.DataFrame({"age": [0.0, 1, 2], "net income": [5.0, 3, 9]})
    model = LinearRegression().fit(table, table["age"])
    respelled = table.set_axis(["AGE", " Net Income"], axis=1).iloc[:, ::-1]
    np.testing.assert_array_equal(model.predict(respelled), model.predict(table))
    with pytest.raises(ValueError, match=r"missing: \['age'\]"):
        model.predict(respelled.assign(Age=1))


def test_object_labels_may_be_numbers_or_booleans():
    X = [[0], [1]]
    for labels in ([3, 7], [False, True]):
        assert DecisionTreeClassifier().fit(X, np.array(labels, object)).predict(X).tolist() == labels
