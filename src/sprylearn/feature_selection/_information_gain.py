"""`information_gain` and `InformationGainSelector`, after Praharsi, Miaou and Wee (2013)."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.feature_selection import SelectorMixin

from sprylearn._base.estimator.model import Model, fitting
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import as_mixed_table, read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.targets import read_labels
from sprylearn.feature_selection._gains import compute_column_gains


def information_gain(X: Any, y: Any, *, sample_weight: Any = None, categorical_features: Any = None) -> np.ndarray:
    """Compute the mutual information between each feature and the class, in bits.

    Numeric features are first discretized by Fayyad and Irani's MDL criterion, so noise scores 0. Each level of a
    categorical feature is a group, and so are the missing values of a feature. The gain of a feature with more than
    10 levels is adjusted for chance, so an identifier scores 0 too.

    Parameters
    ----------
    X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
        The features of each sample.
    y : array-like of shape (n_samples,)
        The class labels.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative sample weights. None means equal weights.
    categorical_features : list of names or indices, or boolean mask, default=None
        Numeric columns to treat as categorical. Text, boolean and categorical dtypes always are.

    Returns
    -------
    gains : ndarray of shape (n_features,)
        The information gains.
    """
    return InformationGainSelector(categorical_features=categorical_features).fit(X, y, sample_weight).scores_


class InformationGainSelector(SelectorMixin, Model):
    """Keep the columns whose `information_gain` is at least the mean gain plus `t` standard deviations.

    Parameters
    ----------
    t : float, default=0.0
        The number of standard deviations, which may be negative. The best feature is always selected.
    categorical_features : list of names or indices, or boolean mask, default=None
        Numeric columns to treat as categorical. Text, boolean and categorical dtypes always are.
    n_jobs : int, default=None
        The maximum number of threads. None means all cores.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        The information gain of each feature, in bits.
    threshold_ : float
        The minimum gain of a selected feature.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`. Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.feature_selection import InformationGainSelector
    >>> X = [[value, value % 2] for value in range(40)]
    >>> selector = InformationGainSelector().fit(X, [0] * 20 + [1] * 20)
    >>> selector.get_support().tolist()
    [True, False]
    """

    _rules = {
        "t": rule.real(closed="neither"),
        "categorical_features": rule.NONE | rule.ARRAY_LIKE,
        "n_jobs": rule.N_JOBS,
    }
    _accepts_sparse = True

    def __init__(self, t: float = 0.0, *, categorical_features: Any = None, n_jobs: int | None = None) -> None:
        self.t = t
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Compute the information gain of each feature, and the selection threshold.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None means equal weights.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        cells = self._read_training_cells(X, self.categorical_features, "F")
        codes = read_labels(y, cells.shape[0], self)[1]
        gains = self.scores_ = compute_column_gains(
            cells.tocsc() if sparse.issparse(cells) else cells,
            self._schema.n_levels,
            codes,
            read_weights(sample_weight, len(codes)),
            self.n_jobs,
        )
        standard_deviation = gains.std(ddof=1) if len(gains) > 1 else 0
        self.threshold_ = float(min(gains.mean() + self.t * standard_deviation, gains.max()))
        return self

    def _check_state(self, check: StateCheck) -> None:
        check.take("_schema")
        gains = check.array("scores_", (check.columns(),), low=0)
        check.value("threshold_", rule.real(high=gains.max(), closed="right"))

    def _get_support_mask(self) -> np.ndarray:
        self._require_fitted()
        return self.scores_ >= self.threshold_ - 1e-12 * self.scores_.max()

    def transform(self, X: Any) -> Any:
        """Reduce `X` to the selected features.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        X_selected : {ndarray, sparse matrix, DataFrame} of shape (n_samples, n_selected)
            An array or sparse matrix if all features were numeric, and otherwise the selected columns unchanged.
        """
        selected = np.flatnonzero(self._get_support_mask())
        if self._schema.is_all_numbers:
            return self._read_cells(X)[:, selected]
        table = as_mixed_table(X, owner=self)
        self._align_table(table)
        return table.select_columns(selected.tolist())
