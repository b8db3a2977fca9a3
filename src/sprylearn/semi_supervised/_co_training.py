"""`CoTrainingClassifier`."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from sprylearn._base.estimator.atomic_state import on_snapshot
from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.cross_validation import read_groups
from sprylearn._base.estimator.meta_estimator import (
    ESTIMATOR,
    FULL_SCHEMA,
    Wrapper,
    check_categories,
    learn_full_schema,
    takes_categories,
)
from sprylearn._base.estimator.model import fitting
from sprylearn._base.estimator.result_table import Summary
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import as_mixed_table
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.tables import Table
from sprylearn._base.validation.unseen_categories import expect_unseen_categories
from sprylearn.naive_bayes import GaussianNB
from sprylearn.semi_supervised import _pseudo_labeling as driver
from sprylearn.semi_supervised._labels import MINUS_ONE, read_partial_labels
from sprylearn.tree import DecisionTreeClassifier

_PAIR = rule.Rule(lambda value: isinstance(value, list | tuple) and len(value) == 2, "a pair of lists of columns")


def _has_predict_proba(model: CoTrainingClassifier) -> bool:
    return all(hasattr(learner, "predict_proba") for learner in vars(model).get("estimators_") or model._templates())


class CoTrainingClassifier(Classifier, Wrapper):
    """Two learners that label rows for each other.

    Without `views`, they are different learners on the same columns, after Goldman and Zhou (2000). One labels a
    region for the other where cross-validation shows it to be reliable, and the more reliable one predicts.
    With `views`, each sees its own columns and labels the rows that it is surest of, after Blum and Mitchell
    (1998). Their probabilities are then multiplied.

    Parameters
    ----------
    estimator : classifier, default=None
        A decision tree if None, or `GaussianNB` with `views`.
    partner : classifier, default=None
        `GaussianNB` if None, or a copy of `estimator` with `views`.
    views : pair of lists of columns, default=None
        Each learner's columns, as names, positions, a mask or a slice.
    max_iter : int, default=None
        The most rounds: 10 if None, or 30 with `views`.
    cv : int, default=10
        Without `views`, the folds that judge each learner. A small class lowers their number.
    pool_size : int, default=75
        With `views`, the unlabelled rows that a round chooses from.
    minus_one : {"auto", "unlabelled", "class"}, default="auto"
        What -1 in `y` means; None and NaN always mean no label. "auto" takes it as no label, unless the only
        other label is 1.
    random_state : int or RandomState, default=None
        For the folds, the pool, and any learner that has no seed of its own.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    estimators_ : list of two fitted classifiers
    classes_ : array of shape (n_classes,)
    pseudo_labels_ : table with the columns "row", "label", "teacher" and "round"
        Who labelled what. The teacher is 0 for `estimator` and 1 for `partner`.
    transduction_ : array of shape (n_samples,)
        Each training row's own label, or else the prediction.
    n_iter_ : int
    """

    _rules = {
        "estimator": ESTIMATOR,
        "partner": ESTIMATOR,
        "views": rule.NONE | _PAIR,
        "max_iter": rule.NONE | rule.integer(1),
        "cv": rule.integer(2),
        "pool_size": rule.integer(1),
        "minus_one": MINUS_ONE,
        "random_state": rule.RANDOM_STATE,
        "verbose": rule.VERBOSE,
    }
    _private_state = {"_views", "_judgements", "_lessons", "_full_schemas"}
    __metadata_request__fit = {"groups": True}  # as a group splitter requests them
    _learns_from_unlabelled = True

    def __init__(
        self,
        estimator: Any = None,
        partner: Any = None,
        *,
        views: Any = None,
        max_iter: int | None = None,
        cv: int = 10,
        pool_size: int = 75,
        minus_one: str = "auto",
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.partner = partner
        self.views = views
        self.max_iter = max_iter
        self.cv = cv
        self.pool_size = pool_size
        self.minus_one = minus_one
        self.random_state = random_state
        self.verbose = verbose

    def _default_estimator(self) -> Any:
        return DecisionTreeClassifier() if self.views is None else GaussianNB()

    def _templates(self) -> list[Any]:
        usual = GaussianNB() if self.views is None else self._template()
        return [self._template(), usual if self.partner is None else self.partner]

    def _takes_categories(self) -> bool:
        return all(map(takes_categories, self._templates()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        first, second = (get_tags(learner).input_tags for learner in self._templates())
        shared = {
            name: getattr(first, name) and getattr(second, name)
            for name in ("sparse", "allow_nan", "categorical", "string")
        }
        tags.input_tags = replace(first, positive_only=first.positive_only or second.positive_only, **shared)
        return tags

    @fitting
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from `y`, in which None, NaN or -1 marks a row that has no label. Folds keep `groups` together."""
        if any(get_tags(learner).input_tags.pairwise for learner in self._templates()):
            raise ValueError("CoTrainingClassifier needs learners that take rows, not a precomputed matrix.")
        if self.views is not None and not _has_predict_proba(self):
            raise ValueError("With views, both learners need predict_proba.")
        self._views = None if self.views is None else self._read_views(X)
        self.classes_, codes = read_partial_labels(y, self._count_rows(X), self)
        groups = read_groups(groups, len(codes))
        with make_random_state(self.random_state) as source, expect_unseen_categories():
            learners = [
                driver.Learner(_clone_with_seed(template, source), part, self.classes_, codes, groups)
                for template, part in zip(self._templates(), self._parts(X), strict=True)
            ]
            if self.views is None:
                trainer = driver.StatisticalCoTraining(learners, driver.assign_folds(codes, self.cv, source, groups))
                self._run_rounds(trainer, self.max_iter or 10)
                self._judgements = [list(accuracy) for accuracy in trainer.judgements]
                self._copy_inner_columns(learners[0].model)
            else:
                self._run_rounds(driver.TwoViewCoTraining(learners, self.pool_size, source), self.max_iter or 30)
            self.estimators_ = [learner.model for learner in learners]
            self._full_schemas = [learn_full_schema(learner.model, learner.X) for learner in learners]
            self.transduction_ = np.where(codes >= 0, self.classes_[codes], self.predict(X))
        return self

    def _run_rounds(self, trainer: driver.StatisticalCoTraining | driver.TwoViewCoTraining, rounds: int) -> None:
        records = [np.empty((0, 4), np.int64)]
        with progress_bar(self.verbose, type(self).__name__, rounds, "round") as bar:
            for self.n_iter_ in range(1, rounds + 1):
                if not (batches := trainer.round()):
                    break
                records += [
                    np.column_stack(np.broadcast_arrays(x.rows, x.codes, x.teacher, self.n_iter_)) for x in batches
                ]
                bar.update()
        self._lessons = np.concatenate(records)
        if batches and self.views is None:  # with views, the number of rounds is a choice and nothing converges
            warn_caller(f"The learners were still labelling rows after max_iter={rounds} rounds.", ConvergenceWarning)

    @property
    def pseudo_labels_(self) -> Summary:
        rows, codes, teachers, rounds = self._lessons.T
        return Summary(row=rows, label=self.classes_[codes], teacher=teachers, round=rounds)

    def _table(self, X: Any) -> Table:
        return Table(X.tocsr(), None) if sparse.issparse(X) else as_mixed_table(X, owner=self)

    def _read_views(self, X: Any) -> list[np.ndarray]:
        table = self._table(X)
        self._record_columns(table.width, table)
        views = [
            range(table.width)[view] if isinstance(view, slice) else table.positions(view, "views")
            for view in self.views
        ]
        if not all(views):
            raise ValueError(
                f"Each of the views needs a column, but X has {table.width} feature(s) and views={self.views}."
            )
        return [np.array(view, np.int64) for view in views]

    def _parts(self, X: Any) -> list[Any]:
        """What each learner sees of `X`."""
        if self._views is None:
            return [X, X]
        table = self._table(X)
        self._align_table(table)
        return [table.select_columns(view.tolist()) for view in self._views]

    def _check_categories(self, index: int, X: Any) -> AbstractContextManager[None]:
        return check_categories(self.estimators_[index], self._full_schemas[index], X)

    def _predict_each_learner(self, X: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        """Whether the first learner is the more reliable on each row, overall or in its cell, and both's codes."""
        trust, codes = [], []
        for index, (learner, parts) in enumerate(zip(self.estimators_, self._judgements, strict=True)):
            with self._check_categories(index, X):
                accuracy, (predicted, cells) = (
                    driver.AccuracyIntervals(*parts),
                    driver.read_cells(learner, X, self.classes_),
                )
            trust.append(np.maximum(accuracy.within(cells).sum(axis=1), accuracy.overall.sum()))
            codes.append(predicted)
        return trust[0] >= trust[1], codes

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row."""
        self._require_fitted()
        if self._views is not None:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        first, codes = self._predict_each_learner(X)
        return self.classes_[np.where(first, *codes)]

    @available_if(_has_predict_proba)
    @on_snapshot
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of the learner that answers or, with `views`, the normalised product of both's."""
        self._require_fitted()
        probabilities = []
        for index, part in enumerate(self._parts(X)):
            with self._check_categories(index, part):
                probabilities.append(self.estimators_[index].predict_proba(part))
        first, second = probabilities
        if self._views is None:
            return np.where(self._predict_each_learner(X)[0][:, None], first, second)
        product = first * second
        product = np.where(product.any(axis=1, keepdims=True), product, first + second)  # each rules out the other's
        return product / product.sum(axis=1, keepdims=True)

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        if state:
            state["_full_schemas"] = [None, None]

    def _check_state(self, check: StateCheck) -> None:
        check.require(all(map(FULL_SCHEMA.accepts, check.value("_full_schemas", _PAIR))), "a schema is not valid")
        self._check_inner(check, *check.value("estimators_", _PAIR))
        classes = check.labels(check.take("classes_"))
        check.require(np.ndim(check.take("transduction_")) == 1, "transduction_ must be a vector")
        check.value("n_iter_", rule.integer(1))
        batches = check.array("_lessons", (None, 4), (np.int64,), low=0)
        check.require(batches[:, 1].max(initial=0) < classes, "a pseudo-label is no class")
        if check.take("_views") is not None:
            for view in check.value("_views", _PAIR):
                check.numbers(view, "a view", (None,), (np.int64,), 0, check.columns() - 1)
            return
        for overall, cells, intervals in check.value("_judgements", _PAIR):
            check.numbers(overall, "an interval", (2,), low=0, high=1)
            check.numbers(cells, "the cells", (None,), (np.int64,), low=0)
            check.numbers(intervals, "the intervals", (len(cells), 2), low=0, high=1)


def _clone_with_seed(template: Any, source: np.random.RandomState) -> Any:
    unseeded = [
        name for name, value in template.get_params().items() if name.endswith("random_state") and value is None
    ]
    return clone(template).set_params(**{name: source.randint(2**31 - 1) for name in unseeded})
