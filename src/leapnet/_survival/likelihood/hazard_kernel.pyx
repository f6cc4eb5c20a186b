"""The censored likelihood of a sum of proportional-hazards units, with its gradient.

Rows come in the order of a `SortedRows`. Those of a tile that enter and leave in the same intervals
are a segment: it shares its whole intervals, and its rows differ only in the exposure at the ends.

One unit may have further terms. A stratum has a table of hazards as a unit does, group effects are
gathered by index, and effects that vary with time take a pass over each row's intervals. An event
known only to lie in a window is a second, *bracketed* row, whose likelihood is one less the
probability of surviving it. A small table with such rows, or with late entry, has few rows in each
segment. It is *dense* instead: its tiles hold every row's exposure in every interval.

Optimisers ask the same pass for its curvature, which is the expected events: of each row or,
`by_cell`, of each row in each interval.
"""

from functools import partial

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from leapnet._core.likelihood cimport Evaluation
from leapnet._core.simd cimport SUM_BYTES, Buffer, Primitives, aligned_bytes, primitives
from leapnet._core.tiled cimport (
    TILE_BYTES,
    TiledLikelihood,
    Tiles,
    fetch,
    prefetch,
    tile_start,
    tile_width,
)
from leapnet._survival.likelihood.range_sums cimport (
    bit_length,
    fill_range_table,
    range_cells,
    spread_range_table,
)

from leapnet._core.likelihood import checked
from leapnet._survival.likelihood.sorted_rows import SortedRows
from leapnet._threads import map_on_threads

cdef enum:
    ROWS_AHEAD = 8  # that are fetched early, where rows are read out of order
    SHORT_SEGMENT = 4  # rows; below this a plain loop beats a call
    MOST_ROWS = TILE_BYTES // 4  # in a tile
    MOST_DENSE_INTERVALS = 64
    MOST_DENSE_CELLS = 1 << 17


cdef struct Segment:
    int start  # first row, within the tile
    int count
    int head  # the interval entered part-way, or -1
    int tail  # the interval left
    int stratum
    bint is_bracketed
    Py_ssize_t low_cell, high_cell  # the whole intervals between, in the range table


# What each unit's rows add up to in one segment.
cdef struct Mass:
    double whole  # risk
    double head  # risk times exposure
    double tail
    double events  # the unit's share of the events


# What `expand` adds to an evaluation. Its rows are in the order of the inputs.
cdef struct RowOutput:
    bint averages  # over log hazards whose variances `cells` holds at first
    double* per_row  # (rows, max(H, 2))
    double* cells  # (2, rows, n): of ordinary and of bracketed windows


# The shared scratch of one evaluation.
cdef struct Common:
    RowOutput* expansion  # all NULL for a sampler
    void* coefficients  # (p + 1, H) in the tiles' type; the bias is the unit's largest log hazard
    double* peak  # (H,) that bias
    double* rate  # (tables, n) hazards relative to the peak, for each unit or stratum
    double* table  # (tables, table_size)
    double* ends  # (tables, n)
    Mass* mass  # (segments, H)
    void* varying  # (c + 1, J) in the tiles' type
    double* expected  # (rows,) events, if there are groups


cdef Buffer without_bias(matrix, dtype):
    """Lay out a matrix for `affine`, with biases of zero."""
    values = np.vstack([matrix, np.zeros(matrix.shape[1])]).astype(dtype)
    cdef Buffer buffer = Buffer(values.nbytes)
    buffer.bytes[:] = values.ravel().view(np.uint8)
    return buffer


cdef class SurvivalLikelihood(TiledLikelihood):
    """The likelihood of weights laid out as (unit, [coefficients, log hazards]).

    `transform`, if given, maps a chunk of rows of `inputs` to the inputs to use, which spares a
    transformed copy of the whole matrix. With `terms`, a `KernelTerms`, the weights are the
    coefficients, the (c, J) varying ones, each stratum's log hazards, and the groups' effects.
    `layout` is that of the same rows, if it is at hand. `by_cell` makes one unit visit each row in
    each interval, as varying effects do in any case.
    """

    cdef Py_ssize_t p, n, n_hidden, n_levels, table_size, n_segments
    cdef Py_ssize_t n_tables, n_varying, n_functions, n_grouped
    cdef readonly bint by_cell
    cdef bint is_dense
    cdef Py_ssize_t n_source_rows, first_bracketed
    cdef const Py_ssize_t[::1] source  # where each sorted row is among the inputs
    cdef Py_ssize_t first_hazard, unit_size  # within a unit's weights
    # Rows of a tile after the inputs and the varying inputs; -1 where not needed.
    cdef Py_ssize_t tail_row, head_row, weight_row, event_row, offset_row, exposure_row
    cdef const double[::1] widths
    cdef const double[::1] event_sums  # one unit: the event term is this times the weights
    cdef double event_offset  # and this
    cdef const Py_ssize_t[::1] first_segment  # of each tile
    cdef const Py_ssize_t[:, ::1] group_weight  # (terms, rows): whose effect each row has
    cdef const double[:, ::1] group_slope
    cdef Buffer time_basis, basis_back  # (J + 1, n) and (n + 1, J) in the tiles' type
    cdef Segment* segments
    cdef unsigned char[::1] segment_memory
    cdef const Primitives* doubles
    cdef tuple arguments
    cdef object layout

    def __cinit__(self, inputs, entry, exit, event, weight, edges, Py_ssize_t n_hidden=1,
                  exposure="exact", dtype="float64", transform=None, terms=None, *, layout=None,
                  by_cell=False, n_threads=1):
        inputs = np.asarray(inputs)
        if inputs.ndim != 2 or n_hidden < 1 or ((terms is not None or by_cell) and n_hidden > 1):
            raise ValueError("inputs must be a matrix, and n_hidden at least 1, or 1 with terms.")
        self.arguments = (inputs, entry, exit, event, weight, edges, n_hidden, exposure, dtype,
                          transform, terms)
        if layout is None:
            layout = SortedRows(len(inputs), entry, exit, event, weight, edges, exposure, terms)
        self.layout, terms, widths = layout, layout.terms, layout.widths
        transform = transform or np.asarray
        self.p, self.n, self.n_hidden = transform(inputs[:1]).shape[1], len(widths), n_hidden
        self.n_varying, self.n_functions = terms.varying.shape[1], len(terms.time_basis)
        self.n_tables, self.n_grouped = n_hidden * terms.n_strata, terms.groups.shape[1]
        self.by_cell = by_cell or self.n_varying
        self.source, self.n_source_rows = layout.rows, len(inputs)
        self.first_hazard = self.p + self.n_varying * self.n_functions
        self.unit_size = self.first_hazard + terms.n_strata * self.n
        self.n_weights = n_hidden * self.unit_size + terms.n_effects
        self.widths, self.doubles = widths, primitives(sizeof(double))
        self.n_levels = 2 + bit_length(self.n - 1) if np.any(layout.head >= 0) else 1
        self.table_size = self.n_levels * self.n + 1

        cdef Py_ssize_t n_rows = len(layout.rows)
        self.first_bracketed = np.append(layout.run_starts[layout.is_bracketed > 0], n_rows)[0]
        self.is_dense = (self.n_levels > 1 and self.n_tables == 1 and not self.by_cell
                         and self.n <= MOST_DENSE_INTERVALS and n_rows * self.n <= MOST_DENSE_CELLS)
        cdef Tiles tiles = self.tile(inputs, transform, dtype, n_threads)
        self.find_segments(tiles)
        self.group_weight = np.ascontiguousarray(terms.groups[layout.rows].T + self.unit_size)
        self.group_slope = np.ascontiguousarray(terms.slopes[layout.rows].T)
        self.time_basis = without_bias(terms.time_basis, dtype)
        self.basis_back = without_bias(terms.time_basis.T, dtype)
        self.cost = n_hidden * n_rows * (2.0 * self.p + 20)
        self.cost += 20.0 * self.n_tables * self.table_size
        cdef Py_ssize_t n_dense = n_hidden * self.first_hazard, n_tile_rows = 2 * n_hidden + 2
        if self.by_cell:
            self.cost += n_rows * (2.0 * self.n_functions * (self.n_varying + self.n) + 10 * self.n)
            n_tile_rows += self.n_functions + self.n
        self.lay_out(
            tiles,
            n_sums=n_dense + 1 + (self.n_tables * self.n if self.by_cell or self.is_dense else 0),
            shared_bytes=self.carve(NULL, NULL, n_rows),
            thread_bytes=n_tile_rows * TILE_BYTES + (n_dense + self.is_dense * self.n) * SUM_BYTES,
        )

    cdef Tiles tile(self, inputs, transform, dtype, n_threads):
        """Store the rows, and on the way sum the inputs over the events."""
        layout, sums = self.layout, {}
        columns = layout.columns | ({"events": layout.events} if self.n_hidden > 1 else {})
        place = {name: self.p + self.n_varying + k for k, name in enumerate(columns)}
        self.tail_row, self.head_row, self.weight_row, self.event_row, self.offset_row = [
            place.get(name, -1) for name in ("tail", "head", "weight", "events", "offset")
        ]
        self.exposure_row = self.tail_row + len(columns)
        exposure = layout.exposure() if self.is_dense else np.zeros((len(layout.rows), 0))

        def read(start, stop):
            rows = layout.rows[start:stop]
            chunk = transform(inputs.take(rows, axis=0)).astype(dtype, copy=False)
            sums[start] = np.einsum("i,ij->j", layout.events[start:stop], chunk)
            others = (column[start:stop, None] for column in columns.values())
            return [chunk, layout.terms.varying[rows], *others, exposure[start:stop]]

        on_threads = partial(map_on_threads, n_threads=n_threads)
        tiles = Tiles(read, len(layout.rows), self.exposure_row + exposure.shape[1], dtype,
                      on_threads)
        input_sums = sum([sums[start] for start in sorted(sums)], np.zeros(self.p))
        self.event_sums = np.append(input_sums, layout.event_sums)
        self.event_offset = layout.event_offset
        return tiles

    cdef int find_segments(self, Tiles tiles) except -1:
        cdef const Py_ssize_t[:, ::1] table
        cdef Py_ssize_t s, low, high
        self.first_segment, table = self.layout.segments(tiles.width)
        self.n_segments = table.shape[0]
        self.segment_memory = np.zeros((self.n_segments + 1) * sizeof(Segment), dtype=np.uint8)
        self.segments = <Segment*>&self.segment_memory[0]
        for s in range(self.n_segments):
            low, high = range_cells(table[s, 2] + 1, table[s, 3] - 1, self.n, self.n_levels)
            self.segments[s] = Segment(table[s, 0], table[s, 1], table[s, 2], table[s, 3],
                                       table[s, 4], table[s, 5], low, high)
        return 0

    def expand(self, weights, variances=None, int n_threads=1):
        """Return the log-likelihood, its gradient, numbers for each row, and for each cell or None.

        A row's numbers are its weighted risk and its expected events; with several units, each
        one's share of its events; `by_cell`, first the expected events in its bracket. The cells
        have the expected events of ordinary and of bracketed windows, the latter times minus their
        odds of surviving. Given the `variances` of exact rows' log hazards, all are averages, and
        the cells take the place of those in memory.
        """
        shape = (self.n_source_rows, self.n)
        per_row = np.zeros((self.n_source_rows, max(self.n_hidden, 2)))
        cells, n_kinds = None, 1 + self.layout.is_bracketed.any()
        if variances is not None and (n_kinds > 1 or not self.by_cell):
            raise ValueError("Averages need by_cell=True and exact times.")
        if self.by_cell:
            cells = np.zeros((n_kinds, *shape)) if variances is None else variances[None]
            cells = checked(cells, (n_kinds, *shape), "variances")
        gradient = np.zeros(self.n_weights)
        cdef const double[::1] point = checked(weights, (self.n_weights,), "weights")
        cdef double[::1] slope = gradient, row_view = per_row.ravel(), cell_view
        cdef RowOutput expansion = RowOutput(variances is not None, &row_view[0], NULL)
        if self.by_cell:
            cell_view = cells.ravel()
            expansion.cells = &cell_view[0]
        n_threads = max(n_threads, 1)
        cdef Buffer scratch = Buffer(self.scratch_bytes(n_threads))
        cdef Evaluation at = Evaluation(&point[0], NULL, NULL, &slope[0], NULL, scratch.data,
                                        n_threads)
        cdef double value
        with nogil:
            value = self.pass_over_rows(&at, expansion)
        return value, gradient, per_row, cells

    def accumulate(self, risk, columns):
        """Return the (strata x intervals, columns) sums of risk times exposure times `columns`."""
        cdef const double[::1] scale = checked(risk, (self.n_source_rows,), "risk")
        cdef Py_ssize_t q = np.shape(columns)[1], n = self.n, size = self.table_size
        cdef const double[:, ::1] values = checked(columns, (self.n_source_rows, q), "columns")
        cdef const double[::1] in_tail = self.layout.columns["tail"]
        cdef const double[::1] in_head = self.layout.columns.get("head", np.zeros(in_tail.shape[0]))
        totals = np.zeros((self.n_tables * n, q))
        cdef double[:, ::1] ends = totals, whole = np.zeros((q, self.n_tables * size))
        cdef double[::1] mass = np.zeros(q)
        cdef Py_ssize_t s, r, i, j, k, start, stop = 0
        cdef const Segment* segment
        cdef const double* row
        cdef double factor
        with nogil:
            for s in range(self.n_segments if q else 0):
                segment = &self.segments[s]
                start, stop, k = stop, stop + segment.count, segment.stratum * n
                memset(&mass[0], 0, q * sizeof(double))
                for r in range(start, stop):
                    i = self.source[min(r + ROWS_AHEAD, in_tail.shape[0] - 1)]
                    for j in range(0, q, 8):
                        prefetch(&values[i, j])
                    row, factor = &values[self.source[r], 0], scale[self.source[r]]
                    add_scaled(&mass[0], factor, row, q)
                    add_scaled(&ends[k + segment.tail, 0], factor * in_tail[r], row, q)
                    if segment.head >= 0:
                        add_scaled(&ends[k + segment.head, 0], factor * in_head[r], row, q)
                for j in range(q):
                    whole[j, segment.stratum * size + segment.low_cell] += mass[j]
                    whole[j, segment.stratum * size + segment.high_cell] += mass[j]
            for j in range(q):
                for k in range(self.n_tables):
                    spread_range_table(&whole[j, k * size], n, self.n_levels)
                    for i in range(n):
                        ends[k * n + i, j] += whole[j, k * size + i] * self.widths[i]
        return totals

    def split(self, n_batches):
        inputs, entry, exit, event, weight, *rest = self.arguments
        weight, batch = 1.0 if weight is None else weight, np.arange(len(inputs)) % n_batches
        return [
            SurvivalLikelihood(inputs, entry, exit, event, weight * (batch == index), *rest)
            for index in range(n_batches)
        ]

    cdef Py_ssize_t carve(self, char* scratch, Common* shared, Py_ssize_t n_rows) noexcept nogil:
        """Point `shared` into `scratch`, and return the bytes that it takes."""
        cdef Py_ssize_t H = self.n_hidden, n_cells = self.n_tables * self.n
        cdef Py_ssize_t header = aligned_bytes(sizeof(RowOutput))
        cdef Py_ssize_t first = header + aligned_bytes((self.p + 1) * H * sizeof(double))
        cdef Py_ssize_t n_varying = (self.n_varying + 1) * self.n_functions
        cdef Py_ssize_t n_doubles = (H + 2 * n_cells + self.n_tables * self.table_size + n_varying
                                     + (n_rows if self.n_grouped else 0))
        if shared != NULL:
            shared.expansion = <RowOutput*>scratch
            shared.coefficients = scratch + header
            shared.peak = <double*>(scratch + first)
            shared.rate = shared.peak + H
            shared.table = shared.rate + n_cells
            shared.ends = shared.table + self.n_tables * self.table_size
            shared.mass = <Mass*>(shared.ends + n_cells)
            shared.varying = shared.mass + self.n_segments * H
            shared.expected = <double*>shared.varying + n_varying
        return first + n_doubles * sizeof(double) + self.n_segments * H * sizeof(Mass)

    cdef double compute(self, Evaluation* at) noexcept nogil:
        return self.pass_over_rows(at, RowOutput(False, NULL, NULL))

    cdef double pass_over_rows(self, Evaluation* at, RowOutput expansion) noexcept nogil:
        cdef Common shared
        cdef Py_ssize_t i, j, p = self.p, H = self.n_hidden
        self.carve(at.scratch, &shared, self.tiles.n_rows)
        shared.expansion[0] = expansion
        if self.item_size == 8:
            prepare(self, at.weights, &shared, <double*>shared.coefficients)
        else:
            prepare(self, at.weights, &shared, <float*>shared.coefficients)

        cdef double* sums = self.sum_blocks(at)
        cdef double value = sums[self.first_hazard * H]
        memset(at.gradient, 0, self.n_weights * sizeof(double))
        for j in range(H):
            for i in range(self.first_hazard):
                at.gradient[j * self.unit_size + i] = -sums[i * H + j]
        if self.by_cell or self.is_dense:
            for i in range(self.first_hazard, self.unit_size):
                at.gradient[i] = -sums[i + 1]
                value -= sums[i + 1]
        else:
            value -= self.hazard_gradient(&shared, at.gradient + p)
        for j in range(self.n_grouped):
            for i in range(self.tiles.n_rows):
                at.gradient[self.group_weight[j, i]] -= self.group_slope[j, i] * shared.expected[i]
        if H == 1:
            self.doubles.add_scaled(at.gradient, at.gradient, 1, &self.event_sums[0],
                                    self.n_weights)
            value += self.event_offset + self.event_term(at.weights)
        return value

    cdef double event_term(self, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        cdef double value = self.doubles.dot(&self.event_sums[0], weights, self.n_weights)
        if value != value:  # An interval without events may have a log hazard of minus infinity.
            value = 0
            for i in range(self.n_weights):
                value += self.event_sums[i] * weights[i] if self.event_sums[i] != 0 else 0
        return value

    cdef double hazard_gradient(self, Common* shared, double* gradient) noexcept nogil:
        """Add the gradient for the log hazards, and return the expected events."""
        cdef Py_ssize_t s, i, j, k, n = self.n, H = self.n_hidden
        cdef Py_ssize_t stride = self.unit_size if H > 1 else n
        cdef double* table
        cdef Segment* segment
        cdef Mass* mass
        cdef double expected, total = 0
        memset(shared.table, 0, self.n_tables * self.table_size * sizeof(double))
        memset(shared.ends, 0, self.n_tables * n * sizeof(double))
        for s in range(self.n_segments):
            segment = &self.segments[s]
            for j in range(H):
                mass, k = &shared.mass[s * H + j], j + segment.stratum
                table = shared.table + k * self.table_size
                table[segment.low_cell] += mass.whole
                shared.ends[k * n + segment.tail] += mass.tail
                if segment.head >= 0:
                    table[segment.high_cell] += mass.whole
                    shared.ends[k * n + segment.head] += mass.head
                if H > 1:
                    gradient[k * stride + segment.tail] += mass.events
        for k in range(self.n_tables):
            table = shared.table + k * self.table_size
            spread_range_table(table, n, self.n_levels)
            for i in range(n):
                expected = table[i] * self.widths[i] + shared.ends[k * n + i]
                expected *= shared.rate[k * n + i]
                gradient[k * stride + i] -= expected
                total += expected
        return total

    cdef void sum_tiles(self, Py_ssize_t first, Py_ssize_t stop, Evaluation* at, char* private,
                        double* sums) noexcept nogil:
        if self.item_size == 8:
            pass_over_tiles(self, first, stop, at, <double*>private, sums)
        else:
            pass_over_tiles(self, first, stop, at, <float*>private, sums)


cdef void prepare(SurvivalLikelihood model, const double* weights, Common* shared,
                  floating* coefficients) noexcept nogil:
    """Move each unit's largest log hazard into its risk, so that no factor overflows alone."""
    cdef Py_ssize_t i, j, p = model.p, n = model.n, H = model.n_hidden
    cdef Py_ssize_t n_cells = model.unit_size - model.first_hazard
    cdef const double* unit
    cdef const double* log_hazard
    cdef double peak
    for j in range(H):
        unit = weights + j * model.unit_size
        log_hazard, peak = unit + model.first_hazard, -INFINITY
        for i in range(n_cells):
            peak = max(peak, log_hazard[i])
        for i in range(p):
            coefficients[i * H + j] = <floating>unit[i]
        coefficients[p * H + j] = <floating>(peak if peak > -INFINITY else 0)
        shared.peak[j] = coefficients[p * H + j]
        for i in range(n_cells):
            shared.rate[j * n_cells + i] = log_hazard[i] - shared.peak[j]
    model.doubles.exp(shared.rate, model.n_tables * n)
    for j in range(0 if model.by_cell or model.is_dense else model.n_tables):
        model.doubles.multiply(shared.ends, shared.rate + j * n, &model.widths[0], n)
        fill_range_table(shared.table + j * model.table_size, shared.ends, n, model.n_levels)
    memset(shared.varying, 0, (model.n_varying + 1) * model.n_functions * sizeof(double))
    for i in range(model.n_varying * model.n_functions):
        (<floating*>shared.varying)[i] = <floating>weights[p + i]


cdef void pass_over_tiles(SurvivalLikelihood model, Py_ssize_t first, Py_ssize_t stop,
                          Evaluation* at, floating* private, double* sums) noexcept nogil:
    """Sum minus the coefficients' gradient, what the value needs besides the expected events and,
    if effects vary, the expected events in each interval."""
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t tile, width, filled, row, j, r, p = model.p, H = model.n_hidden
    cdef Py_ssize_t n_dense = model.first_hazard * H
    cdef floating* risk = private
    cdef floating* share = risk + H * model.tiles.width
    cdef floating* by_function = share + (H + 2) * model.tiles.width
    cdef char* lanes = <char*>(
        by_function + (model.n_functions + model.n if model.by_cell else 0) * model.tiles.width
    )
    cdef const floating* rows
    cdef Common shared
    model.carve(at.scratch, &shared, model.tiles.n_rows)
    cdef double* per_row = shared.expansion.per_row
    memset(lanes, 0, (n_dense + model.is_dense * model.n) * SUM_BYTES)
    memset(sums + n_dense, 0, (model.n_sums - n_dense) * sizeof(double))
    for tile in range(first, stop):
        rows, width = <floating*>tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        row = tile * model.tiles.width
        filled = min(width, model.tiles.n_rows - row)
        simd.affine(risk, rows, shared.coefficients, p, H, width)
        fetch(model.tiles, tile + 1)
        if model.offset_row >= 0:
            simd.add_scaled(risk, risk, 1, rows + model.offset_row * width, width)
        for j in range(model.n_grouped):
            for r in range(filled):
                risk[r] += (model.group_slope[j, row + r]
                            * at.weights[model.group_weight[j, row + r]])
        if H > 1:
            sums[n_dense] += share_events(model, &shared, at.weights, tile, risk, share)
        simd.exp(risk, H * width)
        for j in range(H):
            if model.weight_row >= 0:
                simd.multiply(risk + j * width, risk + j * width, rows + model.weight_row * width,
                              width)
            if model.by_cell:
                expect_varying(model, &shared, tile, risk, share, by_function, sums + n_dense)
                simd.outer(lanes + p * SUM_BYTES, rows + p * width, by_function, model.n_varying,
                           model.n_functions, width)
            else:
                if per_row != NULL:
                    copy_out(model, per_row + j, share + j * width if H > 1 else risk, row, filled)
                if model.is_dense:
                    sums[p] += expect_densely(model, &shared, tile, risk, lanes + p * SUM_BYTES)
                else:
                    sums[n_dense] += expect_events(model, &shared, tile, j, risk + j * width)
                if per_row != NULL and H == 1:
                    copy_out(model, per_row + 1, risk, row, filled)
            if filled < width:
                memset(risk + j * width + filled, 0, (width - filled) * sizeof(floating))
        if model.n_grouped:
            for r in range(filled):
                shared.expected[row + r] = risk[r]
        if H > 1:
            simd.add_scaled(risk, risk, -1, share, H * width)
        simd.outer(lanes, rows, risk, p, H, width)
    simd.fold(sums, lanes, n_dense)
    if model.is_dense:
        simd.fold(sums + p + 1, lanes + p * SUM_BYTES, model.n)
        model.doubles.multiply(sums + p + 1, sums + p + 1, shared.rate, model.n)


cdef inline void add_scaled(double* total, double factor, const double* values,
                            Py_ssize_t count) noexcept nogil:
    """Inline, since a row may have one value, for which a vector primitive's call is too dear."""
    cdef Py_ssize_t j
    for j in range(count):
        total[j] += factor * values[j]


cdef inline void copy_out(SurvivalLikelihood model, double* column, const floating* values,
                          Py_ssize_t first_row, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(count):
        column[model.source[first_row + r] * max(model.n_hidden, 2)] = values[r]


cdef inline double bracket(SurvivalLikelihood model, Py_ssize_t tile, floating* risk,
                           const floating* hazard) noexcept nogil:
    """Scale a tile's bracketed risks so that they have the gradient of ordinary censored rows.

    Return their log-likelihood, plus the expected events that the caller will then subtract.
    """
    cdef Py_ssize_t row = tile * model.tiles.width, width = tile_width(model.tiles, tile)
    cdef Py_ssize_t start = max(model.first_bracketed - row, 0)
    cdef Py_ssize_t count = min(width, model.tiles.n_rows - row) - start
    cdef const floating* weight = NULL
    if count <= 0:
        return 0
    if model.weight_row >= 0:
        weight = <floating*>tile_start(model.tiles, tile) + model.weight_row * width + start
    return model.simd.bracket(risk + start, hazard + start, weight, count)


cdef inline double expect_densely(SurvivalLikelihood model, Common* shared, Py_ssize_t tile,
                                  floating* risk, char* lanes) noexcept nogil:
    """Turn risks into expected events, add each interval's risk times exposure, and `bracket`."""
    cdef Py_ssize_t s, k, low = model.n, stop = 0, width = tile_width(model.tiles, tile)
    cdef floating[MOST_DENSE_INTERVALS + 1] rates
    cdef floating* hazard = risk + model.tiles.width
    for s in range(model.first_segment[tile], model.first_segment[tile + 1]):
        low, stop = min(low, model.segments[s].head), max(stop, model.segments[s].tail + 1)
    low = max(low, 0)
    cdef const floating* exposure = (<floating*>tile_start(model.tiles, tile)
                                     + (model.exposure_row + low) * width)
    for k in range(low, stop):
        rates[k] = <floating>shared.rate[k]
    rates[stop] = 0  # the bias
    model.simd.affine(hazard, exposure, &rates[low], stop - low, 1, width)
    cdef double value = bracket(model, tile, risk, hazard)
    model.simd.outer(lanes + low * SUM_BYTES, exposure, risk, stop - low, 1, width)
    model.simd.multiply(risk, risk, hazard, width)
    return value


cdef inline double bracket_steady(SurvivalLikelihood model, Common* shared, Py_ssize_t tile,
                                  floating* risk) noexcept nogil:
    """Apply `bracket` to a tile whose effects do not vary. Its bracketed rows come last."""
    cdef Py_ssize_t s, r, width = tile_width(model.tiles, tile)
    cdef const floating* rows = <floating*>tile_start(model.tiles, tile)
    cdef const floating* in_tail = rows + model.tail_row * width
    cdef const floating* in_head = rows + max(model.head_row, 0) * width
    cdef const Segment* segment
    cdef const double* table
    cdef floating[MOST_ROWS] hazard
    cdef double before, head, tail
    for s in range(model.first_segment[tile], model.first_segment[tile + 1]):
        segment = &model.segments[s]
        if not segment.is_bracketed:
            continue
        table = shared.table + segment.stratum * model.table_size
        before, head = table[segment.low_cell] + table[segment.high_cell], 0
        tail = shared.rate[segment.stratum * model.n + segment.tail]
        if model.head_row >= 0 and segment.head >= 0:
            head = shared.rate[segment.stratum * model.n + segment.head]
        for r in range(segment.start, segment.start + segment.count):
            hazard[r] = <floating>(before + tail * in_tail[r] + head * in_head[r])
    return bracket(model, tile, risk, &hazard[0])


cdef inline double expect_events(SurvivalLikelihood model, Common* shared, Py_ssize_t tile,
                                 Py_ssize_t unit, floating* risk) noexcept nogil:
    """Turn a unit's risks into expected events, note each segment's mass, and sum `bracket`."""
    cdef Py_ssize_t s, r, width = tile_width(model.tiles, tile)
    cdef const floating* rows = <floating*>tile_start(model.tiles, tile)
    cdef const floating* in_tail = rows + model.tail_row * width
    cdef const floating* in_head = rows + max(model.head_row, 0) * width
    cdef const double* rate
    cdef const double* table
    cdef const Segment* segment
    cdef Mass* mass
    cdef double whole, head, tail, hazard, before, value = 0
    cdef double sums[2]
    cdef bint has_head
    if model.segments[model.first_segment[tile + 1] - 1].is_bracketed:
        value = bracket_steady(model, shared, tile, risk)
    for s in range(model.first_segment[tile], model.first_segment[tile + 1]):
        segment, mass = &model.segments[s], &shared.mass[s * model.n_hidden + unit]
        rate = shared.rate + (unit + segment.stratum) * model.n
        table = shared.table + (unit + segment.stratum) * model.table_size
        before = table[segment.low_cell] + table[segment.high_cell]
        has_head = model.head_row >= 0 and segment.head >= 0
        if segment.count >= SHORT_SEGMENT and not has_head:
            model.simd.sum_and_scale(risk + segment.start, in_tail + segment.start, before,
                                     rate[segment.tail], segment.count, sums)
            mass.whole, mass.head, mass.tail = sums[0], 0, sums[1]
            continue
        whole = head = tail = 0
        for r in range(segment.start, segment.start + segment.count):
            hazard = before + rate[segment.tail] * in_tail[r]
            if has_head:
                hazard += rate[segment.head] * in_head[r]
            whole += risk[r]
            tail += risk[r] * in_tail[r]
            if has_head:
                head += risk[r] * in_head[r]
            risk[r] = <floating>(risk[r] * hazard)
        mass.whole, mass.head, mass.tail = whole, head, tail
    return value


cdef void expect_varying(SurvivalLikelihood model, Common* shared, Py_ssize_t tile, floating* risk,
                         floating* hazard, floating* by_function, double* sums) noexcept nogil:
    """Turn risks into expected events, and leave their sums against each function in `by_function`.

    `sums` gains that of `bracket`, and then the expected events in each interval of each stratum.
    """
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t s, k, r, start, stop, n = model.n, width = tile_width(model.tiles, tile)
    cdef Py_ssize_t filled = 0, n_reached = 0
    cdef const floating* rows = <floating*>tile_start(model.tiles, tile)
    cdef const floating* exposure
    cdef floating* by_interval = by_function + model.n_functions * width
    cdef floating* cell
    cdef const Segment* segment
    cdef floating rate
    cdef RowOutput expansion = shared.expansion[0]
    cdef Py_ssize_t first_row = tile * model.tiles.width
    cdef const Py_ssize_t* source = &model.source[first_row]
    cdef double* out
    for s in range(model.first_segment[tile], model.first_segment[tile + 1]):
        n_reached = max(n_reached, model.segments[s].tail + 1)
    simd.affine(by_function, rows + model.p * width, shared.varying, model.n_varying,
                model.n_functions, width)
    simd.affine(by_interval, by_function, model.time_basis.data, model.n_functions, n, width)
    for r in range(min(width, model.tiles.n_rows - first_row) if expansion.averages else 0):
        out = expansion.cells + source[r] * n
        for k in range(n_reached):
            by_interval[k * width + r] += 0.5 * out[k]  # the mean of a lognormal
        memset(out, 0, n * sizeof(double))
    simd.exp(by_interval, n_reached * width)
    memset(by_interval + n_reached * width, 0, (n - n_reached) * width * sizeof(floating))
    memset(hazard, 0, width * sizeof(floating))
    for s in range(model.first_segment[tile], model.first_segment[tile + 1]):
        segment = &model.segments[s]
        start, stop = segment.start, segment.start + segment.count
        for k in range(n_reached):
            cell, rate = by_interval + k * width, <floating>shared.rate[segment.stratum * n + k]
            if segment.head < k < segment.tail:
                rate *= model.widths[k]
                for r in range(start, stop):
                    cell[r] *= rate
                    hazard[r] += cell[r]
            elif k == segment.tail or (k == segment.head and model.head_row >= 0):
                exposure = rows + (model.tail_row if k == segment.tail else model.head_row) * width
                for r in range(start, stop):
                    cell[r] *= rate * exposure[r]
                    hazard[r] += cell[r]
            else:
                memset(cell + start, 0, segment.count * sizeof(floating))
        for r in range(start, stop if segment.is_bracketed and expansion.per_row != NULL else 0):
            expansion.per_row[2 * source[r]] = risk[r] * hazard[r]
    sums[0] += bracket(model, tile, risk, hazard)
    for s in range(model.first_segment[tile], model.first_segment[tile + 1]):
        segment = &model.segments[s]
        start, stop = segment.start, segment.start + segment.count
        for k in range(max(segment.head, 0), segment.tail + 1):
            sums[1 + segment.stratum * n + k] += simd.dot(
                by_interval + k * width + start, risk + start, segment.count
            )
        for r in range(start, stop if expansion.cells != NULL else start):
            out = expansion.cells + (segment.is_bracketed * model.n_source_rows + source[r]) * n
            for k in range(max(segment.head, 0), segment.tail + 1):
                out[k] = by_interval[k * width + r] * risk[r]
        filled = stop
    memset(risk + filled, 0, (width - filled) * sizeof(floating))
    for k in range(n_reached):
        simd.multiply(by_interval + k * width, by_interval + k * width, risk, width)
    simd.multiply(risk, risk, hazard, width)
    simd.affine(by_function, by_interval, model.basis_back.data, n, model.n_functions, width)


cdef inline double share_events(SurvivalLikelihood model, Common* shared, const double* weights,
                                Py_ssize_t tile, const floating* log_risk,
                                floating* share) noexcept nogil:
    """Divide the events among the units by their hazards; return the events' log hazard."""
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t j, s, r, H = model.n_hidden, width = tile_width(model.tiles, tile)
    cdef const floating* events = <floating*>tile_start(model.tiles, tile) + model.event_row * width
    cdef floating* largest = share + H * width
    cdef floating* total = largest + width
    cdef const Segment* segment
    cdef floating offset
    cdef floating lowest = -1e30  # stands in for minus infinity, which would make NaN of a zero
    memcpy(share, log_risk, H * width * sizeof(floating))
    for s in range(model.first_segment[tile], model.first_segment[tile + 1]):
        segment = &model.segments[s]
        for j in range(H):
            offset = <floating>(
                weights[j * (model.p + model.n) + model.p + segment.tail] - shared.peak[j]
            )
            offset = max(offset, lowest)
            for r in range(j * width + segment.start, j * width + segment.start + segment.count):
                share[r] += offset

    memcpy(largest, share, width * sizeof(floating))
    for j in range(1, H):
        for r in range(width):
            largest[r] = max(largest[r], share[j * width + r])
    for j in range(H):
        simd.add_scaled(share + j * width, share + j * width, -1, largest, width)
    simd.exp(share, H * width)
    memcpy(total, share, width * sizeof(floating))
    for j in range(1, H):
        simd.add_scaled(total, total, 1, share + j * width, width)
    cdef double value = simd.dot(events, largest, width)

    for r in range(width):
        largest[r] = events[r] / total[r]
    for j in range(H):
        for s in range(model.first_segment[tile], model.first_segment[tile + 1]):
            segment = &model.segments[s]
            shared.mass[s * H + j].events = simd.dot(
                share + j * width + segment.start, largest + segment.start, segment.count
            )
        simd.multiply(share + j * width, share + j * width, largest, width)
    simd.log(total, width)
    return value + simd.dot(events, total, width)
