"""A brute-force searcher that filters rows on their leading principal components, and refines only the rest.

An orthogonal projection never increases a distance (Faloutsos, Ranganathan and Manolopoulos, "Fast subsequence
matching in time-series databases", 1994), so the results are exact for any axes. The axes only affect the speed.
"""

import numpy as np

from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.stats.projection import project
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.distance import brute_force

_SAMPLE_SIZE, _HELD_OUT_SIZE = 768, 64  # rows
_MIN_EXPLAINED_FRACTION = 0.75  # of the variance, below which too many rows would pass
MIN_ROWS, MIN_COLUMNS, MAX_COLUMNS = 4000, 96, 20_000


def get_sketch_width(d: int) -> int:
    return min(d // 64 * 8 + 8, 128)


def estimate_sketch_cycles(rows: Rows) -> float:
    """Return the estimated cycles to build the filter."""
    return (rows.n * rows.values.itemsize / 56 + 2 * _SAMPLE_SIZE) * rows.d * get_sketch_width(rows.d) + 1e7


def build_filtered_searcher(rows: Rows, metric: Metric, n_jobs: int | None) -> brute_force.BruteForceSearcher | None:
    """Return a Euclidean searcher for dense `rows`, or None if a few axes explain too little of their variance."""
    n, d, dtype = rows.n, rows.d, rows.values.dtype
    sample = rows.take(np.random.default_rng(0).choice(n, _SAMPLE_SIZE + _HELD_OUT_SIZE, replace=False))
    mean = sample.mean(axis=0).astype(dtype).astype(float)
    with serial_blas():
        axes = _find_leading_axes(sample - mean, get_sketch_width(d))
        if axes is None:
            return None
        # Gershgorin bounds how far the rounded axes can stretch a length, and Higham's d roundings a coordinate.
        stretch = float(np.abs(axes @ axes.T).sum(axis=1).max()) ** 0.5
    rounding = (d + 4) * float(np.finfo(dtype).eps) * len(axes) ** 0.5 * stretch
    sketches = project(rows.values, mean, axes, dtype, n_jobs)
    if sketches is None:
        return None
    threads = thread_count(n_jobs, 2 * sketches.size)
    return brute_force.BruteForceSearcher(rows, metric, threads, (Rows(sketches), mean, axes, stretch, rounding))


def _find_leading_axes(centered: np.ndarray, count: int) -> np.ndarray | None:
    """Return nearly orthonormal rows that are exact in float32, from two steps of subspace iteration."""
    largest = np.abs(centered).max()
    if not 1e-20 < largest < 1e30:  # the error of a sketch is then not all relative
        return None
    sample, held_out = np.split((centered / largest).astype(np.float32), [_SAMPLE_SIZE])
    axes = sample[:count].T
    for _ in range(2):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
        if np.square(held_out @ axes).sum() < _MIN_EXPLAINED_FRACTION * np.square(held_out).sum():
            return None
    return np.ascontiguousarray(axes.T, float)
