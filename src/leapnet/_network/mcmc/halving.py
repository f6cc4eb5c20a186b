"""The trajectories of a network with a direct path."""

from leapnet._options import option_class
from leapnet.samplers import HMC


@option_class("halving_hmc")
class HalvingHMC(HMC):
    """HMC whose retries take as many steps as before, of half the size. Only plans choose it.

    A network goes on sharpening long after its warm-up, above all where its noise may vary. The
    tuned step is then refused for many sweeps on end without diverging, so large energy errors are
    retried too. A chain may retry every trajectory, so that must cost no more than a first attempt.
    """

    _retry_factors = (2, 1)
    _retried_error = 3.0
