vector_kernels += [
  'distance/brute_force',
  'distance/gower',
  'distance/inverted_index',
  'distance/pairwise',
  'distance/row_normalization',
  'distance/silhouette_sums',
]
scalar_kernels += ['distance/neighbor_collector', 'distance/precomputed', 'distance/quantization']
