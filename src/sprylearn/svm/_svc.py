"""`SVC`."""

from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from sprylearn._base.estimator.atomic_state import on_snapshot
from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.model import fitting
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.targets import read_labels, weigh_classes
from sprylearn.svm._decision_function import CLASS_INDEX, DECISION_VALUES, OVR_SCORES, Coefficients
from sprylearn.svm._dual import DualSolver, compute_bounds
from sprylearn.svm._kernel_model import (
    C_CONSTRAINT,
    KERNEL_CONSTRAINTS,
    BaseKernelSVM,
    check_two_classes,
    validate_sample_weight,
)
from sprylearn.svm._one_vs_one import assign_folds, fit_pairs
from sprylearn.svm._pairwise_coupling import couple_probabilities


def _check_probability_enabled(model: SVC) -> bool:
    if not model.probability:
        raise AttributeError("predict_proba requires probability=True; got probability=False.")
    return True


class SVC(Classifier, BaseKernelSVM):
    """C-support vector classification, with a one-vs-one scheme for more than two classes.

    Parameters
    ----------
    C : float, default=1.0
        Weight of the hinge loss relative to the L2 penalty. Lower values regularize more.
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
    shrinking : bool, default=True
        Whether to use the shrinking heuristic, which affects only the speed.
    probability : bool, default=False
        Whether to fit Platt scaling by five-fold cross-validation. This enables `predict_proba`, and `predict` then
        returns the most probable class.
    tol : float, default=1e-3
        Stopping tolerance on the maximal violation of the KKT conditions, as LIBSVM defines it.
    cache_size : float, default=200
        Size of the kernel cache in megabytes, for all threads together.
    class_weight : dict or "balanced", default=None
        Factor on `C` for each class.
    verbose : bool, default=False
        Whether to show a progress bar.
    max_iter : int, default=-1
        Maximum number of SMO steps per dual problem. -1 allows ten million plus 2,000 per sample.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` returns a column per class or per pair of classes.
    break_ties : bool, default=False
        Whether to break tied votes by the decision values, instead of choosing the first class.
    random_state : int or RandomState, default=None
        Controls the cross-validation folds if `probability` is True.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    class_weight_ : ndarray of shape (n_classes,)
        Factor on `C` for each class.
    support_ : ndarray of shape (n_SV,)
        Indices of the support vectors in the training data.
    support_vectors_ : {ndarray, sparse array} of shape (n_SV, n_features)
        Support vectors. Empty if the kernel is precomputed.
    n_support_ : ndarray of shape (n_classes,)
        Number of support vectors of each class. The support vectors are grouped by class.
    dual_coef_ : {ndarray, sparse array} of shape (n_classes - 1, n_SV)
        Coefficient of each support vector against each of the other classes.
    coef_ : {ndarray, sparse array} of shape (n_pairs, n_features)
        Feature weights. Defined only for the linear kernel.
    intercept_ : ndarray of shape (n_pairs,)
        Constant terms of the decision functions.
    n_iter_ : ndarray of shape (n_pairs,)
        Number of SMO steps for each pair of classes.
    probA_, probB_ : ndarray of shape (n_pairs,)
        Parameters of Platt scaling, with LIBSVM's signs. Empty unless `probability` is True.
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
    >>> from sprylearn.svm import SVC
    >>> model = SVC().fit([[-2, -1], [-1, -1], [1, 1], [2, 1]], [0, 0, 1, 1])
    >>> model.predict([[-1, -2], [3, 1]])
    array([0, 1])
    """

    _rules = KERNEL_CONSTRAINTS | {
        "C": C_CONSTRAINT,
        "probability": rule.BOOLEAN,
        "class_weight": rule.CLASS_WEIGHT,
        "decision_function_shape": rule.one_of("ovr", "ovo"),
        "break_ties": rule.BOOLEAN,
        "random_state": rule.RANDOM_STATE,
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a binary SVM to each pair of classes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.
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
        self.classes_, codes = read_labels(y, X.shape[0], self)
        k, weights = len(self.classes_), validate_sample_weight(sample_weight, len(codes))
        self.class_weight_ = weigh_classes(self.class_weight, self.classes_, codes, weights)
        effective_weights = weights * self.class_weight_[codes]
        costs = compute_bounds(self.C, effective_weights)
        check_two_classes(self.classes_, codes, costs)
        folds = None
        if self.probability:
            with make_random_state(self.random_state) as rng:
                folds = assign_folds(codes, costs > 0, rng)
        gram = self._build_gram(X, weights)
        solver = DualSolver(gram, self)
        pairs = fit_pairs(solver, codes, k, costs, effective_weights, folds)

        self.n_support_ = np.bincount(codes[pairs.support], minlength=k).astype(np.int32)
        sign = -1.0 if k == 2 else 1.0  # with two classes, scikit-learn makes the second the positive one
        self._store_expansion(X, gram, pairs.support, sign * pairs.coefficients, sign * pairs.intercepts)
        self.probA_, self.probB_ = -pairs.curves
        self.n_iter_, self.fit_status_ = pairs.steps, solver.issue_warnings()
        return self

    def _get_coefficients(self) -> tuple[Coefficients, int]:
        k, (rows, points, values) = len(self.classes_), Coefficients.from_matrix(self.dual_coef_)
        own = np.arange(k).repeat(self.n_support_)[points]
        other = rows + (rows >= own)
        first, second = np.minimum(own, other), np.maximum(own, other)
        return Coefficients(first * (2 * k - first - 1) // 2 + second - first - 1, points, values), k * (k - 1) // 2

    def _check_state(self, check: StateCheck) -> None:
        k = check.labels(check.take("classes_"))
        check.require(k > 1, "there is only one class")
        self._check_expansion(check, k)
        check.array("class_weight_", (k,), low=0)
        pairs = len(check.array("n_iter_", self.intercept_.shape, (np.int64,), 0))
        curves = len(check.array("probB_", check.array("probA_", (None,)).shape))
        check.require(curves in (0, pairs), "probA_ does not have a value for each pair")

    def decision_function(self, X: Any) -> np.ndarray:
        """Evaluate the decision function.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.

        Returns
        -------
        scores : ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            For two classes, the signed margin. Otherwise, with "ovo", the margin of each pair; with "ovr", the votes
            of each class plus a term below 1/3 that increases with its margins.
        """
        X = self._read_rows(X)
        if len(self.classes_) == 2:
            return self._evaluate(X, DECISION_VALUES).ravel()
        return self._evaluate(X, OVR_SCORES if self.decision_function_shape == "ovr" else DECISION_VALUES)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class with the most votes, or the most probable class if `probability` is True.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Predicted class labels.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties=True requires decision_function_shape='ovr'; got 'ovo'.")
        X = self._read_rows(X)
        if self.probability and len(self.probA_):
            return self.classes_.take(self._compute_probabilities(X).argmax(axis=1))
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_.take(self._evaluate(X, OVR_SCORES).argmax(axis=1))
        return self.classes_[self._evaluate(X, CLASS_INDEX)]

    @available_if(_check_probability_enabled)
    @on_snapshot
    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate class probabilities. This requires `probability=True`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Class probabilities, in the order of `classes_`.
        """
        X = self._read_rows(X)
        if not len(self.probA_):
            raise NotFittedError("predict_proba requires a fit with probability=True. Call fit again.")
        return self._compute_probabilities(X)

    @available_if(_check_probability_enabled)
    @on_snapshot
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Estimate the logarithms of the class probabilities. This requires `probability=True`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples. With kernel="precomputed", their kernel values against the training samples.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Log-probabilities, in the order of `classes_`.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _compute_probabilities(self, X: Any) -> np.ndarray:
        k, margins = len(self.classes_), self._evaluate(X, DECISION_VALUES)
        pair_probabilities = expit(margins * (self.probA_ if k == 2 else -self.probA_) - self.probB_)
        present = self.n_support_ > 0
        if present.all() or present.sum() < 2:
            return couple_probabilities(pair_probabilities, k)
        first, second = np.triu_indices(k, 1)  # a class whose rows all had weight 0 cannot occur
        probabilities = np.zeros((len(pair_probabilities), k))
        probabilities[:, present] = couple_probabilities(
            pair_probabilities[:, present[first] & present[second]], int(present.sum())
        )
        return probabilities
