"""The driver of hidden Markov models: runs the recursions over each sequence, whatever the states emit."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._kernels.hmm import hmm_inference

LIKELIHOOD, POSTERIORS, COUNTS, PATH = range(4)


class Chain(NamedTuple):
    start: np.ndarray
    transitions: np.ndarray


class EmissionTable(NamedTuple):
    """Each state's probability of each step's observation, or its logarithm, in padded rows."""

    table: np.ndarray
    codes: np.ndarray | None = None  # each step's row, if not its own
    log_factor: float = 0  # of all that the rows have been divided by


# Gives the logarithms if told to.
type Emitter = Callable[[bool], EmissionTable]


def validate_lengths(lengths: Any, n: int) -> np.ndarray:
    """The start and the stop of each sequence that has any rows."""
    if lengths is None:
        return np.array([[0, n]], np.int64)
    length_array = np.asarray(lengths)
    if (
        length_array.ndim != 1
        or length_array.dtype.kind not in "iuf"
        or not ((length_array >= 0) & (length_array == np.floor(length_array))).all()
    ):
        raise ValueError(f"lengths must list the number of rows in each sequence. Got {lengths!r}.")
    if (total := length_array.sum(dtype=float)) != n:
        raise ValueError(f"lengths sum to {total:.0f}, but X has {n} rows.")
    sizes = length_array[length_array > 0].astype(np.int64)
    stops = sizes.cumsum()
    return np.stack([stops - sizes, stops], axis=1)


class Sequences:
    """Working memory for any number of passes."""

    def __init__(self, lengths: Any, n: int, k: int, n_jobs: int | None) -> None:
        self.spans, self.k, self.n_jobs = validate_lengths(lengths, n), k, n_jobs
        self.shape = n, hmm_inference.row_length(k)
        require_memory(24 * (n + k) * (self.shape[1] + 1), f"{n:,} steps of {k:,} states", "Pass fewer at a time.")
        self.lattice, self._scales = np.empty(self.shape), np.empty(n)

    def run_forward_backward(self, task: int, chain: Chain, emitter: Emitter) -> tuple[float, np.ndarray]:
        """The log-likelihood, and for COUNTS the expected transitions with the first states as a last row.

        Except for LIKELIHOOD, the posteriors are left in the `lattice`.
        """
        emitted = emitter(False)
        likelihoods, counts = self._run(task, chain, emitted, False, self.spans)
        total = float(likelihoods.sum()) + emitted.log_factor
        if total == total:
            return total, counts
        is_underflowed, emitted_logs = np.isnan(likelihoods), emitter(True)
        recomputed, recomputed_counts = self._run(task, chain, emitted_logs, True, self.spans[is_underflowed])
        if task != LIKELIHOOD:
            _check_possible(recomputed, self.spans[is_underflowed])
        total = float(likelihoods[~is_underflowed].sum() + recomputed.sum())
        if emitted.codes is None and not is_underflowed.all():  # the trusted sequences still lack their factors
            logs = emitted_logs.table[np.repeat(~is_underflowed, np.diff(self.spans)[:, 0]), : self.k]
            total += float(np.logaddexp.reduce(logs, axis=1).sum())
        return total, counts + recomputed_counts

    def run_viterbi(self, chain: Chain, emitter: Emitter) -> tuple[float, np.ndarray]:
        path = np.empty(self.shape[0], np.int64)
        likelihoods, _ = self._run(PATH, chain, emitter(True), True, self.spans, path)
        _check_possible(likelihoods, self.spans)
        return float(likelihoods.sum()), path

    def compute_path_log_probability(self, chain: Chain, emitter: Emitter, path: np.ndarray) -> float:
        """Of the observations together with a path."""
        table, codes, _ = emitter(True)
        steps, firsts = chain.transitions[np.roll(path, 1), path], self.spans[:, 0]
        steps[firsts] = chain.start[path[firsts]]
        with np.errstate(divide="ignore"):
            return float(np.log(steps).sum() + table[np.arange(len(path)) if codes is None else codes, path].sum())

    def _run(
        self, task: int, chain: Chain, emitted: EmissionTable, in_log_domain: bool, spans: np.ndarray, path: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        step_work = 60 + self.k**2 * (8 if in_log_domain and task != PATH else 0.5)
        n, results = self.shape[0], []
        # The sequence that crosses from one slice into the next runs alone, and so can look for Ctrl-C.
        crossing = np.searchsorted(spans[:, 1], [stop for _, stop in slices(n, step_work, 2)[:-1]]).tolist()
        cuts = sorted({0, len(spans), *crossing, *(min(index + 1, len(spans)) for index in crossing)})
        for first, last in pairwise(cuts):
            threads = thread_count(self.n_jobs, int(spans[last - 1, 1] - spans[first, 0]) * step_work)
            arrays = spans[first:last], self.lattice, self._scales, path
            results.append(
                hmm_inference.run(task, *chain, emitted.table, emitted.codes, in_log_domain, *arrays, threads)
            )
        likelihoods, counts = zip(*results, strict=True)
        return results[0] if len(results) == 1 else (np.concatenate(likelihoods), np.sum(counts, axis=0))


def _check_possible(likelihoods: np.ndarray, spans: np.ndarray) -> None:
    if likelihoods.min() == -np.inf:
        start, stop = spans[likelihoods.argmin()]
        raise ValueError(
            f"The sequence in rows {start} to {stop - 1} has probability 0 under the model, so it has no hidden "
            "states. Give its symbols and transitions some probability, for example with priors above 1."
        )
