"""Hidden Markov models, with the interface of hmmlearn."""

from sprylearn.hmm._categorical import CategoricalHMM
from sprylearn.hmm._gaussian import GaussianHMM

__all__ = ["CategoricalHMM", "GaussianHMM"]
