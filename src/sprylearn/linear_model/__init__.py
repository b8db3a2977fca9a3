"""Linear and logistic regression."""

from sprylearn.linear_model._logistic import LogisticRegression
from sprylearn.linear_model._regression import LinearRegression, Ridge

__all__ = ["LinearRegression", "LogisticRegression", "Ridge"]
