"""Count the observations behind each level of a categorical column, so that identifiers are not mistaken for signal."""

import math
from typing import Any, NamedTuple

import numpy as np

from sprylearn._kernels.tree.ranks import update_row_hashes

MAX_LOW_CARDINALITY = 10  # a column with at most this many levels is used as it is
_MAX_TARGET_COUNT = 8  # the classes or outputs on which a column's reliability is measured
_MIN_LEVEL_SUPPORT = 1.5  # between one observation and two, so that rounding cannot decide
_MAX_ROW_SUPPORT = 2.0**22  # keeps sums of frequencies finite and exact
# A level with one observation is kept only if its column reaches both limits.
_MIN_CORRELATION = 0.5
_MIN_COVERAGE = 0.7
_MAX_DISTINCT_FRACTION = 0.95  # with more distinct rows, there are too few copies to matter
_MIN_IDENTIFIED_FRACTION = 0.75  # of the distinct rows, that the other columns must distinguish


class LevelSupport(NamedTuple):
    """The number of independent observations that each row and each level stands for.

    Attributes
    ----------
    by_row : ndarray of shape (n_samples,) or None
        None means 1 for each row of positive weight.
    by_level : dict of int to ndarray
        For each high-cardinality column, the support of each level, or 0 if the level must count as missing.
    is_high_cardinality : ndarray of shape (n_features,)
    reliabilities : ndarray of shape (n_features,)
        The fraction of a split's gain that the whole table supports, however few rows a node has. It is 0 for
        noise, and 1 for columns that are not of high cardinality.
    """

    by_row: np.ndarray | None
    by_level: dict[int, np.ndarray]
    is_high_cardinality: np.ndarray
    reliabilities: np.ndarray


def get_level_codes(column: np.ndarray, level_count: int) -> np.ndarray:
    """Return the codes in `column` as integers, with `level_count` for a missing value."""
    return np.fmin(column, int(level_count)).astype(np.intp)


def get_frequencies(sample_weight: np.ndarray | None, final_weights: np.ndarray | None) -> np.ndarray | None:
    """Return `sample_weight`, with 0 wherever a class weight or a validation split makes `final_weights` 0."""
    if final_weights is None or final_weights.all():
        return sample_weight
    return (final_weights > 0) * (1.0 if sample_weight is None else sample_weight)


def measure_level_support(X: Any, n_levels: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> LevelSupport:
    """Measure the support of the levels in `X`. Integer weights give the same result as repeated rows.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Numbers, category codes and NaN. It may be sparse if no column is categorical.
    n_levels : ndarray of shape (n_features,)
        The number of levels of each column, or 0 for numbers.
    y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        Float targets, or integer class indices.
    weights : ndarray of shape (n_samples,) or None
        The sample weights, without class weights. A positive weight counts as at least one observation.
    """
    is_high_cardinality = n_levels > MAX_LOW_CARDINALITY
    reliabilities = np.ones(len(n_levels))
    if not n_levels.any():
        return LevelSupport(None, {}, is_high_cardinality, reliabilities)
    by_row = None if weights is None else np.clip(weights, weights > 0, _MAX_ROW_SUPPORT)
    codes = {j: get_level_codes(X[:, j], n_levels[j]) for j in np.flatnonzero(is_high_cardinality).tolist()}
    by_level: dict[int, np.ndarray]
    by_level = {j: np.bincount(column, by_row, n_levels[j] + 1)[:-1] for j, column in codes.items()}
    for j, counts in by_level.items():  # the levels of rows of weight 0 do not count
        is_high_cardinality[j] = np.count_nonzero(counts) > MAX_LOW_CARDINALITY
    if is_high_cardinality.any() and (fractions := _discount_copies(X, is_high_cardinality, y, by_row)) is not None:
        by_row = fractions
        by_level = {j: np.bincount(column, by_row, n_levels[j] + 1)[:-1] for j, column in codes.items()}
    by_level = {j: counts for j, counts in by_level.items() if is_high_cardinality[j]}
    residuals = _compute_residuals(y, by_row) if by_level else []
    for j, counts in by_level.items():
        is_singleton = counts < _MIN_LEVEL_SUPPORT
        # Good and Turing's estimate of the probability that a new row has a known level
        coverage = 1 - counts[is_singleton].sum() / counts.sum()
        correlation = _bound_intraclass_correlation(codes[j], ~is_singleton, residuals, by_row)
        reliabilities[j] = coverage * math.sqrt(correlation)  # the correlation of a target with its level effect
        # Otherwise one observation predicts the next of its level.
        if correlation < _MIN_CORRELATION or coverage < _MIN_COVERAGE:
            counts[is_singleton] = 0
    if by_row is not None and by_row.max() == 1 and np.isin(by_row, (0, 1)).all():
        by_row = None
    return LevelSupport(by_row, by_level, is_high_cardinality, reliabilities)


def _compute_residuals(y: np.ndarray, support: np.ndarray | None) -> list[np.ndarray]:
    """Return the centered first outputs of a float `y`, or the centered indicators of its most frequent classes."""
    outputs = y.reshape(len(y), -1).T[:_MAX_TARGET_COUNT]
    if y.dtype.kind == "f":
        has_weight = True if support is None else support > 0
        targets = list(np.where(has_weight, outputs, 0))
    else:
        targets = []
        for labels in outputs:
            totals = np.bincount(labels, support)
            count = 1 if np.count_nonzero(totals) == 2 else max(_MAX_TARGET_COUNT // len(outputs), 1)
            targets += [labels == label for label in np.argsort(-totals.astype(np.float32), kind="stable")[:count]]
    residuals = [target - np.average(target, weights=support) for target in targets]
    scale = max(np.abs(residual).max() for residual in residuals) or 1
    return [residual / scale for residual in residuals]


def _bound_intraclass_correlation(
    codes: np.ndarray, is_repeated: np.ndarray, residuals: list[np.ndarray], support: np.ndarray | None
) -> float:
    """Return a lower confidence bound on the correlation of the targets of two observations with the same level.

    It sums products over pairs of observations, and estimates that sum's variance under independence from the same
    pairs, so an outlier or a rare class cannot pass for an effect of its level.
    """

    def sum_over_pairs(values: np.ndarray) -> float:
        weighted = values if support is None else support * values
        sums, squares = (
            np.bincount(codes, terms, len(is_repeated) + 1)[:-1] for terms in (weighted, weighted * values)
        )
        return float((np.square(sums) - squares)[is_repeated].sum())

    pair_count = sum_over_pairs(np.ones(len(codes)))
    variance = sum(np.average(np.square(residual), weights=support) for residual in residuals)
    if not (pair_count > 0 and variance > 0):
        return 0.0
    covariance_sum = sum(map(sum_over_pairs, residuals))
    noise = math.sqrt(2 * max(sum(sum_over_pairs(np.square(residual)) for residual in residuals), 0))
    if covariance_sum <= 4 * noise:
        return 0.0
    return min((covariance_sum - noise) / (pair_count * variance), 1.0)


def _discount_copies(
    X: np.ndarray, is_high_cardinality: np.ndarray, y: np.ndarray, frequencies: np.ndarray | None
) -> np.ndarray | None:
    """Return each row's fraction of one observation if equal rows are copies, and None if they are not.

    Where the other columns alone tell most distinct rows apart, rows are not equal by chance: they are one record that
    was weighted, resampled or joined. Otherwise, as in a table of counts, each is an observation of its own.
    """
    has_weight = slice(None) if frequencies is None else np.flatnonzero(frequencies)
    hashes = np.zeros(len(X), np.uint64)
    for j in np.flatnonzero(~is_high_cardinality):
        update_row_hashes(hashes, X[:, j])
    partial_count = _count_distinct(hashes[has_weight])
    total_frequency = len(X) if frequencies is None else frequencies.sum()
    if partial_count > _MAX_DISTINCT_FRACTION * total_frequency:
        return None
    for column in [*(X[:, j] for j in np.flatnonzero(is_high_cardinality)), *y.reshape(len(y), -1).T.astype(float)]:
        update_row_hashes(hashes, column)
    distinct_count = _count_distinct(hashes[has_weight])
    if partial_count < _MIN_IDENTIFIED_FRACTION * distinct_count:
        return None
    if distinct_count > _MAX_DISTINCT_FRACTION * total_frequency:
        return None
    groups = np.unique(hashes, return_inverse=True)[1]
    return (1 if frequencies is None else frequencies) / np.maximum(np.bincount(groups, frequencies), 1)[groups]


def _count_distinct(values: np.ndarray) -> int:
    ordered = np.sort(values)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
