"""The driver of silhouettes: sum blocks of distances by cluster, for one labeling or several at once."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from sprylearn._base.distance.distance_matrix import PairwiseDistances
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix
from sprylearn._kernels.distance import silhouette_sums
from sprylearn._kernels.system.python_tasks import call_each

_BLOCK_SIDE, _PER_THREAD_SIDE, _MIN_SIDE = 1024, 600, 192
_BLOCK_CYCLES = 5e8
_SUMS_PER_ROW = 64
_MIN_SUM_COUNT = 1 << 22


def compute_silhouettes(X: Matrix, labelings: np.ndarray, space: MetricTransform, n_jobs: int | None) -> np.ndarray:
    """Return the silhouette of each row under each labeling. Labels are consecutive integers from 0."""
    n, counts = labelings.shape[1], labelings.max(axis=1) + 1
    for count in counts[(counts < 2) | (counts >= n)]:
        raise ValueError(f"labels has {count} distinct values, but the silhouette of {n} rows needs 2 to {n - 1}.")
    is_precomputed = space.name == "precomputed"
    order = np.arange(n) if is_precomputed else np.lexsort(labelings[::-1])
    offsets = np.cumsum(counts) - counts
    groups = (labelings[:, order] + offsets[:, None]).T  # by row and labeling: a column of the sums
    changes = np.flatnonzero((groups[1:] != groups[:-1]).any(axis=1)) + 1
    run_ends = np.append(changes, n)
    runs = np.repeat(np.arange(len(run_ends)), np.diff(run_ends, prepend=0)), run_ends, groups[run_ends - 1].copy()
    sizes = np.bincount(groups.ravel())

    # If the sums of all rows fit, each block serves its columns too. Otherwise the rows go in bands.
    band = max(max(_MIN_SUM_COUNT, _SUMS_PER_ROW * n) // len(sizes), 1)
    symmetric = band >= n and not is_precomputed and not callable(space.name)
    # Each dense block is one thread's task, and stays in its cache. Other blocks are split between threads.
    is_per_thread = (
        space.kernel is not None and isinstance(X, np.ndarray) and band >= min(n, 4 * _PER_THREAD_SIDE) > _MIN_SIDE
    )
    pairs = None if is_precomputed else PairwiseDistances(X[order], None, space, 1 if is_per_thread else n_jobs)
    cycles = 1 if pairs is None else pairs.work
    side = _choose_block_side(n, cycles, is_per_thread)
    out = np.empty(labelings.shape)

    def add_block(sums: np.ndarray, first: int, corner: tuple[int, int]) -> None:
        row_start, column_start = corner
        rows, columns = (
            slice(row_start, min(row_start + side, first + len(sums))),
            slice(column_start, min(column_start + side, n)),
        )
        buffer = free_buffers.pop()
        block = buffer[: (rows.stop - row_start) * (columns.stop - column_start)].reshape(rows.stop - row_start, -1)
        if pairs is None:
            block[:] = X[rows, columns]
        else:
            pairs.fill(block, rows, columns)
        threads = 1 if is_per_thread else thread_count(n_jobs, block.size)
        silhouette_sums.add_block(
            block, row_start, column_start, *runs, sums, first, symmetric and row_start != column_start, threads
        )
        free_buffers.append(buffer)

    threads = thread_count(n_jobs, n * side * cycles / 8) if is_per_thread else 1
    batch_size = threads * int(_BLOCK_CYCLES / (side * side * cycles) + 1) if is_per_thread else 1
    free_buffers = list(np.empty((threads, min(side, n) ** 2)))
    for first in range(0, n, band):
        end = min(first + band, n)
        sums = np.zeros((end - first, len(sizes)))
        for corners in _schedule_blocks(
            range(first, end, side), range(0, n, side), symmetric, is_per_thread, batch_size
        ):
            call_each(partial(add_block, sums, first), corners, threads)
        out[:, order[first:end]] = _compute_from_sums(sums, groups[first:end], sizes, offsets).T
    return out


def _choose_block_side(n: int, cycles: float, is_per_thread: bool) -> int:
    side = min(_PER_THREAD_SIDE, max(n // 8, _MIN_SIDE)) if is_per_thread else _BLOCK_SIDE
    return min(side, int(math.sqrt(_BLOCK_CYCLES / cycles)) + 1)


def _schedule_blocks(
    row_starts: range, column_starts: range, symmetric: bool, is_per_thread: bool, batch_size: int
) -> Iterator[list[tuple[int, int]]]:
    """Yield the corners of the blocks, in small batches within which no two blocks add to the same sums."""
    for round_index, column_start in enumerate(column_starts):
        if is_per_thread and symmetric:  # as in a round-robin tournament
            corners = [
                (row_start, other)
                for index, row_start in enumerate(row_starts)
                if row_start <= (other := column_starts[round_index - index])
            ]
        else:
            corners = [
                (row_start, column_start) for row_start in row_starts if row_start <= column_start or not symmetric
            ]
        yield from (corners[start : start + batch_size] for start in range(0, len(corners), batch_size))


def _compute_from_sums(sums: np.ndarray, groups: np.ndarray, sizes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    if not np.isfinite(sums).all():
        raise ValueError("The sums of distances are too large for float64, or undefined. Rescale X.")
    other_member_counts = sizes[groups] - 1
    within = np.take_along_axis(sums, groups, 1) / np.maximum(other_member_counts, 1)
    sums /= sizes
    np.put_along_axis(sums, groups, np.inf, 1)
    between = np.minimum.reduceat(sums, offsets, axis=1)
    scale = np.maximum(within, between)
    return np.divide(between - within, scale, out=np.zeros_like(scale), where=(scale > 0) & (other_member_counts > 0))
