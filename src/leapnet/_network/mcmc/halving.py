"""The trajectories of a network with a direct path."""

from leapnet._options import option_class
from leapnet.samplers import HMC


@option_class("halving_hmc")
class HalvingHMC(HMC):
    """HMC whose retries take as many steps as before, of half the size. Only plans choose it.

    A large network goes on sharpening long after its warm-up, until a chain may retry every
    trajectory. Those retries must cost no more than a first attempt.
    """

    _retry_factors = (2, 1)
