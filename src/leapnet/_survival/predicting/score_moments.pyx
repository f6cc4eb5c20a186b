"""The higher moments of each row's risk score over the draws, without storing the scores."""

import numpy as np

from leapnet._core.simd cimport Buffer, Primitives, primitives

# A tile of so many rows meets so many draws at a time, all in the first-level cache.
cdef enum:
    ROWS = 64
    DRAWS = 40


cdef class ScoreMoments:
    """Moments of ``inputs @ deviations`` in float32, for (inputs, draws) deviations."""

    cdef const float[:, :, ::1] runs
    cdef Py_ssize_t n_inputs, n_draws

    def __init__(self, deviations):
        self.n_inputs, self.n_draws = deviations.shape
        # Zeros fill the last run, and are the intercepts of the affine maps.
        runs = np.zeros((self.n_inputs + 1, self.n_draws // DRAWS + 1, DRAWS), np.float32)
        runs.reshape(self.n_inputs + 1, -1)[: self.n_inputs, : self.n_draws] = deviations
        self.runs = np.ascontiguousarray(runs.transpose(1, 0, 2))

    def __call__(self, const float[:, :] inputs):
        """Return each row's E a^3 and E a^4, and a bound on its greatest a^4: (3, rows)."""
        if inputs.shape[1] != self.n_inputs:
            raise ValueError("The inputs do not fit the deviations.")
        cdef const Primitives* simd = primitives(sizeof(float))
        cdef double[:, ::1] result = np.zeros((3, inputs.shape[0]))
        cdef Buffer buffer = Buffer((self.n_inputs + 2 * DRAWS + 2) * ROWS * sizeof(float))
        cdef float* tile = <float*>buffer.data
        cdef float* scores = tile + self.n_inputs * ROWS
        cdef float* powers = scores + DRAWS * ROWS
        cdef float* sums = powers + DRAWS * ROWS
        cdef float[DRAWS + 1] adder
        adder[:] = np.append(np.ones(DRAWS), 0).tolist()
        cdef Py_ssize_t first = 0, n_rows, run, row, j
        with nogil:
            while first < inputs.shape[0]:
                n_rows = min(inputs.shape[0] - first, <Py_ssize_t>ROWS)
                for row in range(n_rows):
                    for j in range(self.n_inputs):
                        tile[j * ROWS + row] = inputs[first + row, j]
                for run in range(self.runs.shape[0]):
                    simd.affine(scores, tile, &self.runs[run, 0, 0], self.n_inputs, DRAWS, ROWS)
                    simd.multiply(powers, scores, scores, DRAWS * ROWS)
                    simd.multiply(scores, scores, powers, DRAWS * ROWS)
                    simd.multiply(powers, powers, powers, DRAWS * ROWS)
                    simd.affine(sums, scores, adder, DRAWS, 1, ROWS)
                    simd.affine(sums + ROWS, powers, adder, DRAWS, 1, ROWS)
                    add_run(sums, n_rows, &result[0, first], &result[1, first], &result[2, first])
                first += ROWS
        return np.divide(result, [[self.n_draws], [self.n_draws], [1]])


cdef inline void add_run(const float* sums, Py_ssize_t n_rows, double* cubes, double* fourths,
                         double* greatest) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(n_rows):
        cubes[row] += sums[row]
    for row in range(n_rows):
        fourths[row] += sums[ROWS + row]
        greatest[row] = max(greatest[row], <double>sums[ROWS + row])
