"""The drivers of co-training, in which two learners label rows for each other."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from sprylearn._base.estimator.cross_validation import BalancedGroupKFold
from sprylearn._base.estimator.routing import fit_with_metadata
from sprylearn._base.validation.indexing import take_rows

_Z_95_PERCENT = 1.96
_CONFIDENCE_BINS = (0.7, 0.9)


class PseudoLabels(NamedTuple):
    """Rows that one learner labelled."""

    teacher: int
    rows: np.ndarray
    codes: np.ndarray


class AccuracyIntervals(NamedTuple):
    """A learner's 95% intervals of accuracy: over all rows, and within each cell that holds a scored row."""

    overall: np.ndarray
    cells: np.ndarray
    intervals: np.ndarray

    def within(self, cells: np.ndarray) -> np.ndarray:
        """The interval of each of some cells, which is [0, 1] for one that held no scored row."""
        at = np.searchsorted(self.cells, cells)
        at[np.append(self.cells, -1)[at] != cells] = len(self.cells)
        return np.vstack([self.intervals, [0, 1]])[at]


def compute_wilson_interval(right: Any, n: Any) -> np.ndarray:
    margin = _Z_95_PERCENT * np.sqrt(right * (n - right) / np.maximum(n, 1) + _Z_95_PERCENT**2 / 4)
    centre = right + _Z_95_PERCENT**2 / 2
    return np.clip(
        np.stack([centre - margin, centre + margin], axis=-1) / np.expand_dims(n + _Z_95_PERCENT**2, -1), 0, 1
    )


def compute_effective_size(rows: float, wrong: float) -> float:
    """How many clean rows some noisy ones equal, after Angluin and Laird (1988)."""
    return rows * max(1 - 2 * wrong / rows, 0) ** 2


def read_cells(model: Any, X: Any, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's predicted code, and its cell: a tree's leaf, or else its class and level of confidence."""
    codes = np.searchsorted(classes, model.predict(X))
    if hasattr(model, "tree_") and hasattr(model, "apply"):
        return codes, model.apply(X).astype(np.int64)
    if hasattr(model, "predict_proba"):
        return codes, 3 * codes + np.digitize(model.predict_proba(X).max(axis=1), _CONFIDENCE_BINS)
    return codes, codes


class Learner:
    """A learner with its view of the rows, and the labels that it has so far."""

    def __init__(
        self, template: Any, X: Any, classes: np.ndarray, codes: np.ndarray, groups: np.ndarray | None
    ) -> None:
        self._groups = groups
        self._template, self.X, self.classes, self.codes = template, X, classes, codes.copy()
        self.wrong = 0.0  # the estimated number of its labels that are mistaken
        self.refit()

    def fit_subset(self, chosen: np.ndarray) -> Any:
        rows = np.flatnonzero(chosen)
        groups = None if self._groups is None else self._groups[rows]
        labels = self.classes[self.codes[rows]]
        return fit_with_metadata(clone(self._template), take_rows(self.X, rows), labels, None, groups)

    def refit(self) -> None:
        self.model = self.fit_subset(self.codes >= 0)


def assign_folds(
    codes: np.ndarray, most: int, source: np.random.RandomState, groups: np.ndarray | None = None
) -> np.ndarray:
    """A stratified fold for each labelled row. The only row of a class gets -1, since no fit can spare it."""
    sizes = np.bincount(codes[codes >= 0])
    rows = source.permutation(np.flatnonzero((codes >= 0) & (sizes[codes] > 1)))
    folds = np.full(len(codes), -1)
    if groups is not None:
        splitter = BalancedGroupKFold(most, is_stratified=True, seed=source.randint(2**31 - 1))
        folds[rows] = splitter.assign_folds(codes[rows], groups[rows])
        return folds
    folds[rows[np.argsort(codes[rows], kind="stable")]] = np.arange(len(rows)) % sizes[sizes > 1].min(initial=most)
    return folds


class StatisticalCoTraining:
    """Goldman and Zhou, "Enhancing supervised learning with unlabeled data" (2000)."""

    def __init__(self, learners: list[Learner], folds: np.ndarray) -> None:
        self.learners, self._folds = learners, folds
        self._opinions = [self._assess(learner) for learner in learners]

    @property
    def judgements(self) -> list[AccuracyIntervals]:
        return [opinion[0] for opinion in self._opinions]

    def _assess(self, learner: Learner) -> tuple[AccuracyIntervals, np.ndarray, np.ndarray]:
        """A fold's model has other cells, so its verdicts are grouped by the cells of the full model."""
        predicted, cells = read_cells(learner.model, learner.X, learner.classes)
        right, scored = np.zeros(len(cells)), self._folds >= 0
        for fold in range(self._folds.max() + 1):
            rows = np.flatnonzero(self._folds == fold)
            model = learner.fit_subset((learner.codes >= 0) & (self._folds != fold))
            right[rows] = model.predict(take_rows(learner.X, rows)) == learner.classes[learner.codes[rows]]
        distinct, groups = np.unique(cells[scored], return_inverse=True)
        intervals = compute_wilson_interval(np.bincount(groups, right[scored]), np.bincount(groups))
        return (
            AccuracyIntervals(compute_wilson_interval(right.sum(), scored.sum()), distinct, intervals),
            predicted,
            cells,
        )

    def _propose_pseudo_labels(self, teacher: int) -> Iterator[PseudoLabels]:
        """Label whole cells, surest first, while that makes the other learner's rows worth more."""
        (accuracy, predicted, cells), learner = self._opinions[teacher], self.learners[1 - teacher]
        open_rows = np.flatnonzero(learner.codes < 0)
        open_rows = open_rows[np.argsort(cells[open_rows], kind="stable")]
        starts, ends = (np.searchsorted(cells[open_rows], accuracy.cells, side) for side in ("left", "right"))
        known, bar = len(cells) - len(open_rows), self.judgements[1 - teacher].overall[0]
        for at in np.argsort(-accuracy.intervals[:, 0], kind="stable"):
            (low, high), rows = accuracy.intervals[at], open_rows[starts[at] : ends[at]]
            wrong = learner.wrong + (1 - low) * len(rows)
            if (
                low > 0.5
                and high > bar
                and compute_effective_size(known + len(rows), wrong) > compute_effective_size(known, learner.wrong)
            ):
                learner.codes[rows], learner.wrong, known = predicted[rows], wrong, known + len(rows)
                yield PseudoLabels(teacher, rows, predicted[rows])

    def round(self) -> list[PseudoLabels]:
        batches = [*self._propose_pseudo_labels(0), *self._propose_pseudo_labels(1)]
        for recipient in {1 - batch.teacher for batch in batches}:
            self.learners[recipient].refit()
            self._opinions[recipient] = self._assess(self.learners[recipient])
        return batches


class TwoViewCoTraining:
    """Blum and Mitchell, "Combining labeled and unlabeled data with co-training" (1998)."""

    def __init__(self, learners: list[Learner], pool_size: int, source: np.random.RandomState) -> None:
        codes = learners[0].codes
        sizes = np.bincount(codes[codes >= 0])
        self.learners, self._quotas, self._pool_size = learners, -(-sizes // sizes.min()), pool_size
        self._waiting = source.permutation(np.flatnonzero(codes < 0))  # the pool is the first of these

    def _choose(self, learner: Learner, pool: np.ndarray) -> np.ndarray:
        """The code that a learner gives each row of the pool, or -1 unless it is among the surest of its class."""
        shares, chosen = learner.model.predict_proba(take_rows(learner.X, pool)), np.full(len(pool), -1)
        order, winners = np.argsort(-shares.max(axis=1), kind="stable"), shares.argmax(axis=1)
        for code, quota in enumerate(self._quotas):
            chosen[order[winners[order] == code][:quota]] = code
        return chosen

    def round(self) -> list[PseudoLabels]:
        batches: list[PseudoLabels] = []
        while len(self._waiting) and not batches:
            pool = self._waiting[: self._pool_size]
            first, second = choices = [self._choose(learner, pool) for learner in self.learners]
            agreed = (first < 0) | (second < 0) | (first == second)
            for teacher, chosen in enumerate(choices):
                if (taken := agreed & (chosen >= 0)).any():
                    batches.append(PseudoLabels(teacher, pool[taken], chosen[taken]))
            self._waiting = np.delete(self._waiting, np.flatnonzero((first >= 0) | (second >= 0)))
        for learner in self.learners if batches else ():
            for batch in batches:
                learner.codes[batch.rows] = batch.codes
            learner.refit()
        return batches
