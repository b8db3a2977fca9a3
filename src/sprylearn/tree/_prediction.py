"""The prediction driver of all tree models."""

from typing import Any

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._kernels.tree import predictor as kernel

Predictor = kernel.Predictor
SUMS, ARGMAX, LEAVES = (kernel.OUTPUT_KINDS[name] for name in ("sums", "argmax", "leaves"))

# Ordering the rows costs one traversal and a sort, which only pays off for many rows in many large trees.
_MIN_ORDERED_ROWS = 1000
_MIN_ORDERED_TREES = 20
_MIN_ORDERED_TREE_SIZE = 500


def predict_trees(
    predictor: Predictor,
    X: Any,
    output_kind: int,
    divisor: float = 1,
    n_jobs: int | None = None,
    skipped: np.ndarray | None = None,
) -> np.ndarray:
    """Return, for each row of a float or CSR matrix, its sums divided by `divisor`, their argmax, or its leaves."""
    n_samples = X.shape[0]
    if type(X) is not np.ndarray:
        X = X.data, X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64, copy=False), X.shape[1]
    if n_samples == 1:
        out = predictor.allocate_output(1, output_kind)
        predictor.predict(X, output_kind, divisor, out, 0, 1, 1, None, skipped)
        return out
    require_memory(
        8 * n_samples * predictor.allocate_output(1, output_kind).size,
        f"The result for {n_samples:,} rows",
        "Pass fewer rows at a time.",
    )
    out, threads = (
        predictor.allocate_output(n_samples, output_kind),
        thread_count(n_jobs, n_samples * predictor.cycles_per_row),
    )
    order = _order_rows_by_leaf(predictor, X, n_samples, threads)
    for start, stop in slices(n_samples, predictor.cycles_per_row, threads):
        predictor.predict(X, output_kind, divisor, out, start, stop, threads, order, skipped)
    return out


def _order_rows_by_leaf(predictor: Predictor, X: Any, n_samples: int, threads: int) -> np.ndarray | None:
    """Order the rows by their leaf in the first tree, so that adjacent rows visit similar nodes, which stay in
    cache.
    """
    if n_samples < _MIN_ORDERED_ROWS or predictor.n_trees < _MIN_ORDERED_TREES:
        return None
    if predictor.n_nodes < _MIN_ORDERED_TREE_SIZE * predictor.n_trees:
        return None
    if isinstance(X, np.ndarray) and not X.flags.c_contiguous:
        return None
    leaves = np.empty(n_samples, np.int64)
    for start, stop in slices(n_samples, predictor.cycles_per_row / 10, threads):
        predictor.predict(X, LEAVES, 1, leaves, start, stop, threads, n_trees=1)
    leaves >>= max(int(leaves.max()).bit_length() - 16, 0)
    return np.argsort(leaves.astype(np.uint16), kind="stable").astype(np.int64, copy=False)
