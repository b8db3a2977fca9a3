"""The driver of gradient boosting: one round of trees after another."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._kernels.boosting import grower, losses
from sprylearn.ensemble._binning import BinnedData
from sprylearn.tree._nodes import Trees


class BoostingSettings(NamedTuple):
    loss: str  # one of `losses.LOSSES`
    quantile: float  # of the residuals that a leaf predicts, or NaN for a Newton step
    learning_rate: float
    max_leaf_nodes: int  # 0 for any number
    max_depth: int
    min_samples_leaf: int
    penalties: np.ndarray  # the L2 regularization of each slot
    min_hessian: float
    feature_fraction: float
    monotonic_cst: np.ndarray | None
    groups: np.ndarray | None  # masks of the columns that may interact
    max_path_features: int
    max_step: float = math.inf  # the bound on the magnitude of a Newton step, before the learning rate


def concatenate_padded(*parts: np.ndarray) -> np.ndarray:
    """Vectors one after the other as floats, and then zeros up to a length that the kernels take."""
    return np.concatenate([*parts, np.zeros(-sum(map(len, parts)) % losses.PADDING)], dtype=float)


def compute_baseline(settings: BoostingSettings, targets: np.ndarray, weights: np.ndarray, n_slots: int) -> np.ndarray:
    """Return the constant raw prediction that minimizes the loss."""
    if settings.loss in ("binomial", "multinomial"):
        class_weights = np.bincount(targets.astype(np.intp), weights / weights.max(), max(n_slots, 2))
        logs = np.log(np.maximum(class_weights / class_weights.sum(), 1e-15))
        return logs[1:] - logs[0] if settings.loss == "binomial" else logs - logs.mean()
    if not math.isnan(settings.quantile):
        return np.array([grower.compute_weighted_quantile(targets, weights, settings.quantile)])
    origin = targets[weights.argmax()]
    mean = origin + np.average(targets - origin, weights=weights / weights.max())
    if settings.loss == "squared_error":
        return np.array([mean])
    if mean <= 0:
        raise ValueError(f"loss={settings.loss!r} needs a positive y among the training rows.")
    return np.log([mean])


class BoostingDriver:
    """Rows with `weights` are training rows, and those with `held_out_weights` are scored. All arrays are padded.

    `raw` has a row of predictions for each slot, which each round updates.
    """

    def __init__(
        self,
        binned: BinnedData,
        settings: BoostingSettings,
        raw: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        held_out_weights: np.ndarray | None,
        support: np.ndarray | None,
        residual_scale: float,
        n_jobs: int | None,
    ) -> None:
        n_samples, bins = raw.shape[1], int(binned.offsets[-1])
        self.raw, self._cycles_per_tree = raw, 20 * n_samples * (binned.packed.shape[1] // 4 + 2) + 400 * bins
        self._threads = thread_count(n_jobs, len(raw) * self._cycles_per_tree / 4)
        n_histograms = min(settings.max_leaf_nodes or 32, n_samples // settings.min_samples_leaf + 1) * min(
            len(raw), self._threads
        )
        require_memory(
            16 * (raw.size + n_histograms * bins), "The gradients and histograms", "Lower max_leaf_nodes or max_bins."
        )
        derivatives = np.empty((*raw.shape, 2))
        self._arguments = settings.loss, settings.quantile, raw, targets, weights, held_out_weights, derivatives
        self._source_columns, self._residual_scale = binned.source_columns, residual_scale
        settings = _expand_constraints(settings, binned.source_columns)
        self._grower = grower.TreeGrower(binned, settings, raw, derivatives, targets, weights, self._threads, support)
        self._weights = [part for part in (weights, held_out_weights) if part is not None and part.any()]
        self._total_weights = np.array([part.sum() for part in self._weights])
        self._min_losses = np.array([_compute_min_loss(settings.loss, targets, part) for part in self._weights])
        self._update_derivatives()

    def _update_derivatives(self) -> None:
        self._totals = losses.evaluate_loss(*self._arguments, self._threads, self._residual_scale)
        if not math.isfinite(self._totals[1:].max()):
            raise ValueError("The gradients have overflowed. Lower learning_rate, or rescale y or sample_weight.")

    def get_mean_losses(self) -> list[float]:
        """Return the mean loss on the training rows and, if there are any, on the held-out rows."""
        return ((self._totals[0, : len(self._weights)] - self._min_losses) / self._total_weights).tolist()

    def add_round(self, seed: int) -> None:
        for start, stop in slices(len(self.raw), self._cycles_per_tree, self._threads, self._threads):
            self._grower.grow(start, stop, self._totals[1:], seed)
        self._update_derivatives()

    def take_trees(self) -> Trees:
        """Return the trees grown since the last call."""
        trees = Trees(**self._grower.take_arrays())
        is_split = trees.right > 0
        trees.feature[is_split] = self._source_columns[trees.feature[is_split]]
        return trees


def _expand_constraints(settings: BoostingSettings, source_columns: np.ndarray) -> BoostingSettings:
    """Give each binned column the constraints of the column of X that it comes from."""
    is_unlimited = settings.max_path_features > source_columns.max()
    return settings._replace(
        monotonic_cst=None if settings.monotonic_cst is None else settings.monotonic_cst[source_columns],
        groups=None if settings.groups is None else settings.groups.take(source_columns, axis=1),
        max_path_features=len(source_columns) if is_unlimited else settings.max_path_features,
    )


def compute_residual_scale(
    settings: BoostingSettings, targets: np.ndarray, weights: np.ndarray, baseline: np.ndarray
) -> float:
    """Return the median nonzero distance of the targets from `baseline` under a quantile loss, and otherwise 0."""
    if math.isnan(settings.quantile):
        return 0.0
    distances = np.abs(targets - baseline[0])
    weights = weights * (distances > 0)
    return grower.compute_weighted_quantile(distances, weights, 0.5) if weights.any() else 0.0


def _compute_min_loss(loss: str, targets: np.ndarray, weights: np.ndarray) -> float:
    """What the kernel's loss would be for perfect predictions."""
    if loss == "poisson":
        return float((weights * (targets - xlogy(targets, targets))).sum())
    return float((weights + xlogy(weights, targets)).sum()) if loss == "gamma" else 0.0
