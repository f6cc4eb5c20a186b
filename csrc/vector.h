/* The vector type for this translation unit's SIMD level and element type (BITS is 32 or 64). */
#ifndef LEAPNET_VECTOR_H
#define LEAPNET_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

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
#define UNROLL _Pragma("GCC unroll 16")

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

INLINE real sum_lanes(vector v) {
#ifdef __AVX512F__
    return BY_TYPE(_mm512_reduce_add_pd, _mm512_reduce_add_ps)(v);
#else
    real sum = 0;
    UNROLL for (int i = 0; i < LANES / 2; i++) sum += v[i] + v[i + LANES / 2];
    return sum;
#endif
}

/* NaN passes through. */
INLINE vector clamp(vector x, real low, real high) {
#ifdef X86
    x = BY_TYPE(X86(max_pd), X86(max_ps))(splat(low), x);
    return BY_TYPE(X86(min_pd), X86(min_ps))(splat(high), x);
#else
    words below = (words)(x < low), above = (words)(x > high);
    return (vector)((below & (words)splat(low)) | (above & (words)splat(high)) |
                    (~(below | above) & (words)x));
#endif
}

#endif
