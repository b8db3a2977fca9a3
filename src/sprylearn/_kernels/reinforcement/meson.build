scalar_kernels += ['reinforcement/temporal_difference']
