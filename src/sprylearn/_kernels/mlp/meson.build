vector_kernels += ['mlp/layers']
