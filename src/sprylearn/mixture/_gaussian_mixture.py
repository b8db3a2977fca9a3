"""`GaussianMixture`."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.estimator.model import fitting, updating
from sprylearn._base.estimator.score_model import BEST, PROBABILITIES, ScoringModel
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats import gaussians
from sprylearn._base.stats.em import EMResult, run_em
from sprylearn._base.stats.gaussians import Components, read_array_with_shape, read_spread
from sprylearn._base.stats.partitioned_sample import AnySample, PartitionedSample
from sprylearn._base.stats.sample import Sample, weighed
from sprylearn._base.stats.variance_floor import FLOOR_RULES, measure_column_scales
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.array_layout import contiguous, narrowed
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn.mixture._em_steps import EMSteps, Mixture


class GaussianMixture(DensityMixin, ScoringModel):
    """A mixture of Gaussians, fitted by expectation-maximization.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a variance for each column and component, or one for
        each component.
    tol : float, default=1e-3
        A run stops when the mean log-likelihood changes by less.
    reg_covar : float, "auto" or "variance", default="auto"
        Added to every variance. "auto" adds 1e-6 of a robust variance of each column, which outliers and distant
        clusters do not inflate. "variance" adds 1e-10 of each column's ordinary variance.
    max_iter : int, default=100
    n_init : int, default=1
        Runs from different starts, of which the likeliest is kept.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
        "auto" is "kmeans", on standardized columns if that gives a clearly likelier start.
    weights_init, means_init, precisions_init : arrays, default=None
        Parts of the start, shaped like the attributes. `init_params` gives the others.
    random_state : int or RandomState, default=None
        For the start, and for `sample`.
    warm_start : bool, default=False
        Continue from the previous fit.
    verbose : int, default=0
        Show a progress bar.
    verbose_interval : int, default=10
        Ignored: the progress bar sets its own refresh rate.
    n_jobs : int, default=None
        The most threads to use. None means all cores.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
    means_ : array of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : arrays
        Of shape (k, d, d) if full, (d, d) if tied, (k, d) if diag and (k,) if spherical.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood before the last step.
    lower_bounds_ : list of n_iter_ floats
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.mixture import GaussianMixture
    >>> model = GaussianMixture(2, random_state=0).fit([[0], [1], [2], [10], [11], [12]])
    >>> sorted(model.means_.ravel().round(1).tolist())
    [1.0, 11.0]
    """

    _scores_columns = False
    _rules = {
        "n_components": rule.integer(1, 2**31 - 2),
        "covariance_type": rule.one_of(*gaussians.KINDS),
        "tol": rule.real(0),
        "reg_covar": rule.one_of(*FLOOR_RULES) | rule.real(0),
        "max_iter": rule.integer(0),
        "n_init": rule.integer(1),
        "init_params": rule.one_of("auto", "kmeans", "k-means++", "random", "random_from_data"),
        "weights_init": rule.NONE | rule.ARRAY_LIKE,
        "means_init": rule.NONE | rule.ARRAY_LIKE,
        "precisions_init": rule.NONE | rule.ARRAY_LIKE,
        "random_state": rule.RANDOM_STATE,
        "warm_start": rule.BOOLEAN,
        "verbose": rule.VERBOSE,
        "verbose_interval": rule.integer(1),
        "n_jobs": rule.N_JOBS,
    }
    _private_state = {"_kind"}
    _scorer_sources = ("weights_", "means_", "precisions_cholesky_")

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        if parameters["warm_start"] and parameters["reg_covar"] == "auto":
            parameters["reg_covar"] = "variance"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the parameters by expectation-maximization.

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
        transaction = updating if self.warm_start else fitting
        return transaction(GaussianMixture._fit)(self, X, sample_weight)

    def _fit(self, X: Any, sample_weight: Any) -> Self:
        if isinstance(X, PartitionedSample):
            X = X.read_by(self).kept()
            return self._fit_sample(X.changed(_normalize_weights, X.gather(_get_max_weight, max)) if X.weighted else X)
        X = self._read_rows(X) if self.__sklearn_is_fitted__() else self._read_training(X)
        sample = Sample(X, read_weights(sample_weight, len(X)), n_jobs=self.n_jobs)
        return self._fit_sample(
            sample if sample.weights is None else _normalize_weights(sample, _get_max_weight(sample))
        )

    def _fit_sample(self, sample: AnySample) -> Self:
        kind, k, n = self.covariance_type, int(self.n_components), sample.rows.n
        if n < max(k, 2):
            raise ValueError(
                f"Expected n_samples >= n_components, and at least 2, but got n_components = {k}, n_samples = {n}."
            )
        gaussians.check_covariance_memory(kind, k, sample.width)
        scales = measure_column_scales(sample)
        steps = EMSteps(kind, k, scales, scales.compute_floor(self.reg_covar))
        with (
            make_random_state(self.random_state) as rng,
            progress_bar(self.verbose, "GaussianMixture", None, " iterations") as progress,
        ):
            run = partial(
                run_em,
                step=partial(steps.step, sample),
                max_iter=self.max_iter,
                has_converged=lambda gain: bool(abs(gain) < self.tol),
                progress=progress,
            )
            if "weights_" not in vars(self):
                runs = (run(self._initialize_mixture(steps, sample, rng)) for _ in range(self.n_init))
                best = max(runs, key=lambda result: result.history[-1:])
            elif (self._kind, len(self.weights_)) == (kind, k):
                best = run(self._get_mixture(), previous_log_likelihood=self.lower_bound_)
            else:
                raise ValueError("warm_start cannot change n_components or covariance_type. Set warm_start=False.")
        self._store_result(best, sample.dtype)
        return self

    def _initialize_mixture(self, steps: EMSteps, sample: AnySample, rng: np.random.RandomState) -> Mixture:
        kind, k, d = steps.kind, steps.k, len(steps.units)
        initial_values: dict[str, Any] = {}
        weights = None if self.weights_init is None else _read_mixing_weights(self.weights_init, k)
        if self.means_init is not None:
            initial_values["means"] = read_array_with_shape(self.means_init, (k, d), "means_init")
        if self.precisions_init is not None:
            cholesky_factors = read_spread(kind, self.precisions_init, k, d, "precisions_init")[1]
            initial_values["covariances"] = gaussians.squared(kind, cholesky_factors)
            initial_values["whiteners"] = read_spread(kind, initial_values["covariances"], k, d, "precisions_init")[1]
        if weights is not None and len(initial_values) == 3:
            return Mixture(weights, Components(kind, **initial_values))
        initial_mixture = steps.start(
            sample.drawn(k, rng) if isinstance(sample, PartitionedSample) else sample, self.init_params, rng
        )
        return Mixture(
            initial_mixture.weights if weights is None else weights,
            initial_mixture.components._replace(**initial_values),
        )

    def _store_result(self, best: EMResult[Mixture], dtype: Any) -> None:
        weights, (self._kind, means, covariances, whiteners, collapsed) = best.parameters
        arrays = narrowed([weights, means, covariances, whiteners, gaussians.squared(self._kind, whiteners)], dtype)
        self.weights_, self.means_, self.covariances_, self.precisions_cholesky_, self.precisions_ = arrays
        self.converged_, self.n_iter_, self.lower_bounds_ = best.converged, len(best.history), best.history
        self.lower_bound_ = best.history[-1] if best.history else -math.inf
        if not best.converged and self.max_iter:
            warn_caller(
                f"GaussianMixture did not converge in max_iter={self.max_iter} iterations. Raise max_iter or tol.",
                ConvergenceWarning,
            )
        if collapsed and self.reg_covar == 0:
            warn_caller(
                "A component has collapsed onto too few distinct rows, so its covariance was kept just above "
                "singular. Use fewer components, or leave reg_covar at its default.",
                ConvergenceWarning,
            )

    def _check_state(self, check: StateCheck) -> None:
        d, k = check.columns(), len(check.array("weights_", (None,), FLOATS, 0, 1))
        check.require(k > 0, "there are no components")
        check.array("means_", (k, d), FLOATS)
        shape = gaussians.covariance_shape(check.value("_kind", rule.one_of(*gaussians.KINDS)), k, d)
        for name in ("covariances_", "precisions_", "precisions_cholesky_"):
            check.array(name, shape, FLOATS)
        check.value("converged_", rule.BOOLEAN)
        check.value("n_iter_", rule.integer(0))
        check.value("lower_bound_", rule.real())
        check.value("lower_bounds_", rule.instance_of(list, "a list"))

    def _get_mixture(self) -> Mixture:
        """The fitted attributes, checked because users assign them."""
        kind, k, d = self._kind, len(self.weights_), self.n_features_in_
        shape = gaussians.covariance_shape(kind, k, d)
        whiteners = read_array_with_shape(self.precisions_cholesky_, shape, "precisions_cholesky_")
        if kind in ("tied", "full") and np.tril(whiteners, -1).any():  # such as NumPy's Cholesky factor
            flipped = np.linalg.cholesky(gaussians.squared(kind, whiteners)[..., ::-1, ::-1])
            whiteners = contiguous(flipped[..., ::-1, ::-1])
        means = read_array_with_shape(self.means_, (k, d), "means_")
        components = Components(kind, means, contiguous(self.covariances_, float), whiteners)
        return Mixture(read_array_with_shape(self.weights_, (k,), "weights_"), components)

    def _build_scorer(self) -> Any:
        weights, components = self._get_mixture()
        return components.kernel(weights)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return the most probable component of each row.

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
        labels : ndarray of shape (n_samples,)
            Component indices.
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable component of each row. A tie goes to the first.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Component indices.
        """
        return self._answer(X, BEST)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the posterior probability of each component.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components)
            Each row sums to 1.
        """
        return self._answer(X, PROBABILITIES)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the log density of the mixture at each row.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        log_densities : ndarray of shape (n_samples,)
            Natural logarithms.
        """
        return self._answer(X, gaussians.LOG_DENSITY)

    def _compute_log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The log-likelihood, and the weight of the rows."""
        self._require_fitted()
        X, check = self._read_unchecked(X)
        weights, densities = read_weights(sample_weight, len(X)), np.empty((len(X), 1))
        sample = Sample(X, weights, n_jobs=self.n_jobs, check=check)
        total = gaussians.fill(self._scorer(True), sample, gaussians.LOG_DENSITY, densities)
        return total if weights is None else float((weights * densities[:, 0]).sum()), sample.weight

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of the rows.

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
        log_likelihood : float
            Higher is better.
        """
        total, weight = self._compute_log_likelihood(X, sample_weight)
        return total / weight

    def _n_parameters(self) -> int:
        k, d = self.means_.shape
        return gaussians.count_covariances(self._kind, k, d) + k * d + k - 1

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        bic : float
            Lower is better.
        """
        total, weight = self._compute_log_likelihood(X, sample_weight)
        return self._n_parameters() * math.log(weight) - 2 * total

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Akaike information criterion.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        aic : float
            Lower is better.
        """
        return -2 * self._compute_log_likelihood(X, sample_weight)[0] + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw random rows from the mixture, ordered by component.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows.
        labels : ndarray of shape (n_samples,)
            The component of each row.
        """
        self._require_fitted()
        if not rule.integer(1).accepts(n_samples):
            raise ValueError(f"n_samples must be an int of at least 1; got {n_samples!r}.")
        weights, components = self._get_mixture()
        with make_random_state(self.random_state) as rng:
            labels = np.arange(len(weights)).repeat(rng.multinomial(n_samples, weights / weights.sum()))
            return components.draw(labels, rng).astype(self.means_.dtype, copy=False), labels


def _get_max_weight(sample: Sample) -> float:
    return float(np.max(np.asarray(sample.weights)))


def _normalize_weights(sample: Sample, max_weight: float) -> Sample:
    return weighed(replace(sample, weights=np.asarray(sample.weights) / max_weight))


def _read_mixing_weights(weights_init: Any, k: int) -> np.ndarray:
    weights = read_array_with_shape(weights_init, (k,), "weights_init")
    if weights.min() < 0 or weights.max() > 1:
        raise ValueError(
            f"weights_init must lie in [0, 1]; got values from {weights.min():.5g} to {weights.max():.5g}."
        )
    if abs(weights.sum() - 1) > 1e-6:
        raise ValueError(f"weights_init must sum to 1; got a sum of {weights.sum():.5g}.")
    return weights
