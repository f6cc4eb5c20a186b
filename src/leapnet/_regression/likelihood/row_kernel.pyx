"""The likelihood of rows that each have one linear predictor, under any family."""

from functools import partial

import numpy as np

from cython cimport floating
from libc.math cimport M_PI, exp, log
from libc.string cimport memcpy, memset

from leapnet._core.likelihood cimport Evaluation
from leapnet._core.simd cimport SUM_BYTES, Buffer, Primitives
from leapnet._core.tiled cimport TILE_BYTES, TiledLikelihood, Tiles, fetch, tile_start, tile_width
from leapnet._families.family_tiles cimport OutputTile, TileFamily

from leapnet._core.likelihood import checked
from leapnet._model.noise import LEAST_VARIANCE
from leapnet._threads import map_on_threads

cdef double FLOOR = LEAST_VARIANCE
# Each block of rows has its own sum for every group, and so needs this many rows for each.
cdef Py_ssize_t ROWS_PER_SUM = 8

# Without slopes, a tile's rows may share one effect, or take consecutive ones.
cdef enum:
    SCATTERED, SHARED, CONSECUTIVE


cdef class RowLikelihood(TiledLikelihood):
    """The weights are those of the inputs, any intercept, log sigma if the family has noise, the
    family's constants, and the groups' effects. `groups` counts within each of the terms, which
    have `sizes` effects. `transform` maps some rows of the inputs to the columns that are used.
    """

    cdef TileFamily family
    cdef Py_ssize_t n_inputs, n_terms, first_own, first_constant, first_effect
    cdef Py_ssize_t offset_column, weight_column  # the former is -1 if there is none
    cdef const Py_ssize_t[::1] slope_columns  # -1 where every slope is one
    cdef const int[:, ::1] places  # of each term's effect in each row, among the weights
    cdef const unsigned char[:, ::1] patterns  # of each term's places in each tile

    def __cinit__(self, inputs, targets, TileFamily family not None, weight, offset, groups, slopes,
                  sizes, bint has_intercept, dtype, transform=np.asarray, n_threads=1):
        n_rows, self.n_terms = len(inputs), len(sizes)
        targets = checked(targets, (n_rows, family.n_columns), "targets")
        weight = checked(weight, (n_rows,), "weight")
        if family.n_outputs != 1 or not groups.shape == slopes.shape == (n_rows, self.n_terms):
            raise ValueError("The family must have one output, and each group term one column.")
        self.family, self.total_weight = family.on(targets, weight), weight.sum()
        self.n_inputs = transform(inputs[:1]).shape[1]
        self.first_own = self.n_inputs + has_intercept
        self.first_constant = self.first_own + family.n_noisy
        self.n_weights = self.first_effect = self.first_constant + family.n_constants
        if self.n_weights + sum(sizes) >= 2**31:
            raise ValueError("There are too many groups.")
        places = np.zeros((self.n_terms, n_rows + TILE_BYTES), np.intc)
        for own, codes, size in zip(places, groups.T, sizes):
            if np.any((codes < 0) | (codes >= size)):
                raise ValueError("Every row must belong to one of the groups.")
            own[:n_rows] = codes
            own += self.n_weights
            self.n_weights += size
        self.places = places

        has_slope = np.any(slopes != 1, axis=0)
        extras = [slopes[:, k] for k in np.flatnonzero(has_slope)]
        self.slope_columns = np.where(has_slope, self.n_inputs + has_slope.cumsum() - 1, -1)
        self.offset_column = -1 if offset is None else self.n_inputs + len(extras)
        if offset is not None:
            extras.append(checked(offset, (n_rows,), "offset"))
        self.weight_column = self.n_inputs + len(extras)
        extras += [weight, *targets.T]

        def read(start, stop):
            return [transform(inputs[start:stop]), *[each[start:stop, None] for each in extras]]

        self.cost = n_rows * (2.0 * self.n_inputs + 8.0 * self.n_terms + 30)
        self.lay_out(
            Tiles(read, n_rows, self.n_inputs + len(extras), dtype,
                  partial(map_on_threads, n_threads=n_threads)),
            n_sums=self.n_weights + 2,
            shared_bytes=0,
            thread_bytes=5 * TILE_BYTES + (self.n_inputs + 1) * (SUM_BYTES + sizeof(double)),
        )
        width = self.tiles.width
        whole = places[:, :n_rows // width * width].reshape(self.n_terms, n_rows // width, width)
        steps = np.diff(whole)
        patterns = SHARED * (steps == 0).all(axis=2) + CONSECUTIVE * (steps == 1).all(axis=2)
        patterns[has_slope] = SCATTERED
        self.patterns = np.pad(patterns, [(0, 0), (0, 1)]).astype(np.uint8, order="C")
        self.n_blocks = max(min(self.n_blocks, n_rows // (ROWS_PER_SUM * self.n_weights + 1)), 1)

    cdef double compute(self, Evaluation* at) noexcept nogil:
        return self.conclude(at.weights, self.sum_blocks(at), at.gradient)

    cdef double conclude(self, const double* weights, double* sums,
                         double* gradient) noexcept nogil:
        """Add the terms that need no rows."""
        cdef double noise, products = sums[self.n_weights + 1], value = sums[self.n_weights]
        value += self.family.add_constants(weights + self.first_constant,
                                           sums + self.first_constant)
        if self.family.n_noisy:
            noise = self.noise(weights)
            value += 0.5 * (self.total_weight * log(noise / (2 * M_PI)) - noise * products)
            sums[self.first_own] = (noise * products - self.total_weight) * (1 - FLOOR * noise)
        memcpy(gradient, sums, self.n_weights * sizeof(double))
        return value

    cdef inline double noise(self, const double* weights) noexcept nogil:
        return 1 / (exp(2 * weights[self.first_own]) + FLOOR) if self.family.n_noisy else 0

    cdef void sum_tiles(self, Py_ssize_t first, Py_ssize_t stop, Evaluation* at, char* private,
                        double* sums) noexcept nogil:
        if self.item_size == 8:
            pass_over_tiles(self, first, stop, at.weights, <double*>private, sums, 0, NULL)
        else:
            pass_over_tiles(self, first, stop, at.weights, <float*>private, sums, 0, NULL)

    def by_row(self, weights, double shift=0):
        """Return the value, the gradient and each row's slope, with `shift` on all predictors."""
        if self.item_size != 8:
            raise ValueError("The rows' slopes need a float64 kernel.")
        cdef const double[::1] point = checked(weights, (self.n_weights,), "weights")
        cdef double[::1] gradient = np.empty(self.n_weights), sums = np.empty(self.n_sums)
        cdef double[::1] slopes = np.empty(self.tiles.n_rows + TILE_BYTES)
        cdef Buffer private = Buffer(self.thread_bytes)
        cdef double value
        with nogil:
            pass_over_tiles(self, 0, self.tiles.n_tiles, &point[0], <double*>private.data, &sums[0],
                            shift, &slopes[0])
            value = self.conclude(&point[0], &sums[0], &gradient[0])
        return value, np.asarray(gradient), np.asarray(slopes)[:self.tiles.n_rows]


cdef void pass_over_tiles(RowLikelihood model, Py_ssize_t first, Py_ssize_t stop,
                          const double* weights, floating* output, double* sums, double shift,
                          floating* row_slopes) noexcept nogil:
    """Sum the gradient, the log-likelihood and the squared residuals."""
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t tile, width, term, r, column, full = model.tiles.width, p = model.n_inputs
    cdef floating* delta = output + full
    cdef floating* work = delta + full
    cdef floating* ones = work + 2 * full
    cdef char* lanes = <char*>(ones + full)
    cdef floating* coef = <floating*>(lanes + p * SUM_BYTES)
    cdef floating* rows
    cdef const floating* values
    cdef const int* places
    cdef const double* effects
    cdef double* own_sums
    cdef double total, noise = model.noise(weights)
    cdef bint has_intercept = model.first_own > p
    cdef OutputTile part
    for r in range(p):
        coef[r] = weights[r]
    coef[p] = shift + (weights[p] if has_intercept else 0)
    for r in range(full):
        ones[r] = 1
    memset(lanes, 0, p * SUM_BYTES)
    memset(sums, 0, model.n_sums * sizeof(double))
    for tile in range(first, stop):
        rows, width = <floating*>tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        simd.affine(output, rows, coef, p, 1, width)
        fetch(model.tiles, tile + 1)
        if model.offset_column >= 0:
            simd.add_scaled(output, output, 1, rows + model.offset_column * width, width)
        for term in range(model.n_terms):
            places, column = &model.places[term, tile * full], model.slope_columns[term]
            if model.patterns[term, tile] == SHARED:
                simd.add_scaled(output, output, weights[places[0]], ones, width)
            elif model.patterns[term, tile] == CONSECUTIVE:
                effects = weights + places[0]
                for r in range(width):
                    output[r] += <floating>effects[r]
            elif column < 0:
                for r in range(width):
                    output[r] += <floating>weights[places[r]]
            else:
                for r in range(width):
                    output[r] += <floating>weights[places[r]] * rows[column * width + r]
        values = rows + model.weight_column * width
        part = OutputTile(simd, sizeof(floating), width, output, values + width, values, delta,
                          work, &noise, sums + model.n_weights + 1, True,
                          weights + model.first_constant, sums + model.first_constant)
        sums[model.n_weights] += model.family.add_tile(&part)
        if row_slopes != NULL:
            memcpy(row_slopes + tile * full, delta, width * sizeof(floating))
        if p:
            simd.outer(lanes, rows, delta, p, 1, width)
        total = simd.dot(delta, ones, width)
        if has_intercept:
            sums[p] += total
        for term in range(model.n_terms):
            places, column = &model.places[term, tile * full], model.slope_columns[term]
            if model.patterns[term, tile] == SHARED:
                sums[places[0]] += total
            elif model.patterns[term, tile] == CONSECUTIVE:
                own_sums = sums + places[0]
                for r in range(width):
                    own_sums[r] += delta[r]
            elif column < 0:
                scatter(sums, places, delta, width // 4)
            else:
                simd.multiply(work, delta, rows + column * width, width)
                scatter(sums, places, work, width // 4)
    simd.fold(sums, lanes, p)


cdef inline void scatter(double* sums, const int* places, const floating* values,
                         Py_ssize_t quarter) noexcept nogil:
    """Take the rows of a tile's quarters in turn: neighbours often share a sum, and would wait."""
    cdef Py_ssize_t r
    for r in range(quarter):
        sums[places[r]] += values[r]
        sums[places[r + quarter]] += values[r + quarter]
        sums[places[r + 2 * quarter]] += values[r + 2 * quarter]
        sums[places[r + 3 * quarter]] += values[r + 3 * quarter]
