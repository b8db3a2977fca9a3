"""`OneClassSVM`."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from sprylearn._base.estimator.model import fitting
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn.svm._decision_function import DECISION_VALUES
from sprylearn.svm._dual import (
    DualProblem,
    DualSolver,
    build_feasible_start,
    compute_bounds,
    compute_enclosing_intercept,
)
from sprylearn.svm._kernel_model import KERNEL_CONSTRAINTS, NU_CONSTRAINT, BaseKernelSVM, validate_sample_weight


class OneClassSVM(OutlierMixin, BaseKernelSVM):
    """Novelty detection by a hyperplane that separates the samples from the origin in feature space.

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
        Stopping tolerance on the maximal violation of the KKT conditions, as LIBSVM defines it.
    nu : float, default=0.5
        Upper bound on the fraction of training outliers, and lower bound on the fraction of support vectors.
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
    offset_ : ndarray of shape (1,)
        `score_samples` minus `decision_function`.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.svm import OneClassSVM
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2], [3]]).predict([[1.5], [20]])
    array([ 1, -1])
    """

    _rules = KERNEL_CONSTRAINTS | {"nu": NU_CONSTRAINT}
    _sums_to_zero = False

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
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
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the support of the distribution of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        X = self._read_training(X)
        weights = validate_sample_weight(sample_weight, X.shape[0])
        gram, ids = self._build_gram(X, weights, allow_centering=False), np.flatnonzero(weights)
        upper, zeros = compute_bounds(1, weights[ids]), np.zeros(len(ids))
        total = self.nu * upper.sum()
        scale = float(self.nu * (upper * np.abs(gram.diagonal[ids])).sum())
        solver = DualSolver(gram, self)
        start = build_feasible_start(upper, total, gram.squared_norms[ids])
        solution = solver.solve_one(DualProblem(ids, zeros, zeros, upper, start, scale))
        used = solution.beta != 0
        self._store_expansion(
            X, gram, ids[used], solution.beta[None, used], np.array([compute_enclosing_intercept(solution, scale)])
        )
        self.offset_ = -self.intercept_
        self.n_iter_, self.fit_status_ = solution.steps, solver.issue_warnings()
        return self

    def _check_state(self, check: StateCheck) -> None:
        self._check_expansion(check)
        check.array("offset_", (1,))

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the signed margin of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Negative for outliers.
        """
        return self._evaluate(self._read_rows(X), DECISION_VALUES).ravel()

    def score_samples(self, X: Any) -> np.ndarray:
        """Compute the decision function without its offset.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Lower scores are more anomalous.
        """
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Classify each sample as an inlier or an outlier.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 for an inlier and -1 for an outlier.
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)
