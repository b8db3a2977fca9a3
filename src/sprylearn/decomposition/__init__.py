"""Linear models of a few hidden factors."""

from sprylearn.decomposition._factor_analysis import FactorAnalysis
from sprylearn.decomposition._pca import PCA

__all__ = ["PCA", "FactorAnalysis"]
