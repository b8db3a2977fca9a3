vector_kernels += ['kdtree/construct', 'kdtree/query']
