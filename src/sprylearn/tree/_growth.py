"""The driver that ranks the columns and grows trees on them."""

import math
from typing import Any, NamedTuple

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.stats.level_support import LevelSupport
from sprylearn._base.validation.arrays import stored_values
from sprylearn._kernels.tree import tree_builder
from sprylearn._kernels.tree.ranks import RankedColumns
from sprylearn.tree._nodes import Trees

MAX_SAMPLES = 2**30
_SLICE_SECONDS = 0.2
_MIN_WEIGHT = 2.0**-300  # products of three weights cannot underflow


class GrowthSettings(NamedTuple):
    criterion: str
    max_features: int
    max_depth: int
    max_leaf_nodes: int  # 0 for any number
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction: float
    min_impurity_decrease: float
    monotonic_cst: np.ndarray | None
    shuffle_features: bool
    random_splits: bool


class Bootstrap(NamedTuple):
    n_draws: int = 0  # 0 disables the bootstrap
    cumulative_weights: np.ndarray | None = None
    balance: bool = False


def rank_columns(X: Any, n_levels: np.ndarray, n_jobs: int | None) -> RankedColumns:
    """`X` is a float matrix in any order, or a sparse one."""
    (n_samples, n_features), size = X.shape, stored_values(X).size
    if n_samples > MAX_SAMPLES:
        raise ValueError(
            f"X has {n_samples:,} rows, but a tree can be grown on at most {MAX_SAMPLES:,}. Take a sample."
        )
    require_memory(4 * size, f"Ranking {size:,} values", "Use fewer rows or columns.")
    columns = RankedColumns(X if isinstance(X, np.ndarray) else X.tocsc(), n_levels)
    threads = min(thread_count(n_jobs, 20 * size), n_features)
    for start, stop in slices(n_features, 50 * size / n_features, threads, threads):
        columns.rank_columns(start, stop, threads)
    return columns


def compute_scale(largest: float) -> float:
    """Return 1 for a moderate `largest`, since integer weights are fastest, and otherwise a power of two near it."""
    return 1.0 if largest == 0 or 2.0**-20 < largest < 2.0**20 else 2.0 ** (math.frexp(largest)[1] - 1)


class TrainingData:
    """Ranked columns and targets, on which any number of trees can be grown.

    `targets` has a column for each output, of floats or of int32 slots, which number the classes of all outputs.
    Levels without `support` become missing values in `columns`.
    """

    def __init__(
        self, columns: RankedColumns, targets: np.ndarray, n_slots: int, support: LevelSupport, n_jobs: int | None
    ) -> None:
        for j, level_support in support.by_level.items():
            if not level_support.all():
                columns.mask_levels(j, (level_support == 0).view(np.uint8))
        self._row_support, self._reliabilities = support.by_row, support.reliabilities
        self.columns, self.targets, self.n_slots, self.n_jobs = columns, targets, n_slots, n_jobs
        self.target_scale = compute_scale(np.abs(targets).max()) if targets.dtype.kind == "f" else 1.0
        self._scaled = targets if self.target_scale == 1 else targets / self.target_scale

    def grow(
        self,
        settings: GrowthSettings,
        weights: np.ndarray | None,
        seeds: Any,
        bootstrap: Bootstrap = Bootstrap(),  # noqa: B008
        progress: Any = None,
    ) -> Trees:
        """Grow one tree for each seed. With a bootstrap, `weights` is ignored."""
        n_samples = self.columns.n_samples
        power = 2 if settings.criterion == "squared_error" else 1  # the degree of the impurity in the targets
        weight_scale = 1.0
        if weights is None or bootstrap.n_draws:
            weights = np.ones(n_samples)
        elif (weight_scale := compute_scale(weights.max())) != 1 or weights.min() < _MIN_WEIGHT:
            weights = np.where(weights > 0, np.maximum(weights / weight_scale, _MIN_WEIGHT), 0)
        for _ in range(power):
            settings = settings._replace(min_impurity_decrease=settings.min_impurity_decrease / self.target_scale)

        depth = min(settings.max_depth, math.log2(n_samples + 1))
        threads = thread_count(self.n_jobs, len(seeds) * n_samples * (settings.max_features + 2) * depth * 3)
        if len(seeds) > 1 or settings.max_leaf_nodes or settings.max_depth == 1:
            threads = min(threads, len(seeds))
        require_memory(
            threads * n_samples * (250 + 16 * self.targets.shape[1]),
            f"Growing trees on {n_samples:,} rows",
            "Lower n_jobs.",
        )
        builder = tree_builder.TreeBuilder(
            self.columns,
            self._scaled,
            self.n_slots,
            weights,
            np.asarray(seeds, np.uint64),
            settings,
            threads,
            *bootstrap,
            support=self._row_support,
            reliabilities=self._reliabilities,
        )
        n_finished = 0
        while n_finished < len(seeds):
            n_finished_before, n_finished = n_finished, builder.advance(_SLICE_SECONDS)
            if progress is not None:
                progress.update(n_finished - n_finished_before)
        return _restore_scales(Trees(**builder.take_arrays()), weight_scale, self.target_scale, power)


def _restore_scales(trees: Trees, weight_scale: float, target_scale: float, power: int) -> Trees:
    if weight_scale != 1:
        if not math.isfinite(float(trees.weight.max()) * weight_scale):
            raise ValueError("The sum of sample_weight is too large for float64. Rescale it.")
        trees = trees._replace(weight=trees.weight * weight_scale)
    if target_scale != 1:
        trees = trees._replace(
            value_amounts=trees.value_amounts * target_scale, impurity=trees.impurity * target_scale**power
        )
    return trees
