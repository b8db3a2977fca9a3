"""From a raw table to the numbers that most models need."""

from sprylearn.preprocessing._scaled_target import ScaledTargetRegressor
from sprylearn.preprocessing._table_encoder import TableEncoder

__all__ = ["ScaledTargetRegressor", "TableEncoder"]
