/* exp, log and tanh of one vector. libm's stay scalar without -ffast-math. */
#ifndef LEAPNET_ELEMENTARY_H
#define LEAPNET_ELEMENTARY_H

#include "vector.h"

#define MANTISSA_BITS BY_TYPE(52, 23)
#define EXPONENT_BIAS BY_TYPE(1023, 127)
#define LN2 0.693147180559945309417
/* LN2 in two parts, the first so short that its product with an exponent is exact. */
#define LN2_HIGH ((real)BY_TYPE(0x1.62e42feep-1, 0x1.62e4p-1))
#define LN2_LOW ((real)BY_TYPE(0x1.a39ef35793c76p-33, 0x1.7f7d1cp-20))
/* Adding this rounds to an integer k and leaves k's biased exponent in the lowest bits. */
#define ROUNDER ((real)(BY_TYPE(0x1.8p52, 0x1.8p23) + EXPONENT_BIAS))

INLINE vector power_of_two(vector k_plus_rounder) {
    return (vector)((words)k_plus_rounder << MANTISSA_BITS);
}

INLINE vector vector_exp(vector x) {
    static const real taylor[] = {
        1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
        1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600};
    enum { DEGREE = BY_TYPE(12, 7) };

    x = at_most(at_least(x, BY_TYPE(-746, -104)), BY_TYPE(710, 89));
    vector k = (x * (real)(1 / LN2) + ROUNDER) - ROUNDER;
    vector r = (x - k * LN2_HIGH) - k * LN2_LOW;
    vector sum = splat(taylor[DEGREE]);
    UNROLL for (int i = DEGREE - 1; i >= 0; i--) sum = sum * r + taylor[i];
#ifdef __AVX512F__
    return BY_TYPE(_mm512_scalef_pd, _mm512_scalef_ps)(sum, k);
#else
    /* Two factors, so that the result overflows and underflows where it should. */
    vector half = k * (real)0.5 + ROUNDER;
    return sum * power_of_two(half) * power_of_two(k - (half - ROUNDER) + ROUNDER);
#endif
}

/* For x = 2^k m with m in [sqrt(1/2), sqrt(2)), return log m, which is 2 atanh(s). */
INLINE vector log_of_mantissa(vector x, vector *k) {
    enum { TERMS = BY_TYPE(10, 4) };

    words one = (words)splat(1), root_half = (words)splat(0.707106781186547524);
    words biased = ((words)x + (one - root_half)) >> MANTISSA_BITS;
    vector m = (vector)((words)x - (biased << MANTISSA_BITS) + one);
    *k = (vector)(biased | (words)splat(ROUNDER - EXPONENT_BIAS)) - ROUNDER;
    vector s = (m - 1) / (m + 1), z = s * s;
    vector sum = splat((real)2 / (2 * TERMS + 1));
    UNROLL for (int i = TERMS - 1; i >= 1; i--) sum = sum * z + (real)2 / (2 * i + 1);
    return 2 * s + s * z * sum;
}

INLINE vector vector_log(vector x) {
    vector k, rest = log_of_mantissa(x, &k), not_finite = x - x;
    return k * LN2_HIGH + (rest + k * LN2_LOW) + not_finite;
}

/* With exp(2|x|) = 2^k exp(r) and the form exp(r) = (even + odd) / (even - odd), tanh needs one
 * division and keeps its relative accuracy near zero. Here r = f LN2, with |f| <= 1/2. */
INLINE vector vector_tanh(vector x) {
    words sign = (words)x & (words)splat(-0.0);
    x = at_most((vector)((words)x ^ sign), BY_TYPE(20, 10));
    vector rounded = x * (real)(2 / LN2) + (ROUNDER - 1);
    vector f = x * (real)(2 / LN2) - (rounded - (ROUNDER - 1)), z = f * f;
#if BITS == 64
    /* odd / even equals tanh(r / 2) at Chebyshev nodes in z, and is within 1e-17 of it between. */
    vector even = (z * 0.00022893534382040215 + 0.05338225832847133) * z + 1;
    vector odd = ((z * 5.287184602629798e-06 + 0.004624853759946126) * z + LN2 / 2) * f;
#else
    /* Pade's approximant */
    vector even = z * (real)(LN2 * LN2 / 10) + 1;
    vector odd = (z * (real)(LN2 * LN2 * LN2 / 120) + (real)(LN2 / 2)) * f;
#endif
    /* (2^k - 1) / 2 times the numerator of exp(r) */
    vector shared = (power_of_two(rounded) - (real)0.5) * (even + odd);
    return (vector)((words)((shared + odd) / (shared + even)) | sign);
}

#endif
