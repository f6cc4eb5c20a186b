/* One core's limits, for bench/kernels.py, which sets VECTOR_BYTES, REAL and the SIMD flags. */
#include <stddef.h>

typedef REAL vector __attribute__((vector_size(VECTOR_BYTES)));

/* Enough independent sums to fill the pipelines, and few enough for 16 registers. */
#define N_SUMS 12
#define LANES (VECTOR_BYTES / sizeof(REAL))
#define UNROLL _Pragma("GCC unroll 16")

/* Results are written here so that the compiler keeps the loops. */
volatile vector sink;

/* Returns the number of floating-point operations done. */
double multiply_add(size_t n_rounds, double factor, double term) {
    vector sums[N_SUMS], a = (vector){0} + (REAL)factor, b = (vector){0} + (REAL)term;
    UNROLL for (int k = 0; k < N_SUMS; k++) sums[k] = b * (REAL)(k + 1);
    for (size_t i = 0; i < n_rounds; i++) {
        UNROLL for (int k = 0; k < N_SUMS; k++) sums[k] = sums[k] * a + b;
    }
    UNROLL for (int k = 0; k < N_SUMS; k++) sink = sums[k];
    return 2.0 * n_rounds * N_SUMS * LANES;
}

/* Reads an aligned buffer as several streams side by side, and returns the bytes read. */
double read_streams(const vector *data, size_t n_bytes, size_t n_streams) {
    size_t length = n_bytes / sizeof(vector) / n_streams / 4 * 4;
    vector sums[4] = {{0}};
    for (size_t i = 0; i < length; i += 4) {
        for (size_t stream = 0; stream < n_streams; stream++) {
            UNROLL for (int k = 0; k < 4; k++) sums[k] += data[stream * length + i + k];
        }
    }
    UNROLL for (int k = 0; k < 4; k++) sink = sums[k];
    return (double)length * n_streams * sizeof(vector);
}
