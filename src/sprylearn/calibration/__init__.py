"""Probabilities that mean what they say, and decisions that weigh them against costs."""

from sprylearn.calibration._calibrated import CalibratedClassifierCV
from sprylearn.calibration._minimum_cost import MinimumCostClassifier
from sprylearn.metrics import calibration_curve

__all__ = ["CalibratedClassifierCV", "MinimumCostClassifier", "calibration_curve"]
