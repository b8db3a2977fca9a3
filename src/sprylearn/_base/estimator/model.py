"""The base of every estimator: checked parameters, all-or-nothing fits, input, and fitted state."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, wraps
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from sprylearn._base.estimator.atomic_state import DRAFT_MARKER, create_draft, publish_draft, wrap_readers
from sprylearn._base.validation.arrays import FINITE, Matrix, as_matrix, as_mixed_table, check_values, read_matrix
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.parameters import Rule
from sprylearn._base.validation.schema import Schema, learn_schema
from sprylearn._base.validation.tables import COLUMN_STATE, ColumnKeys, Table, as_table
from sprylearn._kernels.system import input_checks
from sprylearn._kernels.system.instances import with_state


def fitting[Method: Callable[..., Any]](fit: Method) -> Method:
    """Make a method check the parameters and fit an unfitted draft, which replaces the state only on success."""
    return _transaction(fit, afresh=True)


def updating[Method: Callable[..., Any]](partial_fit: Method) -> Method:
    """Like `fitting`, but keep the fitted state. The method must replace its arrays, not write to them."""
    return _transaction(partial_fit, afresh=False)


def _transaction[Method: Callable[..., Any]](method: Method, afresh: bool) -> Method:
    @wraps(method)
    def run(self: Model, *args: Any, **kwargs: Any) -> Any:
        self._check_parameters()
        omitted_names = self._caches
        if afresh:
            fitted_names = [name for name in [*vars(self)] if name[-1] == "_"]
            omitted_names = omitted_names.union(self._private_state, fitted_names)
        draft = create_draft(self, omitted_names)
        result = method(draft, *args, **kwargs)
        publish_draft(self, draft)
        return self if result is draft else result

    return cast(Method, run)


class Model(BaseEstimator):
    """A subclass gives `_rules` and `_check_state`, and marks `fit` with `@fitting`.

    Tuned layouts are `cached_property`s or entries of `_layouts`. A fit drops them, and so does an assignment to a
    parameter or a fitted attribute. They are never pickled or saved. Public methods other than fits run on a snapshot
    of the state (see `atomic_state`); one that `available_if` wraps needs `@on_snapshot` beneath it.
    """

    _rules: ClassVar[dict[str, Rule]] = {}
    _private_state: ClassVar[set[str]] = {"_schema", "_column_keys"}  # fitted attributes without a final _
    _largest_value: ClassVar[float] = FINITE
    _accepts_sparse: ClassVar[bool] = False
    _caches: ClassVar[frozenset[str]] = frozenset()
    _query_parameters: ClassVar[frozenset[str]] = frozenset()  # parameters that no `cached_property` depends on

    n_features_in_: int
    feature_names_in_: np.ndarray
    _column_keys: ColumnKeys  # in place of `feature_names_in_`, if the labels were not all strings
    _schema: Schema

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._private_state = {name for base in cls.__mro__ for name in vars(base).get("_private_state", ())}
        members = (item for base in cls.__mro__ for item in vars(base).items())
        cls._caches = frozenset(name for name, member in members if isinstance(member, cached_property))
        wrap_readers(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        if DRAFT_MARKER in state:
            self._layouts.clear()
        elif (name in self._rules or name[-1] == "_" or name in self._private_state) and self._may_have_caches():
            draft = create_draft(self, () if name in self._query_parameters else self._caches)
            object.__setattr__(draft, name, value)
            publish_draft(self, draft)
            return
        object.__setattr__(self, name, value)

    def _may_have_caches(self) -> bool:
        """Whether a cache exists, or a prediction in another thread could be building one."""
        return "n_features_in_" in self.__dict__ or not self.__dict__.keys().isdisjoint(self._caches)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self).copy()
        return {name: value for name, value in state.items() if name not in self._caches and name != DRAFT_MARKER}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self.__sklearn_is_fitted__():
            self._check_state(StateCheck(self))

    @cached_property
    def _layouts(self) -> dict[str, Any]:
        """What predictions build on demand. A fit leaves it present, since a prediction may add no attribute."""
        return {}

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        """Edit, in place, the parameters and state of a format version 1 file so that the model behaves as it did.

        `state` is empty if the model was not fitted. The result is validated by `_check_state`.
        """

    def _check_state(self, check: StateCheck) -> None:
        """Ask `check` for every fitted attribute, and for every invariant that a kernel relies on."""
        raise NotImplementedError

    def _takes_categories(self) -> bool:
        """Whether it reads a raw table, with no encoder before it."""
        return False

    def _path_parameters(self) -> tuple[str, ...]:
        """The parameters for which `_fit_path` does the work of many fits in one."""
        return ()

    def _fit_path(self, name: str, values: Sequence[Any], X: Any, y: Any, **fit_params: Any) -> Iterator[Self]:
        """For each value of a parameter, a model that predicts exactly as if it had been fitted with that value."""
        raise NotImplementedError

    def _variant(self, **changes: Any) -> Self:
        """A model that shares this one's fitted state and caches, with some attributes replaced."""
        state = self.__dict__ | changes
        state.pop(DRAFT_MARKER, None)
        return with_state(self, state)

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            if not rule.accepts(getattr(self, name)):
                rule.check(getattr(self, name), name, type(self).__name__)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _read_training(self, X: Any) -> Matrix:
        """`X` as a matrix of finite numbers, whose width and column names this records."""
        table = None if input_checks.is_plain(X) else as_table(X)
        X = read_matrix(
            table or X,
            owner=self,
            accept_sparse=self._accepts_sparse,
            limit=self._largest_value,
            n_jobs=getattr(self, "n_jobs", None),
        )
        self._record_columns(X.shape[1], table)
        return X

    def _read_rows(self, X: Any) -> Matrix:
        """`X` as a matrix of finite numbers with the fitted columns."""
        if self._is_fast_path_input(X):
            return X
        self._require_fitted()
        table = as_table(X)
        self._reorder_columns(table)
        X = as_matrix(table or X, "X", self, self._accepts_sparse)
        check_values(X, "X", self, self._largest_value, getattr(self, "n_jobs", None), table)
        self._match_columns(X.shape[1], table)
        return X

    def _read_training_table(
        self, X: Any, categorical: Sequence[int] = (), order: Literal["C", "F"] = "C"
    ) -> np.ndarray:
        """A raw table as numbers, category codes and NaN. This records its columns and their `_schema`."""
        table = X if isinstance(X, Table) else as_mixed_table(X, owner=self)
        self._schema, (values,) = learn_schema([table], categorical, order)
        check_values(values, "X", self, self._largest_value, getattr(self, "n_jobs", None), table, allow_nan=True)
        self._record_columns(table.width, table)
        return values

    def _read_table(self, X: Any) -> np.ndarray:
        """A raw table as the fitted `_schema` reads it, C-ordered."""
        if self._is_fast_path_input(X) and self._schema.is_all_numbers:
            return X
        self._require_fitted()
        table = as_mixed_table(X, owner=self)
        self._align_table(table)
        values = self._schema.read(table)
        check_values(values, "X", self, self._largest_value, getattr(self, "n_jobs", None), table, allow_nan=True)
        return values

    def _read_training_cells(self, X: Any, categorical: Any, order: Literal["C", "F"] | None = None) -> Matrix:
        """A raw table as floats in `order` or whichever needs no copy, or a CSR matrix."""
        if isinstance(categorical, str):  # "from_dtype", and such columns are categories in any case
            categorical = None
        if self._accepts_sparse and sparse.issparse(X):
            if categorical is not None:
                raise ValueError("categorical_features needs dense input. Convert X with toarray().")
            X = self._read_training(X)
            self._schema = Schema(("number",) * X.shape[1], ((),) * X.shape[1])
            return X
        table = as_mixed_table(X, owner=self)
        by_row = isinstance(table.native, np.ndarray) and table.native.flags.c_contiguous
        return self._read_training_table(table, table.positions(categorical), order or ("C" if by_row else "F"))

    def _read_cells(self, X: Any) -> Matrix:
        """Rows as the fitted schema reads them."""
        if type(X) is np.ndarray or not (self._accepts_sparse and sparse.issparse(X)):
            return self._read_table(X)
        X = self._read_rows(X)
        if not self._schema.is_all_numbers:
            raise ValueError("This model was fitted on categories or dates, which a sparse X cannot hold.")
        return X

    def _is_fast_path_input(self, X: Any) -> bool:
        state = vars(self)
        return (
            input_checks.is_small_and_clean(X, state.get("n_features_in_", 0), self._largest_value)
            and "feature_names_in_" not in state
        )

    def _record_columns(self, width: int, table: Table | None) -> None:
        self.n_features_in_ = width
        if table and table.names:
            self.feature_names_in_ = np.array(table.names, object)
        elif table and table.keys:
            self._column_keys = table.keys

    def _copy_columns(self, source: Any) -> None:
        """Take the width and the labels of the columns from a fitted model."""
        self.__dict__.update((name, vars(source)[name]) for name in COLUMN_STATE if name in vars(source))

    def _align_table(self, table: Table) -> None:
        """Put the columns of `table` in the fitted order, and check their count and names."""
        self._reorder_columns(table)
        self._match_columns(table.width, table)

    def _reorder_columns(self, table: Table | None) -> None:
        if table and "feature_names_in_" in vars(self):
            table.arrange(self.feature_names_in_.tolist())
        elif table and "_column_keys" in vars(self):
            table.arrange(self._column_keys)

    def _match_columns(self, width: int, table: Table | None) -> None:
        """Leave a wrong width, or names on one side only, to scikit-learn's own error or warning."""
        if table and table.is_arranged and width == self.n_features_in_:
            return
        named = table.native if table and table.names else None
        if width != self.n_features_in_ or (named is not None) != ("feature_names_in_" in vars(self)):
            validate_data(self, np.empty((0, width)) if named is None else named, reset=False, skip_check_array=True)
