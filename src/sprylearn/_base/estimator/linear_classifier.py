"""The base of classifiers whose scores are `X @ coef_.T + intercept_`."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.score_model import BEST, SCORES, ScoringModel, run_scorer
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import Matrix, as_matrix
from sprylearn._base.validation.matrix_view import as_dense
from sprylearn._kernels.linear import decision_scores


class LinearClassifierMixin(Classifier, ScoringModel):
    classes_: np.ndarray
    coef_: Matrix
    intercept_: Any

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory if most coefficients are 0.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._require_fitted()
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a dense array again.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._require_fitted()
        self.coef_ = as_dense(as_matrix(self.coef_, "coef_", self, accept_sparse=True))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the margin or log odds of each class.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes, only the score of the second.
        """
        scores = self._answer(X, SCORES)
        return scores.ravel() if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the highest score. A tie goes to the first.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        best = self._answer(X, BEST)
        return self.classes_[best]

    def _scorer(self, many_rows: bool) -> Any:
        return decision_scores.Affine(self.coef_, self.intercept_, True, many_rows)

    def _answer(self, X: Any, answer: int, scorer: Callable[[bool], Any] | None = None) -> np.ndarray:
        weights = vars(self).get("coef_")
        if type(weights) is np.ndarray or not sparse.issparse(weights):
            return super()._answer(X, answer, scorer)
        weights = as_matrix(weights, "coef_", self, accept_sparse=True)  # SciPy's product trusts the indices
        products = contiguous(as_dense(self._read_rows(X) @ weights.T))
        shift = decision_scores.Affine(np.eye(products.shape[1], dtype=products.dtype), self.intercept_, True, False)
        found = run_scorer(shift, products, answer, self.n_jobs)
        return self._compute_non_finite_output(products, answer) if found is None else found
