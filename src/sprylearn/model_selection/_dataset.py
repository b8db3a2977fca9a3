"""The rows to learn from and to score: their labels, weights and folds."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import check_consistent_length

from sprylearn._base.estimator.cross_validation import Fold, read_groups
from sprylearn._base.estimator.routing import fit_with_metadata, get_final_step
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.indexing import count_rows, take_rows
from sprylearn._base.validation.label_pairs import read_true_labels
from sprylearn._base.validation.tables import as_table
from sprylearn._base.validation.targets import label_array
from sprylearn._base.validation.unlabeled import find_unlabelled_rows, unlabelled_rows
from sprylearn._base.validation.unseen_categories import expect_unseen_categories


class Rows(NamedTuple):
    X: Any
    y: np.ndarray | None
    weights: np.ndarray | None
    groups: np.ndarray | None
    minus_one: str  # what that label means, which a semi-supervised model would otherwise guess

    def fit(self, model: Any) -> Any:
        if learns_from_unlabelled(model):
            get_final_step(model).minus_one = self.minus_one
        return fit_with_metadata(model, self.X, self.y, self.weights, self.groups)


def learns_from_unlabelled(model: Any) -> bool:
    return getattr(get_final_step(model), "_learns_from_unlabelled", False)


def _is_minus_one_unlabelled(y: np.ndarray, unlabelled: int | None, models: Iterable[Any]) -> bool:
    """Follow `unlabelled`, or else the `minus_one` parameter of the semi-supervised models."""
    choices = {get_final_step(model).minus_one for model in models if learns_from_unlabelled(model)}
    if unlabelled == -1:
        choices.add("unlabelled")
    if choices >= {"class", "unlabelled"}:
        raise ValueError(
            "minus_one='class' conflicts with unlabelled=-1 or with minus_one='unlabelled'. All models are scored on "
            "the same rows, so give -1 one meaning."
        )
    if not choices:
        return False
    is_unlabelled = find_unlabelled_rows(y, next(iter(choices - {"auto"}), "auto"))
    return bool((is_unlabelled & ~unlabelled_rows(y, minus_one=False)).any())


class Dataset:
    """Unlabelled rows are never scored. They join the training rows of every fold, for models that can use them."""

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, unlabelled: int | None, models: Iterable[Any]
    ) -> None:
        if unlabelled not in (None, -1):
            raise ValueError(f"unlabelled must be None or -1. Got {unlabelled!r}.")
        if isinstance(y, str):
            raise ValueError(f"y must be the labels themselves. Take them out of the table, as in y = X.pop({y!r}).")
        name = getattr(y, "name", None)
        if (table := as_table(X)) and name in (table.names or ()) and type(X[name]) is type(y) and X[name].equals(y):
            raise ValueError(f"X still has the column {name!r}, which is y. Drop it, or every model will look perfect.")
        self.X, self.n = X.tocsr() if sparse.issparse(X) else X, count_rows(X)
        self.y = self._marked = None if y is None else label_array(y)
        self.weights, self.is_labelled = read_weights(sample_weight, self.n), np.ones(self.n, bool)
        self.groups, self._minus_one = read_groups(groups, self.n), "class"
        if self.y is None:
            return
        check_consistent_length(range(self.n), self.y)
        if self.y.shape[1:] == (1,):
            self.y = self._marked = self.y[:, 0]
        if self.y.ndim == 1:
            if _is_minus_one_unlabelled(self.y, unlabelled, models):
                self._minus_one = "unlabelled"
            self.is_labelled = ~unlabelled_rows(self.y, minus_one=self._minus_one == "unlabelled")
        if not self.is_labelled.any():
            raise ValueError("No row of y has a label.")
        if not self.is_labelled.all():  # any label can stand in for a mark, which is never scored or learned
            self.y = np.where(self.is_labelled, self.y, self.labels[:1])
        if self.y.dtype == object and not isinstance(self.y.flat[0], str):
            self.y = label_array(self.y.tolist())

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.y)[self.is_labelled]

    @property
    def usable_rows(self) -> np.ndarray:
        """The indices of the rows that have a label and a positive weight."""
        return np.flatnonzero(self.is_labelled if self.weights is None else self.is_labelled & (self.weights > 0))

    def folds(self, splitter: Any, groups: np.ndarray | None) -> list[Fold]:
        """Folds of the rows that have a label and a weight. A list of folds counts its rows among all."""
        rows, usable = self.usable_rows, np.zeros(self.n, bool)
        usable[rows] = True
        if not hasattr(splitter, "split"):
            given = (Fold.of(train, test, self.n) for train, test in splitter)
            folds = [Fold.of(train[usable[train]], test[usable[test]], self.n) for train, test in given]
        else:
            parts = (self.X, self.y, groups)
            splits = splitter.split(
                *(part if part is None or usable.all() else take_rows(part, rows) for part in parts)
            )
            folds = [Fold.of(rows[train], rows[test], self.n) for train, test in splits]
        if not folds:
            raise ValueError("cv gave no folds.")
        return folds

    def split(self, fold: Fold, model: Any, labels_only: bool = False) -> tuple[Rows, Rows]:
        """The rows that a model learns from, and those that it is scored on."""
        y = self.y
        if learns_from_unlabelled(model) and not labels_only:
            unlabelled = np.flatnonzero(~self.is_labelled)
            y, fold = self._marked, fold._replace(train=np.sort(np.append(fold.train, unlabelled)))
        train, test = (
            Rows(
                X,
                None if labels is None else labels[rows],
                None if self.weights is None else self.weights[rows],
                None if self.groups is None else self.groups[rows],
                self._minus_one,
            )
            for X, labels, rows in zip(fold.parts(model, self.X), (y, self.y), fold, strict=True)
        )
        return train, test

    def refit(self, model: Any, labels_only: bool = False) -> Any:
        rows = np.flatnonzero(self.is_labelled)
        if len(rows) == self.n:
            train = Rows(self.X, self.y, self.weights, self.groups, self._minus_one)
        else:
            train = self.split(Fold(rows, rows[:1]), model, labels_only)[0]
        with expect_unseen_categories():  # the model may run a cross-validation of its own
            return train.fit(clone(model))

    def describe_absent_classes(self, folds: list[Fold]) -> str:
        """A sentence on the classes that the training rows of some fold lack, or nothing."""
        if self.y is None or self.y.ndim != 1:
            return ""
        truth = read_true_labels(self.y)
        seen = np.array([np.bincount(truth.codes[fold.train], minlength=len(truth.classes)) > 0 for fold in folds])
        lacking = truth.classes[~seen.all(axis=0)].tolist()
        return f"The classes {lacking[:10]} are absent from the training rows of some folds." if lacking else ""
