"""Mixture models."""

from sprylearn.mixture._gaussian_mixture import GaussianMixture

__all__ = ["GaussianMixture"]
