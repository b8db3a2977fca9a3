"""Read `y`: class labels as codes, and real targets as floats."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from sprylearn._base.runtime.map_reduce import row_number
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.column_readers import read_array
from sprylearn._base.validation.columns import is_missing

_MAX_ROWS_OF_DISTINCT_CLASSES = 20  # a toy example may have one row for each class


def label_array(y: Any, name: str = "y") -> np.ndarray:
    if type(y) is np.ndarray:
        return y
    if np.ma.is_masked(y):
        raise ValueError(f"Input {name} has masked values. Drop those rows.")
    values = np.asarray(y)
    if isinstance(y, list | tuple) and values.dtype.kind == "U":  # NumPy would turn NaN and numbers into text
        cells = np.array(y, object)
        return values if all(isinstance(cell, str) for cell in cells.flat) else cells
    return values


def read_target_array(y: Any, n: int, owner: Any, multi_output: bool = False) -> np.ndarray:
    """`y` as a vector of `n` items, or as a matrix too if `multi_output`."""
    if y is None:
        raise ValueError(f"This {type(owner).__name__} estimator requires y to be passed, but the target y is None.")
    values = label_array(y)
    if values.ndim != 1 or values.dtype.kind == "c" or not values.size:
        values = check_array(y, ensure_2d=False, dtype=None, ensure_all_finite=False, input_name="y")
        values = values if multi_output else column_or_1d(values, warn=True)
    if len(values) != n:
        check_consistent_length(range(n), values)
    return values


def read_targets(y: Any, n: int, owner: Any, multi_output: bool = False) -> np.ndarray:
    """Finite, C-ordered float64 targets."""
    values = read_target_array(y, n, owner, multi_output)
    if values.dtype.kind not in "iufb":
        column = read_array(values.ravel()).as_number()
        if column is None:
            raise ValueError(f"{type(owner).__name__} needs numbers in y, not values such as {values.flat[0]!r}.")
        values = column.values.reshape(values.shape)
    values = contiguous(values, np.float64)
    _check_finite_targets(values)
    return values


def _check_finite_targets(y: np.ndarray, name: str = "y") -> None:
    if not np.isfinite(y).all():
        at = np.argwhere(~np.isfinite(y))[0]
        cause = "NaN" if np.isnan(y[tuple(at)]) else "infinity"
        raise ValueError(f"Input {name} contains {cause}, first in row {row_number(at[0])}. Drop those rows.")


def encode_labels(y: np.ndarray, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of a vector of labels, and each label's position among them, as int64."""
    if y.dtype.kind in "OT":
        return _encode_objects(y, name)
    if y.dtype.kind == "f":
        _check_finite_targets(y, name)
        if (y != np.rint(y)).any():
            check_classification_targets(y)
    if y.dtype.kind in "iufb":
        low, high = int(y.min()), int(y.max())
        if high - low <= len(y) and -(2**53) < low <= high < 2**53:  # counting is quicker than sorting
            offsets = y.astype(np.int64) - low
            present = np.bincount(offsets) > 0
            codes = offsets if present.all() else (np.cumsum(present) - 1)[offsets]
            return (np.flatnonzero(present) + low).astype(y.dtype.newbyteorder("=")), codes
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y).astype(np.int64, copy=False)


def _encode_objects(y: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    labels = y.tolist()
    distinct = list(dict.fromkeys(labels))
    for label in distinct:
        if not isinstance(label, str) and is_missing(label):
            row = row_number(next(i for i, other in enumerate(labels) if other is label))
            raise ValueError(f"Input {name} contains NaN or None, first in row {row}. Drop the rows with no label.")
    if not all(isinstance(label, str) for label in distinct):
        if all(isinstance(label, Real | np.bool_) for label in distinct) and (numbers := np.array(labels)).dtype != "O":
            return encode_labels(numbers, name)
        raise ValueError(
            f"Unknown label type: {name} is an array of objects that are neither all strings nor all numbers. "
            "Convert it with astype(int) or astype(str)."
        )
    codes = {label: code for code, label in enumerate(sorted(distinct))}
    return np.array(list(codes), object), np.fromiter(map(codes.__getitem__, labels), np.int64, len(labels))


def read_labels(y: Any, n: int, owner: Any) -> tuple[np.ndarray, np.ndarray]:
    """The classes of `y`, and each row's code."""
    return encode_training_labels(read_target_array(y, n, owner))


def encode_training_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `encode_labels`, with a warning if most rows have a class of their own."""
    classes, codes = encode_labels(y)
    class_count, row_count = len(classes), len(y)
    if row_count > _MAX_ROWS_OF_DISTINCT_CLASSES and 2 * class_count > row_count:
        warn_caller(
            f"y has {class_count:,} classes in {row_count:,} rows, so it may be an identifier or a regression target. "
            "Check that y is the label column, or use a regressor."
        )
    return classes, codes


def weigh_classes(class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Each class's factor under a `class_weight` parameter. "balanced" gives all the same total weight."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros(len(classes)), where=totals > 0)
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class. With another class left unweighted, the key is more likely misspelt.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
    factors = np.array([class_weight.get(label, 1) for label in labels], float)
    if not (
        np.isfinite(factors).all()
        and factors.min() >= 0
        and factors[codes].dot(np.ones(len(codes)) if weights is None else weights) > 0
    ):
        raise ValueError(f"class_weight must be finite, non-negative and not all zero. Got {class_weight!r}.")
    return factors


def declare_classes(model: Any, classes: Any) -> None:
    """Record the `classes` of a first `partial_fit`, or check those of a later one."""
    known = vars(model).get("classes_")
    if classes is None:
        if known is None:
            raise ValueError("The first call of partial_fit needs classes, the list of all labels.")
        return
    declared = encode_labels(np.asarray(list(classes) if isinstance(classes, set) else classes).ravel())[0]
    if known is None:
        model.classes_ = declared
    elif declared.tolist() != known.tolist():
        raise ValueError(f"classes={classes!r} differs from classes_={known.tolist()}. Omit it after the first call.")


def read_batch_labels(model: Any, y: Any, n: int) -> np.ndarray:
    """Each label's position in the model's `classes_`, which this records if there are none."""
    found, codes = read_labels(y, n, model)
    if "classes_" not in vars(model):
        model.classes_ = found
        return codes
    position = {label: code for code, label in enumerate(model.classes_.tolist())}
    if unknown := [label for label in found.tolist() if label not in position]:
        raise ValueError(
            f"y has the labels {unknown}, which are not in classes_={model.classes_.tolist()}. "
            "List every class in the first call of partial_fit."
        )
    return np.array([position[label] for label in found.tolist()], np.int64)[codes]


def read_priors(priors: Any, k: int, name: str = "priors") -> np.ndarray:
    """A parameter that gives each class a finite, non-negative share."""
    shares = np.array(priors, float)
    if shares.shape != (k,):
        raise ValueError(f"{name} must have one item for each of the {k} classes; got {shares.size}.")
    if (shares < 0).any():
        raise ValueError(f"{name} must be non-negative. Got {priors!r}.")
    if not 0 < shares.sum() < np.inf:
        raise ValueError(f"{name} must have a positive, finite sum; got {priors!r}.")
    return shares
