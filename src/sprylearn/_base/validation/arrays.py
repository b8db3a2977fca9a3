"""Turn what users pass into what kernels read, or into an error that names the cause.

Well-formed arrays and tables take a short path. All else goes through scikit-learn's `check_array`, so
that the errors stay the ones that users know.
"""

import sys
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array

from sprylearn._base.runtime.map_reduce import row_number
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.array_layout import contiguous, with_layout
from sprylearn._base.validation.columns import float_type
from sprylearn._base.validation.tables import Table, as_table
from sprylearn._kernels.system import input_checks

# A C-ordered float32 or float64 array, or a CSR array with sorted, distinct columns in each row.
Matrix = Any

FINITE = sys.float_info.max
SQUARABLE = 1e140  # sums of squares of such values cannot overflow
_MAX_DENSIFIED_CELLS = 1 << 22  # a smaller table of sparse columns is cheap to read as a dense one


def read_matrix(
    X: Any,
    *,
    name: str = "X",
    owner: Any = None,
    accept_sparse: bool = False,
    limit: float = FINITE,
    n_jobs: int | None = None,
) -> Matrix:
    """`X`, which may be a `Table`, as a matrix of finite numbers no larger than `limit`."""
    table = None if input_checks.is_plain(X) else X if isinstance(X, Table) else as_table(X)
    X = as_matrix(X if table is None else table, name, owner, accept_sparse)
    check_values(X, name, owner, limit, n_jobs, table)
    return X


def as_matrix(X: Any, name: str, owner: Any, accept_sparse: bool, any_order: bool = False) -> Matrix:
    """Convert `X`, and leave its values unchecked. With `any_order`, it may stay in Fortran order."""
    if input_checks.is_plain(X):
        return X
    if accept_sparse and _is_plain_csr(X):
        return X if type(X) is sparse.csr_array else _as_csr_array(X)
    if isinstance(X, Table):
        is_large = accept_sparse and X.n_rows * X.width > _MAX_DENSIFIED_CELLS
        sparse_matrix = X.to_sparse() if is_large else None
        X = _table_numbers(X, name) if sparse_matrix is None else sparse_matrix
    elif type(X) is list and X and type(X[0]) is list and (numbers := np.array(X)).dtype.kind in "iuf":
        X = numbers
    elif np.ma.isMaskedArray(X) and X.dtype.kind in "iufb":
        X = np.ma.filled(X.astype(float_type(X.dtype)), np.nan)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "iufb"):
        X = check_array(
            X,
            accept_sparse="csr" if accept_sparse else False,
            dtype=float_type(X.dtype)
            if isinstance(X, np.ndarray) and X.dtype.kind == "f"
            else [np.float64, np.float32],
            ensure_all_finite=False,
            estimator=owner,
            input_name=name,
        )
    if sparse.issparse(X):
        return _canonical_csr(X, name)
    return X if any_order and input_checks.is_plain(X.T) else with_layout(X, "C")


def as_mixed_table(X: Any, name: str = "X", owner: Any = None) -> Table:
    """`X` as a table, for models that take text and missing values."""
    table = as_table(X)
    if table is None:
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
            X = np.array(X, object)  # or else the numbers beside a text would become text too
        if sparse.issparse(X) or np.asarray(X).dtype.kind in "iufc":
            return Table(as_matrix(X, name, owner, accept_sparse=False), None)
        return Table(check_array(X, dtype=None, ensure_all_finite=False, estimator=owner, input_name=name), None)
    _check_not_empty(table, name)
    return table


def _check_not_empty(table: Table, name: str) -> None:
    if not table.n_rows or not table.width:
        check_array(np.empty((table.n_rows, table.width)), input_name=name)


def _table_numbers(table: Table, name: str) -> np.ndarray:
    _check_not_empty(table, name)
    if (values := table.plain_numbers()) is not None:
        return values
    columns = []
    for j in range(table.width):
        column = table.read_column(j)
        numbers = column.as_number()
        if numbers is None:
            example = next((level for level in column.levels if isinstance(level, str)), None)
            held = f"{column.infer_kind().kind} values" if example is None else f"text such as {example!r}"
            raise ValueError(
                f"This needs numbers, but {table.title(j)} of {name} holds {held}. Convert it, or put "
                "sprylearn.preprocessing.TableEncoder before the model in a Pipeline."
            )
        columns.append(numbers.values)
    return np.array(columns).T


def _is_plain_csr(X: Any) -> bool:
    candidate = type(X) in (sparse.csr_array, sparse.csr_matrix) and X.ndim == 2 and X.shape[1] < 2**31
    return candidate and input_checks.is_plain_csr(X.data, X.indices, X.indptr, *X.shape)


def _as_csr_array(X: sparse.csr_matrix) -> sparse.csr_array:
    """A shallow copy under the other class. SciPy's constructor would check it again, at more than a row's cost."""
    array = object.__new__(sparse.csr_array)
    vars(array).update(vars(X))
    return array


def _canonical_csr(X: Any, name: str) -> sparse.csr_array:
    if X.shape[1] >= 2**31:
        raise ValueError(f"{name} has {X.shape[1]} columns, but sparse input may have at most {2**31 - 1}.")
    X = create_csr(contiguous(X.data), X.indices, X.indptr, X.shape, name)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def create_csr(data: Any, indices: Any, indptr: Any, shape: tuple[int, ...], name: str) -> sparse.csr_array:
    """Return a CSR array whose indices are all in range. SciPy's own check accepts a negative last row pointer."""
    X = sparse.csr_array((data, indices, indptr), shape=shape)
    if X.ndim != 2 or (X.indptr[1:] < X.indptr[:-1]).any():
        raise ValueError(f"{name} is not a valid CSR matrix: it needs two axes, and indptr must not decrease.")
    X.check_format(full_check=True)
    return X


def stored_values(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.data


def magnitudes(X: Matrix, n_jobs: int | None = None) -> tuple[float, float]:
    """The smallest non-zero and the largest |x|. The largest is infinite if any value is not finite."""
    values = stored_values(X)
    return input_checks.magnitudes(values, thread_count(n_jobs, values.size / 2))


def check_values(
    X: Matrix,
    name: str,
    owner: Any = None,
    limit: float = FINITE,
    n_jobs: int | None = None,
    table: Table | None = None,
    allow_nan: bool = False,
) -> tuple[float, float]:
    """Refuse NaN, infinity and values beyond `limit`, and return the `magnitudes`."""
    smallest, largest = magnitudes(X if isinstance(X, sparse.csr_array) or X.flags.c_contiguous else X.T, n_jobs)
    if largest <= limit:
        return smallest, largest
    values = stored_values(X)
    if (
        allow_nan
        and max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)).item() <= limit
    ):
        return smallest, largest

    sizes = np.abs(values, dtype=np.float64)
    at = np.argmax(sizes > limit if allow_nan else ~(sizes <= limit))
    row, j = divmod(at, X.shape[1]) if values is X else (np.searchsorted(X.indptr, at, "right") - 1, X.indices[at])
    place = f"row {row_number(row)}, {table.title(j) if table else f'column {j}'}"
    if np.isnan(values.flat[at]):
        raise ValueError(
            f"Input {name} contains NaN, first in {place}. Drop or fill the missing values, for "
            "example with sprylearn.preprocessing.TableEncoder."
        )
    if np.isinf(values.flat[at]):
        raise ValueError(f"Input {name} contains infinity, first in {place}. Drop or replace those values.")
    raise ValueError(
        f"Input {name} contains {values.flat[at]:.3g} in {place}, which is too large: beyond {limit:.0e}, "
        "the arithmetic would overflow. Rescale it."
    )


def check_distances(X: Matrix, width: int) -> None:
    """Refuse a matrix that cannot hold precomputed distances to `width` rows."""
    if X.shape[1] != width:
        raise ValueError(
            "Precomputed metric requires shape (n_queries, n_indexed), which is square for the indexed rows "
            f"themselves. Got {X.shape} for {width} indexed."
        )
    if stored_values(X).min(initial=0) < 0:
        raise ValueError("Negative values in data passed to precomputed distance matrix. It needs non-negative values.")


def read_weights(sample_weight: Any, n: int, whole: bool = True) -> np.ndarray | None:
    """Finite, non-negative float64 weights, or None. Those of a `whole` training set are not all zero."""
    if sample_weight is None:
        return None
    if np.ndim(np.asarray(sample_weight)) == 0:
        sample_weight = np.full(n, sample_weight)
    weights = contiguous(np.asarray(sample_weight), np.float64)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n,)}: give one weight for each row.")
    assert_all_finite(weights, input_name="sample_weight")
    if weights.min() < 0:
        row = row_number(np.argmax(weights < 0))
        raise ValueError(f"Negative values in sample_weight, first in row {row}. Use 0 to leave a row out.")
    if whole and weights.max() == 0:
        raise ValueError("sample_weight is zero for every row. Give at least one row a positive weight.")
    return weights
