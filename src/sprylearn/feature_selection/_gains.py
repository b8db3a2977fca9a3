"""The information gain of each column, after supervised discretization of numeric columns.

Intervals are split recursively under the minimum description length (MDL) criterion of
Fayyad and Irani (1993).
"""

import math

import numpy as np
from scipy import sparse
from scipy.special import entr
from scipy.stats import binom

from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.stats.level_support import get_level_codes, measure_level_support
from sprylearn._base.validation.arrays import Matrix
from sprylearn._kernels.ranking import entropy_discretization
from sprylearn._kernels.system.python_tasks import call_each

_MAX_EXACT_MEAN = 16  # the expected count of a class in a level beyond which its entropy bias is asymptotic


def compute_column_gains(
    X: Matrix, n_levels: np.ndarray, codes: np.ndarray, weights: np.ndarray | None, n_jobs: int | None
) -> np.ndarray:
    """Return the gain in bits for each column of a CSC or dense matrix. A column's NaNs form a group of their own."""
    if weights is not None:
        X, codes, weights = X[weights > 0], codes[weights > 0], weights[weights > 0]
    support = measure_level_support(X, n_levels, codes, weights)
    if weights is not None:
        weights = weights / min(weights.mean(), 1)  # weights that sum to 1 do not denote a single observation
    totals = np.bincount(codes, weights).astype(float)
    n_classes, total_entropy = len(totals), _compute_total_entropy(totals)

    def compute_gain(j: int) -> float:
        values, labels, row_weights = (
            _get_sparse_column(X, j, codes, weights, totals) if sparse.issparse(X) else (X[:, j], codes, weights)
        )
        if support.is_high_cardinality[j]:
            levels = get_level_codes(values, n_levels[j])
            levels[np.append(support.by_level[j], 0)[levels] == 0] = n_levels[j]
            return _adjust_gain(
                total_entropy - _compute_level_entropy(levels, labels, row_weights, n_classes),
                levels,
                row_weights,
                support.by_row,
                totals,
            )
        if n_levels[j]:
            levels = get_level_codes(values, n_levels[j])
            conditional_entropy = _compute_level_entropy(levels, labels, row_weights, n_classes)
        else:
            conditional_entropy = _compute_interval_entropy(values, labels, row_weights, n_classes)
        return (
            (total_entropy - conditional_entropy) / totals.sum()
            if conditional_entropy < total_entropy * (1 - 1e-12)
            else 0.0
        )

    threads = thread_count(n_jobs, 5 * X.size if X.size > 2000 * X.shape[1] else 0)
    return np.array(call_each(compute_gain, range(X.shape[1]), threads))


def _adjust_gain(
    gain: float, levels: np.ndarray, weights: np.ndarray | None, support: np.ndarray | None, totals: np.ndarray
) -> float:
    """Return the bits for each row that remain of the total `gain` after adjusting for chance.

    As in Vinh, Epps and Bailey, "Information theoretic measures for clusterings comparison" (2010), the gain expected
    of independent classes maps to 0 and a perfect column keeps its gain. A gain within three standard deviations of
    the expected one is 0.
    """
    probabilities, level_weights = totals[totals > 0] / totals.sum(), np.bincount(levels, weights) / totals.sum()
    sizes = np.bincount(levels, support)[level_weights > 0].round().clip(1)
    distinct_sizes, size_indices = np.unique(sizes, return_inverse=True)
    biases = np.array([_compute_entropy_bias(size, probabilities) for size in distinct_sizes])
    expected = level_weights[level_weights > 0] @ biases[size_indices] - _compute_entropy_bias(
        sizes.sum(), probabilities
    )
    # 2 n ln(2) times the gain is about chi-squared, so its variance is twice its mean.
    standard_deviation = math.sqrt(max(expected, 0) / (sizes.sum() * math.log(2)))
    excess, entropy = gain / totals.sum() - expected, _compute_total_entropy(probabilities)
    if excess <= 3 * standard_deviation + 1e-12 * entropy or expected >= entropy:
        return 0.0
    return float(min(excess / (1 - expected / entropy), gain / totals.sum()))


def _compute_entropy_bias(size: float, probabilities: np.ndarray) -> float:
    """Return the bits by which the entropy of `size` independent draws is expected to fall short of the true one."""
    is_exact = size * probabilities < _MAX_EXACT_MEAN
    counts, rare = np.arange(min(size, 4 * _MAX_EXACT_MEAN) + 1), probabilities[is_exact]
    bias = (1 - probabilities[~is_exact]).sum() / (2 * size)
    if len(rare):
        bias += entr(rare).sum() - (binom.pmf(counts, size, rare[:, None]) * entr(counts / size)).sum()
    return float(bias) / math.log(2)


def _get_sparse_column(
    X: Matrix, j: int, codes: np.ndarray, weights: np.ndarray | None, totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sparse column, with one row for all the zeros of each class."""
    span = slice(X.indptr[j], X.indptr[j + 1])
    rows = X.indices[span]
    row_weights = np.ones(len(rows)) if weights is None else weights[rows]
    zeros = totals - np.bincount(codes[rows], row_weights, len(totals))
    labels = np.flatnonzero(zeros > 1e-12 * totals)
    return np.append(X.data[span], 0.0 * labels), np.append(codes[rows], labels), np.append(row_weights, zeros[labels])


def _compute_total_entropy(row_weights: np.ndarray) -> float:
    """The entropy of some classes, times their total weight."""
    return float(entr(row_weights).sum() - entr(row_weights.sum())) / math.log(2)


def _compute_level_entropy(levels: np.ndarray, codes: np.ndarray, weights: np.ndarray | None, n_classes: int) -> float:
    cells = levels * n_classes + codes
    if cells.max() > 4 * len(cells):
        cells = np.unique(cells, return_inverse=True)[1]
    return _compute_total_entropy(np.bincount(cells, weights)) - _compute_total_entropy(np.bincount(levels, weights))


def _compute_interval_entropy(
    values: np.ndarray, codes: np.ndarray, weights: np.ndarray | None, n_classes: int
) -> float:
    bits, missing = 0.0, np.isnan(values)
    if missing.any():
        bits = _compute_total_entropy(np.bincount(codes[missing], None if weights is None else weights[missing]))
        values, codes, weights = values[~missing], codes[~missing], None if weights is None else weights[~missing]
    order = np.argsort(values)
    ordered = values.take(order).astype(float, copy=False)
    codes, row_weights, may_cut = entropy_discretization.encode_runs(
        ordered, codes.take(order), None if weights is None else weights[order], n_classes
    )
    pending = [(0, len(codes), np.bincount(codes, row_weights, n_classes).astype(float))]
    while pending:
        start, stop, totals = pending.pop()
        cut = start + entropy_discretization.find_best_cut(
            codes[start:stop], row_weights[start:stop], may_cut[start:stop], totals
        )
        if cut > start:
            halves = [
                (a, b, np.bincount(codes[a:b], row_weights[a:b], n_classes)) for a, b in ((start, cut), (cut, stop))
            ]
            if _passes_mdl_criterion(totals, halves[0][2], halves[1][2]):
                pending += halves
                continue
        bits += _compute_total_entropy(totals)
    return bits


def _passes_mdl_criterion(parent: np.ndarray, left: np.ndarray, right: np.ndarray) -> bool:
    """Return whether the gain of a split exceeds its description length, given the class weights of each part."""
    parts = parent, left, right
    bits, class_counts = (
        [_compute_total_entropy(part) for part in parts],
        [int(np.count_nonzero(part)) for part in parts],
    )
    codebook_costs = [count * size / part.sum() for count, size, part in zip(class_counts, bits, parts, strict=True)]
    cost = (
        math.log2(max(parent.sum() - 1, 1))
        + math.log2(3 ** class_counts[0] - 2)
        - codebook_costs[0]
        + sum(codebook_costs[1:])
    )
    return bits[0] - bits[1] - bits[2] > max(cost, 0)
