import numpy as np

from ..data import labelled, texts
from ..workload import supervised

TREE, REGRESSION_TREE = "tree.DecisionTreeClassifier", "tree.DecisionTreeRegressor"
FOREST, REGRESSION_FOREST = "ensemble.RandomForestClassifier", "ensemble.RandomForestRegressor"


def make_coarse_data(n, d, classes):
    """Columns with a dozen values or so."""
    X, y = labelled(n, d, classes)
    return np.round(X), y


def make_tree_workload(name, path, data, **params):
    return supervised(name, path, data, drop_ins=("sklearn", "aoclda"), random_state=0, **params)


def make_forest_workload(name, path, data, **params):
    return supervised(name, path, data, random_state=0, **params)


WORKLOADS = [
    make_tree_workload("tree d=16", TREE, lambda: labelled(100_000, 16)),
    make_tree_workload("tree 10 classes entropy", TREE, lambda: labelled(50_000, 16, 10), criterion="entropy"),
    make_tree_workload("tree sparse", TREE, lambda: texts(5000)),
    make_tree_workload("tree regression", REGRESSION_TREE, lambda: labelled(50_000, 10, 0)),
    make_tree_workload(
        "tree absolute error", REGRESSION_TREE, lambda: labelled(20_000, 10, 0), criterion="absolute_error"
    ),
    make_forest_workload("forest d=16", FOREST, lambda: labelled(50_000, 16)),
    make_forest_workload("forest d=1000", FOREST, lambda: labelled(4000, 1000, dtype=np.float32)),
    make_forest_workload("forest 100 classes", FOREST, lambda: labelled(10_000, 16, 100)),
    make_forest_workload("forest coarse columns", FOREST, lambda: make_coarse_data(30_000, 25, 12)),
    make_forest_workload("forest regression", REGRESSION_FOREST, lambda: labelled(15_000, 10, 0)),
    make_forest_workload("forest predict", FOREST, lambda: labelled(50_000, 16), step="predict"),
    make_forest_workload(
        "forest regression predict", REGRESSION_FOREST, lambda: labelled(15_000, 10, 0), step="predict"
    ),
    make_forest_workload("forest one row", FOREST, lambda: labelled(20_000, 10), step="row"),
]
