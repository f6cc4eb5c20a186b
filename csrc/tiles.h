/* Register-blocked products of tiles. Block sizes are constants after inlining, so that each
 * block's sums stay in registers. `n` is a tile's width in vectors. */
#ifndef LEAPNET_TILES_H
#define LEAPNET_TILES_H

#include "vector.h"

enum {
    PRODUCT_ROWS = REGISTERS == 32 ? 5 : 3,
    PRODUCT_VECTORS = 4,
    OUTER_INPUTS = REGISTERS == 32 ? 5 : 3,
    OUTER_OUTPUTS = REGISTERS == 32 ? 4 : 3,
    MAX_BLOCK = 8,
};

/* out[row] = sum_term w[row * row_step + term * term_step] * in[term], then either plus the
 * weight that follows the last term or times the slope of tanh at the old out[row]. */
typedef struct {
    const vector *in;
    ptrdiff_t n_terms, row_step, term_step, n;
    int backward;
} product;

INLINE void product_block(product p, vector *out, const real *w, ptrdiff_t first, int rows,
                          int vectors) {
    vector sums[MAX_BLOCK][MAX_BLOCK];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
        sums[r][v] = p.backward ? splat(w[r * p.row_step]) * p.in[first + v]
                                : splat(w[r * p.row_step + p.n_terms * p.term_step]);
    for (ptrdiff_t term = p.backward; term < p.n_terms; term++) {
        const vector *in = p.in + term * p.n + first;
        UNROLL for (int v = 0; v < vectors; v++) UNROLL for (int r = 0; r < rows; r++)
            sums[r][v] += w[r * p.row_step + term * p.term_step] * in[v];
    }
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) {
        vector *cell = out + r * p.n + first + v;
        *cell = p.backward ? sums[r][v] * (1 - *cell * *cell) : sums[r][v];
    }
}

INLINE void product_rows(product p, vector *out, const real *w, int rows) {
    ptrdiff_t v = 0;
    /* A lone row needs more columns at once to hide the latency of its sums. */
    if (rows == 1)
        for (; v + MAX_BLOCK <= p.n; v += MAX_BLOCK) product_block(p, out, w, v, 1, MAX_BLOCK);
    for (; v + PRODUCT_VECTORS <= p.n; v += PRODUCT_VECTORS)
        product_block(p, out, w, v, rows, PRODUCT_VECTORS);
    for (; v < p.n; v++) product_block(p, out, w, v, rows, 1);
}

INLINE void product_all(product p, vector *out, const real *w, ptrdiff_t n_rows) {
    ptrdiff_t r = 0;
    for (; r + PRODUCT_ROWS <= n_rows; r += PRODUCT_ROWS)
        product_rows(p, out + r * p.n, w + r * p.row_step, PRODUCT_ROWS);
    for (; r + 2 <= n_rows; r += 2) product_rows(p, out + r * p.n, w + r * p.row_step, 2);
    if (r < n_rows) product_rows(p, out + r * p.n, w + r * p.row_step, 1);
}

static void tile_affine(void *out, const void *in, const void *w, ptrdiff_t n_in, ptrdiff_t n_out,
                        ptrdiff_t width) {
    product_all((product){in, n_in, 1, n_out, width / LANES, 0}, out, w, n_out);
}

static void tile_through_tanh(void *h, const void *delta, const void *w, ptrdiff_t n_in,
                              ptrdiff_t n_out, ptrdiff_t width) {
    product_all((product){delta, n_out, n_out, 1, width / LANES, 1}, h, w, n_in);
}

typedef struct {
    ptrdiff_t n_out, n;
} outer_shape;

INLINE void outer_block(outer_shape s, narrow_vector *lanes, const vector *in, const vector *delta,
                        int inputs, int outputs) {
    vector sums[MAX_BLOCK][MAX_BLOCK];
    UNROLL for (int i = 0; i < inputs; i++) UNROLL for (int j = 0; j < outputs; j++)
        sums[i][j] = (vector){0};
    for (ptrdiff_t v = 0; v < s.n; v++) {
        UNROLL for (int i = 0; i < inputs; i++) {
            const vector *x = in + i * s.n + v;
            UNROLL for (int j = 0; j < outputs; j++) sums[i][j] += *x * delta[j * s.n + v];
        }
    }
    if (inputs == 4 && outputs == 1 && s.n_out == 1) {
        add_four_narrowed(lanes, sums[0][0], sums[1][0], sums[2][0], sums[3][0]);
        return;
    }
    UNROLL for (int i = 0; i < inputs; i++) {
        narrow_vector *row = lanes + i * s.n_out;
        if (outputs == 4)
            add_four_narrowed(row, sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
        else
            UNROLL for (int j = 0; j < outputs; j++) row[j] += narrow(sums[i][j]);
    }
}

INLINE void outer_inputs(outer_shape s, narrow_vector *lanes, const vector *in, const vector *delta,
                         ptrdiff_t j, int inputs) {
    for (; j + OUTER_OUTPUTS <= s.n_out; j += OUTER_OUTPUTS)
        outer_block(s, lanes + j, in, delta + j * s.n, inputs, OUTER_OUTPUTS);
    for (; j + 2 <= s.n_out; j += 2) outer_block(s, lanes + j, in, delta + j * s.n, inputs, 2);
    if (j < s.n_out) outer_block(s, lanes + j, in, delta + j * s.n, inputs, 1);
}

INLINE void outer_all(void *lane_sums, const void *inputs, const void *delta, ptrdiff_t n_in,
                      ptrdiff_t n_out, ptrdiff_t width, int upper) {
    outer_shape s = {n_out, width / LANES};
    narrow_vector *lanes = lane_sums;
    const vector *in = inputs;
    ptrdiff_t i = 0;
#define TAKE_INPUTS(count)                 \
    for (; i + (count) <= n_in; i += (count)) \
    outer_inputs(s, lanes + i * n_out, in + i * s.n, delta, upper ? i : 0, count)
    if (n_out == 1)
        for (; i + 4 <= n_in; i += 4) outer_block(s, lanes + i, in + i * s.n, delta, 4, 1);
    TAKE_INPUTS(OUTER_INPUTS);
    if (OUTER_INPUTS > 4) TAKE_INPUTS(4);
    TAKE_INPUTS(2);
    TAKE_INPUTS(1);
#undef TAKE_INPUTS
}

static void tile_outer(void *lanes, const void *in, const void *delta, ptrdiff_t n_in,
                       ptrdiff_t n_out, ptrdiff_t width) {
    outer_all(lanes, in, delta, n_in, n_out, width, 0);
}

static void tile_upper_outer(void *lanes, const void *in, const void *delta, ptrdiff_t n_in,
                             ptrdiff_t n_out, ptrdiff_t width) {
    outer_all(lanes, in, delta, n_in, n_out, width, 1);
}

static void tile_fold(double *out, const void *lanes, ptrdiff_t n) {
    for (ptrdiff_t k = 0; k < n; k++) {
        narrow_vector sum = ((const narrow_vector *)lanes)[k];
        out[k] = BY_TYPE(sum[0] + sum[1], (sum[0] + sum[2]) + (sum[1] + sum[3]));
    }
}

#endif
