"""`LinearDiscriminantAnalysis`."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from sprylearn._base.estimator.score_model import SCORES, compute_log_proportions
from sprylearn._base.stats.moments import Kind, Moments
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.standardization import MAX_FLOAT32_OFFSET
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn._kernels.linear import decision_scores
from sprylearn.discriminant_analysis._covariance import whiten, whiten_wide
from sprylearn.discriminant_analysis._model import BaseDiscriminantAnalysis

_MAX_CHEAP_COLUMNS = 64  # up to this many columns, the covariance is cheap for any number of rows


class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseDiscriminantAnalysis):
    """Linear discriminant analysis: a Gaussian classifier with a shared covariance, and Fisher's projection.

    Parameters
    ----------
    solver : {"svd", "lsqr", "eigen"}, default="svd"
        All run the same algorithm. As in scikit-learn, "svd" pools the class covariances by their weights and the
        others by their priors, and "eigen" does not center the output of `transform`.
    shrinkage : "auto" or float, default=None
        Shrinkage intensity towards a multiple of the identity, in [0, 1]. "auto" is the Ledoit-Wolf estimate for each
        class's correlation matrix. None regularizes only a covariance that is singular for lack of samples.
    priors : array-like of shape (n_classes,), default=None
        Prior probabilities of the classes. None uses the weighted class frequencies.
    n_components : int, default=None
        Number of output columns of `transform`. None is min(n_classes - 1, n_features).
    store_covariance : bool, default=False
        Whether to set `covariance_` with solver="svd". The other solvers always set it.
    tol : float, default=1e-4
        Minimum within-class standard deviation of a direction, for standardized features. A direction with less is
        dropped, unless it separates the classes.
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
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        Coefficients. With two classes, the one row gives the log-odds of the second class.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Intercepts.
    xbar_ : ndarray of shape (n_features,)
        Mean of `means_`, weighted by the priors.
    covariance_ : ndarray of shape (n_features, n_features)
        Within-class covariance, pooled by the priors.
    scalings_ : ndarray of shape (n_features, min(n_classes - 1, n_features))
        Discriminant directions, as columns.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Fraction of the between-class variance that each component explains.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.discriminant_analysis import LinearDiscriminantAnalysis
    >>> model = LinearDiscriminantAnalysis().fit([[0], [1], [5], [6]], [0, 0, 1, 1])
    >>> model.predict([[2], [4]])
    array([0, 1])
    """

    _rules = BaseDiscriminantAnalysis._rules | {
        "solver": rule.one_of("svd", "lsqr", "eigen"),
        "n_components": rule.integer(1) | rule.NONE,
    }

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: str | float | None = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        *,
        n_jobs: int | None = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.explained_variance_ratio_)

    @property
    def _stores_covariance(self) -> bool:
        return self.store_covariance or self.solver != "svd"

    def _choose_moment_kind(self, full_sample: AnySample | None) -> Kind:
        if self._needs_rows or (self.priors is not None and self._stores_covariance):
            return "full"
        wide = full_sample is not None and full_sample.width > max(full_sample.rows.n, _MAX_CHEAP_COLUMNS)
        if full_sample is not None and wide and not (self.shrinkage or self._stores_covariance):
            full_sample.check()  # diagonal moments would skip NaN
            return "diagonal"
        return "pooled"

    def _solve(self, sample: AnySample, moments: Moments, priors: np.ndarray) -> None:
        k, d = self.means_.shape
        max_components = min(k - 1, d)
        if (self.n_components or 0) > max_components:
            raise ValueError(
                f"n_components must be at most {max_components} for {k} classes and {d} features; got "
                f"{self.n_components}."
            )
        self.xbar_, mean_offsets = moments.center_means(priors[:, None])
        between = mean_offsets * np.sqrt(priors)[:, None]
        whitener = self._compute_whitening_matrix(sample, moments, priors, between)
        whitened_means = mean_offsets @ whitener
        coef, intercepts = (
            whitened_means @ whitener.T,
            compute_log_proportions(priors) - np.square(whitened_means).sum(axis=1) / 2,
        )
        if k == 2:
            coef, intercepts = np.diff(coef, axis=0), np.diff(intercepts)
        # A float32 intercept would round the log-odds of columns far from 0.
        dtype = sample.dtype if np.abs(coef @ self.xbar_).max() <= 10 * MAX_FLOAT32_OFFSET else np.dtype(float)
        self.coef_ = coef.astype(dtype)
        self.intercept_ = (intercepts - self.coef_ @ self.xbar_).astype(dtype)

        classes, singular_values, axes = np.linalg.svd(between @ whitener, full_matrices=False)
        rank = min(max_components, len(singular_values))
        # Choose each axis's sign so that the first class with a nonzero projection is negative.
        signs = -np.sign(classes[(np.abs(classes[:, :rank]) > 1e-6).argmax(axis=0), np.arange(rank)])
        self.scalings_, fractions = np.zeros((d, max_components), sample.dtype), np.zeros(max_components)
        self.scalings_[:, :rank] = whitener @ axes[:rank].T * signs
        fractions[:rank] = singular_values[:rank] ** 2 / (np.square(singular_values).sum() or 1)
        self.explained_variance_ratio_ = fractions[: self.n_components]

    def _compute_whitening_matrix(
        self, sample: AnySample, moments: Moments, priors: np.ndarray, between: np.ndarray
    ) -> np.ndarray:
        row_count = self._count_rows(moments).sum()
        if moments.scatter.ndim == 2:
            sample = sample.whole()
            root = (sample.X - moments.origin[sample.codes]) - moments.offset[sample.codes]
            root *= np.sqrt((1 if sample.weights is None else sample.weights[:, None]) / sample.weight)
            return whiten_wide(root, between, self.tol, row_count).matrix
        covariances = self._estimate_covariances(sample, moments)
        by_priors = by_weights = covariances[0]
        if len(covariances) > 1:
            by_priors = np.tensordot(priors, covariances, 1)
            by_weights = np.tensordot(moments.weights[:, 0] / moments.weights.sum(), covariances, 1)
        if self._stores_covariance:
            self.covariance_ = by_priors
        return whiten(by_weights if self.solver == "svd" else by_priors, between, self.tol, row_count).matrix

    def _check_state(self, check: StateCheck) -> None:
        k, d = self._check_classes(check)
        rows = len(check.array("coef_", (1 if k == 2 else k, d), FLOATS))
        check.array("intercept_", (rows,), FLOATS, -np.inf, np.inf)
        check.array("xbar_", (d,))
        max_components = check.array("scalings_", (d, min(k - 1, d)), FLOATS).shape[1]
        check.require(
            len(check.array("explained_variance_ratio_", (None,))) <= max_components, "there are too many components"
        )
        if check.has("covariance_"):
            check.array("covariance_", (d, d))

    def _scorer(self, many_rows: bool) -> Any:
        return decision_scores.Affine(self.coef_, self.intercept_, len(self.classes_) == 2, many_rows)

    def decision_function(self, X: Any) -> np.ndarray:
        """Evaluate the linear discriminant functions.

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
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def _build_projector(self, many_rows: bool) -> Any:
        origin = None if self.solver == "eigen" else self.xbar_
        return decision_scores.Affine(self.scalings_.T[: self._n_features_out], 0.0, False, many_rows, origin)

    def transform(self, X: Any) -> np.ndarray:
        """Project onto the directions that best separate the classes, scaled to unit within-class variance.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_components)
            Projected samples.
        """
        self._require_fitted()
        if not self._n_features_out:
            return self._read_rows(X)[:, :0]
        return self._answer(X, SCORES, self._build_projector)
