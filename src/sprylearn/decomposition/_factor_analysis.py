"""`FactorAnalysis`."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.estimator.model import fitting
from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats.em import run_em
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.array_layout import contiguous, narrowed
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn.decomposition._factor_em import FactorEMSteps, rotate_loadings
from sprylearn.decomposition._lanczos import LanczosSolver
from sprylearn.decomposition._model import Decomposition, Gaussian, flip_signs


class FactorAnalysis(Decomposition):
    """A few Gaussian factors, plus noise with a variance of its own in each column, by maximum likelihood.

    Parameters
    ----------
    n_components : int, default=None
        None is min(n_samples, n_features).
    tol : float, default=1e-2
        The fit stops when the log-likelihood of all rows gains less.
    copy : bool, default=True
        Ignored: `X` is never changed.
    max_iter : int, default=1000
    noise_variance_init : array of shape (n_features,), default=None
        None starts from each column's variance, so that units do not matter.
    svd_method : {"randomized", "lapack"}, default="randomized"
    iterated_power : int, default=3
        Both are ignored: every step is exact.
    rotation : {"varimax", "quartimax"}, default=None
    random_state : int or RandomState, default=0
        For the start of the iteration that finds a few factors of many columns.
    n_jobs : int, default=None
        The most threads to use. None means all cores.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The loadings.
    noise_variance_, mean_ : arrays of shape (n_features,)
    loglike_ : list of n_iter_ floats
    n_iter_, n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only if `X` had column names.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sprylearn.decomposition import FactorAnalysis
    >>> FactorAnalysis(2).fit_transform(load_wine().data).shape
    (178, 2)
    """

    _rules = {
        "n_components": rule.NONE | rule.integer(0),
        "tol": rule.real(0),
        "copy": rule.BOOLEAN,
        "max_iter": rule.integer(1),
        "noise_variance_init": rule.NONE | rule.ARRAY_LIKE,
        "svd_method": rule.one_of("randomized", "lapack"),
        "iterated_power": rule.integer(0),
        "rotation": rule.NONE | rule.one_of("varimax", "quartimax"),
        "random_state": rule.RANDOM_STATE,
        "n_jobs": rule.N_JOBS,
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        tol: float = 1e-2,
        copy: bool = True,
        max_iter: int = 1000,
        noise_variance_init: Any = None,
        svd_method: str = "randomized",
        iterated_power: int = 3,
        rotation: str | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.copy = copy
        self.max_iter = max_iter
        self.noise_variance_init = noise_variance_init
        self.svd_method = svd_method
        self.iterated_power = iterated_power
        self.rotation = rotation
        self.random_state = random_state
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the loadings and the noise variances.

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
        X, sample = self._read_sample(X, sample_weight)
        max_count = min(sample.rows.n, sample.width)
        count = max_count if self.n_components is None else min(int(self.n_components), max_count)
        with make_random_state(self.random_state) as rng, serial_blas():
            factors = FactorEMSteps(sample, count, LanczosSolver(rng, tolerance=1e-6))
            start = factors.start(self._read_noise(sample.width))
            run = run_em(start, factors.step, self.max_iter, lambda gain: bool(gain < self.tol))
            standardized, noise, improved = run.parameters
            loadings = flip_signs(standardized / np.sqrt(noise)) * np.sqrt(noise * factors.units)
            loadings = loadings if self.rotation is None else rotate_loadings(loadings, self.rotation)
        noise = (noise if run.converged else improved) * factors.units
        self.components_, self.noise_variance_ = narrowed([contiguous(loadings), noise], X.dtype)
        self.loglike_, self.n_iter_ = run.history, len(run.history)
        self._record_mean(factors.mean, X.dtype)
        if not run.converged:
            message = f"FactorAnalysis did not converge in max_iter={self.max_iter} iterations. Raise max_iter or tol."
            warn_caller(message, ConvergenceWarning)
        return self

    def _read_noise(self, d: int) -> np.ndarray | None:
        if self.noise_variance_init is None:
            return None
        noise = np.array(self.noise_variance_init, float)
        if noise.shape != (d,) or not 0 <= noise.min() <= noise.max() < np.inf:
            raise ValueError(f"noise_variance_init must hold a finite, non-negative number for each of {d} features.")
        return noise

    def _check_state(self, check: StateCheck) -> None:
        _, d = self._check_axes(check)
        check.array("noise_variance_", (d,), FLOATS, low=5e-324)
        check.value("loglike_", rule.instance_of(list, "a list"))
        check.value("n_iter_", rule.integer(1))

    def _get_derived_layout(self) -> tuple[Gaussian, np.ndarray]:
        """The Gaussian and the projection, kept while the attributes hold the same values."""
        key = self.components_.tobytes(), self.noise_variance_.tobytes()
        cached = self._layouts.get("derived")
        if cached is None or cached[0] != key:
            spreads = np.sqrt(self.noise_variance_, dtype=float)
            with serial_blas():
                left_vectors, singular_values, axes = np.linalg.svd(self.components_ / spreads, full_matrices=False)
                projection = (
                    (left_vectors * (singular_values / (1 + singular_values * singular_values))) @ axes / spreads
                )
            cached = self._layouts["derived"] = (
                key,
                (Gaussian(spreads, axes, 1 + singular_values * singular_values), projection),
            )
        return cached[1]

    def _build_gaussian(self) -> Gaussian:
        return self._get_derived_layout()[0]

    def _build_projection(self) -> np.ndarray:
        return self._get_derived_layout()[1]
