"""`LogisticRegression`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.estimator.linear_classifier import LinearClassifierMixin
from sprylearn._base.estimator.model import fitting
from sprylearn._base.estimator.result_table import Summary
from sprylearn._base.estimator.score_model import ScoringClassifier
from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample
from sprylearn._base.stats.standardization import MAX_FLOAT32_OFFSET
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import as_matrix
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn._base.validation.matrix_view import as_dense, densify_if_cheap
from sprylearn._base.validation.targets import weigh_classes
from sprylearn.linear_model._inference import build_coefficient_table
from sprylearn.linear_model._logistic_solver import Iterate, LogLoss, minimize_log_loss

_MAX_STANDARD_ERROR_PASSES = 200
_SOLVERS = "auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"


def _apply_class_weights(sample: Sample, factors: np.ndarray | None, present: np.ndarray) -> Sample:
    codes, weights = np.asarray(sample.codes), sample.weights
    if factors is not None:
        weights = factors[codes] * (1 if weights is None else weights)
    if not present.all():
        codes = np.maximum(np.cumsum(present) - 1, 0)[codes]
    return replace(sample, X=densify_if_cheap(sample.X), weights=weights, codes=codes, groups=int(present.sum()))


def _append_constant_feature(sample: Sample, value: float) -> Sample:
    sample.check()
    parts = [sample.X, np.full((sample.rows.n, 1), value, sample.dtype)]
    return replace(sample, X=sparse.hstack(parts, "csr") if sample.rows.is_sparse else np.hstack(parts))


class LogisticRegression(LinearClassifierMixin, ScoringClassifier):
    """Binary or multinomial logistic regression, which converges on unscaled features.

    It minimizes the weighted log loss + alpha * (l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 * |coef|^2).

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet", "deprecated"} or None, default="deprecated"
        "l2" and "l1" mean an `l1_ratio` of 0 and 1, and None means an `alpha` of 0. The other values leave the
        penalty to `alpha` and `l1_ratio`.
    alpha : float, default=1.0
        Regularization strength.
    C : float, default=1.0
        Inverse regularization strength, 1 / alpha. Set only one of the two.
    l1_ratio : float, default=0.0
        Elastic-net mixing parameter: 0 is the L2 penalty, and 1 the L1 penalty.
    dual : bool, default=False
        Ignored: the optimum is the same.
    tol : float, default=1e-4
        The fit stops when the predicted decrease of a Newton step is below tol**2 times the objective.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    intercept_scaling : float, default=1
        Value of the constant feature that represents the intercept. Used only with solver="liblinear".
    class_weight : dict or "balanced", default=None
        Factor on the sample weights of each class.
    random_state : int or RandomState, default=None
        Ignored: the fit is deterministic.
    solver : str, default="auto"
        Any of scikit-learn's solver names. All run the same solver, but "liblinear" penalizes the intercept.
    max_iter : int, default=100
        Maximum number of outer iterations. Each computes a preconditioner and takes a few quasi-Newton steps.
    verbose : int, default=0
        If nonzero, show a progress bar.
    warm_start : bool, default=False
        Whether to start from the solution of the previous fit.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        Coefficients. With two classes, the one row gives the log-odds of the second class.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Intercepts.
    n_iter_ : ndarray of shape (1,)
        Number of outer iterations.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.linear_model import LogisticRegression
    >>> model = LogisticRegression().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict([[0.5], [2.5]]), model.predict_proba([[1.5]]).round(2)
    (array([0, 1]), array([[0.5, 0.5]]))
    """

    _rules = {
        "penalty": rule.one_of("l2", "l1", "elasticnet", "deprecated") | rule.NONE,
        "alpha": rule.real(0),
        "C": rule.real(0, np.inf, "right"),
        "l1_ratio": rule.real(0, 1, "both") | rule.NONE,
        "dual": rule.BOOLEAN,
        "tol": rule.real(0),
        "fit_intercept": rule.BOOLEAN,
        "intercept_scaling": rule.real(0, closed="neither"),
        "class_weight": rule.CLASS_WEIGHT,
        "random_state": rule.RANDOM_STATE,
        "solver": rule.one_of(*_SOLVERS),
        "max_iter": rule.integer(0),
        "verbose": rule.VERBOSE,
        "warm_start": rule.BOOLEAN,
        "n_jobs": rule.N_JOBS,
    }
    _private_state = {"_errors"}
    _accepts_sparse = True
    _errors: np.ndarray | None

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Seed = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Without a penalty, separable classes cause a `ConvergenceWarning`.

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
        warm = self.warm_start is True and "coef_" in vars(self)
        start = (
            np.column_stack([as_dense(as_matrix(self.coef_, "coef_", self, True)), self.intercept_]) if warm else None
        )
        return self._fit(X, y, sample_weight, start)

    @fitting
    def _fit(self, X: Any, y: Any, sample_weight: Any, previous_parameters: np.ndarray | None) -> Self:
        sample = self._read_sample(X, y, sample_weight)
        sample, totals = self._reweight_sample(sample.kept(scratch=8 * sample.groups))
        dtype, d = sample.dtype, sample.width
        penalizes_intercept = self.solver == "liblinear" and self.fit_intercept
        if penalizes_intercept:
            sample = sample.changed(_append_constant_feature, self.intercept_scaling)
        with serial_blas(), progress_bar(self.verbose, "LogisticRegression", None, " iterations") as bar:
            objective = LogLoss(sample, *self._resolve_penalties(), self.fit_intercept and not penalizes_intercept)
            start = self._initialize_parameters(objective, totals[totals > 0], previous_parameters)
            point, iteration_count, converged = minimize_log_loss(objective, start, self.tol, self.max_iter, bar)
            errors = self._diagnose_solution(objective, point, converged)
            parameters = point.parameters
            if objective.k > 1 and not objective.is_penalized:
                parameters = parameters - parameters.mean(axis=0)
            if np.abs(parameters[:, :d] @ objective.origin[:d]).max() > 10 * MAX_FLOAT32_OFFSET:
                dtype = np.dtype(float)  # a float32 intercept would round the log-odds
            coef = parameters[:, :d].astype(dtype)
            intercepts = parameters[:, -1] - coef @ objective.origin[:d]
        if penalizes_intercept:
            intercepts = parameters[:, d] * self.intercept_scaling
        elif objective.k > 1:
            intercepts -= intercepts.mean()
        self.coef_, self.intercept_, self.n_iter_ = (
            coef,
            intercepts.astype(dtype),
            np.array([iteration_count], np.int32),
        )
        self._errors = errors if totals.all() and not penalizes_intercept else None
        if not totals.all():  # a class of weight 0 gets probability 0
            rows = np.flatnonzero(totals)
            self.coef_, self.intercept_ = np.zeros((len(totals), d), dtype), np.full(len(totals), -np.inf, dtype)
            self.intercept_[rows[0]] = 0
            self.coef_[rows[-len(coef) :]], self.intercept_[rows[-len(coef) :]] = coef, intercepts
        return self

    def _reweight_sample(self, sample: AnySample) -> tuple[AnySample, np.ndarray]:
        """Return the sample with class weights applied and zero-weight classes removed, and each class's weight."""
        totals, factors = sample.totals, None
        if self.class_weight is not None:
            factors = weigh_classes(self.class_weight, self.classes_, np.arange(sample.groups), totals)
            totals = totals * factors
        present = totals > 0
        if present.sum() < 2:
            sample.check()
            raise ValueError(
                "y must have at least 2 classes with a positive weight; got only one class, "
                f"{self.classes_[present].tolist()[0]!r}."
            )
        if self.solver == "liblinear" and sample.groups > 2:
            raise ValueError(f"solver='liblinear' requires 2 classes; y has {sample.groups}. Use solver='auto'.")
        if factors is not None or not present.all() or sample.rows.is_sparse:
            sample = sample.changed(_apply_class_weights, factors, present)
        return sample, totals

    def _resolve_penalties(self) -> tuple[float, float]:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("penalty='elasticnet' requires an l1_ratio in [0, 1]; got l1_ratio=None.")
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty or "", self.l1_ratio or 0.0)
        if self.penalty in ("l1", "l2") and self.l1_ratio and self.l1_ratio != ratio:
            warn_caller(
                f"penalty={self.penalty!r} overrides l1_ratio={self.l1_ratio}. Pass penalty='elasticnet' to mix the "
                "L1 and L2 penalties.",
            )
        if self.alpha != 1 and self.C != 1:
            raise ValueError(f"Set alpha or C, which is 1 / alpha, but not both. Got alpha={self.alpha}, C={self.C}.")
        strength = self.alpha / self.C
        if self.penalty is None:
            if strength not in (0, 1):
                warn_caller(f"penalty=None overrides alpha={self.alpha} and C={self.C}. Remove penalty to regularize.")
            strength = 0.0
        return strength * ratio, strength * (1 - ratio)

    def _initialize_parameters(
        self, objective: LogLoss, totals: np.ndarray, previous_parameters: np.ndarray | None
    ) -> np.ndarray:
        start = np.zeros((objective.k, len(objective.origin) + 1))
        if (
            previous_parameters is not None
            and previous_parameters.shape == start.shape
            and np.isfinite(previous_parameters).all()
        ):
            start[:] = previous_parameters
            start[:, -1] += start[:, :-1] @ objective.origin
        elif self.max_iter:
            start[:, -1] = np.log(totals) if objective.k > 1 else np.log(totals[1] / totals[0])
        start[:, -1] *= objective.intercept
        return start - start.mean(axis=0) if objective.k > 1 and not objective.has_l1 else start

    def _diagnose_solution(self, objective: LogLoss, point: Iterate, converged: bool) -> np.ndarray | None:
        """Warn if the optimum does not exist or was not reached. Return the standard errors, if available."""
        errors, message = None, None
        if not converged:
            message = f"failed to converge in max_iter={self.max_iter} iterations. Raise max_iter, tol or alpha."
        if not objective.is_penalized:
            if objective.exact_cost <= _MAX_STANDARD_ERROR_PASSES:
                errors = objective.compute_standard_errors(point)
            if objective.is_separating(point.parameters, 0) or (
                converged and objective.is_separating(objective.last_step, 1e-3)
            ):
                errors = None if errors is None else np.full_like(errors, np.inf)
                message = (
                    "found the classes separable, wholly or in part, so without a penalty some coefficients have no "
                    "finite optimum. The fit stopped where the loss stopped decreasing. Use a positive alpha."
                )
        if message:
            warn_caller(f"LogisticRegression {message}", ConvergenceWarning)
        return errors

    def _check_state(self, check: StateCheck) -> None:
        k, d = self._check_classes(check)
        rows = check.matrix("coef_", d).shape[0]
        check.require(rows == (1 if k == 2 else k), "coef_ does not match the classes")
        check.array("intercept_", (rows,), FLOATS, low=-np.inf)
        check.array("n_iter_", (1,), (np.int32,), low=0)
        if check.take("_errors") is not None:
            check.array("_errors", (rows, d + 1), low=0, high=np.inf)

    def summary(self, confidence: float = 0.95) -> Summary:
        """Tabulate the coefficients and, without a penalty, their Wald standard errors, intervals and p-values.

        Sample weights are frequency weights. With more than two classes, each term's coefficients sum to 0.

        Parameters
        ----------
        confidence : float, default=0.95
            Confidence level of the intervals.

        Returns
        -------
        table : mapping of str to ndarray
            The columns "term" and "coef", "class" for more than two classes, and, if inference is available,
            "std_error", "low", "high" and "p_value".
        """
        self._require_fitted()
        return build_coefficient_table(self, confidence, "class", self.classes_, self._errors, None)
