"""Run the SMO solver on dual problems, and warn if a solution is inaccurate."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.runtime.memory import get_available_bytes
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._kernels.svm import smo
from sprylearn.svm._gram import Gram

MAX_BOUND = 1e100  # stands for C=inf
_VARIABLES_PER_BATCH = 1 << 19
_SCALING_ADVICE = "Scale X, for example with StandardScaler"


class DualProblem(NamedTuple):
    """Minimize b'Kb / 2 - targets'b + epsilon |b|_1, subject to low <= b <= high and sum(b) = sum(start)."""

    ids: np.ndarray  # sample indices
    targets: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    start: np.ndarray
    scale: float = 1.0  # magnitude of the targets; below 1, it scales the tolerance


class DualSolution(NamedTuple):
    problem: DualProblem
    beta: np.ndarray
    residuals: np.ndarray  # targets - Kb
    intercept: float
    steps: int


def compute_bounds(C: float, weights: np.ndarray) -> np.ndarray:
    return np.minimum(weights, MAX_BOUND) * min(float(C), MAX_BOUND)


def build_feasible_start(upper: np.ndarray, total: float, priority: np.ndarray) -> np.ndarray:
    """Return coefficients that sum to `total`, set to their upper bounds in order of decreasing priority."""
    order = np.argsort(-priority, kind="stable")
    capacity = upper[order]
    remaining = total - (np.cumsum(capacity) - capacity)
    rounding_error = 1e-13 * total  # a remainder due to rounding must not make a coefficient free
    start = np.empty(len(upper))
    start[order] = np.where(
        remaining <= rounding_error, 0, np.where(remaining >= capacity - rounding_error, capacity, remaining)
    )
    return start


def compute_enclosing_intercept(solution: DualSolution, size: float) -> float:
    """Return an intercept, within the tolerance of the usual one, for which only bounded samples are outliers.

    With the mean over the free coefficients, rounding would make outliers of half the samples on the boundary.
    `size` is the magnitude of the kernel values times the sum of the coefficients.
    """
    inside = (solution.beta < solution.problem.upper) & (solution.problem.upper > 0)
    return float(solution.residuals.max(where=inside, initial=solution.intercept)) + 1e-12 * size


class DualSolver:
    """Solve dual problems over one kernel matrix with a model's parameters, and collect convergence warnings."""

    def __init__(self, gram: Gram, model: Any, epsilon: float = 0.0) -> None:
        self._gram, self._model, self._epsilon = gram, model, epsilon
        self.warnings: dict[str, str] = {}

    def solve_one(self, problem: DualProblem) -> DualSolution:
        (solution,) = self.solve([problem], 1)
        return solution

    def solve(self, problems: Iterable[DualProblem], count: int) -> Iterator[DualSolution]:
        """Yield the solutions of the `count` problems in order, solving them in batches of bounded memory."""
        model, unit = self._model, " problems" if count > 1 else " slices"
        with progress_bar(model.verbose, type(model).__name__, count if count > 1 else None, unit) as bar:
            batch: list[DualProblem] = []
            variable_count = 0
            for number, problem in enumerate(problems, 1):
                batch.append(problem)
                variable_count += len(problem.ids)
                if number == count or variable_count >= _VARIABLES_PER_BATCH:
                    yield from self._solve_batch(batch, bar, count == 1)
                    batch, variable_count = [], 0

    def _solve_batch(self, problems: list[DualProblem], bar: Any, counts_slices: bool) -> Iterator[DualSolution]:
        gram, model = self._gram, self._model
        *parts, scales = zip(*problems, strict=True)
        ids, targets, lower, upper, beta = map(np.concatenate, parts)
        sizes = np.array([0, *map(len, parts[0])], np.int64)
        offsets, max_size = np.cumsum(sizes), int(sizes.max())
        cache_bytes = model.cache_size * 2.0**20
        if min(cache_bytes, 8.0 * max_size * len(ids)) > 2**30:
            cache_bytes = min(cache_bytes, get_available_bytes() / 2)
        max_steps = 10_000_000 + 2000 * max_size if model.max_iter == -1 else min(model.max_iter, 2**62)
        tolerances = model.tol * np.minimum(scales, 1.0)
        batch = smo.SmoBatch(
            gram.kernel,
            gram.rows,
            gram.squared_norms,
            gram.norm_bounds,
            offsets,
            ids.astype(np.int64, copy=False),
            targets,
            lower,
            upper,
            beta,
            tolerances,
            self._epsilon,
            max_steps,
            model.shrinking,
            cache_bytes,
            thread_count(model.n_jobs, len(ids) * max_size * (1 + gram.rows.row_size / 16) / 2),
        )
        finished = 0
        while finished < len(problems):
            before, finished = finished, batch.advance()
            bar.update(1 if counts_slices else finished - before)

        outcomes = zip(problems, pairwise(offsets.tolist()), batch.results.tolist(), tolerances.tolist(), strict=True)
        for problem, (start, stop), (intercept, gap, rounding_error, steps, indefinite), tolerance in outcomes:
            if steps >= max_steps and gap > tolerance:
                self.warnings["steps"] = self._format_step_limit_warning(max_steps, gap)
            elif not max(gap, rounding_error) <= max(1.001 * tolerance, 1e-6 * problem.scale):
                self.warnings["rounding"] = (
                    f"The kernel values times the coefficients are too large for float64 to meet tol={model.tol}: the "
                    f"KKT conditions hold only to {max(gap, rounding_error):.1g}. {_SCALING_ADVICE}, or lower C."
                )
            if indefinite:
                self.warnings["indefinite"] = (
                    "The kernel is not positive semi-definite on this data, so the solution is a local optimum "
                    "and may be a poor one. Validate it on held-out data, or use another kernel."
                )
            yield DualSolution(problem, beta[start:stop], batch.residual[start:stop], intercept, int(steps))

    def _format_step_limit_warning(self, steps: int, gap: float) -> str:
        if self._model.max_iter != -1:
            return (
                f"The solver reached max_iter={steps} at a KKT gap of {gap:.1g}. {_SCALING_ADVICE}, or raise max_iter."
            )
        return (
            f"The solver stopped after {steps:,} steps at a KKT gap of {gap:.1g}. {_SCALING_ADVICE}, or raise max_iter."
        )

    def issue_warnings(self) -> int:
        """Issue the collected warnings, and return the value of `fit_status_`."""
        for message in self.warnings.values():
            warn_caller(message, ConvergenceWarning)
        return int("steps" in self.warnings or "rounding" in self.warnings)
