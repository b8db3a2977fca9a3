vector_kernels += ['moments/blocked_qr', 'moments/scatter']
scalar_kernels += ['moments/categorical_tables', 'moments/group_counts']
