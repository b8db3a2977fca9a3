vector_kernels += ['decomposition/projection', 'decomposition/scatter_matvec']
