project(
  'leapnet',
  'c', 'cython',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.1',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

# Only the vector primitives may fuse a multiply with an add, so that scalar code rounds the same
# way whether or not the compiler inlines it into a threaded loop.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', language: 'c')
add_project_arguments(
  '-Xlanguage_level=3',
  '-Xboundscheck=' + (get_option('bounds_checks') ? 'True' : 'False'),
  '-Xwraparound=False',
  '-Xinitializedcheck=False',
  '-Xcdivision=True',
  '-Xauto_pickle=False',
  '-I' + meson.project_source_root() / 'src',
  language: 'cython',
)

subdir('csrc')
subdir('src')
