"""What a table's columns hold, learned at `fit`, and the reader that turns such tables into floats."""

import datetime
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation.array_layout import with_layout
from sprylearn._base.validation.column_summary import (
    ColumnSummary,
    convert_to_plain_level,
    describe_kind,
    merge_summaries,
    summarize_column,
)
from sprylearn._base.validation.columns import Column, Kind
from sprylearn._base.validation.level_matching import UNSEEN, LevelMatcher
from sprylearn._base.validation.tables import Table
from sprylearn._base.validation.text_values import PLAIN_NUMBER, parse_iso_date
from sprylearn._base.validation.unseen_categories import are_unseen_categories_expected, is_recoded

_NUMBER_KIND: Kind = "number"
_MAX_NAMED_LEVELS = 5


class ColumnProfile(NamedTuple):
    """What the checks at prediction know about a training column. The defaults skip each check."""

    is_empty: bool = False
    is_zoned: bool | None = None
    level_counts: np.ndarray | None = None
    unused_levels: tuple[Any, ...] = ()  # of a categorical dtype


_UNKNOWN_PROFILE = ColumnProfile()


@dataclass(frozen=True)
class Schema:
    """For each column, its kind and, for a category, its levels in sorted order.

    `profiles` is indexed by column, and omits plain numbers. Schemas that encode alike are equal, whatever it holds.
    """

    kinds: tuple[Kind, ...]
    levels: tuple[tuple[Any, ...], ...]
    profiles: dict[int, ColumnProfile] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if len(self.kinds) != len(self.levels) or not set(self.kinds) <= set(get_args(Kind.__value__)):
            raise ValueError("a schema needs a known kind and a list of levels for each column")
        for kind, levels in zip(self.kinds, self.levels, strict=True):
            if levels and (kind != "category" or not _are_valid_levels(levels)):
                raise ValueError("a schema's levels must be distinct texts or numbers, and belong to a category")
        for index, profile in self.profiles.items():
            if not (0 <= index < len(self.kinds) and _is_valid_profile(profile, len(self.levels[index]))):
                raise ValueError(f"a schema's profile of column {index} does not match its levels")

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.kinds, self.levels, self.profiles)

    @classmethod
    def from_summaries(cls, summaries: Sequence[ColumnSummary]) -> Schema:
        """Return the schema of columns with these merged summaries."""
        levels, profiles = [], {}
        for index, summary in enumerate(summaries):
            used = {level: count for level, count in summary.level_counts.items() if count}
            levels.append(tuple(used))
            if summary.is_empty:
                profiles[index] = ColumnProfile(is_empty=True)
            elif summary.kind == "date":
                profiles[index] = ColumnProfile(is_zoned=summary.is_zoned)
            elif summary.kind == "category":
                unused = tuple(level for level in summary.level_counts if level not in used)
                profiles[index] = ColumnProfile(False, None, np.array(list(used.values()), np.int64), unused)
        return cls(tuple(summary.kind for summary in summaries), tuple(levels), profiles)

    @cached_property
    def n_levels(self) -> np.ndarray:
        """The number of levels of each column, which is 0 for numbers and dates."""
        return np.array([len(levels) for levels in self.levels], np.int64)

    @cached_property
    def is_categorical(self) -> np.ndarray:
        return np.array([kind == "category" for kind in self.kinds])

    @cached_property
    def is_all_numbers(self) -> bool:
        return set(self.kinds) == {"number"}

    @cached_property
    def _matchers(self) -> dict[int, LevelMatcher]:
        return {index: LevelMatcher(self.levels[index]) for index in np.flatnonzero(self.is_categorical).tolist()}

    def get_profile(self, index: int) -> ColumnProfile:
        return self.profiles.get(index, _UNKNOWN_PROFILE)

    def read(self, table: Table, order: Literal["C", "F"] = "C") -> np.ndarray:
        """Numbers, seconds and category codes, with NaN for what is missing or was never seen."""
        if self.is_all_numbers and (values := table.plain_numbers()) is not None:
            return with_layout(values, order)
        columns = {
            index: table.read_column(index) for index in range(table.width) if not self.get_profile(index).is_empty
        }
        return self._encode(table, columns, order)

    def extend(self, table: Table) -> Schema:
        """Return the schema of the training rows together with `table`, a further batch of them."""
        summaries = summarize_table(table, np.flatnonzero(self.is_categorical).tolist())
        profiles, kinds, all_levels = dict(self.profiles), list(self.kinds), list(self.levels)
        for index, summary in enumerate(summaries):
            profile = self.get_profile(index)
            if summary.is_empty or not (profile.is_empty or self.is_categorical[index]):
                continue
            with table.name_errors(index):
                merged = Schema.from_summaries([merge_summaries(self._summarize_with_batch(index, summary))])
            kinds[index] = merged.kinds[0]
            all_levels[index] = merged.levels[0]
            profiles[index] = merged.get_profile(0)
        return Schema(tuple(kinds), tuple(all_levels), profiles)

    def select(self, indices: Sequence[int]) -> Schema:
        """Return the schema of some of the columns."""
        profiles = {new: self.profiles[old] for new, old in enumerate(indices) if old in self.profiles}
        return Schema(tuple(self.kinds[j] for j in indices), tuple(self.levels[j] for j in indices), profiles)

    def match_levels(self, index: int, levels: Sequence[Any], float_dtype: np.dtype[Any] | None = None) -> list[int]:
        """Return the code of each of `levels` in column `index`, or `UNSEEN`."""
        return self._matchers[index].find_codes(list(map(convert_to_plain_level, levels)), float_dtype)

    def _summarize_with_batch(self, index: int, batch: ColumnSummary) -> list[ColumnSummary]:
        """Return the summaries of a fitted column and of a batch, with the batch's numbers in their fitted type."""
        levels, profile = self.levels[index], self.get_profile(index)
        if not levels:
            return [batch]
        counts = [1] * len(levels) if profile.level_counts is None else profile.level_counts.tolist()
        fitted_counts = dict.fromkeys(profile.unused_levels, 0) | dict(zip(levels, counts, strict=True))
        batch_counts: Counter[Any] = Counter()
        for level, count in batch.level_counts.items():
            # As in one fit on all rows, texts that differ in letter case are different levels.
            if not (isinstance(level, str) and isinstance(levels[-1], str)):
                (code,) = self.match_levels(index, [level])
                level = level if code == UNSEEN else levels[code]
            batch_counts[level] += count
        return [batch._replace(level_counts=fitted_counts), batch._replace(level_counts=batch_counts)]

    def _encode(self, table: Table, columns: dict[int, Column], order: Literal["C", "F"]) -> np.ndarray:
        quantities = {}
        for index, column in columns.items():
            if self.kinds[index] != "category":
                with table.name_errors(index):
                    quantities[index] = self._read_quantities(index, column)
        is_float32 = {values.dtype for values in quantities.values()} == {np.dtype(np.float32)}
        dtype = np.float32 if is_float32 and self.n_levels.max() <= 1 << 24 else np.float64
        encoded = np.empty((table.n_rows, table.width), dtype, order="F")
        for index in range(table.width):
            if index in quantities:
                encoded[:, index] = quantities.pop(index)
            elif index in columns:
                with table.name_errors(index):
                    encoded[:, index] = self._read_codes(index, columns[index], table)
            else:
                encoded[:, index] = np.nan
        return with_layout(encoded, order)

    def _read_quantities(self, index: int, column: Column) -> np.ndarray:
        kind, is_zoned = self.kinds[index], self.get_profile(index).is_zoned
        quantity = column.as_quantity()
        if quantity is not None and quantity.kind == kind and is_zoned in (None, quantity.is_zoned):
            return quantity.to_floats()
        if column.is_empty():
            return np.full(len(column.values), np.nan)
        if quantity is None:
            actual = f"text such as {_find_unreadable_level(column.levels, kind)!r}"
        else:
            actual = f"{describe_kind(quantity.kind, quantity.is_zoned)}, such as {_format_example(quantity)}"
        expected = describe_kind(kind, is_zoned)
        raise ValueError(f"it held {expected} at fit, but now it holds {actual}. Convert it to {expected}.")

    def _read_codes(self, index: int, column: Column, table: Table) -> np.ndarray:
        category = column.as_category()
        codes = self.match_levels(index, category.levels, category.float_dtype)
        if UNSEEN in codes and not are_unseen_categories_expected():
            self._report_unseen(index, category, np.array(codes), table.title(index))
        return np.array([*(np.nan if code == UNSEEN else code for code in codes), np.nan])[category.values]

    def _report_unseen(self, index: int, column: Column, codes: np.ndarray, title: str) -> None:
        """Warn of the unseen levels that rows use, or refuse them if neither chance nor a dtype explains them."""
        counts = np.bincount(column.values + 1, minlength=len(codes) + 1)[1:]
        is_seen = codes != UNSEEN
        unseen = np.flatnonzero(~is_seen & (counts > 0))
        if not len(unseen):
            return
        unseen = unseen[np.argsort(-counts[unseen], kind="stable")]
        unseen_levels = [convert_to_plain_level(column.levels[code]) for code in unseen.tolist()]
        profile, fitted_levels = self.get_profile(index), self.levels[index]

        # A dtype explains its levels if it was the dtype at fit, or if it adds them to all the fitted levels.
        dtype_codes = self.match_levels(index, column.list_declared_levels())
        extends_levels = len(set(dtype_codes) - {UNSEEN}) == len(fitted_levels)
        if profile.level_counts is not None and not extends_levels:
            is_unexplained = np.array(LevelMatcher(profile.unused_levels).find_codes(unseen_levels)) == UNSEEN
            unexplained_count = int(counts[unseen[is_unexplained]].sum())
            batch_counts = np.bincount(codes[is_seen], counts[is_seen], len(fitted_levels))
            if unexplained_count and (
                self._matchers[index].has_other_type(unseen_levels[is_unexplained.argmax()])
                or is_recoded(profile.level_counts, batch_counts, unexplained_count)
            ):
                raise ValueError(
                    f"{unexplained_count:,} of its {len(column.values):,} rows have categories that were not seen at "
                    f"fit ({_format_levels(unseen_levels)}), which chance does not explain. Recode them as the fitted "
                    f"categories ({_format_levels(fitted_levels)}). If they are new, refit, set them to None, or use "
                    "a categorical dtype that lists both the fitted and the new categories."
                )
        warn_caller(f"In {title}, categories not seen at fit are read as missing: {_format_levels(unseen_levels)}.")


def learn_schema(
    tables: Sequence[Table], categorical: Sequence[int] = (), order: Literal["C", "F"] = "C"
) -> tuple[Schema, list[np.ndarray]]:
    """The schema that some tables share, and each as `Schema.read` gives it.

    Text, booleans and categorical dtypes are categories, and so are the columns in `categorical`.
    """
    width = tables[0].width
    matrices = [] if len(categorical) else [table.plain_numbers(check_dtypes=True) for table in tables]
    if matrices and all(matrix is not None for matrix in matrices):
        profiles = dict.fromkeys(_find_empty_columns(matrices), ColumnProfile(is_empty=True))
        schema = Schema((_NUMBER_KIND,) * width, ((),) * width, profiles)
        return schema, [with_layout(matrix, order) for matrix in matrices]

    columns = [[table.read_column(index) for index in range(width)] for table in tables]
    declared = {index for parts in columns for index, part in enumerate(parts) if part.is_declared}.union(categorical)
    blocks = [_infer_columns(table, parts, declared) for table, parts in zip(tables, columns, strict=True)]
    schema = merge_table_summaries([summaries for _, summaries in blocks], categorical, tables[0])
    filled = [index for index in range(width) if not schema.get_profile(index).is_empty]
    return schema, [
        schema._encode(table, {index: parts[index] for index in filled}, order)
        for table, (parts, _) in zip(tables, blocks, strict=True)
    ]


def summarize_table(table: Table, categorical: Sequence[int]) -> list[ColumnSummary]:
    """Summarize each column of one block of a table, for `merge_table_summaries`."""
    return _infer_columns(table, [table.read_column(index) for index in range(table.width)], set(categorical))[1]


def merge_table_summaries(
    blocks: Sequence[Sequence[ColumnSummary]], categorical: Sequence[int], titled: Table
) -> Schema:
    """Return the schema of a table from the summaries of its blocks. Errors name the columns of `titled`."""
    summaries = []
    for index, parts in enumerate(zip(*blocks, strict=True)):
        with titled.name_errors(index):
            summaries.append(merge_summaries(parts))
    for index in categorical:  # a parameter keeps an empty column a category
        summaries[index] = summaries[index]._replace(kind="category")
    return Schema.from_summaries(summaries)


def _infer_columns(table: Table, columns: list[Column], declared: set[int]) -> tuple[list[Column], list[ColumnSummary]]:
    inferred, summaries = [], []
    for index, column in enumerate(columns):
        with table.name_errors(index):
            inferred.append(column.as_category() if index in declared else column.infer_kind())
            summaries.append(summarize_column(inferred[-1]))
    return inferred, summaries


def _find_empty_columns(matrices: Sequence[Any]) -> list[int]:
    """Return the columns that are NaN in all rows. The first rows exclude nearly all the others."""
    candidates = np.flatnonzero(np.isnan(matrices[0][:64]).all(axis=0)).tolist()
    return [index for index in candidates if all(np.isnan(matrix[:, index]).all() for matrix in matrices)]


def _are_valid_levels(levels: tuple[Any, ...]) -> bool:
    has_plain_types = all(isinstance(level, str | int | float) and level == level for level in levels)
    return has_plain_types and len(set(levels)) == len(levels)


def _is_valid_profile(profile: ColumnProfile, level_count: int) -> bool:
    counts = profile.level_counts
    if counts is not None and not (counts.shape == (level_count,) and counts.dtype == np.int64 and counts.min() > 0):
        return False
    has_flags = isinstance(profile.is_empty, bool) and isinstance(profile.is_zoned, bool | None)
    return has_flags and _are_valid_levels(profile.unused_levels)


def _find_unreadable_level(levels: Sequence[Any], kind: Kind) -> Any:
    """Return the level that best shows why a column is not of `kind`."""
    texts = [level for level in levels if isinstance(level, str)]
    is_readable = parse_iso_date if kind == "date" else PLAIN_NUMBER.fullmatch
    return next((text for text in texts if not is_readable(text)), (texts or levels)[0])


def _format_example(quantity: Column) -> str:
    values = quantity.to_floats()
    value = float(values[np.isnan(values).argmin()])
    if quantity.kind == "date":
        return f"{np.datetime64(int(value), 's')}{'Z' if quantity.is_zoned else ''}"
    return str(datetime.timedelta(seconds=value)) if quantity.kind == "duration" else f"{value:g}"


def _format_levels(levels: Sequence[Any]) -> str:
    named = ", ".join(map(repr, levels[:_MAX_NAMED_LEVELS]))
    return named if len(levels) <= _MAX_NAMED_LEVELS else f"{named} and {len(levels) - _MAX_NAMED_LEVELS:,} more"
