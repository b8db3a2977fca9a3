"""Exact nearest neighbors, and the models that vote with them."""

from sprylearn.neighbors._kdtree import KDTree
from sprylearn.neighbors._supervised import KNeighborsClassifier, KNeighborsRegressor
from sprylearn.neighbors._unsupervised import NearestNeighbors

__all__ = ["KDTree", "KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
