"""Binned kernel density estimates, for which prediction time does not grow with the training set.

Values are linearly binned onto a grid and convolved with the kernel (Wand, "Fast computation of multivariate kernel
estimators", 1994). The grid covers only the segments that contain data, so outliers do not coarsen it. Outside a
segment, the log-density decreases like the Gaussian of the nearest value. For a kernel of compact support, the grid
holds only a small Gaussian tail, and `_compact_kernels` computes the density itself.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.parameters import DICT
from sprylearn.naive_bayes._likelihoods import compute_offsets

# The first two must equal NODES_PER_WIDTH and GRID_MARGIN in decision_scores.pyx.
_NODES_PER_WIDTH = 16
_GRID_MARGIN = 88
_SEGMENT_PADDING = 97  # nodes on each side of a segment
_TAIL_WEIGHT = 1e-9  # weight of the Gaussian tail in the compact kernels, so that no density is 0


def _evaluate_normal_kernel(z: np.ndarray) -> np.ndarray:
    # Subtract the variance that linear binning adds on average.
    return np.exp(-z * z / (2 * (1 - 1 / (6 * _NODES_PER_WIDTH**2))))


class Densities(NamedTuple):
    """Several densities, one after another."""

    widths: np.ndarray
    starts: np.ndarray  # offsets of each density's segments
    stretches: np.ndarray  # per segment: the first value, the last value, and the first's table index
    table: np.ndarray  # of log-densities

    def add_to(self, scorer: Any, columns: np.ndarray) -> None:
        scorer.add_kernel(columns, _NODES_PER_WIDTH / self.widths, self.starts, self.stretches, self.table)

    @classmethod
    def validate_state(cls, check: StateCheck, name: str, count: int) -> Densities:
        """Check an attribute that holds `_asdict()`."""
        fields = check.value(name, DICT)
        check.require(fields.keys() == set(cls._fields), f"{name} has the wrong parts")
        widths = check.numbers(fields["widths"], name, (count,), low=1e-300)
        starts = check.numbers(fields["starts"], name, (count + 1,), (np.int64,), low=0)
        stretches = check.numbers(fields["stretches"], name, (starts[-1], 3))
        table = check.numbers(fields["table"], name, (None,))
        check.require(starts[0] == 0 and (np.diff(starts) > 0).all(), f"{name} has an empty density")
        low, high, node = stretches.T
        with np.errstate(over="ignore"):
            last = node + (high - low) * (_NODES_PER_WIDTH / widths).repeat(np.diff(starts))
        inside = (low <= high) & (node >= _GRID_MARGIN) & (last + _GRID_MARGIN + 2 < len(table))
        check.require(inside.all(), f"{name} reaches beyond its table")
        return cls(widths, starts, stretches, table)


def concatenate_densities(parts: Sequence[Densities]) -> Densities:
    positions = compute_offsets([len(part.table) for part in parts])
    return Densities(
        np.concatenate([part.widths for part in parts]),
        compute_offsets([len(part.stretches) for part in parts]),
        np.vstack([part.stretches + np.array([0, 0, offset]) for part, offset in zip(parts, positions, strict=False)]),
        np.concatenate([part.table for part in parts]),
    )


def _compute_weighted_median(ordered: np.ndarray, weights: np.ndarray) -> float:
    running = np.cumsum(weights)
    return float(sum(ordered[np.searchsorted(running, running[-1] / 2, side)] for side in ("left", "right")) / 2)


def _select_bandwidth(values: np.ndarray, weights: np.ndarray, deviation: float) -> float:
    """Return the normal reference rule's bandwidth, scaled by the median absolute deviation if that is not 0."""
    distances = np.abs(values - _compute_weighted_median(values, weights))
    order = np.argsort(distances, kind="stable")
    spread = _compute_weighted_median(distances[order], weights[order]) / 0.6745 or deviation
    # Weights count as repeats. Weights below 1 cannot, so Kish's effective sample size is the lower bound.
    row_count = max(weights.sum(), 1 / np.square(weights / weights.sum()).sum())
    return spread * (4 / (3 * row_count)) ** 0.2


def estimate_density(
    values: np.ndarray, weights: np.ndarray | None, kernel: str, width: float | None, deviation: float
) -> Densities:
    """Estimate the density of `values`, whose standard `deviation` is positive. `width=None` selects a default."""
    if weights is None:
        values, weights = np.sort(values), np.ones(len(values))
    else:
        order = np.argsort(values, kind="stable")
        values, weights = values[order], weights[order]
    width = width or _select_bandwidth(values, weights, deviation)
    nodes_per_unit = _NODES_PER_WIDTH / width
    firsts = np.flatnonzero(np.diff(values, prepend=-np.inf) > 2 * _GRID_MARGIN / nodes_per_unit)
    counts = np.diff(firsts, append=len(values))
    low, high = values[firsts], values[firsts + counts - 1]
    bounds = compute_offsets(np.ceil((high - low) * nodes_per_unit) + 2 * _SEGMENT_PADDING)
    require_memory(48 * bounds[-1], f"A kernel density of {bounds[-1]:,} nodes", "Raise the bandwidth.")

    nodes = bounds[:-1] + _SEGMENT_PADDING
    positions = (values - low.repeat(counts)) * nodes_per_unit
    below = positions.astype(np.int64)
    upper = weights * (positions - below)
    below += nodes.repeat(counts)
    masses = np.bincount(below, weights - upper, bounds[-1]) + np.bincount(below + 1, upper, bounds[-1])
    taps = _evaluate_normal_kernel(np.arange(1 - _SEGMENT_PADDING, _SEGMENT_PADDING) / _NODES_PER_WIDTH)
    smoothed_masses = np.convolve(masses / weights.sum(), taps / taps.sum(), "same")
    table = np.log(np.maximum(smoothed_masses, 1e-300)) + math.log(
        nodes_per_unit if kernel == "normal" else nodes_per_unit * _TAIL_WEIGHT
    )
    return Densities(np.array([width], float), compute_offsets([len(low)]), np.column_stack([low, high, nodes]), table)
