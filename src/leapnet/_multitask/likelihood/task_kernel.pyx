"""Per-task passes of the multitask model: marginal likelihood and posteriors.

A task is a run of rows [inputs, target] with target = D (a + A z) + noise and z ~ N(0, I). The
design D is the inputs themselves, or a constant and tanh units of them, beside which a direct path
adds a line in the inputs. Tasks are cut into blocks by their sizes alone, and the blocks' sums are
added in order, so that no result depends on the number of threads.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.string cimport memcpy, memset

from leapnet._core.simd cimport primitives
from leapnet._multitask.likelihood.padded cimport add_product, invert_root, padded, set_product
from leapnet._multitask.likelihood.task_rows cimport checked_indices, checked_starts, cut_blocks

from leapnet._core.likelihood import checked

cdef enum:  # the head of a block's sums; the two gradients follow
    LOG_DET
    RESIDUAL
    LATENT
    SPREAD
    N_TOTALS

cdef enum:
    OCCASIONS_BETWEEN_SIGNALS = 32

cdef struct Pass:
    const double* rows
    const Py_ssize_t* starts
    const double* multiplicity
    const double* loadings  # (n_design, width): A, then a
    const double* loadings_t  # (width, design_width)
    const double* units  # (n_inputs, design_width), the direct path first; NULL if linear
    double precision
    Py_ssize_t n_inputs, n_design, n_latent, width, design_width
    Py_ssize_t longest  # the most rows of any task
    # The occasions' posterior, or NULL.
    const Py_ssize_t* occasion
    const Py_ssize_t* cell  # a cell is the rows of one task on one occasion
    const Py_ssize_t* cell_starts
    const Py_ssize_t* cell_occasion
    const double* row_scale
    const double* occasion_mean
    const double* occasion_cov
    Py_ssize_t n_occasions
    # Outputs per task and per row, or NULL for the gradient.
    double* latent_mean
    double* latent_cov
    double* residual
    double* explained

cdef struct Scratch:
    double* design  # the next six have a line per row of the task
    double* slope
    double* mapped
    double* pull
    double* coupled
    double* residual
    double* gram  # these four are (width, width)
    double* root
    double* cov
    double* spare
    double* z


cdef void activate(const Pass* p, const double* rows, Py_ssize_t n, Scratch* s) noexcept nogil:
    """Fill the design and its slopes, and put the direct path in `residual`.

    Rows carry the root of their weight, as their constant.
    """
    cdef Py_ssize_t r, at, stride = p.n_inputs + 1, width = p.design_width
    cdef double factor
    set_product(s.design, rows, stride, 1, p.units, n, p.n_inputs, width, 1.0)
    for r in range(n):
        s.residual[r] = s.design[r * width]
        factor = 1.0 / rows[r * stride]
        for at in range(r * width, (r + 1) * width):
            s.design[at] *= factor
    primitives(sizeof(double)).tanh(s.design, n * width)
    for r in range(n):
        factor = rows[r * stride]
        for at in range(r * width, (r + 1) * width):
            s.slope[at] = 1.0 - s.design[at] * s.design[at]
            s.design[at] *= factor
        s.design[r * width] = factor


cdef double couple(const Pass* p, Py_ssize_t task, Scratch* s) noexcept nogil:
    """Let the uncertainty of the occasion effects into one task's posterior.

    Widens `cov`, sets `pull` to the covariance of the rows' occasion effects with z, and returns
    the sum of those effects' variances.
    """
    cdef Py_ssize_t first = p.starts[task], n = p.starts[task + 1] - first
    cdef Py_ssize_t head = p.cell_starts[task], n_cells = p.cell_starts[task + 1] - head
    cdef Py_ssize_t r, c, k, width = p.width, K = p.n_latent
    cdef const double* line
    cdef double scale, variance = 0.0
    memset(s.pull, 0, n_cells * width * sizeof(double))
    for r in range(n):
        c, scale = p.cell[first + r] - head, p.row_scale[first + r]
        variance += scale * scale * p.occasion_cov[p.occasion[first + r] * (p.n_occasions + 1)]
        for k in range(width):
            s.pull[c * width + k] += scale * s.mapped[r * width + k]
    for c in range(n_cells):
        line = p.occasion_cov + p.cell_occasion[head + c] * p.n_occasions
        for k in range(n_cells):  # `residual` is free until the task's mean is known
            s.residual[k] = line[p.cell_occasion[head + k]]
        set_product(s.coupled + c * width, s.residual, 0, 1, s.pull, 1, n_cells, width, 1.0)
    for r in range(n):
        set_product(
            s.pull + r * width, s.coupled + (p.cell[first + r] - head) * width, 0, 1, s.cov, 1, K,
            width, -p.precision * p.row_scale[first + r],
        )
    set_product(s.gram, s.mapped, 1, width, s.pull, K, n, width, -p.precision)
    memcpy(s.spare, s.cov, width * width * sizeof(double))
    add_product(s.cov, s.spare, width, 1, s.gram, K, K, width, 1.0)
    return variance


cdef void run_task(const Pass* p, Py_ssize_t task, Scratch* s, double* sums) noexcept nogil:
    cdef Py_ssize_t first = p.starts[task], n = p.starts[task + 1] - first
    cdef Py_ssize_t K = p.n_latent, width = p.width, stride = p.n_inputs + 1, r, j, k
    cdef const double* rows = p.rows + first * stride
    cdef const double* design = rows
    cdef Py_ssize_t design_stride = stride
    cdef double count = p.multiplicity[task], value, squares = 0.0, spread = 0.0

    if p.units != NULL:
        activate(p, rows, n, s)
        design, design_stride = s.design, p.design_width

    # `mapped` is [U, the target less its prior mean], where U = D A.
    set_product(s.mapped, design, design_stride, 1, p.loadings, n, p.n_design, width, 1.0)
    for r in range(n):
        value = rows[r * stride + p.n_inputs] - s.mapped[r * width + K]
        if p.units != NULL:
            value -= s.residual[r]
        if p.occasion != NULL:
            value -= p.row_scale[first + r] * p.occasion_mean[p.occasion[first + r]]
        s.mapped[r * width + K] = value

    set_product(s.gram, s.mapped, 1, width, s.mapped, K, n, width, p.precision)
    sums[LOG_DET] += count * invert_root(s.gram, s.root, K, width)
    for j in range(K):
        value = 0.0
        for k in range(j + 1):
            value += s.root[k * width + j] * s.gram[k * width + K]
            s.spare[j * width + k] = s.root[k * width + j]
        for k in range(j + 1, width):
            s.spare[j * width + k] = 0.0
        s.z[j] = value
    for j in range(K):
        value = 0.0
        for k in range(j, K):
            value += s.root[j * width + k] * s.z[k]
        s.z[j] = value
        sums[LATENT] += count * value * value
    set_product(s.cov, s.root, width, 1, s.spare, K, K, width, 1.0)

    if p.explained != NULL:
        set_product(s.pull, s.mapped, width, 1, s.root, n, K, width, p.precision)
        for r in range(n):
            memcpy(p.explained + (first + r) * K, s.pull + r * width, K * sizeof(double))

    # `pull` becomes the expectation of -residual [z, 1]: the gradient in [U, D a] times the noise.
    if p.occasion != NULL:
        spread = couple(p, task, s)
        for r in range(n * width):
            spread += s.mapped[r] * s.pull[r]
    else:
        memset(s.pull, 0, n * width * sizeof(double))
    add_product(s.pull, s.mapped, width, 1, s.cov, n, K, width, 1.0)
    for r in range(n):
        value = s.mapped[r * width + K]
        for k in range(K):
            value -= s.mapped[r * width + k] * s.z[k]
            spread += s.mapped[r * width + k] * s.pull[r * width + k]
        for k in range(K):
            s.pull[r * width + k] -= value * s.z[k]
        s.pull[r * width + K] = -value
        s.residual[r] = value
        squares += value * value
    sums[RESIDUAL] += count * squares
    sums[SPREAD] += count * spread

    if p.latent_mean != NULL:
        memcpy(p.latent_mean + task * K, s.z, K * sizeof(double))
        memcpy(p.residual + first, s.residual, n * sizeof(double))
        for k in range(K):
            memcpy(p.latent_cov + (task * K + k) * K, s.cov + k * width, K * sizeof(double))
        return

    sums += N_TOTALS
    value = count * p.precision
    add_product(sums, design, 1, design_stride, s.pull, p.n_design, n, width, value)
    if p.units != NULL:
        sums += p.n_design * width
        set_product(s.design, s.pull, width, 1, p.loadings_t, n, K + 1, p.design_width, 1.0)
        for r in range(n * p.design_width):
            s.design[r] *= s.slope[r]
        for r in range(n):
            s.design[r * p.design_width] = -s.residual[r]
        add_product(sums, rows, 1, stride, s.design, p.n_inputs, n, p.design_width, value)


cdef void run_block(
    const Pass* p, const Py_ssize_t* ends, double* memory, double* sums
) noexcept nogil:
    cdef Py_ssize_t task, n = p.longest, square = p.width * p.width
    cdef Scratch s
    s.design = memory
    s.slope = s.design + n * p.design_width
    s.mapped = s.slope + n * p.design_width
    s.pull = s.mapped + n * p.width
    s.coupled = s.pull + n * p.width
    s.residual = s.coupled + n * p.width
    s.gram = s.residual + n
    s.root = s.gram + square
    s.cov = s.root + square
    s.spare = s.cov + square
    s.z = s.spare + square
    for task in range(ends[0], ends[1]):
        run_task(p, task, &s, sums)


cdef object pad_columns(matrix):
    out = np.zeros((matrix.shape[0], padded(matrix.shape[1])))
    out[:, :matrix.shape[1]] = matrix
    return out


cdef double* address(array) except? NULL:
    cdef const double[::1] flat = array.reshape(-1)
    return <double*>&flat[0] if flat.shape[0] else NULL


cdef class TaskKernel:
    """The tasks' rows, ready for repeated passes.

    Parameters
    ----------
    rows : array of shape (rows, inputs + 1)
        Inputs, then the target. For tanh units the first input is the root of the row's weight.
    starts : array of shape (tasks + 1,)
        Task i owns ``rows[starts[i]:starts[i + 1]]``.
    multiplicity : array of shape (tasks,)
        How many times each task counts in the sums.
    occasion, row_scale : arrays of shape (rows,), optional
        Each row's occasion, below ``n_occasions``, and the factor on that occasion's effect.
    """

    cdef const double[:, ::1] rows
    cdef const Py_ssize_t[::1] starts, blocks
    cdef const Py_ssize_t[::1] occasion, cell, cell_starts, cell_occasion, cell_task
    cdef const Py_ssize_t[::1] by_occasion, occasion_starts
    cdef const double[::1] multiplicity, row_scale
    cdef Py_ssize_t n_occasions, longest

    def __cinit__(self, rows, starts, multiplicity, occasion=None, row_scale=None, n_occasions=0):
        self.rows = np.ascontiguousarray(rows, dtype=np.float64)
        if self.rows.shape[0] < 1 or self.rows.shape[1] < 2:
            raise ValueError("rows needs at least one row, one input and the target.")
        starts = checked_starts(starts, self.rows.shape[0])
        self.starts, self.longest = starts, np.diff(starts).max()
        self.blocks = cut_blocks(starts)
        self.multiplicity = checked(multiplicity, (starts.size - 1,), "multiplicity")
        if occasion is not None:
            occasion = checked_indices(occasion, self.rows.shape[0], n_occasions)
            task = np.repeat(np.arange(starts.size - 1), np.diff(starts))
            cells, self.cell = np.unique(task * n_occasions + occasion, return_inverse=True)
            cell_task, cell_occasion = np.divmod(cells, n_occasions)
            order = np.argsort(cell_occasion, kind="stable")
            self.occasion, self.cell_task, self.cell_occasion = occasion, cell_task, cell_occasion
            self.cell_starts = np.searchsorted(cell_task, np.arange(starts.size))
            self.by_occasion = order
            self.occasion_starts = np.searchsorted(cell_occasion[order], np.arange(n_occasions + 1))
            self.row_scale = checked(row_scale, (self.rows.shape[0],), "row_scale")
            self.n_occasions = n_occasions

    def gradient(self, loadings, noise, units=None, occasions=None, int n_threads=1):
        """Return the totals and the gradients of minus the log marginal likelihood.

        ``loadings`` is [A, a]; ``noise`` is a variance; ``units`` (inputs, 1 + H) is the direct
        path and H tanh units; ``occasions`` is the posterior mean and covariance of the occasion
        effects. The totals are the sums over tasks of log|M|, e'e, z'z, and what uncertainty adds
        to the expected e'e. The gradients are in ``loadings`` and ``units``.
        """
        cdef Pass p
        memset(&p, 0, sizeof(Pass))
        sums = self._run(&p, loadings, noise, units, occasions, n_threads)
        split = N_TOTALS + p.n_design * p.width
        by_loadings = sums[N_TOTALS:split].reshape(p.n_design, p.width)[:, :p.n_latent + 1]
        if units is None:
            return sums[:N_TOTALS], by_loadings, None
        by_units = sums[split:].reshape(p.n_inputs, p.design_width)[:, :p.n_design]
        return sums[:N_TOTALS], by_loadings, by_units

    def posterior(self, loadings, noise, units=None, occasions=None, int n_threads=1):
        """Return the mean and covariance of z by task, and the residuals and B by row.

        Given the occasion effects, a task's targets have the precision I / noise - B B'.
        """
        cdef Pass p
        memset(&p, 0, sizeof(Pass))
        n_tasks, n_latent = self.starts.shape[0] - 1, np.shape(loadings)[1] - 1
        mean, cov = np.empty((n_tasks, n_latent)), np.empty((n_tasks, n_latent, n_latent))
        residual, explained = np.empty(self.rows.shape[0]), np.empty((self.rows.shape[0], n_latent))
        p.latent_mean, p.latent_cov = address(mean), address(cov)
        p.residual, p.explained = address(residual), address(explained)
        self._run(&p, loadings, noise, units, occasions, n_threads)
        return mean, cov, residual, explained

    def occasion_products(self, explained, int n_threads=1):
        """Return the sum over tasks of P'B B'P, where P maps occasions to the task's rows."""
        if self.n_occasions == 0:
            raise ValueError("These rows have no occasions.")
        explained = checked(explained, (self.rows.shape[0], np.shape(explained)[1]), "explained")
        cdef const double[:, ::1] B = np.column_stack(
            [np.bincount(self.cell, column * self.row_scale) for column in explained.T]
        )
        half = np.zeros((self.n_occasions, self.n_occasions))
        cdef double[:, ::1] out = half
        cdef Py_ssize_t t, at, c, other, k, stop, first = 0
        cdef int team = max(n_threads, 1)
        cdef double dot
        while first < self.n_occasions:
            stop = min(first + OCCASIONS_BETWEEN_SIGNALS * team, self.n_occasions)
            # One thread fills an occasion's line, from each pair of cells once.
            for t in prange(first, stop, nogil=True, num_threads=team, schedule="dynamic"):
                for at in range(self.occasion_starts[t], self.occasion_starts[t + 1]):
                    c = self.by_occasion[at]
                    for other in range(self.cell_starts[self.cell_task[c]], c + 1):
                        dot = 0.0
                        for k in range(B.shape[1]):
                            dot = dot + B[c, k] * B[other, k]
                        out[t, self.cell_occasion[other]] += 0.5 * dot if other == c else dot
            PyErr_CheckSignals()
            first = stop
        return half + half.T

    cdef object _run(self, Pass* p, loadings, double noise, units, occasions, int n_threads):
        p.rows, p.starts = &self.rows[0, 0], &self.starts[0]
        p.multiplicity, p.longest = &self.multiplicity[0], self.longest
        p.precision = 1.0 / noise
        p.n_inputs = self.rows.shape[1] - 1
        p.n_design = p.n_inputs if units is None else max(np.shape(units)[1], 1)
        p.n_latent = max(np.shape(loadings)[1] - 1, 1)
        p.width = padded(p.n_latent + 1)
        loadings = checked(loadings, (p.n_design, p.n_latent + 1), "loadings")
        if units is not None:
            units = pad_columns(checked(units, (p.n_inputs, p.n_design), "units"))
            transposed, p.design_width = pad_columns(loadings.T), padded(p.n_design)
            p.units, p.loadings_t = address(units), address(transposed)
        loadings = pad_columns(loadings)
        p.loadings = address(loadings)
        if occasions is not None:
            if self.n_occasions == 0:
                raise ValueError("These rows have no occasions.")
            p.n_occasions = self.n_occasions
            mean = checked(occasions[0], (p.n_occasions,), "The occasions' mean")
            cov = checked(occasions[1], (p.n_occasions,) * 2, "The occasions' covariance")
            p.occasion_mean, p.occasion_cov = address(mean), address(cov)
            p.occasion, p.row_scale = &self.occasion[0], &self.row_scale[0]
            p.cell, p.cell_starts = &self.cell[0], &self.cell_starts[0]
            p.cell_occasion = &self.cell_occasion[0]

        cdef Py_ssize_t b, n_blocks = self.blocks.shape[0] - 1
        cdef Py_ssize_t n_sums = N_TOTALS + p.n_design * p.width + p.n_inputs * p.design_width
        sums = np.zeros((n_blocks, n_sums + 8))  # a cache line apart
        cdef double[:, ::1] parts = sums
        cdef int team = max(1, min(n_threads, n_blocks))
        size = p.longest * (2 * p.design_width + 3 * p.width + 1) + (4 * p.width + 1) * p.width
        cdef double[:, ::1] memory = np.zeros((team, size + 8))
        # With occasions a pass can take many seconds, so it looks out for Ctrl-C.
        cdef Py_ssize_t stop, first = 0, step = 2 * team if p.occasion else n_blocks
        while first < n_blocks:
            stop = min(first + step, n_blocks)
            for b in prange(first, stop, nogil=True, num_threads=team, schedule="dynamic"):
                run_block(p, &self.blocks[b], &memory[threadid(), 0], &parts[b, 0])
            PyErr_CheckSignals()
            first = stop
        return np.add.reduce(sums)[:n_sums]
