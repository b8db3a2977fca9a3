"""`MultinomialNB`, `BernoulliNB` and `CategoricalNB`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sprylearn._base.estimator.score_model import compute_log_proportions, run_scorer
from sprylearn._base.runtime.map_reduce import add_parts, merged_by, row_number
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import Matrix, stored_values
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.matrix_view import make_plain_rows
from sprylearn._base.validation.targets import read_priors
from sprylearn._kernels.linear import decision_scores
from sprylearn._kernels.moments import group_counts
from sprylearn.naive_bayes._likelihoods import MIN_ALPHA, compute_log_frequencies, compute_offsets, count_categories
from sprylearn.naive_bayes._model import BaseNaiveBayes

_SAFE_ALPHA = 1e-10


class _BaseDiscreteNB(BaseNaiveBayes):
    _rules = {
        "alpha": rule.real(0) | rule.ARRAY_LIKE,
        "force_alpha": rule.BOOLEAN,
        "fit_prior": rule.BOOLEAN,
        "class_prior": rule.ARRAY_LIKE | rule.NONE,
        "n_jobs": rule.N_JOBS,
    }
    _scorer_sources = ("class_log_prior_", "feature_log_prob_")

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def _update_statistics(self, sample: AnySample) -> None:
        k = sample.groups
        if self.class_prior is not None:
            self.class_log_prior_ = compute_log_proportions(read_priors(self.class_prior, k, "class_prior"))
        else:
            self.class_log_prior_ = compute_log_proportions(
                self._resolve_priors(None) if self.fit_prior else np.full(k, 1 / k)
            )
        self._update_counts(sample, self._resolve_alpha())

    def _update_counts(self, sample: AnySample, alpha: np.ndarray) -> None:
        raise NotImplementedError

    def _resolve_alpha(self) -> np.ndarray:
        alpha = np.asarray(self.alpha, float)
        if alpha.ndim and alpha.shape != (self.n_features_in_,):
            raise ValueError(
                f"alpha must be a scalar or have one value per feature ({self.n_features_in_}); got shape "
                f"{alpha.shape}."
            )
        if not 0 <= alpha.min() <= alpha.max() < math.inf:
            raise ValueError(f"alpha must be finite and non-negative; got {self.alpha!r}.")
        if alpha.min() < _SAFE_ALPHA and not self.force_alpha:
            warn_caller(
                f"force_alpha=False raises alpha={alpha.min():g} to {_SAFE_ALPHA:g}. Set force_alpha=True to use the "
                "smaller value.",
            )
        return np.maximum(alpha, MIN_ALPHA if self.force_alpha else _SAFE_ALPHA)

    def _check_classes(self, check: StateCheck) -> tuple[int, int]:
        k, d = super()._check_classes(check)
        check.array("class_log_prior_", (k,), low=-np.inf)
        return k, d


def _map_stored_values(X: Matrix, function: Any) -> Matrix:
    """Return `X` with `function` applied to its stored values."""
    values = function(stored_values(X)).astype(X.dtype)
    return values if isinstance(X, np.ndarray) else sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)


def _sum_columns(sample: Sample, owner: str, threshold: float = math.nan) -> np.ndarray:
    sums = np.zeros((sample.groups, sample.width))
    for rows, _, weights, codes, threads in sample.pieces(sample.rows.row_size + 10):
        if group_counts.add_sums(rows, weights, codes, threshold, sums, threads):
            raise ValueError(f"Negative values in data: {owner} requires X to hold non-negative counts.")
    return sums


@merged_by(add_parts)
def _accumulate_statistics(sample: Sample, threshold: float, owner: str) -> tuple[np.ndarray, Any]:
    """Return each class's column sums, and its weight of missing values, which is the scalar 0 if there are none."""
    missing: Any = 0
    if sample.check()[1] == math.inf:
        missing = _sum_columns(replace(sample, X=_map_stored_values(sample.X, np.isnan)), owner)
        sample = replace(sample, X=_map_stored_values(sample.X, np.nan_to_num))
    return _sum_columns(sample, owner, threshold), missing


class _BaseCountNB(_BaseDiscreteNB):
    """Scores are linear in the values."""

    _accepts_sparse = True
    feature_count_: np.ndarray
    feature_log_prob_: np.ndarray

    def _add_counts(self, sample: AnySample, threshold: float = math.nan) -> Any:
        """Return the weight of missing values."""
        previous = vars(self).get("feature_count_", 0)
        self.feature_count_, missing = _accumulate_statistics(sample, threshold, type(self).__name__)
        self.feature_count_ += previous
        return missing

    def _check_state(self, check: StateCheck) -> None:
        shape = self._check_classes(check)
        check.array("feature_count_", shape, low=0)
        check.array("feature_log_prob_", shape)


class MultinomialNB(_BaseCountNB):
    """Naive Bayes for dense or sparse counts, such as word counts. NaN is treated as 0.

    Parameters
    ----------
    alpha : float or array-like of shape (n_features,), default=1.0
        Additive (Laplace or Lidstone) smoothing parameter.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to 1e-10.
    fit_prior : bool, default=True
        Whether to estimate the class priors. If False, they are uniform.
    class_prior : array-like of shape (n_classes,), default=None
        Prior probabilities of the classes, which override `fit_prior`.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        Total sample weight of each class.
    class_log_prior_ : ndarray of shape (n_classes,)
        Log prior probability of each class.
    feature_count_ : ndarray of shape (n_classes, n_features)
        Weighted sum of each feature in each class.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        Smoothed log-probability of each feature given the class.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.naive_bayes import MultinomialNB
    >>> MultinomialNB().fit([[3, 0], [2, 1], [0, 4], [1, 3]], [0, 0, 1, 1]).predict([[5, 1], [0, 2]])
    array([0, 1])
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _update_counts(self, sample: AnySample, alpha: np.ndarray) -> None:
        self._add_counts(sample)
        self.feature_log_prob_ = compute_log_frequencies(self.feature_count_, alpha)

    def _build_scorer(self) -> Any:
        return _build_linear_scorer(self.feature_log_prob_, self.class_log_prior_)

    def _compute_non_finite_output(self, X: Matrix, answer: int) -> np.ndarray:
        result = run_scorer(self._scorer(True), _map_stored_values(X, np.nan_to_num), answer, self.n_jobs)
        return super()._compute_non_finite_output(X, answer) if result is None else result


def _build_linear_scorer(coef: np.ndarray, intercepts: np.ndarray, threshold: float = math.nan) -> Any:
    return decision_scores.Affine(coef, intercepts, False, True, None, threshold)


class BernoulliNB(_BaseCountNB):
    """Naive Bayes for dense or sparse binary features. NaN values are marginalized out.

    Parameters
    ----------
    alpha : float or array-like of shape (n_features,), default=1.0
        Additive (Laplace or Lidstone) smoothing parameter.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to 1e-10.
    binarize : float or None, default=0.0
        Threshold above which a value counts as 1. With None, the values must lie in [0, 1].
    fit_prior : bool, default=True
        Whether to estimate the class priors. If False, they are uniform.
    class_prior : array-like of shape (n_classes,), default=None
        Prior probabilities of the classes, which override `fit_prior`.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        Total sample weight of each class.
    class_log_prior_ : ndarray of shape (n_classes,)
        Log prior probability of each class.
    feature_count_ : ndarray of shape (n_classes, n_features)
        Weighted number of ones of each feature in each class.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        Smoothed log-probability that each feature is 1, given the class.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.naive_bayes import BernoulliNB
    >>> BernoulliNB().fit([[1, 0], [1, 0], [0, 1], [1, 1]], [0, 0, 1, 1]).predict([[1, 0], [0, 1]])
    array([0, 1])
    """

    _rules = _BaseDiscreteNB._rules | {"binarize": rule.real(0) | rule.NONE}
    _private_state = {"_missing_count", "_log_no"}

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior, n_jobs=n_jobs
        )
        self.binarize = binarize

    @property
    def _threshold(self) -> float:
        return math.nan if self.binarize is None else self.binarize

    def _update_counts(self, sample: AnySample, alpha: np.ndarray) -> None:
        missing = self._add_counts(sample, self._threshold)
        if (previous := vars(self).get("_missing_count")) is not None:
            missing = missing + previous
        self._missing_count = missing if np.ndim(missing) else None
        present = self.class_count_[:, None] - missing
        zero_counts = present - self.feature_count_
        if self.binarize is None and (zero_counts < -1e-9 * self.class_count_[:, None]).any():
            raise ValueError("With binarize=None, BernoulliNB needs values from 0 to 1. Set binarize to a threshold.")
        log_total = np.log(np.maximum(present, 0) + 2 * alpha)
        self.feature_log_prob_ = np.log(self.feature_count_ + alpha) - log_total
        self._log_no = np.log(np.maximum(zero_counts, 0) + alpha) - log_total

    def _compute_linear_form(self) -> tuple[np.ndarray, np.ndarray]:
        shape = self._log_no.shape
        if np.shape(self.feature_log_prob_) != shape or np.shape(self.class_log_prior_) != shape[:1]:
            raise ValueError(f"feature_log_prob_ must have shape {shape}, and class_log_prior_ shape {shape[:1]}.")
        return self.feature_log_prob_ - self._log_no, self.class_log_prior_ + self._log_no.sum(axis=1)

    def _build_scorer(self) -> Any:
        return _build_linear_scorer(*self._compute_linear_form(), self._threshold)

    def _compute_non_finite_output(self, X: Matrix, answer: int) -> np.ndarray:
        """Append missing-value indicators, whose weights cancel the log P(x = 0) terms in the intercepts."""
        binarized = _map_stored_values(
            X, np.nan_to_num if self.binarize is None else lambda values: values > np.float64(self.binarize)
        )
        parts = [binarized, _map_stored_values(X, np.isnan)]
        marked = np.hstack(parts) if isinstance(X, np.ndarray) else sparse.hstack(parts, "csr")
        coef, intercepts = self._compute_linear_form()
        result = run_scorer(
            _build_linear_scorer(np.hstack([coef, -self._log_no]), intercepts), marked, answer, self.n_jobs
        )
        return super()._compute_non_finite_output(X, answer) if result is None else result

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        check.array("_log_no", self.feature_count_.shape)
        if check.has("_missing_count"):
            check.array("_missing_count", self.feature_count_.shape, low=0)


class CategoricalNB(_BaseDiscreteNB):
    """Naive Bayes for categories coded 0, 1, 2 and so on. NaN and codes beyond those of `fit` are marginalized out.

    Parameters
    ----------
    alpha : float, default=1.0
        Additive (Laplace or Lidstone) smoothing parameter.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to 1e-10.
    fit_prior : bool, default=True
        Whether to estimate the class priors. If False, they are uniform.
    class_prior : array-like of shape (n_classes,), default=None
        Prior probabilities of the classes, which override `fit_prior`.
    min_categories : int or array-like of shape (n_features,), default=None
        Minimum number of categories of each feature.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        Total sample weight of each class.
    class_log_prior_ : ndarray of shape (n_classes,)
        Log prior probability of each class.
    category_count_ : list of ndarray of shape (n_classes, n_categories)
        For each feature, the weighted count of each category in each class.
    feature_log_prob_ : list of ndarray of shape (n_classes, n_categories)
        For each feature, the smoothed log-probability of each category given the class.
    n_categories_ : ndarray of shape (n_features,)
        Number of categories of each feature.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.naive_bayes import CategoricalNB
    >>> CategoricalNB().fit([[0], [0], [1], [2]], [0, 0, 1, 1]).predict([[0], [2]])
    array([0, 1])
    """

    _rules = _BaseDiscreteNB._rules | {
        "alpha": rule.real(0),
        "min_categories": rule.integer(1) | rule.ARRAY_LIKE | rule.NONE,
    }

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        min_categories: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior, n_jobs=n_jobs
        )
        self.min_categories = min_categories

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.positive_only = True
        return tags

    def _resolve_min_categories(self) -> np.ndarray:
        min_sizes = np.asarray(0 if self.min_categories is None else self.min_categories)
        if min_sizes.dtype.kind not in "iu":
            raise ValueError(f"min_categories must contain integers; got dtype {min_sizes.dtype}.")
        if min_sizes.shape not in ((), (self.n_features_in_,)):
            raise ValueError(
                f"min_categories must be an integer or have one value per feature ({self.n_features_in_}); got shape "
                f"{min_sizes.shape}."
            )
        return min_sizes.astype(np.int64)

    def _update_counts(self, sample: AnySample, alpha: np.ndarray) -> None:
        counts = _build_count_tables(sample, self._resolve_min_categories())
        if "category_count_" in vars(self):
            counts = _add_tables(self.category_count_, counts)
        self.category_count_: list[np.ndarray] = counts
        self.n_categories_ = np.array([table.shape[1] for table in counts], np.int64)
        self.feature_log_prob_ = [compute_log_frequencies(column_counts, alpha) for column_counts in counts]

    def _build_scorer(self) -> Any:
        d, starts = self.n_features_in_, compute_offsets([table.shape[1] for table in self.feature_log_prob_])
        scorer = decision_scores.Columns(d, self.class_log_prior_, float32_output=False)
        scorer.add_categorical(np.arange(d, dtype=np.int64), starts, np.hstack(self.feature_log_prob_))
        return scorer

    def _compute_non_finite_output(self, X: Matrix, answer: int) -> np.ndarray:
        _get_category_sizes(X, None)
        return super()._compute_non_finite_output(X, answer)

    def _check_state(self, check: StateCheck) -> None:
        k, d = self._check_classes(check)
        sizes = check.array("n_categories_", (d,), (np.int64,), low=0)
        for name in ("category_count_", "feature_log_prob_"):
            tables = check.value(name, rule.instance_of(list, "a list"))
            check.require(len(tables) == d, f"{name} has the wrong length")
            for table, size in zip(tables, sizes, strict=True):
                check.numbers(table, name, (k, size))


def _add_tables(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    """Add each column's counts, of which either may have more categories."""
    sums = []
    for pair in zip(first, second, strict=True):
        smaller, larger = sorted(pair, key=np.size)
        sums.append(larger.copy())
        sums[-1][:, : smaller.shape[1]] += smaller
    return sums


@merged_by(_add_tables)
def _build_count_tables(sample: Sample, min_sizes: np.ndarray) -> list[np.ndarray]:
    sample.check()
    sizes = np.maximum(_get_category_sizes(sample.X, sample.weights), min_sizes)
    return np.split(count_categories(sample, sizes), compute_offsets(sizes)[1:-1], axis=1)


def _get_category_sizes(X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    highest = np.full(X.shape[1], -1.0)
    if (index := group_counts.update_max_codes(make_plain_rows(X), weights, highest)) >= 0:
        index = int(np.argmax(X < 0)) if (X < 0).any() else index
        cause = "Negative values" if X.flat[index] < 0 else "Values that are not category codes"
        row, column = divmod(index, X.shape[1])
        raise ValueError(
            f"{cause} in data: X has {X.flat[index]:g} in row {row_number(row)}, column "
            f"{column}. CategoricalNB requires codes from 0. Encode X, or use NaiveBayes, which takes any labels."
        )
    return highest.astype(np.int64) + 1
