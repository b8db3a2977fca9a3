"""`LinearRegression` and `Ridge`."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.estimator.float64_score import Float64ScoreMixin
from sprylearn._base.estimator.model import fitting, updating
from sprylearn._base.estimator.result_table import Summary
from sprylearn._base.estimator.score_model import SCORES, ScoringModel
from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.runtime.map_reduce import merged_by
from sprylearn._base.runtime.randomness import Seed
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats.moments import Factor, Moments, accumulate, factorise
from sprylearn._base.stats.partitioned_sample import AnySample, PartitionedSample
from sprylearn._base.stats.sample import Sample
from sprylearn._base.stats.standardization import MAX_FLOAT32_OFFSET
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import SQUARABLE, read_weights
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn._base.validation.matrix_view import densify_if_cheap
from sprylearn._base.validation.targets import read_targets
from sprylearn._kernels.linear import decision_scores
from sprylearn.linear_model._inference import build_coefficient_table, compute_error_norms
from sprylearn.linear_model._least_squares import (
    MAX_CHEAP_COLUMNS,
    LeastSquaresProblem,
    LeastSquaresSolution,
    get_scatter_root,
    solve_factor,
    solve_least_squares,
)
from sprylearn.linear_model._sparse_cg import solve_sparse_cg

_MAX_STORED_FACTOR_COLUMNS = (
    256  # with more, a penalized `fit` discards its factor, which would dominate the model size
)


@merged_by(Moments.merge)
def _accumulate_targets(sample: Sample) -> Moments:
    return accumulate(Sample(np.asarray(sample.targets), sample.weights, n_jobs=sample.n_jobs), "diagonal")


def _choose_dtype(sample: AnySample, solution: LeastSquaresSolution) -> np.dtype[Any]:
    """Return the dtype of `X`, or float64 if float32 coefficients or predictions would round the targets."""
    if sample.dtype == np.float64:
        return sample.dtype
    feature_count = sample.rows.d
    if (factor := solution.factor) is None:
        variances = _accumulate_targets(sample).covariances[0]
    else:
        variances = np.square(factor.root[:, feature_count:]).sum(axis=0) / factor.weight
    deviations, origin = np.sqrt(np.maximum(variances, 0)), np.abs(solution.origin)
    offsets = np.maximum(origin[feature_count:], np.abs(solution.centered_intercepts))
    offsets = np.maximum(offsets, np.abs(solution.coefficients @ solution.origin[:feature_count]))
    is_in_range = (deviations == 0) | ((deviations > 1e-25) & (deviations < 1e30))
    return sample.dtype if (is_in_range & (offsets <= MAX_FLOAT32_OFFSET * deviations)).all() else np.dtype(float)


class _LeastSquares(MultiOutputMixin, Float64ScoreMixin, ScoringModel):
    _rules = {
        "fit_intercept": rule.BOOLEAN,
        "copy_X": rule.BOOLEAN,
        "tol": rule.real(0),
        "positive": rule.BOOLEAN,
        "n_jobs": rule.N_JOBS,
    }
    _private_state = {"_factor", "_errors", "_freedom"}
    _accepts_sparse = True
    _factor: dict[str, Any] | None
    _errors: np.ndarray | None
    fit_intercept: bool
    positive: bool
    tol: float

    def _resolve_penalties(self, targets: int) -> np.ndarray:
        return np.zeros(targets)

    def _build_problem(self, X: Any, y: Any, sample_weight: Any) -> tuple[LeastSquaresProblem, bool]:
        """Validate the input, and return the problem and whether `y` is one-dimensional."""
        sample, is_y_1d = (
            (X.read_by(self), X.target_shape == ())
            if isinstance(X, PartitionedSample)
            else self._build_sample(X, y, sample_weight)
        )
        return LeastSquaresProblem(
            sample, self._resolve_penalties(sample.width - sample.rows.d), self.fit_intercept, self.positive
        ), is_y_1d

    def _build_sample(self, X: Any, y: Any, sample_weight: Any) -> tuple[AnySample, bool]:
        X, check_rows = self._read_unchecked(X)
        n = X.shape[0]
        y = read_targets(y, n, self, multi_output=True)

        def check() -> None:
            check_rows()
            if np.abs(y).max() > SQUARABLE:
                raise ValueError(f"Input y is too large: beyond {SQUARABLE:.0e}, its squares overflow. Rescale it.")

        weights = read_weights(sample_weight, n)
        return Sample(densify_if_cheap(X), weights, None, 1, y.reshape(n, -1), self.n_jobs, check), y.ndim == 1

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the coefficients by least squares.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        problem, is_y_1d = self._build_problem(X, y, sample_weight)
        n, d = problem.sample.rows.n, problem.sample.rows.d
        keep_factor = d <= _MAX_STORED_FACTOR_COLUMNS or not problem.alphas.any()
        with serial_blas():
            if (
                problem.sample.rows.is_sparse
                and d > MAX_CHEAP_COLUMNS
                and n * d * min(n, d) > 2e8
                and not self.positive
            ):
                solution = solve_sparse_cg(problem, self.tol, getattr(self, "max_iter", None) or max(10 * d, 1000))
            else:
                solution = solve_least_squares(problem, keep_factor)
            if not keep_factor:
                solution.factor = None
            self._store_solution(problem, solution, is_y_1d)
        if not solution.converged:
            message = f"{type(self).__name__} did not converge on this sparse matrix. Raise tol, alpha or max_iter."
            warn_caller(message, ConvergenceWarning)
        return self

    @updating
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of samples. The result is that of one `fit` on all samples so far.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        problem, is_y_1d = self._build_problem(X, y, sample_weight)
        factor = factorise(problem.sample)
        if "_factor" in vars(self):
            if self._factor is None:
                raise ValueError(
                    f"partial_fit cannot continue this fit on {self.n_features_in_} features, which stored no QR "
                    "factor. Use partial_fit for every batch."
                )
            if len(self._factor["origin"]) != len(factor.origin):
                raise ValueError(f"y has {len(problem.alphas)} targets, which is not the number that was fitted.")
            factor = Factor(**self._factor).merge(factor)
        with serial_blas():
            self._store_solution(problem, solve_factor(problem, factor, refine=False), is_y_1d)
        return self

    def _store_solution(self, problem: LeastSquaresProblem, solution: LeastSquaresSolution, is_y_1d: bool) -> None:
        d, dtype = self.n_features_in_, _choose_dtype(problem.sample, solution)
        with np.errstate(all="ignore"):
            coef = solution.coefficients.astype(dtype)
            intercepts = ((solution.origin[d:] - coef @ solution.origin[:d]) + solution.centered_intercepts).astype(
                dtype
            )
        if not (np.isfinite(coef).all() and np.isfinite(intercepts).all()):
            raise ValueError(f"The coefficients are too large for {dtype}. Rescale X or y.")
        self.coef_ = coef[0] if is_y_1d else coef
        self.intercept_ = (intercepts[0] if is_y_1d else intercepts) if self.fit_intercept else 0.0
        self._factor = solution.factor and solution.factor._asdict()
        self._errors, self._freedom = None, 0.0
        if not (problem.alphas.any() or self.positive):
            self._store_standard_errors(solution)

    def _store_standard_errors(self, solution: LeastSquaresSolution) -> None:
        root, null_space, factor, squares = (
            solution.inverse_root,
            solution.null_space,
            solution.factor,
            solution.residual_squares,
        )
        if root is None or null_space is None or factor is None or squares is None:
            return
        self._freedom = factor.weight - root.shape[1] - self.fit_intercept
        mean = factor.mean[: len(root)]
        is_intercept_unidentifiable = (np.abs(mean @ null_space) > 1e-6 * (np.abs(mean) @ np.abs(null_space))).any()
        scales = np.append(
            compute_error_norms(root, null_space.any(axis=1)),
            compute_error_norms(np.append(mean @ root, factor.weight**-0.5), is_intercept_unidentifiable),
        )
        self._errors = np.full((len(squares), len(scales)), np.inf)
        if self._freedom > 0:
            is_finite = scales < np.inf
            self._errors[:, is_finite] = np.outer(np.sqrt(np.maximum(squares, 0) / self._freedom), scales[is_finite])

    def _check_state(self, check: StateCheck) -> None:
        d = check.columns()
        coef = check.array("coef_", (d,) if np.ndim(check.take("coef_")) == 1 else (None, d), FLOATS)
        t, intercepts = coef.size // d, np.asarray(check.take("intercept_"))
        check.numbers(intercepts, "intercept_", (t,) if intercepts.ndim else (), (*FLOATS, np.int64))
        check.value("_freedom", rule.real())
        if check.take("_factor") is not None:
            Factor.checked(check, "_factor", d + t)
        if check.take("_errors") is not None:
            check.array("_errors", (t, d + 1), low=0, high=np.inf)

    def _scorer(self, many_rows: bool) -> Any:
        return decision_scores.Affine(self.coef_, self.intercept_, False, many_rows)

    def predict(self, X: Any) -> np.ndarray:
        """Compute X @ coef_.T + intercept_.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predicted values.
        """
        scores = self._answer(X, SCORES)
        return scores.ravel() if self.coef_.ndim == 1 else scores

    def summary(self, confidence: float = 0.95) -> Summary:
        """Tabulate the coefficients with their standard errors, confidence intervals and p-values.

        Inference requires a direct fit without a penalty or bounds. Sample weights are frequency weights. An
        unidentifiable coefficient has an infinite standard error.

        Parameters
        ----------
        confidence : float, default=0.95
            Confidence level of the intervals.

        Returns
        -------
        table : mapping of str to ndarray
            The columns "term" and "coef", "target" for several targets, and, if inference is available,
            "std_error", "low", "high" and "p_value".
        """
        self._require_fitted()
        targets = np.arange(self.coef_.size // self.n_features_in_)
        return build_coefficient_table(self, confidence, "target", targets, self._errors, self._freedom)


class LinearRegression(_LeastSquares):
    """Ordinary least squares. If the solution is not unique, it has minimum norm.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    copy_X : bool, default=True
        Ignored: `X` is never modified.
    tol : float, default=1e-6
        Relative error at which conjugate gradients stop, for a large sparse `X`. Other fits are direct.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.
    positive : bool, default=False
        Whether to constrain the coefficients to be non-negative.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        Coefficients.
    intercept_ : float or ndarray of shape (n_targets,)
        Intercept, or 0.0 if `fit_intercept` is False.
    rank_ : int
        Rank of the centered, weighted `X`. Not defined for a large sparse `X` or with `positive=True`.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        Singular values of the centered, weighted `X`. Not defined for a large sparse `X`.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.linear_model import LinearRegression
    >>> model = LinearRegression().fit([[0], [1], [2]], [1, 3, 5])
    >>> model.coef_.round(6), model.predict([[3]]).round(6)
    (array([2.]), array([7.]))
    """

    _private_state = {"_singular"}

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def _store_solution(self, problem: LeastSquaresProblem, solution: LeastSquaresSolution, is_y_1d: bool) -> None:
        super()._store_solution(problem, solution, is_y_1d)
        self._singular = solution.singular_values
        if self._singular is not None:
            self.rank_ = int(np.count_nonzero(self._singular))
        elif solution.inverse_root is not None and not self.positive:
            self.rank_ = solution.inverse_root.shape[1]

    @cached_property
    def singular_(self) -> np.ndarray:
        """Singular values of the centered, weighted training data."""
        self._require_fitted()
        if self._singular is not None:
            return self._singular
        if self._factor is None:
            raise AttributeError("A fit on a large sparse matrix has no singular_.")
        factor, d = Factor(**self._factor), self.n_features_in_
        root = np.vstack([get_scatter_root(factor, self.fit_intercept)[:, :d], np.zeros((d, d))])
        with serial_blas():
            return np.linalg.svd(root, compute_uv=False)[: factor.rows]

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        if check.has("rank_"):
            check.value("rank_", rule.integer(0))
        if check.take("_singular") is not None:
            check.array("_singular", (None,), low=0)


class Ridge(_LeastSquares):
    """Least squares with the L2 penalty alpha * |coef|^2.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        Regularization strength, for all targets or for each.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalized.
    copy_X : bool, default=True
        Ignored: `X` is never modified.
    max_iter : int, default=None
        Maximum number of conjugate gradient iterations, for a large sparse `X`. None is max(10 * n_features, 1000).
    tol : float, default=1e-4
        Relative error at which conjugate gradients stop. Other fits are direct.
    solver : str, default="auto"
        Any of scikit-learn's solver names. Ignored: the shape and conditioning of `X` determine the solver.
    positive : bool, default=False
        Whether to constrain the coefficients to be non-negative.
    random_state : int or RandomState, default=None
        Ignored: every solver is deterministic.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        Coefficients.
    intercept_ : float or ndarray of shape (n_targets,)
        Intercept, or 0.0 if `fit_intercept` is False.
    solver_ : {"cholesky", "qr", "svd", "sparse_cg"}
        The solver that was used.
    n_iter_ : ndarray of shape (n_targets,) or None
        Number of conjugate gradient iterations, or None for a direct fit.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.linear_model import Ridge
    >>> Ridge(alpha=2).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([1.])
    """

    _rules = _LeastSquares._rules | {
        "alpha": rule.real(0) | rule.ARRAY_LIKE,
        "max_iter": rule.integer(1) | rule.NONE,
        "solver": rule.one_of("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"),
        "random_state": rule.RANDOM_STATE,
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _resolve_penalties(self, targets: int) -> np.ndarray:
        alphas = np.array(self.alpha, float).ravel()
        if len(alphas) not in (1, targets):
            raise ValueError(f"alpha must be a scalar or have one value per target ({targets}); got {len(alphas)}.")
        if not 0 <= alphas.min() <= alphas.max() < np.inf:
            raise ValueError(f"alpha must be finite and non-negative; got {self.alpha!r}.")
        return alphas.repeat(targets // len(alphas))

    def _store_solution(self, problem: LeastSquaresProblem, solution: LeastSquaresSolution, is_y_1d: bool) -> None:
        super()._store_solution(problem, solution, is_y_1d)
        if len(problem.alphas) == 1:  # scikit-learn's ridge flattens a single column of targets
            self.coef_ = self.coef_.ravel()
        self.solver_, self.n_iter_ = solution.solver, solution.steps

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        check.value("solver_", rule.TEXT)
        if check.take("n_iter_") is not None:
            check.array("n_iter_", (None,), (np.int64,), low=0)
