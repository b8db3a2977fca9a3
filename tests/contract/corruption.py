"""Invalid versions of a model's state, for the tests that no state can corrupt memory."""

import copy

import numpy as np
from scipy import sparse


def list_corrupted_values(value):
    """Yield values that have the wrong shape, dtype, layout or indices, and are otherwise like `value`."""
    if isinstance(value, np.ndarray) and value.ndim:
        yield from list_corrupted_arrays(value)
    elif sparse.issparse(value):
        yield from (value[:1], value[:, :1])
        for name in ("data", "indices", "indptr"):
            for array in list_corrupted_arrays(getattr(value, name)):
                matrix = value.copy()
                setattr(matrix, name, array)
                yield matrix
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: corrupted} for corrupted in list_corrupted_values(item))
    elif type(value) in (list, tuple) and len(value):
        yield from (value[:0], value[:-1], value * 2)
        yield from (type(value)([*value[:-1], corrupted]) for corrupted in list_corrupted_values(value[-1]))
    elif isinstance(value, int | np.integer):
        yield from (-1, 0, int(value) + 1, 100_000)
    elif isinstance(value, float):
        yield from (np.nan, -1.0)


def list_corrupted_arrays(array):
    yield from (array[:0], array[:-1], array[..., :1], array[None], array[::-1], np.concatenate([array] * 40))
    if array.ndim > 1:
        yield from (array.T, np.concatenate([array] * 40, axis=-1))
    if array.dtype.kind in "iuf":
        yield from (array.astype(np.int8), array.astype(np.float32))
        for extreme in (np.nan, -np.inf) if array.dtype.kind == "f" else (-7, np.iinfo(array.dtype).max):
            yield np.full(array.shape, extreme).astype(array.dtype)
            if array.size:
                edited = array.copy()
                edited.flat[-1] = np.array(extreme).astype(array.dtype)
                yield edited


def copy_without_caches(model):
    """Return a shallow copy. `copy.copy` would validate the state."""
    duplicate = object.__new__(type(model))
    vars(duplicate).update(copy.copy(model.__getstate__()))
    return duplicate
