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
    cdef Py_ssize_t i, level, half
    cdef double* row
    cdef double running = 0
    for i in range(n):
        running += terms[i]
        table[i] = running
    for level in range(1, n_levels):
        row, half = table + level * n, <Py_ssize_t>1 << (level - 1)
        for i in range(n):
            if i & half:
                row[i] = terms[i] + (row[i - 1] if i & (half - 1) else 0)
        for i in range(n - 1, -1, -1):
            if not i & half:
                row[i] = terms[i] + (row[i + 1] if (i + 1) & (half - 1) and i + 1 < n else 0)
    table[n_levels * n] = 0


cdef inline void spread_range_table(double* table, Py_ssize_t n,
                                    Py_ssize_t n_levels) noexcept nogil:
    """The transpose: from mass put on cells to, in row 0, the mass on ranges over each interval."""
    cdef Py_ssize_t i, level, half
    cdef double* row
    for i in range(n - 2, -1, -1):
        table[i] += table[i + 1]
    for level in range(1, n_levels):
        row, half = table + level * n, <Py_ssize_t>1 << (level - 1)
        for i in range(n - 2, -1, -1):
            if i & half and (i + 1) & (half - 1):
                row[i] += row[i + 1]
        for i in range(n):
            if not i & half and i & (half - 1):
                row[i] += row[i - 1]
            table[i] += row[i]
