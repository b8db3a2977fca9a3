"""Functions, like estimators, give the result of a clean float64 array for any ordinary input."""

import inspect

import numpy as np
import pytest
from scipy import sparse

from sprylearn import calibration, cluster, feature_selection, isotonic, metrics, neighbors
from tests.contract.test_input import FORMS

NARROW = {"float32": np.float32, "float16": np.float16}
OF_ROWS = {
    "distances": lambda X, y: metrics.pairwise_distances(X),
    "silhouettes": metrics.silhouette_samples,
    **{
        f"silhouettes {metric}": lambda X, y, metric=metric: metrics.silhouette_samples(X, y, metric=metric)
        for metric in ("manhattan", "cosine", "chebyshev", "hamming", "correlation")
    },
    **{
        f"linkage {method}": lambda X, y, method=method: cluster.linkage(X, method)[:, 2]
        for method in ("single", "average", "ward")
    },
    "information gain": feature_selection.information_gain,
}
OF_DENSE_ROWS = {
    "kd-tree": lambda X, y: neighbors.KDTree(X).query(X, 3)[0],
    "choice of k": lambda X, y: cluster.choose_n_clusters(X, [2, 3], random_state=0).silhouette,
}
OF_SCORES = {
    name: function
    for module in (metrics, calibration)
    for name in module.__all__
    if inspect.isfunction(function := getattr(module, name))
    and {"y_score", "y_prob", "y_proba"} & inspect.signature(function).parameters.keys()
} | {"isotonic_regression": lambda y, scores: isotonic.isotonic_regression(scores)}


def rows(n, d):
    """On a grid that float16 holds exactly."""
    y = np.arange(n) % 3
    return np.round((np.random.default_rng(0).standard_normal((n, d)) + 3 * np.eye(3, d)[y]) * 128) / 128, y


@pytest.mark.parametrize("shape", [(40, 3), (330, 24)], ids=str)
@pytest.mark.parametrize("name", OF_ROWS | OF_DENSE_ROWS)
def test_form_of_rows_does_not_matter(name, shape):
    function, (X, y) = (OF_ROWS | OF_DENSE_ROWS)[name], rows(*shape)
    want = function(X, y)
    for label, form in FORMS.items():
        np.testing.assert_array_equal(function(form(X), y), want, label)
    narrow = {label: X.astype(dtype) for label, dtype in NARROW.items()}
    if name in OF_ROWS and not name.endswith(("chebyshev", "hamming", "correlation")):
        narrow |= {"sparse": sparse.csr_array(X), "sparse float32": sparse.csc_matrix(X, dtype=np.float32)}
    for label, given in narrow.items():
        np.testing.assert_allclose(function(given, y), want, rtol=1e-5, atol=1e-6, err_msg=label)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("name", OF_SCORES)
def test_width_of_scores_does_not_matter(name, dtype):
    X, y = rows(3000, 1)
    y, scores = y == 0, np.round(1 + 254 / (1 + np.exp(-X[:, 0]))) / 256
    got, want = (
        np.hstack([*np.atleast_1d(np.array(OF_SCORES[name](y, s), object))]) for s in (scores.astype(dtype), scores)
    )
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=1e-6)
