"""Real targets whose noise has heavy tails or a scale that varies, on one tile of outputs."""

from libc.math cimport exp, lgamma, log

from leapnet._core.simd cimport Primitives, primitives
from leapnet._families.family_tiles cimport (
    MOST_CASES,
    OutputTile,
    TileFamily,
    digamma,
    read_row,
    write_row,
)

# A log scale is its output, squashed so as to fall by at most this. The noise then cannot vanish on
# tied rows, or on rows that a deep network has memorised.
LOG_SCALE_FALL = 1.5
# It may rise by so much, which is 3,000-fold and only keeps it finite far from the data.
LOG_SCALE_RISE = 8.0
# The degrees of freedom are 2 + exp(x), so that the noise has a variance. x is a constant output
# plus the first of these, and is held within the second.
LOG_EXCESS_FREEDOM = (1.5, 9.0)
# A Gaussian row's precision scatters about the network's value as a Gamma, which makes it t with
# this freedom. Tied rows draw the scale down, and under thin tails the next such row can cost 1e4.
SCATTER_FREEDOM = 20.0
cdef double FALL = LOG_SCALE_FALL, FIXED_FREEDOM = SCATTER_FREEDOM
cdef double EXCESS_CENTRE = LOG_EXCESS_FREEDOM[0], EXCESS_LIMIT = LOG_EXCESS_FREEDOM[1]


cdef class ScaledTiles(TileFamily):
    """The outputs are the means and, if the noise varies, `gap` others and then the log scales.

    Each squared residual enters the residual products over its squared scale, times the expected
    precision of its Gaussian in the scale mixture.
    """

    cdef bint varies
    cdef Py_ssize_t gap
    cdef double total_weight, rise

    def __cinit__(self, Py_ssize_t n_targets, bint is_student, bint varies,
                  double rise=LOG_SCALE_RISE, Py_ssize_t gap=0):
        self.n_columns = self.n_noisy = max(n_targets, 1)
        self.n_outputs, self.n_constants = self.n_noisy * (1 + varies), self.n_noisy * is_student
        self.varies, self.rise, self.gap = varies, rise, gap

    def on(self, targets, weight):
        cdef ScaledTiles bound = ScaledTiles(
            self.n_noisy, self.n_constants > 0, self.varies, self.rise, self.gap
        )
        bound.total_weight = weight.sum()
        return bound

    cdef double add_constants(self, const double* constants, double* slopes) noexcept nogil:
        cdef double half, value = 0
        cdef Py_ssize_t target
        for target in range(self.n_noisy):
            half = (freedom(constants[target]) if self.n_constants else FIXED_FREEDOM) / 2
            value += lgamma(half + 0.5) - lgamma(half) - 0.5 * log(half)
            if not self.n_constants:
                continue
            # So far the slope is by the degrees of freedom.
            slopes[target] += self.total_weight * (
                digamma(half + 0.5) - digamma(half) - 0.5 / half
            ) / 2
            slopes[target] *= (
                2 * half - 2 if abs(constants[target] + EXCESS_CENTRE) < EXCESS_LIMIT else 0
            )
        return self.total_weight * value

    cdef double add_tile(self, OutputTile* tile) noexcept nogil:
        cdef const Primitives* simd = primitives(sizeof(double))
        cdef double[MOST_CASES] weight, residual, squashed, inverse_scale, trust, square, work
        cdef double noise, degrees, products, logs, value = 0
        cdef double rise = self.rise, per_rise = 1 / rise, per_fall = 1 / FALL
        cdef Py_ssize_t r, target, width = tile.width, size = self.n_noisy
        read_row(weight, tile, tile.weight, 0)
        for target in range(size):
            noise = tile.noise[target * (size + 1)]
            read_row(residual, tile, tile.targets, target)
            read_row(work, tile, tile.outputs, target)
            if self.varies:
                read_row(squashed, tile, tile.outputs, size + self.gap + target)
                for r in range(width):
                    squashed[r] *= per_fall if squashed[r] < 0 else per_rise
                simd.tanh(squashed, width)
                for r in range(width):
                    inverse_scale[r] = -squashed[r] * (FALL if squashed[r] < 0 else rise)
                value += simd.dot(weight, inverse_scale, width)
                simd.exp(inverse_scale, width)
            else:
                for r in range(width):
                    inverse_scale[r] = 1
            degrees = freedom(tile.constants[target]) if self.n_constants else FIXED_FREEDOM
            for r in range(width):
                residual[r] = (residual[r] - work[r]) * inverse_scale[r]
                square[r] = residual[r] * residual[r]
                work[r] = 1 + noise / degrees * square[r]
                trust[r] = weight[r] * (1 + 1 / degrees) / work[r]
            products = simd.dot(trust, square, width)
            tile.residual_products[target * (size + 1)] += products
            simd.log(work, width)
            logs = simd.dot(weight, work, width)
            value += (noise * products - (degrees + 1) * logs) / 2
            if self.n_constants:
                tile.constant_slopes[target] += (noise * products / degrees - logs) / 2
            for r in range(width):
                work[r] = noise * trust[r] * residual[r] * inverse_scale[r]
            write_row(tile, tile.delta, target, work)
            if self.varies:
                for r in range(width):
                    work[r] = (noise * trust[r] * square[r] - weight[r]) * (
                        1 - squashed[r] * squashed[r]
                    )
                write_row(tile, tile.delta, size + self.gap + target, work)
        return value


cdef inline double freedom(double constant) noexcept nogil:
    return 2 + exp(min(max(constant + EXCESS_CENTRE, -EXCESS_LIMIT), EXCESS_LIMIT))
