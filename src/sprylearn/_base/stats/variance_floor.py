"""The scale of each column that variance floors are fractions of, robust to outliers and to distant clusters.

It comes from the gaps between neighboring distinct values. Their median ignores the few large gaps that an outlier or
the space between two clusters makes, and is the step of a discrete column.
"""

from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.runtime.map_reduce import merged_by, row_number
from sprylearn._base.stats.gaussians import DEFAULT_FLOOR, compute_column_units
from sprylearn._base.stats.moments import accumulate
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample

FLOOR_RULES = ("auto", "variance")
_FLOOR_FRACTION = 1e-6
_MAX_SAMPLED_ROWS = 1024


class ColumnScales(NamedTuple):
    variances: np.ndarray
    local_variances: np.ndarray  # positive, and about the variance for a normal column
    resolutions: np.ndarray  # the median gap, or 0 for a constant column

    def compute_floor(self, setting: Any) -> Any:
        """Return what to add to each variance under "auto", "variance" or a number."""
        if not isinstance(setting, str):
            return setting
        if setting == "variance":
            return DEFAULT_FLOOR * compute_column_units(self.variances)
        return _FLOOR_FRACTION * self.local_variances


@merged_by(lambda first, second: np.vstack([first, second]))
def _take_strided_rows(sample: Sample, stride: int) -> np.ndarray:
    return sample.X[-row_number(0) % stride :: stride].astype(float)


@merged_by(lambda first, second: np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])]))
def _compute_ranges(sample: Sample, columns: np.ndarray) -> np.ndarray:
    values = sample.X[:, columns]
    return np.array([values.min(axis=0), values.max(axis=0)], float)


def measure_column_scales(sample: AnySample) -> ColumnScales:
    """Measure the dense columns of a sample that has no rows of weight 0."""
    variances = accumulate(sample, "diagonal").covariances[0]
    values = _take_strided_rows(sample, -(-sample.rows.n // _MAX_SAMPLED_ROWS)).T.copy()
    values.sort()
    gaps = np.diff(values, append=values[:, -1:]) if values.size else np.zeros((len(values), 1))
    gaps[gaps <= 4 * np.finfo(float).eps * np.abs(values if values.size else 0)] = np.inf  # equal but for rounding
    gaps.sort()
    gap_counts = np.isfinite(gaps).sum(axis=1)
    resolutions = np.where(gap_counts > 0, gaps[np.arange(len(gaps)), (gap_counts - 1) // 2], 0)
    if len(unresolved := np.flatnonzero((gap_counts == 0) & (variances > 0))):
        resolutions[unresolved] = np.ptp(_compute_ranges(sample, unresolved), axis=0)
    return ColumnScales(
        variances, compute_column_units(np.square(resolutions * np.maximum(gap_counts / 3, 1))), resolutions
    )
