"""Read the scores or probabilities that a metric is given, and match them to the true labels."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, check_consistent_length

from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation.array_layout import contiguous
from sprylearn._base.validation.arrays import magnitudes
from sprylearn._base.validation.columns import float_type
from sprylearn._base.validation.label_pairs import Labels, positions, read_true_labels


def read_scores(scores: Any, n: int, name: str) -> np.ndarray:
    """Finite floats: a vector, or a matrix with several columns."""
    values = np.ma.filled(scores.astype(float), np.nan) if np.ma.isMaskedArray(scores) else np.asarray(scores)
    if values.dtype.kind not in "iufb" or values.ndim not in (1, 2) or not values.size:
        values = check_array(scores, ensure_2d=False, dtype=np.float64, input_name=name)
    if values.dtype.kind in "iu" and max(int(values.max()), -int(values.min())) > 2**53:
        distinct = np.unique(values).astype(float)
        if (distinct[1:] == distinct[:-1]).any():
            raise ValueError(f"{name} has integers so large that float64 would tie them. Subtract the least from all.")
    values = contiguous(values[:, 0] if values.shape[1:] == (1,) else values, float_type(values.dtype))
    if len(values) != n:
        check_consistent_length(range(n), values)
    if magnitudes(values.reshape(n, -1))[1] == np.inf:
        index = np.argwhere(~np.isfinite(values))[0]
        cause = "NaN" if np.isnan(values[tuple(index)]) else "infinity"
        raise ValueError(f"Input {name} contains {cause}, first in row {index[0]}. Drop or replace those values.")
    return values


def check_one_column(scores: np.ndarray, name: str = "y_score") -> np.ndarray:
    if scores.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, got shape {scores.shape}. Pass the positive class's column.")
    return scores


def read_binary(y_true: Any, y_score: Any, pos_label: Any, name: str = "y_score") -> tuple[np.ndarray, np.ndarray]:
    """Which rows are positive, and their scores. Only the labels 0, 1 and -1 make `pos_label` plain."""
    truth = read_true_labels(y_true)
    known, scores = truth.classes.tolist(), check_one_column(read_scores(y_score, len(truth.codes), name), name)
    if pos_label is None and len(known) > 2:
        raise ValueError(f"multiclass format is not supported: y_true has {len(known)} classes. Pass pos_label.")
    if pos_label is None and not (set(known) <= {0, 1} or set(known) <= {-1, 1}):
        raise ValueError(f"The positive class among the labels {known} of y_true is ambiguous. Pass pos_label.")
    return truth.rows_of(1 if pos_label is None else pos_label), scores


def read_column_classes(scores: Any, classes: np.ndarray, name: str) -> np.ndarray | None:
    """Return the class of each column of a table of scores, or None unless its columns are labelled by class.

    A label matches a class by value, or as text apart from letter case and surrounding whitespace. The table may have
    more classes than `classes`.
    """
    titles: Any = getattr(scores, "column_names", getattr(scores, "columns", ()))
    if len(titles) < 2 or (type(titles).__name__ == "RangeIndex" and (titles.start, titles.step) == (0, 1)):
        return None  # the positions that pandas makes up are no labels
    known = classes.tolist()
    by_value = {label: label for label in known}
    by_text = {str(label).strip().casefold(): label for label in known}
    matched = [by_value.get(title, by_text.get(str(title).strip().casefold(), title)) for title in titles]
    unmatched = [label for label in known if label not in matched]
    if not unmatched:
        return np.array(matched).astype(classes.dtype if classes.dtype.kind in "iufbO" else str)
    if len(unmatched) < len(known) and all(isinstance(title, str) for title in titles):
        raise ValueError(f"The columns of {name} are labelled by class, but none is labelled {unmatched[0]!r}.")
    return None


def sort_named_columns(source: Any, scores: np.ndarray, truth: Labels, labels: Any, name: str) -> tuple[Any, Any]:
    """Return the matrix `scores` and its `labels`. If the table `source` names its columns, those are put in order."""
    classes = truth.classes if labels is None else np.asarray(labels)
    if (column_classes := read_column_classes(source, classes, name)) is None:
        return scores, labels
    if labels is None or len(classes) != len(column_classes):
        classes = np.sort(column_classes)
    return scores[:, positions(classes, column_classes)], classes


def align_with_columns(truth: Labels, labels: Any, width: int, name: str) -> Labels:
    """The true labels among the classes that the columns of a matrix stand for, in order."""
    classes = truth.classes if labels is None else np.asarray(labels)
    if len(set(classes.tolist())) < len(classes):
        raise ValueError("Parameter 'labels' must be unique")
    if len(classes) != width:
        raise ValueError(
            f"{name} has {width} columns, but {'y_true' if labels is None else 'labels'} has {len(classes)} classes: "
            f"{classes[:10].tolist()}. Give the class of each column, as in labels=model.classes_."
        )
    if unknown := truth.classes[positions(truth.classes, classes) < 0].tolist():
        raise ValueError(f"y_true has the classes {unknown}, which labels lacks. List every class in labels.")
    return Labels(classes, truth.codes_among(classes))


def check_probability_range(values: np.ndarray, name: str) -> None:
    low, high = values.min(), values.max()
    if low < 0 or high > 1:
        cause = f"greater than 1: {high}" if high > 1 else f"less than 0: {low}"
        raise ValueError(f"{name} contains values {cause}. Pass probabilities.")


def sums_to_one(values: np.ndarray, tolerance: float) -> bool:
    return np.abs(values @ np.ones(values.shape[1], values.dtype) - 1).max() <= tolerance


def check_probabilities(values: np.ndarray, name: str) -> None:
    check_probability_range(values, name)
    if values.ndim == 2 and not sums_to_one(values, np.finfo(values.dtype).eps ** 0.5):
        warn_caller(f"Some rows of {name} do not sum to 1. Pass probabilities.")
