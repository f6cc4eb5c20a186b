"""What a target can tell HMC, NUTS and the random walk about their mass matrix."""

from dataclasses import dataclass

from leapnet._typing import Floats, Integers


@dataclass(frozen=True)
class MassHint:
    """A first guess of the mass, and the structure by which warm-up refines it.

    Attributes
    ----------
    curvature : float or (weights,) float
        The diagonal of minus the likelihood's Hessian, at unit noise precision and, under
        ``sizes``, unit variance of the paths to the outputs.
    pools : (weights,) int, optional
        Weights with the same number trade roles as the chain runs, so they share one curvature.
    sizes : tuple of int, optional
        For weights in layers, their sizes from the inputs to the outputs.
    is_local : bool
        Whether, under ``sizes``, a hidden unit's mass follows its outgoing weights along a
        trajectory rather than their prior variance.
    n_direct : int
        Of the weights after those layers, the first so many act on the outputs as the last layer
        does. Any others do not follow the noise.
    holds_noise : bool
        Whether the mass keeps the noise that warm-up ended with. The chain's own may then wander,
        if the outputs can make up for it.
    """

    curvature: Floats | float = 1.0
    pools: Integers | None = None
    sizes: tuple[int, ...] | None = None
    is_local: bool = False
    n_direct: int = 0
    holds_noise: bool = False
