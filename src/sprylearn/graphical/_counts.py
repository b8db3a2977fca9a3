"""Counts of a categorical table, and the probabilities and dependence that follow from them."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.threads import thread_count
from sprylearn._kernels.moments import categorical_tables

TOO_MANY_STATES = "Merge rare categories, drop columns that identify rows, or use fewer parents."
_CELLS_AT_A_TIME = 1 << 22


class ContingencyCounter:
    """A count leaves out the rows in which one of its variables is missing, which is coded as the number of states."""

    def __init__(self, columns: np.ndarray, states: np.ndarray, weights: np.ndarray | None, n_jobs: int | None) -> None:
        self.columns = columns.astype(np.uint8 if states.max() < 256 else np.int32, order="C")
        self.states, self.weights, self.n_jobs = states, weights, n_jobs
        self.has_missing = self.columns.max(axis=1) == states
        self.weight = float(columns.shape[1] if weights is None else weights.sum())

    def _encode_combinations(self, family: Sequence[int]) -> tuple[np.ndarray, int]:
        """Each row's combination of states, and their number, which also stands for a missing value."""
        size = math.prod(self.states[list(family)].tolist())
        cells = self.columns[family[0]].astype(np.int64)
        for j in family[1:]:
            cells *= self.states[j]
            cells += self.columns[j]
        for j in family:
            if self.has_missing[j]:
                cells[self.columns[j] == self.states[j]] = size
        return cells, size

    def table(self, family: Sequence[int]) -> np.ndarray:
        """The counts, with an axis for each variable."""
        cells, size = self._encode_combinations(family)
        return np.bincount(cells, self.weights, size + 1)[:size].astype(float).reshape(self.states[list(family)])

    def compute_gains(
        self, child: int, parents: Sequence[int], candidates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What each candidate would add to the log-likelihood as a further parent, and the weight of its rows."""
        cells, size = self._encode_combinations([*parents, child])
        sizes = (self.states[candidates] + 1.0) * (size + 1)
        require_memory(32 * sizes.max(), "Counting the combinations of so many states", TOO_MANY_STATES)
        batches = np.cumsum(sizes + len(cells) / 64) // _CELLS_AT_A_TIME
        results = [
            self._compute_batch_gains(cells, size, self.states[child], chosen)
            for chosen in np.split(candidates, np.flatnonzero(np.diff(batches)) + 1)
        ]
        gains, weights = np.concatenate(results, axis=1)
        return gains, weights

    def _compute_batch_gains(self, cells: np.ndarray, size: int, outcomes: int, chosen: np.ndarray) -> np.ndarray:
        starts = np.append(0, np.cumsum(self.states[chosen] + 1))
        threads = thread_count(self.n_jobs, 3 * len(cells) * len(chosen))
        counts = categorical_tables.count(self.columns, chosen, starts, cells, size + 1, self.weights, threads)
        counts[starts[1:] - 1] = 0
        counts = counts[:, :size].reshape(len(counts), -1, outcomes)
        without = np.add.reduceat(counts, starts[:-1])
        return np.array(
            [
                np.add.reduceat(_compute_log_likelihoods(counts), starts[:-1]) - _compute_log_likelihoods(without),
                without.sum(axis=(1, 2)),
            ]
        )


def _compute_log_likelihoods(counts: np.ndarray) -> np.ndarray:
    """For each matrix of counts, the log-likelihood if each row has a distribution of its own."""
    totals = counts.sum(axis=2)
    return xlogy(counts, counts).sum(axis=(1, 2)) - xlogy(totals, totals).sum(axis=1)


def normalize_counts(counts: np.ndarray, alpha: float) -> np.ndarray:
    """Along the last axis. Parents' states that were never seen get an even distribution."""
    counts = counts + alpha
    totals = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, totals, out=np.full(counts.shape, 1 / counts.shape[-1]), where=totals > 0)
