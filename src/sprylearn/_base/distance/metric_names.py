"""The names and parameters of the metrics."""

import math
from collections.abc import Callable
from typing import Any

from sklearn.metrics import DistanceMetric

from sprylearn._base.validation.parameters import CALLABLE, Rule, real

type MetricName = str | Callable[..., float]

_ALIASES = {
    "euclidean": "l2 euclid eu e",
    "sqeuclidean": "sqeuclid sqe",
    "manhattan": "l1 cityblock cblock cb c",
    "chebyshev": "infinity chebychev cheby cheb ch",
    "minkowski": "p pnorm mi m",
    "cosine": "cos",
    "correlation": "co",
    "hamming": "matching hamm ha h",
    "seuclidean": "se s",
    "mahalanobis": "mahal mah",
    "haversine": "",
    "gower": "",
    "nan_euclidean": "",
    "precomputed": "",
}
# These have no kernel. SciPy computes them, at its own speed.
BOOLEAN_METRICS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
SCIPY_METRICS = ("braycurtis", "canberra", "jensenshannon", *BOOLEAN_METRICS)

_CANONICAL = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases.split())}
_CANONICAL |= {name: name for name in SCIPY_METRICS}

TABLE_METRICS = ("gower", "nan_euclidean")  # these take missing values, and read their input through a schema
POWERS = {"manhattan": 1.0, "euclidean": 2.0, "chebyshev": math.inf}
_PARAMETERS = {"minkowski": {"p", "w"}, "seuclidean": {"V"}, "mahalanobis": {"VI"}, "sqeuclidean": {"w"}}
_PARAMETERS |= {name: {"w"} for name in POWERS}

POWER = real(0, math.inf, closed="right")
METRIC = (
    Rule(
        lambda value: isinstance(value, str) and value in _CANONICAL,
        f"a str among {{{', '.join(map(repr, (*_ALIASES, *SCIPY_METRICS)))}}} or one of SciPy's aliases",
    )
    | CALLABLE
    | Rule(lambda value: _get_metric_object_name(value) is not None, "a DistanceMetric with no parameters")
)


def _get_metric_object_name(metric: Any) -> str | None:
    name = type(metric).__name__.partition("Distance")[0].lower()
    is_parameterless = name in (*POWERS, "hamming", "haversine", "braycurtis", "canberra")
    return name if is_parameterless and isinstance(metric, DistanceMetric) else None


def canonicalize_metric(metric: MetricName, params: dict[str, Any], p: float = 2) -> tuple[MetricName, dict[str, Any]]:
    """Return the canonical name of `metric` and its parameters. `p` is the default Minkowski exponent."""
    if callable(metric):
        return metric, params
    name = _CANONICAL[metric] if isinstance(metric, str) else str(_get_metric_object_name(metric))
    if unknown := params.keys() - _PARAMETERS.get(name, set()):
        raise ValueError(f"The metric {metric!r} does not support the parameters {sorted(unknown)}.")
    params = {key: value for key, value in params.items() if value is not None}
    if name != "minkowski":
        return name, params
    p = params.pop("p", p)
    POWER.check(p, "p", "the Minkowski metric")
    for name, power in POWERS.items():
        if p == power:
            return name, params
    return "minkowski", params | {"p": p}
