"""Code that several topics share: vector primitives, the parallel loop, linear algebra and matrix views."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
