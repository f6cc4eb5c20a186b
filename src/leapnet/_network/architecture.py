"""The network that ``n_hidden="auto"`` stands for.

Depth pays once there are rows enough to pin down its features, and is cheaper than width. The
direct path serves problems that are mostly linear. ``bench/automatic`` has the comparison.
"""

from leapnet._network.layers import Sizes

_SHALLOW, _DEEP, _LARGE = (48,), (24,) * 5, (32,) * 4
_DEEP_ROWS, _DEEP_ROWS_PER_INPUT, _LARGE_ROWS = 600, 20, 5000
# The methods other than MCMC pay the square of the weights, or cannot follow a deep posterior.
_SMALL = (16,)


def automatic_layers(n_rows: int, n_inputs: int, method: str) -> tuple[Sizes, bool]:
    """Return the hidden layers, and whether there is a direct path."""
    if method != "mcmc":
        return _SMALL, False
    if n_rows < max(_DEEP_ROWS, _DEEP_ROWS_PER_INPUT * n_inputs):
        return _SHALLOW, True
    return (_DEEP if n_rows < _LARGE_ROWS else _LARGE), True
