"""Seeded, generated inputs."""

import numpy as np
from scipy import sparse


def mixture(n, d, dtype=np.float64, seed=0, groups=30):
    """Overlapping Gaussian groups of uneven size and spread. The seed changes the rows, not the groups."""
    layout, rng = np.random.default_rng([d, groups]), np.random.default_rng(seed)
    centres, spreads = layout.normal(0, 1.2, (groups, d)), layout.uniform(0.6, 1.4, (groups, 1))
    sizes = layout.gamma(2, size=groups)
    group = rng.choice(groups, n, p=sizes / sizes.sum())
    X = rng.standard_normal((n, d), dtype)
    X *= spreads.astype(dtype)[group]
    X += centres.astype(dtype)[group]
    return X


def embeddings(n, d, dtype=np.float32, seed=0):
    """Wide rows that lie near a space of 24 dimensions, as images and learned features do."""
    basis = np.random.default_rng(d).standard_normal((24, d)).astype(dtype)
    X = np.random.default_rng(seed + 1).standard_normal((n, d), dtype)
    X += mixture(n, 24, dtype, seed) @ (basis / 3)
    return X


def labelled(n, d, classes=2, dtype=np.float64):
    """A mixture with a noisy, non-linear target, which stays real if `classes` is 0."""
    X, rng = mixture(n, d, dtype), np.random.default_rng(1)
    target = X @ rng.normal(0, d**-0.5, d) + np.cos(X[:, 0] * X[:, 1]) + np.abs(X[:, -1]) + rng.normal(0, 0.4, n)
    return X, np.searchsorted(np.quantile(target, np.arange(1, classes) / classes), target) if classes else target


def texts(n, words=20_000, topics=20, length=60):
    """Unit rows of word counts, with Zipf's law within each topic, and their topics."""
    rng = np.random.default_rng(0)
    topic = rng.integers(0, topics, n)
    ranks = (words ** rng.random((n, length))).astype(int)
    columns = (ranks + np.where(rng.random((n, length)) < 0.4, topic[:, None] * (words // topics), 0)) % words
    X = sparse.csr_matrix((np.ones(n * length), columns.ravel(), np.arange(n + 1) * length), (n, words))
    X.sum_duplicates()
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return X, topic
