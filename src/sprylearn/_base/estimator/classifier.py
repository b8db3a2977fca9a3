"""The mixin of every classifier."""

from typing import Any

from sklearn.base import ClassifierMixin

from sprylearn._base.validation.label_pairs import sum_row_weights


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        accuracy : float
            The weighted fraction of the rows that are predicted correctly.
        """
        return sum_row_weights(y, self.predict(X), True, True, sample_weight)
