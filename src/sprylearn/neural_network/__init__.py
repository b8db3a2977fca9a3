"""Multi-layer perceptrons."""

from sprylearn.neural_network._estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
