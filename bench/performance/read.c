/* The speed at which one core can read memory, for bandwidth.py. */
#include <stddef.h>

/* The widest vector that the CPU has. */
typedef double vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

#define UNROLL _Pragma("GCC unroll 4")

/* Results are written here so that the compiler keeps the loops. */
volatile vector sink;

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
