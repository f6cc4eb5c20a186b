"""The loop that applies a sweep's updates to its chains, and the updates that steer it."""

from cpython.ref cimport PyObject
from libc.math cimport pow
from libc.string cimport memcpy, memset

from leapnet._core.linear cimport BlockMap
from leapnet._core.simd cimport Buffer
from leapnet._mcmc.chain cimport Chain, Statistics, Update


cdef class Sequence(Update):
    """Updates applied in order, `repeats` times over, on sweeps `start` to `stop` - 1."""

    cdef list updates
    cdef PyObject** borrowed
    cdef Py_ssize_t n_updates, repeats
    cdef double start, stop

    def __init__(self, Chain chain, updates, double start, double stop, Py_ssize_t repeats):
        self.updates, self.start, self.stop, self.repeats = list(updates), start, stop, repeats
        self.borrowed = <PyObject**>self.allocate(len(self.updates))
        cdef Update update
        for index, update in enumerate(self.updates):
            if update is None or update.chain is not chain:
                raise ValueError("Every update of a sequence must belong to its chain.")
            self.borrowed[index] = <PyObject*>update
            self.arrays.update({f"{index}.{name}": a for name, a in update.arrays.items()})
        self.n_updates = len(self.updates)

    cdef void apply(self) noexcept nogil:
        cdef Py_ssize_t index, _
        if not self.start <= self.chain.counters.iteration < self.stop:
            return
        for _ in range(self.repeats):
            for index in range(self.n_updates):
                if self.chain.stop[0]:
                    return
                (<Update>self.borrowed[index]).apply()


cdef class Annealing(Update):
    """Raises the likelihood's power geometrically to one over the first half of warm-up."""

    cdef double first_power

    def __init__(self, Chain chain, double first_power):
        self.first_power = first_power

    cdef void apply(self) noexcept nogil:
        cdef double remaining = self.chain.n_warmup // 2 - self.chain.counters.iteration
        self.chain.counters.power = (
            pow(self.first_power, remaining / (self.chain.n_warmup // 2)) if remaining > 0 else 1
        )


cdef class Callback(Update):
    """Calls Python. An exception stops every chain, and is added to `errors`."""

    cdef object function
    cdef list errors

    def __init__(self, Chain chain, function, list errors not None):
        self.function, self.errors = function, errors

    cdef void apply(self) noexcept nogil:
        with gil:
            try:
                self.function()
            except BaseException as error:
                self.errors.append(error)
                self.chain.stop[0] = 1


cdef class Runner:
    """Sweeps one chain and records its draws, through `report` if the model has one."""

    cdef readonly Update sweep
    cdef Chain chain
    cdef BlockMap report
    cdef Buffer scratch
    cdef readonly Py_ssize_t width

    def __cinit__(self, Update sweep not None, BlockMap report):
        self.sweep, self.chain, self.report = sweep, sweep.chain, report
        if report is not None and report.n_in != self.chain.n_weights:
            raise ValueError("The report does not fit the chain's weights.")
        self.scratch = Buffer(0 if report is None else report.scratch_bytes())
        self.width = ((self.chain.n_weights if report is None else report.n_out)
                      + self.chain.prior.n_precisions + self.chain.n_targets * self.chain.n_targets
                      + sizeof(Statistics) // sizeof(double))

    def advance(self, Py_ssize_t n_sweeps, Py_ssize_t thin, double[:, ::1] records not None):
        """Sweep the chain without the GIL, and fill in its (draw, column) table of records."""
        cdef Py_ssize_t n_rows = records.shape[0]
        if thin < 1 or records.shape[1] != self.width:
            raise ValueError("thin must be positive, and the records as wide as the chain's draws.")
        with nogil:
            self.run(n_sweeps, thin, &records[0, 0] if n_rows else NULL, n_rows)

    cdef void run(self, Py_ssize_t n_sweeps, Py_ssize_t thin, double* row,
                  Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t _, past_warmup
        for _ in range(n_sweeps):
            self.sweep.apply()
            if self.chain.stop[0]:
                return
            self.chain.counters.iteration += 1
            past_warmup = <Py_ssize_t>self.chain.counters.iteration - self.chain.n_warmup
            if past_warmup > 0 and past_warmup % thin:
                continue
            if past_warmup > 0 and n_rows > 0:
                self.chain.refresh()
                self.record(row)
                row += self.width
                n_rows -= 1
            memset(&self.chain.counters.recent, 0, sizeof(Statistics))

    cdef void record(self, double* row) noexcept nogil:
        cdef Py_ssize_t n_precisions = self.chain.prior.n_precisions
        cdef Py_ssize_t noise_size = self.chain.n_targets * self.chain.n_targets
        if self.report is None:
            memcpy(row, self.chain.weights, self.chain.n_weights * sizeof(double))
            row += self.chain.n_weights
        else:
            self.report.apply(row, self.chain.weights, self.scratch.data)
            row += self.report.n_out
        memcpy(row, self.chain.precisions, n_precisions * sizeof(double))
        memcpy(row + n_precisions, self.chain.noise, noise_size * sizeof(double))
        memcpy(row + n_precisions + noise_size, &self.chain.counters.recent, sizeof(Statistics))
        (<Statistics*>(row + n_precisions + noise_size)).log_likelihood = (
            self.chain.current.log_likelihood[0]
        )

    def snapshot(self, double[::1] row not None):
        """Write the chain's present state as a draw, and change nothing."""
        if row.shape[0] != self.width:
            raise ValueError("The row is not as wide as the chain's draws.")
        self.record(&row[0])
