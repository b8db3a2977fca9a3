"""The folds of a cross-validation, and the one loop over them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, get_tags
from sklearn.utils.parallel import Parallel, delayed

from sprylearn._base.validation.indexing import count_rows, take_rows
from sprylearn._base.validation.parameters import Rule, integer
from sprylearn._base.validation.unlabeled import unlabelled_rows
from sprylearn._base.validation.unseen_categories import expect_unseen_categories

DEFAULT_FOLD_COUNT = 5
CV = (
    integer(2)
    | Rule(lambda value: hasattr(value, "get_n_splits"), "a splitter")
    | Rule(lambda value: isinstance(value, Iterable) and not isinstance(value, str), "a list of (train, test) rows")
)


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray

    @classmethod
    def of(cls, train: Any, test: Any, n: int) -> Self:
        """From positions or masks among `n` rows."""
        if not (len(train) and len(test)):
            raise ValueError("cv gave a fold with no training rows, or no test rows.")
        return cls(np.arange(n)[np.asarray(train)], np.arange(n)[np.asarray(test)])

    def parts(self, estimator: Any, X: Any) -> tuple[Any, Any]:
        """The training and the test rows. A kernel or distance matrix keeps only the training columns."""
        train, test = take_rows(X, self.train), take_rows(X, self.test)
        if get_tags(estimator).input_tags.pairwise:
            return take_rows(train.T, self.train).T, take_rows(test.T, self.train).T
        return train, test

    def training_arguments(self, arguments: dict[str, Any], n: int) -> dict[str, Any]:
        """Arguments of `fit`, cut to the training rows if they have an item for each of the `n` rows."""
        return {
            name: take_rows(value, self.train) if np.ndim(value) and count_rows(value) == n else value
            for name, value in arguments.items()
        }


def read_groups(groups: Any, row_count: int) -> np.ndarray | None:
    """Return `groups` as a vector with one item for each row, or None."""
    if groups is None:
        return None
    values = np.asarray(groups)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise ValueError(f"groups must have one item for each row; got the shape {values.shape}.")
    check_consistent_length(range(row_count), values)
    if (is_missing := unlabelled_rows(values, minus_one=False)).any():
        raise ValueError(f"groups has a missing value, first in row {is_missing.argmax()}. Give every row a group.")
    return values


class BalancedGroupKFold(BaseCrossValidator):
    """Keep groups together, in O(n log n) time for any number of groups.

    The groups are sorted by their rarest class and then by size, and are assigned to the folds in turn. There are fewer
    than `n_splits` folds if there are fewer groups.
    """

    __metadata_request__split = {"groups": True}

    def __init__(self, n_splits: int, is_stratified: bool, seed: int = 0) -> None:
        self.n_splits = n_splits
        self.is_stratified = is_stratified
        self.seed = seed

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits if groups is None else min(self.n_splits, len(np.unique(groups)))

    def assign_folds(self, y: Any, groups: Any) -> np.ndarray:
        """Return the index of the fold that tests each row."""
        _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            raise ValueError(f"Cross-validation by groups needs at least 2 groups; got {len(sizes)}.")
        strata = np.zeros(len(sizes), np.int64)
        if self.is_stratified and np.ndim(y) == 1:
            _, codes, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
            np.maximum.at(strata, group_indices, np.argsort(np.argsort(-class_sizes, kind="stable"))[codes])
        order = np.lexsort((np.random.default_rng(self.seed).permutation(len(sizes)), -sizes, strata))
        return (np.argsort(order) % self.n_splits)[group_indices]

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        folds = self.assign_folds(y, groups)
        return ((np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(folds.max() + 1))


def _run_fold[Result](run: Callable[[Any], Result], task: Any) -> Result:
    with expect_unseen_categories():  # entered by the worker, since the training and test rows come from one table
        return run(task)


def run_folds[Result](run: Callable[[Any], Result], tasks: Iterable[Any], n_jobs: int | None) -> Iterator[Result]:
    """The results in order, from joblib's workers if `n_jobs` or its active backend asks for any."""
    if effective_n_jobs(n_jobs) == 1:
        return map(partial(_run_fold, run), tasks)
    return Parallel(n_jobs, return_as="generator")(delayed(_run_fold)(run, task) for task in tasks)
