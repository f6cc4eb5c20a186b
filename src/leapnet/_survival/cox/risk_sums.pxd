# Sums over the risk sets that a `RiskSets` lays out, and the transpose of that linear map.

from cython cimport floating
from libc.string cimport memset


cdef struct Steps:
    Py_ssize_t n_steps, n_sums, n_times, n_terms, n_places
    const Py_ssize_t* place  # NULL if the steps are the rows in order
    const double* sign
    const Py_ssize_t* restarts
    const Py_ssize_t* before
    const Py_ssize_t* after
    const Py_ssize_t* first_term
    const double* share
    const double* weight


cdef inline void sum_risk_sets(const Steps* steps, const floating* values, double* slots,
                               double* sums) noexcept nogil:
    """Write each term's sum of the values at its places."""
    cdef Py_ssize_t run, i, k, stop
    cdef double total, error, value, rounded, a, b, c
    slots[0] = 0
    for run in range(steps.n_sums):
        i, stop, total, error = steps.restarts[run], steps.restarts[run + 1], 0, 0
        if steps.place != NULL:
            # Rows are taken out again, so the sum carries its rounding error (Knuth's two-sum).
            for i in range(i, stop):
                value = steps.sign[i] * values[steps.place[i]]
                rounded = total + value
                a = rounded - total
                error += (total - (rounded - a)) + (value - a)
                total = rounded
                slots[i + 1] = total + error
            continue
        while i + 4 <= stop:  # Only one of four additions waits for the last.
            a = values[i]
            b = a + values[i + 1]
            c = b + values[i + 2]
            slots[i + 1], slots[i + 2], slots[i + 3] = total + a, total + b, total + c
            total += c + values[i + 3]
            slots[i + 4] = total
            i += 4
        for i in range(i, stop):
            total += values[i]
            slots[i + 1] = total
    for i in range(steps.n_times):
        a = slots[steps.after[i]]
        b = slots[steps.before[i]] - a
        for k in range(steps.first_term[i], steps.first_term[i + 1]):
            sums[k] = a + steps.share[k] * b


cdef inline double* spread_risk_sets(const Steps* steps, const double* amounts, double* slots,
                                     double* places) noexcept nogil:
    """Return for each place the terms' amounts, times its share in their sums."""
    cdef Py_ssize_t run, i, k, first
    cdef double total, lacking, a, b, c
    cdef double* mass = slots + 1
    memset(slots, 0, (max(steps.n_steps, steps.n_places) + 1) * sizeof(double))
    for i in range(steps.n_times):
        total = lacking = 0
        for k in range(steps.first_term[i], steps.first_term[i + 1]):
            total += amounts[k]
            lacking += steps.share[k] * amounts[k]
        slots[steps.after[i]] += total - lacking
        slots[steps.before[i]] += lacking
    for run in range(steps.n_sums):
        first, i, total = steps.restarts[run], steps.restarts[run + 1], 0
        while i - 4 >= first:
            i -= 4
            a = mass[i + 3]
            b = a + mass[i + 2]
            c = b + mass[i + 1]
            mass[i + 3], mass[i + 2], mass[i + 1] = total + a, total + b, total + c
            total += c + mass[i]
            mass[i] = total
        for i in range(i - 1, first - 1, -1):
            total += mass[i]
            mass[i] = total
    if steps.place == NULL:
        return mass
    memset(places, 0, steps.n_places * sizeof(double))
    for i in range(steps.n_steps):
        places[steps.place[i]] += steps.sign[i] * mass[i]
    return places


cdef inline void average_ties(floating* values, const Py_ssize_t* ties, Py_ssize_t first,
                              Py_ssize_t stop) noexcept nogil:
    """Give the rows of some ties their mean value. This map is its own transpose."""
    cdef Py_ssize_t tie, i, start, count
    cdef double even, odd
    cdef floating mean
    for tie in range(first, stop):
        start, count = ties[2 * tie], ties[2 * tie + 1] - ties[2 * tie]
        even, odd = values[start + count - 1] if count & 1 else 0, 0
        for i in range(count // 2):
            even += values[start + 2 * i]
            odd += values[start + 2 * i + 1]
        mean = <floating>((even + odd) / count)
        for i in range(start, start + count):
            values[i] = mean
