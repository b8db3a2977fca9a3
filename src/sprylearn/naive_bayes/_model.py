"""Base class of the naive Bayes classifiers, which accumulate sufficient statistics batch by batch."""

from typing import Any, Self

import numpy as np

from sprylearn._base.estimator.model import fitting, updating
from sprylearn._base.estimator.score_model import SCORES, ScoringClassifier
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.targets import declare_classes, read_priors


class BaseNaiveBayes(ScoringClassifier):
    """Subclasses implement `_update_statistics` and `_build_scorer`."""

    class_count_: np.ndarray

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate the class-conditional distributions. Missing values are ignored.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples. `MultinomialNB` and `BernoulliNB` also accept a sparse matrix.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._add_batch(X, y, sample_weight)

    @updating
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of samples. The result is that of one `fit` on all samples so far.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples. `MultinomialNB` and `BernoulliNB` also accept a sparse matrix.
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
        declare_classes(self, classes)
        return self._add_batch(X, y, sample_weight)

    def _add_batch(self, X: Any, y: Any, sample_weight: Any) -> Self:
        sample = self._read_sample(X, y, sample_weight)
        self.class_count_ = sample.totals + vars(self).get("class_count_", 0)
        self._update_statistics(sample)
        return self

    def _update_statistics(self, sample: AnySample) -> None:
        raise NotImplementedError

    def _resolve_priors(self, priors: Any) -> np.ndarray:
        if priors is None:
            return self.class_count_ / self.class_count_.sum()
        probabilities = read_priors(priors, len(self.classes_), "priors")
        if not np.isclose(probabilities.sum(), 1):
            raise ValueError(f"priors must sum to 1; got {priors!r}, which sums to {probabilities.sum():g}.")
        return probabilities

    def _check_classes(self, check: StateCheck) -> tuple[int, int]:
        k, d = super()._check_classes(check)
        check.array("class_count_", (k,), low=0)
        return k, d

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """Compute the joint log-likelihood, log P(x, class).

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        joint_log_likelihood : ndarray of shape (n_samples, n_classes)
            One column for each class, in the order of `classes_`.
        """
        return self._answer(X, SCORES)
