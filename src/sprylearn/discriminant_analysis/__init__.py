"""Linear and quadratic discriminant analysis."""

from sprylearn.discriminant_analysis._linear import LinearDiscriminantAnalysis
from sprylearn.discriminant_analysis._quadratic import QuadraticDiscriminantAnalysis

__all__ = ["LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"]
