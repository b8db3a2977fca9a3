"""Choose and drive the solver of a linear SVM."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix
from sprylearn._kernels.common.matrix_view import Rows
from sprylearn._kernels.svm import coordinate_descent
from sprylearn.svm._gram import compute_squared_norms, to_kernel_rows
from sprylearn.svm._newton import (
    DesignMatrix,
    Hessian,
    LinearSolution,
    compute_l1_violations,
    minimize_l1_proximal_newton,
    minimize_l2_newton,
)

DUAL_HINGE, DUAL_SQUARED_HINGE, CRAMMER_SINGER, LASSO = range(4)
_MAX_NEWTON_FEATURES = 1500  # their Cholesky factorization takes a tenth of a second
_EPOCHS_BEFORE_NEWTON = 100
_INITIAL_FEATURE_COUNT = 100  # size of the first working set
_VALUES_PER_GROUP = 1 << 22
_VALUES_PER_SLICE = 3e7


class OneVsRestProblems(NamedTuple):
    """One binary problem per positive class. A sample has `positive_costs` in the problem of its own class."""

    codes: np.ndarray
    positive_classes: range
    positive_costs: np.ndarray
    negative_costs: np.ndarray

    def get_signs_and_costs(self, positive_classes: range) -> tuple[np.ndarray, np.ndarray]:
        """Return the signs and costs, with one row for each class in `positive_classes`."""
        is_positive = self.codes == np.array(positive_classes)[:, None]
        return is_positive * 2.0 - 1, np.where(is_positive, self.positive_costs, self.negative_costs)

    def iter_groups(self, feature_count: int) -> Iterator[range]:
        """Split the problems into groups of bounded memory."""
        size = max(_VALUES_PER_GROUP // (len(self.codes) + feature_count), 8)
        return (self.positive_classes[start : start + size] for start in range(0, len(self.positive_classes), size))


def _take_columns(X: Matrix, columns: np.ndarray) -> Matrix:
    return X.take(columns, axis=1) if isinstance(X, np.ndarray) else X[:, columns]


class LinearSvmTrainer(NamedTuple):
    X: Matrix
    bias: float
    tol: float
    max_iter: int
    seed: int
    n_jobs: int | None
    bar: Any

    def solve_l2(self, problems: OneVsRestProblems, hinge: bool) -> Iterator[LinearSolution]:
        """Solve the L2-penalized problems: by Newton's method for few features, and otherwise first by dual descent."""
        rows = to_kernel_rows(self.X)
        design = DesignMatrix(rows, self.bias, self.n_jobs)
        cholesky_cycles = rows.d**3 / 20
        explicit = rows.d <= _MAX_NEWTON_FEATURES
        hessian = Hessian(design, explicit)
        if explicit and cholesky_cycles <= 100_000 + (2 if hinge else 10) * rows.n * rows.row_size:
            for positive in problems.positive_classes:
                (signs,), (costs,) = problems.get_signs_and_costs(range(positive, positive + 1))
                yield minimize_l2_newton(design, hessian, signs, costs, hinge, self.tol, self.max_iter, self.bar)
            return
        squared_norms = compute_squared_norms(rows, None, self.n_jobs) + self.bias**2
        max_epochs = self.max_iter if hinge and not explicit else min(self.max_iter, _EPOCHS_BEFORE_NEWTON)
        for group in problems.iter_groups(rows.d):
            signs, costs = problems.get_signs_and_costs(group)
            weights, duals = np.zeros((len(group), rows.d + 1)), np.zeros(signs.shape)
            method = DUAL_HINGE if hinge else DUAL_SQUARED_HINGE
            present = np.flatnonzero(problems.negative_costs)
            costs = np.maximum(costs, 1e-300)
            solutions = self._run_coordinate_descent(
                method, rows, squared_norms, present, 1, signs, costs, weights, duals, max_epochs
            )
            for k, solution in enumerate(solutions):
                if not solution.converged and (remaining_steps := self.max_iter - solution.iterations):
                    start = solution.weights, duals[k]
                    continued = minimize_l2_newton(
                        design, hessian, signs[k], costs[k], hinge, self.tol, remaining_steps, self.bar, start
                    )
                    solution = continued._replace(iterations=solution.iterations + continued.iterations)
                yield solution

    def solve_l1(self, problems: OneVsRestProblems) -> Iterator[LinearSolution]:
        """Solve the L1-penalized problems by proximal Newton, or by coordinate descent for large working sets."""
        design = DesignMatrix(to_kernel_rows(self.X), self.bias, self.n_jobs)
        for index, positive in enumerate(problems.positive_classes):
            (signs,), (costs,) = problems.get_signs_and_costs(range(positive, positive + 1))
            if (solution := self._solve_l1_by_newton(design, signs, costs)) is None:
                yield from self._solve_l1_by_descent(
                    problems._replace(positive_classes=problems.positive_classes[index:])
                )
                return
            yield solution

    def _solve_l1_by_newton(self, design: DesignMatrix, signs: np.ndarray, costs: np.ndarray) -> LinearSolution | None:
        """Solve on working sets of features (Johnson and Guestrin, "Blitz", 2015). Return None if one is too large."""
        d, weights, steps = design.rows.d, np.zeros(design.rows.d + 1), 0
        violations = np.abs(design.rmatvec(2 * costs * signs)) - 1
        tolerance = self.tol / 2 * np.clip(violations.max(), 0, 100)  # violations have units
        # A sweep over the Hessian should cost no more than one over X.
        max_size = min(_MAX_NEWTON_FEATURES, max(math.isqrt(self.X.size), 2 * _INITIAL_FEATURE_COUNT))
        while violations.max() > tolerance and steps < self.max_iter:
            size = min(max(3 * int(np.count_nonzero(weights)) // 2, _INITIAL_FEATURE_COUNT), d)
            if size > max_size:
                return None
            columns = np.sort(np.argsort(np.where(weights, -np.inf, -violations)[:d], kind="stable")[:size])
            subdesign = (
                design
                if size == d
                else DesignMatrix(to_kernel_rows(_take_columns(self.X, columns)), self.bias, self.n_jobs)
            )
            inner_tolerance = tolerance if size == d else max(tolerance, violations.max() / 10)
            columns = np.append(columns, d)  # the bias column
            result = minimize_l1_proximal_newton(
                subdesign,
                Hessian(subdesign, True),
                signs,
                costs,
                weights[columns],
                inner_tolerance,
                self.max_iter - steps,
                self.bar,
            )
            weights[columns], steps = result.weights, steps + result.iterations
            if size == d or not (result.converged and result.iterations):
                return LinearSolution(weights, steps, result.converged)
            duals = 2 * costs * np.maximum(1 - signs * subdesign.matvec(result.weights), 0)
            violations = compute_l1_violations(weights, -design.rmatvec(duals * signs))
        return LinearSolution(weights, steps, bool(violations.max() <= tolerance))

    def _solve_l1_by_descent(self, problems: OneVsRestProblems) -> Iterator[LinearSolution]:
        n, d = self.X.shape
        if n >= 2**31:
            raise ValueError(f"penalty='l1' supports at most {2**31 - 1} samples; got {n}. Use penalty='l2'.")
        require_memory(40 * self.X.size, "The columns of X for penalty='l1'", "Use fewer rows.")
        columns = to_kernel_rows(sparse.vstack([sparse.csr_array(self.X.T), np.full((1, n), self.bias)], format="csr"))
        for group in problems.iter_groups(d):
            signs, costs = problems.get_signs_and_costs(group)
            weights, slacks = np.zeros((len(group), d + 1)), np.ones(signs.shape)
            yield from self._run_coordinate_descent(
                LASSO, columns, None, np.arange(d + 1), 1, signs, costs, weights, slacks, self.max_iter
            )

    def solve_crammer_singer(self, codes: np.ndarray, k: int, costs: np.ndarray) -> Iterator[LinearSolution]:
        """Solve Crammer and Singer's multiclass problem."""
        rows = to_kernel_rows(self.X)
        squared_norms = compute_squared_norms(rows, None, self.n_jobs) + self.bias**2
        require_memory(8 * k * rows.n, "A coefficient for each row and class", "Use multi_class='ovr'.")
        weights, duals, labels = np.zeros((1, k, rows.d + 1)), np.zeros((1, rows.n, k)), codes[None].astype(float)
        (solution,) = self._run_coordinate_descent(
            CRAMMER_SINGER,
            rows,
            squared_norms,
            np.flatnonzero(costs),
            k,
            labels,
            costs[None],
            weights,
            duals,
            self.max_iter,
        )
        for row in solution.weights if k > 2 else np.diff(solution.weights, axis=0):
            yield solution._replace(weights=row)

    def _run_coordinate_descent(
        self,
        method: int,
        rows: Rows,
        squared_norms: np.ndarray | None,
        coordinates: np.ndarray,
        classes: int,
        labels: np.ndarray,
        costs: np.ndarray,
        weights: np.ndarray,
        state: np.ndarray,
        max_epochs: int,
    ) -> list[LinearSolution]:
        arrays = labels, costs, weights, state
        runs = coordinate_descent.CoordinateDescent(
            method, rows, squared_norms, self.bias, coordinates, classes, *arrays, self.tol / 2, max_epochs, self.seed
        )
        threads = min(thread_count(self.n_jobs, 40 * len(labels) * rows.n * rows.row_size), len(labels))
        while not runs.advance(_VALUES_PER_SLICE * threads / (len(labels) * classes), threads):
            self.bar.update()
        outcomes = zip(weights, runs.get_results(), strict=True)
        return [LinearSolution(result, math.ceil(epochs), converged) for result, (converged, epochs) in outcomes]
