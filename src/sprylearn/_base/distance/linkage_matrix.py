"""A validated linkage matrix, and its cuts into flat clusters."""

import math
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sprylearn._base.validation.parameters import integer, real
from sprylearn._kernels.linkage import linkage_matrix


class Hierarchy:
    """Made from SciPy's linkage matrix, or from a model that has one."""

    def __init__(self, Z: Any) -> None:
        if hasattr(Z, "fit"):
            check_is_fitted(Z, "linkage_matrix_")
            Z = Z.linkage_matrix_
        Z = np.asarray(Z, float)
        if Z.ndim != 2 or Z.shape[1] != 4 or not len(Z):
            raise ValueError(f"A linkage matrix has shape (n - 1, 4) for n >= 2 points, but Z has shape {Z.shape}.")
        self.n = n = len(Z) + 1
        if not (np.isfinite(Z).all() and Z.min() >= 0):
            raise ValueError("Z is not a linkage matrix: it has negative or non-finite values.")
        self.children = np.minimum(Z[:, :2], 2 * n).astype(np.intp, order="C")
        self.heights = Z[:, 2]
        is_ordered = (self.children == Z[:, :2]).all() and (self.children < np.arange(n, 2 * n - 1)[:, None]).all()
        if not is_ordered or np.bincount(self.children.ravel()).max() > 1:
            raise ValueError("Z is not a linkage matrix: each cluster must merge once, after it is formed.")
        self.sizes = np.concatenate([np.ones(n), Z[:, 3]])  # by node

    def select_merges_by_count(self, n_clusters: Any) -> np.ndarray:
        """Return the mask of the merges that leave `n_clusters` clusters."""
        integer(1, self.n).check(n_clusters, "n_clusters", "a cut")
        return np.arange(self.n - 1) < self.n - n_clusters

    def select_merges_below(self, height: Any) -> np.ndarray:
        real(-math.inf, math.inf, closed="both").check(height, "height", "a cut")
        return linkage_matrix.compute_subtree_heights(self.children, self.heights) < height

    def cut(self, merge_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply the merges in `merge_mask`. Return the label of each point and the node of each label."""
        return linkage_matrix.cut_hierarchy(self.children, merge_mask.view(np.uint8))
