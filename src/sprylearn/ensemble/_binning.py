"""The driver that turns columns into bins, a few at a time."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.stats.level_support import LevelSupport, get_level_codes
from sprylearn._kernels.boosting import binning
from sprylearn.tree._growth import rank_columns
from sprylearn.tree._nodes import compute_offsets

_MAX_CHUNK_SIZE = 1 << 21
MAX_LEVEL_GROUPS = 64  # each costs as much time and memory as a column of numbers


class BinnedData(NamedTuple):
    codes: np.ndarray  # a row of bins for each column
    edges: np.ndarray  # for each column and bin: its upper limit, or its level
    n_bins: np.ndarray  # which is also the bin of a missing value
    sizes: np.ndarray  # the bins with that one, if a row is in it
    is_category: np.ndarray
    bundles: np.ndarray  # as `find_bundles` gives them
    packed: np.ndarray  # the bundled bytes of each row
    offsets: np.ndarray  # of each byte's bins in a histogram
    source_columns: np.ndarray  # the column of X that each row of `codes` comes from
    is_high_cardinality: np.ndarray


def bin_table(
    X: np.ndarray,
    X_val: np.ndarray | None,
    n_levels: np.ndarray,
    weights: np.ndarray,
    support: LevelSupport,
    max_bins: int,
    n_jobs: int | None,
) -> BinnedData:
    """Bin `X` by its weighted quantiles. The rows of `X_val` follow, and then padding up to the length of `weights`.

    A category with more than `max_bins` levels becomes several binned columns, each with one group of its levels.
    """
    (n_samples, n_features), total = X.shape, len(weights)
    level_groups = _group_levels(X, n_levels, weights, support, max_bins)
    extra_columns = [j for j, groups in level_groups.items() for _ in groups[1:]]
    source_columns = np.array([*range(n_features), *extra_columns], np.int32)
    width = len(source_columns)
    require_memory(2 * total * width, f"Binning {total:,} rows of {width:,} columns", "Use fewer rows or columns.")
    codes, edges, n_bins = np.zeros((width, total), np.uint8), np.zeros((width, 256)), np.empty(width, np.int32)
    threads = thread_count(n_jobs, 10 * X.size)
    step = threads * max(_MAX_CHUNK_SIZE // (n_samples * threads), 1)
    for start in range(0, n_features, step):
        chunk = slice(start, min(start + step, n_features))
        ranked = rank_columns(X[:, chunk], n_levels[chunk], n_jobs)
        binning.bin_columns(ranked, weights, max_bins, codes[chunk], edges[chunk], n_bins[chunk], threads)
    if X_val is not None:
        for j, column in enumerate(X_val.T):
            codes[j, n_samples : n_samples + len(X_val)] = _assign_bins(column, edges[j, : n_bins[j]], n_levels[j] > 0)
    n_rows = n_samples if X_val is None else n_samples + len(X_val)
    extra_indices = iter(range(n_features, width))
    for j, groups in level_groups.items():
        column = X[:, j] if X_val is None else np.concatenate([X[:, j], X_val[:, j]])
        levels = get_level_codes(column, n_levels[j])
        for index, group in zip([j, *islice(extra_indices, len(groups) - 1)], groups, strict=True):
            bin_of_level = np.full(n_levels[j] + 1, len(group), np.uint8)
            bin_of_level[group] = np.arange(len(group))
            codes[index, :n_rows], edges[index, : len(group)], n_bins[index] = bin_of_level[levels], group, len(group)
    codes[:, n_rows:] = codes[:, :1]  # padding that adds no conflict to a bundle

    sizes = np.maximum(n_bins, codes.max(axis=1).astype(np.int32) + 1)
    bundles = binning.find_bundles(codes, sizes)
    packed = binning.pack_rows(codes, bundles, threads)
    byte_sizes = np.ones(packed.shape[1], np.int64)
    np.maximum.at(byte_sizes, bundles[:, 0], bundles[:, 1] + sizes)
    is_category, is_high_cardinality = n_levels[source_columns] > 0, support.is_high_cardinality[source_columns]
    offsets = compute_offsets(byte_sizes)
    return BinnedData(
        codes, edges, n_bins, sizes, is_category, bundles, packed, offsets, source_columns, is_high_cardinality
    )


def _group_levels(
    X: np.ndarray, n_levels: np.ndarray, weights: np.ndarray, support: LevelSupport, max_bins: int
) -> dict[int, list[np.ndarray]]:
    """Return groups of at most `max_bins` ascending codes for each category whose levels do not all get a bin.

    The levels with the most support come first. Those that are in no group count as missing.
    """
    level_groups = {}
    for j in np.flatnonzero(n_levels).tolist():
        totals = support.by_level.get(j)
        if n_levels[j] <= max_bins and (totals is None or totals.all()):
            continue
        if totals is None:
            totals = np.bincount(get_level_codes(X[:, j], n_levels[j]), weights[: len(X)], n_levels[j] + 1)[:-1]
        # Rounding keeps the order of equal totals independent of how their fractions were summed.
        order = np.argsort(-totals.astype(np.float32), kind="stable")
        levels = order[: min(np.count_nonzero(totals), MAX_LEVEL_GROUPS * max_bins)]
        level_groups[j] = [np.sort(levels[start : start + max_bins]) for start in range(0, len(levels) or 1, max_bins)]
    return level_groups


def _assign_bins(column: np.ndarray, edges: np.ndarray, is_category: bool) -> np.ndarray:
    indices = np.searchsorted(edges, column)  # NaN sorts last
    return np.where(np.append(edges, np.nan)[indices] == column, indices, len(edges)) if is_category else indices
