cdef extern from "primitives.h" nogil:
    enum:
        ALIGNMENT "LEAPNET_ALIGNMENT"
        SUM_BYTES "LEAPNET_SUM_BYTES"
        MARKOV_RUN "LEAPNET_MARKOV_RUN"
        STIFF "LEAPNET_STIFF"

    # primitives.h documents these.
    ctypedef struct Graph "leapnet_graph":
        Py_ssize_t n_states, n_live, width
        const Py_ssize_t* into
        const Py_ssize_t* source
        const Py_ssize_t* unit
        void* scratch

    ctypedef struct Primitives "leapnet_primitives":
        void (*exp)(void*, Py_ssize_t) noexcept nogil
        void (*log)(void*, Py_ssize_t) noexcept nogil
        void (*tanh)(void*, Py_ssize_t) noexcept nogil
        void (*inverse_sqrt)(void*, Py_ssize_t) noexcept nogil
        double (*dot)(const void*, const void*, Py_ssize_t) noexcept nogil
        void (*multiply)(void*, const void*, const void*, Py_ssize_t) noexcept nogil
        void (*add_scaled)(void*, const void*, double, const void*, Py_ssize_t) noexcept nogil
        void (*sum_and_scale)(
            void*, const void*, double, double, Py_ssize_t, double*) noexcept nogil
        void (*affine)(
            void*, const void*, const void*, Py_ssize_t, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*through_tanh)(
            void*, const void*, const void*, Py_ssize_t, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*outer)(
            void*, const void*, const void*, Py_ssize_t, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*upper_outer)(
            void*, const void*, const void*, Py_ssize_t, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*fold)(double*, const void*, Py_ssize_t) noexcept nogil
        int (*markov_step)(const Graph*, void*, void*, const void*, const void*, const double*,
                           double, void*, Py_ssize_t) noexcept nogil
        double (*softplus)(void*, const void*, const void*, Py_ssize_t) noexcept nogil
        double (*risk_jumps)(void*, const void*, const void*, double, Py_ssize_t) noexcept nogil
        double (*sums_backwards)(void*, const void*, Py_ssize_t) noexcept nogil
        double (*bracket)(void*, const void*, const void*, Py_ssize_t) noexcept nogil
        void (*live_through)(
            void*, void*, const void*, const void*, double, Py_ssize_t) noexcept nogil
        void (*set_bins)(unsigned char*, const void*, double, double, Py_ssize_t) noexcept nogil
        Py_ssize_t (*count_below)(const unsigned char*, unsigned char, Py_ssize_t) noexcept nogil
        void (*cholesky)(double*, double*, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*solve_lower)(
            double*, const double*, const double*, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*solve_upper)(
            double*, const double*, const double*, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*multiply_upper)(double*, const double*, Py_ssize_t, Py_ssize_t) noexcept nogil


cdef const Primitives* primitives(size_t item_size) noexcept nogil


cdef inline Py_ssize_t aligned_bytes(Py_ssize_t size) noexcept nogil:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


cdef class Buffer:
    cdef char* data
    cdef readonly object bytes
