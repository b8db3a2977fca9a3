"""`NaiveBayes`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sprylearn._base.estimator.result_table import Summary, column_names
from sprylearn._base.estimator.score_model import compute_log_proportions
from sprylearn._base.runtime.map_reduce import merged_by
from sprylearn._base.stats.moments import Moments, accumulate
from sprylearn._base.stats.partitioned_sample import AnySample
from sprylearn._base.stats.sample import Sample
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import as_mixed_table
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.tables import Table
from sprylearn._kernels.linear import decision_scores
from sprylearn.naive_bayes._compact_kernels import SUPPORT_RADII, PiecewiseDensities, compute_pieces
from sprylearn.naive_bayes._density import Densities, concatenate_densities, estimate_density
from sprylearn.naive_bayes._likelihoods import (
    add_normal,
    compute_log_frequencies,
    compute_offsets,
    count_categories,
    count_weighted_rows,
    estimate_normal_parameters,
    is_identifier,
    update_ranges,
)
from sprylearn.naive_bayes._model import BaseNaiveBayes

_DISTRIBUTIONS = ("normal", "kernel", "categorical")
_MIN_BANDWIDTH_FRACTION = 1e-3  # of a column's deviation, for a class that has one value in it


@merged_by(lambda first, second: (first[0].merge(second[0]), first[1] + second[1]))
def _accumulate_statistics(sample: Sample, n_levels: np.ndarray) -> tuple[Moments, np.ndarray]:
    return accumulate(sample, "diagonal"), count_categories(sample, n_levels)


class NaiveBayes(BaseNaiveBayes):
    """Naive Bayes for a table of mixed types, with a normal, kernel or categorical distribution for each feature.

    Missing values and unseen categories are marginalized out.

    Parameters
    ----------
    distribution : {"normal", "kernel"} or dict, default="normal"
        Distribution of the numeric and date features, where "kernel" is a kernel density estimate. A dict maps column
        names or positions to "normal", "kernel" or "categorical", and other numeric columns are normal. Text, boolean
        and categorical columns are always categorical.
    priors : array-like of shape (n_classes,), default=None
        Prior probabilities of the classes. None uses the weighted class frequencies.
    alpha : float, default=1.0
        Additive smoothing parameter of the categorical features.
    var_smoothing : float or "auto", default="auto"
        Fraction of each normal feature's overall variance that is added to its variances. "auto" adds 1e-9, and
        estimates a variance for a class in which a feature is constant, as `GaussianNB` does.
    kernel : {"normal", "box", "triangle", "epanechnikov"}, default="normal"
        Kernel of the density estimates. The normal kernel is binned, with 16 nodes per bandwidth. The others are exact.
    bandwidth : float, default=None
        Standard deviation of the kernel. None uses s * (4 / (3 n)) ** (1 / 5) for each class and feature, where s is
        the median absolute deviation divided by 0.6745, and n is the larger of the class's weight and its effective
        sample size.
    categorical_features : list of names, list of positions or boolean mask, default=None
        Numeric columns to treat as categorical, such as postal codes.
    ignore_identifiers : bool, default=True
        Whether to ignore a feature with at least 20 categories and at most 20 samples per category on average, unless
        it raises the leave-one-out likelihood of the classes.
    n_jobs : int, default=None
        Maximum number of threads. None uses all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    class_count_ : ndarray of shape (n_classes,)
        Total sample weight of each class.
    class_prior_ : ndarray of shape (n_classes,)
        Prior probability of each class.
    distributions_ : list of str
        Distribution of each feature.
    theta_ : ndarray of shape (n_classes, n_features)
        Mean of each feature in each class, or 0 for a categorical feature.
    var_ : ndarray of shape (n_classes, n_features)
        Smoothed variance of each feature in each class, or 0 for a categorical feature.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during `fit`. Defined only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.naive_bayes import NaiveBayes
    >>> X = [["cook", 21], ["cook", 25], ["pilot", 46], ["pilot", 52]]
    >>> NaiveBayes().fit(X, [0, 0, 1, 1]).predict([["pilot", 44]])
    array([1])
    """

    _rules = {
        "distribution": rule.one_of("normal", "kernel") | rule.DICT,
        "priors": rule.ARRAY_LIKE | rule.NONE,
        "alpha": rule.real(0),
        "var_smoothing": rule.one_of("auto") | rule.real(0),
        "kernel": rule.one_of("normal", *SUPPORT_RADII),
        "bandwidth": rule.real(1e-150, 1e150) | rule.NONE,
        "categorical_features": rule.ARRAY_LIKE | rule.NONE,
        "ignore_identifiers": rule.BOOLEAN,
        "n_jobs": rule.N_JOBS,
    }
    _private_state = {
        "_moments",
        "_counts",
        "_log_shares",
        "_densities",
        "_piecewise_densities",
        "_ranges",
        "_row_count",
    }
    _scorer_sources = ("class_prior_", "theta_", "var_")
    _moments: dict[str, np.ndarray]
    _counts: np.ndarray  # per class, of the categories of all columns

    def __init__(
        self,
        distribution: str | dict[Any, str] = "normal",
        *,
        priors: Any = None,
        alpha: float = 1.0,
        var_smoothing: float | str = "auto",
        kernel: str = "normal",
        bandwidth: float | None = None,
        categorical_features: Any = None,
        ignore_identifiers: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.distribution = distribution
        self.priors = priors
        self.alpha = alpha
        self.var_smoothing = var_smoothing
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.categorical_features = categorical_features
        self.ignore_identifiers = ignore_identifiers
        self.n_jobs = n_jobs

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        parameters["ignore_identifiers"] = False

    def _takes_categories(self) -> bool:
        return True

    @property
    def partial_fit(self) -> Any:
        """Add a batch of samples, with the result of one `fit` on all so far. Unavailable with kernel densities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples.
        y : array-like of shape (n_samples,)
            Class labels.
        classes : array-like of shape (n_classes,), default=None
            All class labels. Required in the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None gives every sample a weight of 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self._needs_rows:
            raise AttributeError("partial_fit is not available with kernel densities: a bandwidth needs all rows.")
        return super().partial_fit

    @property
    def _needs_rows(self) -> bool:
        chosen = self.distribution.values() if isinstance(self.distribution, dict) else [self.distribution]
        return any(isinstance(name, str) and name == "kernel" for name in chosen)

    def _is_fast_path_input(self, X: Any) -> bool:
        return super()._is_fast_path_input(X) and self._schema.is_all_numbers

    def _read_unchecked(self, X: Any, any_order: bool = False) -> tuple[np.ndarray, Callable[[], Any]]:
        if self.__sklearn_is_fitted__():
            return self._read_table(X), lambda: None
        table = as_mixed_table(X, owner=self)
        values = self._read_training_table(table, self._get_declared_categorical_columns(table))
        self._choose_distributions(table)
        return values, lambda: None

    def _get_declared_categorical_columns(self, table: Table) -> list[int]:
        """Return the columns that the parameters declare categorical."""
        requested = {j for j, name in self._get_requested_distributions(table).items() if name == "categorical"}
        return sorted(requested.union(table.positions(self.categorical_features)))

    def _choose_distributions(self, table: Table) -> None:
        default = self.distribution if isinstance(self.distribution, str) else "normal"
        self.distributions_ = ["categorical" if is_one else default for is_one in self._schema.is_categorical]
        for j, name in self._get_requested_distributions(table).items():
            if name != "categorical" and self._schema.is_categorical[j]:
                raise ValueError(f"distribution makes {table.title(j)} {name!r}, but it holds categories.")
            self.distributions_[j] = name

    def _get_requested_distributions(self, table: Table) -> dict[int, str]:
        requested = {}
        for column, name in self.distribution.items() if isinstance(self.distribution, dict) else ():
            rule.one_of(*_DISTRIBUTIONS).check(name, f"distribution[{column!r}]", type(self).__name__)
            requested[table.positions([column], "distribution")[0]] = name
        return requested

    def _read_sample(self, X: Any, y: Any, sample_weight: Any) -> AnySample:
        if "_moments" in vars(self):
            self._extend_categories(as_mixed_table(X, owner=self))
        return super()._read_sample(X, y, sample_weight)

    def _extend_categories(self, table: Table) -> None:
        """Extend the schema and the counts with the new categories of a batch."""
        self._reorder_columns(table)
        old = self._schema
        if table.width != self.n_features_in_:
            return
        schema = self._schema = old.extend(table)
        self.distributions_ = ["categorical" if kind == "category" else "normal" for kind in schema.kinds]
        counts = np.zeros((len(self.classes_), schema.n_levels.sum()))
        old_offsets, offsets = compute_offsets(old.n_levels), compute_offsets(schema.n_levels)
        for j in np.flatnonzero(old.n_levels).tolist():
            columns = offsets[j] + np.array(schema.match_levels(j, old.levels[j]))
            np.add.at(counts.T, columns, self._counts[:, old_offsets[j] : old_offsets[j + 1]].T)
        self._counts = counts

    def _update_statistics(self, sample: AnySample) -> None:
        self.class_prior_ = self._resolve_priors(self.priors)
        moments, counts = _accumulate_statistics(sample, self._schema.n_levels)
        if "_moments" in vars(self):
            moments, counts = Moments(**self._moments).merge(moments), counts + self._counts
        numeric = ~self._schema.is_categorical
        moments = Moments(*(np.where(numeric, array, 0) for array in moments))
        self._moments, self._counts = moments._asdict(), counts
        self._ranges = update_ranges(sample, moments, vars(self).get("_ranges"))
        self._row_count = vars(self).get("_row_count", 0) + count_weighted_rows(sample)
        self.theta_, self.var_, _ = estimate_normal_parameters(
            moments, self.var_smoothing, self._ranges, self._row_count
        )

        self._log_shares = np.zeros_like(counts)
        starts = compute_offsets(self._schema.n_levels)
        for j in self._get_columns("categorical"):
            seen = starts[j] + np.flatnonzero(counts[:, starts[j] : starts[j + 1]].any(axis=0))
            is_ignored = self.ignore_identifiers and is_identifier(counts[:, seen], self.alpha)
            used_counts = counts[:, seen].sum(axis=0, keepdims=True) if is_ignored else counts[:, seen]
            self._log_shares[:, seen] = compute_log_frequencies(used_counts, self.alpha)
        densities, pieces = self._estimate_densities(sample, moments)
        self._densities = concatenate_densities(densities)._asdict() if densities else None
        self._piecewise_densities = PiecewiseDensities.concatenate(pieces)._asdict() if pieces else None

    def _get_columns(self, distribution: str) -> np.ndarray:
        """Return the columns with this `distribution`, except constant numeric ones, which are uninformative."""
        chosen = np.array([name == distribution for name in self.distributions_])
        return np.flatnonzero(chosen & (self._schema.is_categorical | self.var_.any(axis=0))).astype(np.int64)

    def _estimate_densities(self, sample: AnySample, moments: Moments) -> tuple[list[Densities], list[np.ndarray]]:
        """Return the binned densities and, under a kernel of compact support, their exact pieces."""
        if not len(columns := self._get_columns("kernel")):
            return [], []
        sample = sample.whole()
        weights, densities, pieces = sample.weights, [], []
        has_weight = np.ones(sample.rows.n, bool) if weights is None else weights > 0
        members = [np.flatnonzero(has_weight & (sample.codes == code)) for code in range(sample.groups)]
        overall, within = np.sqrt(moments.overall()[1]), np.sqrt(moments.covariances)
        for j in columns:
            column = sample.X[:, j].astype(float)
            for code, rows in enumerate(members):
                deviation = float(within[code, j] or _MIN_BANDWIDTH_FRACTION * overall[j])
                if not moments.weights[code, j]:
                    rows, deviation = np.flatnonzero(has_weight), float(overall[j])
                rows = rows[~np.isnan(column[rows])]
                row_weights = None if weights is None else weights[rows]
                densities.append(estimate_density(column[rows], row_weights, self.kernel, self.bandwidth, deviation))
                if self.kernel in SUPPORT_RADII:
                    pieces.append(compute_pieces(column[rows], row_weights, self.kernel, densities[-1].widths[0]))
        return densities, pieces

    def _build_scorer(self) -> Any:
        scorer = decision_scores.Columns(
            self.n_features_in_, compute_log_proportions(np.asarray(self.class_prior_)), float32_output=True
        )
        normal, categorical = self._get_columns("normal"), self._get_columns("categorical")
        add_normal(scorer, normal, self.theta_[:, normal], self.var_[:, normal])
        scorer.add_categorical(categorical, compute_offsets(self._schema.n_levels[categorical]), self._log_shares)
        if self._densities is not None:
            Densities(**self._densities).add_to(scorer, self._get_columns("kernel"))
            if (piecewise := vars(self).get("_piecewise_densities")) is not None:
                scorer.add_pieces(**piecewise)
        return scorer

    def _check_state(self, check: StateCheck) -> None:
        check.take("_schema")
        k, d = self._check_classes(check)
        names = check.value("distributions_", rule.instance_of(list, "a list"))
        check.require(all(name in _DISTRIBUTIONS for name in names), "a distribution is unknown")
        matching = [name == "categorical" for name in names] == self._schema.is_categorical.tolist()
        check.require(matching, "distributions_ does not match the schema")
        Moments.checked(check, "_moments", k, d, diagonal=True)
        check.array("class_prior_", (k,), low=0)
        check.array("theta_", (k, d))
        check.array("var_", (k, d), low=0)
        check.array("_counts", (k, self._schema.n_levels.sum()), low=0)
        check.array("_log_shares", self._counts.shape)
        if check.take("_densities") is not None or len(self._get_columns("kernel")):
            self._densities = Densities.validate_state(
                check, "_densities", k * len(self._get_columns("kernel"))
            )._asdict()
        if check.has("_piecewise_densities"):
            density_count = k * len(self._get_columns("kernel"))
            piecewise = PiecewiseDensities.validate_state(check, "_piecewise_densities", density_count)
            self._piecewise_densities = piecewise._asdict()
        if check.has("_row_count"):
            check.value("_row_count", rule.integer(0))
        if check.has("_ranges"):
            check.array("_ranges", (2, d), low=-np.inf, high=np.inf)

    def summary(self) -> Summary:
        """Tabulate the priors and each feature's parameters or category probabilities.

        Returns
        -------
        table : mapping of str to ndarray
            The columns "column" and "statistic", and a column "y=<label>" for each class.
        """
        self._require_fitted()
        lines = [("", "prior", self.class_prior_)]
        starts, kernels = compute_offsets(self._schema.n_levels), self._get_columns("kernel").tolist()
        for j, name in enumerate(column_names(self)):
            if self._schema.is_categorical[j]:
                for index, level in enumerate(self._schema.levels[j], starts[j]):
                    if self._counts[:, index].any():
                        lines.append((name, f"P({level})", np.exp(self._log_shares[:, index]).round(250)))
            else:
                lines += [(name, "mean", self.theta_[:, j]), (name, "sd", np.sqrt(self.var_[:, j]))]
            if self._densities is not None and j in kernels:
                lines.append((name, "bandwidth", self._densities["widths"].reshape(len(kernels), -1)[kernels.index(j)]))
        columns, statistics, values = map(np.array, zip(*lines, strict=True))
        by_class = {
            f"y={label}": class_values for label, class_values in zip(self.classes_.tolist(), values.T, strict=True)
        }
        return Summary({"column": columns, "statistic": statistics} | by_class)
