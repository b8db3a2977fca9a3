"""Count and pick the rows of any input that a model may be given, without converting it."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sprylearn._base.validation.tables import as_table


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X if hasattr(X, "__len__") else np.asarray(X))


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Some rows of an array, sparse matrix, table, series or list, in the same kind of container."""
    if type(X) is np.ndarray:
        return X.take(rows, axis=0) if X.flags.c_contiguous and rows.dtype != bool else X[rows]
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if as_table(X) is not None:
        return X.take(rows) if hasattr(X, "take") else X[rows]
    return [X[row] for row in rows.tolist()] if isinstance(X, list | tuple) else np.asanyarray(X)[rows]


def match_table_container(values: np.ndarray, X: Any) -> Any:
    """New rows of numbers under the column names of `X`, if it has any, and in the same library's table."""
    table = as_table(X)
    if table is None or table.names is None:
        return values
    return nw.from_numpy(values, table.names, backend=nw.get_native_namespace(nw.from_native(X))).to_native()
