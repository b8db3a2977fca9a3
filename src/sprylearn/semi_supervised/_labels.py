"""Read a `y` in which some rows have no label."""

from typing import Any

import numpy as np

from sprylearn._base.validation.parameters import one_of
from sprylearn._base.validation.targets import encode_labels, read_target_array
from sprylearn._base.validation.unlabeled import find_unlabelled_rows

MINUS_ONE = one_of("auto", "unlabelled", "class")


def read_partial_labels(y: Any, n: int, owner: Any) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's code or -1. `owner.minus_one` says what a label of -1 means."""
    values = read_target_array(y, n, owner)
    absent = find_unlabelled_rows(values, owner.minus_one)
    if absent.all():
        raise ValueError("No row of y has a label. Label at least one row of each class.")
    labels = values[~absent]
    if labels.dtype.kind == "O" and absent.any() and not any(isinstance(label, str) for label in labels):
        labels = np.array(labels.tolist())  # numbers that only None had made into objects
    codes = np.full(n, -1, np.int64)
    classes, codes[~absent] = encode_labels(labels)
    return classes, codes
