vector_kernels += ['linkage/centroid_tiles', 'linkage/centroid_tree', 'linkage/lance_williams']
scalar_kernels += [
  'linkage/agglomerate',
  'linkage/boruvka',
  'linkage/clusters',
  'linkage/connectivity',
  'linkage/linkage_matrix',
]
