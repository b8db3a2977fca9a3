"""What PCA and factor analysis share: a linear map of centred rows, and a Gaussian of low rank plus noise."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from sprylearn._base.estimator.score_model import SCORES, ScoringModel, run_scorer
from sprylearn._base.runtime.blas import map_row_blocks, serial_blas
from sprylearn._base.stats.projection import project
from sprylearn._base.stats.sample import Sample, weighed
from sprylearn._base.validation.arrays import Matrix, read_weights
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn._kernels.linear import decision_scores
from sprylearn.decomposition._reductions import compute_block_size

_FEW_ROWS = 8


class Gaussian(NamedTuple):
    """Once each column is divided by its `spread`, the variances are 1 except along some orthonormal axes."""

    spreads: np.ndarray
    axes: np.ndarray
    variances: np.ndarray

    def power(self, exponent: int) -> np.ndarray:
        """The covariance for 1, and the precision for -1."""
        count, d = self.axes.shape
        others = float(count < d)
        with serial_blas():
            matrix = (self.axes.T * (self.variances**exponent - others)) @ self.axes
        matrix.flat[:: d + 1] += others
        return matrix * self.spreads**exponent * self.spreads[:, None] ** exponent

    def log_density(self, deviations: np.ndarray) -> np.ndarray:
        """For deviations from the mean, which this overwrites."""
        deviations /= self.spreads
        along = deviations @ self.axes.T
        squares = np.einsum("ij,ij->i", along / self.variances, along)
        if len(self.axes) < len(self.spreads):
            across = np.einsum("ij,ij->i", deviations, deviations)
            explained = np.einsum("ij,ij->i", along, along)
            if (across - explained < 1e-4 * across).any():  # the difference would cancel
                deviations -= along @ self.axes
                across, explained = np.einsum("ij,ij->i", deviations, deviations), 0
            squares += across - explained
        volume = np.log(self.variances).sum() + 2 * np.log(self.spreads).sum()
        return -(squares + volume + len(self.spreads) * math.log(2 * math.pi)) / 2


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ScoringModel):
    """Fitted attributes are read afresh by each call, since users flip the signs of components in place."""

    _private_state = {"_mean_rest"}  # what `mean_` lost by being narrowed

    components_: np.ndarray
    mean_: np.ndarray
    _mean_rest: np.ndarray

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _build_projection(self) -> np.ndarray:
        """The matrix whose rows give the outputs of `transform`."""
        raise NotImplementedError

    def _build_gaussian(self) -> Gaussian:
        raise NotImplementedError

    def _read_sample(self, X: Any, sample_weight: Any) -> tuple[Matrix, Sample]:
        """All rows, and those with weight."""
        X, check = self._read_unchecked(X)
        return X, weighed(Sample(X, read_weights(sample_weight, X.shape[0]), n_jobs=self.n_jobs, check=check))

    def _record_mean(self, mean: np.ndarray, dtype: Any) -> None:
        self.mean_ = mean.astype(dtype)
        self._mean_rest = mean - self.mean_

    def _check_axes(self, check: StateCheck) -> tuple[int, int]:
        """The numbers of components and columns."""
        d = check.columns()
        check.array("mean_", (d,), FLOATS)
        check.array("_mean_rest", (d,))
        return len(check.array("components_", (None, d), FLOATS)), d

    def transform(self, X: Any) -> np.ndarray:
        """Project the rows onto the components.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The coordinates of each row.
        """
        return self._apply(self._project, X)

    def _apply(self, function: Callable[[Matrix], np.ndarray | None], X: Any) -> np.ndarray:
        """Bad values show in the result, for which `function` gives None."""
        if self._is_fast_path_input(X) and (found := function(X)) is not None:
            return found
        self._require_fitted()
        X, check = self._read_unchecked(X)
        if not len(self.components_):
            check()
        if (found := function(X)) is None:
            check()
            return self._compute_non_finite_output(X, SCORES)
        return found

    def _project(self, X: Matrix) -> np.ndarray | None:
        matrix, mean, n = self._build_projection(), self.mean_ + self._mean_rest, X.shape[0]
        dtype = np.promote_types(X.dtype, self.components_.dtype)
        if not len(matrix):
            return np.empty((n, 0), dtype)
        if isinstance(X, np.ndarray) and n > _FEW_ROWS:
            return project(X, mean, matrix, dtype, self.n_jobs)
        matrix = matrix.astype(dtype, copy=False)
        if isinstance(X, np.ndarray):
            return decision_scores.Affine(matrix, 0.0, False, False, mean).answer(X, SCORES, 1)
        scorer = decision_scores.Affine(matrix, -np.einsum("ij,j->i", matrix, mean), False, X.nnz > X.shape[1])
        return run_scorer(scorer, X, SCORES, self.n_jobs)

    def score_samples(self, X: Any) -> np.ndarray:
        """Compute the log-likelihood of each row under the model's Gaussian.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The logarithm of the density.
        """
        return self._apply(self._log_densities, X)

    def _log_densities(self, X: Matrix) -> np.ndarray | None:
        gaussian, mean = self._build_gaussian(), self.mean_ + self._mean_rest

        def densities(rows: slice) -> np.ndarray:
            with np.errstate(all="ignore"):
                return gaussian.log_density((X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()) - mean)

        work = len(mean) * (4 + len(gaussian.axes) / 8)
        found = np.concatenate(
            list(map_row_blocks(densities, X.shape[0], compute_block_size(len(mean), 32), work, self.n_jobs))
        )
        found = found.astype(np.promote_types(X.dtype, self.components_.dtype), copy=False)
        return found if np.isfinite(found).all() else None

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean log-likelihood of the rows.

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
        float
            The weighted mean of `score_samples`.
        """
        densities = self.score_samples(X).astype(float, copy=False)
        return float(np.average(densities, weights=read_weights(sample_weight, len(densities))))

    def get_covariance(self) -> np.ndarray:
        """Compute the covariance of the columns under the model.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The covariance matrix.
        """
        self._require_fitted()
        return self._build_gaussian().power(1).astype(self.components_.dtype, copy=False)

    def get_precision(self) -> np.ndarray:
        """Compute the inverse of the model's covariance.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The precision matrix.
        """
        self._require_fitted()
        return self._build_gaussian().power(-1).astype(self.components_.dtype, copy=False)


def flip_signs(vectors: np.ndarray) -> np.ndarray:
    """Each row's largest entry is made positive. Among those that are equal but for rounding, the first counts."""
    sizes = np.abs(vectors)
    largest = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-9)).argmax(axis=1)
    return np.multiply(
        vectors, np.copysign(1, vectors[np.arange(len(vectors)), largest])[:, None], out=sizes, order="C"
    )
