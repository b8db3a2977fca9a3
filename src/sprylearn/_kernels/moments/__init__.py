"""Sums over rows that merge across blocks: weighted moments, R factors and counts."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
