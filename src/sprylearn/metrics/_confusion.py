"""The weight of the rows of each outcome, and the rates that follow from it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from sprylearn._base.runtime.memory import require_memory


def count_confusions(true: np.ndarray, predicted: np.ndarray, k: int, weights: np.ndarray | None) -> np.ndarray:
    """The weight of the rows with each true code and predicted code."""
    require_memory(8.0 * k * k, f"A confusion matrix of {k:,} classes", "Are these labels really classes?")
    if weights is None and k == 2:
        both, actual, predicted_totals = map(np.count_nonzero, (true & predicted, true, predicted))
        return np.array(
            [[len(true) - actual - predicted_totals + both, predicted_totals - both], [actual - both, both]], np.int64
        )
    cells = np.multiply(true, k, dtype=np.int64)
    cells += predicted
    return np.bincount(cells, weights, k * k).reshape(k, k)


class Outcomes(NamedTuple):
    """For each class against the rest: the true positives, the rows that have it, and those predicted to."""

    true_positives: np.ndarray
    actual: np.ndarray
    predicted_totals: np.ndarray
    total: Any

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Self:
        return cls(matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0), matrix.sum())

    @classmethod
    def from_codes(cls, true: np.ndarray, predicted: np.ndarray, k: int, weights: np.ndarray | None) -> Self:
        if k * k <= len(true):
            return cls.from_matrix(count_confusions(true, predicted, k, weights))
        is_correct = true == predicted
        true_positives = np.bincount(true[is_correct], None if weights is None else weights[is_correct], k)
        actual = np.bincount(true, weights, k)
        return cls(true_positives, actual, np.bincount(predicted, weights, k), actual.sum())

    @classmethod
    def from_indicators(cls, true: Any, predicted: Any, weights: np.ndarray | None) -> Self:
        """For each column of two dense or sparse boolean matrices."""
        parts = true * predicted, true, predicted
        if weights is None:
            return cls._make([*(np.ravel(counts.sum(axis=0)) for counts in parts), true.shape[0]])
        return cls._make([*(weights @ counts for counts in parts), weights.sum()])

    def select(self, indices: np.ndarray) -> Self:
        """Some classes, with -1 for one that never occurs."""
        return self._map_counts(lambda counts: np.append(counts, 0)[indices], self.total)

    def pool_classes(self) -> Self:
        return self._map_counts(lambda counts: counts.sum(keepdims=True), self.total * len(self.true_positives))

    def _map_counts(self, change: Callable[[np.ndarray], np.ndarray], total: Any) -> Self:
        return type(self)(change(self.true_positives), change(self.actual), change(self.predicted_totals), total)

    @property
    def true_negatives(self) -> np.ndarray:
        return np.maximum((self.total - self.actual) - (self.predicted_totals - self.true_positives), 0)

    def compute_rate(self, name: str, beta: float = 1) -> np.ndarray:
        """One of `UNDEFINED_RATE_CAUSES` for each class, with NaN where it is undefined."""
        counts = self.true_positives
        if name == "specificity":
            counts, denominator = self.true_negatives, self.total - self.actual
        elif name == "f-score":
            precision_weight = 1 / (1 + beta * beta)
            denominator = (1 - precision_weight) * self.actual + precision_weight * self.predicted_totals
        else:
            denominator = self.predicted_totals if name == "precision" else self.actual
        return np.divide(counts, denominator, out=np.full(len(counts), np.nan), where=denominator > 0)


# What a class lacks if a rate is undefined for it
UNDEFINED_RATE_CAUSES = {
    "precision": "predicted",
    "recall": "true",
    "f-score": "true nor predicted",
    "specificity": "negative",
}
