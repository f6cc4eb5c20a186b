# Output likelihoods on one tile. Each writes the derivative with respect to the network's outputs.
# Rows are `width` cases long, and padding has weight zero.

from cython cimport floating
from libc.string cimport memcpy, memset

from leapnet._core.simd cimport Primitives


cdef inline void gaussian_outputs(
    const Primitives* simd, floating* outputs, const floating* targets, const floating* weight,
    const double* noise, Py_ssize_t n_targets, Py_ssize_t width, floating* delta, floating* work,
    double* residual_products,
) noexcept nogil:
    """Add to the lower triangle of the residual products. `work` is one row."""
    cdef Py_ssize_t a, b
    cdef floating* residuals = outputs
    simd.add_scaled(residuals, targets, -1, outputs, n_targets * width)
    memset(delta, 0, n_targets * width * sizeof(floating))
    for a in range(n_targets):
        simd.multiply(work, residuals + a * width, weight, width)
        for b in range(n_targets):
            if b <= a:
                residual_products[a * n_targets + b] += simd.dot(work, residuals + b * width, width)
            if noise[a * n_targets + b] != 0:
                simd.add_scaled(delta + b * width, delta + b * width, noise[a * n_targets + b],
                                work, width)


cdef inline double binary_output(
    const Primitives* simd, const floating* output, const floating* labels, const floating* weight,
    Py_ssize_t width, floating* delta, floating* work,
) noexcept nogil:
    """Return the log-likelihood under P(label 1) = logistic(2 output). `work` is two rows."""
    cdef Py_ssize_t r
    cdef floating* loss = work + width
    cdef floating one = 1, two = 2, zero = 0, sign, margin
    for r in range(width):
        margin = two * (two * labels[r] - one) * output[r]
        loss[r] = max(-margin, zero)
        work[r] = min(margin, -margin)
    simd.exp(work, width)
    for r in range(width):
        sign = two * labels[r] - one
        margin = work[r]
        work[r] = one + margin
        delta[r] = two * sign * weight[r] * (one if loss[r] > zero else margin) / work[r]
    simd.log(work, width)
    return -simd.dot(weight, loss, width) - simd.dot(weight, work, width)


cdef inline double softmax_outputs(
    const Primitives* simd, const floating* outputs, const floating* labels,
    const floating* weight, Py_ssize_t n_classes, Py_ssize_t width, floating* delta,
    floating* work,
) noexcept nogil:
    """Return the log-likelihood under a softmax. `work` is two rows."""
    cdef Py_ssize_t c, r, observed
    cdef floating* total = work + width
    memcpy(work, outputs, width * sizeof(floating))
    for c in range(1, n_classes):
        for r in range(width):
            work[r] = max(work[r], outputs[c * width + r])
    for c in range(n_classes):
        simd.add_scaled(delta + c * width, outputs + c * width, -1, work, width)
    for r in range(width):
        work[r] = delta[<Py_ssize_t>labels[r] * width + r]
    cdef double value = simd.dot(weight, work, width)

    simd.exp(delta, n_classes * width)
    memcpy(total, delta, width * sizeof(floating))
    for c in range(1, n_classes):
        simd.add_scaled(total, total, 1, delta + c * width, width)
    for r in range(width):
        work[r] = -weight[r] / total[r]
    for c in range(n_classes):
        simd.multiply(delta + c * width, delta + c * width, work, width)
    for r in range(width):
        observed = <Py_ssize_t>labels[r] * width + r
        delta[observed] += weight[r]
    simd.log(total, width)
    return value - simd.dot(weight, total, width)
