"""Base classes of the kernel SVMs: parameters, support vectors and evaluation of the decision function."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from sprylearn._base.estimator.layout_cache import cache_layout, get_current_layout
from sprylearn._base.estimator.model import Model
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import SQUARABLE, Matrix, as_matrix, read_weights
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn.svm._decision_function import Coefficients, ExpansionEvaluator
from sprylearn.svm._gram import Gram, Kernel

BUILTIN_KERNELS = ("linear", "poly", "rbf", "sigmoid")
KERNEL_CONSTRAINTS = {
    "kernel": rule.one_of(*BUILTIN_KERNELS, "precomputed") | rule.CALLABLE,
    "degree": rule.integer(0, 2**31 - 1),
    "gamma": rule.one_of("scale", "auto") | rule.real(0, 1e300),
    "coef0": rule.real(closed="neither"),
    "tol": rule.real(0, closed="neither"),
    "shrinking": rule.BOOLEAN,
    "cache_size": rule.real(0, closed="neither"),
    "verbose": rule.VERBOSE,
    "max_iter": rule.integer(-1),
    "n_jobs": rule.N_JOBS,
}
C_CONSTRAINT = rule.real(0, closed="right")
NU_CONSTRAINT = rule.real(0, 1, closed="right")
EXPANSION_SOURCES = ("support_", "support_vectors_", "dual_coef_", "intercept_", "n_support_")


def validate_sample_weight(sample_weight: Any, n: int) -> np.ndarray:
    if sample_weight is not None and np.all(np.asarray(sample_weight, float) <= 0):
        raise ValueError("Every value of sample_weight is zero or negative. At least one must be positive.")
    weights = read_weights(sample_weight, n)
    return np.ones(n) if weights is None else weights


def _to_object_array(X: Any) -> np.ndarray | None:
    """Return `X` as an object array if it lists non-numeric items for a callable kernel, and otherwise None."""
    if not (isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1) or not len(X):
        return None
    try:
        np.asarray(X, float)
    except TypeError, ValueError:
        return np.fromiter(X, object, len(X))
    return None


def check_two_classes(classes: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"y must have at least 2 classes; got 1 class, {classes.tolist()[0]!r}. To model one class, use SVDD or "
            "OneClassSVM."
        )
    if np.count_nonzero(np.bincount(codes, weights)) < 2:
        raise ValueError("sample_weight and class_weight leave only one class with a positive weight; 2 are required.")


class KernelModel(Model):
    """A model defined by support vectors. Kernel parameters are fitted state, so `set_params` cannot invalidate it."""

    _private_state = {"_kernel_name", "_gamma", "_coef0", "_degree"}
    _largest_value = SQUARABLE
    _accepts_sparse = True

    kernel: Any
    gamma: Any
    coef0: float
    degree: int
    n_jobs: int | None
    support_: np.ndarray
    support_vectors_: Matrix
    dual_coef_: Matrix

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    @property
    def _kernel(self) -> Kernel:
        return Kernel(self._kernel_name, self._gamma, self._coef0, self._degree)

    def _create_evaluator(self) -> ExpansionEvaluator:
        raise NotImplementedError

    def _evaluate(self, X: Matrix, output_kind: int) -> np.ndarray:
        if (evaluator := get_current_layout(self._layouts, "evaluator")) is None:
            evaluator = cache_layout(self, "evaluator", self._build_evaluator, EXPANSION_SOURCES)
        return evaluator(X, output_kind, self.n_jobs)

    def _build_evaluator(self) -> ExpansionEvaluator:
        return self._copy_validated()._create_evaluator()

    def _copy_validated(self) -> Self:
        """Return a shallow copy whose state is valid. SciPy's sparse products trust indices that a user may edit."""
        copy = self._variant(_layouts={})
        copy._check_state(StateCheck(copy))
        return copy

    def _read_training(self, X: Any) -> Matrix:
        if callable(self.kernel) and (items := _to_object_array(X)) is not None:
            self.n_features_in_ = 1
            return items
        return super()._read_training(X)

    def _read_rows(self, X: Any) -> Matrix:
        if self._is_fast_path_input(X) and self.support_vectors_.ndim == 2:
            return X
        self._require_fitted()
        if self.support_vectors_.ndim == 2:
            return super()._read_rows(X)
        if (items := _to_object_array(X)) is None:
            raise ValueError("This model was fitted on a list of items that are not numbers, so X must be one too.")
        return items

    def _build_gram(self, X: Matrix, weights: np.ndarray, allow_centering: bool = True) -> Gram:
        gram = Gram(X, weights, (self.kernel, self.gamma, self.coef0, self.degree), self.n_jobs, allow_centering)
        self._layouts.clear()
        self._kernel_name, self._gamma, self._coef0, self._degree, _ = gram.kernel
        return gram

    def _store_support(self, X: Matrix, support: np.ndarray, coefficients: np.ndarray) -> None:
        self.support_ = support.astype(np.int64, copy=False)
        self.support_vectors_ = np.empty((0, 0)) if self._kernel_name == "precomputed" else X[support]
        self.dual_coef_ = sparse.csr_array(coefficients) if sparse.issparse(X) else coefficients

    def _get_coefficients(self) -> tuple[Coefficients, int]:
        """Return the coefficients of the kernel expansion, and its number of outputs."""
        return Coefficients.from_matrix(self.dual_coef_), self.dual_coef_.shape[0]

    def _compute_primal_weights(self, centered: bool) -> Matrix:
        """Return the primal weights of the linear kernel. `centered` is more accurate, if the coefficients sum to 0."""
        vectors = self.support_vectors_
        if centered and not sparse.issparse(vectors) and len(vectors):
            vectors = vectors - vectors[0].astype(float)
        (outputs, points, values), count = self._get_coefficients()
        matrix = sparse.coo_array((values, (outputs, points)), shape=(count, vectors.shape[0]))
        return as_matrix(matrix @ vectors, "coef_", self, accept_sparse=True)

    def _create_expansion(
        self, intercepts: np.ndarray, class_count: int = 0, centered: bool = False
    ) -> ExpansionEvaluator:
        name, feature_count = self._kernel_name, self.n_features_in_
        if name == "linear":
            identity = Coefficients.create_identity(len(intercepts))
            return ExpansionEvaluator(
                self._kernel, self._compute_primal_weights(centered), identity, intercepts, feature_count, class_count
            )
        if name == "callable" and not callable(self.kernel):
            raise ValueError(f"The model was fitted with a callable kernel, but kernel={self.kernel!r}. Refit it.")
        points = self.support_ if name == "precomputed" else self.support_vectors_
        function = self.kernel if name == "callable" else None
        return ExpansionEvaluator(
            self._kernel, points, self._get_coefficients()[0], intercepts, feature_count, class_count, function
        )

    def _check_support(self, check: StateCheck, coefficient_rows: int) -> int:
        """Check what `_build_gram` and `_store_support` record, and return the number of support vectors."""
        feature_count = check.columns()
        precomputed = (
            check.value("_kernel_name", rule.one_of(*BUILTIN_KERNELS, "precomputed", "callable")) == "precomputed"
        )
        check.value("_gamma", rule.real(0, 1e300))
        check.value("_coef0", KERNEL_CONSTRAINTS["coef0"])
        check.value("_degree", KERNEL_CONSTRAINTS["degree"])
        check.value("fit_status_", rule.integer(0, 1))
        count = len(check.indices("support_", (None,), below=feature_count if precomputed else 2**62))
        if self._kernel_name != "callable" or np.shape(check.take("support_vectors_")) != (count,):
            _check_matrix(
                check, self, "support_vectors_", (0, 0) if precomputed else (count, feature_count), FLOATS, SQUARABLE
            )
        _check_matrix(check, self, "dual_coef_", (coefficient_rows, count), (np.float64,), 1e300)
        return count


def _check_matrix(
    check: StateCheck, model: Model, name: str, shape: tuple[int, int], dtypes: Any, limit: float
) -> None:
    """A dense or sparse matrix, which may be empty."""
    matrix = check.take(name)
    if not sparse.issparse(matrix):
        check.array(name, shape, dtypes, -limit, limit)
        return
    check.require(matrix.shape == shape and matrix.format == "csr", f"{name} has shape {matrix.shape}")
    check.numbers(matrix.data, name, (None,), dtypes, -limit, limit)
    if min(shape):
        setattr(model, name, as_matrix(matrix, name, None, accept_sparse=True))
    else:
        check.require(not matrix.indptr.any(), f"{name} is empty but has stored values")


class BaseKernelSVM(KernelModel):
    """A kernel model whose outputs are kernel expansions plus intercepts, with scikit-learn's attributes."""

    _sums_to_zero = True  # whether the coefficients of each output sum to 0

    intercept_: np.ndarray
    n_support_: np.ndarray

    @property
    def coef_(self) -> Matrix:
        """Feature weights, of shape (n_outputs, n_features). Defined only for the linear kernel."""
        self._require_fitted()
        if self._kernel_name != "linear":
            raise AttributeError(
                f"coef_ requires kernel='linear'; this model was fitted with kernel={self._kernel_name!r}."
            )
        primal_weights = self._copy_validated()._compute_primal_weights(self._sums_to_zero)
        (primal_weights.data if sparse.issparse(primal_weights) else primal_weights).flags.writeable = False
        return primal_weights

    def _create_evaluator(self) -> ExpansionEvaluator:
        return self._create_expansion(self.intercept_, len(getattr(self, "classes_", ())), self._sums_to_zero)

    def _store_expansion(
        self, X: Matrix, gram: Gram, support: np.ndarray, coefficients: np.ndarray, intercepts: np.ndarray
    ) -> None:
        self._store_support(X, support, coefficients)
        self.shape_fit_ = X.shape
        if "classes_" not in vars(self):
            self.n_support_ = np.array([len(support)], np.int32)
        if self._kernel_name == "linear" and gram.origin is not None:
            intercepts = intercepts - (self._compute_primal_weights(centered=True) * gram.origin).sum(axis=1)
        self.intercept_ = intercepts

    def _check_expansion(self, check: StateCheck, class_count: int | None = None) -> None:
        count = self._check_support(check, class_count - 1 if class_count else 1)
        check.array("intercept_", (class_count * (class_count - 1) // 2 if class_count else 1,))
        counts = check.array("n_support_", (class_count or 1,), (np.int32,), 0, count)
        check.require(counts.sum() == count, "n_support_ does not add up to the support vectors")
        check.value("shape_fit_", rule.instance_of(tuple, "a tuple"))
        if class_count is None:
            check.value("n_iter_", rule.integer(0))
