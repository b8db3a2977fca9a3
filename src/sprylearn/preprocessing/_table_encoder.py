"""`TableEncoder`."""

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from sprylearn._base.estimator.model import Model, fitting
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import as_mixed_table, check_values, read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.scaling import column_scaling

# The fraction of rows whose level occurs once estimates how many new rows will have an unseen level (Good, 1953).
_MAX_SINGLETON_FRACTION = 0.2
_MAX_SINGLETONS = 10
_MIN_IDENTIFIER_FREQUENCY = 5


class TableEncoder(OneToOneFeatureMixin, TransformerMixin, Model):
    """Impute, scale and one-hot encode a pandas, polars or Arrow table.

    Numbers, and dates and durations as seconds, are imputed and scaled. Text, booleans and categoricals get
    a column for each level. A missing, unseen or unsupported level is 0 in all of them.
    The columns keep their order.

    Parameters
    ----------
    impute : {"median", "mean"}, default="median"
        What replaces a missing number.
    scale : {"standard", "range"} or None, default="standard"
        Scale numbers to mean 0 and variance 1, or to the range from 0 to 1.
    add_indicator : bool, default=False
        Follow each column that had missing values at `fit` with one that marks them.
    max_categories : int or None, default=100
        The most columns for one category. Its rarest levels share the last of them.
    min_frequency : int or "auto", default="auto"
        The rows that a level needs for a column. "auto" is 1, or 5 in a column of identifiers or names: one in which
        more than 10 levels, and more than a fifth of the rows, have a level that occurs once.
    categorical_features : list of names, list of positions or boolean mask, default=None
        Numeric columns that are really categories, such as postcodes.

    Attributes
    ----------
    fill_, offset_, scale_ : arrays of shape (n_features,)
        A number x becomes (x - offset_) / scale_, with `fill_` for a missing one.
    categories_ : list of arrays
        The levels of each column, empty for numbers.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only if `X` had column names.

    Examples
    --------
    >>> from sprylearn.preprocessing import TableEncoder
    >>> TableEncoder(scale=None).fit_transform([[20, "cook"], [None, "pilot"]]).tolist()
    [[20.0, 1.0, 0.0], [20.0, 0.0, 1.0]]
    """

    _rules = {
        "impute": rule.one_of("median", "mean"),
        "scale": rule.one_of("standard", "range") | rule.NONE,
        "add_indicator": rule.BOOLEAN,
        "max_categories": rule.integer(2) | rule.NONE,
        "min_frequency": rule.integer(1) | rule.one_of("auto"),
        "categorical_features": rule.ARRAY_LIKE | rule.NONE,
    }
    _private_state = {"_slots", "_marked"}
    _largest_value = 1e300  # a range must not overflow

    def __init__(
        self,
        *,
        impute: str = "median",
        scale: str | None = "standard",
        add_indicator: bool = False,
        max_categories: int | None = 100,
        min_frequency: int | str = "auto",
        categorical_features: Any = None,
    ) -> None:
        self.impute = impute
        self.scale = scale
        self.add_indicator = add_indicator
        self.max_categories = max_categories
        self.min_frequency = min_frequency
        self.categorical_features = categorical_features

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        parameters["min_frequency"] = 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def categories_(self) -> list[np.ndarray]:
        return [np.array(levels, object) for levels in self._schema.levels]

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the kind, levels and statistics of each column.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            Numbers, dates and categories, with missing values.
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
        values = self._read_training_table(table, table.positions(self.categorical_features), order="F")
        weights = read_weights(sample_weight, len(values))
        if weights is not None:
            values, weights = values[weights > 0], weights[weights > 0]
        self.fill_, self.offset_, self.scale_ = np.zeros(table.width), np.zeros(table.width), np.ones(table.width)
        self._marked = np.isnan(values).any(axis=0) & bool(self.add_indicator)
        slots = [np.empty(0, np.int64)]
        for j, column in enumerate(values.T):
            present = ~np.isnan(column)
            known, known_weights = column[present].astype(float), None if weights is None else weights[present]
            if self._schema.is_categorical[j]:
                counts = self._weigh_supported_levels(known.astype(np.intp), known_weights, j)
                slots.append(_slots_of_levels(counts, self.max_categories))
            elif len(known):
                self.fill_[j] = (_median if self.impute == "median" else _mean)(known, known_weights)
                if self.scale is not None:
                    filled = np.where(present, column, self.fill_[j : j + 1])[:, None]
                    (self.offset_[j],), (self.scale_[j],) = column_scaling(filled, self.scale, weights)
            else:
                self.scale_[j] = np.inf  # nothing is known of this column, so it stays at 0
        self._slots = np.concatenate(slots)
        return self

    def _weigh_supported_levels(self, codes: np.ndarray, weights: np.ndarray | None, index: int) -> np.ndarray:
        """Return the total weight of each level of column `index`, or 0 for a level below `min_frequency`."""
        level_count = self._schema.n_levels[index]
        # An integer weight counts as that many rows, and a fraction as one.
        row_counts = np.bincount(codes, None if weights is None else np.maximum(weights, 1), level_count)
        min_frequency = self.min_frequency
        if isinstance(min_frequency, str):
            singleton_count = np.count_nonzero((row_counts > 0) & (row_counts < 2))
            is_identifier = singleton_count > max(_MAX_SINGLETONS, _MAX_SINGLETON_FRACTION * row_counts.sum())
            is_only_column = self.n_features_in_ == 1  # which leaves no other column to protect
            min_frequency = _MIN_IDENTIFIER_FREQUENCY if is_identifier and not is_only_column else 1
        return np.where(row_counts >= min_frequency, np.bincount(codes, weights, level_count), 0)

    def _check_state(self, check: StateCheck) -> None:
        check.take("_schema")
        width = check.columns()
        check.array("fill_", (width,))
        check.array("offset_", (width,))
        check.array("scale_", (width,), low=np.nextafter(0, 1), high=np.inf)
        check.array("_marked", (width,), (np.bool_,))
        check.array("_slots", (self._schema.n_levels.sum(),), (np.int64,), low=-1)
        check.require(all((slots < len(slots)).all() for slots in self._slots_by_column()), "a slot is out of range")

    def _slots_by_column(self) -> list[np.ndarray]:
        """For each level of each column, its place among that column's outputs, or -1."""
        return np.split(self._slots, np.cumsum(self._schema.n_levels)[:-1])

    def transform(self, X: Any) -> np.ndarray:
        """Encode a table as a matrix of finite numbers.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            Numbers, dates and categories, with missing values.

        Returns
        -------
        X_encoded : ndarray of shape (n_samples, n_features_out)
            float32 if all numeric columns are.
        """
        values = self._read_table(X)
        slots, categorical = self._slots_by_column(), self._schema.is_categorical
        widths = np.where(categorical, [of_column.max(initial=-1) + 1 for of_column in slots], 1)
        ends = np.cumsum(widths + self._marked)
        starts = ends - widths - self._marked
        require_memory(
            len(values) * int(ends[-1]) * values.itemsize,
            f"A table of {len(values):,} rows and {ends[-1]:,} encoded columns",
            "Lower max_categories, or drop columns of identifiers.",
        )
        out = np.zeros((len(values), ends[-1]), values.dtype)
        missing = np.isnan(values)
        numbers = np.where(missing, self.fill_, values)[:, ~categorical]
        with np.errstate(over="ignore"):
            out[:, starts[~categorical]] = (numbers - self.offset_[~categorical]) / self.scale_[~categorical]
        out[:, ends[self._marked] - 1] = missing[:, self._marked]
        for j in np.flatnonzero(categorical):
            places = np.append(slots[j], -1)[np.where(missing[:, j], -1, values[:, j]).astype(np.intp)]
            rows = np.flatnonzero(places >= 0)
            out[rows, starts[j] + places[rows]] = 1
        check_values(out, "X, once scaled,")
        return out

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the encoded columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names of the input columns, which must match the fitted ones if there are any.

        Returns
        -------
        names : ndarray of shape (n_features_out,)
            Such as "age", "job=fixed" and "age is missing".
        """
        names = []
        for j, (name, slots) in enumerate(
            zip(super().get_feature_names_out(input_features), self._slots_by_column(), strict=True)
        ):
            if self._schema.is_categorical[j]:
                level_in = dict(zip(slots.tolist(), self._schema.levels[j], strict=True))
                sharing = np.bincount(slots[slots >= 0])
                names += [
                    f"{name}={level_in[s]}" if count == 1 else f"{name} is infrequent"
                    for s, count in enumerate(sharing)
                ]
            else:
                names.append(name)
            if self._marked[j]:
                names.append(f"{name} is missing")
        return np.array(names, object)


def _slots_of_levels(counts: np.ndarray, most: int | None) -> np.ndarray:
    own = counts > 0
    if most is not None and own.sum() > most:
        own[np.argsort(-counts, kind="stable")[most - 1 :]] = False
    return np.where(own, np.cumsum(own) - 1, np.where(counts > 0, own.sum(), -1)).astype(np.int64)


def _mean(values: np.ndarray, weights: np.ndarray | None) -> float:
    return float(column_scaling(values[:, None], "standard", weights)[0][0])


def _median(values: np.ndarray, weights: np.ndarray | None) -> float:
    if weights is None:
        return float(np.median(values))
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    below, above = (order[np.searchsorted(running, running[-1] / 2, side)] for side in ("left", "right"))
    return float(values[below] + values[above]) / 2
