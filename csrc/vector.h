/* The vector type for this translation unit's SIMD level and element type (BITS is 32 or 64). */
#ifndef LEAPNET_VECTOR_H
#define LEAPNET_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "primitives.h"

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define X86(name) _mm_##name
#else
#define VECTOR_BYTES 16
#endif

#ifdef X86
#include <immintrin.h>
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#if BITS == 64
typedef double real;
typedef uint64_t word;
#define BY_TYPE(for_double, for_float) for_double
#else
typedef float real;
typedef uint32_t word;
#define BY_TYPE(for_double, for_float) for_float
#endif

typedef real vector __attribute__((vector_size(VECTOR_BYTES)));
typedef word words __attribute__((vector_size(VECTOR_BYTES)));

#define LANES ((ptrdiff_t)(VECTOR_BYTES / sizeof(real)))
#define INLINE static inline __attribute__((always_inline))
/* clang reads GCC's pragma as a factor, and applies it before inlining fixes the count. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

/* Subtracting zero keeps every bit of x, so it compiles to a bare broadcast. */
INLINE vector splat(real x) { return x - (vector){0}; }

INLINE vector load(const real *x) {
    vector v;
    memcpy(&v, x, sizeof v);
    return v;
}

INLINE void store(real *x, vector v) { memcpy(x, &v, sizeof v); }

/* The first n < LANES elements; the other lanes are zero. */
INLINE vector load_part(const real *x, ptrdiff_t n) {
#ifdef __AVX512F__
    return BY_TYPE(_mm512_maskz_loadu_pd, _mm512_maskz_loadu_ps)((1u << n) - 1, x);
#else
    vector v = {0};
    UNROLL for (int i = 0; i < LANES - 1; i++) if (i < n) v[i] = x[i];
    return v;
#endif
}

INLINE void store_part(real *x, vector v, ptrdiff_t n) {
#ifdef __AVX512F__
    BY_TYPE(_mm512_mask_storeu_pd, _mm512_mask_storeu_ps)(x, (1u << n) - 1, v);
#else
    UNROLL for (int i = 0; i < LANES - 1; i++) if (i < n) x[i] = v[i];
#endif
}

/* The same for any n, which may be a whole vector or more. */
INLINE vector load_some(const real *x, ptrdiff_t n) {
    return n < LANES ? load_part(x, n) : load(x);
}

INLINE void store_some(real *x, vector v, ptrdiff_t n) {
    n < LANES ? store_part(x, v, n) : store(x, v);
}

INLINE vector choose(words is_first, vector first, vector second) {
    return (vector)((is_first & (words)first) | (~is_first & (words)second));
}

INLINE words lane_numbers(void) {
    static const word numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    words lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

/* Move each lane up by a constant step, or down, and fill the gap. */
INLINE vector shifted(vector x, int step, real fill) {
#ifdef __clang__
    vector moved = splat(fill);
    UNROLL for (int i = 0; i < LANES; i++)
        if (0 <= i - step && i - step < LANES) moved[i] = x[i - step];
    return moved;
#else
    return __builtin_shuffle(x, splat(fill), lane_numbers() - (word)step);
#endif
}

typedef real narrow_vector __attribute__((vector_size(LEAPNET_SUM_BYTES)));

/* Add up a vector's 16-byte parts. */
INLINE narrow_vector narrow(vector v) {
    union {
        vector whole;
        narrow_vector parts[VECTOR_BYTES / 16];
    } u = {v};
    UNROLL for (int half = VECTOR_BYTES / 32; half > 0; half /= 2)
        UNROLL for (int i = 0; i < half; i++) u.parts[i] += u.parts[i + half];
    return u.parts[0];
}

/* sums[k] += narrow(v[k]) for k < 2. */
INLINE void add_two_narrowed(narrow_vector *sums, vector a, vector b) {
#if VECTOR_BYTES == 32
    vector crossed = (vector)_mm256_permute2f128_pd((__m256d)a, (__m256d)b, 0x21);
    vector kept = (vector)_mm256_blend_pd((__m256d)a, (__m256d)b, 0xC);
    store((real *)sums, load((real *)sums) + (crossed + kept));
#else
    sums[0] += narrow(a), sums[1] += narrow(b);
#endif
}

/* The same for k < 4. */
INLINE void add_four_narrowed(narrow_vector *sums, vector a, vector b, vector c, vector d) {
#ifdef __AVX512F__
#define PARTS(x, y, which) (vector) _mm512_shuffle_f64x2((__m512d)(x), (__m512d)(y), which)
    vector ab = PARTS(a, b, 0x44) + PARTS(a, b, 0xEE), cd = PARTS(c, d, 0x44) + PARTS(c, d, 0xEE);
    store((real *)sums, load((real *)sums) + (PARTS(ab, cd, 0x88) + PARTS(ab, cd, 0xDD)));
#undef PARTS
#else
    add_two_narrowed(sums, a, b), add_two_narrowed(sums + 2, c, d);
#endif
}

INLINE real sum_lanes(vector v) {
#ifdef __AVX512F__
    return BY_TYPE(_mm512_reduce_add_pd, _mm512_reduce_add_ps)(v);
#else
    real sum = 0;
    UNROLL for (int i = 0; i < LANES / 2; i++) sum += v[i] + v[i + LANES / 2];
    return sum;
#endif
}

/* NaN passes through both. */
INLINE vector at_most(vector x, real high) {
#ifdef X86
    return BY_TYPE(X86(min_pd), X86(min_ps))(splat(high), x);
#else
    return choose((words)(x > high), splat(high), x);
#endif
}

INLINE vector at_least(vector x, real low) {
#ifdef X86
    return BY_TYPE(X86(max_pd), X86(max_ps))(splat(low), x);
#else
    return choose((words)(x < low), splat(low), x);
#endif
}

#endif
