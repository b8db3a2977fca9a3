import numpy as np

from ..data import labelled
from ..workload import CORES, supervised


def make_boosting_workload(name, kind, data, step="fit"):
    def make_lightgbm():
        import lightgbm

        return getattr(lightgbm, f"LGBM{kind}")(n_jobs=CORES, verbose=-1)

    def make_xgboost():
        import xgboost

        settings = {"learning_rate": 0.1, "max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide"}
        return getattr(xgboost, f"XGB{kind}")(n_jobs=CORES, **settings)

    others = {"lightgbm": make_lightgbm, "xgboost": make_xgboost}
    path = f"ensemble.HistGradientBoosting{kind}"
    return supervised(name, path, data, step, ("sklearn",), others, early_stopping=False)


def make_one_hot_data(n, d):
    X, y = labelled(n, d)
    return np.eye(12)[np.round(X + 5.5).clip(0, 11).astype(int)].reshape(n, -1), y


WORKLOADS = [
    make_boosting_workload("boosting d=20", "Classifier", lambda: labelled(200_000, 20, dtype=np.float32)),
    make_boosting_workload("boosting d=300", "Classifier", lambda: labelled(6000, 300)),
    make_boosting_workload("boosting one-hot", "Classifier", lambda: make_one_hot_data(40_000, 12)),
    make_boosting_workload("boosting 8 classes", "Classifier", lambda: labelled(10_000, 12, 8)),
    make_boosting_workload("boosting regression", "Regressor", lambda: labelled(3000, 10, 0)),
    make_boosting_workload("boosting predict", "Classifier", lambda: labelled(100_000, 20), "predict"),
    make_boosting_workload("boosting one row", "Classifier", lambda: labelled(10_000, 20), "row"),
    supervised("AdaBoost", "ensemble.AdaBoostClassifier", lambda: labelled(20_000, 12), drop_ins=("sklearn",)),
]
