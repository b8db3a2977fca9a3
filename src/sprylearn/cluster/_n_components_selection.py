"""`choose_n_clusters` for Gaussian mixtures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

import sprylearn
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed
from sprylearn._base.stats.sample import Sample
from sprylearn._base.stats.variance_floor import measure_column_scales
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_matrix

# The family is loaded on use, since it builds on this one.
MIXTURE = rule.Rule(lambda value: isinstance(value, sprylearn.mixture.GaussianMixture), "a GaussianMixture")
_RESTART_COUNT = 3


@dataclass(frozen=True, repr=False)
class MixtureChoice:
    """The result of `choose_n_clusters` for Gaussian mixtures. It prints as a table of information criteria.

    Attributes
    ----------
    n_clusters : ndarray of shape (n_candidates,)
        The candidate numbers of clusters.
    bic : ndarray of shape (n_candidates,)
        Lower is better. It is NaN for a model with a collapsed component, which inflates the likelihood, unless
        all models have one.
    aic : ndarray of shape (n_candidates,)
        Lower is better. It is NaN where `bic` is.
    models : dict
        The fitted mixture for each number of components.
    labels : dict
        The array of labels for each number of components.
    best_by : dict
        The number of clusters that each criterion selects.
    best : int
        The number that BIC selects.
    agree : bool
        Whether all criteria select the same number.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sprylearn.cluster import choose_n_clusters
    >>> X, _ = make_blobs(200, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> choose_n_clusters(X, range(1, 6), "mixture", random_state=0).best
    3
    """

    n_clusters: np.ndarray
    bic: np.ndarray
    aic: np.ndarray
    models: dict[int, Any]
    labels: dict[int, np.ndarray]

    @property
    def best_by(self) -> dict[str, int]:
        """The number of clusters that each criterion selects."""
        return {name: int(self.n_clusters[np.nanargmin(getattr(self, name))]) for name in ("bic", "aic")}

    @property
    def best(self) -> int:
        """The selected number of clusters."""
        return self.best_by["bic"]

    @property
    def agree(self) -> bool:
        """Whether all criteria select the same number."""
        return self.best == self.best_by["aic"]

    def __repr__(self) -> str:
        lines = [f"{'k':>4}{'bic':>14}{'aic':>14}"]
        for k, *scores in zip(self.n_clusters, self.bic, self.aic, strict=True):
            marks = ("*" if k == best else " " for best in self.best_by.values())
            cells = "".join(f"{score:13.1f}{mark}" for score, mark in zip(scores, marks, strict=True))
            lines.append(f"{k:4}{'collapsed':>14}" if np.isnan(scores[0]) else f"{k:4}{cells}".rstrip())
        return "\n".join([*lines, f"BIC chooses {self.best}."])


def choose_mixture(
    X: Any, candidates: np.ndarray, method: Any, random_state: Seed, verbose: int, n_jobs: int | None
) -> MixtureChoice:
    template = sprylearn.mixture.GaussianMixture(n_init=_RESTART_COUNT) if isinstance(method, str) else method
    overrides = {
        name: value for name, value in (("random_state", random_state), ("n_jobs", n_jobs)) if value is not None
    }
    models = {}
    with progress_bar(verbose, "choose_n_clusters", len(candidates), " mixtures") as progress:
        for k in candidates.tolist():
            models[k] = clone(template).set_params(n_components=k, **overrides).fit(X)
            progress.update()
    scales = measure_column_scales(Sample(read_matrix(X), n_jobs=n_jobs))
    floors = np.maximum(scales.compute_floor(template.reg_covar), 1e-14 * scales.local_variances)
    collapsed = np.array([_has_collapsed(model, floors) for model in models.values()])
    scores = np.array([(model.bic(X), model.aic(X)) for model in models.values()])
    scores[collapsed & ~collapsed.all()] = np.nan
    labels = {k: model.predict(X) for k, model in models.items()}
    return MixtureChoice(candidates, scores[:, 0], scores[:, 1], models, labels)


def _has_collapsed(model: Any, floors: np.ndarray) -> bool:
    """Return whether a component is at the variance floor in more directions than another.

    If all components are, the data itself is degenerate.
    """
    precision_factors = model.precisions_cholesky_.astype(float)
    if model.covariance_type == "tied":
        return False
    if model.covariance_type == "full":
        floor_ratios = np.linalg.svd(precision_factors * np.sqrt(floors)[:, None], compute_uv=False) ** 2
    else:
        floor_ratios = precision_factors.reshape(len(precision_factors), -1) ** 2 * (
            floors if precision_factors.ndim == 2 else floors.mean()
        )
    return bool(np.ptp((floor_ratios > 0.5).sum(axis=1)))
