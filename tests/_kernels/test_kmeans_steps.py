"""Each step of k-means against its plain loop."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from sprylearn._base.distance.lloyd import Problem, assign_labels
from sprylearn._base.validation.matrix_view import make_kernel_rows
from sprylearn._kernels.common.matrix_view import Metric, Rows
from sprylearn._kernels.kmeans import center_update, quantized_rows, yinyang
from tests.oracles import LAYOUTS, awkward, point_sets, squared_distances, true_distances

EUCLIDEAN, COSINE = Metric("euclidean"), Metric("cosine")


def check_yinyang_iterations(X, k, groups, iteration_count=8):
    rng, rows = np.random.default_rng(0), Rows(X)
    centers = X[rng.integers(0, len(X), k)].astype(float)
    assigner = yinyang.YinyangAssigner(rows, quantized_rows.encode_rows(rows, EUCLIDEAN, 2), k, groups, 2)
    for step in range(iteration_count):
        assigner.set_centers(Rows(centers))
        assigner.assign(0, len(X))
        labels = squared_distances(X, centers).argmin(axis=1)
        np.testing.assert_array_equal(assigner.labels, labels)
        for c in np.unique(labels):
            centers[c] = X[labels == c].mean(axis=0, dtype=float)
        if step == 4:  # as when an empty cluster is refilled
            centers[rng.integers(k)] = X[rng.integers(len(X))] * rng.choice([1, 1e6])


@given(X=point_sets(rows=(1, 700), columns=(1, 20)), k=st.integers(1, 70), groups=st.integers(1, 9))
def test_bounds_never_change_a_label(X, k, groups):
    check_yinyang_iterations(X, k, groups)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_bounds_over_many_iterations(layout):
    check_yinyang_iterations(awkward(layout, 2000, 2), 100, 16, iteration_count=25)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@given(X=point_sets(rows=(1, 900), dtypes=[np.float64]), k=st.integers(1, 70))
def test_labels_of_new_rows(container, X, k):
    centers = X[np.random.default_rng(0).integers(0, len(X), k)]
    for metric, name in ((EUCLIDEAN, "sqeuclidean"), (COSINE, "cosine")):
        nonzero_centers = centers + ~centers.any(axis=1, keepdims=True) if metric is COSINE else centers
        labels = assign_labels(make_kernel_rows(container(X), metric), nonzero_centers, metric, None)
        expected = true_distances(X, nonzero_centers, name).astype(float)
        np.testing.assert_allclose(
            expected[np.arange(len(X)), labels], expected.min(axis=1), 1e-12, 1e-14 * (metric is COSINE)
        )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@given(X=point_sets(rows=(6, 60), columns=(1, 11), dtypes=[np.float64]))
def test_running_means_do_not_drift(container, X):
    rng, centers = np.random.default_rng(0), np.zeros((3, X.shape[1]))
    weights = rng.choice([0, 0.5, 1, 4], len(X))
    sums = center_update.CenterUpdater(make_kernel_rows(container(X), EUCLIDEAN), weights, EUCLIDEAN, centers, False, 2)
    for _ in range(20):
        labels = rng.integers(0, 3, len(X), np.int32)
        _, _, empty = sums.update(labels)
    assert empty == [c for c in range(3) if not weights[labels == c].any()]
    for c in set(range(3)) - set(empty):
        w = [Fraction(weight) for weight in weights[labels == c]]
        expected = [
            float(sum(a * Fraction(x) for a, x in zip(w, column, strict=True)) / sum(w)) for column in X[labels == c].T
        ]
        np.testing.assert_allclose(centers[c], expected, rtol=3e-16, atol=1e-28 * np.abs(X).max())


def choose_seeds_naively(X, weights, k, rng):
    closest, seeds = np.ones(len(X)), []
    for seed in range(k):
        cumulative = np.cumsum(weights * closest)
        draws = rng.random_sample(2 + int(math.log(k)) if seed else 1)
        candidates = np.searchsorted(cumulative, draws * cumulative[-1], side="right")
        outcomes = np.minimum(squared_distances(X[candidates], X), closest if seed else np.inf)
        best = ((closest - outcomes) @ weights).argmax()
        closest = outcomes[best]
        seeds.append(candidates[best])
    return X[seeds]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("layout", ["normal", "far", "tight", "uneven", "sorted", "duplicates"])
@pytest.mark.parametrize(("d", "k"), [(2, 30), (19, 7)])
def test_pruning_does_not_change_the_seeds(container, layout, d, k):
    X, weights = awkward(layout, 3000, d), np.random.default_rng(0).integers(0, 4, 3000).astype(float)
    seeds = Problem(container(X), weights, EUCLIDEAN, None).sample_kmeans_plus_plus(k, np.random.RandomState(0))
    np.testing.assert_array_equal(seeds, choose_seeds_naively(X, weights, k, np.random.RandomState(0)))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("layout", ["normal", "far", "sparse"])
def test_mean_variance(container, layout):
    X, weights = awkward(layout, 300, 9), np.random.default_rng(0).integers(0, 4, 300)
    actual = Problem(container(X), weights.astype(float), EUCLIDEAN, None).mean_variance()
    assert actual == pytest.approx(X.repeat(weights, axis=0).var(axis=0).mean(), rel=1e-9)
