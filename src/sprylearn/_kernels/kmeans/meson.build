vector_kernels += [
  'kmeans/center_update',
  'kmeans/direct_assignment',
  'kmeans/quantized_rows',
  'kmeans/seeding',
  'kmeans/yinyang',
]
