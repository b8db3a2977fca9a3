"""The engine of weighted moments: `accumulate` a sample, `merge` the results, and read means and covariances.

A mean is kept as an origin near it plus a small offset, and scatter is about the mean, so data far from zero
costs no digits. Merging follows Chan, Golub and LeVeque, "Algorithms for computing the sample variance" (1983).
`Factor` holds the same facts as a square root, for problems that cannot afford to square their condition number.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.runtime.map_reduce import add_parts, merged_by
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation.arrays import SQUARABLE
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.parameters import DICT, integer, real
from sprylearn._kernels.moments import blocked_qr, scatter

type Kind = Literal["diagonal", "full", "pooled"]

_MOST_CANCELLATION = 16  # squares about the origin, over squares about the mean
_LEAST_SPREAD = 1e-145  # whose square is still a normal number


class Moments(NamedTuple):
    """For k groups and d columns. An empty group has a weight and a scatter of 0."""

    weights: np.ndarray  # (k, 1), or (k, d) if diagonal, where NaN is left out column by column
    origin: np.ndarray  # (k, d)
    offset: np.ndarray  # (k, d)
    scatter: np.ndarray  # (k, d) if diagonal, (k, d, d) if full, (1, d, d) if pooled

    @property
    def means(self) -> np.ndarray:
        return self.origin + self.offset

    @property
    def squares(self) -> np.ndarray:
        """The diagonals of the scatter."""
        return self.scatter if self.scatter.ndim == 2 else self.scatter.diagonal(0, 1, 2)

    @property
    def covariances(self) -> np.ndarray:
        """The maximum-likelihood covariances, shaped like the scatter."""
        weights = self.weights if len(self.scatter) == len(self.weights) else self.weights.sum(keepdims=True)
        return _ratio(self.scatter, weights if self.scatter.ndim == 2 else weights[..., None])

    def center_means(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the groups' means under `shares`, shaped like `weights`, and their deviations from it."""
        reference = np.take_along_axis(self.origin, self.weights.argmax(axis=0)[None], 0)[0]
        present = self.weights > 0
        gaps = ((self.origin - reference) + self.offset) * present
        centre = _ratio((gaps * shares).sum(axis=0), (shares * present).sum(axis=0))
        return reference + centre, (gaps - centre) * present

    def overall(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and variance over all groups."""
        mean, gaps = self.center_means(self.weights)
        squares = self.squares.sum(axis=0) + (self.weights * gaps * gaps).sum(axis=0)
        return mean, _ratio(squares, self.weights.sum(axis=0))

    def merge(self, other: Moments) -> Moments:
        weights = self.weights + other.weights
        share, present = _ratio(other.weights, weights), self.weights > 0
        gaps = (other.origin - self.origin) + (other.offset - self.offset)
        between = outer_products(gaps * np.sqrt(self.weights * share), self.scatter)
        return Moments(
            weights,
            np.where(present, self.origin, other.origin),
            np.where(present, self.offset + gaps * share, other.offset),
            self.scatter + other.scatter + between,
        )

    @classmethod
    def checked(cls, check: StateCheck, name: str, groups: int, width: int, diagonal: bool) -> Self:
        """Check an attribute that holds `_asdict()`."""
        held = check.value(name, DICT)
        check.require(held.keys() == set(cls._fields), f"{name} has the wrong parts")
        shape = (groups, width) if diagonal else (None, width, width)
        moments = cls(
            check.numbers(held["weights"], name, (groups, width if diagonal else 1), low=0),
            check.numbers(held["origin"], name, (groups, width)),
            check.numbers(held["offset"], name, (groups, width)),
            check.numbers(held["scatter"], name, shape),
        )
        check.require(len(moments.scatter) in (1, groups), f"{name} has the wrong shape")
        return moments


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where `below` is."""
    return above / np.where(below > 0, below, np.inf)


def outer_products(vectors: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Each group's vector times itself, in the shape of a scatter."""
    if like.ndim == 2:
        return vectors * vectors
    if len(like) == len(vectors):
        return vectors[:, :, None] * vectors[:, None]
    return np.einsum("ki,kj->ij", vectors, vectors)[None]


@merged_by(add_parts)
def sum_deviations(sample: Sample, origin: np.ndarray, kind: Kind) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In one pass: the weights, the sums of deviations from each group's `origin`, and their squares or products."""
    if kind == "diagonal":
        found: Iterator[Any] = (
            scatter.squares(rows, weights, codes, origin, threads)
            for rows, _, weights, codes, threads in sample.pieces(sample.rows.row_size + 10)
        )
    else:
        found = (
            scatter.products(rows, targets, weights, codes, origin, kind == "pooled", threads)
            for rows, targets, weights, codes, threads in sample.pieces(sample.width * (sample.width / 14 + 1) + 10)
        )
    totals, *sums = reduce(add_parts, found)
    if kind != "diagonal":
        return totals[:, None], sums[0], sums[1]
    present, deviations, squares = sums
    if not sample.rows.is_sparse:
        return present, deviations, squares
    zeros = totals[:, None] - present
    return totals[:, None].repeat(sample.width, 1), deviations - zeros * origin, squares + zeros * origin * origin


def compute_moments_about(origin: np.ndarray, weights: np.ndarray, sums: np.ndarray, products: np.ndarray) -> Moments:
    """The moments that follow from `sum_deviations`."""
    offset = _ratio(sums, weights)
    return Moments(weights, origin, offset, products - outer_products(offset * np.sqrt(weights), products))


@merged_by(Moments.merge)
def accumulate(sample: Sample, kind: Kind) -> Moments:
    """The moments of a sample, in one pass unless a few of its rows misjudge the means. Diagonals take no targets."""
    if kind != "diagonal":
        size = 40 * sample.width**2 * (sample.groups if kind == "full" else 1)
        require_memory(size, f"Covariances of {sample.width:,} columns", "Use fewer columns.")
    origin = sample.approximate_means()
    with np.errstate(all="ignore"):
        for _ in range(4):
            weights, sums, products = sum_deviations(sample, origin, kind)
            moments = compute_moments_about(origin, weights, sums, products)
            about_origin = moments._replace(scatter=products).squares
            _check_range(sample, origin, moments.offset, about_origin)
            if (about_origin <= _MOST_CANCELLATION * moments.squares).all():
                break
            origin = moments.means
    return moments


def _check_range(sample: Sample, origin: np.ndarray, offset: np.ndarray, squares: np.ndarray) -> None:
    sizes = np.maximum(np.abs(origin), np.abs(offset)).max(axis=0)
    reach = sizes.max() + math.sqrt(squares.max())
    if sample.weights is not None or not reach <= SQUARABLE:  # a weight can hide a bad row
        sample.check()
    if not reach < math.inf:
        raise ValueError("The weighted sums of squares are too large for float64. Rescale X, y or sample_weight.")
    if sizes.min() < _LEAST_SPREAD:
        tiny = (sizes > 0) & (sizes < _LEAST_SPREAD) & (squares.max(axis=0) < _LEAST_SPREAD**2)
        if tiny.any():
            name = f"column {tiny.argmax()} of X" if tiny.argmax() < sample.rows.d else "y"
            raise ValueError(f"The values of {name} are so small that their squares would underflow. Rescale them.")


class Factor(NamedTuple):
    """The moments of one group, with root' root as the scatter."""

    rows: int
    weight: float
    origin: np.ndarray
    offset: np.ndarray
    root: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    def merge(self, other: Factor) -> Factor:
        if not (self.weight and other.weight):
            return (self if self.weight else other)._replace(rows=self.rows + other.rows)
        weight = self.weight + other.weight
        share, gap = other.weight / weight, (other.origin - self.origin) + (other.offset - self.offset)
        with serial_blas():
            root = np.linalg.qr(np.vstack([self.root, other.root, gap * math.sqrt(self.weight * share)]), "r")
        return Factor(self.rows + other.rows, weight, self.origin, self.offset + gap * share, np.asarray(root))

    @classmethod
    def checked(cls, check: StateCheck, name: str, width: int) -> Self:
        """Check an attribute that holds `_asdict()`."""
        held = check.value(name, DICT)
        check.require(held.keys() == set(cls._fields), f"{name} has the wrong parts")
        positive = integer(1).accepts(held["rows"]) and real(0, closed="neither").accepts(held["weight"])
        check.require(positive, f"{name} must have rows")
        origin, offset = (check.numbers(held[part], name, (width,)) for part in ("origin", "offset"))
        return cls(held["rows"], held["weight"], origin, offset, check.numbers(held["root"], name, (None, width)))


@merged_by(Factor.merge)
def factorise(sample: Sample) -> Factor:
    """The R factor of a sample of one group, by Householder QR in one pass."""
    width = sample.width
    require_memory(48 * width**2, f"A QR factorisation of {width:,} columns", "Use fewer columns.")
    (origin,) = sample.approximate_means()
    factor = Factor(0, 0.0, origin, np.zeros(width), np.empty((0, width)))
    for rows, targets, weights, _, threads in sample.pieces(width * (width / 4 + 4)):
        R = blocked_qr.factor(rows, targets, weights, origin, threads)
        if R[0, 0]:
            with np.errstate(all="ignore"):
                offset, root = R[0, 1:] / R[0, 0], R[1:, 1:].copy()
                _check_range(sample, origin[None], offset[None], np.einsum("ij,ij->j", root, root)[None])
            weight = float(rows.n if weights is None else weights.sum())
            factor = factor.merge(Factor(rows.n, weight, origin, offset, root))
    if not factor.weight:
        sample.check()
    return factor
