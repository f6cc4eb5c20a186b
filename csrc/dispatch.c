/* Compiled for the baseline CPU: finds the levels that are safe to call. */
#include "primitives.h"

#define DECLARE_LEVEL(level)                                                        \
    extern const leapnet_primitives leapnet_##level##_64, leapnet_##level##_32;     \
    static const leapnet_level level = {#level, &leapnet_##level##_64, &leapnet_##level##_32}

DECLARE_LEVEL(baseline);
#ifdef LEAPNET_X86_LEVELS
DECLARE_LEVEL(avx2);
DECLARE_LEVEL(avx512);
#endif

const leapnet_level *leapnet_supported_level(int index) {
    if (index == 0) return &baseline;
#ifdef LEAPNET_X86_LEVELS
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return NULL;
    if (index == 1) return &avx2;
    if (index == 2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        return &avx512;
#endif
    return NULL;
}
