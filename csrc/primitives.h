/* Vector primitives under the Cython kernels, as one table per SIMD level and element type.
 *
 * A tile is a (rows, width) matrix with one row per input or unit and one column per case. It is
 * aligned to LEAPNET_ALIGNMENT bytes and a row's length is a multiple of that. Plain arrays need
 * neither. All pointers are to the table's element type unless they say double. */
#ifndef LEAPNET_PRIMITIVES_H
#define LEAPNET_PRIMITIVES_H

#include <stddef.h>

#define LEAPNET_ALIGNMENT 64
/* A running sum of `outer`. A whole vector for each would crowd the tile out of the cache. */
#define LEAPNET_SUM_BYTES 16

/* A Markov step takes draws in multiples of this, and leaves those with a larger norm alone. */
#define LEAPNET_MARKOV_RUN 128
#define LEAPNET_STIFF 64

/* States, of which the first n_live can be left. The moves from into[s] to into[s + 1] lead to s,
 * each from a source and by a unit's hazard. Tiles have rows of `width`, and `scratch` is a tile of
 * moves + 3 * n_states rows, of LEAPNET_MARKOV_RUN floats. */
typedef struct {
    ptrdiff_t n_states, n_live, width;
    const ptrdiff_t *into, *source, *unit;
    void *scratch;
} leapnet_graph;

typedef struct {
    /* In place, within 4 units in the last place. log takes positive normal numbers only. */
    void (*exp)(void *x, ptrdiff_t n);
    void (*log)(void *x, ptrdiff_t n);
    void (*tanh)(void *x, ptrdiff_t n);
    void (*inverse_sqrt)(void *x, ptrdiff_t n);

    double (*dot)(const void *x, const void *y, ptrdiff_t n);
    /* out = x * y */
    void (*multiply)(void *out, const void *x, const void *y, ptrdiff_t n);
    /* out = x + a * y */
    void (*add_scaled)(void *out, const void *x, double a, const void *y, ptrdiff_t n);
    /* sums = (sum x, sum x * t), then x *= a + b * t */
    void (*sum_and_scale)(void *x, const void *t, double a, double b, ptrdiff_t n, double *sums);

    /* Tile out[j] = w[n_in][j] + sum_i w[i][j] * in[i], for w of shape (n_in + 1, n_out). */
    void (*affine)(void *out, const void *in, const void *w, ptrdiff_t n_in, ptrdiff_t n_out,
                   ptrdiff_t width);
    /* Tile h[i] = (1 - h[i]^2) * sum_j w[i][j] * delta[j], for w of shape (n_in, n_out). */
    void (*through_tanh)(void *h, const void *delta, const void *w, ptrdiff_t n_in,
                         ptrdiff_t n_out, ptrdiff_t width);
    /* lanes[i][j] += in[i] * delta[j], where each of the (n_in, n_out) sums is kept as a few lanes
     * so that no tile pays for a full sum across them. */
    void (*outer)(void *lanes, const void *in, const void *delta, ptrdiff_t n_in, ptrdiff_t n_out,
                  ptrdiff_t width);
    /* The same, for a product that is symmetric: only the sums with j >= i are sure to be made. */
    void (*upper_outer)(void *lanes, const void *in, const void *delta, ptrdiff_t n_in,
                        ptrdiff_t n_out, ptrdiff_t width);
    /* out[k] = the total of running sum k */
    void (*fold)(double *out, const void *lanes, ptrdiff_t n);

    /* Tile p = p exp(length * Q) in n columns, to 1e-10 or 1e-5, and any tile of areas += its
     * integral. Move m has the hazard shares[m] * risks[unit] * rates[unit]. `norms` get bounds on
     * length * Q. Returns whether any is past LEAPNET_STIFF; there Q counts as zero. */
    int (*markov_step)(const leapnet_graph *graph, void *p, void *areas, const void *risks,
                       const void *rates, const double *shares, double length, void *norms,
                       ptrdiff_t n);
    /* Return the sum of weight * log(1 + exp(x)) over a tile's row, and write its slopes. */
    double (*softplus)(void *slopes, const void *x, const void *weight, ptrdiff_t width);

    /* Replace x by weight over its running sum, which goes on from `carry` and begins again where
     * `cuts` is 1. Return the sum of weight * log(running sum). Both this and the next may touch a
     * whole vector past the end, and those x must be finite. */
    double (*risk_jumps)(void *x, const void *cuts, const void *weight, double carry, ptrdiff_t n);
    /* The transposed running sum, of what `risk_jumps` left. Return its share in the carry. */
    double (*sums_backwards)(void *x, const void *cuts, ptrdiff_t n);
    /* For rows with an event in a window: scale their weighted risks so that they have the gradient
     * of censored rows. Return their log-likelihood, plus the new risks times the cumulative
     * hazards. The weights may be NULL. */
    double (*bracket)(void *risk, const void *hazard, const void *weight, ptrdiff_t n);
    /* For tiles' rows, over a time of constant hazard: total += the integral of rate * alive, and
     * alive decays. */
    void (*live_through)(void *total, void *alive, const void *hazard, const void *rate,
                         double length, ptrdiff_t n);

    /* bins = (x - low) * scale, held between 0 and 255 */
    void (*set_bins)(unsigned char *bins, const void *x, double low, double scale, ptrdiff_t n);
    ptrdiff_t (*count_below)(const unsigned char *bins, unsigned char limit, ptrdiff_t n);

    /* Only for doubles; triangle.h has the layout. Replace the upper triangle of a by U, where
     * a = U'U, and write the inverses of its diagonal. A failure leaves those NaN or infinite. */
    void (*cholesky)(double *a, double *inverse, ptrdiff_t n, ptrdiff_t stride);
    /* x, padded with zeros, is multiplied by the inverse of U', by that of U, and by U. */
    void (*solve_lower)(double *x, const double *u, const double *inverse, ptrdiff_t n,
                        ptrdiff_t stride);
    void (*solve_upper)(double *x, const double *u, const double *inverse, ptrdiff_t n,
                        ptrdiff_t stride);
    void (*multiply_upper)(double *x, const double *u, ptrdiff_t n, ptrdiff_t stride);
} leapnet_primitives;

typedef struct {
    const char *name;
    const leapnet_primitives *float64;
    const leapnet_primitives *float32;
} leapnet_level;

/* The levels that this CPU can run, slowest first; NULL past the last. */
const leapnet_level *leapnet_supported_level(int index);

#endif
