/* One step of many Markov processes on one graph, side by side. */
#include "vector.h"

/* So many vectors at a time, since each term of the series waits for the last. */
#define RUN 8
#define EACH UNROLL for (int k = 0; k < RUN; k++)

INLINE vector larger(vector a, vector b) {
    words is_first = (words)(a > b);
    return (vector)((is_first & (words)a) | (~is_first & (words)b));
}

static int markov_step(const leapnet_graph *graph, void *chances, void *areas, const void *risks,
                       const void *rates, const double *shares, double length, void *peaks,
                       ptrdiff_t n) {
    const ptrdiff_t n_live = graph->n_live, n_states = graph->n_states, *into = graph->into;
    const ptrdiff_t stride = graph->width / LANES, n_moves = into[n_states];
    vector *hazard = graph->scratch, *exits = hazard + n_moves * RUN;
    int is_stiff = 0;
    for (ptrdiff_t at = 0; at < n / LANES; at += RUN) {
        vector *p = (vector *)chances + at, *peak = (vector *)peaks + at, top = {0};
        vector *term = exits + n_live * RUN, *next = term + n_states * RUN, sum[RUN];
        for (ptrdiff_t s = 0; s < n_live; s++)
            EACH exits[s * RUN + k] = splat(0), term[s * RUN + k] = p[s * stride + k];
        for (ptrdiff_t m = 0; m < n_moves; m++) {
            const vector *risk = (const vector *)risks + graph->unit[m] * stride + at;
            const vector *rate = (const vector *)rates + graph->unit[m] * stride + at;
            vector *out = exits + graph->source[m] * RUN, factor = splat(shares[m] * length);
            EACH sum[k] = risk[k] * rate[k] * factor;
            EACH hazard[m * RUN + k] = sum[k], out[k] += sum[k];
        }
        EACH sum[k] = exits[k];
        for (ptrdiff_t s = 1; s < n_live; s++) EACH sum[k] = larger(sum[k], exits[s * RUN + k]);
        EACH peak[k] = sum[k], top = larger(top, sum[k]);
        real norm = 0;
        UNROLL for (int i = 0; i < LANES; i++) norm = top[i] > norm ? top[i] : norm;
        if (norm > LEAPNET_STIFF) {
            is_stiff = 1, norm = LEAPNET_STIFF;
            for (ptrdiff_t m = 0; m < (n_moves + n_live) * RUN; m++)
                hazard[m] = (vector)((words)hazard[m] & (words)(peak[m % RUN] <= norm));
        }
        /* No eigenvalue exceeds twice the fastest exit. */
        int order = 2;
        for (real rest = norm * norm * norm * 8, bound = 6e-8; rest > bound; rest *= 2 * norm)
            bound *= ++order + 1;
        /* Horner's rule. Its last term but one is the mean of p over the step. */
        for (int j = order; j > 0; j--) {
            const vector share = splat(1 / (real)j);
            for (ptrdiff_t s = 0; s < (j > 1 + !!areas ? n_live : n_states); s++) {
                if (s < n_live) EACH sum[k] = -exits[s * RUN + k] * term[s * RUN + k];
                else EACH sum[k] = splat(0);
                for (ptrdiff_t m = into[s]; m < into[s + 1]; m++)
                    EACH sum[k] += hazard[m * RUN + k] * term[graph->source[m] * RUN + k];
                EACH sum[k] = p[s * stride + k] + share * sum[k];
                if (j > 1) EACH next[s * RUN + k] = sum[k];
                else EACH p[s * stride + k] = at_least(sum[k], 0);
                if (j == 2 && areas) EACH ((vector *)areas)[s * stride + at + k] += (real)length * sum[k];
            }
            vector *spent = term;
            term = next, next = spent;
        }
    }
    return is_stiff;
}
