vector_kernels += ['system/input_checks']
scalar_kernels += [
  'system/cpu',
  'system/fingerprint',
  'system/instances',
  'system/matrix_transpose',
  'system/python_tasks',
]
