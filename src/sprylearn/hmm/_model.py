"""What hidden Markov models share, whatever their states emit."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from sprylearn._base.estimator.model import Model, updating
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats.em import run_em
from sprylearn._base.stats.gaussians import read_array_with_shape
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import SQUARABLE, read_matrix
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._kernels.moments import categorical_tables
from sprylearn.hmm._sequences import COUNTS, LIKELIHOOD, POSTERIORS, Chain, Emitter, Sequences

PRIOR = rule.real() | rule.ARRAY_LIKE
ALGORITHM = rule.one_of("viterbi", "map")


def get_shared_constraints(letters: str) -> dict[str, rule.Rule]:
    # Other letters are ignored, as in hmmlearn, so that one string serves both models.
    letter_constraint = rule.Rule(lambda value: isinstance(value, str), f"a str of letters among {letters!r}")
    return {
        "n_components": rule.integer(1, 2**31 - 2),
        "startprob_prior": PRIOR,
        "transmat_prior": PRIOR,
        "algorithm": ALGORITHM,
        "random_state": rule.RANDOM_STATE,
        "n_iter": rule.integer(0),
        "tol": rule.real(closed="both"),
        "verbose": rule.VERBOSE,
        "params": letter_constraint,
        "init_params": letter_constraint,
        "implementation": rule.one_of("log", "scaling"),
        "n_jobs": rule.N_JOBS,
    }


class Monitor(NamedTuple):
    history: list[float]  # the log-likelihood before each step
    iter: int
    converged: bool  # the last gain was below `tol`
    tol: float
    n_iter: int


class Emissions:
    """What the states emit, bound to some observations. `parameters` is whatever a subclass needs."""

    def start(self, rng: np.random.RandomState) -> Any:
        raise NotImplementedError

    def make_emitter(self, parameters: Any) -> Emitter:
        raise NotImplementedError

    def run_m_step(self, parameters: Any, posteriors: np.ndarray) -> Any:
        raise NotImplementedError


class HiddenMarkovModel(Model):
    """Users set attributes, change them in place and predict without a fit, so each call looks at them afresh."""

    _largest_value = SQUARABLE
    _private_state = {"_history", "_converged"}
    _emission_state: ClassVar[dict[str, str]]  # the public name of each stored attribute

    n_components: int
    startprob_prior: Any
    transmat_prior: Any
    algorithm: str
    random_state: Seed
    n_iter: int
    tol: float
    verbose: int
    params: str
    init_params: str
    n_jobs: int | None
    startprob_: np.ndarray
    transmat_: np.ndarray

    def _bind_emissions(self, X: np.ndarray, sequences: Sequences) -> Emissions:
        raise NotImplementedError

    def _read_emissions(self, k: int) -> tuple[Any, int]:
        """The parameters of the emissions, checked, and the number of columns that they are for."""
        raise NotImplementedError

    def _store_emissions(self, parameters: Any) -> None:
        raise NotImplementedError

    def _sample_emissions(self, parameters: Any, states: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        raise NotImplementedError

    def _count_emission_parameters(self, parameters: Any) -> int:
        """The number of free parameters."""
        raise NotImplementedError

    def _initialize_chain(self, k: int, rng: np.random.RandomState) -> Chain:
        return Chain(np.full(k, 1 / k), np.full((k, k), 1 / k))

    def _is_preset(self, letter: str, name: str) -> bool:
        return letter not in self.init_params and name in vars(self)

    def _list_missing_attributes(self) -> list[str]:
        names = {"startprob_": "startprob_", "transmat_": "transmat_"} | self._emission_state
        return [public for name, public in names.items() if name not in vars(self)]

    def __sklearn_is_fitted__(self) -> bool:
        return not self._list_missing_attributes()

    def _require_fitted(self) -> None:
        if missing := self._list_missing_attributes():
            raise NotFittedError(f"{type(self).__name__} is not fitted. Call fit, or assign {', '.join(missing)}.")

    def _get_checked_parameters(self) -> tuple[Chain, Any, int]:
        """Checked copies of the attributes, kept while those hold the same values, and the number of columns."""
        self._require_fitted()
        arrays = (np.asarray(vars(self)[name]) for name in ("startprob_", "transmat_", *self._emission_state))
        key = [(array.shape, array.dtype, array.tobytes()) for array in arrays]
        cached = self._layouts.get("parameters")
        if cached is None or cached[0] != key:
            k = np.size(self.startprob_)
            start = validate_distributions(self.startprob_, (k,), "startprob_")
            chain = Chain(start, validate_distributions(self.transmat_, (k, k), "transmat_"))
            cached = self._layouts["parameters"] = key, (chain, *self._read_emissions(k))
        return cached[1]

    def _check_state(self, check: StateCheck) -> None:
        for name in ("startprob_", "transmat_", *self._emission_state):
            check.take(name)
        self._get_checked_parameters()
        if "n_features_in_" in vars(self):
            check.columns()
            check.value("_history", rule.instance_of(list, "a list"))
            check.value("_converged", rule.BOOLEAN)

    @property
    def monitor_(self) -> Monitor:
        """The course of the last fit."""
        history = vars(self).get("_history")
        if history is None:
            raise AttributeError(f"This {type(self).__name__} has no monitor_ until it is fitted.")
        return Monitor(history, len(history), self._converged, self.tol, self.n_iter)

    @updating
    def fit(self, X: Any, lengths: Any = None) -> Self:
        """Estimate the parameters by the Baum-Welch algorithm.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The observations of all sequences, one after another.
        lengths : array-like of shape (n_sequences,), default=None
            The number of rows in each sequence of `X`. None means one sequence.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        label_names = vars(self).keys() & {"feature_names_in_", "_column_keys"}
        if label_names and self._is_preset("m", "means_"):
            X = self._read_rows(X)  # the means are for the columns of the last fit
        else:
            for name in label_names:
                delattr(self, name)
            X = self._read_training(X)
        k = int(self.n_components)
        sequences = Sequences(lengths, len(X), k, self.n_jobs)
        emissions = self._bind_emissions(X, sequences)
        start_prior = validate_prior(self.startprob_prior, (k,), "startprob_prior")
        transition_prior = validate_prior(self.transmat_prior, (k, k), "transmat_prior")

        def step(parameters: tuple[Chain, Any]) -> tuple[float, tuple[Chain, Any]]:
            (start, transitions), emitted = parameters
            likelihood, counts = sequences.run_forward_backward(COUNTS, parameters[0], emissions.make_emitter(emitted))
            if "s" in self.params:
                start = compute_dirichlet_mode(counts[k], (start_prior - 1) * (start > 0), start)
            if "t" in self.params:
                transitions = compute_dirichlet_mode(
                    counts[:k], (transition_prior - 1) * (transitions > 0), transitions
                )
            return likelihood, (Chain(start, transitions), emissions.run_m_step(emitted, sequences.lattice))

        with progress_bar(self.verbose, type(self).__name__, self.n_iter, " iterations") as progress:
            run = run_em(
                self._initialize_parameters(emissions, k),
                step,
                self.n_iter,
                lambda gain: bool(gain < self.tol),
                progress,
            )
        self.startprob_, self.transmat_ = run.parameters[0]
        self._history, self._converged = run.history, run.converged
        self._store_emissions(run.parameters[1])
        if not run.converged and self.n_iter and self.tol > -math.inf:
            message = f"{type(self).__name__} did not converge in n_iter={self.n_iter} iterations. Raise n_iter or tol."
            warn_caller(message, ConvergenceWarning)
        return self

    def _initialize_parameters(self, emissions: Emissions, k: int) -> tuple[Chain, Any]:
        with make_random_state(self.random_state) as rng:
            start, transitions = self._initialize_chain(k, rng)
        if self._is_preset("s", "startprob_"):
            start = validate_distributions(self.startprob_, (k,), "startprob_")
        if self._is_preset("t", "transmat_"):
            transitions = validate_distributions(self.transmat_, (k, k), "transmat_")
        with make_random_state(self.random_state) as rng:
            return Chain(start, transitions), emissions.start(rng)

    def _read_observations(self, X: Any, width: int) -> np.ndarray:
        if vars(self).get("n_features_in_") == width:
            return self._read_rows(X)
        X = read_matrix(X, owner=self, limit=SQUARABLE)
        if X.shape[1] != width:
            raise ValueError(f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {width} features.")
        return X

    def _prepare_inference(self, X: Any, lengths: Any) -> tuple[Sequences, Chain, Emitter]:
        chain, parameters, width = self._get_checked_parameters()
        X = self._read_observations(X, width)
        sequences = Sequences(lengths, len(X), len(chain.start), self.n_jobs)
        return sequences, chain, self._bind_emissions(X, sequences).make_emitter(parameters)

    def score(self, X: Any, lengths: Any = None) -> float:
        """Return the log-likelihood of the sequences.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The observations of all sequences, one after another.
        lengths : array-like of shape (n_sequences,), default=None
            The number of rows in each sequence of `X`. None means one sequence.

        Returns
        -------
        log_likelihood : float
            The total over the sequences, which is -inf if one is impossible.
        """
        sequences, chain, emitter = self._prepare_inference(X, lengths)
        return sequences.run_forward_backward(LIKELIHOOD, chain, emitter)[0]

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, np.ndarray]:
        """Return the log-likelihood and the posterior state probabilities.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The observations of all sequences, one after another.
        lengths : array-like of shape (n_sequences,), default=None
            The number of rows in each sequence of `X`. None means one sequence.

        Returns
        -------
        log_likelihood : float
            The total over the sequences, which is -inf if one is impossible.
        posteriors : ndarray of shape (n_samples, n_components)
            The probability of each state at each step, given the whole sequence.
        """
        sequences, chain, emitter = self._prepare_inference(X, lengths)
        return sequences.run_forward_backward(POSTERIORS, chain, emitter)[0], contiguous(
            sequences.lattice[:, : sequences.k]
        )

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Return the posterior state probabilities.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The observations of all sequences, one after another.
        lengths : array-like of shape (n_sequences,), default=None
            The number of rows in each sequence of `X`. None means one sequence.

        Returns
        -------
        posteriors : ndarray of shape (n_samples, n_components)
            The probability of each state at each step, given the whole sequence.
        """
        return self.score_samples(X, lengths)[1]

    def decode(self, X: Any, lengths: Any = None, algorithm: str | None = None) -> tuple[float, np.ndarray]:
        """Find the most probable states.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The observations of all sequences, one after another.
        lengths : array-like of shape (n_sequences,), default=None
            The number of rows in each sequence of `X`. None means one sequence.
        algorithm : {"viterbi", "map"}, default=None
            "viterbi" finds the most probable path, and "map" the most probable state at each step. None uses the
            estimator's `algorithm`.

        Returns
        -------
        log_probability : float
            Of the observations together with `states`.
        states : ndarray of shape (n_samples,)
            The state of each step.
        """
        algorithm = self.algorithm if algorithm is None else algorithm
        ALGORITHM.check(algorithm, "algorithm", type(self).__name__)
        sequences, chain, emitter = self._prepare_inference(X, lengths)
        if algorithm == "viterbi":
            return sequences.run_viterbi(chain, emitter)
        sequences.run_forward_backward(POSTERIORS, chain, emitter)
        path = sequences.lattice[:, : sequences.k].argmax(axis=1)
        return sequences.compute_path_log_probability(chain, emitter, path), path

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Return the states that `decode` finds.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The observations of all sequences, one after another.
        lengths : array-like of shape (n_sequences,), default=None
            The number of rows in each sequence of `X`. None means one sequence.

        Returns
        -------
        states : ndarray of shape (n_samples,)
            The state of each step.
        """
        return self.decode(X, lengths)[1]

    def _n_parameters(self) -> int:
        chain, parameters, _ = self._get_checked_parameters()
        return len(chain.start) ** 2 - 1 + self._count_emission_parameters(parameters)

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Return the Akaike information criterion.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The observations of all sequences, one after another.
        lengths : array-like of shape (n_sequences,), default=None
            The number of rows in each sequence of `X`. None means one sequence.

        Returns
        -------
        aic : float
            Lower is better.
        """
        return -2 * self.score(X, lengths) + 2 * self._n_parameters()

    def bic(self, X: Any, lengths: Any = None) -> float:
        """Return the Bayesian information criterion.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The observations of all sequences, one after another.
        lengths : array-like of shape (n_sequences,), default=None
            The number of rows in each sequence of `X`. None means one sequence.

        Returns
        -------
        bic : float
            Lower is better.
        """
        return -2 * self.score(X, lengths) + self._n_parameters() * math.log(len(X))

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, currstate: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw one random sequence.

        Parameters
        ----------
        n_samples : int, default=1
            The length of the sequence.
        random_state : int or RandomState, default=None
            None uses the estimator's `random_state`.
        currstate : int, default=None
            The first state. None draws it from `startprob_`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The observations.
        states : ndarray of shape (n_samples,)
            The state of each step.
        """
        chain, parameters, _ = self._get_checked_parameters()
        k = len(chain.start)
        rule.integer(1).check(n_samples, "n_samples", "sample")
        (rule.NONE | rule.integer(0, k - 1)).check(currstate, "currstate", "sample")
        rows = np.vstack([chain.transitions, chain.start if currstate is None else np.arange(k) == currstate])
        with make_random_state(self.random_state if random_state is None else random_state) as rng:
            states = categorical_tables.draw(rows, None, rng.random_sample(n_samples), k)
            return self._sample_emissions(parameters, states, rng), states

    def get_stationary_distribution(self) -> np.ndarray:
        """Return the long-run fraction of time in each state.

        Returns
        -------
        distribution : ndarray of shape (n_components,)
            If it depends on the first state, it is the one that `startprob_` leads to.
        """
        (start, transitions), _, _ = self._get_checked_parameters()
        lazy_transitions = (transitions + np.eye(len(start))) / 2  # which has the same limit, and no period
        for _ in range(1100):  # 2**1100 steps outlast the rarest transition that a float can hold
            previous, lazy_transitions = lazy_transitions, lazy_transitions @ lazy_transitions
            lazy_transitions /= lazy_transitions.sum(axis=1, keepdims=True)
            if (np.abs(lazy_transitions - previous) <= 1e-14 * previous).all():
                break
        return start @ lazy_transitions


def validate_distributions(distributions: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    values = read_array_with_shape(distributions, shape, name)
    sums = values.sum(axis=-1)
    if not values.size or values.min() < 0 or np.abs(sums - 1).max() > 1e-5:
        raise ValueError(f"{name} must be non-negative and sum to 1{' in each row' * (len(shape) > 1)}. Got {sums}.")
    return values


def validate_prior(prior: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """A finite number, or an array that broadcasts to the shape."""
    values = np.asarray(prior, float)
    is_broadcastable = values.ndim <= len(shape) and all(
        a in (1, b) for a, b in zip(values.shape[::-1], shape[::-1], strict=False)
    )
    if not is_broadcastable or not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, and a number or an array of shape {shape}. Got {prior!r}.")
    return values


def compute_dirichlet_mode(counts: np.ndarray, added: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """The mode of each row's Dirichlet posterior. A row with no counts stays as it was."""
    counts = np.maximum(counts + added, 0)
    totals = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, totals, out=previous.copy(), where=totals > 0)
