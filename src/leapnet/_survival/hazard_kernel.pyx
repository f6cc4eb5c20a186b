"""The censored likelihood of a sum of proportional-hazards units, with its gradient.

Rows are sorted by the intervals that they enter and leave in. A run of rows that agree in both is a
segment: it shares its whole intervals, and its rows differ only in the exposure at either end.
"""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from leapnet._core.likelihood cimport Evaluation
from leapnet._core.simd cimport SUM_BYTES, Primitives, aligned_bytes, primitives
from leapnet._core.tiled cimport TILE_BYTES, TiledLikelihood, Tiles, tile_start, tile_width
from leapnet._survival.range_sums cimport (
    bit_length,
    fill_range_table,
    range_cells,
    spread_range_table,
)

from leapnet._core.likelihood import checked

cdef enum:
    SHORT_SEGMENT = 4  # rows; below this a plain loop beats a call


cdef struct Segment:
    int start  # first row, within the tile
    int count
    int head  # the interval entered part-way, or -1
    int tail  # the interval left
    Py_ssize_t low_cell, high_cell  # the whole intervals between, in the range table


# What each unit's rows add up to in one segment.
cdef struct Mass:
    double whole  # risk
    double head  # risk times exposure
    double tail
    double events  # the unit's share of the events


# The shared scratch of one evaluation.
cdef struct Shared:
    void* coefficients  # (p + 1, H) in the tiles' type; the bias is the unit's largest log hazard
    double* peak  # (H,) that bias
    double* rate  # (H, n) hazards relative to the peak
    double* table  # (H, table_size)
    double* ends  # (n,)
    Mass* mass  # (segments, H)


def exposure_window(entry, exit, edges, exposure):
    """Return the start and stop of each row's exposure under the "exact" or "interval" convention.

    Times past the last edge are never rounded, since no edge follows them.
    """
    if exposure not in ("exact", "interval"):
        raise ValueError(f'exposure must be "exact" or "interval", not {exposure!r}.')
    start = np.full(len(exit), edges[0]) if entry is None else np.maximum(entry, edges[0])
    if exposure == "exact":
        return start, np.maximum(exit, start)
    rounded_up = edges[np.clip(np.searchsorted(edges, exit), 1, len(edges) - 1)]
    rounded_down = edges[np.searchsorted(edges, start, side="right") - 1]
    start = np.where(start > edges[len(edges) - 1], start, rounded_down)
    return start, np.maximum(np.maximum(exit, rounded_up), start)


def _locate(start, stop, edges):
    """Return each row's head and tail intervals, and its exposure in them.

    A row that enters on an edge gets the interval before it as a head with no exposure, and one
    that enters and leaves in the same interval has only a tail.
    """
    tail = np.clip(np.searchsorted(edges, stop) - 1, 0, len(edges) - 2).astype(np.intc)
    head = np.minimum(np.searchsorted(edges, start) - 1, tail - 1).astype(np.intc)
    in_head = np.maximum(edges[head + 1] - start, 0)
    return head, tail, in_head, stop - np.maximum(edges[tail], start)


cdef class SurvivalLikelihood(TiledLikelihood):
    """The likelihood of weights laid out as (unit, [coefficients, log hazards]).

    `transform`, if given, maps a chunk of rows of `inputs` to the inputs to use, which spares a
    transformed copy of the whole matrix.
    """

    cdef Py_ssize_t p, n, n_hidden, n_levels, table_size, n_segments
    # Rows of a tile after the inputs; -1 where not needed.
    cdef Py_ssize_t tail_row, head_row, weight_row, event_row
    cdef const double[::1] widths
    cdef const double[::1] event_sums  # one unit: the event term is this times the weights
    cdef const Py_ssize_t[::1] first_segment  # of each tile
    cdef Segment* segments
    cdef unsigned char[::1] segment_memory
    cdef const Primitives* doubles
    cdef tuple arguments

    def __cinit__(self, inputs, entry, exit, event, weight, edges, Py_ssize_t n_hidden=1,
                  exposure="exact", dtype="float64", transform=None):
        inputs, edges = np.asarray(inputs), np.asarray(edges, dtype=float)
        if inputs.ndim != 2 or n_hidden < 1:
            raise ValueError("inputs must be a matrix and n_hidden at least 1.")
        widths = np.diff(edges)
        if edges.ndim != 1 or len(edges) < 2 or not np.all((widths > 0) & np.isfinite(widths)):
            raise ValueError("edges must be two or more finite, increasing times.")
        shape = (len(inputs),)
        exit, event = checked(exit, shape, "exit"), checked(event, shape, "event", bool)
        entry = None if entry is None else checked(entry, shape, "entry")
        weight = np.ones(shape) if weight is None else checked(weight, shape, "weight")
        self.arguments = (inputs, entry, exit, event, weight, edges, n_hidden, exposure, dtype,
                          transform)
        transform = transform or np.asarray
        self.p, self.n, self.n_hidden = transform(inputs[:1]).shape[1], len(widths), n_hidden
        self.n_weights = n_hidden * (self.p + self.n)
        self.widths, self.doubles = widths, primitives(sizeof(double))

        head, tail, in_head, in_tail = _locate(
            *exposure_window(entry, exit, edges, exposure), edges
        )
        order = np.flatnonzero(weight > 0)
        key = tail[order].astype(np.int64) * (self.n + 1) + head[order] + 1
        # NumPy sorts 16-bit keys by radix, several times faster.
        order = order[np.argsort(key.astype(np.uint16) if self.n < 255 else key, kind="stable")]
        del key
        self.n_levels = 2 + bit_length(self.n - 1) if np.any(head >= 0) else 1
        self.table_size = self.n_levels * self.n + 1

        events = weight * event
        extras = [in_tail]
        self.tail_row = self.p
        self.head_row = self.add_row(extras, in_head, np.any(in_head > 0))
        self.weight_row = self.add_row(extras, weight, np.any(weight[order] != 1))
        self.event_row = self.add_row(extras, events, n_hidden > 1)
        input_sums = np.zeros(self.p)

        def read(start, stop):
            rows = order[start:stop]
            chunk = transform(inputs.take(rows, axis=0)).astype(dtype, copy=False)
            input_sums[:] += np.einsum("i,ij->j", events[rows], chunk)
            return [chunk, *(column[rows, None] for column in extras)]

        cdef Tiles tiles = Tiles(read, len(order), self.p + len(extras), dtype)
        self.event_sums = np.concatenate([input_sums, np.bincount(tail, events, self.n)])
        self.find_segments(head[order], tail[order], tiles)
        self.cost = n_hidden * (len(order) * (2.0 * self.p + 20) + 20.0 * self.table_size)
        self.lay_out(
            tiles,
            n_sums=self.p * n_hidden + 1,
            shared_bytes=self.carve(NULL, NULL),
            thread_bytes=(2 * n_hidden + 2) * TILE_BYTES + self.p * n_hidden * SUM_BYTES,
        )

    cdef Py_ssize_t add_row(self, list extras, column, bint needed) except -2:
        if not needed:
            return -1
        extras.append(column)
        return self.p + len(extras) - 1

    cdef int find_segments(self, head, tail, Tiles tiles) except -1:
        starts_segment = np.ones(len(head), dtype=bool)
        starts_segment[1:] = (np.diff(head) != 0) | (np.diff(tail) != 0)
        starts_segment[::tiles.width] = True
        bounds = np.append(np.flatnonzero(starts_segment), len(head))
        self.n_segments = len(bounds) - 1
        self.first_segment = np.searchsorted(
            bounds, np.minimum(np.arange(tiles.n_tiles + 1) * tiles.width, len(head))
        )
        self.segment_memory = np.zeros((self.n_segments + 1) * sizeof(Segment), dtype=np.uint8)
        self.segments = <Segment*>&self.segment_memory[0]
        cdef const Py_ssize_t[::1] bound = bounds
        cdef const int[::1] heads = head, tails = tail
        cdef Py_ssize_t s, row, low, high
        for s in range(self.n_segments):
            row = bound[s]
            low, high = range_cells(heads[row] + 1, tails[row] - 1, self.n, self.n_levels)
            self.segments[s] = Segment(
                row % tiles.width, bound[s + 1] - row, heads[row], tails[row], low, high
            )
        return 0

    def split(self, n_batches):
        inputs, entry, exit, event, weight, *rest = self.arguments
        batch = np.arange(len(inputs)) % n_batches
        return [
            SurvivalLikelihood(inputs, entry, exit, event, weight * (batch == index), *rest)
            for index in range(n_batches)
        ]

    cdef Py_ssize_t carve(self, char* scratch, Shared* shared) noexcept nogil:
        """Point `shared` into `scratch`, and return the bytes that it takes."""
        cdef Py_ssize_t H = self.n_hidden
        cdef Py_ssize_t first = aligned_bytes((self.p + 1) * H * sizeof(double))
        cdef Py_ssize_t n_doubles = H * (1 + self.n + self.table_size) + self.n
        if shared != NULL:
            shared.coefficients = scratch
            shared.peak = <double*>(scratch + first)
            shared.rate = shared.peak + H
            shared.table = shared.rate + H * self.n
            shared.ends = shared.table + H * self.table_size
            shared.mass = <Mass*>(shared.ends + self.n)
        return first + n_doubles * sizeof(double) + self.n_segments * H * sizeof(Mass)

    cdef double compute(self, Evaluation* at) noexcept nogil:
        cdef Shared shared
        cdef Py_ssize_t i, j, p = self.p, H = self.n_hidden
        self.carve(at.scratch, &shared)
        if self.item_size == 8:
            prepare(self, at.weights, &shared, <double*>shared.coefficients)
        else:
            prepare(self, at.weights, &shared, <float*>shared.coefficients)

        cdef double* sums = self.sum_blocks(at)
        cdef double value = sums[p * H]
        for j in range(H):
            for i in range(p):
                at.gradient[j * (p + self.n) + i] = -sums[i * H + j]
            value -= self.hazard_gradient(&shared, j, at.gradient + j * (p + self.n) + p)
        if H == 1:
            for i in range(p + self.n):
                # An interval without events may have a log hazard of minus infinity.
                if self.event_sums[i] != 0:
                    value += self.event_sums[i] * at.weights[i]
                    at.gradient[i] += self.event_sums[i]
        return value

    cdef double hazard_gradient(self, Shared* shared, Py_ssize_t unit,
                                double* gradient) noexcept nogil:
        """Write a unit's gradient for its log hazards, and return its expected events."""
        cdef double* table = shared.table + unit * self.table_size
        cdef const double* rate = shared.rate + unit * self.n
        cdef Segment* segment
        cdef Mass* mass
        cdef Py_ssize_t s, i
        cdef double expected, total = 0
        memset(table, 0, self.table_size * sizeof(double))
        memset(shared.ends, 0, self.n * sizeof(double))
        memset(gradient, 0, self.n * sizeof(double))
        for s in range(self.n_segments):
            segment, mass = &self.segments[s], &shared.mass[s * self.n_hidden + unit]
            table[segment.low_cell] += mass.whole
            shared.ends[segment.tail] += mass.tail
            if segment.head >= 0:
                table[segment.high_cell] += mass.whole
                shared.ends[segment.head] += mass.head
            if self.n_hidden > 1:
                gradient[segment.tail] += mass.events
        spread_range_table(table, self.n, self.n_levels)
        for i in range(self.n):
            expected = rate[i] * (table[i] * self.widths[i] + shared.ends[i])
            gradient[i] -= expected
            total += expected
        return total

    cdef void sum_tiles(self, Py_ssize_t first, Py_ssize_t stop, Evaluation* at, char* private,
                        double* sums) noexcept nogil:
        if self.item_size == 8:
            pass_over_tiles(self, first, stop, at, <double*>private, sums)
        else:
            pass_over_tiles(self, first, stop, at, <float*>private, sums)


cdef void prepare(SurvivalLikelihood model, const double* weights, Shared* shared,
                  floating* coefficients) noexcept nogil:
    """Move each unit's largest log hazard into its risk, so that no factor overflows alone."""
    cdef Py_ssize_t i, j, p = model.p, n = model.n, H = model.n_hidden
    cdef const double* unit
    cdef double* rate
    cdef double peak
    for j in range(H):
        unit, rate = weights + j * (p + n), shared.rate + j * n
        peak = -INFINITY
        for i in range(n):
            peak = max(peak, unit[p + i])
        for i in range(p):
            coefficients[i * H + j] = <floating>unit[i]
        coefficients[p * H + j] = <floating>(peak if peak > -INFINITY else 0)
        shared.peak[j] = coefficients[p * H + j]
        for i in range(n):
            rate[i] = unit[p + i] - shared.peak[j]
        model.doubles.exp(rate, n)
        model.doubles.multiply(shared.ends, rate, &model.widths[0], n)
        fill_range_table(shared.table + j * model.table_size, shared.ends, n, model.n_levels)


cdef void pass_over_tiles(SurvivalLikelihood model, Py_ssize_t first, Py_ssize_t stop,
                          Evaluation* at, floating* private, double* sums) noexcept nogil:
    """Sum minus the coefficients' gradient and, with several units, the event term."""
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t tile, width, filled, j, p = model.p, H = model.n_hidden
    cdef floating* risk = private
    cdef floating* share = risk + H * model.tiles.width
    cdef floating* lanes = share + (H + 2) * model.tiles.width
    cdef const floating* rows
    cdef double event_term = 0
    cdef Shared shared
    model.carve(at.scratch, &shared)
    memset(lanes, 0, p * H * SUM_BYTES)
    for tile in range(first, stop):
        rows, width = <floating*>tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        filled = min(width, model.tiles.n_rows - tile * model.tiles.width)
        simd.affine(risk, rows, shared.coefficients, p, H, width)
        if H > 1:
            event_term += share_events(model, &shared, at.weights, tile, risk, share)
        simd.exp(risk, H * width)
        for j in range(H):
            if model.weight_row >= 0:
                simd.multiply(risk + j * width, risk + j * width, rows + model.weight_row * width,
                              width)
            expect_events(model, &shared, tile, j, risk + j * width)
            if filled < width:
                memset(risk + j * width + filled, 0, (width - filled) * sizeof(floating))
        if H > 1:
            simd.add_scaled(risk, risk, -1, share, H * width)
        simd.outer(lanes, rows, risk, p, H, width)
    simd.fold(sums, lanes, p * H)
    sums[p * H] = event_term


cdef inline void expect_events(SurvivalLikelihood model, Shared* shared, Py_ssize_t tile,
                               Py_ssize_t unit, floating* risk) noexcept nogil:
    """Turn a unit's risks into expected events, and note each segment's mass."""
    cdef Py_ssize_t s, r, width = tile_width(model.tiles, tile)
    cdef const floating* rows = <floating*>tile_start(model.tiles, tile)
    cdef const floating* in_tail = rows + model.tail_row * width
    cdef const floating* in_head = rows + max(model.head_row, 0) * width
    cdef const double* rate = shared.rate + unit * model.n
    cdef const double* table = shared.table + unit * model.table_size
    cdef const Segment* segment
    cdef Mass* mass
    cdef double whole, head, tail, hazard, before
    cdef double sums[2]
    cdef bint has_head
    for s in range(model.first_segment[tile], model.first_segment[tile + 1]):
        segment, mass = &model.segments[s], &shared.mass[s * model.n_hidden + unit]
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
            whole += risk[r]
            tail += risk[r] * in_tail[r]
            if has_head:
                hazard += rate[segment.head] * in_head[r]
                head += risk[r] * in_head[r]
            risk[r] = <floating>(risk[r] * hazard)
        mass.whole, mass.head, mass.tail = whole, head, tail


cdef inline double share_events(SurvivalLikelihood model, Shared* shared, const double* weights,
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
