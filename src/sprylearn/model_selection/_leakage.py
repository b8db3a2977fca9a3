"""Find the structure in `X` that shuffled folds would leak: copied rows, and a date that orders the rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sprylearn._base.validation.arrays import as_mixed_table
from sprylearn._base.validation.schema import learn_schema
from sprylearn._base.validation.tables import as_table

_MIN_CONTINUOUS_VALUES = 20
_MAX_CONFLICT_FRACTION = 0.2  # of the repeated rows, those whose targets differ
_MAX_MEAN_COPIES = 10
_MIN_EXCESS_OVER_CHANCE = 5
_MIN_STEP_RATIO = 8  # of steps forwards to steps backwards, which allows late records and stacked series


class Feature(NamedTuple):
    """One column as floats, with its `Schema` kind."""

    name: str
    kind: str
    values: np.ndarray


def read_features(X: Any) -> list[Feature]:
    """Return the columns of `X` and a date index. A sparse row or a text is one category."""
    if sparse.issparse(X):
        projection = X.sorted_indices() @ np.random.default_rng(0).random(X.shape[1])
        return [Feature("X", "category", projection)]
    if as_table(X) is not None:
        return list(_iterate_table_features(X))
    values = np.asarray(X, object if isinstance(X, list | tuple) else None)
    values = values.reshape(len(values), -1)
    if values.dtype.kind in "iufb":
        return [Feature(f"column {index}", "number", column) for index, column in enumerate(values.T)]
    return [item for index in range(values.shape[1]) for item in _read_column(f"column {index}", values[:, [index]])]


def _iterate_table_features(X: Any) -> Iterator[Feature]:
    frame = X.iloc if hasattr(X, "iloc") else nw.from_native(X)
    for index, label in enumerate(X.columns if hasattr(X, "iloc") else frame.columns):
        column = frame[:, [index]]
        yield from _read_column(f"column {label!r}", column if hasattr(X, "iloc") else column.to_native())
    for level in range(X.index.nlevels) if hasattr(X, "iloc") else ():
        dates = X.index.get_level_values(level)
        dates = dates.to_timestamp() if hasattr(dates, "to_timestamp") else dates
        if dates.dtype.kind == "M":
            yield from _read_column("the index", dates.to_frame(name="index"))


def _read_column(name: str, column: Any) -> list[Feature]:
    try:
        schema, (values,) = learn_schema([as_mixed_table(column)])
    except TypeError, ValueError:  # only the user's own pipeline can read it, or the fits will report the error
        return []
    return [Feature(name, schema.kinds[0], values[:, 0])]


def find_time_feature(features: list[Feature], rows: np.ndarray, min_date_count: int) -> Feature | None:
    """Return the first date that orders `rows`, in either direction. A missing date takes the one before it."""
    for feature in features:
        if feature.kind != "date":
            continue
        dates = feature.values[rows]
        is_present = ~np.isnan(dates)
        steps = np.diff(dates[is_present])
        minority, majority = sorted((np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)))
        is_ordered = 2 * len(steps) >= len(dates) and majority >= _MIN_STEP_RATIO * minority
        if is_ordered and len(np.unique(dates[is_present])) >= min_date_count:
            return feature._replace(values=dates[is_present][np.maximum(np.cumsum(is_present) - 1, 0)])
    return None


def find_copies(features: list[Feature], y: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """Return a group index for each of `rows` that equal rows share, or None unless they are copies.

    Rows of a few coarse columns are equal by chance, and will recur in new data. Holding those out together would
    understate every score. Equal rows count as copies only if their targets agree, and if they share a continuous
    value or are far more frequent than independent columns would make them.
    """
    groups, collision_rate, is_continuous = np.zeros(len(rows), np.int64), 1.0, False
    for feature in features:
        distinct, codes, counts = np.unique(feature.values[rows], return_inverse=True, return_counts=True)
        is_fractional = feature.kind == "number" and distinct.dtype.kind == "f" and (np.modf(distinct)[0] != 0).any()
        if len(distinct) == len(rows):
            if is_fractional:
                return None
            continue  # an identifier, in which even copies may differ
        is_continuous |= bool(is_fractional) and len(distinct) >= _MIN_CONTINUOUS_VALUES
        collision_rate *= np.square(counts / len(rows)).sum()
        groups = _refine_groups(groups, codes)
        if groups.max() + 1 == len(rows):
            return None
    sizes = np.bincount(groups)
    target_codes = np.unique(y[rows], return_inverse=True)[1]
    first_rows = np.unique(_refine_groups(groups, target_codes), return_index=True)[1]
    conflict_count = np.count_nonzero(np.bincount(groups[first_rows]) > 1)
    if conflict_count > _MAX_CONFLICT_FRACTION * np.count_nonzero(sizes > 1):
        return None
    pair_rate = (sizes * (sizes - 1.0)).sum() / len(rows) ** 2
    is_opaque = len(features) == 1  # a text or a sparse row, whose parts are unknown
    exceeds_chance = is_opaque or pair_rate > _MIN_EXCESS_OVER_CHANCE * collision_rate
    return groups if is_continuous or (exceeds_chance and len(rows) <= _MAX_MEAN_COPIES * len(sizes)) else None


def _refine_groups(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.unique(groups * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
