numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()

common_deps = [
  simd_dep,
  openmp,
  cc.find_library('m', required: false),
  declare_dependency(
    compile_args: ['-I' + numpy_include, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION'],
  ),
]
random_dep = cc.find_library('npyrandom', dirs: numpy_include / '..' / '..' / 'random' / 'lib')

# Cython's memoryview support is most of a small module's C, so all the modules share one copy.
py.extension_module(
  '_cyutility',
  custom_target(
    output: '_cyutility.c',
    command: [meson.get_compiler('cython').cmd_array(), '-3', '--generate-shared=@OUTPUT@'],
  ),
  install: true,
  subdir: 'leapnet',
)

extensions = {
  '': ['density'],
  '_core': ['layers', 'likelihood', 'linear', 'openmp', 'simd', 'tiled'],
  '_data': ['passes'],
  '_families': ['count_tiles', 'family_tiles', 'logistic_tiles', 'student_tiles'],
  '_mcmc': [
    'arrow_factor', 'arrow_split', 'batches', 'chain', 'collapse', 'conjugate', 'custom', 'dynamics', 'hmc', 'loop',
    'mass', 'nuts', 'prior', 'sections', 'split',
  ],
  '_network/likelihood': ['marginal', 'network_kernel'],
  '_multitask/likelihood': ['shared_density', 'task_kernel', 'task_rows'],
  '_regression/likelihood': ['row_kernel'],
  '_results': ['ranks'],
  '_survival/cox': ['cox_kernel'],
  '_survival/likelihood': ['hazard_kernel'],
  '_survival/predicting': ['curves', 'markov', 'over_draws', 'row_hazard', 'score_moments'],
}
sources = []
foreach package, modules : extensions
  foreach module : modules
    source = package / module + '.pyx'
    sources += source
    py.extension_module(
      module,
      'leapnet' / source,
      cython_args: '--shared=leapnet._cyutility',
      dependencies: common_deps + (package == '_mcmc' ? [random_dep] : []),
      install: true,
      subdir: 'leapnet' / package,
    )
  endforeach
endforeach

install_subdir(
  'leapnet',
  install_dir: py.get_install_dir(),
  exclude_files: sources,
  install_tag: 'python-runtime',
)
