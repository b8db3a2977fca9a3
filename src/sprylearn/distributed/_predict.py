"""`predict`."""

import copy
import inspect
import operator
import uuid
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context, get_config

from sprylearn._base.estimator.routing import get_final_step
from sprylearn.distributed._partitions import Partitions
from sprylearn.distributed._tasks import task_context

_PROBE_ROW_COUNT = 3


def predict(model: Any, X: Any, method: str = "predict") -> Any:
    """Apply a method of any fitted model to each block of rows, lazily.

    Parameters
    ----------
    model : fitted estimator or pipeline, from any library
        The result uses a copy, so a later fit does not change it.
    X : Dask array or data frame of shape (n_samples, n_features)
    method : str, default="predict"
        A method that gives a result for each row, such as "predict_proba", "decision_function" or "transform".

    Returns
    -------
    A Dask array that is partitioned like `X`, or a Dask data frame if the method returns frames. If it returns a list
    or a tuple, such as one array for each output, so does this.
    """
    rows = Partitions(X)
    from dask import delayed

    if method.startswith(("fit", "partial_fit")) or method == "score":
        raise ValueError(f"method={method!r} does not treat each row by itself. Use one such as 'predict'.")
    if len(rows.parts) > 1 and "lengths" in inspect.signature(getattr(get_final_step(model), method)).parameters:
        raise ValueError(
            f"{type(get_final_step(model)).__name__}.{method} reads the rows as a sequence, which the "
            f"{len(rows.parts)} blocks of X would cut. Pass X as one block or, if each block is a sequence, use "
            "map_blocks or map_partitions."
        )
    empty = _empty_result(getattr(model, method), rows)
    shipped = delayed(
        _BlockPredictor(copy.deepcopy(model), method, empty, 1 if len(rows.parts) > 1 else None), pure=False
    )
    starts: Sequence[int | None] = [None] * len(rows.parts) if rows.lengths is None else rows.starts
    answer = delayed(_predict_block, pure=False)
    return as_collection([answer(shipped, part, i, starts[i]) for i, part in enumerate(rows.parts)], rows, empty)


class _BlockPredictor:
    """One node of the graph, so that the model is sent to each worker once."""

    def __init__(self, model: Any, method: str, empty: Any, threads: int | None) -> None:
        self.model, self.method, self.empty, self.threads = model, method, empty, threads
        self.config = get_config()  # which is local to the calling thread


def _predict_block(predictor: _BlockPredictor, X: Any, block: int, first_row: int | None) -> Any:
    if not X.shape[0]:
        return predictor.empty
    try:
        with task_context(first_row or 0, predictor.threads), config_context(**predictor.config):
            return getattr(predictor.model, predictor.method)(X)
    except ValueError as error:
        if first_row is None:
            error.add_note(f"This was in partition {block}, and rows are counted from its start.")
        raise


def _make_placeholder_rows(rows: Partitions) -> Any:
    """A few made-up rows of the right type."""
    meta = rows.collection._meta
    if not rows.is_array:
        return rows.collection._meta_nonempty.iloc[[0] * _PROBE_ROW_COUNT]
    ones = np.ones((_PROBE_ROW_COUNT, rows.collection.shape[1]), meta.dtype)
    return type(meta)(ones) if sparse.issparse(meta) else ones


def _empty_result(method: Any, rows: Partitions) -> Any:
    """The method's result for no rows. If the model refuses made-up rows, this computes the first real ones."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = method(trial := _make_placeholder_rows(rows))
    except Exception:
        if (trial := rows.first_rows(_PROBE_ROW_COUNT)) is None:
            raise
        result = None
    return _drop_rows(method(trial) if result is None else result, trial.shape[0])


def _drop_rows(result: Any, n: int) -> Any:
    if isinstance(result, list | tuple) and all(hasattr(item, "shape") and item.shape for item in result):
        return type(result)(_drop_rows(item, n) for item in result)
    if getattr(result, "shape", ())[:1] != (n,):
        raise ValueError("The method must return an array or a table with a row for each row of X.")
    if not (isinstance(result, np.ndarray) or hasattr(result, "iloc") or sparse.issparse(result)):
        raise TypeError(
            f"Dask cannot hold the method's result, a {type(result).__module__.partition('.')[0]} "
            f'{type(result).__name__}. Use set_output(transform="pandas") or set_output(transform="default").'
        )
    return result.iloc[:0] if hasattr(result, "iloc") else (result.tocsr() if sparse.issparse(result) else result)[:0]


def as_collection(results: Sequence[Any], rows: Partitions, empty: Any) -> Any:
    """The `Delayed` results for each part of the rows as one collection, of the type of an `empty` result."""
    import dask.array as da
    from dask import delayed
    from dask.highlevelgraph import HighLevelGraph

    if isinstance(empty, list | tuple):
        pick = delayed(operator.getitem)
        return type(empty)(as_collection([pick(r, i) for r in results], rows, item) for i, item in enumerate(empty))
    if hasattr(empty, "iloc"):
        import dask.dataframe as dd

        known = not rows.is_array and rows.collection.known_divisions and rows.collection.npartitions == len(results)
        return dd.from_delayed(results, empty, rows.collection.divisions if known else None, verify_meta=False)
    name, lengths = f"sprylearn_result-{uuid.uuid4().hex}", rows.lengths or (np.nan,) * len(results)
    layer: dict[Any, Any] = {(name, i, *[0] * (empty.ndim - 1)): result.key for i, result in enumerate(results)}
    chunks = (tuple(lengths), *((size,) for size in empty.shape[1:]))
    return da.Array(HighLevelGraph.from_collections(name, layer, results), name, chunks, meta=empty)
