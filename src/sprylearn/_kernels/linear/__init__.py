"""The scores of linear, Gaussian and naive Bayes models, and the passes that fit linear ones."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
