"""Read true and predicted labels, and count the rows on which they agree."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_consistent_length

from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.targets import encode_labels, label_array


class Labels(NamedTuple):
    """Sorted classes, and each row's position among them."""

    classes: np.ndarray
    codes: np.ndarray

    def codes_among(self, classes: np.ndarray) -> np.ndarray:
        """Each row's position in another list of classes, or -1."""
        indices = positions(self.classes, classes)
        return self.codes if (indices == np.arange(len(indices))).all() else indices[self.codes]

    def rows_of(self, label: Any) -> np.ndarray:
        """Which rows have the positive label. With only one class, that may be none."""
        known = self.classes.tolist()
        if label in known:
            return self.codes == known.index(label)
        require_label(label, known)
        return np.zeros(len(self.codes), bool)


def positions(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    index_by_label = {label: index for index, label in enumerate(among.tolist())}
    return np.array([index_by_label.get(label, -1) for label in labels.tolist()], np.int64)


def require_label(pos_label: Any, known: list[Any]) -> None:
    if pos_label not in known and (len(known) > 1 or isinstance(pos_label, str) != isinstance(known[0], str)):
        raise ValueError(f"pos_label={pos_label!r} is not among the labels {known}. Pass one of them.")


def read_labels_or_indicators(y: Any, name: str) -> Any:
    """A vector of labels, or a dense or CSR matrix of 0 and 1 with a column for each label."""
    if sparse.issparse(y) and y.ndim == 2 and y.shape[1] > 1:
        y = sparse.csr_array(y)
        values = y.data
    elif sparse.issparse(y):
        raise TypeError(f"{name} is sparse, but is no indicator matrix. Pass a dense vector of labels.")
    else:
        y = values = label_array(y, name)
        y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim == 0:
        raise ValueError(f"{name} must be an array-like of labels. Got {y.item()!r}.")
    if not y.shape[0]:
        raise ValueError(f"{name} is empty. Pass at least one label.")
    if y.ndim > 2 or (y.ndim == 2 and not ((values == 0) | (values == 1)).all()):
        raise ValueError(f"multioutput is not supported: {name} has shape {y.shape}, and holds more than 0 and 1.")
    return y if y.ndim == 1 else y.astype(bool)


def encode(y: np.ndarray, name: str) -> Labels:
    if y.ndim != 1:
        raise ValueError(f"multilabel-indicator is not supported here: {name} must be a vector of labels.")
    if y.dtype.kind in "iufb":  # two classes are the usual case, and need a byte for each row
        ends = np.array([y.min(), y.max()])
        is_high = y == ends[1]
        is_whole = y.dtype.kind != "f" or (np.isfinite(ends) & (ends == np.rint(ends))).all()
        if is_whole and np.count_nonzero(is_high) + np.count_nonzero(y == ends[0]) == len(y):
            return Labels(ends, is_high.view(np.int8))
    if y.dtype.kind == "f" and np.isfinite(y).all() and (y != np.rint(y)).any():
        raise ValueError(
            f"{name} has continuous values such as {y[y != np.rint(y)][0]}, but this metric needs class labels."
        )
    return Labels(*encode_labels(y, name))


def read_true_labels(y_true: Any) -> Labels:
    return encode(read_labels_or_indicators(y_true, "y_true"), "y_true")


def read_pair(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    true, predicted = read_labels_or_indicators(y_true, "y_true"), read_labels_or_indicators(y_pred, "y_pred")
    if true.shape != predicted.shape:
        check_consistent_length(true, predicted)
        raise ValueError(
            f"y_true has shape {true.shape} and y_pred has shape {predicted.shape}. "
            "Pass two label vectors, or two indicator matrices of one shape."
        )
    if sparse.issparse(true) != sparse.issparse(predicted):
        return sparse.csr_array(true), sparse.csr_array(predicted)
    return true, predicted


def unite_classes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if isinstance(first[0], str | bytes) != isinstance(second[0], str | bytes):
        raise ValueError(
            f"One of y_true and y_pred holds text and the other numbers: {first[:5].tolist()} and "
            f"{second[:5].tolist()}. Convert them to one type."
        )
    return first if first.tolist() == second.tolist() else np.union1d(first, second)


def encode_pair(true: np.ndarray, predicted: np.ndarray) -> tuple[Labels, np.ndarray]:
    """The true labels among the classes of both vectors, and the predicted codes."""
    first, second = encode(true, "y_true"), encode(predicted, "y_pred")
    classes = unite_classes(first.classes, second.classes)
    return Labels(classes, first.codes_among(classes)), second.codes_among(classes)


def sum_row_weights(y_true: Any, y_pred: Any, count_correct: bool, normalize: bool, sample_weight: Any) -> float:
    true, predicted = read_pair(y_true, y_pred)
    if true.ndim == 2:
        differs = true != predicted
        is_wrong = np.ravel(differs.sum(axis=1)) > 0 if sparse.issparse(differs) else differs.any(axis=1)
    elif true.dtype.kind == predicted.dtype.kind and true.dtype.kind in "iubU":
        is_wrong = true != predicted
    else:
        truth, codes = encode_pair(true, predicted)
        is_wrong = truth.codes != codes
    counted, weights = ~is_wrong if count_correct else is_wrong, read_weights(sample_weight, len(is_wrong))
    if weights is None:
        return int(np.count_nonzero(counted)) / (len(counted) if normalize else 1)
    return float((weights * counted).sum() / (weights.sum() if normalize else 1))
