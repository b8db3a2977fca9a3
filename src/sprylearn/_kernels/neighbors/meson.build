vector_kernels += ['neighbors/label_spreading']
scalar_kernels += ['neighbors/votes']
