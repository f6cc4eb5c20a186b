# A density of one variable that is constant on equal cells, for proposing from.

from libc.math cimport INFINITY, exp

from leapnet._mcmc.random cimport bitgen_t, uniform

cdef enum:
    CELLS = 128
    DEPTH = 14  # The cells cover all that lies within this of the largest log density.


cdef struct Histogram:
    double low, width  # of the first cell
    double[CELLS] log_mass  # up to a constant
    double[CELLS + 1] below  # the probability below each edge


cdef inline double middle(const Histogram* h, Py_ssize_t cell) noexcept nogil:
    return h.low + (cell + 0.5) * h.width


cdef inline double largest_log_mass(const Histogram* h) noexcept nogil:
    cdef Py_ssize_t cell
    cdef double largest = -INFINITY
    for cell in range(CELLS):
        if h.log_mass[cell] > largest:
            largest = h.log_mass[cell]
    return largest


cdef inline bint zoom_in(Histogram* h) noexcept nogil:
    """Narrow the cells to where the mass is, if that gains much. They then need filling again."""
    cdef Py_ssize_t first = 0, last = CELLS - 1
    cdef double least = largest_log_mass(h) - DEPTH
    while first < last - 2 and not h.log_mass[first + 1] > least:
        first += 1
    while last > first + 2 and not h.log_mass[last - 1] > least:
        last -= 1
    if 4 * (last - first) > 3 * CELLS or h.width < 1e-6:
        return False
    h.low, h.width = middle(h, first), h.width * (last - first) / CELLS
    return True


cdef inline void set_masses(Histogram* h) noexcept nogil:
    """Normalise `log_mass`. Every cell gets some mass, even where the density overflowed."""
    cdef Py_ssize_t cell
    cdef double relative, largest = largest_log_mass(h)
    h.below[0] = 0
    for cell in range(CELLS):
        relative = h.log_mass[cell] - largest
        h.log_mass[cell] = relative if relative > -DEPTH else -DEPTH
        h.below[cell + 1] = h.below[cell] + exp(h.log_mass[cell])
    for cell in range(1, CELLS + 1):
        h.below[cell] /= h.below[CELLS]


cdef inline double log_mass_at(const Histogram* h, double value) noexcept nogil:
    cdef double place = (value - h.low) / h.width
    return h.log_mass[<Py_ssize_t>place] if 0 <= place < CELLS else -INFINITY


cdef inline double draw_across(const Histogram* h, double present, bitgen_t* rng) noexcept nogil:
    """Draw a value that leans to the other side of the median from one within the cells.

    The two quantiles u and v have the density 1 - (2u - 1)(2v - 1), which is symmetric, so the move
    is reversible. Their correlation is -1/3, and their distances from the median are independent.
    """
    cdef double place = (present - h.low) / h.width
    cdef Py_ssize_t cell = <Py_ssize_t>place, step = CELLS // 2
    cdef double u = h.below[cell] + (place - cell) * (h.below[cell + 1] - h.below[cell])
    cdef double v = uniform(rng)
    if uniform(rng) < (2 * u - 1) * (2 * v - 1):
        v = 1 - v
    cell = 0
    while step:
        cell += step * (h.below[cell + step] <= v)
        step //= 2
    return h.low + h.width * (cell + (v - h.below[cell]) / (h.below[cell + 1] - h.below[cell]))
