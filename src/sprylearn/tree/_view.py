"""`tree_`: one tree under the names that scikit-learn gives its arrays."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from sprylearn._base.validation.arrays import as_matrix
from sprylearn._base.validation.schema import Schema
from sprylearn._kernels.tree import prune
from sprylearn.tree._nodes import Trees, normalize_rows
from sprylearn.tree._prediction import LEAVES, Predictor, predict_trees


def _make_read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class Tree:
    """A fitted tree's arrays, with an item for each node. They are read-only.

    A leaf's children are -1. A node that splits a category has a threshold of NaN, and is in `left_categories`.
    """

    def __init__(self, nodes: Trees, schema: Schema, slot_offsets: np.ndarray) -> None:
        self._nodes, self._schema, self._slot_offsets = nodes, schema, slot_offsets
        self.node_count = self.capacity = len(nodes.right)
        self.n_leaves = (self.node_count + 1) // 2
        self.n_features, self.n_outputs = len(schema.kinds), len(slot_offsets) - 1
        self.n_classes = np.diff(slot_offsets)
        self.max_n_classes = int(self.n_classes.max())
        node_ids = np.arange(self.node_count)
        self.children_left = _make_read_only(np.where(nodes.right, node_ids + 1, -1))
        self.children_right = _make_read_only(np.where(nodes.right, node_ids + nodes.right, -1))
        self.feature = _make_read_only(nodes.feature.astype(np.intp))
        self.threshold = _make_read_only(nodes.threshold)
        self.missing_go_to_left = _make_read_only(nodes.missing_left.view(np.uint8))
        self.impurity = _make_read_only(nodes.impurity)
        self.n_node_samples = _make_read_only(nodes.n_rows.astype(np.intp))
        self.weighted_n_node_samples = _make_read_only(nodes.weight)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or hasattr(type(self), name):
            raise AttributeError(f"tree_.{name} is read-only, because predictions would not follow a change to it.")
        super().__setattr__(name, value)

    @cached_property
    def max_depth(self) -> int:
        return int(prune.compute_depths(self._nodes.right).max())

    @cached_property
    def value(self) -> np.ndarray:
        """Class probabilities or predictions, of shape (node_count, n_outputs, max_n_classes)."""
        values = self._nodes.get_values(self._slot_offsets[-1])
        out = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        for output, (start, stop) in enumerate(pairwise(self._slot_offsets)):
            out[:, output, : stop - start] = values[:, start:stop].toarray()
        return _make_read_only(out)

    @cached_property
    def split_kind(self) -> np.ndarray:
        """-1 for a leaf, 0 for a threshold, and 1 for a set of levels."""
        return _make_read_only(np.where(self._nodes.right, np.isnan(self.threshold), -1).astype(np.int8))

    @cached_property
    def left_categories(self) -> dict[int, tuple[Any, ...]]:
        """The levels that go left, by node. All others go right, with missing and unseen ones."""
        levels = self._schema.levels
        return {
            node: tuple(levels[self.feature[node]][code] for code in codes)
            for node, codes in self._nodes.get_level_sets().items()
        }

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._nodes, self._schema.n_levels, self._slot_offsets[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    def apply(self, X: Any) -> np.ndarray:
        """Return the leaf of each sample. `X` must be numeric; the `apply` of the estimator also accepts categories.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        leaves : ndarray of shape (n_samples,)
            Node indices.
        """
        X = as_matrix(X, "X", None, accept_sparse=True)
        if X.shape[1] != self.n_features or not self._schema.is_all_numbers:
            raise ValueError(f"X must have the tree's {self.n_features} columns, and they must all be numbers.")
        return predict_trees(self._predictor, X, LEAVES).ravel()

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """Return the nodes that each sample of a numeric `X` visits.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        indicator : CSR matrix of shape (n_samples, node_count)
            It is 1 where a sample visits a node.
        """
        return self._nodes.compute_paths(self.apply(X)[:, None])

    def predict(self, X: Any) -> np.ndarray:
        """Return the `value` of each sample's leaf. `X` must be numeric.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The features of each sample.

        Returns
        -------
        values : ndarray
            Of shape (n_samples, max_n_classes) for one output, and otherwise (n_samples, n_outputs, max_n_classes).
        """
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def compute_node_depths(self) -> np.ndarray:
        """Return the depth of each node.

        Returns
        -------
        depths : ndarray of shape (node_count,)
            The root has depth 1.
        """
        return prune.compute_depths(self._nodes.right) + 1

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        """Return the total impurity decrease of each feature.

        Parameters
        ----------
        normalize : bool, default=True
            Whether to scale the importances to a sum of 1.

        Returns
        -------
        importances : ndarray of shape (n_features,)
            The decreases, weighted by each node's fraction of the total weight.
        """
        decreases = self._nodes.compute_impurity_decreases(self.n_features)[0]
        return normalize_rows(decreases) if normalize else decreases
