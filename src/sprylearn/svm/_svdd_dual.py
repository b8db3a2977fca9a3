"""The dual problem of an enclosing sphere: Tax and Duin, "Support vector data description" (2004).

It is scaled like that of the one-class SVM: a target sample's upper bound is its weight, and the coefficients sum to
total = nu * sum(weights). A residual is then total * (squared distance - squared norm of the center) / 2.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sprylearn.svm._dual import (
    DualProblem,
    DualSolution,
    DualSolver,
    build_feasible_start,
    compute_bounds,
    compute_enclosing_intercept,
)
from sprylearn.svm._gram import Gram


class Sphere(NamedTuple):
    support: np.ndarray
    coefficients: np.ndarray  # they sum to 1
    radius: float
    center_norm_sq: float
    steps: int
    is_point: bool  # all its samples are equal, so its radius is only rounding error


def build_sphere_problem(
    gram: Gram, weights: np.ndarray, inside: np.ndarray, nu: float, negative_nu: Any
) -> DualProblem:
    """Build the dual problem. Samples that are not `inside` are negative examples, unless `negative_nu` is None."""
    negative = ~inside & (weights > 0) & (negative_nu is not None)
    ids = np.flatnonzero((inside & (weights > 0)) | negative)
    upper, lower = compute_bounds(1, weights[ids] * inside[ids]), -compute_bounds(1, weights[ids] * negative[ids])
    total, diagonal = nu * upper.sum(), gram.diagonal[ids]
    if lower.any():
        if nu == 1:
            raise ValueError(f"With negative examples, nu must be less than 1; got nu={nu}.")
        lower *= total / (negative_nu * -lower.sum())
    start = build_feasible_start(upper, total, np.where(upper > 0, gram.squared_norms[ids], -np.inf))
    return DualProblem(ids, total / 2 * diagonal, lower, upper, start, float(nu * (upper * np.abs(diagonal)).sum()))


def fit_spheres(solver: DualSolver, problems: Iterable[DualProblem], count: int) -> list[Sphere]:
    return [_build_sphere(solver, solution) for solution in solver.solve(problems, count)]


def _compute_center_term(solution: DualSolution) -> float:
    """Return the sum of the coefficients times the squared norm of the center."""
    return float((solution.beta * (solution.problem.targets - solution.residuals)).sum() / solution.beta.sum())


def _build_sphere(solver: DualSolver, solution: DualSolution) -> Sphere:
    problem, steps = solution.problem, solution.steps
    total, size = float(problem.start.sum()), problem.scale
    # The tolerance must be small relative to the sphere, whose scale is only known now.
    spread = 2 * float(np.average(solution.residuals, weights=problem.upper)) + _compute_center_term(solution)
    is_point = abs(spread) <= 1e-13 * size
    if not is_point and 0 < 4 * spread < min(size, 1):
        solution = solver.solve_one(problem._replace(start=solution.beta, scale=spread))
        steps += solution.steps
    center_term, used = _compute_center_term(solution), solution.beta != 0
    squared_radius = max(center_term + 2 * compute_enclosing_intercept(solution, size), 0) / total
    # With nu = 1 every row may lie outside at no extra cost, so the smallest optimal radius is 0.
    radius = 0.0 if (solution.beta == problem.upper).all() else squared_radius**0.5
    return Sphere(problem.ids[used], solution.beta[used] / total, radius, center_term / total, steps, is_point)
