vector_kernels += ['svm/coordinate_descent', 'svm/expansion', 'svm/newton_step', 'svm/smo']
