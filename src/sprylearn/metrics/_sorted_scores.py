"""One sort of the scores, from which every ranking metric and curve is read.

The metrics are those of Caruana and Niculescu-Mizil, "An empirical comparison of supervised learning algorithms"
(2006). Rows with equal scores are never told apart.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import read_weights
from sprylearn._kernels.ranking import threshold_curves
from sprylearn._kernels.system.python_tasks import call_each
from sprylearn.metrics._validation import read_binary

LIFT_FRACTION = 0.25
CALIBRATION_WINDOW = 100
_BAND_SIZE = 1 << 15


class Steps(NamedTuple):
    """Each distinct score, from the highest down, and what lies at or above it."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    rows: np.ndarray


class Ranking:
    """The rows that have weight, by score. A metric is NaN if it needs a class that is absent."""

    def __init__(self, is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> None:
        if weights is not None and not weights.all():
            is_positive, scores, weights = (array[weights > 0] for array in (is_positive, scores, weights))
        threads = self._threads = thread_count(None, 10 * len(scores))
        chosen = np.ascontiguousarray(is_positive).view(np.uint8)
        parted, count = threshold_curves.separate(scores, chosen)
        positives, negatives = parted[:count], parted[count:]
        self._sides: tuple[Any, ...]  # the scores and weights of the positives, and of the negatives
        if weights is None:
            call_each(np.ndarray.sort, _partition_for_sort(positives, negatives, threads), threads)
            self._sides = positives, None, negatives, None
            return
        # Products of weights must neither overflow nor vanish.
        parted = threshold_curves.separate(np.ldexp(weights, -math.frexp(weights.max())[1]), chosen)[0]
        first, second = call_each(_sort_by_score, [(positives, parted[:count]), (negatives, parted[count:])], threads)
        self._sides = *first, *second

    @classmethod
    def of(cls, y_true: Any, y_score: Any, pos_label: Any, sample_weight: Any) -> Self:
        """The ranking of a metric's arguments."""
        is_positive, scores = read_binary(y_true, y_score, pos_label)
        return cls(is_positive, scores, read_weights(sample_weight, len(scores)))

    @property
    def has_positives(self) -> bool:
        return len(self._sides[0]) > 0

    @property
    def has_negatives(self) -> bool:
        return len(self._sides[2]) > 0

    @cached_property
    def steps(self) -> Steps:
        return Steps(*threshold_curves.steps(*self._sides))

    @cached_property
    def _areas(self) -> tuple[float, float, float, float]:
        """The two sums of `threshold_curves.areas` and each class weight, for any thread count."""
        larger = max(self._sides[0], self._sides[2], key=len)
        edges = larger[_BAND_SIZE::_BAND_SIZE][::-1]
        bands, above, ends = [], [0.0, 0.0], [len(self._sides[0]), len(self._sides[2])]
        for edge in (*edges, -math.inf):
            band: list[Any] = []
            before = above.copy()
            for side, (scores, weights) in enumerate((self._sides[:2], self._sides[2:])):
                rows = slice(scores.searchsorted(edge), ends[side])
                band += scores[rows], None if weights is None else weights[rows]
                above[side] += float(rows.stop - rows.start if weights is None else weights[rows].sum())
                ends[side] = rows.start
            bands.append(band + before)
        sums = call_each(lambda band: threshold_curves.areas(*band), bands, self._threads)
        pairs, precisions = map(sum, zip(*sums, strict=True))
        return pairs, precisions, above[0], above[1]

    def roc_auc(self) -> float:
        pairs, _, positive, negative = self._areas
        return min(pairs / positive / negative, 1.0) if positive and negative else math.nan

    def partial_roc_auc(self, max_fpr: float) -> float:
        """The area up to a false positive rate, rescaled to run from 1/2 for chance to 1, after McClish (1989)."""
        if not (self.has_positives and self.has_negatives):
            return math.nan
        y, x = (np.append(0, counts / counts[-1]) for counts in self.steps[1:3])
        stop = np.searchsorted(x, max_fpr, "right")
        edge = np.interp(max_fpr, x[stop - 1 : stop + 1], y[stop - 1 : stop + 1])
        area, chance_score = (
            threshold_curves.trapezoids(np.append(x[:stop], max_fpr), np.append(y[:stop], edge))[0],
            max_fpr**2 / 2,
        )
        return (1 + (area - chance_score) / (max_fpr - chance_score)) / 2

    def average_precision(self) -> float:
        _, precisions, positive, _ = self._areas
        return min(precisions / positive, 1.0) if positive else math.nan

    def lift(self, fraction: float = LIFT_FRACTION) -> float:
        _, true_positives, false_positives, _ = self.steps
        return self._compute_recall_at(fraction * (true_positives[-1] + false_positives[-1])) / fraction

    def break_even(self) -> float:
        return self._compute_recall_at(self.steps.true_positives[-1])

    def _compute_recall_at(self, weight: float) -> float:
        """A cut through equal scores takes a proportional part of their positives."""
        _, true_positives, false_positives, _ = self.steps
        cumulative_weights = true_positives + false_positives
        after = int(np.searchsorted(cumulative_weights, weight))
        before = (cumulative_weights[after - 1], true_positives[after - 1]) if after else (0, 0)
        true_positive_weight = np.interp(
            weight, (before[0], cumulative_weights[after]), (before[1], true_positives[after])
        )
        return float(true_positive_weight / true_positives[-1]) if true_positives[-1] else math.nan

    def calibration_error(self, window: int | None = None) -> float:
        thresholds, true_positives, false_positives, rows = self.steps
        cumulative_weights = np.append(0, true_positives + false_positives)
        surplus = np.append(0, true_positives - np.cumsum(thresholds * np.diff(cumulative_weights)))
        if len(rows) < rows[-1]:  # rows with equal scores share their totals equally
            indices, known = np.arange(rows[-1] + 1.0), np.append(0.0, rows)
            cumulative_weights, surplus = (
                np.interp(indices, known, cumulative_weights),
                np.interp(indices, known, surplus),
            )
        window = min(window, rows[-1]) if window else min(CALIBRATION_WINDOW, max(rows[-1] // 4, 1))
        return float(
            np.abs(surplus[window:] - surplus[:-window]).sum()
            / (cumulative_weights[window:] - cumulative_weights[:-window]).sum()
        )


def _partition_for_sort(positives: np.ndarray, negatives: np.ndarray, threads: int) -> list[np.ndarray]:
    """Views that leave both arrays sorted once each is, and of which none is far beyond a thread's share."""
    pieces, max_size = [positives, negatives], 1.3 * (len(positives) + len(negatives)) / threads
    while True:
        pieces.sort(key=len, reverse=True)
        largest, half = pieces[0], len(pieces[0]) // 2
        if len(largest) <= max_size:
            return pieces
        largest.partition(half)
        pieces[:1] = largest[:half], largest[half:]


def _sort_by_score(side: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(side[0])
    return side[0].take(order), side[1].take(order)
