"""k-means on partitioned rows: each block labels its rows and sums its clusters, and the sums update the centers.

A block caches its bounds and sums between iterations, but its results depend only on its arguments.
"""

import operator
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.distance.lloyd import BaseKMeansProblem, LloydRun, LloydSteps, Problem, Scales, get_weight_scale
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.stats.partitioned_sample import PartitionedSample
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation.scaling import choose_working_unit
from sprylearn._kernels.common.matrix_view import Metric
from sprylearn._kernels.kmeans import center_update

type FarRow = tuple[float, np.ndarray]  # its error, and its point


class _Setup(NamedTuple):
    metric: str
    units: Scales


class _BlockStatistics(NamedTuple):
    weight: float
    zero_row_weight: float
    mean: np.ndarray
    variance: float


class PartitionedProblem(BaseKMeansProblem):
    def __init__(self, sample: PartitionedSample, metric: Metric, k: int) -> None:
        rows = self.rows = sample.rows
        require_memory(8 * rows.n, f"The labels of {rows.n:,} rows", "Fit on a sample, and use distributed.predict.")
        self.sample = sample.kept(scratch=32 + (0 if rows.is_sparse else 2 * rows.d + k // 4))
        self.metric, self.is_float32 = metric, rows.dtype == np.float32
        max_value, max_weight = self.sample.gather(_find_maxima, np.maximum)
        length = 1.0 if metric.is_angular else choose_working_unit(np.full((1, 1), max_value, rows.dtype))
        self.units = Scales(length, get_weight_scale(max_weight))
        self.setup = _Setup(metric.name, self.units)
        self.zero_row_weight = (
            sum(part.zero_row_weight for part in self._block_statistics) if metric.is_angular else 0.0
        )
        self.has_weight = not metric.is_angular or any(part.weight for part in self._block_statistics)
        self._k = k
        self._subsample: Problem | None = None

    @cached_property
    def _block_statistics(self) -> list[_BlockStatistics]:
        return self.sample.each(_compute_statistics, self.setup)

    def mean_variance(self) -> float:
        weights, _, centers, variances = map(np.array, zip(*self._block_statistics, strict=True))
        differences = centers - centers[weights.argmax()]
        differences -= np.average(differences, 0, weights)
        return float(np.average(variances + np.square(differences).mean(axis=1), 0, weights))

    def get_sample(self, rng: np.random.RandomState) -> Problem:
        if self._subsample is None:
            sample = self.sample.drawn(self._k, rng, partial(_get_weights, self.setup))
            self._subsample = Problem(sample.X, sample.weights, self.metric, None, self.units)
        return self._subsample

    def _start_run(self, centers: np.ndarray) -> LloydSteps:
        return _PartitionedRun(self, centers)


class _Iteration(NamedTuple):
    """What a block needs to label its rows."""

    setup: _Setup
    run: str
    centers: np.ndarray


class _PartitionedRun:
    def __init__(self, problem: PartitionedProblem, centers: np.ndarray) -> None:
        self._problem, self._sample, self._centers = problem, problem.sample, centers
        self._iteration = _Iteration(problem.setup, uuid.uuid4().hex, centers)

    def _start_iteration(self) -> _Iteration:
        self._iteration = self._iteration._replace(centers=self._centers.copy())
        return self._iteration

    def _move_centers(self, centers: np.ndarray, totals: np.ndarray) -> tuple[float, list[int]]:
        return center_update.move_centers(centers, totals, self._problem.metric, self._problem.is_float32)

    def run_iteration(self) -> tuple[int, float, list[int]]:
        """Blocks cannot count changed labels reliably, so report 1. If none changed, the shift is 0."""
        return 1, *self._move_centers(
            self._centers, self._sample.gather(_compute_totals, center_update.add_totals, self._start_iteration())
        )

    def refill_empty_clusters(self, empty: list[int]) -> bool:
        candidates = self._sample.gather(_find_farthest_rows, operator.add, self._iteration, self._centers, len(empty))
        distinct = {(error, (point + 0.0).tobytes()): (error, point) for error, point in candidates}
        chosen = dict(zip(empty, sorted(distinct.values(), key=lambda candidate: -candidate[0]), strict=False))
        if chosen:
            totals = self._sample.gather(
                _compute_refilled_totals, center_update.add_totals, self._iteration, self._centers.copy(), chosen
            )
            self._move_centers(self._centers, totals)
        return bool(chosen)

    def finish_run(self, relabel: bool, check_convergence: bool) -> tuple[np.ndarray, float, bool]:
        labels, inertia, totals = self._sample.gather(_compute_result, _merge_results, self._start_iteration())
        return (
            np.concatenate(labels),
            inertia,
            check_convergence and self._move_centers(self._centers.copy(), totals)[0] == 0,
        )


def _find_maxima(sample: Sample) -> np.ndarray:
    return np.array([sample.check()[1], 1 if sample.weights is None else sample.weights.max()])


def _get_problem(sample: Sample, setup: _Setup) -> Problem:
    if (problem := sample.memo.get("problem")) is None:
        problem = sample.memo["problem"] = Problem(sample.X, sample.weights, Metric(setup.metric), None, setup.units)
    return problem


def _compute_statistics(sample: Sample, setup: _Setup) -> _BlockStatistics:
    problem = _get_problem(sample, setup)
    rows, weights, mean = problem.rows, problem.weights, np.zeros((1, sample.rows.d))
    if not problem.has_weight:
        return _BlockStatistics(0.0, problem.zero_row_weight, mean[0], 0.0)
    updater = center_update.CenterUpdater(rows, weights, Metric("euclidean"), mean, False, problem.threads)
    updater.update(np.zeros(rows.n, np.int32))
    return _BlockStatistics(
        rows.n if weights is None else weights.sum(), problem.zero_row_weight, mean[0], problem.mean_variance()
    )


def _get_weights(setup: _Setup, sample: Sample) -> np.ndarray | None:
    return _get_problem(sample, setup).weights


@contextmanager
def _acquire_run(sample: Sample, iteration: _Iteration) -> Iterator[LloydRun]:
    """Yield the block's run, labeled under the iteration's centers. It is uncached meanwhile, as a task may run
    twice.
    """
    name, run = sample.memo.pop("run", (None, None))
    if name != iteration.run:
        run = LloydRun(_get_problem(sample, iteration.setup), iteration.centers.copy())
    run.centers[:] = iteration.centers
    run.labels = run.label_rows()
    yield run
    sample.memo["run"] = iteration.run, run


def _compute_totals(sample: Sample, iteration: _Iteration) -> np.ndarray:
    with _acquire_run(sample, iteration) as run:
        run.sums.update(run.labels)
        return run.sums.get_totals()


def _find_farthest_rows(sample: Sample, iteration: _Iteration, moved: np.ndarray, count: int) -> list[FarRow]:
    with _acquire_run(sample, iteration) as run:
        return [
            farthest[:2]
            for farthest in islice(run.problem.iter_farthest_rows(run.problem.compute_errors(moved, run.labels)), count)
        ]


def _compute_refilled_totals(
    sample: Sample, iteration: _Iteration, moved: np.ndarray, chosen: dict[int, FarRow]
) -> np.ndarray:
    with _acquire_run(sample, iteration) as run:
        labels, errors = run.labels.copy(), run.problem.compute_errors(moved, run.labels)
        for cluster, (error, point) in chosen.items():
            if error in errors:
                labels[run.problem.find_duplicates(point.copy(), error, errors)] = cluster
        run.sums.update(labels)
        return run.sums.get_totals()


def _compute_result(sample: Sample, iteration: _Iteration) -> tuple[list[np.ndarray], float, np.ndarray]:
    with _acquire_run(sample, iteration) as run:
        inertia = run.problem.compute_inertia(run.centers, run.labels)
        run.sums.update(run.labels)
        return [run.labels.copy()], inertia, run.sums.get_totals()


def _merge_results(first: Any, second: Any) -> tuple[list[np.ndarray], float, np.ndarray]:
    return first[0] + second[0], first[1] + second[1], center_update.add_totals(first[2], second[2])
