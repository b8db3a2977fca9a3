"""Awkwardly partitioned data, and the comparison of a distributed fit with a local one."""

from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask import delayed
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from sprylearn import distributed

SIZES = (0, 130, 1, 0, 219, 50, 0)
BOUNDS = np.cumsum([0, *SIZES])
N = BOUNDS[-1]


def classes(d=4):
    """Three classes, of which the last is only in the last block."""
    rng = np.random.default_rng(0)
    y = np.append(rng.integers(0, 2, N - 40), np.full(40, 2))
    return rng.normal(size=(N, d)) + y[:, None] * rng.normal(size=d), y


def weights():
    """One block has none."""
    found = np.random.default_rng(1).integers(0, 4, N).astype(float)
    found[130] = 0
    return found


def split(data, sizes=SIZES):
    if not hasattr(data, "iloc"):
        return da.from_array(data, (sizes, *data.shape[1:]), asarray=not sparse.issparse(data), name=False)
    bounds = np.cumsum([0, *sizes])
    parts = [delayed(data.iloc[start:stop]) for start, stop in pairwise(bounds)]
    return dd.from_delayed(parts, data.iloc[:0])


def assert_same(found, expected, rtol=1e-9, name="model"):
    """Equal fitted states, but for `rtol` of each array's largest value."""
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, rtol, name)
    elif hasattr(expected, "fit"):
        assert found.__getstate__().keys() - {"_column_keys"} == expected.__getstate__().keys() - {"_column_keys"}
        for key, value in expected.__getstate__().items():
            if key.endswith("_") or (rtol == 0 and key.startswith("_tree_")):
                assert_same(getattr(found, key), value, rtol, key)
    elif np.asarray(expected).dtype.kind == "f":
        assert np.asarray(found).dtype == np.asarray(expected).dtype, name
        largest = np.abs(expected).max(initial=0, where=np.isfinite(expected))
        assert_allclose(found, expected, rtol=0, atol=rtol * largest, err_msg=name)
    else:
        assert_array_equal(found, expected, name)


def assert_fits_alike(model, X, y=None, sample_weight=None, rtol=1e-9, sizes=SIZES):
    parts = [None if data is None else split(data, sizes) for data in (X, y, sample_weight)]
    found = distributed.fit(clone(model), *parts)
    expected = clone(model).fit(X, y, **({} if sample_weight is None else {"sample_weight": sample_weight}))
    assert_same(found, expected, rtol)
    method = next(name for name in ("predict_proba", "predict", "transform") if hasattr(model, name))
    assert_same(getattr(found, method)(X), getattr(expected, method)(X), rtol)
    return found
