"""The drivers of k-means: seeding, Lloyd's iterations, and labeling new rows."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix
from sprylearn._base.validation.matrix_view import densify_if_cheap, make_kernel_rows
from sprylearn._base.validation.scaling import rescale_to_unit
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.kmeans import center_update, direct_assignment, quantized_rows, seeding, yinyang

_LABEL_BLOCK_VALUES = 1 << 22
_CENTERS_PER_PREDICTION_GROUP = 1024


class KMeansSolution(NamedTuple):
    centers: np.ndarray
    labels: np.ndarray
    inertia: float
    n_iter: int
    converged: bool
    empty_count: int  # clusters without rows


class Scales(NamedTuple):
    """Powers of two that the rows and the weights are divided by, so that their squares and sums stay in range."""

    length: float = 1.0
    weight: float = 1.0


def get_weight_scale(max_weight: float) -> float:
    return 2.0 ** (math.frexp(max_weight)[1] - 1)


class LloydSteps(Protocol):
    """A run of Lloyd's algorithm, which moves its centers in place."""

    def run_iteration(self) -> tuple[int, float, list[int]]:
        """Run one iteration. Return a count that is 0 only if no label changed, the shift, and the empty clusters."""

    def refill_empty_clusters(self, empty: list[int]) -> bool:
        """Move the farthest rows, with their duplicates, to the empty clusters. Return whether any row moved."""

    def finish_run(self, relabel: bool, check_convergence: bool) -> tuple[np.ndarray, float, bool]:
        """Return the labels, the inertia and, if `check_convergence`, whether another iteration would change
        nothing.
        """


class BaseKMeansProblem:
    """The interface that in-memory and partitioned data share."""

    rows: Any
    metric: Metric
    is_float32: bool
    units: Scales
    zero_row_weight: float  # total weight of the zero rows under the cosine metric, which is their inertia
    has_weight: bool  # whether any other row has positive weight

    def mean_variance(self) -> float:
        raise NotImplementedError

    def get_sample(self, rng: np.random.RandomState) -> Problem:
        """Rows in memory to choose centers from."""
        raise NotImplementedError

    def _start_run(self, centers: np.ndarray) -> LloydSteps:
        raise NotImplementedError

    def lloyd(self, start: np.ndarray, max_iter: int, tolerance: float, progress: Any = None) -> KMeansSolution:
        """Iterate until no label changes, or the centers' squared shift is at most `tolerance`."""
        # The data's dtype holds the centers exactly, so that `predict` agrees with the fit.
        centers = (start.astype(np.float32) if self.is_float32 else start).astype(float, order="C")
        run = self._start_run(centers)
        n_iter, moved, converged = 0, 1, False
        while n_iter < max_iter and not converged:
            n_iter += 1
            moved, shift, empty = run.run_iteration()
            refilled = bool(empty) and run.refill_empty_clusters(empty)
            converged = not refilled and (moved == 0 or shift <= tolerance)
            if progress is not None:
                progress.update()
        labels, inertia, is_stable = run.finish_run(
            relabel=moved > 0 or not converged, check_convergence=not (converged or refilled)
        )
        return KMeansSolution(centers, labels, inertia, n_iter, converged or is_stable, len(empty))


class Problem(BaseKMeansProblem):
    """Weighted rows under the Euclidean or the cosine metric, prepared once for any number of runs."""

    rows: Rows

    def __init__(
        self, X: Matrix, weights: np.ndarray | None, metric: Metric, n_jobs: int | None, units: Scales | None = None
    ) -> None:
        """With `units`, rescale `X` and `weights`, and give weight 0 to zero rows under the cosine metric."""
        self.original_X, self.units = X, units or Scales()
        if units is not None:
            X, weights = (
                rescale_to_unit(densify_if_cheap(X), units.length),
                None if weights is None else weights / units.weight,
            )
        self.rows = make_kernel_rows(X, metric, n_jobs)
        self.weights, self.metric, self.n_jobs = weights, metric, n_jobs
        self.is_float32 = X.dtype == np.float32
        self.threads = thread_count(n_jobs, self.rows.n * (self.rows.row_size + 16))
        self.zero_row_weight = self._exclude_zero_rows() if units is not None and metric.is_angular else 0.0
        self.has_weight = self.weights is None or bool(self.weights.any())

    def get_sample(self, rng: np.random.RandomState) -> Problem:
        return self

    def _start_run(self, centers: np.ndarray) -> LloydSteps:
        return LloydRun(self, centers)

    @cached_property
    def _codes(self) -> Any:
        return None if self.rows.is_sparse else quantized_rows.encode_rows(self.rows, self.metric, self.threads)

    def _exclude_zero_rows(self) -> float:
        """Give weight 0 to zero rows, which have no direction. Return their total weight, which is their inertia."""
        rows = self.rows
        if rows.is_sparse:
            is_nonzero = np.diff(np.append(0, np.cumsum(rows.values != 0))[rows.starts]) > 0
        else:
            is_nonzero = rows.directions[:, 2] > 0
        if is_nonzero.all():
            return 0.0
        weights = np.ones(rows.n) if self.weights is None else self.weights
        self.weights = weights * is_nonzero
        return float(weights[~is_nonzero].sum())

    def mean_variance(self) -> float:
        rows, weights = self.rows, self.weights
        if not rows.is_sparse:
            return center_update.compute_mean_variance(
                rows, weights, 0 if weights is None else int(weights.argmax()), self.threads
            )
        total = rows.n if weights is None else weights.sum()
        values = rows.values if weights is None else rows.values * np.repeat(weights, np.diff(rows.starts))
        mean = Rows(np.bincount(rows.columns, values, rows.d)[None].astype(float) / total)
        labels = np.zeros(rows.n, np.int32)
        return (
            center_update.compute_inertia(rows, weights, Metric("euclidean"), mean, labels, None, self.threads)
            / total
            / rows.d
        )

    def sample_kmeans_plus_plus(self, k: int, rng: np.random.RandomState) -> np.ndarray:
        trials = 2 + int(math.log(k))
        uniforms = rng.random_sample(1 + (k - 1) * trials)
        seeder = seeding.Seeder(self.rows, self.weights, self.metric, self._codes, k, trials, self.threads)
        chosen = [seeder.add_seed(uniforms, max(1 + (seed - 1) * trials, 0)) for seed in range(k)]
        return self.rows.take(np.array(chosen, np.intp))

    def sample_random_seeds(self, k: int, rng: np.random.RandomState) -> np.ndarray:
        weights = np.ones(self.rows.n) if self.weights is None else self.weights
        chosen = rng.choice(len(weights), k, replace=bool(np.count_nonzero(weights) < k), p=weights / weights.sum())
        return self.rows.take(chosen.astype(np.intp))

    def compute_inertia(self, centers: np.ndarray, labels: np.ndarray, errors: np.ndarray | None = None) -> float:
        """The weighted sum of squared (or cosine) distances. `errors` gets each row's own."""
        targets = make_kernel_rows(centers, self.metric)
        return center_update.compute_inertia(
            self.rows, self.weights, self.metric, targets, labels, errors, self.threads
        )

    def make_assignment_step(self, centers: np.ndarray) -> Callable[[], np.ndarray]:
        """Return the assignment step for `centers` that are updated in place. Dense rows use Yinyang bounds."""
        rows, metric, k = self.rows, self.metric, len(centers)
        if rows.is_sparse:
            return lambda: assign_labels(rows, centers, metric, self.n_jobs)
        threads = thread_count(self.n_jobs, rows.n * (k * rows.d / 16 + 8))
        groups = max(16, rows.d // 2)  # the bounds stay within 64 bytes a row, or the size of its codes
        assigner = yinyang.YinyangAssigner(rows, self._codes, k, groups, threads)
        parts = slices(rows.n, _estimate_row_cycles(rows, k), threads, yinyang.CHUNK_ROW_COUNT)
        view = None if metric.is_angular else Rows(centers)

        def label_rows() -> np.ndarray:
            assigner.set_centers(view or make_kernel_rows(centers, metric))
            for start, stop in parts:
                assigner.assign(start, stop)
            return assigner.labels

        return label_rows

    @property
    def _rounding_floor(self) -> float:
        """The cosine distance that rounding can leave between a row and its own normalized copy."""
        return (1e-13 if self.is_float32 else 1e-30) * self.metric.is_angular

    def compute_errors(self, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's squared (or cosine) distance from its center, or 0 if it has no weight."""
        errors = np.empty(self.rows.n)
        self.compute_inertia(centers, labels, errors)
        if self.weights is not None:
            errors[self.weights == 0] = 0
        return errors

    def find_duplicates(self, point: np.ndarray, error: float, errors: np.ndarray) -> np.ndarray:
        """Return the mask of the rows that equal `point`, whose distance to its center is `error`."""
        return (errors == error) & (self.compute_errors(point, np.zeros(self.rows.n, np.int32)) <= self._rounding_floor)

    def iter_farthest_rows(self, errors: np.ndarray) -> Iterator[tuple[float, np.ndarray, Any]]:
        """Yield the error, the point and the duplicates of each row that is not at its center, farthest first."""
        while (error := errors[row := errors.argmax()]) > self._rounding_floor:
            point, duplicates = self.rows.take(np.array([row])), errors == error
            if np.count_nonzero(duplicates) > 1:
                duplicates = self.find_duplicates(point, error, errors)
                duplicates[row] = True
            errors[duplicates] = 0
            yield error, point, duplicates


class LloydRun:
    """The `LloydSteps` on rows in memory."""

    labels: np.ndarray

    def __init__(self, problem: Problem, centers: np.ndarray) -> None:
        self.problem, self.centers, self.label_rows = problem, centers, problem.make_assignment_step(centers)
        self.sums = center_update.CenterUpdater(
            problem.rows, problem.weights, problem.metric, centers, problem.is_float32, problem.threads
        )

    def run_iteration(self) -> tuple[int, float, list[int]]:
        self.labels = self.label_rows()
        return self.sums.update(self.labels)

    def refill_empty_clusters(self, empty: list[int]) -> bool:
        labels, refilled = self.labels.copy(), False
        iter_farthest_rows = self.problem.iter_farthest_rows(self.problem.compute_errors(self.centers, labels))
        for cluster, (_, _, duplicates) in zip(empty, iter_farthest_rows, strict=False):
            labels[duplicates], refilled = cluster, True
        if refilled:
            self.sums.update(labels)
        return refilled

    def finish_run(self, relabel: bool, check_convergence: bool) -> tuple[np.ndarray, float, bool]:
        labels = self.label_rows() if relabel else self.labels
        return (
            labels,
            self.problem.compute_inertia(self.centers, labels),
            check_convergence and self.sums.has_same_labels(labels),
        )


def _estimate_row_cycles(rows: Rows, k: int) -> float:
    return 20 + k * (rows.row_size + 4) / (2 if rows.is_sparse else 8)


def check_center_memory(d: int, k: int) -> None:
    require_memory(48 * k * d, "Dense centers of so many columns", "Use fewer clusters, or fewer columns.")


def assign_labels(rows: Rows, centers: np.ndarray, metric: Metric, n_jobs: int | None) -> np.ndarray:
    """The label of each row."""
    targets, k = make_kernel_rows(centers, metric), len(centers)
    if rows.n == 1 and not rows.is_sparse:
        return direct_assignment.DirectAssigner(targets, metric, False, 1).assign(rows, 1)
    cycles = _estimate_row_cycles(rows, k)
    threads = thread_count(n_jobs, rows.n * (cycles + rows.row_size))
    # Quantization is faster only if its tile saves more than it costs to encode the rows and the centers.
    if rows.is_sparse or rows.n * (k - 8) * (rows.d + 4) < 250 * rows.n + 30 * k * rows.d + 100_000:
        direct = direct_assignment.DirectAssigner(
            targets, metric, rows.is_sparse, thread_count(n_jobs, 8 * centers.size)
        )
        parts = [direct.assign(rows.between(*part), threads) for part in slices(rows.n, 2 * cycles, threads)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    # Small blocks keep the codes in cache and avoid page faults.
    labels = np.empty(rows.n, np.int32)
    size = min(max(_LABEL_BLOCK_VALUES // (rows.d + 8), 16 * k), slices(rows.n, cycles, threads)[0][1])
    for start in range(0, rows.n, size):
        block = rows.between(start, min(start + size, rows.n))
        groups = -(-k // _CENTERS_PER_PREDICTION_GROUP)
        assigner = yinyang.YinyangAssigner(
            block, quantized_rows.encode_rows(block, metric, threads), k, groups, threads
        )
        assigner.set_centers(targets)
        assigner.assign(0, block.n)
        labels[start : start + size] = assigner.labels
    return labels
