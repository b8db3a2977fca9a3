"""`kneighbors`."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sprylearn._base.distance.metric_names import canonicalize_metric
from sprylearn._base.estimator.atomic_state import create_draft
from sprylearn._base.runtime.map_reduce import FIRST_ROW
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.scaling import choose_working_unit
from sprylearn.distributed._partitions import Partitions, is_dask, survey
from sprylearn.distributed._predict import as_collection
from sprylearn.distributed._tasks import task_context
from sprylearn.neighbors import NearestNeighbors


class _Nearest(NamedTuple):
    distances: np.ndarray  # in float64
    ranks: np.ndarray  # their squares if Euclidean, since rounding a root makes false ties
    indices: np.ndarray
    single: bool  # whether rows and queries were both float32


def kneighbors(
    X: Any,
    queries: Any,
    n_neighbors: int = 5,
    *,
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    return_distance: bool = True,
) -> Any:
    """The exact nearest rows of a partitioned `X` to each query, ordered by distance and then by row.

    Parameters
    ----------
    X : Dask array or data frame of shape (n_samples, n_features)
    queries : array, table or sparse matrix of shape (n_queries, n_features)
        If it is a Dask collection too, the results are lazy, and partitioned like it.
    n_neighbors : int, default=5
    metric, p, metric_params
        As for `NearestNeighbors`, but for "precomputed" and "gower".
    return_distance : bool, default=True

    Returns
    -------
    distances : array of shape (n_queries, n_neighbors)
        Only if `return_distance`.
    indices : array of shape (n_queries, n_neighbors)
        Positions among all rows of `X`.
    """
    rows = Partitions(X)
    from dask import delayed

    NearestNeighbors(metric=metric, p=p, metric_params=metric_params)._check_parameters()
    rule.integer(1).check(n_neighbors, "n_neighbors", "kneighbors")
    name, params = canonicalize_metric(metric, metric_params or {}, p)
    if name in ("precomputed", "gower"):
        raise ValueError(f"metric={name!r} needs all rows at once. Use NearestNeighbors, or another metric.")
    survey((rows, None))
    blocks, k = rows.blocks(), int(n_neighbors)
    if k > rows.starts[-1]:
        raise ValueError(f"n_neighbors={k} is too large for {rows.starts[-1]} rows. Ask for fewer neighbours.")

    # Metrics that scale the columns measure from the first row, and round alike only if all blocks share it.
    anchor = rows.first_rows(1) if params.keys() & {"w", "V", "VI"} else None

    def search(part: Any, first_query: int) -> Any:
        found = blocks.gather_lazily(_search, partial(_merge, k), part, first_query, k, name, params, anchor)
        return delayed(_report)(found)

    if is_dask(queries):
        asked = Partitions(queries)
        survey((asked, None))
        single = all(_is_single(whole.collection._meta) for whole in (rows, asked))
        empty = np.empty((0, k), np.float32 if single else float), np.empty((0, k), np.int64)
        parts = zip(asked.parts, asked.starts, asked.lengths or (), strict=False)
        found = as_collection([search(part, start) if n else delayed(empty) for part, start, n in parts], asked, empty)
    else:
        found = search(delayed(queries, pure=False, traverse=False), 0).compute(scheduler=rows.get)
    return found if return_distance else found[1]


def _is_single(meta: Any) -> bool:
    return (meta.to_numpy() if hasattr(meta, "iloc") else meta).dtype == np.float32


def _search(
    X: Any, queries: Any, first_query: int, k: int, metric: Any, params: dict[str, Any], anchor: Any
) -> _Nearest:
    params = params.copy()
    model = create_draft(NearestNeighbors(metric=metric, p=params.pop("p", 2), metric_params=params), ())
    n, first_row = model._read_points(X, copy=False), FIRST_ROW.get()
    with task_context(first_query, None):
        queries = model._read_queries(queries)
    squared = metric == "euclidean" and choose_working_unit(model._fit_X) == 1
    if squared:
        model.effective_metric_ = "sqeuclidean"
    if anchor is None or sparse.issparse(anchor):
        ranks, indices = model._nearest(queries, min(k, n), np.float64)
    else:
        model._fit_X = np.vstack([model._read_rows(anchor), model._fit_X])
        ranks, indices = model._nearest(queries, min(k, n) + 1, np.float64)
        own = np.argsort(indices == 0, axis=1, kind="stable")[:, :-1]
        ranks, indices = np.take_along_axis(ranks, own, 1), np.take_along_axis(indices, own, 1) - 1
    distances = np.sqrt(ranks) if squared else ranks
    return _Nearest(distances, ranks, indices + first_row, model._distance_type(queries) is np.float32)


def _merge(k: int, first: _Nearest, second: _Nearest) -> _Nearest:
    """The first has the lower rows, so a stable sort breaks ties by row."""
    distances, ranks, indices = map(np.hstack, zip(first[:3], second[:3], strict=True))
    order = np.lexsort((ranks, distances), axis=1)[:, :k]
    distances, ranks, indices = (np.take_along_axis(array, order, 1) for array in (distances, ranks, indices))
    return _Nearest(distances, ranks, indices, first.single and second.single)


def _report(found: _Nearest) -> tuple[np.ndarray, np.ndarray]:
    return found.distances.astype(np.float32 if found.single else float, copy=False), found.indices
