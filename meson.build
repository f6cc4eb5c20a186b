project(
  'leapnet',
  'c', 'cython',
  version: '0.3.0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=gnu11,c11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

vector_code = 'typedef float v __attribute__((vector_size(16))); float f(v x) { return (x * x)[0]; }'
if cc.get_argument_syntax() != 'gcc' or not cc.compiles(vector_code, name: 'GNU C vectors')
  error(
    'leapnet needs gcc or clang, for the vector types of GNU C, and found', cc.get_id() + '.',
    'Name one in the variable CC. On Windows, install leapnet inside WSL.',
  )
endif

openmp = dependency('openmp', required: get_option('openmp'))
if not openmp.found()
  warning(
    'Building without OpenMP: chains still run in parallel, but each has one thread.',
    'With clang, install libomp (Homebrew) or libomp-dev (Debian) and build again.',
  )
endif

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
