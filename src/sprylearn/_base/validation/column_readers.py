"""Read a NumPy, pandas, polars or Arrow column. Equal values give an equal `Column`, whatever the library."""

from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sprylearn._base.validation.columns import Column, create_category, float_type

_MIN_ROWS_FOR_LIBRARY = 64  # Python factorizes fewer cells sooner than a call into polars or Arrow returns
_SECOND = np.timedelta64(1, "s")


def read_array(values: np.ndarray) -> Column:
    """Read a NumPy vector."""
    kind = values.dtype.kind
    if kind in "iuf":
        return Column("number", values)
    if kind == "b":
        return create_category(values.astype(np.intp), [False, True])
    if kind == "M":
        return Column("date", _count_seconds(values - np.datetime64(0, "s")))
    if kind == "m":
        return Column("duration", _count_seconds(values))
    return _read_cells(values.tolist())


def read_series(series: nw.Series[Any]) -> Column:
    """Read a column of any library that narwhals supports."""
    if series.implementation.is_pandas_like():
        return read_pandas(series.to_native())
    if series.implementation.is_pyarrow():
        return _read_arrow(series.to_native())
    return _read_polars(series)


def read_pandas(series: Any) -> Column:
    """Read a pandas Series."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        if dtype.kind != "O":
            return read_array(series.to_numpy())
    elif dtype.name == "category":
        return _read_categorical(series.array.codes, dtype.categories)
    elif hasattr(dtype, "pyarrow_dtype"):
        return _read_arrow(import_module("pyarrow").chunked_array(series.array.__arrow_array__()))
    elif hasattr(dtype, "fill_value"):
        return read_array(np.asarray(series))  # a sparse column
    elif dtype.kind == "f":
        return Column("number", series.to_numpy(float_type(dtype.numpy_dtype), na_value=np.nan))
    elif dtype.kind in "iu":
        return Column("number", series.to_numpy(dtype.numpy_dtype, na_value=0), missing_mask=series.array.isna())
    elif dtype.kind == "M":
        return read_array(series.dt.tz_convert(None).to_numpy())._replace(is_zoned=True)
    if len(series) < _MIN_ROWS_FOR_LIBRARY:
        return _read_cells(series.tolist())
    try:
        codes, levels = series.factorize()
    except TypeError:
        return _read_cells(series.tolist())  # which names the cause
    return create_category(codes, levels.tolist())


def _read_categorical(codes: np.ndarray, categories: Any) -> Column:
    """Read the codes and the index of a pandas categorical."""
    if len(categories) > max(len(codes), _MIN_ROWS_FOR_LIBRARY):  # convert only the categories in use
        used_codes = np.unique(codes[codes >= 0])
        codes, levels = np.where(codes < 0, -1, np.searchsorted(used_codes, codes)), categories[used_codes]
    else:
        codes, levels = codes.astype(np.intp), categories
    column = create_category(codes, levels.tolist(), is_declared=True)
    float_dtype = categories.dtype if categories.dtype in (np.float32, np.float64) else None
    return column._replace(float_dtype=float_dtype, list_dtype_levels=categories.tolist)


def _read_polars(series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype.is_float():
        return Column("number", series.to_numpy())
    if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128):  # NumPy has no 128-bit integers
        if series.null_count():
            return Column("number", series.fill_null(0).to_numpy(), missing_mask=series.is_null().to_numpy())
        return Column("number", series.to_numpy())
    if isinstance(dtype, nw.Decimal) and dtype.scale:  # through text, which rounds correctly
        return Column("number", series.cast(nw.String).cast(nw.Float64).to_numpy())
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return read_array(series.to_numpy())._replace(is_zoned=getattr(dtype, "time_zone", None) is not None)
    if isinstance(dtype, nw.Enum):
        column = _read_polars(series.cast(nw.String))
        return column._replace(is_declared=True, list_dtype_levels=lambda: dtype.categories)
    is_declared = dtype == nw.Categorical
    if len(series) < _MIN_ROWS_FOR_LIBRARY or dtype not in (nw.String, nw.Categorical, nw.Boolean):
        return _read_cells(series.to_list(), is_declared)
    native = series.to_native().cast(str) if is_declared else series.to_native()
    levels = native.unique(maintain_order=True)
    codes = native.replace_strict(levels, np.arange(len(levels)), return_dtype=int)
    return create_category(codes.to_numpy(), levels.to_list(), is_declared)


def _read_arrow(array: Any) -> Column:
    """Read a `ChunkedArray`."""
    arrow = import_module("pyarrow")
    types, dtype = arrow.types, array.type
    if types.is_floating(dtype):
        return Column("number", array.to_numpy())
    if types.is_integer(dtype):
        if array.null_count:
            return Column("number", array.fill_null(0).to_numpy(), missing_mask=array.is_null().to_numpy())
        return Column("number", array.to_numpy())
    if types.is_decimal(dtype) and dtype.scale > 0:  # through text, which rounds correctly
        return Column("number", array.cast(arrow.string()).cast(arrow.float64()).to_numpy())
    if types.is_timestamp(dtype) or types.is_date(dtype) or types.is_duration(dtype):
        return read_array(array.to_numpy())._replace(is_zoned=getattr(dtype, "tz", None) is not None)
    if types.is_dictionary(dtype):
        is_short = len(array) < _MIN_ROWS_FOR_LIBRARY
        column = _read_cells(array.to_pylist()) if is_short else _read_dictionary(array.chunks)
        return column._replace(
            is_declared=True,
            list_dtype_levels=lambda: [level for chunk in array.chunks for level in chunk.dictionary.to_pylist()],
        )
    if types.is_string_view(dtype):
        array = array.cast(arrow.large_string())
    has_hash_kernel = array.type in (arrow.string(), arrow.large_string(), arrow.bool_())
    if len(array) < _MIN_ROWS_FOR_LIBRARY or not has_hash_kernel:
        return _read_cells(array.to_pylist())
    return _read_dictionary(array.dictionary_encode().chunks)


def _read_dictionary(chunks: list[Any]) -> Column:
    """Read Arrow dictionary arrays. Each may have a dictionary of its own."""
    level_codes: dict[Any, int] = {}
    codes, dictionary = [], None
    for chunk in chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            levels = dictionary.to_pylist()
            mapping = np.array([*(level_codes.setdefault(level, len(level_codes)) for level in levels), -1])
        codes.append(mapping[chunk.indices.cast("int64").fill_null(-1).to_numpy()])
    return create_category(np.concatenate(codes), level_codes)


def _read_cells(cells: list[Any], is_declared: bool = False) -> Column:
    try:
        level_codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    except TypeError as error:
        raise TypeError(f"each argument must be a string or a real number, not a collection ({error})") from None
    codes = np.fromiter(map(level_codes.__getitem__, cells), np.intp, len(cells))
    return create_category(codes, level_codes, is_declared)


def _count_seconds(durations: np.ndarray) -> np.ndarray:
    """Return float64 seconds that do not depend on the unit of `durations`."""
    if np.datetime_data(durations.dtype)[0] != "ns":
        return durations / _SECOND
    # Nanosecond counts exceed 2**53, so dividing them would round twice.
    microseconds = durations.astype("m8[us]")
    return microseconds / _SECOND + (durations - microseconds) / _SECOND
