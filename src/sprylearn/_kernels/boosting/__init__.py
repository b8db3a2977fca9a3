"""Histogram gradient boosting: binning, losses and the tree grower."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
