"""The kd-tree: its layout and one traversal (`nodes.pxd`), its construction, and neighbour queries on it."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
