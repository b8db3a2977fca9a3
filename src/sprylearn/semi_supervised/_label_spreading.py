"""`LabelSpreading`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.distance.neighbor_index import Index
from sprylearn._base.estimator.atomic_state import DRAFT_MARKER
from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.model import Model, fitting
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import SQUARABLE, Matrix
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.ownership import copy_if_shared, freeze_arrays
from sprylearn._kernels.neighbors import votes
from sprylearn.semi_supervised import _spreading as driver
from sprylearn.semi_supervised._labels import MINUS_ONE, read_partial_labels

_GAMMA = 20


class LabelSpreading(Classifier, Model):
    """Let labels flow between similar rows, after Zhou and others (2004).

    Parameters
    ----------
    kernel : {"knn", "rbf"} or callable, default="knn"
        The graph. "rbf" needs a matrix of all pairs. A callable gets the training rows and other rows, and
        returns their non-negative affinities, dense or sparse.
    gamma : float, default=20
        "rbf" is `exp(-gamma * distance**2)`.
    n_neighbors : int, default=7
        For "knn". A training row counts as one of its own neighbours. Links are made mutual if
        otherwise no label would reach a labelled row's neighbour, or a class would reach no unlabelled row.
    alpha : float, default=0.2
        How much a row trusts its neighbours rather than its own label, between 0 and 1.
    max_iter : int, default=30
    tol : float, default=1e-3
        Stop when no row's scores change by more than this share of their sum.
    minus_one : {"auto", "unlabelled", "class"}, default="auto"
        What -1 in `y` means; None and NaN always mean no label. "auto" takes it as no label, unless the only
        other label is 1.
    n_jobs : int, default=None
        The most threads to use. None means all cores.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    X_ : array or sparse matrix of shape (n_samples, n_features)
    label_distributions_ : array of shape (n_samples, n_classes)
    transduction_ : array of shape (n_samples,)
        The class given to each training row.
    reached_ : array of shape (n_samples,)
        Whether the graph leads to the row from a label. Other rows copy the nearest reached one or, under a
        callable kernel, take the classes' shares of the labels.
    n_iter_ : int
    """

    _rules = {
        "kernel": rule.one_of("knn", "rbf") | rule.CALLABLE,
        "gamma": rule.real(0),
        "n_neighbors": rule.integer(1),
        "alpha": rule.real(0, 1, "neither"),
        "max_iter": rule.integer(1),
        "tol": rule.real(0),
        "minus_one": MINUS_ONE,
        "n_jobs": rule.N_JOBS,
        "verbose": rule.VERBOSE,
    }
    _private_state = {"_label_shares"}
    _query_parameters = frozenset({"n_neighbors", "gamma"})
    _largest_value = SQUARABLE
    _accepts_sparse = True
    _learns_from_unlabelled = True

    def __init__(
        self,
        kernel: str | Callable[..., Any] = "knn",
        *,
        gamma: float = _GAMMA,
        n_neighbors: int = 7,
        alpha: float = 0.2,
        max_iter: int = 30,
        tol: float = 1e-3,
        minus_one: str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.minus_one = minus_one
        self.n_jobs = n_jobs
        self.verbose = verbose

    @fitting
    def fit(self, X: Any, y: Any) -> Self:
        """Spread the labels of `y`, in which None, NaN or -1 marks a row that has none."""
        if self.kernel == "knn" and self.gamma != _GAMMA:
            warn_caller("gamma has no effect under kernel='knn', the default. Set kernel='rbf'.")
        self.X_ = copy_if_shared(self._read_training(X), X, self.n_jobs)
        n = self._validated_rows.shape[0]
        self.classes_, codes = read_partial_labels(y, n, self)
        classes = len(self.classes_)
        require_memory(32 * n * classes, f"The scores of {n:,} rows for {classes:,} classes", "Merge some classes.")
        self._label_shares = np.bincount(codes[codes >= 0]) / np.count_nonzero(codes >= 0)
        spread = self._spread(codes, classes)
        with progress_bar(self.verbose, type(self).__name__, self.max_iter, "step") as bar:
            self.n_iter_, change = 0, np.inf
            while change > self.tol and self.n_iter_ < self.max_iter:
                self.n_iter_, change = self.n_iter_ + 1, spread.step()
                bar.update()
        if change > self.tol:
            warn_caller(f"max_iter={self.max_iter} was reached without convergence.", ConvergenceWarning)
        scores = spread.scores()
        self.reached_ = scores.any(axis=1)
        if not (callable(self.kernel) or self.reached_.all()):
            reached = np.flatnonzero(self.reached_)
            nearest = self._build_index(self.X_[reached]).nearest(self.X_[~self.reached_], 1, np.float64, self.n_jobs)[
                1
            ]
            scores[~self.reached_] = scores[reached[nearest[:, 0]]]
        self.label_distributions_ = self._normalize_scores(scores)
        self.transduction_ = self.classes_[self.label_distributions_.argmax(axis=1)]
        return self

    def _spread(self, codes: np.ndarray, classes: int) -> driver.SparseSpread | driver.DenseSpread:
        n, problem = len(codes), (codes, classes, float(self.alpha), self.n_jobs)
        if callable(self.kernel):
            W = driver.read_affinities(self.kernel(self.X_, self.X_), (n, n))
            if sparse.issparse(W):
                return driver.SparseSpread(driver.remove_diagonal(W), *problem)
            return driver.DenseSpread(W, *problem)
        if self.kernel == "rbf":
            return driver.DenseSpread(driver.build_gaussian_graph(self.X_, self.gamma, self.n_jobs), *problem)
        others = int(min(self.n_neighbors, n)) - 1
        sources = self._index.nearest(None, others, np.float64, self.n_jobs)[1].ravel() if others else codes[:0]
        graph = np.ones(n * others), sources, np.arange(n + 1) * others
        spread = driver.SparseSpread(graph, *problem)
        # Labels flow only to the rows that list a labelled one as a neighbor, which none may do for an outlier.
        is_labelled, neighbors = codes >= 0, sources.reshape(n, others)
        has_reader = np.zeros(n, bool)
        has_reader[neighbors[~is_labelled]] = True
        reader_counts = np.bincount(codes[is_labelled & has_reader], minlength=classes)
        has_isolated_class = np.count_nonzero(~is_labelled) >= classes and not reader_counts.all()
        if spread.get_reached_mask()[neighbors[is_labelled]].all() and not has_isolated_class:
            return spread
        return driver.SparseSpread(driver.symmetrize_graph(graph), *problem)

    def _normalize_scores(self, scores: np.ndarray) -> np.ndarray:
        totals = scores.sum(axis=1, keepdims=True)
        if not totals.all():
            message = (
                f"The kernel links {np.count_nonzero(totals == 0):,} rows to no label. They get the labels' shares."
            )
            warn_caller(message)
            scores[totals[:, 0] == 0], totals[totals == 0] = self._label_shares, 1
        scores /= totals
        return scores

    def _build_index(self, X: Matrix) -> Index:
        return Index(X, MetricTransform("euclidean", {}, X), "auto", self.n_jobs)

    @cached_property
    def _index(self) -> Index:
        return self._build_index(self._validated_rows)

    @cached_property
    def _validated_rows(self) -> Matrix:
        """`X_`, once the state is checked, since it may have been assigned after the fit."""
        if DRAFT_MARKER not in vars(self):
            self._check_state(StateCheck(self))
        freeze_arrays(self.X_)
        return self.X_

    def predict_proba(self, X: Any) -> np.ndarray:
        """The kernel-weighted mean of the training rows' distributions."""
        X, training_rows, known = self._read_rows(X), self._validated_rows, self.label_distributions_
        if callable(self.kernel):
            W = driver.read_affinities(self.kernel(training_rows, X), (len(known), X.shape[0]))
            return self._normalize_scores(W.T @ known)
        if self.kernel == "rbf":
            blocks, by_class = (
                driver.iterate_gaussian_blocks(X, training_rows, self.gamma, self.n_jobs),
                contiguous(known.T),
            )
            return self._normalize_scores(
                np.concatenate([driver.blend(block, by_class, self.n_jobs) for block in blocks])
            )
        neighbours = self._index.nearest(X, int(min(self.n_neighbors, len(known))), np.float64, self.n_jobs)[1]
        return votes.average(neighbours, None, None, None, known)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _check_state(self, check: StateCheck) -> None:
        n = check.matrix("X_", check.columns(), SQUARABLE).shape[0]
        classes = check.labels(check.take("classes_"))
        shares = check.array("label_distributions_", (n, classes), low=0, high=1)
        check.require(np.allclose(shares.sum(axis=1), 1), "label_distributions_ must add up to 1")
        check.require(np.shape(check.take("transduction_")) == (n,), "transduction_ has the wrong shape")
        check.array("_label_shares", (classes,), low=0, high=1)
        check.array("reached_", (n,), (np.bool_,))
        check.value("n_iter_", rule.integer(1))
