"""Gaussian components under four kinds of covariance, as mixtures and hidden Markov models share them."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.runtime.map_reduce import add_parts, merged_by
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.stats.moments import Moments, compute_moments_about
from sprylearn._base.stats.sample import Sample
from sprylearn._kernels.mixture import e_step

KINDS = ("spherical", "diag", "tied", "full")
LOG_DENSITY, LIKELIHOODS = 4, 5  # answers beside those of `score_model`

# Fractions of a column's variance. The first leaves components 10,000 standard deviations apart unblurred.
DEFAULT_FLOOR = 1e-10
_MIN_VARIANCE = 1e-24
_MIN_CONDITIONAL_FRACTION = 1e-12  # of its own variance that a column keeps, given the others, or rounding would decide
_MAX_CANCELLATION = 1e5

_OVERFLOW_MESSAGE = "A row of X is so far from every component that its likelihood overflows. Check the units of X."


class Components(NamedTuple):
    """Covariances and whiteners have the shape of `covariance_shape`. A precision is whitener @ whitener'."""

    kind: str
    means: np.ndarray
    covariances: np.ndarray
    whiteners: np.ndarray  # upper triangular
    collapsed: bool = False  # some covariance was singular, and has been widened

    def kernel(self, weights: np.ndarray | None = None) -> Any:
        return e_step.Gaussians(KINDS.index(self.kind), self.means, self.whiteners, weights)

    def draw(self, labels: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        """A random row from each label's component."""
        shape = len(labels), self.means.shape[1]
        # A Generator draws normals several times faster, but is slow to make.
        normals = np.random.default_rng(rng.randint(2**31, size=4)) if shape[0] * shape[1] > 2000 else rng
        rows = normals.standard_normal(shape)
        if self.kind in ("spherical", "diag"):
            rows /= self.whiteners.reshape(len(self.means), -1)[labels]
        else:
            with serial_blas():
                for c in np.flatnonzero(np.bincount(labels)):
                    is_member, whitener = labels == c, self.whiteners if self.kind == "tied" else self.whiteners[c]
                    rows[is_member] = solve_triangular(whitener, rows[is_member].T, "T", check_finite=False).T
        rows += self.means[labels]
        return rows


def covariance_shape(kind: str, k: int, d: int) -> tuple[int, ...]:
    return {"spherical": (k,), "diag": (k, d), "tied": (d, d), "full": (k, d, d)}[kind]


def count_covariances(kind: str, k: int, d: int) -> int:
    """The number of free parameters."""
    return {"spherical": k, "diag": k * d, "tied": d * (d + 1) // 2, "full": k * d * (d + 1) // 2}[kind]


def check_covariance_memory(kind: str, k: int, d: int) -> None:
    size = 100 * int(np.prod(covariance_shape(kind, k, d), dtype=float)) + 2000 * k * (d if kind == "full" else 1)
    advice = "Use fewer columns or components, or covariance_type='diag'."
    require_memory(size + 40 * k * k * (kind == "tied"), f"{k:,} components of {d:,} columns", advice)


def compute_column_units(variances: np.ndarray) -> np.ndarray:
    """The variances that floors are fractions of. A constant column takes the largest."""
    return np.where(variances > 0, variances, variances.max() or 1.0)


def widened(kind: str, covariances: np.ndarray, added: Any) -> np.ndarray:
    """With one number, or one for each column, added to the variances."""
    if kind in ("spherical", "diag"):
        return covariances + (np.mean(added) if kind == "spherical" else added)
    covariances = covariances.copy()
    np.einsum("...ii->...i", covariances)[...] += added
    return covariances


def from_covariances(kind: str, means: np.ndarray, covariances: np.ndarray, units: np.ndarray) -> Components:
    """This widens, in place, any covariance that is singular to rounding."""
    min_variances = np.maximum(_MIN_VARIANCE * units, 1e-300)
    if kind in ("tied", "full"):
        whiteners, collapsed = e_step.whiten(
            covariances.reshape(-1, len(min_variances), len(min_variances)), min_variances, _MIN_CONDITIONAL_FRACTION
        )
        return Components(kind, means, covariances, whiteners.reshape(covariances.shape), collapsed)
    bound = min_variances.mean() if kind == "spherical" else min_variances
    collapsed = bool((covariances < bound).any())
    np.maximum(covariances, bound, out=covariances)
    return Components(kind, means, covariances, 1 / np.sqrt(covariances), collapsed)


def read_spread(kind: str, parameter: Any, k: int, d: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Covariances or precisions that a user gave, checked, and the upper triangular roots of their inverses."""
    values = read_array_with_shape(parameter, covariance_shape(kind, k, d), name)
    if kind in ("spherical", "diag"):
        if not values.min() > 0:
            raise ValueError(f"{name!r} should be positive.")
        return values, 1 / np.sqrt(values)
    matrices = values.reshape(-1, d, d)
    scales = np.sqrt(np.abs(matrices.diagonal(0, 1, 2)))
    is_asymmetric = np.abs(matrices - matrices.swapaxes(1, 2)) > 1e-5 * scales[:, None] * scales[..., None]
    cholesky_factors, singular = e_step.whiten(matrices.copy(), np.zeros(d), 0)
    if singular or is_asymmetric.any():
        raise ValueError(f"{name!r} should be symmetric, positive-definite.")
    return values, cholesky_factors.reshape(values.shape)


def read_array_with_shape(parameter: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """A finite float64 copy of a parameter or a preset attribute."""
    values = np.array(parameter, float, order="C")
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, but contains NaN or infinity.")
    return values


def squared(kind: str, cholesky_factors: np.ndarray) -> np.ndarray:
    """The precisions that whiteners are the roots of."""
    if kind in ("spherical", "diag"):
        return cholesky_factors * cholesky_factors
    with serial_blas():
        return cholesky_factors @ cholesky_factors.swapaxes(-1, -2)


class Expectation(NamedTuple):
    """What an EM step needs of some rows. The scatter is pooled if tied, and diagonal if spherical."""

    log_likelihood: float
    moments: Moments

    def merge(self, other: Expectation) -> Expectation:
        return Expectation(self.log_likelihood + other.log_likelihood, self.moments.merge(other.moments))


@merged_by(Expectation.merge)
def expect(
    sample: Sample, components: Components, weights: np.ndarray | None, units: np.ndarray, responsibilities: Any = None
) -> Expectation:
    """The moments of each component, with each row weighted by its posterior, or by its `responsibilities`.

    It takes one pass, unless a mean moves so far, for the spread that is left about it, that digits would be lost.
    """
    kernel, origins, rows = components.kernel(weights), components.means, sample.rows
    row_work = 2 * (rows.d * kernel.work + 10 * kernel.k)
    for _ in range(3):
        pieces = (
            kernel.sums(
                rows.between(start, stop),
                None if sample.weights is None else sample.weights[start:stop],
                None if responsibilities is None else responsibilities[start:stop],
                origins,
                thread_count(sample.n_jobs, (stop - start) * row_work),
            )
            for start, stop in slices(rows.n, row_work, 2)
        )
        likelihood, totals, sums, products, pairs = reduce(add_parts, pieces)
        if not abs(likelihood) < np.inf:
            raise ValueError(_OVERFLOW_MESSAGE)
        if components.kind == "tied":
            products += _compute_between_scatter(origins, pairs)
        moments = compute_moments_about(origins, totals, sums, products)
        moved = totals * moments.offset**2
        remaining_squares = moments.squares + totals * (_MIN_VARIANCE * units)
        if (moved <= _MAX_CANCELLATION * remaining_squares).all():
            break
        origins = moments.means
    return Expectation(float(likelihood), moments)


def _compute_between_scatter(origins: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The sum of pairs[a, b] times the gap between origins a and b times itself, over a < b."""
    first, second = np.nonzero(np.triu(pairs, 1))
    total = np.zeros((origins.shape[1],) * 2)
    with serial_blas():
        for start in range(0, len(first), 4096):
            a, b = first[start : start + 4096], second[start : start + 4096]
            differences = (origins[a] - origins[b]) * np.sqrt(pairs[a, b])[:, None]
            total += differences.T @ differences
    return total


def fill(kernel: Any, sample: Sample, answer: int, out: np.ndarray) -> float:
    """Write an answer in float64 to a matrix whose rows may be padded, and return the kernel's sum."""
    rows, total = sample.rows, 0.0
    row_work = rows.d * kernel.work + 10 * kernel.k
    for start, stop in slices(rows.n, row_work, 2):
        threads = thread_count(sample.n_jobs, (stop - start) * row_work)
        total += kernel.fill(rows.between(start, stop), answer, threads, out[start:stop])[1]
    if not abs(total) < np.inf:
        sample.check()
        raise ValueError(_OVERFLOW_MESSAGE)
    return total
