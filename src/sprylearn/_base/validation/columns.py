"""One column of a table as numbers, dates, durations or categories, independent of the library that held it."""

import datetime
import enum
import uuid
from collections.abc import Callable, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from sprylearn._base.validation.text_values import parse_iso_date

type Kind = Literal["number", "date", "duration", "category"]

_EPOCH = datetime.datetime(1970, 1, 1)
_MIN_ROWS_TO_COUNT = 1000  # below this, sorting is as fast as counting


class Column(NamedTuple):
    """The values of a column.

    Attributes
    ----------
    kind : {"number", "date", "duration", "category"}
        Python objects and text start as categories, and `infer_kind` converts them.
    values : ndarray of shape (n_samples,)
        For a category, indices into `levels`, with -1 where missing. Otherwise floats with NaN where missing, or
        integers, which stay exact in case they are categories. Dates are seconds since 1970 in UTC, and durations
        are seconds.
    levels : tuple
        The values of a category, some of which may be unused.
    is_declared : bool
        Whether the dtype or a parameter says that this is a category.
    missing_mask : ndarray of shape (n_samples,) or None
        The missing rows of integer `values`.
    is_zoned : bool
        Whether dates had a time zone.
    float_dtype : dtype or None
        The dtype to which `levels` were rounded, if they were floats.
    list_dtype_levels : callable or None
        Returns all levels of a categorical dtype, which may be many more than the rows.
    """

    kind: Kind
    values: np.ndarray
    levels: tuple[Any, ...] = ()
    is_declared: bool = False
    missing_mask: np.ndarray | None = None
    is_zoned: bool = False
    float_dtype: np.dtype[Any] | None = None
    list_dtype_levels: Callable[[], Iterable[Any]] | None = None

    def list_declared_levels(self) -> tuple[Any, ...]:
        """Return the levels that the column's dtype allows, if it lists them."""
        if self.list_dtype_levels is None:
            return ()
        return create_category(np.empty(0, np.intp), self.list_dtype_levels()).levels

    def is_empty(self) -> bool:
        """Whether every value is missing."""
        if self.kind == "category":
            return bool(self.values.max(initial=-1) < 0)
        if self.values.dtype.kind == "f":
            return bool(np.isnan(self.values[:1]).all() and np.isnan(self.values).all())
        return self.missing_mask is not None and bool(self.missing_mask.all())

    def to_floats(self) -> np.ndarray:
        """Return the values of a column that is not a category, with NaN where missing."""
        floats: np.ndarray = self.values.astype(float_type(self.values.dtype), copy=False)
        return floats if self.missing_mask is None else np.where(self.missing_mask, np.nan, floats)

    def as_category(self) -> Column:
        """Return the column with each distinct value as a level."""
        if self.kind == "category":
            return self._replace(is_declared=True)
        if self.missing_mask is None:
            levels, codes = _factorize(self.values)
        else:
            codes = np.full(len(self.values), -1)
            levels, codes[~self.missing_mask] = _factorize(self.values[~self.missing_mask])
        column = create_category(codes, [_narrow_number(level) for level in levels.tolist()], is_declared=True)
        return column._replace(float_dtype=self.values.dtype if self.values.dtype.kind == "f" else None)

    def as_number(self) -> Column | None:
        """Return the column as floats, or None unless it holds numbers or booleans."""
        if self.kind == "number":
            return Column("number", self.to_floats())
        if self.kind == "category" and all(isinstance(level, Real | Decimal) for level in self.levels):
            return self._map_levels("number", self.levels)
        return None

    def as_quantity(self) -> Column | None:
        """Return the column as numbers, dates or durations, or None if its levels are not all of one such kind."""
        if self.kind != "category":
            return self
        if (numbers := self.as_number()) is not None:
            return numbers
        if all(isinstance(level, datetime.timedelta) for level in self.levels):
            return self._map_levels("duration", [level.total_seconds() for level in self.levels])
        return self._parse_dates()

    def infer_kind(self) -> Column:
        """Return the column as its values say: declared categories, booleans and most text stay categories."""
        if self.is_declared or any(isinstance(level, bool) for level in self.levels):
            return self
        quantity = self.as_quantity()
        return self if quantity is None else quantity

    def _map_levels(self, kind: Kind, numbers: Iterable[Any]) -> Column:
        return Column(kind, np.array([*numbers, np.nan], float)[self.values])

    def _parse_dates(self) -> Column | None:
        dates = []
        for level in self.levels:
            date = parse_iso_date(level) if isinstance(level, str) else level
            if not isinstance(date, datetime.date):
                return None
            dates.append(date)
        by_zone = {getattr(date, "tzinfo", None) is not None: date for date in dates}
        if len(by_zone) > 1:
            raise ValueError(
                f"it has times with a time zone, such as '{by_zone[True]}', and without one, such as "
                f"'{by_zone[False]}'. Give all of them a time zone, or none."
            )
        return self._map_levels("date", map(convert_to_seconds, dates))._replace(is_zoned=True in by_zone)


def float_type(dtype: np.dtype[Any]) -> type:
    """float32 stays float32, in either byte order. All else becomes float64."""
    return np.float32 if dtype.kind == "f" and dtype.itemsize == 4 else np.float64


def is_missing(value: Any) -> bool:
    """Whether a cell is None, NaN, NaT, pandas' NA or blank text."""
    if isinstance(value, str):
        return not value.strip()
    # NaN and NaT differ from themselves, and NA compares to NA, which is no boolean.
    return value is None or not (isinstance(same := value == value, bool | np.bool_) and same)


def convert_to_seconds(date: datetime.date) -> float:
    """Return the seconds since 1970 in UTC. A time with no zone is taken as UTC."""
    if not isinstance(date, datetime.datetime):
        date = datetime.datetime.combine(date, datetime.time())
    if date.tzinfo is None:
        return (date - _EPOCH).total_seconds()
    return date.timestamp()


def create_category(codes: np.ndarray, levels: Iterable[Any], is_declared: bool = False) -> Column:
    """Return a category column, without the levels that mark a missing value."""
    converted = [level if type(level) is str else _convert_level(level) for level in levels]
    is_present = [not is_missing(level) for level in converted]
    if not all(is_present):
        new_codes = np.where(is_present, np.cumsum(is_present) - 1, -1)
        codes = np.append(new_codes, -1)[codes]
        converted = [level for level, keep in zip(converted, is_present, strict=True) if keep]
    if converted and all(isinstance(level, bool) for level in converted):
        return Column("category", codes, tuple(converted), True, list_dtype_levels=lambda: (False, True))
    return Column("category", codes, tuple(converted), is_declared)


def _convert_level(level: Any) -> Any:
    """Return a cell as text, a number, a date or a duration of the standard library, if it stands for one."""
    if isinstance(level, np.datetime64 | np.timedelta64):
        return level.astype(f"{level.dtype.kind}8[us]").item()
    if isinstance(level, np.generic):
        level = level.item()
    if isinstance(level, enum.Enum):
        return level.value if isinstance(level.value, str | Real) else level.name
    if isinstance(level, int | float):
        return level
    if isinstance(level, bytes):
        return level.decode(errors="backslashreplace")
    if isinstance(level, uuid.UUID):
        return str(level)
    if isinstance(level, datetime.time):
        return datetime.datetime.combine(_EPOCH, level, None) - _EPOCH
    if hasattr(level, "closed_left"):  # a pandas Interval, whose bounds turn to floats beside a missing value
        bounds = f"{_narrow_number(level.left)}, {_narrow_number(level.right)}"
        return f"{'[' if level.closed_left else '('}{bounds}{']' if level.closed_right else ')'}"
    return getattr(level, "start_time", level)  # a pandas Period


def _narrow_number(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse. Whole numbers in a short range are counted instead of sorted."""
    if len(values) > _MIN_ROWS_TO_COUNT:
        values = np.ascontiguousarray(values)
        low, high = float(values.min()), float(values.max())
        has_short_range = -(2**53) < low <= high < min(low + len(values), 2**53)
        if has_short_range and ((codes := values.astype(np.intp)) == values).all():
            codes -= int(low)
            is_used = np.bincount(codes) > 0
            return np.flatnonzero(is_used) + int(low), codes if is_used.all() else (np.cumsum(is_used) - 1)[codes]
    return np.unique(values, return_inverse=True)
