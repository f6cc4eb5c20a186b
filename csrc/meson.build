simd_dep = declare_dependency()
