"""One-vs-one training: a dual problem and, optionally, a Platt sigmoid for each pair of classes."""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.stats.platt import fit_platt
from sprylearn.svm._dual import DualProblem, DualSolver

FOLDS = 5
_MIN_CLASS_ROWS_FOR_INTERCEPT = 20
_MIN_SMALL_CLASS_SLOPE = 1.0


class OneVsOneSolution(NamedTuple):
    """In LIBSVM's layout, where the first class of a pair is the positive one."""

    support: np.ndarray  # grouped by class
    coefficients: np.ndarray  # row r: against the r-th of the other classes
    intercepts: np.ndarray
    steps: np.ndarray
    curves: np.ndarray  # a slope and an intercept for each pair, if there were folds


def assign_folds(codes: np.ndarray, present: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Assign each sample to a random fold, stratified by class."""
    shuffled = rng.permutation(np.flatnonzero(present))
    folds = np.zeros(len(codes), np.int64)
    folds[shuffled[np.argsort(codes[shuffled], kind="stable")]] = np.arange(len(shuffled)) % FOLDS
    return folds


def _generate_problems(
    class_samples: list[np.ndarray], bounds: np.ndarray, folds: np.ndarray | None
) -> Iterator[DualProblem]:
    """Yield each pair's problem, followed by one per fold, in which the held-out samples have bounds of 0."""
    class_samples = [ids for ids in class_samples if len(ids)]
    positives, negatives = ([np.zeros((4, len(ids))) for ids in class_samples] for _ in range(2))
    for ids, positive, negative in zip(class_samples, positives, negatives, strict=True):
        positive[0], positive[2], negative[0], negative[1] = 1, bounds[ids], -1, -bounds[ids]
    for a, b in combinations(range(len(class_samples)), 2):
        ids, table = (
            np.concatenate([class_samples[a], class_samples[b]]),
            np.concatenate([positives[a], negatives[b]], axis=1),
        )
        targets, lower, upper, start = table[0], table[1], table[2], table[3]
        yield DualProblem(ids, targets, lower, upper, start)
        if folds is not None:
            for is_training in folds[ids] != np.arange(FOLDS)[:, None]:
                yield DualProblem(ids, targets, lower * is_training, upper * is_training, start)


def _fit_pair_curve(scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the slope and intercept of Platt's curve for held-out `scores`. The slope is never negative.

    Holding out a row of a small class moves the boundary against it, which biases the curve and can invert it. Such a
    pair therefore keeps the SVM's decision boundary, and fits only a slope.
    """
    if np.bincount(is_positive).min() < _MIN_CLASS_ROWS_FOR_INTERCEPT:
        slope, _ = fit_platt(np.append(scores, -scores), np.append(is_positive, ~is_positive), np.tile(weights, 2))
        return max(slope, _MIN_SMALL_CLASS_SLOPE), 0.0
    slope, intercept = fit_platt(scores, is_positive, weights)
    return (slope, intercept) if slope >= 0 else fit_platt(np.zeros(len(scores)), is_positive, weights)


def fit_pairs(
    solver: DualSolver, codes: np.ndarray, k: int, bounds: np.ndarray, weights: np.ndarray, folds: np.ndarray | None
) -> OneVsOneSolution:
    """Fit all pairs. Samples whose bound is 0 are ignored, and a class with no other samples loses every vote."""
    count = k * (k - 1) // 2
    require_memory(16.0 * k * len(codes), f"Fitting {count:,} pairs of classes", "Use LinearSVC, or fewer classes.")
    order = np.flatnonzero(bounds)
    order = order[np.argsort(codes[order], kind="stable")]
    sizes = np.bincount(codes[order], minlength=k)
    class_samples = np.split(order, np.cumsum(sizes)[:-1])
    present = int(np.count_nonzero(sizes))
    problem_count = present * (present - 1) // 2 * (1 if folds is None else 1 + FOLDS)
    solutions = solver.solve(_generate_problems(class_samples, bounds, folds), problem_count)

    coefficients, intercepts, steps = np.zeros((k - 1, len(codes))), np.zeros(count), np.zeros(count, np.int64)
    curves = np.zeros((2, 0 if folds is None else count))
    for pair, (a, b) in enumerate(combinations(range(k), 2)):
        if not (sizes[a] and sizes[b]):
            intercepts[pair] = np.sign(sizes[a] - sizes[b])
            continue
        (ids, targets, *_), beta, _, intercepts[pair], steps[pair] = next(solutions)
        coefficients[b - 1][class_samples[a]], coefficients[a][class_samples[b]] = beta[: sizes[a]], beta[sizes[a] :]
        if folds is not None:
            scores = np.empty(len(ids))
            for fold, fold_solution in enumerate(islice(solutions, FOLDS)):
                np.copyto(scores, targets - fold_solution.residuals + fold_solution.intercept, where=folds[ids] == fold)
            curves[:, pair] = _fit_pair_curve(scores, targets > 0, weights[ids])
    next(solutions, None)  # closes the progress bar
    support = order[np.asarray(coefficients.any(axis=0))[order]]
    return OneVsOneSolution(support, coefficients.take(support, axis=1), intercepts, steps, curves)
