"""The steps of k-means: seeding, assignment and means."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
