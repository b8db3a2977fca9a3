"""`MLPClassifier` and `MLPRegressor`."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.metrics import r2_score
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.float64_score import Float64ScoreMixin
from sprylearn._base.estimator.model import updating
from sprylearn._base.estimator.score_model import compute_log_proportions
from sprylearn._base.runtime.randomness import Seed
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.targets import declare_classes, read_batch_labels, read_target_array, read_targets
from sprylearn.neural_network._model import BaseMultilayerPerceptron


class MLPClassifier(Classifier, BaseMultilayerPerceptron):
    """Multi-layer perceptron for binary, multiclass or multilabel classification, trained on the log loss.

    With the same `random_state`, it uses scikit-learn's initial weights and batches.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(100,)
        Number of units in each hidden layer.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        Activation function of the hidden layers.
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        Optimizer: Adam, stochastic gradient descent with momentum, or full-batch L-BFGS.
    alpha : float, default=1e-4
        Strength of the L2 penalty, which is divided by the total sample weight of each batch.
    batch_size : int or "auto", default="auto"
        Number of samples per minibatch. "auto" is min(200, n_samples).
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        Learning rate schedule of "sgd". "invscaling" divides the initial rate by (t_ + 1) ** power_t. "adaptive"
        divides the rate by 5 after more than `n_iter_no_change` epochs without improvement.
    learning_rate_init : float, default=1e-3
        Initial learning rate of "adam" and "sgd".
    power_t : float, default=0.5
        Exponent of the "invscaling" schedule.
    max_iter : int, default=200
        Maximum number of epochs, or of iterations for "lbfgs".
    shuffle : bool, default=True
        Whether to shuffle the samples before each epoch.
    random_state : int or RandomState, default=None
        Controls the initial weights, the shuffling and the validation split.
    tol : float, default=1e-4
        Smallest improvement that counts as progress. For "lbfgs", the tolerance on the gradient.
    verbose : bool, default=False
        Whether to show a progress bar.
    warm_start : bool, default=False
        Whether `fit` starts from the weights of the previous fit.
    momentum : float, default=0.9
        Momentum of "sgd".
    nesterovs_momentum : bool, default=True
        Whether "sgd" uses Nesterov's momentum.
    early_stopping : bool, default=False
        Whether to measure progress on a validation set, and keep the weights that score best on it.
    validation_fraction : float, default=0.1
        Fraction of the samples to hold out for `early_stopping`.
    beta_1 : float, default=0.9
        Decay rate of Adam's first moment estimate.
    beta_2 : float, default=0.999
        Decay rate of Adam's second moment estimate.
    epsilon : float, default=1e-8
        Constant added to the denominator of Adam's update.
    n_iter_no_change : int, default=10
        Training stops after more than this many consecutive epochs that improve by less than `tol`.
    max_fun : int, default=15000
        Maximum number of loss evaluations by "lbfgs".
    scoring : {"loss", "accuracy"}, default="loss"
        Validation metric that `early_stopping` monitors. Accuracy does not reflect progress on a rare class.
    standardize : bool or "auto", default="auto"
        Whether to train on standardized features and regression targets. "auto" does so if their offset or scale does
        not suit the initial weights. `coefs_` and `intercepts_` are always in the units of the data.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    coefs_ : list of ndarray
        Weight matrix of each layer, of shape (n_inputs, n_outputs).
    intercepts_ : list of ndarray
        Bias vector of each layer.
    loss_ : float
        Training loss of the last epoch.
    best_loss_ : float or None
        Lowest training loss, or None with `early_stopping`.
    loss_curve_ : list of float
        Training loss of each epoch.
    validation_scores_ : list of float or None
        With `early_stopping`, the validation accuracy or R² of each epoch.
    validation_loss_curve_ : list of float or None
        With `early_stopping`, the validation log loss of each epoch. Empty unless the log loss is monitored.
    best_validation_score_ : float or None
        With `early_stopping`, the highest validation score.
    n_iter_ : int
        Number of epochs or iterations in the last call.
    t_ : int
        Total number of training samples processed.
    n_layers_ : int
        Number of layers, including the input and output layers.
    n_outputs_ : int
        Number of output units.
    out_activation_ : str
        Activation function of the output layer.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.neural_network import MLPClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> MLPClassifier(solver="lbfgs", random_state=0).fit(X, y).predict(X)
    array([0, 1, 1, 0])
    """

    _rules = BaseMultilayerPerceptron._rules | {"scoring": rule.one_of("loss", "accuracy")}
    classes_: np.ndarray

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Seed = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
        scoring: str = "loss",
        standardize: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.max_fun = max_fun
        self.scoring = scoring
        self.standardize = standardize
        self.n_jobs = n_jobs

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        super()._migrate_version_1(parameters, state)
        parameters["scoring"] = "accuracy"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(BaseMultilayerPerceptron._check_stochastic_solver)
    @updating
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on a batch of samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Class labels, or a binary indicator matrix.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.
        classes : array-like of shape (n_classes,), default=None
            All class labels. Required in the first call.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        declare_classes(self, classes)
        return self._train(X, y, sample_weight, True)

    def _read_targets(self, y: Any, n: int, is_partial_fit: bool) -> tuple[np.ndarray, int, str]:
        y = read_target_array(y.toarray() if sparse.issparse(y) else y, n, self, multi_output=True)
        if y.ndim == 2 and y.shape[1] > 1:
            if y.dtype.kind not in "iufb" or not np.isin(y, (0, 1)).all():
                raise ValueError(f"A y with {y.shape[1]} columns must be a multilabel indicator matrix of 0 and 1.")
            self.classes_ = np.arange(y.shape[1])
            return np.ascontiguousarray(y, float), y.shape[1], "logistic"
        y = column_or_1d(y, warn=True) if y.ndim == 2 else y
        if "coefs_" in vars(self) and not is_partial_fit:
            new_classes = np.unique(y)
            if new_classes.tolist() != self.classes_.tolist():
                raise ValueError(
                    f"warm_start=True requires the classes {self.classes_.tolist()}, as in the previous fit; y has "
                    f"{new_classes.tolist()}. Set warm_start=False."
                )
        codes = read_batch_labels(self, y, n)
        k = len(self.classes_)
        return (codes, k, "softmax") if k > 2 else (codes.astype(float)[:, None], 1, "logistic")

    def _predict_class_indices(self, outputs: np.ndarray) -> np.ndarray:
        if self.out_activation_ == "softmax":
            return outputs.argmax(axis=1)
        return ((outputs > 0.5) & (len(self.classes_) > 1)).astype(np.int64)

    def _compute_validation_score(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        return float(
            np.average((self._predict_class_indices(outputs) == y).reshape(len(y), -1).all(axis=1), weights=weights)
        )

    def _compute_validation_loss(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float | None:
        if self.scoring == "accuracy" or len(self.classes_) == 1:  # with one class, the loss has no minimum
            return None
        if self.out_activation_ == "softmax":
            likelihoods = np.take_along_axis(outputs, y[:, None], axis=1)
        else:
            likelihoods = np.where(y > 0, outputs, 1 - outputs)
        log_likelihoods = np.log(np.fmax(likelihoods, np.finfo(outputs.dtype).eps), dtype=float)
        return -float(np.average(log_likelihoods.sum(axis=1), weights=weights))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class, or the labels of a multilabel problem.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_labels)
            Predicted class labels, or a binary indicator matrix.
        """
        codes = self._predict_class_indices(self._compute_outputs(X))
        return codes if codes.ndim == 2 and codes.shape[1] > 1 else self.classes_[codes.ravel()]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probability of each class or label.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Class probabilities, in the order of `classes_`.
        """
        outputs = self._compute_outputs(X)
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Estimate the log-probability of each class or label.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Log-probabilities, in the order of `classes_`.
        """
        probabilities = self.predict_proba(X)
        return compute_log_proportions(probabilities).astype(probabilities.dtype, copy=False)

    def _check_state(self, check: StateCheck) -> None:
        super()._check_state(check)
        k = check.labels(check.take("classes_"))
        check.require(self.n_outputs_ == k or (self.n_outputs_ == 1 and k == 2), "classes_ does not match the outputs")


class MLPRegressor(Float64ScoreMixin, BaseMultilayerPerceptron):
    """Multi-layer perceptron for one or several real targets. Early stopping monitors R².

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        Loss function. "poisson" requires non-negative targets, and uses an exponential output activation.
    hidden_layer_sizes : sequence of int, default=(100,)
        Number of units in each hidden layer.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        Activation function of the hidden layers.
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        Optimizer: Adam, stochastic gradient descent with momentum, or full-batch L-BFGS.
    alpha : float, default=1e-4
        Strength of the L2 penalty, which is divided by the total sample weight of each batch.
    batch_size : int or "auto", default="auto"
        Number of samples per minibatch. "auto" is min(200, n_samples).
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        Learning rate schedule of "sgd". "invscaling" divides the initial rate by (t_ + 1) ** power_t. "adaptive"
        divides the rate by 5 after more than `n_iter_no_change` epochs without improvement.
    learning_rate_init : float, default=1e-3
        Initial learning rate of "adam" and "sgd".
    power_t : float, default=0.5
        Exponent of the "invscaling" schedule.
    max_iter : int, default=200
        Maximum number of epochs, or of iterations for "lbfgs".
    shuffle : bool, default=True
        Whether to shuffle the samples before each epoch.
    random_state : int or RandomState, default=None
        Controls the initial weights, the shuffling and the validation split.
    tol : float, default=1e-4
        Smallest improvement that counts as progress. For "lbfgs", the tolerance on the gradient.
    verbose : bool, default=False
        Whether to show a progress bar.
    warm_start : bool, default=False
        Whether `fit` starts from the weights of the previous fit.
    momentum : float, default=0.9
        Momentum of "sgd".
    nesterovs_momentum : bool, default=True
        Whether "sgd" uses Nesterov's momentum.
    early_stopping : bool, default=False
        Whether to measure progress on a validation set, and keep the weights that score best on it.
    validation_fraction : float, default=0.1
        Fraction of the samples to hold out for `early_stopping`.
    beta_1 : float, default=0.9
        Decay rate of Adam's first moment estimate.
    beta_2 : float, default=0.999
        Decay rate of Adam's second moment estimate.
    epsilon : float, default=1e-8
        Constant added to the denominator of Adam's update.
    n_iter_no_change : int, default=10
        Training stops after more than this many consecutive epochs that improve by less than `tol`.
    max_fun : int, default=15000
        Maximum number of loss evaluations by "lbfgs".
    standardize : bool or "auto", default="auto"
        Whether to train on standardized features and regression targets. "auto" does so if their offset or scale does
        not suit the initial weights. `coefs_` and `intercepts_` are always in the units of the data.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    coefs_ : list of ndarray
        Weight matrix of each layer, of shape (n_inputs, n_outputs).
    intercepts_ : list of ndarray
        Bias vector of each layer.
    loss_ : float
        Training loss of the last epoch.
    best_loss_ : float or None
        Lowest training loss, or None with `early_stopping`.
    loss_curve_ : list of float
        Training loss of each epoch.
    validation_scores_ : list of float or None
        With `early_stopping`, the validation accuracy or R² of each epoch.
    validation_loss_curve_ : list of float or None
        With `early_stopping`, the validation log loss of each epoch. Empty unless the log loss is monitored.
    best_validation_score_ : float or None
        With `early_stopping`, the highest validation score.
    n_iter_ : int
        Number of epochs or iterations in the last call.
    t_ : int
        Total number of training samples processed.
    n_layers_ : int
        Number of layers, including the input and output layers.
    n_outputs_ : int
        Number of output units.
    out_activation_ : str
        Activation function of the output layer.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.neural_network import MLPRegressor
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 4, 9]
    >>> MLPRegressor(solver="lbfgs", max_iter=2000, tol=1e-2, random_state=0).fit(X, y).score(X, y) > 0.99
    True
    """

    _rules = BaseMultilayerPerceptron._rules | {"loss": rule.one_of("squared_error", "poisson")}

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Seed = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
        standardize: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.loss = loss
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.max_fun = max_fun
        self.standardize = standardize
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    @available_if(BaseMultilayerPerceptron._check_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on a batch of samples.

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
        return self._fit_incrementally(X, y, sample_weight, True)

    def _read_targets(self, y: Any, n: int, is_partial_fit: bool) -> tuple[np.ndarray, int, str]:
        y = read_targets(y, n, self, multi_output=True)
        y = (column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y).reshape(n, -1)
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(f"loss='poisson' requires a non-negative y; its minimum is {y.min():g}.")
        return y, y.shape[1], "exp" if self.loss == "poisson" else "identity"

    def _compute_validation_score(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        with np.errstate(over="ignore"):
            return float(r2_score(y, outputs, sample_weight=weights)) if np.isfinite(outputs).all() else -np.inf

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predicted values.
        """
        outputs = self._compute_outputs(X)
        return outputs.ravel() if outputs.shape[1] == 1 else outputs
