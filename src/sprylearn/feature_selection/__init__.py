"""Feature selection by information gain."""

from sprylearn.feature_selection._information_gain import InformationGainSelector, information_gain

__all__ = ["InformationGainSelector", "information_gain"]
