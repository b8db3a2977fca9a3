"""Validate the inputs of a distance function, for any metric."""

from typing import Any

import numpy as np

from sprylearn._base.distance.metric_names import TABLE_METRICS, MetricName
from sprylearn._base.distance.metric_transform import MetricTransform
from sprylearn._base.validation.arrays import FINITE, SQUARABLE, Matrix, as_mixed_table, check_values, read_matrix
from sprylearn._base.validation.schema import learn_schema
from sprylearn._base.validation.tables import Table, as_table


def validate_points(
    X: Any, Y: Any, name: MetricName, params: dict[str, Any], n_jobs: int | None, for_search: bool = False
) -> tuple[Matrix, Matrix | None, MetricTransform]:
    """Return the validated `X` and `Y`, and their `MetricTransform` under a canonical metric.

    A distance matrix accepts any magnitude. A search compares squared distances, so `for_search` rescales tiny
    values and rejects huge ones.
    """
    limit = SQUARABLE if for_search else FINITE
    if name in TABLE_METRICS:
        tables = [as_mixed_table(X), *([] if Y is None else [as_mixed_table(Y, "Y")])]
        _align_columns(tables[0], tables[-1])
        _check_column_counts(tables[0].width, tables[-1].width)
        schema, values = learn_schema(tables)
        for label, table, part in zip("XY", tables, values, strict=False):
            check_values(part, label, table=table, limit=SQUARABLE, allow_nan=True)
        space = MetricTransform(name, params, np.vstack(values), is_categorical=schema.is_categorical)
        return values[0], None if Y is None else values[1], space

    X, Y = as_table(X) or X, None if Y is None else as_table(Y) or Y
    if isinstance(X, Table) and isinstance(Y, Table):
        _align_columns(X, Y)
    X = read_matrix(X, accept_sparse=True, limit=limit, n_jobs=n_jobs)
    if Y is not None:
        Y = read_matrix(Y, name="Y", accept_sparse=True, limit=limit, n_jobs=n_jobs)
        _check_column_counts(X.shape[1], Y.shape[1])
    elif isinstance(X, np.ndarray) and not params:
        params = estimate_parameters(name, X)
    space = MetricTransform(name, params, X, rescale_tiny=for_search)
    if Y is not None:
        space.check_sparse_support(Y)
    return X, Y, space


def _align_columns(X: Table, Y: Table) -> None:
    if X.keys:
        Y.arrange(X.keys)


def _check_column_counts(x_column_count: int, y_column_count: int) -> None:
    if x_column_count != y_column_count:
        raise ValueError(f"X has {x_column_count} columns and Y has {y_column_count}. Pass the same columns in both.")


def estimate_parameters(name: MetricName, X: np.ndarray) -> dict[str, Any]:
    if name not in ("seuclidean", "mahalanobis"):
        return {}
    if (X[0] == X).all(axis=0).any() or (name == "mahalanobis" and len(X) <= X.shape[1]):
        raise ValueError(f"The {name} metric cannot be estimated from a constant column or so few rows.")
    if name == "seuclidean":
        return {"V": X.var(axis=0, ddof=1, dtype=float)}
    return {"VI": np.linalg.inv(np.atleast_2d(np.cov(X.T)))}
