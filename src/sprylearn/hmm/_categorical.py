"""`CategoricalHMM`."""

from typing import Any

import numpy as np

from sprylearn._base.estimator.score_model import compute_log_proportions
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.randomness import Seed
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._kernels.hmm import hmm_inference
from sprylearn._kernels.moments import categorical_tables
from sprylearn.hmm._model import (
    PRIOR,
    Emissions,
    HiddenMarkovModel,
    compute_dirichlet_mode,
    get_shared_constraints,
    validate_distributions,
    validate_prior,
)
from sprylearn.hmm._sequences import Chain, EmissionTable, Emitter, Sequences


class CategoricalHMM(HiddenMarkovModel):
    """A hidden Markov model whose states emit symbols. `X` is one column of integers from 0.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    startprob_prior, transmat_prior, emissionprob_prior : float or array, default=1.0
        Dirichlet parameters. Each adds its excess over 1 to a count.
    n_features : int, default=None
        The number of symbols. None takes it from a preset `emissionprob_`, or else from `X`.
    algorithm : {"viterbi", "map"}, default="viterbi"
        For `predict` and `decode`.
    random_state : int or RandomState, default=None
    n_iter : int, default=1000
    tol : float, default=1e-2
        The fit stops when the log-likelihood gains less. -inf asks for exactly `n_iter` steps.
    verbose : bool, default=False
        Show a progress bar.
    params, init_params : str, default="ste"
        Which of the start, the transitions and the emissions are trained, and which start afresh even if set.
    implementation : {"log", "scaling"}, default="log"
        Ignored: scaling is used wherever it can be shown to give the result of logarithms.
    n_jobs : int, default=None
        The most threads to use. None means all cores.

    Attributes
    ----------
    startprob_ : array of shape (n_components,)
    transmat_ : array of shape (n_components, n_components)
    emissionprob_ : array of shape (n_components, n_symbols)
        Set these three to use the model without a fit, or to start a fit from them.
    monitor_ : has `history`, `iter` and `converged`

    Examples
    --------
    >>> from sprylearn.hmm import CategoricalHMM
    >>> model = CategoricalHMM(2)
    >>> model.startprob_ = [0.5, 0.5]
    >>> model.transmat_ = [[0.9, 0.1], [0.1, 0.9]]
    >>> model.emissionprob_ = [[0.9, 0.1], [0.1, 0.9]]
    >>> model.predict([[0], [0], [1], [1]]).tolist()
    [0, 0, 1, 1]
    """

    _rules = get_shared_constraints("ste") | {"emissionprob_prior": PRIOR, "n_features": rule.NONE | rule.integer(1)}
    _emission_state = {"emissionprob_": "emissionprob_"}

    emissionprob_: np.ndarray

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: int = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.startprob_prior = startprob_prior
        self.transmat_prior = transmat_prior
        self.emissionprob_prior = emissionprob_prior
        self.n_features = n_features
        self.algorithm = algorithm
        self.random_state = random_state
        self.n_iter = n_iter
        self.tol = tol
        self.verbose = verbose
        self.params = params
        self.init_params = init_params
        self.implementation = implementation
        self.n_jobs = n_jobs

    def _initialize_chain(self, k: int, rng: np.random.RandomState) -> Chain:
        """Under even transitions, symbols say nothing about states, and the fit would never get going."""
        return Chain(rng.dirichlet(np.full(k, 1 / k)), rng.dirichlet(np.full(k, 1 / k), k))

    def _read_observations(self, X: Any, width: int) -> np.ndarray:
        is_codes = type(X) is np.ndarray and X.dtype.kind == "i" and X.shape[1:] == (1,) and X.size
        return X if is_codes and "feature_names_in_" not in vars(self) else super()._read_observations(X, width)

    def _bind_emissions(self, X: np.ndarray, sequences: Sequences) -> Emissions:
        return CategoricalEmissions(self, X, sequences)

    def _read_emissions(self, k: int) -> tuple[np.ndarray, int]:
        symbols = np.shape(self.emissionprob_)[-1:]
        return validate_distributions(self.emissionprob_, (k, *symbols), "emissionprob_").reshape(k, -1), 1

    def _store_emissions(self, parameters: np.ndarray) -> None:
        self.emissionprob_ = parameters

    def _sample_emissions(self, parameters: np.ndarray, states: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        return categorical_tables.draw(parameters, states, rng.random_sample(len(states)))[:, None]

    def _count_emission_parameters(self, parameters: np.ndarray) -> int:
        return parameters.size - len(parameters)


class CategoricalEmissions(Emissions):
    def __init__(self, model: CategoricalHMM, X: np.ndarray, sequences: Sequences) -> None:
        if X.shape[1] != 1:
            raise ValueError(f"X must be one column of symbols, but it has {X.shape[1]}. Use X.reshape(-1, 1).")
        column = X[:, 0]
        self.model, self.k, self.stride, self.max_symbol = model, sequences.k, sequences.shape[1], float(column.max())
        in_range = column.min() >= 0 and self.max_symbol < 2**53
        if not in_range or (column.dtype.kind == "f" and (column != np.floor(column)).any()):
            row = ((column < 0) | (column >= 2**53) | (column != np.floor(column))).argmax()
            raise ValueError(f"Symbols must be non-negative integers, but row {row} of X holds {column[row]}.")
        self.codes = contiguous(column, np.int64)

    def start(self, rng: np.random.RandomState) -> np.ndarray:
        model = self.model
        if model._is_preset("e", "emissionprob_"):
            shape = self.k, model.n_features or np.shape(np.atleast_1d(model.emissionprob_))[-1]
            probabilities = validate_distributions(model.emissionprob_, shape, "emissionprob_")
        else:
            symbols = model.n_features or int(self.max_symbol) + 1
            advice = "Number the symbols from 0 without gaps."
            require_memory(64 * symbols * self.stride, f"The probabilities of {symbols:,} symbols", advice)
            probabilities = rng.random_sample((self.k, symbols))
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        self.added = validate_prior(model.emissionprob_prior, probabilities.shape, "emissionprob_prior") - 1
        return probabilities

    def make_emitter(self, parameters: np.ndarray) -> Emitter:
        if self.max_symbol >= (symbols := parameters.shape[1]):
            raise ValueError(
                f"Row {self.codes.argmax()} of X holds the symbol {self.max_symbol:.0f}, but the model knows only 0 to "
                f"{symbols - 1}. Fit it with a larger n_features."
            )

        def emit(in_log_domain: bool) -> EmissionTable:
            table = np.zeros((symbols, self.stride))
            table[:, : self.k] = compute_log_proportions(parameters).T if in_log_domain else parameters.T
            return EmissionTable(table, self.codes)

        return emit

    def run_m_step(self, parameters: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
        if "e" not in self.model.params:
            return parameters
        counts = hmm_inference.tally(posteriors, self.codes, parameters.shape[1])[:, : self.k].T
        return compute_dirichlet_mode(counts, self.added, parameters)
