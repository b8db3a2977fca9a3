vector_kernels += ['boosting/grower', 'boosting/losses']
scalar_kernels += ['boosting/binning']
