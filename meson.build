project(
  'sprylearn',
  'cpp',
  'cython',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'cpp_std=c++17', 'b_ndebug=if-release'],
)

py = import('python').find_installation(pure: false)

install_subdir('src/sprylearn', install_dir: py.get_install_dir())
subdir('src/sprylearn/_kernels')
