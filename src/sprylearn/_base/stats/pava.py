"""The drivers of isotonic regression."""

import math

import numpy as np

from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._kernels.ranking import pava
from sprylearn._kernels.system.python_tasks import call_each


def fit_isotonic_blocks(
    values: np.ndarray, weights: np.ndarray | None, keys: np.ndarray | None, increasing: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each block of the nearest monotone sequence, and the blocks' sizes."""
    if weights is not None:
        weights = weights * 2.0 ** min(-math.frexp(weights.max())[1], 1000)
    means, ends = pava.pool(values if increasing else -values, weights, keys)
    return means if increasing else -means, np.diff(ends, prepend=0)


def fit_isotonic_thresholds(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, increasing: bool, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the level stretches of the monotone fit of `y` to `x`. Weights are positive."""
    order = np.argsort(x)
    x, y = call_each(lambda array: array.take(order), (x, y), thread_count(None, 5 * len(x)))
    weights = None if weights is None else weights.take(order)
    means, sizes = fit_isotonic_blocks(y, weights, x, increasing)
    ends = np.cumsum(sizes)
    xs, ys = x[np.column_stack([ends - sizes, ends - 1]).ravel()], means.clip(low, high).repeat(2)
    distinct = np.append(True, xs[1:] > xs[:-1])
    xs, ys = xs[distinct], ys[distinct]
    needed = np.ones(len(xs), bool)
    needed[1:-1] = ys[2:] != ys[:-2]
    return xs[needed], ys[needed]


def interpolate_curve(xs: np.ndarray, ys: np.ndarray, queries: np.ndarray) -> np.ndarray:
    if not 0 < np.size(xs) == np.size(ys):
        raise ValueError(f"A curve needs as many x as y thresholds, at least 1; got {np.size(xs)} and {np.size(ys)}.")
    threads = thread_count(None, 20 * len(queries))
    return pava.interpolate(contiguous(xs, float), contiguous(ys, float), contiguous(queries, float), threads)


def is_increasing(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> bool:
    """Whether Spearman's rank correlation is not negative."""
    centered_ranks = []
    for values in (x, y):
        ranks = np.unique(values, return_inverse=True)[1]
        masses = np.bincount(ranks, weights)
        centered_ranks.append((np.cumsum(masses) - masses / 2 - masses.sum() / 2)[ranks])
    return bool(np.average(centered_ranks[0] * centered_ranks[1], weights=weights) >= 0)
