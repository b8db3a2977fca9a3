"""Gaussian log densities, and the E-step of mixtures."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
