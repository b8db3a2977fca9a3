"""Base class of the multi-layer perceptrons: parameters, the training loop and fitted state."""

import math
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.estimator.model import Model, fitting, updating
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import make_random_state
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import Matrix, read_weights
from sprylearn._base.validation.fitted_state import FLOATS, StateCheck
from sprylearn._base.validation.matrix_view import densify_if_cheap
from sprylearn.neural_network._scaling import Scaling, estimate_scaling
from sprylearn.neural_network._training import FIRST_MOMENTS, SECOND_MOMENTS, NetworkTrainer, PackedNetwork

_LIST = rule.instance_of(list, "a list")
_ANY_REAL = rule.real(closed="both")
_MIN_ROWS_FOR_SCALING = 10  # in the first batch of `partial_fit`
_AUTO_BATCH_SIZE = 200  # this and the next two are scikit-learn's values
_MIN_ADAPTIVE_RATE = 1e-6
_ADAPTIVE_RATE_DIVISOR = 5
_DIVERGED_LOSS_RATIO = 100  # of the last loss to the first, far beyond minibatch noise
_DIVERGED = "diverged. Scale the columns of X and the targets, or lower learning_rate_init."


class BaseMultilayerPerceptron(Model):
    """Subclasses implement `_read_targets` and `_compute_validation_score`."""

    _rules = {
        "hidden_layer_sizes": rule.integer(1) | rule.ARRAY_LIKE,
        "activation": rule.one_of("identity", "logistic", "tanh", "relu"),
        "solver": rule.one_of("adam", "sgd", "lbfgs"),
        "alpha": rule.real(0),
        "batch_size": rule.one_of("auto") | rule.integer(1),
        "learning_rate": rule.one_of("constant", "invscaling", "adaptive"),
        "learning_rate_init": rule.real(0, closed="neither"),
        "power_t": rule.real(0),
        "max_iter": rule.integer(1),
        "shuffle": rule.BOOLEAN,
        "random_state": rule.RANDOM_STATE,
        "tol": rule.real(0),
        "verbose": rule.VERBOSE,
        "warm_start": rule.BOOLEAN,
        "momentum": rule.real(0, 1, "both"),
        "nesterovs_momentum": rule.BOOLEAN,
        "early_stopping": rule.BOOLEAN,
        "validation_fraction": rule.real(0, 1),
        "beta_1": rule.real(0, 1),
        "beta_2": rule.real(0, 1),
        "epsilon": rule.real(0, closed="neither"),
        "n_iter_no_change": rule.integer(1)
        | rule.Rule(lambda value: isinstance(value, float) and value == math.inf, "inf"),
        "max_fun": rule.integer(1),
        "standardize": rule.one_of("auto") | rule.BOOLEAN,
        "n_jobs": rule.N_JOBS,
    }
    _private_state = {"_moments", "_steps", "_rate", "_idle_epochs", "_scaling"}
    _accepts_sparse = True
    _moments: np.ndarray | None  # the optimizer's first and second moments, for `partial_fit`
    hidden_layer_sizes: Any
    activation: str
    solver: str
    alpha: float
    batch_size: Any
    learning_rate: str
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    random_state: Any
    tol: float
    verbose: int
    warm_start: bool
    momentum: float
    nesterovs_momentum: bool
    early_stopping: bool
    validation_fraction: float
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: int
    max_fun: int
    standardize: bool | str
    n_jobs: int | None
    loss_curve_: list[float]
    validation_scores_: Any
    validation_loss_curve_: Any
    best_validation_score_: Any
    best_loss_: Any
    out_activation_: str
    n_outputs_: int
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        parameters["standardize"] = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the network, from new initial weights or, with `warm_start`, from those of the previous fit.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Input samples.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Class labels or a binary indicator matrix for classification, and target values for regression.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        warm = self.warm_start is True and self.__sklearn_is_fitted__()
        return (self._fit_incrementally if warm else self._fit_from_scratch)(X, y, sample_weight, False)

    def _check_stochastic_solver(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit requires solver='adam' or solver='sgd'; got solver='lbfgs'.")
        return True

    def _read_targets(self, y: Any, n: int, is_partial_fit: bool) -> tuple[np.ndarray, int, str]:
        """Return the targets in the kernel's format, the number of outputs, and the output activation."""
        raise NotImplementedError

    def _compute_validation_score(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        raise NotImplementedError

    def _compute_validation_loss(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float | None:
        """Return the loss that early stopping follows, or None if it follows `_compute_validation_score`."""
        return None

    def _train(self, X: Any, y: Any, sample_weight: Any, is_partial_fit: bool) -> Self:
        is_first_fit = not self.__sklearn_is_fitted__()
        X = densify_if_cheap(self._read_training(X) if is_first_fit else self._read_rows(X))
        y, outputs, activation = self._read_targets(y, X.shape[0], is_partial_fit)
        if not is_first_fit and (outputs, activation) != (self.n_outputs_, self.out_activation_):
            raise ValueError(f"y needs {outputs} {activation} outputs, which is not what the network was built with.")
        weights = read_weights(sample_weight, len(y))
        order = np.arange(len(y), dtype=np.int64) if weights is None else np.flatnonzero(weights).astype(np.int64)
        with (
            make_random_state(self.random_state) as rng,
            progress_bar(self.verbose, type(self).__name__, 1 if is_partial_fit else self.max_iter, " epochs") as bar,
        ):
            if is_first_fit:
                self._scaling = self._choose_scaling(X, y, weights, outputs, activation, is_partial_fit)
            scaling = None if (fields := vars(self).get("_scaling")) is None else Scaling(**fields)
            if scaling is not None:
                X = scaling.transform_features(X.astype(scaling.choose_dtype(X.dtype), copy=False))
                y = scaling.transform_targets(y, activation)
            if is_first_fit:
                self._initialize_weights(X, outputs, activation, rng)
            elif scaling is not None:
                self.coefs_, self.intercepts_ = scaling.to_standard_units((self.coefs_, self.intercepts_))
            trainer = NetworkTrainer(self._pack_network(X, trainable=True), X, y, weights, self.alpha, self.n_jobs)
            if self.solver == "lbfgs":
                warning = self._run_lbfgs(trainer, order, bar)
            else:
                warning = self._run_epochs(trainer, order, rng, is_partial_fit, bar)
        if scaling is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                self.coefs_, self.intercepts_ = scaling.to_data_units((self.coefs_, self.intercepts_))
        if not (math.isfinite(self.loss_) and all(np.isfinite(part).all() for part in self.coefs_ + self.intercepts_)):
            raise ValueError(f"The loss or weights are not finite: {type(self).__name__} {_DIVERGED}")
        if warning:
            warn_caller(f"{type(self).__name__} {warning}", ConvergenceWarning)
        return self

    _fit_from_scratch, _fit_incrementally = fitting(_train), updating(_train)

    def _choose_scaling(
        self,
        X: Matrix,
        y: np.ndarray,
        weights: np.ndarray | None,
        output_count: int,
        activation: str,
        is_partial_fit: bool,
    ) -> dict[str, np.ndarray] | None:
        is_automatic = isinstance(self.standardize, str)
        if not self.standardize or (is_automatic and is_partial_fit and len(y) < _MIN_ROWS_FOR_SCALING):
            return None
        scaling = estimate_scaling(X, y, weights, output_count, activation, not is_automatic, self.n_jobs)
        return None if scaling is None else scaling._asdict()

    def _initialize_weights(self, X: Matrix, outputs: int, activation: str, rng: np.random.RandomState) -> None:
        """Initialize the weights by the uniform scheme of Glorot and Bengio (2010)."""
        hidden = np.atleast_1d(self.hidden_layer_sizes)
        if hidden.size and (hidden.ndim > 1 or hidden.dtype.kind not in "iu" or hidden.min() < 1):
            raise ValueError(f"hidden_layer_sizes must contain positive integers; got {self.hidden_layer_sizes!r}.")
        shapes = list(pairwise([X.shape[1], *hidden.tolist(), outputs]))
        size = sum(map(math.prod, shapes))
        require_memory(10 * size * X.dtype.itemsize, f"A network of {size:,} weights", "Lower hidden_layer_sizes.")
        self.coefs_, self.intercepts_ = [], []
        for shape in shapes:
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / sum(shape))
            self.coefs_.append(rng.uniform(-bound, bound, shape).astype(X.dtype))
            self.intercepts_.append(rng.uniform(-bound, bound, shape[1]).astype(X.dtype))
        self.n_layers_, self.n_outputs_, self.out_activation_ = len(shapes) + 1, outputs, activation
        self.t_ = self._steps = self._idle_epochs = 0
        self._moments = None
        self._rate = 0.0

    def _pack_network(self, X: Matrix, trainable: bool = False) -> PackedNetwork:
        return PackedNetwork(X, self.coefs_, self.intercepts_, self.activation, self.out_activation_, trainable)

    def _run_lbfgs(self, trainer: NetworkTrainer, order: np.ndarray, bar: Any) -> str | None:
        result = trainer.run_lbfgs(order, self.tol, self.max_iter, self.max_fun, bar)
        self.n_iter_, self.loss_ = min(int(result.nit), self.max_iter), float(result.fun)
        self.coefs_, self.intercepts_ = trainer.network.copy_weights()
        return f"lbfgs failed to converge: {result.message}. Scale X, or raise max_iter." if result.status else None

    def _split_validation_set(
        self, trainer: NetworkTrainer, order: np.ndarray, rng: np.random.RandomState
    ) -> list[np.ndarray]:
        from sklearn.model_selection import train_test_split

        strata = trainer.y[order] > 0 if self.out_activation_ == "logistic" and self.n_outputs_ == 1 else None
        parts = train_test_split(order, random_state=rng, test_size=self.validation_fraction, stratify=strata)
        if len(parts[1]) < 2:
            raise ValueError(
                f"validation_fraction={self.validation_fraction} holds out {len(parts[1])} of {len(order)} samples, "
                "but early stopping requires 2. Raise validation_fraction."
            )
        return parts

    def _resolve_batch_size(self, n: int) -> int:
        if isinstance(self.batch_size, str):
            return min(_AUTO_BATCH_SIZE, n)
        if self.batch_size > n:
            warn_caller(f"batch_size={self.batch_size} exceeds the {n} training samples; using batch_size={n}.")
        return min(int(self.batch_size), n)

    def _prepare_training(self, network: PackedNetwork, is_partial_fit: bool) -> None:
        """Set up the optimizer, and copy the training curves so that a failed fit leaves the old lists unchanged."""
        state, early_stopping = vars(self), self.early_stopping
        if early_stopping and is_partial_fit:
            raise ValueError("partial_fit requires early_stopping=False; got early_stopping=True.")
        self.loss_curve_, self.n_iter_ = list(state.get("loss_curve_", ())), 0
        self.validation_scores_ = list(state.get("validation_scores_") or ()) if early_stopping else None
        self.best_validation_score_ = max(self.validation_scores_, default=-math.inf) if early_stopping else None
        self.validation_loss_curve_ = list(state.get("validation_loss_curve_") or ()) if early_stopping else None
        self.best_loss_ = None if early_stopping else min(self.loss_curve_, default=math.inf)
        if is_partial_fit and self._moments is not None:
            network.write_flat_vector(FIRST_MOMENTS, self._moments[0])
            network.write_flat_vector(SECOND_MOMENTS, self._moments[1])
        else:
            self._steps, self._rate = 0, float(self.learning_rate_init)

    def _run_epochs(
        self, trainer: NetworkTrainer, order: np.ndarray, rng: np.random.RandomState, is_partial_fit: bool, bar: Any
    ) -> str | None:
        """Run the stochastic training loop. Return the text of a convergence warning, or None."""
        network, untrained, adam = trainer.network, self.t_ == 0, self.solver == "adam"
        self._prepare_training(network, is_partial_fit)
        if self.early_stopping:
            order, validation_rows = self._split_validation_set(trainer, order, rng)
            X_validation, validation_weights = (
                trainer.X[validation_rows],
                None if trainer.weights is None else trainer.weights[validation_rows],
            )
        batch, warning = self._resolve_batch_size(len(order)), None
        sizes = np.diff(np.arange(0, len(order), batch), append=len(order))
        sgd_rule = "nesterov" if self.nesterovs_momentum else "momentum"
        step_rule = "adam" if adam else sgd_rule
        decays = self.beta_1 if adam else self.momentum, self.beta_2, self.epsilon
        for epoch in range(self.max_iter):
            if self.shuffle:
                order = rng.permutation(order)
            losses = trainer.run_epoch(order, batch, step_rule, self._rate, decays, self._steps)
            if epoch == 0:
                first_loss = losses[0]
            self.loss_ = float((losses * (sizes / len(order))).sum()) if np.isfinite(losses).all() else math.inf
            if self.loss_ == math.inf:
                if self.early_stopping and self.best_validation_score_ > -math.inf:  # the best weights are finite
                    self.loss_, self._moments = self.loss_curve_[-1], None
                return _DIVERGED
            self.loss_curve_.append(self.loss_)
            self.n_iter_ = epoch + 1
            self.t_ += len(order)
            self._steps += len(losses)
            bar.update()
            if self.early_stopping:
                improvement = self._record_validation(
                    network.predict(X_validation, self.n_jobs), trainer.y[validation_rows], validation_weights
                )
                if improvement > 0:
                    self.coefs_, self.intercepts_ = network.copy_weights()
            else:
                improvement = self.best_loss_ - self.loss_
                self.best_loss_ = min(self.best_loss_, self.loss_)
            if not self._update_schedule(improvement) or is_partial_fit:
                break
        else:
            warning = f"did not converge in max_iter={self.max_iter} epochs. Raise max_iter or tol."
        if not self.early_stopping:
            self.coefs_, self.intercepts_ = network.copy_weights()
        moments = np.array([network.read_flat_vector(FIRST_MOMENTS), network.read_flat_vector(SECOND_MOMENTS)])
        self._moments = moments if np.isfinite(moments).all() else None
        return _DIVERGED if untrained and self.loss_ > _DIVERGED_LOSS_RATIO * max(first_loss, 1) else warning

    def _record_validation(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        """Record an epoch's results on the held-out rows, and return its improvement on the best earlier epoch."""
        score, loss = (
            self._compute_validation_score(outputs, y, weights),
            self._compute_validation_loss(outputs, y, weights),
        )
        improvement = score - self.best_validation_score_
        self.validation_scores_.append(score)
        self.best_validation_score_ = max(self.best_validation_score_, score)
        if loss is not None:
            improvement = min(self.validation_loss_curve_, default=math.inf) - loss
            self.validation_loss_curve_.append(loss)
        return improvement

    def _update_schedule(self, improvement: float) -> bool:
        """Count the epochs without improvement, update the learning rate, and return whether to continue."""
        self._idle_epochs = 0 if improvement >= self.tol else self._idle_epochs + 1
        schedule = self.learning_rate if self.solver == "sgd" else "constant"
        if schedule == "invscaling":
            self._rate = float(self.learning_rate_init / (self.t_ + 1) ** self.power_t)
        if self._idle_epochs > self.n_iter_no_change and schedule == "adaptive" and self._rate > _MIN_ADAPTIVE_RATE:
            self._rate, self._idle_epochs = self._rate / _ADAPTIVE_RATE_DIVISOR, 0
        return self._idle_epochs <= self.n_iter_no_change

    def _compute_outputs(self, X: Any) -> np.ndarray:
        X = densify_if_cheap(self._read_rows(X))
        outputs = self._pack_network(X).predict(X, self.n_jobs)
        if not np.isfinite(outputs).all():
            raise ValueError(
                "The network's outputs overflow: a row is too far from the training data. Check X's units."
            )
        return outputs

    def _check_state(self, check: StateCheck) -> None:
        width, size = check.columns(), 0
        coefs, intercepts = check.value("coefs_", _LIST), check.value("intercepts_", _LIST)
        layers = check.value("n_layers_", rule.integer(2)) - 1
        check.require(len(coefs) == len(intercepts) == layers, "the layers do not match n_layers_")
        for coef, biases in zip(coefs, intercepts, strict=True):
            width = check.numbers(coef, "coefs_", (width, None), FLOATS).shape[1]
            size += coef.size + check.numbers(biases, "intercepts_", (width,), FLOATS).size
            check.require(width > 0, "a layer is empty")
        check.require(check.value("n_outputs_", rule.integer(1)) == width, "n_outputs_ does not match the last layer")
        check.value("out_activation_", rule.one_of("identity", "logistic", "softmax", "exp"))
        for name in ("n_iter_", "t_", "_steps", "_idle_epochs"):
            check.value(name, rule.integer(0))
        for name in ("loss_", "_rate", "best_loss_", "best_validation_score_"):
            if check.has(name):
                check.value(name, _ANY_REAL)
        for name in ("loss_curve_", "validation_scores_", "validation_loss_curve_"):
            if check.has(name):
                check.require(all(map(_ANY_REAL.accepts, check.value(name, _LIST))), f"{name} must hold numbers")
        if check.has("_scaling"):
            Scaling.validate_state(check, "_scaling", self.n_features_in_, width)
        if check.take("_moments") is not None:
            check.array("_moments", (2, size), FLOATS)
