"""The monotone function that best fits one variable to another."""

from sprylearn.isotonic._regression import IsotonicRegression, isotonic_regression

__all__ = ["IsotonicRegression", "isotonic_regression"]
