"""Matrix products for principal components: projections, and the scatter matrix times a block of vectors."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
