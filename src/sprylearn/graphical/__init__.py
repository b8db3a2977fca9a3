"""Graphical models of categorical tables."""

from sprylearn.graphical._network import BayesianNetwork

__all__ = ["BayesianNetwork"]
