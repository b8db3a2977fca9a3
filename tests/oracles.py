"""Naive references and awkward data that several test files share."""

import numpy as np
from hypothesis import strategies as st

EPOCH = 1.7e9  # a Unix time
LAYOUTS = (
    "normal", "grid", "duplicates", "far", "tight", "uneven", "outliers", "sorted", "tiny", "huge", "sparse",
)  # fmt: skip


def awkward(layout, n, d, seed=0, dtype=np.float64):
    """Rows of a kind on which fast arithmetic tends to go wrong."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    X = {
        "normal": lambda: X,
        "grid": lambda: rng.integers(0, 3, (n, d)),
        "duplicates": lambda: X[rng.integers(0, max(n // 10, 1), n)],
        "far": lambda: X + (1e8 if dtype == np.float64 else 1e3),
        "tight": lambda: 1e-4 * X + 100 * rng.standard_normal((3, d))[rng.integers(0, 3, n)],
        "uneven": lambda: X * 10.0 ** rng.integers(-6, 7, d),
        "outliers": lambda: X * np.where(rng.random((n, 1)) < 0.03, 1e9, 1),
        "sorted": lambda: np.sort(X, axis=0),
        "tiny": lambda: X * 1e-30,
        "huge": lambda: X * 1e30,
        "sparse": lambda: np.round(2 * X) * (rng.random((n, d)) < 0.15),
    }[layout]()
    return np.ascontiguousarray(X, dtype)


@st.composite
def point_sets(draw, rows=(1, 150), columns=(1, 40), dtypes=(np.float64, np.float32)):
    return awkward(
        draw(st.sampled_from(LAYOUTS)),
        draw(st.integers(*rows)),
        draw(st.integers(*columns)),
        draw(st.integers(0, 2**16)),
        draw(st.sampled_from(dtypes)),
    )


def squared_distances(X, Y):
    """The definition that decides ties. Up to 128 columns, NumPy sums in the same order."""
    return np.square(X.astype(float)[:, None] - Y.astype(float)).sum(axis=2)


def true_distances(X, Y, metric="euclidean", p=2):
    """Distances in long double."""
    X, Y = X.astype(np.longdouble), Y.astype(np.longdouble)
    if metric in ("cosine", "correlation"):
        if metric == "correlation":
            X, Y = ((A - A[:, :1]) - (A - A[:, :1]).mean(axis=1, keepdims=True) for A in (X, Y))
        x, y = (np.sqrt((A * A).sum(axis=1, keepdims=True)) for A in (X, Y))
        cosines = (X / np.where(x > 0, x, 1)) @ (Y / np.where(y > 0, y, 1)).T
        return np.where((x == 0) & (y.T == 0), 0, 1 - cosines)
    gaps = np.abs(X[:, None] - Y)
    if metric == "hamming":
        return (gaps != 0).mean(axis=2)
    if metric == "sqeuclidean":
        return (gaps * gaps).sum(axis=2)
    widest = gaps.max(axis=2, keepdims=True)
    if metric == "chebyshev":
        return widest[..., 0]
    p = np.longdouble({"euclidean": 2, "manhattan": 1, "minkowski": p}[metric])
    return widest[..., 0] * ((gaps / np.where(widest > 0, widest, 1)) ** p).sum(axis=2) ** (1 / p)
