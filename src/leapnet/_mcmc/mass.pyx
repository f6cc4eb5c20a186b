"""A diagonal mass matrix: the present prior precision plus a curvature learnt in warm-up.

The curvature is multiplied by a gain, which follows the noise precision and the likelihood's power,
so the step size holds good as those wander. For a weight into a hidden unit the gain also holds the
prior variance of the paths from that unit to the outputs. A local mass takes the paths' present
squared weights instead. A unit that matters little is then light and moves fast, and the step is
not set by the one that matters most.

With S one over the root of the mass, trajectories follow dq = S p and dp = S grad log density. No
element of S depends on its own weight, so this flow has no divergence and keeps the density times a
standard normal in p, with no further term (Ma, Chen and Fox 2015). Each layer's drift is a shear
given the later layers, and so the leapfrog stays explicit, reversible and of unit Jacobian.
"""

import numpy as np

from libc.math cimport exp, isfinite, log, sqrt
from libc.string cimport memset

from leapnet._mcmc.chain cimport Chain

from leapnet._core.likelihood import checked

# Shares of the warm-up. The curvature is averaged between each of these and the next.
cdef double[5] WINDOW_ENDS = [0.05, 0.1, 0.2, 0.4, 0.7]
cdef double FEWEST_CURVATURE_DRAWS = 8
# A local mass keeps this share of the prior variance, so that it is smooth where a weight is zero.
cdef double FLOOR = 0.1


cdef class Mass(Update):
    """`hint` supplies a first curvature, the pools of exchangeable weights and the layers.

    It is an `Update` only for the memory that a checkpoint keeps.
    """

    def __init__(self, Chain chain, hint, bint is_local):
        cdef Py_ssize_t size = chain.n_weights
        pools = np.arange(size) if hint.pools is None else hint.pools
        pools = checked(pools, (size,), "pools", np.intp)
        if np.any((pools < 0) | (pools >= size)):
            raise ValueError("Pools must be numbered from 0, and be no more than the weights.")
        self.pools = pools
        # Any other model is a single layer of biases.
        self.layers = Layers([0, size] if hint.sizes is None else hint.sizes)
        if self.layers.n_weights > size:
            raise ValueError(f"Layers of sizes {hint.sizes} do not have {size} weights.")
        self.n_direct = hint.n_direct
        if hint.holds_noise:
            self.held_noise = self.allocate(1, "held_noise")
        self.is_local = is_local and self.layers.n_layers > 1
        self.curvature = self.allocate(size, "curvature")
        self.arrays["curvature"][:] = hint.curvature
        self.sums = self.allocate(size + 2, "curvature_sums")
        self.gains = self.allocate(self.layers.n_activations)
        self.scale, self.local_scale = self.allocate(size), self.allocate(size)
        self.work = self.allocate(2 * size)

    cdef void set_scale(self) noexcept nogil:
        """Take in the chain's present precisions, noise and power."""
        cdef Py_ssize_t i, layer, last = self.layers.n_layers - 1, size = self.chain.n_targets
        cdef double noise = 0
        for i in range(size):
            noise += self.chain.noise[i * (size + 1)]
        if self.held_noise:
            if self.chain.counters.iteration < self.chain.n_warmup:
                self.held_noise[0] = noise
            noise = self.held_noise[0] or noise
        # In a model with no layers, every weight is an output.
        cdef Py_ssize_t n_noisy = size if self.layers.size[0] or not size else self.layers.n_outputs
        for i in range(self.layers.n_outputs):
            self.gains[self.layers.first_activation[last] + i] = (
                self.chain.counters.power * (noise / size if i < n_noisy else 1)
            )
        for i in range(self.layers.n_weights, self.chain.n_weights):
            self.scale[i] = self.local_scale[i] = 1 / sqrt(
                self.chain.weight_precision[i] + self.extra_gain(i) * self.curvature[i]
            )
        self.scale_layer(last, self.scale)
        self.scale_layer(last, self.local_scale)
        for layer in range(last, 0, -1):
            self.pass_gains_back(layer, NULL)
            self.scale_layer(layer - 1, self.scale)

    cdef double extra_gain(self, Py_ssize_t weight) noexcept nogil:
        """Return the gain of a weight that is in no layer."""
        if weight < self.layers.n_weights + self.n_direct:
            return self.gains[self.layers.first_activation[self.layers.n_layers - 1]]
        return self.chain.counters.power

    cdef void scale_layer(self, Py_ssize_t layer, double* scale) noexcept nogil:
        cdef Py_ssize_t _, unit, width = self.layers.size[layer + 1]
        cdef Py_ssize_t first = self.layers.first_weight[layer], i = first
        cdef const double* gains = self.gains + self.layers.first_activation[layer]
        cdef const double* precision = self.chain.weight_precision
        cdef const double* curvature = self.curvature
        for _ in range(self.layers.size[layer] + 1):
            for unit in range(width):
                scale[i + unit] = precision[i + unit] + gains[unit] * curvature[i + unit]
            i += width
        self.chain.simd.inverse_sqrt(scale + first, i - first)

    cdef void pass_gains_back(self, Py_ssize_t layer, const double* weights) noexcept nogil:
        """Set the gains of the units that feed a layer. Without weights, use the prior variances
        (Neal 1996, A.4)."""
        cdef Py_ssize_t source, unit, i = self.layers.first_weight[layer]
        cdef const double* gains = self.gains + self.layers.first_activation[layer]
        cdef double variance, total
        for source in range(self.layers.size[layer]):
            total = 0
            for unit in range(self.layers.size[layer + 1]):
                variance = 1 / (self.chain.weight_precision[i] or 1)
                if weights:
                    variance = FLOOR * variance + (1 - FLOOR) * weights[i] * weights[i]
                total += gains[unit] * variance
                i += 1
            self.gains[self.layers.first_activation[layer - 1] + source] = total

    cdef const double* scale_at(self, const double* weights) noexcept nogil:
        """Return S at these weights. It is valid until the next call or drift."""
        cdef Py_ssize_t layer
        if not self.is_local:
            return self.scale
        for layer in range(self.layers.n_layers - 1, 0, -1):
            self.pass_gains_back(layer, weights)
            self.scale_layer(layer - 1, self.local_scale)
        return self.local_scale

    cdef void drift(self, double* weights, const double* momentum, double step) noexcept nogil:
        """Move the weights by step S p, with each layer's S taken at the later ones' midpoint."""
        cdef Py_ssize_t layer, first, count, size = self.chain.n_weights
        cdef double* velocity = self.work
        cdef double* midpoint = self.work + size
        if not self.is_local:
            self.chain.simd.multiply(velocity, self.scale, momentum, size)
        else:
            first = self.layers.n_weights
            self.chain.simd.multiply(velocity + first, self.scale + first, momentum + first,
                                     size - first)
            for layer in range(self.layers.n_layers - 1, -1, -1):
                first = self.layers.first_weight[layer]
                count = self.layers.first_weight[layer + 1] - first
                self.chain.simd.multiply(velocity + first, self.local_scale + first,
                                         momentum + first, count)
                if layer:
                    self.chain.simd.add_scaled(midpoint + first, weights + first, 0.5 * step,
                                               velocity + first, count)
                    self.pass_gains_back(layer, midpoint)
                    self.scale_layer(layer - 1, self.local_scale)
        self.chain.simd.add_scaled(weights, weights, step, velocity, size)

    cdef double learn(self, double progress) noexcept nogil:
        """Learn from the chain's state. If that renews the mass, return the factor by which the
        step should change, and otherwise zero.

        By Stein's identity, the mean of the likelihood's gradient times the posterior's is the mean
        diagonal of minus the likelihood's Hessian.
        """
        cdef Py_ssize_t i, size = self.chain.n_weights
        cdef double* count = self.sums + size
        cdef double* n_windows = count + 1
        cdef double factor = 0
        if progress <= WINDOW_ENDS[0] or not 0 <= n_windows[0] < 4:
            return 0
        if progress > WINDOW_ENDS[1 + <int>n_windows[0]]:
            n_windows[0] += 1
            if count[0] >= FEWEST_CURVATURE_DRAWS:
                factor = self.renew()
        self.chain.log_posterior(self.chain.current, self.work)
        for i in range(size):
            self.work[i] *= self.chain.counters.power * self.chain.current.gradient[i]
        self.add_estimates(self.work)
        return factor

    cdef void adopt(self, const double* information) noexcept nogil:
        """Take the curvature from another estimate of it at the chain's state."""
        self.set_scale()
        self.add_estimates(information)
        self.renew()

    cdef void add_estimates(self, const double* values) noexcept nogil:
        cdef Py_ssize_t i, layer, first
        cdef const double* gains
        self.scale_at(self.chain.weights)
        for layer in range(self.layers.n_layers):
            first = self.layers.first_weight[layer]
            gains = self.gains + self.layers.first_activation[layer]
            for i in range(first, self.layers.first_weight[layer + 1]):
                self.sums[i] += values[i] / gains[(i - first) % self.layers.size[layer + 1]]
        for i in range(self.layers.n_weights, self.chain.n_weights):
            self.sums[i] += values[i] / self.extra_gain(i)
        self.sums[self.chain.n_weights] += 1

    cdef double renew(self) noexcept nogil:
        cdef Py_ssize_t i, size = self.chain.n_weights
        cdef double* total = self.work
        cdef double* count = self.work + size
        cdef double estimate, log_change = 0
        memset(total, 0, 2 * size * sizeof(double))
        for i in range(size):
            total[self.pools[i]] += self.sums[i]
            count[self.pools[i]] += self.sums[size]
        for i in range(size):
            estimate = total[self.pools[i]] / count[self.pools[i]]
            if isfinite(estimate):
                # A noisy estimate can be negative where the prior dominates.
                self.curvature[i] = estimate if estimate > 0 else 0.1 * self.curvature[i]
            log_change += log(self.scale[i])
        memset(self.sums, 0, (size + 1) * sizeof(double))
        self.set_scale()
        for i in range(size):
            log_change -= log(self.scale[i])
        return exp(log_change / size)
