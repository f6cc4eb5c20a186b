"""What this installation was built with, and what it finds on this machine."""

from typing import Any

from threadpoolctl import ThreadpoolController

from leapnet._core.simd import current_level
from leapnet._openmp import HAS_OPENMP
from leapnet._threads import resolve_threads
from leapnet._version import __version__


def build_info() -> dict[str, Any]:
    """Return what decides the speed of a fit, and its last bits.

    Returns
    -------
    dict
        ``version``; ``openmp``, without which chains still run in parallel but each has one thread;
        ``n_threads``, the default here; ``simd``, the vector instructions in use; and ``blas``,
        each library's name, version and kernel. One seed gives equal bits on any number of
        threads, for one build with equal ``simd`` and ``blas``.
    """
    libraries = ThreadpoolController().select(user_api="blas").info()
    keys = ("internal_api", "version", "architecture")
    return {
        "version": __version__,
        "openmp": HAS_OPENMP,
        "n_threads": resolve_threads(None),
        "simd": current_level(),
        "blas": sorted(" ".join(filter(None, map(library.get, keys))) for library in libraries),
    }
