"""The probabilities of states under all draws: a product of matrix exponentials over steps."""

import numpy as np

from cython cimport floating
from libc.math cimport frexp, ldexp
from libc.string cimport memset

from leapnet._core.simd cimport MARKOV_RUN, STIFF, Buffer, Graph, Primitives, primitives
from leapnet._survival.predicting.over_draws cimport Reduction

cdef enum:
    CHUNK = 512  # draws that go through several steps while they are in the first cache
    HALVINGS = 16  # of a stiff step's norm, below one


def aligned(values, dtype):
    """Return a copy whose last axis, the draws, is padded as the product needs it."""
    *shape, n = values.shape
    shape.append(-(-n // MARKOV_RUN) * MARKOV_RUN)
    padded = Buffer(np.dtype(dtype).itemsize * np.prod(shape)).bytes.view(dtype).reshape(shape)
    padded[..., :n] = values
    return padded


def occupancy(moves, steps, floating[:, :, :, ::1] risks, floating[:, :, ::1] rates,
              const double[::1] given, Py_ssize_t start, Py_ssize_t n, bint is_area,
              Reduction reduction not None):
    """Return the (rows, reports, states, statistics) chances of each state, or the times in it.

    `risks` (cells, rows, units, draws) and `rates` (intervals, units, draws) are `aligned`, and
    hold `n` draws. occupancy.py describes `moves` and `steps`.
    """
    cdef const Py_ssize_t[::1] unit = moves.unit, source = moves.source, into = moves.into
    cdef const Py_ssize_t[::1] place = moves.place, held = moves.held, stops = steps.stops
    cdef const Py_ssize_t[::1] interval = steps.interval, cell = steps.cell
    cdef const unsigned char[::1] releases = steps.releases.view(np.uint8)
    cdef const double[::1] cuts = steps.cuts
    cdef const double[:, ::1] shares = steps.shares
    cdef Py_ssize_t n_rows = risks.shape[1], width = risks.shape[3], size = into.shape[0] - 1
    chances = aligned(np.zeros((1 + is_area, n_rows, size, n), np.int8), np.asarray(risks).dtype)
    chances[0, :, place[start], :n] = 1
    cdef floating[:, :, :, ::1] totals = chances
    cdef floating[::1] norms = aligned(np.zeros(CHUNK), chances.dtype)
    cdef double[::1] work = np.empty(3 * n)
    cdef double[:, :, ::1] matrices = np.empty((3, size, size))
    result = np.empty((n_rows, stops.shape[0] - 1, place.shape[0], reduction.width(n)))
    cdef double[:, :, :, ::1] out = result
    cdef Buffer scratch = Buffer(4 * MARKOV_RUN * (unit.shape[0] + 3 * size))
    cdef Graph graph = Graph(size, moves.n_live, width, &into[0], &source[0], &unit[0],
                             scratch.data)
    cdef const Primitives* simd = primitives(sizeof(floating))
    cdef Py_ssize_t report, chunk, at, count, row, k, s, d
    cdef double length
    cdef floating share
    cdef floating* p
    cdef floating* area
    cdef floating* waiting
    with nogil:
        for report in range(out.shape[1]):
            for chunk in range((width + CHUNK - 1) // CHUNK * n_rows):
                at, row = chunk // n_rows * CHUNK, chunk % n_rows
                count, p = min(CHUNK, width - at), &totals[0, row, 0, at]
                area = &totals[1, row, 0, at] if is_area else NULL
                for k in range(stops[report], stops[report + 1]):
                    length = cuts[k + 1] - max(cuts[k], given[row])
                    if length > 0 and simd.markov_step(
                        &graph, p, area, &risks[cell[k], row, 0, at], &rates[interval[k], 0, at],
                        &shares[k, 0], length, &norms[0], count
                    ):
                        for d in range(count):
                            if norms[d] > STIFF:
                                by_squaring(&graph, p + d, area + d if is_area else area,
                                            &risks[cell[k], row, 0, at + d],
                                            &rates[interval[k], 0, at + d], &shares[k, 0], length,
                                            norms[d], matrices)
                    for s in range(place.shape[0] * releases[k]):
                        if held[s] != place[s]:
                            waiting = p + held[s] * width
                            simd.add_scaled(p + place[s] * width, p + place[s] * width, 1, waiting,
                                            count)
                            memset(waiting, 0, count * sizeof(floating))
            for row in range(n_rows):
                for s in range(place.shape[0]):
                    p = &totals[is_area, row, place[s], 0]
                    waiting, share = &totals[is_area, row, held[s], 0], held[s] != place[s]
                    for d in range(n):
                        work[d] = p[d] + share * waiting[d]
                    reduction.take(primitives(sizeof(double)), &work[0], n,
                                   &out[row, report, s, 0], &work[n])
    return result


cdef void by_squaring(const Graph* graph, floating* p, floating* area, floating* risk,
                      floating* rate, const double* shares, double length, double norm,
                      double[:, :, ::1] matrices) noexcept nogil:
    """Take one draw's stiff step, which the series has left standing still."""
    cdef Py_ssize_t size = graph.n_states, width = graph.width, i, j, m
    cdef double* step = &matrices[0, 0, 0]
    cdef double* square = &matrices[1, 0, 0]
    cdef double* mean = &matrices[2, 0, 0]  # of p over the step
    cdef double* later = mean + size
    cdef double hazard, total
    cdef int exponent
    frexp(norm, &exponent)
    for i in range(size * size):
        step[i] = i % (size + 1) == 0
    for j in range(size):
        for m in range(graph.into[j], graph.into[j + 1]):
            hazard = shares[m] * length * risk[graph.unit[m] * width] * rate[graph.unit[m] * width]
            hazard = ldexp(hazard, -exponent - HALVINGS)
            step[graph.source[m] * size + j] += hazard
            step[graph.source[m] * (size + 1)] -= hazard
    for i in range(size):  # I + Q + Q^2 / 2 is the mean of I and (I + Q)^2.
        times(square + i * size, step + i * size, step, size)
        square[i * (size + 1)] += 1
        mean[i] = p[i * width]
    for m in range(exponent + HALVINGS + 1):
        for i in range(size):  # Rounding would compound, unless the rows add up to one.
            total = 0
            for j in range(size):
                total += square[i * size + j]
            for j in range(size):
                step[i * size + j] = square[i * size + j] / total
        times(later, mean, step, size)
        for i in range(size):
            mean[i] = (mean[i] + later[i]) / 2 if m < exponent + HALVINGS else mean[i]
            times(square + i * size, step + i * size, step, size)
    for i in range(size):
        square[i] = p[i * width]
    times(later, square, step, size)
    for i in range(size):
        if area != NULL:  # The trapezium rule, less the p that the series has added.
            total = mean[i] + ldexp(later[i] - square[i], -exponent - HALVINGS - 1)
            area[i * width] += length * (total - square[i])
        p[i * width] = later[i]


cdef inline void times(double* out, const double* row, const double* matrix,
                       Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(size):
        out[j] = 0
    for i in range(size):
        for j in range(size if row[i] else 0):
            out[j] += row[i] * matrix[i * size + j]
