vector_kernels += ['tree/predictor', 'tree/tree_builder']
scalar_kernels += ['tree/prune', 'tree/ranks']
