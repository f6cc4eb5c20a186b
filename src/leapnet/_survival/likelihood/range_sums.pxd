# Sums of positive terms over ranges of intervals, in constant time and with no subtraction: a
# difference of prefix sums loses a small hazard that follows a large one.
#
# Row 0 of the (n_levels, n) table holds prefix sums. Row l > 0 cuts the intervals into blocks of
# 2^l and holds, for each interval, the sum from it to its block's middle (a disjoint sparse table).
# A range is then at most two cells. Without delayed entry every range is a prefix, and row 0 is all
# there is. The cell after the table is always zero, and stands in for an absent cell.

cdef extern from *:
    int __builtin_clzll(unsigned long long) noexcept nogil


cdef inline Py_ssize_t bit_length(Py_ssize_t value) noexcept nogil:
    return 64 - __builtin_clzll(value) if value else 0


cdef inline (Py_ssize_t, Py_ssize_t) range_cells(Py_ssize_t low, Py_ssize_t high, Py_ssize_t n,
                                                 Py_ssize_t n_levels) noexcept nogil:
    """Return the cells that add up to the sum over low..high inclusive."""
    cdef Py_ssize_t zero = n_levels * n, level
    if low > high:
        return zero, zero
    if low == 0:
        return high, zero
    if low == high:
        return n + low, zero
    level = bit_length(low ^ high)
    return level * n + low, level * n + high


cdef inline void fill_range_table(double* table, const double* terms, Py_ssize_t n,
                                  Py_ssize_t n_levels) noexcept nogil:
    cdef Py_ssize_t i, level, half, middle
    cdef double* row
    cdef double running = 0
    for i in range(n):
        running += terms[i]
        table[i] = running
    for level in range(1, n_levels):
        row, half = table + level * n, <Py_ssize_t>1 << (level - 1)
        middle = half
        while middle - half < n:
            running = 0
            for i in range(middle, min(middle + half, n)):
                running = row[i] = running + terms[i]
            running = 0
            for i in range(min(middle, n) - 1, middle - half - 1, -1):
                running = row[i] = running + terms[i]
            middle += 2 * half
    table[n_levels * n] = 0


cdef inline void spread_range_table(double* table, Py_ssize_t n,
                                    Py_ssize_t n_levels) noexcept nogil:
    """The transpose: from mass put on cells to, in row 0, the mass on ranges over each interval."""
    cdef Py_ssize_t i, level, half, middle
    cdef double* row
    cdef double running = 0
    for i in range(n - 1, -1, -1):
        running = table[i] = running + table[i]
    for level in range(1, n_levels):
        row, half = table + level * n, <Py_ssize_t>1 << (level - 1)
        middle = half
        while middle - half < n:
            running = 0
            for i in range(min(middle + half, n) - 1, middle - 1, -1):
                running += row[i]
                table[i] += running
            running = 0
            for i in range(middle - half, min(middle, n)):
                running += row[i]
                table[i] += running
            middle += 2 * half
