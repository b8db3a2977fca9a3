"""Parameter estimates of Gaussian and categorical likelihoods, and their terms in a scorer."""

import operator
from typing import Any

import numpy as np

from sprylearn._base.runtime.map_reduce import merged_by
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.stats.moments import Moments
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample
from sprylearn._kernels.moments import group_counts

# Replaces alpha=0. An unseen value gets a probability of about 1e-300, so that a sample that is impossible in every
# class still has a posterior: the limit as alpha tends to 0.
MIN_ALPHA = 1e-300
_MIN_VARIANCE_FRACTION = 1e-30  # the same for variances, as a fraction of the column's variance
_DEFAULT_SMOOTHING = 1e-9
_POINT_MASS_VARIANCE_FRACTION = 1e-5  # of the pooled within-class variance
_BINARY_VARIANCE_FRACTION = 1e-2  # of the squared difference between the two values
_MIN_EXPECTED_DIFFERING_ROWS = 10  # if so many were expected and none occurs, the point mass is real
_RANGE_END_TOLERANCE = 1e-6  # a class's mean is its constant only up to rounding
_MIN_IDENTIFIER_CATEGORIES = 20
_MAX_IDENTIFIER_SUPPORT = 20  # the mean weight of a category


@merged_by(lambda first, second: np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])]))
def _compute_ranges(sample: Sample, columns: np.ndarray, known_ranges: np.ndarray) -> np.ndarray:
    minima, maxima = ranges = np.array(known_ranges, float, order="C")
    for rows, _, weights, _, _ in sample.pieces(2 * sample.width):
        group_counts.update_ranges(rows, weights, columns, minima, maxima)
    return ranges


def update_ranges(sample: AnySample, moments: Moments, ranges: np.ndarray | None) -> np.ndarray:
    """Return the minimum and maximum, as two rows, of each column that has no variance in some class.

    `moments` include `sample`, and `ranges` are those of the earlier batches. No later batch can add a column to
    this set, so the others cost no pass over the rows.
    """
    ranges = np.repeat([[np.inf], [-np.inf]], sample.width, axis=1) if ranges is None else ranges.copy()
    columns = np.flatnonzero((moments.scatter <= 0).any(axis=0) & moments.weights.any(axis=0)).astype(np.int64)
    if len(columns):
        ranges[:, columns] = _compute_ranges(sample, columns, ranges[:, columns])
    return ranges


@merged_by(operator.add)
def count_weighted_rows(sample: Sample) -> int:
    """Return the number of rows of positive weight."""
    return sample.rows.n if sample.weights is None else int(np.count_nonzero(sample.weights))


def estimate_normal_parameters(
    moments: Moments, smoothing: float | str, ranges: np.ndarray, row_count: int, relative: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the means, the smoothed variances, and what was added to all variances of each column.

    `smoothing` is "auto", or a fraction of each column's own variance if `relative` and otherwise of the largest. A
    class with no value in a column gets the column's overall distribution.
    """
    mean, variance = moments.overall()
    present = moments.weights > 0
    variances = np.where(present, moments.covariances, variance)
    if isinstance(smoothing, str):
        added = _DEFAULT_SMOOTHING * variance
        if variances.min() <= 0:
            variances = np.where(variances > 0, variances, _estimate_unobserved_variances(moments, ranges, row_count))
    else:
        added = smoothing * (variance if relative else np.where(variance > 0, variance.max(), 0))
    smoothed = np.maximum(variances + added, _MIN_VARIANCE_FRACTION * variance)
    return np.where(present, moments.means, mean), smoothed, added


def _estimate_unobserved_variances(moments: Moments, ranges: np.ndarray, row_count: int) -> np.ndarray:
    """Return, for each class and column, the variance to use if the class is constant there.

    A variance near 0 lets that column outweigh all others. That is right if the point mass is evidence, and wrong if
    the other classes mostly share the constant, as with counts and indicators, and other values are absent by chance.
    """
    mean, variance = moments.overall()
    total_weights = moments.weights.sum(axis=0)
    pooled = moments.scatter.sum(axis=0) / np.maximum(total_weights, MIN_ALPHA)
    minima, maxima = np.where(np.isfinite(ranges), ranges, mean)
    # Only a column of two values attains this bound on the variance (Bhatia and Davis, 2000).
    is_binary = (pooled > 0) & (np.abs((maxima - mean) * (mean - minima) - variance) <= 1e-4 * variance)
    binary_variances = np.minimum(pooled, _BINARY_VARIANCE_FRACTION * (maxima - minima) ** 2)
    point_mass_variances = np.where(is_binary, binary_variances, _POINT_MASS_VARIANCE_FRACTION * pooled)

    # If the constant is the column's minimum or maximum, Cauchy-Schwarz bounds the fraction of rows that differ.
    distance_to_end = np.minimum(moments.means - minima, maxima - moments.means)
    is_at_end = distance_to_end <= _RANGE_END_TOLERANCE * (maxima - minima)
    squared_offsets = np.square(moments.means - mean)
    differing_fractions = squared_offsets / np.maximum(squared_offsets + variance, MIN_ALPHA)
    class_sizes = moments.weights * max(row_count / max(total_weights.max(), MIN_ALPHA), 1)  # weights may sum to 1
    is_chance = is_at_end & (differing_fractions * class_sizes < _MIN_EXPECTED_DIFFERING_ROWS)
    return np.where(is_chance, pooled, point_mass_variances)


def add_normal(scorer: Any, columns: np.ndarray, means: np.ndarray, variances: np.ndarray) -> None:
    """Add Gaussian columns to `scorer`. A constant column, whose variances are 0, contributes nothing."""
    varies = variances > 0
    doubled = np.where(varies, 2 * variances, 1)
    scorer.add_normal(columns, means, varies / np.sqrt(doubled), varies * np.log(np.pi * doubled) / -2)


def compute_offsets(sizes: Any) -> np.ndarray:
    """Return the offsets of consecutive segments with these `sizes`, followed by their total size."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


@merged_by(np.add)
def count_categories(sample: Sample, sizes: np.ndarray) -> np.ndarray:
    """Return each class's weighted count of each category of each column. A column of size 0 is skipped."""
    levels = sizes.sum(dtype=float)
    require_memory(32 * sample.groups * levels, f"Counts of {levels:,.0f} categories", "Number them from 0.")
    starts = compute_offsets(sizes)
    counts = np.zeros((sample.groups, starts[-1]))
    for rows, _, weights, codes, threads in sample.pieces(3 * sample.width):
        group_counts.add_category_counts(rows, weights, codes, starts, counts, threads)
    return counts


def compute_log_frequencies(counts: np.ndarray, alpha: Any) -> np.ndarray:
    """Return the logarithms of the smoothed counts, normalized within each row."""
    smoothed = counts + np.maximum(alpha, MIN_ALPHA)
    totals = smoothed.sum(axis=1, keepdims=True)
    return np.log(smoothed, out=smoothed) - np.log(np.maximum(totals, MIN_ALPHA))


def is_identifier(counts: np.ndarray, alpha: float) -> bool:
    """Return whether a column has many rare categories and lowers the leave-one-out likelihood of the classes.

    `counts` has a row for each class and a column for each category that occurs.
    """
    category_count, category_totals = counts.shape[1], counts.sum(axis=0)
    if category_count < _MIN_IDENTIFIER_CATEGORIES or category_totals.mean() > _MAX_IDENTIFIER_SUPPORT:
        return False
    alpha = max(alpha, 1e-9)
    class_totals = counts.sum(axis=1, keepdims=True)
    counts = counts[:, category_totals > 1]  # without its only row, a category is unseen and has no effect
    priors = class_totals / class_totals.sum()
    joint = priors * (counts + alpha) / (class_totals + alpha * category_count)
    held_out = (np.maximum(counts - 1, 0) + alpha) / (np.maximum(class_totals - 1, 0) + alpha * category_count)
    evidence = np.maximum(joint.sum(axis=0) - joint, 0) + priors * held_out
    return bool((counts * np.log(held_out / np.maximum(evidence, MIN_ALPHA))).sum() <= 0)
