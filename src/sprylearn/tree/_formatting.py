"""Format a tree's splits and values with the column names, categories and units of the training data."""

import datetime
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from sprylearn.tree._cart import CartClassifier
from sprylearn.tree._decision_tree import DecisionTree
from sprylearn.tree._nodes import compute_offsets

_SECONDS_PER_DAY = 86_400
_MAX_DECIMALS = 17


class TreeFormatter:
    """Formats the nodes of a fitted tree, down to `max_depth`."""

    def __init__(self, model: Any, feature_names: Any, class_names: Any, decimals: int, max_depth: int | None) -> None:
        if not isinstance(model, DecisionTree):
            raise TypeError(
                f"Expected one of sprylearn's decision trees, not a {type(model).__name__}. "
                "An ensemble has its trees in estimators_."
            )
        self.tree, self._model, self._decimals = model.tree_, model, decimals
        self.depths = self.tree.compute_node_depths() - 1
        self.visible_nodes = np.flatnonzero(self.depths <= (np.inf if max_depth is None else max_depth)).tolist()
        self.is_classifier = isinstance(model, CartClassifier)
        self._slot_offsets, self._value_offsets = (
            model._get_slot_offsets().tolist(),
            compute_offsets(model._trees.value_counts),
        )
        self._names = _get_feature_names(model, feature_names)
        self._classes = _get_class_names(model, class_names) if self.is_classifier else []
        self._column_decimals = [decimals] * self.tree.n_features
        for feature, threshold, other in self._iter_nested_thresholds():
            while self._column_decimals[feature] < _MAX_DECIMALS and self._have_same_format(feature, threshold, other):
                self._column_decimals[feature] += 1

    def _iter_nested_thresholds(self) -> Iterator[tuple[int, float, float]]:
        """Each threshold with the bounds that the splits above it have set for its column."""
        tree = self.tree
        features, thresholds, rights = tree.feature.tolist(), tree.threshold.tolist(), tree.children_right.tolist()
        bounds: dict[int, dict[int, tuple[float, float]]] = {0: {}}
        for node in self.visible_nodes:
            known, feature, threshold = bounds.pop(node), features[node], thresholds[node]
            if feature >= 0:
                low, high = known.get(feature, (-math.inf, math.inf))
                yield from [(feature, threshold, other) for other in (low, high) if abs(threshold - other) < 1]
                bounds[node + 1] = known | {feature: (low, threshold)}
                bounds[rights[node]] = known | {feature: (threshold, high)}

    def _have_same_format(self, feature: int, a: float, b: float) -> bool:
        return format_number(a, self._column_decimals[feature]) == format_number(b, self._column_decimals[feature])

    def format_conditions(self, node: int, max_levels: int | None = None) -> tuple[str, str]:
        """Return the conditions of the left and the right child of `node`."""
        feature, threshold = self.tree.feature.item(node), self.tree.threshold.item(node)
        name = f"feature_{feature}" if self._names is None else _escape_text(self._names[feature])
        missing_left = self.tree.missing_go_to_left[node]
        if node in self.tree.left_categories:
            levels = [_format_level(level) for level in self.tree.left_categories[node]]
            if max_levels is not None and len(levels) > max_levels + 1:
                levels[max_levels:] = [f"and {len(levels) - max_levels} more"]
            return f"{name} in {{{', '.join(levels)}}}", f"{name} not in {{{', '.join(levels)}}}"
        if math.isinf(threshold):
            sides = f"{name} is not missing", f"{name} is missing"
            return sides[::-1] if missing_left else sides
        limit = _format_quantity(threshold, self._model._schema.kinds[feature], self._column_decimals[feature])
        missing = " or missing" * bool(self._model._had_missing[feature])
        return f"{name} <= {limit}{missing * bool(missing_left)}", f"{name} >  {limit}{missing * (not missing_left)}"

    def get_value(self, node: int) -> np.ndarray:
        """Return a node's class probabilities or predictions, for all outputs."""
        entries, trees = slice(self._value_offsets[node], self._value_offsets[node + 1]), self._model._trees
        return np.bincount(trees.value_slots[entries], trees.value_amounts[entries], self._slot_offsets[-1])

    def format_label(self, node: int) -> str:
        """The class that a node predicts, for each output."""
        probabilities, outputs = self.get_value(node), zip(self._classes, pairwise(self._slot_offsets), strict=True)
        return ", ".join([names[probabilities[start:stop].argmax()] for names, (start, stop) in outputs])

    def format_values(self, values: np.ndarray) -> str:
        return f"[{', '.join(format_number(value, self._decimals) for value in values.tolist())}]"


def format_number(value: float, decimals: int) -> str:
    """`value` with that many decimals, or with an exponent where it would read as 0 or have false digits."""
    is_fixed_point = value == 0 or 0.5 * 10.0**-decimals < abs(value) < 1e16
    return f"{value:.{decimals}{'f' if is_fixed_point else 'e'}}"


def _format_quantity(value: float, kind: str, decimals: int) -> str:
    if kind == "date" and abs(value) < 2**62 / 1e6:
        timestamp = np.datetime64(round(value * 1e6), "us")
        return str(np.datetime_as_string(timestamp, "auto")).replace("T", " ")
    if kind == "duration" and abs(value) < 999_999_999 * _SECONDS_PER_DAY:
        return "-" * (value < 0) + str(datetime.timedelta(seconds=abs(value)))
    return format_number(value, decimals)


def _escape_text(value: Any) -> str:
    """Quote a value with unprintable characters, such as line breaks, which would corrupt the layout."""
    return str(value) if str(value).isprintable() else repr(str(value))


def _format_level(level: Any) -> str:
    return repr(level) if isinstance(level, str) and set(level) & set(",{}") else _escape_text(level)


def _get_feature_names(model: Any, user_names: Any) -> list[Any] | None:
    n_features = model.n_features_in_
    names = getattr(model, "feature_names_in_", None) if user_names is None else user_names
    if names is not None and len(names) != n_features:
        raise ValueError(f"feature_names has {len(names)} names, but the tree has {n_features} features.")
    return None if names is None else list(names)


def _get_class_names(model: Any, user_names: Any) -> list[list[str]]:
    if user_names is not None and (model.n_outputs_ > 1 or len(user_names) != len(model.classes_)):
        raise ValueError(
            f"class_names needs one name for each class of a single output; got {len(user_names)} names "
            f"for n_classes_={model.n_classes_}."
        )
    return [
        [_escape_text(name) for name in names]
        for names in (model._get_classes_per_output() if user_names is None else [user_names])
    ]
