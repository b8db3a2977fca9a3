"""Recognize dates and numbers in text."""

import datetime
import re
from collections.abc import Collection
from typing import Literal

# ISO 8601 calendar, month and week dates. Eight digits are more often a code than a date, so their year is limited.
_ISO_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d{4}-?W\d\d(-?\d)?|(19|20)\d{6})([T ]\d\d.*)?|(?P<month>[12]\d{3}-\d\d)")

_DAY = r"(0?[1-9]|[12]\d|3[01])"
_YEAR = r"(1[6-9]|2[01])\d\d"
_MONTH_NAME = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
    r"\.?"
)
_DATE_LIKE = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    ( {_DAY}[/.-]{_DAY}[/.-]{_YEAR}
    | {_YEAR}[/.-]\d\d?[/.-]\d\d?
    | \d\d?/\d\d?/\d\d
    | (?=\d\d\D\d\d){_DAY}[.-]{_DAY}[.-]\d\d
    | \d\d?/{_YEAR}
    | {_DAY}(st|nd|rd|th|\.)?[\ /-]?{_MONTH_NAME},?[\ /-]?({_YEAR}|\d\d)
    | {_MONTH_NAME}[\ /-]({_DAY}(st|nd|rd|th)?,?[\ /-])?{_YEAR}
    )
    (,?[T\ ]\ *\d\d?:\d\d.*)?""",
    re.IGNORECASE | re.VERBOSE,
)

PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_CURRENCY = r"((US|R|A|C|NZ|HK)?[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY)"
_DIGITS = r"\d([\d,.'\s]*\d)?"
_MONEY = re.compile(rf"[-+(]?({_CURRENCY}\s?[-+]?{_DIGITS}[kKM]?|{_DIGITS}\s?{_CURRENCY})\)?")
_GROUPED_NUMBER = re.compile(r"[-+(]?(\d{1,3}([,'\s]\d{3})+(\.\d+)?|\d{1,3}([.\s]\d{3})+,\d+)\)?")
# Percentages, decimal commas, accounting and Unicode minus signs, and clock times.
_OTHER_NUMBER = re.compile(r"[-+(\N{MINUS SIGN}]?\d*[.,]?\d+\s?[%)]?|\d+:\d\d(:\d\d)?(\.\d+)?")

_MISSING_MARKERS = frozenset({"?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "unknown"})
# Up to this many repeated numbers, such as doses or versions, lose little as categories.
_MAX_NUMERIC_CATEGORIES = 20
_MIN_DISTINCT_NUMBERS = 5


def parse_iso_date(text: str) -> datetime.datetime | None:
    """Return the time that `text` gives in ISO 8601, or None."""
    text = text.strip()
    if not (match := _ISO_DATE.fullmatch(text)):
        return None
    if match["month"]:
        text += "-01"
    try:
        return datetime.datetime.fromisoformat(text.replace(" UTC", "Z"))
    except ValueError:
        return None


def find_unparsed_values(texts: Collection[str], row_count: int) -> tuple[Literal["numbers", "dates"], str] | None:
    """Detect a text column that holds numbers or dates, whose order would be lost if they were categories.

    Parameters
    ----------
    texts : collection of str
        The distinct values of the column.
    row_count : int
        The number of rows that have a value.

    Returns
    -------
    tuple of (str, str) or None
        What the values look like, and a value that prevents reading them so. None if they are categories.
    """
    values = [text for text in texts if text.strip().casefold() not in _MISSING_MARKERS]
    markers = sorted(set(texts).difference(values))
    if not values:
        return None
    if (others := _list_few_mismatches(values, _DATE_LIKE)) is not None:
        return "dates", min(others or [text for text in values if not parse_iso_date(text)] or markers or values)

    others = _list_few_mismatches(values, PLAIN_NUMBER, _MONEY, _GROUPED_NUMBER, _OTHER_NUMBER)
    if others is None or (not markers and _are_codes(values)):
        return None
    is_formatted = any(_MONEY.fullmatch(text.strip()) or _GROUPED_NUMBER.fullmatch(text.strip()) for text in values)
    is_mostly_distinct = len(values) >= _MIN_DISTINCT_NUMBERS and 2 * len(values) > row_count
    if is_formatted or is_mostly_distinct or len(values) > _MAX_NUMERIC_CATEGORIES:
        formatted = [text for text in values if not PLAIN_NUMBER.fullmatch(text.strip())]
        return "numbers", min(others or markers or formatted or values)
    return None


def _list_few_mismatches(texts: list[str], *patterns: re.Pattern[str]) -> list[str] | None:
    """Return the texts that match no pattern, or None if they are more than a tenth."""
    mismatches = []
    for text in texts:
        if not any(pattern.fullmatch(text.strip()) for pattern in patterns):
            mismatches.append(text)
            if 10 * len(mismatches) > len(texts):
                return None
    return mismatches


def _are_codes(texts: list[str]) -> bool:
    """Whether all are digits that have one width, leading zeros or a dense range, as postcodes and row numbers do."""
    digits = [text.strip() for text in texts]
    if not all(text.isascii() and text.isdigit() for text in digits):
        return False
    if len(set(map(len, digits))) == 1 or any(len(text) > 1 and text[0] == "0" for text in digits):
        return True
    numbers = list(map(float, digits))
    return max(numbers) - min(numbers) < 2 * len(numbers)
