/* An upper Cholesky factor U, and products with it and its inverse. Only for doubles.
 *
 * The matrix is padded with zeros to whole blocks of rows and columns, and its rows lie `stride`
 * apart. What is left of the diagonal is never read, and may be overwritten. */
#ifndef LEAPNET_TRIANGLE_H
#define LEAPNET_TRIANGLE_H

#include "vector.h"

enum {
    SIDE = LEAPNET_ALIGNMENT / sizeof(real), /* of a block */
    BAND = REGISTERS == 32 ? 8 : 4, /* rows of the factor that are made together */
    BAND_VECTORS = 3,
};

/* Take from part of the band at row j what the rows above it explain. */
INLINE void reduce_band(real *a, ptrdiff_t stride, ptrdiff_t j, ptrdiff_t column, int vectors) {
    vector sums[BAND][BAND_VECTORS];
    real *band = a + j * stride + column;
    UNROLL for (int r = 0; r < BAND; r++) UNROLL for (int v = 0; v < vectors; v++)
        sums[r][v] = load(band + r * stride + v * LANES);
    for (const real *row = a; row < a + j * stride; row += stride)
        UNROLL for (int r = 0; r < BAND; r++) UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] -= row[j + r] * load(row + column + v * LANES);
    UNROLL for (int r = 0; r < BAND; r++) UNROLL for (int v = 0; v < vectors; v++)
        store(band + r * stride + v * LANES, sums[r][v]);
}

/* Eliminate within a band. No square root lies on the path from one pivot to the next. */
INLINE void finish_band(real *band, real *inverse, ptrdiff_t stride, ptrdiff_t n_rows,
                        ptrdiff_t width) {
    real block[BAND][BAND], ratio[BAND][BAND], scale[BAND];
    UNROLL for (int r = 0; r < BAND; r++) UNROLL for (int c = r; c < BAND; c++)
        block[r][c] = band[r * stride + c];
    UNROLL for (int r = 0; r < BAND; r++) {
        real reciprocal = r < n_rows ? 1 / block[r][r] : 0;
        inverse[r] = scale[r] = __builtin_sqrt(reciprocal);
        UNROLL for (int s = r + 1; s < BAND; s++) {
            ratio[r][s] = block[r][s] * reciprocal;
            UNROLL for (int c = s; c < BAND; c++) block[s][c] -= ratio[r][s] * block[r][c];
        }
    }
    for (real *cell = band; cell < band + width; cell += LANES) {
        vector rows[BAND];
        UNROLL for (int r = 0; r < BAND; r++) rows[r] = load(cell + r * stride);
        UNROLL for (int r = 0; r < BAND; r++) {
            UNROLL for (int s = r + 1; s < BAND; s++) rows[s] -= ratio[r][s] * rows[r];
            store(cell + r * stride, rows[r] * scale[r]);
        }
    }
}

INLINE ptrdiff_t whole_blocks(ptrdiff_t n) { return (n + SIDE - 1) / SIDE * SIDE; }

static void cholesky(double *a, double *inverse, ptrdiff_t n, ptrdiff_t stride) {
    ptrdiff_t size = whole_blocks(n);
    for (ptrdiff_t j = 0; j < n; j += BAND) {
        ptrdiff_t column = j;
        for (; j && column + BAND_VECTORS * LANES <= size; column += BAND_VECTORS * LANES)
            reduce_band(a, stride, j, column, BAND_VECTORS);
        for (; j && column + 2 * LANES <= size; column += 2 * LANES)
            reduce_band(a, stride, j, column, 2);
        if (j && column < size) reduce_band(a, stride, j, column, 1);
        finish_band(a + j * stride + j, inverse + j, stride, n - j, size - j);
    }
}

static void solve_lower(double *x, const double *u, const double *inverse, ptrdiff_t n,
                        ptrdiff_t stride) {
    ptrdiff_t size = whole_blocks(n);
    for (ptrdiff_t j = 0; j < n; j += SIDE) {
        const real *rows = u + j * stride;
        real own[SIDE];
        UNROLL for (int r = 0; r < SIDE; r++) own[r] = x[j + r];
        UNROLL for (int r = 0; r < SIDE; r++) {
            x[j + r] = own[r] *= inverse[j + r];
            UNROLL for (int c = r + 1; c < SIDE; c++) own[c] -= own[r] * rows[r * stride + j + c];
        }
        for (ptrdiff_t column = j + SIDE; column < size; column += LANES) {
            vector rest = load(x + column);
            UNROLL for (int r = 0; r < SIDE; r++) rest -= own[r] * load(rows + r * stride + column);
            store(x + column, rest);
        }
    }
}

/* The products of a block's rows with x, right of the block. The nearest columns come last. */
INLINE void beyond_block(real *own, const real *rows, const real *x, ptrdiff_t first,
                         ptrdiff_t size, ptrdiff_t stride) {
    vector sums[SIDE] = {{0}};
    for (ptrdiff_t column = size - LANES; column >= first; column -= LANES)
        UNROLL for (int r = 0; r < SIDE; r++)
            sums[r] += load(rows + r * stride + column) * load(x + column);
    UNROLL for (int r = 0; r < SIDE; r++) own[r] = sum_lanes(sums[r]);
}

static void solve_upper(double *x, const double *u, const double *inverse, ptrdiff_t n,
                        ptrdiff_t stride) {
    for (ptrdiff_t size = whole_blocks(n), j = size - SIDE; j >= 0; j -= SIDE) {
        const real *rows = u + j * stride;
        real own[SIDE];
        beyond_block(own, rows, x, j + SIDE, size, stride);
        UNROLL for (int r = SIDE - 1; r >= 0; r--) {
            own[r] = x[j + r] - own[r];
            UNROLL for (int c = SIDE - 1; c > r; c--) own[r] -= own[c] * rows[r * stride + j + c];
            x[j + r] = own[r] *= inverse[j + r];
        }
    }
}

static void multiply_upper(double *x, const double *u, ptrdiff_t n, ptrdiff_t stride) {
    for (ptrdiff_t size = whole_blocks(n), j = 0; j < n; j += SIDE) {
        const real *rows = u + j * stride;
        real own[SIDE];
        beyond_block(own, rows, x, j + SIDE, size, stride);
        UNROLL for (int r = 0; r < SIDE; r++) {
            UNROLL for (int c = r; c < SIDE; c++) own[r] += x[j + c] * rows[r * stride + j + c];
            x[j + r] = own[r];
        }
    }
}

#endif
