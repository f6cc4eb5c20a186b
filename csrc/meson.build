# The baseline is SSE2 on x86-64 and NEON on aarch64.
levels = {'baseline': []}
dispatch_args = []
if host_machine.cpu_family() == 'x86_64'
  levels += {'avx2': ['-mavx2', '-mfma'], 'avx512': ['-mavx512f', '-mavx512dq', '-mfma']}
  dispatch_args += '-DLEAPNET_X86_LEVELS'
endif

tables = []
foreach level, flags : levels
  foreach bits : ['64', '32']
    table = f'leapnet_@level@_@bits@'
    tables += static_library(
      table,
      'primitives.c',
      c_args: flags + ['-ffp-contract=fast', '-fno-math-errno', f'-DBITS=@bits@', f'-DTABLE=@table@'],
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
endforeach

simd_dep = declare_dependency(
  include_directories: '.',
  link_with: static_library(
    'dispatch',
    'dispatch.c',
    c_args: dispatch_args,
    link_with: tables,
    gnu_symbol_visibility: 'hidden',
  ),
)
