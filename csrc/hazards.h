/* Sums over risk sets, and the probability of an event within a window. */
#ifndef LEAPNET_HAZARDS_H
#define LEAPNET_HAZARDS_H

#include "elementary.h"

/* Vectors whose terms are added up in their own type, before the total goes into a double. */
enum { RUN_VECTORS = 8 };

/* Running sums within a vector, which begin again wherever `keep` is zero. `keep` becomes the share
 * of each that a sum from before the vector would have. They run upwards if `way` is 1. */
INLINE vector running_sums(vector x, vector *keep, int way) {
    UNROLL for (int k = 0; k < __builtin_ctz(LANES); k++) {
        x += *keep * shifted(x, way * (1 << k), 0);
        *keep *= shifted(*keep, way * (1 << k), 1);
    }
    return x;
}

static double risk_jumps(void *values, const void *cuts, const void *weights, double carry,
                         ptrdiff_t n) {
    const real *cut = cuts, *weight = weights;
    real *x = values;
    double total = 0;
    for (ptrdiff_t first = 0; first < n; first += RUN_VECTORS * LANES) {
        ptrdiff_t stop = n < first + RUN_VECTORS * LANES ? n : first + RUN_VECTORS * LANES;
        /* Apart, the exponents add up exactly, and the rest is small. */
        vector exponents = {0}, rest = {0}, k;
        for (ptrdiff_t i = first; i < stop; i += LANES) {
            vector keep = 1 - load(cut + i), own = running_sums(load(x + i), &keep, 1);
            store(x + i, own + keep * (real)carry);
            carry = own[LANES - 1] + (double)keep[LANES - 1] * carry;
        }
        for (ptrdiff_t i = first; i < stop; i += LANES) {
            vector w = load_some(weight + i, n - i);
            vector sums = at_least(load(x + i), BY_TYPE(1e-300, 1e-37f));
            store(x + i, w / sums);
            rest += w * (log_of_mantissa(sums, &k) + (sums - sums));
            exponents += w * k;
        }
        total += LN2 * sum_lanes(exponents) + sum_lanes(rest);
    }
    return total;
}

static double sums_backwards(void *values, const void *cuts, ptrdiff_t n) {
    const real *cut = cuts;
    real *x = values;
    double carry = 0;
    for (ptrdiff_t i = (n - 1) / LANES * LANES; i >= 0; i -= LANES) {
        vector keep = 1 - load(cut + i + 1), own = running_sums(load(x + i), &keep, -1);
        store(x + i, own + keep * (real)carry);
        carry = own[0] + (double)keep[0] * carry;
    }
    return cut[0] ? 0 : carry;
}

/* Below this m, 1 - exp(-m) loses more digits than the series for its ratio to m. */
#define FEW_EVENTS ((real)BY_TYPE(3e-3, 0.1))

INLINE vector failure_ratio(vector m) {
    return 1 - m * ((real)0.5 - m * ((real)1 / 6 - m * ((real)1 / 24 - m * ((real)1 / 120))));
}

static double bracket(void *risks, const void *hazards, const void *weights, ptrdiff_t n) {
    const real *hazard = hazards, *weight = weights;
    real *x = risks;
    vector sum = {0};
    for (ptrdiff_t i = 0; i < n; i += LANES) {
        ptrdiff_t count = n - i;
        words is_row = (words)(lane_numbers() < (word)count);
        vector risk = load_some(x + i, count), spent = load_some(hazard + i, count);
        vector w = weight ? load_some(weight + i, count) : splat(1);
        vector m = choose(is_row, weight ? risk * spent / w : risk * spent, splat(1));
        vector survival = vector_exp(-m);
        vector failure = choose((words)(m < FEW_EVENTS), m * failure_ratio(m), 1 - survival);
        risk *= -survival / failure;
        store_some(x + i, risk, count);
        sum += choose(is_row, risk * spent + w * vector_log(failure), splat(0));
    }
    return sum_lanes(sum);
}

static void live_through(void *totals, void *survivals, const void *hazards, const void *rates,
                         double length, ptrdiff_t n) {
    const vector *hazard = hazards, *rate = rates;
    vector *total = totals, *alive = survivals;
    for (ptrdiff_t i = 0; i * LANES < n; i++) {
        vector m = hazard[i] * (real)length, decay = vector_exp(-m);
        vector lived = choose((words)(m < FEW_EVENTS), (real)length * failure_ratio(m),
                              (1 - decay) / hazard[i]);
        total[i] += lived * rate[i] * alive[i];
        alive[i] *= decay;
    }
}

#endif
