"""`SVR`."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from sprylearn._base.estimator.model import fitting
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import SQUARABLE, check_values
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.targets import read_targets
from sprylearn.svm._decision_function import DECISION_VALUES
from sprylearn.svm._dual import DualProblem, DualSolver, compute_bounds
from sprylearn.svm._kernel_model import C_CONSTRAINT, KERNEL_CONSTRAINTS, BaseKernelSVM, validate_sample_weight

_MAX_SCALE_RATIO = 1.5  # between the standard deviation and its estimate from the quartiles
_SKLEARN_EPSILON = 0.1


def _compute_deviation(y: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted standard deviation, rescaling `y` so that its squares cannot underflow."""
    if (target_range := np.ptp(y)) == 0:
        return 0.0
    scaled = (y - y.min()) / target_range
    variance = np.average(np.square(scaled - np.average(scaled, weights=weights)), weights=weights)
    return float(target_range * np.sqrt(variance))


def _estimate_target_scales(y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return two estimates of the standard deviation: from the quartiles, and one that also sees a far minority."""
    order = np.argsort(y)
    cumulative_weights = np.cumsum(weights[order])
    # The factor keeps the rounding of the weights from moving a quantile that lies between two rows.
    thresholds = np.array([0.025, 0.25, 0.75, 0.975]) * (cumulative_weights[-1] * (1 - 1e-9))
    low, first_quartile, third_quartile, high = y[order[cumulative_weights.searchsorted(thresholds)]]
    quartile_scale = float(third_quartile - first_quartile) / 1.349
    deviation = _compute_deviation(y, weights)
    if quartile_scale / _MAX_SCALE_RATIO <= deviation <= quartile_scale * _MAX_SCALE_RATIO:
        return deviation, deviation  # so that a standardized target gets scikit-learn's C=1 and epsilon=0.1
    return quartile_scale, max(quartile_scale, _compute_deviation(y.clip(low, high), weights) or deviation)


class SVR(RegressorMixin, BaseKernelSVM):
    """Epsilon-support vector regression.

    Parameters
    ----------
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        Kernel function. A callable takes two sets of samples and returns the kernel matrix between them.
    degree : int, default=3
        Degree of the "poly" kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Kernel coefficient. "auto" is 1 / n_features, and "scale" is 1 / (n_features * X.var()), with the samples
        weighted. For "rbf", X.var() is capped at four times the mean feature variance, so that a feature with a large
        mean cannot flatten the kernel.
    coef0 : float, default=0.0
        Constant term of the "poly" and "sigmoid" kernels.
    tol : float, default=1e-3
        Stopping tolerance on the KKT conditions. With `C="auto"`, it is relative to that `C`. Otherwise, if the range
        of `y` is less than 1, it is relative to that range.
    C : float or "auto", default="auto"
        Weight of the loss relative to the L2 penalty. "auto" is the standard deviation of `y`, or a robust estimate of
        it if `y` is far from normal.
    epsilon : float or "auto", default="auto"
        Half-width of the tube within which errors have no loss. "auto" is a tenth of such a standard deviation. With a
        numeric `C` it is 0.1, unless that is over 4 times larger.
    shrinking : bool, default=True
        Whether to use the shrinking heuristic, which affects only the speed.
    cache_size : float, default=200
        Size of the kernel cache in megabytes, for all threads together.
    verbose : bool, default=False
        Whether to show a progress bar.
    max_iter : int, default=-1
        Maximum number of SMO steps per dual problem. -1 allows ten million plus 2,000 per sample.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    support_ : ndarray of shape (n_SV,)
        Indices of the support vectors in the training data.
    support_vectors_ : {ndarray, sparse array} of shape (n_SV, n_features)
        Support vectors. Empty if the kernel is precomputed.
    n_support_ : ndarray of shape (1,)
        Number of support vectors.
    dual_coef_ : {ndarray, sparse array} of shape (1, n_SV)
        Coefficients of the support vectors in the decision function.
    coef_ : {ndarray, sparse array} of shape (1, n_features)
        Feature weights. Defined only for the linear kernel.
    intercept_ : ndarray of shape (1,)
        Constant term of the decision function.
    n_iter_ : int
        Number of SMO steps.
    fit_status_ : int
        0 if the solver reached `tol`, and 1 otherwise.
    shape_fit_ : tuple of int
        Shape of the training data.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.svm import SVR
    >>> model = SVR(kernel="linear", C=10, epsilon=0.01).fit([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> model.predict([[4]]).round(1)
    array([9.])
    """

    _rules = KERNEL_CONSTRAINTS | {
        "C": rule.one_of("auto") | C_CONSTRAINT,
        "epsilon": rule.one_of("auto") | rule.real(0, SQUARABLE),
    }

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float | str = "auto",
        epsilon: float | str = "auto",
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the regression function.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.
        y : array-like of shape (n_samples,)
            Target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        X = self._read_training(X)
        y = read_targets(y, X.shape[0], self)
        check_values(y[:, None], "y", limit=SQUARABLE)
        weights = validate_sample_weight(sample_weight, len(y))
        gram, ids = self._build_gram(X, weights), np.flatnonzero(weights)
        y, weights = y[ids], weights[ids]
        C, epsilon, scale = self._resolve_parameters(y, weights)
        costs = compute_bounds(C / scale, weights)
        middle = (y.min() + y.max()) / 2  # the intercept absorbs it, and the residuals keep their digits
        solver = DualSolver(gram, self, epsilon / scale)
        targets = (y - middle) / scale
        solution = solver.solve_one(DualProblem(ids, targets, -costs, costs, np.zeros(len(y)), float(np.ptp(targets))))
        used, intercept = solution.beta != 0, scale * solution.intercept + middle
        self._store_expansion(X, gram, ids[used], scale * solution.beta[None, used], np.array([intercept]))
        self.n_iter_, self.fit_status_ = solution.steps, solver.issue_warnings()
        return self

    def _resolve_parameters(self, y: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
        """Return the numeric `C` and `epsilon`, and the unit of `y` in which to solve."""
        C, epsilon, scale = self.C, self.epsilon, 1.0
        if isinstance(C, str) or isinstance(epsilon, str):
            quartile_scale, robust_scale = _estimate_target_scales(y, weights)
            if isinstance(C, str):
                C = scale = robust_scale or 1.0
            if isinstance(epsilon, str):
                epsilon = (quartile_scale or robust_scale) / 10
                if not isinstance(self.C, str) and epsilon > _SKLEARN_EPSILON / 4:
                    epsilon = _SKLEARN_EPSILON
        return float(C), float(epsilon), scale

    def _check_state(self, check: StateCheck) -> None:
        self._check_expansion(check)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the target of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Predicted values.
        """
        return self._evaluate(self._read_rows(X), DECISION_VALUES).ravel()
