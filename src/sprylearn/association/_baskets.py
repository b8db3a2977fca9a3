"""Read baskets from collections of items, a long table, or a one-hot or sparse matrix."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.column_readers import read_series
from sprylearn._base.validation.columns import is_missing
from sprylearn._kernels.itemsets import item_encoding

_MAX_ENTRIES = 2**31 - 1
_TABLE_ADVICE = (
    "For a long table, name its columns with basket= and item=. For quantities, pass `baskets > 0`. "
    "For rows that list their items, pass them as lists. For categories, use pandas.get_dummies."
)


class Baskets(NamedTuple):
    """Basket i holds `items[code]` for the codes from `indptr[i]` to `indptr[i + 1]`, where they are not negative."""

    codes: np.ndarray
    indptr: np.ndarray
    items: list[Any]


def validate_baskets(baskets: Any, basket: Any, item: Any, item_names: Any) -> Baskets:
    if type(baskets) is list and basket is None and item is None and item_names is None:
        result = _read_collections(baskets)
    else:
        codes, indptr, items = _read_any(baskets, basket, item, item_names)
        result = Baskets(contiguous(codes, np.int32), contiguous(indptr, np.int64), items)
    if len(result.indptr) == 1:
        raise ValueError("There are no baskets. Give at least one.")
    if len(result.codes) + len(result.indptr) - 1 > _MAX_ENTRIES:
        raise ValueError(f"The baskets and their items may number {_MAX_ENTRIES:,} in all. Use a sample of them.")
    return result


def _read_any(baskets: Any, basket: Any, item: Any, item_names: Any) -> Baskets:
    table = baskets if is_pandas_dataframe(baskets) else nw.from_native(baskets, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError("baskets is a lazy frame. Call collect() or compute() on it first.")
    is_table = isinstance(table, nw.DataFrame) or is_pandas_dataframe(table)
    is_matrix = sparse.issparse(baskets) or (
        isinstance(baskets, np.ndarray) and baskets.ndim == 2 and baskets.dtype.kind in "biuf"
    )
    if not is_table and (basket is not None or item is not None):
        raise ValueError("basket= and item= name the columns of a long table, but baskets is not a DataFrame.")
    if item_names is not None and not is_matrix:
        raise ValueError("item_names names the columns of a one-hot array or sparse matrix, but baskets is neither.")
    if is_matrix:
        return _read_matrix(baskets, range(baskets.shape[-1]) if item_names is None else item_names)
    if is_table:
        return _read_table(table, basket, item)
    if isinstance(baskets, str | bytes) or not isinstance(baskets, Iterable):
        raise TypeError(f"baskets must be a list of baskets, a table or a matrix. Got {baskets!r:.60}.")
    return _read_collections(_as_list(baskets.values() if isinstance(baskets, Mapping) else baskets))


def as_items(basket: Any, index: int | None = None) -> Iterable[Any]:
    """The items of one basket, as Python's own objects."""
    if isinstance(basket, str | bytes | Mapping) or not isinstance(basket, Iterable):
        key = "The basket" if index is None else f"Basket {index}"
        raise TypeError(
            f"{key} is {basket!r:.60}, but must be a list, tuple or set of items. "
            "Split a line of text into its items, and write an empty basket as []."
        )
    return _as_list(basket)


def _as_list(values: Any) -> list[Any]:
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(values, method):
            is_time = isinstance(values, np.ndarray) and values.dtype.kind in "mM"  # `tolist` may give integers
            return list(values) if is_time else getattr(values, method)()
    return values.as_py() if hasattr(values, "as_py") else list(values)


def _read_collections(baskets: list[Any]) -> Baskets:
    try:
        codes, indptr, items = item_encoding.encode_baskets(baskets.copy(), as_items)
    except TypeError as error:
        if "unhashable" not in str(error):
            raise
        raise TypeError(f"Items must be hashable, as strings, numbers and tuples are: {error}.") from None
    if 0 < len(items) <= 2 and all(isinstance(item, int | float | np.generic) and item in (0, 1) for item in items):
        sizes = np.diff(indptr)
        if sizes.min() == sizes.max() and (sizes[0] > 2 or isinstance(items[0], bool | np.bool_)):
            raise ValueError("These lists look like a one-hot matrix, not like items. Pass numpy.array(baskets).")
    return Baskets(codes, indptr, items)


def _read_matrix(X: Any, names: Any) -> Baskets:
    items = _as_list(names)
    if X.ndim != 2 or len(items) != X.shape[1]:
        raise ValueError(f"baskets has shape {X.shape}, but needs a column for each of {len(items)} item names.")
    if len(set(items)) < len(items):
        raise ValueError("The names of the items must be distinct.")
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        X.check_format(full_check=True)
        if X.dtype.kind == "c" or not X.data.min(initial=0) >= 0:
            raise ValueError("A sparse matrix of baskets must hold quantities, but this has negative values or NaN.")
        return Baskets(X.indices if X.data.all() else np.where(X.data, X.indices, -1), X.indptr, items)
    X = np.ma.filled(X, 0) if np.ma.isMaskedArray(X) else X
    present = _to_indicators(np.asarray(X))
    if present is None:
        raise ValueError(f"A one-hot matrix of baskets must hold only 0 and 1, or booleans. {_TABLE_ADVICE}")
    by_column = present.flags.f_contiguous and not present.flags.c_contiguous
    lines = present.T if by_column else present
    cells, line_starts = np.flatnonzero(lines), np.arange(len(lines) + 1) * lines.shape[1]
    indptr = np.searchsorted(cells, line_starts)
    cells -= np.repeat(line_starts[:-1], np.diff(indptr))
    if by_column:
        rows = sparse.csc_array((np.ones(len(cells), bool), cells, indptr), shape=X.shape).tocsr()
        cells, indptr = rows.indices, rows.indptr
    return Baskets(cells, indptr, items)


def _to_indicators(X: np.ndarray) -> np.ndarray | None:
    """`X` as booleans, unless it has more than 0, 1 and the NaN that a pivot leaves for an absent item."""
    if X.dtype.kind == "b":
        return X
    present = X == 1
    missing = np.count_nonzero(np.isnan(X)) if X.dtype.kind == "f" else 0
    return present if np.count_nonzero(present) + missing == np.count_nonzero(X) else None


def _read_table(table: Any, basket: Any, item: Any) -> Baskets:
    names = list(table.columns)
    if basket is None and item is None:
        if hasattr(type(table), "sparse") and names and all(getattr(t, "fill_value", 1) == 0 for t in table.dtypes):
            return _read_matrix(table.sparse.to_coo(), names)
        if (present := _table_to_indicators(table)) is not None:
            return _read_matrix(present, names)
        if len(names) != 2:
            raise ValueError(f"This table has {len(names)} columns, and is not one-hot. {_TABLE_ADVICE}")
        basket, item = names
    if names.count(basket) != 1 or names.count(item) != 1 or basket == item:
        raise ValueError(f"basket={basket!r} and item={item!r} must name two of the columns {names[:20]}.")
    (basket_codes, labels), (codes, items) = _factorize(table[basket]), _factorize(table[item])
    if basket_codes.min(initial=0) < 0 or any(type(label) is not int and is_missing(label) for label in labels):
        raise ValueError(f"The column {basket!r} has missing values. Drop the rows that belong to no basket.")
    # Transposing is a counting sort.
    rows = sparse.csc_array((codes, basket_codes, np.arange(len(codes) + 1)), shape=(len(labels), len(codes))).tocsr()
    return Baskets(rows.data, rows.indptr, items)


def _table_to_indicators(table: Any) -> np.ndarray | None:
    if isinstance(table, nw.DataFrame):
        if not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in table.schema.values()):
            return None
        values = table.to_numpy()
        if values.dtype.kind == "O":
            values = table.select(nw.all().cast(nw.Float32)).to_numpy()
    else:
        kinds = {dtype.kind for dtype in set(table.dtypes)}
        if not kinds <= set("biufO") or ("O" in kinds and any(isinstance(x, str) for x in table.head().values.flat)):
            return None
        values = table.to_numpy()
        if values.dtype.kind == "O":
            try:
                values = table.to_numpy(np.float32, na_value=np.nan)
            except TypeError, ValueError:
                return None
    return _to_indicators(values)


def _factorize(series: Any) -> tuple[np.ndarray, list[Any]]:
    """Codes and distinct values. Large integers stay exact, which reading them as numbers would not do."""
    if not isinstance(series, nw.Series):
        codes, levels = series.factorize()
        return codes, levels.tolist()
    if series.dtype == nw.String:
        column = read_series(series)
        return column.values, list(column.levels)
    codes, _, levels = item_encoding.encode_baskets([series.to_list()], as_items)
    return codes, levels
