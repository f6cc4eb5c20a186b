/* Register-blocked products of tiles. Block sizes are constants after inlining, so that each
 * block's sums stay in registers. `n` is a tile's width in vectors. */
#ifndef LEAPNET_TILES_H
#define LEAPNET_TILES_H

#include "vector.h"

/* A block's sums and one side's operands fill the registers. Fewer than eight sums at once would
 * leave the multiply-add units waiting for their own results. */
enum {
    BLOCK_ROWS = REGISTERS == 32 ? 5 : 3,
    BLOCK_COLUMNS = 4,
    LONG_BLOCK = 8,
};

/* Run `block(first, count)` over n_rows rows, in blocks of BLOCK_ROWS and of one fewer wherever
 * those add up, so that no thin block is left over. */
#define IN_BLOCKS(n_rows, block)                                                                \
    do {                                                                                        \
        ptrdiff_t r = 0, n_short = (BLOCK_ROWS - n_rows % BLOCK_ROWS) % BLOCK_ROWS;             \
        ptrdiff_t n_tall = n_rows - n_short * (BLOCK_ROWS - 1);                                 \
        if (n_tall < 0) n_tall = n_rows;                                                        \
        for (; r + BLOCK_ROWS <= n_tall; r += BLOCK_ROWS) block(r, BLOCK_ROWS);                 \
        for (; r + BLOCK_ROWS - 1 <= n_rows; r += BLOCK_ROWS - 1) block(r, BLOCK_ROWS - 1);     \
        for (; BLOCK_ROWS > 3 && r + 2 <= n_rows; r += 2) block(r, 2);                          \
        if (r < n_rows) block(r, 1);                                                            \
    } while (0)

/* out[row] = sum_term w[row * row_step + term * term_step] * in[term], then either plus the
 * weight that follows the last term or times the slope of tanh at the old out[row]. */
typedef struct {
    ptrdiff_t n_terms, row_step, term_step, n;
    int backward;
} product;

INLINE void product_block(product p, vector *out, const vector *in, const real *w, int rows,
                          int vectors) {
    vector sums[LONG_BLOCK][LONG_BLOCK];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
        sums[r][v] = p.backward ? splat(w[r * p.row_step]) * in[v]
                                : splat(w[r * p.row_step + p.n_terms * p.term_step]);
    for (ptrdiff_t term = p.backward; term < p.n_terms; term++) {
        const vector *x = in + term * p.n;
        const real *factors = w + term * p.term_step;
        /* The shorter side is the one that stays in registers. */
        if (rows > vectors)
            UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] += factors[r * p.row_step] * x[v];
        else
            UNROLL for (int v = 0; v < vectors; v++) UNROLL for (int r = 0; r < rows; r++)
                sums[r][v] += factors[r * p.row_step] * x[v];
    }
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) {
        vector *cell = out + r * p.n + v;
        *cell = p.backward ? sums[r][v] * (1 - *cell * *cell) : sums[r][v];
    }
}

/* All the rows of a few columns, whose part of `in` stays in the first-level cache. */
INLINE void product_columns(product p, vector *out, const vector *in, const real *w,
                            ptrdiff_t n_rows, int vectors) {
#define BLOCK(r, rows) product_block(p, out + r * p.n, in, w + r * p.row_step, rows, vectors)
    IN_BLOCKS(n_rows, BLOCK);
#undef BLOCK
}

INLINE void product_all(product p, vector *out, const vector *in, const real *w, ptrdiff_t n_rows) {
    ptrdiff_t v = 0;
    if (n_rows == 1)
        for (; v + LONG_BLOCK <= p.n; v += LONG_BLOCK)
            product_block(p, out + v, in + v, w, 1, LONG_BLOCK);
    for (; v + BLOCK_COLUMNS <= p.n; v += BLOCK_COLUMNS)
        product_columns(p, out + v, in + v, w, n_rows, BLOCK_COLUMNS);
    for (; v < p.n; v++) product_columns(p, out + v, in + v, w, n_rows, 1);
}

static void tile_affine(void *out, const void *in, const void *w, ptrdiff_t n_in, ptrdiff_t n_out,
                        ptrdiff_t width) {
    product_all((product){n_in, 1, n_out, width / LANES, 0}, out, in, w, n_out);
}

static void tile_through_tanh(void *h, const void *delta, const void *w, ptrdiff_t n_in,
                              ptrdiff_t n_out, ptrdiff_t width) {
    /* With one output the sums' loop compiles away. */
    if (n_out == 1)
        product_all((product){1, 1, 1, width / LANES, 1}, h, delta, w, n_in);
    else
        product_all((product){n_out, n_out, 1, width / LANES, 1}, h, delta, w, n_in);
}

typedef struct {
    ptrdiff_t n_out, n;
} outer_shape;

INLINE void outer_block(outer_shape s, narrow_vector *lanes, const vector *in, const vector *delta,
                        int inputs, int outputs) {
    vector sums[LONG_BLOCK][LONG_BLOCK];
    UNROLL for (int i = 0; i < inputs; i++) UNROLL for (int j = 0; j < outputs; j++)
        sums[i][j] = (vector){0};
    for (ptrdiff_t v = 0; v < s.n; v++) {
        if (inputs > outputs)
            UNROLL for (int i = 0; i < inputs; i++) UNROLL for (int j = 0; j < outputs; j++)
                sums[i][j] += in[i * s.n + v] * delta[j * s.n + v];
        else
            UNROLL for (int j = 0; j < outputs; j++) UNROLL for (int i = 0; i < inputs; i++)
                sums[i][j] += in[i * s.n + v] * delta[j * s.n + v];
    }
    if (inputs % 4 == 0 && outputs == 1 && s.n_out == 1) {
        UNROLL for (int i = 0; i < inputs; i += 4)
            add_four_narrowed(lanes + i, sums[i][0], sums[i + 1][0], sums[i + 2][0],
                              sums[i + 3][0]);
        return;
    }
    UNROLL for (int i = 0; i < inputs; i++) {
        narrow_vector *row = lanes + i * s.n_out;
        if (outputs == 4)
            add_four_narrowed(row, sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
        else if (outputs == 2)
            add_two_narrowed(row, sums[i][0], sums[i][1]);
        else
            row[0] += narrow(sums[i][0]);
    }
}

INLINE void outer_inputs(outer_shape s, narrow_vector *lanes, const vector *in, const vector *delta,
                         ptrdiff_t j, int inputs) {
    for (; j + BLOCK_COLUMNS <= s.n_out; j += BLOCK_COLUMNS)
        outer_block(s, lanes + j, in, delta + j * s.n, inputs, BLOCK_COLUMNS);
    for (; j + 2 <= s.n_out; j += 2) outer_block(s, lanes + j, in, delta + j * s.n, inputs, 2);
    if (j < s.n_out) outer_block(s, lanes + j, in, delta + j * s.n, inputs, 1);
}

static void outer_all(narrow_vector *lanes, const vector *in, const vector *delta, ptrdiff_t n_in,
                      outer_shape s, int upper) {
#define BLOCK(i, inputs) \
    outer_inputs(s, lanes + i * s.n_out, in + i * s.n, delta, upper ? i : 0, inputs)
    IN_BLOCKS(n_in, BLOCK);
#undef BLOCK
}

static void outer_to_one(narrow_vector *lanes, const vector *in, const vector *delta,
                         ptrdiff_t n_in, ptrdiff_t n) {
    outer_shape s = {1, n};
    ptrdiff_t i = 0;
    for (; i + LONG_BLOCK <= n_in; i += LONG_BLOCK)
        outer_block(s, lanes + i, in + i * n, delta, LONG_BLOCK, 1);
    for (; i + 4 <= n_in; i += 4) outer_block(s, lanes + i, in + i * n, delta, 4, 1);
    for (; i + 2 <= n_in; i += 2) outer_block(s, lanes + i, in + i * n, delta, 2, 1);
    if (i < n_in) outer_block(s, lanes + i, in + i * n, delta, 1, 1);
}

static void tile_outer(void *lanes, const void *in, const void *delta, ptrdiff_t n_in,
                       ptrdiff_t n_out, ptrdiff_t width) {
    if (n_out == 1)
        outer_to_one(lanes, in, delta, n_in, width / LANES);
    else
        outer_all(lanes, in, delta, n_in, (outer_shape){n_out, width / LANES}, 0);
}

static void tile_upper_outer(void *lanes, const void *in, const void *delta, ptrdiff_t n_in,
                             ptrdiff_t n_out, ptrdiff_t width) {
    outer_all(lanes, in, delta, n_in, (outer_shape){n_out, width / LANES}, 1);
}

static void tile_fold(double *out, const void *lanes, ptrdiff_t n) {
    for (ptrdiff_t k = 0; k < n; k++) {
        narrow_vector sum = ((const narrow_vector *)lanes)[k];
        out[k] = BY_TYPE(sum[0] + sum[1], (sum[0] + sum[2]) + (sum[1] + sum[3]));
    }
}

#endif
