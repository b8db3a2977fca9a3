"""What a fit learns about one column. Summaries of the blocks of a table merge into that of the whole."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.validation.columns import Column, Kind
from sprylearn._base.validation.level_matching import trim_level
from sprylearn._base.validation.text_values import find_unparsed_values


class ColumnSummary(NamedTuple):
    """A column's kind and, for a category, the row count of each level, which is 0 if only its dtype has it."""

    kind: Kind
    level_counts: dict[Any, int]
    is_declared: bool = False
    is_zoned: bool = False
    is_empty: bool = False


def convert_to_plain_level(level: Any) -> Any:
    """Return a level as text or a number, which a model file can hold."""
    if isinstance(level, str | int | float):
        return level
    if isinstance(level, Real | Decimal):
        number = float(level)
        return round(level) if number.is_integer() else number
    if isinstance(level, datetime.timedelta):
        return level.total_seconds()
    if isinstance(level, datetime.date):
        return level.isoformat().removesuffix("T00:00:00")
    raise TypeError(f"{level!r} is not text, a number or a date. Convert it to str.")


def summarize_column(column: Column) -> ColumnSummary:
    """Summarize a column whose kind has been inferred."""
    if column.kind != "category":
        return ColumnSummary(column.kind, {}, False, column.is_zoned, column.is_empty())
    counts = np.bincount(column.values + 1, minlength=len(column.levels) + 1)[1:]
    level_counts = Counter(dict.fromkeys(map(convert_to_plain_level, column.list_declared_levels()), 0))
    for level, count in zip(column.levels, counts.tolist(), strict=True):
        level_counts[convert_to_plain_level(level)] += count
    return ColumnSummary("category", level_counts, column.is_declared, is_empty=not counts.any())


def merge_summaries(summaries: Sequence[ColumnSummary]) -> ColumnSummary:
    """Return the summary of a whole column, with its levels sorted, from those of its blocks.

    Raises
    ------
    ValueError
        If the blocks disagree, or the column's text holds numbers or dates.
    """
    blocks = [summary for summary in summaries if not summary.is_empty]
    if not blocks:
        return ColumnSummary("number", {}, is_empty=True)
    descriptions = sorted({describe_kind(block.kind, block.is_zoned) for block in blocks})
    if len(descriptions) > 1:
        raise ValueError(f"it holds both {descriptions[0]} and {descriptions[1]}. Convert it to one of these.")
    if blocks[0].kind != "category":
        return blocks[0]

    spellings: defaultdict[Any, Counter[Any]] = defaultdict(Counter)
    for block in blocks:
        for level, count in block.level_counts.items():
            spellings[trim_level(level)][level] += count
    level_counts = {}
    for trimmed in sorted(spellings, key=lambda level: (isinstance(level, str), level)):
        variants = spellings[trimmed]
        level_counts[next(iter(variants)) if len(variants) == 1 else trimmed] = variants.total()
    is_declared = any(block.is_declared for block in blocks)
    if not is_declared:
        _check_text(level_counts)
    return ColumnSummary("category", level_counts, is_declared)


def describe_kind(kind: Kind, is_zoned: bool | None) -> str:
    """Name a kind of column in the plural, for a message."""
    if kind == "date" and is_zoned is not None:
        return "dates with a time zone" if is_zoned else "dates with no time zone"
    return "categories" if kind == "category" else f"{kind}s"


def _check_text(level_counts: dict[Any, int]) -> None:
    """Refuse numbers and dates that are stored as text, since categories would silently lose their order."""
    texts = [level for level in level_counts if isinstance(level, str)]
    if 0 < len(texts) < len(level_counts):
        unparsed: tuple[str, str] | None = "numbers", texts[0]
    else:
        unparsed = find_unparsed_values(texts, sum(level_counts.values()))
    if unparsed:
        kind, example = unparsed
        target = "numbers" if kind == "numbers" else "a date dtype or ISO 8601 text (2020-04-03)"
        raise ValueError(
            f"its values look like {kind}, but it holds text such as {example!r}. Convert it to {target}, with None "
            "for missing values, or to a categorical dtype if it is a category."
        )
