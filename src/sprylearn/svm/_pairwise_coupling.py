"""Class probabilities from those of each pair of classes.

The second method of Wu, Lin and Weng, "Probability estimates for multi-class classification by pairwise coupling"
(2004), solved as a linear system rather than by iteration.
"""

import numpy as np

from sprylearn._base.runtime.progress import slices

_MIN_PROBABILITY = 1e-7  # as in LIBSVM; keeps the linear system nonsingular


def couple_probabilities(pair_probabilities: np.ndarray, class_count: int) -> np.ndarray:
    """Return class probabilities, given P(first class | pair) for each pair in the order of `triu_indices`."""
    pair_probabilities = np.clip(pair_probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    if class_count == 2:
        return np.hstack([pair_probabilities, 1 - pair_probabilities])
    first, second = np.triu_indices(class_count, 1)
    classes, out = np.arange(class_count), np.empty((len(pair_probabilities), class_count))
    for start, stop in slices(len(pair_probabilities), 500 * class_count * class_count, 1):
        pairwise = np.zeros((stop - start, class_count, class_count))
        pairwise[:, first, second], pairwise[:, second, first] = (
            pair_probabilities[start:stop],
            1 - pair_probabilities[start:stop],
        )
        # On the plane where p sums to 1, adding 1 to every entry of Q moves no minimum, and makes Q definite.
        system = 1 - pairwise * pairwise.transpose(0, 2, 1)
        system[:, classes, classes] = 1 + np.square(pairwise).sum(axis=1)
        out[start:stop] = np.linalg.solve(system, np.ones((1, class_count, 1)))[..., 0]
    out = np.maximum(out, _MIN_PROBABILITY**2 * out.max(axis=1, keepdims=True))
    return out / out.sum(axis=1, keepdims=True)
