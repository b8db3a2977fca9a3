"""A table in which every column is a category, as a row of codes for each column."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sprylearn._base.validation.array_layout import with_layout
from sprylearn._base.validation.level_matching import UNSEEN
from sprylearn._base.validation.schema import Schema, learn_schema
from sprylearn._base.validation.tables import Table
from sprylearn._base.validation.unseen_categories import expect_unseen_categories

LIBRARIES = ("pandas", "polars", "pyarrow")

_MAX_FRACTIONAL_STATES = 50  # distinct ones, beyond which a column is surely a measurement


def learn_codes(table: Table, weights: np.ndarray | None) -> tuple[Schema, np.ndarray, np.ndarray | None]:
    """The states of the rows that have weight, and their codes and weights. Missing is coded after the states."""
    schema, (values,) = learn_schema([_to_column_major(table)], range(table.width), "F")
    codes = np.fmin(values.T, schema.n_levels[:, None]).astype(np.int32)
    levels = list(schema.levels)
    if weights is not None and not weights.all():
        codes, weights = codes[:, weights > 0], weights[weights > 0]
        for j, column in enumerate(codes):
            used, column[:] = np.unique(column, return_inverse=True)
            levels[j] = tuple(levels[j][code] for code in used if code < len(levels[j]))
    for j, states in enumerate(levels):
        _check_finite_states(states, table.title(j))
        if not states:
            raise ValueError(f"In X, {table.title(j)} has no values. Drop it.")
        if len(states) > _MAX_FRACTIONAL_STATES and (
            fraction := next((x for x in states if isinstance(x, float) and x % 1), 0)
        ):
            raise ValueError(
                f"A network needs categories, but {table.title(j)} holds {len(states):,} distinct numbers such as "
                f"{fraction:.6g}. Cut it into bins first, for example with pandas.qcut or KBinsDiscretizer."
            )
    return Schema(schema.kinds, tuple(levels)), codes, weights


def _to_column_major(table: Table) -> Table:
    is_numbers = isinstance(table.native, np.ndarray) and table.native.dtype.kind == "f"
    return Table(with_layout(table.native, "F"), None) if is_numbers else table


def _check_finite_states(states: Any, title: str) -> None:
    if np.inf in states or -np.inf in states:
        raise ValueError(f"Input X contains infinity in {title}. Drop or replace those values.")


def read_codes(table: Table, schema: Schema) -> np.ndarray:
    """Missing is -1, and a state that was not seen at fit is `UNSEEN`."""
    with expect_unseen_categories():  # the network has its own answer to them
        values = schema.read(_to_column_major(table), "F").T
    codes = np.fmax(values, -1).astype(np.int64)
    for j in np.flatnonzero(codes.min(axis=1) < 0).tolist():
        column = table.read_column(j).as_category()
        _check_finite_states(column.levels, table.title(j))
        codes[j, (codes[j] < 0) & (column.values >= 0)] = UNSEEN
    return codes


def get_library_name(table: Table) -> Any:
    """The name of the library of a table with column names, if it is a common one."""
    name = str(nw.from_native(table.native).implementation) if table.names else None
    return name if name in LIBRARIES else None


def build_state_array(states: tuple[Any, ...]) -> np.ndarray:
    """NumPy would turn the numbers beside a text into text."""
    return np.array(states, object if len({isinstance(state, str) for state in states}) > 1 else None)
