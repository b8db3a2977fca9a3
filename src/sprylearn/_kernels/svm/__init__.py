"""Support vector machines: the SMO solver, kernel expansions, and the steps of linear solvers."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
