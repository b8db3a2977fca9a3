from tests.contract.spec import Spec

# With one row to a leaf allowed, integer weights equal repeats.
_QUICK = {"max_iter": 12, "learning_rate": 0.3, "min_samples_leaf": 1, "max_leaf_nodes": 6, "early_stopping": False}
_NO_OPTIMUM = {"test_an_unfinished_fit_warns": "max_iter is the size of the model, and tol only serves early stopping"}
_BOOSTING = Spec(params=_QUICK, failing_points=_NO_OPTIMUM)

SPECS = {
    "ensemble.HistGradientBoostingClassifier": _BOOSTING,
    "ensemble.HistGradientBoostingRegressor": _BOOSTING,
    "ensemble.AdaBoostClassifier": Spec(params={"n_estimators": 6}),
}
