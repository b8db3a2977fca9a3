"""`SVDD` and `SVDDClassifier`."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OutlierMixin

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.layout_cache import cache_layout, get_current_layout
from sprylearn._base.estimator.model import fitting, updating
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import Matrix
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.matrix_view import like
from sprylearn._base.validation.targets import read_labels, read_targets
from sprylearn.svm._decision_function import DECISION_VALUES, ExpansionEvaluator
from sprylearn.svm._dual import DualSolver
from sprylearn.svm._gram import Gram, call_kernel, compute_squared_norms, to_kernel_rows
from sprylearn.svm._kernel_model import (
    BUILTIN_KERNELS,
    EXPANSION_SOURCES,
    KERNEL_CONSTRAINTS,
    NU_CONSTRAINT,
    KernelModel,
    validate_sample_weight,
)
from sprylearn.svm._svdd_dual import build_sphere_problem, fit_spheres

_DIAGONAL_BLOCK = 128


class _BaseSVDD(KernelModel):
    """Each row of `dual_coef_` defines the center of a sphere in feature space."""

    _private_state = {"_centre_squares"}  # the linear kernel has no use for them

    _centre_squares: np.ndarray

    def _create_evaluator(self) -> ExpansionEvaluator:
        return self._create_expansion(np.zeros(len(self._centre_squares)))

    @property
    def _centers(self) -> Matrix:
        if (centers := get_current_layout(self._layouts, "centers")) is None:
            centers = cache_layout(self, "centers", self._compute_centers, EXPANSION_SOURCES)
        return centers

    def _compute_centers(self) -> Matrix:
        model = self._copy_validated()
        vectors, offsets = model.support_vectors_, model._compute_primal_weights(centered=True)
        return offsets if sparse.issparse(vectors) else vectors[0] + offsets

    def _compute_squared_distances(self, X: Matrix, diagonal: np.ndarray | None = None) -> np.ndarray:
        """Return the squared distance from each sample to each center."""
        center_norms_sq = self._centre_squares
        if self._kernel_name == "linear":
            if not sparse.issparse(X):
                rows, centers = to_kernel_rows(X), like(self._centers, X)
                return np.column_stack([compute_squared_norms(rows, center, self.n_jobs) for center in centers])
            center_norms_sq = compute_squared_norms(to_kernel_rows(self._centers))
        sums = self._evaluate(X, DECISION_VALUES)
        if self._kernel_name == "rbf":
            return (1 + center_norms_sq) - 2 * sums
        if diagonal is None:
            diagonal = self._compute_diagonal(X)
        return diagonal[:, None] - 2 * sums + center_norms_sq

    def _compute_diagonal(self, X: Matrix) -> np.ndarray:
        if self._kernel_name == "callable":
            blocks = (X[start : start + _DIAGONAL_BLOCK] for start in range(0, X.shape[0], _DIAGONAL_BLOCK))
            return np.concatenate([call_kernel(self.kernel, block, block).diagonal() for block in blocks])
        diagonal = self._kernel.compute_diagonal(compute_squared_norms(to_kernel_rows(X), None, self.n_jobs))
        if not np.isfinite(diagonal).all():
            raise ValueError("The kernel values of X are too large for float64. Scale X like the training data.")
        return diagonal

    def _check_spheres(self, check: StateCheck, count: int) -> None:
        check.require(self._check_support(check, count) > 0, "there are no support vectors")
        check.array("_centre_squares", (count,))


class SVDD(OutlierMixin, _BaseSVDD):
    """Support vector data description: the smallest sphere in feature space that contains most of the samples.

    Parameters
    ----------
    nu : float, default=0.1
        Without negative examples, an upper bound on the fraction of training outliers. Their cost is 1 / (nu * n).
    negative_nu : float, default=0.1
        A negative example inside the sphere costs 1 / (negative_nu * n_negative), so lower values are stricter.
        Negative examples do not affect `gamma="scale"`.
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
    radius_ : float
        Radius of the sphere.
    offset_ : float
        `score_samples` minus `decision_function`, which is the negated squared radius.
    support_ : ndarray of shape (n_SV,)
        Indices of the support vectors in the training data.
    support_vectors_ : {ndarray, sparse array} of shape (n_SV, n_features)
        Support vectors. Empty if the kernel is precomputed.
    dual_coef_ : {ndarray, sparse array} of shape (1, n_SV)
        The center, as a weighted mean of the support vectors. Negative examples have negative weights.
    n_iter_ : int
        Number of SMO steps.
    fit_status_ : int
        0 if the solver reached `tol`, and 1 otherwise.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.svm import SVDD
    >>> model = SVDD(nu=0.01, kernel="linear").fit([[-3, 0], [3, 0], [0, 1]])
    >>> round(model.radius_, 6), model.predict([[0, 2], [0, 4]])
    (3.0, array([ 1, -1]))
    """

    _rules = KERNEL_CONSTRAINTS | {"nu": NU_CONSTRAINT, "negative_nu": NU_CONSTRAINT}
    _private_state = {"_common_diagonal"}

    def __init__(
        self,
        *,
        nu: float = 0.1,
        negative_nu: float = 0.1,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self.nu = nu
        self.negative_nu = negative_nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the sphere.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.
        y : array-like of shape (n_samples,), default=None
            -1 marks a negative example, which the sphere should exclude. Any other value marks a target sample.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        X = self._read_training(X)
        weights = validate_sample_weight(sample_weight, X.shape[0])
        inside = np.full(len(weights), True) if y is None else read_targets(y, len(weights), self) != -1
        if not weights[inside].any():
            raise ValueError("Every row with a positive weight has y = -1, so there are no target samples.")
        gram = self._build_gram(X, weights * inside)
        solver = DualSolver(gram, self)
        (sphere,) = fit_spheres(solver, [build_sphere_problem(gram, weights, inside, self.nu, self.negative_nu)], 1)
        support, coefficients, self.radius_, center_norm_sq, self.n_iter_, _ = sphere
        self._store_support(X, support, coefficients[None])
        self._centre_squares = np.array([center_norm_sq])
        has_constant_diagonal = self._kernel_name == "precomputed" and np.ptp(gram.diagonal) <= 1e-6 * abs(
            gram.diagonal[0]
        )
        self._common_diagonal = float(gram.diagonal[0]) if has_constant_diagonal else None
        self.fit_status_ = solver.issue_warnings()
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit the sphere, and classify the training samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.
        y : array-like of shape (n_samples,), default=None
            -1 marks a negative example, which the sphere should exclude. Any other value marks a target sample.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 for an inlier and -1 for an outlier.
        """
        self.fit(X, y, sample_weight)
        return self.predict(X, self._read_rows(X).diagonal() if self._kernel_name == "precomputed" else None)

    @property
    def offset_(self) -> float:
        """The negated squared radius."""
        return -(self.radius_**2)

    def _check_state(self, check: StateCheck) -> None:
        self._check_spheres(check, 1)
        check.value("radius_", rule.real(0, 1e150))
        check.value("_common_diagonal", rule.NONE | rule.real(closed="neither"))
        check.value("n_iter_", rule.integer(0))

    def score_samples(self, X: Any, diagonal: Any = None) -> np.ndarray:
        """Compute the negated squared distance of each sample from the center.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.
        diagonal : float or array-like of shape (n_samples,), default=None
            K(x, x) for each sample. Only for kernel="precomputed", where it is required unless the training kernel
            matrix had a constant diagonal.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Lower scores are more anomalous.
        """
        X = self._read_rows(X)
        if self._kernel_name == "precomputed":
            diagonal = self._common_diagonal if diagonal is None else diagonal
            if diagonal is None:
                raise ValueError("This precomputed kernel has no constant diagonal. Pass K(x, x) as diagonal=.")
            diagonal = np.asarray(diagonal, float)
            if diagonal.shape not in ((), X.shape[:1]) or not np.isfinite(diagonal).all():
                raise ValueError(f"diagonal must hold a finite number for each of the {X.shape[0]} rows.")
            diagonal = diagonal.reshape(-1)
        elif diagonal is not None:
            raise ValueError(f"diagonal requires kernel='precomputed'; got kernel={self._kernel_name!r}.")
        return -self._compute_squared_distances(X, diagonal).ravel()

    def decision_function(self, X: Any, diagonal: Any = None) -> np.ndarray:
        """Compute the squared radius minus the squared distance from the center.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.
        diagonal : float or array-like of shape (n_samples,), default=None
            K(x, x) for each sample. Only for kernel="precomputed", where it is required unless the training kernel
            matrix had a constant diagonal.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Negative for outliers.
        """
        return self.score_samples(X, diagonal) - self.offset_

    def predict(self, X: Any, diagonal: Any = None) -> np.ndarray:
        """Classify each sample as inside or outside the sphere.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.
        diagonal : float or array-like of shape (n_samples,), default=None
            K(x, x) for each sample. Only for kernel="precomputed", where it is required unless the training kernel
            matrix had a constant diagonal.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 for an inlier and -1 for an outlier.
        """
        return np.where(self.decision_function(X, diagonal) >= 0, 1, -1)


class SVDDClassifier(Classifier, _BaseSVDD):
    """A classifier with one SVDD sphere per class. It can reject outliers, and add classes without a refit.

    Parameters
    ----------
    nu : float, default=0.1
        Upper bound on the fraction of a class that falls outside its sphere.
    negative_nu : float, default=None
        If given, the other classes of the same call are negative examples, as for `SVDD`. The spheres then depend on
        which classes were fitted together.
    outlier_label : int, float or str, default=None
        Label for a sample outside every sphere. With None, such a sample gets the class of greatest membership.
    kernel : {"rbf", "linear", "poly", "sigmoid"}, default="rbf"
        Kernel function. `fit` fixes the kernel and its parameters for later calls to `add_classes`.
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
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    radii_ : ndarray of shape (n_classes,)
        Radius of each sphere.
    support_ : ndarray of shape (n_SV,)
        Indices of the support vectors in the concatenated inputs of `fit` and `add_classes`.
    support_vectors_ : {ndarray, sparse array} of shape (n_SV, n_features)
        Support vectors.
    dual_coef_ : sparse array of shape (n_classes, n_SV)
        Each center, as a weighted mean of the support vectors.
    n_iter_ : ndarray of shape (n_classes,)
        Number of SMO steps for each class.
    n_samples_seen_ : int
        Number of samples passed to `fit` and `add_classes`.
    fit_status_ : int
        0 if the solver reached `tol`, and 1 otherwise.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.svm import SVDDClassifier
    >>> model = SVDDClassifier(kernel="linear", outlier_label=-1).fit([[0], [2], [10], [12]], [0, 0, 1, 1])
    >>> model.predict([[1], [6], [11]])
    array([ 0, -1,  1])
    """

    _rules = KERNEL_CONSTRAINTS | {
        "nu": rule.real(0, 1, closed="neither"),
        "negative_nu": rule.NONE | NU_CONSTRAINT,
        "outlier_label": rule.NONE | rule.TEXT | rule.real(closed="neither"),
        "kernel": rule.one_of(*BUILTIN_KERNELS),
    }

    def __init__(
        self,
        *,
        nu: float = 0.1,
        negative_nu: float | None = None,
        outlier_label: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self.nu = nu
        self.negative_nu = negative_nu
        self.outlier_label = outlier_label
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a sphere to each class. A class whose samples all have weight 0 is omitted.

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
        X = self._read_training(X)
        weights = validate_sample_weight(sample_weight, X.shape[0])
        classes, codes = read_labels(y, len(weights), self)
        gram = self._build_gram(X, weights)
        self.classes_, self.radii_, self._centre_squares = classes[:0], np.empty(0), np.empty(0)
        self.support_, self.support_vectors_, self.dual_coef_ = np.empty(0, np.int64), X[:0], sparse.csr_array((0, 0))
        self.n_iter_, self.n_samples_seen_ = np.empty(0, np.int64), 0
        self.fit_status_ = self._add_spheres(X, gram, classes, codes, weights).issue_warnings()
        return self

    @updating
    def add_classes(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a sphere to each new class, and leave the existing spheres unchanged.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.
        y : array-like of shape (n_samples,)
            Class labels, none of which may be in `classes_`.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        X = like(self._read_rows(X), self.support_vectors_)
        self._check_state(StateCheck(self))
        weights = validate_sample_weight(sample_weight, X.shape[0])
        classes, codes = read_labels(y, len(weights), self)
        if _is_text(classes) != _is_text(self.classes_):
            raise ValueError(f"The new classes {classes.tolist()} and the old must be all text or all numbers.")
        if known := np.intersect1d(classes, self.classes_).tolist():
            raise ValueError(f"The classes {known} already have spheres. To change one, call fit with all the rows.")
        gram = Gram(X, weights, self._kernel, self.n_jobs)
        self.fit_status_ |= self._add_spheres(X, gram, classes, codes, weights).issue_warnings()
        return self

    def _add_spheres(
        self, X: Matrix, gram: Gram, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray
    ) -> DualSolver:
        present = np.flatnonzero(np.bincount(codes, weights))
        self.classes_ = np.concatenate([self.classes_, classes[present]])
        self._get_output_labels()
        solver = DualSolver(gram, self)
        problems = (build_sphere_problem(gram, weights, codes == code, self.nu, self.negative_nu) for code in present)
        spheres = fit_spheres(solver, problems, len(present))
        supports, coefficients, radii, center_norms_sq, steps, is_point = zip(*spheres, strict=True)
        support, columns = np.unique(np.concatenate(supports), return_inverse=True)
        added = sparse.csr_array((np.concatenate(coefficients), columns, np.cumsum([0, *map(len, supports)])))

        order = np.argsort(self.classes_)
        self.classes_ = self.classes_[order]
        self.radii_ = np.append(self.radii_, np.where(is_point, 0, radii))[order]
        self._centre_squares = np.append(self._centre_squares, center_norms_sq)[order]
        self.n_iter_ = np.append(self.n_iter_, steps)[order]
        self.dual_coef_ = sparse.csr_array(sparse.block_diag([self.dual_coef_, added]))[order]
        self.support_ = np.append(self.support_, support + self.n_samples_seen_)
        self.support_vectors_ = (sparse if sparse.issparse(X) else np).vstack([self.support_vectors_, X[support]])
        self.n_samples_seen_ += X.shape[0]
        return solver

    def _get_output_labels(self) -> np.ndarray:
        """Return the classes, followed by `outlier_label` if it is set."""
        label = self.outlier_label
        if label is None:
            return self.classes_
        if isinstance(label, str) != _is_text(self.classes_) or label in self.classes_.tolist():
            raise ValueError(f"outlier_label={label!r} must be of the same kind as the classes, and not one of them.")
        return np.append(self.classes_, label)

    def _check_state(self, check: StateCheck) -> None:
        k = check.labels(check.take("classes_"))
        self._check_spheres(check, k)
        check.require(not self._kernel.is_precomputed, "the kernel has no formula")
        check.array("radii_", (k,), low=0, high=1e150)
        check.array("n_iter_", (k,), (np.int64,), 0)
        check.value("n_samples_seen_", rule.integer(1))

    def memberships(self, X: Any) -> np.ndarray:
        """Compute 1 - (distance / radius)^2 for each sample and class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        memberships : ndarray of shape (n_samples, n_classes)
            1 at the center of a sphere, 0 on its surface, and negative outside it.
        """
        squared_norms = self._compute_squared_distances(self._read_rows(X))
        radii = self.radii_
        if not radii.all():  # a class of one distinct row gets a sphere that is small beside the others
            min_radius = radii[radii > 0].min() if radii.any() else np.sqrt(np.abs(self._centre_squares).max()) or 1.0
            radii = np.where(radii > 0, radii, min_radius / 1000)
        with np.errstate(over="ignore"):
            return np.maximum(1 - squared_norms / radii / radii, -1e300)

    def decision_function(self, X: Any) -> np.ndarray:
        """Evaluate the decision function.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The `memberships`, or for two classes that of the second minus that of the first.
        """
        memberships = self.memberships(X)
        return memberships[:, 1] - memberships[:, 0] if len(self.classes_) == 2 else memberships

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of greatest membership, or `outlier_label` for a sample outside every sphere.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Predicted class labels.
        """
        memberships = self.memberships(X)
        best = memberships.argmax(axis=1)
        if self.outlier_label is not None:
            best[memberships.max(axis=1) < 0] = len(self.classes_)
        return self._get_output_labels()[best]


def _is_text(classes: np.ndarray) -> bool:
    return classes.dtype.kind in "OUST"
