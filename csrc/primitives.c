/* Compiled once per SIMD level and element type; the build names the table through TABLE. */
#include "primitives.h"

#include "elementary.h"
#include "hazards.h"
#include "markov.h"
#include "tiles.h"
#if BITS == 64
#include "triangle.h"
#endif

/* Four vectors at a time, because one evaluation is a long chain of dependent operations. */
#define DEFINE_MAP(name, function)                                                   \
    static void name(void *values, ptrdiff_t n) {                                    \
        real *x = values;                                                            \
        ptrdiff_t i = 0;                                                             \
        for (; i + 4 * LANES <= n; i += 4 * LANES) {                                 \
            vector v[4];                                                             \
            UNROLL for (int k = 0; k < 4; k++) v[k] = function(load(x + i + k * LANES)); \
            UNROLL for (int k = 0; k < 4; k++) store(x + i + k * LANES, v[k]);       \
        }                                                                            \
        for (; i + LANES <= n; i += LANES) store(x + i, function(load(x + i)));      \
        if (i < n) store_part(x + i, function(load_part(x + i, n - i)), n - i);      \
    }

DEFINE_MAP(array_exp, vector_exp)
DEFINE_MAP(array_log, vector_log)
DEFINE_MAP(array_tanh, vector_tanh)

static void inverse_sqrt(void *values, ptrdiff_t n) {
    real *x = values;
    for (ptrdiff_t i = 0; i < n; i++) x[i] = 1 / BY_TYPE(__builtin_sqrt, __builtin_sqrtf)(x[i]);
}

static double dot(const void *first, const void *second, ptrdiff_t n) {
    const real *x = first, *y = second;
    vector sum = {0};
    ptrdiff_t i = 0;
    if (n >= 8 * LANES) { /* One sum would wait for itself. */
        vector sums[4] = {{0}};
        for (; i + 4 * LANES <= n; i += 4 * LANES)
            UNROLL for (int k = 0; k < 4; k++)
                sums[k] += load(x + i + k * LANES) * load(y + i + k * LANES);
        sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    for (; i + LANES <= n; i += LANES) sum += load(x + i) * load(y + i);
    if (i < n) sum += load_part(x + i, n - i) * load_part(y + i, n - i);
    return sum_lanes(sum);
}

static void multiply(void *result, const void *first, const void *second, ptrdiff_t n) {
    const real *x = first, *y = second;
    real *out = result;
    ptrdiff_t i = 0;
    for (; i + LANES <= n; i += LANES) store(out + i, load(x + i) * load(y + i));
    if (i < n) store_part(out + i, load_part(x + i, n - i) * load_part(y + i, n - i), n - i);
}

static void add_scaled(void *result, const void *first, double factor, const void *second,
                       ptrdiff_t n) {
    const real *x = first, *y = second, a = factor;
    real *out = result;
    ptrdiff_t i = 0;
    for (; i + LANES <= n; i += LANES) store(out + i, load(x + i) + a * load(y + i));
    if (i < n) store_part(out + i, load_part(x + i, n - i) + a * load_part(y + i, n - i), n - i);
}

static void sum_and_scale(void *values, const void *covariate, double intercept, double slope,
                          ptrdiff_t n, double *sums) {
    const real *t = covariate, a = intercept, b = slope;
    real *x = values;
    vector sum = {0}, moment = {0};
    ptrdiff_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        vector xi = load(x + i), ti = load(t + i);
        sum += xi;
        moment += xi * ti;
        store(x + i, xi * (a + b * ti));
    }
    if (i < n) {
        vector xi = load_part(x + i, n - i), ti = load_part(t + i, n - i);
        sum += xi;
        moment += xi * ti;
        store_part(x + i, xi * (a + b * ti), n - i);
    }
    sums[0] = sum_lanes(sum);
    sums[1] = sum_lanes(moment);
}

static double softplus(void *slopes, const void *values, const void *weights, ptrdiff_t width) {
    const vector *x = values, *weight = weights;
    vector *out = slopes, sum = {0};
    ptrdiff_t n = width / LANES;
    /* Two loops, each short enough for its rounds to overlap. Odds fainter than exp(-40) are lost
     * in rounding, and would be slow subnormal numbers in float32. */
    for (ptrdiff_t i = 0; i < n; i++)
        out[i] = vector_exp(at_least((vector)((words)x[i] | (words)splat(-0.0)), -40));
    for (ptrdiff_t i = 0; i < n; i++) {
        vector total = 1 + out[i];
        out[i] = weight[i] * choose((words)(x[i] < 0), out[i], splat(1)) / total;
        sum += weight[i] * (vector_log(total) + at_least(x[i], 0));
    }
    return sum_lanes(sum);
}

/* The compiler vectorises the plain loops of these two for this level. */
static void set_bins(unsigned char *restrict bins, const void *values, double low, double scale,
                     ptrdiff_t n) {
    const real *restrict x = values;
    ptrdiff_t i = 0;
#if defined(__AVX512F__) && BITS == 64
    for (; i + LANES <= n; i += LANES) {
        vector place = at_most(at_least((load(x + i) - low) * scale, 0), 255);
        _mm_storel_epi64((void *)(bins + i), _mm512_cvtepi64_epi8(_mm512_cvttpd_epi64(place)));
    }
#endif
    for (; i < n; i++) {
        real place = (x[i] - low) * scale;
        place = place > 0 ? place : 0;
        bins[i] = (int)(place < 255 ? place : 255);
    }
}

static ptrdiff_t count_below(const unsigned char *bins, unsigned char limit, ptrdiff_t n) {
    enum { COUNTED = 224 }; /* whole vectors, whose count fits a byte */
    ptrdiff_t i = 0, total = 0;
    for (; i + COUNTED <= n; i += COUNTED) {
        unsigned char count = 0;
        for (int k = 0; k < COUNTED; k++) count += bins[i + k] < limit;
        total += count;
    }
    unsigned char rest = 0;
    for (; i < n; i++) rest += bins[i] < limit;
    return total + rest;
}

const leapnet_primitives TABLE = {
    .exp = array_exp,
    .log = array_log,
    .tanh = array_tanh,
    .inverse_sqrt = inverse_sqrt,
    .dot = dot,
    .multiply = multiply,
    .add_scaled = add_scaled,
    .sum_and_scale = sum_and_scale,
    .affine = tile_affine,
    .through_tanh = tile_through_tanh,
    .outer = tile_outer,
    .upper_outer = tile_upper_outer,
    .fold = tile_fold,
    .markov_step = markov_step,
    .softplus = softplus,
    .risk_jumps = risk_jumps,
    .sums_backwards = sums_backwards,
    .bracket = bracket,
    .live_through = live_through,
    .set_bins = set_bins,
    .count_below = count_below,
#if BITS == 64
    .cholesky = cholesky,
    .solve_lower = solve_lower,
    .solve_upper = solve_upper,
    .multiply_upper = multiply_upper,
#endif
};
