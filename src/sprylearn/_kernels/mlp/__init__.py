"""The forward pass, backward pass and optimizers of a multilayer perceptron."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
