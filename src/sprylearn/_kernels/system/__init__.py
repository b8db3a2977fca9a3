"""What the CPU offers, and the scan that guards every kernel from bad values."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
