"""Match the values of a category column to the fitted levels, whatever their spelling or numeric type."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from sprylearn._base.validation.columns import convert_to_seconds
from sprylearn._base.validation.text_values import PLAIN_NUMBER, parse_iso_date

UNSEEN = -2

_BOOLEANS = {"true": 1, "false": 0}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def trim_level(level: Any) -> Any:
    """Remove the differences that never separate two levels: surrounding whitespace and Unicode composition."""
    return unicodedata.normalize("NFC", level.strip()) if isinstance(level, str) else level


def fold_text(text: str) -> str:
    """Remove differences of letter case, whitespace and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\ufeff", "").casefold().split())


def compute_match_key(level: Any) -> Any:
    """Return a key that all spellings of one level share: a number if the level is one, and otherwise folded text."""
    if isinstance(level, str):
        if (date := parse_iso_date(level)) is not None and not level.strip().isdigit():
            return convert_to_seconds(date)
        text = fold_text(level)
        if not PLAIN_NUMBER.fullmatch(text):
            return _BOOLEANS.get(text, text)
        level = Decimal(text)
    if abs(level) > _FLOAT32_MAX:
        return level
    # A fraction is compared in float32, since either side may have been stored in it.
    return int(level) if level == int(level) else float(np.float32(level))


class LevelMatcher:
    """The codes of one column's fitted levels.

    Parameters
    ----------
    levels : sequence of str or number
    """

    def __init__(self, levels: Sequence[Any]) -> None:
        self._levels = levels
        self._exact_codes = {level: code for code, level in enumerate(levels)}
        self._codes_by_float: dict[np.dtype[Any], dict[Any, list[int]]] = {}

    def find_codes(self, levels: Sequence[Any], float_dtype: np.dtype[Any] | None = None) -> list[int]:
        """Return the code of each of `levels`, or `UNSEEN`. A level that matches several is a ValueError."""
        codes = [self._exact_codes.get(level, UNSEEN) for level in levels]
        if float_dtype is not None:
            # From this magnitude on, a float stands for several integers, so even an equal level may be the wrong one.
            limit = 2.0 ** (np.finfo(float_dtype).nmant + 1)
            for index, level in enumerate(levels):
                if abs(level) >= limit:
                    codes[index] = self._select_code(level, self._index_as_floats(float_dtype).get(float(level), []))
        if UNSEEN in codes:
            for index, level in enumerate(levels):
                if codes[index] == UNSEEN:
                    matches = self._codes_by_trimmed.get(trim_level(level))
                    matches = matches or self._codes_by_key.get(compute_match_key(level), [])
                    codes[index] = self._select_code(level, matches)
        return codes

    def has_other_type(self, level: Any) -> bool:
        """Whether `level` is a word and all fitted levels are numbers, or it is a number and all are words."""
        if isinstance(level, str):
            return not self._has_text and isinstance(compute_match_key(level), str)
        return not self._has_numeric_key

    def _select_code(self, level: Any, matches: list[int]) -> int:
        if len(matches) > 1:
            candidates = [self._levels[code] for code in matches[:5]]
            raise ValueError(
                f"{level!r} could be any of the fitted categories {candidates}. Use the spelling and dtype of the "
                "training data."
            )
        return matches[0] if matches else UNSEEN

    def _group_codes(self, compute_key: Callable[[Any], Any]) -> dict[Any, list[int]]:
        groups = defaultdict(list)
        for code, level in enumerate(self._levels):
            groups[compute_key(level)].append(code)
        return dict(groups)

    def _index_as_floats(self, dtype: np.dtype[Any]) -> dict[Any, list[int]]:
        def round_level(level: Any) -> Any:
            number = compute_match_key(level) if isinstance(level, str) else level
            return float(dtype.type(number)) if isinstance(number, Real) else number

        if dtype not in self._codes_by_float:
            with np.errstate(over="ignore"):
                self._codes_by_float[dtype] = self._group_codes(round_level)
        return self._codes_by_float[dtype]

    @cached_property
    def _codes_by_trimmed(self) -> dict[Any, list[int]]:
        return self._group_codes(trim_level)

    @cached_property
    def _codes_by_key(self) -> dict[Any, list[int]]:
        return self._group_codes(compute_match_key)

    @cached_property
    def _has_text(self) -> bool:
        return any(isinstance(level, str) for level in self._levels)

    @cached_property
    def _has_numeric_key(self) -> bool:
        return not all(isinstance(key, str) for key in self._codes_by_key)
