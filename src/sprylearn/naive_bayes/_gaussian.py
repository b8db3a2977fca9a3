"""`GaussianNB`."""

from typing import Any

import numpy as np

from sprylearn._base.estimator.score_model import compute_log_proportions
from sprylearn._base.stats.moments import Moments, accumulate
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._kernels.linear import decision_scores
from sprylearn.naive_bayes._likelihoods import (
    add_normal,
    count_weighted_rows,
    estimate_normal_parameters,
    update_ranges,
)
from sprylearn.naive_bayes._model import BaseNaiveBayes


class GaussianNB(BaseNaiveBayes):
    """Naive Bayes with a normal distribution for each class and feature. NaN values are marginalized out.

    Parameters
    ----------
    priors : array-like of shape (n_classes,), default=None
        Prior probabilities of the classes. None uses the weighted class frequencies.
    var_smoothing : float or "auto", default="auto"
        Fraction of the largest feature variance that is added to all variances. "auto" is scale-invariant: it adds 1e-9
        of each feature's own variance, and estimates a variance for a class in which a feature is constant.
    relative_smoothing : bool, default=False
        If True, a numeric `var_smoothing` is a fraction of each feature's own variance.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        Total sample weight of each class.
    class_prior_ : ndarray of shape (n_classes,)
        Prior probability of each class.
    theta_ : ndarray of shape (n_classes, n_features)
        Mean of each feature in each class.
    var_ : ndarray of shape (n_classes, n_features)
        Smoothed variance of each feature in each class.
    epsilon_ : ndarray of shape (n_features,)
        Amount added to the variances of every class.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.naive_bayes import GaussianNB
    >>> GaussianNB().fit([[0], [1], [5], [6]], [0, 0, 1, 1]).predict([[2], [4]])
    array([0, 1])
    """

    _rules = {
        "priors": rule.ARRAY_LIKE | rule.NONE,
        "var_smoothing": rule.one_of("auto") | rule.real(0),
        "relative_smoothing": rule.BOOLEAN,
        "n_jobs": rule.N_JOBS,
    }
    _private_state = {"_moments", "_ranges", "_row_count"}
    _scorer_sources = ("class_prior_", "theta_", "var_")
    _moments: dict[str, np.ndarray]

    def __init__(
        self,
        *,
        priors: Any = None,
        var_smoothing: float | str = "auto",
        relative_smoothing: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing
        self.relative_smoothing = relative_smoothing
        self.n_jobs = n_jobs

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        parameters["relative_smoothing"] = True

    def _update_statistics(self, sample: AnySample) -> None:
        self.class_prior_ = self._resolve_priors(self.priors)
        moments = accumulate(sample, "diagonal")
        if "_moments" in vars(self):
            moments = Moments(**self._moments).merge(moments)
        self._moments = moments._asdict()
        self._ranges = update_ranges(sample, moments, vars(self).get("_ranges"))
        self._row_count = vars(self).get("_row_count", 0) + count_weighted_rows(sample)
        self.theta_, self.var_, self.epsilon_ = estimate_normal_parameters(
            moments, self.var_smoothing, self._ranges, self._row_count, self.relative_smoothing
        )

    def _build_scorer(self) -> Any:
        scorer = decision_scores.Columns(
            self.n_features_in_, compute_log_proportions(np.asarray(self.class_prior_)), float32_output=True
        )
        add_normal(scorer, np.arange(self.n_features_in_, dtype=np.int64), self.theta_, self.var_)
        return scorer

    def _check_state(self, check: StateCheck) -> None:
        k, d = self._check_classes(check)
        Moments.checked(check, "_moments", k, d, diagonal=True)
        check.array("class_prior_", (k,), low=0)
        check.array("theta_", (k, d))
        check.array("var_", (k, d), low=0)
        check.array("epsilon_", (d,), low=0)
        if check.has("_row_count"):
            check.value("_row_count", rule.integer(0))
        if check.has("_ranges"):
            check.array("_ranges", (2, d), low=-np.inf, high=np.inf)
