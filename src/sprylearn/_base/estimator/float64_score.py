"""The mixin of regressors that may predict in float32."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score


class Float64ScoreMixin(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, in float64 whatever the dtype of the predictions.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        score : float
            R², which is 1 for perfect predictions.
        """
        return float(r2_score(y, self.predict(X).astype(float, copy=False), sample_weight=sample_weight))
