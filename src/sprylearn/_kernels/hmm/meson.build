vector_kernels += ['hmm/hmm_inference']
