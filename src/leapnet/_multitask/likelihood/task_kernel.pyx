"""Per-task passes of the multitask model: marginal likelihood and posteriors.

A task is a run of rows [inputs, target] with target = D (a + A z) + noise and z ~ N(0, I). The
design D is the inputs themselves, or a constant and tanh units of them, beside which a direct path
adds a line in the inputs. Tasks are cut into blocks by their sizes alone, and the blocks' sums are
added in order, so that no result depends on the number of threads.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from leapnet._core.simd cimport primitives
from leapnet._multitask.likelihood.padded cimport add_product, invert_root, padded, set_product
from leapnet._multitask.likelihood.task_rows cimport (
    checked_indices,
    checked_starts,
    cut_blocks,
    longest,
)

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
    bint gradient
    # The occasions' posterior, or NULL.
    const Py_ssize_t* occasion
    const Py_ssize_t* cell  # a cell is the rows of one task on one occasion
    const Py_ssize_t* cell_starts
    const Py_ssize_t* cell_occasion
    const double* row_scale
    const double* occasion_mean
    const double* occasion_cov
    Py_ssize_t n_occasions
    # Outputs per task and per row, or NULL.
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
    if not p.gradient:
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


cdef int run_block(const Pass* p, Py_ssize_t first, Py_ssize_t stop, double* sums) noexcept nogil:
    """Return 1 if memory ran out."""
    cdef Py_ssize_t task, n = longest(p.starts, first, stop), square = p.width * p.width
    cdef Py_ssize_t size = n * (2 * p.design_width + 3 * p.width + 1) + 4 * square + p.width
    cdef Scratch s
    s.design = <double*>calloc(size, sizeof(double))
    if s.design == NULL:
        return 1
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
    for task in range(first, stop):
        run_task(p, task, &s, sums)
    free(s.design)
    return 0


cdef object checked_floats(values, tuple shape, str name):
    values = np.ascontiguousarray(values, dtype=np.float64)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}.")
    return values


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
    cdef Py_ssize_t n_occasions

    def __cinit__(self, rows, starts, multiplicity, occasion=None, row_scale=None, n_occasions=0):
        self.rows = np.ascontiguousarray(rows, dtype=np.float64)
        if self.rows.shape[0] < 1 or self.rows.shape[1] < 2:
            raise ValueError("rows needs at least one row, one input and the target.")
        starts = checked_starts(starts, self.rows.shape[0])
        self.starts = starts
        self.blocks = cut_blocks(starts)
        self.multiplicity = checked_floats(multiplicity, (starts.size - 1,), "multiplicity")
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
            self.row_scale = checked_floats(row_scale, (self.rows.shape[0],), "row_scale")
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
        p.gradient = True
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
        loadings = np.array(loadings, dtype=np.float64, ndmin=2)
        n_tasks, n_latent = self.starts.shape[0] - 1, max(loadings.shape[1] - 1, 0)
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
        explained = np.asarray(explained, dtype=np.float64)
        if explained.ndim != 2 or explained.shape[0] != self.rows.shape[0]:
            raise ValueError(f"explained must have {self.rows.shape[0]} rows.")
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
        loadings = np.asarray(loadings, dtype=np.float64)
        if loadings.ndim != 2 or loadings.shape[1] < 2:
            raise ValueError("loadings must be a matrix with at least two columns.")
        p.rows, p.starts = &self.rows[0, 0], &self.starts[0]
        p.multiplicity = &self.multiplicity[0]
        p.precision = 1.0 / noise
        p.n_inputs = p.n_design = self.rows.shape[1] - 1
        p.n_latent = loadings.shape[1] - 1
        p.width = padded(p.n_latent + 1)
        if units is not None:
            units = np.asarray(units, dtype=np.float64)
            if units.ndim != 2 or units.shape[0] != p.n_inputs or units.shape[1] < 1:
                raise ValueError(f"units must be a matrix with {p.n_inputs} rows.")
            p.n_design = units.shape[1]
            p.design_width = padded(p.n_design)
            units, transposed = pad_columns(units), pad_columns(loadings.T)
            p.units, p.loadings_t = address(units), address(transposed)
        if loadings.shape[0] != p.n_design:
            raise ValueError(f"loadings must have {p.n_design} rows, not {loadings.shape[0]}.")
        loadings = pad_columns(loadings)
        p.loadings = address(loadings)
        if occasions is not None:
            if self.n_occasions == 0:
                raise ValueError("These rows have no occasions.")
            p.n_occasions = self.n_occasions
            mean = checked_floats(occasions[0], (p.n_occasions,), "The occasions' mean")
            cov = checked_floats(occasions[1], (p.n_occasions,) * 2, "The occasions' covariance")
            p.occasion_mean, p.occasion_cov = address(mean), address(cov)
            p.occasion, p.row_scale = &self.occasion[0], &self.row_scale[0]
            p.cell, p.cell_starts = &self.cell[0], &self.cell_starts[0]
            p.cell_occasion = &self.cell_occasion[0]

        cdef Py_ssize_t b, k, n_blocks = self.blocks.shape[0] - 1
        cdef Py_ssize_t n_sums = N_TOTALS + p.n_design * p.width + p.n_inputs * p.design_width
        sums = np.zeros((n_blocks, n_sums + 8))  # a cache line apart
        cdef double[:, ::1] parts = sums
        cdef int failures = 0
        # With occasions a pass can take many seconds, so it looks out for Ctrl-C.
        cdef Py_ssize_t stop, first = 0, step = 2 * max(n_threads, 1) if p.occasion else n_blocks
        while first < n_blocks:
            stop = min(first + step, n_blocks)
            with nogil:
                if n_threads > 1 and n_blocks > 1:
                    for b in prange(first, stop, num_threads=n_threads, schedule="dynamic"):
                        failures += run_block(p, self.blocks[b], self.blocks[b + 1], &parts[b, 0])
                else:
                    for b in range(first, stop):
                        failures += run_block(p, self.blocks[b], self.blocks[b + 1], &parts[b, 0])
            PyErr_CheckSignals()
            first = stop
        with nogil:
            for b in range(1, n_blocks):
                for k in range(n_sums):
                    parts[0, k] += parts[b, k]
        if failures:
            raise MemoryError("No memory is left for the pass over the tasks.")
        return sums[0, :n_sums]
