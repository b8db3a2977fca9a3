vector_kernels += ['mixture/e_step']
