"""The node format of every tree model."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._kernels.tree import prune

UNDEFINED = -2  # a leaf's feature and threshold, as in scikit-learn


class Trees(NamedTuple):
    """Trees one after the other, each with its nodes in preorder, so that a left child follows its parent.

    A number goes left if it is at most the threshold. A category's node has NaN there, and a set of the levels that
    go left. A node's value is sparse: an amount for some slots, which are classes or outputs.
    """

    sizes: np.ndarray  # the nodes of each tree
    feature: np.ndarray
    threshold: np.ndarray
    right: np.ndarray  # the distance to the right child, or 0 for a leaf
    missing_left: np.ndarray
    value_counts: np.ndarray  # how many of the next two arrays' items each node has
    value_slots: np.ndarray
    value_amounts: np.ndarray
    set_sizes: np.ndarray  # for each node that has a set
    set_levels: np.ndarray  # ascending in each set
    # Statistics of the training rows, which no prediction reads
    n_rows: np.ndarray
    weight: np.ndarray
    impurity: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Trees]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def split_trees(self) -> list[Trees]:
        """Each tree alone, as views of these arrays."""
        nodes = compute_offsets(self.sizes)
        values = compute_offsets(self.value_counts)[nodes]
        sets = compute_offsets(np.isnan(self.threshold))[nodes]
        offsets = {"sizes": np.arange(len(nodes)), "value_slots": values, "value_amounts": values, "set_sizes": sets}
        offsets["set_levels"] = compute_offsets(self.set_sizes)[sets]
        pieces = (np.split(getattr(self, name), offsets.get(name, nodes)[1:-1]) for name in self._fields)
        return [Trees(*arrays) for arrays in zip(*pieces, strict=True)]

    def take_first(self, count: int) -> Trees:
        """The first trees, as views of these arrays."""
        nodes = int(self.sizes[:count].sum())
        values, sets = self.value_counts[:nodes].sum(), np.isnan(self.threshold[:nodes]).sum()
        ends = {"sizes": count, "value_slots": values, "value_amounts": values, "set_sizes": sets}
        ends["set_levels"] = self.set_sizes[:sets].sum()
        return Trees(*(getattr(self, name)[: ends.get(name, nodes)] for name in self._fields))

    def get_roots(self) -> np.ndarray:
        return compute_offsets(self.sizes)[:-1]

    def get_splits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes that have children, and their left and right ones."""
        nodes = np.flatnonzero(self.right)
        return nodes, nodes + 1, nodes + self.right[nodes]

    def get_parents(self) -> np.ndarray:
        """Each node's parent, or -1."""
        parents = np.full(len(self.right), -1, np.int64)
        nodes, left, right = self.get_splits()
        parents[left] = parents[right] = nodes
        return parents

    def get_values(self, n_slots: int) -> sparse.csr_array:
        values = sparse.csr_array(
            (self.value_amounts, self.value_slots, compute_offsets(self.value_counts)),
            (len(self.right), n_slots),
            copy=True,
        )
        values.check_format()  # SciPy's kernels trust the indices
        return values

    def get_level_sets(self) -> dict[int, np.ndarray]:
        """The codes that go left, for each node that splits a category."""
        sets = np.split(self.set_levels, compute_offsets(self.set_sizes)[1:])
        return dict(zip(np.flatnonzero(np.isnan(self.threshold)).tolist(), sets, strict=False))

    def compute_risks(self) -> np.ndarray:
        """Each node's impurity, times its fraction of its tree's weight."""
        return self.impurity * (self.weight / self.weight[self.get_roots()].repeat(self.sizes))

    def compute_impurity_decreases(self, n_slots: int) -> np.ndarray:
        """How much each column lowers each tree's impurity."""
        risks, (nodes, left, right) = self.compute_risks(), self.get_splits()
        flat_indices = np.arange(len(self.sizes)).repeat(self.sizes)[nodes] * n_slots + self.feature[nodes]
        gains = np.maximum(risks[nodes] - risks[left] - risks[right], 0)
        return np.bincount(flat_indices, gains, len(self.sizes) * n_slots).astype(float).reshape(-1, n_slots)

    def keep_splits(self, is_split: np.ndarray) -> Trees:
        """Return the trees with only the splits in `is_split`, which must include the ancestors of each."""
        kept = np.append(is_split, True)[self.get_parents()]
        new_indices = np.cumsum(kept) - 1
        kept_values, kept_sets = kept.repeat(self.value_counts), is_split[np.isnan(self.threshold)]
        return Trees(
            np.add.reduceat(kept, self.get_roots(), dtype=np.int64),
            np.where(is_split, self.feature, UNDEFINED)[kept],
            np.where(is_split, self.threshold, UNDEFINED)[kept],
            ((new_indices[np.arange(len(kept)) + self.right] - new_indices) * is_split)[kept].astype(np.int32),
            (self.missing_left & is_split)[kept],
            self.value_counts[kept],
            self.value_slots[kept_values],
            self.value_amounts[kept_values],
            self.set_sizes[kept_sets],
            self.set_levels[kept_sets.repeat(self.set_sizes)],
            self.n_rows[kept],
            self.weight[kept],
            self.impurity[kept],
        )

    def compute_paths(self, leaves: np.ndarray) -> sparse.csr_matrix:
        """Return the indicator matrix of the nodes on each row's path, given its leaf in each tree."""
        flat = (leaves + self.get_roots()).ravel()
        offsets = compute_offsets(prune.compute_depths(self.right)[flat] + 1)
        nodes = prune.compute_paths(self.get_parents(), flat, offsets[1:])
        shape = len(leaves), len(self.right)
        return sparse.csr_matrix((np.ones(len(nodes), np.intp), nodes, offsets[:: len(self.sizes)]), shape)


STATE_NAMES = tuple(f"_tree_{name}" for name in Trees._fields)


def compute_offsets(counts: np.ndarray) -> np.ndarray:
    """Return the CSR-style offsets of consecutive runs with these `counts`."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def normalize_rows(amounts: np.ndarray) -> np.ndarray:
    """Each row divided by its sum, unless that is 0."""
    totals = amounts.sum(axis=-1, keepdims=True)
    return np.divide(amounts, totals, out=np.zeros(amounts.shape), where=totals > 0)


def check_trees(check: StateCheck, n_levels: np.ndarray, n_slots: int) -> int:
    """Check the trees of a model whose columns have `n_levels` and whose values `n_slots` slots.

    Return their number.
    """
    int32 = (np.int32,)
    sizes = check.array("_tree_sizes", (None,), (np.int64,), 1, 2**31 - 1)
    check.require(len(sizes), "there are no trees")
    shape = (int(sizes.sum()),)
    right = check.array("_tree_right", shape, int32, 0)
    feature = check.array("_tree_feature", shape, int32, UNDEFINED, len(n_levels) - 1)
    threshold = check.array("_tree_threshold", shape, low=-np.inf, high=np.inf, allow_nan=True)
    check.array("_tree_missing_left", shape, (np.bool_,))
    check.array("_tree_n_rows", shape, int32, 1)
    check.array("_tree_weight", shape, low=0)
    check.array("_tree_impurity", shape)
    n_values = int(check.array("_tree_value_counts", shape, int32, 1, n_slots).sum(dtype=np.int64))
    check.indices("_tree_value_slots", (n_values,), n_slots, np.int32)
    check.array("_tree_value_amounts", (n_values,))

    nodes, offsets = np.flatnonzero(right), compute_offsets(sizes)
    check.require((nodes + right[nodes] < offsets[1:].repeat(sizes)[nodes]).all(), "a child is outside its tree")
    reached = np.bincount(np.concatenate([offsets[:-1], nodes + 1, nodes + right[nodes]]), minlength=shape[0])
    check.require((reached == 1).all(), "the nodes do not form trees")
    prune.compute_depths(right)  # raises unless the nodes are in preorder
    check.require((feature[nodes] >= 0).all(), "a split has no column")

    categorical_nodes = nodes[n_levels[feature[nodes]] > 0]
    check.require(
        np.array_equal(categorical_nodes, np.flatnonzero(np.isnan(threshold))), "a split does not match its column type"
    )
    set_sizes = check.array("_tree_set_sizes", (len(categorical_nodes),), int32, 1)
    levels = check.array("_tree_set_levels", (int(set_sizes.sum(dtype=np.int64)),), int32, 0)
    level_nodes = categorical_nodes.repeat(set_sizes)
    check.require((levels < n_levels[feature[level_nodes]]).all(), "a level is out of range")
    check.require(((np.diff(levels) > 0) | (np.diff(level_nodes) > 0)).all(), "a set of levels is not in order")
    return len(sizes)
