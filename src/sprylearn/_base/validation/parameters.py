"""Rules for parameters, which join with `|` and explain themselves in an error."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


class ParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value. As in scikit-learn, either base class catches it."""


@dataclass(frozen=True, slots=True)
class Rule:
    accepts: Callable[[Any], bool]
    description: str

    def __or__(self, other: Rule) -> Rule:
        first, second = self.accepts, other.accepts
        return Rule(lambda value: first(value) or second(value), f"{self.description} or {other.description}")

    def check(self, value: Any, name: str, owner: str) -> None:
        if not self.accepts(value):
            raise ParameterError(f"The {name!r} parameter of {owner} must be {self.description}; got {value!r}.")


def check_arguments(owner: str, *arguments: tuple[str, Any, Rule]) -> None:
    """Check each (name, value, rule) of a function."""
    for name, value, rule in arguments:
        if not rule.accepts(value):
            rule.check(value, name, owner)


_INTEGERS = (int, np.integer)
_REALS = (int, float, np.integer, np.floating)


def integer(low: float = -math.inf, high: float = math.inf) -> Rule:
    """An integer from `low` to `high`, both included."""
    return Rule(
        lambda value: isinstance(value, _INTEGERS) and bool(low <= value <= high),
        f"an int in the range [{low}, {high}{']' if high < math.inf else ')'}",
    )


def real(
    low: float = -math.inf,
    high: float = math.inf,
    closed: Literal["left", "right", "both", "neither"] = "left",
) -> Rule:
    """A number in an interval. NaN is in none."""
    left, right = closed in ("left", "both"), closed in ("right", "both")
    return Rule(
        lambda value: (
            isinstance(value, _REALS)
            and bool(low < value < high or (left and value == low) or (right and value == high))
        ),
        f"a float in the range {'[' if left else '('}{low}, {high}{']' if right else ')'}",
    )


def one_of(*options: str) -> Rule:
    return Rule(
        lambda value: isinstance(value, str) and value in options,
        f"a str among {{{', '.join(map(repr, options))}}}",
    )


def instance_of(kind: type, description: str) -> Rule:
    return Rule(lambda value: isinstance(value, kind), description)


NONE = Rule(lambda value: value is None, "None")
BOOLEAN = Rule(lambda value: isinstance(value, bool | np.bool_), "a bool")
CALLABLE = Rule(callable, "a callable")
DICT = instance_of(dict, "a dict")
TEXT = instance_of(str, "a str")
ARRAY_LIKE = Rule(
    lambda value: not isinstance(value, str | dict) and (hasattr(value, "__len__") or hasattr(value, "__array__")),
    "an array-like",
)
VERBOSE = integer(0) | BOOLEAN
N_JOBS = NONE | Rule(lambda value: isinstance(value, _INTEGERS) and value != 0, "a non-zero int")
RANDOM_STATE = NONE | integer(0, 2**32 - 1) | instance_of(np.random.RandomState, "a RandomState")
CLASS_WEIGHT = NONE | one_of("balanced") | DICT
