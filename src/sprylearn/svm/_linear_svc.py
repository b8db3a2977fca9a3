"""`LinearSVC`."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.estimator.linear_classifier import LinearClassifierMixin
from sprylearn._base.estimator.model import fitting
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats.standardization import compute_column_statistics, standardize_columns
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import Matrix
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.matrix_view import densify_if_cheap
from sprylearn._base.validation.targets import read_labels, weigh_classes
from sprylearn.svm._kernel_model import check_two_classes, validate_sample_weight
from sprylearn.svm._linear_solvers import LinearSvmTrainer, OneVsRestProblems
from sprylearn.svm._newton import LinearSolution

_MAX_MAGNITUDE = 1e50  # of a value or a cost: the squared gradient multiplies four of them
_MAX_UNCENTERED_OFFSET = 10  # in standard deviations


def _choose_origin(X: Matrix, weights: np.ndarray, n_jobs: int | None) -> np.ndarray | None:
    """Return the means of the columns so far from 0 that the intercept's penalty would suppress them, if any."""
    # |mean| > 10 * deviation over all rows implies |mean| > 2 * deviation over any rows that hold 1 / 16 of the weight,
    # so a prefix rules out most inputs.
    prefix_length = len(weights) // 12 + 1
    if weights[:prefix_length].sum() >= weights.sum() / 16:
        mean, deviation = compute_column_statistics(X[:prefix_length], weights[:prefix_length], n_jobs)
        if not (np.abs(mean) > 2 * deviation).any():
            return None
    mean, deviation = compute_column_statistics(X, weights, n_jobs)
    is_offset = (deviation > 0) & (np.abs(mean) > _MAX_UNCENTERED_OFFSET * deviation)
    return mean * is_offset if is_offset.any() else None


class LinearSVC(LinearClassifierMixin):
    """Linear support vector classification for large or sparse data, with LIBLINEAR's objective.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        Norm of the penalty. "l1" gives sparse weights, and requires the squared hinge loss.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        Loss function.
    dual : "auto" or bool, default="auto"
        Validated as in scikit-learn, and otherwise ignored: the shape of `X` determines the solver, and the optimum is
        the same.
    tol : float, default=1e-4
        Stopping tolerance. The user guide gives each solver's criterion.
    C : float, default=1.0
        Weight of the loss relative to the penalty. Lower values regularize more.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        One-vs-rest problems, or one joint problem with the hinge loss and the L2 penalty.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    intercept_scaling : float or "auto", default="auto"
        The intercept is the weight of a constant feature with this value, so a larger value penalizes it less. "auto"
        is 1, after centering the features whose mean is more than 10 standard deviations from 0.
    class_weight : dict or "balanced", default=None
        Factor on `C` for each class. In a one-vs-rest problem, it applies only to the positive class.
    verbose : int, default=0
        If nonzero, show a progress bar.
    random_state : int or RandomState, default=None
        Controls the order of the updates in coordinate descent.
    max_iter : int, default=1000
        Maximum number of Newton steps and epochs per class.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, or (n_classes, n_features)
        Feature weights.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Constant terms of the decision functions, or 0.0 if `fit_intercept` is False.
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    n_iter_ : int
        Largest number of iterations over the classes.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.svm import LinearSVC
    >>> model = LinearSVC().fit([[-2, -1], [-1, -1], [1, 1], [2, 1]], [0, 0, 1, 1])
    >>> model.predict([[-1, -2], [3, 1]])
    array([0, 1])
    """

    _rules = {
        "penalty": rule.one_of("l1", "l2"),
        "loss": rule.one_of("hinge", "squared_hinge"),
        "dual": rule.one_of("auto") | rule.BOOLEAN,
        "tol": rule.real(0, closed="neither"),
        "C": rule.real(0, _MAX_MAGNITUDE, closed="right"),
        "multi_class": rule.one_of("ovr", "crammer_singer"),
        "fit_intercept": rule.BOOLEAN,
        "intercept_scaling": rule.one_of("auto") | rule.real(0, _MAX_MAGNITUDE, closed="right"),
        "class_weight": rule.CLASS_WEIGHT,
        "verbose": rule.VERBOSE,
        "random_state": rule.RANDOM_STATE,
        "max_iter": rule.integer(0),
        "n_jobs": rule.N_JOBS,
    }
    _largest_value = _MAX_MAGNITUDE
    _accepts_sparse = True

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | str = "auto",
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the linear classifier.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._check_combination()
        X = densify_if_cheap(self._read_training(X))
        self.classes_, codes = read_labels(y, X.shape[0], self)
        weights = validate_sample_weight(sample_weight, len(codes))
        class_weighted = weights * weigh_classes(self.class_weight, self.classes_, codes, weights)[codes]
        check_two_classes(self.classes_, codes, class_weighted)
        if max(weights.max(), class_weighted.max()) > _MAX_MAGNITUDE / self.C:
            raise ValueError(f"C times sample_weight and class_weight must be at most {_MAX_MAGNITUDE:.0e}.")
        require_memory(24 * len(self.classes_) * X.shape[1], "The weights", "Use fewer columns or classes.")

        bias, origin = 0.0, None
        if self.fit_intercept and isinstance(self.intercept_scaling, str):
            bias, origin = 1.0, _choose_origin(X, class_weighted, self.n_jobs)
        elif self.fit_intercept:
            bias = float(self.intercept_scaling)
        if origin is not None:
            X = standardize_columns(X, origin)
        solutions = self._train(X, codes, bias, self.C * class_weighted, self.C * weights)
        self.coef_ = np.array([solution.weights[:-1] for solution in solutions])
        self.intercept_ = np.array([bias * solution.weights[-1] for solution in solutions]) if bias else 0.0
        if origin is not None:
            self.intercept_ -= (self.coef_ * origin).sum(axis=1)
        self.n_iter_ = max(solution.iterations for solution in solutions)
        if not all(solution.converged for solution in solutions):
            cause = "Raise max_iter" if self.n_iter_ >= self.max_iter else "Rounding error prevents progress. Lower C"
            warn_caller(
                f"LinearSVC failed to converge in {self.n_iter_} iterations. {cause}, or scale X with StandardScaler.",
                ConvergenceWarning,
            )
        return self

    def _check_combination(self) -> None:
        is_hinge, is_l1, is_dual_explicit = self.loss == "hinge", self.penalty == "l1", not isinstance(self.dual, str)
        if self.multi_class == "ovr" and (
            (is_hinge and is_l1) or (is_dual_explicit and (is_l1 if self.dual else is_hinge))
        ):
            raise ValueError(
                f"penalty={self.penalty!r}, loss={self.loss!r} and dual={self.dual!r} cannot be combined. "
                "penalty='l1' requires loss='squared_hinge' and dual=False; loss='hinge' requires dual=True."
            )
        if self.multi_class != "ovr" and is_l1:
            raise ValueError("multi_class='crammer_singer' has no 'l1' penalty. Use penalty='l2'.")

    def _train(
        self, X: Matrix, codes: np.ndarray, bias: float, positive_costs: np.ndarray, negative_costs: np.ndarray
    ) -> list[LinearSolution]:
        k = len(self.classes_)
        with make_random_state(self.random_state) as rng:
            seed = int(rng.randint(2**31))
        with progress_bar(self.verbose, "LinearSVC", None, " steps") as bar:
            trainer = LinearSvmTrainer(X, bias, self.tol, int(self.max_iter), seed, self.n_jobs, bar)
            if self.multi_class == "crammer_singer":
                return list(trainer.solve_crammer_singer(codes, k, positive_costs))
            problems = OneVsRestProblems(
                codes, range(k == 2, k), positive_costs, positive_costs if k == 2 else negative_costs
            )
            if self.penalty == "l1":
                return list(trainer.solve_l1(problems))
            return list(trainer.solve_l2(problems, self.loss == "hinge"))

    def _check_state(self, check: StateCheck) -> None:
        k = check.labels(check.take("classes_"))
        output_count = check.matrix("coef_", check.columns()).shape[0]
        check.require(output_count == (k if k > 2 else 1), "coef_ does not match the classes")
        check.require(k > 1, "there is only one class")
        if isinstance(check.take("intercept_"), np.ndarray):
            check.array("intercept_", (output_count,))
        else:
            check.value("intercept_", rule.real(closed="neither"))
        check.value("n_iter_", rule.integer(0))
