"""Cox's log partial likelihood with its gradient, and products with its curvature.

One pass over the tiles gives the risks, and a running sum their totals in the risk sets. The
transposed sum gives each row's cumulative hazard, and a second pass over the tiles the gradient.

Where every term is a row's, a gradient takes the rows in *chunks* that stay in the cache for both
passes. A chunk then lacks only the hazard of the earlier times that come after it, which is one
number: it multiplies the chunk's sum of risks times inputs, once all the chunks are done.
"""

from functools import partial

import numpy as np

from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport NAN, isfinite
from libc.string cimport memcpy, memset

from leapnet._core.likelihood cimport Evaluation
from leapnet._core.simd cimport SUM_BYTES, Buffer, Primitives, aligned_bytes, primitives
from leapnet._core.tiled cimport TILE_BYTES, TiledLikelihood, Tiles, fetch, tile_start, tile_width
from leapnet._survival.cox.risk_sums cimport Steps, average_ties, spread_risk_sets, sum_risk_sets

from leapnet._core.likelihood import checked
from leapnet._threads import map_on_threads

# Log risks are held within these, in float32 and float64. Past them, a row is all or none of its
# risk sets anyway.
cdef double[2] REACH = [80, 300]
cdef Py_ssize_t CHUNK_BYTES = 1 << 18, FEWEST_CHUNK_ROWS = 512, MOST_CHUNK_ROWS = 4096


cdef struct Chunk:
    Py_ssize_t start, last_cut, stop, first_tie, stop_tie


# What a chunk leaves for the others. Its (2, p) sums of the inputs follow.
cdef struct Totals:
    double carry  # the running sum before it
    double risk  # since its last cut
    double value
    double hazard  # of its terms before its first cut


# The shared scratch of one evaluation.
cdef struct Common:
    double** hazard  # each place's cumulative hazard; NULL during the first pass
    void* coefficients  # (p + 1,) and then (c + 1, J), in the tiles' type
    void* risk  # (cells, stride) in the tiles' type
    double* slots
    double* sums  # for each term
    double* jumps
    double* places
    double* residuals  # of the rows, if there are groups
    char* totals  # of each chunk


cdef const void* start_of(array) except NULL:
    return <const void*><size_t>array.ctypes.data


cdef class CoxLikelihood(TiledLikelihood):
    """The likelihood of the coefficients, the varying weights, one idle weight and the effects.

    `sets` is the rows' `RiskSets`, and `terms` a filled `KernelTerms`, whose offset includes the
    log of each row's weight. `transform` maps a chunk of rows of `inputs` to the inputs to use.
    """

    cdef Py_ssize_t p, n_varying, n_functions, n_cells, stride, n_grouped, n_dense
    cdef Steps steps
    cdef bint has_offset
    cdef double constant
    cdef const double[::1] centre
    cdef const Py_ssize_t[::1] n_reached  # cells, by each tile
    cdef const Py_ssize_t[:, ::1] group_weight  # (terms, rows): whose effect each row has
    cdef const double[:, ::1] group_slope
    cdef const void* events
    cdef const void* time_basis
    cdef const void* basis_back
    cdef const Primitives* doubles
    cdef list kept
    # For chunks. The events' log risks add up to `event_sums` times the weights, and a constant.
    cdef Py_ssize_t n_chunks, chunk_rows, totals_bytes
    cdef const Chunk* chunks
    cdef const Py_ssize_t* ties
    cdef const void* cuts
    cdef const void* term_weight
    cdef const void* ones
    cdef const double[::1] event_sums
    cdef double event_offset
    cdef readonly object sets

    def __cinit__(self, inputs, sets, terms, weight, dtype="float64", transform=None, *,
                  by_cell=False, n_threads=1):
        order, transform = sets.order, transform or np.asarray
        if np.ndim(inputs) != 2 or not len(inputs) == len(order) == len(terms.offset):
            raise ValueError("The inputs, risk sets and terms must have the same rows.")
        # Only differences between rows matter, and about a typical row they keep their digits.
        typical = order[::len(order) // 31 + 1]
        self.centre = centre = np.median(transform(inputs[typical]), axis=0).astype(float)
        self.sets, self.p, self.n_cells, self.stride = sets, len(centre), sets.n_cells, sets.stride
        self.n_varying, self.n_grouped = terms.varying.shape[1], terms.groups.shape[1]
        self.n_functions = len(terms.time_basis) if self.n_varying else 0
        if self.n_cells != (terms.time_basis.shape[1] if self.n_varying else 1):
            raise ValueError("The risk sets must have the intervals of the varying effects.")
        self.n_dense = self.p + self.n_varying * self.n_functions
        self.n_weights = self.n_dense + 1 + terms.n_effects
        log_weight = np.log(checked(weight, (len(order),), "weight")[order])
        offset = terms.offset[order] + log_weight
        self.has_offset = offset.any()
        events, input_sums = sets.events.sum(axis=0)[:len(order)], {}
        self.constant, self.event_offset = -events @ log_weight, events @ offset

        def read(start, stop):
            rows = order[start:stop]
            chunk = (transform(inputs.take(rows, axis=0)) - centre).astype(dtype, copy=False)
            input_sums[start] = events[start:stop] @ chunk
            return [chunk, terms.varying[rows]] + [offset[start:stop, None]] * self.has_offset

        cdef Tiles tiles = Tiles(read, len(order), self.p + self.n_varying + self.has_offset, dtype,
                                 partial(map_on_threads, n_threads=n_threads))
        self.group_weight = np.ascontiguousarray(terms.groups[order].T + self.n_dense + 1)
        self.group_slope = np.ascontiguousarray(terms.slopes[order].T)
        n_reached = np.ones(tiles.n_tiles, np.intp)
        if self.n_cells > 1:
            cell, position = np.divmod(sets.place, sets.stride)
            np.maximum.at(n_reached, position // tiles.width, cell + 1)
        self.n_reached, self.doubles, self.kept = n_reached, primitives(sizeof(double)), []
        self.events = self.keep(sets.events, dtype)
        self.time_basis = self.keep(np.pad(terms.time_basis, [(0, 1), (0, 0)]), dtype)
        self.basis_back = self.keep(np.pad(terms.time_basis.T, [(0, 1), (0, 0)]), dtype)
        self.keep_steps(sets)
        if sets.by_row is not None and not self.n_varying:
            self.keep_chunks(sets.by_row, tiles, dtype)
            by_group = (self.group_slope * events).ravel()
            sums = np.bincount(np.ravel(self.group_weight), by_group, self.n_weights).astype(float)
            sums[:self.p] = sum([input_sums[start] for start in sorted(input_sums)])
            self.event_sums = sums
        self.cost = len(order) * (2.0 * self.p + (10 + 2.0 * self.n_functions) * self.n_cells + 10)
        self.lay_out(
            tiles,
            n_sums=self.n_dense + 1,
            shared_bytes=self.carve(NULL, NULL),
            thread_bytes=((1 + self.n_functions + self.n_cells) * TILE_BYTES
                          + 2 * (self.n_dense * SUM_BYTES + self.chunk_rows * tiles.item_size)),
        )

    cdef const void* keep(self, values, dtype) except NULL:
        self.kept.append(np.ascontiguousarray(values, dtype))
        return start_of(self.kept[len(self.kept) - 1])

    cdef int keep_steps(self, sets) except -1:
        cdef Steps* steps = &self.steps
        steps.n_sums, steps.n_times = len(sets.restarts) - 1, len(sets.after)
        steps.n_steps, steps.n_terms = sets.restarts[steps.n_sums], len(sets.share)
        steps.n_places = self.n_cells * self.stride
        if len(sets.place):
            steps.place = <Py_ssize_t*>self.keep(sets.place, np.intp)
            steps.sign = <double*>self.keep(sets.sign, float)
        steps.restarts = <Py_ssize_t*>self.keep(sets.restarts, np.intp)
        steps.before = <Py_ssize_t*>self.keep(sets.before, np.intp)
        steps.after = <Py_ssize_t*>self.keep(sets.after, np.intp)
        steps.first_term = <Py_ssize_t*>self.keep(sets.first_term, np.intp)
        steps.share = <double*>self.keep(sets.share, float)
        steps.weight = <double*>self.keep(sets.weight, float)
        return 0

    cdef int keep_chunks(self, by_row, Tiles tiles, dtype) except -1:
        cdef Py_ssize_t size = CHUNK_BYTES // max(tiles.stride, 1) * tiles.width
        chunks = by_row.chunks(tiles.n_rows, min(max(size, FEWEST_CHUNK_ROWS), MOST_CHUNK_ROWS))
        # A chunk shares a tile with each neighbour, and the running sums reach a little further.
        self.chunk_rows = ((chunks[:, 2] - chunks[:, 0]).max() // tiles.width + 4) * tiles.width
        self.n_chunks, self.chunks = len(chunks), <Chunk*>self.keep(chunks, np.intp)
        self.totals_bytes = aligned_bytes(sizeof(Totals) + 2 * self.p * sizeof(double))
        self.ties = <Py_ssize_t*>self.keep(np.append(by_row.ties, 0), np.intp)
        self.cuts, self.term_weight = self.keep(by_row.cuts, dtype), self.keep(by_row.weight, dtype)
        self.ones = self.keep(np.ones(FEWEST_CHUNK_ROWS), dtype)
        return 0

    def expand(self, points, int n_threads=1):
        """Return the mean log-likelihood and gradient over some rows of weights, and risks.

        Those (cells, stride) risks expect the points' mean events, at their mean's hazards.
        """
        points = np.atleast_2d(points)
        cdef const double[:, ::1] table = checked(
            np.vstack([points] + [points.mean(axis=0)] * (len(points) > 1)),
            (len(points) + (len(points) > 1), self.n_weights), "points"
        )
        if self.item_size != 8:
            raise ValueError("Only a float64 kernel gives risks.")
        cdef Py_ssize_t k, i, n_points = len(points), size = self.steps.n_places
        cdef double[:, ::1] gradients = np.zeros((table.shape[0], self.n_weights))
        cdef double[::1] values = np.zeros(table.shape[0]), result = np.zeros(size)
        cdef Buffer scratch = Buffer(self.scratch_bytes(max(n_threads, 1)))
        cdef Common shared
        cdef Evaluation at = Evaluation(NULL, NULL, NULL, NULL, NULL, scratch.data,
                                        max(n_threads, 1))
        self.carve(scratch.data, &shared)
        cdef const double* risk = <double*>shared.risk
        with nogil:
            for k in range(table.shape[0]):
                at.weights, at.gradient = &table[k, 0], &gradients[k, 0]
                values[k] = self.in_two_passes(&at)
                for i in range(size if shared.hazard[0] != NULL else 0):
                    if k < n_points:
                        result[i] += risk[i] * (shared.hazard[0][i] if n_points > 1 else 1)
                    elif shared.hazard[0][i] > 0:
                        result[i] /= n_points * shared.hazard[0][i]
                    else:
                        result[i] = risk[i]
        return (np.mean(values[:n_points]), np.mean(gradients[:n_points], axis=0),
                np.reshape(result, (self.n_cells, self.stride)))

    def sums(self, values):
        """Return each term's sum of (cells, stride) values over its risk set."""
        cdef const double[:, ::1] table = checked(values, (self.n_cells, self.stride), "values")
        cdef double[::1] result = np.zeros(self.steps.n_terms + 1), slots = self.new_slots()
        sum_risk_sets(&self.steps, &table[0, 0], &slots[0], &result[0])
        return np.asarray(result)[:self.steps.n_terms]

    def spread(self, amounts):
        """Return for each place the sum of the terms' amounts, over the risk sets that hold it."""
        cdef const double[::1] own = self.padded(amounts)
        cdef double[::1] slots = self.new_slots(), places = np.zeros(self.steps.n_places)
        cdef double* result = spread_risk_sets(&self.steps, &own[0], &slots[0], &places[0])
        return np.array(<double[:self.n_cells, :self.stride]>result)

    def covariances(self, risk, expected, amounts, const double[:, :] columns, along):
        """Return ``expected * v - risk * spread(amounts * sums(risk * v))`` for each column.

        v is the column of the sorted rows, times ``along`` the cells: (columns, cells, rows).
        """
        shape = (self.n_cells, self.stride)
        cdef const double[:, ::1] r = checked(risk, shape, "risk")
        cdef const double[:, ::1] mean = checked(expected, shape, "expected")
        cdef const double[::1] scale = checked(along, (self.n_cells,), "along")
        cdef const double[::1] own = self.padded(amounts)
        cdef Py_ssize_t j, k, i, n = self.tiles.n_rows, stride = self.stride
        if columns.shape[0] != n:
            raise ValueError("The columns must have the kernel's rows.")
        result = np.empty((columns.shape[1], self.n_cells, n))
        cdef double[:, :, ::1] out = result
        cdef double[::1] slots = self.new_slots(), work = np.zeros(self.steps.n_places)
        cdef double[::1] sums = np.zeros(self.steps.n_terms + 1), column = np.empty(n)
        cdef const double* back
        with nogil:
            for j in range(columns.shape[1]):
                for i in range(n):
                    column[i] = columns[i, j]
                for k in range(self.n_cells):
                    for i in range(n):
                        work[k * stride + i] = r[k, i] * column[i] * scale[k]
                sum_risk_sets(&self.steps, &work[0], &slots[0], &sums[0])
                self.doubles.multiply(&sums[0], &sums[0], &own[0], self.steps.n_terms)
                back = spread_risk_sets(&self.steps, &sums[0], &slots[0], &work[0])
                for k in range(self.n_cells):
                    for i in range(n):
                        out[j, k, i] = (mean[k, i] * column[i] * scale[k]
                                        - r[k, i] * back[k * stride + i])
        return result

    def log_jumps(self, const double[:, :] points, bounds):
        """Return for each row of weights the log of the hazard's jumps, summed between some terms.

        The hazard is that of a row whose inputs are zero.
        """
        bounds = checked(bounds, (len(bounds),), "bounds", np.intp)
        is_ordered = np.all(np.diff(bounds, prepend=0, append=self.steps.n_terms) >= 0)
        is_packed = points.shape[1] == 1 or points.strides[1] == sizeof(double)
        if not (is_ordered and is_packed and points.shape[1] == self.n_weights):
            raise ValueError("The weights or bounds do not fit the kernel.")
        cdef const Py_ssize_t[::1] ends = bounds
        totals = np.zeros((points.shape[0], len(bounds) - 1))
        cdef double[:, ::1] out = totals
        cdef Buffer scratch = Buffer(self.scratch_bytes(1))
        cdef Evaluation at = Evaluation(NULL, NULL, NULL, NULL, NULL, scratch.data, 1)
        cdef Common shared
        cdef Py_ssize_t row, span, k
        cdef double total
        self.carve(scratch.data, &shared)
        with nogil:
            for row in range(points.shape[0]):
                at.weights = &points[row, 0]
                self.find_jumps(&at, &shared)
                for span in range(out.shape[1]):
                    total = 0
                    for k in range(ends[span], ends[span + 1]):
                        total += shared.jumps[k]
                    out[row, span] = total
        return np.log(totals) - (np.asarray(points)[:, :self.p] @ np.asarray(self.centre))[:, None]

    cdef padded(self, amounts):
        # One more, so that the first has an address even if there are no terms.
        return np.append(checked(amounts, (self.steps.n_terms,), "amounts"), 0)

    cdef new_slots(self):
        return np.empty(max(self.steps.n_steps, self.steps.n_places) + 1)

    cdef Py_ssize_t carve(self, char* scratch, Common* shared) noexcept nogil:
        """Point `shared` into `scratch`, and return the bytes that it takes."""
        cdef Py_ssize_t n_places = self.steps.n_places, header = aligned_bytes(sizeof(double*))
        cdef Py_ssize_t n_slots = max(self.steps.n_steps, n_places) + 1
        cdef Py_ssize_t first = header + aligned_bytes(8 * (self.n_dense + 1 + self.n_functions))
        cdef Py_ssize_t second = first + self.n_chunks * self.totals_bytes
        cdef Py_ssize_t n_own = n_places if self.steps.place != NULL else 0
        if shared != NULL:
            shared.hazard, shared.coefficients = <double**>scratch, scratch + header
            shared.totals, shared.risk = scratch + first, scratch + second
            shared.slots = <double*>shared.risk + n_places
            shared.sums = shared.slots + n_slots
            shared.jumps = shared.sums + self.steps.n_terms
            shared.places = shared.jumps + self.steps.n_terms
            shared.residuals = shared.places + n_own
        return second + sizeof(double) * (n_places + n_slots + 2 * self.steps.n_terms + n_own
                                          + (self.stride if self.n_grouped else 0))

    cdef double find_jumps(self, Evaluation* at, Common* shared) noexcept nogil:
        """Set the risks, their sums and the jumps. Return the events' log risks, or NaN."""
        cdef Py_ssize_t k
        cdef double value, check = 0
        cdef double* sums = shared.sums
        cdef double* jumps = shared.jumps
        cdef const double* weight = self.steps.weight
        shared.hazard[0] = NULL
        if self.item_size == 8:
            copy_weights(self, at.weights, <double*>shared.coefficients)
            value = self.sum_blocks(at)[self.n_dense]
            sum_risk_sets(&self.steps, <double*>shared.risk, shared.slots, sums)
        else:
            copy_weights(self, at.weights, <float*>shared.coefficients)
            value = self.sum_blocks(at)[self.n_dense]
            sum_risk_sets(&self.steps, <float*>shared.risk, shared.slots, sums)
        for k in range(self.steps.n_terms):
            jumps[k] = weight[k] / sums[k]
        # Only where rows are taken out can rounding leave a sum that is not positive.
        for k in range(self.steps.n_terms if self.steps.place != NULL else 0):
            check += not sums[k] > 1e-200
        return NAN if check else value

    cdef double compute(self, Evaluation* at) noexcept nogil:
        cdef double value = NAN
        if self.n_chunks and self.item_size == 8:
            value = in_chunks(self, at, <double*>NULL)
        elif self.n_chunks:
            value = in_chunks(self, at, <float*>NULL)
        return value if isfinite(value) else self.in_two_passes(at)

    cdef double in_two_passes(self, Evaluation* at) noexcept nogil:
        cdef Common shared
        cdef Py_ssize_t i, j
        self.carve(at.scratch, &shared)
        cdef double value = self.find_jumps(at, &shared)
        memset(at.gradient, 0, self.n_weights * sizeof(double))
        if value != value:
            return NAN
        self.doubles.log(shared.sums, self.steps.n_terms)
        value -= self.doubles.dot(self.steps.weight, shared.sums, self.steps.n_terms)
        shared.hazard[0] = spread_risk_sets(&self.steps, shared.jumps, shared.slots, shared.places)
        memcpy(at.gradient, self.sum_blocks(at), self.n_dense * sizeof(double))
        for j in range(self.n_grouped):
            for i in range(self.tiles.n_rows):
                at.gradient[self.group_weight[j, i]] += self.group_slope[j, i] * shared.residuals[i]
        return value + self.constant

    cdef void sum_tiles(self, Py_ssize_t first, Py_ssize_t stop, Evaluation* at, char* private,
                        double* sums) noexcept nogil:
        cdef Common shared
        self.carve(at.scratch, &shared)
        memset(sums, 0, self.n_sums * sizeof(double))
        if shared.hazard[0] == NULL and self.item_size == 8:
            sums[self.n_dense] = set_risks(self, first, stop, at.weights, &shared, <double*>private)
        elif shared.hazard[0] == NULL:
            sums[self.n_dense] = set_risks(self, first, stop, at.weights, &shared, <float*>private)
        elif self.item_size == 8:
            sum_gradient(self, first, stop, &shared, <double*>private, sums)
        else:
            sum_gradient(self, first, stop, &shared, <float*>private, sums)


cdef void copy_weights(CoxLikelihood model, const double* weights, floating* out) noexcept nogil:
    """Lay the weights out for `affine`, with biases of zero."""
    cdef Py_ssize_t i
    memset(out, 0, (model.n_dense + 1 + model.n_functions) * sizeof(floating))
    for i in range(model.n_dense):
        out[i + (i >= model.p)] = <floating>weights[i]


cdef inline void set_steady(CoxLikelihood model, Py_ssize_t tile, const double* weights,
                            Common* shared, floating* out) noexcept nogil:
    """Write a tile's log risks, without the varying effects."""
    cdef Py_ssize_t j, r, width = tile_width(model.tiles, tile), row = tile * model.tiles.width
    cdef const floating* rows = <floating*>tile_start(model.tiles, tile)
    model.simd.affine(out, rows, shared.coefficients, model.p, 1, width)
    if model.has_offset:
        model.simd.add_scaled(out, out, 1, rows + (model.p + model.n_varying) * width, width)
    for j in range(model.n_grouped):
        for r in range(min(width, model.tiles.n_rows - row)):
            out[r] += model.group_slope[j, row + r] * weights[model.group_weight[j, row + r]]


cdef double set_risks(CoxLikelihood model, Py_ssize_t first, Py_ssize_t stop, const double* weights,
                      Common* shared, floating* steady) noexcept nogil:
    """Write some tiles' risks, and return the sum of their events' log risks."""
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t tile, width, row, k, r, p = model.p
    cdef floating* by_function = steady + model.tiles.width
    cdef floating* by_cell = by_function + model.n_functions * model.tiles.width
    cdef floating* risk
    cdef const floating* rows
    cdef floating reach = <floating>REACH[sizeof(floating) == 8], log_risk
    cdef double value = 0
    for tile in range(first, stop):
        rows, width = <floating*>tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        row = tile * model.tiles.width
        set_steady(model, tile, weights, shared, steady)
        fetch(model.tiles, tile + 1)
        if model.n_varying:
            simd.affine(by_function, rows + p * width, <floating*>shared.coefficients + p + 1,
                        model.n_varying, model.n_functions, width)
            simd.affine(by_cell, by_function, model.time_basis, model.n_functions, model.n_cells,
                        width)
        for k in range(model.n_reached[tile]):
            risk, rows = <floating*>shared.risk + k * model.stride + row, steady
            if model.n_varying:
                simd.add_scaled(risk, steady, 1, by_cell + k * width, width)
                rows = risk
            for r in range(width):
                log_risk = reach if rows[r] > reach else rows[r]
                risk[r] = -reach if log_risk < -reach else log_risk
            value += simd.dot(<floating*>model.events + k * model.stride + row, risk, width)
            simd.exp(risk, width)
    return value


cdef void sum_gradient(CoxLikelihood model, Py_ssize_t first, Py_ssize_t stop, Common* shared,
                       floating* residual, double* sums) noexcept nogil:
    """Sum the columns times the residuals. The tiles that were read last come first."""
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t tile, width, row, k, r, place, p = model.p
    cdef floating* by_function = residual + model.tiles.width
    cdef floating* by_cell = by_function + model.n_functions * model.tiles.width
    cdef char* lanes = <char*>(by_cell + model.n_cells * model.tiles.width)
    cdef const floating* events = <floating*>model.events
    cdef const floating* risk = <floating*>shared.risk
    cdef const double* hazard = shared.hazard[0]
    cdef const floating* rows
    cdef floating* own
    memset(lanes, 0, model.n_dense * SUM_BYTES)
    for tile in range(stop - 1, first - 1, -1):
        rows, width = <floating*>tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        row = tile * model.tiles.width
        if model.n_varying:
            memset(residual, 0, width * sizeof(floating))
            memset(by_cell, 0, model.n_cells * width * sizeof(floating))
        for k in range(model.n_reached[tile]):
            own = by_cell + k * width if model.n_varying else residual
            place = k * model.stride + row
            for r in range(width):
                own[r] = events[place + r] - risk[place + r] * <floating>hazard[place + r]
            if model.n_varying:
                simd.add_scaled(residual, residual, 1, own, width)
        if model.n_varying:
            simd.affine(by_function, by_cell, model.basis_back, model.n_cells, model.n_functions,
                        width)
            simd.outer(lanes + p * SUM_BYTES, rows + p * width, by_function, model.n_varying,
                       model.n_functions, width)
        for r in range(width if model.n_grouped else 0):
            shared.residuals[row + r] = residual[r]
        simd.outer(lanes, rows, residual, p, 1, width)
    simd.fold(sums, lanes, model.n_dense)


cdef inline Totals* totals_of(CoxLikelihood model, Common* shared, Py_ssize_t chunk) noexcept nogil:
    return <Totals*>(shared.totals + chunk * model.totals_bytes)


cdef double in_chunks(CoxLikelihood model, Evaluation* at, floating* private) noexcept nogil:
    """Return the log-likelihood and write the gradient; or NaN, if a log risk is out of reach."""
    cdef Common shared
    cdef Py_ssize_t c, k, first = 0, size = model.thread_bytes // sizeof(floating)
    cdef int n_threads = min(at.n_threads, model.n_blocks, model.n_chunks)
    cdef double carry = 0
    cdef Totals* totals
    model.carve(at.scratch, &shared)
    private = <floating*>(at.scratch + model.shared_bytes + model.n_blocks * model.sums_bytes)
    copy_weights(model, at.weights, <floating*>shared.coefficients)
    # Threads meet between a chunk's two passes, to learn the running sum before it.
    while first < model.n_chunks + n_threads:
        if n_threads == 1:
            take_turn(model, first, 1, at.weights, &shared, private)
        else:
            for k in prange(n_threads, num_threads=n_threads, schedule="static"):
                take_turn(model, first + k, n_threads, at.weights, &shared, private + k * size)
        for c in range(first, min(first + n_threads, model.n_chunks)):
            totals = totals_of(model, &shared, c)
            totals.carry = carry
            carry = totals.risk + (carry if model.chunks[c].last_cut < 0 else 0)
        first += n_threads
    return join_chunks(model, at, &shared, <floating*>shared.risk)


cdef inline void take_turn(CoxLikelihood model, Py_ssize_t c, Py_ssize_t step,
                           const double* weights, Common* shared, floating* private) noexcept nogil:
    if 0 <= c - step < model.n_chunks:
        finish_chunk(model, c - step, tiles_to(model, c - step, c), shared, private)
    if c < model.n_chunks:
        begin_chunk(model, c, tiles_to(model, c, c + step), weights, shared, private)


cdef inline Py_ssize_t tiles_to(CoxLikelihood model, Py_ssize_t c, Py_ssize_t later) noexcept nogil:
    if later >= model.n_chunks:
        return model.tiles.n_tiles
    return (model.chunks[later].start - model.chunks[c].start) // model.tiles.width


cdef void begin_chunk(CoxLikelihood model, Py_ssize_t c, Py_ssize_t ahead, const double* weights,
                      Common* shared, floating* risk) noexcept nogil:
    """Write the risks of a chunk's tiles, with zeros for the rows that are not its own."""
    cdef Chunk chunk = model.chunks[c]
    cdef Totals* totals = totals_of(model, shared, c)
    cdef Py_ssize_t tile, width, row, full = model.tiles.width, origin = chunk.start // full * full
    cdef double reach = REACH[sizeof(floating) == 8]
    cdef floating* own
    totals.value = totals.risk = 0
    for tile in range(origin // full, (chunk.stop - 1) // full + 1):
        own, width = risk + tile * full - origin, tile_width(model.tiles, tile)
        set_steady(model, tile, weights, shared, own)
        fetch(model.tiles, tile + ahead, 0, 2)
        if not model.simd.dot(own, own, width) < reach * reach:
            totals.value = NAN
        model.simd.exp(own, width)
    memset(risk, 0, (chunk.start - origin) * sizeof(floating))
    memset(risk + chunk.stop - origin, 0, full * sizeof(floating))
    row = max(chunk.start, chunk.last_cut)
    while row < chunk.stop < model.tiles.n_rows:
        width = min(chunk.stop - row, FEWEST_CHUNK_ROWS)
        totals.risk += model.simd.dot(risk + row - origin, model.ones, width)
        row += width


cdef void finish_chunk(CoxLikelihood model, Py_ssize_t c, Py_ssize_t ahead, Common* shared,
                       floating* risk) noexcept nogil:
    """Sum the inputs times the events that its own terms expect, and times its last run's risks."""
    cdef const Primitives* simd = model.simd
    cdef Chunk chunk = model.chunks[c]
    cdef Totals* totals = totals_of(model, shared, c)
    cdef Py_ssize_t tile, width, r, full = model.tiles.width, origin = chunk.start // full * full
    cdef Py_ssize_t count = chunk.stop - chunk.start, p = model.p
    cdef const floating* cuts = <floating*>model.cuts + chunk.start
    cdef floating* hazard = risk + model.chunk_rows
    cdef floating* own = hazard + chunk.start - origin
    cdef char* lanes = <char*>(hazard + model.chunk_rows)
    cdef const char* rows
    memcpy(hazard, risk, (chunk.stop - origin + full) * sizeof(floating))
    average_ties(hazard - origin, model.ties, chunk.first_tie, chunk.stop_tie)
    totals.value -= simd.risk_jumps(own, cuts, <floating*>model.term_weight + chunk.start,
                                    totals.carry, count)
    totals.hazard = simd.sums_backwards(own, cuts, count)
    average_ties(hazard - origin, model.ties, chunk.first_tie, chunk.stop_tie)
    simd.multiply(own, own, risk + chunk.start - origin, count)
    memset(risk, 0, max(chunk.last_cut - origin, 0) * sizeof(floating))
    for r in range(count if model.n_grouped else 0):
        shared.residuals[chunk.start + r] = own[r]
        (<floating*>shared.risk)[chunk.start + r] = risk[chunk.start - origin + r]
    memset(lanes, 0, 2 * p * SUM_BYTES)
    for tile in range(origin // full, (chunk.stop - 1) // full + 1):
        rows, width = tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        simd.outer(lanes, rows, hazard + tile * full - origin, p, 1, width)
        fetch(model.tiles, tile + ahead, 1, 2)
        if not cuts[count]:
            simd.outer(lanes + p * SUM_BYTES, rows, risk + tile * full - origin, p, 1, width)
    simd.fold(<double*>(totals + 1), lanes, 2 * p)


cdef double join_chunks(CoxLikelihood model, Evaluation* at, Common* shared,
                        const floating* risk) noexcept nogil:
    cdef Py_ssize_t c, i, j
    cdef const Chunk* chunk
    cdef const Totals* totals
    cdef const double* sums
    cdef double hazard = 0, value = model.constant + model.event_offset
    value += model.doubles.dot(&model.event_sums[0], at.weights, model.n_weights)
    memcpy(at.gradient, &model.event_sums[0], model.n_weights * sizeof(double))
    for c in range(model.n_chunks - 1, -1, -1):
        chunk, totals = &model.chunks[c], totals_of(model, shared, c)
        sums = <double*>(totals + 1)
        for i in range(model.p):
            at.gradient[i] -= sums[i] + hazard * sums[model.p + i]
        for j in range(model.n_grouped):
            for i in range(chunk.start, chunk.stop):
                at.gradient[model.group_weight[j, i]] -= (
                    model.group_slope[j, i] * (shared.residuals[i] + hazard * risk[i])
                )
        hazard = totals.hazard + (hazard if chunk.last_cut < 0 else 0)
        value += totals.value
    return value
