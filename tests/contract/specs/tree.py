import numpy as np
from sklearn.base import is_regressor

from tests.contract.spec import Spec


def make_long_call(model):
    """Labels that are pure noise make a deep tree."""
    rng = np.random.default_rng(0)
    X = rng.random((400_000, 12), np.float32)
    y = rng.random(len(X)) if is_regressor(model) else rng.integers(0, 3, len(X))
    return lambda: [model.fit(X, y) for _ in range(100)]


_BOOTSTRAP_REASON = "rows are drawn at random, as many times as there are rows"
_FOREST = Spec(
    params={"n_estimators": 5},
    long_call=make_long_call,
    threaded_rows=3000,
    failing_checks={
        "check_sample_weight_equivalence_on_dense_data": _BOOTSTRAP_REASON,
        "check_sample_weight_equivalence_on_sparse_data": _BOOTSTRAP_REASON,
    },
    failing_points={"test_integer_weights_equal_repeats": _BOOTSTRAP_REASON},
)
_TREE = Spec(long_call=make_long_call, threaded_rows=6000)

SPECS = {
    "tree.DecisionTreeClassifier": _TREE,
    "tree.DecisionTreeRegressor": _TREE,
    "ensemble.RandomForestClassifier": _FOREST,
    "ensemble.RandomForestRegressor": _FOREST,
}
