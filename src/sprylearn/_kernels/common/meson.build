scalar_kernels += ['common/matrix_view']
