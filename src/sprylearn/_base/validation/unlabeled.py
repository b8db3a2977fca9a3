"""Find the rows of `y` that have no label."""

from typing import Any

import numpy as np

from sprylearn._base.validation.columns import is_missing


def unlabelled_rows(y: Any, minus_one: bool = True) -> np.ndarray:
    """A mask of the rows marked None, NaN, NA or with blank text and, if `minus_one`, -1."""
    values = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
    if values.dtype.kind in "iufb":
        absent = values != values
        return absent | (values == -1) if minus_one and values.dtype.kind in "if" else absent
    cells = values.ravel().tolist()
    marks = {cell for cell in set(cells) if is_missing(cell) or (minus_one and cell in (-1, "-1"))}
    if not marks:
        return np.zeros(values.shape, bool)
    return np.fromiter(map(marks.__contains__, cells), bool, len(cells)).reshape(values.shape)


def find_unlabelled_rows(y: np.ndarray, minus_one: str) -> np.ndarray:
    """Return the mask of the rows with no label, where `minus_one` is "auto", "unlabelled" or "class"."""
    is_missing_label = unlabelled_rows(y, minus_one=False)
    is_marked = unlabelled_rows(y)
    has_minus_one = (is_marked != is_missing_label).any()
    if has_minus_one and _is_unlabeled_marker(y[~is_marked], bool(is_missing_label.any()), minus_one):
        return is_marked
    return is_missing_label


def _is_unlabeled_marker(labels: np.ndarray, has_other_marks: bool, choice: str) -> bool:
    if choice != "auto" or not len(labels):
        return choice != "class"
    if (labels == ("1" if labels.dtype.kind in "UT" else 1)).all():  # the classes -1 and +1
        return False
    if has_other_marks and not isinstance(labels[0], str):
        raise ValueError(
            "y has both missing values and -1, which could be a class or mark an unlabelled row. "
            "Set minus_one='class' or minus_one='unlabelled'."
        )
    return True
