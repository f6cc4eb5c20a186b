cdef object checked_starts(starts, Py_ssize_t n_rows)
cdef object checked_indices(indices, Py_ssize_t size, Py_ssize_t limit)
cdef object cut_blocks(starts)
