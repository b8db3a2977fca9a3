"""The distance engine: filter cheaply, decide exactly.

`exact.pxd` defines each distance once, in float64, with the same bits on every instruction set.
`tile.pxd` compares a few rows with a panel of others in registers. Its consumers see each tile while it
is in cache: `pairwise` writes it out, while `brute_force` and k-means run it on the 16-bit integers of
`quantization.pxd`, and only to reject candidates.
"""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
