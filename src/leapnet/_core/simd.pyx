"""The choice of SIMD level, and memory aligned for it."""

import os

import numpy as np


cdef extern from "primitives.h" nogil:
    ctypedef struct Level "leapnet_level":
        const char* name
        const Primitives* float64
        const Primitives* float32

    const Level* leapnet_supported_level(int index)


cdef const Level* current


cdef const Primitives* primitives(size_t item_size) noexcept nogil:
    return current.float64 if item_size == 8 else current.float32


def supported_levels():
    """Return the names of the levels that this CPU can run, slowest first."""
    names = []
    while leapnet_supported_level(len(names)) != NULL:
        names.append(leapnet_supported_level(len(names)).name.decode())
    return names


def current_level():
    """Return the name of the level in use."""
    return current.name.decode()


def set_level(name):
    """Use the named level for kernels built from now on."""
    global current
    names = supported_levels()
    if name not in names:
        raise ValueError(f"LEAPNET_SIMD must be one of {names} on this CPU, not {name!r}.")
    current = leapnet_supported_level(names.index(name))


def elementwise(name, values):
    """Return the vector "exp", "log" or "tanh" of a float32 or float64 array."""
    result = np.array(values, dtype=np.float32 if values.dtype == np.float32 else np.float64)
    cdef unsigned char[::1] raw = result.ravel("K").view(np.uint8)
    cdef const Primitives* table = primitives(result.itemsize)
    if name == "exp":
        table.exp(&raw[0], result.size)
    elif name == "log":
        table.log(&raw[0], result.size)
    elif name == "tanh":
        table.tanh(&raw[0], result.size)
    else:
        raise ValueError(f"No vector function is called {name!r}.")
    return result


cdef class Buffer:
    """Zeroed memory that starts on a cache line and shares none with another buffer."""

    def __cinit__(self, Py_ssize_t size):
        owner = np.zeros(aligned_bytes(size) + 2 * ALIGNMENT, dtype=np.uint8)
        cdef unsigned char[::1] raw = owner
        cdef size_t start = -(<size_t>&raw[0]) % ALIGNMENT
        self.data = <char*>&raw[start]
        self.bytes = owner[start:start + size]


set_level(os.environ.get("LEAPNET_SIMD") or supported_levels().pop())
