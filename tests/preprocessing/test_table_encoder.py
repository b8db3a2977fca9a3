"""`TableEncoder`, and through it the schema reader that all models of raw tables share."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sprylearn.preprocessing import TableEncoder

DAYS = [datetime.date(2024, 1, day) if day else None for day in (1, 2, 0, 11)]
COLUMNS = {"age": [20, None, 40, 90], "job": ["b", "a", None, "b"], "owner": [True, None, False, True], "since": DAYS}
START = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC).timestamp()
ENCODED = np.array(
    [
        [20, 0, 1, 0, 1, START],
        [40, 1, 0, 0, 0, START + 86400],
        [40, 0, 0, 1, 0, START + 86400],
        [90, 0, 1, 0, 1, START + 864000],
    ]
)
TABLES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes().assign(since=pd.to_datetime(DAYS)),
    "categorical": lambda: pd.DataFrame(COLUMNS).assign(job=pd.Categorical(COLUMNS["job"], ["z", "b", "a"])),
    "iso text": lambda: pd.DataFrame(COLUMNS).assign(since=[day and day.isoformat() for day in DAYS]),
    "blank": lambda: pd.DataFrame(COLUMNS).assign(job=["b", "a", " ", "b"]),
    "decimal": lambda: pd.DataFrame(COLUMNS).assign(age=[Decimal(20), None, Decimal(40), Decimal(90)]),
    "arrow-backed": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categorical": lambda: pl.DataFrame(COLUMNS).cast({"job": pl.Categorical, "since": pl.Datetime("ms")}),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow dictionary": lambda: pa.table(COLUMNS | {"job": pa.array(COLUMNS["job"]).dictionary_encode()}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_reads_alike(kind):
    table, clean = TABLES[kind](), TABLES["pandas"]()
    np.testing.assert_array_equal(TableEncoder(scale=None).fit(table).transform(clean), ENCODED)
    np.testing.assert_array_equal(TableEncoder(scale=None).fit(clean).transform(table), ENCODED)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_long_tables_and_single_rows(library):
    encoder = TableEncoder(scale=None).fit(library(COLUMNS))
    long = library({name: cells * 50 for name, cells in COLUMNS.items()})
    np.testing.assert_array_equal(encoder.transform(long), np.tile(ENCODED, (50, 1)))
    for i in range(4):
        row = library({name: [cells[i]] for name, cells in COLUMNS.items()})
        np.testing.assert_array_equal(encoder.transform(row), ENCODED[[i]])


def test_lists_of_mixed_cells():
    rows = [list(row) for row in zip(*COLUMNS.values(), strict=True)]
    np.testing.assert_array_equal(TableEncoder(scale=None).fit_transform(rows), ENCODED)
    np.testing.assert_array_equal(
        TableEncoder(scale=None).fit_transform([[1.5, "a"], [2, "b"]]), [[1.5, 1, 0], [2, 0, 1]]
    )


def test_equal_to_scikit_learns_pipeline():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": np.where(rng.random(99) < 0.2, np.nan, rng.random(99)), "c": rng.choice(list("abc"), 99)}
    )
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    want = make_column_transformer((numbers, ["x"]), (OneHotEncoder(), ["c"])).fit_transform(table)
    np.testing.assert_allclose(TableEncoder().fit_transform(table), want, atol=1e-12)


def test_names_indicators_and_rare_levels():
    table = pd.DataFrame({"x": [1, None, 3, 4, 5, 6], "zip": [7, 7, 7, 8, 9, 10], "empty": np.nan})
    encoder = TableEncoder(add_indicator=True, max_categories=2, categorical_features=["zip"]).set_output(
        transform="pandas"
    )
    out = encoder.fit_transform(table)
    assert list(out) == ["x", "x is missing", "zip=7", "zip is infrequent", "empty", "empty is missing"]
    assert out["zip is infrequent"].tolist() == [0, 0, 0, 1, 1, 1]
    assert not encoder.transform(table.assign(empty=5))["empty"].any()


def test_an_identifier_column_gets_no_columns():
    x = np.random.default_rng(0).normal(size=400)
    table = pd.DataFrame({"x": x, "name": [f"name {index}" for index in range(390)] + ["Smith"] * 10})
    assert TableEncoder().fit(table).get_feature_names_out().tolist() == ["x", "name=Smith"]
    assert TableEncoder(min_frequency=1).fit_transform(table).shape == (400, 101)
    assert TableEncoder(min_frequency=11).fit_transform(table).shape == (400, 1)
    assert TableEncoder().fit_transform(table[["name"]]).shape == (400, 100)
    for weight, column_count in ((1e-3, 2), (2, 101)):  # a weight of 2 repeats each name
        assert (
            len(TableEncoder().fit(table, sample_weight=np.full(400, weight)).get_feature_names_out()) == column_count
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"age": ["20", "x", "1", "2"]}, "'age': it held numbers.*'x'"),
        ({"since": 1}, "'since': it held dates"),
        ({"since": "01/02/2024"}, "'since': it held dates"),
        ({"age": np.inf}, "infinity.*'age'"),
    ],
)
def test_a_changed_column_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        TableEncoder().fit(pd.DataFrame(COLUMNS)).transform(pd.DataFrame(COLUMNS).assign(**change))


def test_unreadable_tables():
    with pytest.raises(ValueError, match="unique"):
        TableEncoder().fit(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(TypeError, match="'tags'"):
        TableEncoder().fit(pl.DataFrame({"tags": [[1], [2]]}))
    with pytest.raises(TypeError, match="collect"):
        TableEncoder().fit(pl.LazyFrame(COLUMNS))
