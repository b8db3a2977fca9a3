"""Convert the results of radius queries to their public formats."""

from typing import Any

import numpy as np

from sprylearn._base.distance.neighbor_index import Index
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.validation.arrays import Matrix

_MIN_FORECAST_COUNT = 1 << 24  # neighbors, below which a result needs no memory check


def validate_radii(radius: Any, count: int, name: str = "radius") -> np.ndarray:
    """One non-negative radius for each of `count` queries."""
    radii = np.asarray(radius, float).ravel()
    if len(radii) not in (1, count):
        raise ValueError(f"{name} must be one number, or one for each of the {count} queries. Got {len(radii)}.")
    if not (radii >= 0).all():
        raise ValueError(f"{name} must not be negative or NaN. Got {radii.min()}.")
    return np.ascontiguousarray(np.broadcast_to(radii, count))


def collect_radius_neighbors(
    index: Index, queries: Matrix | None, radii: np.ndarray, sort_by_distance: bool, dtype: type, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the concatenated distances and indices of all queries, and their CSR `indptr`."""
    parts, query_count, neighbor_count = [], 0, 0
    for part in index.query_radius(queries, radii, sort_by_distance, dtype, n_jobs):
        parts.append(part)
        query_count, neighbor_count = query_count + len(part[2]), neighbor_count + len(part[1])
        if neighbor_count * len(radii) < _MIN_FORECAST_COUNT * query_count:
            continue
        # Concatenation needs a second copy. Half the sampled rate is a conservative estimate for the rest.
        expected = float(neighbor_count)
        if query_count < len(radii):
            expected += (
                index.estimate_neighbor_count(queries, radii, query_count, len(radii), n_jobs)
                * (len(radii) - query_count)
                / 2
            )
        require_memory(
            32 * expected - 16 * neighbor_count,
            f"About {expected:,.0f} neighbors within the radius",
            "Lower the radius, or query in batches.",
        )
    distances, indices, counts = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return distances, indices, np.concatenate([[0], np.cumsum(counts)])


def split_by_query(values: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    """Return an object array with the part of `values` that belongs to each query."""
    offsets = indptr.tolist()
    return np.fromiter(
        map(values.__getitem__, map(slice, offsets, offsets[1:], strict=False)), object, len(offsets) - 1
    )
