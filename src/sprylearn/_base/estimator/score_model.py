"""The bases of models that learn from sums over rows, and predict through one compiled `Scorer`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.layout_cache import cache_layout, get_current_layout
from sprylearn._base.estimator.model import Model
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.stats.partitioned_sample import AnySample, PartitionedSample
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation.arrays import SQUARABLE, Matrix, as_matrix, check_values, read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.matrix_view import make_plain_rows
from sprylearn._base.validation.tables import as_table
from sprylearn._base.validation.targets import (
    read_batch_labels,
)
from sprylearn._kernels.system import input_checks

SCORES, BEST, PROBABILITIES, LOG_PROBABILITIES = range(4)

_FEW_ROWS = 8


def run_scorer(scorer: Any, X: Matrix, answer: int, n_jobs: int | None) -> np.ndarray | None:
    """A scorer's answer for any number of rows in either order, or None if one has no finite score."""
    by_column = isinstance(X, np.ndarray) and not X.flags.c_contiguous
    rows, n = make_plain_rows(X.T if by_column else X), X.shape[0]
    row_work = (rows.n if by_column else rows.row_size) * scorer.work + 10 * scorer.k
    threads = thread_count(n_jobs, n * row_work)
    found = [
        scorer.answer_columns(rows, *part, answer, threads)
        if by_column
        else scorer.answer(rows.between(*part), answer, threads)
        for part in slices(n, row_work, threads)
    ]
    if any(piece is None for piece in found):
        return None
    return found[0] if len(found) == 1 else np.concatenate(found)


class ScoringModel(Model):
    """A subclass gives a scorer. Bad values show in its sums and scores, so input takes no pass of its own."""

    _largest_value = SQUARABLE
    _scores_columns = True  # its scorer has `answer_columns`
    _scorer_sources: tuple[str, ...] = ()  # the public fitted attributes that `_build_scorer` reads
    n_jobs: int | None

    def _build_scorer(self) -> Any:
        raise NotImplementedError

    def _scorer(self, many_rows: bool) -> Any:
        """The scorer, cached until an attribute changes. Linear models read their coefficients afresh instead."""
        scorer = get_current_layout(self._layouts, "scorer")
        return scorer or cache_layout(self, "scorer", self._build_scorer, self._scorer_sources)

    def _read_unchecked(self, X: Any, any_order: bool = False) -> tuple[Matrix, Callable[[], Any]]:
        """`X` as a matrix, and a call that refuses its bad values. A model that is not fitted records the columns."""
        table = None if input_checks.is_plain(X) else as_table(X)
        self._reorder_columns(table)
        X = as_matrix(table or X, "X", self, self._accepts_sparse, any_order)
        check = partial(self._check_values, X, table)
        if not self.__sklearn_is_fitted__():
            self._record_columns(X.shape[1], table)
            return X, check
        if X.shape[1] != self.n_features_in_:
            check()
        self._match_columns(X.shape[1], table)
        return X, check

    def _check_values(self, X: Matrix, table: Any) -> tuple[float, float]:
        return check_values(X, "X", self, self._largest_value, self.n_jobs, table, get_tags(self).input_tags.allow_nan)

    def _answer(self, X: Any, answer: int, scorer: Callable[[bool], Any] | None = None) -> np.ndarray:
        scorer = scorer or self._scorer
        if self._is_fast_path_input(X) and (found := scorer(len(X) > _FEW_ROWS).answer(X, answer, 1)) is not None:
            return found
        self._require_fitted()
        X, check = self._read_unchecked(X, self._scores_columns)
        many_rows = X.shape[0] > _FEW_ROWS and X.size > X.shape[1]
        found = run_scorer(scorer(many_rows), X, answer, self.n_jobs)
        if found is None:
            check()
            return self._compute_non_finite_output(as_matrix(X, "X", self, True), answer)
        return found

    def _compute_non_finite_output(self, X: Matrix, answer: int) -> np.ndarray:
        """Answer, or refuse, rows that passed the check of values but have no finite score."""
        raise ValueError(
            "The scores of X are not finite: a row is too far from the training data, or a fitted attribute was "
            "set to NaN. Check the units of X."
        )


class ScoringClassifier(Classifier, ScoringModel):
    """Scores are log-probabilities, up to a constant for each row."""

    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row. A tie goes to the first.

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

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._answer(X, PROBABILITIES)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log probability of each class.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Finite even where the probabilities underflow.
        """
        return self._answer(X, LOG_PROBABILITIES)

    def _read_sample(self, X: Any, y: Any, sample_weight: Any) -> AnySample:
        if isinstance(X, PartitionedSample):
            return X.read_by(self)
        X, check = self._read_unchecked(X)
        try:
            codes = read_batch_labels(self, y, X.shape[0])
        except ValueError:
            check()
            raise
        return Sample(X, read_weights(sample_weight, len(codes)), codes, len(self.classes_), None, self.n_jobs, check)

    def _check_classes(self, check: StateCheck) -> tuple[int, int]:
        """The numbers of classes and columns."""
        return check.labels(check.take("classes_")), check.columns()


def compute_log_proportions(shares: np.ndarray) -> np.ndarray:
    """The logarithms, with -inf for 0."""
    return np.log(shares, out=np.full(shares.shape, -np.inf), where=shares > 0)
