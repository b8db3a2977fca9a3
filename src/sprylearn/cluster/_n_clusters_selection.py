"""`choose_n_clusters`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sprylearn._base.distance.linkage_matrix import Hierarchy
from sprylearn._base.distance.lloyd import Problem
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.distance.silhouette import compute_silhouettes
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import SQUARABLE, read_matrix
from sprylearn._base.validation.scaling import choose_working_unit, rescale_to_unit
from sprylearn._base.validation.targets import encode_labels
from sprylearn._kernels.common.matrix_view import Metric
from sprylearn._kernels.kmeans import center_update
from sprylearn._kernels.linkage import linkage_matrix
from sprylearn.cluster._linkage_driver import METHODS, LinkageBuilder
from sprylearn.cluster._n_components_selection import MIXTURE, MixtureChoice, choose_mixture

_EUCLIDEAN = Metric("euclidean")
_RESTART_COUNT = 3
_MAX_ITER, _TOLERANCE = 100, 1e-4


@dataclass(frozen=True, repr=False)
class ClusterChoice:
    """The result of `choose_n_clusters`. It prints as a table of scores, followed by the selected number.

    Attributes
    ----------
    n_clusters : ndarray of shape (n_candidates,)
        The candidate numbers of clusters.
    silhouette : ndarray of shape (n_candidates,)
        The mean silhouette. Higher is better. It is NaN for one cluster.
    calinski_harabasz : ndarray of shape (n_candidates,)
        The variance ratio. Higher is better. It is NaN for one cluster.
    gap : ndarray of shape (n_candidates,)
        The gap statistic. Higher is better.
    gap_error : ndarray of shape (n_candidates,)
        The standard error of `gap`.
    labels : dict
        The array of labels for each number of clusters.
    best_by : dict
        The number of clusters that each criterion selects.
    best : int
        1 if the gap statistic, the only criterion defined for one cluster, selects it. Otherwise the number
        that most criteria select, or the silhouette's if all differ.
    agree : bool
        Whether all criteria select the same number.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sprylearn.cluster import choose_n_clusters
    >>> X, _ = make_blobs(200, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> choose_n_clusters(X, range(2, 6), random_state=0).best
    3
    """

    n_clusters: np.ndarray
    silhouette: np.ndarray
    calinski_harabasz: np.ndarray
    gap: np.ndarray
    gap_error: np.ndarray
    labels: dict[int, np.ndarray]

    @property
    def best_by(self) -> dict[str, int]:
        # The smallest k whose gap is within a standard error of the largest: the rule that looks only at
        # k + 1 stops too early when clusters come in groups.
        """The number of clusters that each criterion selects."""
        max_index = self.gap.argmax()
        indices = {
            "silhouette": np.nanargmax(self.silhouette),
            "calinski_harabasz": np.nanargmax(self.calinski_harabasz),
            "gap": np.argmax(self.gap >= self.gap[max_index] - self.gap_error[max_index]),
        }
        return {name: int(self.n_clusters[index]) for name, index in indices.items()}

    @property
    def best(self) -> int:
        """The selected number of clusters."""
        best_by = self.best_by
        return 1 if best_by["gap"] == 1 else Counter(best_by.values()).most_common(1)[0][0]

    @property
    def agree(self) -> bool:
        """Whether all criteria select the same number."""
        return len(set(self.best_by.values())) == 1

    def __repr__(self) -> str:
        best_by, lines = self.best_by, [f"{'k':>4}{'silhouette':>13}{'calinski_harabasz':>20}{'gap':>10}"]
        for index, k in enumerate(self.n_clusters):
            cells = [
                f"{getattr(self, name)[index]:{width}.{digits}f}{'*' if best_by[name] == k else ' '}".replace(
                    "nan", "  -"
                )
                for name, width, digits in (("silhouette", 12, 3), ("calinski_harabasz", 19, 1), ("gap", 9, 3))
            ]
            lines.append(f"{k:4}{''.join(cells)}".rstrip())
        preferences = ", ".join(f"{name} prefers {k}" for name, k in best_by.items())
        lines.append(
            f"All three criteria choose {self.best}." if self.agree else f"The criteria disagree: {preferences}."
        )
        return "\n".join(lines)


def choose_n_clusters(
    X: Any,
    n_clusters: Iterable[int] = range(2, 11),
    method: Any = "kmeans",
    *,
    n_references: int = 10,
    sample_size: int | None = None,
    random_state: Seed = None,
    verbose: int = 0,
    n_jobs: int | None = None,
) -> ClusterChoice | MixtureChoice:
    """Score several numbers of clusters by three criteria, or Gaussian mixtures by BIC and AIC.

    The criteria are the silhouette (Rousseeuw, 1987), Calinski and Harabasz's ratio of variances (1974) and
    the gap statistic (Tibshirani, Walther and Hastie, 2001). One hierarchy, or one sequence of seeds, serves
    every number of clusters, and so does one pass over the distances.

    Parameters
    ----------
    X : array or table of shape (n_samples, n_features)
        The rows to cluster.
    n_clusters : iterable of ints, default=range(2, 11)
        The candidates. Include 1 to let the gap statistic detect the absence of clusters.
    method : "kmeans", a method of `linkage`, "mixture" or a GaussianMixture, default="kmeans"
        A `GaussianMixture` is copied for each number, and needs neither references nor a sample.
    n_references : int, default=10
        The number of reference data sets of the gap statistic, uniform in the box of the principal axes.
    sample_size : int, default=None
        Compute the silhouette, which takes quadratic time, on this many random rows.
    random_state : int or RandomState, default=None
        The seed of the initializations, the reference data and the sample.
    verbose : int, default=0
        Show a progress bar.
    n_jobs : int, default=None
        The maximum number of threads. None uses all cores.

    Returns
    -------
    result : ClusterChoice or MixtureChoice
        The scores of the candidates and the selected number. Mixtures give a `MixtureChoice`.
    """
    rule.check_arguments(
        "choose_n_clusters",
        ("method", method, rule.one_of("kmeans", "mixture", *METHODS) | MIXTURE),
        ("n_references", n_references, rule.integer(2)),
        ("sample_size", sample_size, rule.integer(3) | rule.NONE),
        ("random_state", random_state, rule.RANDOM_STATE),
        ("verbose", verbose, rule.VERBOSE),
        ("n_jobs", n_jobs, rule.N_JOBS),
    )
    original_X, X = X, read_matrix(X, limit=SQUARABLE, n_jobs=n_jobs).astype(float, copy=False)
    X = rescale_to_unit(X, choose_working_unit(X))
    candidates = _validate_candidates(n_clusters, X)
    if method == "mixture" or not isinstance(method, str):
        return choose_mixture(original_X, candidates, method, random_state, verbose, n_jobs)
    with (
        make_random_state(random_state) as rng,
        progress_bar(verbose, "choose_n_clusters", 1 + n_references, " data sets") as progress,
    ):
        labelings, within = _fit_candidates(X, candidates, method, rng, _RESTART_COUNT, n_jobs)
        progress.update()
        centered = X - X[0]
        centered -= centered.mean(axis=0)
        spans = np.ptp(centered @ np.linalg.svd(centered, full_matrices=False)[2].T, axis=0)
        expected = []
        for _ in range(n_references):
            reference = rng.random_sample((len(X), len(spans))) * spans
            expected.append(np.log(_fit_candidates(reference, candidates, method, rng, 1, n_jobs)[1]))
            progress.update()
        rows = rng.permutation(len(X))[:sample_size] if sample_size else np.arange(len(X))

    has_several_clusters, silhouette = candidates > 1, np.full(len(candidates), np.nan)
    sampled = np.array([encode_labels(labels[rows])[1] for labels in labelings[has_several_clusters]])
    silhouette[has_several_clusters] = compute_silhouettes(
        X[rows], sampled, MetricTransform("euclidean", {}, X), n_jobs
    ).mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit scores infinity
        ratio = (np.square(centered).sum() - within) / within * (len(X) - candidates) / (candidates - 1)
        gap = np.mean(expected, axis=0) - np.log(within)
    error = np.std(expected, axis=0) * np.sqrt(1 + 1 / n_references)
    labels = dict(zip(candidates.tolist(), labelings, strict=True))
    return ClusterChoice(candidates, silhouette, np.where(has_several_clusters, ratio, np.nan), gap, error, labels)


def _validate_candidates(n_clusters: Iterable[int], X: np.ndarray) -> np.ndarray:
    candidates = sorted(set(n_clusters)) if isinstance(n_clusters, Iterable) else []
    max_clusters = min(int((linkage_matrix.find_first_duplicates(X) == np.arange(len(X))).sum()), len(X) - 1)
    if len(candidates) < 2 or not all(rule.integer(1, max_clusters).accepts(k) for k in candidates):
        raise ValueError(
            f"n_clusters must list at least two ints from 1 to {max_clusters}, since X has {len(X)} rows and needs a "
            f"distinct one for each cluster. Got {n_clusters!r}."
        )
    return np.array(candidates)


def _fit_candidates(
    X: np.ndarray,
    candidates: np.ndarray,
    method: str,
    rng: np.random.RandomState,
    restart_count: int,
    n_jobs: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the within-cluster sum of squares for each number of clusters."""
    problem = Problem(X, None, _EUCLIDEAN, n_jobs)
    if method == "kmeans":
        tolerance = _TOLERANCE * problem.mean_variance()
        seeds = [problem.sample_kmeans_plus_plus(int(candidates[-1]), rng) for _ in range(restart_count)]
        runs = ((problem.lloyd(start[:k], _MAX_ITER, tolerance) for start in seeds) for k in candidates)
        labelings = np.array([min(restarts, key=lambda run: run.inertia).labels for restarts in runs])
    else:
        hierarchy = Hierarchy(LinkageBuilder(method, n_jobs).build_from_points(X, MetricTransform("euclidean", {}, X)))
        labelings = np.array([hierarchy.cut(hierarchy.select_merges_by_count(k))[0] for k in candidates], np.int32)
    within = []
    for k, labels in zip(candidates, labelings, strict=True):
        centers = np.zeros((k, X.shape[1]))
        center_update.CenterUpdater(problem.rows, None, _EUCLIDEAN, centers, False, problem.threads).update(labels)
        within.append(problem.compute_inertia(centers, labels))
    return labelings, np.array(within)
