"""Choose the folds of `compare`."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from sprylearn._base.estimator.cross_validation import BalancedGroupKFold, Fold
from sprylearn.model_selection._dataset import Dataset
from sprylearn.model_selection._leakage import Feature, find_copies, find_time_feature, read_features


class FoldPlan(NamedTuple):
    """The folds, their description for the header, and the groups that inner splitters must keep together."""

    folds: list[Fold]
    description: str
    groups: np.ndarray | None


def plan_folds(dataset: Dataset, cv: Any, is_classification: bool, seed: int) -> FoldPlan:
    """Use a given splitter as it is. For a fold count, choose folds through which the rows cannot leak."""
    groups, rows = dataset.groups, dataset.usable_rows
    if not isinstance(cv, int | np.integer):
        description = type(cv).__name__ if hasattr(cv, "split") else "as listed in cv"
        return FoldPlan(dataset.folds(cv, groups), description, groups)
    features = read_features(dataset.X)
    if groups is None and (time := find_time_feature(features, rows, cv + 1)) is not None:
        folds = _split_by_time(dataset, time, int(cv), is_classification)
        return FoldPlan(folds, f"forward in time by {time.name}", None)

    kept_together = [] if groups is None else ["groups"]
    splitter: Any = (StratifiedKFold if is_classification else KFold)(cv, shuffle=True, random_state=seed)
    if groups is not None:
        splitter = (StratifiedGroupKFold if is_classification else GroupKFold)(cv, shuffle=True, random_state=seed)
    if (copies := find_copies(features, np.asarray(dataset.y), rows)) is not None:
        merged = copies if groups is None else _merge_groups(copies, groups[rows])
        if cv <= merged.max() + 1 < len(rows if groups is None else np.unique(groups[rows])):
            groups = np.arange(dataset.n) + dataset.n  # a row that is never scored is its own group
            groups[rows] = merged
            splitter = BalancedGroupKFold(int(cv), is_stratified=is_classification, seed=seed)
            kept_together.append("copied rows")
    description = "shuffled and stratified" if is_classification else "shuffled"
    if kept_together:
        description += f", with {' and '.join(kept_together)} kept together"
    return FoldPlan(dataset.folds(splitter, groups), description, groups)


def _merge_groups(copies: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the finest grouping that splits neither a set of copies nor a group."""
    nodes = np.unique(groups, return_inverse=True)[1] + len(copies)
    graph = sparse.coo_array((np.ones(len(copies)), (copies, nodes)), shape=(2 * len(copies),) * 2)
    return np.unique(connected_components(graph, directed=False)[1][copies], return_inverse=True)[1]


def _split_by_time(dataset: Dataset, time: Feature, fold_count: int, is_classification: bool) -> list[Fold]:
    """Cut the distinct dates into `fold_count + 1` periods, and predict each from all earlier ones."""
    rows, (dates, ranks) = dataset.usable_rows, np.unique(time.values, return_inverse=True)
    periods = ranks * (fold_count + 1) // len(dates)
    folds = [Fold(rows[periods < period], rows[periods == period]) for period in range(1, fold_count + 1)]
    if is_classification:
        folds = [fold for fold in folds if len(np.unique(np.asarray(dataset.y)[fold.train])) > 1]
    if not folds:
        raise ValueError(
            f"The rows are ordered by {time.name}, but all except the latest have one class, so no fold can predict "
            "forward in time. Pass a splitter as cv, such as StratifiedKFold(5, shuffle=True)."
        )
    return folds
