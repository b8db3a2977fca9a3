"""`QuadraticDiscriminantAnalysis`."""

from functools import cached_property
from typing import Any

import numpy as np

from sprylearn._base.estimator.score_model import SCORES, compute_log_proportions
from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.stats.moments import Kind, Moments
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._kernels.linear import decision_scores
from sprylearn.discriminant_analysis._covariance import compute_class_whiteners, whiten
from sprylearn.discriminant_analysis._model import BaseDiscriminantAnalysis, restrict_priors


class QuadraticDiscriminantAnalysis(BaseDiscriminantAnalysis):
    """Quadratic discriminant analysis: a Gaussian classifier with a covariance for each class.

    Parameters
    ----------
    solver : {"svd", "eigen"}, default="svd"
        Ignored: both run the same algorithm.
    shrinkage : "auto" or float, default=None
        Shrinkage intensity towards a multiple of the identity, in [0, 1]. "auto" is the Ledoit-Wolf estimate for each
        class's correlation matrix. None regularizes only a covariance that is singular for lack of samples.
    priors : array-like of shape (n_classes,), default=None
        Prior probabilities of the classes. None uses the weighted class frequencies.
    reg_param : float, default=0.0
        Each covariance S becomes (1 - reg_param) * S + reg_param * I.
    store_covariance : bool, default=False
        Whether to set `covariance_`.
    tol : float, default=1e-4
        Minimum standard deviation of a class in any direction, relative to the pooled one. A direction in which no
        class varies is dropped, unless it separates the classes.
    covariance_estimator : estimator, default=None
        Estimates each class's covariance, through its `covariance_` attribute, in place of `shrinkage`.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    priors_ : ndarray of shape (n_classes,)
        Prior probability of each class.
    means_ : ndarray of shape (n_classes, n_features)
        Mean of each class.
    covariance_ : list of ndarray of shape (n_features, n_features)
        Covariance of each class. Defined only if `store_covariance` is True.
    rotations_ : list of ndarray of shape (n_features, n_features)
        Principal axes of each class, as columns.
    scalings_ : list of ndarray of shape (n_features,)
        Variances of each class along its principal axes.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.discriminant_analysis import QuadraticDiscriminantAnalysis
    >>> model = QuadraticDiscriminantAnalysis().fit([[-1], [0], [1], [-9], [0], [9]], [0, 0, 0, 1, 1, 1])
    >>> model.predict([[0.5], [-7], [7]])
    array([0, 1, 1])
    """

    _rules = BaseDiscriminantAnalysis._rules | {
        "solver": rule.one_of("svd", "eigen"),
        "reg_param": rule.real(0, 1, "both"),
    }
    _private_state = {"_whiteners", "_log_determinants", "_covariance"}
    _scorer_sources = ("means_", "priors_")

    def __init__(
        self,
        *,
        solver: str = "svd",
        shrinkage: str | float | None = None,
        priors: Any = None,
        reg_param: float = 0.0,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.reg_param = reg_param
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.n_jobs = n_jobs

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        super()._migrate_version_1(parameters, state)
        if "_constants" in state:  # the log prior minus half the log determinant, which is -inf for a prior of 0
            constants = state.pop("_constants")
            priors = restrict_priors(state["priors_"], state["_moments"]["weights"][:, 0])
            differences = np.subtract(
                compute_log_proportions(priors), constants, out=np.zeros(len(priors)), where=priors > 0
            )
            state["_log_determinants"] = 2 * differences

    def _choose_moment_kind(self, full_sample: AnySample | None) -> Kind:
        return "full"

    def _check_sizes(self, sample: AnySample) -> None:
        if sample.groups < 2:
            sample.check()
            raise ValueError(f"y must have at least 2 classes; got 1 class, {self.classes_.tolist()[0]!r}.")
        counts = sample.counts
        if counts.min() == 1:
            sample.check()
            raise ValueError(
                f"A covariance requires 2 samples, but class {self.classes_[counts.argmin()]} of y has 1 sample."
            )

    def _solve(self, sample: AnySample, moments: Moments, priors: np.ndarray) -> None:
        covariances = self._estimate_covariances(sample, moments)
        if self.reg_param:
            covariances = (1 - self.reg_param) * covariances + self.reg_param * np.eye(sample.width)
        fractions = moments.weights / moments.weights.sum()
        between = moments.center_means(fractions)[1] * np.sqrt(fractions)
        row_counts = self._count_rows(moments)
        common = whiten(np.tensordot(fractions[:, 0], covariances, 1), between, self.tol, row_counts.sum())
        self._whiteners, self._log_determinants = compute_class_whiteners(covariances, common, self.tol, row_counts)
        self._covariance = covariances
        if self.store_covariance:
            self.covariance_ = list(covariances)

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        self._require_fitted()
        with serial_blas():
            variances, axes = np.linalg.eigh(self._covariance)
        variances = np.maximum(variances, 0)
        variances.flags.writeable = axes.flags.writeable = False  # an edit would change no prediction
        return variances[:, ::-1], axes[..., ::-1]

    @property
    def scalings_(self) -> list[np.ndarray]:
        """Variances of each class along its principal axes."""
        return list(self._axes[0])

    @property
    def rotations_(self) -> list[np.ndarray]:
        """Principal axes of each class, as columns."""
        return list(self._axes[1])

    def _check_state(self, check: StateCheck) -> None:
        k, d = self._check_classes(check)
        check.require(self._moments is not None, "_moments is missing")
        check.array("_whiteners", (k, d, d))
        check.array("_covariance", (k, d, d))
        check.array("_log_determinants", (k,))
        if check.has("covariance_"):
            check.numbers(np.array(self.covariance_), "covariance_", (k, d, d))

    def _build_scorer(self) -> Any:
        assert self._moments is not None
        priors = restrict_priors(np.asarray(self.priors_, float), self._moments["weights"][:, 0])
        return decision_scores.Quadratic(
            self.means_, self._whiteners, compute_log_proportions(priors) - self._log_determinants / 2
        )

    def decision_function(self, X: Any) -> np.ndarray:
        """Evaluate the quadratic discriminant functions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The log-posterior of each class up to a constant or, for two classes, the log-odds of the second.
        """
        scores = self._answer(X, SCORES)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores
