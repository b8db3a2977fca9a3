"""`BayesianNetwork`."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import DensityMixin

from sprylearn._base.estimator.model import Model, fitting
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import as_mixed_table, read_weights
from sprylearn._base.validation.columns import is_missing
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.level_matching import UNSEEN
from sprylearn._kernels.moments import categorical_tables
from sprylearn.graphical._counts import TOO_MANY_STATES, ContingencyCounter, normalize_counts
from sprylearn.graphical._elimination import Network, log_sum_exp
from sprylearn.graphical._encoding import LIBRARIES, build_state_array, get_library_name, learn_codes, read_codes
from sprylearn.graphical._structure import (
    Graph,
    find_variable,
    read_structure,
    run_chow_liu,
    run_hill_climbing,
    sort_topologically,
)


class BayesianNetwork(DensityMixin, Model):
    """A Bayesian network on a table of categories, with exact queries.

    Each column is a variable, known by its name or, in an array, by its position. Its states are its distinct values.

    Parameters
    ----------
    structure : "chow-liu", "hill-climbing", a list of (parent, child) or a dict, default="chow-liu"
        The likeliest tree, a search for the graph with the best BIC, the edges, or each child's parents.
    alpha : float, default=1.0
        Added to every count.
    max_parents : int, default=None
        For hill climbing.
    random_state : int or RandomState, default=None
        For `sample`.
    verbose : int, default=0
        Show a progress bar.
    n_jobs : int, default=None
        The most threads to use. None means all cores.

    Attributes
    ----------
    edges_ : list of (parent, child)
    parents_ : dict from a variable to a tuple of variables
    order_ : list of the variables, with parents before their children
    states_ : dict from a variable to a tuple of its states, sorted
    tables_ : dict from a variable to a read-only array
        Its probabilities, with an axis for each parent and a last one for itself.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.graphical import BayesianNetwork
    >>> X = [["rain", "wet"]] * 8 + [["sun", "dry"]] * 8
    >>> network = BayesianNetwork([(0, 1)]).fit(X)
    >>> round(network.query(0, {1: "wet"})["rain"], 2)
    0.9
    """

    _rules = {
        "structure": rule.one_of("chow-liu", "hill-climbing") | rule.ARRAY_LIKE | rule.DICT,
        "alpha": rule.real(0),
        "max_parents": rule.NONE | rule.integer(0),
        "random_state": rule.RANDOM_STATE,
        "verbose": rule.VERBOSE,
        "n_jobs": rule.N_JOBS,
    }
    _private_state = {"_edges", "_probabilities", "_library"}

    def __init__(
        self,
        structure: Any = "chow-liu",
        *,
        alpha: float = 1.0,
        max_parents: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.structure = structure
        self.alpha = alpha
        self.max_parents = max_parents
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _takes_categories(self) -> bool:
        return True

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the structure, unless it is given, and the conditional probability tables.

        Each count omits the rows in which one of its variables is missing.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            The state of each variable, with missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        table = as_mixed_table(X, owner=self)
        self._record_columns(table.width, table)
        self._library = get_library_name(table)
        self._schema, codes, weights = learn_codes(table, read_weights(sample_weight, table.n_rows))
        counter = ContingencyCounter(codes, self._schema.n_levels, weights, self.n_jobs)
        with progress_bar(self.verbose, "BayesianNetwork", None, " steps") as bar:
            if not isinstance(self.structure, str):
                graph = read_structure(self.structure, self._get_names())
            elif self.structure == "chow-liu":
                graph = run_chow_liu(counter, bar)
            else:
                graph = run_hill_climbing(counter, math.inf if self.max_parents is None else self.max_parents, bar)
        sizes = [min(math.prod(shape), 1e18) for shape in self._get_table_shapes(graph)]
        largest = self._get_names()[int(np.argmax(sizes))]
        require_memory(32 * sum(sizes), f"The tables, of which that of {largest!r} is the largest,", TOO_MANY_STATES)
        tables = [normalize_counts(counter.table([*parents, j]), self.alpha).ravel() for j, parents in enumerate(graph)]
        edges = [(parent, child) for child, parents in enumerate(graph) for parent in parents]
        self._edges, self._probabilities = np.array(edges, np.int64).reshape(-1, 2), np.concatenate(tables)
        return self

    def _check_state(self, check: StateCheck) -> None:
        d = check.columns()
        check.require("_schema" in check.names and self._schema.n_levels.all(), "each variable needs states")
        check.value("_library", rule.NONE | rule.one_of(*LIBRARIES))
        edges = check.indices("_edges", (None, 2), below=d)
        check.require(len(np.unique(edges, axis=0)) == len(edges), "an edge is repeated")
        sort_topologically(self._build_graph(), self._get_names())
        check.array(
            "_probabilities", (sum(map(math.prod, self._get_table_shapes(self._build_graph()))),), low=0, high=1
        )
        sums = np.concatenate([table.sum(axis=-1).ravel() for table in self._get_tables()])
        check.require(np.abs(sums - 1).max() < 1e-9, "the probabilities do not sum to 1")

    def _get_names(self) -> list[Any]:
        self._require_fitted()
        names = vars(self).get("feature_names_in_")
        return list(range(self.n_features_in_)) if names is None else names.tolist()

    def _build_graph(self) -> Graph:
        graph: Graph = [()] * len(self._get_names())
        for parent, child in self._edges.tolist():
            graph[child] += (parent,)
        return graph

    def _get_table_shapes(self, graph: Graph) -> list[list[int]]:
        states = self._schema.n_levels.tolist()
        return [[states[j] for j in (*parents, child)] for child, parents in enumerate(graph)]

    def _get_tables(self) -> list[np.ndarray]:
        shapes, whole = self._get_table_shapes(self._build_graph()), self._probabilities.view()
        whole.flags.writeable = False
        parts = np.split(whole, np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int))
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def _get_network(self) -> Network:
        if (network := self._layouts.get("network")) is None:
            network = self._layouts["network"] = Network(self._build_graph(), self._get_tables())
        return network

    @property
    def edges_(self) -> list[tuple[Any, Any]]:
        names = self._get_names()
        return [(names[parent], names[child]) for parent, child in self._edges.tolist()]

    @property
    def parents_(self) -> dict[Any, tuple[Any, ...]]:
        names = self._get_names()
        return {
            name: tuple(names[j] for j in parents) for name, parents in zip(names, self._build_graph(), strict=True)
        }

    @property
    def order_(self) -> list[Any]:
        names = self._get_names()
        return [names[j] for j in sort_topologically(self._build_graph(), names)]

    @property
    def states_(self) -> dict[Any, tuple[Any, ...]]:
        return dict(zip(self._get_names(), self._schema.levels, strict=True))

    @property
    def tables_(self) -> dict[Any, np.ndarray]:
        return dict(zip(self._get_names(), self._get_tables(), strict=True))

    def _get_variable_indices(self) -> dict[Any, int]:
        return {name: j for j, name in enumerate(self._get_names())}

    def query(self, variables: Any, evidence: Mapping[Any, Any] | None = None) -> dict[Any, float]:
        """Return the distribution of some variables, given the states of others.

        Parameters
        ----------
        variables : str, int or list of them
            One variable, or several for their joint distribution.
        evidence : dict, default=None
            The known state of some variables. A missing value is no evidence.

        Returns
        -------
        distribution : dict
            The probability of each state or, for a list of variables, of each tuple of states.
        """
        position, is_one = (
            self._get_variable_indices(),
            isinstance(variables, str) or not isinstance(variables, Iterable),
        )
        query_variables = tuple(
            find_variable(name, position, "variables") for name in ([variables] if is_one else variables)
        )
        levels, codes = self._schema.levels, np.full((len(position), 1), -1)
        for name, state in ({} if evidence is None else evidence).items():
            j = find_variable(name, position, "evidence")
            if not is_missing(state):
                (codes[j],) = self._schema.match_levels(j, [state])
                if codes[j] == UNSEEN:
                    raise ValueError(f"evidence gives {name!r} the state {state!r}, but it has only {levels[j][:20]}.")
        if (
            not query_variables
            or len(set(query_variables)) < len(query_variables)
            or (codes[list(query_variables)] >= 0).any()
        ):
            raise ValueError(f"variables must be distinct, and not part of the evidence. Got {variables!r}.")
        size = min(math.prod(len(levels[j]) for j in query_variables), 1e18)
        require_memory(
            size * (200 + 8 * len(query_variables)), "This query is too wide: its answer", "Ask for fewer variables."
        )
        posterior = self._compute_posterior(query_variables, codes, lambda _: repr(evidence))
        states = levels[query_variables[0]] if is_one else itertools.product(*(levels[j] for j in query_variables))
        return dict(zip(states, posterior.ravel().tolist(), strict=True))

    def _compute_posterior(self, query_variables: tuple[int, ...], codes: np.ndarray, describe: Any) -> np.ndarray:
        logs = self._get_network().joint(query_variables, codes)
        totals = log_sum_exp(logs, tuple(range(len(query_variables))))
        if totals.min() == -np.inf:
            raise ValueError(
                f"The evidence {describe(totals.argmin())} is impossible: it has probability 0 under the network. "
                "Check it, or fit with alpha above 0."
            )
        return np.exp(logs - totals)

    def _read_codes(self, X: Any, target: int | None = None) -> np.ndarray:
        """A table with names may lack the target."""
        names, table, schema = self._get_names(), as_mixed_table(X, owner=self), self._schema
        keys = names if "feature_names_in_" in vars(self) else vars(self).get("_column_keys")
        if target is not None and isinstance(table.keys, list) and isinstance(keys, list):
            others = [j for j in range(len(names)) if j != target]
            table.arrange([keys[j] for j in others])
            return np.insert(read_codes(table, schema.select(others)), target, -1, axis=0)
        self._align_table(table)
        return read_codes(table, schema)

    def predict_proba(self, X: Any, target: Any) -> np.ndarray:
        """Return the distribution of `target` in each row, given the row's other values.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            The state of each variable, with missing values.
        target : str or int
            The variable to predict. `X` may lack its column if the columns have labels.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_states)
            In the order of `states_[target]`.
        """
        j = find_variable(target, self._get_variable_indices(), "target")
        codes = self._read_codes(X, j)
        codes[j] = -1
        if codes.min() == UNSEEN:
            row, column = np.argwhere(codes.T == UNSEEN)[0]
            raise ValueError(
                f"In row {row}, {self._get_names()[column]!r} has a state that was not seen at fit. Replace it, or "
                "make it a missing value."
            )
        return np.ascontiguousarray(self._compute_posterior((j,), codes, lambda row: f"in row {row}").T)

    def predict(self, X: Any, target: Any) -> np.ndarray:
        """Return the most probable state of `target` in each row, given the row's other values.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            The state of each variable, with missing values.
        target : str or int
            The variable to predict. `X` may lack its column if the columns have labels.

        Returns
        -------
        states : ndarray of shape (n_samples,)
            Items of `states_[target]`.
        """
        best = self.predict_proba(X, target).argmax(axis=1)
        return build_state_array(self.states_[target])[best]

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the log probability of each row, marginalized over its missing values.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            The state of each variable, with missing values.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples,)
            -inf for a row with an unseen state.
        """
        codes = self._read_codes(X)
        return np.where(codes.min(axis=0) == UNSEEN, -np.inf, self._get_network().joint((), np.maximum(codes, -1)))

    def _compute_log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The log-likelihood, and the weight of the rows."""
        logs = self.score_samples(X)
        if (weights := read_weights(sample_weight, len(logs))) is None:
            return float(logs.sum()), len(logs)
        return float((np.where(weights > 0, logs, 0) * weights).sum()), float(weights.sum())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log probability of the rows.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            The state of each variable, with missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        log_likelihood : float
            Higher is better.
        """
        total, weight = self._compute_log_likelihood(X, sample_weight)
        return total / weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            The state of each variable, with missing values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.

        Returns
        -------
        bic : float
            Lower is better.
        """
        total, weight = self._compute_log_likelihood(X, sample_weight)
        return sum(table.size - table[..., 0].size for table in self._get_tables()) * math.log(weight) - 2 * total

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Any:
        """Draw random rows from the network.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int or RandomState, default=None
            None uses the estimator's `random_state`.

        Returns
        -------
        X : table or ndarray of shape (n_samples, n_features)
            A table of the library that the network was fitted on, if there was one.
        """
        names, graph, tables = self._get_names(), self._build_graph(), self._get_tables()
        rule.integer(1).check(n_samples, "n_samples", "sample")
        require_memory(24 * n_samples * len(names), f"{n_samples:,} rows", "Draw fewer at a time.")
        codes: dict[int, np.ndarray] = {}
        with make_random_state(self.random_state if random_state is None else random_state) as rng:
            for child in sort_topologically(graph, names):
                rows, table = np.zeros(n_samples, np.int64), tables[child]
                for parent, states in zip(graph[child], table.shape, strict=False):
                    rows = rows * states + codes[parent]
                codes[child] = categorical_tables.draw(
                    table.reshape(-1, table.shape[-1]), rows, rng.random_sample(n_samples)
                )
        columns = [build_state_array(levels)[codes[j]] for j, levels in enumerate(self._schema.levels)]
        if self._library:
            return nw.from_dict(dict(zip(names, columns, strict=True)), backend=self._library).to_native()
        alike = len({column.dtype.kind for column in columns}) == 1
        return np.stack(columns, axis=1, dtype=None if alike else object)
