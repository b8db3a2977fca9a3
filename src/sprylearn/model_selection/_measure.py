"""`measure_function`, after Andersson, Davidsson and Lindén (1999), and Lavesson and Davidsson (2004)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_matrix
from sprylearn._base.validation.indexing import match_table_container
from sprylearn._base.validation.label_pairs import encode, encode_pair
from sprylearn._base.validation.scaling import column_ranges
from sprylearn._base.validation.targets import read_target_array
from sprylearn._base.validation.unseen_categories import expect_unseen_categories
from sprylearn.neighbors import NearestNeighbors

type Predict = Callable[[np.ndarray], np.ndarray]  # from points of the unit cube to labels

_OPPOSING_NEIGHBOR_COUNT = 5  # the nearest rows that are predicted otherwise, towards which to look for a border
_BOUNDARY_SCAN_STEPS = 16
_BISECTION_STEPS = 20
_SEGMENT_STEPS = 100
_MAX_BATCH_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Measure:
    """The result of `measure_function`.

    Attributes
    ----------
    value : float
        The weighted sum. Higher is better.
    fit : float
        The accuracy on the rows.
    similarity : float
        The mean of the next two.
    similarity_correct, similarity_wrong : float
        How deep the rightly predicted rows lie in their regions, and, negated, the wrongly predicted ones.
    complexity : float
        The mean number of class changes along a random segment. Simplicity is low complexity.
    distances : array of shape (n_samples,)
        From each row to the nearest border that was found, in the unit cube. It is infinite if none was.
    """

    value: float
    fit: float
    similarity: float
    similarity_correct: float
    similarity_wrong: float
    complexity: float
    distances: np.ndarray = field(repr=False, compare=False)

    def __float__(self) -> float:
        return self.value


def measure_function(
    model: Any,
    X: Any,
    y: Any,
    *,
    weights: Sequence[float] = (1.0, 1.0, 0.025),
    n_lines: int = 1000,
    random_state: Seed = 0,
) -> Measure:
    """Score a fitted classifier by its fit to its training rows, their depth in its regions, and its simplicity.

    The value is `weights[0] * fit + weights[1] * similarity - weights[2] * complexity`. Columns are scaled to the unit
    cube. Borders are sought along each axis, and towards the nearest rows that are predicted otherwise, which takes
    about 32 predictions for each row and column.

    Parameters
    ----------
    model : fitted classifier
    X : array or table of numbers, of shape (n_samples, n_features)
    y : labels of shape (n_samples,)
    weights : three floats, default=(1, 1, 0.025)
    n_lines : int, default=1000
        The random segments on which to count class changes.
    random_state : int or RandomState, default=0

    Returns
    -------
    result : Measure
    """
    rule.integer(1).check(n_lines, "n_lines", "measure_function")
    if np.shape(weights) != (3,) or not np.isfinite(weights).all():
        raise ValueError(f"weights must be three numbers, for fit, similarity and complexity. Got {weights!r}.")
    rows = read_matrix(X, limit=1e300).astype(float, copy=False)
    with expect_unseen_categories():
        predicted = np.ravel(model.predict(X))
    truth, codes = encode_pair(read_target_array(y, len(rows), model), predicted)
    low, span = column_ranges(rows)
    varies = span > 0

    def predict(points: np.ndarray) -> np.ndarray:
        cells = np.tile(low, (len(points), 1))
        cells[:, varies] += points * span[varies]
        with expect_unseen_categories():  # these points lie between the rows
            return np.ravel(model.predict(match_table_container(cells, X)))

    distances, complexity = np.full(len(rows), np.inf), 0.0
    if varies.any():
        distances = _compute_boundary_distances(predict, (rows - low)[:, varies] / span[varies], predicted)
        with make_random_state(random_state) as source:
            complexity = _count_class_changes(predict, source.random_sample((2, n_lines, varies.sum())))
    depths, is_right = 1 - np.exp2(-np.sqrt(len(rows)) * distances), truth.codes == codes
    fit, correct, wrong = (
        float(is_right.mean()),
        float((depths * is_right).mean()),
        0 - float((depths * ~is_right).mean()),
    )
    similarity = (correct + wrong) / 2
    value = weights[0] * fit + weights[1] * similarity - weights[2] * complexity
    return Measure(float(value), fit, similarity, correct, wrong, complexity, distances)


def _count_class_changes(predict: Predict, ends: np.ndarray) -> float:
    shares, (_, n, d), changes = np.linspace(0, 1, _SEGMENT_STEPS + 1)[:, None, None], ends.shape, 0
    for first, last in np.array_split(ends, min(n, 1 + n * d * _SEGMENT_STEPS // _MAX_BATCH_ELEMENTS), axis=1):
        labels = predict((first + shares * (last - first)).reshape(-1, d)).reshape(len(shares), -1)
        changes += int(np.count_nonzero(labels[1:] != labels[:-1]))
    return changes / n


def _compute_boundary_distances(predict: Predict, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    (n, d), (classes, codes) = points.shape, encode(labels, "the prediction")
    distances, axes = np.empty(n), np.concatenate([np.eye(d), -np.eye(d)])
    for code in range(len(classes)):
        own, others = np.flatnonzero(codes == code), points[codes != code]
        index = (
            NearestNeighbors(n_neighbors=min(_OPPOSING_NEIGHBOR_COUNT, len(others))).fit(others)
            if len(others)
            else None
        )
        for rows in np.array_split(
            own, min(len(own), 1 + len(own) * d * (2 * d + _OPPOSING_NEIGHBOR_COUNT) // _MAX_BATCH_ELEMENTS)
        ):
            starts = points[rows]
            directions = np.broadcast_to(axes, (len(rows), 2 * d, d))
            lengths, known = np.hstack([1 - starts, starts]), np.full(len(rows), np.inf)
            if index is not None:
                neighbor_distances, neighbors = index.kneighbors(starts)
                towards = (others[neighbors] - starts[:, None]) / np.where(
                    neighbor_distances > 0, neighbor_distances, 1
                )[..., None]
                directions, lengths, known = (
                    np.hstack([directions, towards]),
                    np.hstack([lengths, neighbor_distances]),
                    neighbor_distances[:, 0],
                )
            distances[rows] = np.minimum(
                known, _find_first_changes(predict, starts, labels[rows[0]], directions, lengths, known)
            )
    return distances


def _find_first_changes(
    predict: Predict, starts: np.ndarray, label: Any, directions: np.ndarray, lengths: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """March along all of a row's rays in step, no further than a known change, and bisect those that change first."""

    def differs(rows: np.ndarray, rays: np.ndarray, travelled: np.ndarray) -> np.ndarray:
        return predict(starts[rows] + travelled[:, None] * directions[rows, rays]) != label

    stride = np.minimum(known, lengths.max(axis=1)) / _BOUNDARY_SCAN_STEPS
    is_marching, brackets = np.ones(len(starts), bool), []
    for step in range(_BOUNDARY_SCAN_STEPS):
        rows, rays = np.nonzero(is_marching[:, None] & (lengths > step * stride[:, None]))
        if not len(rows):
            break
        near, far = step * stride[rows], np.minimum((step + 1) * stride[rows], lengths[rows, rays])
        changed = differs(rows, rays, far)
        brackets.append([part[changed] for part in (rows, rays, near, far)])
        is_marching[rows[changed]] = False
    found = np.full(len(starts), np.inf)
    if not is_marching.all():
        rows, rays, near, far = map(np.concatenate, zip(*brackets, strict=True))
        for _ in range(_BISECTION_STEPS):
            changed = differs(rows, rays, middle := (near + far) / 2)
            near, far = np.where(changed, near, middle), np.where(changed, middle, far)
        np.minimum.at(found, rows, far)
    return found
