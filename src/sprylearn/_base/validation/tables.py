"""pandas, polars and Arrow tables, and arrays of mixed cells, behind one interface."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from types import TracebackType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from sprylearn._base.validation.column_readers import read_array, read_pandas, read_series
from sprylearn._base.validation.columns import Column, float_type
from sprylearn._base.validation.level_matching import fold_text

# Column labels as text, or the range that pandas gives to a table that was built without labels.
type ColumnKeys = list[str] | range

_MAX_ROWS_TO_CONVERT_BLINDLY = 100  # asking pandas for its dtypes takes as long as converting this many rows
_NUMPY_NUMBER_DTYPES = (nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64, nw.Float64)


class Table:
    """Columns by position.

    Attributes
    ----------
    names : list of str or None
        The labels, if all are strings.
    keys : list of str, range or None
        What identifies the columns, whatever the type of the labels. None if they have no distinct labels.
    is_arranged : bool
        Whether `arrange` has matched the columns by label.
    """

    def __init__(self, source: Any, labels: list[Any] | None) -> None:
        self._source = source
        self._labels = labels or []
        self._positions: Sequence[int] = range(source.shape[1])
        self.n_rows: int = source.shape[0]
        self.names: list[str] | None = None
        self.keys: ColumnKeys | None = None
        self.is_arranged = False
        if not labels:
            return
        if all(isinstance(label, str) for label in labels):
            self.names = self.keys = labels
            if len(set(labels)) < len(labels):
                repeated = [name for name, count in Counter(labels).items() if count > 1]
                raise ValueError(f"Column names must be unique, but {repeated} occur more than once.")
        elif labels == list(self._positions):
            self.keys = range(len(labels))
        elif len(set(keys := list(map(_format_label, labels)))) == len(labels):
            self.keys = keys

    @property
    def width(self) -> int:
        return len(self._positions)

    @property
    def native(self) -> Any:
        return self._source.to_native() if isinstance(self._source, nw.DataFrame) else self._source

    def title(self, j: int) -> str:
        return f"column {self._labels[self._positions[j]]!r}" if self._labels else f"column {j}"

    def name_errors(self, j: int) -> _ColumnErrorContext:
        """Return a context that prefixes a TypeError or ValueError with the title of column `j`."""
        return _ColumnErrorContext(self, j)

    def arrange(self, fitted_keys: ColumnKeys) -> None:
        """Keep the columns that a model was fitted on, in that order.

        Labels match as text, and then apart from letter case and whitespace. A table that was built without labels,
        on either side, is matched by position unless the other side's labels are all found.
        """
        if self.keys is None:
            return
        if isinstance(self.keys, range) and isinstance(fitted_keys, range):
            return
        if self.keys != fitted_keys:
            keys, expected = list(map(str, self.keys)), list(map(str, fitted_keys))
            indices = _find_labels(expected, keys)
            if missing := [key for key in expected if key not in indices]:
                if isinstance(self.keys, range) or isinstance(fitted_keys, range):
                    return
                unknown = sorted(set(keys).difference(expected))
                raise ValueError(
                    f"X must have every column that the model was fitted on. These are missing: {missing[:10]}."
                    + (f" These were not seen at fit: {unknown[:10]}." if unknown else "")
                )
            self._positions = [self._positions[indices[key]] for key in expected]
            self.keys = [keys[indices[key]] for key in expected]
            self.names = self.keys if self.names else None
        self.is_arranged = True

    def positions(self, chosen: Any, parameter: str = "categorical_features") -> list[int]:
        """The columns that a parameter gives as None, labels, positions or a boolean mask.

        An integer is a position, unless it is too large for one.
        """
        if chosen is None:
            return []
        items = list(chosen) if isinstance(chosen, list | set | frozenset) else np.asarray(chosen, object).ravel()
        if len(items) and all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != self.width:
                raise ValueError(f"{parameter} is a mask of {len(items)} columns, but X has {self.width}.")
            return np.flatnonzero(list(items)).tolist()
        labels = [self._labels[position] for position in self._positions] if self._labels else []
        position: dict[Any, int] = {label: j for j, label in enumerate(labels)} | {j: j for j in range(self.width)}
        if unknown := [item for item in items if isinstance(item, list) or item not in position]:
            raise ValueError(f"{parameter} has {unknown}, which are neither names nor positions of columns in X.")
        return sorted({position[item] for item in items})

    def read_column(self, j: int) -> Column:
        source, position = self._source, self._positions[j]
        with self.name_errors(j):
            if isinstance(source, np.ndarray):
                return read_array(source[:, position])
            if isinstance(source, nw.DataFrame):
                return read_series(source.get_column(self._labels[position]))
            # Access by label takes half the time, where a label names one column.
            return read_pandas(source[self._labels[position]] if self.names else source.iloc[:, position])

    def select_columns(self, indices: Sequence[int]) -> Any:
        """Return some of the arranged columns, in the container that the user passed."""
        selected = self._select([self._positions[j] for j in indices])
        return selected.to_native() if isinstance(selected, nw.DataFrame) else selected

    def plain_numbers(self, check_dtypes: bool = False) -> np.ndarray | None:
        """All columns at once and in any layout, if the library can tell cheaply that they are numbers.

        The result is float32 only if all columns are. Without `check_dtypes`, it may hold the values of a categorical
        of numbers.
        """
        source = self._source if isinstance(self._positions, range) else self._select(self._positions)
        if isinstance(source, np.ndarray):
            values = source
        elif isinstance(source, nw.DataFrame):
            dtypes = set(source.schema.values())
            if dtypes != {nw.Float32()} and not all(dtype in _NUMPY_NUMBER_DTYPES for dtype in dtypes):
                return None
            values = source.to_numpy()
        elif check_dtypes or self.n_rows > _MAX_ROWS_TO_CONVERT_BLINDLY:
            dtypes = set(source.dtypes)
            if not all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
                return None
            values = source.to_numpy(None if len(dtypes) == 1 else np.float64)
        else:
            values = source.to_numpy()
            # pandas also gives float32 for float32 beside short integers, but then as a writeable copy.
            if values.dtype == np.float32 and values.flags.writeable:
                return self.plain_numbers(check_dtypes=True)
        return values.astype(float_type(values.dtype), copy=False) if values.dtype.kind in "iuf" else None

    def to_sparse(self) -> Any:
        """Return a SciPy matrix if all columns are pandas' sparse numbers with a fill value of 0, or else None."""
        if not is_pandas_dataframe(self._source):
            return None
        source = self._source if isinstance(self._positions, range) else self._select(self._positions)
        is_sparse = all(
            getattr(dtype, "fill_value", None) == 0 and dtype.kind in "iufb" for dtype in set(source.dtypes)
        )
        return source.sparse.to_coo() if is_sparse else None

    def _select(self, positions: Sequence[int]) -> Any:
        return self._source.iloc[:, positions] if hasattr(self._source, "iloc") else self._source[:, positions]


class _ColumnErrorContext:
    """A class, since a generator-based context manager would cost more than reading one cell."""

    def __init__(self, table: Table, index: int) -> None:
        self._table = table
        self._index = index

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, TypeError | ValueError):
            base_type = TypeError if isinstance(error, TypeError) else ValueError
            raise base_type(f"Cannot read {self._table.title(self._index)}: {error}") from None


def as_table(X: Any) -> Table | None:
    """`X` as a table, or None unless it is a data frame."""
    if isinstance(X, np.ndarray | list | Table) or sparse.issparse(X):
        return None
    if is_pandas_dataframe(X):  # one row through narwhals would cost many times the prediction
        return Table(X, X.columns.tolist())
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Call collect() or compute() on it first.")
    return Table(frame, list(frame.columns)) if isinstance(frame, nw.DataFrame) else None


def _format_label(label: Any) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _find_labels(expected: list[str], keys: list[str]) -> dict[str, int]:
    """Return the index in `keys` of each of `expected` that is there, or that one spare key alone spells otherwise."""
    all_indices = {key: index for index, key in enumerate(keys)}
    indices = {key: all_indices.pop(key) for key in expected if key in all_indices}
    if len(indices) < len(expected):
        spare_indices = defaultdict(list)
        for key, index in all_indices.items():
            spare_indices[fold_text(key)].append(index)
        folded_keys = {key: fold_text(key) for key in expected if key not in indices}
        claim_counts = Counter(folded_keys.values())
        for key, folded in folded_keys.items():
            if len(spare_indices[folded]) == claim_counts[folded] == 1:
                indices[key] = spare_indices[folded][0]
    return indices


COLUMN_STATE = ("n_features_in_", "feature_names_in_", "_column_keys")
