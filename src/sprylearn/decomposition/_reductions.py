"""Passes over the rows for principal axes. Those that take a whole `Sample` give results that merge across blocks."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from sprylearn._base.runtime.blas import map_row_blocks
from sprylearn._base.runtime.map_reduce import add_parts, merged_by
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.stats.moments import Factor, Moments, accumulate, compute_moments_about, factorise
from sprylearn._base.stats.projection import project
from sprylearn._base.stats.sample import Sample
from sprylearn._kernels.decomposition import scatter_matvec
from sprylearn._kernels.moments import scatter

_VALUES_IN_A_BLOCK = 1 << 17  # which stay in cache


@merged_by(np.add)
def scatter_times(sample: Sample, mean: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`vectors` times the scatter about `mean`."""
    pieces = sample.pieces((sample.rows.row_size + 4) * (1 + len(vectors) / 2))
    partial_results = (
        scatter_matvec.scatter_times(rows, weights, mean, vectors, threads) for rows, _, weights, _, threads in pieces
    )
    return reduce(np.add, partial_results)


@merged_by(Moments.merge)
def compute_pooled_moments(sample: Sample) -> Moments:
    """As `accumulate`, which would fill in the zeros of sparse rows."""
    d = sample.width
    if not sample.rows.is_sparse or sample.rows.row_size > d / 16:
        return accumulate(sample, "pooled")
    require_memory(60 * d * d, f"Covariances of {d:,} columns", "Ask for fewer components.")
    diagonal = accumulate(sample, "diagonal")
    rows, mean_offset = _center_sparse_rows(sample, diagonal.means[0])
    products = (rows.T @ rows).toarray() - sample.weight * np.outer(mean_offset, mean_offset)
    return diagonal._replace(weights=diagonal.weights[:, :1], scatter=products[None])


def _merge_unchecked(first: Moments, second: Moments) -> Moments:
    with np.errstate(all="ignore"):
        return first.merge(second)


@merged_by(_merge_unchecked)
def compute_float32_moments(sample: Sample) -> Moments:
    """Pooled moments from products in float32. They are not checked, and are NaN if the origin was a poor one."""
    origin, d = sample.approximate_means(), sample.width
    require_memory(40 * d * d, f"Covariances of {d:,} columns", "Ask for fewer components.")
    partial_results: Iterator[Any] = (
        scatter.products(rows, None, weights, None, origin, True, threads, narrow=True)
        for rows, _, weights, _, threads in sample.pieces(d * (d / 28 + 1))
    )
    with np.errstate(all="ignore"):
        totals, sums, products = reduce(add_parts, partial_results)
        moments = compute_moments_about(origin, totals[:, None], sums, products)
        moments.scatter[0, 0, 0] *= 1 if (products[0].diagonal() <= 2 * moments.squares[0]).all() else np.nan
    return moments


def _center_sparse_rows(sample: Sample, mean: np.ndarray) -> tuple[Any, np.ndarray]:
    """Sparse rows times the roots of their weights, and the mean that is still to be taken from them.

    Only a column that is mostly full can lie far from 0 for its spread, and centring those costs little.
    """
    X = sample.X.astype(float, copy=False)
    weights = None if sample.weights is None else sample.weights.repeat(np.diff(X.indptr))
    origin = mean * (np.bincount(X.indices, weights, len(mean)) > 0.75 * sample.weight)
    if origin.any():
        X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(origin[None])
    return X if sample.weights is None else X.multiply(np.sqrt(sample.weights)[:, None]).tocsr(), mean - origin


def get_centered_block(sample: Sample, mean: np.ndarray, rows: slice, columns: slice = slice(None)) -> np.ndarray:
    """A dense part of the centred rows, times the roots of their weights."""
    part = sample.X[rows, columns]
    part = (part.toarray() if sample.rows.is_sparse else part) - mean[columns]
    if sample.weights is not None:
        part *= np.sqrt(sample.weights[rows])[:, None]
    return part


def compute_block_size(length: int, min_size: int = 128) -> int:
    """How many rows or columns of this length make a block for BLAS."""
    return max(_VALUES_IN_A_BLOCK // length, min_size)


@merged_by(Factor.merge)
def compute_projected_factor(sample: Sample, mean: np.ndarray, basis: np.ndarray) -> Factor:
    """The R factor of (X - mean) @ basis."""
    size = 8 * compute_block_size(sample.width if sample.rows.is_sparse else basis.shape[1])

    def factor(start: int) -> Factor:
        rows = slice(start, start + size)
        X, weights = sample.X[rows], None if sample.weights is None else sample.weights[rows]
        projected = project(X.toarray() if sample.rows.is_sparse else X, mean, basis.T, float, sample.n_jobs)
        assert projected is not None  # the rows have been checked
        return factorise(Sample(projected, weights, n_jobs=sample.n_jobs))

    return reduce(Factor.merge, map(factor, range(0, sample.rows.n, size)))


@merged_by(np.add)
def compute_residual_squares(sample: Sample, mean: np.ndarray, axes: np.ndarray) -> float:
    """The weighted squares that orthonormal axes leave unexplained."""

    def squares(rows: slice) -> float:
        part = get_centered_block(sample, mean, rows)
        part -= (part @ axes.T) @ axes
        return float(np.einsum("ij,ij->", part, part))

    work = sample.width + axes.size / 4
    return sum(map_row_blocks(squares, sample.rows.n, compute_block_size(sample.width, 16), work, sample.n_jobs))


def compute_gram(sample: Sample, mean: np.ndarray) -> np.ndarray:
    """The products of each pair of centred, weighted rows."""
    n = sample.rows.n
    require_memory(100 * n * n, f"The products of {n:,} rows", "Ask for fewer components.")
    if sample.rows.is_sparse:
        rows, mean_offset = _center_sparse_rows(sample, mean)
        sqrt_weights = np.ones(n) if sample.weights is None else np.sqrt(sample.weights)
        cross = np.outer(
            rows @ mean_offset - sqrt_weights * (np.einsum("i,i", mean_offset, mean_offset) / 2), sqrt_weights
        )
        return (rows @ rows.T).toarray() - cross - cross.T

    def products(columns: slice) -> np.ndarray:
        part = get_centered_block(sample, mean, slice(None), columns)
        return part @ part.T

    size = compute_block_size(n, min(2 * n, 1024))
    return reduce(np.ndarray.__iadd__, map_row_blocks(products, sample.width, size, n * (n / 16 + 2), sample.n_jobs))


def combine_rows(sample: Sample, mean: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """`coefficients` times the centred, weighted rows."""
    n, d = sample.rows.n, sample.width
    require_memory(24 * len(coefficients) * d, f"{len(coefficients):,} components of {d:,} columns", "Ask for fewer.")
    if sample.rows.is_sparse:
        rows, mean_offset = _center_sparse_rows(sample, mean)
        sqrt_weights = 1 if sample.weights is None else np.sqrt(sample.weights)
        return np.ascontiguousarray(coefficients @ rows) - np.outer(
            (coefficients * sqrt_weights).sum(axis=1), mean_offset
        )
    out = np.empty((len(coefficients), d))

    def multiply(columns: slice) -> None:
        np.matmul(coefficients, get_centered_block(sample, mean, slice(None), columns), out=out[:, columns])

    list(map_row_blocks(multiply, d, compute_block_size(n, 256), n * (len(coefficients) / 8 + 2), sample.n_jobs))
    return out
