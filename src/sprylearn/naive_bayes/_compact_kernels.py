"""Exact densities under kernels of compact support, as piecewise polynomials. A grid would blur their edges."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.parameters import DICT
from sprylearn.naive_bayes._likelihoods import compute_offsets

# The half-width of the support, in standard deviations of the kernel.
SUPPORT_RADII = {"box": math.sqrt(3), "triangle": math.sqrt(6), "epanechnikov": math.sqrt(5)}


class PiecewiseDensities(NamedTuple):
    """Several densities, each times its bandwidth."""

    offsets: np.ndarray  # of each density's pieces, and the end
    pieces: np.ndarray  # rows of a left edge and three coefficients, for powers of (x - left edge) / bandwidth

    @classmethod
    def concatenate(cls, parts: Sequence[np.ndarray]) -> PiecewiseDensities:
        return cls(compute_offsets([len(part) for part in parts]), np.vstack(parts))

    @classmethod
    def validate_state(cls, check: StateCheck, name: str, density_count: int) -> PiecewiseDensities:
        """Validate an attribute that holds `_asdict()`."""
        fields = check.value(name, DICT)
        check.require(fields.keys() == set(cls._fields), f"{name} has the wrong fields")
        offsets = check.numbers(fields["offsets"], name, (density_count + 1,), (np.int64,), low=0)
        check.require(offsets[0] == 0 and (np.diff(offsets) > 0).all(), f"{name} has an empty density")
        return cls(offsets, check.numbers(fields["pieces"], name, (offsets[-1], 4)))


def compute_pieces(values: np.ndarray, weights: np.ndarray | None, kernel: str, bandwidth: float) -> np.ndarray:
    """Return the pieces of the density of `values`, from prefix sums of their weights and first two powers."""
    require_memory(600 * len(values), f"An exact {kernel} density of {len(values):,} values", "Use kernel='normal'.")
    values, inverse = np.unique(values, return_inverse=True)
    weights = np.bincount(inverse, weights)
    weights = weights / weights.sum()
    radius = SUPPORT_RADII[kernel]
    left_edges, right_edges = values - radius * bandwidth, values + radius * bandwidth
    edges = np.unique(np.concatenate([left_edges, right_edges, values if kernel == "triangle" else []]))
    start, stop = right_edges.searchsorted(edges, "right"), left_edges.searchsorted(edges, "right")

    # Each run of overlapping supports has its own origin, so that distant values cost no digits.
    is_run_start = np.append(True, left_edges[1:] > right_edges[:-1])
    origins = values[is_run_start][is_run_start.cumsum() - 1]
    positions = (values - origins) / bandwidth
    prefix_sums = np.zeros((3, len(values) + 1))
    np.cumsum([weights, weights * positions, weights * positions**2], axis=1, out=prefix_sums[:, 1:])
    edge_positions = np.where(start < stop, edges - origins[np.minimum(start, len(values) - 1)], 0) / bandwidth
    mass, first_moment, second_moment = prefix_sums[:, stop] - prefix_sums[:, start]

    pieces = np.zeros((4, len(edges)))
    pieces[0] = edges
    if kernel == "box":
        pieces[1] = mass / (2 * radius)
    elif kernel == "triangle":
        middle = values.searchsorted(edges, "right").clip(start, stop)
        below, above = prefix_sums[:, middle] - prefix_sums[:, start], prefix_sums[:, stop] - prefix_sums[:, middle]
        slope, signed_moment, _ = above - below
        pieces[1:3] = np.array([radius * mass + slope * edge_positions - signed_moment, slope]) / radius**2
    else:
        deviations = mass * edge_positions - first_moment
        squares = edge_positions * (deviations - first_moment) + second_moment
        pieces[1:] = np.array([radius**2 * mass - squares, -2 * deviations, -mass]) * (0.75 / radius**3)
    return pieces.T.copy()
