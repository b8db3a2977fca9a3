"""`PCA`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np

from sprylearn._base.estimator.model import fitting, updating
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.stats.moments import Factor, accumulate, factorise
from sprylearn._base.stats.partitioned_sample import AnySample, PartitionedSample
from sprylearn._base.stats.projection import project
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.array_layout import contiguous, narrowed
from sprylearn._base.validation.arrays import SQUARABLE, read_matrix
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn.decomposition._lanczos import LanczosSolver
from sprylearn.decomposition._model import Decomposition, Gaussian, flip_signs
from sprylearn.decomposition._pca_solvers import (
    MAX_FULL_SOLVE_WIDTH,
    Axes,
    ComponentRequest,
    compute_axes_from_factor,
    compute_principal_axes,
)
from sprylearn.decomposition._rank import count_components_by_evidence, count_components_for_variance
from sprylearn.decomposition._reductions import get_centered_block


class PCA(Decomposition):
    """Principal component analysis of tall, wide or sparse data.

    Parameters
    ----------
    n_components : int, float or "mle", default=None
        A count, a share of the variance to exceed, or Minka's choice. None is min(n_samples, n_features).
    copy : bool, default=True
        Ignored: `X` is never changed.
    whiten : bool, default=False
        Give the outputs of `transform` a variance of 1. An axis with no variance gives 0.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        All but "randomized" mean the quickest route that is accurate for the components asked for.
        "randomized" also lets an iterative route stop after `iterated_power` passes.
    tol : float, default=0.0
        An iterative route stops when each residual is this share of its eigenvalue. 0 means 1e-9, or 1e-5 for float32.
    iterated_power : int or "auto", default="auto"
    n_oversamples : int, default=10
        For "randomized": the passes after the first ("auto" is 5), and the vectors beyond `n_components` in each.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Ignored: the vectors are always orthonormal.
    random_state : int or RandomState, default=None
        For the start of an iterative route. None means a fixed seed.
    n_jobs : int, default=None
        The most threads to use. None means all cores.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features)
        Orthonormal rows, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays of shape (n_components_,)
    noise_variance_ : float
        The mean variance of the other min(n_samples, n_features) - n_components_ axes.
    mean_ : array of shape (n_features,)
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.decomposition import PCA
    >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_.round(2).tolist()
    [[0.6, 0.8]]
    """

    _rules = {
        "n_components": rule.NONE | rule.integer(0) | rule.real(0, 1, "neither") | rule.one_of("mle"),
        "copy": rule.BOOLEAN,
        "whiten": rule.BOOLEAN,
        "svd_solver": rule.one_of("auto", "full", "covariance_eigh", "arpack", "randomized"),
        "tol": rule.real(0),
        "iterated_power": rule.one_of("auto") | rule.integer(0),
        "n_oversamples": rule.integer(1),
        "power_iteration_normalizer": rule.one_of("auto", "QR", "LU", "none"),
        "random_state": rule.RANDOM_STATE,
        "n_jobs": rule.N_JOBS,
    }
    _private_state = {"_factor"}
    _accepts_sparse = True

    explained_variance_: np.ndarray
    _factor: dict[str, Any] | None

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the axes of `X`, an array, table or sparse matrix. Weights count as repeats, and `y` is ignored.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if isinstance(X, PartitionedSample):
            return self._fit_sample(X.read_by(self).weighed(), X.dtype)
        X, sample = self._read_sample(X, sample_weight)
        return self._fit_sample(sample, X.dtype)

    @fitting
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return the coordinates of each row."""
        X, sample = self._read_sample(X, sample_weight)
        found = self._fit_sample(sample, X.dtype)._project(X)
        return self._compute_non_finite_output(X, 0) if found is None else found

    def _fit_sample(self, sample: AnySample, dtype: Any) -> Self:
        n, d, weight = sample.rows.n, sample.width, sample.weight
        if rule.integer(min(n, d) + 1).accepts(self.n_components):
            raise ValueError(
                f"n_components={self.n_components} exceeds the smaller of the row and column counts, {min(n, d)}."
            )
        if self.n_components == "mle" and n < d:
            raise ValueError(
                f"n_components='mle' needs at least as many rows as columns; got {n} rows and {d} columns."
            )
        with self._wanted(n, weight, d, dtype) as request:
            moments, axes = compute_principal_axes(sample, request)
        root = axes.vectors * np.sqrt(axes.squares)[:, None] if d <= MAX_FULL_SOLVE_WIDTH else np.empty((0, d))
        factor = Factor(n, weight, moments.origin[0], moments.offset[0], contiguous(root))
        self._factor = factor._asdict() if d <= MAX_FULL_SOLVE_WIDTH else None
        return self._record(factor, axes, request, dtype)

    @updating
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Become the model of one `fit` on all rows so far. This keeps a matrix of up to n_features squared.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        before = vars(self).get("_factor")
        if before is None and self.__sklearn_is_fitted__():
            raise ValueError(
                f"partial_fit can continue from fit only for up to {MAX_FULL_SOLVE_WIDTH} columns, since it needs "
                "every axis. Call partial_fit for the first batch too."
            )
        X, sample = self._read_sample(X, sample_weight)
        factor, dtype = _compute_factor(sample), X.dtype
        if before is not None:
            factor, dtype = Factor(**before).merge(factor), np.promote_types(dtype, self.mean_.dtype)
        return self._fit_factor(factor, dtype)

    def _fit_factor(self, factor: Factor, dtype: Any) -> Self:
        """There are no more components than rows so far."""
        factor = factor._replace(root=contiguous(factor.root))
        with self._wanted(factor.rows, factor.weight, len(factor.origin), dtype) as request:
            axes = compute_axes_from_factor(factor.root, request, self.n_jobs)
        self._factor = factor._asdict()
        return self._record(factor, axes, request, dtype)

    @contextmanager
    def _wanted(self, n: int, weight: float, d: int, dtype: Any) -> Iterator[ComponentRequest]:
        asked, most = self.n_components, min(n, d)
        if asked is None:
            asked = most - (self.svd_solver == "arpack" and most > 1)
        with make_random_state(self.random_state or 0) as rng:
            lanczos = LanczosSolver(rng, self.tol or (1e-5 if dtype == np.float32 else 1e-9))
            if asked == "mle":
                yield ComponentRequest(
                    None, partial(count_components_by_evidence, n=max(weight, n)), lanczos, needs_full_accuracy=True
                )
            elif 0 < asked < 1:
                yield ComponentRequest(None, partial(count_components_for_variance, fraction=asked), lanczos)
            else:
                count = min(int(asked), most)
                if self.svd_solver == "randomized":
                    powers = 5 if self.iterated_power == "auto" else int(self.iterated_power)
                    lanczos = LanczosSolver(rng, lanczos.tolerance, count + self.n_oversamples, powers + 1)
                yield ComponentRequest(count, lambda _: count, lanczos)

    def _record(self, factor: Factor, axes: Axes, request: ComponentRequest, dtype: Any) -> Self:
        count, d = request.choose_count(axes.squares), len(factor.origin)
        squares, rest = axes.squares[:count], axes.squares[count:].sum() + axes.rest
        # Weights are repeats if they are heavy enough to be. Lighter ones only say how the rows compare.
        samples = max(factor.weight, factor.rows)
        freedom = factor.weight * (samples - 1) / samples or 1.0
        others = min(samples, d) - count
        spectrum = [squares / freedom, squares / (squares.sum() + rest or 1), np.sqrt(squares)]
        self.explained_variance_, self.explained_variance_ratio_, self.singular_values_ = narrowed(spectrum, dtype)
        self.components_ = contiguous(flip_signs(axes.vectors[:count]), dtype)
        self.noise_variance_ = float(rest / freedom / others) if others > 0 else 0.0
        self.n_components_, self.n_samples_ = count, factor.rows
        self._record_mean(factor.mean, dtype)
        return self

    def _check_state(self, check: StateCheck) -> None:
        count, d = self._check_axes(check)
        for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
            check.array(name, (count,), FLOATS, low=0)
        check.value("noise_variance_", rule.real(0))
        check.value("n_components_", rule.integer(count, count))
        check.value("n_samples_", rule.integer(1))
        if check.has("_factor"):
            self._factor = Factor.checked(check, "_factor", d)._asdict()

    def _build_projection(self) -> np.ndarray:
        if not self.whiten:
            return self.components_
        spreads = np.sqrt(self.explained_variance_)
        return self.components_ / np.where(spreads > 0, spreads, np.inf)[:, None]

    def _build_gaussian(self) -> Gaussian:
        """A direction with no variance gets a little more than rounding would give it, so that densities exist."""
        variances, d = self.explained_variance_.astype(float), self.n_features_in_
        least = (100 * float(np.finfo(self.components_.dtype).eps)) ** 2 * (variances.max(initial=0) or 1.0)
        noise = self.noise_variance_ or least
        relative = np.where(variances > 0, np.maximum(variances, self.noise_variance_), noise) / noise
        return Gaussian(np.full(d, noise**0.5), self.components_.astype(float, copy=False), relative)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Map coordinates along the components back to rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Coordinates, as `transform` returns them.

        Returns
        -------
        X_original : ndarray of shape (n_samples, n_features)
            The rows that have these coordinates.
        """
        self._require_fitted()
        count = len(self.components_)
        if not count:
            return np.tile(self.mean_, (len(X), 1))
        X = read_matrix(X, owner=self, limit=SQUARABLE, n_jobs=self.n_jobs)
        if X.shape[1] != count:
            raise ValueError(f"X has {X.shape[1]} columns, but the model has {count} components.")
        matrix = self.components_.T * np.sqrt(self.explained_variance_) if self.whiten else self.components_.T
        dtype, mean = np.promote_types(X.dtype, self.components_.dtype), self.mean_ + self._mean_rest
        if (rows := project(X, np.zeros(count), matrix, dtype, self.n_jobs, mean)) is None:
            raise ValueError(f"The rows with these coordinates are too large for {dtype}. Check the units of X.")
        return rows


def _compute_factor(sample: Sample) -> Factor:
    """Fewer rows than columns are their own root."""
    if sample.rows.n >= sample.width:
        return factorise(sample)
    sample.check()
    moments = accumulate(sample, "diagonal")
    root = get_centered_block(sample, moments.means[0], slice(None))
    return Factor(sample.rows.n, sample.weight, moments.origin[0], moments.offset[0], root)
