/* One step of many Markov processes on one graph, side by side. */
#include "vector.h"

/* So many vectors at a time, since each term of the series waits for the last. */
#define RUN 8
#define EACH UNROLL for (int k = 0; k < RUN; k++)

INLINE vector larger(vector a, vector b) {
#ifdef X86
    return BY_TYPE(X86(max_pd), X86(max_ps))(a, b);
#else
    words is_first = (words)(a > b);
    return (vector)((is_first & (words)a) | (~is_first & (words)b));
#endif
}

INLINE real largest(const vector *run) {
    vector top = run[0];
    EACH top = larger(top, run[k]);
#ifdef __AVX512F__
    return BY_TYPE(_mm512_reduce_max_pd, _mm512_reduce_max_ps)(top);
#else
    real most = 0;
    UNROLL for (int i = 0; i < LANES; i++) most = top[i] > most ? top[i] : most;
    return most;
#endif
}

/* p = p exp(part * Q), by Horner's rule. Its last term but one is the mean of p on the way. */
INLINE void series(const leapnet_graph *graph, vector *p, vector *areas, real part, real length,
                   int order) {
    const ptrdiff_t n_live = graph->n_live, n_states = graph->n_states, *into = graph->into;
    const ptrdiff_t stride = graph->width / LANES, *source = graph->source;
    vector *hazard = graph->scratch, *exits = hazard + into[n_states] * RUN;
    vector *term = exits + n_live * RUN, *next = term + n_states * RUN, *spent, sum[RUN];
    for (ptrdiff_t s = 0; s < n_live; s++) EACH term[s * RUN + k] = p[s * stride + k];
    for (int j = order; j > 0; j--, spent = term, term = next, next = spent) {
        const vector share = splat(part / j);
        for (ptrdiff_t s = 0; s < (j > 1 + !!areas ? n_live : n_states); s++) {
            EACH sum[k] = s < n_live ? -exits[s * RUN + k] * term[s * RUN + k] : splat(0);
            for (ptrdiff_t m = into[s]; m < into[s + 1]; m++)
                EACH sum[k] += hazard[m * RUN + k] * term[source[m] * RUN + k];
            EACH sum[k] = p[s * stride + k] + share * sum[k];
            if (j > 1) EACH next[s * RUN + k] = sum[k];
            else EACH p[s * stride + k] = at_least(sum[k], 0);
            if (j == 2 && areas) EACH areas[s * stride + k] += part * length * sum[k];
        }
    }
}

static int markov_step(const leapnet_graph *graph, void *p, void *areas, const void *risks,
                       const void *rates, const double *shares, double length, void *norms,
                       ptrdiff_t n) {
    const ptrdiff_t n_live = graph->n_live, n_moves = graph->into[graph->n_states];
    vector *hazard = graph->scratch, *exits = hazard + n_moves * RUN;
    int is_stiff = 0;
    for (ptrdiff_t at = 0; at < n / LANES; at += RUN) {
        vector *norm = (vector *)norms + at, first[RUN], second[RUN];
        for (ptrdiff_t s = 0; s < n_live; s++) EACH exits[s * RUN + k] = splat(0);
        for (ptrdiff_t m = 0; m < n_moves; m++) {
            const ptrdiff_t own = graph->unit[m] * (graph->width / LANES) + at;
            const vector *risk = (const vector *)risks + own, *rate = (const vector *)rates + own;
            vector *out = exits + graph->source[m] * RUN, factor = splat(shares[m] * length);
            EACH first[k] = risk[k] * rate[k] * factor;
            EACH hazard[m * RUN + k] = first[k], out[k] += first[k];
        }
        /* No eigenvalue exceeds the sum of the two fastest exits (Brauer's ovals). */
        EACH first[k] = second[k] = exits[k];
        for (ptrdiff_t s = 1; s < n_live; s++)
            EACH second[k] = larger(second[k], first[k] + exits[s * RUN + k]),
                 first[k] = larger(first[k], exits[s * RUN + k]);
        EACH norm[k] = second[k];
        real x = largest(second);
        if (x > LEAPNET_STIFF) {
            for (ptrdiff_t m = 0; m < (n_moves + n_live) * RUN; m++)
                hazard[m] = (vector)((words)hazard[m] & (words)(norm[m % RUN] <= LEAPNET_STIFF));
            EACH second[k] = (vector)((words)norm[k] & (words)(norm[k] <= LEAPNET_STIFF));
            is_stiff = 1, x = largest(second);
        }
        /* A longer series would lose digits by cancellation. */
        int n_parts = 1 + (int)(x / 4), order = 2;
        x /= n_parts;
        for (real rest = x * x * x, bound = 6 * BY_TYPE(1e-10, 1e-5); rest > bound; rest *= x)
            bound *= ++order + 1;
        for (int part = 0; part < n_parts; part++)
            series(graph, (vector *)p + at, areas ? (vector *)areas + at : NULL, (real)1 / n_parts,
                   length, order);
    }
    return is_stiff;
}
