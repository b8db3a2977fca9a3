"""Fit, predict and search on Dask arrays and data frames, with the user's client or Dask's local scheduler."""

from sprylearn.distributed._fit import fit
from sprylearn.distributed._neighbors import kneighbors
from sprylearn.distributed._predict import predict

__all__ = ["fit", "kneighbors", "predict"]
