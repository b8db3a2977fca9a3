"""Ensembles of trees."""

from sprylearn.ensemble._adaboost import AdaBoostClassifier
from sprylearn.ensemble._forest import RandomForestClassifier, RandomForestRegressor
from sprylearn.ensemble._gradient_boosting import HistGradientBoostingClassifier, HistGradientBoostingRegressor

__all__ = [
    "AdaBoostClassifier",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
