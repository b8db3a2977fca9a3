"""Base class of linear and quadratic discriminant analysis: class moments, priors and covariance estimates."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone

from sprylearn._base.estimator.model import fitting, updating
from sprylearn._base.estimator.score_model import ScoringClassifier
from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats.moments import Kind, Moments, accumulate
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn._base.validation.targets import declare_classes, read_priors
from sprylearn.discriminant_analysis._covariance import shrink_covariances, shrink_ledoit_wolf


def restrict_priors(priors: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """Return the priors with 0 for each class that has no rows, and so no distribution."""
    restricted = priors * (class_weights > 0)
    return restricted if restricted.any() else class_weights / class_weights.sum()


class BaseDiscriminantAnalysis(ScoringClassifier):
    """Subclasses implement `_choose_moment_kind` and `_solve`."""

    _rules = {
        "shrinkage": rule.one_of("auto") | rule.real(0, 1, "both") | rule.NONE,
        "priors": rule.ARRAY_LIKE | rule.NONE,
        "store_covariance": rule.BOOLEAN,
        "tol": rule.real(0),
        "covariance_estimator": rule.Rule(lambda value: hasattr(value, "fit"), "an estimator") | rule.NONE,
        "n_jobs": rule.N_JOBS,
    }
    _private_state = {"_moments"}
    _moments: dict[str, np.ndarray] | None
    shrinkage: str | float | None
    priors: Any
    covariance_estimator: Any

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate the class means and covariances.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        sample = self._read_sample(X, y, sample_weight)
        self._check_sizes(sample)
        kind = self._choose_moment_kind(sample)
        if kind == "diagonal":  # the rows are fewer than the columns, and so smaller than their moments
            sample = sample.whole()
        return self._fit_moments(sample, accumulate(sample, kind))

    @property
    def partial_fit(self) -> Any:
        """Add a batch of samples. The result is that of one `fit` on all samples so far.

        It is unavailable with `shrinkage="auto"` or a `covariance_estimator`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples.
        y : array-like of shape (n_samples,)
            Class labels.
        classes : array-like of shape (n_classes,), default=None
            All class labels. Required in the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self._needs_rows:
            raise AttributeError('partial_fit is not available with shrinkage="auto" or a covariance_estimator.')
        return self._partial_fit

    @updating
    def _partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        declare_classes(self, classes)
        sample, kind = self._read_sample(X, y, sample_weight), self._choose_moment_kind(None)
        if "_moments" not in vars(self):
            return self._fit_moments(sample, accumulate(sample, kind))
        if self._moments is None or len(self._moments["scatter"]) != (sample.groups if kind == "full" else 1):
            raise ValueError(
                "partial_fit cannot continue this fit, which stored no suitable moments: it had more features than "
                "samples, or other parameters. Use partial_fit for every batch."
            )
        return self._fit_moments(sample, Moments(**self._moments).merge(accumulate(sample, kind)))

    @property
    def _needs_rows(self) -> bool:
        return isinstance(self.shrinkage, str) or self.covariance_estimator is not None

    def _check_sizes(self, sample: AnySample) -> None:
        if sample.rows.n <= sample.groups:
            sample.check()
            raise ValueError(
                f"X must have more samples than y has classes ({sample.groups}); got {sample.rows.n} sample(s)."
            )

    def _choose_moment_kind(self, full_sample: AnySample | None) -> Kind:
        """Return the kind of moments to accumulate for the training set `full_sample`, or for batches if it is None."""
        raise NotImplementedError

    def _solve(self, sample: AnySample, moments: Moments, priors: np.ndarray) -> None:
        raise NotImplementedError

    def _fit_moments(self, sample: AnySample, moments: Moments) -> Self:
        weights = moments.weights[:, 0]
        priors = weights if self.priors is None else read_priors(self.priors, sample.groups)
        if self.priors is not None and abs(priors.sum() - 1) > 1e-5:
            warn_caller(f"priors sums to {priors.sum():g}, so it is rescaled to sum to 1.", UserWarning)
        self.priors_, self.means_ = priors / priors.sum(), moments.means
        self._moments = None if moments.scatter.ndim == 2 else moments._asdict()
        with serial_blas():
            self._solve(sample, moments, restrict_priors(self.priors_, weights))
        return self

    def _count_rows(self, moments: Moments) -> np.ndarray:
        """Return each class's weight, or infinity if the parameters choose the regularization of the covariances."""
        is_automatic = self.shrinkage is None and self.covariance_estimator is None
        return moments.weights[:, 0] if is_automatic else np.full(len(moments.weights), np.inf)

    def _estimate_covariances(self, sample: AnySample, moments: Moments) -> np.ndarray:
        if self.covariance_estimator is not None:
            return self._fit_covariance_estimators(sample.whole())
        if isinstance(self.shrinkage, str):
            return shrink_ledoit_wolf(sample, moments)
        return shrink_covariances(moments.covariances, self.shrinkage) if self.shrinkage else moments.covariances

    def _fit_covariance_estimators(self, sample: Sample) -> np.ndarray:
        if self.shrinkage:
            raise ValueError(f"covariance_estimator requires shrinkage=None; got shrinkage={self.shrinkage!r}.")
        if sample.weights is not None:
            raise ValueError("A covariance_estimator cannot take sample_weight. Use shrinkage instead.")
        fitted = [clone(self.covariance_estimator, safe=False) for _ in range(sample.groups)]
        for code, estimator in enumerate(fitted):
            estimator.fit(sample.X[sample.codes == code])
            if not hasattr(estimator, "covariance_"):
                raise ValueError(
                    f"covariance_estimator must set covariance_ in fit; {type(estimator).__name__} does not."
                )
        return np.array([np.atleast_2d(estimator.covariance_) for estimator in fitted], float)

    def _check_classes(self, check: StateCheck) -> tuple[int, int]:
        k, d = super()._check_classes(check)
        check.array("priors_", (k,), low=0)
        check.array("means_", (k, d), FLOATS)
        if check.take("_moments") is not None:
            Moments.checked(check, "_moments", k, d, diagonal=False)
        return k, d
