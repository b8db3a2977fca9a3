scalar_kernels += ['ranking/entropy_discretization', 'ranking/pava', 'ranking/threshold_curves']
