"""Escape local optima of k-means by moving redundant centers to the clusters with the largest error.

After Fritzke, "Breathing k-means" (2020): add centers to the clusters with the largest error, run a few iterations,
remove as many centers, and keep the result if its inertia is lower. Here centers are removed by merging the pairs
with the lowest Ward cost, which needs no pass over the rows.
"""

from typing import Any

import numpy as np

from sprylearn._base.distance.lloyd import BaseKMeansProblem, KMeansSolution, Problem, assign_labels
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.distance.neighbor_index import Index

_INTERMEDIATE_ITERATIONS = 5
_MIN_RELATIVE_GAIN = 1e-4
_MAX_FAILED_MOVES = 3  # failed moves of a single center
_MAX_ROUNDS = 100


def relocate_centers(
    problem: BaseKMeansProblem,
    best: KMeansSolution,
    rng: np.random.RandomState,
    max_iter: int,
    tolerance: float,
    progress: Any,
) -> KMeansSolution:
    """A solution at least as good as `best`."""
    k = len(best.centers)
    move_count, failure_count = min(max(k // 8, 3), k - 1), 0
    for _ in range(_MAX_ROUNDS):
        if move_count == 0 or failure_count == _MAX_FAILED_MOVES or best.inertia == 0:
            break
        added = _sample_new_centers(*_get_labeled_sample(problem, best, rng), move_count, rng)
        grown = problem.lloyd(np.vstack([best.centers, added]), _INTERMEDIATE_ITERATIONS, tolerance, progress)
        trial = problem.lloyd(
            _merge_centers(*_get_labeled_sample(problem, grown, rng), k), max_iter, tolerance, progress
        )
        if trial.inertia < best.inertia * (1 - _MIN_RELATIVE_GAIN):
            best = trial
        else:
            move_count, failure_count = max(move_count // 2, 1), failure_count + (move_count == 1)
    return best


def _get_labeled_sample(
    problem: BaseKMeansProblem, solution: KMeansSolution, rng: np.random.RandomState
) -> tuple[Problem, KMeansSolution]:
    """Return the in-memory rows on which moves are chosen, and the solution with their labels."""
    sample = problem.get_sample(rng)
    if sample is not problem:
        solution = solution._replace(labels=assign_labels(sample.rows, solution.centers, sample.metric, None))
    return sample, solution


def _sample_new_centers(
    problem: Problem, solution: KMeansSolution, count: int, rng: np.random.RandomState
) -> np.ndarray:
    """Sample one row from each of the `count` clusters with the largest error, in proportion to the rows' errors."""
    errors = problem.compute_errors(solution.centers, solution.labels)
    if problem.weights is not None:
        errors *= problem.weights
    totals = np.bincount(solution.labels, errors, len(solution.centers))
    chosen = []
    for cluster in np.argsort(-totals, kind="stable")[: min(count, np.count_nonzero(totals))]:
        members = np.flatnonzero(solution.labels == cluster)
        cumulative_errors = np.cumsum(errors[members])
        chosen.append(members[np.searchsorted(cumulative_errors, (1 - rng.random_sample()) * cumulative_errors[-1])])
    return problem.rows.take(np.array(chosen, np.intp))


def _merge_centers(problem: Problem, solution: KMeansSolution, k: int) -> np.ndarray:
    centers = solution.centers.copy()
    sizes = np.bincount(solution.labels, problem.weights, len(centers)).astype(float)
    while len(centers) > k:
        index = Index(centers, MetricTransform("sqeuclidean", {}, centers), "auto", problem.n_jobs)
        squared_distances, neighbors = index.nearest(None, min(3, len(centers) - 1), np.float64, problem.n_jobs)
        merged_sizes = sizes[:, None] + sizes[neighbors]
        fractions = np.divide(sizes[neighbors], merged_sizes, out=np.zeros_like(merged_sizes), where=merged_sizes > 0)
        costs = sizes[:, None] * fractions * squared_distances
        is_merged, is_removed = np.zeros(len(centers), bool), np.zeros(len(centers), bool)
        for a, column in zip(*np.unravel_index(np.argsort(costs, axis=None, kind="stable"), costs.shape), strict=True):
            b = neighbors[a, column]
            if not (is_merged[a] or is_merged[b]):
                centers[a] += fractions[a, column] * (centers[b] - centers[a])
                sizes[a], is_merged[a], is_merged[b], is_removed[b] = merged_sizes[a, column], True, True, True
                if len(centers) - is_removed.sum() == k:
                    break
        centers, sizes = centers[~is_removed], sizes[~is_removed]
    return centers
