"""`GaussianHMM`."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.distance.lloyd import Problem
from sprylearn._base.distance.standardized_kmeans import improve_partition
from sprylearn._base.estimator.score_model import SCORES
from sprylearn._base.runtime.randomness import Seed
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.stats import gaussians
from sprylearn._base.stats.gaussians import Components, read_array_with_shape, read_spread
from sprylearn._base.stats.moments import Kind, Moments, accumulate, outer_products
from sprylearn._base.stats.sample import Sample
from sprylearn._base.stats.variance_floor import FLOOR_RULES, measure_column_scales
from sprylearn._base.validation import parameters as rule
from sprylearn._kernels.common.matrix_view import Metric
from sprylearn.hmm._model import PRIOR, Emissions, HiddenMarkovModel, get_shared_constraints, validate_prior
from sprylearn.hmm._sequences import EmissionTable, Emitter, Sequences


class GaussianHMM(HiddenMarkovModel):
    """A hidden Markov model whose states emit Gaussian rows.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    covariance_type : {"diag", "spherical", "tied", "full"}, default="diag"
    min_covar : float or "auto", default="auto"
        Added to the variances of the start. "auto" adds 1e-3 of a robust variance of each column.
    startprob_prior, transmat_prior : float or array, default=1.0
        Dirichlet parameters. Each adds its excess over 1 to a count.
    means_prior, means_weight : float or array, default=0
        A mean is pulled towards the prior as if by that many rows.
    covars_prior : float, array, "auto" or "variance", default="auto"
        Added to each state's sums of squares and products. "auto" and "variance" instead add the floor of
        `GaussianMixture`'s `reg_covar` to each state's variances, so that units do not matter.
    covars_weight : float or array, default=1
        Its excess over 1, or over n_features if tied or full, is added to the count that divides those sums.
    algorithm : {"viterbi", "map"}, default="viterbi"
        For `predict` and `decode`.
    random_state : int or RandomState, default=None
    n_iter : int, default=1000
    tol : float, default=1e-2
        The fit stops when the log-likelihood gains less. -inf asks for exactly `n_iter` steps.
    verbose : bool, default=False
        Show a progress bar.
    params, init_params : str, default="stmc"
        Which of the start, transitions, means and covariances are trained, and which start afresh even if set.
    implementation : {"log", "scaling"}, default="log"
        Ignored: scaling is used wherever it can be shown to give the result of logarithms.
    init_means : {"auto", "kmeans"}, default="auto"
        "auto" is k-means, on standardized columns if that gives a clearly likelier start. If its clusters are far
        apart, the covariances start from the pooled one and not from that of all rows.
    n_jobs : int, default=None
        The most threads to use. None means all cores.

    Attributes
    ----------
    startprob_ : array of shape (n_components,)
    transmat_ : array of shape (n_components, n_components)
    means_ : array of shape (n_components, n_features)
    covars_ : array of shape (n_components, n_features, n_features)
        It may also be set in the shape of `GaussianMixture.covariances_`. Set these four to use the model without
        a fit, or to start a fit from them.
    monitor_ : has `history`, `iter` and `converged`
    n_features : int

    Examples
    --------
    >>> from sprylearn.hmm import GaussianHMM
    >>> X = [[0.0], [0.2], [0.1], [5.0], [5.2], [5.1]]
    >>> sorted(GaussianHMM(2, random_state=0).fit(X).means_.ravel().round(1).tolist())
    [0.1, 5.1]
    """

    _rules = get_shared_constraints("stmc") | {
        "covariance_type": rule.one_of(*gaussians.KINDS),
        "min_covar": rule.one_of("auto") | rule.real(0),
        "means_prior": PRIOR,
        "means_weight": PRIOR,
        "covars_prior": rule.one_of(*FLOOR_RULES) | PRIOR,
        "covars_weight": PRIOR,
        "init_means": rule.one_of("auto", "kmeans"),
    }
    _emission_state = {"means_": "means_", "_covars": "covars_", "_kind": "covars_"}

    means_: np.ndarray

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | str = "auto",
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = "auto",
        covars_weight: Any = 1,
        algorithm: str = "viterbi",
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: int = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        init_means: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.min_covar = min_covar
        self.startprob_prior = startprob_prior
        self.transmat_prior = transmat_prior
        self.means_prior = means_prior
        self.means_weight = means_weight
        self.covars_prior = covars_prior
        self.covars_weight = covars_weight
        self.algorithm = algorithm
        self.random_state = random_state
        self.n_iter = n_iter
        self.tol = tol
        self.verbose = verbose
        self.params = params
        self.init_params = init_params
        self.implementation = implementation
        self.init_means = init_means
        self.n_jobs = n_jobs

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        parameters["init_means"] = "kmeans"
        continues_training = "c" not in parameters["init_params"]
        if continues_training and isinstance(parameters["covars_prior"], str):
            parameters["covars_prior"] = "variance"

    @property
    def n_features(self) -> int:
        return np.shape(self.means_)[1]

    @n_features.setter
    def n_features(self, width: int) -> None:
        """Programs for hmmlearn set it beside the means, which already say it."""

    @property
    def covars_(self) -> np.ndarray:
        """A whole matrix for each state."""
        covars, kind = self._covars, self._kind
        if kind == "full":
            return covars
        if kind == "tied":
            return np.tile(covars, (len(vars(self).get("means_", range(self.n_components))), 1, 1))
        return covars.reshape(len(covars), -1, 1) * np.eye(covars.shape[1] if kind == "diag" else self.n_features)

    @covars_.setter
    def covars_(self, values: Any) -> None:
        self._rules["covariance_type"].check(self.covariance_type, "covariance_type", "GaussianHMM")
        covars = _compact_covariances(self.covariance_type, np.array(values, float))
        if not covars.size:
            raise ValueError("covars_ is empty.")
        read_spread(self.covariance_type, covars, len(covars), covars.shape[-1], "covars_")
        self._covars, self._kind = covars, self.covariance_type

    def _bind_emissions(self, X: np.ndarray, sequences: Sequences) -> Emissions:
        return GaussianEmissions(self, X, sequences)

    def _read_emissions(self, k: int) -> tuple[Components, int]:
        self._rules["covariance_type"].check(self._kind, "covariance_type", "GaussianHMM")
        d = max(np.shape(np.atleast_1d(self.means_))[-1], 1)
        means = read_array_with_shape(self.means_, (k, d), "means_")
        return Components(self._kind, means, *read_spread(self._kind, self._covars, k, d, "covars_")), d

    def _store_emissions(self, parameters: Components) -> None:
        self._kind, self.means_, self._covars, _, collapsed = parameters
        if collapsed and not isinstance(self.covars_prior, str):
            warn_caller(
                "A state has collapsed onto too few distinct rows, so its covariance was kept just above singular. "
                "Use fewer states, or leave covars_prior at its default.",
                ConvergenceWarning,
            )

    def _sample_emissions(self, parameters: Components, states: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        return parameters.draw(states, rng)

    def _count_emission_parameters(self, parameters: Components) -> int:
        return parameters.means.size + gaussians.count_covariances(parameters.kind, *parameters.means.shape)


def _compact_covariances(kind: str, covars: np.ndarray) -> np.ndarray:
    """Covariances without what they repeat. They stay as they are unless it is truly repeated."""
    covars = np.atleast_1d(covars)
    if covars.ndim == 3 and covars.size and kind == "tied" and (covars == covars[0]).all():
        return covars[0].copy()
    if covars.ndim == 3 and kind in ("spherical", "diag"):
        variances = covars.diagonal(0, 1, 2)
        covars = variances.copy() if np.count_nonzero(variances) == np.count_nonzero(covars) else covars
    if covars.ndim == 2 and covars.size and kind == "spherical" and (covars == covars[:, :1]).all():
        return covars[:, 0].copy()
    return covars


class GaussianEmissions(Emissions):
    floor: Any  # added to the variances: 0, or a value for each column

    def __init__(self, model: GaussianHMM, X: np.ndarray, sequences: Sequences) -> None:
        self.model, self.sample, self.k = model, Sample(X, n_jobs=model.n_jobs), sequences.k
        self.table = np.zeros(sequences.shape)

    def make_emitter(self, parameters: Components) -> Emitter:
        kernel = parameters.kernel()

        def emit(in_log_domain: bool) -> EmissionTable:
            total = gaussians.fill(kernel, self.sample, SCORES if in_log_domain else gaussians.LIKELIHOODS, self.table)
            return EmissionTable(self.table, None, total)

        return emit

    def start(self, rng: np.random.RandomState) -> Components:
        model, kind, k, d = self.model, self.model.covariance_type, self.k, self.sample.width
        gaussians.check_covariance_memory(kind, k, d)
        self.scales = measure_column_scales(self.sample)
        self.units = self.scales.local_variances
        self._read_priors(kind, k, d)
        labels = None
        if model._is_preset("m", "means_"):
            means = read_array_with_shape(model.means_, (k, d), "means_")
        else:
            means, labels = self._run_kmeans(rng)
        if model._is_preset("c", "_covars"):
            if model._kind != kind:
                raise ValueError(f"covars_ was set under covariance_type={model._kind!r}. Set it again.")
            return Components(kind, means, *read_spread(kind, model._covars, k, d, "covars_"))
        covariance = self._estimate_initial_covariance(labels)
        covars = np.broadcast_to(
            covariance.mean() if kind == "spherical" else covariance, gaussians.covariance_shape(kind, k, d)
        )
        added = 1e-3 * self.units if model.min_covar == "auto" else model.min_covar
        return gaussians.from_covariances(kind, means, gaussians.widened(kind, covars, added), self.units)

    def _estimate_initial_covariance(self, labels: np.ndarray | None) -> np.ndarray:
        """Return the covariance of all rows, unless it is so wide that nearby states would be indistinguishable."""
        moment_kind: Kind = "pooled" if self.model.covariance_type in ("tied", "full") else "diagonal"
        if labels is not None and self.model.init_means == "auto":
            moments = accumulate(replace(self.sample, codes=labels.astype(np.int64), groups=self.k), moment_kind)
            variances = moments.squares.sum(axis=0) / len(labels)
            if ((variances > 0) & (variances < 1e-3 * self.scales.variances)).any():
                return moments.scatter.sum(axis=0) / len(labels)
        return accumulate(self.sample, moment_kind).covariances[0]

    def _run_kmeans(self, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        X, k = self.sample.X, self.k
        if len(X) < k:
            raise ValueError(f"X has {len(X)} rows, too few to start the means of n_components={k} states.")
        problem = Problem(X, None, Metric("euclidean"), self.sample.n_jobs)
        tolerance = 1e-4 * problem.mean_variance()
        runs = (problem.lloyd(problem.sample_kmeans_plus_plus(k, rng), 30, tolerance) for _ in range(10))
        centers, labels, *_ = min(runs, key=lambda run: run.inertia)
        if self.model.init_means == "kmeans":
            return centers, labels
        return improve_partition(self.sample, centers, labels, self.model.covariance_type, self.scales, rng)

    def _read_priors(self, kind: str, k: int, d: int) -> None:
        model, diagonal = self.model, kind in ("spherical", "diag")
        self.means_prior = validate_prior(model.means_prior, (k, d), "means_prior")
        self.means_weight = _validate_state_weights(model.means_weight, k, "means_weight")
        covars_weight = _validate_state_weights(model.covars_weight, 1 if kind == "tied" else k, "covars_weight")
        self.covars_weight = np.maximum(covars_weight - (1 if diagonal else d), 0)
        is_auto = isinstance(model.covars_prior, str)
        self.floor, prior = (self.scales.compute_floor(model.covars_prior), 0) if is_auto else (0, model.covars_prior)
        if kind == "spherical" and np.shape(prior) == (k,):
            prior = np.reshape(prior, (k, 1))
        shape = gaussians.covariance_shape("diag" if diagonal else kind, k, d)
        self.covars_prior = validate_prior(prior, shape, "covars_prior")
        if self.means_weight.min() < 0 or (self.covars_prior.min() < 0 and (diagonal or not self.covars_prior.ndim)):
            raise ValueError("means_weight and covars_prior must not be negative.")

    def run_m_step(self, parameters: Components, posteriors: np.ndarray) -> Components:
        """A state with no responsibility keeps its parameters."""
        letters = self.model.params
        if "m" not in letters and "c" not in letters:
            return parameters
        moments = gaussians.expect(self.sample, parameters, None, self.units, posteriors).moments
        means = parameters.means
        if "m" in letters:
            totals = moments.weights + self.means_weight
            means = moments.means + (self.means_prior - moments.means) * (
                self.means_weight / np.where(totals, totals, 1)
            )
        if "c" not in letters:
            return parameters._replace(means=means)
        covars = gaussians.widened(parameters.kind, self._estimate_covariances(parameters, moments, means), self.floor)
        return gaussians.from_covariances(parameters.kind, means, covars, self.units)

    def _estimate_covariances(self, previous: Components, moments: Moments, means: np.ndarray) -> np.ndarray:
        kind, totals = previous.kind, moments.weights
        sums = moments.scatter + self.covars_prior
        if self.means_weight.any() or "m" not in self.model.params:
            sums = sums + outer_products((means - moments.means) * np.sqrt(totals), sums)
            sums = sums + outer_products((means - self.means_prior) * np.sqrt(self.means_weight), sums)
        if kind == "tied":
            return sums[0] / (totals.sum() + self.covars_weight.sum())
        sums = sums.mean(axis=1) if kind == "spherical" else sums
        counts = (totals + self.covars_weight).reshape(-1, *[1] * (sums.ndim - 1))
        return np.divide(sums, counts, out=previous.covariances.copy(), where=counts > 1e-30)


def _validate_state_weights(values: Any, k: int, name: str) -> np.ndarray:
    """A column with one weight, or one for each state."""
    return validate_prior(np.ravel(values), (k,), name)[:, None]
