"""Hierarchical clustering: three orders of merging, over four ways of finding a cluster's nearest.

`agglomerate` and `boruvka` decide what to merge. They ask a `clusters.Clusters` for neighbours, which
`centroid_tree`, `centroid_tiles`, `lance_williams` and `connectivity` provide. `linkage_matrix` turns the result into
SciPy's format.
"""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
