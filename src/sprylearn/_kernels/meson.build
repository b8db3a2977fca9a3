# Each topic lists its kernels, whose file names are unique across topics. A vector kernel is compiled
# once for each instruction set, and a scalar one once in all.
vector_kernels = []
scalar_kernels = []
foreach topic : [
  'boosting',
  'common',
  'decomposition',
  'distance',
  'hmm',
  'itemsets',
  'kdtree',
  'kmeans',
  'linear',
  'linkage',
  'mixture',
  'mlp',
  'moments',
  'neighbors',
  'ranking',
  'reinforcement',
  'svm',
  'system',
  'tree',
]
  subdir(topic)
endforeach

cpp = meson.get_compiler('cpp')
if cpp.get_id() not in ['gcc', 'clang', 'clang-cl']
  error('sprylearn needs the vector types of GCC or Clang. On Windows, set CXX=clang-cl.')
endif

# `cpu.pyx` tests for the same features at run time.
avx2 = ['-mavx2', '-mfma', '-mbmi', '-mbmi2', '-mpopcnt']
avx512 = avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mavx512vnni', '-mavx512vpopcntdq']
instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {'avx2': avx2, 'avx512': avx512}
endif
if get_option('isa') != 'all'
  instruction_sets = {get_option('isa'): instruction_sets[get_option('isa')]}
endif

# Exact results rest on each operation rounding as written, so every FMA is explicit.
cpp_args = []
foreach flag : ['-fno-math-errno', '-ffp-contract=off']
  cpp_args += cpp.get_id() == 'clang-cl' ? '/clang:' + flag : flag
endforeach
# `cdef inline` means always: constant arguments, such as a tile's height, must fold away.
cpp_args += ['-DCYTHON_INLINE=inline __attribute__((always_inline))', '-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION']
if get_option('checked')
  cpp_args += '-D_GLIBCXX_ASSERTIONS'
endif

checked = get_option('checked') ? 'True' : 'False'
directives = [
  'boundscheck=' + checked,
  'initializedcheck=' + checked,
  'wraparound=False',
  'cdivision=True',
  'auto_pickle=False',
  'binding=False',
  'freethreading_compatible=True',
]
cython = [meson.get_compiler('cython').cmd_array(), '-3', '--cplus', '-X', ','.join(directives)]

numpy_headers = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip()
dependencies = [
  declare_dependency(compile_args: '-I' + numpy_headers),
  dependency('openmp', required: get_option('openmp')),
]

# Memoryview support is compiled once, not into every kernel.
py.extension_module(
  '_cython_shared',
  custom_target(output: '_cython_shared.cpp', command: [cython, '--generate-shared', '@OUTPUT@']),
  subdir: 'sprylearn/_kernels',
  install: true,
)

fs = import('fs')
foreach kernel : vector_kernels + scalar_kernels
  name = fs.name(kernel)
  generated = custom_target(
    input: kernel + '.pyx',
    output: name + '.cpp',
    depfile: name + '.cpp.dep',
    command: [cython, '--shared', 'sprylearn._kernels._cython_shared', '-M', '@INPUT@', '-o', '@OUTPUT@'],
  )
  builds = {name: []}
  if kernel in vector_kernels
    builds = {}
    foreach isa, flags : instruction_sets
      builds += {f'@name@_@isa@': flags + f'-DPyInit_@name@=PyInit_@name@_@isa@'}
    endforeach
  endif
  foreach module, flags : builds
    py.extension_module(
      module,
      generated,
      cpp_args: cpp_args + flags,
      dependencies: dependencies,
      subdir: 'sprylearn/_kernels' / fs.parent(kernel),
      install: true,
    )
  endforeach
endforeach
